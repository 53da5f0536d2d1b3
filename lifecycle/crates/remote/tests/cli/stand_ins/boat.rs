//! Boat's API and edge, in its own words or in Box's.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::server::{Reply, Request};
use super::{Fleet, KEY, Machine, PORT_TOKEN};

fn error(status: u16, code: &str) -> Reply {
    let error = json!({"code": code, "message": "refused", "status": status});
    let body = json!({"ok": false, "type": "error", "status": status, "code": code, "message": "refused", "requestId": "r", "error": error});
    Reply::json(status, body)
}

fn describe(machine: &Machine) -> Value {
    let state = match machine {
        Machine { is_paused: true, .. } => "archived",
        Machine { starting: 1.., .. } => "provisioning",
        _ => "ready",
    };
    json!({
        "id": machine.id, "name": machine.settings["name"].as_str().unwrap_or("unnamed"), "state": state,
        "labels": machine.settings["labels"], "desktopAvailable": false, "snapshotAvailable": false, "subdomain": "sub",
        "archiveAfter": "2099-01-01T00:00:00Z",
    })
}

pub(super) fn handle(name: &str, fleet: &mut Fleet, request: &Request) -> Reply {
    let (one, many) = if name == "box" { ("box", "boxes") } else { ("sandbox", "sandboxes") };
    let segments = request.segments();
    let Some(path) = segments.strip_prefix(&["api", "v1", many]) else {
        let hosted = fleet.machines.iter().find(|machine| machine.settings["hosted"].is_number());
        let is_admitted = request.header("cookie") == format!("_port_auth={PORT_TOKEN}");
        return hosted.map_or(Reply::empty(404), |machine| machine.edge(request, is_admitted));
    };
    if request.header("authorization") != format!("Bearer {KEY}") {
        return error(401, "unauthorized");
    }
    let success = |status, kind: &str, mut body: Value| {
        (body["ok"], body["type"]) = (json!(true), json!(kind.replace('_', one)));
        Reply::json(status, body)
    };
    let (method, body) = (request.method.as_str(), request.json());
    let Some((id, rest)) = path.split_first() else {
        if method == "POST" {
            let machine = fleet.create(body, request.header("idempotency-key"));
            return success(
                202,
                "_.created",
                json!({"status": "provisioning", "ttlSeconds": 3600, one: describe(&machine)}),
            );
        }
        let (machines, next) = fleet.page(request.parameter("cursor"));
        let page = json!({"hasMore": next.is_some(), "nextCursor": next, "limit": 2});
        return success(
            200,
            "_.list",
            json!({many: machines.iter().map(describe).collect::<Value>(), "pageInfo": page}),
        );
    };
    let Some(machine) = fleet.find(id) else { return error(404, "not_found") };
    match (method, rest) {
        ("GET", []) => {
            let reply = success(200, "_.info", json!({one: describe(machine)}));
            machine.starting = 0;
            reply
        }
        ("PATCH", []) => {
            machine.settings.as_object_mut().unwrap().extend(body.as_object().unwrap().clone());
            success(200, "_.info", json!({one: describe(machine)}))
        }
        ("DELETE", []) if request.header("x-ascii-confirm-delete") != *id => error(409, "confirmation_required"),
        ("DELETE", []) => {
            fleet.remove(id);
            let operation = json!({
                "id": format!("bdop_{}", "0".repeat(32)), "kind": one, "targetId": id, "reason": "explicit",
                "status": "pending", "attemptCount": 0, "requestedAt": "2026-01-01T00:00:00Z", "completedAt": null,
            });
            success(202, "_.deleting", json!({"operation": operation}))
        }
        ("POST", ["stop"]) => {
            machine.is_paused = true;
            success(202, "_.stopping", json!({"id": id, "status": "archiving"}))
        }
        ("POST", ["resume"]) if machine.is_paused => {
            (machine.is_paused, machine.starting) = (false, 1);
            success(202, "_.resuming", json!({"id": id, "status": "provisioning"}))
        }
        _ if machine.is_paused => error(400, "not_running"),
        _ if machine.starting > 0 => error(409, &format!("{name}_starting")),
        ("POST", ["host"]) => {
            let is_private = body["public"] != true && machine.settings["alwaysPublic"] != true;
            machine.settings["hosted"] = body["port"].clone();
            let query = if is_private { format!("?_token={PORT_TOKEN}") } else { String::new() };
            let url = format!("{}{query}", request.url.origin().ascii_serialization());
            success(200, "_.hosted", json!({"url": url, "port": body["port"], "isProtected": is_private}))
        }
        ("POST", ["commands"]) => {
            let output = machine.run(body["command"].as_str().unwrap());
            let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
            let (code, is_success) = (output.status.code(), output.status.success());
            let result =
                json!({"success": is_success, "exitCode": code, "stdout": stdout, "stderr": stderr, "timedOut": false});
            success(200, "command.finished", result)
        }
        ("PUT", ["files"]) if body["encoding"] == "base64" => {
            let content = BASE64_STANDARD.decode(body["content"].as_str().unwrap()).unwrap();
            machine.write(body["path"].as_str().unwrap(), &content);
            success(
                200,
                "file.written",
                json!({"success": true, "path": body["path"], "encoding": "base64", "size": content.len()}),
            )
        }
        _ => error(409, "conflict"),
    }
}
