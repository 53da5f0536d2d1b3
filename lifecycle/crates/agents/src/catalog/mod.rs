//! The harnesses and tools that Palisade can install, and the installer.
//!
//! [`install::install`] puts one [`Item`] into a [`Prefix`], and knows nothing of sandboxes or of the guard.

pub mod guard_hook;
mod id;
pub mod install;
mod item;
mod kind;
mod owned_path;
mod prefix;
pub mod probe;
mod process;
pub mod root;
pub mod stage;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use palisade_policies::{settings, text};
use serde::Deserialize;
use toml::Spanned;

pub use self::id::Id;
pub use self::item::{InstallKind, Item};
pub use self::kind::CatalogKind;
pub use self::prefix::Prefix;

const BUILT_IN: &str = include_str!("../../data/catalog.toml");
const FILE_NAME: &str = "catalog.toml";
const SIZE_LIMIT: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Option<Spanned<u32>>,
    #[serde(default)]
    harness: BTreeMap<Spanned<Id>, Item>,
    #[serde(default)]
    tool: BTreeMap<Spanned<Id>, Item>,
}

pub struct Catalog {
    pub catalog_kind: CatalogKind,
    items: BTreeMap<Id, Item>,
    /// Those of `items` that come from the user's own file.
    user_ids: BTreeSet<Id>,
    /// The text of the user's own file.
    pub user_catalog: String,
}

