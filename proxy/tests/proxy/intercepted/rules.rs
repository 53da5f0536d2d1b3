//! Request rules on the wire.

use std::io::Read;

use super::*;

#[test]
fn each_request_in_a_pipeline_is_judged_and_an_allowed_path_passes_unchanged() {
    let scene = Scene::new(&["read-only a.test:PORT"]);
    let (mut near, mut far) = scene.open("a.test");
    let lines = ["GET /@scope%2fname?a=%2F..", "DELETE /x?token=private", "GET /a/%2e%2e/b", "HEAD /last"];
    near.send(lines.map(|line| scene.request(line, "")).concat());
    assert!(far.head().starts_with(lines[0]));
    far.respond("");
    assert!(far.head().starts_with(lines[3]));
    let answers = [near.response(), near.response(), near.response()];
    assert_eq!(answers.each_ref().map(|answer| answer.0), [200, 403, 403]);
    let refusal = "Palisade: HOST does not take DELETE /x: no request rule allows it. \
        The operator can allow it with the request rule: DELETE HOST/x\n";
    assert_eq!(answers[1].1, refusal.replace("HOST", &scene.bound));
    let log = scene.rig.log(3).concat();
    assert!(log.contains(r#""verdict":"denied","rule":"request-rule""#) && !log.contains("private"), "{log}");
}

#[test]
fn a_client_cannot_have_a_wide_rule_suggested() {
    let scene = Scene::new(&["GET a.test:PORT/x"]);
    let (mut near, _far) = scene.open("a.test");
    for line in ["POST /**", "* /y", "PUSH /y", "READ-ONLY /y", "POST /git-receive-pack", "POST /%2A"] {
        near.send(scene.request(line, ""));
        let (status, text) = near.response();
        assert!(status == 403 && !text.contains("operator"), "{text}");
    }
}

#[test]
fn plain_http_is_judged_by_the_same_rules() {
    let scene = Scene::new(&["read-only a.test:PORT"]);
    assert_eq!(scene.rig.send(scene.request(&format!("PUT http://{}/x", scene.bound), "")).response().0, 403);
    scene.origin.assert_untouched();
    let (mut tunnelled, mut unused) = scene.rig.tunnel(&scene.bound, &scene.origin);
    tunnelled.send(scene.request("PUT /x", ""));
    assert_eq!((tunnelled.response().0, unused.rest()), (403, Vec::new()));

    let (mut raw, mut unused) = scene.rig.tunnel(&scene.bound, &scene.origin);
    raw.send("SSH-2.0-client\r\n");
    assert_eq!((raw.response().0, unused.rest()), (400, Vec::new()));
}

#[test]
fn a_get_cannot_be_made_to_write() {
    let scene = Scene::new(&["read-only a.test:PORT"]);
    for (more, status) in [
        (UPGRADE, 403),
        ("X-HTTP-Method-Override: DELETE\r\n", 403),
        ("X-Forwarded-Host: b.test\r\n", 403),
        ("X_Original_Url: /admin\r\n", 403),
        ("Content-Length: 5\r\nTransfer-Encoding: chunked\r\n", 400),
    ] {
        let (mut near, mut far) = scene.open("a.test");
        near.send(scene.request("GET /", more));
        assert_eq!(near.response().0, status, "{more}");
        drop(near);
        assert!(!matches!(far.0.read(&mut [0]), Ok(1..)), "{more}");
    }
    assert!(!scene.get("Connection: Upgrade\r\nUpgrade: h2c\r\n").2.contains("h2c"));
}

#[test]
fn a_new_rule_reaches_connections_that_are_open() {
    let scene = Scene::new(&[]);
    let (mut untouched, _far) = scene.shake_hands("b.test", &scene.certificate);
    let (mut socket, mut far_socket, _) = scene.get(UPGRADE);
    far_socket.send(SWITCHING);
    socket.head();
    let (mut kept, _far) = scene.open("a.test");

    scene.load(REAL, &["read-only a.test:PORT", "read-only b.test:PORT"]);
    for cut in [&mut untouched, &mut socket] {
        assert_eq!(cut.0.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
    }
    kept.send(scene.request("POST /", ""));
    assert_eq!(kept.response().0, 403);
}
