//! agentproto's list of machines. What we do not understand of it is written back as it was.

use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use jsonc_parser::common::Ranged;
use palisade_policies::text;
use palisade_system::{disk, display, paths, variables};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

const MAX_SIZE: u64 = 32 * 1024 * 1024;

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Booted,
    Connected,
    Paused,
    /// Torn down by us or by agentproto.
    Stopped,
    /// The provider no longer has it.
    Gone,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Booted => "booted",
            Self::Connected => "connected",
            Self::Paused => "paused",
            Self::Stopped => "stopped",
            Self::Gone => "gone",
        }
    }

    pub fn is_live(self) -> bool {
        matches!(self, Self::Booted | Self::Connected | Self::Paused)
    }
}

/// The fields of a row that we act on.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    #[serde(rename = "sandboxId")]
    pub id: String,
    pub provider: String,
    pub state: State,
    pub created_at: String,
    pub label: Option<String>,
    pub expires_at: Option<String>,
    #[serde(rename = "originSessionId")]
    pub origin: Option<String>,
    pub attached_sessions: Option<Vec<String>>,
}

impl Row {
    fn read(value: &Value) -> Option<Self> {
        Self::parse(value).ok()
    }

    fn parse(value: &Value) -> Result<Self> {
        ensure!(value.is_object(), "it is not an object");
        let row = Self::deserialize(value)?;
        ensure!(!row.id.is_empty(), "its sandboxId is empty");
        Ok(row)
    }
}

pub struct Ledger {
    path: PathBuf,
}

/// The ledger's content at one moment.
pub struct LedgerSnapshot {
    top: Map<String, Value>,
    rows: Vec<Value>,
    /// The file as it was read.
    source: String,
}

impl Ledger {
    pub fn locate() -> Result<Self> {
        let default = || variables::home().map(|home| home.join(".agentproto/sandboxes.json"));
        let path = variables::path("AGENTPROTO_SANDBOX_LEDGER").map_or_else(default, Ok)?;
        // A link stays a link: the file behind it is the one that is replaced.
        Ok(Self::at(paths::resolve(&std::path::absolute(path)?)))
    }

