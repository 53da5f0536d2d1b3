//! Plain HTTP.

use crate::support::{Origin, Rig, allowing};

#[test]
fn a_request_passes_with_its_path_untouched_and_nothing_added() {
    let (origin, authority, rig) = Origin::allowed();
    for (target, path) in
        [("/@scope%2fname/../a//b;c?d=%2F&e", "/@scope%2fname/../a//b;c?d=%2F&e"), ("", "/"), ("?a", "/?a")]
    {
        let mut client = rig.send(format!(
            "GET http://{authority}{target} HTTP/1.1\r\nHost: other.test\r\nProxy-Connection: keep-alive\r\n\
             Proxy-Authorization: Basic eDp5\r\nConnection: X-Hop\r\nX-Hop: 1\r\n\r\n"
        ));
        let mut server = origin.accept();
        assert_eq!(server.head(), format!("GET {path} HTTP/1.1\r\nHost: {authority}\r\n\r\n"));
        server.send("HTTP/1.1 200 Fine\r\nContent-Length: 2\r\nConnection: close\r\n\r\nhi");
        client.expect("HTTP/1.1 200 Fine\r\nContent-Length: 2\r\n\r\nhi");
    }
}

#[test]
fn credentials_in_the_url_become_a_header() {
    let (origin, authority, rig) = Origin::allowed();
    let _client = rig.send(format!("GET http://me:p%40ss@{authority}/ HTTP/1.1\r\n\r\n"));
    assert!(origin.accept().head().contains("\r\nAuthorization: Basic bWU6cEBzcw==\r\n"));
}

#[test]
fn pipelined_requests_are_each_judged_and_answered_in_order() {
    let (origin, authority, rig) = Origin::allowed();
    let lookalike = "GET / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n";
    let mut client = rig.send(format!(
        "POST http://{authority}/1 HTTP/1.1\r\nContent-Length: {}\r\n\r\n{lookalike}\r\n\
         GET http://{}/2 HTTP/1.1\r\nHost: {authority}\r\n\r\nGET http://{authority}/3 HTTP/1.1\r\n\r\n",
        lookalike.len(),
        origin.at("b.test"),
    ));
    client.finish();
    let mut server = origin.accept();
    assert!(server.head().starts_with("POST /1 "));
    server.expect(lookalike);
    server.send("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 3\r\n\r\none");
    let mut server = origin.accept();
    assert!(server.head().starts_with("GET /3 "));
    server.respond("three");
    assert_eq!(client.response(), (200, "one".into()));
    assert_eq!(client.response().0, 403);
    assert_eq!(client.response(), (200, "three".into()));
}

#[test]
fn ambiguous_framing_is_refused_and_ends_the_connection() {
    let (origin, authority, rig) = Origin::allowed();
    let denied_first = "POST http://b.test/ HTTP/1.1\r\nContent-Length: 4\r\n\r\n\r\n\r\n";
    for headers in [
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\ncontent-LENGTH: 5",
        "Content-Length: 5\r\nContent-Length: 6",
        "Content-Length: 5\r\nContent-Length: 5",
        "Content-Length: +5",
        "Content-Length: 5, 5",
        "Transfer-Encoding: identity",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding : chunked",
        "Transfer-Encoding:\r\n chunked",
        "Transfer-Encoding: \x0bchunked",
    ] {
        for before in ["", denied_first] {
            let request = format!("POST http://{authority}/ HTTP/1.1\r\n{headers}\r\n\r\n0\r\n\r\n");
            let mut client = rig.send(format!("{before}{request}GET http://{authority}/ HTTP/1.1\r\n\r\n"));
            if !before.is_empty() {
                assert_eq!(client.response().0, 403);
            }
            assert_eq!(client.response().0, 400, "{headers}");
            assert_eq!(client.rest(), b"", "{headers}");
        }
    }
    origin.assert_untouched();
}

#[test]
fn chunks_stream_both_ways_in_our_own_framing() {
    let (origin, authority, rig) = Origin::allowed();
    let mut client =
        rig.send(format!("PUT http://{authority}/ HTTP/1.1\r\nTransfer-Encoding: Chunked\r\n\r\n02;x=y\r\nhi\r\n"));
    let mut server = origin.accept();
    assert!(server.head().contains("\r\nTransfer-Encoding: chunked\r\n"));
    server.expect("2\r\nhi\r\n");
    client.send("0\r\n\r\n");
    server.expect("0\r\n\r\n");
    server.send("HTTP/1.1 200 OK\r\nContent-Length: 99\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nevent\r\n");
    assert!(!client.head().contains("Content-Length"));
    client.expect("5\r\nevent\r\n");
    server.send("0\r\n\r\n");
    assert_eq!(client.rest(), b"0\r\n\r\n");
}

