//! `remote attach`

use std::fs;

use serde_json::{Value, json};

use crate::remote::stand_ins::server::Reply;
use crate::remote::stand_ins::{CLOUDS, Cloud, Machine, PORT_TOKEN};
use crate::remote::support::{Done, Home, finish};

fn paused_machine(name: &'static str, settings: Value) -> (Home, Cloud, Machine) {
    let mut home = Home::new();
    let cloud = Cloud::start(name, &mut home);
    let machine = cloud.add(settings, true);
    (home, cloud, machine)
}

fn gateable() -> Value {
    json!({"network": {"allowPublicTraffic": false}})
}

fn calls(machine: &Machine) -> String {
    fs::read_to_string(machine.home.join("calls")).unwrap_or_default()
}

#[track_caller]
fn assert_refused(done: Done, code: &str, cloud: &Cloud) {
    let done = done.fails("");
    assert_eq!(done.json()["code"], code, "{done:?}");
    let said = done.stdout + &done.stderr;
    assert!(!said.contains(&cloud.server.url) && !said.contains(PORT_TOKEN), "{said}");
    assert!(cloud.server.seen("DELETE").is_empty() && cloud.machines()[0].is_paused);
}

#[test]
fn a_paused_box_gets_a_daemon_and_a_gated_url() {
    let (home, cloud, machine) = paused_machine("box", gateable());
    let (id, url) = (&machine.id, &cloud.server.url);
    let config = json!({
        "port": 19000, "workspace": "/home/a b", "cliVersion": "1.2.3", "installPackages": ["x; touch pwned"],
        "setupCommands": ["echo set up >> calls"], "prot": 1,
    });
    let mut attach = home.command(&format!("remote attach box {id} --keep-alive --json --config-json"));
    let done = finish(attach.arg(config.to_string())).exits(0, "no use for prot");
    let headers = json!({"Cookie": "_port_auth=port-token"});
    let expected = json!({
        "descriptor": {
            "provider": "box", "sandboxId": id, "mcpUrl": format!("{url}/mcp"), "token": PORT_TOKEN,
            "authHeaders": headers, "allowOrigin": url, "keepAlive": true,
        },
        "mcpConfig": {"mcpServers": {format!("sandbox-box-{id}"): {"type": "http", "url": format!("{url}/mcp"), "headers": headers}}},
    });
    assert_eq!(done.json(), expected);
    let started = format!(
        "npm [install][--global][--][@agentproto/cli@1.2.3][x; touch pwned]\nset up\nsystemctl [cat][agentproto]\n\
         agentproto [serve][--port][19000][--bind][0.0.0.0][--workspace][/home/a b][--allow-origin][{url}]\n"
    );
    assert_eq!(calls(&machine), started);
    assert_eq!(cloud.machines()[0].settings.get("ttlSeconds"), Some(&Value::Null));
    assert_eq!(home.state_of(id), "connected");

    // A healthy daemon is left alone.
    let shown = home.run(&format!("remote attach box {id}")).ok().stdout;
    assert!(shown.starts_with(&format!("sandbox attached  provider=box  sandboxId={id}\n  mcpUrl      {url}/mcp\n")));
    assert!(shown.contains("keepAlive   no") && shown.contains("\"Cookie\": \"_port_auth=port-token\""), "{shown}");
    assert_eq!(calls(&machine), started);
}

#[test]
fn e2b_gives_its_own_header_and_does_not_claim_to_stay_awake() {
    let (home, _cloud, machine) = paused_machine("e2b", gateable());
    let done = home.run(&format!("remote attach e2b {} --keep-alive --json", machine.id)).exits(0, "will time out");
    assert!(done.stderr.contains("destroys this machine when its time is up"));
    let descriptor = &done.json()["descriptor"];
    assert_eq!(descriptor["authHeaders"]["e2b-traffic-access-token"], PORT_TOKEN);
    assert_eq!(descriptor["keepAlive"], false);
}

#[test]
fn a_port_without_a_token_gets_no_daemon_and_its_url_is_not_shown() {
    for name in CLOUDS {
        let (home, cloud, machine) = paused_machine(name, json!({"alwaysPublic": true}));
        assert_refused(
            home.run(&format!("remote attach {name} {} --json", machine.id)),
            "sandbox_attach_ungated",
            &cloud,
        );
        assert_eq!(calls(&machine), "");
    }
}

#[test]
fn a_token_that_the_edge_does_not_ask_for_is_no_gate() {
    for was_running in [true, false] {
        let (home, cloud, machine) = paused_machine("boat", gateable());
        fs::write(machine.home.join("leaky"), "").unwrap();
        if was_running {
            fs::write(machine.home.join("daemon"), "").unwrap();
        }
        assert_refused(
            home.run(&format!("remote attach boat {} --json", machine.id)),
            "sandbox_attach_ungated",
            &cloud,
        );
        let commands = cloud.server.seen("POST /commands");
        let last = commands.last().map(|request| request.json()["command"].as_str().unwrap()[..4].to_owned());
        assert_eq!(last.as_deref(), (!was_running).then_some("kill"));
    }
}

#[test]
fn a_machine_whose_daemon_stays_down_is_not_destroyed() {
    let (home, cloud, machine) = paused_machine("boat", gateable());
    fs::write(machine.home.join("broken"), "").unwrap();
    let config = r#"{"daemonReadyTimeoutMs":1,"updateCliOnBoot":false}"#;
    let done = home.run(&format!("remote attach boat {} --json --config-json {config}", machine.id));
    assert_refused(done, "sandbox_attach_failed", &cloud);
    assert!(cloud.machines().len() == 1 && !calls(&machine).contains("npm"));
    assert!(
        cloud.server.seen("POST /commands").last().unwrap().json()["command"].as_str().unwrap().starts_with("kill")
    );
}

#[test]
fn each_refusal_has_its_code() {
    let (home, cloud, machine) = paused_machine("boat", gateable());
    for (arguments, code) in [
        ("nobody x", "sandbox_provider_not_found"),
        ("vercel x", "sandbox_no_connect"),
        ("exedev x", "sandbox_attach_ungated"),
        ("boat bx_missing", "sandbox_attach_failed"),
        ("boat ..", "sandbox_attach_failed"),
    ] {
        assert_refused(home.run(&format!("remote attach {arguments} --json")), code, &cloud);
    }
    assert!(home.rows().is_empty());
    cloud.server.answer("POST /resume", 1, Reply::json(402, json!({"code": "billing_required"})));
    home.run(&format!("remote attach boat {}", machine.id))
        .fails("sandbox_attach_failed: boat answered HTTP 402: billing_required");
    for config in ["{", "7", r#"{"port":0}"#, r#"{"port":"80"}"#] {
        home.run(&format!("remote attach boat x --config-json {config}")).exits(2, "--config-json");
    }
}
