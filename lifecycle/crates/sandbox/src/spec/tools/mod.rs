//! The settings of the operator's toolchains and package managers, without their secrets and without their network.

mod catalog;
mod copies;
mod filter;
mod formats;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use palisade_access::credentials::Credentials;
use palisade_policies::data::NameList;
use palisade_policies::text::{self, printable};
use palisade_system::display;
use palisade_system::host::Host;

use self::catalog::{CATALOG, Files};
use self::filter::{Filter, Findings};
use self::formats::Format;
pub(super) use self::variables::{install_under, over_projects_proxy, restore_logins};
use super::environment::Environment;
use super::inputs::{Root, RunInputs, SpecInputs};
use super::layout::{Content, Layout};
use super::tool_settings::SIZE_LIMIT;
use super::{host_programs, outside_paths};

/// A project's file, and the cache in the home that its tool can build from when that is read-only.
const CACHES: [(&str, &str); 2] = [("pom.xml", ".m2/repository"), ("go.mod", "go/pkg/mod")];

/// What one run takes along.
pub(super) struct Tools<'a> {
    inputs: &'a SpecInputs<'a>,
    environment: &'a Environment,
    /// Files of roots in PEM, and Java's stores of them, that the settings named.
    pub(super) roots: Vec<PathBuf>,
    pub(super) keystores: Vec<PathBuf>,
    /// The Javas that the settings name.
    pub(super) javas: Vec<PathBuf>,
    /// For [`restore_logins`].
    pub(super) logins: Vec<String>,
    pub(super) notices: Vec<String>,
}

impl<'a> Tools<'a> {
    pub(super) fn new(inputs: &'a SpecInputs<'a>, environment: &'a Environment) -> Self {
        let Findings { roots, keystores, .. } = adapt_variables(inputs).1;
        Self { inputs, environment, roots, keystores, javas: Vec::new(), logins: Vec::new(), notices: Vec::new() }
    }

    /// Copies the operator's files into the run's home. A sandbox on the host's root passes its `layout`.
    pub(super) fn copy_into_home(&mut self, run: &RunInputs, mut layout: Option<&mut Layout>) {
        let (host, portable, mut copies) = (self.inputs.host, NameList::parse(&CATALOG.portable), BTreeMap::new());
        for files in &CATALOG.files {
            for (name, source) in files.in_home(host) {
                let target = host.home.join(&name);
                match layout.as_deref_mut() {
                    None if !portable.contains(&name.to_string_lossy()) => {}
                    Some(layout) if layout.shows(&target) || self.exposed(&source).is_some() => {
                        if let Some(path) = self.exposed(&source).filter(|_| !layout.shows(&target)) {
                            layout.put(target, Content::Host { path, writable: false });
                        }
                        // The mount stands on it, and a later run then replaces or removes it.
                        copies.insert(name, String::new());
                    }
                    layout => copies.extend(self.copy(files, &source, layout).map(|text| (name, text))),
                }
            }
        }
        host.operator.notify_on_error(copies::update(&run.home.path, &copies));
    }

    fn exposed(&self, source: &Path) -> Option<PathBuf> {
        source.canonicalize().ok().filter(|real| self.inputs.opened.unmasks(real))
    }

    fn copy(&mut self, files: &'static Files, source: &Path, layout: Option<&mut Layout>) -> Option<String> {
        let (host, shown) = (self.inputs.host, display::shell_path(source, &self.inputs.host.directory));
        let is_native = matches!(self.inputs.platform.root, Root::Host);
        let flag = if is_native { format!("; to show the file as it is: --expose {shown}") } else { String::new() };
        let filtered = self.filtered(files, source);
        let (text, found) =
            filtered.inspect_err(|why| self.notices.push(format!("{shown} is left out, as {why}{flag}"))).ok()?;
        if !found.secrets.is_empty() {
            let names = printable(&display::short_list(&found.secrets, 6)).into_owned();
            self.notices.push(format!(
                "left out of {shown}, as they may be secrets: {names}; one that you bind with --credential comes along{flag}"
            ));
        }
        if found.has_proxy && ["HTTPS_PROXY", "https_proxy"].iter().all(|name| host.variable(name).is_none()) {
            self.notices
                .push(format!("the proxy in {shown} is not used; if this machine needs it, export HTTPS_PROXY"));
        }
        layout.into_iter().for_each(|layout| self.show_paths(&found.paths, &shown, layout));
        Some(text).filter(|text| !text.is_empty())
    }

    fn filtered(&mut self, files: &'static Files, source: &Path) -> Result<(String, Findings)> {
        let (host, credentials) = (self.inputs.host, self.inputs.network.credentials.as_ref());
        let is_stand_in = |text: &str| {
            let name = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
            name.is_some_and(|name| self.environment.contains_key(OsStr::new(name.trim_start_matches("env."))))
                || credentials.iter().flat_map(|it| it.placeholders()).any(|(_, placeholder)| placeholder == text)
        };
        let (text, found) = read(source, files, host, credentials, &is_stand_in)?;
        self.roots.extend(found.roots.iter().cloned());
        self.keystores.extend(found.keystores.iter().cloned());
        self.logins.extend(found.logins.iter().cloned());
        Ok((text, found))
    }

