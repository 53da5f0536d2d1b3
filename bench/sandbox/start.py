#!/usr/bin/env python3
"""Time `palisade run -- true` beside other sandboxes, in an empty project and a large one. It needs git and bubblewrap."""

import argparse
import shlex
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

ROUNDS = 41
SIZES = [0, 20_000]
FLOOR = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --bind . /mnt true"


def milliseconds(command: list[str], home: Path) -> float:
    environment = {"HOME": str(home), "PATH": "/usr/local/bin:/usr/bin:/bin"}
    start = time.perf_counter()
    subprocess.run(command, cwd=home / "project", env=environment, check=True, input=b"", capture_output=True)
    return (time.perf_counter() - start) * 1000


def fill(home: Path, files: int) -> None:
    (home / "project").mkdir()
    (home / "project/.env").write_text("API_KEY=made-up-for-this-benchmark\n")
    for number in range(files):
        file = home / f"project/src/{number % 200}/{number}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(str(number))
    commit = "git -c user.name=a -c user.email=a@a.test -c gc.auto=0 commit -qm start --allow-empty"
    milliseconds(["sh", "-ec", f"git init -q; echo .env > .gitignore; git add .; {commit}; sync"], home)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("palisade", type=Path)
    parser.add_argument("--peer", nargs=2, action="append", default=[], metavar=("NAME", "COMMAND"))
    arguments = parser.parse_args()
    commands = {name: shlex.split(command) for name, command in [("bubblewrap", FLOOR), *arguments.peer]}
    commands["palisade"] = [str(arguments.palisade.resolve()), "run", "--", "true"]

    print("| Files | Sandbox | Median | Over bubblewrap |\n|---:|---|---:|---:|")
    for files in SIZES:
        with tempfile.TemporaryDirectory(dir=Path.home()) as folder:
            home = Path(folder)
            fill(home, files)
            # The first round sets each one's state up.
            rounds = [{name: milliseconds(it, home) for name, it in commands.items()} for _ in range(ROUNDS + 1)][1:]
        for name in commands:
            ratio = median(times[name] / times["bubblewrap"] for times in rounds)
            print(f"| {files:,} | {name} | {median(times[name] for times in rounds):.1f} ms | {ratio:.1f} |", flush=True)


if __name__ == "__main__":
    main()
