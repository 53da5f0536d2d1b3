//! The proxy is the only way out, and single ports cross on request.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::support::fixture::{Done, Fixture, as_each_user, finish, serve};

fn origin(address: &str) -> u16 {
    serve(address, |_| Some(b"hello".to_vec()))
}

#[test]
fn curl_gets_a_listed_host_403_for_another_and_nothing_without_the_proxy() {
    let (listed, other) = (format!("127.0.0.2:{}", origin("127.0.0.2")), format!("127.0.0.3:{}", origin("127.0.0.3")));
    as_each_user(|it| {
        let flags = ["--allow", &listed, "--allow-address", "127.0.0.0/8"];
        it.run(&flags, &format!("curl -sS http://{listed}/; curl -sS --proxytunnel http://{listed}/"))
            .ok()
            .prints("hellohello");
        it.run(
            &flags,
            &format!("curl -so /dev/null -w '%{{http_code}}' http://{other}/; curl -s https://unlisted.test/ || true"),
        )
        .ok()
        .prints("403")
        .stderr_contains(&format!("--allow {other}"))
        .stderr_contains("--allow unlisted.test");
        it.host(&format!("curl -s http://{listed}/")).prints("hello");
        it.run(&flags, &format!("curl -s --noproxy '*' http://{listed}/")).fails().prints("");
    });
}

#[test]
fn deny_wins_and_a_private_address_needs_its_own_flag() {
    let listed = format!("localhost:{}", origin("127.0.0.1"));
    let fetch = format!("curl -fsS --noproxy '' http://{listed}/");
    as_each_user(|it| {
        it.run(&["--allow", &listed], &fetch).fails().stderr_contains("--allow-address ");
        let flags = ["--allow", &listed, "--allow-address", "127.0.0.1"];
        it.run(&flags, &fetch).ok().prints("hello");
        it.host("echo 'access.egressDeny = [\"localhost\"]' > palisade.toml").ok();
        it.run(&flags, &fetch).fails().stderr_contains("403");
    });
}

#[test]
fn a_host_port_lets_one_service_in() {
    let (given, other) = (origin("127.0.0.1").to_string(), origin("127.0.0.1"));
    as_each_user(|it| {
        let script = format!("curl -sS http://localhost:{given}/; ! curl -s http://localhost:{other}/");
        it.run(&["--host-port", &given], &script).ok().prints("hello");
    });
}

#[test]
fn a_published_port_shows_on_the_hosts_loopback_only() {
    as_each_user(|it| {
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = taken.local_addr().unwrap().port();
        it.run(&["--publish", &port.to_string()], "echo ran").fails().prints("").stderr_contains("cannot listen");
        // Below the range that the kernel hands out, where no other test can be given the port in the meantime.
        let port = (20_000..30_000).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap();
        let server = format!(
            r#"perl -MIO::Socket::INET -e '$| = 1; $l = IO::Socket::INET->new(LocalAddr => "127.0.0.1:{port}", Listen => 1);
               print "up\n"; $c = $l->accept; print $c uc <$c>; close $c; <STDIN>'"#
        );
        let sandbox = it.start(&["--publish", &port.to_string()], &server);
        assert!(TcpStream::connect(("127.0.0.2", port)).is_err());
        let (mut client, mut answer) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
        client.write_all(b"hello\n").unwrap();
        client.read_to_string(&mut answer).unwrap();
        assert_eq!(answer, "HELLO\n");
        Done::from(sandbox.wait_with_output().unwrap()).ok();
    });
}

#[test]
fn a_parent_proxy_is_announced_and_a_denied_range_is_refused_behind_it() {
    let (it, parent) = (Fixture::new(None), format!("http://127.0.0.1:{}", origin("127.0.0.1")));
    let run = |flags: &[&str], except: &str| {
        finish(it.sandbox(flags, "echo ran").env("HTTPS_PROXY", &parent).env("NO_PROXY", except))
    };
    run(&["--deny", "a.test"], "").ok().stderr_contains("which resolves the names");
    run(&["--deny", "127.0.0.0/8"], "").fails().prints("").stderr_contains("127.0.0.0/8 cannot be denied");
    run(&["--deny", "127.0.0.0/8"], "*").ok().never_shows("your proxy");
}

#[test]
fn mistaken_port_flags_name_the_right_one() {
    let it = Fixture::new(None);
    it.run(&["--allow", "localhost:8001"], "true").ok().stderr_contains("--host-port 8001");
    it.run(&["--publish", "9000:8000"], "true").fails().stderr_contains("the same number inside and outside");
}

#[test]
fn npms_preset_warns_only_where_it_is_wanted() {
    let it = Fixture::new(None);
    it.host(
        "rm ~/.palisade/palisade.toml; mkdir ~/bin; printf '#!/bin/sh\\nexit 1\\n' > ~/bin/npm; chmod +x ~/bin/npm",
    )
    .ok();
    it.host("PATH=~/bin:$PATH palisade run true").ok().never_shows("@npm");
    it.host("PATH=~/bin:$PATH palisade run --allow @npm true").ok().stderr_contains("@npm: ");
    it.host("echo {} > package.json; PATH=~/bin:$PATH palisade run true").ok().stderr_contains("--refresh @npm");
}
