//! An environment file is shown with its settings, and no secret of the host's is ever in sight.

use super::Live;
use crate::support::fixture::{Done, Fixture, MASKED, SECRET, as_each_user};

/// Prints all that it can read of `patterns`, again and again, until the host makes `done`.
fn poll(patterns: &str) -> String {
    format!(
        r#"perl -e '$| = 1; print "started\n"; until (-e "done") {{
           for (<{patterns}>) {{ open F, $_ or next; $seen{{$_}}++ or print for <F> }} }}'"#
    )
}

#[test]
fn an_app_starts_with_its_settings_and_placeholders() {
    as_each_user(|it| {
        it.host(&format!(
            r#"printf '\357\273\277# old: {SECRET}\r\nPORT=3000\r\nDB_PASSWORD=postgres\r\n' | cat - .env > ~/new; mv ~/new .env
               echo DATABASE_URL=postgres://shop:{SECRET}@localhost/shop >> .env; echo DB_PASSWORD=postgres > .env.example"#
        ))
        .ok();
        let start = r#". ./.env; echo "$PORT $DB_PASSWORD TOKEN=$TOKEN $DATABASE_URL"; cat .env >&2"#;
        let expected = format!("3000 postgres {MASKED} postgres://shop:{}@localhost/shop", &MASKED[6..]);
        it.run(&[], start).ok().prints(&expected).never_shows(SECRET);
        it.without_broker().run(&[], start).ok().prints(&expected).never_shows(SECRET);
        it.host("palisade config set --project guard.secretPaths .env; palisade run -- cat .env")
            .ok()
            .never_shows("PORT");
    });
}

#[test]
fn a_setting_that_the_sandbox_adds_is_held_and_no_placeholder_reaches_the_real_file() {
    as_each_user(|it| {
        it.host("printf '# mine\nPORT=3000\nOLD=1\n' >> .env; chmod 640 .env").ok();
        let edit = "echo DEBUG=true >> .env; sed -i 's/3000/4000/; /OLD/d; s/^TOKEN=/TOKEN=x/' .env; cp .env ~/copy; cat ~/copy > .env";
        it.run(&[], edit).ok().stderr_contains(".env: changes DEBUG, OLD, PORT, TOKEN");
        it.run(&[], "tail -n2 .env").ok().prints("PORT=4000\nDEBUG=true");
        it.host("cat .env").prints(&format!("TOKEN={SECRET}\n# mine\nPORT=3000\nOLD=1"));
        it.host("palisade held accept --yes --force")
            .ok()
            .stdout_contains("+DEBUG=true")
            .stderr_contains("accepting leaves TOKEN alone")
            .stderr_contains("TOKEN=xplaceholder")
            .stderr_contains("still held: .env changes TOKEN.")
            .never_shows(SECRET);
        it.host("cat .env; stat -c %a .env").prints(&format!("TOKEN={SECRET}\n# mine\nPORT=4000\nDEBUG=true\n640"));
        it.host("palisade held list; palisade held drop --yes >&2").ok().prints(".env: changes TOKEN");
        it.run(&[], "mv .env .env.bak; mv .env.bak .env").ok().never_shows("held");
    });
}

#[test]
fn a_token_in_gits_settings_is_hidden_and_outlasts_the_sandboxs_edits() {
    as_each_user(|it| {
        it.host(&format!(
            "git remote add origin https://me:{SECRET}@a.test/shop; git config http.extraHeader 'AUTHORIZATION: {SECRET}'
             git init -q lib; git -C lib remote add origin https://me:{SECRET}@a.test/lib"
        ))
        .ok();
        let read = "grep -r a.test .git lib >&2; git config -l >&2; git remote get-url origin";
        it.run(&[], read).ok().prints("https://a.test/shop").stderr_contains(".git/config").never_shows(SECRET);

        let work = "git config pull.rebase true; git config alias.hi '!echo hi'; git commit -qm work --allow-empty
            git remote set-url origin https://b.test/shop; git config pull.rebase; git hi; cp .git/config copy; cat copy >&2
            git config -l >&2; mv lib/.git lib/moved; rm lib/moved/HEAD; cat lib/moved/config >&2";
        it.run(&[], work)
            .ok()
            .prints("true\nhi")
            .stderr_contains("changes alias.hi, remote.origin.url")
            .never_shows(SECRET);
        it.run(&[], "grep -r '' .git/config lib copy >&2; git hi").ok().prints("hi").never_shows(SECRET);
        it.host(
            "git config pull.rebase; git remote get-url origin; git config http.extraHeader; ! git config alias.hi",
        )
        .ok()
        .prints(&format!("true\nhttps://me:{SECRET}@a.test/shop\nAUTHORIZATION: {SECRET}"));
        it.without_broker().run(&[], read).ok().stdout_contains(".test/shop").never_shows(SECRET);
    });
}

