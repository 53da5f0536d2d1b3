#!/usr/bin/env python3
"""Keeps Palisade's proxy under faults for ten minutes, and then fills it with idle tunnels.

Well-behaved, slow and vanishing clients run while the list is reloaded every second, and once a minute the proxy is
left without descriptors. `always.test` is on the list, `never.test` is not, and `flip.test` is every other second.
Needs root, unshare and ip. Everything runs in a fresh network namespace that has only loopback.
The exit status is 1 if a decision was wrong, memory grew, or anything leaked.
"""

import argparse
import asyncio
import contextlib
import os
import random
import resource
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from compare import descriptors, resident_mib

PROXY, ADMIN, ORIGIN = 3128, 3129, 7000
ADDRESSES = {"always.test": "127.0.0.1", "flip.test": "127.0.0.1", "never.test": "127.0.0.2"}
MOST_TUNNELS = 20_000
FLAT_MIB = 2
CUT_OFF = (OSError, EOFError, asyncio.LimitOverrunError)
Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@contextlib.asynccontextmanager
async def connection(port: int) -> AsyncIterator[Stream]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


def request(kind: str, host: str, path: str = "/") -> bytes:
    if kind == "socks":
        return b"\x05\x01\x00\x05\x01\x00\x03" + bytes([len(host)]) + host.encode() + struct.pack(">H", ORIGIN)
    line = f"CONNECT {host}:{ORIGIN}" if kind == "tunnel" else f"GET http://{host}:{ORIGIN}{path}"
    return f"{line} HTTP/1.1\r\nHost: {host}:{ORIGIN}\r\n\r\n".encode()


async def status(kind: str, reader: asyncio.StreamReader) -> int:
    if kind == "socks":
        return {b"\x05\x00\x05\x00": 200, b"\x05\x00\x05\x02": 403}.get(await reader.readexactly(4), 503)
    return int((await reader.readuntil(b"\r\n\r\n")).split()[1])


