//! What a sandbox can read and write.

use std::os::unix::net::UnixListener;

use crate::support::fixture::{Fixture, MASKED, ORDINARY_USER, SECRET, as_each_user, finish};

#[test]
fn verify_shows_every_boundary_holding() {
    as_each_user(|it| {
        let done = finish(&mut it.palisade(&["verify"]));
        assert!(done.ok().stdout.lines().count() > 10 && done.stdout.lines().all(|line| line.starts_with("ok ")));
    });
}

#[test]
fn only_the_project_is_written_on_the_host() {
    as_each_user(|it| {
        it.host("echo mine > ~/notes; mkdir src").ok();
        let script = "echo new > made; echo inside > ~/notes; echo x > /tmp/x; echo x > /dev/shm/x
                      for folder in / /usr /etc /run /dev; do test ! -w $folder; done";
        it.run(&[], script).ok();
        it.host("cat made ~/notes; test -O made").ok().prints("new\nmine");
        it.host("cd src; palisade run -- sh -ec 'cat ../made ~/notes; test ! -e /tmp/x'").ok().prints("new\ninside");
    });
}

#[test]
fn secrets_are_masked_announced_and_no_change_to_git() {
    as_each_user(|it| {
        it.host(&format!(
            "mkdir -p 'a b' node_modules/pkg config; echo node_modules >> .git/info/exclude
             for file in 'a b/deploy.key' config/vars .env.example node_modules/pkg/test.key; do echo {SECRET} > \"$file\"; done
             ln -s config/vars .env.local"
        ))
        .ok();
        it.run(&[], "test -f .env; cat .env .env.local 'a b/deploy.key'; cat ~/.ssh/id_ed25519 || true; git add -A; git ls-files")
            .ok()
            .prints(&format!("{MASKED}\n.env.example\n.env.local\n.gitignore\nREADME"))
            .stderr_contains("masked .env, 'a b/deploy.key', config/vars (to show one: --expose .env)");
        it.run(&[], "cat .env.example node_modules/pkg/test.key").ok().prints(&format!("{SECRET}\n{SECRET}"));
        for attempt in ["ln .env linked", "umount .env", "unshare -rm true"] {
            it.run(&[], attempt).fails();
        }
        it.run(&[], "echo x > .env; mv .env moved").ok();
        it.host("cat .env").prints(&format!("TOKEN={SECRET}"));
    });
}

#[test]
fn a_mask_is_not_lifted_by_what_an_earlier_run_did() {
    as_each_user(|it| {
        it.host("mkdir api; cp .env api/").ok();
        it.run(&[], "git add -f .env; git commit -qm track; mkdir node_modules; mv api node_modules/").ok();
        it.run(&[], "cat .env node_modules/api/.env | uniq").ok().prints(MASKED);
    });
}

#[test]
fn a_tracked_file_stays_visible_and_a_listed_one_is_masked() {
    as_each_user(|it| {
        it.host("echo fixture > test.key; git add test.key; git commit -qm key; echo private > plans.txt").ok();
        it.host("echo \"guard.secretPaths = ['plans.*']\" > palisade.toml").ok();
        it.run(&[], "cat test.key plans.txt").ok().prints("fixture").stderr_contains("git tracks them: test.key");
    });
}

#[test]
fn each_flag_lifts_one_thing() {
    as_each_user(|it| {
        it.host("cp .env .env.prod; mkdir -p ~/data ~/.cargo; echo data > ~/data/a; cp .env ~/.cargo/credentials.toml")
            .ok();
        it.run(&["--expose", ".env"], "cat .env .env.prod").ok().prints(&format!("TOKEN={SECRET}\n{MASKED}"));
        it.run(&["--expose", "~/.ssh/id_ed25519"], "cat ~/.ssh/id_ed25519 .env")
            .ok()
            .prints(&format!("{SECRET}\n{MASKED}"));
        it.run(&["--expose", "../data"], "cat ~/data/a; ! touch ~/data/b").ok().prints("data");
        it.run(&["--write", "../data", "--write", "../.cargo"], "echo b > ~/data/b; cat ~/.cargo/credentials.toml")
            .ok()
            .prints("");
        it.host("cat ~/data/b").prints("b");
        it.run(&["--write", "~"], "true").fails().stderr_contains("holds your whole home");
        it.run(&["--expose", "~/.palisade"], "true").fails().stderr_contains("Palisade's own state");
        it.run(&["--expose", "missing"], "true").fails().stderr_contains("No such file");
        it.host("ln -s ~/.ssh docs").ok();
        it.run(&["--expose", "docs"], "true").fails().stderr_contains("a symlink that a sandbox can write leads to");
    });
}