#[test]
fn a_token_in_gits_settings_is_hidden_from_tasks_and_worktrees_and_no_edit_reveals_or_removes_it() {
    let it = Fixture::new(None);
    it.host(&format!("git remote add origin https://me:{SECRET}@a.test/shop; git worktree add -q ~/linked")).ok();
    let read = "git remote get-url origin; cat $(git rev-parse --git-common-dir)/config >&2";
    it.run(&["--task", "fix"], read).ok().prints("https://a.test/shop").never_shows(SECRET);
    it.run(&[], "rm .git/config").ok().stderr_contains("held");
    it.host(&format!("grep -q {SECRET} .git/config; palisade held drop --yes")).ok();

    let linked = |script: &str| it.host(&format!("cd ~/linked; palisade run -- sh -c '{script}'"));
    linked(read).ok().prints("https://a.test/shop").never_shows(SECRET);
    linked("git config --unset core.repositoryformatversion").ok();
    linked(&format!("{read}; true")).ok().never_shows(SECRET);
}

#[test]
fn a_remote_is_renamed_whole_or_not_at_all_and_keeps_its_token_off_the_screen() {
    let it = Fixture::new(None);
    it.host(&format!(
        "git remote add origin https://me:{SECRET}@a.test/shop; git config http.extraHeader 'AUTHORIZATION: {SECRET}'
         git config branch.main.remote origin; git config -l --local > ~/before"
    ))
    .ok();
    let rename =
        "git remote rename origin up; git config alias.token '!echo ghp_planted'; git config branch.main.remote";
    it.run(&[], rename).ok().prints("up");
    it.host("git config -l --local | diff - ~/before; palisade held show; palisade held accept --yes")
        .ok()
        .stdout_contains("ghp_planted")
        .never_shows(SECRET);
    it.host("git remote; git remote get-url up; git config remote.up.fetch; git config branch.main.remote")
        .prints(&format!("up\nhttps://me:{SECRET}@a.test/shop\n+refs/heads/*:refs/remotes/up/*\nup"));
}

#[test]
fn a_new_environment_file_lands_although_the_broker_has_it_open_at_the_end() {
    let it = Fixture::new(None);
    let mut run = it.start(&[], "exec 3> .env.test; echo DEBUG=1 >&3; echo ready; read -r _");
    // As a thread of the broker does that is slow to close what it has handed over.
    let data = it.host("grep -rlx DEBUG=1 ~/.palisade/projects/*/held").ok().stdout.clone();
    let open = Vec::from_iter(data.lines().map(|file| std::fs::File::options().append(true).open(file).unwrap()));
    std::io::Write::write_all(&mut run.stdin.take().unwrap(), b"\n").unwrap();
    assert!(run.wait().unwrap().success() && !open.is_empty());
    it.host("cat .env.test; palisade held list --json").prints("DEBUG=1\n[]");
}

#[test]
fn no_placeholder_takes_a_secrets_place_by_a_link_or_a_file_beside_it() {
    let it = Fixture::new(None);
    it.host("mkdir web; ln -s ../.env web/.env").ok();
    it.run(
        &[],
        "echo PORT=1 >> .env; sed -i s/1/2/ web/.env; cp .env .env.local; grep PORT=2 web/.env; grep TOKEN .env.local",
    )
    .ok();
    it.host("test -L web/.env -a ! -e .env.local; palisade held drop --yes").ok();
    it.run(&[], "rm web/.env; ln -s ../.env web/.env").ok().never_shows("held");
}

#[test]
fn accepting_takes_no_placeholder_along_and_survives_a_save_of_other_lines() {
    let it = Fixture::new(None);
    it.host("echo PORT=3000 >> .env").ok();
    it.run(&[], "cp .env .env.local; sed -i s/3000/4000/ .env; sed -n s/TOKEN/COPY/p .env.local >> .env").ok();
    it.host("echo WORKERS=2 >> .env; palisade held accept --yes").ok().stderr_contains("leaves COPY alone");
    it.host("cat .env .env.local").prints(&format!("TOKEN={SECRET}\nPORT=4000\nWORKERS=2\nPORT=3000"));
}

