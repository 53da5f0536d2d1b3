"""Drives the stand-ins with their makers' own clients, along every route that Palisade uses."""

import base64
import importlib
import os
from typing import Any


def check_e2b() -> None:
    e2b: Any = importlib.import_module("e2b")
    made = [e2b.Sandbox.create(metadata={"purpose": "a"}, network={"allow_public_traffic": False}) for _ in range(3)]
    sandbox = made[0]
    assert sandbox.traffic_access_token == "port-token"

    sandbox.files.write("note", "written")
    result = sandbox.commands.run("cat note; echo warning >&2")
    assert (result.exit_code, result.stdout, result.stderr) == (0, "written", "warning\n"), result
    try:
        sandbox.commands.run("exit 3")
        raise AssertionError("a failure passed")
    except e2b.CommandExitException as failure:
        assert failure.exit_code == 3

    pages, listed = e2b.Sandbox.list(), []
    while pages.has_next:
        listed.append([item.sandbox_id for item in pages.next_items()])
    assert listed == [[made[0].sandbox_id, made[1].sandbox_id], [made[2].sandbox_id]], listed

    assert sandbox.pause() and not sandbox.pause()
    assert sandbox.get_info().state == "paused"
    assert e2b.Sandbox.connect(sandbox.sandbox_id).get_info().state == "running"

    assert sandbox.kill() and not sandbox.kill()
    try:
        sandbox.get_info()
        raise AssertionError("a dead sandbox was found")
    except e2b.NotFoundException:
        pass


def check_boat(name: str, package: str, one: str, many: str) -> None:
    sdk: Any = importlib.import_module(package)
    models: Any = importlib.import_module(f"{package}.models")
    module: Any = importlib.import_module(f"{package}.api.{name}_api")
    prefix = name.upper()
    settings = sdk.Configuration(host=os.environ[f"{prefix}_API_BASE_URL"], access_token=os.environ[f"{prefix}_API_KEY"])
    api = getattr(module, f"{name.title()}Api")(sdk.ApiClient(settings))

    def create(key: str) -> str:
        order = getattr(models, f"Create{one.title()}Request")(no_env=True, ttl_seconds=60)
        return str(getattr(api.create(idempotency_key=key, **{f"create_{one}_request": order}), one).id)

    def state() -> str:
        return str(getattr(api.get(first), one).state)

    first, second, third = create("a"), create("b"), create("c")
    assert create("a") == first
    assert [state(), state()] == ["provisioning", "ready"]

    page = getattr(api, many)()
    rest = getattr(api, many)(cursor=page.page_info.next_cursor)
    assert [item.id for item in getattr(page, many) + getattr(rest, many)] == [first, second, third]
    assert page.page_info.has_more and not rest.page_info.has_more

    content = base64.b64encode(b"written").decode()
    assert api.write_file(first, models.FileWriteRequest(path="note", content=content, encoding="base64")).size == 7
    result = api.command(first, models.CommandRequest(command="cat note; exit 3")).actual_instance
    assert (result.exit_code, result.stdout) == (3, "written"), result
    assert api.host_port(first, models.HostPortRequest(port=80, public=False)).url.endswith("?_token=port-token")
    assert getattr(api.update(first, getattr(models, f"Update{one.title()}Request")(name="new")), one).name == "new"

    api.stop(first)
    assert state() == "archived"
    api.resume(first)
    assert [state(), state()] == ["provisioning", "ready"]

    deleted = getattr(api, f"delete_{one}")(x_ascii_confirm_delete=first, **{f"{one}_id": first})
    assert deleted.operation.target_id == first
    try:
        state()
        raise AssertionError("a deleted machine was found")
    except sdk.ApiException as refusal:
        assert (refusal.status, refusal.data.code) == (404, "not_found")


check_e2b()
check_boat("boat", "boat_sdk", "sandbox", "sandboxes")
check_boat("box", "ascii_box_sdk", "box", "boxes")
print("the clients agree")
