//! Finds, pulls or builds the images of a sandbox.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use palisade_http::BareUrl;
use palisade_policies::hosts::Entry;
use palisade_policies::settings::{ImageSettings, PullPolicy};
use palisade_process::Process;
use palisade_sandbox::hardening::Hardening;
use palisade_sandbox::image_reference::{is_built, require_reference};
use palisade_system::operator::Operator;
use palisade_system::{crypto, disk, programs};
use serde_json::Value;

use super::Engine;
use super::proxy_image::{self, Variant};

const RECIPE: &str = include_str!("../data/sandbox.Dockerfile");
const BUILT: &str = "localhost/palisade-sandbox";
const HELPER: &str = "localhost/palisade-proxy";
const EMPTY: &str = "localhost/palisade-empty:1";
/// The first that the engine has is built on. If it has none, the first is pulled.
const DEBIAN: [&str; 6] = ["trixie-slim", "trixie", "stable-slim", "latest", "bookworm-slim", "bookworm"];

/// How far a command may go for the image.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Freshness {
    /// Only if it is missing.
    Present,
    /// As the pull policy says.
    AsConfigured,
    /// As that, but never by building.
    Unbuilt,
    /// A built image is built again, with today's packages.
    Rebuilt,
}

pub struct Image {
    pub reference: String,
    pub id: String,
    pub search_path: String,
    pub(crate) has_entry_point: bool,
}

/// `earlier` is the image that the sandbox `name` has now.
pub(crate) fn ensure(
    engine: Engine,
    settings: &ImageSettings,
    freshness: Freshness,
    name: &str,
    earlier: Option<&str>,
    operator: Operator,
) -> Result<Image> {
    let policy = match settings.pull_policy.unwrap_or(PullPolicy::Missing) {
        PullPolicy::Always if freshness == Freshness::Present => PullPolicy::Missing,
        policy => policy,
    };
    let (reference, description) = if is_built(settings) {
        ensure!(
            !has_additions(settings),
            "image.dockerfile, image.packages and image.agents describe a project's image; add --checkout DIR, or --image=\"$(palisade build)\""
        );
        build(engine, settings.base.as_deref(), policy, freshness, name, earlier, operator)?
    } else {
        let reference =
            settings.reference.clone().context("no image is named, and Palisade publishes none; use --image=REF")?;
        let description = pull(engine, &reference, policy, operator)?;
        (reference, description)
    };
    Image::described(reference, &description)
}

