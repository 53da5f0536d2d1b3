//! The `openshell` runtime, against a stand-in for its CLI that keeps each sandbox as a folder of `~/fleet`.

use crate::support::fixture::{Fixture, SECRET};

const OPENSHELL: &str = r#"echo "$*" >> ~/calls
fail() { echo "Error: $2" >&2; exit $1; }
[ "$1" != --version ] || { echo "openshell $(cat ~/version 2>/dev/null || echo 0.1.7)"; exit; }
[ "$1" != status ] || { if [ -e ~/down ]; then echo '{"status":"disconnected"}'; else echo '{"status":"connected"}'; fi; exit; }
[ ! -e ~/down ] || fail 1 'transport error'
verb="$1 $2"; shift 2
case $1 in --name | -n) shift ;; esac
it=~/fleet/$1; shift
[ "$verb" = 'sandbox create' ] || [ -d $it ] || fail 1 'status: NotFound, message: "sandbox not found"'
take_policy() {
  while [ "$1" != --policy ]; do shift; done
  ! grep -q rejected.test "$2" || fail 7 'policy is invalid'
  mkdir -p $it; cp "$2" $it/policy.yaml
}
case $verb in
  'sandbox create') [ ! -d $it ] || fail 1 'sandbox already exists'; take_policy "$@"; echo Ready > $it/phase ;;
  'policy set') take_policy "$@" ;;
  'sandbox get') echo "{\"phase\": \"$(cat $it/phase)\"}" ;;
  'sandbox exec') while [ "$1" != -- ]; do shift; done; shift; exec "$@" ;;
  'sandbox delete') [ ! -e ~/stuck ] || fail 1 'deadline exceeded'; rm -r $it ;;
  *) fail 2 'unrecognized subcommand' ;;
esac"#;

#[test]
fn nothing_is_stored_once_a_new_sandbox_exists() {
    let it = Fixture::new(None);
    // A write that failed then would take the entry away, and leave the sandbox with no owner.
    let mark = r#"[ "$2" != create ] || ln ~/.palisade/sandboxes/box/palisade.toml ~/before"#;
    it.stand_in("openshell", &format!("{mark}\n{OPENSHELL}"));
    it.host("palisade sandbox install openshell --name box --image i; [ ~/before -ef ~/.palisade/sandboxes/box/palisade.toml ]").ok();
}

