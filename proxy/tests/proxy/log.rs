//! The access log.

use std::fs;

use palisade_proxy::{AccessLog, LogFormat};
use serde_json::{Value, json};

use crate::support::{Origin, Rig, allowing, eventually};

/// The columns after the two times.
fn columns(line: &str) -> String {
    let words: Vec<_> = line.split_whitespace().collect();
    assert_eq!(words.len(), 10, "{line}");
    assert!(words[0].parse::<f64>().unwrap() > 1e9 && words[1].parse::<u64>().is_ok(), "{line}");
    words[2..].join(" ")
}

#[test]
fn lines_have_squids_columns_and_no_queries_or_credentials() {
    let (origin, authority, rig) = Origin::allowed();
    drop(rig.send([]));
    let (mut client, mut server) = rig.tunnel(&authority, &origin);
    server.reaches(&mut client);
    drop((client, server));
    rig.log(1);
    let mut client = rig.send(format!("GET http://me:hunter2@{authority}/a/b?key=hunter2 HTTP/1.1\r\n\r\n"));
    let mut server = origin.accept();
    server.head();
    let response = "HTTP/1.1 200 OK\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: 2\r\n\r\nhi";
    server.send(response);
    client.response();
    rig.log(2);
    let denial = rig.connect("B.test:443").response().1;
    let expected = [
        format!("127.0.0.1 TCP_TUNNEL/200 43 CONNECT {authority} - HIER_DIRECT/127.0.0.1 -"),
        format!(
            "127.0.0.1 TCP_MISS/200 {} GET http://{authority}/a/b? - HIER_DIRECT/127.0.0.1 text/plain",
            response.len()
        ),
        format!("127.0.0.1 TCP_DENIED/403 {} CONNECT b.test:443 - HIER_NONE/- -", denial.len()),
    ];
    assert_eq!(rig.log(3).iter().map(|line| columns(line)).collect::<Vec<_>>(), expected);
}

#[test]
fn neither_client_nor_origin_can_forge_a_line_or_a_tag() {
    let (origin, authority, rig) = Origin::allowed();
    let long = "x".repeat(5000);
    let mut client = rig.send(format!("TCP_DENIED http://{authority}/TCP_DENIED/\u{2028}%0a{long} HTTP/1.1\r\n\r\n"));
    let mut server = origin.accept();
    server.head();
    server.send("HTTP/1.1 200 OK\r\nContent-Type: a\tTCP_DENIED b\r\nContent-Length: 0\r\n\r\n");
    client.response();
    rig.send("GET http://me:hunter2/\x1b[2J\r\n1.000 0 - TCP_DENIED/403\r\n\r\n").response();
    rig.send("GET http://me:hunter2/@a.test/ HTTP/1.1\r\n\r\n").response();
    let log = rig.log(3);
    assert_eq!(log.len(), 3);
    for line in log.iter().map(|line| columns(line)) {
        assert!(line.is_ascii() && line.len() < 1300 && !line.contains("TCP_DENIED") && !line.contains("hunter2"));
    }
}

#[test]
fn json_has_the_rule_and_the_bytes_both_ways() {
    let origin = Origin::new();
    let policy = allowing(&[&origin.at(".test")]).deny(["b.test".parse().unwrap()]);
    let rig = Rig::with(policy, LogFormat::Json, |proxy| proxy);
    let (mut client, mut server) = rig.tunnel(&origin.at("a.test"), &origin);
    client.send("question");
    server.expect("question");
    server.reaches(&mut client);
    drop((client, server));
    rig.log(1);
    rig.connect(&origin.at("b.test")).response();
    let log: Vec<Value> = rig.log(2).iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    let pick = |line: &Value| json!(["verdict", "rule", "entry", "host", "status"].map(|key| &line[key]));
    assert_eq!(pick(&log[0]), json!(["allowed", "allow-entry", origin.at(".test"), "a.test", 200]));
    assert_eq!(pick(&log[1]), json!(["denied", "deny-entry", "b.test", "b.test", 403]));
    assert_eq!((&log[0]["bytes_up"], &log[0]["bytes_down"]), (&json!(8), &json!(39 + 4)));
}

#[test]
fn audit_mode_lets_through_marks_and_tallies() {
    let origin = Origin::new();
    let rig = Rig::new(allowing(&[]).audit(true));
    drop(rig.tunnel(&origin.at("a.test"), &origin));
    assert!(rig.log(1)[0].contains(" TCP_TUNNEL_AUDIT/200 "));
    assert_eq!(rig.proxy.audited().destinations[0].destination.to_string(), origin.at("a.test"));
    assert!(rig.proxy.refusals().destinations.is_empty());
}

#[test]
fn the_log_rotates_by_size_and_follows_an_outside_rotation() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name);
    let log = AccessLog::open(&file("log"), LogFormat::Squid).unwrap().rotate_at(Some(150));
    let rig = Rig::with(allowing(&[]), LogFormat::Squid, |proxy| proxy.access_log(log));
    let lines = |name| fs::read_to_string(file(name)).unwrap_or_default().lines().count();
    let refuse = |expected: [usize; 2]| {
        rig.connect("a.test:443").response();
        eventually(|| ([lines("log"), lines("log.1")] == expected).then_some(()));
    };
    refuse([1, 0]);
    refuse([2, 0]);
    refuse([1, 2]);
    fs::rename(file("log"), file("moved")).unwrap();
    rig.proxy.reopen_log();
    refuse([1, 2]);
    assert_eq!(lines("moved"), 1);
}

#[test]
fn an_answer_that_is_cut_short_says_so() {
    let origin = Origin::new();
    let authority = origin.at("a.test");
    let rig = Rig::with(allowing(&[&authority]), LogFormat::Json, |proxy| proxy);
    let _client = rig.send(format!("GET http://{authority}/ HTTP/1.1\r\n\r\n"));
    let mut server = origin.accept();
    server.head();
    server.send("HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\nhalf");
    drop(server);
    assert!(rig.log(1)[0].contains("cut short"));
}

#[test]
fn a_deleted_log_is_made_anew() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("log");
    let rig = Rig::with(allowing(&[]), LogFormat::Squid, |proxy| {
        proxy.access_log(AccessLog::open(&path, LogFormat::Squid).unwrap())
    });
    fs::remove_file(&path).unwrap();
    rig.connect("b.test:443").response();
    eventually(|| fs::read_to_string(&path).ok().filter(|text| text.contains("TCP_DENIED")));
}