class Trial:
    def __init__(self, pid: int, allow: Path) -> None:
        self.pid, self.allow, self.chance = pid, allow, random.Random(1)
        self.counts: Counter[str] = Counter()
        # Each changes with what it describes, so that a request can tell whether it saw one state throughout.
        self.flip: tuple[int, bool | None] = (0, None)
        self.starved: tuple[int, bool] = (0, False)

    async def origin(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if writer.get_extra_info("sockname")[0] == ADDRESSES["never.test"]:
            self.counts["wrong"] += 1
        with contextlib.suppress(*CUT_OFF):
            while True:
                size = 8 << 20 if b"/large" in await reader.readuntil(b"\r\n\r\n") else 100
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size + bytes(size))
                await writer.drain()
        writer.transport.abort()

    async def reload(self) -> None:
        number = self.flip[0] + 1
        self.flip = (number, None)
        spare = self.allow.with_suffix(".new")
        spare.write_text(f"always.test:{ORIGIN}\n" + f"flip.test:{ORIGIN}\n" * (number % 2))
        spare.replace(self.allow)
        try:
            async with asyncio.timeout(20), connection(ADMIN) as (reader, writer):
                writer.write(b"POST /reload HTTP/1.0\r\n\r\n")
                if await status("plain", reader) == 200:
                    self.flip = (number, bool(number % 2))
                    self.counts["reloads"] += 1
        finally:
            await asyncio.sleep(1 - time.monotonic() % 1)

    async def ask(self) -> None:
        kind, host = self.chance.choice(["tunnel", "plain", "socks"]), self.chance.choice(list(ADDRESSES))
        flip, starved, answer = self.flip, self.starved, 0
        with contextlib.suppress(*CUT_OFF):
            async with asyncio.timeout(30), connection(PROXY) as (reader, writer):
                writer.write(request(kind, host))
                answer = await status(kind, reader)
        is_listed = {"always.test": True, "never.test": False}.get(host, flip[1] if flip == self.flip else None)
        if answer in (200, 403):
            self.counts["unjudged" if is_listed is None else "right" if is_listed == (answer == 200) else "wrong"] += 1
        elif starved[1] or starved != self.starved:
            self.counts["turned away while starved"] += 1
        else:
            self.counts["unjudged" if is_listed is None else "unanswered"] += 1
        await asyncio.sleep(0.01)

    async def dawdle(self) -> None:
        """Sends a byte at a time, and then reads too slowly for the answer."""
        async with asyncio.timeout(15), connection(PROXY) as (reader, writer):
            self.counts["slow clients"] += 1
            for byte in request("plain", "always.test", "/large"):
                writer.write(bytes([byte]))
                await asyncio.sleep(0.05)
            while await reader.read(1000):
                await asyncio.sleep(0.2)

    async def vanish(self) -> None:
        """Resets the connection at any point of a large download through a tunnel."""
        async with connection(PROXY) as (_, writer):
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            whole = request("tunnel", "always.test") + b"GET /large HTTP/1.1\r\n\r\n"
            writer.write(whole[: self.chance.randrange(len(whole) * 5 // 4)])
            self.counts["vanished clients"] += 1
            await asyncio.sleep(self.chance.random() / 5)

    async def starve(self) -> None:
        await asyncio.sleep(25)
        limits = resource.prlimit(self.pid, resource.RLIMIT_NOFILE)
        self.starved = (self.starved[0] + 1, True)
        resource.prlimit(self.pid, resource.RLIMIT_NOFILE, (int(descriptors(self.pid)) + 50, limits[1]))
        try:
            async with contextlib.AsyncExitStack() as held:
                for _ in range(100):
                    await held.enter_async_context(connection(PROXY))
                await asyncio.sleep(3)
        finally:
            resource.prlimit(self.pid, resource.RLIMIT_NOFILE, limits)
        await asyncio.sleep(2)
        self.starved = (self.starved[0] + 1, False)
        self.counts["times out of descriptors"] += 1
        await asyncio.sleep(30)

    async def load(self, seconds: int) -> list[float]:
        """Gives the resident size at each second."""

        async def repeat(step: Callable[[], Awaitable[None]]) -> None:
            while True:
                with contextlib.suppress(*CUT_OFF):
                    await step()

        steps = [self.reload, self.starve] + [self.ask] * 16 + [self.dawdle] * 16 + [self.vanish] * 4
        tasks = [asyncio.create_task(repeat(step)) for step in steps]
        sizes = [await asyncio.sleep(1, resident_mib(self.pid)) for _ in range(seconds)]
        for task in tasks:
            if task.done():
                task.result()
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        return sizes

    async def idle(self) -> bool:
        # Both ends of a tunnel take a descriptor, here and in the proxy.
        wanted = min(MOST_TUNNELS, (resource.getrlimit(resource.RLIMIT_NOFILE)[1] - 100) // 2)
        before, working = resident_mib(self.pid), 0
        async with contextlib.AsyncExitStack() as held:
            tunnels = []
            for _ in range(wanted):
                reader, writer = await held.enter_async_context(connection(PROXY))
                writer.write(request("tunnel", "always.test"))
                if await status("tunnel", reader) == 200:
                    tunnels.append((reader, writer))
            await asyncio.sleep(30)
            size = resident_mib(self.pid)
            for reader, writer in tunnels:
                writer.write(b"GET / HTTP/1.1\r\n\r\n")
                working += await status("plain", reader) == 200
        print(f"idle tunnels: {working} of {wanted} work after 30 s, in {size:.1f} MiB", end=", ")
        print(f"or {(size - before) * 1024 / wanted:.1f} KiB each")
        return working == wanted


async def endure(palisade: Path, folder: Path, seconds: int) -> bool:
    allow = folder / "allow.txt"
    allow.touch()
    flags = f"proxy serve --listen 127.0.0.1:{PROXY} --admin 127.0.0.1:{ADMIN} --allow-address 127.0.0.0/8"
    command = [str(palisade), *flags.split(), f"--max-connections={MOST_TUNNELS + 100}", f"--allow-file={allow}"]
    command += [f"--access-log={folder}/access.log", *(f"--resolve={host}={to}" for host, to in ADDRESSES.items())]
    proxy = await asyncio.create_subprocess_exec(*command, stderr=subprocess.DEVNULL, env={})
    try:
        trial = Trial(proxy.pid, allow)
        await asyncio.start_server(trial.origin, list(set(ADDRESSES.values())), ORIGIN, backlog=1024)
        await asyncio.sleep(1)
        await trial.reload()
        at_rest = descriptors(proxy.pid)
        sizes = await trial.load(seconds)
        tenth = max(seconds // 10, 1)
        early, late = statistics.median(sizes[tenth : 2 * tenth]), statistics.median(sizes[-tenth:])
        print(*(f"{name}: {count}" for name, count in sorted({"wrong": 0, **trial.counts}.items())), sep="\n")
        print(f"memory: {early:.1f} MiB in the second tenth, {late:.1f} in the last, {max(sizes):.1f} at most")
        await asyncio.sleep(5)
        all_work = await trial.idle()
        await asyncio.sleep(5)
        kept = descriptors(proxy.pid) - at_rest
        print(f"descriptors kept afterwards: {kept:.0f}")
        is_faultless = trial.counts["right"] > 0 and trial.counts["wrong"] + trial.counts["unanswered"] == 0
        # It keeps up to 16 pipes, and a few connections to origins.
        return is_faultless and late - early < FLAT_MIB and all_work and kept < 64
    finally:
        proxy.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("palisade", type=Path, help="a release build")
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.inside:
        return subprocess.call(["unshare", "--net", sys.executable, __file__, *sys.argv[1:], "--inside"])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True, env={"PATH": os.environ["PATH"] + ":/usr/sbin"})
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with tempfile.TemporaryDirectory(prefix="palisade-bench-") as folder:
        return 0 if asyncio.run(endure(arguments.palisade.absolute(), Path(folder), arguments.seconds)) else 1


if __name__ == "__main__":
    sys.exit(main())