#[test]
fn a_copy_that_the_host_makes_stays_masked_in_later_runs() {
    let it = Fixture::new(None);
    let sandbox = Live::start(&it);
    it.host("cp .env saved; echo TOKEN=fill-in > sample").ok();
    sandbox.ok("cat saved; sleep 1").end().ok().never_shows(SECRET);
    it.run(&[], "cat saved sample").ok().prints("TOKEN=fill-in");
}

#[test]
fn a_listed_file_is_neither_shown_nor_emptied_by_a_held_change() {
    let it = Fixture::new(None);
    it.host(
        "echo APP_NAME=swordfish >> .env; mkdir vendor; cp .env vendor/licence
         palisade config set --project guard.secretPaths .env,vendor/licence",
    )
    .ok();
    it.run(&[], "cat .env vendor/licence; echo DEBUG=1 >> .env").ok().prints("");
    it.host("palisade held accept --yes").ok().stdout_contains("+DEBUG=1").never_shows("swordfish");
    it.host("cat .env").prints(&format!("TOKEN={SECRET}\nAPP_NAME=swordfish\nDEBUG=1"));
}

#[test]
fn the_hosts_save_shows_at_once_and_wins_over_a_held_setting() {
    let it = Fixture::new(None);
    let sandbox = Live::start(&it).ok("printf 'LOG_LEVEL=debug\\nAPI_KEY=fill-in\\n' >> .env");
    it.host(&format!("printf 'PORT=1\nAPI_KEY={SECRET}\n' >> .env")).ok();
    let sandbox = sandbox.ok("cat .env; grep PORT=1 .env; grep API_KEY=placeholder .env; grep LOG_LEVEL .env");
    sandbox.end().ok().never_shows(SECRET);
    it.host("palisade held accept --yes >&2; tail -n2 .env").ok().prints(&format!("API_KEY={SECRET}\nLOG_LEVEL=debug"));
}

#[test]
fn a_secret_that_the_host_adds_is_never_readable() {
    let adds = "for i in $(seq 8); do
                    cp .env .env.$i; cp .env web/$i.key; cp .env web/certs/$i.key; cp .env ~/next; mv ~/next web/.env.$i
                    mkdir -p new$i/api; cp .env new$i/api/; mkdir ~/moved; cp .env ~/moved/; mv ~/moved moved$i
                    cp .env.example web/$i.env; cat .env >> web/$i.env; touch $i.pem; cat .env >> $i.pem
                done; cat .env >> web/.env; cat .env >> .envrc";
    as_each_user(|it| {
        it.host("mkdir -p web/certs; echo {} > web/package.json; echo PORT=1 | tee .env.example .envrc; git add .; git commit -qm web").ok();
        let poll = poll(".env* *.pem web/* web/certs/* web/.env* new*/api/.env moved*/.env");
        let sandbox = it.start(&[], &format!("echo TOKEN= > web/.env; {poll}; cat web/8.env new8/api/.env >&2"));
        it.host(&format!("{adds}; touch done")).ok();
        let done = Done::from(sandbox.wait_with_output().unwrap());
        done.ok().stderr_contains(&format!("PORT=1\n{MASKED}\n{MASKED}\n")).never_shows(SECRET);
    });
}

#[test]
fn a_secret_in_any_other_folder_is_masked_before_the_next_program_starts() {
    as_each_user(|it| {
        it.host("mkdir -p docs/notes dist/app; touch docs/notes/a").ok();
        let sandbox = Live::start(it).ok("mkdir -p made/deep; echo a > made/own.key; echo A=1 > made/deep/.env");
        let in_folder =
            it.start(&[], "cd docs/notes; echo started; read line || true; cat .env; cd ..; cat notes/.env");
        it.host("cp .env docs/notes/; cp .env dist/app/; cat .env | tee -a made/own.key >> made/deep/.env").ok();
        let sandbox = sandbox.ok("cat docs/notes/.env dist/app/.env made/own.key made/deep/.env; git add -f docs");
        let done = sandbox.end();
        done.ok().stderr_contains(MASKED).stderr_contains("now tracks the masked docs/notes/.env").never_shows(SECRET);
        Done::from(in_folder.wait_with_output().unwrap()).ok().prints(&format!("{MASKED}\n{MASKED}"));
        it.run(&[], "cat docs/notes/.env").ok().prints(MASKED);
    });
}

