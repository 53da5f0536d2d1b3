//! The guard against real bash and shfmt.
//!
//! Scripts from the system are only parsed. Generated commands are run, with no `PATH` and a recorder as all they call.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::Value;

use crate::fixture::Fixture;

fn feed(command: &mut Command, input: &str) -> Output {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output().unwrap()
    })
}

const SETUP: &str =
    "a=one; b='two  words'; e=; p=src/lib/x.tar.gz; g='*.md'; c=a:b::c; arr=(x 'y z' ''); unset u; set -- p1 'p 2'";
const PIECES: &str = r#"x|-|/|.|=|\ |\$|\*|''|""|'a b'|"a  b"|'$a'|$'a\tb\x41'|${a}|${b}|"$b"|${e}|"$e"|${u}|${g}|"$g"|${c}|$1|"$2"|"$@"|$@|"$*"|$#|"${arr[@]}"|${arr[@]}|"${arr[*]}"|${arr[1]}|${arr[-1]}|${#arr[@]}|"${arr[@]:1}"|"${@:2}"|${#b}|${u:-d e}|"${u:-d e}"|${u:-"d e"}|${e-d}|${e:-$b}|${a:+"$b"}|${u:+n}|${p%.*}|${p%%.*}|${p#*/}|${p##*/}|${p/l?b/Y}|${p//[a-c]/_}|${p/#src/S}|${p/%gz/G}|${p:4:3}|${p: -2}|${a^^}|${a^}|{k,l}|{,m{n,o}}|{1..3}|{09..11}|{c..a}|{q}|*|?|[a-r]*|*.md|src/*|.*v|$(echo "$b")|"$(echo "$b")"|`echo $a`|$(dirname $p)|$(basename $p .gz)|"$(cd src; pwd)"|$(printf '%s-' 1 2)"#;

#[test]
#[ignore = "needs bash 5"]
fn expansions_agree_with_bash() {
    let fixture = Fixture::new();
    let guard = fixture.guard("");
    let word = (
        select(vec!["", "", "", "", "~/"]),
        prop::collection::vec(select(PIECES.split('|').collect::<Vec<_>>()), 1..4),
    );
    let cases = (select(vec!["", "", "", "IFS=:; "]), word)
        .prop_map(|(ifs, (start, pieces))| format!("{ifs}record {start}{}", pieces.concat()));
    let mut runner = TestRunner::deterministic();
    let commands: Vec<String> = (0..2000).map(|_| cases.new_tree(&mut runner).unwrap().current()).collect();
    let recorder = r#"record() { for word; do printf '%s\1' "$word"; done; printf '\2'; }; dirname() { echo src/lib; }; basename() { echo x.tar; }"#;
    let script: String = commands.iter().map(|command| format!("unset IFS; {command}\n")).collect();
    let mut bash = Command::new("/bin/bash");
    bash.env_clear().env("PATH", "/nonexistent").env("HOME", &fixture.home).current_dir(&fixture.project);
    let recorded = String::from_utf8(feed(&mut bash, &format!("{recorder}\n{SETUP}\n{script}")).stdout).unwrap();
    assert_eq!(recorded.matches('\x02').count(), commands.len());
    let mut wrong = Vec::new();
    for (command, expected) in commands.iter().zip(recorded.split('\x02')) {
        let verdict = guard.explain(&format!("{SETUP}; {command}"));
        let words = verdict.steps().filter_map(|step| step.command).find(|words| words[0] == "record").unwrap();
        if words[1..] != expected.split_terminator('\x01').collect::<Vec<_>>() {
            wrong.push(format!("{command}: {:?}, but bash has {expected:?}", &words[1..]));
        }
    }
    assert!(wrong.is_empty(), "{} differ:\n{}", wrong.len(), wrong[..wrong.len().min(15)].join("\n"));
}

fn collect_scripts(directory: &Path, scripts: &mut BTreeSet<String>) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
        if metadata.is_dir() {
            collect_scripts(&path, scripts);
        } else if metadata.is_file() && metadata.len() < 200_000 {
            let text = fs::read_to_string(&path).unwrap_or_default();
            let is_shell = text
                .lines()
                .next()
                .is_some_and(|line| line.starts_with("#!") && (line.contains("/sh") || line.contains("bash")));
            scripts.extend((is_shell || path.starts_with("/usr/share/bash-completion")).then_some(text));
        }
    }
}

/// Each simple command in shfmt's tree, by its name and its number of words.
fn shfmt_commands(node: &Value, commands: &mut Vec<(Option<String>, usize)>) {
    if let Some(words) = node["Args"].as_array().filter(|_| node["Type"] == "CallExpr") {
        let name = words[0]["Parts"].as_array().filter(|parts| parts.len() == 1 && parts[0]["Type"] == "Lit");
        commands.push((
            name.and_then(|parts| parts[0]["Value"].as_str()).filter(|name| !name.contains('\\')).map(str::to_owned),
            words.len(),
        ));
    }
    children(node).for_each(|child| shfmt_commands(child, commands));
}

fn children(node: &Value) -> impl Iterator<Item = &Value> {
    node.as_array().into_iter().flatten().chain(node.as_object().into_iter().flat_map(|fields| fields.values()))
}

/// shfmt 3.6 reads `"a"# b` as a comment, which bash does not.
fn starts_comment_after_quote(node: &Value, source: &str) -> bool {
    let before = node["Hash"].as_u64().and_then(|offset| source.get(..offset as usize));
    before.is_some_and(|text| text.ends_with('"'))
        || children(node).any(|child| starts_comment_after_quote(child, source))
}

