//! One run of a program, and everything that the code describing that program may ask or report.

use std::mem;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use palisade_policies::guard::RuleId;

use super::Evaluator;
use super::io::{Io, Sink};
use super::source::Script;
use super::state::{RarelyChangedState, ShellOptions, State};
use crate::disk::{Disk, Planned, Selection};
use crate::effect::{Effect, Extent, Route, Site, Staging, Target, WriteMode, switched_branch};
use crate::limits::Budget;
use crate::value::{Secret, Value, for_display};
use crate::{code, shell};

pub(crate) struct Call<'c, 'a> {
    /// The program's file name, in lower case.
    pub(crate) name: &'c str,
    pub(crate) args: &'c [Value],
    evaluator: &'c mut Evaluator<'a>,
    /// The program's own copy: what it changes here reaches only its children.
    state: State,
    io: Io,
    printed: bool,
}

/// Output and effects.
impl<'c, 'a> Call<'c, 'a> {
    pub(super) fn new(
        state: State,
        evaluator: &'c mut Evaluator<'a>,
        name: &'c str,
        args: &'c [Value],
        io: Io,
    ) -> Self {
        Self { name, args, evaluator, state, io, printed: false }
    }

    /// A program that said nothing of its output printed something unknown.
    pub(super) fn finish(mut self) -> Rc<Value> {
        if !self.printed && !matches!(self.io.stdout, Sink::Shown) {
            self.print(&Value::unknown());
        }
        self.state.captured
    }

    pub(crate) fn budget(&self) -> &'a Budget {
        self.evaluator.budget
    }

    pub(crate) fn disk(&mut self) -> &mut Disk<'a> {
        &mut self.evaluator.disk
    }

    pub(crate) fn input(&self) -> Value {
        self.evaluator.input(&self.io)
    }

    pub(crate) fn has_input(&self) -> bool {
        self.io.stdin.is_some()
    }

    pub(crate) fn set_input(&mut self, input: Option<Value>) {
        self.io.stdin = input.map(Rc::new);
    }

    /// Whether anything but the agent reads the output.
    pub(crate) fn is_piped(&self) -> bool {
        !matches!(self.io.stdout, Sink::Shown | Sink::Discarded)
    }

    pub(crate) fn print(&mut self, output: &Value) {
        self.printed = true;
        self.evaluator.emit(&mut self.state, &self.io.stdout, output);
    }

    pub(crate) fn print_error(&mut self, output: &Value) {
        self.evaluator.emit(&mut self.state, &self.io.stderr, output);
    }

    pub(crate) fn print_token(&mut self) {
        self.print(&Value::secret(Secret::Token(self.name.into())));
    }

    pub(crate) fn reveal(&mut self, content: &Value, route: Route) {
        self.evaluator.reveal(content, route);
    }

    pub(crate) fn record(&mut self, effect: Effect) {
        self.evaluator.record(effect);
    }

    pub(crate) fn hazard(&mut self, rule: RuleId, what: impl Into<String>) {
        self.evaluator.hazard(rule, what);
    }

    /// Reports a hazard that the program's name and first operands describe.
    pub(crate) fn destroys(&mut self, rule: RuleId, operands: &[Value]) {
        let words = Value::joined(operands.iter().take(3), " ");
        self.hazard(
            rule,
            format!("destroys data with `{}`", for_display(format!("{} {}", self.name, words.text).trim())),
        );
    }

    pub(crate) fn staged(&mut self) -> &mut Vec<Staging> {
        &mut self.evaluator.staged
    }

    /// The branch that the call has switched the work tree at `top` to.
    pub(crate) fn switched_branch(&self, top: &Path) -> Option<String> {
        self.budget().spend(self.evaluator.effects.len() / 4);
        switched_branch(&self.evaluator.effects, top)
    }
}

/// Files.
impl Call<'_, '_> {
    pub(crate) fn cwd(&self) -> Value {
        Value::clone(&self.state.cwd)
    }

