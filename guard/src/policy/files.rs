//! What may be deleted, moved, overwritten or given another mode, by where it is.

use std::path::Path;

use palisade_effects::context::{Context, home_of};
use palisade_effects::disk::Disk;
use palisade_effects::effect::{Extent, Site, Target, WriteMode};
use palisade_effects::file_kind::FileKind;
use palisade_effects::selection::Selection;
use palisade_effects::text::{UNKNOWN_MARK, is_one_of};
use palisade_effects::value::Glob;
use palisade_policies::guard::RuleId;
use palisade_policies::paths::without_private;

use super::guard_files::{guard_files_beneath, is_guard_file};

/// Files without which the system does not start or let anyone in, and directories of such files.
const CRITICAL_FILES: &str =
    "/etc/passwd /etc/shadow /etc/group /etc/gshadow /etc/sudoers /etc/fstab /etc/crontab /etc/hosts /boot";
const ROOTS: &str = "/bin /boot /etc /home /lib /usr /var /Applications /Library /System /Users /private";
const PROGRAMS: &str = "/bin /sbin /lib /lib64 /usr/bin /usr/sbin /usr/lib /usr/lib64 /System";
/// Where services and people keep data.
const DATA: &str = "/srv /data /mnt /media /backup /backups /Volumes /var/lib /var/backups /var/mail /var/spool";
const DISKS: &str = "sd hd vd xvd nvme mmcblk disk rdisk mapper/ md dm- zd nbd mtd root mem kmem port";
/// Typical files of a repository, to test whether a filter would take any.
const GIT_FILES: &str = "HEAD config index objects/ab/cdef objects/pack/pack-1.pack refs/heads/main";

fn is_under(path: &Path, directories: &str) -> bool {
    directories.split(' ').any(|directory| without_private(path).starts_with(directory))
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The directory that a target empties, or else the target itself.
fn emptied_path<'a>(target: &'a Target, disk: &Disk) -> Option<&'a Path> {
    match &target.extent {
        Extent::Exact if target.glob == Glob::Everything => target.path.parent(),
        Extent::Exact => Some(&target.path),
        Extent::Selected(selection) if selection.takes_any_name(disk.budget) => Some(&target.path),
        _ => None,
    }
}

fn is_root(path: &Path, target: &Target, context: &Context) -> bool {
    (target.site == Site::Local && context.home.starts_with(path))
        || path.parent().is_none()
        || home_of(path) == Some(path)
        || is_one_of(&without_private(path).to_string_lossy(), ROOTS)
}

/// Rules about particular paths, which hold for any change to them.
fn path_rules(target: &Target, whole_tree: bool, disk: &mut Disk) -> Vec<RuleId> {
    let context = disk.context;
    if target.site != Site::Local || !target.has_known_location() {
        return Vec::new();
    }
    let protected = &context.settings.protected_paths;
    disk.budget.spend(protected.len() * 8);
    let everything = Selection::default();
    let selection = match &target.extent {
        Extent::Selected(selection) => Some(&**selection),
        Extent::Exact if whole_tree && !protected.is_empty() => Some(&everything),
        _ => None,
    };
    let mut holds = |wanted: &dyn Fn(&Path, &mut Disk) -> bool| {
        selection.filter(|_| context.in_project(&target.path)).is_some_and(|selection| {
            let is_by_name = selection.filter.goes_by_name();
            disk.find(&target.path, *selection.depth.end(), |disk, path, kind| {
                (!is_by_name || disk.selects(target, selection, path, kind))
                    && wanted(path, disk)
                    && (is_by_name || disk.selects(target, selection, path, kind))
            })
            .is_some()
        })
    };
    let holds_protected = !protected.is_empty() && holds(&|path, _| context.listed(protected, path));
    let holds_own = target.extent != Extent::Exact && holds(&|path, disk| is_guard_file(path, false, disk));
    let is_exact_tree = whole_tree && target.extent == Extent::Exact;
    let is_above_protected = is_exact_tree
        && protected
            .iter()
            .filter_map(|pattern| pattern.literal(&context.home, &context.root))
            .any(|path| path.starts_with(&target.path));
    let mut rules = Vec::new();
    rules.extend((holds_own || is_guard_file(&target.path, is_exact_tree, disk)).then_some(RuleId::SelfFiles));
    rules.extend(
        (holds_protected || is_above_protected || context.listed(protected, &target.path))
            .then_some(RuleId::ProtectedPath),
    );
    rules
}

