//! Simple commands: assignments, then a function, a builtin or a program.

use std::mem;
use std::rc::Rc;

use palisade_policies::guard::RuleId;
use palisade_policies::secrets::is_secret_variable;

use super::io::Io;
use super::state::{Flow, State, Status};
use super::{Call, Evaluator};
use crate::effect::Effect;
use crate::programs;
use crate::shell::syntax::{Assignment, Part, Redirect, RedirectKind, Word};
use crate::value::{Secret, UNKNOWN_MARK, Value, for_display, is_one_of};

/// Programs that create no directory which the guard does not hear of.
const CREATE_NO_DIRECTORY: &str =
    "ls cat echo printf pwd grep rg head tail wc sort mkdir mktemp rm touch date sleep which find dirname basename";

impl Evaluator<'_> {
    pub(super) fn simple_command(
        &mut self,
        assignments: &[Assignment],
        words: &[Word],
        redirects: &[Redirect],
        mut state: State,
        io: &Io,
    ) -> Vec<State> {
        state.status = Status::Unknown;
        if let Some((first, rest)) = words.split_first()
            && let Some(name) = first.bare().filter(|name| is_one_of(name, "export declare typeset local readonly"))
        {
            let io = &self.redirected(redirects, &mut state, io);
            assignments.iter().for_each(|assignment| self.assign(assignment, &mut state, io));
            self.declare(name, rest, &mut state, io);
            return vec![state];
        }
        let arguments = self.expand_words(words, &mut state, io);
        let inner = &self.redirected(redirects, &mut state, io);
        if arguments.is_empty() {
            assignments.iter().for_each(|assignment| self.assign(assignment, &mut state, io));
            // `$(<file)`
            if let ([], [Redirect { kind: RedirectKind::Read(_), .. }]) = (assignments, redirects) {
                self.emit(&mut state, &inner.stdout, &self.input(inner));
            }
            return vec![state];
        }
        let mut hidden = Vec::new();
        for assignment in assignments {
            hidden.push((Rc::from(assignment.name.as_str()), state.variables.get(assignment.name.as_str()).cloned()));
            self.assign(assignment, &mut state, io);
            self.export(&assignment.name, &mut state);
        }
        if state.options.xtrace && !arguments[0].is("[ test") {
            arguments
                .iter()
                .filter(|argument| argument.origin.secret.is_some())
                .for_each(|argument| self.emit(&mut state, &io.stderr, argument));
        }
        let mut ends = self.dispatch(&arguments, true, state, inner);
        for end in &mut ends {
            hidden.iter().rev().for_each(|(name, earlier)| end.restore(Rc::clone(name), earlier.clone(), self.budget));
        }
        ends
    }

    pub(super) fn dispatch(&mut self, arguments: &[Value], with_functions: bool, state: State, io: &Io) -> Vec<State> {
        let Some((name, rest)) = arguments.split_first() else { return vec![state] };
        if with_functions && state.rarely_changed.functions.contains_key(name.text.as_str()) {
            return self.call_function(&name.text, rest, state, io);
        }
        match self.builtin(&name.text, rest, state, io) {
            Ok(ends) => ends,
            Err(state) => vec![self.program(arguments, state, io)],
        }
    }

    fn call_function(&mut self, name: &str, arguments: &[Value], mut state: State, io: &Io) -> Vec<State> {
        let Some((name, function)) =
            state.rarely_changed.functions.get_key_value(name).map(|(name, function)| (name.clone(), function.clone()))
        else {
            return vec![state];
        };
        // A second pass shows what recursion does to the arguments; more would only repeat it.
        if self.running_functions.iter().filter(|running| **running == name).count() > 1 {
            state.options.uncertain = true;
            return vec![state];
        }
        state.options.uncertain |= self.running_functions.contains(&name);
        let outer_arguments = mem::replace(&mut state.arguments, Rc::new(arguments.to_vec()));
        let outer_locals = state.rarely_changed.shadowed.len();
        let in_nested_source = self.in_nested_source;
        self.in_nested_source |= function.from_nested_source;
        self.running_functions.push(name);
        let in_loop = mem::take(&mut self.in_loop);
        let mut ends = self.command(&function.body, state, io);
        self.in_loop = in_loop;
        self.running_functions.pop();
        self.in_nested_source = in_nested_source;
        for end in &mut ends {
            end.arguments = Rc::clone(&outer_arguments);
            if end.flow != Flow::Exit {
                end.flow = Flow::Normal;
            }
            if end.rarely_changed.shadowed.len() > outer_locals {
                for (name, earlier) in
                    end.rarely_changed_mut(self.budget).shadowed.split_off(outer_locals).into_iter().rev()
                {
                    end.restore(name, earlier, self.budget);
                }
            }
        }
        ends
    }

    /// Runs a program, which can change nothing in the shell but its output.
    pub(super) fn program(&mut self, arguments: &[Value], mut state: State, io: &Io) -> State {
        let Some((path, rest)) = arguments.split_first() else { return state };
        // A program's description may look through its options once for each operand.
        let options =
            rest.iter().filter(|word| word.text.starts_with('-')).map(|word| word.text.len().min(32)).sum::<usize>();
        if !self.budget.spend(arguments.iter().map(|argument| 6 + options / 16 + argument.text.len() / 16).sum()) {
            return state;
        }
        // Names are folded because the usual file systems of macOS and Windows fold them.
        let name = path.file_name().to_ascii_lowercase();
        let name = name.strip_suffix(".exe").unwrap_or(&name);
        let custom = &self.context.settings.custom;
        if self.records_programs || custom.iter().any(|rule| rule.program.as_str().eq_ignore_ascii_case(name)) {
            let arguments = rest.iter().map(|argument| argument.text.clone()).collect();
            self.record(Effect::Run { program: name.into(), arguments });
        }
        if name.contains(UNKNOWN_MARK) {
            self.computed(path, rest);
        }
        let captured = mem::take(&mut state.captured);
        let mut call = Call::new(State { captured, ..state.clone() }, self, name, rest, io.clone());
        if path.text.contains('/') {
            call.execute_file(path, rest);
        }
        programs::run(&mut call);
        state.captured = call.finish();
        self.may_have_created |= !is_one_of(name, CREATE_NO_DIRECTORY);
        state
    }

    fn computed(&mut self, program: &Value, arguments: &[Value]) {
        if program.origin.downloaded_or_decoded {
            self.hazard(RuleId::DownloadRun, "runs downloaded or decoded text as a command");
        } else if program.origin.overflowed
            || arguments.iter().any(|argument| argument.is("-rf -fr -Rf -fR --no-preserve-root --hard"))
        {
            self.hazard(RuleId::ShellUnclear, "runs a computed command that looks destructive");
        } else {
            self.hazard(RuleId::ShellComputed, format!("runs a computed command ({})", for_display(&program.text)));
        }
    }

    pub(super) fn assign(&mut self, assignment: &Assignment, state: &mut State, io: &Io) {
        let name = assignment.name.as_str();
        let index = assignment.index.as_ref().map(|index| self.expand_text(index, state, io));
        let keeps = assignment.append || index.is_some();
        let is_array = matches!(assignment.value.0.as_slice(), [Part::Array(_)]);
        let is_new_array = (is_array || index.is_some()) && !state.variables.contains_key(name);
        let mut values = if keeps && !is_new_array { self.lookup(name, state).to_vec() } else { Vec::new() };
        let mut keys = Vec::new();
        if let [Part::Array(members)] = assignment.value.0.as_slice() {
            for mut member in self.expand_words(members, state, io) {
                if let Some((key, value)) = member.text.strip_prefix('[').and_then(|keyed| keyed.split_once("]=")) {
                    keys.push(Value::from(key));
                    let home =
                        value.strip_prefix("~/").map(|rest| format!("{}/{rest}", self.scalar("HOME", state).text));
                    (member.text, member.origin.guessed) = (home.unwrap_or(value.into()), true);
                }
                values.push(member);
            }
        } else {
            let mut value = self.expand_text(&assignment.value, state, io);
            let is_fetched = assignment.value.0.iter().any(|part| matches!(part, Part::Command { .. }))
                && value.text == UNKNOWN_MARK.to_string();
            if is_fetched
                && value.origin.secret.is_none()
                && !name.contains(char::is_lowercase)
                && is_secret_variable(name)
            {
                value.origin.secret = Some(Rc::new(Secret::Variable(name.into())));
            }
            let at = index.map_or(Some(0), |index| index.text.trim_matches(['[', ']']).parse::<usize>().ok());
            value.origin.guessed |= at.is_none_or(|at| at > values.len());
            match at.and_then(|at| values.get_mut(at)) {
                Some(earlier) if assignment.append => earlier.push(&value),
                Some(earlier) => *earlier = value,
                None => values.push(value),
            }
        }
        if is_array || assignment.index.is_some() {
            let is_whole = !keeps && keys.iter().all(|key| key.known().is_some());
            state.set(&super::parameter::keys_of(name), if is_whole { keys } else { Vec::new() }, self.budget);
        }
        if name == "PWD" {
            state.options.uncertain = true;
        }
        state.set(name, values, self.budget).exported |= name == "HOME" || self.context.environment.get(name).is_some();
    }

    pub(super) fn export(&mut self, name: &str, state: &mut State) {
        if let Some(variable) = state.variables_mut(self.budget).get_mut(name) {
            variable.exported = true;
        }
    }

    /// `export`, `declare` and their kin, whose arguments may be assignments.
    fn declare(&mut self, builtin: &str, words: &[Word], state: &mut State, io: &Io) {
        let (mut flags, mut named) = (String::new(), false);
        for word in words {
            let assignments = match word.as_assignment() {
                Some(assignment) => vec![(assignment.name.clone(), Some(assignment), None)],
                None => self
                    .expand_words(std::slice::from_ref(word), state, io)
                    .into_iter()
                    .map(|argument| match argument.text.split_once('=') {
                        Some((name, value)) => (name.to_owned(), None, Some(argument.with_text(value))),
                        None => (argument.text, None, None),
                    })
                    .collect(),
            };
            for (name, assignment, value) in assignments {
                if name.starts_with(['-', '+']) {
                    flags.push_str(&name);
                    continue;
                }
                named = true;
                state.options.uncertain |= name.contains(UNKNOWN_MARK) || flags.contains(['n', 'i', 'l', 'u']);
                if flags.contains('p') {
                    let value = self.scalar(&name, state).transformed();
                    self.emit(state, &io.stdout, &value);
                    continue;
                }
                let is_local = !self.running_functions.is_empty()
                    && is_one_of(builtin, "local declare typeset")
                    && !flags.contains('g');
                if is_local {
                    let earlier = state.variables.get(name.as_str()).cloned();
                    state.rarely_changed_mut(self.budget).shadowed.push((name.as_str().into(), earlier));
                }
                match (assignment, value) {
                    (Some(assignment), _) => self.assign(&assignment, state, io),
                    (_, Some(value)) => _ = state.set(&name, vec![value], self.budget),
                    _ if is_local => _ = state.set(&name, Vec::new(), self.budget),
                    _ => {}
                }
                if builtin == "export" || flags.contains('x') {
                    self.export(&name, state);
                }
            }
        }
        let is_listing = words.iter().all(|word| word.bare().is_some());
        if !named && is_listing && !flags.contains(['f', 'F']) && builtin != "local" {
            self.emit(state, &io.stdout, &Value::secret(Secret::Environment));
        }
    }
}
