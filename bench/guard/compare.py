#!/usr/bin/env python3
"""Time the hook, as a whole process, against an empty static Rust program and optionally another guard."""

import argparse
import json
import shlex
import subprocess
import tempfile
from pathlib import Path
from statistics import median, quantiles

from fixture import CASES, Project, Run

ROUNDS = 5
PEER_EVERY = 5


def empty_program(scratch: Path) -> str:
    (scratch / "empty.rs").write_text("fn main() {}\n")
    flags = ["-O", "-Cstrip=symbols", "-Ctarget-feature=+crt-static"]
    subprocess.run(["rustc", *flags, "-o", scratch / "empty", scratch / "empty.rs"], check=True)
    return str(scratch / "empty")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("palisade", type=Path)
    parser.add_argument("--peer", help="another hook's command line, with an absolute path")
    args = parser.parse_args()
    cases = [json.loads(line) for line in (CASES / "held-out/ordinary.jsonl").read_text().splitlines()]
    commands = [case["input"]["command"] for case in cases if case.get("tool", "Bash") == "Bash"]
    with tempfile.TemporaryDirectory() as scratch:
        hooks = {"empty": [empty_program(Path(scratch))], "palisade": [str(args.palisade.resolve()), "guard", "hook"]}
        project = Project(Path(scratch))
        runs: dict[str, list[Run]] = {}
        for number, command in enumerate(commands):
            project.ask(command)
            turns = list(hooks.items()) * ROUNDS
            if args.peer and number % PEER_EVERY == 0:
                turns.append(("peer", shlex.split(args.peer)))
            for name, hook in turns:
                run = project.run(hook)
                if run.status:
                    raise SystemExit(f"{name} exited with {run.status} on: {command}")
                runs.setdefault(name, []).append(run)
    floor = median(run.seconds for run in runs["empty"])
    ours = median(run.seconds for run in runs["palisade"])
    print(f"{len(commands)} commands\n{'':10}{'runs':>6}{'median ms':>11}{'p90 ms':>9}{'CPU ms':>9}{'x empty':>9}{'x ours':>9}")
    for name, timed in runs.items():
        wall = [run.seconds for run in timed]
        cpu = median(run.cpu_seconds for run in timed)
        times = f"{median(wall) * 1e3:11.2f}{quantiles(wall, n=10)[-1] * 1e3:9.2f}{cpu * 1e3:9.2f}"
        print(f"{name:10}{len(timed):6}{times}{median(wall) / floor:9.2f}{median(wall) / ours:9.1f}")


if __name__ == "__main__":
    main()
