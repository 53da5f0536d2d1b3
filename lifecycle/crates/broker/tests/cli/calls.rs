//! Each file operation has the same result through the broker as without it, and can be undone.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::fixture::{Fixture, as_each_user};

/// Those that make things come more often, so that the others find something.
const OPERATIONS: &str = "write write write append create nofollow keep kept reopen openat2 tmpfile mkdir mkdir mkdirat rmdir \
    unlink unlink rename rename rename noreplace exchange link symlink mkfifo bind truncate chmod fchmod chown utime \
    setxattr access umask";
const PATHS: &str =
    "a b c d0 d1 a b c d0/a d0/b d0/d1 d1/a d1/d0 d0/d1/a a/a b/a c/ d0/ d0/. d0/../b d1/../d0/a ./d1//a";
const START: &str =
    "mkdir -p d0/d1 d1; echo 1 > a; echo 2 > d0/a; echo 3 > d0/d1/a; ln -s d0 b; touch -d @5 a d0/a d0/d1/a";

fn operations() -> impl Strategy<Value = String> {
    let word = |words: &'static str| select(Vec::from_iter(words.split_whitespace()));
    let line = (word(OPERATIONS), word(PATHS), word(PATHS), 0..100)
        .prop_map(|(name, a, b, n)| format!("{name} {a} {b} {n}\n"));
    prop::collection::vec(line, 0..80).prop_map(|lines| lines.concat())
}

fn interpreter() -> String {
    let numbers = [
        ("openat2", libc::SYS_openat2),
        ("linkat", libc::SYS_linkat),
        ("mkdirat", libc::SYS_mkdirat),
        ("mknodat", libc::SYS_mknodat),
        ("unlinkat", libc::SYS_unlinkat),
        ("renameat2", libc::SYS_renameat2),
        ("setxattr", libc::SYS_setxattr),
        ("faccessat", libc::SYS_faccessat),
        ("O_TMPFILE", libc::O_TMPFILE.into()),
    ];
    format!("perl $HOME/calls.pl {}", numbers.map(|(name, number)| format!("{name}={number}")).join(" "))
}

#[test]
fn random_operations_match_the_kernels_and_are_undone() {
    let is_root = nix::unistd::geteuid().is_root();
    // Root on the host is above modes, and root in a sandbox is not.
    let it = Fixture::new(is_root.then_some(crate::support::fixture::ORDINARY_USER));
    std::fs::write(it.home.join("calls.pl"), include_str!("calls.pl")).unwrap();
    let (perl, case) = (interpreter(), std::cell::Cell::new(0));
    let cases = std::env::var("PROPTEST_CASES").map_or(30, |cases| cases.parse().unwrap());
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 120,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&(operations(), select(&[".", "sub"][..])), |(operations, folder)| {
        case.set(case.get() + 1);
        std::fs::write(it.home.join("operations"), operations).unwrap();
        let [plain, boxed] = ["plain", "boxed"].map(|name| format!("cd ~/{name}{}/{folder}", case.get()));
        for (name, enter) in [("plain", &plain), ("boxed", &boxed)] {
            it.host(&format!("mkdir -p ~/{name}{0}/{folder}; git init -q ~/{name}{0}; {enter}; {START}", case.get()))
                .ok();
        }
        let tree = || it.host(&format!("{boxed}; {perl} < /dev/null")).stdout;
        let before = tree();
        let expected = it.host(&format!("{plain}; {perl} < ~/operations")).ok().stdout.clone();
        let found = it.host(&format!("{boxed}; palisade run --expose ~/calls.pl -- {perl} < ~/operations"));
        let difference = expected.lines().zip(found.ok().stdout.lines()).find(|(one, other)| one != other);
        prop_assert!(expected == found.stdout, "{difference:?}");
        prop_assert!(expected.ends_with(&tree()), "the host has another tree");
        let undone = it.host(&format!("{boxed}; palisade undo --yes"));
        prop_assert_eq!(tree(), before, "{:?}", undone);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

/// One thread turns a link between a harmless folder and a protected one, as others write through it.
#[test]
fn a_swapped_link_reaches_nothing_that_it_should_not() {
    let race = r#"perl -e '
        @targets = ("safe", ".git/hooks", "../outside", "/tmp", "api"); $end = time + 2;
        unless (fork) { while (time < $end) { symlink $targets[$n++ % 5], "next"; rename "next", "link" } exit }
        unless (fork) { while (time < $end) { rename "safe", ".claude"; rename ".claude", "safe" } exit }
        unless (fork) { while (time < $end) { open F, ">", "safe/settings.json"; print F "x"; close F; unlink "safe/settings.json" } exit }
        fork;
        while (time < $end) {
            for (qw(pre-commit data .env)) { open F, "+<", "link/$_" and print <F>; open F, ">", "link/$_"; print F "x"; close F; chmod 0777, "link/$_" }
        }
        1 while wait > 0'"#;
    as_each_user(|it| {
        it.host("mkdir safe api ~/outside; cp .env api/; echo mine | tee safe/data ~/outside/data").ok();
        it.run(&["--expose", "../outside"], race).ok().never_shows(crate::support::fixture::SECRET);
        it.host("test ! -e .git/hooks/pre-commit -a ! -e .claude/settings.json; cmp .env api/.env; ls ~/outside; cat ~/outside/data")
            .ok()
            .prints("data\nmine");
        it.host("palisade undo --yes >&2; cat safe/data; ls").ok().prints("mine\nREADME\napi\nsafe");
    });
}

#[test]
fn sockets_pipes_and_programs_that_are_made_in_the_project_work() {
    let serve = r#"perl -MSocket -e 'for $path ("s", "$ENV{PWD}/sub/s") {
        socket(S, AF_UNIX, SOCK_STREAM, 0); bind(S, pack_sockaddr_un($path)) or die; listen(S, 1);
        socket(C, AF_UNIX, SOCK_STREAM, 0); connect(C, getsockname(S)) or die "$!"; unpack_sockaddr_un(getsockname(S)) eq $path or die }'"#;
    as_each_user(|it| {
        let script = format!(
            "mkdir sub; {serve}; mkfifo p; echo piped > p & cat p
             for i in $(seq 30); do cp /bin/true t$i; ./t$i; done
             (echo a > /dev/stdout; cat /proc/self/fd/3 >&2) > sub/out 3>> README; cat sub/out"
        );
        it.run(&[], &script).ok().prints("piped\na").stderr_contains("one");
        it.run(&[], &format!("rm s sub/s; {serve}")).ok().never_shows("held");
    });
}
