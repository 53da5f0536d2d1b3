//! The `[kubernetes]` table.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Memory;
use super::table::table;
use crate::InvalidValue;

table! {
    /// The `[kubernetes]` table: where in a cluster a sandbox runs.
    KubernetesSettings as "kubernetes" {
        /// The kubeconfig context to use. Default: the current context when the sandbox is installed.
        context as "context": String,
        /// The namespace to run in. Default: the context's namespace.
        namespace as "namespace": Label,
        /// The image that contains the guard and the proxy, built by `palisade proxy image`.
        proxy_image as "proxyImage": String,
        /// The sandbox's RuntimeClass, such as gVisor's or Kata's.
        runtime_class as "runtimeClass": String,
        /// The StorageClass of the sandbox's home. Default: the cluster's default.
        storage_class as "storageClass": String,
        /// The size of the sandbox's home. Default: `10G`.
        home_size as "homeSize": Memory,
        /// The namespace whose pods may read the proxy's metrics.
        metrics_namespace as "metricsNamespace": Label,
    }
}

/// A DNS label, as the name of a namespace has to be.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(try_from = "String")]
pub struct Label(String);

impl Label {
    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Label {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        if (1..=63).contains(&text.len()) && text.bytes().all(allowed) && text.trim_matches('-') == text {
            Ok(Self(text.to_owned()))
        } else {
            Err(InvalidValue::new(
                "a namespace has up to 63 lower-case letters, digits and dashes, and no dash at either end",
            ))
        }
    }
}

impl TryFrom<String> for Label {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
