//! `palisade node`, and the console as a provider.

use std::sync::Mutex;

use serde_json::{Value, json};

use crate::remote::stand_ins::server::{Fault, Reply, Server};
use crate::remote::support::{Home, finish, write_program};

fn logged_in() -> (Home, Server) {
    let nodes = Mutex::new(Vec::<Value>::new());
    let console = Server::start(move |request| {
        let mut nodes = nodes.lock().unwrap();
        match (request.method.as_str(), &request.segments()[1..]) {
            ("GET", ["me"]) => Reply::json(200, json!({"role": "admin"})),
            ("GET", ["ssh-keys"]) => {
                Reply::json(200, json!({"sshKeys": [{"id": 5, "publicKey": "ssh-ed25519 KNOWN old"}]}))
            }
            ("POST", ["ssh-keys"]) => Reply::json(200, json!({"sshKey": {"id": "new"}})),
            ("POST", ["nodes"]) => {
                nodes.push(
                    json!({"id": "n1", "name": request.json()["name"], "status": "running", "ipv4": "127.0.0.9"}),
                );
                Reply::json(202, json!({"node": {"id": "n1", "status": "queued"}}))
            }
            ("GET", ["nodes"]) => Reply::json(200, json!(*nodes)),
            ("GET", ["nodes", "n1"]) if !nodes.is_empty() => Reply::json(200, nodes[0].clone()),
            ("DELETE", ["nodes", "n1"]) if nodes.pop().is_some() => Reply::empty(204),
            _ => Reply::json(404, json!({"error": "no such node"})),
        }
    });
    let mut home = Home::new();
    home.set("AGRO_CONSOLE_URL", &console.url).set("AGRO_CONSOLE_TOKEN", "mfc_secret");
    (home, console)
}

#[test]
fn create_finds_or_registers_the_key_and_waits() {
    let (home, console) = logged_in();
    home.run("node create").exits(2, "--spec");
    home.run("node create --spec n8").fails("no --ssh-key given and ~/.ssh/id_ed25519.pub not found");
    home.write(".ssh/id_ed25519.pub", "-----BEGIN OPENSSH PRIVATE KEY-----\nabc\n");
    home.run("node create --spec n8").fails("was not sent");
    assert!(console.all().is_empty());

    home.write(".ssh/id_ed25519.pub", "ssh-ed25519  KNOWN me@here\r\n");
    let said = home.run("node create --spec n8 --name web").exits(0, "node n1 is queued").stdout;
    assert_eq!(said, "id: n1\nstatus: running\nssh sandbox@127.0.0.9\n");
    home.write(".ssh/id_ed25519.pub", "ssh-ed25519 OTHER\n");
    let said = home.run("node create --free-tier --json").ok().stdout;
    assert_eq!(said, "{\"id\":\"n1\",\"status\":\"running\",\"ssh\":\"ssh sandbox@127.0.0.9\"}\n");

    let sent = |pattern| console.seen(pattern).iter().map(|request| request.json()).collect::<Vec<_>>();
    let orders = [
        json!({"profile": "sandbox", "spec": "n8", "sshKeyIds": ["5"], "name": "web"}),
        json!({"profile": "sandbox", "spec": "n4", "sshKeyIds": ["new"], "freeTier": true}),
    ];
    assert_eq!(sent("POST /nodes"), orders);
    let [key] = &sent("POST /ssh-keys")[..] else { panic!("one key is registered") };
    assert!(key["publicKey"] == "ssh-ed25519 OTHER" && key["name"].as_str().unwrap().starts_with("agro-cli@"));
}

