# Written by `palisade guard install`. Changes are lost at the next install.
"""Has Hermes run the guard's shell hook in every interface, and tell it where a command will run."""

import json
import os
import re
from importlib import import_module
from typing import Any


def register(_context: object) -> None:
    hooks: Any = import_module("agent.shell_hooks")
    # The TUI, the desktop app and the dashboard load plugins, but no shell hook. A hook is registered only once.
    configured = import_module("hermes_cli.config").load_config().get("hooks") or {}
    ours = [hook for hook in configured.get("pre_tool_call") or [] if " guard hook" in str(hook)]
    hooks.register_from_config({"hooks": {"pre_tool_call": ours}})

    # A payload names the folder of Hermes's own process, but its terminal stays wherever `cd` left it.
    # The former has to stay, since it says which project this is.
    serialize = hooks._serialize_payload

    def with_terminals_folder(event: str, details: dict[str, Any]) -> str:
        payload = json.loads(serialize(event, details))
        folder, given = terminals_folder(details.get("task_id")), payload.get("tool_input")
        if folder and isinstance(given, dict):
            make_absolute(given, folder, payload.get("tool_name"))
        return json.dumps(payload, ensure_ascii=False)

    hooks._serialize_payload = with_terminals_folder


def make_absolute(given: dict[str, Any], folder: str, tool: object) -> None:
    def absolute(path: str) -> str:
        return os.path.join(folder, os.path.expanduser(path)) if path else folder

    key = "workdir" if tool == "terminal" else "path"
    if isinstance(given.get(key), str) or tool in ("terminal", "search_files"):
        given[key] = absolute(str(given.get(key) or ""))
    if isinstance(given.get("patch"), str):
        given["patch"] = re.sub(r"(?m)^(\*\*\* \w+ File: *)(.+)", lambda line: line[1] + absolute(line[2]), given["patch"])


def terminals_folder(task: object) -> str:
    try:
        session = import_module("tools.approval").get_current_session_key(default="") or task
        folder = import_module("tools.terminal_tool").get_session_cwd(session) or os.environ["TERMINAL_CWD"]
        return str(folder) if os.path.isabs(folder) and os.path.isdir(folder) else ""
    except Exception:  # noqa: BLE001 - Hermes would let the call through unjudged.
        return ""