/// The part of `path` inside the `.git` of a repository that was there before the call.
fn in_git_directory<'a>(target: &'a Target, disk: &mut Disk) -> Option<&'a Path> {
    let context = disk.context;
    let git = target.path.ancestors().find(|path| path.ends_with(".git")).filter(|_| target.site == Site::Local)?;
    let is_scratch = if context.in_project(git) { context.is_build_output(git) } else { context.is_disposable(git) };
    let is_real = git.parent() == context.project() || (!is_scratch && disk.on_disk(git).is_some());
    target.path.strip_prefix(git).ok().filter(|_| is_real && !target.created_by_call)
}

fn deletes_git(target: &Target, disk: &mut Disk) -> bool {
    let inside = in_git_directory(target, disk);
    match (&target.extent, inside) {
        (Extent::Selected(selection), _)
            if target.site == Site::Local && (inside.is_some() || disk.context.project() == Some(&target.path)) =>
        {
            let git = target
                .path
                .ancestors()
                .find(|path| path.ends_with(".git"))
                .map_or_else(|| target.path.join(".git"), Path::to_owned);
            disk.on_disk(&git).is_some()
                && (GIT_FILES.split(' ').any(|file| disk.selects(target, selection, &git.join(file), FileKind::File))
                    || (inside.is_none() && disk.selects(target, selection, &git, FileKind::Directory)))
        }
        (_, Some(inside)) => {
            let name = name_of(inside);
            !(name.ends_with(".lock")
                || name.ends_with(".sample")
                || name.ends_with(".swp")
                || name.ends_with("MSG")
                || is_one_of(name, "gc.log gc.pid FETCH_HEAD"))
        }
        _ => false,
    }
}

pub(super) fn delete(target: &Target, recursive: bool, disk: &mut Disk) -> Vec<RuleId> {
    let context = disk.context;
    match &target.extent {
        _ if target.site == Site::NewContainer => return Vec::new(),
        Extent::Overflowed => return vec![RuleId::ShellUnclear],
        Extent::Unset(_) if is_root_when_empty(&target.written) => {
            return vec![RuleId::DeleteEmptyVariable, RuleId::DeleteUnresolved];
        }
        Extent::Unset(_) | Extent::Unknown => return vec![RuleId::DeleteUnresolved],
        _ => {}
    }
    let mut rules = Vec::new();
    let is_local = target.site == Site::Local;
    let is_many = recursive || target.glob != Glob::None || target.extent != Extent::Exact;
    let emptied = emptied_path(target, disk).filter(|_| is_many);
    if emptied.is_some_and(|path| is_root(path, target, context)) {
        rules.push(RuleId::DeleteRoot);
    } else if is_local && emptied.zip(context.project()).is_some_and(|(path, project)| project.starts_with(path)) {
        rules.push(RuleId::DeleteProject);
    }
    rules.extend(deletes_git(target, disk).then_some(RuleId::DeleteGit));
    rules.append(&mut path_rules(target, recursive, disk));
    if is_local && context.in_project(&target.path) {
        rules.extend(loses_secret(target, disk).then_some(RuleId::SecretOverwrite));
        rules.extend(
            (target.extent == Extent::Beneath && !context.is_build_output(&target.path))
                .then_some(RuleId::DeleteUnresolved),
        );
        rules.extend(recursive.then_some(RuleId::DeleteRecursive));
    } else if loses_data(target, recursive, is_many, context) {
        rules.push(RuleId::DeleteOutside);
    }
    rules
}

/// Whether `$X/...` names the root, all of it or a directory of the system when `$X` is empty.
fn is_root_when_empty(written: &str) -> bool {
    let rest = written.replace(UNKNOWN_MARK, "");
    rest.starts_with('/')
        && (is_one_of(rest.trim_end_matches(['/', '*']), ROOTS) || rest.trim_matches(['/', '*', '.']).is_empty())
}

fn loses_secret(target: &Target, disk: &mut Disk) -> bool {
    match &target.extent {
        _ if disk.context.is_build_output(&target.path) => false,
        Extent::Selected(selection) => disk.secret_beneath(target, selection, &mut |_, _| true).is_some(),
        _ => {
            let is_backup =
                is_one_of(name_of(&target.path).rsplit('.').next().unwrap_or_default(), "bak backup tmp old orig");
            target.exists_unsaved
                && !is_backup
                && disk.on_disk(&target.path) == Some(FileKind::File)
                && disk.secret_in(&target.path).is_some()
        }
    }
}

