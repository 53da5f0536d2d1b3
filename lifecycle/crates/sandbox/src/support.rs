//! What a runtime supports. Every setting belongs to a [`Feature`], and a runtime refuses each feature that it has not
//! declared. So no runtime can ignore a new setting by oversight.

use anyhow::{Result, bail};
use palisade_access::settings;
use palisade_policies::settings::Settings;
use palisade_system::display;
use toml::Value;

/// A group of settings that a runtime either honours or does not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    /// What every runtime honours, and what only steers another verb or another setting.
    Common,
    Guard,
    Credentials,
    AddressExemptions,
    TemporaryEntries,
    OpenEgress,
    HostPaths,
    HostVariables,
    Ports,
    SshServer,
    EngineSocket,
    NestedNamespaces,
    ResourceLimits,
    ProcessLimit,
    Image,
    ImageBuild,
    ImageBase,
    ImageContents,
    EntryPoint,
    PullPolicy,
    Checkout,
    ContainerName,
    ComposeOverrides,
    HomeFolder,
    HomeVolume,
    Cluster,
}

/// A name that ends in a dot stands for a whole table.
const FIELDS: [(Feature, &[&str]); 26] = [
    (
        Feature::Common,
        &[
            "version",
            "name",
            "runtime",
            "timezone",
            "acknowledge",
            "git.userName",
            "git.userEmail",
            "access.egressDefaults",
            "access.egressAllow",
            "access.egressDeny",
            "access.requestAllow",
            "access.requestDeny",
            "access.sshPort",
            "access.sshPasswordAuth",
            "access.sshAuthorizedKeys",
            "journal.",
            "langfuse.",
            "shared.",
            "workspace.",
        ],
    ),
    (Feature::Guard, &["guard."]),
    (Feature::Credentials, &["access.credentials", "access.upstreamCa"]),
    (Feature::AddressExemptions, &["access.allowAddresses"]),
    (Feature::TemporaryEntries, &["access.egressTemporary"]),
    (Feature::OpenEgress, &["access.egress"]),
    (Feature::HostPaths, &["access.expose", "access.write"]),
    (Feature::HostVariables, &["access.env"]),
    (Feature::Ports, &["access.publish", "access.hostPorts"]),
    (Feature::SshServer, &["access.ssh"]),
    (Feature::EngineSocket, &["access.dockerSocket"]),
    (Feature::NestedNamespaces, &["access.nestedNamespaces"]),
    (Feature::ResourceLimits, &["limits.cpus", "limits.memory"]),
    (Feature::ProcessLimit, &["limits.processes"]),
    (Feature::Image, &["image.ref"]),
    (Feature::ImageBuild, &["image.mode"]),
    (Feature::ImageBase, &["image.base"]),
    (Feature::ImageContents, &["image.packages", "image.agents", "image.agentfile", "image.dockerfile"]),
    (Feature::EntryPoint, &["image.entrypoint"]),
    (Feature::PullPolicy, &["image.pullPolicy"]),
    (Feature::Checkout, &["checkout"]),
    (Feature::ContainerName, &["containerName"]),
    (Feature::ComposeOverrides, &["composeOverrides"]),
    (Feature::HomeFolder, &["storage.homePath"]),
    (Feature::HomeVolume, &["storage.homeVolume"]),
    (Feature::Cluster, &["kubernetes."]),
];

impl Feature {
    fn of(field: &str) -> Option<Self> {
        let covers = |name: &&str| *name == field || (name.ends_with('.') && field.starts_with(name));
        FIELDS.iter().find(|(_, names)| names.iter().any(covers)).map(|(feature, _)| *feature)
    }
}

/// A runtime's declaration.
pub struct Support {
    pub honoured: &'static [Feature],
    /// Meant for another kind of sandbox. One settings file serves every kind, so these are no error.
    pub not_applicable: &'static [Feature],
    /// Words the error, given the first feature that is refused and the names of all the refused fields.
    pub refusal: fn(Feature, &str) -> String,
}

impl Support {
    pub fn honours(&self, feature: Feature) -> bool {
        feature == Feature::Common || self.honoured.contains(&feature)
    }

    /// Fails if `settings` ask for anything that the runtime has not declared.
    pub fn check(&self, settings: &Settings) -> Result<()> {
        let is_refused = |feature| !self.honours(feature) && !self.not_applicable.contains(&feature);
        let refused = requested(settings)?.into_iter().filter(|(feature, _)| is_refused(*feature));
        let (features, fields): (Vec<_>, Vec<_>) = refused.unzip();
        match features.first() {
            Some(&first) => bail!("{}", (self.refusal)(first, &display::short_list(&fields, 10))),
            None => Ok(()),
        }
    }
}

