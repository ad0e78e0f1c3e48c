"""A network namespace for each clerk, with a link to this one that can be cut or slowed."""

import os
import subprocess


def _run(command):
    subprocess.run(command.split(), check=True, capture_output=True)


class Link:
    """A network link to a clerk's own namespace. Creating one needs root.

    The addresses are from 198.18.0.0/15, which is reserved for testing networks.
    """

    def __init__(self, number):
        self.namespace = self._device = f"saga{os.getpid() % 10**6}-{number}"
        self.server, self._client = f"198.18.{number}.1", f"198.18.{number}.2"

    def __enter__(self):
        name = self.namespace
        _run(f"ip netns add {name}")
        _run(f"ip link add {name} type veth peer name eth0 netns {name}")
        _run(f"ip address add {self.server}/30 dev {name}")
        _run(f"ip -n {name} address add {self._client}/30 dev eth0")
        _run(f"ip -n {name} link set eth0 up")
        self.mend()
        return self

    def __exit__(self, *_):
        _run(f"ip link delete {self._device}")
        _run(f"ip netns delete {self.namespace}")

    def cut(self):
        _run(f"ip link set {self._device} down")

    def delay(self):
        """Throttle the link, so that the server's packets are queued for up to two seconds."""
        _run(f"tc qdisc replace dev {self._device} root tbf rate 64kbit burst 2000 latency 2s")

    def mend(self):
        _run(f"ip link set {self._device} up")
        _run(f"tc qdisc replace dev {self._device} root tbf rate 10gbit burst 1m latency 2s")
