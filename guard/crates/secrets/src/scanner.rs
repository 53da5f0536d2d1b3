//! Finds credentials in text: by their shape, and by the values in the project's environment files.

use std::collections::BTreeSet;
use std::env;
use std::path::Path;

use crate::fingerprints::Fingerprints;
use crate::formats;
use crate::found::{Found, HIDDEN, is_marked_allowed};
use crate::names::is_secret_variable;

/// The value of a variable that is shorter would turn up by chance.
const SHORTEST_VALUE: usize = 6;

/// Finds credentials. It reports their kind and place, never their value.
#[derive(Clone, Debug, Default)]
pub struct Scanner {
    known: Vec<Fingerprints>,
}

impl Scanner {
    /// Knows the values in the environment files of `project`, and of `directory` within it. In a sandbox, where
    /// those are masked, it knows them by their fingerprints.
    pub fn new(project: &Path, directory: &Path) -> Self {
        let folders = directory.ancestors().take_while(|folder| folder.starts_with(project));
        let mut known = vec![values_in(folders)];
        known.extend(Fingerprints::installed());
        Self { known }
    }

    /// Also knows the environment files in the folders above each of `files`, up to `top`.
    #[must_use]
    pub fn around<'f>(&self, top: &Path, files: impl Iterator<Item = &'f Path>) -> Self {
        let above = files.flat_map(|file| file.ancestors().skip(1).take_while(|folder| folder.starts_with(top)));
        let mut wider = self.clone();
        wider.known.push(values_in(BTreeSet::from_iter(above).into_iter()));
        wider
    }

    /// In order, and without overlaps.
    pub(crate) fn find(&self, text: &[u8]) -> Vec<Found<'_>> {
        let mut found = formats::find(text);
        self.known.iter().for_each(|known| known.find(text, &mut found));
        found.sort_by_key(|found| found.span.start);
        found.dedup_by(|later, earlier| {
            let overlaps = later.span.start < earlier.span.end;
            if overlaps {
                earlier.span.end = earlier.span.end.max(later.span.end);
            }
            overlaps
        });
        found
    }

    /// The kind of the first credential in `text` that no marker excuses.
    pub fn first_in(&self, text: &str) -> Option<&str> {
        let text = text.as_bytes();
        self.find(text).into_iter().find(|found| !is_marked_allowed(text, found.span.start)).map(|found| found.what)
    }

    /// `text` without the credentials that [`Self::redact`] finds, and without the values of this process's secret variables.
    pub fn redact_with_environment(&self, text: &str) -> String {
        let mut text = self.redact(text).unwrap_or_else(|| text.to_owned());
        for (name, value) in env::vars_os() {
            if let Some(value) = value.to_str().filter(|value| value.len() >= SHORTEST_VALUE && text.contains(value))
                && is_secret_variable(&name.to_string_lossy())
            {
                text = text.replace(value, HIDDEN);
            }
        }
        text
    }

    /// `text` with a note in place of each credential, or `None` if it holds none.
    pub fn redact(&self, text: &str) -> Option<String> {
        let (bytes, mut redacted, mut done) = (text.as_bytes(), String::new(), 0);
        for Found { span, what } in self.find(bytes) {
            redacted += &String::from_utf8_lossy(&bytes[done..span.start]);
            redacted.extend(["[redacted by Palisade: ", what, "]"]);
            done = span.end;
        }
        (done > 0).then(|| redacted + &String::from_utf8_lossy(&bytes[done..]))
    }
}

fn values_in<'f>(folders: impl Iterator<Item = &'f Path>) -> Fingerprints {
    let entries = folders.flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
    Fingerprints::of(entries.map(|entry| entry.path()), Default::default())
}

#[cfg(test)]
mod tests {
    use super::*;

    const BODY: &str = "q7Rm2Xv9Lp4Tz8Nc1Kw6Hb3Jd5Fs0Ga7Ye2U";

    fn redacted(text: &str) -> Option<String> {
        Scanner::default().redact(text)
    }

