//! Copying, moving or linking a directory is judged by the files in it that would land.

use crate::fixture::{Fixture, assert_split};

fn with_files(files: &str) -> Fixture {
    let fixture = Fixture::new();
    files.split(' ').for_each(|file| fixture.write(file, "SETTING=other\n"));
    fixture
}

#[test]
fn a_file_that_is_left_out_or_kept_is_not_overwritten() {
    let fixture =
        with_files("../template/.env ../template/README.md ../wired/.claude/settings.json .claude/settings.json");
    assert_split(
        &fixture.guard(""),
        &[
            "rsync -a ~/wired/ ./",
            "rsync -a --exclude README.md ~/template/ ./",
            "rsync -a --include .claude/ --include settings.json --exclude '*' ~/wired/ ./",
            "rsync -a -f '+ .claude/***' -f '- *' ~/wired/ ./",
            "rsync -a --exclude .env/ ~/template/ ./",
            "rsync -a --exclude /settings.json ~/wired/ ./",
            "rsync -a --exclude '.env/***' ~/template/ ./",
            "rsync -a --exclude \"$(pattern)\" ~/template/ ./",
            "rsync -a --include-from list --exclude '*' ~/template/ ./",
            "cp -r ~/wired/. .",
        ],
        &[
            "rsync -a --exclude .env ~/template/ ./",
            "rsync -a --exclude /.env ~/template/ ./",
            "rsync -a --exclude /template/.env ~/template .",
            "rsync -a --exclude /.claude/settings.json ~/wired/ ./",
            "rsync -a --exclude=.claude/ ~/wired/ .",
            "rsync -a --filter 'exclude .env' ~/template/ ./",
            "rsync -a --exclude .env --include .env ~/template/ ./",
            "rsync -a --include '*/' --include '*.md' --exclude '*' ~/template/ ./",
            "rsync -a --ignore-existing ~/wired/ ./",
            "rsync -a --ignore-existing .env.example .env",
            "rsync --ignore-existing host:settings.json .claude/",
            "cp -rn ~/wired/. .",
        ],
    );
}

#[test]
fn an_include_can_bring_a_secret_back_and_an_exclude_may_not_stop_a_delete() {
    let fixture = with_files("../empty/README.md ../backup/old");
    assert_split(
        &fixture.guard(""),
        &[
            "rsync -a --include .env --exclude '.*' ./ host:app/",
            "rsync -a --delete-excluded --exclude .git --exclude .env --exclude '*' ~/empty/ ./",
            "cp -rn . ~/backup/",
        ],
        &["rsync -a --include .env.example --exclude '.*' ./ host:app/", "rsync -a --delete --exclude '*' ~/empty/ ./"],
    );
}

#[test]
fn a_tree_cannot_bring_new_settings_or_wiring() {
    let fixture = with_files(
        "../template/.codex/hooks.json ../template/README.md ../settings/palisade.toml ../notes/.claude/commands/review.md",
    );
    assert_split(
        &fixture.guard(""),
        &[
            "cp -r ~/template/. .",
            "cp -rn ~/template/. .",
            "cp -r ~/template/.codex .",
            "cp -a ~/settings/. .",
            "rsync -a ~/template/ ./",
            "mv ~/template/.codex .",
            "ln -s ../template/.codex .codex",
            "cp -r docs ~/.palisade/",
            "mkdir -p .github && cp -r docs .github/hooks",
            "mkdir new && echo {} > new/hooks.json && mv new .codex",
        ],
        &[
            "rsync -a --exclude .codex ~/template/ ./",
            "cp -r ~/template vendor",
            "cp -r ~/template/. /tmp/elsewhere",
            "cp -r ~/notes/. .",
            "cp -r ~/notes/.claude .",
            "ln -s ../template template",
            "mv docs manual",
        ],
    );
}

#[test]
fn a_tree_cannot_add_to_a_protected_path() {
    let fixture = with_files("../template/migrations/2.sql ../template/README.md migrations/1.sql");
    assert_split(
        &fixture.guard("protectedPaths = ['migrations']"),
        &["cp -r ~/template/. .", "cp -r docs migrations/", "mv docs migrations/docs"],
        &["rsync -a --exclude migrations ~/template/ .", "cp -r migrations /tmp/kept", "cp -r docs manual"],
    );
}

#[test]
fn names_that_are_not_utf8_hide_no_secret() {
    let fixture = Fixture::new();
    let folder =
        fixture.project.join("n").join(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"d\xe9"));
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join(".env"), "SETTING=x").unwrap();
    let denied =
        ["grep -r SETTING n", "rm n/*/.env", r"rm n/$'d\xe9'/.env", "cd n/d?; rm .env", "find n -type f -delete"];
    assert_split(&fixture.guard(""), &denied, &[r"rm n/$'d\xc3\xa9'/.env"]);
    assert_split(&fixture.guard_in(&folder, ""), &["rm .env"], &[]);
}

#[test]
fn a_search_by_name_through_a_hundred_thousand_files_is_not_too_large() {
    let fixture = Fixture::new();
    for folder in 0..200 {
        fixture.write(&format!("packages/part-{folder}/first.py"), "");
        let folder = fixture.project.join(format!("packages/part-{folder}"));
        (0..500).for_each(|file| {
            std::fs::hard_link(folder.join("first.py"), folder.join(format!("module_{file}.py"))).unwrap()
        });
    }
    fixture.write("packages/a.pyc", "");
    let allowed = ["find . -name '*.pyc' -delete", "find . -type f -name '*.pyc' -exec rm {} +"];
    assert_split(&fixture.guard(""), &[], &allowed);
}

#[test]
fn a_sandboxs_own_fixture_is_no_secret_and_advice_fits_a_mask() {
    let fixture = Fixture::new();
    fixture.write("tests/.env.test", "SETTING=x");
    fixture.write(".env", "");
    let mut guard = fixture.guard("");
    let own = ["cat tests/.env.test", "grep -rn SETTING tests", "rm tests/.env.test"];
    assert_split(&guard, &own, &[]);
    assert!(guard.check("echo > .env").message().contains(">>") && !guard.check("rm .env").message().contains(">>"));
    guard.set_in_sandbox(|path| path.ends_with(".env.test"));
    assert_split(&guard, &[], &own);
    for command in ["cat .env", "echo > .env", "rm .env"] {
        let message = guard.check(command).message();
        assert!(message.contains("denied") && !message.contains(">>") && !message.contains("source"), "{message}");
    }
    let mut listed = fixture.guard("secretPaths = ['.env.test']");
    listed.set_in_sandbox(|_| true);
    assert_split(&listed, &own, &[]);
}
