//! Resolves path arguments, and follows content into and out of files.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use palisade_effects::disk::{self, Planned};
use palisade_effects::effect::{Effect, Extent, Route, Site, Target, WriteMode};
use palisade_effects::file_kind::FileKind;
use palisade_effects::text::UNKNOWN_MARK;
use palisade_effects::value::{Glob, Secret, Value};
use palisade_policies::guard::RuleId;
use palisade_shell::bytes::text_to_path;
use palisade_shell::limits::{self, cost};

use crate::evaluator::Evaluator;
use crate::io::Io;
use crate::state::State;

/// A wildcard with no match to look at still counts if it asks for secrets, as `.env*` does.
fn pattern_secret(evaluator: &Evaluator, target: &Target) -> Option<Secret> {
    let stem = target.path.to_str().filter(|_| target.glob != Glob::None)?.strip_suffix('*')?;
    evaluator.context.secret_at(Path::new(stem))
}

/// Resolves `path`. A last link is followed if asked, or if the path goes on past it, as `link/` does.
pub(crate) fn resolve(evaluator: &mut Evaluator, state: &State, path: &Value, follow_last: bool) -> Target {
    let names = if path.text.len() > disk::PATH_BYTES { path.text.matches('/').count() } else { 0 };
    // The call is refused by now, and an unknown path asks for no more work.
    let path = if evaluator.budget.spend(cost::PATH + names * cost::TOKEN) { path } else { &Value::unknown() };
    let base = if path.text.starts_with(['/', UNKNOWN_MARK]) { None } else { Some(&*state.cwd) };
    let mut full = Value::joined(base.into_iter().chain([path]), "/");
    evaluator.budget.spend(full.text.len() / 4);
    if full.text.starts_with("/proc/self/cwd") {
        full.text.replace_range(.."/proc/self/cwd".len(), &state.cwd.text);
    }
    let mut stem = "";
    let (known, extent) = match full.text.split_once(UNKNOWN_MARK) {
        _ if full.origin.overflowed => (PathBuf::new(), Extent::Overflowed),
        None => (text_to_path(&full.text), Extent::Exact),
        Some(("", _)) => (PathBuf::new(), full.origin.unset.clone().map_or(Extent::Unknown, Extent::Unset)),
        Some((head, tail)) => {
            let mut directory = text_to_path(&head[..=head.rfind('/').unwrap_or_default()]);
            // The unknown part is at least one name, which the first `..` after it takes back.
            tail.split('/').filter(|name| *name == "..").skip(1).for_each(|up| directory.push(up));
            if !tail.split('/').any(|name| name == "..") {
                let name = head.rsplit('/').next().unwrap_or_default();
                stem = name.split(['*', '?', '[', '(']).next().unwrap_or_default().trim_end_matches(['@', '!', '+']);
            }
            let listing = path.origin.listing.clone().filter(|_| tail.is_empty() && head.ends_with('/'));
            (directory, listing.map_or(Extent::Beneath, Extent::Selected))
        }
    };
    let mut target = Target {
        path: known,
        extent,
        stem: stem.into(),
        written: path.text.clone(),
        glob: path.origin.glob,
        site: state.rarely_changed.site,
        exists_unsaved: false,
        created_by_call: false,
    };
    if target.has_known_location() {
        let goes_on = target.extent != Extent::Exact || full.text.ends_with('/') || full.text.ends_with("/.");
        locate(evaluator, &mut target, state, follow_last || goes_on);
    }
    target
}

fn locate(evaluator: &mut Evaluator, target: &mut Target, state: &State, follow_last: bool) {
    if target.site != Site::Local {
        target.path = disk::normalised(&target.path);
        let mounted = state.rarely_changed.mounts.iter().find_map(|(inside, host)| {
            let rest = target.path.strip_prefix(inside).ok();
            rest.map(|rest| host.join(rest)).or_else(|| inside.starts_with(&target.path).then(|| host.clone()))
        });
        let Some(path) = mounted else { return };
        (target.path, target.site) = (path, Site::Local);
    }
    target.path = evaluator.disk.resolve(&target.path, follow_last);
    target.created_by_call = evaluator.disk.is_created_by_call(&target.path);
    target.exists_unsaved = evaluator.disk.on_disk(&target.path).is_some()
        && state.known_to_exist(&target.path) != Some(false)
        && !evaluator.changes.saved.contains(&target.path);
}

