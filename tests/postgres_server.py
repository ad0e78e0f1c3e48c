"""A throwaway PostgreSQL server, from the binaries that this machine has.

with PostgresServer(fsync=True) as server:
    Runtime(components, store=server.store())
"""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import quote


def binaries():
    """The folder that holds `initdb` and `postgres`, or None."""
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(debian, key=lambda path: float(path.parts[-3]), default=None)
    return newest and newest.parent


def new_store(url, **options):
    """The URL of a store in a schema of its own, in the database at `url`."""
    options = {"schema": f"test_{secrets.token_hex(6)}", **options}
    return url + ("&" if "?" in url else "?") + "&".join(f"{k}={v}" for k, v in options.items())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def folder_in_memory():
    """Return a folder in memory, if one has room. Each test's schema makes some fifty files."""
    shared = Path("/dev/shm")
    return shared if shared.is_dir() and shutil.disk_usage(shared).free > 4 * 2**30 else None


class PostgresServer:
    """A temporary PostgreSQL server, which a test can crash and restart.

    The server listens on a socket in its own folder, or with `tcp` on a free loopback port. Other
    keywords are PostgreSQL settings. Without `fsync`, the data survives a crash of the server, but
    not a crash of the machine.
    """

    user = database = "postgres"

    def __init__(self, *, fsync=False, tcp=False, **settings):
        self.folder = Path(
            tempfile.mkdtemp(prefix="sagacity-pg-", dir=None if fsync else folder_in_memory())
        )
        self.host = "127.0.0.1" if tcp else str(self.folder)
        self.port = free_port() if tcp else 5432
        self.url = f"postgresql://postgres@{quote(self.host, safe='')}:{self.port}/postgres"
        self._settings = {
            "listen_addresses": self.host if tcp else "",
            "port": self.port,
            "unix_socket_directories": self.folder,
            "fsync": "on" if fsync else "off",
            "max_connections": 200,
            **settings,
        }
        self._process, self._stores = None, 0
        self.run_as = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            import pwd

            nobody = pwd.getpwnam("nobody")
            self.run_as = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)

    def __enter__(self):
        try:
            options = "--username=postgres --auth=trust --encoding=UTF8 --no-locale --no-sync"
            if self._spawn("initdb", *options.split()).wait():
                raise RuntimeError(f"initdb failed:\n{self.log()}")
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def store(self, **options):
        """The URL of a new, empty store."""
        self._stores += 1
        if self._stores == 20:
            # Tell the planner that there are many schemas, or each new store scans all columns.
            self._execute("ANALYZE pg_class")
        return new_store(self.url, **options)

    def log(self):
        return (self.folder / "log").read_text()

    def _spawn(self, program, *arguments):
        with open(self.folder / "log", "a") as log:
            command = [binaries() / program, "-D", self.folder / "data", *arguments]
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **self.run_as)

    def start(self):
        import psycopg

        settings = (f"--{name}={value}" for name, value in self._settings.items())
        self._process = self._spawn("postgres", *settings)
        deadline = time.monotonic() + 60
        while psycopg.pq.PGconn.ping(self.url.encode()) != psycopg.pq.Ping.OK:
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"PostgreSQL did not start:\n{self.log()}")
            time.sleep(0.01)

    def checkpoint(self):
        """Write a checkpoint, so that the next recovery need not replay the earlier log."""
        self._execute("CHECKPOINT")

    def _execute(self, statement):
        import psycopg

        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(statement)

    def crash(self):
        """Stop the server with no checkpoint, so that the next start recovers from the log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()

    def restart(self):
        self.crash()
        self.start()
