//! Caps, deadlines and the admin listener.

use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use palisade_proxy::{Limits, LogFormat, Proxy};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{End, Origin, Rig, allowing, eventually, hello};

fn limited(origin: &Origin, tls: bool, change: impl FnOnce(&mut Limits)) -> Rig {
    let mut limits = Limits::default();
    change(&mut limits);
    let policy = allowing(&[&origin.at("a.test")]).tls_ports(tls.then_some(origin.port));
    Rig::with(policy, LogFormat::Squid, |proxy| proxy.limits(limits))
}

#[test]
fn beyond_the_cap_clients_get_503_until_there_is_room() {
    let origin = Origin::new();
    let rig = limited(&origin, false, |limits| limits.connections = 1);
    let first = rig.tunnel(&origin.at("a.test"), &origin);
    assert_eq!(rig.send([]).response().0, 503);
    drop(first);
    eventually(|| (rig.connect(&origin.at("a.test")).response().0 == 200).then_some(()));
}

#[test]
fn an_oversized_head_gets_431() {
    let rig = Rig::new(allowing(&[]));
    let request = |fields: &str| rig.send(format!("GET http://a.test/ HTTP/1.1\r\n{fields}\r\n")).response().0;
    assert_eq!(request(&format!("X: {}\r\n", "x".repeat(60_000))), 403);
    assert_eq!(request(&format!("X: {}\r\n", "x".repeat(66_000))), 431);
    assert_eq!(request(&"X: x\r\n".repeat(101)), 431);
}

#[test]
fn every_step_of_setting_up_has_a_deadline() {
    let origin = Origin::new();
    let rig = limited(&origin, true, |limits| limits.setup = Duration::from_millis(500));
    let (mut half_hello, mut server) = rig.tunnel(&origin.at("a.test"), &origin);
    half_hello.send(&hello("a.test")[..20]);
    for mut stalled in [rig.send([]), rig.send("CONNECT a.te"), rig.send([5, 9])] {
        assert_eq!(stalled.rest(), b"");
    }
    assert_eq!(half_hello.rest()[0], 21);
    assert_eq!(server.rest(), b"");
}

/// The clock is moved by hand; the sockets are real.
#[tokio::test]
async fn a_tunnel_outlasts_quiet_hours_and_one_way_traffic_but_not_the_idle_limit() {
    let origin = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let authority = origin.local_addr().unwrap().to_string();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = tokio::net::TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    Proxy::builder(allowing(&[&authority]).build().unwrap()).build().serve(listener).unwrap();
    client.write_all(format!("CONNECT {authority} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
    let (mut server, _) = origin.accept().await.unwrap();
    client.read_exact(&mut [0; 39]).await.unwrap();
    let pass_hours = async |hours: u64| {
        tokio::time::pause();
        tokio::time::sleep(Duration::from_secs(hours * 3600)).await;
        tokio::time::resume();
    };
    for hours in [1, 20, 20] {
        pass_hours(hours).await;
        server.write_u8(7).await.unwrap();
        assert_eq!(client.read_u8().await.unwrap(), 7);
    }
    #[cfg(target_os = "linux")]
    assert!(probes_its_peer(client.peer_addr().unwrap().port(), client.local_addr().unwrap().port()));
    pass_hours(25).await;
    assert!(tokio::time::timeout(Duration::from_secs(20), client.read_u8()).await.unwrap().is_err());
}

/// Whether the kernel has a keepalive timer on the loopback socket between these ports.
#[cfg(target_os = "linux")]
fn probes_its_peer(local: u16, remote: u16) -> bool {
    let ends = format!("0100007F:{local:04X} 0100007F:{remote:04X} ");
    eventually(|| {
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let timer = table.lines().find(|row| row.contains(&ends))?.split_whitespace().nth(5)?;
        // Until the last byte is acknowledged, the retransmission timer is shown instead.
        (!timer.starts_with("01") && !timer.starts_with("04")).then(|| timer.starts_with("02"))
    })
}

#[test]
fn the_admin_listener_answers_the_operator_but_not_through_the_proxy() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let admin = listener.local_addr().unwrap();
    let through = format!("a.test:{}", admin.port());
    let rig = Rig::new(allowing(&[&through]));
    rig.runtime.block_on(async { rig.proxy.serve_admin(listener, || Err("line 3 is bad".into())) }).unwrap();
    let ask = |request: &str| {
        let mut operator = End::new(TcpStream::connect(admin).unwrap());
        operator.send(format!("{request} HTTP/1.0\r\n\r\n"));
        String::from_utf8(operator.rest()).unwrap()
    };
    assert_eq!(rig.connect(&through).response().0, 403);
    assert_eq!(rig.send(format!("GET http://{through}/metrics HTTP/1.1\r\n\r\n")).response().0, 403);
    assert_eq!(rig.send("GET /metrics HTTP/1.1\r\n\r\n").response().0, 400);
    assert!(ask("GET /health").starts_with("HTTP/1.0 200 "));
    assert!(ask("GET /metrics").contains("\npalisade_proxy_requests_total{verdict=\"denied\"} 2\n"));
    let reloaded = ask("POST /reload");
    assert!(reloaded.starts_with("HTTP/1.0 422 ") && reloaded.ends_with("line 3 is bad\n"));
}
