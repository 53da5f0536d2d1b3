//! Renaming, which the journal logs as the names that go and the names that come.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use palisade_journal::held::{Change, Kind};
use palisade_system::display;
use rustix::fs::{self, RenameFlags, Stat};
use rustix::io::Errno;

use super::Changes;
use super::target::Target;
use crate::recorder::Risk;
use crate::stop::Stop;
use crate::tree::{self, Place};

/// One half of an exchange, or the whole of a rename.
#[derive(Clone, Copy)]
struct Move<'a> {
    from: &'a Path,
    to: &'a Path,
}

impl Move<'_> {
    fn new_name(self, old: &Path) -> PathBuf {
        self.to.iter().chain(old.strip_prefix(self.from).unwrap_or(old)).collect()
    }

    fn reversed(self) -> Self {
        Self { from: self.to, to: self.from }
    }
}

/// What of a move the journal skips: all its old names, all its new names, or what is in certain of its folders.
#[derive(Default)]
struct Unlogged {
    old: bool,
    new: bool,
    beneath: HashSet<PathBuf>,
}

impl Changes {
    pub(super) fn rename(
        &mut self,
        from: &Path,
        to: &Path,
        flags: RenameFlags,
        slashes: [bool; 2],
    ) -> Result<(), Stop> {
        let (source, target, exchanges) = (self.target(from)?, self.target(to)?, flags == RenameFlags::EXCHANGE);
        check(&source, &target, flags, slashes)?;
        if source.seen().map(tree::id_of) == target.seen().map(tree::id_of) {
            return Ok(());
        }
        if [&source, &target][..=exchanges.into()]
            .iter()
            .flat_map(|it| it.real)
            .any(|it| self.views.masks.leads_to_host(&it))
        {
            return Err(Errno::PERM.into());
        }
        self.spare_worktree(from)?;
        if exchanges { self.spare_worktree(to) } else { self.spare_worktree_pointer(to) }?;
        if target.seen().is_none() {
            self.before_new_name(to)?;
        }
        let is_held = |it: &Target, other: &Target| match it.is_folder() || other.is_folder() && !exchanges {
            true => it.is_masked || it.held.is_some(),
            false => self.role(it, other.is_link_or_pipe()).is_some(),
        };
        match is_held(&source, &source) || is_held(&target, &source) || exchanges && is_held(&source, &target) {
            false => self.rename_real(&source, &target, flags),
            true if exchanges || source.is_folder() => {
                Err(self.refuse_move(source.name(), "it or its new name is protected. `mv` copies it instead"))
            }
            true => self.copy(&source, &target).and_then(|()| self.remove_file(from)),
        }
    }

    /// A copy, since whoever has the file open could otherwise change it after it was judged.
    fn copy(&mut self, source: &Target, target: &Target) -> Result<(), Stop> {
        let body = self.seen_body(source)?;
        match self.role(target, source.is_link_or_pipe()) {
            Some(role) => self.hold_body(target, role, &body),
            None => self.write_real(target, &body),
        }
    }

    fn rename_real(&mut self, source: &Target, target: &Target, flags: RenameFlags) -> Result<(), Stop> {
        let (forth, exchanges) = (Move { from: source.name(), to: target.name() }, flags == RenameFlags::EXCHANGE);
        let moves = Vec::from_iter([forth].into_iter().chain(exchanges.then_some(forth.reversed())));
        if !exchanges && self.views.overlay.files_from(forth.to).next().is_some() {
            return Err(Errno::NOTEMPTY.into());
        }
        moves.iter().try_for_each(|it| self.judge_move(*it, exchanges))?;
        let (old, new) = (&source.place, &target.place);
        let rename = || fs::renameat_with(&old.folder, old.last(), &new.folder, new.last(), flags);
        [forth.from, forth.to].into_iter().for_each(|name| self.notice_change(name));
        if !exchanges {
            self.prepare(target, Risk::Removal)?;
        }
        let is_replacing = !exchanges && target.real.is_some();
        let saved = if is_replacing { self.before(target, Risk::Removal).map(drop) } else { Ok(()) };
        let mut unlogged = Vec::from_iter(moves.iter().map(|_| Unlogged::default()));
        let before = |(it, unlogged): (&Move, &mut Unlogged)| self.before_move(*it, unlogged);
        let outcome = saved.and_then(|()| moves.iter().zip(&mut unlogged).try_for_each(before)).and_then(|()| rename());
        moves
            .iter()
            .zip(&unlogged)
            .for_each(|(it, unlogged)| self.after_move(*it, unlogged, outcome.is_ok(), exchanges));
        outcome?;
        if source.is_folder() || target.is_folder() {
            [forth.from, forth.to].into_iter().for_each(|name| self.rebuildable.forget(name));
        }
        for name in self.links.values_mut().flatten().filter(|name| name.starts_with(forth.from) || exchanges) {
            *name = moves.iter().find(|it| name.starts_with(it.from)).map_or(name.clone(), |it| it.new_name(name));
        }
        self.move_held(forth)
    }

