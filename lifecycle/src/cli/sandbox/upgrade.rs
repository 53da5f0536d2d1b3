//! `palisade sandbox upgrade`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use palisade_policies::settings::Settings;
use palisade_sandbox::image_reference;
use palisade_sandbox::long_lived::{Name, SettingsLayers};
use palisade_sandbox::runtime::Change;
use palisade_sandbox::support::Feature;

use super::request::at_version;
use crate::cli::context::open_registry;
use crate::runtimes::RUNTIMES;

#[derive(Args)]
pub(crate) struct Upgrade {
    /// Which sandbox
    name: Option<Name>,
    /// Use this release as the image's tag. Without it, an image that was built here is built again
    #[arg(long, value_name = "X.Y.Z", value_parser = image_reference::parse_version)]
    version: Option<String>,
    /// A static Linux build of palisade for the containers [default: this program]
    #[arg(long, value_name = "PATH")]
    linux_binary: Option<PathBuf>,
    /// On Kubernetes, take guard and proxy from this image
    #[arg(long, value_name = "REF", conflicts_with = "linux_binary")]
    proxy_image: Option<String>,
}

pub(super) fn upgrade(arguments: Upgrade) -> Result<()> {
    let (host, registry) = open_registry()?;
    let entry = registry.find(arguments.name)?;
    let lock = RUNTIMES.lock_sandbox(&entry)?;
    let present = SettingsLayers::of(&entry)?.load_trusted()?;
    let reference = arguments.version.map(|version| at_version(&present.image, &version)).transpose()?;
    let edit = |settings: &mut Settings| {
        settings.image.reference = reference.clone().or(settings.image.reference.take());
        settings.kubernetes.proxy_image = arguments.proxy_image.clone().or(settings.kubernetes.proxy_image.take());
        Ok(())
    };
    let sandbox = RUNTIMES.connect(&entry)?;
    let takes_image = sandbox.runtime().support().honours(Feature::Cluster);
    ensure!(takes_image || arguments.proxy_image.is_none(), "--proxy-image is for Kubernetes; use --linux-binary");
    let image =
        sandbox.upgrade(&host, Change { edit: &edit, binary: arguments.linux_binary, may_build_image: true }, &lock)?;
    Ok(writeln!(io::stdout(), "{} is ready, on {image}", entry.name)?)
}