impl Image {
    pub fn described(reference: String, description: &Value) -> Result<Self> {
        let mut variables = description["Config"]["Env"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let search_path =
            variables.find_map(|variable| variable.strip_prefix("PATH=")).unwrap_or(programs::ROOTS_PATH).into();
        let id = description["Id"].as_str().context("the container engine reported no ID for the image")?.into();
        let has_entry_point = description["Config"]["Entrypoint"].as_array().is_some_and(|words| !words.is_empty());
        Ok(Self { reference, id, search_path, has_entry_point })
    }
}

pub(crate) fn usual_debian(engine: Engine) -> String {
    let debian = DEBIAN.map(|tag| format!("debian:{tag}"));
    let is_present = |base: &&String| engine.inspect("image", base).is_ok_and(|found| found.is_some());
    debian.iter().find(is_present).unwrap_or(&debian[0]).clone()
}

pub(crate) fn pull(engine: Engine, reference: &str, policy: PullPolicy, operator: Operator) -> Result<Value> {
    require_reference(reference)?;
    match (engine.inspect("image", reference)?, policy) {
        (Some(description), PullPolicy::Missing | PullPolicy::Never) => return Ok(description),
        (None, PullPolicy::Never) => bail!("{} has no image {reference}, and image.pullPolicy is never", engine.kind),
        _ => operator.notify(format_args!("pulling {reference}")),
    }
    engine.show(&["pull", "--", reference]).with_context(|| format!("cannot get the image {reference}"))?;
    engine.inspect("image", reference)?.with_context(|| format!("{reference} is missing after it was pulled"))
}

/// Sandboxes share one image until an upgrade gives one its own.
fn build(
    engine: Engine,
    base: Option<&str>,
    policy: PullPolicy,
    freshness: Freshness,
    name: &str,
    earlier: Option<&str>,
    operator: Operator,
) -> Result<(String, Value)> {
    let shared = format!("{BUILT}:{}", &crypto::digest(format!("{base:?}{RECIPE}").as_bytes())[..12]);
    let is_rebuild = freshness == Freshness::Rebuilt;
    // A start keeps the image that an older recipe made.
    let is_fit = |earlier: &&str| {
        earlier.starts_with(&shared) || (earlier.starts_with(BUILT) && freshness == Freshness::Present)
    };
    for candidate in earlier.filter(is_fit).into_iter().chain([shared.as_str()]).filter(|_| !is_rebuild) {
        if let Some(description) = engine.inspect("image", candidate)? {
            return Ok((candidate.into(), description));
        }
    }
    ensure!(
        freshness != Freshness::Unbuilt,
        "the default image is not built yet; leave out --no-build, or use --image=REF"
    );
    let base = &base.map_or_else(|| usual_debian(engine), String::from);
    let advice = "cannot get Debian to build on; name a local one with --base REF, or any image with --image=REF";
    pull(engine, base, policy, operator).context(advice)?;

    let seconds = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let tag = if is_rebuild { format!("{shared}.{name}.{seconds}") } else { shared };
    operator.notify(format_args!("building the sandbox's image on {base}; that takes a few minutes"));
    let context = tempfile::tempdir()?;
    disk::write(&context.path().join("Dockerfile"), RECIPE.as_bytes(), 0o644)?;
    let (base, tag_flag, folder) =
        (format!("--build-arg=BASE={base}"), format!("--tag={tag}"), context.path().to_string_lossy());
    // Rootless Podman may have no network of its own to offer, and the recipe is ours.
    let network = if engine.is_rootless_podman() { "--network=host" } else { "--network=default" };
    engine
        .show(&["build", "--force-rm", "--no-cache", network, &base, &tag_flag, &folder])
        .context("cannot build the image")?;
    let description = engine.inspect("image", &tag)?.context("the image is missing after its build")?;
    Ok((tag, description))
}

/// The image that holds only `binary`, whose SHA-256 is `digest`: the proxy's, and that of every other helper.
pub(crate) fn ensure_helper(engine: Engine, binary: &Path, digest: &str, name: &str) -> Result<String> {
    let tag = format!("{HELPER}:{}.{name}.0", &digest[..12]);
    if engine.inspect("image", &tag)?.is_none() {
        proxy_image::build(&engine.kind.to_string(), binary, &tag, Variant::Plain)?;
    }
    Ok(tag)
}

/// An image with no file, for a container that has all it needs by mounts.
pub(crate) fn ensure_empty(engine: Engine) -> Result<&'static str> {
    if engine.inspect("image", EMPTY)?.is_none() {
        let archive = tar::Builder::new(Vec::new()).into_inner()?;
        let imported = Process::new(engine.command()?.args(["import", "--", "-", EMPTY])).input(&archive).read();
        imported.with_context(|| format!("{} could not make {EMPTY}", engine.kind))?;
    }
    Ok(EMPTY)
}

/// Removes the images that were made for the sandbox `name` alone. One that is still in use stays.
pub(crate) fn remove_own(engine: Engine, name: &str, kept: &[&str]) -> Result<()> {
    let images = engine.output(&["image", "ls", "--format", "{{.Repository}}:{{.Tag}}"])?;
    let is_own = |image: &&str| {
        image.split_once(':').is_some_and(|(repository, tag)| {
            [BUILT, HELPER].contains(&repository) && tag.split('.').nth(1) == Some(name)
        })
    };
    images
        .lines()
        .filter(is_own)
        .filter(|image| !kept.contains(image))
        .for_each(|image| drop(engine.output(&["image", "rm", image])));
    Ok(())
}

/// The mirrors that `image`'s apt is set up for. A fresh container is asked, where no agent has been.
pub(crate) fn apt_mirrors(engine: Engine, image: &str) -> Result<Vec<Entry>> {
    let mut apt = engine.container("run", Hardening::WRITABLE)?;
    apt.args(["--rm", "--network=none", "--entrypoint=apt-get", image]);
    apt.args(["indextargets", "--no-release-info", "--format", "$(REPO_URI)"]);
    let sources = Process::new(apt).read().ok().context("the image has no apt, so its mirrors cannot be looked up")?;
    let mut mirrors: Vec<Entry> = sources.lines().filter_map(BareUrl::parse).map(|url| url.entry()).collect();
    mirrors.sort();
    mirrors.dedup();
    ensure!(!mirrors.is_empty(), "the image's apt names no http or https mirror");
    Ok(mirrors)
}

pub(crate) fn has_additions(settings: &ImageSettings) -> bool {
    settings.dockerfile.is_some()
        || settings.packages.as_ref().is_some_and(|all| !all.is_empty())
        || settings.agents.as_ref().is_some_and(|all| !all.is_empty())
}