    /// A folder moves only if nothing in it gains or loses its protection. After `EXDEV`, `mv` copies it, and each
    /// file is judged by itself.
    fn judge_move(&mut self, it: Move, exchanges: bool) -> Result<(), Stop> {
        // Under another parent, a mask's folder would be in sight before its view could follow.
        let has_masks = self.views.masks.from(it.from).any(|mask| self.tree.has(mask));
        if has_masks && it.from.parent() != it.to.parent() {
            let why = "a masked file in it cannot go to another folder. `mv` copies the rest instead";
            return Err(self.refuse_move(it.from, why));
        }
        if has_masks {
            self.views.masks.record_move(it.from, it.to)?;
        }
        let risk = self.rebuildable.risk_of_move(it.from, it.to);
        let has_now = |name: &Path| self.tree.has(name);
        let has_then = |name: &Path| match name.starts_with(it.to) {
            true => self.tree.has(&it.reversed().new_name(name)),
            false => !name.starts_with(it.from) && self.tree.has(name),
        };
        let roles = |old: &Path, is_link| {
            (self.protected.role(old, is_link, &has_now), self.protected.role(&it.new_name(old), is_link, &has_then))
        };
        let stays_held = |change: &Change| matches!(roles(&change.path, false), (old, new) if old == new);
        if !self.views.overlay.all_from(it.from).all(|change| !exchanges && stays_held(change)) {
            return Err(self.refuse_move(it.from, "a file in it is held. `mv` copies it instead"));
        }
        let keeps_role = |old: &Path, is_link| match roles(old, is_link) {
            (Some(role), Some(new)) if role == new => {
                !self.is_tied_to_its_place(old, old.strip_prefix(it.from).unwrap_or(old), role, is_link)
            }
            roles => roles == (None, None),
        };
        self.tree.walk(it.from, |place, status| {
            let is_onto_mask = || {
                self.views.masks.covers(&it.new_name(&place.name), None)
                    && !self.views.masks.covers(&place.name, Some(status))
            };
            if !tree::is_folder(status) && (!keeps_role(&place.name, tree::is_link_or_pipe(status)) || is_onto_mask()) {
                let why = format!("{} in it is protected. `mv` copies it instead", display::path(&place.name));
                return Err(self.refuse_move(it.from, &why));
            }
            self.recorder.prepare(place, status, risk, &self.copies)
        })
    }

    /// Tells the operator why, since the program gets only a number.
    fn refuse_move(&self, from: &Path, why: &str) -> Stop {
        self.recorder.notify(format!("{} cannot be moved as a whole, because {why}", display::path(from)));
        Errno::XDEV.into()
    }

    fn before_move(&mut self, it: Move, unlogged: &mut Unlogged) -> Result<(), Errno> {
        (unlogged.old, unlogged.new) = (self.note_skipped(it.from)?, self.note_skipped(it.to)?);
        if unlogged.old && unlogged.new {
            return Ok(());
        }
        let (tree, risk) = (self.tree.clone(), self.rebuildable.risk_of_move(it.from, it.to));
        tree.walk(it.from, |place, status| {
            let new = it.new_name(&place.name);
            if let Some(inner) = self.rebuildable.skipped_through(&place.name).filter(|_| !unlogged.old) {
                unlogged.beneath.insert(inner.to_owned());
                return [inner, &it.new_name(inner)].into_iter().try_for_each(|name| self.recorder.note_skipped(name));
            }
            if !unlogged.old {
                self.recorder.before(&place.name, Some((place, status)), risk, &self.copies)?;
            }
            let there = tree.locate(&new).ok().and_then(|place| Some((place.status().ok()??, place)));
            let there = there.as_ref().map(|(status, place)| (place, status));
            if unlogged.new { Ok(()) } else { self.recorder.before(&new, there, Risk::Name, &self.copies) }
        })
    }

    fn after_move(&self, it: Move, unlogged: &Unlogged, has_moved: bool, exchanges: bool) {
        if unlogged.old && unlogged.new {
            return;
        }
        let note = |name: &Path| self.recorder.after(name, self.tree.locate(name).ok().as_ref());
        let _ = self.tree.walk(if has_moved { it.to } else { it.from }, |place: &Place, _: &Stat| {
            let old = if has_moved { it.reversed().new_name(&place.name) } else { place.name.clone() };
            let is_logged = !old.ancestors().any(|step| unlogged.beneath.contains(step));
            match is_logged && !unlogged.new {
                true if has_moved => self.recorder.after_move(&old, place, exchanges),
                true => note(&it.new_name(&old)),
                false => {}
            }
            if is_logged && !unlogged.old {
                note(&old);
            }
            Ok::<(), Errno>(())
        });
    }

    fn move_held(&mut self, it: Move) -> Result<(), Stop> {
        let held = &self.views.overlay.held;
        for change in self.views.overlay.all_from(it.from) {
            let moved = Change { path: it.new_name(&change.path), run: self.run.clone(), ..change.clone() };
            if matches!(change.kind, Kind::Write | Kind::Draft) {
                fs::rename(held.data(&change.path), held.data(&moved.path))?;
            }
            held.save(&moved).and_then(|()| held.remove(change))?;
        }
        Ok(())
    }
}

/// The errors that the kernel would give, in its order, for what the sandbox sees.
fn check(source: &Target, target: &Target, flags: RenameFlags, slashes: [bool; 2]) -> Result<(), Errno> {
    let (from, to, exchanges) = (source.name(), target.name(), flags == RenameFlags::EXCHANGE);
    let refusal = |error| source.place.refusal(target.place.refusal(error));
    let error = match (source.seen(), target.seen()) {
        (None, _) => Errno::NOENT,
        (_, Some(_)) if flags == RenameFlags::NOREPLACE => Errno::EXIST,
        (_, None) if exchanges => Errno::NOENT,
        _ if slashes[0] && !source.is_folder() => Errno::NOTDIR,
        _ if slashes[1] && !if exchanges { target } else { source }.is_folder() => Errno::NOTDIR,
        _ if from == to => return Ok(()),
        _ if to.starts_with(from) || exchanges && from.starts_with(to) => Errno::INVAL,
        _ if from.starts_with(to) => Errno::NOTEMPTY,
        (_, Some(_)) if !exchanges && source.is_folder() && !target.is_folder() => refusal(Errno::NOTDIR),
        _ if !exchanges && target.is_folder() && !source.is_folder() => refusal(Errno::ISDIR),
        _ => return Ok(()),
    };
    Err(error)
}
