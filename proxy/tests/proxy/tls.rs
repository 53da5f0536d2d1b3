//! The ClientHello check. It runs here on a high port, and on 443 itself in `parent`.

use std::thread::sleep;
use std::time::Duration;

use crate::support::{Origin, Rig, allowing, extension, hello, hello_with, server_names, socks};

const ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

fn rig() -> (Origin, Rig) {
    let origin = Origin::new();
    let entries = ["a.test", "b.test", "127.0.0.1"].map(|name| origin.at(name));
    let rig = Rig::new(allowing(&entries.each_ref().map(String::as_str)).tls_ports([origin.port]));
    (origin, rig)
}

#[test]
fn a_hello_for_the_host_passes_however_it_is_cut() {
    let (origin, rig) = rig();
    let (key_share, dummy_ech) = (extension(51, &[9; 1800]), extension(0xfe0d, &[1; 200]));
    let large = [key_share, dummy_ech, server_names(&["A.Test"])];
    let small = [server_names(&["a.test"])];
    for (bytes, write_size) in
        [(hello_with(&large, 16384), 1400), (hello_with(&large, 100), 77), (hello_with(&small, 1), 3)]
    {
        let (mut client, mut server) = rig.tunnel(&origin.at("a.test"), &origin);
        for piece in bytes.chunks(write_size) {
            client.send(piece);
            sleep(Duration::from_micros(300));
        }
        server.expect(&bytes);
        server.reaches(&mut client);
    }
}

#[test]
fn anything_else_is_refused_with_nothing_forwarded_either_way() {
    let (origin, rig) = rig();
    let name = || server_names(&["a.test"]);
    let mut two_hellos_in_a_record = [hello("a.test"), hello("b.test")[5..].to_vec()].concat();
    two_hellos_in_a_record[4] *= 2;
    let cases = [
        hello("b.test"),
        hello("x.a.test"),
        hello("a.test\0.b.test"),
        hello_with(&[], 16384),
        hello_with(&[server_names(&["a.test", "b.test"])], 16384),
        hello_with(&[name(), server_names(&["b.test"])], 16384),
        hello_with(&[server_names(&["b.test"]), name()], 16384),
        hello_with(&[name(), extension(21, &[0; 40_000])], 16384),
        hello_with(&[name(), extension(21, &[0; 200])], 1),
        two_hellos_in_a_record,
        hello("a.test")[..30].to_vec(),
        b"SSH-2.0-OpenSSH\r\n".to_vec(),
    ];
    for (index, bytes) in cases.iter().enumerate() {
        let (mut client, mut server) = rig.tunnel(&origin.at("a.test"), &origin);
        client.send(bytes);
        client.finish();
        assert_eq!(client.rest(), ACCESS_DENIED, "case {index}");
        assert_eq!(server.rest(), b"", "case {index}");
    }
    assert!(rig.log(cases.len()).iter().all(|line| line.contains(" TCP_DENIED/200 ")));
}

#[test]
fn a_server_that_speaks_first_is_not_heard_before_the_hello() {
    let (origin, rig) = rig();
    let (mut client, mut server) = rig.tunnel(&origin.at("a.test"), &origin);
    server.send("banner");
    sleep(Duration::from_millis(50));
    client.send("x");
    assert_eq!(client.rest(), ACCESS_DENIED);
}

#[test]
fn an_address_takes_a_hello_with_no_name_but_not_with_another() {
    let (origin, rig) = rig();
    let (mut client, mut server) = rig.tunnel(&origin.at("127.0.0.1"), &origin);
    client.send(hello_with(&[], 16384));
    server.expect(hello_with(&[], 16384));
    let (mut client, _server) = rig.tunnel(&origin.at("127.0.0.1"), &origin);
    client.send(hello("other.test"));
    assert_eq!(client.rest(), ACCESS_DENIED);
}

#[test]
fn socks_and_plain_http_are_no_way_round_it() {
    let (origin, rig) = rig();
    assert_eq!(rig.send(format!("GET http://{}/ HTTP/1.1\r\n\r\n", origin.at("a.test"))).response().0, 403);
    origin.assert_untouched();
    let mut client = rig.send([socks("a.test", origin.port), hello("b.test")].concat());
    assert_eq!(client.rest()[12..], ACCESS_DENIED);
    assert_eq!(origin.accept().rest(), b"");
}
