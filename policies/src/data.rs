//! Reads the built-in lists under `data/`.

/// The entries of one file: words, with `#` starting a comment line. A line in quotes is one entry.
pub fn entries(data: &'static str) -> impl Iterator<Item = &'static str> {
    data.lines().filter(|line| !line.starts_with('#')).flat_map(|line| {
        let quoted = line.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        if quoted.is_some() { "" } else { line }.split_ascii_whitespace().chain(quoted)
    })
}

/// Patterns in which `*` matches anything, with exceptions marked `!`. Case is ignored.
pub struct NameList {
    patterns: Vec<&'static str>,
    exceptions: Vec<&'static str>,
}

impl NameList {
    /// Reads the [`entries`] of one file.
    pub fn parse(data: &'static str) -> Self {
        let mut list = Self { patterns: Vec::new(), exceptions: Vec::new() };
        for entry in entries(data) {
            match entry.strip_prefix('!') {
                Some(exception) => list.exceptions.push(exception),
                None => list.patterns.push(entry),
            }
        }
        list
    }

    /// Whether a pattern matches `name`, and no exception does.
    pub fn contains(&self, name: &str) -> bool {
        let matches = |pattern: &&str| star_match(pattern.as_bytes(), name.as_bytes());
        self.patterns.iter().any(matches) && !self.exceptions.iter().any(matches)
    }
}

/// Whether `text` matches `pattern`, in which `*` matches anything. Case is ignored.
pub fn star_match(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // Most patterns end in a literal, which settles most names at once.
    while let ([head @ .., wanted], [rest @ .., found]) = (pattern, text) {
        if *wanted == b'*' {
            break;
        }
        if !wanted.eq_ignore_ascii_case(found) {
            return false;
        }
        (pattern, text) = (head, rest);
    }
    let (mut at, mut read, mut resume) = (0, 0, None);
    while read < text.len() {
        match (pattern.get(at), resume) {
            (Some(b'*'), _) => (at, resume) = (at + 1, Some((at + 1, read))),
            (Some(wanted), _) if wanted.eq_ignore_ascii_case(&text[read]) => (at, read) = (at + 1, read + 1),
            (_, Some((after_star, from))) => (at, read, resume) = (after_star, from + 1, Some((after_star, from + 1))),
            (_, None) => return false,
        }
    }
    pattern[at..].iter().all(|&byte| byte == b'*')
}
