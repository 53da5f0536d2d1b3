//! How a library reaches the person who typed the command. No library prints: the binary supplies the [`Terminal`].

use std::fmt::Display;
use std::io;

/// Shows notices and asks questions. The text may come from a sandbox, so an implementation has to escape it.
pub trait Terminal: Sync {
    fn show(&self, notice: &str);

    /// Whether someone is there to answer.
    fn is_interactive(&self) -> bool;

    /// Returns the answer, without the space around it.
    fn ask(&self, question: &str) -> io::Result<String>;

    /// Returns `None` if this terminal shows no progress.
    fn progress_bar(&self) -> Option<Box<dyn ProgressBar>> {
        None
    }
}

/// Shows how far one download is, until it is dropped.
pub trait ProgressBar {
    /// Both are in bytes. `total` is zero if it is unknown.
    fn update(&mut self, done: u64, total: u64);
}

/// Takes the notices that cannot wait for a return value: progress, and warnings on the way to an error.
#[derive(Clone, Copy)]
pub struct Operator(Option<&'static dyn Terminal>);

impl Operator {
    /// Drops every notice, and answers no question.
    pub const ABSENT: Self = Self(None);

    pub const fn at(terminal: &'static dyn Terminal) -> Self {
        Self(Some(terminal))
    }

    pub fn notify(self, notice: impl Display) {
        if let Some(terminal) = self.0 {
            terminal.show(&notice.to_string());
        }
    }

    pub fn notify_each(self, notices: impl IntoIterator<Item: Display>) {
        notices.into_iter().for_each(|notice| self.notify(notice));
    }

    /// For a step that may fail without failing the command: its error becomes a notice.
    pub fn notify_on_error(self, outcome: anyhow::Result<()>) {
        self.notify_each(outcome.err().map(|error| format!("{error:#}")));
    }

    pub fn progress_bar(self) -> Option<Box<dyn ProgressBar>> {
        self.0?.progress_bar()
    }

    pub fn can_answer(self) -> bool {
        self.0.is_some_and(Terminal::is_interactive)
    }

    /// Returns `None` if nobody is there to answer.
    pub fn ask(self, question: impl Display) -> io::Result<Option<String>> {
        self.0.filter(|_| self.can_answer()).map(|terminal| terminal.ask(&question.to_string())).transpose()
    }

    /// Asks a question whose default answer is no. Returns `None` if nobody is there to answer.
    pub fn confirm(self, question: impl Display) -> io::Result<Option<bool>> {
        let answer = self.ask(format_args!("{question} [y/N]"))?;
        Ok(answer.map(|answer| matches!(answer.to_lowercase().as_str(), "y" | "yes")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives this answer, or is not interactive.
    struct Answering(Option<&'static str>);

    impl Terminal for Answering {
        fn show(&self, _: &str) {}

        fn is_interactive(&self) -> bool {
            self.0.is_some()
        }

        fn ask(&self, _: &str) -> io::Result<String> {
            Ok(self.0.unwrap().into())
        }
    }

    #[test]
    fn only_a_yes_confirms() {
        let confirm = |operator: Operator| operator.confirm("Go on?").unwrap();
        assert_eq!(confirm(Operator::at(&Answering(Some("Yes")))), Some(true));
        assert_eq!(confirm(Operator::at(&Answering(Some("")))), Some(false));
        assert_eq!(confirm(Operator::at(&Answering(None))), None);
        assert_eq!(confirm(Operator::ABSENT), None);
    }
}
