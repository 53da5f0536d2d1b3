//! Where a command's input comes from and where its output goes.

use std::path::Path;
use std::rc::Rc;

use palisade_policies::guard::RuleId;

use super::Evaluator;
use super::state::State;
use crate::effect::{Effect, Route, Target, WriteMode};
use crate::shell::syntax::{Part, Redirect, RedirectKind, Script, Word};
use crate::value::Value;

#[derive(Clone, Debug, Default)]
pub(super) struct Io {
    pub(super) stdin: Option<Rc<Value>>,
    pub(super) stdout: Sink,
    pub(super) stderr: Sink,
}

#[derive(Clone, Debug, Default)]
pub(super) enum Sink {
    /// The agent reads it.
    #[default]
    Shown,
    Discarded,
    Captured,
    Network,
    File(Rc<Target>),
    /// `>(...)`
    Process(Rc<Script>),
}

impl Evaluator<'_> {
    pub(super) fn emit(&mut self, state: &mut State, sink: &Sink, output: &Value) {
        if !self.budget.spend_bytes(output.text.len()) {
            return;
        }
        match sink {
            Sink::Shown => self.reveal(output, Route::Printed),
            Sink::Network => self.reveal(output, Route::Uploaded),
            Sink::Discarded => {}
            Sink::Captured => {
                if Rc::strong_count(&state.captured) > 1 {
                    self.budget.spend_bytes(state.captured.text.len());
                }
                Rc::make_mut(&mut state.captured).push(output);
            }
            Sink::File(target) => self.store(target, output),
            Sink::Process(script) => {
                let io = Io { stdin: Some(Rc::new(output.clone())), ..Io::default() };
                self.subshell(state.clone(), &io, |this, state| this.script(script, vec![state], &io));
            }
        }
    }

    pub(super) fn reveal(&mut self, content: &Value, route: Route) {
        if let Some(secret) = content.origin.secret.clone() {
            self.record(Effect::Reveal { secret, route });
        }
    }

    pub(super) fn redirected(&mut self, redirects: &[Redirect], state: &mut State, outer: &Io) -> Io {
        let mut io = outer.clone();
        for Redirect { descriptor, kind } in redirects {
            let mut input = match kind {
                RedirectKind::Heredoc(body) => {
                    body.get().map(|body| self.expand_text(body, state, outer)).unwrap_or_default()
                }
                RedirectKind::HereString(word) => self.expand_text(word, state, outer).line(),
                RedirectKind::Read(word) => {
                    let paths = self.expand_words(std::slice::from_ref(word), state, outer);
                    Value::joined(&paths.iter().map(|path| self.read(state, path, &io)).collect::<Vec<_>>(), "")
                }
                RedirectKind::Write { target, append, with_stderr } => {
                    let sink = self.open(target, *append, state, &io);
                    io.point(*descriptor, sink, *with_stderr);
                    continue;
                }
                RedirectKind::Duplicate(word) => {
                    match word.bare() {
                        Some("1") => io.point(*descriptor, io.stdout.clone(), false),
                        Some("2") => io.point(*descriptor, io.stderr.clone(), false),
                        Some("-") => io.point(*descriptor, Sink::Discarded, false),
                        Some(number) if number.trim_end_matches('-').parse::<u32>().is_ok() => {
                            io.point(*descriptor, Sink::Shown, false)
                        }
                        _ if *descriptor == 1 => {
                            let sink = self.open(word, false, state, &io);
                            io.point(1, sink, true);
                        }
                        _ => drop(self.expand_text(word, state, outer)),
                    }
                    continue;
                }
            };
            // Other descriptors are not told apart from standard input, so they add to it.
            if let Some(stdin) = io.stdin.as_ref().filter(|_| *descriptor != 0) {
                self.budget.spend_bytes(stdin.text.len());
                input.push(stdin);
            }
            io.stdin = Some(Rc::new(input));
        }
        io
    }

    fn open(&mut self, word: &Word, append: bool, state: &mut State, io: &Io) -> Sink {
        if let [Part::Process { script, .. }] = word.0.as_slice() {
            let sink = Sink::Process(Rc::clone(script));
            self.emit(state, &sink, &Value::default());
            return sink;
        }
        let mode = if append { WriteMode::Append } else { WriteMode::Replace };
        let paths = self.expand_words(std::slice::from_ref(word), state, io);
        paths.iter().fold(Sink::Discarded, |_, path| self.sink(state, path, mode, io))
    }

    /// Opens `path` for writing.
    pub(super) fn sink(&mut self, state: &State, path: &Value, mode: WriteMode, io: &Io) -> Sink {
        match path.text.as_str() {
            "/dev/null" | "/dev/zero" => Sink::Discarded,
            "/dev/stdout" | "/dev/fd/1" | "/proc/self/fd/1" => io.stdout.clone(),
            "/dev/stderr" | "/dev/fd/2" | "/proc/self/fd/2" => io.stderr.clone(),
            "/dev/tty" => Sink::Shown,
            text if self.is_socket(text) => Sink::Network,
            text if Path::new(text).starts_with("/dev/fd") => Sink::Shown,
            _ => {
                let target = self.target(state, path, true);
                self.begin_write(target.clone(), mode);
                Sink::File(Rc::new(target))
            }
        }
    }

    pub(super) fn is_socket(&mut self, path: &str) -> bool {
        let is_socket = path.starts_with("/dev/tcp/") || path.starts_with("/dev/udp/");
        if is_socket {
            self.hazard(RuleId::RawSocket, format!("opens {}", crate::value::for_display(path)));
        }
        is_socket
    }
}

impl Io {
    fn point(&mut self, descriptor: u32, sink: Sink, with_stderr: bool) {
        if descriptor == 2 || with_stderr {
            self.stderr = sink.clone();
        }
        if descriptor == 1 {
            self.stdout = sink;
        }
    }
}
