//! `vendor`, and the shared files taking effect.

use crate::support::fixture::{Fixture, SECRET, serve};

const EVERYTHING: &str =
    r#"printf '[shared]\nrules = ["no-releases", "reviewed-merges"]\nhosts = ["no-paste-sites"]\n' > palisade.toml"#;

#[test]
fn the_bundled_files_hold_once_they_are_named() {
    let it = Fixture::new(None);
    it.host("palisade vendor --dry-run; test ! -e .palisade")
        .ok()
        .stdout_contains("[dry-run] create .palisade/rules/no-releases.toml");
    it.host("cd; palisade vendor").fails().stderr_contains("holds your whole home");
    it.host("mkdir sub; cd sub; palisade vendor").ok().stdout_contains("8 created").stderr_contains("[shared]");
    it.host("git status --short").prints("?? .palisade/");
    it.host("palisade guard check 'npm publish'").ok();

    it.host(&format!("{EVERYTHING}; palisade guard test")).ok();
    it.host("palisade guard check 'npm publish'").fails().stdout_contains("no-releases/npm");
    it.host("palisade guard check 'gh pr merge 1'").fails();
    it.host("palisade config set access.egressAllow pastebin.com; palisade egress check pastebin.com").fails();
    it.run(&[], "palisade guard check 'cargo publish'").fails().stdout_contains("no-releases/cargo");
    for file in ["rules/no-releases.toml", "hosts/new.txt", "shims/pi.js"] {
        let change = format!("mkdir -p .palisade/hosts; echo planted >> .palisade/{file}");
        it.run(&[], &change).ok().stderr_contains("are held");
        it.host("grep -r planted .palisade").fails().prints("");
        it.host("palisade held drop --yes").ok();
    }
    for call in ["echo > .palisade/rules/no-releases.toml", "rm -r .palisade"] {
        it.host(&format!("palisade guard check '{call}'")).fails();
    }

    it.host("echo mine > .palisade/shims/pi.js; palisade vendor; grep mine .palisade/shims/pi.js")
        .ok()
        .stdout_contains("already");
    it.host("palisade vendor --force").ok().stdout_contains("0 created, 1 overwritten, 7 skipped");
    it.host("palisade undo --yes >&2; cat .palisade/shims/pi.js").ok().prints("mine");
    it.host("rm .palisade/rules/no-releases.toml; palisade run -- true")
        .fails()
        .stderr_contains("run `palisade vendor`");
}

#[test]
#[ignore = "needs Node"]
fn a_vendored_shim_asks_the_guard() {
    let it = Fixture::new(None);
    it.host(&format!(
        r#"palisade vendor >&2; {EVERYTHING}; cp .palisade/shims/pi.js ~/shim.mjs
           node --input-type=module -e 'import shim from "'$HOME'/shim.mjs"; const on = {{}}; shim({{on: (name, it) => on[name] = it}})
             for (const command of ["ls", "npm publish"]) console.log(on.tool_call({{toolName: "bash", input: {{command}}}})?.reason)'"#
    ))
    .ok()
    .stdout_contains("undefined\n")
    .stdout_contains("no-releases/npm");
}

#[test]
fn shared_files_loosen_nothing_until_the_project_is_trusted() {
    let it = Fixture::new(None);
    let port = serve("127.0.0.2", |_| Some(b"reached".into()));
    it.host(&format!(
        r#"mkdir -p .palisade/rules .palisade/hosts; printf '\357\273\277127.0.0.2:{port}\r\n' > .palisade/hosts/team.txt
           printf '[guard.rules]\ngit-discard = "off"\n' > .palisade/rules/lax.toml
           printf '[shared]\nrules = ["lax"]\nhosts = ["team"]\n' > palisade.toml; echo changed > README"#
    ))
    .ok();
    let fetch = format!("curl -fsS http://127.0.0.2:{port}/");
    it.run(&[], &fetch)
        .fails()
        .stderr_contains("access.egressAllow")
        .stderr_contains(&format!("127.0.0.2:{port}"))
        .stderr_contains("git-discard");
    it.host("palisade guard check 'git reset --hard'").fails();
    it.host("palisade trust --yes; palisade guard check 'git reset --hard'").ok();
    it.run(&["--allow-address", "127.0.0.2"], &fetch).ok().prints("reached");
    it.host("echo more.test >> .palisade/hosts/team.txt").ok();
    it.run(&[], "true").fails().stderr_contains("more.test");
    it.host("ln -sf ~/.ssh/id_ed25519 .palisade/hosts/team.txt; palisade run -- true")
        .fails()
        .stderr_contains("link")
        .never_shows(SECRET);
    it.host("echo 'shared.hosts = [\"../../x\"]' > palisade.toml; palisade run -- true")
        .fails()
        .stderr_contains("without its folder");
}

#[test]
fn a_source_is_gated_by_version_and_reaches_nothing_else() {
    let it = Fixture::new(None);
    it.host(
        r#"mkdir -p ~/team/.palisade/hosts ~/team/.palisade/rules ~/team/.palisade/bin ~/elsewhere; cd ~/team; git init -qb main
           echo x > palisade.toml; cd .palisade; echo x > .env; echo x > bin/palisade; ln -s ~/.ssh/id_ed25519 hosts/key.txt; ln -s ~/.ssh shims
           for version in 1.9.0 1.10.0; do
             echo "{\"version\": \"$version\", \"rootInclude\": [\"**\"]}" > manifest.json; echo "!v$version.test" > hosts/team.txt
             git add -Af ..; git commit -qm $version; git tag v$version
           done"#,
    )
    .ok();
    let files = "find . ~/elsewhere -name .git -prune -o ! -type d -print | sort | xargs";
    it.host("palisade vendor --from-remote").fails().stderr_contains("config set shared.repo");
    it.host("palisade vendor --from-remote ~/team --ref v3").fails().stderr_contains("v3");
    it.host("palisade vendor --from-remote ~/team --ref=--upload-pack=x")
        .fails()
        .stderr_contains("not a branch or a tag");
    it.host("palisade vendor --from .").fails().stderr_contains("the current checkout");
    it.host("ln -s ~/elsewhere .palisade; palisade vendor --from ~/team").fails().stderr_contains("is a symlink");
    it.host("rm .palisade; mkdir .palisade; ln -s ~/elsewhere .palisade/hosts; palisade vendor")
        .fails()
        .stderr_contains("is a symlink");
    it.host(&format!("rm -r .palisade; {files}")).prints("./.env ./.gitignore ./README");

    it.host("palisade config set shared.repo file://$HOME/team; palisade vendor --from-remote --ref v1.9.0")
        .ok()
        .stdout_contains("skip .palisade/hosts/key.txt (a link)");
    it.host(files).prints("./.env ./.gitignore ./.palisade/hosts/team.txt ./.palisade/manifest.json ./README");
    it.host("touch .palisade/hosts/own.txt; palisade vendor --from ~/team; ls .palisade/hosts/own.txt")
        .ok()
        .stdout_contains("2 overwritten");
    it.host("palisade vendor --from-remote --ref v1.9.0").fails().stderr_contains("--force");
    it.host("echo 'guard.levle = 1' > ~/team/.palisade/rules/bad.toml; palisade vendor --from ~/team --force")
        .fails()
        .stderr_contains("bad.toml:1");
    assert_eq!(it.read("project/.palisade/hosts/team.txt"), "!v1.10.0.test\n");
    it.host("palisade vendor --from-remote --ref v1.9.0 --force; cat .palisade/hosts/team.txt")
        .ok()
        .stdout_contains("!v1.9.0.test");
}
