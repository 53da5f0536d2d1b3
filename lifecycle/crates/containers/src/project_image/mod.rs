//! A project's own image: a base or a Dockerfile, packages and agents, under a name that follows the project's files.

mod build;
mod dockerfile;
mod mirrors;
mod packages;
pub mod provision;

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use palisade_access::egress::Egress;
use palisade_agents::catalog::{Catalog, Id, Item, install};
use palisade_policies::settings::{AccessSettings, ImageSettings, PackageName, PullPolicy, Settings};
use palisade_policies::text;
use palisade_sandbox::image_reference::is_built;
use palisade_sandbox::spec::PROXY_PORT;
use palisade_system::host::Host;
use palisade_system::operator::Operator;
use palisade_system::{crypto, disk};
use serde::{Deserialize, Serialize};

use self::build::Build;
use self::dockerfile::Dockerfile;
use self::provision::BuildPlan;
pub use self::provision::{PROVISION_VERB, provision};
use crate::image::{self, Image, has_additions};
use crate::{Engine, EngineKind};

const DEFAULT_AGENTS: [&str; 2] = ["goose", "opencode"];
/// For the Debian that is built on where no base is named.
const DEFAULT_PACKAGES: [&str; 3] = ["ca-certificates", "curl", "git"];

pub fn is_named(settings: &ImageSettings) -> bool {
    settings.reference.is_some() || settings.base.is_some() || has_additions(settings)
}

pub struct Recipe<'a> {
    host: &'a Host,
    settings: &'a ImageSettings,
    access: &'a AccessSettings,
    root: PathBuf,
    catalog: &'a Catalog,
    dockerfile: Option<Dockerfile>,
    pub agents: Vec<&'a Item>,
    /// The folder that gives the image its name.
    folder: PathBuf,
    /// Of the project's files.
    text: String,
    pub(crate) may_build: bool,
    operator: Operator,
}

/// The last build, which a change to a comment or a host can use again.
#[derive(Deserialize, Serialize)]
struct Built {
    ingredients: String,
    id: String,
}

impl<'a> Recipe<'a> {
    /// `files` are the project's that exist, the nearest last.
    pub fn new(
        host: &'a Host,
        Settings { image: settings, access, .. }: &'a Settings,
        catalog: &'a Catalog,
        files: &[PathBuf],
        root: &Path,
    ) -> Result<Self> {
        let names = match &settings.agents {
            _ if !is_built(settings) => Vec::new(),
            Some(names) => names.clone(),
            None if settings.dockerfile.is_some() => Vec::new(),
            None => DEFAULT_AGENTS.map(String::from).into(),
        };
        let find = |name: &String| {
            let id: Id = name.trim().to_lowercase().parse().map_err(|problem| anyhow!("{name:?}: {problem}"))?;
            let item = catalog.find_for_image(&id)?;
            install::require_installable(item).map(|()| item)
        };
        let agents = names.iter().map(find).collect::<Result<_>>().context("image.agents")?;
        let read = |file: &PathBuf| text::read(file, 1 << 20).unwrap_or_default().replace("\r\n", "\n");
        let folder = files.last().and_then(|file| file.parent()).unwrap_or(root).to_owned();
        let (text, operator) = (files.iter().map(read).collect(), host.operator);
        let dockerfile = settings.dockerfile.as_deref().filter(|_| is_built(settings));
        let dockerfile = dockerfile.map(|path| Dockerfile::read(host, path, files)).transpose()?;
        Ok(Self {
            host,
            settings,
            access,
            root: root.into(),
            catalog,
            dockerfile,
            agents,
            folder,
            text,
            may_build: true,
            operator,
        })
    }

    /// Builds it if it is missing, or with `force`. `records` are the project's.
    pub fn ensure(&self, engine: Engine, records: &Path, force: bool) -> Result<Image> {
        let policy = self.settings.pull_policy.unwrap_or(PullPolicy::Missing);
        if !is_built(self.settings) {
            if has_additions(self.settings) {
                self.operator.notify(
                    "image.ref is used as it is, so image.dockerfile, image.packages and image.agents are ignored; to build on it, name it as image.base instead",
                );
            }
            let reference = self.settings.reference.as_deref().context("image.mode is `image`; set image.ref too")?;
            return Image::described(reference.into(), &pull(engine, reference, policy, "image.ref", self.operator)?);
        }
        let base = self.dockerfile.as_ref().map(Dockerfile::text).or(self.settings.base.as_deref());
        let packages = match (&self.settings.packages, base) {
            (Some(packages), _) => packages.clone(),
            (None, Some(_)) => Vec::new(),
            (None, None) => DEFAULT_PACKAGES.iter().flat_map(|name| PackageName::try_from(name.to_string())).collect(),
        };
        let recipes = self.agents.iter().map(|item| item.recipe_digest()).collect::<Result<Vec<_>>>()?;
        let mut ingredients = serde_json::to_vec(&(base, &packages, recipes))?;
        // A Dockerfile copies the project's files, so no other project may share its image.
        ingredients.extend(self.dockerfile.iter().flat_map(|_| records.as_os_str().as_encoded_bytes()));
        let ingredients = crypto::digest(&ingredients);
        let name = name(&self.folder, &format!("{ingredients}{}", self.text));
        let record = records.join(format!("image-{}.json", engine.kind));
        // It only saves time, so a damaged one is passed over.
        let earlier = disk::read_json::<Built>(&record).ok().flatten();
        if let Some(description) = engine.inspect("image", &name)?.filter(|_| !force) {
            let image = Image::described(name, &description)?;
            // The command that built it may have been cut short before it could say so.
            if earlier.is_none_or(|earlier| earlier.id != image.id) {
                let _ = disk::write_json(&record, &Built { ingredients, id: image.id.clone() });
            }
            return Ok(image);
        }
        match earlier.filter(|earlier| !force && earlier.ingredients == ingredients) {
            Some(Built { id, .. }) if engine.output(&["tag", "--", &id, &name]).is_ok() => {}
            _ => self.build(engine, &name, packages, policy, force)?,
        }
        let description = engine.inspect("image", &name)?.context("the image is missing after its build")?;
        let image = Image::described(name, &description)?;
        disk::write_json(&record, &Built { ingredients, id: image.id.clone() }).map(|()| image)
    }

