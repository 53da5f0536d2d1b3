//! The simple commands of a program, for comparing the parser with others.

use crate::syntax::{Command, Kind, Part, RedirectKind, Script, Word};

/// Each simple command that has words, nested ones included. Every expansion in a word is shown as `§`.
pub fn outline(script: &Script) -> Vec<Vec<String>> {
    let mut outline = Outline::default();
    outline.script(script);
    outline.0
}

#[derive(Default)]
struct Outline(Vec<Vec<String>>);

impl Outline {
    fn script(&mut self, script: &Script) {
        let pipelines = script.0.iter().flat_map(|statement| &statement.pipelines);
        pipelines.flat_map(|pipeline| &pipeline.stages).for_each(|command| self.command(command));
    }

    fn command(&mut self, command: &Command) {
        match &command.kind {
            Kind::Simple { assignments, words } => {
                self.words(
                    assignments.iter().flat_map(|assignment| assignment.index.iter().chain([&assignment.value])),
                );
                let words = self.words(words);
                self.0.extend((!words.is_empty()).then_some(words));
            }
            Kind::Group(body) | Kind::Subshell(body) => self.script(body),
            Kind::If { branches, otherwise } => {
                branches.iter().flat_map(|(a, b)| [a, b]).chain([otherwise]).for_each(|script| self.script(script));
            }
            Kind::While { condition, body, .. } => [condition, body].into_iter().for_each(|script| self.script(script)),
            Kind::For { items, body, .. } => {
                self.words(items.iter().flatten());
                self.script(body);
            }
            Kind::Case { subject, arms } => {
                self.words(arms.iter().flat_map(|arm| &arm.patterns).chain([subject]));
                arms.iter().for_each(|arm| self.script(&arm.body));
            }
            Kind::Function { body, .. } => self.command(body),
            Kind::Test(words) => drop(self.words(words)),
            Kind::Arithmetic(expression) => drop(self.word(expression)),
        }
        self.words(command.redirects.iter().filter_map(|redirect| match &redirect.kind {
            RedirectKind::Read(word)
            | RedirectKind::Write { target: word, .. }
            | RedirectKind::Duplicate(word)
            | RedirectKind::HereString(word) => Some(word),
            RedirectKind::Heredoc(body) => body.get(),
        }));
    }

    fn words<'a>(&mut self, words: impl IntoIterator<Item = &'a Word>) -> Vec<String> {
        words.into_iter().map(|word| self.word(word)).collect()
    }

    fn word(&mut self, word: &Word) -> String {
        let mut shown = String::new();
        for part in &word.0 {
            match part {
                Part::Bare(text) | Part::Quoted(text) => {
                    shown.push_str(text);
                    continue;
                }
                Part::Parameter { parameter, .. } => {
                    self.words(parameter.index.iter().chain([&parameter.operand, &parameter.replacement]));
                }
                Part::Command { script, .. } | Part::Process { script, .. } => self.script(script),
                Part::Arithmetic(expression) => drop(self.word(expression)),
                Part::Array(members) => drop(self.words(members)),
                Part::Broken(_) => self.0.push(vec!["(not understood)".into()]),
            }
            shown.push('§');
        }
        shown
    }
}
