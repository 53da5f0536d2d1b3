//! Generates the JSON Schema of `palisade.toml`, and the manual's page of keys. Both are committed, so that the generator stays out of the program.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::Value;

use super::document::Settings;
use super::version::Version;
use super::{Cpus, Label, Memory, PackageName, PublishedPort, SCHEMA, SharedName};
use crate::guard::{ArgPattern, BranchPattern, CommandPattern, CustomId, OptionNames, ProgramName, RuleId, Word};
use crate::hosts::{Binding, Entry, RequestRule};
use crate::paths::PathPattern;

macro_rules! described {
    ($($($name:ty),+ => $schema:tt;)*) => {$($(
        impl JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )+)*};
}

described! {
    ArgPattern, Binding, CustomId, Entry, Label, Memory, PackageName, PathPattern, RequestRule, SharedName, Word,
    ProgramName, BranchPattern, CommandPattern, OptionNames
        => {"type": "string"};
    Cpus => {"type": "number", "minimum": 0};
    RuleId => {"type": "string", "enum": Vec::from_iter(RuleId::ALL.iter().map(|id| id.name()))};
    PublishedPort => {"type": ["integer", "string"]};
    Version => {"const": 1};
}

/// TOML has no null.
fn without_null(schema: &mut Schema) {
    if let Some(Value::Array(kinds)) = schema.get_mut("type") {
        kinds.retain(|kind| kind != "null");
    }
    if let Some(Value::Array(choices)) = schema.get_mut("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
    }
}

#[test]
fn the_generated_schema_and_page_are_current() {
    let generator = SchemaSettings::draft07().with_transform(RecursiveTransform(without_null)).into_generator();
    let mut schema = generator.into_root_schema_for::<Settings>().to_value();
    schema.sort_all_objects();
    let text = format!("{schema:#}\n");
    let (page, file) = (page(&schema), concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/settings-keys.md"));
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(file, page).unwrap();
        return std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/data/palisade.schema.json"), text).unwrap();
    }
    let is_current = text == SCHEMA && std::fs::read_to_string(file).is_ok_and(|present| present == page);
    assert!(is_current, "run: UPDATE_GENERATED=1 cargo test --workspace generated");
}

fn page(schema: &Value) -> String {
    let mut page =
        "# All settings keys\n\nThis page is generated from the program. [Settings](settings.md) says which files are \
                    read, and what a project may set.\n"
            .to_owned();
    add_table(&mut page, schema, "Top level", "", schema);
    page
}

/// The keys of `table`, and then a section for each table in it.
fn add_table(page: &mut String, schema: &Value, heading: &str, prefix: &str, table: &Value) {
    let mut inner = Vec::new();
    *page += &format!("\n## {heading}\n\n| Key | Type | Meaning |\n|---|---|---|\n");
    for (key, field) in table["properties"].as_object().unwrap() {
        let (own, items) = (definition(schema, field), definition(schema, &field["items"]));
        let is_table = |it: &Value| it["description"].is_string() && it["properties"].is_object();
        if own != field && is_table(own) {
            inner.push((format!("`[{prefix}{key}]`"), key, own));
        } else if is_table(items) {
            inner.push((format!("`[[{prefix}{key}]]`"), key, items));
        } else {
            let about = field["description"].as_str().unwrap_or_default().replace('\n', " ").replace('|', r"\|");
            *page += &format!("| `{key}` | {} | {about} |\n", kind(schema, own));
        }
    }
    inner.into_iter().for_each(|(heading, key, it)| add_table(page, schema, &heading, &format!("{prefix}{key}."), it));
}

fn definition<'a>(schema: &'a Value, field: &'a Value) -> &'a Value {
    let own = [&field["anyOf"][0], &field["allOf"][0]].into_iter().find(|it| it.is_object()).unwrap_or(field);
    own["$ref"].as_str().and_then(|name| schema.pointer(&name[1..])).unwrap_or(own)
}

fn kind(schema: &Value, field: &Value) -> String {
    let each = |value: &Value| value.as_array().cloned().unwrap_or_else(|| vec![value.clone()]);
    let named = field["oneOf"].as_array().into_iter().flatten().chain([field]);
    let choices = named.flat_map(|it| [each(&it["const"]), each(&it["enum"])].concat()).filter(|it| !it.is_null());
    let choices = Vec::from_iter(choices.map(|it| format!("`{}`", it.to_string().trim_matches('"'))));
    let name = |kind_name: Value| match kind_name.as_str().unwrap_or("value") {
        "array" => format!("list of {}s", kind(schema, definition(schema, &field["items"]))),
        "object" => "table".into(),
        plain => plain.into(),
    };
    if choices.is_empty() {
        Vec::from_iter(each(&field["type"]).into_iter().map(name)).join(" or ")
    } else {
        choices.join(", ")
    }
}
