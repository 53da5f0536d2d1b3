//! Resolving and dialling, against a stand-in DNS server.

use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use palisade_proxy::{LogFormat, Policy, PolicyBuilder, Remedy};
use socket2::{Domain, Socket, Type};

use crate::support::{Origin, Rig, allowing, closed_port, eventually};

struct Zone {
    address: SocketAddr,
    /// The last bytes of the 127.0.0.x addresses that every name has, except `missing.test`.
    hosts: Vec<u8>,
    ttl: u8,
    /// The name of each query, with its type. One for the IPv6 addresses of `deaf.test` gets no answer.
    asked: Vec<(String, u8)>,
}

fn with_dns(policy: PolicyBuilder, hosts: &[u8], ttl: u8) -> (Rig, Arc<Mutex<Zone>>) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    let zone = Arc::new(Mutex::new(Zone { address, hosts: hosts.into(), ttl, asked: Vec::new() }));
    let served = Arc::clone(&zone);
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((_, client)) = socket.recv_from(&mut query) {
            let mut zone = served.lock().unwrap();
            let reply = answer(&query, &mut zone);
            if zone.asked.last() != Some(&("deaf.test".into(), 28)) {
                socket.send_to(&reply, client).unwrap();
            }
        }
    });
    (Rig::with(policy, LogFormat::Squid, |proxy| proxy.name_server(address)), zone)
}

fn answer(query: &[u8], zone: &mut Zone) -> Vec<u8> {
    let (mut labels, mut at) = (Vec::new(), 12);
    while query[at] != 0 {
        labels.push(String::from_utf8_lossy(&query[at + 1..][..query[at].into()]));
        at += 1 + usize::from(query[at]);
    }
    let (name, kind) = (labels.join("."), query[at + 2]);
    let missing = name == "missing.test";
    let hosts = if kind == 1 && !missing { &zone.hosts[..] } else { &[] };
    let header = [query[0], query[1], 0x81, if missing { 0x83 } else { 0x80 }, 0, 1, 0, hosts.len() as u8, 0, 0, 0, 0];
    let records = hosts.iter().flat_map(|&host| [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, zone.ttl, 0, 4, 127, 0, 0, host]);
    let reply = header.into_iter().chain(query[12..at + 5].iter().copied()).chain(records).collect();
    zone.asked.push((name, kind));
    reply
}

#[test]
fn only_allowed_names_are_looked_up_and_once_within_their_ttl() {
    let origin = Origin::new();
    let (rig, zone) = with_dns(allowing(&[&origin.at("dns.test")]), &[1], 200);
    for refused in ["secret.other.test", "127.0.0.1"] {
        assert_eq!(rig.connect(&origin.at(refused)).response().0, 403);
    }
    assert_eq!(zone.lock().unwrap().asked, []);
    for _ in 0..3 {
        rig.tunnel(&origin.at("dns.test"), &origin);
    }
    let asked = &zone.lock().unwrap().asked;
    assert!(asked.iter().all(|(name, _)| name == "dns.test"));
    assert_eq!(asked.iter().filter(|(_, kind)| *kind == 1).count(), 1);
}

#[test]
fn a_name_that_moves_to_a_refused_address_is_refused_once_its_ttl_is_up() {
    let origin = Origin::new();
    let authority = origin.at("dns.test");
    let (rig, zone) = with_dns(allowing(&[&authority]), &[1], 1);
    rig.tunnel(&authority, &origin);
    zone.lock().unwrap().hosts = vec![2];
    let text = eventually(|| {
        thread::sleep(Duration::from_millis(100));
        Some(rig.connect(&authority).response()).filter(|(status, _)| *status == 403)
    });
    assert!(text.1.contains("is at 127.0.0.2, a loopback address"));
    assert!(text.1.ends_with("--allow-address dns.test=127.0.0.2\n"));
    let remedy = Remedy::AllowAddress("dns.test=127.0.0.2".parse().unwrap());
    assert_eq!(rig.proxy.refusals().destinations[0].remedy, Some(remedy));
}

#[test]
fn one_hosts_exemption_opens_its_address_to_no_other() {
    let origin = Origin::new();
    let [own, other] = ["dns.test", "other.test"].map(|host| origin.at(host));
    let listed = Policy::builder().allow([&own, &other].map(|entry| entry.parse().unwrap()));
    let (rig, _) = with_dns(listed.allow_addresses(["dns.test=127.0.0.1".parse().unwrap()]), &[1], 60);
    rig.tunnel(&own, &origin);
    let (status, text) = rig.connect(&other).response();
    assert!(status == 403 && text.ends_with("--allow-address other.test=127.0.0.1\n"), "{text}");
}

#[test]
fn failures_are_5xx_and_not_denials() {
    let (_held, port) = closed_port();
    let closed = format!("a.test:{port}");
    let (rig, _) = with_dns(allowing(&["missing.test", &closed]), &[], 1);
    assert_eq!(rig.connect("missing.test:443").response().0, 502);
    assert_eq!(rig.send("GET http://missing.test/ HTTP/1.1\r\n\r\n").response().0, 502);
    assert_eq!(rig.connect(&closed).response().0, 503);
    assert!(rig.log(3).iter().all(|line| !line.contains("TCP_DENIED")));
    assert!(rig.proxy.refusals().destinations.is_empty());
}

/// 127.0.0.2 is not exempt, .3 refuses, and .4 has a full queue and so never answers.
#[test]
#[cfg(target_os = "linux")]
fn refused_dead_and_silent_addresses_give_way_to_one_that_works() {
    let origin = Origin::new();
    let listen = |host: u8| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, host], origin.port)).into()).unwrap();
        socket.listen(0).unwrap();
        socket.set_nonblocking(true).unwrap();
        socket
    };
    let (forbidden, _silent) = (listen(2), listen(4));
    let _filler = TcpStream::connect(("127.0.0.4", origin.port)).unwrap();
    let exempt = ["127.0.0.3/32", "127.0.0.4/32"].map(|range| range.parse().unwrap());
    let (rig, _) = with_dns(allowing(&[&origin.at("dns.test")]).allow_addresses(exempt), &[2, 3, 4, 1], 200);
    let (mut client, mut server) = rig.tunnel(&origin.at("dns.test"), &origin);
    client.reaches(&mut server);
    assert!(forbidden.accept().is_err());
}

/// The set-up limit is shorter than the time for which the resolver keeps asking.
#[test]
fn a_family_that_is_never_answered_does_not_hold_up_the_other() {
    let origin = Origin::new();
    let (_, zone) = with_dns(allowing(&[]), &[1], 200);
    let server = zone.lock().unwrap().address;
    let mut limits = palisade_proxy::Limits::default();
    limits.setup = Duration::from_secs(4);
    let rig = Rig::with(allowing(&[&origin.at("deaf.test")]), LogFormat::Squid, |proxy| {
        proxy.name_server(server).limits(limits)
    });
    rig.tunnel(&origin.at("deaf.test"), &origin);
}
