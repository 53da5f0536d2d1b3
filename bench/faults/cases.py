"""Every verb that writes state. The fields are shell text, run in a scratch project with the home at `~`."""

import json
from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    name: str
    command: str
    """The words after `palisade`."""
    reader: str
    """Must work after any fault, and print what it printed before the command or after a whole one."""
    setup: str = ""
    stdin: str = ""
    result: str = "true"
    """Must hold once the command has been repeated."""
    passing: tuple[str, ...] = ()
    """Files with states between the old and the new, each of which must be whole JSON."""
    unchecked: tuple[str, ...] = ()
    """Files that only `reader` and `result` judge."""
    answer: str = ""
    """For a verb that must answer: what it prints, with status 0, however full the disk is."""
    threaded: bool = False
    """It writes on a second thread."""
    teardown: str = ""
    quick: bool = False
    docker: bool = False


def call(command: str) -> str:
    """A hook's payload. The command is only judged."""
    return json.dumps(
        {"hook_event_name": "PreToolUse", "cwd": "PROJECT", "tool_name": "Bash", "tool_input": {"command": command}}
    )


def judge(command: str) -> str:
    return f"echo '{call(command)}' | sed \"s,PROJECT,$PWD,\" | palisade guard hook"


COMMON = r"""
mkdir -p ~/.palisade; { echo 'access.egressDefaults = false'; seq -f '# Line %g of a long comment.' 300; } \
    > ~/.palisade/palisade.toml
git config --global user.name Operator; git config --global user.email operator@example.invalid
git init -qb main --template=; echo one > README; echo .env > .gitignore; git add .; git commit -qm start
"""
SHOW = "palisade config show --json"
SECRETS = "seq -f 'KEY_%g=made-up-value' 400 > ~/.palisade/.env; chmod 600 ~/.palisade/.env"
BOUND = f"{SECRETS}; echo made-up-token-0123456789 | palisade secret set TOKEN --host a.test"
LOOSE = "echo 'access.egressAllow = [\"a.test\"]' > palisade.toml"
AGENTS = "claude-code hermes gemini cursor pi"
OWN = """mkdir ~/.claude ~/.hermes; echo '{"model": "x"}' > ~/.claude/settings.json
echo 'a: 1' > ~/.hermes/config.yaml"""
WIRED = """palisade guard install --dry-run claude-code >&2
! grep -qs palisade ~/.claude/* || ~/.palisade/bin/palisade --version >&2"""
DENIED = "git reset --hard"
DENIAL = "$(palisade guard log --json | grep -o '\"id\":\"[0-9a-f]*' | head -n 1 | cut -c 7-)"
IS_DENIED = f"{judge(DENIED)} | grep -c '\"deny\"' || true"
NOTES = "mkdir notes; seq 3000 > notes/a; seq 5000 > notes/b; cp -r notes ~/copy"
RESTORES = "rm -r notes; palisade undo --yes; diff -r notes ~/copy"
TOOL = r"""
tool() {
    printf '#!/bin/sh\necho demo %s\n' $1 > $WWW/demo-$1; seq -f '# %g' 2000 >> $WWW/demo-$1
    printf '[[%s.demo.download]]\nurl = "%s"\nformat = "plain"\nsha256 = "%s"\n' \
        $2 $ORIGIN/demo-$1 $(sha256sum < $WWW/demo-$1 | cut -c -64) > ~/.palisade/catalog.toml
}
"""
LISTED = "palisade tool list --host >&2; palisade harness list --host >&2"
STAGED = ("*/staging/*",)
TRACING = """mkdir ~/.claude; echo '{"model": "x"}' > ~/.claude/settings.json; seq -f '# %g' 2000 > ~/.bashrc
printf '#!/bin/sh\n' > ~/bin/claude; chmod +x ~/bin/claude
for key in PUBLIC SECRET; do echo made-up | palisade secret set LANGFUSE_${key}_KEY; done
palisade config set langfuse.enabled true; palisade config set langfuse.baseUrl $ORIGIN"""
LEDGER = """mkdir ~/.agentproto; row='{"sandboxId": "m%g", "provider": "fake", "state": "booted", "createdAt": ""},'
{ echo '{"sandboxes": ['; seq -f "$row" 80; echo '{"unknown": 1}]}'; } > ~/.agentproto/sandboxes.json
for verb in preflight create exec destroy list; do echo "fake_$verb() { echo 0; }"; done > ~/adapters/fake.sh"""
ROWS = "palisade remote list --json >&2; grep -c '\"m[0-9]*\"' ~/.agentproto/sandboxes.json"
RELEASE = r"""cp "$(command -v palisade)" ~/bin/; echo $ORIGIN > ~/.palisade/release-url; cd $WWW
printf '#!/bin/sh\necho palisade 99.0.0\n' > palisade; seq -f '# %g' 2000 >> palisade
tar czf palisade-99.0.0-$(uname -m)-linux.tar.gz palisade; sha256sum palisade-99* > SHA256SUMS"""
NPM = r"""printf '#!/bin/sh\necho %s\n' "'{\"registry\": \"$ORIGIN/\"}'" > ~/bin/npm; chmod +x ~/bin/npm"""
INSTALL = "sandbox install docker --yes --name $NAME --image=$NAME"
IMAGE = """palisade config set image.pullPolicy never; mkdir -p $WWW/image/bin; cd $WWW/image; cp /bin/busybox bin/
for applet in $(bin/busybox --list); do [ -e bin/$applet ] || ln -s busybox bin/$applet; done
docker image inspect $NAME || tar c . | docker import - $NAME"""
# The watchdog of a killed install takes the entry's lock, and rolls it back.
SETTLED = "sleep 0.5; mkdir -p ~/.palisade/sandboxes; flock ~/.palisade/sandboxes/.$NAME.lock true"
WORKS = f"""{SETTLED}; palisade sandbox list >&2
[ ! -e ~/.palisade/sandboxes/$NAME/palisade.toml ] || palisade shell $NAME -- true"""