/// The content of a file, as far as the call itself tells. A file on disk is an unknown part, which may be secret.
pub(crate) fn read(evaluator: &mut Evaluator, state: &State, path: &Value, io: &Io) -> Value {
    match path.text.as_str() {
        "-" | "/dev/stdin" | "/dev/fd/0" => return stdin(evaluator, io),
        "/dev/null" => return Value::default(),
        text if is_socket(evaluator, text) => return Value::downloaded(),
        _ => {}
    }
    let target = resolve(evaluator, state, path, true);
    if let Some(Planned::File(content)) =
        evaluator.disk.planned.get(&target.path).filter(|_| target.extent == Extent::Exact)
    {
        evaluator.budget.spend_bytes(content.text.len());
        return content.clone();
    }
    let mut content = secret_of(evaluator, &target).map_or_else(Value::unknown, Value::secret);
    content.origin.file = target.local().map(Rc::from);
    content.origin.copies = content.origin.file.clone().map(|file| Rc::from([file]));
    content
}

pub(crate) fn stdin(evaluator: &Evaluator, io: &Io) -> Value {
    let input = io.stdin.as_deref().filter(|input| evaluator.budget.spend_bytes(input.text.len()));
    input.cloned().unwrap_or_default()
}

pub(crate) fn secret_of(evaluator: &mut Evaluator, target: &Target) -> Option<Secret> {
    let by_name = || evaluator.context.secret_at(&Path::new("/").join(&target.written));
    match &target.extent {
        _ if target.site == Site::NewContainer || evaluator.budget.is_spent() => None,
        Extent::Exact if target.site == Site::Remote => {
            evaluator.context.secret_at(&target.path).or_else(|| pattern_secret(evaluator, target))
        }
        Extent::Exact if evaluator.disk.kind(&target.path) == Some(FileKind::Directory) => None,
        Extent::Exact => {
            evaluator.disk.secret_in(&target.path).or_else(|| pattern_secret(evaluator, target)).or_else(|| {
                // A link named like a secret is one, wherever it leads.
                let name =
                    Path::new(&target.written).file_name().filter(|name| target.path.file_name() != Some(name))?;
                evaluator.context.secret_at(&evaluator.context.root.join(name))
            })
        }
        Extent::Selected(selection) => evaluator.disk.secret_beneath(target, selection, &mut |_, _| true),
        Extent::Beneath => evaluator.context.secret_at(&target.path.join(target.written.rsplit('/').next()?)),
        Extent::Unknown | Extent::Unset(_) | Extent::Overflowed => by_name(),
    }
}

/// Records a write, and gives the file the content that it starts from.
pub(crate) fn begin_write(evaluator: &mut Evaluator, target: Target, mode: WriteMode) {
    if target.extent == Extent::Exact {
        let is_secret = secret_of(evaluator, &target);
        let keeps = mode != WriteMode::Replace;
        if !keeps || !evaluator.disk.planned.contains_key(&target.path) {
            let unread = || {
                let mut content = Value::unknown().line();
                content.origin.copies = Some(Rc::from([Rc::from(target.path.as_path())]));
                content
            };
            let earlier = match is_secret {
                Some(secret) if keeps || target.exists_unsaved => Value::secret(secret),
                _ if keeps && target.exists_unsaved => evaluator
                    .disk
                    .text(&target.path, limits::SOURCE_BYTES / 16)
                    .map_or_else(unread, |text| text.replace("\r\n", "\n").into()),
                _ => Value::default(),
            };
            evaluator.disk.planned.insert(target.path.clone(), Planned::File(earlier));
        }
    }
    evaluator.record(Effect::Write { target, mode });
}

/// Adds to a file that `begin_write` has opened.
pub(crate) fn store(evaluator: &mut Evaluator, target: &Target, content: &Value) {
    if content.origin.secret.is_some() {
        reveal(evaluator, content, Route::Copied(target.clone()));
    }
    if let Some(Planned::File(stored)) = evaluator.disk.planned.get_mut(&target.path) {
        stored.push(content);
        stored.origin.uncommitted = false;
        // What a program generates into a file named like a secret is one.
        if content.known().is_none() && stored.origin.secret.is_none() {
            stored.origin.secret = evaluator
                .context
                .secret_at(&target.path)
                .filter(|_| !content.origin.downloaded_or_decoded)
                .map(Rc::new);
        }
    }
}

pub(crate) fn reveal(evaluator: &mut Evaluator, content: &Value, route: Route) {
    if let Some(secret) = content.origin.secret.clone() {
        evaluator.record(Effect::Reveal { secret, route });
    }
}

pub(crate) fn is_socket(evaluator: &mut Evaluator, path: &str) -> bool {
    let is_socket = path.starts_with("/dev/tcp/") || path.starts_with("/dev/udp/");
    if is_socket {
        evaluator.hazard(RuleId::RawSocket, format!("opens {}", palisade_effects::text::for_display(path)));
    }
    is_socket
}
