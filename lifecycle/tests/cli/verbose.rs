//! `--verbose`

use crate::support::fixture::{Fixture, SECRET};

#[test]
fn it_logs_the_steps_of_a_run_and_no_secret() {
    let it = Fixture::new(None);
    let run = |flag: &str| {
        it.host(&format!(
            "API_TOKEN={SECRET}-1 OTHER_TOKEN={SECRET}-2 palisade {flag} --credential API_TOKEN=service.test -- \
             sh -c 'echo done' {SECRET}-3"
        ))
    };
    for flag in ["--verbose run", "run --verbose"] {
        let done = run(flag);
        done.ok().prints("done").never_shows(SECRET);
        for step in ["beginning a run", "built the proxy", "resolved the sandbox", "/git\"", "the sandbox has ended"] {
            done.stderr_contains(step);
        }
    }
    run("run").ok().prints("done").never_shows("beginning a run");
}

#[test]
fn after_the_command_it_is_the_commands_own() {
    Fixture::new(None).host("palisade run printf %s --verbose").ok().prints("--verbose").never_shows("beginning a run");
}

#[test]
fn a_name_in_it_cannot_drive_the_terminal() {
    let it = Fixture::new(None);
    let done = it.host(r#"mkdir ~/"$(printf 'a\033[2J\302\233b')"; cd ~/a*b; palisade --verbose run true"#);
    done.ok().stderr_contains("2J").never_shows("\x1b").never_shows("\u{9b}");
}
