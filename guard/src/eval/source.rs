//! Code that arrives as text or as a file: `eval`, `source`, shells, scripts and traps.

use std::mem;
use std::path::Path;
use std::rc::Rc;

use palisade_policies::guard::RuleId;

use super::Evaluator;
use super::io::Io;
use super::state::{Flow, State, merge_states};
use crate::disk::{Planned, git};
use crate::effect::{Effect, Extent};
use crate::shell;
use crate::value::{UNKNOWN_MARK, Value, is_one_of};

/// Programs whose mere name, in text that does not parse, is reason to deny it.
const DESTRUCTIVE_WORDS: &str =
    "rm rmtree shred dd mkfs wipefs truncate -delete --hard --force printenv dropdb destroy";
/// Git is asked about a script larger than this before it is read, since that is then the quicker way.
const ASK_FIRST_BYTES: usize = 16 << 10;
/// Directories of installed software, whose scripts are no more read than its binaries are.
const INSTALLED: &str = "node_modules .venv venv site-packages .tox vendor";

/// The text of a script, and where it was found.
pub(super) struct Script {
    pub(super) code: Value,
    /// Set if it is on disk and so may be committed.
    pub(super) path: Option<Rc<Path>>,
}

impl Evaluator<'_> {
    pub(super) fn source_text(&mut self, text: &str, state: State, io: &Io) -> Vec<State> {
        match shell::parse(text, self.budget) {
            Ok(script) => self.script(&script, vec![state], io),
            Err(_) if self.budget.is_spent() => Vec::new(),
            Err(error) => {
                self.evaluate_unparsed(text, error.0, state.clone());
                vec![state]
            }
        }
    }

    /// Bash runs the lines before a syntax error, and another shell may run them all. So each scrap is judged as a
    /// command, with quotes and brackets ignored.
    pub(super) fn evaluate_unparsed(&mut self, text: &str, why: &str, mut state: State) {
        self.hazard(RuleId::ShellUnparseable, format!("cannot be parsed: {why}"));
        self.budget.spend(text.len() / 2);
        let is_break = |c: char| "\n;&|()`".contains(c);
        for scrap in text.split(is_break).take_while(|_| !self.budget.is_spent()) {
            let words = scrap.split_whitespace().map(|word| word.replace(['\'', '"', '\\', '{', '}', '<'], ""));
            let words: Vec<String> = words
                .skip_while(|word| word.is_empty() || is_one_of(word, "if then else elif do while until ! time"))
                .collect();
            if let Some(word) = words
                .iter()
                .find(|word| is_one_of(word.rsplit(['/', '.']).next().unwrap_or_default(), DESTRUCTIVE_WORDS))
            {
                return self.hazard(
                    RuleId::ShellUnclear,
                    format!("cannot be parsed ({why}), and names `{}`", crate::value::for_display(word)),
                );
            }
            if let Ok(script) = shell::parse(&words.join(" "), self.budget) {
                let in_nested_source = mem::replace(&mut self.in_nested_source, true);
                let end = self.script(&script, vec![state.clone()], &Io::default()).into_iter().next();
                state = State { flow: Flow::Normal, ..end.unwrap_or(state) };
                self.in_nested_source = in_nested_source;
            }
        }
    }

    /// Evaluates text that the call has built, in the current shell.
    pub(super) fn run_code(&mut self, code: &Value, mut state: State, io: &Io) -> Vec<State> {
        let unknown_origin = mem::replace(&mut self.unknown_origin, code.origin.clone());
        let in_nested_source = mem::replace(&mut self.in_nested_source, true);
        state.options.uncertain |= code.origin.guessed || code.text.contains(UNKNOWN_MARK);
        let ends = self.nested(|this| this.source_text(&code.text, state, io));
        (self.unknown_origin, self.in_nested_source) = (unknown_origin, in_nested_source);
        ends
    }

    /// Runs the traps, with the variables as they are at the end.
    pub(super) fn leave_shell(&mut self, mut ends: Vec<State>, io: &Io) -> Vec<State> {
        if ends.iter().all(|end| end.rarely_changed.traps.is_empty()) {
            return ends;
        }
        ends.iter_mut().for_each(|end| (end.flow, end.status) = Default::default());
        let mut ends = merge_states(ends, self.budget);
        for end in &mut ends {
            for (code, span) in mem::take(&mut end.rarely_changed_mut(self.budget).traps) {
                let outer = mem::replace(&mut self.span, span);
                self.run_code(&code, end.clone(), io);
                self.span = outer;
            }
        }
        ends
    }

    pub(super) fn source_file(&mut self, arguments: &[Value], mut state: State, io: &Io) -> Vec<State> {
        let Some((path, rest)) = arguments.split_first() else { return vec![state] };
        let mut ends = Vec::new();
        if let Some(script) = self.load(&state, path, io) {
            let mut inner = state.clone();
            if !rest.is_empty() {
                inner.arguments = Rc::new(rest.to_vec());
            }
            inner.set("BASH_SOURCE", vec![path.clone()], self.budget);
            self.follow(&script, |this| {
                ends = this.run_code(&script.code, inner, io);
                ends.iter().any(|end| end.captured.origin.secret.is_some())
            });
        } else if state.options.xtrace {
            let content = self.read(&state, path, io);
            self.emit(&mut state, &io.stderr, &content);
        }
        ends.retain(|end| end.flow != Flow::Exit);
        for end in &mut ends {
            (end.flow, end.arguments) = (Flow::Normal, Rc::clone(&state.arguments));
            end.restore("BASH_SOURCE".into(), state.variables.get("BASH_SOURCE").cloned(), self.budget);
        }
        if ends.is_empty() {
            state.options.uncertain = true;
            ends.push(state);
        }
        ends
    }

    /// The script at `path`, unless it is installed software, a secret, or already being followed.
    pub(super) fn load(&mut self, state: &State, path: &Value, io: &Io) -> Option<Script> {
        if path.is("- /dev/stdin") {
            return Some(Script { code: self.input(io), path: None });
        }
        let target = self.target(state, path, true);
        if target.extent != Extent::Exact {
            self.hazard(RuleId::ShellComputed, format!("runs {target} as code"));
            return None;
        }
        if self.running_scripts.iter().filter(|running| **running == target.path).count() > 1 {
            return None;
        }
        if let Some(Planned::File(code)) = self.disk.planned.get(&target.path) {
            let is_settings = code.origin.secret.is_some() && code.text.starts_with(UNKNOWN_MARK);
            let code = (!is_settings && self.budget.spend_bytes(code.text.len())).then(|| code.clone())?;
            return Some(Script { code, path: Some(target.path.into()) });
        }
        let path = target.local()?;
        let context = self.context;
        let is_own = context.in_project(path)
            || context
                .in_home(path)
                .map_or_else(|| context.is_disposable(path), |relative| !relative.to_string_lossy().starts_with('.'));
        let relative = path.strip_prefix(&context.root).unwrap_or(path);
        let is_installed =
            relative.iter().any(|name| is_one_of(&name.to_string_lossy(), INSTALLED)) || path.ends_with("bin/activate");
        if !target.exists_unsaved && !self.saved.iter().any(|saved| saved == path)
            || !is_own
            || is_installed
            || context.secret_at(path).is_some()
        {
            return None;
        }
        let reserve = self.budget.reserve();
        let text = self.disk.script(path);
        let is_too_large = self.budget.is_spent();
        self.budget.give_back(reserve);
        let text = text.filter(|text| !text[..text.floor_char_boundary(512)].contains("Generated by GNU Autoconf"))?;
        if text.len() > ASK_FIRST_BYTES && git::is_committed(&mut self.disk, path) {
            return None;
        }
        if is_too_large {
            self.budget.exhaust();
        }
        Some(Script { code: text.into(), path: Some(path.into()) })
    }

    /// Evaluates a script, and forgets its effects again if it turns out to be committed. Whether it was.
    ///
    /// `evaluate` tells whether the script's output holds a secret.
    pub(super) fn follow(&mut self, script: &Script, evaluate: impl FnOnce(&mut Self) -> bool) -> bool {
        let Some(path) = &script.path else {
            evaluate(self);
            return false;
        };
        let (first, outer) = (self.effects.len(), self.script.replace(Rc::clone(path)));
        let reserve = if self.disk.planned.contains_key(&**path) { 0 } else { self.budget.reserve() };
        self.running_scripts.push(path.to_path_buf());
        let prints_secret = evaluate(self);
        self.running_scripts.pop();
        self.script = outer;
        let ran_out = self.budget.is_spent();
        self.budget.give_back(reserve);
        let is_custom =
            |program: &str| self.context.settings.custom.iter().any(|rule| rule.program.as_str() == program);
        let matters = self.effects[first..].iter().any(|recorded| match &recorded.effect {
            Effect::Run { program, .. } => self.records_programs || is_custom(program),
            _ => true,
        });
        let is_trusted = (matters || prints_secret || ran_out) && git::is_committed(&mut self.disk, path);
        if is_trusted {
            // What it runs in turn is trusted only if that is committed too.
            let mut kept = self.effects.split_off(first);
            kept.retain(|recorded| recorded.script.as_ref() != Some(path));
            self.effects.append(&mut kept);
        } else if ran_out {
            self.budget.exhaust();
        }
        is_trusted
    }
}
