#!/usr/bin/env python3
"""Time `sandbox install` up to a shell's first command, beside a bare `run` of the same image."""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

ROUNDS = 7


def seconds(commands: list[list[str]], environment: dict[str, str]) -> float:
    start = time.perf_counter()
    for command in commands:
        subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("palisade", type=Path)
    parser.add_argument("image", help="an image with a shell that the engine already has")
    parser.add_argument("--engine", choices=["docker", "podman"], default="docker")
    arguments = parser.parse_args()
    palisade, name = str(arguments.palisade.resolve()), f"bench-{os.getpid()}"
    with tempfile.TemporaryDirectory() as state:
        Path(state, "palisade.toml").write_text('access.egressDefaults = false\nimage.pullPolicy = "never"\n')
        environment = os.environ | {"PALISADE_HOME": state}
        install = [palisade, "sandbox", "install", arguments.engine, "--yes", "--name", name]
        ready = [[*install, "--image", arguments.image], [palisade, "shell", "--", "true"]]
        bare = [[arguments.engine, "run", "--rm", "--pull=never", arguments.image, "true"]]
        ours, runs = [], []
        for _ in range(ROUNDS):
            ours.append(seconds(ready, environment))
            seconds([[palisade, "destroy", "--yes"]], environment)
            runs.append(seconds(bare, environment))
    print(f"install to a ready shell: median {median(ours):.2f} s, slowest {max(ours):.2f} s")
    print(f"that is {median(ours) / median(runs):.1f} times a bare run ({median(runs):.2f} s)")


if __name__ == "__main__":
    main()
