#!/usr/bin/env python3
"""Kill each verb inside its writes, and run it on a full disk. Exits 1 on any fault. Needs root and strace."""

import argparse
import ctypes
import json
import os
import pty
import pwd
import random
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from fnmatch import fnmatch
from io import FileIO
from pathlib import Path

from cases import CASES, COMMON, Case
from sandbox_cases import ENGINES, PODMAN, ROOTLESS, STAND_INS
from stand_in import BOAT_KEY, serve

# Also the calls that start another program, which may write for it.
WRITES = "/write,copy_file_range,sendfile,ftruncate,fsync,fchmod,openat,/^(rename|unlink|mkdir|link|symlink|clone)"
NAME = f"faults-{os.getpid()}"
USER = 4322
AS_USER = ("setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups")
ROOMY = "size=2g,nr_inodes=100000"
PAGE = os.sysconf("SC_PAGE_SIZE")
CLONE_NEWNS, CLONE_NEWNET = 0x20000, 0x40000000
# What differs between two whole runs: times and ids.
VARYING = re.compile(rb"\d{4}-\d\d-\d\dT[\d:.]+Z|(?<=\"asked\": )\d+|palisade_[\w-]{16,}")
# Locks, logs (whose readers skip a torn line), and what git itself keeps.
NEVER_COMPARED: tuple[str, ...] = ("*lock", "*.jsonl", "*/.git/index", "*/.git/logs/*", "*/.git/objects/*")
# The journal, whose names and times differ in each run. A case judges it by what `undo` brings back.
NEVER_COMPARED += ("*/.palisade/journal/*", "*/.palisade/projects/*/runs/*", "*/.palisade/projects/*/digests")
UNFINISHED = ("*/.palisade-*", "*/.tmp*", "*/.removed-*")

Files = dict[str, tuple[int, bytes]]


class Fault(Exception):
    pass


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(name, pattern.replace("$NAME", NAME)) for pattern in patterns)


@contextmanager
def terminal(typed: str) -> Iterator[tuple[str, FileIO]]:
    """A terminal's device, on which `typed` is waiting, and its screen."""
    ours, theirs = pty.openpty()
    with FileIO(ours, "r+") as screen, FileIO(theirs):
        screen.write(typed.encode())
        os.set_blocking(ours, False)
        yield os.ttyname(theirs), screen