    pub(crate) fn is_local(&self) -> bool {
        self.state.rarely_changed.site == Site::Local
    }

    /// The file that `path` leads to.
    pub(crate) fn target(&mut self, path: &Value) -> Target {
        self.evaluator.target(&self.state, path, true)
    }

    /// The directory entry that `path` names, which may be a link.
    pub(crate) fn entry(&mut self, path: &Value) -> Target {
        self.evaluator.target(&self.state, path, false)
    }

    pub(crate) fn is_directory(&mut self, path: &Value) -> bool {
        let target = self.target(path);
        target.local().is_some_and(|path| self.disk().is_directory(path))
    }

    /// The matches of a wildcard that the program expands itself.
    pub(crate) fn glob(&mut self, pattern: &Value) -> Vec<Value> {
        if !shell::pattern::has_wildcard(&pattern.text) {
            return vec![pattern.clone()];
        }
        let mut matches = Vec::new();
        self.evaluator.expand_glob(pattern.clone(), &pattern.text, &self.state, &mut matches);
        matches
    }

    pub(crate) fn read(&mut self, path: &Value) -> Value {
        self.evaluator.read(&self.state, path, &self.io)
    }

    /// The content of these files, or the input if there are none.
    pub(crate) fn read_all(&mut self, paths: &[Value]) -> Value {
        if paths.is_empty() {
            return self.input();
        }
        let mut content = Value::default();
        paths.iter().for_each(|path| content.push(&self.read(path)));
        content
    }

    /// The content of a file, or of whatever `selection` takes beneath a directory.
    pub(crate) fn read_tree(&mut self, path: &Value, selection: &Rc<Selection>) -> Value {
        let is_tree = self.is_directory(path) || (!self.is_local() && self.read(path).origin.secret.is_none());
        if is_tree { self.read(&path.beneath(Rc::clone(selection))).transformed() } else { self.read(path) }
    }

    pub(crate) fn write(&mut self, path: &Value, content: &Value, mode: WriteMode) {
        let sink = self.evaluator.sink(&self.state, path, mode, &self.io);
        self.evaluator.emit(&mut self.state, &sink, content);
    }

    /// A write whose content is taken as if it had been on disk all along, so a script in it is not held to be computed.
    pub(crate) fn write_opaque(&mut self, path: &Value, mode: WriteMode) {
        let target = self.target(path);
        self.record(Effect::Write { target, mode });
    }

    pub(crate) fn delete(&mut self, path: &Value, recursive: bool) {
        if !path.text.is_empty() {
            let target = self.entry(path);
            self.record(Effect::Delete { target, recursive });
        }
    }

    /// Edits files in place with `code`, any text of which may end up in them.
    pub(crate) fn edit(&mut self, files: &[Value], code: &str) {
        let code: Rc<str> = code.into();
        for file in files {
            self.write(file, &Value::default(), WriteMode::Edit);
            let target = self.target(file);
            if target.site == Site::Local {
                self.disk().edits.push((target.path, Rc::clone(&code)));
            }
        }
    }

    pub(crate) fn rename(&mut self, source: &Value, destination: &Value) {
        self.record_move(source, destination, false);
    }

    /// Deletes `source` once it is copied to `destination`, which may be an archive.
    pub(crate) fn delete_after_copy(&mut self, source: &Value, destination: &Value) {
        self.record_move(source, destination, true);
    }

    fn record_move(&mut self, source: &Value, destination: &Value, by_copy: bool) {
        let (source, destination) = (self.entry(source), self.target(destination));
        // What the call has moved here earlier moves on too.
        let earlier = self.disk().originals(&source, true);
        self.disk().note_move(&source, &destination);
        for source in [source].into_iter().chain(earlier.into_iter().map(|(original, _)| original)) {
            self.record(Effect::Move { source, destination: destination.clone(), by_copy });
        }
    }

