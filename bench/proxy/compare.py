#!/usr/bin/env python3
"""Runs Palisade's proxy beside squid and tinyproxy, and checks its targets as ratios to squid.

Needs root, gcc, unshare, ip, squid and tinyproxy. Everything runs in a fresh network and mount namespace that has
only loopback, where allowed.test is 127.0.0.1. Every proxy logs to a tmpfs, and Palisade checks each ClientHello.

Each round starts every proxy afresh, in rotated order. Figures are medians over rounds, and a ratio is the median of
the rounds' ratios. CPU and memory are summed over a proxy's processes. A phase with any error is left out and noted.
The exit status is 1 if a target is missed or could not be measured.
"""

import argparse
import contextlib
import json
import os
import resource
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

Row = dict[str, float]

CONCURRENCY = 32
IDLE_TUNNELS = 2000
OPEN_FILES = 16384  # The same for all, since squid sizes its tables by it.
FIRST_PORT = 3128

SQUID = """http_port 127.0.0.1:{port}
acl SSL_ports port 443
acl Safe_ports port 80
acl Safe_ports port 443
acl CONNECT method CONNECT
acl egress_allow dstdomain "{allow}"
http_access deny !Safe_ports
http_access deny CONNECT !SSL_ports
http_access allow egress_allow
http_access deny all
cache deny all
access_log daemon:{dir}/access.log squid
cache_log {dir}/cache.log
pid_filename none
pinger_enable off
visible_hostname proxy
"""
TINYPROXY = """Port {port}
Listen 127.0.0.1
MaxClients 4096
Timeout 600
ConnectPort 443
Filter "{allow}"
FilterType fnmatch
FilterDefaultDeny Yes
LogFile "{dir}/access.log"
LogLevel Connect
"""
PALISADE = "--allow-file {allow} --allow-address 127.0.0.1 --access-log {dir}/access.log"
PROXIES = {  # The command, and the text of {dir}/conf.
    "squid": ("squid -N -f {dir}/conf", SQUID),
    "tinyproxy": ("tinyproxy -d -c {dir}/conf", TINYPROXY),
    "palisade": ("{palisade} proxy serve --listen 127.0.0.1:{port} " + PALISADE, ""),
}
MEASURES = {  # Heading and decimals.
    "tunnels": ("Tunnels a second", 0),
    "tunnel_cpu": ("CPU per tunnel, µs", 0),
    "setup_p50": ("Tunnel set-up, median µs", 0),
    "setup_p99": ("Tunnel set-up, 99th percentile µs", 0),
    "bulk": ("Bulk throughput, GiB/s", 2),
    "bulk_cpu": ("CPU seconds per GiB", 2),
    "requests": ("Plain HTTP requests a second", 0),
    "denials": ("Refusals a second", 0),
    "memory_start": ("Memory at start, MiB", 1),
    "memory_idle": (f"Memory with {IDLE_TUNNELS:,} idle tunnels, MiB", 1),
    "descriptors": ("Descriptors with those tunnels", 0),
}
AT_LEAST = {"tunnels": 2.5, "bulk": 1.8, "requests": 3.0}
AT_MOST = {"bulk_cpu": 1 / 3, "memory_idle": 1 / 4}


