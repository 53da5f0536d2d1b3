//! Our own syntax tree: what the evaluator needs of Bash, and no more.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use super::is_name;

#[derive(Debug, Default)]
pub(crate) struct Script(pub(crate) Vec<Statement>);

/// Pipelines joined by `&&` and `||`.
#[derive(Debug)]
pub(crate) struct Statement {
    pub(crate) pipelines: Vec<Pipeline>,
    pub(crate) background: bool,
}

#[derive(Debug)]
pub(crate) struct Pipeline {
    pub(crate) runs: RunCondition,
    pub(crate) negated: bool,
    pub(crate) stages: Vec<Command>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum RunCondition {
    Always,
    OnSuccess,
    OnFailure,
}

#[derive(Debug)]
pub(crate) struct Command {
    pub(crate) kind: Kind,
    pub(crate) redirects: Vec<Redirect>,
    pub(crate) span: Range<usize>,
}

#[derive(Debug)]
pub(crate) enum Kind {
    Simple {
        assignments: Vec<Assignment>,
        words: Vec<Word>,
    },
    Group(Script),
    Subshell(Script),
    If {
        branches: Vec<(Script, Script)>,
        otherwise: Script,
    },
    While {
        until: bool,
        condition: Script,
        body: Script,
    },
    /// Without items, it loops over the positional parameters.
    For {
        variable: String,
        items: Option<Vec<Word>>,
        body: Script,
    },
    Case {
        subject: Word,
        arms: Vec<Arm>,
    },
    Function {
        name: String,
        body: Rc<Command>,
    },
    /// `[[ ... ]]`, with its operators as words.
    Test(Vec<Word>),
    Arithmetic(Word),
}

#[derive(Debug)]
pub(crate) struct Arm {
    pub(crate) patterns: Vec<Word>,
    pub(crate) body: Script,
    pub(crate) falls_through: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Assignment {
    pub(crate) name: String,
    pub(crate) index: Option<Word>,
    pub(crate) append: bool,
    pub(crate) value: Word,
}

#[derive(Debug)]
pub(crate) struct Redirect {
    pub(crate) descriptor: u32,
    pub(crate) kind: RedirectKind,
}

#[derive(Debug)]
pub(crate) enum RedirectKind {
    Read(Word),
    Write {
        target: Word,
        append: bool,
        with_stderr: bool,
    },
    /// `>&word` or `<&word`.
    Duplicate(Word),
    HereString(Word),
    /// The body is read after the command that opens it.
    Heredoc(Rc<OnceCell<Word>>),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Word(pub(crate) Vec<Part>);

#[derive(Clone, Debug)]
pub(crate) enum Part {
    /// Text in which braces, tildes and wildcards are live.
    Bare(String),
    Quoted(String),
    Parameter {
        parameter: Rc<Parameter>,
        quoted: bool,
    },
    Command {
        script: Rc<Script>,
        quoted: bool,
    },
    /// `<(...)`, or `>(...)` if it takes input.
    Process {
        script: Rc<Script>,
        takes_input: bool,
    },
    Arithmetic(Word),
    Array(Vec<Word>),
    /// Code that Bash only parses when it gets there, and that did not parse.
    Broken(String),
}

#[derive(Debug)]
pub(crate) struct Parameter {
    pub(crate) name: String,
    pub(crate) length: bool,
    pub(crate) indirect: bool,
    pub(crate) index: Option<Word>,
    /// As written, such as `:-` or `%%`. Empty for none, and `~` for one that Bash does not have.
    pub(crate) operator: &'static str,
    pub(crate) operand: Word,
    pub(crate) replacement: Word,
}

impl Word {
    /// The text of a word with no quoting and no expansion.
    pub(crate) fn bare(&self) -> Option<&str> {
        match self.0.as_slice() {
            [Part::Bare(text)] => Some(text),
            _ => None,
        }
    }

    pub(crate) fn push_text(&mut self, text: &str, quoted: bool) {
        match (self.0.last_mut(), quoted) {
            (Some(Part::Bare(last)), false) | (Some(Part::Quoted(last)), true) => last.push_str(text),
            (_, false) => self.0.push(Part::Bare(text.into())),
            (_, true) => self.0.push(Part::Quoted(text.into())),
        }
    }

    /// Reads the word as `name=value` or `name+=value`.
    pub(crate) fn as_assignment(&self) -> Option<Assignment> {
        let (Part::Bare(first), rest) = self.0.split_first()? else { return None };
        let (target, start) = first.split_once('=')?;
        let name = target.strip_suffix('+').unwrap_or(target);
        is_name(name).then(|| {
            let start = (!start.is_empty()).then(|| Part::Bare(start.into()));
            let value = Word(start.into_iter().chain(rest.iter().cloned()).collect());
            Assignment { name: name.into(), index: None, append: name.len() < target.len(), value }
        })
    }
}
