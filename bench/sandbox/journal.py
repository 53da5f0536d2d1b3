#!/usr/bin/env python3
"""Time ordinary work in a native sandbox, over the same work with no sandbox. It needs cc, make, git and ripgrep."""

import argparse
import random
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

FILES = 20_000
ROUNDS = 5
UNITS = 60
MAKEFILE = """
objects := $(patsubst %.c,%.o,$(wildcard units/*.c))
test: app ; for i in $$(seq 20); do ./app > units/result; done
app: $(objects) ; cc -o $@ $^
%.o: %.c ; cc -O2 -c -o $@ $<
"""
UNIT = """#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static int order(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
int unitNUMBER(void) {
    int values[999];
    for (int i = 0; i < 999; i++) values[i] = rand();
    qsort(values, 999, sizeof *values, order);
    return printf("%d\\n", values[NUMBER]);
}
"""
UNPACK = "tar xf ../files.tar"
# Moved and not removed, since ext4 is slow to make files just after a delete.
CLEAR = "test ! -d files || mv files $(mktemp -d -p ..)"
# Name, what the host does first, and the work.
WORK = [
    ("build and test", "rm -f app units/*.o", "make -s -j2"),
    ("search", f"test -d files || {UNPACK}", "for i in 1 2 3 4 5 6 7 8 9 10; do rg -c zzzz; done; true"),
    ("unpack", CLEAR, UNPACK),
    ("overwrite", f"{CLEAR}; {UNPACK}", "perl -e 'for (<files/*/*>) { open F, \">\", $_; print F $_ }'"),
    ("remove", f"{CLEAR}; {UNPACK}", "rm -rf files"),
]
MILLION = """perl -e 'for $d (1..1000) { mkdir "many/$d"; for (1..500) { open F, ">", "many/$d/$_"; close F }
    unlink <many/$d/*> }'; touch done; sleep 2"""


class Project:
    def __init__(self, home: Path, palisade: Path) -> None:
        self.home, self.root, self.palisade = home, home / "project", palisade
        self.environment = {"HOME": str(home), "PATH": "/usr/local/bin:/usr/bin:/bin"}
        (self.root / "units").mkdir(parents=True)
        self.forget()
        self.time("git init -q")

    def forget(self) -> None:
        """Empties the store, so that no round finds its contents saved already."""
        self.time("test ! -d ../.palisade || mv ../.palisade $(mktemp -d -p ..); mkdir ../.palisade")
        (self.home / ".palisade/palisade.toml").write_text("access.egressDefaults = false\n")

    def sandbox(self) -> list[str]:
        return [str(self.palisade), "run", "--expose", str(self.home / "files.tar"), "--"]

    def time(self, script: str, inside: bool = False) -> float:
        command = (self.sandbox() if inside else []) + ["sh", "-c", script]
        start = time.perf_counter()
        subprocess.run(command, cwd=self.root, env=self.environment, check=True)
        return time.perf_counter() - start

    def fill(self) -> None:
        chance = random.Random(1)
        for number in range(FILES):
            file = self.root / f"files/{number % 200}/{number}.txt"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(chance.randbytes(chance.randint(100, 3000)).hex())
        for number in range(UNITS):
            (self.root / f"units/{number}.c").write_text(UNIT.replace("NUMBER", str(number)))
        (self.root / "units/main.c").write_text("int unit1(void);\nint main(void) { return unit1() < 0; }\n")
        (self.root / "Makefile").write_text(MAKEFILE)
        self.time(f"tar cf ../files.tar files; {CLEAR}")


def compare(project: Project, name: str, setup: str, work: str) -> None:
    plain, boxed, empty = [], [], []
    for _ in range(ROUNDS):
        project.time(f"{setup}; sync")
        plain.append(project.time(work))
        project.forget()
        project.time(f"{setup}; sync")
        # The first run sets the state home up.
        project.time("true", inside=True)
        empty.append(project.time("true", inside=True))
        boxed.append(project.time(work, inside=True))
    net = median(boxed) - median(empty)
    print(f"{name:15} {median(plain):6.3f} s plain, {net:6.3f} s inside: {net / median(plain):.2f}x", end="")
    print(f" (and {median(empty) * 1000:.0f} ms to start and exit)", flush=True)


def broker_memory(project: Project) -> None:
    (project.root / "many").mkdir()
    with subprocess.Popen([*project.sandbox(), "sh", "-c", MILLION], cwd=project.root, env=project.environment) as run:
        while not (project.root / "done").exists() and run.poll() is None:
            time.sleep(0.2)
        broker = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()[0]
        status = Path(f"/proc/{broker}/status").read_text().splitlines()
    peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    print(f"the broker's peak memory over a million changes: {peak / 1024:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("palisade", type=Path)
    parser.add_argument("names", nargs="*", help="the first word of each measurement to make, or `memory`")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        project = Project(Path(scratch), arguments.palisade.resolve())
        project.fill()
        for name, setup, work in WORK:
            if not arguments.names or name.split()[0] in arguments.names:
                compare(project, name, setup, work)
        if not arguments.names or "memory" in arguments.names:
            broker_memory(project)


if __name__ == "__main__":
    main()
