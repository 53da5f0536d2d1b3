//! Installs that run something: a maker's script, npm, or steps as root.

use super::Shop;
use crate::support::fixture::ORDINARY_USER;
use crate::support::terminal::Terminal;

#[test]
fn a_script_counts_only_once_it_has_ended_and_its_harness_is_guarded() {
    let shop = Shop::new(
        None,
        r#"gzip > install.sh <<'END'
mkdir -p "$INTO"; cp ~/www/program "$INTO/hermes"; ln -s "$INTO/hermes" "$1/hermes"
case $(cat ~/mood) in fail) exit 9 ;; crash) kill -9 $PPID ;; *) touch "$1/extra" ;; esac
END"#,
    );
    shop.catalog(
        "[harness.hermes]\nguard = 'hermes'\nafter = [['touch', '{prefix}/lib/h/after; $(x)']]
         [harness.hermes.script]\nurl = 'ORIGIN/install.sh'\nshell = 'sh'\nargs = ['{prefix}/bin']
         env.INTO = '{prefix}/lib/h'\nowns = ['lib/h']",
    );
    let install = |mood: &str| shop.it.host(&format!("echo {mood} > ~/mood; palisade harness install hermes --host"));
    install("fail").fails().stderr_contains("its install script failed");
    shop.files().prints("");
    install("crash").fails();
    shop.it.host("~/.local/bin/hermes; test ! -e ~/.hermes").ok();
    shop.has("harness hermes", "incomplete");

    shop.it.host("mkdir ~/.hermes; mkdir ~/.hermes/config.yaml").ok();
    install("fine").fails().stderr_contains("bin/extra appeared too").stderr_contains("NOT guarded");
    shop.it.host("rmdir ~/.hermes/config.yaml; ls ~/.local/lib/h").prints("after; $(x)\nhermes");
    install("fine").ok().never_shows("downloading");
    shop.it.host("grep -q 'palisade guard hook' ~/.hermes/config.yaml; test -x ~/.palisade/bin/palisade").ok();
    shop.run("harness uninstall hermes").ok();
    shop.files().prints("./bin/extra");
}

#[test]
#[ignore = "needs npm"]
fn npm_installs_a_built_in_harness_from_the_users_registry() {
    let shop = Shop::new(None, "");
    let origin = &shop.origin;
    let manifest = r#""name": "@anthropic-ai/claude-code", "version": "1.0.0", "bin": {"claude": "program"}"#;
    let publish = format!(
        r#"cd ~/www; mkdir package; cp program package; echo '{{{manifest}}}' > package/package.json; tar czf p.tgz package
           echo '{{"dist-tags": {{"latest": "1.0.0"}}, "versions": {{"1.0.0": {{{manifest},
                  "dist": {{"tarball": "{origin}/p.tgz", "shasum": "'$(sha1sum < p.tgz | cut -c-40)'"}}}}}}}}' > @anthropic-ai%2fclaude-code
           echo registry={origin}/ > ~/.npmrc; echo registry={origin}/planted/ > ~/project/.npmrc
           mkdir -p ~/.local/lib/node_modules/@anthropic-ai/other; touch ~/.local/lib/node_modules/@anthropic-ai/other/x"#
    );
    shop.it.host(&publish).ok();
    shop.run("harness install claude").ok();
    shop.it.host("~/.local/bin/claude; grep -q PreToolUse ~/.claude/settings.json").ok().prints("demo 1.0");
    shop.run("harness install codex").fails().stderr_contains("npm failed");
    shop.run("harness uninstall claude").ok();
    shop.files().prints("./lib/node_modules/@anthropic-ai/other/x");
}

#[test]
fn root_steps_are_shown_and_run_only_when_agreed_to() {
    let user = nix::unistd::geteuid().is_root().then_some(ORDINARY_USER);
    let shop = Shop::new(user, r#"mkdir -p ~/.local/bin; printf '#!/bin/sh\necho sudo >> ~/log; exec "$@"' > sudo"#);
    // The stand-in comes first on the PATH, so the real sudo is never started.
    let sudo = shop.it.top().join("bin/sudo");
    let placed = std::process::Command::new("install").arg(shop.it.home.join("www/sudo")).arg(sudo).status();
    assert!(placed.unwrap().success());
    let entry = "[tool.demo]\nrootSteps = ['cp ~/www/program ~/.local/bin/demo; echo on $PATH.', 'test -e ~/ready; echo done >> ~/log']";
    shop.catalog(&format!("{entry}\nsystem = 'plan9'"));
    shop.run("tool install demo --yes").fails().stderr_contains("written for plan9");
    shop.catalog(entry);
    shop.run("tool install demo")
        .fails()
        .stderr_contains("1. cp ~/www/program")
        .stderr_contains("2. test -e")
        .stderr_contains("--yes");
    let mut terminal = Terminal::open(&shop.it);
    terminal.send("palisade tool install demo --host\n").see("2. test -e").see("Run them? [y/N]");
    terminal.send("\n").see("nothing was run").see("host> ");
    assert!(!shop.it.home.join("log").exists());

    terminal.send("palisade tool install demo --host\n").see("[y/N]").send("y\n").see("step 2 failed").see("host> ");
    shop.has("tool demo", "incomplete");
    shop.it.host("touch ~/ready; rm ~/log").ok();
    shop.run("tool install demo --yes")
        .ok()
        .stderr_contains("on /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin.");
    shop.it.host("cat ~/log").prints("sudo\nsudo\ndone");
    shop.has("tool demo", "external");
    shop.run("tool uninstall demo").fails().stderr_contains("package manager");
}

#[test]
fn a_reinstall_loses_nothing_that_was_put_in_an_owned_folder() {
    let script = r#"echo 'mkdir -p "$1/lib/d/sub"; cp ~/www/program "$1/bin/demo"' > install.sh; echo old > ~/moved"#;
    let shop = Shop::new(None, script);
    let recipe = |version: u8| {
        shop.catalog(&format!(
            "[tool.demo.script]\nurl = 'ORIGIN/install.sh'\nshell = 'sh'\nargs = ['{{prefix}}', '{version}']\nowns = ['lib/d']"
        ));
    };
    for version in [1, 2] {
        recipe(version);
        shop.run("tool install demo").ok();
    }
    for (version, add) in [(3, "echo mine >"), (4, "mv ~/moved")] {
        shop.has("tool demo", "installed");
        shop.it.host(&format!("sleep 0.05; {add} ~/.local/lib/d/sub/notes")).ok();
        recipe(version);
        shop.run("tool install demo").fails().stderr_contains("sub/notes is newer").stderr_contains("--force");
        shop.it.host("test -s ~/.local/lib/d/sub/notes").ok();
        shop.run("tool install demo --force").ok();
    }
}
