//! The cost of the proxy's decision with 10 entries and with 100,000.

use std::hint::black_box;
use std::net::Ipv4Addr;

use criterion::{BenchmarkId, Criterion};
use palisade_policies::hosts::Entry;
use palisade_proxy::{Destination, Policy, RequestKind};

/// Addresses are only judged here, never dialled.
fn address(index: u32) -> Ipv4Addr {
    Ipv4Addr::from(0x0b00_0000 + (index << 8))
}

/// Four kinds of entry take turns.
fn entry(index: u32) -> Entry {
    let text = match index % 4 {
        0 => format!("api.site-{index:06}.test"),
        1 => format!(".site-{index:06}.test"),
        2 => format!("*.site-{index:06}.test:22"),
        _ => format!("{}/24", address(index)),
    };
    text.parse().expect("a valid entry")
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("decision");
    for size in [10, 100_000] {
        let denied = "blocked.test".parse().expect("a valid entry");
        let policy = Policy::builder().allow((0..size).map(entry)).deny([denied]).build().expect("no presets");
        let mut measure = |case: &str, allowed: bool, hosts: Vec<String>| {
            let destination = |host: &String| Destination { host: host.parse().expect("a valid host"), port: 443 };
            let destinations: Vec<_> = hosts.iter().map(destination).collect();
            assert!(destinations.iter().all(|to| policy.decide(to, RequestKind::Tunnel).is_ok() == allowed));
            let mut turns = destinations.iter().cycle();
            group.bench_function(BenchmarkId::new(case, size), |bencher| {
                bencher.iter(|| turns.next().map(|to| policy.decide(black_box(to), RequestKind::Tunnel)));
            });
        };
        // A hundred hosts from all over the list, so that one lucky bucket is not what is measured.
        let spread = |kind: u32| (0..100).map(move |turn| turn * 251 % (size / 4) * 4 + kind);
        measure("exact", true, spread(0).map(|index| format!("api.site-{index:06}.test")).collect());
        measure("subdomain", true, spread(1).map(|index| format!("a.b.site-{index:06}.test")).collect());
        measure("address", true, spread(3).map(|index| address(index).to_string()).collect());
        measure("unlisted", false, spread(0).map(|index| format!("a.b.other-{index:06}.test")).collect());
    }
    group.finish();
    criterion.final_summary();
}