def process_tree(root: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            parent = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
            children.setdefault(parent, []).append(int(pid))
    tree = [root]
    for member in tree:
        tree.extend(children.get(member, []))
    return tree


def cpu_seconds(pid: int) -> float:
    return time.clock_gettime((~pid << 3) | 2)  # clock_getcpuclockid(3): all threads, to the nanosecond.


def resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def descriptors(pid: int) -> float:
    return len(os.listdir(f"/proc/{pid}/fd"))


@dataclass
class Trial:
    """The phases of one round against one running proxy."""

    load: Path
    port: int
    pids: list[int]
    seconds: float
    row: Row = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def total(self, read: Callable[[int], float]) -> float:
        result = 0.0
        for pid in self.pids:
            with contextlib.suppress(OSError):
                result += read(pid)
        return result

    def phase(self, mode: str, connections: int) -> Row | None:
        before = self.total(cpu_seconds)
        command = [str(word) for word in (self.load, mode, self.port, connections, self.seconds)]
        result: Row = json.loads(subprocess.check_output(command))
        if result["errors"] or not result["ops"] or (mode == "bulk" and not result["bytes"]):
            self.problems.append(f"{mode}: {result['errors']} errors beside {result['ops']} successes")
            return None
        return result | {"cpu": self.total(cpu_seconds) - before}

    def hold_tunnels(self) -> None:
        self.row["memory_start"] = self.total(resident_mib)
        command = [str(word) for word in (self.load, "idle", self.port, IDLE_TUNNELS, 5)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            assert holder.stdout
            holder.stdout.readline()
            held = {"memory_idle": self.total(resident_mib), "descriptors": self.total(descriptors)}
            still_open = json.loads(holder.communicate()[0])["still_open"]
        if still_open == IDLE_TUNNELS:
            self.row |= held
        else:
            self.problems.append(f"idle: only {still_open} tunnels were held")
        for _ in range(40):  # Closing them is no part of the next phase.
            before = self.total(cpu_seconds)
            time.sleep(0.025)
            if self.total(cpu_seconds) - before < 0.001:
                break

    def run(self) -> None:
        self.hold_tunnels()  # First, while the heap is fresh.
        if got := self.phase("tunnel", 1):
            self.row |= {"setup_p50": got["p50_us"], "setup_p99": got["p99_us"]}
        if got := self.phase("tunnel", CONCURRENCY):
            self.row |= {"tunnels": got["ops"] / got["seconds"], "tunnel_cpu": got["cpu"] * 1e6 / got["ops"]}
        if got := self.phase("bulk", 1):
            gib = got["bytes"] / 2**30
            self.row |= {"bulk": gib / got["seconds"], "bulk_cpu": got["cpu"] / gib}
        if got := self.phase("http", CONCURRENCY):
            self.row["requests"] = got["ops"] / got["seconds"]
            if got["ops"] < 2 * got["dials"]:
                self.problems.append("http: no keep-alive, so each request reconnected")
        if got := self.phase("deny", CONCURRENCY):
            self.row["denials"] = got["ops"] / got["seconds"]


def serves(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 2) as client:
        client.sendall(b"CONNECT allowed.test:443 HTTP/1.1\r\nHost: allowed.test:443\r\n\r\n")
        return client.recv(4096)[8:12] == b" 200"
    return False


@contextlib.contextmanager
def running(name: str, palisade: Path, work: Path, port: int) -> Iterator[int]:
    """Starts a proxy, and gives its process id once it serves."""
    scratch = work / str(port)
    scratch.mkdir()
    scratch.chmod(0o777)  # squid drops root.
    values = {"palisade": palisade, "port": port, "allow": work / "allow.txt", "dir": scratch}
    command, settings = PROXIES[name]
    (scratch / "conf").write_text(settings.format_map(values))
    with (scratch / "output").open("wb") as output:
        words = [word.format_map(values) for word in command.split()]
        environment = {"PATH": os.environ["PATH"]}
        proxy = subprocess.Popen(words, env=environment, process_group=0, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 10
        while not serves(port):
            if proxy.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{name} did not start: {(scratch / 'output').read_text(errors='replace')}")
            time.sleep(0.005)
        yield proxy.pid
        if not (scratch / "access.log").stat().st_size:
            sys.exit(f"{name} logged nothing")
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(proxy.pid, signal.SIGKILL)  # The group made above.
        proxy.wait()
        shutil.rmtree(scratch, ignore_errors=True)


def prepare_namespace(work: Path) -> None:
    shares_mounts = os.readlink("/proc/self/ns/mnt") == os.readlink(f"/proc/{os.getppid()}/ns/mnt")
    if shares_mounts or [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("refusing to run outside a fresh loopback-only namespace")
    subprocess.check_call(["ip", "link", "set", "lo", "up"])
    for target in (work, Path("/dev/shm")):
        subprocess.check_call(["mount", "-t", "tmpfs", "-o", "size=512m", "tmpfs", target])
    (work / "allow.txt").write_text("".join(f"unused-{n}.test\n" for n in range(6)) + "allowed.test\n")
    for name, text in (("hosts", "127.0.0.1 localhost allowed.test\n"), ("resolv.conf", "nameserver 127.0.0.1\n")):
        (work / name).write_text(text)
        subprocess.check_call(["mount", "--bind", work / name, f"/etc/{name}"])
    # These belong to the namespace. Without TIME_WAIT, one proxy's run cannot slow the next one's.
    for key, value in (("tcp_max_tw_buckets", "0"), ("ip_local_port_range", "10000 65000")):
        Path("/proc/sys/net/ipv4", key).write_text(value)
    limit = min(OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    subprocess.check_call(["gcc", "-O2", "-o", work / "load", Path(__file__).with_name("load.c")])


def measure(palisade: Path, work: Path, rounds: int, seconds: float) -> tuple[dict[str, list[Row]], list[str]]:
    names = list(PROXIES)
    order = [names[(turn + shift) % len(names)] for shift in range(rounds) for turn in range(len(names))]
    rows: dict[str, list[Row]] = {name: [] for name in names}
    notes: list[str] = []
    with subprocess.Popen([work / "load", "origin"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as origin:
        assert origin.stdout
        origin.stdout.readline()
        for port, name in enumerate(order, FIRST_PORT):
            with running(name, palisade, work, port) as pid:
                trial = Trial(work / "load", port, process_tree(pid), seconds)
                trial.run()
            rows[name].append(trial.row)
            notes += [f"{name}: {problem}" for problem in trial.problems]
    return rows, list(dict.fromkeys(notes))


def report(rows: dict[str, list[Row]]) -> bool:
    """Prints the table, and says whether every target is met."""
    print(f"| | {' | '.join(rows)} | Over squid (range of rounds) | Target |")
    print("|---" * (len(rows) + 3) + "|")
    all_met = True
    for key, (heading, decimals) in MEASURES.items():
        samples = [[row[key] for row in proxy if key in row] for proxy in rows.values()]
        cells = [f"{statistics.median(values):,.{decimals}f}" if values else "-" for values in samples]
        pairs = zip(rows["palisade"], rows["squid"], strict=True)
        ratios = [ours[key] / theirs[key] for ours, theirs in pairs if key in ours and key in theirs]
        ratio = statistics.median(ratios) if ratios else float("nan")
        cells.append(f"{ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f})" if ratios else "-")
        target, met = "", True
        if key in AT_LEAST:
            target, met = f"{AT_LEAST[key]:.1f} or more", ratio >= AT_LEAST[key]
        elif key in AT_MOST:
            target, met = f"{AT_MOST[key]:.2f} or less", ratio <= AT_MOST[key]
        all_met &= met
        print(f"| {heading} | {' | '.join(cells)} | {target}{'' if met else ': MISSED'} |")
    return all_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("palisade", type=Path, help="a release build")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each phase")
    parser.add_argument("--congestion", help="the TCP congestion control for all, in place of the machine's default")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    palisade = arguments.palisade.absolute()
    for program in (str(palisade), "squid", "tinyproxy", "gcc", "ip", "unshare"):
        if not shutil.which(program):
            parser.error(f"{program} not found")
    if not arguments.inside:
        with tempfile.TemporaryDirectory(prefix="palisade-bench-") as work:
            inside = [sys.executable, __file__, *sys.argv[1:], "--inside", work]
            return subprocess.call(["unshare", "--net", "--mount", *inside])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the running proxy is ended too.
    prepare_namespace(arguments.inside)
    congestion = Path("/proc/sys/net/ipv4/tcp_congestion_control")  # The namespace's own.
    if arguments.congestion:
        congestion.write_text(arguments.congestion)
    load_before = os.getloadavg()[0]
    rows, notes = measure(palisade, arguments.inside, arguments.rounds, arguments.seconds)
    all_met = report(rows)
    machine = f"{len(os.sched_getaffinity(0))} CPUs, Linux {os.uname().release}, load {load_before:.1f} before"
    print(f"\n{arguments.rounds} rounds; {machine}; TCP {congestion.read_text().strip()}", *notes, sep="\n")
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