#[test]
fn a_link_left_in_the_home_leads_the_next_run_nowhere() {
    as_each_user(|it| {
        it.host("mkdir ~/victim").ok();
        it.run(&[], "ln -s $HOME/victim ~/.cargo").ok();
        it.host("mkdir -p ~/.cargo/bin").ok();
        it.run(&[], "echo ran").fails().prints("").stderr_contains("cannot mount");
        it.host("ls ~/victim").prints("");
    });
}

#[test]
fn the_hosts_sockets_are_out_of_reach_and_its_own_work() {
    as_each_user(|it| {
        it.host("mkdir ~/shown").ok();
        let _listeners = ["project/server", "shown/server"].map(|name| {
            let listener = UnixListener::bind(it.home.join(name)).unwrap();
            std::fs::set_permissions(it.home.join(name), std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
            listener
        });
        let connect = "perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(Peer => $_) and print \"$_\\n\" for @ARGV' server ../shown/server";
        it.host(connect).ok().prints("server\n../shown/server");
        finish(it.sandbox(&["--expose", "../shown"], connect).env("SSH_AUTH_SOCK", it.home.join("shown/server")))
            .ok()
            .prints("");
        let own = "perl -MIO::Socket::UNIX -e '$l = IO::Socket::UNIX->new(Local => \"own\", Listen => 1); IO::Socket::UNIX->new(Peer => \"own\") or die'";
        it.run(&[], own).ok();
    });
}

#[test]
fn the_home_is_never_a_project() {
    as_each_user(|it| {
        it.host("cd; palisade run -- echo ran").fails().prints("").stderr_contains("holds your whole home");
        it.host("cd; git init -q; mkdir notes; cd notes; palisade run -- sh -c 'cat ../.ssh/*'")
            .fails()
            .never_shows(SECRET);
    });
}

#[test]
fn a_projects_settings_only_tighten() {
    as_each_user(|it| {
        it.host("printf '[access]\\nexpose = [\"~/.ssh\"]\\n' > palisade.toml").ok();
        it.run(&[], "echo ran").fails().prints("").stderr_contains("access.expose = [\"~/.ssh\"]");
        it.host("printf '[access]\\n\\negresDeny = []\\n' > palisade.toml").ok();
        it.run(&[], "echo ran").fails().prints("").stderr_contains("palisade.toml:3: unknown field `egresDeny`");
        it.host("echo 'guard.level = \"paranoid\"' > palisade.toml").ok();
        it.run(&[], "grep level /etc/palisade/palisade.toml; echo > palisade.toml").ok().prints("level = \"paranoid\"");
        it.run(&[], "grep level /etc/palisade/palisade.toml").ok().prints("level = \"paranoid\"");
    });
}

#[test]
#[ignore = "needs root"]
fn root_is_told_why_it_cannot_write_anothers_project() {
    let it = Fixture::new(None);
    it.host(&format!("chown -R {ORDINARY_USER} .")).ok();
    it.run(&[], "echo ran").fails().prints("").stderr_contains(&format!("sudo -u '#{ORDINARY_USER}' palisade run"));
    it.host("chown -R root .").ok();
    it.run(&[], "touch new").ok();
}

#[test]
fn links_into_dotfiles_work_unless_they_lead_to_a_secret_or_a_sandbox_could_have_made_them() {
    as_each_user(|it| {
        it.host(
            r#"mkdir -p ~/bin ~/dotfiles ~/.claude/commands/team; cd ~/dotfiles; echo review > review.md; echo diary > diary
               printf '#!/bin/sh\neval "$1"\n' > claude; printf '#!/bin/sh\necho tool\n' > tool; chmod +x claude tool
               ln -s ../dotfiles/tool ../dotfiles/claude ~/bin/; cp ~/project/.env .; cd ~/.claude/commands
               ln -s ~/dotfiles/review.md team/; ln -s ~/dotfiles/.env a; ln -s ~/.ssh b; ln -s ~/dotfiles c
               ln -s ~/dotfiles/diary ~/project/hop; ln -s ~/project/hop d"#,
        )
        .ok();
        it.host(
            "PATH=~/bin:$PATH palisade run claude 'tool; cd ~/.claude/commands; cat team/* a b/* c/.env d 2>&-; true'",
        )
        .ok()
        .prints("tool\nreview");
    });
}