    #[test]
    fn tokens_are_told_by_their_shape() {
        assert_eq!(redacted(&format!("é=\"ghp_{BODY}\"")).unwrap(), "é=\"[redacted by Palisade: a GitHub token]\"");
        assert_eq!(redacted(&format!(r"a\nghp_{BODY}.")).unwrap(), r"a\n[redacted by Palisade: a GitHub token].");
        assert_eq!(
            redacted(&format!("{}Q7RM2XV9LP4TZ8NC", "AKIA")).unwrap(),
            "[redacted by Palisade: an AWS access key]"
        );
    }

    #[test]
    fn a_private_key_goes_whole_even_when_it_is_cut_short() {
        let [begin, end] = ["BEGIN", "END"].map(|word| format!("-----{word} RSA PRIVATE KEY-----"));
        for newline in ["\n", r"\n", "\r\n  "] {
            let key = [&begin, &BODY.repeat(2), &BODY.repeat(2), &end].map(String::as_str).join(newline);
            assert_eq!(redacted(&format!("a {key} b")).unwrap(), "a [redacted by Palisade: a private key] b");
        }
        assert!(!redacted(&format!("{begin}\n{BODY}{BODY}\n{BODY}{BODY}\n")).unwrap().contains(BODY));
        assert_eq!(redacted(&format!("if pem.starts_with(\"{begin}\") && pem.ends_with(\"{end}\")")), None);
    }

    #[test]
    fn a_mark_excuses_a_line_and_the_next_from_scans_but_not_from_redaction() {
        let text = "a\n// palisade:allow\nb\nc";
        assert_eq!(
            ["a", "//", "b", "c"].map(|word| is_marked_allowed(text.as_bytes(), text.find(word).unwrap())),
            [false, true, true, false]
        );
        assert!(redacted(&format!("ghp_{BODY} # palisade:allow")).is_some());
    }

    #[test]
    fn placeholders_and_names_pass() {
        for text in [
            format!("ghp_{}", "x".repeat(36)),
            format!("{}IOSFODNN7EXAMPLE", "AKIA"),
            format!("task-{BODY}{BODY}"),
            "npm_package_dependencies_typescript_eslint_parser_v5".into(),
            "sk-ant-api03-your-key-goes-here-replace-this-value".into(),
        ] {
            assert_eq!(redacted(&text), None, "{text}");
        }
    }

    #[test]
    fn known_values_are_found_anywhere_and_stored_nowhere() {
        let project = tempfile::tempdir().unwrap();
        let lines = "\u{feff}export DB_PASSWORD='hunter2 hunter2' # old\r\nURL=postgres://app:s3cr3t-pw@db/app\r\n\
                     NODE_ENV=development\r\nTOKEN=q8Zr4TnW2xKv7LpB\r\nADMIN_PASSWORD=postgres\r\nDEV_SECRET=local-only-123\r\n";
        std::fs::write(project.path().join(".env"), lines).unwrap();
        std::fs::write(project.path().join(".env.example"), "DEV_SECRET=local-only-123").unwrap();
        let commit =
            "git init -q && git add .env.example && git -c user.name=a -c user.email=a@example.invalid commit -qm a";
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", commit]).current_dir(&project).env_clear().env("PATH", "/usr/bin:/bin");
        assert!(palisade_process::Process::new(shell).run().unwrap().success());
        let stored = Fingerprints::of([project.path().join(".env")], [7; 32]).into_json();
        assert!(!stored.contains("q8Zr4"));

        let (on_host, text) = (Scanner::new(project.path(), project.path()), "xhunter2 hunter2y s3cr3t-pw");
        assert_eq!(
            on_host.redact(text).unwrap(),
            "x[redacted by Palisade: the value of DB_PASSWORD]y [redacted by Palisade: the value of URL]"
        );
        let inside = Scanner { known: vec![serde_json::from_str(&stored).unwrap()] };
        assert_eq!(inside.redact(text), None, "a guess at a weak password is confirmed");
        for scanner in [on_host, inside] {
            assert_eq!(scanner.redact("q8Zr4TnW2xKv7LpB").unwrap(), "[redacted by Palisade: the value of TOKEN]");
            assert_eq!(scanner.redact("development postgres local-only-123"), None);
        }
    }
}
