//! Codex's managed `requirements.toml`.

use anyhow::{Context, Result};
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table, value};

use super::{Hook, TIMEOUT, is_ours};

pub(crate) const REQUIREMENTS: &str = "/etc/codex/requirements.toml";

pub(crate) fn require(requirements: &mut DocumentMut, hook: &Hook) -> Result<()> {
    let features = table_at(requirements.as_table_mut(), "features")?;
    features["hooks"] = value(true);
    // What is typed into a terminal session reaches no hook.
    features["unified_exec_tty"] = value(false);

    let groups = groups_at(table_at(requirements.as_table_mut(), "hooks")?, "PreToolUse")?;
    groups.retain(|group| !is_ours(&group.get("hooks").map(Item::to_string).unwrap_or_default()));
    let mut handler = Table::new();
    handler["type"] = value("command");
    handler["command"] = value(hook.shell_command());
    handler["timeout"] = value(TIMEOUT);
    let mut group = Table::new();
    group["matcher"] = value("*");
    group["hooks"] = Item::ArrayOfTables([handler].into_iter().collect());
    groups.push(group);
    Ok(())
}

/// An inline table becomes an ordinary one, so that lists of tables can be added to it.
pub(crate) fn table_at<'a>(parent: &'a mut Table, key: &str) -> Result<&'a mut Table> {
    let mut fresh = Table::new();
    fresh.set_implicit(true);
    let item = parent.entry(key).or_insert(Item::Table(fresh));
    *item = std::mem::take(item).into_table().map_or_else(|other| other, Item::Table);
    item.as_table_mut().with_context(|| format!("`{key}` is not a table"))
}

fn groups_at<'a>(hooks: &'a mut Table, event: &str) -> Result<&'a mut ArrayOfTables> {
    let item = hooks.entry(event).or_insert(Item::ArrayOfTables(ArrayOfTables::new()));
    if item.as_array().is_some_and(toml_edit::Array::is_empty) {
        *item = Item::ArrayOfTables(ArrayOfTables::new());
    }
    *item = std::mem::take(item).into_array_of_tables().map_or_else(|other| other, Item::ArrayOfTables);
    item.as_array_of_tables_mut().with_context(|| format!("`hooks.{event}` is not a list of tables"))
}
