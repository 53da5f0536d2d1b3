//! Making folders, links, pipes and sockets.

use std::os::fd::OwnedFd;
use std::path::Path;

use palisade_journal::held::protected::Role;
use palisade_system::display;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{self, SocketAddrUnix};
use rustix::process::{chdir, fchdir};

use super::Changes;
use super::target::Target;
use crate::calls::{LinkSource, Node, SocketAddress};
use crate::privileges::with_umask;
use crate::recorder::Risk;
use crate::stop::Stop;
use crate::tree::{self, Place};

impl Changes {
    /// A new name can change what its folder is.
    pub(super) fn before_new_name(&mut self, name: &Path) -> Result<(), Stop> {
        if !self.rebuildable.skips(name) && self.rebuildable.would_tag_work(name) {
            let name = display::path(name);
            self.recorder.notify(format!("{name} was refused: it would mark files that were moved there as a cache"));
            return Err(Errno::PERM.into());
        }
        self.notice_new_file(name);
        self.secure_new_repository(name)
    }

    pub(super) fn create(&mut self, name: &Path, node: &Node) -> Result<(), Stop> {
        let target = self.target(name)?;
        if target.seen().is_some() {
            return Err(if matches!(node, Node::Socket { .. }) { Errno::ADDRINUSE } else { Errno::EXIST }.into());
        }
        if let Node::Link(destination) = node {
            self.refuse_link_to_state(name, destination)?;
        }
        self.before_new_name(name)?;
        let is_socket = matches!(node, Node::Socket { .. } | Node::Special(FileType::Socket, _));
        let is_channel = is_socket || matches!(node, Node::Special(FileType::Fifo, _));
        let is_free = target.real.is_none() && target.held.is_none();
        match (node, self.role(&target, matches!(node, Node::Link(_) | Node::Special(FileType::Fifo, _)))) {
            (Node::Special(FileType::RegularFile, mode), _) => {
                return self.open_file(&target, OFlags::CREATE | OFlags::WRONLY, *mode).map(drop);
            }
            (Node::Folder(_), _) if target.real.as_ref().is_some_and(tree::is_folder) => return self.release(name),
            (Node::Folder(_), _) if is_free && !target.is_masked => {}
            (Node::Link(destination), Some(role)) => {
                fs::symlink(destination, self.held_copy(&target)?)?;
                return self.hold_and_review(&target, role);
            }
            // The name may be masked for a socket or a pipe that has since been removed.
            (_, Some(Role::Secret))
                if is_channel
                    && is_free
                    && self.protected.role(name, !is_socket, &|it| self.tree.has(it)).is_none() => {}
            (_, Some(_)) => return Err(Errno::PERM.into()),
            (_, None) => {}
        }
        self.journal(&target, Risk::Name, || make(&target.place, node))?;
        if is_channel {
            self.views.masks.add_own_channel(&target.place)?;
        }
        Ok(())
    }

    /// Through it, the host's git would find a repository in the sandbox's home, which no broker sees. However many
    /// links lead there, one of them has to name the project's folder in the state home.
    fn refuse_link_to_state(&self, name: &Path, destination: &Path) -> Result<(), Errno> {
        if !destination.iter().any(|step| step.eq_ignore_ascii_case(&self.records_name)) {
            return Ok(());
        }
        self.recorder
            .notify(format!("the symlink {} was refused: it would point into Palisade's state", display::path(name)));
        Err(Errno::PERM)
    }

    pub(super) fn link(&mut self, from: &LinkSource, to: &Path) -> Result<(), Stop> {
        match from {
            LinkSource::Name(from) => {
                let from = Some(self.target(from)?).filter(|from| from.seen().is_some()).ok_or(Errno::NOENT)?;
                self.link_name(&from, &self.target(to)?)
            }
            LinkSource::Unnamed(file) => self.link_unnamed(file, &self.target(to)?),
        }
    }

    fn link_name(&mut self, from: &Target, to: &Target) -> Result<(), Stop> {
        let status = *from.seen().ok_or(Errno::NOENT)?;
        if to.seen().is_some() {
            return Err(Errno::EXIST.into());
        } else if from.is_folder() || self.views.masks.leads_to_host(&status) {
            return Err(to.place.refusal(Errno::PERM).into());
        }
        self.before_new_name(to.name())?;
        // A second name would be a way round the first one's protection. Programs copy after this error.
        if self.role(from, false).or(self.role(to, from.is_link_or_pipe())).is_some() {
            return Err(Errno::XDEV.into());
        }
        let (old, new) = (&from.place, &to.place);
        let risk = self.rebuildable.risk_of_move(from.name(), to.name());
        self.journal(from, risk, || Ok(()))?;
        let link = || fs::linkat(&old.folder, old.last(), &new.folder, new.last(), AtFlags::empty());
        if self.rebuildable.skips(from.name()) && self.rebuildable.skips(to.name()) {
            return Ok(link()?);
        }
        self.journal(to, Risk::Name, link)?;
        if !self.rebuildable.skips(to.name()) {
            self.recorder.after_move(from.name(), new, true);
        }
        self.add_link(tree::id_of(&status), [from.name(), to.name()]);
        Ok(())
    }

    fn link_unnamed(&mut self, file: &OwnedFd, to: &Target) -> Result<(), Stop> {
        if to.seen().is_some() {
            return Err(Errno::EXIST.into());
        }
        self.before_new_name(to.name())?;
        if self.role(to, false).is_some() {
            return Err(Errno::XDEV.into());
        }
        // The kernel allows this only for a file that the broker made, on its own mount.
        let (source, Place { folder, .. }) = (tree::descriptor_path(file), &to.place);
        let link = || fs::linkat(fs::CWD, &source, folder, to.place.last(), AtFlags::SYMLINK_FOLLOW);
        self.journal_in_place(to, Risk::Content, link)
    }
}

fn make(place: &Place, node: &Node) -> Result<(), Errno> {
    let (folder, name) = (&place.folder, place.last());
    match node {
        Node::Folder(new) => with_umask(new.umask, || fs::mkdirat(folder, name, new.mode)),
        Node::Special(kind, new) => with_umask(new.umask, || fs::mknodat(folder, name, *kind, new.mode, 0)),
        Node::Link(destination) => fs::symlinkat(destination, folder, name),
        Node::Socket { socket, umask, address } => bind(socket, place, *umask, address.as_ref()),
    }
}

fn bind(socket: &OwnedFd, place: &Place, umask: Mode, address: Option<&SocketAddress>) -> Result<(), Errno> {
    let path = match address {
        Some(SocketAddress { directory, path }) => chdir(directory).map(|()| path.as_path()),
        None => fchdir(&place.folder).map(|()| place.last()),
    }?;
    with_umask(umask, || net::bind(socket, &SocketAddrUnix::new(path)?))
}