#[test]
fn a_sandbox_gets_our_policy_and_what_cannot_hold_is_refused() {
    let it = Fixture::new(None);
    let install = |flags: &str| it.host(&format!("palisade sandbox install openshell {flags}"));
    it.host("palisade sandbox install microsandbox").fails().stderr_contains("palisade tool install microsandbox");
    it.host("PATH=~/../bin; palisade sandbox install openshell").fails().stderr_contains("install NVIDIA OpenShell");
    it.stand_in("openshell", OPENSHELL);
    it.host("echo 0.1.1 > ~/version; palisade sandbox install openshell").fails().stderr_contains("0.1.2 or later");
    it.host("rm ~/version; touch ~/down; palisade sandbox install openshell").fails().stderr_contains("not connected");
    it.host("rm ~/down; mkdir -p ~/fleet/sbx-1; echo Ready > ~/fleet/sbx-1/phase").ok();
    for (flags, said) in [
        ("", "--image REF"),
        ("--base debian", "image.mode"),
        ("--image i --checkout .", "checkout"),
        ("--image i --home-mount ~/h", "storage.homePath"),
        ("--image i --egress open --memory 1G", "limits.memory"),
        ("--image i --credential github", "access.credentials"),
        ("--image i --allow .a.test --deny x.a.test", "deny a part"),
        ("--image i --name sbx-1", "not Palisade's"),
        ("--image i --name a-name-of-twenty-one", "up to 19"),
        ("--image i --name a--b", "no `--`"),
        ("--image i --name a-", "no dash at the end"),
    ] {
        install(flags).fails().stderr_contains(said);
    }
    it.host("palisade config set guard.level strict").ok();
    install("--image i").fails().stderr_contains("--acknowledge no-guard");
    let flags = "--image i --acknowledge no-guard";
    assert_eq!(
        install(&format!("{flags} --allow rejected.test")).stderr_contains("policy is invalid").status.code(),
        Some(7)
    );
    it.host("ls ~/.palisade/sandboxes ~/fleet | grep sbx").prints("sbx-1");

    install(&format!("{flags} --allow .a.test:443 --allow-request 'GET api.test:443/v1/**'"))
        .ok()
        .stdout_contains("sbx-2 is ready");
    // Our importer knows the schema, and refuses what OpenShell is documented to refuse.
    let policy = || it.host("palisade config import --dry-run ~/fleet/sbx-2/policy.yaml");
    policy().ok().stdout_contains(r#""a.test:443", "**.a.test:443""#).stdout_contains("GET api.test:443/v1/**");
    it.host("grep -c 'compatibility: hard_requirement' ~/fleet/sbx-2/policy.yaml").prints("1");
    it.host("palisade egress allow b.test").ok();
    it.host("palisade egress allow rejected.test").fails().stderr_contains("policy is invalid");
    install("--name sbx-2 --deny .a.test").ok();
    policy().stdout_contains("b.test:443").never_shows("rejected").never_shows("a.test");
    install("--name sbx-2 --image other").fails().stderr_contains("palisade destroy sbx-2");
    it.host("palisade sandbox install docker --yes --name sbx-2").fails();

    let shell =
        it.host(&format!("echo {SECRET} | palisade secret set KEY --sandbox sbx-2; palisade shell -- sh -c 'exit 5'"));
    assert_eq!(shell.stderr_contains("secrets are left out").status.code(), Some(5));
    assert!(!it.read("calls").contains(SECRET));
    for (verb, said) in [
        ("stop", "openshell sandbox stop sbx-2"),
        ("restart", "openshell sandbox start sbx-2"),
        ("logs", "openshell logs sbx-2"),
        ("ps", "openshell sandbox get sbx-2"),
        ("compose config", "openshell policy get sbx-2"),
        ("sandbox upgrade", "palisade destroy sbx-2"),
        ("shell --root", "nothing as root"),
        ("gateway pi", "OpenShell"),
        ("harness install hermes --allow-hosts", "OpenShell"),
    ] {
        assert_eq!(
            it.host(&format!("palisade {verb}")).stderr_contains(said).never_shows("on its list").status.code(),
            Some(1)
        );
    }
    for (phase, status) in
        [("Ready", "ready"), ("Provisioning", "starting"), ("Completed", "stopped"), ("Error", "failed")]
    {
        let listed = it.host(&format!("echo {phase} > ~/fleet/sbx-2/phase; palisade sandbox list --json")).json();
        assert_eq!((&listed[0]["runtime"], &listed[0]["status"]), (&"openshell".into(), &status.into()));
    }
    it.host("touch ~/stuck; palisade destroy --yes").fails().stderr_contains("deadline exceeded");
    it.host("rm ~/stuck; palisade destroy --yes >&2; ls ~/.palisade/sandboxes ~/fleet | grep sbx").prints("sbx-1");
    // A destroy that was killed has left an entry's secrets.
    it.host(
        "cd ~/.palisade/sandboxes; mkdir .removed-a; touch .removed-a/.env; palisade sandbox list; [ ! -e .removed-a ]",
    )
    .ok();
}

#[test]
fn the_default_hosts_are_left_out_until_they_are_allowed_by_name() {
    let it = Fixture::new(None);
    it.stand_in("openshell", OPENSHELL);
    it.stand_in("npm", "exit 1");
    it.host("sed -i /egressDefaults/d ~/.palisade/palisade.toml; palisade sandbox install openshell --name box --image i --allow a.test")
        .ok()
        .stderr_contains("the default hosts are left out")
        .stderr_contains("palisade egress allow --sandbox box @anthropic @openai @github");
    let hosts = "grep -o 'host: .*' ~/fleet/box/policy.yaml | sort -u | cut -c7- | xargs";
    it.host(hosts).prints("a.test");
    it.host(&format!("palisade egress allow --sandbox box @openai >&2; {hosts}"))
        .prints("a.test api.openai.com auth.openai.com chatgpt.com");
}
