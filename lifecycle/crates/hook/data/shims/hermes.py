# Written by `palisade guard install`. Changes are lost at the next install.
"""Has Hermes run the guard's shell hook in every interface, and tell it where a command will run."""

import json
import os
from importlib import import_module
from typing import Any


def register(_context: object) -> None:
    hooks: Any = import_module("agent.shell_hooks")
    # The TUI, the desktop app and the dashboard load plugins, but no shell hook. A hook is registered only once.
    configured = import_module("hermes_cli.config").load_config().get("hooks") or {}
    ours = [hook for hook in configured.get("pre_tool_call") or [] if " guard hook" in str(hook)]
    hooks.register_from_config({"hooks": {"pre_tool_call": ours}})

    # A payload names the folder of Hermes's own process, but its terminal stays wherever `cd` left it.
    serialize = hooks._serialize_payload

    def with_terminals_folder(event: str, details: dict[str, Any]) -> str:
        payload = json.loads(serialize(event, details))
        payload["cwd"] = terminals_folder(details.get("task_id")) or payload["cwd"]
        return json.dumps(payload, ensure_ascii=False)

    hooks._serialize_payload = with_terminals_folder


def terminals_folder(task: object) -> str:
    try:
        session = import_module("tools.approval").get_current_session_key(default="") or task
        folder = import_module("tools.terminal_tool").get_session_cwd(session) or os.environ["TERMINAL_CWD"]
        return str(folder) if os.path.isabs(folder) and os.path.isdir(folder) else ""
    except Exception:  # noqa: BLE001 - Hermes would let the call through unjudged.
        return ""
