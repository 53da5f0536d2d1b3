//! The git commands that print files, or may stage a secret one.

use std::rc::Rc;

use palisade_effects::disk::git::{is_ignored, top_level};
use palisade_effects::effect::Route;
use palisade_effects::file_kind::FileKind;
use palisade_effects::selection::{Filter, Selection};
use palisade_effects::value::Value;
use palisade_eval::options::Options;
use palisade_eval::{exec, fs};
use palisade_shell::bytes::path_to_text;

use super::index::exclusion;
use super::invocation::Git;
use crate::arguments;

impl Git<'_, '_, '_> {
    pub(super) fn content_verb(&mut self, verb: &str, arguments: &[Value]) {
        match verb {
            "add" | "stage" => self.add(&Options::parse(arguments, "--chmod")),
            "mv" => exec::run(self.call, &arguments::command("mv", &Options::parse(arguments, "").operands)),
            "diff" if self.call.is_piped() && arguments.iter().any(|word| word.is("--name-only")) => {
                let changed =
                    Selection { filter: Filter::UnknownSpecific, skips_ignored: true, ..Selection::default() };
                self.call.print(&Value::from(".").beneath(Rc::new(changed)).line());
            }
            "show" | "cat-file" | "diff" | "log" | "blame" | "grep" => {
                self.show(verb, &Options::parse(arguments, "-S -G -e -n -L --grep --author --format"))
            }
            "ls-files" if self.call.is_piped() => {
                let options = Options::parse(arguments, "-x --exclude");
                let mut selection = Selection::of(
                    options.operands.iter().map(|path| path.text.as_str()),
                    [".git"].into_iter(),
                    self.call.budget(),
                );
                selection.skips_ignored =
                    !options.has("-o --others") || (options.has("--exclude-standard") && !options.has("-i --ignored"));
                self.call.print(&Value::from(".").beneath(Rc::new(selection)).line());
            }
            _ => {}
        }
    }

    fn add(&mut self, options: &Options) {
        if options.has("-n --dry-run -u --update") {
            return;
        }
        let top = self.directory.as_deref().and_then(|directory| top_level(self.call.disk(), directory));
        let everything =
            top.filter(|_| options.operands.is_empty() && options.has("-A --all")).map(|top| path_to_text(top).into());
        let excludes = options.operands.iter().filter_map(exclusion);
        let mut selection = Selection::of(std::iter::empty(), excludes, self.call.budget());
        selection.skips_ignored = !options.has("-f --force");
        for path in options.operands.iter().filter(|path| exclusion(path).is_none()).chain(&everything) {
            for path in fs::glob(self.call, path) {
                let target = fs::entry(self.call, &path);
                let content = match target.local().map(|file| self.call.disk().kind(file)) {
                    Some(Some(FileKind::Directory)) => {
                        // A `.gitignore` that this call writes is not on disk yet for git to read.
                        let disk = self.call.disk();
                        let ignores_anew =
                            selection.skips_ignored && disk.planned.keys().any(|file| file.ends_with(".gitignore"));
                        let secret = disk.secret_beneath(&target, &selection, &mut |_, _| !ignores_anew);
                        secret.map(Value::secret).unwrap_or_default()
                    }
                    // A wildcard that happens to match an ignored file does not add it.
                    Some(_)
                        if selection.skips_ignored
                            && path.origin.glob != Default::default()
                            && fs::read(self.call, &path).origin.secret.is_some()
                            && is_ignored(self.call.disk(), &target.path) =>
                    {
                        Value::default()
                    }
                    _ => fs::read(self.call, &path),
                };
                self.call.reveal(&content, Route::Staged);
            }
        }
    }

    fn compares_work_tree(&mut self, options: &Options) -> bool {
        let before_paths = &options.operands[..options.separator.unwrap_or(options.operands.len())];
        !options.has("--cached --staged --no-index -R")
            && before_paths.iter().all(|word| word.is("HEAD") || fs::entry(self.call, word).exists_unsaved)
    }

    fn show(&mut self, verb: &str, options: &Options) {
        let shows_content = match verb {
            "log" => options.has("-p -u --patch"),
            "grep" => !options.has("-l -L -c -q --name-only"),
            _ => !options.has("--stat --name-only --name-status --numstat --quiet -s -e -t"),
        };
        if verb == "grep" && options.has("--no-index --no-exclude-standard") {
            let pattern = options.value("-e").into_iter().chain(&options.operands).cloned().collect::<Vec<_>>();
            return exec::run(
                self.call,
                &[&["grep".into(), if shows_content { "-r" } else { "-rl" }.into()], pattern.as_slice()].concat(),
            );
        }
        if verb == "diff" && self.call.is_piped() && self.compares_work_tree(options) {
            let mut diff = Value::unknown();
            diff.origin.uncommitted = true;
            self.call.print(&diff);
        }
        let operands = options.from(usize::from(verb == "grep" && !options.has("-e")));
        for operand in operands
            .iter()
            .filter(|operand| shows_content && !operand.text.starts_with(":!") && !operand.text.starts_with(":("))
        {
            let path = operand.with_text(operand.text.rsplit(':').next().unwrap_or_default());
            if path.origin.listing.is_none() {
                let content = fs::read(self.call, &path).transformed();
                self.call.print(&content);
            }
        }
    }
}
