//! Pathname expansion against the real directory.

use std::path::Path;

use palisade_shell::bytes::text_to_path;
use palisade_shell::pattern::{self, Pattern};

use super::view::Disk;
use crate::file_kind::FileKind;

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct GlobOptions {
    pub dotglob: bool,
    pub globstar: bool,
}

impl Disk<'_> {
    /// The matches of `glob`, spelt as the shell would spell them.
    pub fn glob(&mut self, cwd: &Path, glob: &str, options: GlobOptions) -> Vec<String> {
        let mut matches = vec![String::new()];
        let mut components = glob.split('/').peekable();
        while let Some(component) = components.next().filter(|_| !matches.is_empty()) {
            let separator = if components.peek().is_some() { "/" } else { "" };
            if !pattern::has_wildcard(component) {
                let name = pattern::unescaped(component);
                if !self.budget.spend(matches.iter().map(|path| 1 + (path.len() + name.len()) / 256).sum()) {
                    return Vec::new();
                }
                matches.iter_mut().for_each(|path| path.extend([name.as_str(), separator]));
                if separator.is_empty() {
                    matches.retain(|path| self.on_disk(&cwd.join(text_to_path(path))).is_some());
                }
                continue;
            }
            let recursive = component == "**" && options.globstar;
            let pattern = Pattern::new(component, self.budget);
            let shows_hidden = options.dotglob || component.starts_with('.') || component.starts_with("\\.");
            let mut pending = std::mem::take(&mut matches);
            while let Some(prefix) = pending.pop() {
                for &(ref name, kind) in self.list(&cwd.join(text_to_path(&prefix))).iter() {
                    if (name.starts_with('.') && !shows_hidden) || !pattern.matches(name, self.budget) {
                        continue;
                    }
                    let path = format!("{prefix}{name}");
                    let is_directory = kind == FileKind::Directory
                        || (kind == FileKind::Link && self.is_directory(&cwd.join(text_to_path(&path))));
                    if recursive && kind == FileKind::Directory {
                        pending.push(format!("{path}/"));
                    }
                    if separator.is_empty() || (is_directory && !recursive) {
                        matches.push(path + separator);
                    }
                }
                if recursive && !separator.is_empty() {
                    matches.push(prefix);
                }
            }
        }
        matches.sort_unstable();
        matches
    }
}
