//! Our own syntax tree: what the evaluator needs of Bash, and no more.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use crate::text::is_name;

#[derive(Debug, Default)]
pub struct Script(pub Vec<Statement>);

/// Pipelines joined by `&&` and `||`.
#[derive(Debug)]
pub struct Statement {
    pub pipelines: Vec<Pipeline>,
    pub background: bool,
}

#[derive(Debug)]
pub struct Pipeline {
    pub runs: RunCondition,
    pub negated: bool,
    pub stages: Vec<Command>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum RunCondition {
    Always,
    OnSuccess,
    OnFailure,
}

#[derive(Debug)]
pub struct Command {
    pub kind: Kind,
    pub redirects: Vec<Redirect>,
    pub span: Range<usize>,
}

#[derive(Debug)]
pub enum Kind {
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
pub struct Arm {
    pub patterns: Vec<Word>,
    pub body: Script,
    pub falls_through: bool,
}

#[derive(Clone, Debug)]
pub struct Assignment {
    pub name: String,
    pub index: Option<Word>,
    pub append: bool,
    pub value: Word,
}

#[derive(Debug)]
pub struct Redirect {
    pub descriptor: u32,
    pub kind: RedirectKind,
}

#[derive(Debug)]
pub enum RedirectKind {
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
pub struct Word(pub Vec<Part>);

#[derive(Clone, Debug)]
pub enum Part {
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
pub struct Parameter {
    pub name: String,
    pub length: bool,
    pub indirect: bool,
    pub index: Option<Word>,
    /// As written, such as `:-` or `%%`. Empty for none, and `~` for one that Bash does not have.
    pub operator: &'static str,
    pub operand: Word,
    pub replacement: Word,
}

impl Word {
    /// The text of a word with no quoting and no expansion.
    pub fn bare(&self) -> Option<&str> {
        match self.0.as_slice() {
            [Part::Bare(text)] => Some(text),
            _ => None,
        }
    }

    pub fn push_text(&mut self, text: &str, quoted: bool) {
        match (self.0.last_mut(), quoted) {
            (Some(Part::Bare(last)), false) | (Some(Part::Quoted(last)), true) => last.push_str(text),
            (_, false) => self.0.push(Part::Bare(text.into())),
            (_, true) => self.0.push(Part::Quoted(text.into())),
        }
    }

    /// Reads the word as `name=value` or `name+=value`.
    pub fn as_assignment(&self) -> Option<Assignment> {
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
