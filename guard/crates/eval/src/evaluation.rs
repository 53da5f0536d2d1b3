//! The way into the evaluator.

use std::rc::Rc;

use palisade_effects::disk::Disk;
use palisade_effects::effect::RecordedEffect;
use palisade_effects::value::Value;
use palisade_shell::bytes::path_to_text;
use palisade_shell::limits::Budget;
use palisade_shell::syntax::{Command, Script, Word};

use crate::call::Call;
use crate::evaluator::{Evaluator, Interpreter};
use crate::io::Io;
use crate::program::{self, Programs};
use crate::state::State;
use crate::{code, command, control, expand};

/// The Bash interpreter, with the programs that it knows.
pub struct Bash {
    pub programs: Programs,
}

impl Interpreter for Bash {
    fn run_script(&self, evaluator: &mut Evaluator, script: &Script, states: Vec<State>, io: &Io) -> Vec<State> {
        control::run_script(evaluator, script, states, io)
    }

    fn run_command(&self, evaluator: &mut Evaluator, command: &Command, state: State, io: &Io) -> Vec<State> {
        control::run_command(evaluator, command, state, io)
    }

    fn dispatch(
        &self,
        evaluator: &mut Evaluator,
        words: &[Value],
        with_functions: bool,
        state: State,
        io: &Io,
    ) -> Vec<State> {
        command::dispatch(evaluator, words, with_functions, state, io)
    }

    fn run_program(&self, evaluator: &mut Evaluator, words: &[Value], state: State, io: &Io) -> State {
        program::run(evaluator, self.programs, words, state, io)
    }

    fn expand_text(&self, evaluator: &mut Evaluator, word: &Word, state: &mut State, io: &Io) -> Value {
        expand::expand_text(evaluator, word, state, io)
    }

    fn expand_pattern(&self, evaluator: &mut Evaluator, word: &Word, state: &mut State, io: &Io) -> Value {
        expand::expand_pattern(evaluator, word, state, io)
    }
}

/// Collects the effects of one tool call.
pub struct Evaluation<'a>(Evaluator<'a>);

impl<'a> Evaluation<'a> {
    /// With `records_programs`, every program that runs is an effect too.
    pub fn new(bash: &'a Bash, disk: Disk<'a>, records_programs: bool) -> Self {
        Self(Evaluator::new(bash, disk, records_programs))
    }

    pub fn budget(&self) -> &'a Budget {
        self.0.budget
    }

    /// Evaluates the text of a shell tool's call.
    pub fn shell_command(&mut self, text: &str) {
        self.0.location.span = 0..text.len();
        let (state, io) = (self.first_state(), Io::default());
        let ends = code::run_text(&mut self.0, text, state, &io);
        code::leave_shell(&mut self.0, ends, &io);
    }

    /// Evaluates a tool that is not a shell, as if it were a program.
    pub fn tool(&mut self, act: impl FnOnce(&mut Call)) {
        self.0.location.in_nested_source = true;
        act(&mut Call::new(self.first_state(), &mut self.0, "", &[], Io::default()));
    }

    /// The effects in order, and the disk as they leave it.
    pub fn finish(self) -> (Vec<RecordedEffect>, Disk<'a>) {
        (self.0.effects, self.0.disk)
    }

    fn first_state(&self) -> State {
        State { cwd: Rc::new(path_to_text(&self.0.context.cwd).into()), ..State::default() }
    }
}
