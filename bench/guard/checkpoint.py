#!/usr/bin/env python3
"""Time the hook on a delete of 10,000 untracked files, beside `tar` on the same files. Nothing is deleted."""

import argparse
import shutil
import tempfile
from pathlib import Path
from statistics import median

from fixture import Project

FILES = 10_000
FILE_BYTES = 4096
ROUNDS = 9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("palisade", type=Path)
    hook = [str(parser.parse_args().palisade.resolve()), "guard", "hook"]
    with tempfile.TemporaryDirectory() as scratch:
        project = Project(Path(scratch))
        for number in range(FILES):
            file = project.root / f"notes/{number % 100}/{number}.txt"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(str(number).encode().ljust(FILE_BYTES))
        project.ask("rm -rf notes")
        tar = [shutil.which("tar") or "tar", "cf", f"{scratch}/notes.tar", "notes"]
        state = project.root.parent / ".palisade"
        ours, tars = [], []
        for _ in range(ROUNDS):
            ours.append(project.run(hook).seconds)
            saved = sum(file.stat().st_size for file in state.glob("journal/objects/*/*"))
            if project.denied() or saved < FILES * FILE_BYTES:
                raise SystemExit("the hook saved too little")
            shutil.rmtree(state)
            tars.append(project.run(tar).seconds)
    print(f"hook {median(ours):.3f} s, tar {median(tars):.3f} s, ratio {median(ours) / median(tars):.2f}")


if __name__ == "__main__":
    main()