/// How a runtime of `palisade run` words a refusal.
pub fn refusal_of_run(feature: Feature, fields: &str) -> String {
    if feature == Feature::NestedNamespaces {
        return "a container cannot honour access.nestedNamespaces (--nested-namespaces); use --runtime native, or start \
                the browser with --no-sandbox"
            .into();
    }
    let fields = if feature == Feature::OpenEgress {
        fields.replacen("access.egress", "access.egress = \"open\"", 1)
    } else {
        fields.into()
    };
    format!(
        "`palisade run` cannot honour {fields}; unset the setting with `palisade config set FIELD ''`, and set it \
         for one sandbox with --sandbox NAME"
    )
}

/// The fields of `settings` that ask for one of `features`.
pub fn fields_asking_for(features: &[Feature], settings: &Settings) -> Result<Vec<String>> {
    Ok(requested(settings)?.into_iter().filter(|(it, _)| features.contains(it)).map(|(_, field)| field).collect())
}

fn requested(settings: &Settings) -> Result<Vec<(Feature, String)>> {
    let fields = settings::fields(settings)?.into_iter().filter(|(field, value)| !is_neutral(field, value));
    let classify = |(field, _): (String, _)| match Feature::of(&field) {
        Some(feature) => Ok((feature, field)),
        None => bail!("no runtime supports {field}; leave it out"),
    };
    fields.map(classify).collect()
}

/// Whether `value` only spells out what holds without the field, or turns a feature off.
fn is_neutral(field: &str, value: &Value) -> bool {
    match (field, value) {
        ("limits.cpus", Value::Float(count)) => *count == 0.0,
        ("limits.memory", Value::String(amount)) => amount == "0",
        ("access.egress", Value::String(mode)) => mode == "allowlist",
        ("image.mode", Value::String(mode)) => mode == "image",
        ("image.pullPolicy", Value::String(policy)) => policy == "missing",
        (_, Value::Boolean(is_on)) => field.starts_with("access.") && !is_on,
        (_, Value::String(text)) => text.is_empty(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use palisade_policies::settings::SCHEMA;

    use super::*;

    const PORTS_ONLY: Support = Support {
        honoured: &[Feature::Ports],
        not_applicable: &[Feature::Cluster],
        refusal: |feature, fields| format!("{feature:?}: {fields}"),
    };

    fn refusal(settings: &str) -> Option<String> {
        PORTS_ONLY.check(&toml::from_str(settings).unwrap()).err().map(|error| error.to_string())
    }

    #[test]
    fn what_a_runtime_has_not_declared_is_refused() {
        assert_eq!(refusal("timezone = 'UTC'\naccess.publish = [80]\nkubernetes.context = 'a'"), None);
        assert_eq!(refusal("access.ssh = true").unwrap(), "SshServer: access.ssh");
        assert_eq!(refusal("access.egress = 'open'").unwrap(), "OpenEgress: access.egress");
        assert_eq!(refusal("guard.checkpoints = false").unwrap(), "Guard: guard.checkpoints");
        assert_eq!(
            refusal("limits = {cpus = 1, memory = '1G'}").unwrap(),
            "ResourceLimits: limits.cpus, limits.memory"
        );
    }

    #[test]
    fn a_value_that_asks_for_nothing_is_accepted() {
        let settings = "checkout = ''\naccess = {ssh = false, egress = 'allowlist'}\nlimits = {cpus = 0, memory = '0'}
                        image = {mode = 'image', pullPolicy = 'missing'}";
        assert_eq!(refusal(settings), None);
    }

    #[test]
    fn every_field_of_the_settings_has_a_feature() {
        let schema: serde_json::Value = serde_json::from_str(SCHEMA).unwrap();
        let mut fields = Vec::new();
        for (name, property) in schema["properties"].as_object().unwrap() {
            let referred = property["allOf"][0]["$ref"].as_str().and_then(|pointer| schema.pointer(&pointer[1..]));
            match referred.unwrap_or(property)["properties"].as_object() {
                Some(table) => fields.extend(table.keys().map(|key| format!("{name}.{key}"))),
                None => fields.push(name.clone()),
            }
        }
        assert!(fields.contains(&"access.hostPorts".to_owned()), "{fields:?}");
        fields.retain(|field| Feature::of(field).is_none());
        assert_eq!(fields, [""; 0]);
        assert_eq!(Feature::of("access.somethingNew"), None);
    }
}
