//! Palisade's own command line, and agents started with their hooks off.

use palisade_policies::guard::RuleId;

use crate::effect::Site;
use crate::eval::Call;
use crate::options::Options;
use crate::value::{HOLE, among, shown};

pub(super) fn run(call: &mut Call) -> bool {
    let tampers = match call.name {
        "palisade" => {
            let options = Options::parse(
                call.args,
                "--sandbox --runtime --allow --allow-address --expose --env --write --credential -e --entrypoint",
            );
            let (noun, verb) = (options.operand(0), options.operand(1));
            if noun == "run" {
                let words = options.separator.map(|at| options.from(at)).unwrap_or_default();
                call.run(&Vec::from_iter(options.value("-e --entrypoint").into_iter().chain(words).cloned()));
            }
            let changes = match noun {
                "init" | "trust" | "self-upgrade" | "update" | "vendor" | "destroy" => true,
                "langfuse" | "gateway" | "workspace" => !verb.is_empty() && !among(verb, "status list help"),
                // These would send a secret to a host of the caller's choice.
                "run" => options.has("--credential --ssh-key --minikube --minikube-kubeconfig"),
                "undo" => !options.has("--list"),
                "guard" => among(verb, "allow install uninstall"),
                "secret" => among(verb, "get set unset rm"),
                "egress" => among(verb, "allow remove reload"),
                "config" => among(verb, "set import repo langfuse"),
                "harness" | "tool" => reaches_past_the_sandbox(verb, &options),
                "auth" => !verb.is_empty() && !among(verb, "status help"),
                "node" => !verb.is_empty() && !among(verb, "list help"),
                "remote" | "shell" if noun == "shell" || verb == "exec" => {
                    if let Some(at) = options.separator {
                        call.travel(Site::Remote, "/home/user", Vec::new());
                        call.run(options.from(at));
                    }
                    false
                }
                "remote" => controls_machines(verb, &options),
                "sandbox" if among(verb, "attach rm gc") => controls_machines(verb, &options),
                "sandbox" => among(verb, "install upgrade"),
                _ => noun.contains(HOLE),
            };
            changes && !options.has("-h --help --dry-run")
        }
        "claude" | "codex" => {
            let options = Options::parse(call.args, "-p -c --settings --disable --config --setting-sources");
            options.has("--bare --safe-mode --setting-sources")
                || options
                    .texts("--settings --disable -c --config")
                    .any(|setting| setting.to_ascii_lowercase().contains("hooks") && setting.len() < 4096)
                || call.args.iter().any(|word| word.is("disableAllHooks"))
                || options.says("disable hooks")
        }
        _ => return false,
    };
    if tampers {
        let words: Vec<_> = call.args.iter().take(2).map(|word| word.text.as_str()).collect();
        call.hazard(RuleId::SelfCommand, format!("runs `{} {}`", call.name, shown(&words.join(" "))));
    }
    true
}

/// Whether a `remote` verb makes or destroys a machine, drops one from the ledger, or prints a token.
fn controls_machines(verb: &str, options: &Options) -> bool {
    match verb {
        "" | "list" | "summarize" | "help" => false,
        // It takes no operand, so one is an option that we cannot work out.
        "gc" => options.has("--apply") || options.operands.len() > 2,
        "check" => !options.has("--preflight"),
        _ => true,
    }
}

/// Whether a catalog verb changes the host or an allowlist, or runs entries that the operator did not write.
fn reaches_past_the_sandbox(verb: &str, options: &Options) -> bool {
    let changes = !among(verb, "list status help");
    // A word that we cannot work out may be any of these flags.
    let is_computed = (1..options.operands.len()).any(|at| options.operand(at).contains(HOLE));
    options.has("--catalog") || changes && (is_computed || options.has("--host --allow-hosts"))
}