CASES = [
    Case("config set", "config set guard.level strict", SHOW, quick=True),
    Case("config set --project", "config set --project access.egressAllow a.test", SHOW),
    Case(
        "config import (cc-safety-net)",
        "config import ~/policy.json",
        SHOW,
        """echo '{"version": 1, "safety": {"level": "strict"}}' > ~/policy.json""",
    ),
    Case(
        "config import (OpenShell)",
        "config import ~/policy.yaml",
        SHOW,
        "echo '{version: 1, network_policies: {a: {endpoints: [{host: a.test, port: 443}]}}}' > ~/policy.yaml",
    ),
    Case(
        "config import (AGRO)",
        "config import --yes ~/old",
        "palisade sandbox list --json | grep -c '\"name\"' || true",
        """mkdir ~/old; echo GH_TOKEN=made-up > ~/old/.env; echo '{"name": "faults-old"}' > ~/old/agro.json
        printf '#!/bin/sh\necho "No such object" >&2; exit 1\n' > ~/bin/docker; chmod +x ~/bin/docker""",
        result="palisade secret get GH_TOKEN --sandbox faults-old",
    ),
    Case("secret set", "secret set TOKEN", "palisade secret list", SECRETS, "made-up", quick=True),
    Case(
        "secret set --host",
        "secret set TOKEN --host a.test",
        "palisade secret list | grep -c KEY_",
        SECRETS,
        "made-up-token-0123456789",
    ),
    Case("secret unset", "secret unset TOKEN", "palisade secret list | grep -c KEY_", BOUND),
    Case("egress allow", "egress allow --project a.test", SHOW, quick=True),
    Case("egress remove", "egress remove --project a.test", SHOW, "palisade egress allow --project a.test b.test"),
    Case("proxy presets", "proxy presets @npm", SHOW, NPM, passing=("*/npm.json",), answer="warning", threaded=True),
    Case("trust", "trust --yes", SHOW, LOOSE, quick=True),
    Case("trust --revoke", "trust --revoke", SHOW, f"{LOOSE}; palisade trust --yes"),
    Case("init", "init --base images.test/a", SHOW, quick=True),
    Case("guard install", f"guard install {AGENTS}", WIRED, OWN),
    Case("guard uninstall", f"guard uninstall {AGENTS}", WIRED, f"{OWN}; palisade guard install {AGENTS}"),
    Case("guard allow", f"guard allow {DENIAL}", IS_DENIED, judge(DENIED), unchecked=("*/checkpoints/#.tar",)),
    Case(
        "guard hook (log)",
        "guard hook",
        "palisade guard log --json | grep -c clean",
        f"for n in $(seq 9); do {judge('git clean -fd')}; done",
        call(DENIED),
        result="palisade guard log | grep -q reset",
        answer='"deny"',
        threaded=True,
        quick=True,
    ),
    Case(
        "guard hook (checkpoint)",
        "guard hook",
        "palisade undo --list --json | grep -c notes || true",
        NOTES,
        call("rm -r notes"),
        result=RESTORES,
        unchecked=("*/checkpoints/#.tar",),
        answer=r"^$|denied this call \[checkpoint\]",
        threaded=True,
    ),
    Case(
        "undo",
        "undo --yes",
        "palisade undo --list >&2",
        f"{NOTES}; {judge('rm -r notes')}; rm -r notes",
        result="diff -r notes ~/copy",
        passing=("*/baseline.json",),
        unchecked=("*.undone",),
        quick=True,
    ),
    Case(
        "git-maintenance",
        "git-maintenance clean",
        "[ -e notes ] || palisade undo --dry-run >&2",
        NOTES,
        result="palisade undo --yes; diff -r notes ~/copy",
        unchecked=("*/checkpoints/#.tar",),
    ),
    Case("vendor", "vendor", SHOW, quick=True),
    Case("workspace create", "workspace create w --repo file://$PWD", "palisade workspace list"),
    Case(
        "workspace create --path",
        "workspace create --path ~/empty --repo file://$PWD",
        "[ ! -e ~/empty/.git ] || git -C ~/empty status --porcelain --untracked-files=no",
        "mkdir ~/empty",
    ),
    Case("langfuse apply", "langfuse apply --host", SHOW, TRACING),
    Case("langfuse disable", "langfuse disable --host", SHOW, f"{TRACING}; palisade langfuse apply --host"),
    *(
        case
        for shelf in ("tool", "harness")
        for installed in [f"{TOOL}tool 1 {shelf}; palisade {shelf} install demo --host"]
        for case in (
            Case(
                f"{shelf} install",
                f"{shelf} install demo --host",
                LISTED,
                f"{TOOL}tool 1 {shelf}",
                passing=("*-demo.json",),
                unchecked=STAGED,
            ),
            Case(
                f"{shelf} install --force",
                f"{shelf} install demo --host --force",
                f"{LISTED}; ~/.local/bin/demo",
                f"{installed}; tool 2 {shelf}",
                passing=("*-demo.json",),
                unchecked=STAGED,
            ),
            Case(
                f"{shelf} uninstall",
                f"{shelf} uninstall demo --host",
                LISTED,
                installed,
                passing=("*-demo.json",),
                unchecked=STAGED,
            ),
        )
    ),
    Case("auth login", "auth login --url $ORIGIN", "palisade auth token 2>&1 || true"),
    Case("auth logout", "auth logout", "palisade auth token 2>&1 || true", "palisade auth login --url $ORIGIN"),
    Case(
        "remote create",
        "remote create fake --yes",
        ROWS,
        LEDGER,
        result="grep -q '\"palisade-' ~/.agentproto/sandboxes.json",
        unchecked=("*/sandboxes.json", "*/remote/adapters/*"),
    ),
    Case("remote rm", "remote rm m7 --yes", ROWS, LEDGER, quick=True),
    Case("remote rm --box", "remote rm m7 --box --yes", ROWS, LEDGER, passing=("*/sandboxes.json",)),
    Case("self-upgrade", "self-upgrade", "palisade --version", RELEASE, unchecked=("*.prev", "*-upgrade/*")),
    Case(
        "run",
        "run --credential TOKEN=a.test -- true",
        f"{SHOW}; palisade egress log --project; git status --porcelain --untracked-files=no",
        f"{BOUND}; echo A=made-up > .env",
        result="grep -q made-up .env; [ -z \"$(git status --porcelain)\" ]",
        passing=("*/projects/*.json",),
        unchecked=("*/egress/run-*",),
    ),
    Case(
        "sandbox install",
        INSTALL,
        WORKS,
        IMAGE,
        result="palisade shell $NAME -- true",
        unchecked=("*/sandboxes/*",),
        teardown=f"{SETTLED}; palisade destroy $NAME --yes || true; ! docker ps -a | grep $NAME",
        docker=True,
    ),
]
