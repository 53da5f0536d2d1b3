//! One file's change in the form that git prints and applies.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::FileChange;
use crate::history::{History, mode, size};
use crate::store::State;
use crate::text::{self, Edit};

const CONTEXT: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum LineKind {
    Header,
    Hunk,
    Context,
    Removed,
    Added,
}

/// Each without its line end, and as the file has it: not safe for a terminal.
type Lines = Vec<(LineKind, Vec<u8>)>;

/// What can be said of a change's content.
pub enum Body {
    /// No lines where only the name or the mode changed.
    Text(Lines),
    Binary,
    Secret,
    /// The store no longer has one of its sides.
    Missing,
    /// A folder, a pipe or a socket, which a patch cannot hold.
    Special,
}

impl Body {
    pub fn count(&self, wanted: LineKind) -> usize {
        if let Self::Text(lines) = self { lines.iter().filter(|(kind, _)| *kind == wanted).count() } else { 0 }
    }
}

/// `name` behind `prefix`, in C's quotes if it has anything but plain ASCII.
pub fn quoted(prefix: &str, name: &Path) -> String {
    let escape = |&byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        7..=13 => format!("\\{}", char::from(b"abtnvfr"[usize::from(byte) - 7])),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    let bytes = name.as_os_str().as_bytes();
    let escaped: String = bytes.iter().map(escape).collect();
    if escaped.len() == bytes.len() { format!("{prefix}{escaped}") } else { format!("\"{prefix}{escaped}\"") }
}

impl FileChange<'_> {
    pub fn status(&self) -> &'static str {
        match (&self.before, &self.after) {
            (State::Absent, _) => "added",
            (_, State::Absent) => "deleted",
            _ if self.old_name.is_some() => "renamed",
            _ => "modified",
        }
    }

    pub fn kind(&self) -> &'static str {
        match if self.after == State::Absent { &self.before } else { &self.after } {
            State::Directory(_) => "folder",
            State::Link(_) => "link",
            State::Pipe(_) => "pipe",
            State::Other => "socket",
            State::File { .. } | State::Absent => "file",
        }
    }

    /// Before and after.
    pub fn modes(&self) -> [Option<u32>; 2] {
        [&self.before, &self.after].map(mode)
    }

    /// Before and after.
    pub fn sizes(&self) -> [u64; 2] {
        [&self.before, &self.after].map(size)
    }

    pub fn body(&self, history: &History) -> Body {
        if !matches!(self.kind(), "file" | "link") {
            return Body::Special;
        }
        if history.is_same_content(&self.before, &self.after) {
            return Body::Text(Vec::new());
        }
        if self.kind() == "file" && self.old_name.into_iter().chain([self.name]).any(history.is_secret) {
            return Body::Secret;
        }
        if self.sizes().iter().any(|&size| size > text::LIMIT) {
            return Body::Binary;
        }
        let read = |state: &State| match state {
            State::Link(target) => Ok(target.as_os_str().as_bytes().to_vec()),
            _ => history.read(state),
        };
        match (read(&self.before), read(&self.after)) {
            (Ok(old), Ok(new)) if text::is_binary(&old) || text::is_binary(&new) => Body::Binary,
            (Ok(old), Ok(new)) => Body::Text(hunks(&old, &new)),
            _ => Body::Missing,
        }
    }

    /// What comes before the hunks of `body`, which is text or binary.
    pub fn header(&self, body: &Body) -> Vec<String> {
        let old_name = self.old_name.unwrap_or(self.name);
        let (old, new) = (quoted("a/", old_name), quoted("b/", self.name));
        let mut lines = vec![format!("diff --git {old} {new}")];
        // Git knows only whether a file is executable. Where the mode is what changed, all of it is given.
        let usual = |mode: Option<u32>| mode.map_or(120000, |mode| if mode & 0o100 == 0 { 100644 } else { 100755 });
        let [old_mode, new_mode] = self.modes();
        match (self.status(), old_mode.zip(new_mode)) {
            ("added", _) => lines.push(format!("new file mode {}", usual(new_mode))),
            ("deleted", _) => lines.push(format!("deleted file mode {}", usual(old_mode))),
            (_, Some((old, new))) if old != new => {
                lines.extend([format!("old mode 10{old:04o}"), format!("new mode 10{new:04o}")])
            }
            _ => {}
        }
        let is_same = matches!(body, Body::Text(hunks) if hunks.is_empty());
        if self.old_name.is_some() {
            lines.extend(is_same.then(|| "similarity index 100%".into()));
            lines.extend([
                format!("rename from {}", quoted("", old_name)),
                format!("rename to {}", quoted("", self.name)),
            ]);
        }
        let side = |state: &State, name: String| if *state == State::Absent { "/dev/null".into() } else { name };
        let (old, new) = (side(&self.before, old), side(&self.after, new));
        // The tab tells `patch` where a name with a space ends.
        let marked = |mark: &str, name: &str| format!("{mark} {name}{}", if name.contains(' ') { "\t" } else { "" });
        match body {
            Body::Binary => lines.push(format!("Binary files {old} and {new} differ")),
            _ if is_same => {}
            _ => lines.extend([marked("---", &old), marked("+++", &new)]),
        }
        lines
    }
}

pub fn hunks(old: &[u8], new: &[u8]) -> Lines {
    let (edits, old, new, mut lines) = (text::edits(old, new), text::lines(old), text::lines(new), Lines::new());
    let add = |lines: &mut Lines, kind, mark: &[u8], shown: &[&[u8]]| {
        for line in shown {
            lines.push((kind, [mark, line.strip_suffix(b"\n").unwrap_or(line)].concat()));
            lines.extend(
                (!line.ends_with(b"\n")).then(|| (LineKind::Context, b"\\ No newline at end of file".to_vec())),
            );
        }
    };
    let range = |start: usize, length: usize| match length {
        0 => format!("{start},0"),
        1 => format!("{}", start + 1),
        _ => format!("{},{length}", start + 1),
    };
    for group in edits.chunk_by(|one, next| next.old.start - one.old.end <= 2 * CONTEXT) {
        let (Some(first), Some(last)) = (group.first(), group.last()) else { continue };
        let (lead, trail) = (first.old.start.min(CONTEXT), (old.len() - last.old.end).min(CONTEXT));
        let from = range(first.old.start - lead, last.old.end - first.old.start + lead + trail);
        let to = range(first.new.start - lead, last.new.end - first.new.start + lead + trail);
        lines.push((LineKind::Hunk, format!("@@ -{from} +{to} @@").into_bytes()));
        let mut next = first.old.start - lead;
        for Edit { old: removed, new: added } in group {
            add(&mut lines, LineKind::Context, b" ", &old[next..removed.start]);
            add(&mut lines, LineKind::Removed, b"-", &old[removed.clone()]);
            add(&mut lines, LineKind::Added, b"+", &new[added.clone()]);
            next = removed.end;
        }
        add(&mut lines, LineKind::Context, b" ", &old[next..next + trail]);
    }
    lines
}
