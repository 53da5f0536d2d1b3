"""What the guard's whole-process benchmarks share: a scratch project, payloads and one timed run."""

import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

CASES = Path(__file__).resolve().parents[2] / "guard/tests/cases"


@dataclass
class Run:
    """One run of a hook."""

    seconds: float
    cpu_seconds: float
    peak_mib: float
    status: int


class Project:
    """A git project in a scratch home, which becomes the current directory. Commands are only ever data."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.root = scratch / "home/project"
        self.environment = {"HOME": str(self.root.parent), "PATH": os.environ["PATH"]}
        for name in (".env", "README.md", "package.json", "src/index.js", "dist/index.js"):
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text("SETTING=fixture\n")
        (self.root / ".gitignore").write_text(".env\ndist/\n")
        for words in ("init -q", "add .", "-c user.name=u -c user.email=u@example.invalid commit -qm start"):
            subprocess.run(["git", *words.split()], cwd=self.root, env=self.environment, check=True)
        os.chdir(self.root)

    def ask(self, command: str) -> None:
        """Make `command` the payload of the next runs."""
        call = {"tool_name": "Bash", "tool_input": {"command": command}}
        payload = {"hook_event_name": "PreToolUse", "session_id": "bench", "cwd": str(self.root), **call}
        (self.scratch / "payload").write_text(json.dumps(payload))

    def run(self, hook: list[str]) -> Run:
        files = [
            (os.POSIX_SPAWN_OPEN, 0, str(self.scratch / "payload"), os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, str(self.scratch / "answer"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600),
            (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
        ]
        start = time.perf_counter()
        _, status, usage = os.wait4(os.posix_spawn(hook[0], hook, self.environment, file_actions=files), 0)
        seconds = time.perf_counter() - start
        return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, os.waitstatus_to_exitcode(status))

    def denied(self) -> bool:
        return '"deny"' in (self.scratch / "answer").read_text()