#[test]
fn a_create_that_fails_says_how_and_is_not_repeated() {
    let (home, console) = logged_in();
    let create = "node create --spec n4 --ssh-key a --ssh-key b --json";
    for (fault, complaint) in [
        (
            Fault::Answer(Reply::json(402, json!({"code": "CREDIT_REQUIRED", "error": "pay"}))),
            "HTTP 402 CREDIT_REQUIRED: pay\n",
        ),
        (Fault::Answer(Reply::busy(500)), "palisade node list"),
        (Fault::Answer(Reply::json(202, json!({}))), "palisade node list"),
        (Fault::Hangup, "request failed: "),
    ] {
        console.reset();
        console.inject("POST", [fault]);
        home.run(create).fails(complaint);
        assert_eq!(console.all().len(), 1);
    }
    console.answer("GET /n1", 1, Reply::json(200, json!({"id": "n1", "status": "failed", "ipv4": "127.0.0.9"})));
    assert_eq!(home.run(create).fails("node delete n1").json(), json!({"id": "n1", "status": "failed", "ssh": null}));
}

#[test]
fn list_reads_each_form_and_refuses_what_is_no_list() {
    let (home, console) = logged_in();
    assert_eq!(home.run("node list").ok().stdout, "no nodes\n");
    let nodes = json!([{"id": 7, "name": "a\u{1b}b", "ipv4": null}, {"name": "no id"}]);
    for form in [nodes.clone(), json!({"nodes": nodes}), json!({"data": nodes}), json!({"items": nodes})] {
        console.answer("GET", 2, Reply::json(200, form));
        assert_eq!(
            home.run("node list").ok().stdout,
            "ID  NAME      PROFILE  STATUS   IPV4\n7   a\\u{1b}b  -        unknown  -\n"
        );
        let expected = json!([{"id": "7", "name": "a\u{1b}b", "profile": null, "status": "unknown", "ipv4": null}]);
        assert_eq!(home.run("node list --json").ok().stdout, format!("{expected}\n"));
    }
    console.answer("GET", 1, Reply::json(200, json!({})));
    home.run("node list").fails("holds no list");
    console.answer("GET", 1, Reply::json(401, json!({"code": "unauthorized", "message": "mfc_secret is revoked"})));
    home.run("node list").fails("HTTP 401 unauthorized: [token] is revoked");
}

#[test]
fn delete_asks_and_names_one_node() {
    let (home, console) = logged_in();
    home.run("node delete n1").fails("palisade node delete n1 --yes");
    home.run("node delete .. -y").fails("cannot be an id");
    assert!(console.all().is_empty());
    finish(home.command("node delete -y").arg("../me/token")).fails("HTTP 404 no code: no such node");
    assert_eq!(console.all()[0].url.path(), "/api/nodes/..%2Fme%2Ftoken");
    console.answer("DELETE", 1, Reply::empty(403));
    home.run("node delete n1 --yes").fails("destroy needs the admin role in agro-console");
    console.inject("DELETE", [409, 202].map(|status| Fault::Answer(Reply::empty(status))));
    home.run("node delete n1 --yes").ok();
}

#[test]
fn a_node_is_a_remote_machine_too() {
    let (home, console) = logged_in();
    home.write(".ssh/id_ed25519.pub", "ssh-ed25519 KNOWN");
    write_program(&home.path("bin/ssh"), r#"echo "$*" > ~/ssh-call; PATH=/bin exec sh -c "${!#}""#);
    console.answer("GET /me", 1, Reply::json(200, json!({"role": "operator"})));
    home.run("remote create agro-console --yes").fails("needs the admin role");

    assert_eq!(home.run("remote create agro-console --yes").ok().stdout, "n1\n");
    assert_eq!(home.exec("n1", "echo there").ok().stdout, "there\n");
    assert!(home.read("ssh-call").contains("HostKeyAlias=node-n1 -- sandbox@127.0.0.9 "));
    // The list still has it, so this 404 is not the console's word.
    console.answer("GET /n1", 1, Reply::empty(404));
    home.run("remote list").exits(0, "cannot probe");
    home.run("node delete n1 --yes").ok();
    home.run("remote list").ok();
    assert_eq!(home.state_of("n1"), "gone");
    home.run("remote rm n1 --box --yes").ok();
}
