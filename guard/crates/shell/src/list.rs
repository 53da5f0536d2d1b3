//! Joins commands and the operators between them into pipelines and statements.

use std::iter::Peekable;
use std::rc::Rc;
use std::vec::IntoIter;

use crate::error::{Parsed, SyntaxError};
use crate::syntax::{Command, Kind, Part, Pipeline, Redirect, RedirectKind, RunCondition, Script, Statement, Word};

pub(crate) enum Piece {
    Command(Command),
    /// Those of the compound command before.
    Redirects(Vec<Redirect>),
    /// `name()`, before its body.
    Function(String),
    /// `!` or `time`.
    Prefix {
        negates: bool,
    },
    Pipe {
        with_stderr: bool,
    },
    Then(RunCondition),
    End {
        background: bool,
    },
    Newline,
}

type Pieces = Peekable<IntoIter<Piece>>;

pub(crate) fn assemble(pieces: Vec<Piece>) -> Parsed<Script> {
    let pieces = &mut pieces.into_iter().peekable();
    let mut script = Script::default();
    while skip_newlines(pieces) {
        let mut statement = Statement { pipelines: vec![pipeline(pieces, RunCondition::Always)?], background: false };
        loop {
            match pieces.next() {
                Some(Piece::Then(runs)) => {
                    skip_newlines(pieces);
                    statement.pipelines.push(pipeline(pieces, runs)?);
                    continue;
                }
                Some(Piece::End { background }) => statement.background = background,
                Some(Piece::Newline) | None => {}
                Some(_) => return Err(SyntaxError("two commands have no operator between them")),
            }
            break;
        }
        script.0.push(statement);
    }
    Ok(script)
}

/// Whether anything is left.
fn skip_newlines(pieces: &mut Pieces) -> bool {
    while pieces.next_if(|piece| matches!(piece, Piece::Newline)).is_some() {}
    pieces.peek().is_some()
}

fn pipeline(pieces: &mut Pieces, runs: RunCondition) -> Parsed<Pipeline> {
    let mut pipeline = Pipeline { runs, negated: false, stages: Vec::new() };
    loop {
        while let Some(Piece::Prefix { negates }) = pieces.next_if(|piece| matches!(piece, Piece::Prefix { .. })) {
            pipeline.negated ^= negates;
            if matches!(pieces.peek(), None | Some(Piece::Newline | Piece::End { .. })) {
                return Ok(pipeline);
            }
        }
        let mut stage = command(pieces)?;
        let pipe = pieces.next_if(|piece| matches!(piece, Piece::Pipe { .. }));
        if let Some(Piece::Pipe { with_stderr: true }) = pipe {
            let stdout = Word(vec![Part::Bare("1".into())]);
            stage.redirects.push(Redirect { descriptor: 2, kind: RedirectKind::Duplicate(stdout) });
        }
        pipeline.stages.push(stage);
        if pipe.is_none() {
            return Ok(pipeline);
        }
        skip_newlines(pieces);
    }
}

fn command(pieces: &mut Pieces) -> Parsed<Command> {
    let function = pieces.next_if(|piece| matches!(piece, Piece::Function(_)));
    if function.is_some() {
        skip_newlines(pieces);
    }
    let Some(Piece::Command(mut command)) = pieces.next() else { return Err(SyntaxError("a command is missing")) };
    if let Some(Piece::Redirects(redirects)) = pieces.next_if(|piece| matches!(piece, Piece::Redirects(_))) {
        command.redirects = redirects;
    }
    Ok(match function {
        Some(Piece::Function(name)) => {
            let span = command.span.clone();
            Command { kind: Kind::Function { name, body: Rc::new(command) }, redirects: Vec::new(), span }
        }
        _ => command,
    })
}
