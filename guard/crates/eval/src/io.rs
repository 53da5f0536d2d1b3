//! Where a command's input comes from and where its output goes.

use std::rc::Rc;

use palisade_effects::effect::Target;
use palisade_effects::value::Value;
use palisade_shell::syntax::Script;

#[derive(Clone, Debug, Default)]
pub(crate) struct Io {
    pub(crate) stdin: Option<Rc<Value>>,
    pub(crate) stdout: Sink,
    pub(crate) stderr: Sink,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Sink {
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

impl Io {
    pub(crate) fn point(&mut self, descriptor: u32, sink: Sink, with_stderr: bool) {
        if descriptor == 2 || with_stderr {
            self.stderr = sink.clone();
        }
        if descriptor == 1 {
            self.stdout = sink;
        }
    }
}
