//! On a real terminal, under a real shell, a run behaves like the command itself.

use crate::support::fixture::{Fixture, as_each_user};
use crate::support::terminal::Terminal;

#[test]
fn resize_ctrl_z_and_ctrl_c_reach_the_command() {
    as_each_user(|it| {
        // What follows the resize has no time limit, which could run out while it is stopped.
        let script = r#"trap 'resized=1' WINCH; tty; until [ "$resized" ] || [ ! -t 0 ]; do sleep 0.1; done
                        stty size; exec sed -u 's/^/got /'"#;
        std::fs::write(it.project.join("loop"), script).unwrap();
        let mut terminal = Terminal::open(it);
        terminal.send("palisade run -- bash loop\n").see("/dev/console");
        terminal.resize(50, 132).see("50 132").send("there\n").see("got there");
        terminal.send("\x1a").see("Stopped").see("host> ").send("echo $((6 * 7))\n").see("42");
        terminal.send("fg\n").see("bash loop").send("back\n").see("got back");
        terminal.send("\x03").see("host> ").send("echo status $?\n").see("status 130");
    });
}

#[test]
fn a_shell_inside_has_job_control_and_gives_the_terminal_back() {
    as_each_user(|it| {
        let mut terminal = Terminal::open(it);
        terminal
            .send("sh -c 'palisade run; echo \"left with $?\"; read line; echo \"then $line\"'\n")
            .see("(palisade) ");
        terminal.send("sh -c 'echo $((6 * 7)); read line; echo got $line'\n").see("42").send("\x1a").see("Stopped");
        terminal.send("fg\n").see("read line").send("back\n").see("got back");
        terminal.send("exit 3\n").see("left with 3").send("more\n").see("then more");
    });
}

#[test]
fn in_a_pipeline_the_terminal_is_lent_on_demand() {
    as_each_user(|it| {
        let mut terminal = Terminal::open(it);
        terminal
            .send("palisade run -- sh -c 'echo $((6 * 7)); exec sleep 100' | cat\n")
            .see("42")
            .send("\x03")
            .see("host> ");
        terminal
            .send("palisade run -- sh -c 'read line; echo $line' | tr a-z A-Z\n")
            .see("masked")
            .send("answer\n")
            .see("ANSWER");
    });
}

#[test]
fn a_project_that_loosens_is_asked_about() {
    as_each_user(|it| {
        it.host("echo 'access.expose = [\".env\"]' > palisade.toml").ok();
        let mut terminal = Terminal::open(it);
        terminal
            .send("palisade run -- cat .env\n")
            .see("access.expose = [\".env\"]")
            .see("[y/N]")
            .send("\n")
            .see("not started");
        terminal.send("palisade run -- cat .env\n").see("[y/N]").send("y\n").see("TOKEN=");
    });
}

#[test]
fn a_remote_machine_cannot_drive_the_terminal() {
    let it = Fixture::new(None);
    it.host(
        r#"mkdir ~/adapters; cd ~/adapters; for verb in preflight create destroy list; do echo "lab_$verb() { :; }"; done > lab.sh
           printf '%s\n' 'lab_exec() { printf "out\033[2J"; printf "err\033[2J\n" >&2; }' >> lab.sh"#,
    )
    .ok();
    let remote = "REMOTE_SANDBOX_ADAPTERS=~/adapters palisade remote";
    it.host(&format!("{remote} create lab --label job --yes")).ok();
    it.host(&format!("{remote} exec job -- true")).ok().prints("out\x1b[2J");
    Terminal::open(&it).send(&format!("{remote} exec job -- true\n")).see("err\\u{1b}[2J").see("out\\u{1b}[2J");
}
