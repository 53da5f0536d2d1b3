//! The operator's mirror for cargo, as a container gets it. No variable can name one.

use toml::{Table, Value};

use super::tool_settings;
use crate::host::Host;
use crate::http::BareUrl;

/// Cargo looks in every folder above the project, and any nearer file wins. So the home's stays the user's to write.
pub(super) const FILE: &str = "/.cargo/config.toml";

/// Longer than any chain that people write, and an end to one that runs in a circle.
const MOST_REPLACEMENTS: usize = 8;

pub(super) fn settings(host: &Host) -> Option<String> {
    replacement(&tool_settings::cargo(host)?.parse().ok()?).map(|kept| kept.to_string())
}

/// What leads from the default registry to one on the network. The names are kept, as cargo refuses two for one URL.
fn replacement(config: &Table) -> Option<Table> {
    let text = |table: &str, name: &str, key: &str| config.get(table)?.get(name)?.get(key)?.as_str();
    let mut kept = Table::new();
    let mut keep = |table: &str, name: &str, key: &str, value: &str| {
        let entry = Table::from_iter([(key.to_owned(), Value::from(value))]);
        kept.entry(table).or_insert(Table::new().into()).as_table_mut().map(|it| it.insert(name.into(), entry.into()));
    };
    let mut name = "crates-io";
    for _ in 0..MOST_REPLACEMENTS {
        let Some(next) = text("source", name, "replace-with") else {
            let (table, key, url) = [("source", "registry"), ("registries", "index")]
                .into_iter()
                .find_map(|(table, key)| Some((table, key, text(table, name, key)?)))?;
            BareUrl::parse(url.trim_start_matches("sparse+")).filter(|_| name != "crates-io")?;
            keep(table, name, key, url);
            return Some(kept);
        };
        keep("source", name, "replace-with", next);
        name = next;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: &str = "source.crates-io.replace-with = 'a'\n";

    #[test]
    fn only_the_way_to_the_mirror_is_kept() {
        let others = "build.rustc-wrapper = '/opt/cache'\nsource.unused.registry = 'https://b.test'\n";
        for way in [
            "source.a.registry = 'sparse+https://a.test/'\n",
            "source.a.replace-with = 'b'\nregistries.b.index = 'sparse+http://a.test:81/'\n",
        ] {
            let kept = replacement(&format!("{START}{way}{others}").parse().unwrap());
            assert_eq!(kept, format!("{START}{way}").parse().ok());
        }
    }

    #[test]
    fn a_way_that_a_container_cannot_follow_is_left_out() {
        for way in ["", "source.a.directory = '/v'", "source.a.registry = 'file:///v'", "source.a.replace-with = 'a'"] {
            assert_eq!(replacement(&format!("{START}{way}").parse().unwrap()), None, "{way}");
        }
    }
}