    /// A Java is shown. Anything else could be private, so it is only pointed out.
    fn show_paths(&mut self, paths: &[PathBuf], user: &str, layout: &mut Layout) {
        let host = self.inputs.host;
        for path in paths {
            if path.join("bin/java").is_file() {
                host_programs::show_unless_unsafe(layout, host, &self.inputs.writable(), path);
                self.javas.push(path.clone());
            }
            self.notices.extend(outside_paths::notice(layout, user, path, host));
        }
    }

    /// Covers each of the system's files that the sandbox cannot use as it is.
    pub(super) fn cover_system_files(&mut self, layout: &mut Layout) {
        for files in &CATALOG.files {
            for file in files.of_system(self.inputs.host) {
                let is_the_sandboxs = self.inputs.writable().iter().any(|root| file.starts_with(root));
                if !layout.shows(&file) || is_the_sandboxs || self.exposed(&file).is_some() {
                    continue;
                }
                let shown = display::quoted(&display::path(&file));
                let flag = format!("to show the file as it is: --expose {shown}");
                let (text, found) = match self.filtered(files, &file) {
                    Ok(filtered) => filtered,
                    // Nor can the sandbox read it.
                    Err(_) if File::open(&file).is_err() => continue,
                    Err(why) => {
                        self.notices.push(format!("{shown} is left out, as {why}; {flag}"));
                        layout.put(&file, Content::File("\n".into()));
                        continue;
                    }
                };
                let end = (files.format == Format::Shell).then(|| variables::set_again(&text, self.environment));
                if found.is_changed || end.as_ref().is_some_and(|end| !end.is_empty()) {
                    layout.put(&file, Content::File(text + &end.unwrap_or("\n".into())));
                }
                self.notices.extend(
                    found.secrets.first().map(|name| {
                        format!("{} is left out of {shown}, as it may be a secret; {flag}", printable(name))
                    }),
                );
            }
        }
    }

    /// They may hold other projects' private packages, so the sandbox fills caches of its own.
    pub(super) fn name_caches(&mut self, layout: &Layout) {
        let (host, Some(root)) = (self.inputs.host, self.inputs.project_root()) else { return };
        let used = CACHES.iter().filter(|(file, _)| root.join(file).exists()).map(|(_, cache)| host.home.join(cache));
        self.notices.extend(used.filter(|cache| cache.is_dir() && !layout.shows(cache)).map(|cache| {
            let cache = display::shell_path(&cache, &host.directory);
            format!("the sandbox has its own package cache; to use yours instead, read-only: --expose {cache}")
        }));
    }
}

/// The operator's variables, without what points at this machine's network.
pub(super) fn host_variables(inputs: &SpecInputs) -> Environment {
    adapt_variables(inputs).0
}

fn adapt_variables(inputs: &SpecInputs) -> (Environment, Findings) {
    let (host, has_authority, writable) = (inputs.host, inputs.network.credentials.is_some(), inputs.writable());
    let mut filter = Filter { host, has_authority, is_stand_in: &|_| false, own: None, found: Findings::default() };
    let adapt = |(name, value): (&OsString, &OsString)| match name.to_str() {
        Some(text) if !inputs.settings.access.env.iter().any(|passed| passed == text) => {
            Some((name.clone(), variables::adapt(text, value, &writable, &mut filter)?))
        }
        _ => Some((name.clone(), value.clone())),
    };
    (host.variables.iter().filter_map(adapt).collect(), filter.found)
}

/// Cargo's, for a sandbox that gets only its mirror.
pub(super) fn cargo_settings(host: &Host) -> Option<toml::Table> {
    let files = CATALOG.files.iter().find(|files| files.format == Format::Toml)?;
    let (_, source) = files.in_home(host).into_iter().find(|(name, _)| name.starts_with(".cargo"))?;
    read(&source, files, host, None, &|_| false).ok()?.0.parse().ok()
}

fn read(
    source: &Path,
    files: &'static Files,
    host: &Host,
    credentials: Option<&Credentials>,
    is_stand_in: &dyn Fn(&str) -> bool,
) -> Result<(String, Findings)> {
    ensure!(!host.state.passes_sandboxs_link(source), "its path goes through a symlink that a sandbox could have made");
    // A sandbox could have moved a masked file there, so no name in it says anything.
    let is_suspect = host.state.passes_sandboxed_folder(source);
    ensure!(!is_suspect || files.format != Format::GradleScript, "a sandbox could have replaced it");
    let own = if is_suspect { Some("") } else { files.own.as_deref() }.map(NameList::parse);
    let mut filter =
        Filter { host, has_authority: credentials.is_some(), is_stand_in, own, found: Findings::default() };
    // Java's tools write Latin-1.
    let text = text::read_lines(source, SIZE_LIMIT).or_else(|error| match error.kind() {
        std::io::ErrorKind::InvalidData => text::read_lossy(source, SIZE_LIMIT),
        _ => Err(error),
    })?;
    let concealed = credentials.map(|credentials| credentials.conceal(&text));
    let kept = files.format.apply(concealed.as_ref().unwrap_or(&text), &mut filter)?;
    filter.found.is_changed = !kept.split_whitespace().eq(text.split_whitespace());
    filter.found.secrets.dedup();
    Ok((kept, filter.found))
}
