//! Reads the secrets in a `.env` file, and changes one line of it.

use std::collections::BTreeSet;

use palisade_secrets::dotenv::{self, Assignment};

use super::value::{Key, Secret};

#[derive(Default)]
pub struct Parsed {
    /// In the file's order. A name's first line counts, and an empty value means unset.
    pub secrets: Vec<(Key, Secret)>,
    /// The numbers, from 1, of lines that cannot be read, each with what is wrong with it.
    pub(super) unreadable_lines: Vec<(usize, String)>,
}

impl Parsed {
    /// The value of the first of `keys` that is set.
    pub(crate) fn first_of(&self, keys: &[Key]) -> Option<&Secret> {
        keys.iter().find_map(|key| self.secrets.iter().find(|(name, _)| name == key)).map(|(_, value)| value)
    }
}

pub fn parse(text: &str) -> Parsed {
    let (mut parsed, mut seen) = (Parsed::default(), BTreeSet::new());
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        match assignment(line) {
            Some((key, value)) if seen.insert(key.clone()) && !value.is_empty() => match Secret::new(value) {
                Ok(value) => parsed.secrets.push((key, value)),
                Err(error) => parsed.unreadable_lines.push((number, format!("cannot be used ({error})"))),
            },
            None if !line.is_empty() && !line.starts_with('#') => {
                parsed.unreadable_lines.push((number, "is not KEY=value".into()))
            }
            _ => {}
        }
    }
    parsed
}

fn assignment(line: &str) -> Option<(Key, &str)> {
    let assignment = Assignment::parse(line)?;
    Some((assignment.name.parse().ok()?, assignment.value()))
}

/// `text` with no line that sets the key.
pub fn without(text: &str, key: &Key) -> String {
    text.split_inclusive('\n').filter(|line| assignment(line).is_none_or(|(name, _)| name != *key)).collect()
}

/// `text` with the key's line replaced; failing that its commented-out line; failing that, with a line added.
pub fn with(text: &str, key: &Key, value: &Secret) -> String {
    let assigns = |line: &str| assignment(line).is_some_and(|(name, _)| name == *key);
    let new = dotenv::line(key.as_str(), value.expose());
    let mut lines: Vec<&str> = text.lines().collect();
    let commented = || lines.iter().position(|line| line.trim_start().strip_prefix('#').is_some_and(assigns));
    let at = lines.iter().position(|line| assigns(line)).or_else(commented).unwrap_or(lines.len());
    // Later lines for the key never count here, but would keep an old value on disk.
    let rest: Vec<&str> = lines.split_off(at).into_iter().skip(1).filter(|line| !assigns(line)).collect();
    let ending = if text.contains("\r\n") { "\r\n" } else { "\n" };
    lines.into_iter().chain([new.as_str()]).chain(rest).flat_map(|line| [line, ending]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(text: &str) -> Vec<String> {
        parse(text).secrets.iter().map(|(key, value)| format!("{key}:{}", value.expose())).collect()
    }

    fn set(text: &str, value: &str) -> String {
        with(text, &"A".parse().unwrap(), &Secret::new(value).unwrap())
    }

    #[test]
    fn files_are_read_as_people_write_them() {
        let text = "# note\r\n\r\n A = \"x=1 # y\" \r\nA=second\nexport B='$z'\nC=\nC=late\nD=\"\nwords\n1E=x\n";
        assert_eq!(pairs(text), ["A:x=1 # y", "B:$z", "D:\""]);
        assert_eq!(Vec::from_iter(parse(text).unreadable_lines.into_iter().map(|(line, _)| line)), [9, 10]);
        assert_eq!(pairs("A=x # mine\r\nB = \"y # z\" # mine\nC= # none\nD=#x#y"), ["A:x", "B:y # z", "D:#x#y"]);
    }

    #[test]
    fn setting_changes_one_line() {
        assert_eq!(set("# A=sample\nB=1\nA=old\nA=older\n# end", "new"), "# A=sample\nB=1\nA=new\n# end\n");
        assert_eq!(set("# top\r\n# A=\r\nAB=1\r\n", "new"), "# top\r\nA=new\r\nAB=1\r\n");
        assert_eq!(set("B=1", "new"), "B=1\nA=new\n");
    }

    #[test]
    fn every_value_reads_back_as_it_was_set() {
        for value in [" x ", "\"x\"", "'x'", "'", "''", "a=b # c", "a' # b", "#", "$HOME\\n", "é\t"] {
            assert_eq!(pairs(&set("", value)), [format!("A:{value}")]);
        }
    }
}