    pub fn at(path: PathBuf) -> Self {
        Self { path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn read(&self) -> Result<LedgerSnapshot> {
        let parse = || -> Result<LedgerSnapshot> {
            let content = match text::read(&self.path, MAX_SIZE) {
                Err(error) if error.kind() == ErrorKind::NotFound => r#"{"savedAt": null, "sandboxes": []}"#.into(),
                read => read?,
            };
            let mut top: Map<String, Value> = serde_json::from_str(&content)?;
            let rows = top.get_mut("sandboxes").and_then(Value::as_array_mut).map(std::mem::take);
            let rows = rows.with_context(|| format!("line {}: it has no list named sandboxes", lines(&content).0))?;
            Ok(LedgerSnapshot { rows, top, source: content })
        };
        parse().map_err(|error| {
            let path = display::path(&self.path);
            anyhow::anyhow!("the ledger {path} is damaged, and was left as it is: {error}\nRepair it or move it away.")
        })
    }

    /// Reads afresh under a lock, so `edit` should be quick.
    pub fn change<T>(&self, edit: impl FnOnce(&mut LedgerSnapshot) -> T) -> Result<T> {
        disk::private_directory(self.path.parent().context("the ledger's path names no file")?.into())?;
        let _lock = disk::lock(&self.path.with_added_extension("palisade-lock"))?;
        let mut snapshot = self.read()?;
        let before = snapshot.rows.clone();
        let outcome = edit(&mut snapshot);
        if snapshot.rows != before {
            snapshot.top.insert("savedAt".into(), now().into());
            snapshot.top.insert("sandboxes".into(), snapshot.rows.into());
            let mode = self.path.metadata().map_or(0o600, |metadata| metadata.permissions().mode() & 0o777);
            disk::write(&self.path, (serde_json::to_string_pretty(&snapshot.top)? + "\n").as_bytes(), mode)?;
        }
        Ok(outcome)
    }
}

/// The line on which the list of machines starts, or else the first, and the line of each row.
fn lines(source: &str) -> (usize, Vec<usize>) {
    let tree = jsonc_parser::parse_to_ast(source, &Default::default(), &Default::default());
    let top = tree.ok().and_then(|tree| tree.value);
    let fields = top.iter().filter_map(|top| top.as_object()).flat_map(|top| &top.properties);
    let Some(list) = fields.rev().find(|field| field.name.as_str() == "sandboxes") else { return (1, Vec::new()) };
    let ends = Vec::from_iter(source.match_indices('\n').map(|(at, _)| at));
    let line = |value: &jsonc_parser::ast::Value| ends.partition_point(|end| *end < value.start()) + 1;
    (line(&list.value), list.value.as_array().iter().flat_map(|rows| &rows.elements).map(line).collect())
}

impl LedgerSnapshot {
    pub fn rows(&self) -> Vec<Row> {
        self.rows.iter().filter_map(Row::read).collect()
    }

    /// Which rows are not understood, and why.
    pub fn unreadable_rows(&self) -> Vec<String> {
        if self.rows.iter().all(|row| Row::parse(row).is_ok()) {
            return Vec::new();
        }
        let (list, starts) = lines(&self.source);
        let rows = self.rows.iter().zip(starts.into_iter().chain(std::iter::repeat(list)));
        let fault = |(number, (row, line))| Some(format!("row {number} on line {line} ({})", Row::parse(row).err()?));
        (1..).zip(rows).filter_map(fault).collect()
    }

    /// Every row as it is stored, understood or not.
    pub fn raw_rows(&self) -> &[Value] {
        &self.rows
    }

    pub(super) fn row(&self, id: &str) -> Option<Row> {
        Row::read(&self.rows[self.position(id)?])
    }

    /// Finds a row by id, else by label, else by the start of an id.
    pub fn find(&self, wanted: &str) -> Result<Option<Row>> {
        ensure!(!wanted.is_empty(), "name a machine; to see them: palisade remote list");
        let is_named = |row: &&Value| row["sandboxId"] == wanted || row["label"] == wanted;
        let is_understood = self.rows.iter().filter(is_named).all(|row| Row::read(row).is_some());
        ensure!(is_understood, "the ledger has {wanted} in a form that this palisade does not know");
        let rows = self.rows();
        let ways: [&dyn Fn(&Row) -> bool; 3] =
            [&|row| row.id == wanted, &|row| row.label.as_deref() == Some(wanted), &|row| row.id.starts_with(wanted)];
        for matches in ways {
            match rows.iter().filter(|row| matches(row)).collect::<Vec<_>>()[..] {
                [] => {}
                [only] => return Ok(Some(only.clone())),
                ref several => {
                    let ids: Vec<String> = several.iter().map(|row| row.id.clone()).collect();
                    bail!("{wanted} matches several machines; give one of these ids: {}", display::short_list(&ids, 10))
                }
            }
        }
        Ok(None)
    }

    /// Adds the row if there is none. A null among `fields` removes that field.
    pub(super) fn record(&mut self, provider: &str, id: &str, state: State, fields: Value) {
        if self.position(id).is_none() {
            self.rows.insert(0, json!({"sandboxId": id, "provider": provider, "state": state, "createdAt": now()}));
        }
        self.set_state(id, state);
        self.annotate(id, fields);
    }

    /// Also moves the row to the front, since the ledger is ordered by last change.
    pub(super) fn set_state(&mut self, id: &str, state: State) {
        let Some(position) = self.position(id) else { return };
        self.rows[..=position].rotate_right(1);
        self.annotate(id, json!({"state": state, "updatedAt": now()}));
    }

    pub(super) fn annotate(&mut self, id: &str, fields: Value) {
        let row = self.position(id).and_then(|position| self.rows[position].as_object_mut());
        let (Some(row), Value::Object(fields)) = (row, fields) else { return };
        for (name, value) in fields {
            if value.is_null() {
                row.shift_remove(&name);
            } else {
                row.insert(name, value);
            }
        }
    }

    pub fn remove(&mut self, id: &str) {
        if let Some(position) = self.position(id) {
            self.rows.remove(position);
        }
    }

    fn position(&self, id: &str) -> Option<usize> {
        self.rows.iter().position(|row| row["sandboxId"] == id && Row::read(row).is_some())
    }
}

pub(super) fn now() -> String {
    iso(Timestamp::now())
}

/// ISO 8601 with milliseconds, as JavaScript writes it.
pub(super) fn iso(time: Timestamp) -> String {
    format!("{time:.3}")
}
