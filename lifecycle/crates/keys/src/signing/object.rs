//! The only things that get signed: commits and tags.

use anyhow::{Result, bail, ensure};

/// A commit or tag without its signature.
pub struct Object<'a>(&'a [u8]);

impl<'a> Object<'a> {
    pub(super) const LIMIT: usize = 4 << 20;

    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        if bytes.starts_with(b"certificate version ") {
            bail!("the operator's key signs commits and tags, and no push; push with --no-signed");
        }
        ensure!(is_commit_or_tag(bytes), "the operator's key signs only git commits and tags, and this is neither");
        Ok(Self(bytes))
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.0
    }
}

fn is_commit_or_tag(bytes: &[u8]) -> bool {
    // Names and messages may be in any encoding.
    let text = String::from_utf8_lossy(bytes);
    let Some((head, _)) = text.split_once("\n\n").filter(|_| !text.contains('\0')) else { return false };
    let mut lines = head.split('\n').peekable();
    let mut take = |name: &str, is_valid: fn(&str) -> bool| {
        lines.next_if(|line| line.split_once(' ').is_some_and(|(key, value)| key == name && is_valid(value))).is_some()
    };
    if take("tree", is_id) {
        while take("parent", is_id) {}
        return take("author", is_identity) && take("committer", is_identity) && lines.all(is_further_header);
    }
    take("object", is_id)
        && take("type", |kind| ["commit", "tree", "blob", "tag"].contains(&kind))
        && take("tag", |name| !name.is_empty())
        && take("tagger", is_identity)
        && lines.next().is_none()
}

fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// `NAME <EMAIL> SECONDS ZONE`.
fn is_identity(text: &str) -> bool {
    let is_number = |text: &str| text.parse::<i64>().is_ok();
    let date = text.rsplit_once("> ").filter(|(who, _)| who.contains('<')).and_then(|(_, date)| date.split_once(' '));
    date.is_some_and(|(seconds, zone)| is_number(seconds) && zone.starts_with(['+', '-']) && is_number(zone))
}

/// Such as `encoding` or `mergetag`, whose further lines start with a space.
fn is_further_header(line: &str) -> bool {
    line.split_once(' ').is_some_and(|(name, _)| {
        name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-:".contains(&byte))
            && !["tree", "parent", "author", "committer"].contains(&name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parses(text: &str) -> bool {
        Object::parse(text.replace("ID", &"a".repeat(40)).replace("WHO", "A B <a@b> 1 +0100").as_bytes()).is_ok()
    }

    #[test]
    fn only_commits_and_tags_are_signed() {
        assert!(parses("tree ID\nauthor WHO\ncommitter WHO\n\n"));
        assert!(parses("tree ID\nparent ID\nparent ID\nauthor WHO\ncommitter WHO\nmergetag object ID\n \n x\n\nhi\n"));
        assert!(parses("object ID\ntype commit\ntag v1\ntagger WHO\n\nrelease\n"));
        for other in [
            "",
            "\0\0\0 session2\0\0\0\x03git\0\0\0\x0essh-connection",
            "Please pay.\ntree ID\nauthor WHO\ncommitter WHO\n\n",
            "tree ID\n\nPlease pay.",
            "tree x\nauthor WHO\ncommitter WHO\n\n",
            "tree ID\nauthor WHO\ncommitter me\n\n",
            "tree ID\nauthor WHO\ncommitter WHO\ncommitter WHO\n\n",
            "tree ID\nauthor WHO\ncommitter WHO\n\n\0",
            "object ID\ntype letter\ntag v1\ntagger WHO\n\n",
            "certificate version 0.1\npusher WHO\n\nID ID refs/heads/main\n",
        ] {
            assert!(!parses(other), "{other:?}");
        }
    }
}
