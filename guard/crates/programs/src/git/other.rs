//! The git commands that print a path or a branch, make a repository, or run another command.

use std::path::PathBuf;

use palisade_effects::disk::git::top_level;
use palisade_effects::text::UNKNOWN_MARK;
use palisade_effects::value::Value;
use palisade_eval::options::Options;
use palisade_eval::{env, exec, fs};
use palisade_shell::bytes::path_to_text;

use super::alias::run_alias;
use super::invocation::Git;
use crate::files::make_directory;

fn asks_for_branch(verb: &str, arguments: &[Value]) -> bool {
    let has = |words| arguments.iter().any(|word| word.is(words));
    let only = |words| arguments.iter().all(|word| word.is(words));
    match verb {
        "branch" => has("--show-current"),
        "rev-parse" => has("--abbrev-ref") && has("HEAD @") && only("--abbrev-ref HEAD @"),
        "symbolic-ref" => has("--short") && only("--short -q --quiet HEAD"),
        _ => false,
    }
}

impl Git<'_, '_, '_> {
    fn print_branch(&mut self) {
        let Some(top) = self.call.is_piped().then(|| self.top()).flatten() else { return };
        if let Some(branch) = self.branch_at(&top) {
            let mut branch = Value::from(branch);
            branch.origin.guessed = true;
            self.call.print(&branch.line());
        }
    }

    pub(super) fn other_verb(&mut self, verb: &str, arguments: &[Value]) {
        if asks_for_branch(verb, arguments) {
            return self.print_branch();
        }
        let call = &mut *self.call;
        match verb {
            "rev-parse"
                if let [option] = arguments
                    && option.is("--show-toplevel --git-dir --git-common-dir --absolute-git-dir") =>
            {
                if let Some(top) = self.directory.as_deref().and_then(|directory| top_level(call.disk(), directory)) {
                    let path = if option.is("--show-toplevel") { top } else { top.join(".git") };
                    call.print(&format!("{}\n", path_to_text(&path)).into());
                }
            }
            "init" | "clone" => {
                let options = Options::parse(
                    arguments,
                    "-b -o -c -j --branch --depth --origin --filter --reference --template --initial-branch",
                );
                let named = options.operands.first().map(|url| url.file_name().trim_end_matches(".git"));
                let directory = if verb == "init" {
                    options.operands.first().map_or(".", |path| &path.text)
                } else {
                    options.operands.get(1).map(|path| path.text.as_str()).or(named).unwrap_or(".")
                };
                // In a directory that has files already, a new repository does not make them expendable.
                if !fs::target(call, &directory.into()).exists_unsaved {
                    make_directory(call, &format!("{directory}/.git").into());
                }
            }
            "worktree" if let [add, path, ..] = Options::parse(arguments, "-b -B --reason").operands.as_slice() => {
                let top = fs::target(call, path);
                if add.is("add") && !top.exists_unsaved && call.disk().added_worktrees.len() < 64 {
                    call.disk().added_worktrees.extend(top.local().map(PathBuf::from));
                    make_directory(call, path);
                }
            }
            "apply" | "am" => {
                let top = self.directory.as_deref().and_then(|directory| top_level(call.disk(), directory));
                crate::patch::git_apply(call, arguments, top.as_deref());
            }
            "submodule" => {
                if let Some(at) = arguments.iter().position(|word| word.is("foreach")) {
                    env::change_directory(call, &format!("./{UNKNOWN_MARK}").into());
                    exec::shell_words(call, &Options::leading(&arguments[at + 1..], "").operands);
                }
            }
            "bisect" if arguments.first().is_some_and(|first| first.is("run")) => exec::run(call, &arguments[1..]),
            "rebase" | "difftool" => Options::parse(arguments, "-x --exec --extcmd")
                .values("-x --exec --extcmd")
                .for_each(|code| exec::shell(call, code)),
            "credential" | "credential-store" | "credential-cache" | "credential-osxkeychain"
                if arguments.iter().any(|word| word.is("fill get")) =>
            {
                call.print_token()
            }
            // An alias is judged when it is defined, since a later call may run it from a file that is not read.
            "config"
                if let [name, value] = Options::parse(arguments, "-f --file").operands.as_slice()
                    && name.text.starts_with("alias.") =>
            {
                run_alias(call, value, &[]);
            }
            _ => {}
        }
    }
}
