//! Another tool's settings in JSON, with the line of each key.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use palisade_policies::text;
use palisade_system::display;
use serde_json::{Map, Value};

pub(super) struct Document {
    pub(super) source: String,
    /// An object.
    pub(super) value: Value,
    shown: String,
    /// Where each key, and each item of a list, starts, by its dotted name.
    offsets: BTreeMap<String, usize>,
}

impl Document {
    /// A key that is given twice is refused, since the first would be dropped without a word.
    pub(super) fn read(file: &Path, limit: u64) -> Result<Self> {
        let shown = display::path(file);
        let source = text::read_lines(file, limit).with_context(|| format!("cannot read {shown}"))?;
        // This comes first because it is strict, and bounds the depth.
        let object: Map<String, Value> =
            serde_json::from_str(&source).with_context(|| format!("{shown} is not a JSON object"))?;
        let tree = jsonc_parser::parse_to_ast(&source, &Default::default(), &Default::default());
        let mut offsets = BTreeMap::new();
        let repeated =
            tree.with_context(|| shown.clone())?.value.and_then(|top| record_offsets(&top, "", &mut offsets));
        let document = Self { source, value: object.into(), shown, offsets };
        match repeated {
            Some(field) => bail!("{}: {field} is given twice; keep one", document.location(&field)),
            None => Ok(document),
        }
    }

    /// `field` is a dotted name.
    pub(super) fn get(&self, field: &str) -> Option<&Value> {
        self.value.pointer(&format!("/{}", field.replace('.', "/")))
    }

    /// `FILE:LINE: FIELD`, to start a message with.
    pub(super) fn describe(&self, field: &str) -> String {
        format!("{}: {field}", self.location(field))
    }

    /// The file, and the line that sets `field`.
    pub(super) fn location(&self, field: &str) -> String {
        let before = self.offsets.get(field).and_then(|offset| self.source.get(..*offset));
        before.map_or(self.shown.clone(), |before| format!("{}:{}", self.shown, before.matches('\n').count() + 1))
    }
}

/// A step of a dotted name. One with a dot of its own is quoted, so that it cannot pass for two.
pub(super) fn dotted_segment(key: &str) -> String {
    if key.contains(['.', '"']) { format!("{key:?}") } else { key.into() }
}

/// Stops at the first key that is there already, and gives its name.
fn record_offsets(value: &ast::Value, prefix: &str, offsets: &mut BTreeMap<String, usize>) -> Option<String> {
    match value {
        ast::Value::Object(object) => object.properties.iter().find_map(|property| {
            let field = format!("{prefix}{}", dotted_segment(property.name.as_str()));
            match offsets.insert(field.clone(), property.range.start) {
                Some(_) => Some(field),
                None => record_offsets(&property.value, &format!("{field}."), offsets),
            }
        }),
        ast::Value::Array(list) => list.elements.iter().enumerate().find_map(|(at, item)| {
            offsets.insert(format!("{prefix}{at}"), item.start());
            record_offsets(item, &format!("{prefix}{at}."), offsets)
        }),
        _ => None,
    }
}