class Trials:
    """One case on a tmpfs that holds the home and the project."""

    def __init__(self, case: Case, top: Path, origin: str) -> None:
        self.case, self.top, self.disk, self.home = case, top, top / "disk", top / "disk/home"
        self.environment = {
            "HOME": str(self.home),
            "PATH": f"{self.home}/bin:{top}/bin:/usr/local/bin:/usr/bin:/bin",
            "TMPDIR": str(top / "tmp"),
            "TMUX_TMPDIR": str(top / "tmp"),
            "NAME": NAME,
            "ENGINE": case.engine,
            "WORLD": str(top / "world"),
            "ORIGIN": origin,
            "WWW": str(top / "www"),
            "REMOTE_SANDBOX_ADAPTERS": str(self.home / "adapters"),
            "MATRIX_OUT": str(self.home / "out"),
            "MATRIX_OFFLINE": "1",
            "POLL_INTERVAL": "0.1",
            "BOAT_API_BASE_URL": f"{origin}/boat",
            "BOAT_API_KEY": BOAT_KEY,
        }
        if case.rootless:
            self.environment["XDG_RUNTIME_DIR"] = str(top / "run")

    def learn(self) -> None:
        """Sets the case up, and sees what a run without a fault does."""
        case, top = self.case, self.top
        for stale in (self.home, top / "world", top / "saved"):
            shutil.rmtree(stale, ignore_errors=True)
            stale.mkdir()
        for folder in ("project", "bin", "adapters"):
            (self.home / folder).mkdir(parents=True)
        (top / "input").write_text(case.stdin.replace("PROJECT", str(self.home / "project")))
        if case.rootless:
            subprocess.run(["chown", "-R", f"{USER}:{USER}", self.home, top / "world"], check=True)
        self.must(COMMON + case.setup, "the setup")
        subprocess.run(["cp", "-a", self.home, top / "world", top / "saved"], check=True)
        self.old, self.old_reading = self.files(), self.must(case.reader, "the reader")
        self.reset()
        before = os.statvfs(self.disk)
        status, _, said = self.command(f"-e 'trace={WRITES}'")
        if status != 0:
            raise Fault(f"it fails with no fault: {said}")
        after = os.statvfs(self.disk)
        self.pages, self.inodes = before.f_bfree - after.f_bfree, before.f_ffree - after.f_ffree
        self.points, self.new = self.traced(), self.files()
        self.new_reading = self.must(case.reader, "the reader")
        if self.new == self.old and not case.answer and case.result == "true":
            raise Fault("it writes nothing, so the case tests nothing")

    def shell(self, script: str) -> tuple[int, str, str]:
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as said:
            child = subprocess.Popen(
                [*(AS_USER if self.case.rootless else ()), "sh", "-ec", script],
                cwd=self.home / "project",
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=said,
                start_new_session=True,
            )
            try:
                status = child.wait(120)
            except subprocess.TimeoutExpired:
                raise Fault(f"it hangs: {script}") from None
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
            out.seek(0)
            said.seek(0)
            return status, out.read(), said.read()[-600:]

    def must(self, script: str, what: str) -> str:
        status, printed, said = self.shell(script)
        if status != 0:
            raise Fault(f"{what} fails: {said}")
        return printed

    def command(self, tracing: str = "") -> tuple[int, str, str]:
        # The kill is for Palisade, and never for a program that it starts.
        threads = "-f -b execve" if self.case.threaded else ""
        strace = f"strace -qq {threads} -o {self.top}/trace {tracing}" if tracing else ""
        line = f"exec {strace} palisade {self.case.command}"
        if not self.case.typed:
            return self.shell(f"{line} < {self.top}/input")
        with terminal(self.case.stdin) as (device, screen):
            status, printed, _ = self.shell(f"{line} < {device} 2> {device}")
            return status, printed, (screen.read() or b"").decode()[-600:]

    def traced(self) -> list[tuple[str, int]]:
        """Each call that changes something, as its name and its number among its thread's calls of that name."""
        counts: Counter[tuple[str, str]] = Counter()
        points, previous, repeats = set(), "", 0
        for thread, name, rest in re.findall(r"(?m)^(\d*) *(\w+)\((.*)", (self.top / "trace").read_text()):
            counts[thread, name] += 1
            # The thousands of writes that copy one program would crowd out every other point.
            call = name + rest.partition(",")[0] if "write" in name else rest
            previous, repeats = call, repeats + 1 if call == previous else 0
            if repeats > 2:
                continue
            if (name != "openat" or "O_CREAT" in rest) and not (name == "write" and rest.startswith("2,")):
                points.add((name, counts[thread, name]))
        return sorted(points)

    def tear_down(self) -> None:
        if self.case.teardown:
            self.must(self.case.teardown, "the teardown")

    def reset(self) -> None:
        self.tear_down()
        # A project is known by its root folder, so that one has to stay.
        project = self.home / "project"
        for place in (self.home, self.top / "world"):
            subprocess.run(["find", place, "-mindepth", "1", "!", "-path", project, "-delete"], check=True)
            subprocess.run(["cp", "-aT", self.top / "saved" / place.name, place], check=True)
        if self.case.revival:
            self.must(self.case.revival, "the revival")

    def files(self) -> Files:
        found = {}
        for path in self.home.rglob("*"):
            name = re.sub(r"/[0-9a-f]{14}\.", "/#.", f"~/{path.relative_to(self.home)}")
            if path.is_file() and not matches(name, NEVER_COMPARED + self.case.unchecked):
                content = path.read_bytes()
                content = VARYING.sub(b"0", content) if len(content) < 1 << 20 else b"%d" % zlib.crc32(content)
                found[name] = (path.stat().st_mode, content)
        return found

    def differences(self, *allowed: Files) -> list[str]:
        """Files that are in none of the allowed states. Absence is a state."""
        now, wrong = self.files(), []
        for name in sorted(set(now).union(*allowed)):
            if matches(name, self.case.passing) and name in now:
                try:
                    json.loads(now[name][1])
                except ValueError:
                    wrong.append(name)
            elif not matches(name, UNFINISHED) and all(now.get(name) != state.get(name) for state in allowed):
                wrong.append(name)
        return wrong

    def judge(self) -> None:
        if wrong := self.differences(self.old, self.new):
            raise Fault(f"neither old nor new: {wrong}")
        if (reading := self.must(self.case.reader, "the reader")) not in (self.old_reading, self.new_reading):
            raise Fault(f"the reader prints neither the old nor the new: {reading[:300]}")
        # A command that had done its work may refuse to do it again.
        was_done = self.new != self.old and not self.differences(self.new)
        status, _, said = self.command()
        if status != 0 and not was_done:
            raise Fault(f"the next command fails: {said}")
        if wrong := self.differences(self.new):
            raise Fault(f"the next command does not finish the work: {wrong}")
        if left := [name for name in self.files() if matches(name, UNFINISHED)]:
            raise Fault(f"left behind for good: {left[:3]}")
        self.must(self.case.result, "the result")

    def kill(self, name: str, number: int) -> bool:
        """Whether the kill landed."""
        self.reset()
        status, _, _ = self.command(f"-e trace={name} -e inject={name}:signal=KILL:when={number}")
        self.judge()
        return status == -signal.SIGKILL

    def levels(self) -> list[tuple[str, int]]:
        pages = {0, 1, 2, 3, 4, 6, self.pages // 2, self.pages - 1, self.pages}
        inodes = {0, 1, 2, 3, self.inodes // 2, self.inodes - 1}
        return sorted([("pages", n) for n in pages if n >= 0] + [("inodes", n) for n in inodes if n >= 0])

    def fill(self, unit: str, free: int) -> bool:
        """Whether the command failed."""
        self.reset()
        now = os.statvfs(self.disk)
        size, inodes = (now.f_blocks - now.f_bfree + free) * PAGE, now.f_files - now.f_ffree + free
        remount(self.disk, f"size={size}" if unit == "pages" else f"nr_inodes={inodes}")
        try:
            status, printed, said = self.command()
        finally:
            remount(self.disk, ROOMY)
        if self.case.answer:
            if status != 0 or not re.search(self.case.answer, printed + said):
                raise Fault(f"its answer changed: {printed}{said}")
            if not printed + said and self.must(self.case.reader, "the reader") != self.new_reading:
                raise Fault("it lets the call through without its record")
        elif status not in (0, 1) or (status == 1 and not printed + said):
            raise Fault(f"it ends with {status}: {said}")
        elif status == 0 and (wrong := self.differences(self.new)) and "space" not in said:
            raise Fault(f"it reports success without: {wrong}")
        elif status == 1 and self.case.refusal and self.shell(f"SAID={shlex.quote(said)}\n{self.case.refusal}")[0]:
            raise Fault(f"it gives up in the wrong way: {said}")
        self.judge()
        return status != 0


def remount(disk: Path, options: str) -> None:
    subprocess.run(["mount", "-o", f"remount,{options}", disk], check=True)


@contextmanager
def mounted(disk: Path) -> Iterator[None]:
    subprocess.run(["mount", "-t", "tmpfs", "-o", ROOMY, "faults", disk], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def isolate() -> None:
    """Gives this process mounts of its own, and a network with only loopback."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS | CLONE_NEWNET) != 0:
        sys.exit(f"cannot make namespaces: {os.strerror(ctypes.get_errno())}")
    subprocess.run(["sh", "-ec", "mount --make-rprivate /; ip link set lo up"], check=True)


@contextmanager
def account(top: Path) -> Iterator[None]:
    """Makes up a user with a range of ids, in a scratch layer over /etc, and gives it `top`."""
    if os.readlink("/proc/self/ns/mnt") == os.readlink(f"/proc/{os.getppid()}/ns/mnt"):
        sys.exit("the layer over /etc needs mounts of its own")
    if any(entry.pw_uid == USER for entry in pwd.getpwall()):
        sys.exit(f"the id {USER} belongs to a real user")
    script = f"""mkdir -m 700 run layer; chown {USER}:{USER} . run tmp www
        mount -t tmpfs layer layer; mkdir -m 755 layer/upper layer/work
        mount -t overlay -o lowerdir=/etc,upperdir=layer/upper,workdir=layer/work etc /etc; umount --lazy layer
        echo "faults:x:{USER}:{USER}::$PWD/disk/home:/bin/sh" >> /etc/passwd; echo faults:x:{USER}: >> /etc/group
        echo faults:300000:65536 | tee /etc/subuid > /etc/subgid"""
    subprocess.run(["sh", "-ec", script], cwd=top, check=True)
    try:
        yield
    finally:
        # That also ends the process that keeps Podman's namespaces.
        script = f"mkdir -p ~/bin; {PODMAN}; podman rm --all --force --time 0; podman system migrate"
        variables = Trials(ROOTLESS[0], top, "").environment
        subprocess.run([*AS_USER, "sh", "-c", script], cwd=top, env=variables, check=False, stdout=subprocess.DEVNULL)


def try_case(case: Case, top: Path, origin: str, seed: int, most: int) -> Counter[str]:
    chance, tally = random.Random(f"{seed} {case.name}"), Counter[str]()

    def some(all: list[tuple[str, int]]) -> list[tuple[str, int]]:
        return sorted(chance.sample(all, min(most, len(all))))

    def report(when: str, fault: Fault) -> None:
        tally["faults"] += 1
        print(f"FAULT {case.name}, {when}: {fault}", flush=True)

    trials = Trials(case, top, origin)
    try:
        trials.learn()
        for point in some(trials.points):
            try:
                tally["kills"] += trials.kill(*point)
            except Fault as fault:
                tally["kills"] += 1
                report(f"killed at {point[0]} {point[1]}", fault)
        for unit, free in some(trials.levels()):
            tally["full disks"] += 1
            try:
                tally["refused"] += trials.fill(unit, free)
            except Fault as fault:
                report(f"{free} {unit} free", fault)
        trials.tear_down()
        if not tally["kills"]:
            raise Fault("no kill landed")
        print(f"{case.name}: {len(trials.points)} points; {summary(tally)}", flush=True)
    except Fault as fault:
        report("as a whole", fault)
        with suppress(Fault):
            trials.tear_down()
    return tally


def summary(tally: Counter[str]) -> str:
    return ", ".join(f"{tally[what]} {what}" for what in ("kills", "full disks", "refused", "faults"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("palisade", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--most", type=int, default=40, help="kill points, and levels of the disk, for each verb")
    parser.add_argument("--quick", action="store_true", help="two of each, for the verbs that are fast")
    for engine in ("docker", "podman"):
        flag = f"--{engine}"
        parser.add_argument(flag, action="store_const", const=engine, dest="engine", help="its verbs, and no others")
    parser.set_defaults(engine="")
    parser.add_argument("--rootless", action="store_true", help="with --podman: as a made-up ordinary user")
    parser.add_argument("--only", default="", metavar="REGEX", help="the verbs with such a name")
    arguments = parser.parse_args()
    cases = ROOTLESS if arguments.rootless else CASES + STAND_INS + ENGINES
    cases = [case for case in cases if case.engine == arguments.engine]
    cases = [case for case in cases if re.search(arguments.only, case.name)]
    cases = [case for case in cases if case.quick or not arguments.quick]
    if not cases:
        parser.error("no verb is chosen")
    # The engine has to see the disk, so there it is mounted for everyone. Rootless Podman is started from here.
    if not arguments.engine or arguments.rootless:
        isolate()
    total = Counter[str]()
    with tempfile.TemporaryDirectory(prefix="palisade-faults-") as scratch:
        top = Path(scratch).resolve()
        for folder in ("disk", "bin", "tmp", "www"):
            (top / folder).mkdir()
        shutil.copy(arguments.palisade, top / "bin/palisade")
        origin = serve(top / "www", top / "world")
        try:
            with mounted(top / "disk"), account(top) if arguments.rootless else nullcontext():
                for case in cases:
                    total += try_case(case, top, origin, arguments.seed, 2 if arguments.quick else arguments.most)
        finally:
            if arguments.engine == "docker":
                subprocess.run(["docker", "rmi", NAME, f"{NAME}:2.0.0"], check=False, capture_output=True)
    print(f"{len(cases)} cases, seed {arguments.seed}: {summary(total)}")
    sys.exit(1 if total["faults"] else 0)


if __name__ == "__main__":
    main()
