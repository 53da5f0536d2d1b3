//! The policy's shape. An unknown key is an error, as it is in OpenShell: it may be a misspelt restriction.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::Spanned;

/// The keys of an endpoint that our settings cannot express.
const WITHOUT_COUNTERPART: &str = "websocket_credential_rewrite request_body_credential_rewrite \
    allow_uninspected_credentials credential_binding credential_signing signing_service signing_region \
    persisted_queries graphql_persisted_queries graphql_max_body_bytes json_rpc mcp";
/// The keys of a rule that narrow it beyond its method and path.
const CONDITIONS: &str = "query command operation_type operation_name fields tool params";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Policy {
    pub(super) version: Option<Spanned<u32>>,
    pub(super) filesystem_policy: Value,
    pub(super) landlock: Value,
    pub(super) process: Value,
    pub(super) network_policies: BTreeMap<String, Group>,
    pub(super) network_middlewares: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Group {
    name: Value,
    pub(super) binaries: Value,
    pub(super) endpoints: Vec<Spanned<Endpoint>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Endpoint {
    pub(super) host: String,
    pub(super) port: Option<u16>,
    pub(super) ports: Vec<u16>,
    pub(super) path: String,
    #[serde(deserialize_with = "lowercase")]
    pub(super) protocol: String,
    pub(super) tls: String,
    pub(super) enforcement: String,
    pub(super) access: String,
    pub(super) rules: Vec<Allow>,
    pub(super) deny_rules: Vec<Match>,
    pub(super) allowed_ips: Vec<String>,
    /// We pass an encoded slash wherever both of its readings are allowed.
    allow_encoded_slash: bool,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Allow {
    pub(super) allow: Match,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Match {
    pub(super) method: String,
    pub(super) path: String,
    #[serde(flatten)]
    pub(super) conditions: BTreeMap<String, Value>,
}

pub(super) fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    }
}

fn only_known(fields: &BTreeMap<String, Value>, known: &str) -> Result<()> {
    match fields.keys().find(|key| !known.split_whitespace().any(|known| known == *key)) {
        Some(key) => bail!("`{key}` is not a known key"),
        None => Ok(()),
    }
}

fn lowercase<'de, D: serde::Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    String::deserialize(from).map(|text| text.to_ascii_lowercase())
}

impl Endpoint {
    pub(super) fn check(&self) -> Result<()> {
        only_known(&self.others, WITHOUT_COUNTERPART)?;
        let mut matches = self.rules.iter().map(|rule| &rule.allow).chain(&self.deny_rules);
        matches.try_for_each(|rule| only_known(&rule.conditions, CONDITIONS))?;
        // Anything but `enforce` opens the host to every request.
        let enforcement = &self.enforcement;
        ensure!(
            matches!(&**enforcement, "" | "audit" | "enforce"),
            "`enforcement: {enforcement}` is not enforce or audit"
        );
        ensure!(self.access.is_empty() || self.rules.is_empty(), "it has both `access` and `rules`");
        let judges = !self.access.is_empty() || !self.rules.is_empty() || !self.deny_rules.is_empty();
        ensure!(
            !judges || !matches!(&*self.protocol, "" | "tcp"),
            "it has rules for requests, but no `protocol: rest`"
        );
        ensure!(
            self.protocol != "rest" || !self.access.is_empty() || !self.rules.is_empty(),
            "it has no `access` or `rules`"
        );
        Ok(())
    }

    pub(super) fn without_counterpart(&self) -> impl Iterator<Item = &String> {
        self.others.iter().filter(|(_, value)| is_set(value)).map(|(key, _)| key)
    }
}

impl Match {
    pub(super) fn has_conditions(&self) -> bool {
        self.conditions.values().any(is_set)
    }
}

impl fmt::Display for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{} {}`", self.method, self.path)?;
        self.conditions.iter().filter(|(_, value)| is_set(value)).try_for_each(|(key, _)| write!(f, " with {key}"))
    }
}