impl Catalog {
    /// The built-in entries under those of `file`, or else of the state home's. `-` is standard input.
    pub fn load(catalog_kind: CatalogKind, file: Option<&Path>) -> Result<Self> {
        let default = settings::state_home().unwrap_or_default().join(FILE_NAME);
        let path = file.unwrap_or(&default);
        let read = if path == Path::new("-") { standard_input() } else { text::read_lines(path, SIZE_LIMIT) };
        let user_catalog = match read {
            Err(error) if file.is_none() && error.kind() == ErrorKind::NotFound => String::new(),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        Self::extended(catalog_kind, user_catalog).with_context(|| path.display().to_string())
    }

    pub fn extended(catalog_kind: CatalogKind, user_catalog: String) -> Result<Self> {
        let mut items = parse(catalog_kind, BUILT_IN)?;
        let added = parse(catalog_kind, &user_catalog)?;
        let user_ids = added.keys().cloned().collect();
        items.extend(added);
        Ok(Self { catalog_kind, items, user_ids, user_catalog })
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.items.values()
    }

    /// An image may have no npm, so an entry that needs it is replaced by its `-standalone` variant. The user's own
    /// entry is never replaced by a built-in one.
    pub fn find_for_image(&self, id: &Id) -> Result<&Item> {
        let item = self.find(id)?;
        let standalone = self
            .items()
            .find(|standalone| standalone.id.as_str().strip_suffix("-standalone") == Some(item.id.as_str()));
        let may_replace =
            |standalone: &&Item| !self.user_ids.contains(&item.id) || self.user_ids.contains(&standalone.id);
        Ok(standalone.filter(|_| item.npm.is_some()).filter(may_replace).unwrap_or(item))
    }

    pub fn find(&self, id: &Id) -> Result<&Item> {
        self.items.get(id).or_else(|| self.items().find(|item| item.aliases.contains(id))).with_context(|| {
            let known = Vec::from_iter(self.items.keys().map(Id::as_str)).join(", ");
            format!("there is no {} named {id}; there are: {known}", self.catalog_kind)
        })
    }
}

fn standard_input() -> io::Result<String> {
    let text = io::read_to_string(io::stdin().take(SIZE_LIMIT + 1))?;
    if text.len() as u64 > SIZE_LIMIT {
        Err(io::Error::other("the catalog file is larger than 1 MiB"))
    } else {
        Ok(text)
    }
}

fn parse(catalog_kind: CatalogKind, source: &str) -> Result<BTreeMap<Id, Item>> {
    let line_of = |span: Range<usize>| text::line_at(source.as_bytes(), span.start);
    let file: File = settings::from_toml(source).map_err(|(line, cause)| anyhow!("line {line}: {cause}"))?;
    if let Some(version) = file.version.filter(|version| *version.get_ref() != 1) {
        bail!("line {}: this Palisade reads version 1 only", line_of(version.span()));
    }
    let entries = if catalog_kind == CatalogKind::Harness { file.harness } else { file.tool };
    let checked = |(key, mut item): (Spanned<Id>, Item)| {
        let (span, id) = (key.span(), key.into_inner());
        (item.id, item.catalog_kind) = (id.clone(), catalog_kind);
        item.validate().with_context(|| format!("line {}: {catalog_kind}.{id}", line_of(span)))?;
        Ok((id, item))
    };
    entries.into_iter().map(checked).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_entry_is_valid_and_documented() {
        let page = include_str!("../../../../../docs/reference/catalogs.md");
        for catalog_kind in [CatalogKind::Harness, CatalogKind::Tool] {
            for item in Catalog::extended(catalog_kind, String::new()).unwrap().items() {
                assert!(page.contains(&format!("`{}`", item.id)), "{}", item.id);
                for step in &item.root_steps {
                    let parsed = std::process::Command::new("sh").args(["-nc", step]).status().unwrap();
                    assert!(parsed.success(), "{step}");
                }
            }
        }
    }

    #[test]
    fn a_faulty_entry_is_named_with_its_fault() {
        for (fields, fault) in [
            ("", "it needs one of"),
            ("npm = { pakage = 'x' }", "unknown field `pakage`"),
            ("npm = { package = '--global' }", "is not a package"),
            ("npm = { package = 'x' }\nrootSteps = ['true']", "rootSteps"),
            ("npm = { package = 'x' }\nguard = 'other'", "guard"),
            ("npm = { package = 'x' }\nbinary = '../x'", "a name has"),
            ("npm = { package = 'x' }\nafter = [[]]", "empty"),
            ("npm = { package = 'x' }\nhosts = ['a b']", "a b"),
            ("download = [{ url = 'http://a.test/x' }]", "needs a sha256"),
            ("download = [{ url = 'https://a.test/x', sha256 = 'abc' }]", "64 hexadecimal"),
            ("download = [{ url = 'https://a.test/x', format = 'tar.gz' }]", "programs"),
            ("download = [{ url = 'https://a.test/{version}' }]", "{version}"),
            ("script = { url = 'https://a.test/x', owns = ['../x'] }", "below the prefix"),
            ("script = { url = 'https://a.test/x', owns = ['/etc/x'] }", "below the prefix"),
            ("script = { url = 'https://a.test/x', owns = ['share'] }", "is shared"),
            ("script = { url = 'https://a.test/x', owns = ['lib/node_modules/@a/'] }", "is shared"),
            ("script = { url = 'https://a.test/x', owns = ['share/palisade/tools'] }", "is shared"),
        ] {
            let error = Catalog::extended(CatalogKind::Tool, format!("[tool.x]\n{fields}")).err().expect(fields);
            assert!(format!("{error:#}").contains(fault), "{fields}: {error:#}");
        }
    }

    #[test]
    fn the_users_entry_gives_way_only_to_the_users_twin() {
        let own = "[harness.opencode]\nnpm = { package = 'mine' }\n";
        let both = format!("{own}[[harness.opencode-standalone.download]]\nurl = 'https://a.test/x'");
        for (user_catalog, chosen) in [("", "opencode-standalone"), (own, "opencode"), (&both, "opencode-standalone")] {
            let catalog = Catalog::extended(CatalogKind::Harness, user_catalog.into()).unwrap();
            assert_eq!(catalog.find_for_image(&"opencode".parse().unwrap()).unwrap().id.as_str(), chosen);
        }
    }
}