/// For a target outside the project.
fn loses_data(target: &Target, recursive: bool, is_many: bool, context: &Context) -> bool {
    let path = &*target.path;
    let probe = if target.extent == Extent::Exact { path.to_owned() } else { path.join("any") };
    let is_cache = match &target.extent {
        Extent::Selected(selection) => selection.filter.takes_only_caches(),
        _ => path.iter().any(|name| is_one_of(&name.to_string_lossy(), "node_modules __pycache__ .pytest_cache")),
    };
    let is_remote_output =
        target.site == Site::Remote && (context.is_build_output(path) || is_one_of(name_of(path), "tmp cache"));
    if target.created_by_call || is_cache || is_remote_output || context.is_disposable(&probe) {
        return false;
    }
    let name = target.written.rsplit('/').next().unwrap_or_default();
    let is_transient = is_one_of(name.rsplit('.').next().unwrap_or_default(), "log pid lock sock tmp swp")
        || is_one_of(name, "nohup.out lock lock-frontend");
    if !recursive && (is_transient || is_under(path, "/var/log")) {
        return false;
    }
    if let Some(relative) = context.in_home(path) {
        let is_tool = relative.parent().is_some_and(|directory| directory.ends_with("bin"));
        let is_absent_setting =
            target.site == Site::Local && !target.exists_unsaved && relative.to_string_lossy().starts_with('.');
        return is_many || !(is_tool || (is_absent_setting && context.secret_at(path).is_none()));
    }
    // Clearing a directory of a service's configuration, such as /etc/nginx/sites-enabled/*, is part of setting it up.
    let is_service_setting = is_under(&probe, "/etc") && without_private(&probe).iter().count() > 4;
    (is_many && !is_service_setting)
        || is_under(path, CRITICAL_FILES)
        || is_under(path, DATA)
        || (is_under(path, PROGRAMS) && !path.starts_with("/lib/systemd"))
}

pub(super) fn move_path(source: &Target, destination: &Target, disk: &mut Disk) -> Vec<RuleId> {
    let context = disk.context;
    let stays_in_project =
        context.in_project(&destination.path) && context.in_project(&source.path) && context.root != source.path;
    let is_thrown_away = context.is_disposable(&destination.path) && !context.in_project(&destination.path)
        || destination.path.starts_with("/dev");
    let is_tree = source.local().is_none_or(|path| disk.on_disk(path) != Some(FileKind::File));
    let mut rules = delete(source, is_tree, disk);
    rules.retain(|rule| match rule {
        RuleId::DeleteOutside => is_thrown_away || is_under(&source.path, CRITICAL_FILES),
        RuleId::DeleteProject => !stays_in_project,
        RuleId::DeleteRecursive | RuleId::DeleteUnresolved | RuleId::SecretOverwrite => false,
        _ => true,
    });
    rules
}

/// Judges the files that copying a directory adds at `destination`.
pub(super) fn copy_directory(source: &Target, destination: &Target, disk: &mut Disk) -> Vec<RuleId> {
    let (context, mut rules) = (disk.context, path_rules(destination, false, disk));
    let (Extent::Selected(selection), Site::Local, Some(root)) = (&source.extent, source.site, destination.local())
    else {
        return rules;
    };
    let brings = |relative: &Path, disk: &mut Disk| {
        let path = source.path.join(relative);
        disk.kind(&path).is_some_and(|kind| disk.selects(source, selection, &path, kind))
            && disk.on_disk(&root.join(relative)) != Some(FileKind::File)
    };
    if guard_files_beneath(root, disk).into_iter().any(|relative| brings(relative, disk)) {
        rules.push(RuleId::SelfFiles);
    }
    let protected = &context.settings.protected_paths;
    let brings_protected = |disk: &mut Disk, path: &Path, _| {
        let relative = path.strip_prefix(&source.path).unwrap_or(path);
        context.listed(protected, &root.join(relative)) && brings(relative, disk)
    };
    if !protected.is_empty()
        && context.in_project(root)
        && disk.find(&source.path, usize::MAX, brings_protected).is_some()
    {
        rules.push(RuleId::ProtectedPath);
    }
    rules.sort_unstable_by_key(|rule| rule.name());
    rules.dedup();
    rules
}

