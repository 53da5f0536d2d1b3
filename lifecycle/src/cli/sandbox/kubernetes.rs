//! The flags of `palisade sandbox install` that say where in a cluster a sandbox runs.

use clap::Args;
use palisade_policies::settings::{KubernetesSettings, Label, Memory};

#[derive(Args, Default, PartialEq)]
pub(super) struct Flags {
    /// The image of `palisade proxy image`, where the cluster can pull it
    #[arg(long, value_name = "REF")]
    proxy_image: Option<String>,
    /// The context in your kubeconfig [default: the current one]
    #[arg(long)]
    context: Option<String>,
    /// It is made if it does not exist [default: the context's]
    #[arg(long)]
    namespace: Option<Label>,
    /// Run the sandbox under this RuntimeClass, such as gVisor's or Kata's
    #[arg(long, value_name = "NAME")]
    runtime_class: Option<String>,
    /// The StorageClass of its home [default: the cluster's]
    #[arg(long, value_name = "NAME")]
    storage_class: Option<String>,
    /// The size of its home [default: 10G]
    #[arg(long, value_name = "SIZE")]
    home_size: Option<Memory>,
    /// Let this namespace read the proxy's metrics
    #[arg(long, value_name = "NAMESPACE")]
    metrics_namespace: Option<Label>,
    /// Print the manifests, without secret values, and ask no cluster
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