#[test]
fn an_upload_that_expects_a_continue_gets_one() {
    let (origin, authority, rig) = Origin::allowed();
    let mut client =
        rig.send(format!("PUT http://{authority}/ HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"));
    assert_eq!(client.response().0, 100);
    client.send("hi");
    let mut server = origin.accept();
    server.head();
    server.expect("hi");
    server.send("HTTP/1.1 100 Continue\r\n\r\n");
    server.respond("done");
    assert_eq!(client.response(), (200, "done".into()));
}

#[test]
fn head_keeps_its_length_and_a_cut_body_stays_cut() {
    let (origin, authority, rig) = Origin::allowed();
    let mut client = rig.send(format!("HEAD http://{authority}/ HTTP/1.1\r\n\r\n"));
    let mut server = origin.accept();
    server.head();
    server.send("HTTP/1.1 200 OK\r\nContent-Length: 7\r\nConnection: close\r\n\r\n");
    assert!(client.head().contains("Content-Length: 7\r\n"));
    client.send(format!("GET http://{authority}/ HTTP/1.1\r\n\r\n"));
    let mut server = origin.accept();
    server.head();
    server.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n");
    client.head();
    client.expect("2\r\nhi\r\n");
    drop(server);
    client.expect_reset();
}

#[test]
fn upstream_connections_are_reused_and_a_stale_one_is_replaced() {
    let (origin, authority, rig) = Origin::allowed();
    let request = format!("GET http://{authority}/ HTTP/1.1\r\n\r\n");
    let mut client = rig.send(&request);
    let mut server = origin.accept();
    for served in 1..=3 {
        server.head();
        server.respond("hi");
        assert_eq!(client.response().0, 200);
        rig.log(served);
        client = rig.send(&request);
    }
    origin.assert_untouched();
    server.head();
    drop(server);
    let mut server = origin.accept();
    server.head();
    server.respond("again");
    assert_eq!(client.response(), (200, "again".into()));
}

#[test]
fn a_connection_that_was_logged_in_is_not_lent_again() {
    let (origin, authority, rig) = Origin::allowed();
    let mut client = rig.send(format!("GET http://{authority}/ HTTP/1.1\r\nAuthorization: NTLM eA==\r\n\r\n"));
    let mut server = origin.accept();
    server.head();
    server.respond("private");
    assert_eq!(client.response(), (200, "private".into()));
    assert_eq!(server.rest(), b"");
}

#[test]
fn a_websocket_becomes_a_relay_with_buffered_frames_kept() {
    let (origin, authority, rig) = Origin::allowed();
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let mut client = rig.send(format!("GET http://{authority}/ HTTP/1.1\r\n{upgrade}early frame"));
    let mut server = origin.accept();
    assert!(server.head().contains("Upgrade: websocket\r\n"));
    server.send(format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}first frame"));
    let head = client.head();
    assert!(head.starts_with("HTTP/1.1 101 ") && head.contains("Connection: Upgrade\r\n"), "{head}");
    client.expect("first frame");
    server.expect("early frame");
    client.reaches(&mut server);
    server.reaches(&mut client);
}

#[test]
fn no_other_upgrade_gets_through() {
    let (origin, authority, rig) = Origin::allowed();
    let upgrade = "Connection: Upgrade\r\nUpgrade: h2c\r\n\r\n";
    let mut client = rig.send(format!("GET http://{authority}/ HTTP/1.1\r\n{upgrade}"));
    let mut server = origin.accept();
    assert!(!server.head().contains("Upgrade"));
    server.send(format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}"));
    assert_eq!(client.response().0, 502);
}

#[test]
fn a_refused_upload_still_gets_its_answer() {
    let rig = Rig::new(allowing(&[]));
    let mut client = rig.send("POST http://a.test/ HTTP/1.1\r\nContent-Length: 8000000\r\n\r\n");
    client.send(vec![0; 8_000_000]);
    assert_eq!(client.response().0, 403);
}
