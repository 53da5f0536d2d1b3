//! git: its global options and aliases, and the commands that it runs in turn.

mod content;
mod index;
mod loss;

use std::path::{Path, PathBuf};

use palisade_policies::guard::RuleId;

use super::files::make_directory;
use crate::disk::git::{current_branch, top_level};
use crate::eval::Call;
use crate::options::Options;
use crate::value::{UNKNOWN_MARK, Value, is_one_of};

/// Verbs that git does not let an alias replace, and that are common enough to spare the look-up.
const BUILT_IN: &str = "status diff log show add commit push pull fetch checkout switch restore reset clean branch stash tag merge rebase \
                        remote config rev-parse ls-files grep blame clone init rm mv worktree cherry-pick revert apply describe";

pub(super) fn run(call: &mut Call) -> bool {
    if call.name != "git" {
        return false;
    }
    let global = Options::leading(call.args, "-C -c --git-dir --work-tree --namespace --config-env");
    global.values("-C --work-tree").for_each(|directory| call.change_directory(directory));
    let Some((verb, arguments)) = global.operands.split_first() else { return true };
    let settings: Vec<_> = global
        .values("-c --config-env")
        .filter_map(|setting| {
            let (name, value) = setting.text.split_once('=')?;
            Some((
                name.to_ascii_lowercase(),
                if global.has("--config-env") { Value::unknown() } else { setting.with_text(value) },
            ))
        })
        .collect();
    let setting = |name: &str| settings.iter().rev().find(|(given, _)| given == name).map(|(_, value)| value.clone());
    for (_, code) in settings
        .iter()
        .filter(|(name, _)| is_one_of(name, "core.pager core.editor core.fsmonitor sequence.editor diff.external"))
    {
        call.output_of(|call| call.shell(code));
    }
    if !verb.is(BUILT_IN) {
        match setting(&format!("alias.{}", verb.text.to_ascii_lowercase()))
            .or_else(|| configured_alias(call, &verb.text))
        {
            Some(alias) => return run_alias(call, &alias, arguments),
            None if verb.known().is_none() => call.hazard(RuleId::ShellComputed, "runs a computed git command"),
            None => {}
        }
    }
    if verb.is("push pull fetch clone ls-remote submodule") {
        let overrides = [setting("core.sshcommand"), call.assigned("GIT_SSH_COMMAND"), call.assigned("GIT_SSH")];
        if overrides.iter().flatten().any(|command| !is_plain_ssh(&command.text)) {
            call.hazard(RuleId::GitHiddenCommand, "replaces git's ssh with another command");
        }
    }
    let is_redirected =
        global.has("--git-dir") || call.assigned("GIT_DIR").or_else(|| call.assigned("GIT_WORK_TREE")).is_some();
    let directory = call.target(&".".into()).local().filter(|_| !is_redirected).map(PathBuf::from);
    let forces_clean = setting("clean.requireforce").is_some();
    let mut git = Git { call, directory, forces_clean };
    if !arguments.first().is_some_and(|first| first.is("-h --help")) {
        git.loss(&verb.text, arguments);
        git.index(&verb.text, arguments);
        git.content(&verb.text, arguments);
        git.other(&verb.text, arguments);
    }
    true
}

fn is_plain_ssh(command: &str) -> bool {
    let command = command.to_ascii_lowercase();
    command.split(' ').next().is_some_and(|program| is_one_of(program, "ssh /usr/bin/ssh"))
        && !command.contains([';', '|', '&', '`', '('])
        && !command.contains("command")
}

fn run_alias(call: &mut Call, alias: &Value, arguments: &[Value]) -> bool {
    let arguments = super::command("git", arguments);
    match alias.text.strip_prefix('!') {
        _ if alias.text.contains(UNKNOWN_MARK) => {
            call.hazard(RuleId::GitHiddenCommand, "runs a git alias that cannot be worked out")
        }
        Some(code) => call.shell_with(&format!("{code} \"$@\"").into(), &arguments, ""),
        None => call.shell_with(&format!("git {} \"$@\"", alias.text).into(), &arguments, "f"),
    }
    true
}

/// An alias from the repository's or the user's configuration.
fn configured_alias(call: &mut Call, name: &str) -> Option<Value> {
    let here = call.target(&".".into());
    let disk = call.disk();
    let local = top_level(disk, here.local()?).map(|top| top.join(".git/config"));
    let home = &disk.context.home;
    local.into_iter().chain([home.join(".gitconfig"), home.join(".config/git/config")]).find_map(|file| {
        let text = disk.text(&file, 1 << 18)?;
        let mut in_aliases = false;
        let definitions = text.lines().map(str::trim).filter(|line| {
            in_aliases = if line.starts_with('[') { line.eq_ignore_ascii_case("[alias]") } else { in_aliases };
            in_aliases
        });
        let (_, value) = definitions
            .filter_map(|line| line.split_once('='))
            .filter(|(key, _)| key.trim().eq_ignore_ascii_case(name))
            .last()?;
        let value = value.trim();
        Some(
            value
                .strip_prefix('"')
                .and_then(|quoted| quoted.strip_suffix('"'))
                .unwrap_or(value)
                .replace("\\\"", "\"")
                .into(),
        )
    })
}

struct Git<'g, 'c, 'a> {
    call: &'g mut Call<'c, 'a>,
    /// Unknown on another machine, or when git is pointed at another repository.
    directory: Option<PathBuf>,
    forces_clean: bool,
}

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
    fn branch_at(&mut self, top: &Path) -> Option<String> {
        self.call.switched_branch(top).or_else(|| current_branch(self.call.disk(), top))
    }

    fn print_branch(&mut self) {
        let Some(top) = self.call.is_piped().then(|| self.top()).flatten() else { return };
        if let Some(branch) = self.branch_at(&top) {
            let mut branch = Value::from(branch);
            branch.origin.guessed = true;
            self.call.print(&branch.line());
        }
    }

    fn other(&mut self, verb: &str, arguments: &[Value]) {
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
                    call.print(&format!("{}\n", path.display()).into());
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
                if !call.target(&directory.into()).exists_unsaved {
                    make_directory(call, &format!("{directory}/.git").into());
                }
            }
            "worktree" if let [add, path, ..] = Options::parse(arguments, "-b -B --reason").operands.as_slice() => {
                let top = call.target(path);
                if add.is("add") && !top.exists_unsaved && call.disk().added_worktrees.len() < 64 {
                    call.disk().added_worktrees.extend(top.local().map(PathBuf::from));
                    make_directory(call, path);
                }
            }
            "apply" | "am" => {
                let top = self.directory.as_deref().and_then(|directory| top_level(call.disk(), directory));
                super::patch::git_apply(call, arguments, top.as_deref());
            }
            "submodule" => {
                if let Some(at) = arguments.iter().position(|word| word.is("foreach")) {
                    call.change_directory(&format!("./{UNKNOWN_MARK}").into());
                    call.shell_words(&Options::leading(&arguments[at + 1..], "").operands);
                }
            }
            "bisect" if arguments.first().is_some_and(|first| first.is("run")) => call.run(&arguments[1..]),
            "rebase" | "difftool" => Options::parse(arguments, "-x --exec --extcmd")
                .values("-x --exec --extcmd")
                .for_each(|code| call.shell(code)),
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
