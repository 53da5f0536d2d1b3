//! The builtins that change the shell itself. Those that only print are among the programs.

use std::path::Path;
use std::rc::Rc;

use super::Evaluator;
use super::expand::separators;
use super::io::Io;
use super::state::{Flow, State, Status};
use crate::disk;
use crate::effect::Site;
use crate::options::Options;
use crate::value::{Secret, UNKNOWN_MARK, Value};

impl Evaluator<'_> {
    /// Gives the state back if `name` is no such builtin.
    pub(super) fn builtin(
        &mut self,
        name: &str,
        arguments: &[Value],
        mut state: State,
        io: &Io,
    ) -> Result<Vec<State>, State> {
        match name {
            "cd" | "pushd" | "popd" => return Ok(self.change_directory(name, arguments, state, io)),
            "test" => return Ok(self.test(arguments, false, state)),
            "[" => return Ok(self.test(arguments.split_last().map_or(arguments, |(_, rest)| rest), false, state)),
            "eval" => return Ok(self.run_code(&Value::joined(arguments, " "), state, io)),
            "source" | "." => return Ok(self.source_file(arguments, state, io)),
            "command" | "builtin" | "exec" => {
                let options = Options::leading(arguments, "-a");
                if options.has("-v -V") {
                    return Ok(self.dispatch(
                        &[&["which".into()], options.operands.as_slice()].concat(),
                        false,
                        state,
                        io,
                    ));
                }
                return Ok(self.nested(|this| this.dispatch(&options.operands, false, state, io)));
            }
            "exit" => state.flow = Flow::Exit,
            "return" if !self.running_functions.is_empty() || !self.running_scripts.is_empty() => {
                state.flow = Flow::Return;
                state.status = match arguments.first().and_then(Value::certain) {
                    Some("0") => Status::Success,
                    Some(_) => Status::Failure,
                    None => Status::Unknown,
                };
            }
            // Outside a loop these do nothing, and with a count they leave more than one, so they may also fall through.
            "break" | "continue" if !arguments.is_empty() || !self.in_loop => {}
            "break" => state.flow = Flow::Break,
            "continue" => state.flow = Flow::Continue,
            ":" | "true" | "false" | "wait" | "umask" | "ulimit" | "hash" | "return" => {}
            "set" => self.set(arguments, &mut state, io),
            "shopt" => {
                let options = Options::parse(arguments, "");
                let is_on = |name: &str, before| {
                    if options.operands.iter().any(|operand| operand.is(name)) { !options.has("-u") } else { before }
                };
                let glob = &mut state.options.glob;
                (glob.dotglob, glob.globstar) = (is_on("dotglob", glob.dotglob), is_on("globstar", glob.globstar));
            }
            "shift" => {
                let count = arguments.first().map_or(Some(1), |count| count.text.parse().ok());
                state.options.uncertain |= count.is_none();
                self.budget.spend(state.arguments.iter().map(|argument| 1 + argument.text.len() / 32).sum());
                if let Some(rest) = state.arguments.get(count.unwrap_or(1)..) {
                    state.arguments = Rc::new(rest.to_vec());
                }
            }
            "unset" => {
                let options = Options::parse(arguments, "");
                for name in &options.operands {
                    if options.has("-f") {
                        state.rarely_changed_mut(self.budget).functions.remove(name.text.as_str());
                    } else {
                        state.options.uncertain |= name.text.contains(['[', UNKNOWN_MARK]);
                        state.set(&name.text, Vec::new(), self.budget);
                    }
                }
            }
            "read" | "mapfile" | "readarray" => self.read_variables(name, arguments, &mut state, io),
            "getopts" => ["OPTARG", "OPTIND"]
                .into_iter()
                .chain(arguments.get(1).map(|name| name.text.as_str()))
                .for_each(|name| {
                    state.set(name, vec![Value::unknown()], self.budget);
                }),
            "let" => self.forget_assigned(&Value::joined(arguments, " ").text, &mut state),
            "printf"
                if let [option, variable, rest @ ..] = arguments
                    && option.is("-v") =>
            {
                let command = [&["printf".into()], rest].concat();
                let text = self.capture(&state, io, |this, state, io| vec![this.program(&command, state, io)]);
                state.set(&variable.text, vec![text], self.budget);
            }
            "trap" => {
                if let [code, _, ..] = Options::leading(arguments, "").operands.as_slice() {
                    let trap = (Rc::new(code.clone()), self.span.clone());
                    if !state.rarely_changed.traps.contains(&trap) {
                        state.rarely_changed_mut(self.budget).traps.push(trap);
                    }
                }
            }
            "alias" => {
                for (name, code) in arguments.iter().filter_map(|argument| argument.text.split_once('=')) {
                    let is_own = code.split(' ').next() == Some(name);
                    let definition = format!("{name}() {{ {}{code} \"$@\"\n}}", if is_own { "command " } else { "" });
                    let before = state.clone();
                    state = self.run_code(&definition.into(), state, io).pop().unwrap_or(before);
                }
            }
            _ => return Err(state),
        }
        Ok(vec![state])
    }

    fn change_directory(&mut self, builtin: &str, arguments: &[Value], mut state: State, io: &Io) -> Vec<State> {
        let options = Options::leading(arguments, "");
        let mut stayed = state.clone();
        let destination = match (builtin, options.operands.first()) {
            ("popd", _) | ("pushd", None) => match state.rarely_changed_mut(self.budget).directories.pop() {
                Some(directory) => Value::clone(&directory),
                None => return vec![state],
            },
            (_, None) => self.scalar("HOME", &state),
            (_, Some(operand)) if operand.is("-") => self.scalar("OLDPWD", &state),
            (_, Some(operand)) => operand.clone(),
        };
        let previous = Rc::clone(&state.cwd);
        if builtin == "pushd" {
            state.rarely_changed_mut(self.budget).directories.push(Rc::clone(&previous));
        }
        self.set_cwd(&destination, options.has("-P"), &mut state);
        state.set("OLDPWD", vec![Value::clone(&previous)], self.budget);
        if builtin != "cd" {
            self.emit(&mut state, &io.stdout, &Value::unknown());
        }
        let is_missing = state.rarely_changed.site == Site::Local
            && !self.may_have_created
            && state
                .cwd
                .known()
                .map(Path::new)
                .is_some_and(|path| state.known_to_exist(path) != Some(true) && !self.disk.is_directory(path));
        if is_missing && (self.in_condition || !state.options.errexit) {
            return vec![state.with_status(Status::Success), stayed.with_status(Status::Failure)];
        }
        // `cd ""` succeeds and goes nowhere.
        if destination.origin.unset.is_some() && destination.text.len() == 1 {
            stayed.options.uncertain = true;
            return vec![state, stayed];
        }
        vec![state]
    }

    pub(super) fn set_cwd(&mut self, destination: &Value, physically: bool, state: &mut State) {
        let base = if destination.text.starts_with(['/', UNKNOWN_MARK]) { None } else { Some(&*state.cwd) };
        let mut cwd = Value::joined(base.into_iter().chain([destination]), "/");
        self.budget.spend(cwd.text.len() / 8);
        if cwd.text.starts_with('/') {
            let path = Path::new(&cwd.text);
            let path = if physically && cwd.known().is_some() {
                self.disk.resolve(path, true)
            } else {
                disk::normalised(path)
            };
            cwd.text = path.to_string_lossy().into_owned();
        }
        (cwd.origin.glob, cwd.origin.secret, cwd.origin.unset) = Default::default();
        if state.variables.contains_key("PWD") {
            state.restore("PWD".into(), None, self.budget);
        }
        state.cwd = Rc::new(cwd);
    }

    pub(super) fn set(&mut self, arguments: &[Value], state: &mut State, io: &Io) {
        if arguments.is_empty() {
            return self.emit(state, &io.stdout, &Value::secret(Secret::Environment));
        }
        let mut rest = arguments;
        while let [flags, after @ ..] = rest
            && flags.text.starts_with(['-', '+'])
        {
            rest = after;
            if flags.is("-- -") {
                state.arguments = Rc::new(rest.to_vec());
                return;
            }
            let named =
                if flags.text.contains('o') { rest.split_off_first().map(|name| name.text.as_str()) } else { None };
            let options = &mut state.options;
            for (letter, name, option) in [
                ('e', "errexit", &mut options.errexit),
                ('u', "nounset", &mut options.nounset),
                ('x', "xtrace", &mut options.xtrace),
                ('a', "allexport", &mut options.allexport),
                ('f', "noglob", &mut options.noglob),
            ] {
                if flags.text.contains(letter) || named == Some(name) {
                    *option = flags.text.starts_with('-');
                }
            }
        }
        if !rest.is_empty() {
            state.arguments = Rc::new(rest.to_vec());
        }
    }

    fn read_variables(&mut self, builtin: &str, arguments: &[Value], state: &mut State, io: &Io) {
        let options = Options::parse(
            arguments,
            if builtin == "read" { "-a -d -i -n -N -p -t -u" } else { "-d -n -O -s -u -C -c" },
        );
        let mut input = if io.stdin.is_some() { self.input(io) } else { Value::unknown() };
        // How much has been read already is not tracked.
        input.origin.guessed = true;
        if !self.budget.spend(input.text.len() / 2) {
            return;
        }
        let names: Vec<&str> = options.operands.iter().map(|name| name.text.as_str()).collect();
        if builtin != "read" {
            let lines = input.text.lines().map(|line| input.with_text(line)).collect();
            state.set(names.first().unwrap_or(&"MAPFILE"), lines, self.budget);
            return;
        }
        let separators = separators(state);
        let is_separator = |c: char| separators.contains(c);
        let is_padding = |c: char| is_separator(c) && c.is_whitespace();
        let takes_all = options.value("-d").is_some() && input.origin.listing.is_none();
        let mut rest = if takes_all { &input.text } else { input.text.lines().next().unwrap_or_default() }
            .trim_matches(is_padding);
        if let Some(array) = options.value("-a") {
            let fields = rest.split(is_separator).filter(|field| !field.is_empty()).map(|field| input.with_text(field));
            state.set(&array.text, fields.collect(), self.budget);
        }
        let names = if names.is_empty() { vec!["REPLY"] } else { names };
        for (index, name) in names.iter().enumerate() {
            let is_last = index + 1 == names.len();
            let unsplit = (rest, if rest.contains(UNKNOWN_MARK) { "\0" } else { "" });
            let (field, after) = rest.split_once(is_separator).filter(|_| !is_last).unwrap_or(unsplit);
            let mut value = input.with_text(field);
            // In `IFS== read name value`, the first field is only a name.
            if !is_last && index == 0 && separators == "=" {
                value.origin.secret = None;
            }
            state.set(name, vec![value], self.budget);
            rest = after.trim_start_matches(is_padding);
        }
    }
}
