#!/usr/bin/env python3
"""CPU time at the usual size, ten times that, and ten times again. Exits 1 if a cost grows faster than its input."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

ROUNDS = 3
# Ten, and room for noise, caches and a sort. A quadratic cost gives up to 100.
LIMIT = 15


class Home:
    def __init__(self, palisade: Path, path: Path) -> None:
        self.palisade, self.path = palisade, path
        # No engine and no package manager can be found, so only Palisade's own work counts.
        self.environment = {"HOME": str(path), "PATH": str(path / "bin")}
        self.write("project/README", "")
        self.settings("")

    def write(self, name: str, text: str) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)

    def settings(self, text: str) -> None:
        self.write(".palisade/palisade.toml", f"access.egressDefaults = false\n{text}")

    def start(self, *words: str) -> "subprocess.Popen[str]":
        return subprocess.Popen(
            [self.palisade, *words],
            cwd=self.path / "project",
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def seconds(self, expected: str, *words: str, given: str = "") -> float:
        """`expected` shows that the end of the input was reached."""
        child = self.start(*words)
        assert child.stdin and child.stdout
        with child.stdin:
            child.stdin.write(given)
        printed = child.stdout.read()
        _, child.returncode, usage = os.wait4(child.pid, 0)
        if expected not in printed:
            sys.exit(f"palisade {' '.join(words)} did not print {expected}: {printed[:500]}")
        return usage.ru_utime + usage.ru_stime

    def judge(self, command: str, expected: str) -> float:
        call = {"hook_event_name": "PreToolUse", "cwd": str(self.path / "project"), "tool_name": "Bash"}
        return self.seconds(expected, "guard", "hook", given=json.dumps(call | {"tool_input": {"command": command}}))


def hosts(size: int) -> list[str]:
    return [f"{['', '.', '*.'][n % 3]}host-{n}.test" for n in range(size - 1)] + ["last.test"]


def command_size(home: Home, size: int) -> float:
    lines = [f'v{n}=file-{n}; grep -c x "src/$v{n}" | sort > /dev/null' for n in range(size)]
    return home.judge("\n".join([*lines, "git push --force"]), "--force")


def custom_rules(home: Home, size: int) -> float:
    rule = '[[guard.custom]]\nid = "r{0}"\nprogram = "deploy"\nargMatches = "^t{0}$"\nreason = "Rule {0}."\n'
    home.settings("".join(map(rule.format, range(size))))
    return home.judge(f"deploy t{size - 1}", f"Rule {size - 1}.")


def path_patterns(home: Home, size: int) -> float:
    home.settings(f"guard.secretPaths = {json.dumps([f'vault-{n}/*.txt' for n in range(size)])}")
    return home.judge(f"cat vault-{size - 1}/a.txt", '"deny"')


def layered_hosts(home: Home, size: int) -> float:
    home.settings(f"access.egressAllow = {json.dumps(hosts(size))}")
    home.write("project/palisade.toml", f"access.egressAllow = {json.dumps(hosts(size))}")
    return home.seconds("allowed", "egress", "check", "--project", "last.test")


def proxy_list(reloads: bool, home: Home, size: int) -> float:
    home.write("list", "\n".join(hosts(size)))
    admin = ["--admin", f"{home.path}/admin"]
    serve = ["proxy", "serve", "--listen", f"{home.path}/in", "--allow-file", f"{home.path}/list"]
    with home.start(*serve, *admin) as proxy:
        try:
            while home.start("proxy", "health", *admin).wait() != 0:
                if proxy.poll() is not None:
                    sys.exit(f"the proxy ended: {proxy.communicate()[0]}")
                time.sleep(0.05)
            # Linux's id for the CPU clock of another process.
            spent = partial(time.clock_gettime, ~proxy.pid << 3 | 2)
            loaded = spent()
            if not reloads:
                return loaded
            home.seconds(str(size), "proxy", "reload", *admin)
            return spent() - loaded
        finally:
            proxy.kill()


def start_with_hosts(home: Home, size: int) -> float:
    home.settings(f"access.egressAllow = {json.dumps(hosts(size))}")
    return home.seconds("started", "run", "--", "/bin/echo", "started")


def start_with_masks(home: Home, size: int) -> float:
    for n in range(size):
        home.write(f"project/app-{n}/.env", f"API_KEY=made-up-value-{n}\n")
    return home.seconds("started", "run", "--", "/bin/echo", "started")


def registry(finds: bool, home: Home, size: int) -> float:
    for n in range(size):
        checkout = home.path / ("project" if n == size - 1 else f"other-{n}")
        home.write(f".palisade/sandboxes/s{n}/palisade.toml", f'runtime = "docker"\ncheckout = "{checkout}"\n')
    return home.seconds(f"s{size - 1}", *(["tool", "status", "herdr"] if finds else ["sandbox", "list"]))


def ledger(words: list[str], home: Home, size: int) -> float:
    ids = [f"m{n}" for n in range(size - 1)] + ["last"]
    rows = [{"sandboxId": id, "provider": "e2b", "state": "stopped", "createdAt": "2026-01-01T00:00:00Z"} for id in ids]
    home.write(".agentproto/sandboxes.json", json.dumps({"sandboxes": rows}))
    return home.seconds("last", "remote", *words)


SUBJECTS: list[tuple[str, int, Callable[[Home, int], float]]] = [
    ("Guard: lines of a command", 10, command_size),
    ("Guard: custom rules", 5, custom_rules),
    ("Guard: path patterns", 50, path_patterns),
    ("Settings: hosts in two layers", 200, layered_hosts),
    ("Proxy: entries at load", 300, partial(proxy_list, False)),
    ("Proxy: entries at reload", 300, partial(proxy_list, True)),
    ("A start: allowed hosts", 200, start_with_hosts),
    ("A start: masked files", 20, start_with_masks),
    ("Registry: `sandbox list`", 10, partial(registry, False)),
    ("Registry: finding a sandbox", 10, partial(registry, True)),
    ("Ledger: `remote list`", 50, partial(ledger, ["list", "--json"])),
    ("Ledger: `remote rm`", 50, partial(ledger, ["rm", "last", "--yes"])),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("palisade", type=Path)
    palisade = parser.parse_args().palisade.resolve()

    def once(measure: Callable[[Home, int], float], size: int) -> float:
        with tempfile.TemporaryDirectory() as path:
            return measure(Home(palisade, Path(path).resolve()), size)

    print("| Input | Usual size | CPU time | 10 times, to usual | 100 times, to 10 times |\n|---|---|---|---|---|")
    worst = 0.0
    for name, usual, measure in SUBJECTS:
        small, ten, hundred = (min(once(measure, usual * factor) for _ in range(ROUNDS)) for factor in (1, 10, 100))
        print(f"| {name} | {usual} | {small * 1000:.0f} ms | {ten / small:.1f} | {hundred / ten:.1f} |", flush=True)
        worst = max(worst, ten / small, hundred / ten)
    sys.exit(1 if worst > LIMIT else 0)


if __name__ == "__main__":
    main()
