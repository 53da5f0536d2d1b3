//! A repository's own settings, which often hold a token: in a remote's URL, or in a header that CI has added.

use std::path::Path;

use palisade_policies::text;
use palisade_secrets::holds_secret;

pub const FILE_NAMES: [&str; 2] = ["config", "config.worktree"];
const SIZE_LIMIT: u64 = 1 << 20;
const SECRET_KEY_ENDS: [&str; 6] = ["extraheader", "token", "password", "pass", "secret", "apikey"];
/// A user name of this length, with no password, is taken for a token.
const SHORTEST_TOKEN: usize = 20;

/// Whether the file at `path` has anything to hide. `None` if it is no repository's settings.
pub(crate) fn has_credentials(path: &Path) -> Option<bool> {
    let text = Some(path)
        .filter(|it| it.symlink_metadata().is_ok_and(|it| it.is_file()))
        .and_then(|it| text::read(it, SIZE_LIMIT).ok())?;
    without_credentials(path, &text).map(|shown| shown != text)
}

/// The same for a file in a git directory. Whatever a sandbox did to its size or its other keys, it stays masked.
pub fn may_have_credentials(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.is_file())
        && text::read_lossy(path, SIZE_LIMIT).is_ok_and(|text| text.len() as u64 >= SIZE_LIMIT || shown(&text) != text)
}

/// What a sandbox sees of `text`. `None` if that is no repository's settings: a sandbox can rename the folder of any
/// masked `config`, so the content has to say so too.
pub fn without_credentials(path: &Path, text: &str) -> Option<String> {
    let is_gits = path.ends_with("config.worktree")
        || path.ends_with("config") && text.to_lowercase().contains("repositoryformatversion");
    is_gits.then(|| shown(text))
}

/// Each remote's address in `real` that has a login, and that address as a sandbox sees it.
pub fn addresses_with_logins(real: &str) -> impl Iterator<Item = (&str, String)> {
    let values = real.lines().filter_map(|line| Some(line.split_once('=')?.1.trim().trim_matches('"')));
    values.map(|value| (value, without_logins(value))).filter(|(value, bare)| value != bare)
}

/// `text` without the credentials that `real` has. What a sandbox wrote stays, so that it cannot pass for a secret.
pub fn without_credentials_of(real: &str, text: &str) -> String {
    let text = addresses_with_logins(real).fold(text.to_owned(), |text, (value, bare)| text.replace(value, &bare));
    let secret = Vec::from_iter(entries(real).filter(|entry| shown_line(entry) != *entry).map(str::trim));
    let line = |entry: &str| if secret.contains(&entry.trim()) { "\t[a secret]\n".into() } else { entry.to_owned() };
    entries(&text).map(line).collect()
}

fn shown(text: &str) -> String {
    entries(text).map(shown_line).collect()
}

/// Its lines, each with those that continue it.
fn entries(text: &str) -> impl Iterator<Item = &str> {
    let mut continues = false;
    let ends_entry = move |c: char| {
        let ends = c == '\n' && !continues;
        continues = c == '\\' && !continues || c == '\r' && continues;
        ends
    };
    text.split_inclusive(ends_entry)
}

fn shown_line(line: &str) -> String {
    let line = without_logins(line);
    let (key, value) = line.split_once('=').unwrap_or(("", &line));
    let is_secret_key = SECRET_KEY_ENDS.iter().any(|end| key.trim_end().to_lowercase().ends_with(end));
    // What is left before an `@` is a plain user name.
    let is_secret =
        is_secret_key && !key.trim_end().to_lowercase().ends_with("askpass") || holds_secret(&value.replace('@', "/"));
    match (is_secret, line.trim_start().starts_with('[')) {
        (false, _) => line,
        (true, false) => String::new(),
        // Or the keys below it would join the section above.
        (true, true) => "[hidden]\n".into(),
    }
}

fn without_logins(line: &str) -> String {
    let mut parts = line.split("://");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |before, after| {
        let authority = after.split(['/', ' ', '"']).next().unwrap_or_default();
        let is_token = |end: usize| end >= SHORTEST_TOKEN && !before.ends_with("ssh");
        let login = authority.rfind('@').filter(|&end| is_token(end) || authority[..end].contains(':'));
        format!("{before}://{}", &after[login.map_or(0, |end| end + 1)..])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_and_secret_keys_go() {
        for (real, wanted) in [
            ("\turl = https://me:p@ss@a.test/b.git\r\n", "\turl = https://a.test/b.git\r\n"),
            ("url = https://0123456789abcdefghij@a.test\n", "url = https://a.test\n"),
            ("[url \"https://x:y@a.test/\"]\n", "[url \"https://a.test/\"]\n"),
            ("\textraHeader = AUTHORIZATION: \\\r\n basic eDp5\nb = 1\n", "b = 1\n"),
            ("[github] token = x\nuser = me\n", "[hidden]\nuser = me\n"),
            ("helper = \"!f() { echo password=x; }; f\"\n", ""),
            ("# was https://x:y@a.test", "# was https://a.test"),
        ] {
            assert_eq!(shown(real), wanted);
        }
    }

    #[test]
    fn everyday_settings_stay() {
        let text = "[remote \"o\"]\nurl = https://me@a.test/b\npushurl = ssh://APKAEXAMPLEUSERNAMEX@a.test:22/b\nfetch = +refs/*:refs/o/*\n\
                    [user]\nsigningKey = 0123456789ABCDEF\nemail = me@a.test\n[core]\naskPass = ask\n\
                    [branch \"token\"]\nmerge = refs/heads/token\n[alias]\nl = log --format=%h\n";
        assert_eq!(shown(text), text);
    }

    #[test]
    fn another_programs_config_is_not_shown_at_all() {
        assert_eq!(without_credentials(Path::new("a.git/config"), "[default]\nkey = x\n"), None);
    }
}
