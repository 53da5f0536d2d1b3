"""Stands in for a network plugin that enforces NetworkPolicies, while the file named by its argument exists.

It turns the cluster's policies into iptables rules. It knows matchLabels and TCP ports, which is all that the tests use.
"""

import json
import ssl
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Object = dict[str, Any]
TLS = ssl._create_unverified_context()


def fetch(path: str) -> list[Object]:
    request = urllib.request.Request(f"https://127.0.0.1:6443/{path}", headers={"Authorization": "Bearer made-up"})
    with urllib.request.urlopen(request, context=TLS) as answer:
        return list(json.load(answer)["items"])


def selects(selector: Object, labels: Object) -> bool:
    return bool(selector.get("matchLabels", {}).items() <= labels.items())


def addresses(pods: list[Object], namespace: str, peer: Object) -> Iterator[str]:
    own = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    for pod in pods:
        where = {"kubernetes.io/metadata.name": pod["metadata"]["namespace"]}
        labels = pod["metadata"].get("labels", {})
        if selects(peer.get("namespaceSelector", own), where) and selects(peer.get("podSelector", {}), labels):
            yield pod["status"]["podIP"]


def chain(direction: str, pods: list[Object], policies: list[Object]) -> Iterator[str]:
    own, other, field = ("-s", "-d", "to") if direction == "Egress" else ("-d", "-s", "from")
    isolated = set()
    for policy in (policy for policy in policies if direction in policy["spec"]["policyTypes"]):
        namespace, spec = policy["metadata"]["namespace"], policy["spec"]
        for address in addresses(pods, namespace, {"podSelector": spec["podSelector"]}):
            isolated.add(address)
            for rule in spec.get(direction.lower(), []):
                peers = [f"{other} {it}" for peer in rule.get(field, []) for it in addresses(pods, namespace, peer)]
                ports = [f"-p {it['protocol']} --dport {it['port']}" for it in rule.get("ports", [])] or [""]
                for peer in peers if field in rule else [""]:
                    yield from (f"-A {direction} {own} {address} {peer} {port} -j RETURN" for port in ports)
    yield from (f"-A {direction} {own} {address} -j REJECT" for address in sorted(isolated))


def main() -> None:
    hooks = ["-N Egress", "-N Ingress", "-I FORWARD -j Egress", "-I FORWARD -j Ingress", "-I INPUT -j Egress"]
    for hook in hooks:
        subprocess.run(["iptables", *hook.split()], check=True)
    written = ""
    while True:
        pods = [pod for pod in fetch("api/v1/pods") if "podIP" in pod["status"]]
        policies = fetch("apis/networking.k8s.io/v1/networkpolicies") if Path(sys.argv[1]).exists() else []
        lines = ["*filter", ":Egress -", ":Ingress -"]
        for direction in ("Egress", "Ingress"):
            lines += [f"-A {direction} -m conntrack --ctstate ESTABLISHED,RELATED -j RETURN"]
            lines += chain(direction, pods, policies)
        rules = "\n".join([*lines, "COMMIT", ""])
        if rules != written:
            subprocess.run(["iptables-restore", "--noflush"], input=rules, text=True, check=True)
            written = rules
        time.sleep(0.4)


main()
