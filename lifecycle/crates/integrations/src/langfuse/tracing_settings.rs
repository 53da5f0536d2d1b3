//! The settings for tracing to Langfuse, and what they mean for a sandbox's shells.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use palisade_access::secrets::Store;
use palisade_http::{Client, Request, Url};
use palisade_policies::hosts::Entry;
use palisade_policies::settings::LangfuseSettings;
use palisade_sandbox::long_lived::{SandboxEntry, SettingsLayers, credentials};
use palisade_system::operator::Operator;
use serde::{Deserialize, Serialize};

const CLOUD: &str = "https://cloud.langfuse.com";

const ENVIRONMENT_LIMIT: usize = 40;

pub(crate) const KEYS: [&str; 2] = ["LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY"];

/// The settings, with their defaults filled in. Each value is fit to stand between single quotes.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TracingSettings {
    pub enabled: bool,
    pub base_url: String,
    pub environment: String,
    pub user_id: Option<String>,
}

impl TracingSettings {
    pub fn of(settings: &LangfuseSettings, default_environment: &str) -> Result<Self> {
        let given =
            |value: &Option<String>| value.as_deref().map(str::trim).filter(|it| !it.is_empty()).map(String::from);
        let address: Url = given(&settings.base_url).unwrap_or(CLOUD.into()).parse().context("langfuse.baseUrl")?;
        let tracing = Self {
            enabled: settings.enabled == Some(true),
            base_url: address.to_string(),
            environment: given(&settings.environment).unwrap_or_else(|| as_environment(default_environment)),
            user_id: given(&settings.user_id),
        };
        require_plain("langfuse.baseUrl", &tracing.base_url)?;
        require_plain("langfuse.userId", tracing.user_id.as_deref().unwrap_or_default())?;
        ensure!(
            !tracing.enabled || as_environment(&tracing.environment) == tracing.environment,
            "langfuse.environment must be up to {ENVIRONMENT_LIMIT} lower-case letters, digits, `-` and `_`, and must \
             not start with `langfuse`; try {}",
            as_environment(&tracing.environment)
        );
        Ok(tracing)
    }

    pub fn address(&self) -> Result<Url> {
        self.base_url.parse()
    }

    /// Asks from this machine, and sends no key.
    pub fn check_health(&self) -> Result<()> {
        let address = self.address()?.join(&["api", "public", "health"])?;
        let reply = Client::new()?.send(&Request::new("GET", address.clone()))?;
        ensure!(reply.is_success(), "{address} answered {}", reply.status);
        Ok(())
    }

    pub fn host_entry(&self) -> Result<Entry> {
        Ok(self.address()?.origin().rsplit('/').next().unwrap_or_default().parse()?)
    }

    pub fn variables(&self) -> Vec<(&'static str, &str)> {
        let user = self.user_id.as_deref().map(|user| ("LANGFUSE_USER_ID", user));
        [("LANGFUSE_BASE_URL", &*self.base_url), ("LANGFUSE_TRACING_ENVIRONMENT", &self.environment)]
            .into_iter()
            .chain(user)
            .collect()
    }
}

/// The nearest name that Langfuse takes for an environment.
fn as_environment(name: &str) -> String {
    let name = name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    let prefix = if name.starts_with("langfuse") { "_" } else { "" };
    prefix.chars().chain(name.chars()).take(ENVIRONMENT_LIMIT).collect()
}

pub(crate) fn require_plain(what: &str, value: &str) -> Result<()> {
    ensure!(!value.contains(|c: char| c == '\'' || c.is_control()), "{what} holds a quote or a control character");
    Ok(())
}

/// Turning tracing on asks for its keys. They never go without their server's address, which would send them to the
/// cloud, and not at all once tracing is turned off.
pub fn adjust_shell_variables(entry: &SandboxEntry, variables: &mut BTreeMap<String, String>) -> Result<()> {
    let settings = SettingsLayers::of(entry)?.load_trusted()?.langfuse;
    match TracingSettings::of(&settings, entry.name.as_str()) {
        _ if settings.enabled.is_none() => {}
        Ok(tracing) if tracing.enabled => {
            let (stored, bound) =
                (Store::at(&entry.folder, Operator::ABSENT).read()?.secrets, credentials::withheld(entry)?);
            let keys = stored.iter().filter(|(key, _)| KEYS.contains(&key.as_str()) && !bound.contains(key));
            let keys = keys.map(|(key, value)| (key.as_str(), value.expose()));
            variables.extend(keys.chain(tracing.variables()).map(|(name, value)| (name.into(), value.into())));
        }
        _ => variables.retain(|name, _| !KEYS.contains(&name.as_str())),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_environment_has_a_name_that_langfuse_takes() {
        let mut settings = LangfuseSettings::default();
        settings.enabled = Some(true);
        let named = |settings: &LangfuseSettings, default: &str| {
            TracingSettings::of(settings, default).map(|it| it.environment)
        };
        assert_eq!(named(&settings, "Langfuse.Box").unwrap(), "_langfuse-box");
        assert_eq!(named(&settings, &"a".repeat(48)).unwrap().len(), 40);
        settings.environment = Some("My lab".into());
        assert!(named(&settings, "box").unwrap_err().to_string().ends_with("try my-lab"));
    }
}
