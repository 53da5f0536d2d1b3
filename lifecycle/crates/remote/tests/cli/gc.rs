//! `remote gc`, with origins from agentproto's daemon.

use serde_json::{Value, json};

use crate::remote::stand_ins::server::{Reply, Server};
use crate::remote::stand_ins::{CLOUDS, Cloud};
use crate::remote::support::{Home, LEDGER, row};

/// Each session is named after its status.
fn daemon() -> Server {
    let sessions =
        ["error", "killed", "exited", "running", "novel"].map(|status| json!({"id": status, "status": status}));
    Server::start(move |_| Reply::json(200, json!({"sessions": sessions})))
}

fn of(provider: &str, id: &str, origin: &str) -> Value {
    row(provider, id, "booted", json!({"originSessionId": origin}))
}

#[test]
fn only_a_machine_whose_every_user_has_ended_is_reaped_and_only_with_apply() {
    let (mut home, daemon) = (Home::new(), daemon());
    let cloud = Cloud::start("e2b", &mut home);
    let origins = [
        json!({"originSessionId": "error"}),
        json!({"originSessionId": "killed", "attachedSessions": ["killed", "exited"]}),
        json!({"originSessionId": "exited"}),
        json!({"originSessionId": "running"}),
        json!({"originSessionId": "novel"}),
        json!({"originSessionId": "unheard-of"}),
        json!({"originSessionId": "palisade-run-0123456789ab"}),
        json!({"originSessionId": "error", "attachedSessions": ["running"]}),
        json!({"originSessionId": "error", "attachedSessions": ["unheard-of"]}),
        json!({"originSessionId": "error", "attachedSessions": "running"}),
        json!({"originSessionId": "error", "state": "stopped"}),
        json!({}),
    ];
    let mut rows = Vec::from(origins.map(|more| row("e2b", &cloud.add(json!({}), false).id, "booted", more)));
    rows.push(of("e2b", "reaped", "error"));
    home.set("AGENTPROTO_DAEMON_URL", &daemon.url).set_rows(&rows);
    let before = home.read(LEDGER);

    assert!(home.run("remote gc").ok().stdout.contains("dry run"));
    let plan = home.run("remote gc --json").ok().json();
    let first = json!({"sandboxId": rows[0]["sandboxId"], "provider": "e2b", "state": "booted", "originSessionId": "error", "sessionStatus": "error"});
    assert_eq!((&plan["candidates"][0], &plan["applied"], &plan["results"]), (&first, &json!(false), &json!([])));
    assert!(cloud.server.all().is_empty() && home.read(LEDGER) == before);

    let reaped =
        [0, 1, 2, 12].map(|index| json!({"sandboxId": rows[index]["sandboxId"], "ok": true, "action": "stopped"}));
    assert_eq!(home.run("remote gc --apply --json").ok().json()["results"], json!(reaped));
    assert_eq!((cloud.machines().len(), home.state_of("reaped").as_str()), (9, "stopped"));
    assert_eq!(home.run("remote gc").ok().stdout, "no orphaned machines\n");
}

#[test]
fn a_pause_that_boat_accepts_and_then_fails_is_a_failure() {
    let (mut home, daemon) = (Home::new(), daemon());
    let cloud = Cloud::start("boat", &mut home);
    let id = cloud.add(json!({}), false).id;
    home.set("AGENTPROTO_DAEMON_URL", &daemon.url).set_rows(&[of("boat", &id, "error")]);
    let failing = json!({"id": id, "state": "archiving", "stop": {"status": "failing", "error": "no snapshot"}});
    cloud.server.answer("GET", 2, Reply::json(200, json!({"sandbox": failing})));
    home.run("remote gc --apply --pause").fails("no snapshot");
    assert_eq!(home.state_of(&id), "booted");
}

#[test]
fn pause_keeps_the_machines_and_a_failure_keeps_its_row() {
    for name in CLOUDS {
        let (mut home, daemon) = (Home::new(), daemon());
        let cloud = Cloud::start(name, &mut home);
        let [running, paused] = [false, true].map(|is_paused| cloud.add(json!({}), is_paused).id);
        let ids = [("vercel", "v"), (name, &running), (name, &paused), (name, "missing")];
        home.set("AGENTPROTO_DAEMON_URL", &daemon.url).set_rows(&ids.map(|(provider, id)| of(provider, id, "error")));
        home.run("remote gc --apply --pause").fails("vercel cannot pause");
        assert_eq!(ids.map(|(_, id)| home.state_of(id)), ["booted", "paused", "paused", "stopped"]);
        assert_eq!(cloud.machines().iter().map(|machine| machine.is_paused).collect::<Vec<_>>(), [true, true]);
    }
}

#[test]
fn the_daemon_is_found_through_its_files_and_without_one_nothing_is_judged() {
    let (home, daemon) = (Home::new(), daemon());
    home.set_rows(&[of("e2b", "a", "error")]);
    let port: u16 = daemon.url.rsplit(':').next().unwrap().parse().unwrap();
    let record = |pid: u32| json!({"port": port, "bind": "0.0.0.0", "pid": pid, "token": "t"}).to_string();
    let count = || home.run("remote gc --json").ok().json()["candidates"].as_array().unwrap().len();

    home.write(".agentproto/daemons/1.json", record(i32::MAX as u32));
    home.run("remote gc --apply").fails("no agentproto daemon is running");
    home.write(
        ".agentproto/workspaces.json",
        json!({"workspaces": [{"slug": "w", "path": home.path("w")}]}).to_string(),
    );
    home.write("w/.agentproto/runtime.json", record(std::process::id()));
    assert_eq!(count(), 1);
    home.write(".agentproto/workspaces.json", "");
    home.write(".agentproto/daemons/2.json", record(std::process::id()));
    assert_eq!(count(), 1);

    daemon.answer("GET", 1, Reply::json(200, json!({"sessions": "none"})));
    home.run("remote gc --apply").fails("cannot ask agentproto's daemon");
    assert_eq!(home.state_of("a"), "booted");
}
