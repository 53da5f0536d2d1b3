"""Stands in for kubectl. The cluster is a file in `$WORLD`, where every pod is ready at once and every probe holds."""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

Object = dict[str, Any]

STORE = Path(os.environ["WORLD"], "cluster.json")
PROBES = """network-policy proxy-admin service-account unlisted-host
    privileges engine-socket claude-hook codex-hook guard-files"""
RUNNING = {
    "podIP": "127.0.0.1",
    "conditions": [{"type": "Ready", "status": "True"}],
    "containerStatuses": [{"state": {"running": {}}}],
}
CONFIG = {"clusters": [{"cluster": {"server": "https://cluster.test"}}], "contexts": [{"name": "stand-in"}]}


def title(it: Object) -> str:
    return f"{it['kind']}/{it['metadata']['name']}"


def with_pods(stored: list[Object]) -> list[Object]:
    pods = [
        {"kind": "Pod", "metadata": {**it["spec"]["template"]["metadata"], "name": it["metadata"]["name"]}}
        for it in stored
        if it["kind"] == "Deployment" and it["spec"].get("replicas", 1)
    ]
    return [{**it, "status": RUNNING} if it["kind"] == "Pod" else it for it in stored + pods]


def is_chosen(it: Object, kinds: str, selector: str) -> bool:
    labels = it["metadata"].get("labels", {})
    terms = re.findall(r"([^,= ]+)(?:=([^,]*)| in \(([^)]*)\))", selector)
    return it["kind"].lower().rstrip("y") in kinds and all(
        labels.get(key) in (one + several).split(",") for key, one, several in terms
    )


def answer(words: list[str], selector: str, stored: dict[str, Object]) -> object:
    """What is printed. It changes `stored`."""
    match words:
        case ["config", "view"]:
            return CONFIG
        case ["get", "namespace", name]:
            return name
        case ["get"]:
            return {"items": [stored[name] for name in map(title, json.load(sys.stdin)["items"]) if name in stored]}
        case ["get", kinds]:
            return {"items": [it for it in with_pods(list(stored.values())) if is_chosen(it, kinds, selector)]}
        case ["apply"]:
            stored.update((title(it), it) for it in json.load(sys.stdin)["items"])
        case ["delete", kinds]:
            for name in [name for name, it in stored.items() if is_chosen(it, kinds, selector)]:
                del stored[name]
        case ["scale", *names]:
            for name in names:
                stored[name]["spec"]["replicas"] = 0
        case ["logs", pod] if "canary" in pod:
            return {"addresses": ["127.0.0.1"], "port": 1}
        case ["logs" | "annotate", *_]:
            pass
        case ["exec", container, *_, "connects", _]:
            return container == "proxy"
        case ["exec", *_, "await"]:
            return {"Ok": True}
        case ["exec", *_, verb] if "probe" in verb:
            return [{"id": probe, "layer": "", "claim": "", "holds": True} for probe in PROBES.split()]
        case _:
            sys.exit(f"the stand-in does not know {words}")
    return None


def main() -> None:
    before = STORE.read_text() if STORE.exists() else "{}"
    stored = json.loads(before)
    selector = "".join(word.partition("=")[2] for word in sys.argv if word.startswith("--selector="))
    printed = answer([word for word in sys.argv[1:] if not word.startswith("-")], selector, stored)
    if json.dumps(stored) != before:
        STORE.with_suffix(".new").write_text(json.dumps(stored))
        STORE.with_suffix(".new").replace(STORE)
    if printed is not None:
        print(json.dumps(printed))


if __name__ == "__main__":
    main()