    fn build(
        &self,
        engine: Engine,
        name: &str,
        packages: Vec<PackageName>,
        policy: PullPolicy,
        anew: bool,
    ) -> Result<()> {
        anyhow::ensure!(self.may_build, "the project's image is not built yet; leave out --no-build");
        let (base, description) = if let Some(file) = &self.dockerfile {
            let id_of = |base: String| {
                Ok(Image::described(base.clone(), &pull(engine, &base, policy, "FROM", self.operator)?)?.id)
            };
            let bases = file.bases().into_iter().map(id_of).collect::<Result<Vec<_>>>()?;
            let instead = self.settings.base.as_ref().map_or("", |_| ", in place of image.base");
            self.operator.notify(format_args!("building {name} from image.dockerfile{instead}"));
            let base = format!("{name}:base");
            self.planned(engine, Vec::new(), Vec::new())?.dockerfile(file, &bases, &self.root, &base, anew)?;
            let description = engine.inspect("image", &base)?.context("the image is missing after its build")?;
            (base, description)
        } else {
            let base = self.settings.base.clone().unwrap_or_else(|| image::usual_debian(engine));
            let description = pull(engine, &base, policy, "image.base", self.operator)?;
            self.operator.notify(format_args!("building {name} on {base}"));
            (base, description)
        };
        if packages.is_empty() && self.agents.is_empty() {
            return engine.output(&["tag", "--", &base, name]).map(drop);
        }
        let agents = self.agents.iter().map(|item| item.id.clone()).collect();
        self.planned(engine, packages, agents)?.additions(&description, name)
    }

    fn planned(&self, engine: Engine, packages: Vec<PackageName>, agents: Vec<Id>) -> Result<Build> {
        let egress = self.egress()?;
        let proxy =
            palisade_proxy::client_environment(&Ipv4Addr::LOCALHOST.to_string().parse()?, PROXY_PORT, "palisade");
        let environment = proxy.into_iter().map(|(name, value)| (name.into(), value)).chain(egress.environment.clone());
        let catalog = self.catalog.user_catalog.clone();
        let plan = BuildPlan { packages, agents, catalog, environment: environment.collect() };
        Ok(Build { engine, plan, egress, operator: self.operator })
    }

    /// The hosts that the operator has allowed, and those that the agents are installed from. No credential is bound.
    fn egress(&self) -> Result<Egress> {
        let mut access = AccessSettings::default();
        access.egress_defaults = Some(false);
        access.egress_allow.clone_from(&self.access.egress_allow);
        access.egress_deny.clone_from(&self.access.egress_deny);
        access.allow_addresses.clone_from(&self.access.allow_addresses);
        for item in &self.agents {
            access.egress_allow.extend(item.needed_hosts()?);
        }
        Egress::resolve(&access, Vec::new(), &self.host.state, std::slice::from_ref(&self.root), self.operator)
    }
}

/// Each engine keeps images of its own, and the choice between the engines may have been ours.
fn pull(
    engine: Engine,
    reference: &str,
    policy: PullPolicy,
    field: &str,
    operator: Operator,
) -> Result<serde_json::Value> {
    let other = if engine.kind == EngineKind::Docker { EngineKind::Podman } else { EngineKind::Docker };
    image::pull(engine, reference, policy, operator).with_context(|| {
        match (Engine { kind: other }).inspect("image", reference) {
            Ok(Some(_)) => {
                format!("{other} has {reference}; to use that, add --runtime {other}, or set runtime = \"{other}\"")
            }
            _ => format!("{field} has to name an image that {} can get", engine.kind),
        }
    })
}

fn name(folder: &Path, content: &str) -> String {
    let spelt = folder.file_name().unwrap_or_default().to_string_lossy();
    let plain = spelt.chars().take(100).map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
    format!("agent-{}-{}", String::from_iter(plain), &crypto::digest(content.as_bytes())[..16])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_folder_gives_a_name_that_an_engine_takes() {
        assert_eq!(name(Path::new("/a/My Café_v1.2"), ""), "agent-my-caf--v1-2-e3b0c44298fc1c14");
    }
}
