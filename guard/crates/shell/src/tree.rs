//! The only module that uses tree-sitter. It parses the skeleton of a list, and lowers the tree to our syntax.
//!
//! In the skeleton each run of simple commands is the one letter `c`. So the C scanner sees a few ASCII tokens and
//! never the agent's text, which is what keeps its crash and its quadratic cases out of reach.

use std::iter::{Peekable, Zip};
use std::ops::ControlFlow;
use std::vec::IntoIter;

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use crate::error::{OVER_LIMIT, Parsed, SyntaxError};
use crate::limits::{self, Budget, cost};
use crate::list::{self, Piece};
use crate::syntax::{Arm, Command, Kind, Script};
use crate::token::Token;

const MISMATCH: SyntaxError = SyntaxError("its compound commands are not properly nested");

pub(crate) fn lower(tokens: Vec<Token>, depth: usize, budget: &Budget) -> Parsed<Script> {
    if !budget.spend((tokens.len() + 2) * cost::KEYWORD) {
        return Err(OVER_LIMIT);
    }
    let (skeleton, offsets) = skeleton(&tokens);
    let tree = parse(&skeleton).ok_or(MISMATCH)?;
    let mut lowering = Lowering { tokens: offsets.into_iter().zip(tokens).peekable(), depth, budget };
    let script = lowering.list(&mut children(tree.root_node()))?;
    // The audit's last step: the tree has accounted for every token.
    if lowering.tokens.next().is_some() { Err(MISMATCH) } else { Ok(script) }
}

fn skeleton(tokens: &[Token]) -> (String, Vec<usize>) {
    let mut text = String::new();
    let mut offsets = Vec::with_capacity(tokens.len());
    for token in tokens {
        offsets.push(text.len());
        text.push_str(match token {
            Token::Run(_) => "c",
            Token::Keyword(word, _) => word,
            Token::For(..) => "for x",
            Token::Case(..) => "case x in",
            Token::Patterns(_) => "p)",
            Token::ArmEnd { .. } => ";;",
        });
        let ends_statement =
            matches!(token, Token::Run(_) | Token::For(..) | Token::Keyword("fi" | "done" | "esac" | "}" | ")", _));
        text.push_str(if ends_statement { " ; " } else { " " });
    }
    (text, offsets)
}

fn parse(skeleton: &str) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    // Error recovery is the slow path, and its result would be thrown away.
    let mut progress =
        |state: &ParseState| if state.has_error() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    let mut read = |offset: usize, _| skeleton.as_bytes().get(offset..).unwrap_or_default();
    let tree =
        parser.parse_with_options(&mut read, None, Some(ParseOptions::new().progress_callback(&mut progress)))?;
    (!tree.root_node().has_error()).then_some(tree)
}

type Nodes<'t> = Peekable<IntoIter<Node<'t>>>;

/// The children of a node, with those of its clauses in line and without the separators.
fn children(node: Node) -> Nodes {
    let mut nodes = Vec::new();
    for child in node.children(&mut node.walk()) {
        match child.kind() {
            ";" => {}
            "elif_clause" | "else_clause" | "do_group" => nodes.extend(children(child)),
            _ => nodes.push(child),
        }
    }
    nodes.into_iter().peekable()
}

struct Lowering<'a> {
    tokens: Peekable<Zip<IntoIter<usize>, IntoIter<Token>>>,
    depth: usize,
    budget: &'a Budget,
}

