//! Addresses here are data for the decision function. None is dialled.

use palisade_policies::hosts::parse_authority;
use proptest::prelude::*;

use super::*;

fn entries(texts: &[&str]) -> Vec<Entry> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

fn policy(allow: &[&str], deny: &[&str], exempt: &[&str]) -> PolicyBuilder {
    let exempt = exempt.iter().map(|range| range.parse().unwrap());
    Policy::builder().allow(entries(allow)).deny(entries(deny)).allow_addresses(exempt)
}

fn decide(policy: &PolicyBuilder, authority: &str, kind: RequestKind) -> Result<Traffic, &'static str> {
    let (host, port) = parse_authority(authority).unwrap();
    let decision = policy.clone().build().unwrap().decide(&Destination { host, port: port.unwrap() }, kind);
    decision.map(|permit| permit.traffic).map_err(|refusal| refusal.id())
}

fn check(policy: &PolicyBuilder, address: &str) -> Result<(), Refusal> {
    check_for("a.test", policy, address)
}

fn check_for(host: &str, policy: &PolicyBuilder, address: &str) -> Result<(), Refusal> {
    let target = SocketAddr::new(address.parse().unwrap(), 443);
    policy.clone().build().unwrap().check_address(&host.parse().unwrap(), target)
}

#[test]
fn an_empty_list_denies_everything() {
    for kind in [RequestKind::Tunnel, RequestKind::Request] {
        assert_eq!(decide(&Policy::builder(), "a.test:80", kind), Err("unlisted"));
    }
}

#[test]
fn the_port_sets_what_may_pass() {
    let policy = policy(&["a.test", "b.test:22", "c.test:443", "c.test:8443"], &[], &[]).tls_ports([8443]);
    for (authority, tunnel, request) in [
        ("a.test:443", Ok(Traffic::Tls), Err("not-tls")),
        ("a.test:80", Ok(Traffic::Http), Ok(Traffic::Http)),
        ("a.test:22", Err("unlisted"), Err("unlisted")),
        ("b.test:22", Ok(Traffic::Raw), Ok(Traffic::Http)),
        ("b.test:80", Err("unlisted"), Err("unlisted")),
        ("c.test:443", Ok(Traffic::Tls), Err("not-tls")),
        ("c.test:8443", Ok(Traffic::Tls), Err("not-tls")),
    ] {
        assert_eq!(decide(&policy, authority, RequestKind::Tunnel), tunnel, "{authority}");
        assert_eq!(decide(&policy, authority, RequestKind::Request), request, "{authority}");
    }
}

#[test]
fn deny_entries_win_in_any_spelling_on_any_port_and_in_audit_mode() {
    for audit in [false, true] {
        let policy = policy(&[".a.test", "x.a.test:22"], &["X.a.test."], &[]).audit(audit);
        for authority in ["x.a.test:443", "X.A.TEST.:443", "x.a.test:22"] {
            assert_eq!(decide(&policy, authority, RequestKind::Tunnel), Err("deny-entry"));
        }
        assert!(decide(&policy, "y.a.test:443", RequestKind::Tunnel).is_ok());
    }
}

#[test]
fn a_denied_range_covers_resolved_and_wrapped_addresses() {
    let policy = policy(&[], &["1.2.3.0/24", "10.1.0.0/16"], &["10.0.0.0/8"]);
    for address in ["1.2.3.4", "::ffff:1.2.3.4", "64:ff9b::1.2.3.4", "10.1.0.1"] {
        assert!(matches!(check(&policy, address), Err(Refusal::Denied(_))), "{address}");
    }
}

#[test]
fn a_literal_must_be_listed_and_public_or_exempt() {
    let policy = policy(&["1.2.3.0/24", "10.0.0.0/8"], &[], &["10.0.0.1", "192.168.0.0/16"]);
    assert_eq!(decide(&policy, "1.2.3.4:443", RequestKind::Tunnel), Ok(Traffic::Tls));
    assert_eq!(decide(&policy, "1.2.4.4:443", RequestKind::Tunnel), Err("unlisted"));
    assert_eq!(decide(&policy, "10.0.0.1:443", RequestKind::Tunnel), Ok(Traffic::Tls));
    assert_eq!(decide(&policy, "10.0.0.2:443", RequestKind::Tunnel), Err("not-public"));
    assert_eq!(decide(&policy, "192.168.0.1:443", RequestKind::Tunnel), Err("unlisted"));
    assert_eq!(decide(&Policy::builder().audit(true), "10.0.0.2:443", RequestKind::Tunnel), Err("not-public"));
}

