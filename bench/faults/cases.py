"""The verbs that write state and need no sandbox's runtime.

The fields are shell text, run in a scratch project with the home at `~`. Stand-ins keep their state in `$WORLD`.
"""

import json
import shlex
from dataclasses import dataclass

from stand_in import PORT_TOKEN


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
    refusal: str = ""
    """Must hold as soon as the command has given up on a full disk. Its complaint is `$SAID`."""
    passing: tuple[str, ...] = ()
    """Files with states between the old and the new, each of which must be whole JSON."""
    unchecked: tuple[str, ...] = ()
    """Files that only `reader` and `result` judge."""
    answer: str = ""
    """For a verb that must answer: what it prints, with status 0, however full the disk is."""
    threaded: bool = False
    """It writes on a second thread."""
    typed: bool = False
    """Its input is a terminal."""
    teardown: str = ""
    revival: str = ""
    """Brings back, before each trial, what the setup started and the teardown ended."""
    quick: bool = False
    engine: str = ""
    rootless: bool = False
    """All of it runs as a made-up ordinary user."""


def program(name: str, script: str) -> str:
    """Puts a stand-in on the PATH."""
    return f"printf '#!/bin/sh -e\\n%s\\n' {shlex.quote(script)} > ~/bin/{name}; chmod +x ~/bin/{name}"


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
tar czf palisade-99.0.0-$(uname -m)-linux.tar.gz palisade; sha256sum palisade-99* > SHA256SUMS
minisign -GWf -p ~/.palisade/release-key -s secret; minisign -S -s secret -m palisade-99*.tar.gz"""
NPM = r"""printf '#!/bin/sh\necho %s\n' "'{\"registry\": \"$ORIGIN/\"}'" > ~/bin/npm; chmod +x ~/bin/npm"""
ORPHANS = """mkdir -p ~/.palisade/remote/runs; touch ~/.palisade/remote/runs/palisade-run-1
sed -i '/"m[123]"/s/"state"/"originSessionId": "palisade-run-1", &/' ~/.agentproto/sandboxes.json"""
MACHINES = """mkdir $WORLD/machines; echo 'echo RESULT R1 PASS; echo SUMMARY' > ~/check.sh
echo 'fake_preflight() { :; }; fake_create() { touch $WORLD/machines/$1; }; fake_destroy() { rm -f $WORLD/machines/$1; }
fake_exec() { HOME=$WORLD bash -c "$2"; }; fake_list() { ls $WORLD/machines | wc -l; }' > ~/adapters/fake.sh"""
# All that a machine's commands may find of these, so that none reaches the real one.
FURNISHED = r"""mkdir $WORLD/tools; for name in sudo systemctl docker dmesg npm agentproto; do
    case $name in npm) body=true ;; agentproto) body='touch ~/daemon' ;; *) body=false ;; esac
    printf '#!/bin/sh\n%s\n' "$body" > $WORLD/tools/$name; chmod +x $WORLD/tools/$name
done"""
ASLEEP = f"{FURNISHED}; mkdir $WORLD/boat; touch $WORLD/boat/paused"
ATTACHED = f"""[ ! -e $WORLD/boat/paused ]; [ -e $WORLD/boat/daemon ]; grep -q null $WORLD/boat/settings
palisade remote list --no-probe | grep m7 | grep -q connected; ! grep -r {PORT_TOKEN} ~"""
PAUSED_AGAIN = """[ -e $WORLD/boat/paused ]; ! echo "$SAID" | grep 'may now run'"""
# A restart changes the start of the first process. Another boot id would make this computer pass for a throwaway.
RESTARTABLE = r"""mkdir $WORLD/machines; printf '#!/bin/sh\n' > ~/build; cat > ~/adapters/fake.sh <<'END'
fake_preflight() { :; }; fake_list() { ls $WORLD/machines | wc -l; }
fake_create() { mkdir $WORLD/machines/$1; seq -s ' ' 20 > $WORLD/machines/$1/init; }
fake_restart() { seq -s ' ' 2 21 > $WORLD/machines/$1/init; }
fake_exec() { cd $WORLD/machines/$1 && HOME=$PWD PATH=$WORLD/tools:$PATH bash -c "${2//\/proc\/1\/stat/init}"; }
fake_destroy() { rm -rf $WORLD/machines/${1:?}; }
END"""
NO_MACHINE = '[ -z "$(ls $WORLD/machines)" ]'
# No machine is without a row, through which `gc` would find it.
ACCOUNTED = """rows=$(palisade remote list --json)
for machine in $(ls $WORLD/machines); do echo "$rows" | grep -q $machine; done
[ -z "$(ls ~/out)" ] || palisade remote summarize >&2"""
GH = program(
    "gh",
    """case "$1 $2" in
    'api user') echo me ;;
    'repo view') [ -d $WORLD/$3.git ] || { echo Could not resolve to a Repository >&2; exit 1; }; echo true ;;
    'repo create') git init -q --bare --template= $WORLD/$3.git ;;
esac""",
)
CLONED = "git config --global url.$WORLD/.insteadOf git@github.com:; git remote add origin ~/old"
BRIDGES = "; ".join(
    [
        program("pi", "exec sleep 300"),
        program("npm", "mkdir -p $5/node_modules/pi-messenger-bridge/dist; cd $5/node_modules/*/dist; touch index.js"),
        program("hermes", '[ $1 = config ] || exec sleep 300; echo "terminal: {cwd: $4}" >> $HERMES_HOME/config.yaml'),
        "mkdir ~/.hermes; { seq -f '# %g' 900; echo CLIENT_ID=made-up; } > ~/.hermes/.env",
        "for key in APP BOT; do echo made-up-token | palisade secret set PI_SLACK_${key}_TOKEN; done",
    ]
)
NO_BRIDGE = "for backend in pi hermes; do palisade gateway $backend --stop --host; done"
# The supervisor writes these as it goes, and Hermes the first state of its settings.
SUPERVISED = ("*/gateway/*.state", "*/gateway/*.heartbeat", "*/gateway/*.log", "*/.hermes/config.yaml")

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
    Case("guard allow", f"guard allow {DENIAL}", IS_DENIED, judge(DENIED)),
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
        "config repo",
        "config repo --yes --name shop",
        "git status --short --untracked-files=no; git remote -v | grep -c 'old .fetch'",
        f"{GH}; {CLONED}",
        result="[ $(git remote get-url upstream) = ~/old ]; git -C $WORLD/me/shop.git log main; git log @{u}",
        unchecked=("*/.git/config", "*/.git/refs/remotes/*"),
    ),
    Case(
        "config langfuse",
        "config langfuse --host",
        SHOW,
        TRACING,
        "y\n\nstaging\nme\nn\nn\ny\nn\n",
        result="palisade config show | grep -q staging; palisade langfuse status --host",
        typed=True,
    ),
    *(
        Case(
            f"gateway {backend}",
            f"gateway {backend} --host",
            "palisade gateway status --host >&2",
            BRIDGES,
            result=f"""timeout 9 sh -c 'until palisade gateway status --host | grep healthy; do sleep 0.1; done'
                palisade guard install --dry-run {backend}; ! grep -r made-up-token ~/.pi/gateway""",
            passing=("*.launch",),
            unchecked=SUPERVISED,
            teardown=NO_BRIDGE,
        )
        for backend in ("pi", "hermes")
    ),
    Case("man-pages", "man-pages ~/man", SHOW),
    Case(
        "proxy presets --confirm",
        "proxy presets --confirm @npm",
        SHOW,
        f"{NPM}; palisade proxy presets @npm",
        passing=("*/npm.json",),
    ),
    Case(
        "remote gc",
        "remote gc --apply",
        ROWS,
        f"{LEDGER}\n{ORPHANS}",
        result="[ $(grep -c stopped ~/.agentproto/sandboxes.json) = 3 ]",
        passing=("*/sandboxes.json",),
    ),
    Case(
        "remote check",
        "remote check fake ~/check.sh --yes",
        "palisade remote list --json >&2",
        MACHINES,
        result=f"palisade remote gc --apply; {NO_MACHINE}",
        unchecked=("*/sandboxes.json", "*/remote/*", "~/out/*"),
    ),
    Case(
        "remote restart-test",
        "remote restart-test fake sync --linux-binary ~/build --yes",
        f"{ROWS}\n{ACCOUNTED}",
        f"{LEDGER}\n{FURNISHED}\n{RESTARTABLE}",
        result=f"palisade remote summarize | grep 'R08.*PASS'; palisade remote gc --apply; {NO_MACHINE}",
        refusal=NO_MACHINE,
        unchecked=("*/sandboxes.json", "*/remote/*", "~/out/*"),
    ),
    *(
        Case(name, "remote attach boat m7 --keep-alive", reader, setup, result=ATTACHED, refusal=PAUSED_AGAIN)
        for name, reader, setup in [
            (
                "remote attach",
                ROWS,
                f"{LEDGER}\n{ASLEEP}\nsed -i '/m7\"/{{s/fake/boat/; s/booted/paused/}}' ~/.agentproto/sandboxes.json",
            ),
            ("remote attach (no ledger)", "palisade remote list --json >&2", ASLEEP),
        ]
    ),
]
