//! Adopting a sandbox of AGRO's.

use crate::support::fixture::{Fixture, SECRET};
use crate::support::lab::Lab;

#[test]
#[ignore = "needs Docker, Compose and static busybox"]
fn an_entry_is_adopted_with_its_home() {
    let lab = Lab::docker("agro", None);
    lab.host(&format!(
        r#"mkdir -p ~/.agro/sandboxes/$NAME; cd ~/.agro/sandboxes/$NAME; echo 'GH_TOKEN="{SECRET}"' > .env; echo listed.test > egress-allow.txt
           echo '{{"version": 1, "access": {{"egress": "allowlist", "egressAllow": [".more.test"]}}}}' > agro.json
           docker run -d --init --name $NAME -v ${{NAME}}_workspace:/home/sandbox $NAME sh -c 'echo login > /home/sandbox/file; sleep 600'"#
    ))
    .ok();
    let imported = lab.host("palisade config import ~/.agro/sandboxes/$NAME; palisade sandbox list");
    let beside = lab.inside("true");
    lab.host("docker stop $NAME").ok();
    let (used, listed) = (
        lab.inside("cat ~/file; echo $GH_TOKEN; touch ~/file"),
        lab.host("palisade egress check listed.test; palisade egress check a.more.test"),
    );
    let destroyed = lab.host("palisade destroy --yes");
    // AGRO's container and volume are still there.
    lab.host("docker rm $NAME; docker volume rm ${NAME}_workspace").ok();
    assert!(imported.ok().stdout.contains("docker  absent"), "{imported:#?}");
    imported.stderr_contains("--credential github");
    beside.fails().stderr_contains("runs on the same home");
    used.ok().prints("login").stderr_contains("stay outside: GH_TOKEN");
    listed.ok();
    destroyed.ok().stderr_contains("stays");
}

/// No engine answers.
fn import(it: &Fixture, arguments: &str) -> crate::support::fixture::Done {
    it.host(&format!("DOCKER_HOST=unix://$HOME/none palisade config import {arguments}"))
}

#[test]
fn nothing_of_an_entry_is_lost_or_changed() {
    let it = Fixture::new(None);
    it.host(&format!(
        r#"mkdir -p ~/.agro/sandboxes/demo; cd ~/.agro/sandboxes/demo; printf '# keys\r\nGH_TOKEN={SECRET}\r\nOWN = 1\r\n' > .env
           printf '\357\273\277%s\r\n' '{{"version":1,"name":"demo","timezone":"UTC","git":{{"userName":"A $B","userEmail":""}},"storage":{{}},
             "repo":"/srv/code","access":{{"ssh":true,"sshPort":2200,"egressAllow":["A.test"]}},"cron":{{"agentBin":"claude"}},"hands":null,
             "image":{{"ref":"team/image:1","pullPolicy":"never"}},"langfuse":{{"enabled":true}},"composeOverrides":["extra.yml"],"runtime":"docker"}}' > agro.json"#
    ))
    .ok();
    let theirs = || it.host("cd ~/.agro; find . | sort; cat sandboxes/demo/agro.json sandboxes/demo/.env").stdout;
    let before = theirs();
    import(&it, "~/.agro/sandboxes/demo --dry-run").ok().never_shows(SECRET);
    it.host("palisade sandbox list --json").prints("[]");
    import(&it, "~/.agro/sandboxes/demo/agro.json")
        .ok()
        .stderr_contains("cron.agentBin, hands")
        .stderr_contains("here it gets an allowlist")
        .never_shows(SECRET);
    assert_eq!(theirs(), before);

    let shown: serde_json::Value =
        serde_json::from_str(&it.host("palisade config show --sandbox demo --json").stdout).unwrap();
    let expected = serde_json::json!({
        "version": 1, "name": "demo", "runtime": "docker", "containerName": "palisade-demo", "checkout": "/srv/code", "timezone": "UTC",
        "composeOverrides": [it.home.join(".agro/sandboxes/demo/extra.yml")],
        "git": {"userName": "A $B"}, "storage": {"homeVolume": "demo_workspace"}, "langfuse": {"enabled": true},
        "image": {"ref": "team/image:1", "mode": "image", "pullPolicy": "never"},
        "access": {"egressDefaults": false, "egressAllow": ["a.test"], "ssh": true, "sshPort": 2200},
    });
    assert_eq!(shown, expected);
    it.host("palisade secret get GH_TOKEN --sandbox demo; palisade secret get OWN --sandbox demo; grep -c agentBin ~/.palisade/sandboxes/demo/imported/agro.json")
        .prints(&format!("{SECRET}\n1\n1"));
    import(&it, "~/.agro/sandboxes/demo").fails().stderr_contains("--name");
}

#[test]
fn a_projects_file_is_asked_about_and_a_bad_one_is_named() {
    let it = Fixture::new(None);
    let with = |json: &str, flags| {
        std::fs::write(it.project.join("agro.json"), json).unwrap();
        import(&it, &format!("agro.json {flags}"))
    };
    with(r#"{"access": {"dockerSocket": true}}"#, "")
        .fails()
        .stderr_contains("dockerSocket = true")
        .stderr_contains("--yes");
    it.host("mkdir -p sandboxes/dev; cp agro.json sandboxes/dev").ok();
    import(&it, "sandboxes/dev").fails().stderr_contains("--yes");
    with(r#"{"access": {"ssh": "yes"}}"#, "--yes").fails().stderr_contains("agro.json:1: access.ssh");
    with(r#"{"timezone": null}"#, "--yes").fails().stderr_contains("timezone cannot be null");
    with(r#"{"access": {"egressAllow": ["https://a.test"]}}"#, "--yes").fails().stderr_contains("access.egressAllow");
    with("{\n,", "--yes").fails().stderr_contains("line 2");
    it.host("palisade sandbox list --json").prints("[]");
    with("{}", "--yes").ok().stderr_contains("not AGRO's: TOKEN");
    it.host("palisade secret list --sandbox project --json").prints("[]");
}

#[test]
fn a_clones_secrets_are_named_first_and_never_reached_through_a_link() {
    let it = Fixture::new(None);
    it.host(&format!(
        r#"echo '{{"checkout": "~/p", "storage": {{"homePath": "~/h"}}}}' > agro.json
           mkdir .devcontainer; echo GH_TOKEN={SECRET} | tee ~/.palisade/.env > .devcontainer/.env"#
    ))
    .ok();
    import(&it, ".").fails().stderr_contains(".devcontainer/.env: GH_TOKEN").never_shows(SECRET);
    let planned = import(&it, ". --dry-run");
    planned.ok().stderr_contains(".devcontainer/.env: GH_TOKEN").never_shows(SECRET);
    for name in ["p", "h"] {
        planned.stdout_contains(&format!("\"{}\"", it.home.join(name).display()));
    }
    it.host("ln -sf ../.env .devcontainer/.env").ok();
    import(&it, ". --dry-run").ok();
    for link in
        ["rm -r .devcontainer; ln -s ~/.palisade .devcontainer", "rm .devcontainer; ln -sf ~/.palisade/.env .env"]
    {
        it.host(link).ok();
        import(&it, ". --yes").fails().stderr_contains("through a symlink");
    }
    it.host("palisade sandbox list --json").prints("[]");
}
