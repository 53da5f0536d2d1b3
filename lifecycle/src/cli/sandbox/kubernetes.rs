//! The flags of `palisade sandbox install` that say where in a cluster a sandbox runs.

use clap::Args;
use palisade_policies::settings::{KubernetesSettings, Label, Memory};

#[derive(Args, Default, PartialEq)]
pub(super) struct Flags {
    /// The image built by `palisade proxy image`, in a registry that the cluster can pull from
    #[arg(long, value_name = "REF")]
    proxy_image: Option<String>,
    /// The kubeconfig context to use [default: the current one]
    #[arg(long)]
    context: Option<String>,
    /// The namespace to use, created if it does not exist [default: the context's namespace]
    #[arg(long)]
    namespace: Option<Label>,
    /// Run the sandbox under this RuntimeClass, such as gVisor's or Kata's
    #[arg(long, value_name = "NAME")]
    runtime_class: Option<String>,
    /// The StorageClass of the sandbox's home [default: the cluster's default]
    #[arg(long, value_name = "NAME")]
    storage_class: Option<String>,
    /// The size of the sandbox's home [default: 10G]
    #[arg(long, value_name = "SIZE")]
    home_size: Option<Memory>,
    /// Let pods in this namespace read the proxy's metrics
    #[arg(long, value_name = "NAMESPACE")]
    metrics_namespace: Option<Label>,
    /// Print the manifests, without secret values, instead of contacting the cluster
    #[arg(long)]
    pub(super) dry_run: bool,
}

impl Flags {
    pub(super) fn into_settings(self) -> KubernetesSettings {
        let mut own = KubernetesSettings::default();
        (own.proxy_image, own.context, own.namespace) = (self.proxy_image, self.context, self.namespace);
        (own.runtime_class, own.storage_class) = (self.runtime_class, self.storage_class);
        (own.home_size, own.metrics_namespace) = (self.home_size, self.metrics_namespace);
        own
    }
}
