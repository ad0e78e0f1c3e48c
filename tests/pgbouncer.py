"""A throwaway PgBouncer, in transaction mode, in front of a `PostgresServer`."""

import subprocess
from contextlib import contextmanager

from tests.logbook import eventually
from tests.postgres_server import free_port


@contextmanager
def pgbouncer(server):
    """Gives the URL of the server's database through the pooler."""
    import psycopg

    port = free_port()
    (settings := server.folder / f"pgbouncer-{port}.ini").write_text(
        f"[databases]\npostgres = host={server.host} port={server.port} user=postgres\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 4\n"
    )
    url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
    with subprocess.Popen(["pgbouncer", "--quiet", settings], **server.run_as) as process:
        try:
            eventually(lambda: psycopg.pq.PGconn.ping(url.encode()) == psycopg.pq.Ping.OK)
            yield url
        finally:
            process.kill()
