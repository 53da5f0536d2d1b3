//! `palisade egress`, for `palisade run`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::support::fixture::{Fixture, serve};

#[test]
fn a_run_takes_on_a_host_at_once_and_the_project_remembers_it() {
    let it = Fixture::new(None);
    let ports = [(); 2].map(|()| serve("127.0.0.2", |_| Some(b"page".into())));
    let [wanted, flagged] = ports.map(|port| format!("127.0.0.2:{port}"));
    let script = r"echo ready; while read -r host; do curl -so /dev/null -w '%{http_code}\n' http://$host/; done";
    let mut run = it.start(&["--allow", &flagged, "--allow-address", "127.0.0.2"], script);
    let (mut input, mut output) = (run.stdin.take().unwrap(), BufReader::new(run.stdout.take().unwrap()).lines());
    let mut status = |host: &str| {
        writeln!(input, "{host}").unwrap();
        output.next().unwrap().unwrap()
    };
    let mut follower = it.palisade(&["egress", "log", "--follow", "--denied"]).stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!([status(&flagged), status(&wanted)], ["200", "403"]);
    let followed = BufReader::new(follower.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(followed.starts_with("DENIED") && followed.contains(&wanted), "{followed}");
    follower.kill().and_then(|()| follower.wait()).unwrap();

    let advice = it.host(&format!("palisade egress check http://{wanted}"));
    it.host(advice.fails().stdout.split_once("to allow it: ").unwrap().1).ok();
    assert_eq!([status(&wanted), status(&flagged)], ["200", "200"]);
    it.host(&format!("palisade egress remove {flagged}")).ok().stderr_contains("deny entry");
    assert_eq!(status(&flagged), "403");

    // Settings that cannot be read leave the list as it was.
    it.host("cp ~/.palisade/palisade.toml ~/good; echo nonsense >> ~/.palisade/palisade.toml; palisade egress allow new.test").fails().stderr_contains("palisade.toml:2");
    it.host("mv ~/good ~/.palisade/palisade.toml; palisade egress check new.test").fails();
    assert_eq!(status(&wanted), "200");
    drop(input);
    assert!(run.wait().unwrap().success());

    it.run(&["--allow-address", "127.0.0.2"], &format!("curl -sS http://{wanted}/; test ! -e ~/.palisade/projects"))
        .ok()
        .prints("page");
    it.host("git status --short").prints("");
    it.host(&format!(
        "mkdir ~/other; cd ~/other; palisade egress check http://{wanted} --json | grep -c 'not on the allow list'"
    ))
    .prints("1");
}

#[test]
fn a_registry_that_moves_during_a_run_is_not_opened_without_its_rules() {
    let it = Fixture::new(None);
    let page = br#"{"versions": {"1": {"dist": {"tarball": "/a.tgz"}}}}"#;
    let [old, new] = [(); 2].map(|()| format!("127.0.0.2:{}", serve("127.0.0.2", |_| Some(page.into()))));
    it.stand_in("npm", r#"echo "{\"registry\": \"$(cat ~/.npmrc)\"}""#);
    it.host(&format!("echo http://{old}/q8Zr4TnW2xKv7LpB/ > ~/.npmrc")).ok();
    let script = format!(
        "echo ready; read -r _; env | grep -c q8Zr4 || true; curl -so /dev/null -w '%{{http_code}}' http://{new}/"
    );
    let mut run = it.start(&["--allow", "@npm", "--allow-address", "127.0.0.2", "--deny-request", "PUT @npm"], &script);
    it.host(&format!("echo http://{new}/ > ~/.npmrc; palisade egress reload")).ok();
    writeln!(run.stdin.take().unwrap()).unwrap();
    assert_eq!(std::io::read_to_string(run.stdout.take().unwrap()).unwrap(), "0\n403");
    assert!(run.wait().unwrap().success());
}

#[test]
fn denied_hosts_are_ranked_with_their_presets() {
    let it = Fixture::new(None);
    it.run(
        &["--deny", "never.test"],
        "for host in a.test api.github.com never.test api.github.com b.test; do curl -s https://$host || true; done",
    )
    .ok();
    // With no package manager in reach, no registry is asked.
    let suggest = |flags| it.host(&format!("own=$(command -v palisade); PATH=/nowhere $own egress suggest {flags}"));
    suggest("")
        .ok()
        .prints("    2  api.github.com  covered by @github\n    1  a.test\n    1  b.test\n    1  never.test")
        .stderr_contains("--project @github");
    it.host("palisade egress allow @github a.test; palisade egress remove never.test")
        .ok()
        .stderr_contains("never.test was not on the list");
    it.host("palisade config set --project access.egressDeny never.test").ok();
    suggest("--json").prints(r#"[{"entry":"b.test","count":1,"preset":null}]"#);
    it.host("palisade egress check https://api.github.com/user")
        .ok()
        .prints("api.github.com:443 is allowed by the entry api.github.com of @github");
    it.host("palisade config set access.egressDeny .c.test; palisade egress allow x.c.test")
        .fails()
        .stderr_contains("a deny entry wins");
}

#[test]
fn an_exemption_is_gone_only_when_none_covers_its_address() {
    let it = Fixture::new(None);
    let remove = |address: &str| it.host(&format!("palisade egress remove --address {address}"));
    it.host("palisade egress allow --address a.test=127.0.0.2 --address b.test=127.0.0.2 --address 127.0.1.0/24").ok();
    remove("a.test=127.0.0.2").ok().never_shows("not on the list");
    it.host("palisade config show").ok().never_shows("a.test").stdout_contains("b.test=127.0.0.2");
    remove("a.test=127.0.1.1").fails().stderr_contains("127.0.1.0/24 is still exempt");
    remove("127.0.0.2").ok().never_shows("not on the list");
    it.host("palisade config show").ok().never_shows("b.test").stdout_contains("127.0.1.0/24");
}

#[test]
fn a_deny_entry_for_all_reaches_a_run_whether_it_is_set_or_typed() {
    let (it, port) = (Fixture::new(None), crate::support::fixture::serve("127.0.0.7", |_| Some(Vec::new())));
    let (entry, status) =
        (format!("127.0.0.7:{port}"), format!("curl -so /dev/null -w '%{{http_code}}' 127.0.0.7:{port}"));
    it.host(&format!(
        "palisade config set access.egressAllow {entry}; palisade config set access.allowAddresses 127.0.0.7"
    ))
    .ok();
    let sandbox = crate::broker::Live::start(&it).ok(&format!("test $({status}) = 200"));
    it.host(&format!("palisade config set access.egressDeny {entry}")).ok().stderr_contains("in force now");
    let sandbox = sandbox.ok(&format!("test $({status}) = 403"));
    it.host("sed -i /egressDeny/d ~/.palisade/palisade.toml").ok();
    let soon =
        format!("for i in $(seq 300); do test $({status}) = 200 && break; sleep 0.1; done; test $({status}) = 200");
    sandbox.ok(&soon).end().ok();
}

#[test]
fn removing_a_default_hosts_entry_brings_its_limits_back_before_it_denies_it() {
    let it = Fixture::new(None);
    it.host("sed -i /egressDefaults/d ~/.palisade/palisade.toml").ok();
    let takes = || {
        let check = |method| it.host(&format!("palisade egress check https://github.com/a --method {method}"));
        ["GET", "PUT"].map(|method| check(method).status.success())
    };
    it.host("palisade egress allow github.com").ok().stderr_contains("under anyone's account");
    assert_eq!(takes(), [true, true]);
    it.host("palisade egress remove github.com").ok().stdout_contains("limits for github.com again");
    assert_eq!(takes(), [true, false]);
    it.host("palisade egress remove github.com").ok().stderr_contains("deny entry");
    assert_eq!(takes(), [false, false]);
}
