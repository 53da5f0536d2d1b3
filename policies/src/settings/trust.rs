//! What `palisade trust` records of a project's file: its path, its content and the files that it names.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::ProjectFolder;
use super::document::Settings;
use super::file::Problem;
use super::parse::parse_settings;
use crate::{paths, text};

const SIZE_LIMIT: u64 = 8 * 1024 * 1024;

/// A project's file that would loosen something or has lost its trust, as it was when it was read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TrustRequest<T = Settings> {
    /// Where it is.
    pub file: PathBuf,
    /// The fields that were left out.
    pub fields: Vec<String>,
    /// Whether it was trusted before it, or a file that it names, changed.
    pub has_changed: bool,
    /// All that it sets, with what its shared files hold.
    pub asked: T,
    pub(super) source: String,
}

impl TrustRequest {
    /// Of the content that [`Self::fields`] came from, so that what is trusted is what was shown.
    pub fn pin(&self) -> Pin {
        Pin::new(&self.file, &self.source, self.asked.clone())
    }
}

/// One state of a project's file.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Pin {
    file: String,
    sha256: String,
    /// Of what was read from it and its shared files: all of it, and the hook's part. One of those files could be
    /// swapped between being read and being compared.
    readings: Vec<String>,
    named: Vec<NamedPath>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct NamedPath {
    path: PathBuf,
    role: PathRole,
    leads_to: Option<String>,
    sha256: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum PathRole {
    /// Read as further settings, so its content counts.
    Read,
    /// Shown to the sandbox. It changes in daily use, so only its place counts.
    Shown,
}

impl Pin {
    /// Of `file` with the content `source`, which names no shared file.
    pub fn of(file: &Path, source: &str) -> Result<Self, Problem> {
        Ok(Self::new(file, source, parse_settings(file, source)?))
    }

    fn new(file: &Path, source: &str, mut settings: Settings) -> Self {
        let readings = [reading(&settings), reading(&settings.guard)].into_iter().flatten().collect();
        let mut named: Vec<_> = settings.paths().map(|(path, role)| NamedPath::now(path, role, file)).collect();
        let shared = settings.shared.files(Path::new(super::FILE_NAME));
        named.extend(shared.iter().map(|path| NamedPath::now(path, PathRole::Read, file)));
        Self { file: identity(file).to_string_lossy().into(), sha256: digest(source.as_bytes()), readings, named }
    }

    /// The root of the project that the pin of `file` belongs to.
    pub fn project_of(file: &Path) -> PathBuf {
        let file = identity(file);
        let repository = file.ancestors().skip(1).find(|folder| folder.join(".git").exists());
        repository.or(file.parent()).unwrap_or(&file).to_owned()
    }

    /// Where a pin of `file` may be kept, in the folder `pins`: as its project's, and then as that one's repository's.
    pub fn places(pins: &Path, file: &Path) -> Vec<PinPlace> {
        let root = Self::project_of(file);
        let project = ProjectFolder::find(pins.parent().unwrap_or(pins), &root);
        let place = |project: ProjectFolder| {
            let pinned_as = project.record.pinned_as;
            let name = digest(rebased(&identity(file), &root, &pinned_as).as_os_str().as_encoded_bytes());
            PinPlace { path: pins.join(name).with_extension("toml"), root: root.clone(), pinned_as }
        };
        let repository = project.repository();
        [project].into_iter().chain(repository).map(place).collect()
    }

    /// With every path that lies in the project as if that were at `to`.
    fn rebased(mut self, from: &Path, to: &Path) -> Self {
        // As the pin spells them, which need not be as the system does.
        let (from, to) = (from.to_string_lossy(), to.to_string_lossy());
        let rebase = |text: &mut String| {
            *text = rebased(Path::new(text), Path::new(&*from), Path::new(&*to)).to_string_lossy().into();
        };
        rebase(&mut self.file);
        let stays_within =
            |path: &Path| path.is_relative() && !path.starts_with("~") && path.iter().all(|step| step != "..");
        let within = self.named.iter_mut().filter(|named| stays_within(&named.path));
        within.filter_map(|named| named.leads_to.as_mut()).for_each(rebase);
        self
    }

    /// The paths that the file names, as it spells them, each with where it leads if it exists.
    pub fn named(&self) -> impl Iterator<Item = (&Path, Option<&str>)> {
        self.named.iter().map(|named| (named.path.as_path(), named.leads_to.as_deref()))
    }

    /// Whether `content` is what a file that `file` names held when the operator trusted it.
    pub fn covers(pins: &Path, file: &Path, content: &str) -> bool {
        let wanted = Some(digest(content.as_bytes()));
        Self::stored(pins, file).flat_map(|pin| pin.named).any(|named| named.sha256 == wanted)
    }

    /// A damaged record trusts nothing.
    pub(super) fn stored(pins: &Path, file: &Path) -> impl Iterator<Item = Self> {
        Self::places(pins, file).into_iter().filter_map(|place| {
            let pin: Self = toml::from_str(&text::read(&place.path, SIZE_LIMIT).ok()?).ok()?;
            Some(pin.rebased(&place.pinned_as, &place.root))
        })
    }

    pub(super) fn holds(&self, file: &Path, source: &str, layer: &impl Serialize) -> bool {
        self.file == identity(file).to_string_lossy()
            && self.sha256 == digest(source.as_bytes())
            && reading(layer).is_some_and(|reading| self.readings.contains(&reading))
            && self.named.iter().all(|named| *named == NamedPath::now(&named.path, named.role, file))
    }
}

/// Where a pin is kept. It names its project in a way that outlasts a move.
#[derive(Clone, Debug)]
pub struct PinPlace {
    /// The pin's file.
    pub path: PathBuf,
    root: PathBuf,
    pinned_as: PathBuf,
}

impl PinPlace {
    /// `pin` as it is to be written there.
    pub fn to_store(&self, pin: &Pin) -> Pin {
        pin.clone().rebased(&self.root, &self.pinned_as)
    }
}

fn rebased(path: &Path, from: &Path, to: &Path) -> PathBuf {
    path.strip_prefix(from).map_or_else(|_| path.to_owned(), |rest| to.iter().chain(rest).collect())
}

impl NamedPath {
    fn now(path: &Path, role: PathRole, file: &Path) -> Self {
        let real = paths::absolute_from(path, file.parent().unwrap_or(file)).canonicalize().ok();
        let content =
            real.as_ref().filter(|_| role == PathRole::Read).and_then(|real| text::read(real, SIZE_LIMIT).ok());
        Self {
            path: path.to_owned(),
            role,
            leads_to: real.map(|real| real.to_string_lossy().into()),
            sha256: content.map(|content| digest(content.as_bytes())),
        }
    }
}

impl Settings {
    fn paths(&mut self) -> impl Iterator<Item = (&mut PathBuf, PathRole)> {
        let read =
            self.compose_overrides.iter_mut().chain(&mut self.access.upstream_ca).chain(&mut self.image.dockerfile);
        let shown = (self.access.expose.iter_mut().chain(&mut self.access.write))
            .chain(&mut self.checkout)
            .chain(&mut self.storage.home_path);
        let all = read.map(|path| (path, PathRole::Read)).chain(shown.map(|path| (path, PathRole::Shown)));
        all.filter(|(path, _)| !path.as_os_str().is_empty())
    }

    /// Makes each relative path start beside `file`, so that what is used is what was pinned.
    pub(super) fn resolve_paths(&mut self, file: &Path) {
        self.paths().filter(|(path, _)| !path.starts_with("~")).for_each(|(path, _)| *path = beside(file, path));
    }
}

fn beside(file: &Path, path: &Path) -> PathBuf {
    file.parent().unwrap_or(file).join(path)
}

/// The folder is resolved and the name is not: a link to a trusted file elsewhere must not borrow its trust.
fn identity(file: &Path) -> PathBuf {
    let real = file.parent().and_then(|folder| folder.canonicalize().ok()).zip(file.file_name());
    real.map_or_else(|| file.to_owned(), |(folder, name)| folder.join(name))
}

fn reading(layer: &impl Serialize) -> Option<String> {
    toml::to_string(layer).ok().map(|text| digest(text.as_bytes()))
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
