//! Checkpoints and `undo`.

use serde_json::json;
use tar::{Builder, EntryType, Header};

use crate::hook::{call, id_in, judge, write};
use crate::support::fixture::{Fixture, SECRET};

/// As an agent would: only once the hook has allowed it. Every command here stays in the fixture's project.
fn judge_and_run(it: &Fixture, command: &str) {
    assert_eq!(judge(it, command), None, "{command}");
    it.host(command).ok();
}

const STATE: &str = "find . -path ./.git -prune -o -printf '%p %y %m %l\\n' | sort; cat work/tracked work/new";

#[test]
fn what_git_could_not_restore_comes_back_as_it_was() {
    let it = Fixture::new(None);
    it.host(
        "mkdir -p work/empty work/private; echo old > work/tracked; git add .; git commit -qm work; echo edited > work/tracked
         echo new > work/new; chmod 750 work/new; ln -s new work/link; echo '*.db' >> .gitignore; echo rows > work/data.db
         chmod 700 work/private; (umask 077; echo x > \"work/private/$(printf 'a\\377 b')\")",
    )
    .ok();
    let before = it.host(STATE).stdout;
    for delete in [
        "rm -rf work",
        "cd work && rm -r ./*",
        "find work -mindepth 1 -delete",
        "ls -d work | xargs rm -r",
        "perl -e 'system(\"rm -r work\")'",
    ] {
        judge_and_run(&it, delete);
        it.host("palisade undo").fails().stderr_contains("--yes");
        it.host("palisade undo --dry-run; test ! -e work/new; palisade undo --yes").ok();
        assert_eq!(it.host(STATE).stdout, before, "{delete}");
    }
    it.host("palisade undo --yes").fails().stderr_contains("nothing to undo");
    it.host("git diff --cached --quiet; git for-each-ref | wc -l; stat -c %a ~/.palisade/projects/*/guard/host/checkpoints/* | uniq").ok().prints("1\n600");
}

#[test]
fn only_what_is_at_risk_is_saved() {
    let it = Fixture::new(None);
    it.host("echo /dist >> .gitignore; mkdir -p node_modules/a dist build logs; touch node_modules/a/i.js dist/o.js build/make.sh a.pyc; git add build; git commit -qm build; touch build/new.sh logs/a.log logs/keep").ok();
    judge_and_run(&it, "rm -rf node_modules dist/o.js a.pyc README");
    it.host("palisade undo --list --json").prints("[]");
    judge_and_run(&it, "rm -r build; find . -name '*.log' -delete");
    it.host(
        "palisade undo --list --json | grep -o '\"files\":[0-9]*'; palisade undo --dry-run | tail -n +2 | tr -s ' '",
    )
    .prints("\"files\":2\n restore build/new.sh\n restore logs/a.log");
}

#[test]
fn newer_work_is_never_overwritten() {
    let it = Fixture::new(None);
    it.host("echo old | tee a b c README").ok();
    judge_and_run(&it, "rm a b c README");
    let done = it.host("echo newer | tee a b; git add b; git commit -qm b; git checkout README; palisade undo --yes");
    assert!(done.ok().stderr_contains("newer files were kept").stdout.contains("restored 2 files"));
    it.host("cat a b c README").prints("newer\nnewer\nold\nold");
}

#[test]
fn a_delete_that_cannot_be_saved_is_denied_with_the_reason() {
    let it = Fixture::new(None);
    it.host("truncate -s 600M big.bin; echo x > small").ok();
    let reason = judge(&it, "rm big.bin").unwrap();
    assert!(reason.contains("[checkpoint]") && reason.contains("more than 512 MiB"), "{reason}");
    it.host(&format!("palisade guard allow {}", id_in(&reason))).ok();
    assert_eq!(judge(&it, "rm big.bin"), None);

    let full_disk = crate::hook::feed(
        it.command("sh").args(["-c", "ulimit -f 0; exec palisade guard hook"]),
        &call(&it, "rm small"),
    );
    assert!(crate::hook::denial(&full_disk).unwrap().contains("no checkpoint could be made"));
    it.host("ls -A ~/.palisade/projects/*/guard/host/checkpoints").prints("");
}

#[test]
fn a_sandboxs_checkpoint_outlives_it_and_no_other_sandbox_reads_it() {
    let it = Fixture::new(None);
    it.host(&format!("echo {SECRET} > by-host; echo draft > notes")).ok();
    judge_and_run(&it, "rm by-host");
    write(&it, "project/call.json", &call(&it, "rm notes").to_string());
    it.run(&[], "palisade guard hook --managed < call.json; rm notes; cat /run/palisade/guard/*/* >&2")
        .ok()
        .prints("")
        .stderr_contains("draft")
        .never_shows(SECRET);
    it.run(&[], "ls -A /run/palisade/guard").ok().prints("");
    it.host("palisade undo --yes > /dev/null; cat notes; palisade undo --yes > /dev/null; cat by-host")
        .prints(&format!("draft\n{SECRET}"));
}

#[test]
fn a_forged_checkpoint_writes_nothing_outside_and_plants_nothing() {
    let it = Fixture::new(None);
    let outside = it.home.to_str().unwrap();
    let description = json!({"version": 1, "root": it.project, "call": "\x1b[2J", "files": 1, "head": "--output=x", "references": []}).to_string();
    let mut archive = Builder::new(Vec::new());
    for (name, kind, content) in [
        ("checkpoint.json", EntryType::Regular, description.as_str()),
        ("files/../escaped", EntryType::Regular, "x"),
        (&format!("{outside}/escaped"), EntryType::Regular, "x"),
        ("files/door", EntryType::Symlink, outside),
        ("files/door/escaped", EntryType::Regular, "x"),
        ("files/key", EntryType::Link, &format!("{outside}/.ssh/id_ed25519")),
        ("files/pipe", EntryType::Fifo, ""),
        ("files/.git/hooks/pre-commit", EntryType::Regular, "x"),
        ("files/./.claude/settings.json", EntryType::Regular, "{}"),
        ("files/.codex", EntryType::Symlink, "door"),
        ("files/palisade.toml", EntryType::Regular, ""),
        ("files/sub/.git/config", EntryType::Regular, "[core]\nfsmonitor = x\n"),
        ("files/plain", EntryType::Regular, "x"),
    ] {
        let mut header = Header::new_old();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        let data = if kind == EntryType::Regular { content } else { "" };
        header.set_link_name_literal(&content[data.len()..]).unwrap();
        header.set_entry_type(kind);
        header.set_mode(0o6755);
        header.set_size(data.len() as u64);
        header.set_cksum();
        archive.append(&header, data.as_bytes()).unwrap();
    }
    std::fs::write(it.project.join("forged"), archive.into_inner().unwrap()).unwrap();
    it.run(&[], "mkdir /run/palisade/guard/checkpoints; cd /run/palisade/guard/checkpoints; cp ~/project/forged a1.tar; mkfifo b.tar; ln -s $HOME/.ssh/id_ed25519 c.tar; echo junk > d.tar").ok();

    it.host("rm forged; palisade undo --yes")
        .ok()
        .stdout_contains("skip protected  sub/.git/config")
        .never_shows("\x1b");
    it.host("test ! -e ~/escaped; test ! -e .git/hooks/pre-commit; stat -c %a plain && ls -A")
        .prints("755\n.env\n.git\n.gitignore\nREADME\ndoor\nplain");
}

#[test]
fn a_folder_that_cannot_be_read_cannot_be_saved() {
    crate::support::fixture::as_each_user(|it| {
        let can_read = it.host("mkdir data; touch data/rows; chmod 0 data; ls data").status.success();
        assert_eq!(judge(it, "chmod -R u+rwx data && rm -rf data").is_none(), can_read);
        assert_eq!(judge(it, "find . -name '*.log' -delete"), None);
        it.host("chmod 755 data").ok();
    });
}

#[test]
fn a_sandbox_cannot_push_out_the_hosts_checkpoints() {
    let it = Fixture::new(None);
    it.host("echo draft > notes").ok();
    judge_and_run(&it, "rm notes");
    it.run(
        &[],
        "mkdir /run/palisade/guard/checkpoints; cd /run/palisade/guard/checkpoints; truncate -s 1G a.tar b.tar c.tar",
    )
    .ok();
    it.host("palisade undo --yes > /dev/null; cat notes").prints("draft");
}

#[test]
fn source_under_an_everyday_name_is_saved_and_the_same_state_only_once() {
    let it = Fixture::new(None);
    it.host("echo /data >> .gitignore; mkdir -p src/build data/out target; touch src/build/mod.rs src/chair.obj data/out/rows; truncate -s 600M target/big").ok();
    assert_eq!(judge(&it, "rm -r src data"), None);
    judge_and_run(&it, "rm -r src data");
    judge_and_run(&it, "rm -r target");
    it.host("palisade undo --list | wc -l; palisade undo --yes > /dev/null; find src data -type f | sort")
        .prints("1\ndata/out/rows\nsrc/build/mod.rs\nsrc/chair.obj");
}

#[test]
fn only_the_folder_that_is_too_large_goes_unsaved() {
    let it = Fixture::new(None);
    it.host(
        "mkdir -p target out/build; echo r > out/report.md; echo n > n.txt; truncate -s 600M target/big out/build/big",
    )
    .ok();
    judge_and_run(&it, "rm -rf out target n.txt");
    it.host("palisade undo --yes > /dev/null; cat out/report.md n.txt; test ! -e target").ok().prints("r\nn");
    it.host("mkdir target; truncate -s 300M target/big out/big").ok();
    assert!(judge(&it, "rm -rf out target").unwrap().contains("more than 512 MiB"));
}

#[test]
fn gits_own_copy_with_converted_line_ends_is_not_newer_work() {
    let it = Fixture::new(None);
    it.host("echo '* text eol=crlf' > .gitattributes; git add .; git commit -qm crlf; echo edited > README").ok();
    it.host("palisade git-maintenance reset-hard HEAD; cat README").ok().stdout_contains("one\r\n");
    it.host("palisade undo --yes > /dev/null; cat README").prints("edited");
}