#[test]
fn a_secret_in_build_output_or_past_the_last_watch_is_masked_without_a_restart() {
    let it = Fixture::new(None);
    it.host("mkdir -p target/classes many; echo target >> .gitignore").ok();
    let build = "echo own > target/classes/test.key; mkdir target/tmp; echo own > target/tmp/test.key";
    let becomes_masked = |name| format!("timeout 100 sh -c \"until grep -q placeholder {name}; do sleep .1; done\"");
    let sandbox = Live::start(&it).ok(build);
    it.host("cp .env target/tmp/").ok();
    let sandbox = sandbox.ok("grep placeholder target/tmp/.env; grep own target/tmp/test.key");
    sandbox.ok("grep own target/classes/test.key").end().ok();

    it.host("rm -r target/*/*.key target/tmp; cd many; seq 10100 | xargs mkdir").ok();
    let sandbox = Live::start(&it);
    // Build output is searched last, so the second secret comes after the search.
    it.host("cp .env target/classes/").ok();
    let sandbox = sandbox.ok(&becomes_masked("target/classes/.env"));
    it.host("mkdir -p target/new/deep; cp .env target/new/deep/").ok();
    sandbox.ok(&becomes_masked("target/new/deep/.env")).end().ok();
}

#[test]
fn a_fixture_that_the_hosts_git_brings_is_no_secret() {
    let it = Fixture::new(None);
    it.host(
        "mkdir tests; touch tests/a; git add tests; git commit -qm tests; git switch -qc keys
         echo fixture | tee tests/test.key .npmrc; echo TOKEN=fake > .env.test; git add .; git commit -qm keys; git switch -q main",
    )
    .ok();
    let sandbox = Live::start(&it);
    it.host("git switch -q keys").ok();
    let sandbox = sandbox.ok("grep fixture tests/test.key; grep fake .env.test; test -z \"$(git status -s)\"");
    sandbox.ok("git switch -q main; test ! -e .npmrc; git switch -q keys").end().ok().never_shows("held");
    it.host("git status -s; cat .env.test").ok().prints("TOKEN=fake");
}

#[test]
fn a_sandboxs_own_environment_file_is_an_ordinary_file() {
    as_each_user(|it| {
        let script = r#"rm -f .env.test; perl -e 'open F, ">.env.test"; print F "TOKEN=mine\n"; close F; open F, ".env.test"; print <F>'
                        echo B=2 >> .env.test; chmod 600 .env.test; mv .env.test .env.ci; cp .env.ci .env.gone; rm .env.gone
                        mkdir .env.gone"#;
        it.run(&[], script).ok().prints("TOKEN=mine").never_shows("held");
        it.host("cat .env.ci; stat -c %a .env.ci; ls -d .env*")
            .ok()
            .prints("TOKEN=mine\nB=2\n600\n.env\n.env.ci\n.env.gone");
        it.host("palisade undo --yes >&2; ls -d .env*").ok().prints(".env");
    });
}

#[test]
fn a_pipe_of_the_hosts_is_masked_and_the_sandboxs_own_works() {
    as_each_user(|it| {
        let serve = |run: &str| {
            it.host(&format!(
                "rm -rf .env sub; mkdir sub; mkfifo .env sub/out; exec 3<> .env 4<> sub/out; echo TOKEN={SECRET} >&3
                 {run}; echo end >&4; head -n1 <&4; head -n1 <&3 | wc -l"
            ))
        };
        let inside = "cat .env; echo code > sub/out & cat sub/out; mkfifo sub/own; echo own > sub/own & cat sub/own";
        serve(&format!("palisade run -- sh -ec '{inside}' 3<&- 4<&-"))
            .ok()
            .prints("code\nown\nend\n1")
            .stderr_contains("masked .env");
        serve("palisade run --write sub/out -- sh -c 'echo asked > sub/out' 3<&- 4<&-").ok().prints("asked\n1");
    });
}

#[test]
fn an_entry_of_secret_paths_that_matches_nothing_is_named() {
    let it = Fixture::new(None);
    it.host("mkdir config; cp .env config/local.yml; cp .env caf\u{e9}").ok();
    let set = |entry: &str| {
        std::fs::write(it.project.join("palisade.toml"), format!("guard.secretPaths = ['{entry}']")).unwrap()
    };
    for entry in ["/config/local.yml", "config\\local.yml", "config/Local.yml", "config/local.yml, other"] {
        set(entry);
        let advice = "matches nothing; if you mean \"./config/local.yml\"";
        it.run(&[], "cat config/local.yml").ok().prints("").stderr_contains(advice);
        it.host("palisade guard test").fails().stdout_contains(advice);
    }
    set("cafe\u{301}");
    it.run(&[], "cat caf*").ok().prints("").stderr_contains("if you mean");
    set("*.vault");
    it.run(&[], "true").ok().stderr_contains("\"*.vault\" matches nothing in this project");
    set("*.yml");
    it.run(&[], "true").ok().never_shows("matches nothing");
}