pub(super) fn write(target: &Target, mode: WriteMode, disk: &mut Disk) -> Vec<RuleId> {
    let (context, path) = (disk.context, &*target.path);
    let text = if target.extent == Extent::Beneath { target.written.as_str().into() } else { path.to_string_lossy() };
    let is_disk = text.strip_prefix("/dev/").is_some_and(|name| DISKS.split(' ').any(|disk| name.starts_with(disk)));
    if is_disk || text == "/proc/sysrq-trigger" {
        return vec![RuleId::SystemDevice];
    }
    if target.site == Site::NewContainer || !target.has_known_location() {
        return Vec::from_iter((target.extent == Extent::Overflowed).then_some(RuleId::ShellUnclear));
    }
    let mut rules = path_rules(target, false, disk);
    if mode == WriteMode::Append {
        return rules;
    }
    let is_scratch = !context.in_project(path) && context.is_disposable(path);
    let is_secret = match &target.extent {
        Extent::Selected(selection) => disk.secret_beneath(target, selection, &mut |_, _| true).is_some(),
        _ if target.site == Site::Remote => mode == WriteMode::Replace && context.secret_at(path).is_some(),
        _ => target.exists_unsaved && disk.secret_in(path).is_some(),
    };
    rules.extend((is_secret && !is_scratch).then_some(RuleId::SecretOverwrite));
    if mode == WriteMode::Replace && !is_scratch {
        let is_history = in_git_directory(target, disk).is_some_and(|inside| {
            inside
                .iter()
                .next()
                .is_some_and(|first| is_one_of(&first.to_string_lossy(), "HEAD config index objects packed-refs refs"))
        });
        rules.extend(is_history.then_some(RuleId::DeleteGit));
        rules.extend(overwrites_outside(target, context).then_some(RuleId::OverwriteOutside));
    }
    rules
}

fn overwrites_outside(target: &Target, context: &Context) -> bool {
    let path = &*target.path;
    if (target.site == Site::Local && context.in_project(path)) || target.extent == Extent::Beneath {
        return false;
    }
    let is_transient = is_one_of(name_of(path).rsplit('.').next().unwrap_or_default(), "log pid out tmp");
    match context.in_home(path) {
        Some(_) if target.site == Site::Remote => is_one_of(name_of(path), ".bashrc .profile .zshrc authorized_keys"),
        // Agents keep their notes and plans in their own folders.
        Some(relative) => {
            let is_tool = relative.parent().is_some_and(|directory| directory.ends_with("bin"));
            target.exists_unsaved && !is_transient && !is_tool && !is_under(relative, ".claude .codex")
        }
        None => {
            is_under(path, CRITICAL_FILES)
                || (target.exists_unsaved && !is_transient && (is_under(path, DATA) || is_under(path, PROGRAMS)))
        }
    }
}

/// `unsafe_mode` is a mode that opens the target to everyone, or closes it to its owner.
pub(super) fn permissions(target: &Target, recursive: bool, unsafe_mode: bool, disk: &mut Disk) -> Vec<RuleId> {
    let context = disk.context;
    match &target.extent {
        _ if target.site == Site::NewContainer => return Vec::new(),
        Extent::Unset(_) if recursive && is_root_when_empty(&target.written) => return vec![RuleId::SystemPermissions],
        _ if !target.has_known_location() => return Vec::new(),
        _ => {}
    }
    let is_many = recursive || target.extent != Extent::Exact;
    let path = emptied_path(target, disk).unwrap_or(&target.path);
    // Handing a new account its home is routine.
    let is_other_home = home_of(path) == Some(path) && path != context.home && !unsafe_mode;
    let is_system = (is_root(path, target, context) && !is_other_home)
        || is_one_of(&path.to_string_lossy(), PROGRAMS)
        || without_private(path) == "/var/lib";
    let is_private = context.in_home(path).is_some() && !context.in_project(path) && !context.is_disposable(path);
    let is_critical = is_under(path, CRITICAL_FILES) || is_under(path, PROGRAMS) || context.secret_at(path).is_some();
    let harms = (is_system && (is_many || unsafe_mode))
        || (unsafe_mode && (is_critical || (is_many && (is_private || context.project() == Some(path)))));
    let mut rules = if target.extent == Extent::Exact { path_rules(target, false, disk) } else { Vec::new() };
    rules.extend(harms.then_some(RuleId::SystemPermissions));
    rules
}
