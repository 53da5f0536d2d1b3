//! Programs that run another one.

use palisade_effects::value::Value;
use palisade_eval::options::Options;
use palisade_eval::{Call, env, exec};

use crate::arguments::{self, after_assignments};

pub(crate) fn run(call: &mut Call) -> bool {
    // The options that take a value, and how many operands come before the command.
    let (valued, skipped) = match call.name {
        "sudo" | "doas" | "pkexec" | "run0" => ("-u -g -h -p -C -D -R -T -U -r -t --user --group --chdir", 0),
        "env" => ("-u -C -S --unset --chdir --split-string", 0),
        "nohup" | "setsid" | "busybox" | "toybox" | "unbuffer" | "chronic" | "fakeroot" | "eatmydata"
        | "caffeinate" | "noglob" | "valgrind" | "proxychains" | "proxychains4" | "torsocks" | "tini" | "dumb-init"
        | "shx" | "cross-env" | "systemd-run" => ("", 0),
        "nice" | "ionice" | "stdbuf" => ("-n -c -i -o -e --adjustment --class", 0),
        "time" => ("-f -o -e -s -p --format --output", 0),
        "strace" | "ltrace" => ("-o -e -s -p --format --output", 0),
        "xvfb-run" => ("-s -n --server-args", 0),
        "unshare" | "nsenter" => ("-t --target", 0),
        "timeout" | "gtimeout" => ("-s -k --signal --kill-after", 1),
        "chrt" | "taskset" | "gosu" | "su-exec" | "chroot" | "setarch" => ("", 1),
        "sshpass" => ("-p -f -d", 0),
        "flock" | "su" | "runuser" | "sg" | "script" | "nix-shell" | "watch" | "hyperfine" | "tmux" | "screen"
        | "at" | "batch" | "entr" | "nodemon" | "watchexec" => return with_code(call),
        _ => return false,
    };

    let options = Options::leading(call.args, valued);
    if options.has("--help --version") || (call.name == "sudo" && options.has("-l --list")) {
        return true;
    }
    let mut words = options.from(skipped);
    if matches!(call.name, "env" | "sudo") {
        options
            .values(if call.name == "env" { "-C --chdir" } else { "-D --chdir" })
            .for_each(|directory| env::change_directory(call, directory));
    }
    if call.name == "env" && (options.has("-i --ignore-environment") || options.operand(0) == "-") {
        env::clear_environment(call);
        words = &words[usize::from(options.operand(0) == "-")..];
    }
    let words = after_assignments(call, words);
    match call.name {
        "env" if let Some(code) = options.value("-S --split-string") => {
            exec::shell_words(call, &[std::slice::from_ref(code), words].concat())
        }
        "env" if words.is_empty() => call.print(&env::environment(call)),
        "sudo" if options.has("-e --edit") => exec::run(call, &arguments::command("vi", words)),
        "sudo" if options.has("-s -i --shell --login") && words.len() < 2 => {
            exec::run(call, &arguments::command("sh", &shell_arguments(words.first())))
        }
        _ => exec::run(call, words),
    }
    true
}

fn shell_arguments(code: Option<&Value>) -> Vec<Value> {
    code.map(|code| vec!["-c".into(), code.clone()]).unwrap_or_default()
}

/// Wrappers that hand a string to a shell.
fn with_code(call: &mut Call) -> bool {
    match call.name {
        "flock" => match Options::leading(call.args, "-w -E --timeout --wait").from(1) {
            [option, code, ..] if option.is("-c --command") => exec::shell(call, code),
            command => exec::run(call, command),
        },
        "su" | "runuser" | "sg" | "script" | "nix-shell" => {
            let options = Options::parse(call.args, "-c -s -u -g --command --run --shell");
            match (options.value("-c --command --run"), options.separator) {
                (None, Some(at)) => exec::run(call, options.from(at)),
                (None, None) if options.has("-u") => exec::run(call, &Options::leading(call.args, "-u -g").operands),
                (code, _) => exec::run(call, &arguments::command("sh", &shell_arguments(code))),
            }
        }
        "watch" => exec::shell_words(call, &Options::leading(call.args, "-n --interval").operands),
        "entr" => exec::shell_words(call, &Options::leading(call.args, "").operands),
        "watchexec" => exec::shell_words(call, &Options::leading(call.args, "-e -w -i --exts --watch").operands),
        "nodemon" => {
            Options::parse(call.args, "-x --exec").values("-x --exec").for_each(|code| exec::shell(call, code))
        }
        "hyperfine" => {
            let options = Options::parse(call.args, "-w -r -n -p -c -s --warmup --runs --prepare --cleanup --setup");
            options
                .values("-p -s --prepare --cleanup --setup")
                .chain(&options.operands)
                .for_each(|code| exec::shell(call, code));
        }
        "at" | "batch" => exec::shell(call, &call.input()),
        "screen" => exec::run(call, &Options::leading(call.args, "-S -c -p").operands),
        _ => {
            let options = Options::leading(call.args, "-L -S -f");
            let inner = Options::leading(options.from(1), "-s -t -n -c -x -y -e -F");
            match options.operand(0) {
                "send-keys" | "send" => exec::shell_words(
                    call,
                    &inner.operands.iter().filter(|key| !key.is("Enter C-m C-c")).cloned().collect::<Vec<_>>(),
                ),
                "new" | "new-session" | "new-window" | "neww" | "split-window" | "splitw" | "run-shell" | "run" => {
                    exec::shell_words(call, &inner.operands)
                }
                "show-environment" | "showenv" if inner.operands.is_empty() => call.print(&env::environment(call)),
                _ => {}
            }
        }
    }
    true
}
