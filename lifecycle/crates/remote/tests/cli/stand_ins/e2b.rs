//! E2B's control API, guest agent and edge, on one port.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::server::{Reply, Request};
use super::{Fleet, KEY, Machine, PORT_TOKEN};

const GUEST_TOKEN: &str = "guest-token";

fn error(status: u16, message: &str) -> Reply {
    Reply::json(status, json!({"code": status, "message": message}))
}

fn is_gated(machine: &Machine) -> bool {
    machine.settings["network"]["allowPublicTraffic"] == false
}

fn connection(machine: &Machine) -> Value {
    json!({
        "templateID": "base", "sandboxID": machine.id, "clientID": "c", "envdVersion": "0.4.1",
        "envdAccessToken": GUEST_TOKEN, "trafficAccessToken": is_gated(machine).then_some(PORT_TOKEN), "domain": null,
    })
}

fn detail(machine: &Machine) -> Value {
    json!({
        "templateID": "base", "sandboxID": machine.id, "clientID": "c", "envdVersion": "0.4.1",
        "envdAccessToken": GUEST_TOKEN, "state": if machine.is_paused { "paused" } else { "running" },
        "startedAt": "2026-01-01T00:00:00Z", "endAt": "2026-01-01T01:00:00Z", "expiresAt": null,
        "lifecycle": {"autoResume": false, "onTimeout": if machine.settings["autoPause"] == true { "pause" } else { "kill" }},
        "cpuCount": 2, "memoryMB": 512, "diskSizeMB": 1024, "pausedRetentionSeconds": null,
        "metadata": machine.settings.get("metadata").unwrap_or(&json!({})),
    })
}

pub(super) fn handle(fleet: &mut Fleet, request: &Request) -> Reply {
    if let id @ [_, ..] = request.header("e2b-sandbox-id").as_bytes() {
        let machine = fleet.find(str::from_utf8(id).unwrap()).filter(|machine| !machine.is_paused);
        return machine.map_or(error(502, "The sandbox was not found"), |machine| guest(machine, request));
    }
    if request.header("x-api-key") != KEY {
        return error(401, "Invalid API key");
    }
    match (request.method.as_str(), &request.segments()[..]) {
        ("POST", ["v2", "sandboxes"]) if request.json()["templateID"].is_string() => {
            Reply::json(201, connection(&fleet.create(request.json(), request.header("idempotency-key"))))
        }
        ("GET", ["v2", "sandboxes"]) => {
            let (machines, next) = fleet.page(request.parameter("nextToken"));
            let reply = Reply::json(200, machines.iter().map(detail).collect());
            next.iter().fold(reply, |reply, next| reply.with("x-next-token", next))
        }
        (method, ["sandboxes", id, rest @ ..] | ["v2", "sandboxes", id, rest @ ..]) => {
            let Some(machine) = fleet.find(id) else {
                return error(404, &format!("sandbox \"{id}\" doesn't exist or you don't have access to it"));
            };
            match (method, rest) {
                ("GET", []) => Reply::json(200, detail(machine)),
                ("DELETE", []) => {
                    fleet.remove(id);
                    Reply::empty(204)
                }
                ("POST", ["pause"]) if std::mem::replace(&mut machine.is_paused, true) => error(409, "already paused"),
                ("POST", ["pause"]) => Reply::empty(204),
                ("POST", ["connect"]) => {
                    Reply::json(if std::mem::take(&mut machine.is_paused) { 201 } else { 200 }, connection(machine))
                }
                _ => error(404, "no matching operation was found"),
            }
        }
        _ => error(404, "no matching operation was found"),
    }
}

fn guest(machine: &Machine, request: &Request) -> Reply {
    if request.header("e2b-sandbox-port") != "49983" {
        return machine.edge(request, !is_gated(machine) || request.header("e2b-traffic-access-token") == PORT_TOKEN);
    }
    if request.header("x-access-token") != GUEST_TOKEN {
        return error(401, "unauthorized access");
    }
    match request.url.path() {
        "/process.Process/Start" if request.header("content-type") == "application/connect+json" => {
            start(machine, request)
        }
        "/files" => {
            let (path, body) = (request.parameter("path").unwrap(), &request.body);
            let boundary = request.header("content-type").split_once("boundary=").unwrap().1;
            let start = body.windows(4).position(|window| window == b"\r\n\r\n").unwrap() + 4;
            machine.write(&path, body[start..].strip_suffix(format!("\r\n--{boundary}--\r\n").as_bytes()).unwrap());
            Reply::json(200, json!([{"name": "file", "path": path, "type": "file"}]))
        }
        _ => error(404, "not found"),
    }
}

fn start(machine: &Machine, request: &Request) -> Reply {
    let (head, message) = request.body.split_at(5);
    assert_eq!(head, [&[0][..], &u32::try_from(message.len()).unwrap().to_be_bytes()].concat());
    let message: Value = serde_json::from_slice(message).unwrap();
    let process = &message["process"];
    assert_eq!((&process["cmd"], &process["args"][1]), (&json!("/bin/bash"), &json!("-c")));
    let output = machine.run(process["args"][2].as_str().unwrap());
    let mut events = vec![json!({"start": {"pid": 7}}), json!({"keepalive": {}})];
    for (name, bytes) in [("stdout", &output.stdout), ("stderr", &output.stderr)] {
        events.extend(bytes.chunks(1000).map(|chunk| json!({"data": {name: BASE64_STANDARD.encode(chunk)}})));
    }
    events.push(match output.status.code() {
        Some(0) => json!({"end": {"exited": true, "status": "exit status 0"}}),
        code => json!({"end": {"exitCode": code.unwrap_or(-1), "exited": code.is_some(), "status": "failed"}}),
    });
    let messages = events.into_iter().map(|event| (0, json!({"event": event}))).chain([(2, json!({}))]);
    let frames = messages.flat_map(|(flags, message)| {
        let message = message.to_string();
        [&[flags][..], &u32::try_from(message.len()).unwrap().to_be_bytes(), message.as_bytes()].concat()
    });
    Reply::new(200, "application/connect+json", frames.collect::<Vec<u8>>())
}