    pub(crate) fn plan(&mut self, target: &Target, planned: Planned) {
        if target.extent == Extent::Exact {
            self.disk().planned.insert(target.path.clone(), planned);
        }
    }

    /// Notes that the call has kept a copy of this file, so that overwriting it loses nothing.
    pub(crate) fn mark_saved(&mut self, target: &Target) {
        if self.evaluator.saved.len() < 64 {
            self.evaluator.saved.extend(target.local().map(PathBuf::from));
        }
    }
}

/// The environment of children.
impl Call<'_, '_> {
    pub(crate) fn variable(&mut self, name: &str) -> Value {
        self.evaluator.scalar(name, &self.state)
    }

    /// The value that the call itself has given to a variable.
    pub(crate) fn assigned(&self, name: &str) -> Option<Value> {
        self.state.variables.get(name)?.values.first().cloned()
    }

    /// What listing the environment would print.
    pub(crate) fn environment(&self) -> Value {
        let is_bare = self.state.options.own_environment && self.state.rarely_changed.site != Site::Remote;
        if !is_bare {
            return Value::secret(Secret::Environment);
        }
        let exported = self.state.variables.values().filter(|variable| variable.exported);
        Value::joined(exported.flat_map(|variable| variable.values.iter()), "").transformed()
    }

    pub(crate) fn set_variable(&mut self, name: &str, value: Value) {
        self.state.set(name, vec![value], self.evaluator.budget).exported = true;
    }

    pub(crate) fn clear_environment(&mut self) {
        self.state.variables = Rc::default();
        self.state.options.own_environment = true;
    }

    pub(crate) fn change_directory(&mut self, directory: &Value) {
        self.evaluator.set_cwd(directory, false, &mut self.state);
    }

    /// Does `work` with a directory, environment and input of its own.
    pub(crate) fn scoped<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let (state, io) = (State { captured: Rc::default(), ..self.state.clone() }, self.io.clone());
        let result = work(self);
        (self.state, self.io) = (State { captured: mem::take(&mut self.state.captured), ..state }, io);
        result
    }

    /// Moves to another machine or into a container, where `mounts` lead back to this one.
    pub(crate) fn switch_site(&mut self, site: Site, cwd: &str, mounts: Vec<(PathBuf, PathBuf)>) {
        self.clear_environment();
        self.state.cwd = Rc::new(cwd.into());
        self.state.rarely_changed = Rc::new(RarelyChangedState { site, mounts, ..RarelyChangedState::default() });
    }
}

/// Children.
impl Call<'_, '_> {
    /// Runs another program with this one's input and output.
    pub(crate) fn run(&mut self, command: &[Value]) {
        if command.is_empty() {
            return;
        }
        self.printed = true;
        let (state, io) = (self.state.clone(), &self.io);
        let ends = self.evaluator.nested(|evaluator| evaluator.dispatch(command, true, state, io));
        if let Some(end) = ends.into_iter().next() {
            self.state.captured = end.captured;
        }
    }

    /// What `work` prints.
    pub(crate) fn output_of(&mut self, work: impl FnOnce(&mut Self)) -> Value {
        let earlier =
            (mem::take(&mut self.state.captured), mem::replace(&mut self.io.stdout, Sink::Captured), self.printed);
        work(self);
        let output = mem::replace(&mut self.state.captured, earlier.0);
        (self.io.stdout, self.printed) = (earlier.1, earlier.2);
        Rc::unwrap_or_clone(output)
    }