#[test]
fn addresses_that_are_not_public_are_refused_with_their_class() {
    use AddressClass::*;
    for (class, addresses) in [
        (Loopback, "127.0.0.1 127.255.255.255 0.0.0.0 ::1 :: ::ffff:127.0.0.1 ::127.0.0.1 2002:7f00:1::"),
        (Private, "10.0.0.1 172.16.0.0 172.31.255.255 192.168.1.1 100.64.0.0 100.127.255.255 fc00::1 fd12::1 fec0::1"),
        (Private, "64:ff9b::10.0.0.1 64:ff9b:1::1.2.3.4 ::ffff:0:10.0.0.1 2606:4700::5efe:10.0.0.1"),
        (LinkLocal, "169.254.1.1 fe80::1 febf::1"),
        (Metadata, "169.254.169.254 169.254.170.2 100.100.100.200 168.63.129.16 fd00:ec2::254 64:ff9b::a9fe:a9fe"),
        (Reserved, "198.18.0.1 192.0.2.1 224.0.0.1 255.255.255.255 ff02::1 2001::1 2001:db8::1 100::1 ::1.2.3.4"),
    ] {
        for address in addresses.split(' ') {
            let refusal = check(&Policy::builder(), address);
            assert!(matches!(refusal, Err(Refusal::NotPublic(_, found)) if found == class), "{address}: {refusal:?}");
        }
    }
}

#[test]
fn public_addresses_pass_up_to_the_edges_of_the_ranges() {
    let edges =
        "9.255.255.255 11.0.0.0 172.15.255.255 172.32.0.0 100.63.255.255 100.128.0.0 198.20.0.0 223.255.255.255";
    for address in edges.split(' ').chain(["2606:4700::1", "2001:200::1", "64:ff9b::1.2.3.4", "::ffff:1.2.3.4"]) {
        assert_eq!(check(&Policy::builder(), address), Ok(()), "{address}");
    }
}

#[test]
fn an_exemption_covers_its_range_but_no_metadata_service_in_it() {
    let ranges = policy(&[], &[], &["198.18.0.0/15", "100.64.0.0/10", "64:ff9b::/96"]);
    assert_eq!(check(&ranges, "198.19.0.1"), Ok(()));
    for address in ["10.0.0.1", "100.100.100.200", "64:ff9b::10.0.0.1"] {
        assert!(check(&ranges, address).is_err(), "{address}");
    }
    assert_eq!(check(&ranges.allow_addresses(["100.100.100.200".parse().unwrap()]), "100.100.100.200"), Ok(()));
}

#[test]
fn a_hosts_own_exemption_serves_no_other_host() {
    let own = policy(&[], &["10.0.0.9"], &["a.test=10.0.0.0/24", "a.test=100.64.0.0/10", "10.1.0.1=10.1.0.1"]);
    for (host, address, passes) in [
        ("a.test", "10.0.0.1", true),
        ("a.test", "64:ff9b::10.0.0.1", true),
        ("10.1.0.1", "10.1.0.1", true),
        ("b.test", "10.0.0.1", false),
        ("x.a.test", "10.0.0.1", false),
        ("10.0.0.1", "10.0.0.1", false),
        ("a.test", "10.1.0.1", false),
        ("a.test", "10.0.0.9", false),
        ("a.test", "100.100.100.200", false),
    ] {
        assert_eq!(check_for(host, &own, address).is_ok(), passes, "{host} at {address}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn wrapping_an_address_never_changes_the_verdict(bits: u32) {
        let inner = std::net::Ipv4Addr::from(bits);
        let six_to_four = format!("2002:{:x}:{:x}::1", bits >> 16, bits & 0xffff);
        for wrapped in [format!("::ffff:{inner}"), format!("64:ff9b::{inner}"), six_to_four] {
            prop_assert_eq!(check(&Policy::builder(), &wrapped), check(&Policy::builder(), &inner.to_string()));
        }
    }
}

#[test]
fn nobody_is_told_how_to_allow_a_metadata_address() {
    let remedy = |host: &str| Refusal::Unlisted.remedy(&Destination { host: host.parse().unwrap(), port: 80 });
    assert_eq!([remedy("169.254.169.254"), remedy("[64:ff9b::a9fe:a9fe]")], [None, None]);
    assert!(remedy("a.test").is_some());
}
