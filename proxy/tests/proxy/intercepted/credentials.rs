//! Where a real value goes, and where it never does.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;
use crate::support::hello;

#[test]
fn the_placeholder_is_swapped_in_the_named_headers_alone() {
    let scene = Scene::new(&[]);
    let (mut near, mut far) = scene.open("a.test");
    let basic = |password| format!("authorization: Basic {}\r\n", BASE64_STANDARD.encode(format!("me:{password}")));
    let rest = format!("X-Other: {PLACEHOLDER}\r\nContent-Length: {}\r\n", PLACEHOLDER.len());
    near.send(scene.request(&format!("POST /{PLACEHOLDER}"), &(basic(PLACEHOLDER) + &rest)) + PLACEHOLDER);
    let head = far.head();
    for expected in [format!("POST /{PLACEHOLDER} "), format!("X-Key: {REAL}\r\n"), basic(REAL), rest] {
        assert!(head.contains(&expected), "no {expected} in {head}");
    }
    far.expect(PLACEHOLDER);
    far.respond("done");
    assert_eq!(near.response(), (200, "done".into()));
    let log = scene.rig.log(1).concat();
    assert!(log.contains(r#""protocol":"https","method":"POST""#) && !log.contains(REAL), "{log}");
}

#[test]
fn another_host_gets_the_placeholder_whether_or_not_it_is_intercepted() {
    let scene = Scene::new(&[]);
    let request = format!("GET / HTTP/1.1\r\nHost: {}\r\nX-Key: {PLACEHOLDER}\r\n\r\n", scene.origin.at("b.test"));
    let (mut near, far) = scene.shake_hands("b.test", &scene.certificate);
    near.send(&request);
    far.unwrap().expect(&request);

    scene.load(REAL, &["* b.test:PORT"]);
    let (mut near, mut far) = scene.open("b.test");
    near.send(&request);
    far.expect(&request);
}

#[test]
fn plain_http_to_the_bound_host_gets_the_placeholder() {
    let scene = Scene::new(&[]);
    let _direct = scene.rig.send(scene.request(&format!("GET http://{}/", scene.bound), ""));
    assert!(scene.origin.accept().head().contains(PLACEHOLDER));

    let (mut tunnelled, _unused) = scene.rig.tunnel(&scene.bound, &scene.origin);
    tunnelled.send(scene.request("POST /", ""));
    assert!(scene.origin.accept().head().contains(PLACEHOLDER));
}

#[test]
fn an_origin_that_cannot_be_verified_is_sent_nothing() {
    for (names, is_trusted, problem) in [(["a.test"], false, "certificate"), (["b.test"], true, "not valid for name")] {
        let mut scene = Scene::new(&[]);
        let (certificate, server) = self_signed(&names);
        scene.server = server;
        if is_trusted {
            scene.certificate = certificate;
            scene.load(REAL, &[]);
        }
        let (mut near, far) = scene.shake_hands("a.test", &scene.authority.certificate_pem());
        near.send(scene.request("GET /", ""));
        assert!(far.is_none() && scene.accept().is_none());
        let (status, text) = near.response();
        assert!(status == 502 && text.contains(problem) && text.contains("--upstream-ca"), "{text}");
    }
}

#[test]
fn the_hello_the_tunnel_and_the_request_must_name_one_host() {
    let scene = Scene::new(&[]);
    let (mut client, mut dialled) = scene.rig.tunnel(&scene.bound, &scene.origin);
    client.send(hello("b.test"));
    client.expect([21, 3, 3, 0, 2, 2, 49]);
    assert_eq!(dialled.rest(), b"");

    let (ours, other) = (&scene.bound, scene.origin.at("b.test"));
    let (mut near, mut far) = scene.open("a.test");
    for (head, status) in [
        (format!("GET / HTTP/1.1\r\nHost: {other}"), 403),
        ("GET / HTTP/1.1\r\nHost: a.test:1".into(), 403),
        (format!("GET https://{other}/ HTTP/1.1\r\nHost: {ours}"), 403),
        (format!("GET / HTTP/1.1\r\nHost: {ours}\r\nHost: {other}"), 400),
        (format!("GET / HTTP/1.1\r\nHost: {other}@{ours}"), 400),
        ("GET / HTTP/1.1".into(), 400),
        (format!("CONNECT {ours} HTTP/1.1\r\nHost: {ours}"), 400),
    ] {
        near.send(format!("{head}\r\nX-Key: {PLACEHOLDER}\r\n\r\n"));
        assert_eq!(near.response().0, status, "{head}");
    }
    near.send(format!("GET /first HTTP/1.1\r\nHost: A.TEST.:{}\r\n\r\n", scene.origin.port));
    far.expect(format!("GET /first HTTP/1.1\r\nHost: {ours}\r\n"));
}

#[test]
fn a_client_that_does_not_trust_the_authority_is_named_in_the_log() {
    let scene = Scene::new(&[]);
    let mut stream = scene.tunnel("a.test");
    let config = trusting(&scene.certificate).into();
    thread::scope(|scope| {
        scope.spawn(|| scene.accept());
        assert!(ClientConnection::new(config, "a.test".try_into().unwrap()).unwrap().complete_io(&mut stream).is_err());
    });
    assert!(scene.rig.log(1)[0].contains("SSL_CERT_FILE"));
}

#[test]
fn the_value_is_scrubbed_from_every_part_of_an_answer() {
    let scene = Scene::new(&[]);
    let (mut near, mut far, head) = scene.get("Accept-Encoding: br\r\nTE: trailers\r\n");
    assert!(head.contains("Accept-Encoding: identity") && head.contains("TE: trailers"), "{head}");
    far.send(format!(
        "HTTP/1.1 401 {REAL}\r\nContent-Type: {REAL}\r\nTrailer: X-End\r\nTransfer-Encoding: chunked\r\n\r\n"
    ));
    let head = near.head();
    assert!(head.contains(&format!("Content-Type: {PLACEHOLDER}")) && !head.contains(REAL), "{head}");
    let (start, end) = REAL.split_at(12);
    far.send(format!("10\r\nbad {start}\r\n"));
    assert_eq!(chunk(&mut near), "bad ");
    far.send(format!("{:x}\r\n{end}\r\n0\r\nX-End: {REAL}\r\n\r\n", end.len()));
    assert_eq!([chunk(&mut near), chunk(&mut near)], [PLACEHOLDER, ""]);
    assert_eq!(near.head(), format!("X-End: {PLACEHOLDER}\r\n\r\n"));
    assert!(!scene.rig.log(1).concat().contains(REAL));
}

#[test]
fn gzip_that_was_not_asked_for_is_scrubbed_and_other_codings_are_refused() {
    let scene = Scene::new(&[]);
    let (mut near, mut far, _) = scene.get("");
    let text = format!("{} {REAL} key_the", "long ".repeat(500_000));
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    let packed = encoder.finish().unwrap();
    far.send(format!("HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: {}\r\n\r\n", packed.len()));
    far.send(packed);
    assert!(!near.head().contains("gzip"));
    let got: String = std::iter::repeat_with(|| chunk(&mut near)).take_while(|data| !data.is_empty()).collect();
    assert!(got == text.replace(REAL, PLACEHOLDER));

    let (mut near, mut far, _) = scene.get("");
    far.send("HTTP/1.1 200 OK\r\nContent-Encoding: br\r\nContent-Length: 1\r\n\r\nx");
    assert_eq!(near.response().0, 502);
}

#[test]
fn a_new_value_holds_from_the_next_request_and_cuts_no_stream() {
    let scene = Scene::new(&[]);
    let (mut near, mut far, _) = scene.get("");
    far.send("HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\n");
    near.head();
    scene.load("rotated-value", &[]);
    far.send("finished");
    near.expect("finished");
    near.send(scene.request("GET /", ""));
    assert!(far.head().contains("X-Key: rotated-value\r\n"));
    far.respond("rotated-value");
    assert_eq!(near.response().1, "xxxxxxxxxxxxx");
}

#[test]
fn a_withdrawn_value_is_still_scrubbed_and_no_longer_sent() {
    let scene = Scene::new(&[]);
    scene.load("rotated-value", &[]);
    let none = Interception::new(scene.authority.clone(), &scene.certificate, Vec::new(), RequestRules::default());
    scene.rig.proxy.set_interception(none.unwrap());
    let (mut near, mut far, head) = scene.get("");
    assert!(head.contains(PLACEHOLDER), "{head}");
    far.respond(&format!("{REAL} rotated-value"));
    assert_eq!(near.response().1, format!("{PLACEHOLDER} xxxxxxxxxxxxx"));
}

#[test]
fn a_trace_keeps_the_placeholder() {
    let scene = Scene::new(&[]);
    let (mut near, mut far) = scene.open("a.test");
    near.send(scene.request("TRACE /", ""));
    assert!(far.head().contains(PLACEHOLDER));
}

#[test]
fn values_that_could_not_work_are_refused_without_being_repeated() {
    for value in ["hunter2", "hunter2\r\nX-Evil: 1", " hunter2 padded", "hunter2-é", "only-a-placeholder"] {
        let error = Credential::new(PLACEHOLDER, value, &[], &[]).err().unwrap().to_string();
        assert!(!error.contains(value), "{error}");
    }
}

#[test]
fn behind_a_parent_the_value_stays_inside_verified_tls() {
    let mut scene = Scene::new(&[]);
    let parent = format!("http://{}", scene.origin.at("127.0.0.1")).parse().unwrap();
    scene.rig = Rig::with(allowing(&[&scene.bound]), LogFormat::Json, |builder| builder.parent(parent));
    scene.load(REAL, &[]);
    let mut client = scene.rig.connect(&scene.bound);
    let mut parent = scene.origin.accept();
    assert!(parent.head().starts_with(&format!("CONNECT {} ", scene.bound)));
    parent.send("HTTP/1.1 200 OK\r\n\r\n");
    assert_eq!(client.response().0, 200);
    let near = ClientConnection::new(trusting(&scene.authority.certificate_pem()).into(), "a.test".try_into().unwrap());
    let mut near = End(StreamOwned::new(near.unwrap(), client.0));
    let mut far = End(StreamOwned::new(ServerConnection::new(scene.server.clone().into()).unwrap(), parent.0));
    thread::scope(|scope| {
        scope.spawn(|| near.send(scene.request("GET /", "")));
        assert!(far.head().contains(REAL));
    });
}
