"""Two network namespaces on a veth pair with MTU 9000, each pinned to a core."""

import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

CLIENT_ADDRESS = "10.77.0.1"
SERVER_ADDRESS = "10.77.0.2"
INTERFACE = "ens2"


class Failure(Exception):
    """A tool did not do its job."""


@dataclass(frozen=True)
class Host:
    namespace: str
    cpus: str

    def command(self, words: Sequence[str]) -> list[str]:
        return ["ip", "netns", "exec", self.namespace, "taskset", "-c", self.cpus, *words]

    def run(self, *words: str) -> str:
        """Returns the command's standard output."""
        done = subprocess.run(self.command(words), capture_output=True, text=True, timeout=120)
        if done.returncode != 0:
            raise Failure(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    @contextmanager
    def serving(self, port: int, *words: str) -> Iterator[int]:
        """Runs a server from when it listens on `port`. Yields its process id."""
        quiet = subprocess.DEVNULL
        with subprocess.Popen(self.command(words), stdout=quiet, stderr=quiet) as server:
            try:
                while not self.run("ss", "-Hltn", f"sport = {port}"):
                    if server.poll() is not None:
                        raise Failure(f"{' '.join(words)} did not start")
                    time.sleep(0.02)
                yield server.pid
            finally:
                server.kill()


@dataclass(frozen=True)
class Pair:
    client: Host
    server: Host

    def sharing_cores(self) -> "Pair":
        both = f"{self.client.cpus},{self.server.cpus}"
        return Pair(Host(self.client.namespace, both), Host(self.server.namespace, both))


def ip(line: str) -> str:
    return subprocess.run(["ip", *line.split()], check=True, capture_output=True, text=True).stdout


@contextmanager
def pair(congestion: str) -> Iterator[Pair]:
    """Every connection between the two uses `congestion`, which is locked into their routes."""
    cpus = sorted(os.sched_getaffinity(0))
    if os.geteuid() != 0 or len(cpus) < 2:
        raise Failure("the benchmark needs root and two cores")
    names = [f"lnet-bench-{os.getpid()}-{end}" for end in (1, 2)]
    try:
        for name in names:
            ip(f"netns add {name}")
        ip(f"-n {names[0]} link add {INTERFACE} type veth peer name {INTERFACE} netns {names[1]}")
        for name, address in zip(names, (CLIENT_ADDRESS, SERVER_ADDRESS), strict=True):
            ip(f"-n {name} address add {address}/24 dev {INTERFACE} noprefixroute")
            ip(f"-n {name} link set {INTERFACE} mtu 9000 up")
            ip(f"-n {name} link set lo up")
            ip(f"-n {name} route add 10.77.0.0/24 dev {INTERFACE} congctl lock {congestion}")
        while not all("state UP" in ip(f"-n {name} link show {INTERFACE}") for name in names):
            time.sleep(0.1)
        yield Pair(Host(names[0], str(cpus[0])), Host(names[1], str(cpus[-1])))
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)
