//! What must pass as it comes: each step here waits for the one before it.

use std::io::Read;

use super::*;

#[test]
fn events_and_uploads_pass_one_by_one() {
    let scene = Scene::new(&[]);
    let (mut near, mut far) = scene.open("a.test");
    near.send(scene.request("POST /", "Transfer-Encoding: chunked\r\nTrailer: X-Sum\r\n") + "3\r\none\r\n");
    far.head();
    far.expect("3\r\none\r\n");
    far.send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n");
    near.head();
    // The second ends as the real value starts.
    for event in ["data: 1\n\n", "data: key"] {
        far.send(format!("9\r\n{event}\r\n"));
        assert_eq!(chunk(&mut near), event);
    }
    near.send("0\r\nX-Sum: 1\r\n\r\n");
    far.expect("0\r\nX-Sum: 1\r\n\r\n");
}

#[test]
fn a_websocket_has_its_credential_loses_no_frame_and_is_scrubbed() {
    let scene = Scene::new(&[]);
    let (mut near, mut far, head) = scene.get(&format!("{UPGRADE}Sec-WebSocket-Extensions: permessage-deflate\r\n"));
    assert!(head.contains(REAL) && head.contains("Upgrade: websocket") && !head.contains("deflate"), "{head}");
    let frame = |text: String| [&[0x81, text.len() as u8], text.as_bytes()].concat();
    far.send([SWITCHING.as_bytes(), &frame(format!("early {REAL}"))].concat());
    assert!(near.head().starts_with("HTTP/1.1 101"));
    near.expect(frame(format!("early {PLACEHOLDER}")));
    near.send(PLACEHOLDER);
    far.expect(PLACEHOLDER);
    drop(far);
    assert_eq!(near.rest(), b"");
}

#[test]
fn a_grpc_message_passes_whole_and_packed_ones_are_refused() {
    let scene = Scene::new(&[]);
    let head = "HTTP/1.1 200 OK\r\nContent-Type: application/grpc+proto\r\nTransfer-Encoding: chunked\r\n";
    let (mut near, mut far, _) = scene.get("");
    far.send(format!("{head}\r\nd\r\n\0\0\0\0\x08key_the-\r\n"));
    near.head();
    assert_eq!(chunk(&mut near), "\0\0\0\0\x08key_the-");

    let (mut near, mut far, _) = scene.get("");
    far.send(format!("{head}grpc-encoding: gzip\r\n\r\n"));
    assert_eq!(near.response().0, 502);
}

#[test]
fn an_origin_that_closes_is_dialled_again_for_the_next_request() {
    let scene = Scene::new(&[]);
    let (mut near, mut far, _) = scene.get("");
    far.send("HTTP/1.0 200 OK\r\n\r\nuntil the end");
    near.head();
    assert_eq!(chunk(&mut near), "until the end");
    drop(far);
    near.expect("0\r\n\r\n");

    near.send(scene.request("POST /second", "Content-Length: 2\r\n") + "hi");
    let mut far = scene.accept().unwrap();
    assert!(far.head().contains(REAL));
    far.expect("hi");
    far.respond("two");
    assert_eq!(near.response().1, "two");

    // It closes with a request in hand. Only one that is safe to send twice is sent again.
    near.send(scene.request("GET /third", ""));
    far.head();
    drop(far);
    let mut far = scene.accept().unwrap();
    assert!(far.head().starts_with("GET /third"));
    far.respond("three");
    assert_eq!(near.response().1, "three");
    near.send(scene.request("POST /fourth", ""));
    far.head();
    drop(far);
    assert_eq!(near.response().0, 502);
    scene.origin.assert_untouched();
}

#[test]
fn an_answer_that_was_cut_short_does_not_look_whole() {
    let scene = Scene::new(&[]);
    let (mut near, mut far, _) = scene.get("");
    far.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhalf \r\n");
    near.head();
    assert_eq!(chunk(&mut near), "half ");
    drop(far);
    assert!(near.0.read(&mut [0]).is_err());
}
