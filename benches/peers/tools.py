"""One measurement by each tool, as named figures."""

import json
import re
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from .hosts import INTERFACE, SERVER_ADDRESS, Failure, Host, Pair
from .table import Figures

MIB = 1 << 20


@dataclass(frozen=True)
class Bench:
    pair: Pair
    seconds: int

    def lnet(self, binary: str, test: str, size: int, concurrency: int, *flags: str) -> Figures:
        networks = ("--networks", f"tcp({INTERFACE})")
        with self.pair.server.serving(7001, binary, "serve", "--pid", "7001", *networks, *flags):
            output = self.pair.client.run(
                *(binary, "selftest", *networks, "--to", f"7001-{SERVER_ADDRESS}@tcp", "--json"),
                *("--test", test, "--size", str(size), "--concurrency", str(concurrency)),
                *("--duration", str(self.seconds), *flags),
            )
        return selftest_figures(output, "tcp")

    def shm(self, binary: str, test: str, size: int, concurrency: int, *flags: str) -> Figures:
        """The selftest starts its own server, which is moved to the other core in time."""
        words = (binary, "selftest", "--json", "--test", test, "--size", str(size), *flags)
        words += ("--concurrency", str(concurrency), "--duration", str(self.seconds))
        command = self.pair.client.command(words)
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as selftest:
            children = Path(f"/proc/{selftest.pid}/task/{selftest.pid}/children")
            while selftest.poll() is None and not children.read_text():
                time.sleep(0.01)
            time.sleep(0.2)
            for server in children.read_text().split():
                self.pair.client.run("taskset", "-apc", self.pair.server.cpus, server)
            output, errors = selftest.communicate()
        if selftest.returncode != 0:
            raise Failure(f"the selftest failed:\n{errors.decode()}")
        return selftest_figures(output.decode(), "shm")

    def rpc(self, binary: str, concurrency: int, bulk: str = "", *flags: str) -> Figures:
        """One of the programs of `benches/rpc`. Freed memory stays with them, which tonic needs."""
        tool = ("env", f"MALLOC_TRIM_THRESHOLD_={1024 * MIB}", f"MALLOC_MMAP_THRESHOLD_={32 * MIB}")
        target = (f"{SERVER_ADDRESS}:7001", "--networks", f"tcp({INTERFACE})", *flags)
        with self.pair.server.serving(7001, *tool, binary, "server", *target):
            output = self.pair.client.run(
                *(*tool, binary, "client", *target, "--concurrency", str(concurrency)),
                *("--seconds", str(self.seconds), *(("--bulk", bulk) if bulk else ())),
            )
        run = json.loads(output)
        return {"a second": run["calls_per_s"], "p99 µs": run["p99_us"], "MiB/s": run["mib_per_s"]}

    def echo(self, binary: str) -> Figures:
        """The program of `benches/peers/echo.rs`."""
        target = f"{SERVER_ADDRESS}:7001"
        with self.pair.server.serving(7001, binary, "server", target):
            return {
                "a second": float(self.pair.client.run(binary, "client", target, str(self.seconds)))
            }

    def iperf3(self) -> Figures:
        with self.pair.server.serving(5201, "iperf3", "--server", "--bind", SERVER_ADDRESS):
            output = self.pair.client.run(
                *("iperf3", "--client", SERVER_ADDRESS, "--length", "1M", "--json"),
                *("--time", str(self.seconds)),
            )
        end = json.loads(output)["end"]
        mib = end["sum_received"]["bits_per_second"] / 8 / MIB
        cores = sum(end["cpu_utilization_percent"][f"{side}_total"] for side in ("host", "remote"))
        return {"MiB/s": mib, "CPU s/GiB": cores / 100 / mib * 1024}

    def sockperf(self) -> Figures:
        """Blocking calls, and messages as long as the frame of a selftest ping."""
        target = ("--tcp", "--ip", SERVER_ADDRESS, "--port", "11111")
        with self.pair.server.serving(11111, "sockperf", "server", *target):
            output = self.pair.client.run(
                *("sockperf", "ping-pong", *target, "--msg-size", "256", "--full-rtt"),
                *("--time", str(self.seconds)),
            )
        return {"µs": float(found(r"percentile 50.000 = *([\d.]+)", output))}

    def ucx(self, binary: str, test: str, size: int, per_second: int, *settings: str) -> Figures:
        """It counts iterations and not time, so `per_second` is a guess at its rate."""
        tool = ("env", "UCX_TLS=tcp", f"UCX_NET_DEVICES={INTERFACE}", *settings, binary)
        server = self.pair.server
        if "UCX_TLS=sm,self" in settings:
            server = Host(self.pair.client.namespace, server.cpus)
        address = SERVER_ADDRESS if server == self.pair.server else "127.0.0.1"
        with server.serving(13337, *tool):
            output = self.pair.client.run(
                *(*tool, address, "-t", test, "-s", str(size), "-f", "-v"),
                *("-n", str(per_second * self.seconds), "-w", str(per_second // 10)),
                *(("-O", "256") if size < MIB and test.endswith("bw") else ()),
            )
        row = [float(cell) for cell in found(r"(?m)^\s*(\d+,[\d., ]+)$", output).split(",")]
        # Its latency is half of a round trip.
        return {"µs": 2 * row[1], "MiB/s": row[-3], "a second": row[-1]}


def selftest_figures(output: str, driver: str) -> Figures:
    run = next(run for run in json.loads(output)["runs"] if run["driver"] == driver)
    figures = {"a second": run["ops_per_s"], "µs": run["latency_us"]["p50"]}
    if run["test"] != "ping":
        figures |= {"MiB/s": run["mib_per_s"], "CPU s/GiB": run["cpu_s_per_gib"]}
    return figures


def ucx_version(perftest: str) -> str:
    info = Path(shutil.which(perftest) or perftest).with_name("ucx_info")
    output = subprocess.run([info, "-v"], capture_output=True, text=True).stdout
    return found(r"(?im)^#.*version:? (\d+\.\d+)", output)


def found(pattern: str, output: str) -> str:
    matches: list[str] = re.findall(pattern, output)
    if not matches:
        raise Failure(f"cannot read this output:\n{output}")
    return matches[-1]
