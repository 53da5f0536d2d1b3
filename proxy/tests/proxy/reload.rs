//! Changing the policy, and shutting down, under live connections.

use std::net::TcpStream;
use std::time::Duration;

use palisade_proxy::Policy;

use crate::support::{Origin, Rig, allowing, eventually, hello};

#[test]
fn allowed_tunnels_live_on_and_revoked_ones_are_cut() {
    let origin = Origin::new();
    let (a, b) = (origin.at("a.test"), origin.at("b.test"));
    let rig = Rig::new(allowing(&[&a, &b]));
    let (mut kept, mut revoked) = (rig.tunnel(&a, &origin), rig.tunnel(&b, &origin));
    revoked.0.reaches(&mut revoked.1);
    rig.proxy.set_policy(allowing(&[&a]).build().unwrap());
    revoked.0.expect_reset();
    revoked.1.expect_reset();
    kept.0.reaches(&mut kept.1);
    assert_eq!(rig.connect(&b).response().0, 403);

    let without_exemption = Policy::builder().allow([a.parse().unwrap()]);
    rig.proxy.set_policy(without_exemption.build().unwrap());
    kept.0.expect_reset();
}

#[test]
fn a_tunnel_revoked_before_its_hello_forwards_nothing() {
    let origin = Origin::new();
    let rig = Rig::new(allowing(&[&origin.at("a.test")]).tls_ports([origin.port]));
    let (mut client, mut server) = rig.tunnel(&origin.at("a.test"), &origin);
    rig.proxy.set_policy(Policy::default());
    client.send(hello("a.test"));
    server.expect_reset();
}

#[test]
fn a_revoked_response_is_cut_and_does_not_look_complete() {
    for framing in ["Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n", "\r\nhi"] {
        let (origin, authority, rig) = Origin::allowed();
        let mut client = rig.send(format!("GET http://{authority}/ HTTP/1.1\r\n\r\n"));
        let mut server = origin.accept();
        server.head();
        server.send(format!("HTTP/1.1 200 OK\r\n{framing}"));
        client.head();
        client.expect("2\r\nhi\r\n");
        rig.proxy.set_policy(Policy::default());
        client.expect_reset();
        assert_eq!(server.rest(), b"");
    }
}

#[test]
fn a_pooled_connection_is_no_way_round_a_lost_exemption() {
    let (origin, authority, rig) = Origin::allowed();
    let request = format!("GET http://{authority}/ HTTP/1.1\r\n\r\n");
    let mut client = rig.send(&request);
    let mut server = origin.accept();
    server.head();
    server.respond("hi");
    client.response();
    rig.proxy.set_policy(Policy::builder().allow([authority.parse().unwrap()]).build().unwrap());
    client.send(&request);
    assert_eq!(client.response().0, 403);
    assert_eq!(server.rest(), b"");
}

#[test]
fn shutting_down_waits_for_tunnels_but_not_for_idle_connections() {
    let (origin, authority, rig) = Origin::allowed();
    let (mut client, mut server) = rig.tunnel(&authority, &origin);
    let mut idle = rig.send("GET http://b.test/ HTTP/1.1\r\n\r\n");
    idle.response();
    let proxy = rig.proxy.clone();
    let stopping = rig.runtime.spawn(async move { proxy.shutdown(Duration::from_secs(600)).await });
    assert_eq!(idle.rest(), b"");
    eventually(|| TcpStream::connect(rig.address).err());
    client.reaches(&mut server);
    assert!(!stopping.is_finished());
    drop((client, server, idle));
    eventually(|| stopping.is_finished().then_some(()));
}

#[test]
fn what_outlasts_the_grace_is_cut_and_logged() {
    let (origin, authority, rig) = Origin::allowed();
    let (mut client, mut server) = rig.tunnel(&authority, &origin);
    client.reaches(&mut server);
    rig.runtime.block_on(rig.proxy.shutdown(Duration::from_millis(10)));
    client.expect_reset();
    assert!(rig.log(1)[0].contains("TCP_TUNNEL/200"));
}