impl Lowering<'_> {
    /// The audit: the next node must stand exactly where the next token does.
    fn take(&mut self, node: Option<Node>) -> Parsed<Token> {
        let start = node.ok_or(MISMATCH)?.start_byte();
        self.tokens.next_if(|(offset, _)| *offset == start).map(|(_, token)| token).ok_or(MISMATCH)
    }

    fn keyword(&mut self, nodes: &mut Nodes) -> Parsed<(&'static str, usize)> {
        match self.take(nodes.next())? {
            Token::Keyword(word, span) => Ok((word, span.end)),
            _ => Err(MISMATCH),
        }
    }

    /// Lowers statements up to the next reserved word.
    fn list(&mut self, nodes: &mut Nodes) -> Parsed<Script> {
        let mut pieces = Vec::new();
        while let Some(node) = nodes.next_if(Node::is_named) {
            if node.kind() != "command" {
                pieces.push(Piece::Command(self.nested(node)?));
            } else if let Token::Run(mut run) = self.take(Some(node))? {
                pieces.append(&mut run);
            } else {
                return Err(MISMATCH);
            }
        }
        list::assemble(pieces)
    }

    /// A list that may not be empty, with the reserved word that ends it and where that ends.
    fn body(&mut self, nodes: &mut Nodes) -> Parsed<(Script, &'static str, usize)> {
        let script = self.list(nodes)?;
        if script.0.is_empty() {
            return Err(SyntaxError("a compound command is empty"));
        }
        let (word, end) = self.keyword(nodes)?;
        Ok((script, word, end))
    }

    fn nested(&mut self, node: Node) -> Parsed<Command> {
        if self.depth >= limits::NESTING {
            self.budget.exhaust();
            return Err(OVER_LIMIT);
        }
        self.depth += 1;
        let command = self.compound(&mut children(node));
        self.depth -= 1;
        command
    }

    fn compound(&mut self, nodes: &mut Nodes) -> Parsed<Command> {
        let (kind, span) = match self.take(nodes.next())? {
            Token::Keyword(bracket @ ("{" | "("), opener) => {
                let (body, _, end) = self.body(nodes)?;
                (if bracket == "{" { Kind::Group(body) } else { Kind::Subshell(body) }, opener.start..end)
            }
            Token::Keyword("if", opener) => {
                let (kind, end) = self.conditional(nodes)?;
                (kind, opener.start..end)
            }
            Token::Keyword(word @ ("while" | "until"), opener) => {
                let (condition, ..) = self.body(nodes)?;
                let (body, _, end) = self.body(nodes)?;
                (Kind::While { until: word == "until", condition, body }, opener.start..end)
            }
            Token::For(variable, items, start) => {
                nodes.next_if(|node| node.kind() == "variable_name");
                self.keyword(nodes)?;
                let (body, _, end) = self.body(nodes)?;
                (Kind::For { variable, items, body }, start..end)
            }
            Token::Case(subject, start) => {
                nodes.find(|node| node.kind() == "in");
                let mut arms = Vec::new();
                while let Some(item) = nodes.next_if(Node::is_named) {
                    arms.push(self.arm(&mut children(item))?);
                }
                (Kind::Case { subject, arms }, start..self.keyword(nodes)?.1)
            }
            _ => return Err(MISMATCH),
        };
        Ok(Command { kind, redirects: Vec::new(), span })
    }

    fn conditional(&mut self, nodes: &mut Nodes) -> Parsed<(Kind, usize)> {
        let mut branches = Vec::new();
        loop {
            let (condition, ..) = self.body(nodes)?;
            let (body, next, end) = self.body(nodes)?;
            branches.push((condition, body));
            let (otherwise, _, end) = match next {
                "elif" => continue,
                "else" => self.body(nodes)?,
                _ => (Script::default(), next, end),
            };
            return Ok((Kind::If { branches, otherwise }, end));
        }
    }

    fn arm(&mut self, nodes: &mut Nodes) -> Parsed<Arm> {
        let Token::Patterns(patterns) = self.take(nodes.next())? else { return Err(MISMATCH) };
        nodes.next_if(|node| node.kind() == ")");
        let body = self.list(nodes)?;
        let Token::ArmEnd { falls_through } = self.take(nodes.next())? else { return Err(MISMATCH) };
        Ok(Arm { patterns, body, falls_through })
    }
}