    /// Runs `code` in a new shell. `arguments` start with `$0`, and `flags` are those of `set`.
    pub(crate) fn shell_with(&mut self, code: &Value, arguments: &[Value], flags: &str) {
        self.printed = true;
        let (evaluator, io) = (&mut *self.evaluator, &self.io);
        let parent = State { captured: mem::take(&mut self.state.captured), ..self.state.clone() };
        let after = evaluator.subshell(parent, io, |evaluator, mut state| {
            state.variables_mut(evaluator.budget).retain(|_, variable| variable.exported);
            state.options = ShellOptions { own_environment: state.options.own_environment, ..ShellOptions::default() };
            evaluator.set(&[format!("-{flags}").into()], &mut state, io);
            state.arguments = Rc::new(arguments.get(1..).unwrap_or_default().to_vec());
            state.rarely_changed_mut(evaluator.budget).script_name = arguments.first().cloned().map(Rc::new);
            let outer = (mem::take(&mut evaluator.in_condition), mem::take(&mut evaluator.running_functions));
            let ends = evaluator.run_code(code, state, io);
            (evaluator.in_condition, evaluator.running_functions) = outer;
            ends
        });
        self.state.captured = after.captured;
    }

    pub(crate) fn shell(&mut self, code: &Value) {
        self.shell_with(code, &[], "");
    }

    /// Joins `words` with spaces and gives them to a shell, as ssh and watch do.
    pub(crate) fn shell_words(&mut self, words: &[Value]) {
        self.shell(&Value::joined(words, " "));
    }

    /// Evaluates the file at `path` with `evaluate`, unless it is trusted.
    pub(crate) fn follow(&mut self, path: &Value, evaluate: impl FnOnce(&mut Call, &Value)) {
        let Some(script) = self.evaluator.load(&self.state, path, &self.io) else { return };
        self.follow_script(&script, evaluate);
    }

    /// The same for the input, which may come straight from a file.
    pub(crate) fn follow_input(&mut self, evaluate: impl FnOnce(&mut Call, &Value)) {
        let input = self.input();
        self.set_input(None);
        match input.origin.file.as_deref().filter(|_| input.text.len() == 1) {
            Some(path) => self.follow(&path.to_string_lossy().into_owned().into(), evaluate),
            None => evaluate(self, &input),
        }
    }

    fn follow_script(&mut self, script: &Script, evaluate: impl FnOnce(&mut Call, &Value)) {
        let mut output = Rc::default();
        let state = State { captured: Rc::default(), ..self.state.clone() };
        let is_trusted = self.evaluator.follow(script, |evaluator| {
            let mut call = Call::new(state, evaluator, self.name, self.args, self.io.clone());
            evaluate(&mut call, &script.code);
            output = call.finish();
            output.origin.secret.is_some()
        });
        self.printed = true;
        self.evaluator.emit(
            &mut self.state,
            &Sink::Captured,
            &if is_trusted { Value::unknown() } else { Rc::unwrap_or_clone(output) },
        );
    }

    /// Follows a program that is given by its path, if it is a script.
    pub(super) fn execute_file(&mut self, path: &Value, arguments: &[Value]) {
        let Some(script) = path.known().and_then(|_| self.evaluator.load(&self.state, path, &self.io)) else { return };
        let is_shell_script = Path::new(&path.text).extension().is_some_and(|extension| extension == "sh");
        let first_line = script.code.text.lines().next().unwrap_or_default();
        if first_line.contains(crate::value::UNKNOWN_MARK) && !is_shell_script {
            return;
        }
        let mut words = first_line
            .strip_prefix("#!")
            .unwrap_or("sh")
            .split_whitespace()
            .map(|word| word.rsplit('/').next().unwrap_or(word));
        let interpreter = words.find(|word| *word != "env" && !word.starts_with('-')).unwrap_or("sh").to_owned();
        let flags = words.next().and_then(|flags| flags.strip_prefix('-')).unwrap_or_default().to_owned();
        let arguments = [std::slice::from_ref(path), arguments].concat();
        self.follow_script(&script, |call, code| match code::Language::of(&interpreter) {
            Some(language) => code::evaluate(call, language, code, &arguments),
            None if interpreter.ends_with("sh") => call.shell_with(code, &arguments, &flags),
            None => {}
        });
    }
}
