//! Hears of changes to the folders that have views, and to what is held.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use palisade_journal::held::Held;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::privileges::despite_modes;
use crate::tree::{self, FileId};

const NAMES: WatchFlags = WatchFlags::CREATE.union(WatchFlags::DELETE).union(WatchFlags::MOVE);

/// The two halves of a rename follow each other, but for those of other processors.
const MOST_DEPARTURES: usize = 256;

/// A new name in a watched folder, or with an empty `entry` a write to a watched file.
pub(super) struct Sighting {
    pub(super) watch: i32,
    pub(super) entry: OsString,
    pub(super) is_folder: bool,
}

#[derive(Default)]
pub(super) struct News {
    pub(super) sightings: Vec<Sighting>,
    /// The watches whose files are gone.
    pub(super) ended: Vec<i32>,
    /// The entries that came or went, each with its folder.
    pub(super) renamed: Vec<(FileId, OsString)>,
    /// The old and the new name of each file that was renamed, in order.
    pub(super) moves: Vec<[(FileId, OsString); 2]>,
    /// Those that were written to. An empty name is the folder itself.
    pub(super) modified: BTreeSet<(FileId, OsString)>,
    /// The ids of held changes.
    pub(super) held: BTreeSet<String>,
    /// Whether a folder came, went or moved.
    pub(super) has_folders: bool,
    /// Whether the kernel dropped events.
    pub(super) is_incomplete: bool,
}

impl News {
    pub(super) fn is_empty(&self) -> bool {
        self.renamed.is_empty()
            && self.sightings.is_empty()
            && self.ended.is_empty()
            && self.modified.is_empty()
            && self.held.is_empty()
            && !self.has_folders
            && !self.is_incomplete
    }
}

pub(super) struct Watcher {
    events: OwnedFd,
    _late_close: crate::LateClose,
    of_held: i32,
    folders: HashMap<i32, FileId>,
    /// The old names of recent renames, by the number that their new names will come with.
    departures: VecDeque<(u32, (FileId, OsString))>,
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

impl Watcher {
    pub(super) fn new(held: &Path) -> Result<Self, Errno> {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self {
            of_held: inotify::add_watch(&events, held, NAMES)?,
            _late_close: crate::LateClose::of(&events),
            events,
            folders: HashMap::new(),
            departures: VecDeque::new(),
        })
    }

    pub(super) fn add(&mut self, folder: &OwnedFd) -> Result<(), Errno> {
        let kinds = NAMES | WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF;
        let watch = despite_modes(|| inotify::add_watch(&self.events, tree::descriptor_path(folder), kinds))?;
        self.folders.insert(watch, tree::id_of(&rustix::fs::fstat(folder)?));
        Ok(())
    }

    /// For what need not be a view. Returns the watch.
    pub(super) fn add_kinds(&self, file: &impl AsFd, kinds: WatchFlags) -> Result<i32, Errno> {
        despite_modes(|| inotify::add_watch(&self.events, tree::descriptor_path(file), kinds | WatchFlags::MASK_ADD))
    }

    pub(super) fn read(&mut self) -> Result<News, Errno> {
        let (mut news, mut buffer) = (News::default(), [MaybeUninit::uninit(); 4096]);
        let mut reader = inotify::Reader::new(&self.events, &mut buffer);
        loop {
            let event = match reader.next() {
                Err(Errno::AGAIN) => return Ok(news),
                event => event?,
            };
            let (kinds, name) = (event.events(), OsStr::from_bytes(event.file_name().unwrap_or_default().to_bytes()));
            news.is_incomplete |= kinds.contains(ReadFlags::QUEUE_OVERFLOW);
            if kinds.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO)
                || kinds == ReadFlags::MODIFY && name.is_empty()
            {
                let is_folder = kinds.contains(ReadFlags::ISDIR);
                news.sightings.push(Sighting { watch: event.wd(), entry: name.to_owned(), is_folder });
            }
            if event.wd() == self.of_held {
                news.held.extend(Held::id_in(name).map(String::from));
            } else if kinds.contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd());
                news.ended.push(event.wd());
            } else if let Some(&folder) = self.folders.get(&event.wd()) {
                if kinds.intersects(ReadFlags::MODIFY | ReadFlags::CLOSE_WRITE | ReadFlags::ATTRIB) {
                    news.modified.insert((folder, name.to_owned()));
                } else {
                    if kinds.contains(ReadFlags::MOVED_FROM) {
                        self.departures.truncate(MOST_DEPARTURES);
                        self.departures.push_front((event.cookie(), (folder, name.to_owned())));
                    } else if let Some((_, from)) = self.departures.iter().find(|(it, _)| *it == event.cookie()) {
                        news.moves.push([from.clone(), (folder, name.to_owned())]);
                    }
                    news.has_folders |= kinds.intersects(ReadFlags::ISDIR | ReadFlags::MOVE_SELF);
                    news.renamed.extend((!name.is_empty()).then(|| (folder, name.to_owned())));
                }
            }
        }
    }
}
