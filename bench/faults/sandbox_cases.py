"""The verbs that write a long-lived sandbox's entry or build an image, on each runtime."""

import shlex
from dataclasses import replace
from pathlib import Path

from cases import SHOW, Case, program

OPENSHELL = program(
    "openshell",
    """case "$1 $2" in
    '--version ') echo openshell 0.1.7 ;;
    'status -o') echo '{"status": "connected"}' ;;
    'sandbox create' | 'policy set') until [ $1 = --policy ]; do shift; done; cp $2 $WORLD/policy ;;
    'sandbox get') [ -e $WORLD/policy ] || { echo sandbox not found >&2; exit 1; }; echo '{"phase": "Ready"}' ;;
    'sandbox delete') rm $WORLD/policy ;;
    *) exit 2 ;;
esac""",
)
KUBECTL = program("kubectl", f'exec python3 -S {shlex.quote(str(Path(__file__).with_name("kubectl.py")))} "$@"')
ON_OPENSHELL = "sandbox install openshell --name box --image images.test/a --allow a.test"
ON_KUBERNETES = "sandbox install kubernetes --name box --image=images.test/a:1 --proxy-image=images.test/b"
SECRET = "echo made-up-token-0123456789 | palisade secret set TOKEN --sandbox"
IN_OPENSHELL = f"{OPENSHELL}; palisade {ON_OPENSHELL}; {SECRET} box"
IN_KUBERNETES = f"{KUBECTL}; palisade {ON_KUBERNETES}; {SECRET} box"
# What a runtime holds is never without an entry, through which `destroy` would find it.
OWNED = """palisade sandbox list >&2
[ -e ~/.palisade/sandboxes/box/palisade.toml ] || ! grep -qs name $WORLD/policy $WORLD/cluster.json"""
READY = "palisade sandbox list | grep -q ready"
RECORD = ("*/kubernetes.json",)

STAND_INS = [
    Case("sandbox install (OpenShell)", ON_OPENSHELL, OWNED, OPENSHELL, result=READY),
    Case(
        "egress allow (OpenShell)",
        "egress allow b.test --sandbox box",
        OWNED,
        IN_OPENSHELL,
        result="grep -q b.test $WORLD/policy",
    ),
    Case(
        "egress reload (OpenShell)",
        "egress reload box",
        OWNED,
        f"{IN_OPENSHELL}; palisade config set access.egressAllow b.test",
        result="grep -q b.test $WORLD/policy",
    ),
    Case("destroy (OpenShell)", "destroy box --yes", OWNED, IN_OPENSHELL, result="[ ! -e $WORLD/policy ]", quick=True),
    *(
        Case(f"{name} (Kubernetes)", command, OWNED, setup, result=result, passing=RECORD)
        for name, command, setup, result in [
            ("sandbox install", ON_KUBERNETES, KUBECTL, READY),
            (
                "sandbox upgrade",
                "sandbox upgrade box --version 2.0.0",
                IN_KUBERNETES,
                f"{READY}; grep -q a:2.0.0 $WORLD/cluster.json",
            ),
            ("start", "start box", f"{IN_KUBERNETES}; palisade stop box", READY),
            ("egress allow", "egress allow b.test --sandbox box", IN_KUBERNETES, "grep -q b.test $WORLD/cluster.json"),
            ("destroy", "destroy box --yes", IN_KUBERNETES, "! grep -q name $WORLD/cluster.json"),
        ]
    ),
]

# Podman gets a store of its own, away from the disk that fills.
PODMAN = program(
    "podman",
    r"""printf '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]\n' > $TMPDIR/conf.$$
mv $TMPDIR/conf.$$ $TMPDIR/containers.conf; export PATH=${PATH#*:} HOME=$TMPDIR CONTAINERS_CONF=$TMPDIR/containers.conf
exec podman --root $TMPDIR/podman --runroot $TMPDIR/run --tmpdir $TMPDIR/libpod \
    --runtime runc --events-backend file --storage-driver vfs "$@" """,
)
IMAGE = """palisade config set image.pullPolicy never; mkdir -p $WWW/image/bin; cd $WWW/image; cp /bin/busybox bin/
for applet in $(bin/busybox --list); do [ -e bin/$applet ] || ln -s busybox bin/$applet; done
for tag in latest 2.0.0; do $ENGINE image inspect $NAME:$tag || tar c . | $ENGINE import -c "LABEL $NAME=1" - $NAME:$tag
done; cd -"""
INSTALL = "sandbox install $ENGINE --yes --name $NAME --image=$NAME"
INSTALLED = f"{IMAGE}; palisade {INSTALL} --checkout .; {SECRET} $NAME"
# The watchdog of a killed install takes the entry's lock, and rolls it back.
SETTLED = "sleep 0.5; mkdir -p ~/.palisade/sandboxes; flock ~/.palisade/sandboxes/.$NAME.lock true"
WORKS = f"""{SETTLED}; palisade sandbox list >&2
[ ! -e ~/.palisade/sandboxes/$NAME/palisade.toml ] || palisade shell $NAME -- true"""
GONE = "! $ENGINE ps -a | grep $NAME"
REMOVE = f"{SETTLED}; palisade destroy $NAME --yes || true; {GONE}"
FIRST_INSTALL = Case(
    "sandbox install",
    INSTALL,
    WORKS,
    IMAGE,
    result="palisade shell $NAME -- true",
    unchecked=("*/sandboxes/$NAME/*",),
    teardown=REMOVE,
    engine="docker",
)

ENGINES = [
    FIRST_INSTALL,
    replace(FIRST_INSTALL, name="sandbox install (Podman)", setup=f"{PODMAN}; {IMAGE}", engine="podman"),
    *(
        Case(
            name,
            command,
            WORKS,
            INSTALLED,
            result=result,
            unchecked=("*/$NAME/generated/*", "*/$NAME/.earlier/*", "*/$NAME/*.json", "*/projects/*"),
            teardown=REMOVE,
            revival="palisade start $NAME",
            engine="docker",
        )
        for name, command, result in [
            ("sandbox upgrade", "sandbox upgrade $NAME --version 2.0.0", "docker ps | grep $NAME:2.0.0"),
            ("restart", "restart $NAME", "palisade shell $NAME -- grep one README"),
            ("stop", "stop $NAME", "! docker ps | grep $NAME"),
            ("destroy", "destroy $NAME --yes", GONE),
        ]
    ),
    Case(
        "build",
        "build --runtime docker",
        SHOW,
        f"""{IMAGE}; printf '[image]\\nbase = "%s"\\nagents = []\\n' $NAME > palisade.toml; palisade trust --yes""",
        result="docker image inspect $(palisade build --runtime docker)",
        teardown="docker images --format '{{.Repository}}' --filter label=$NAME | grep ^agent- | xargs -r docker rmi",
        engine="docker",
    ),
    Case(
        "compose overlay",
        "compose overlay --service agent",
        SHOW,
        f"""{IMAGE}; echo "services: {{agent: {{image: $NAME}}}}" > compose.yaml""",
        teardown="""for records in $(find ~/.palisade/projects -mindepth 1 -maxdepth 1); do
            helper=overlay-$(printf %s $records | sha256sum | cut -c -12)
            docker images --format '{{.Repository}}:{{.Tag}}' | grep $helper | xargs -r docker rmi; done""",
        engine="docker",
    ),
]

ROOTLESS = [
    replace(case, name=f"{case.name} (rootless)", setup=f"{PODMAN}; {case.setup}", engine="podman", rootless=True)
    for case in ENGINES
    if case.name in ("sandbox install", "restart", "destroy")
]