#[derive(Debug, Default)]
struct Tally {
    valid: usize,
    compared: usize,
    commands: usize,
    rejected: Vec<String>,
    different: Vec<String>,
}

/// Prints a line for each numbered file: `false` if bash rejects it, `null` if shfmt does, else shfmt's tree. Each
/// position is cut down to its offset, since reading them whole would take most of the test's time.
const PARSE_ALL: &str = r#"
    for ((n = 0; n < $1; n++)); do
        if bash -n -O extglob < $n; then shfmt --to-json -ln bash < $n || echo null; else echo false; fi
        printf '\1'
    done | tr -d '\t\n' | tr '\1' '\n' | sed -E 's/\{"Offset": ([0-9]+),"Line": [0-9]+,"Col": [0-9]+\}/\1/g'
"#;
const BATCHES: usize = 4;

fn parse_all(sources: &[&str]) -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    sources.iter().enumerate().for_each(|(n, source)| fs::write(folder.path().join(n.to_string()), source).unwrap());
    let mut bash = Command::new("bash");
    bash.args(["-c", PARSE_ALL, "bash", &sources.len().to_string()]).current_dir(&folder);
    let output = feed(bash.env_remove("BASH_ENV").env("LC_ALL", "C"), "").stdout;
    let lines = String::from_utf8_lossy(&output);
    assert_eq!(lines.lines().count(), sources.len());
    lines.lines().map(|line| serde_json::from_str(line).unwrap_or_default()).collect()
}

impl Tally {
    fn of(sources: &BTreeSet<String>) -> Self {
        let mut tally = Self::default();
        std::thread::scope(|scope| {
            let start = |first| {
                let batch: Vec<&str> = sources.iter().skip(first).step_by(BATCHES).map(String::as_str).collect();
                scope.spawn(move || (parse_all(&batch), batch))
            };
            for running in Vec::from_iter((0..BATCHES).map(start)) {
                let (trees, batch) = running.join().unwrap();
                batch.iter().zip(&trees).for_each(|(source, tree)| tally.add(source, tree));
            }
        });
        tally
    }

    fn add(&mut self, source: &str, tree: &Value) {
        if *tree == false {
            return;
        }
        self.valid += 1;
        let mut ours = match palisade_guard::outline(source) {
            Ok(outline) => outline,
            Err(why) => return self.rejected.push(format!("{why}: {source:.300}")),
        };
        if tree.is_null() || starts_comment_after_quote(tree, source) {
            return;
        }
        let mut theirs = Vec::new();
        shfmt_commands(tree, &mut theirs);
        theirs.sort_by_key(|(name, _)| name.is_none());
        (self.compared, self.commands) = (self.compared + 1, self.commands + theirs.len());
        for (name, count) in theirs {
            match ours
                .iter()
                .position(|words| words.len() == count && name.as_ref().is_none_or(|name| *name == words[0]))
            {
                Some(at) => drop(ours.swap_remove(at)),
                None => return self.different.push(format!("{name:?} with {count} words is lost from: {source:.300}")),
            }
        }
    }
}

fn labelled_commands() -> BTreeSet<String> {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases");
    let read = |name: &str| fs::read_to_string(cases.join(name)).unwrap();
    let calls =
        ["development/hard.jsonl", "held-out/general-a.jsonl", "held-out/general-b.jsonl", "held-out/ordinary.jsonl"]
            .map(read)
            .join("\n");
    let calls = calls.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let shell = calls.filter(|call| call["tool"].as_str().is_none_or(|tool| tool == "Bash"));
    let mut commands: BTreeSet<_> =
        shell.filter_map(|call| Some(format!("{}\n", call["input"]["command"].as_str()?))).collect();
    let lines = read("development/commands.txt");
    commands.extend(lines.lines().filter_map(|line| Some(line.strip_prefix(['+', '-'])?.replace('⏎', "\n") + "\n")));
    commands
}

#[test]
#[ignore = "needs bash and shfmt, and reads the system's scripts"]
fn no_command_is_lost_from_real_scripts() {
    let mut scripts = BTreeSet::new();
    for directory in ["/usr/bin", "/usr/sbin", "/usr/lib/git-core", "/usr/share/bash-completion", "/var/lib/dpkg/info"]
    {
        collect_scripts(Path::new(directory), &mut scripts);
    }
    // Single lines stand in for the one-liners that agents write.
    let is_intricate =
        |line: &&str| !line.starts_with('#') && line.matches(['|', '$', '`', '<', '>', '\\']).count() > 2;
    let lines = scripts.iter().flat_map(|script| script.lines()).map(str::trim).filter(is_intricate);
    let lines: BTreeSet<String> = lines.map(|line| format!("{line}\n")).collect();
    let lines = lines.iter().step_by(1 + lines.len() / 4000).cloned().collect();
    let mut compared = 0;
    for (kind, sources) in [("scripts", scripts), ("lines", lines), ("labelled commands", labelled_commands())] {
        let tally = Tally::of(&sources);
        println!("{kind}: {tally:#?}");
        assert!(tally.different.is_empty() && tally.rejected.len() * 1000 <= tally.valid);
        compared += tally.compared;
    }
    assert!(compared > 2000, "only {compared} inputs were compared");
}
