//! The deadline map: names, values and deadlines, with what is due found at once.
//!
//! A hash table beside a priority queue would store each name twice, or a link to it, and would
//! stop the server to rehash. Here one structure does both jobs. It is a [trie](trie) on the bits
//! of a keyed hash whose leaves are flat [shards](shard). Every node knows its count and its
//! earliest deadline, so the trie is also the queue, and sampling by count is uniform.
//!
//! Invariants: a shard holds fewer than 128 entries and a branch more than 32; a parent's figures
//! for a child are exact. No operation moves more than one shard's worth of entries, and a million
//! equal deadlines are just a walk through the shards.
//!
//! A counted B-tree of deadlines would count what is due in constant time. It was turned down for
//! costing 60% more memory and twice the time on every write.

mod layout;
mod ordered;
mod random;
mod shard;
mod trie;

use std::hash::{BuildHasher, Hasher};
use std::sync::OnceLock;

use arrayvec::ArrayVec;

use self::shard::Shard;
use self::trie::{Node, next_path};
use crate::memory::Relocator;
use crate::time::UnixMillis;

/// A smaller map that is in use stays in the processor's cache, where warming costs 40 ns a name.
const WARM_FROM: usize = 16 * 1024;

static HASHER: OnceLock<ahash::RandomState> = OnceLock::new();

/// Keys the hash of every map, so that clients cannot choose colliding names.
/// It takes effect only before the first map is used; tests leave the fixed default.
pub fn seed_hasher([a, b, c, d]: [u64; 4]) {
    HASHER.get_or_init(|| ahash::RandomState::with_seeds(a, b, c, d));
}

/// The keyed hash that every map uses.
#[inline]
pub fn hash(name: &[u8]) -> u64 {
    let state = HASHER.get_or_init(|| ahash::RandomState::with_seeds(0, 0, 0, 0));
    let mut hasher = state.build_hasher();
    hasher.write(name);
    hasher.finish()
}

/// The trie consumes the hash from the bottom, so the top byte still tells neighbours apart.
fn tag(hash: u64) -> u8 {
    (hash >> 56) as u8
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
    /// [`UnixMillis::NEVER`] when the entry has none.
    pub deadline: UnixMillis,
}

impl Entry<'_> {
    /// What handling this entry takes from a budget: one, and more for copying a long one.
    pub fn effort(&self) -> usize {
        1 + (self.name.len() + self.value.len()) / 512
    }
}

/// Receives what [`DeadlineMap::pop_due`] removes.
pub trait Sink {
    fn removed(&mut self, entry: Entry<'_>);

    /// Whether entries must come strictly in the order of their deadlines.
    fn needs_order(&self) -> bool {
        false
    }

    /// The storage of a long entry, for a sink that would rather free it elsewhere.
    fn discard(&mut self, storage: Box<[u8]>) {
        drop(storage);
    }
}

impl<F: FnMut(Entry<'_>)> Sink for F {
    fn removed(&mut self, entry: Entry<'_>) {
        self(entry);
    }
}

#[derive(Clone, Default)]
pub struct DeadlineMap(Node);

/// The place of one name in a map, found once for a read and a write.
pub struct Slot<'a> {
    shard: &'a mut Shard,
    index: Option<usize>,
    name: &'a [u8],
    tag: u8,
    changed: bool,
}

impl Slot<'_> {
    /// The entry, due or not.
    #[inline]
    pub fn get(&self) -> Option<Entry<'_>> {
        self.index.map(|index| self.shard.entry(index))
    }

    #[inline]
    pub fn deadline(&self) -> Option<UnixMillis> {
        self.index.map(|index| self.shard.deadline(index))
    }

    /// Whether anything has been written through this slot.
    #[inline]
    pub fn is_changed(&self) -> bool {
        self.changed
    }

    pub fn put(&mut self, value: &[u8], deadline: UnixMillis) {
        self.changed = true;
        if let Some(index) = self.index
            && self.shard.entry(index).value.len() == value.len()
        {
            self.shard.overwrite(index, value);
            return self.shard.set_deadline(index, deadline);
        }
        self.remove();
        self.index = Some(self.shard.len());
        let name = self.name;
        self.shard.push(self.tag, Entry { name, value, deadline });
    }

    /// Does nothing if there is no entry.
    pub fn set_deadline(&mut self, deadline: UnixMillis) {
        if let Some(index) = self.index {
            self.changed = true;
            self.shard.set_deadline(index, deadline);
        }
    }

    /// Whether there was an entry.
    pub fn remove(&mut self) -> bool {
        let removed = self.index.take().map(|at| self.shard.remove(at)).is_some();
        self.changed |= removed;
        removed
    }
}

impl DeadlineMap {
    /// More loads than a processor keeps in flight, so that [`Self::warm`] never leaves it idle.
    pub const WARMED_TOGETHER: usize = 32;

    /// Of items whose names all differ, and which `entry` shows. It is quicker than inserting them,
    /// because each shard is allocated once.
    pub fn of_distinct<T>(
        items: impl IntoIterator<Item = T>,
        entry: impl Fn(&T) -> Entry<'_>,
    ) -> Self {
        let hashed = items.into_iter().map(|item| (hash(entry(&item).name), item));
        Self(Node::of_distinct(&mut hashed.collect::<Vec<_>>(), 0, &entry))
    }

    /// How many entries are stored, due or not.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn earliest(&self) -> UnixMillis {
        self.0.earliest()
    }

    /// The entry, due or not.
    #[inline]
    pub fn get(&self, name: &[u8]) -> Option<Entry<'_>> {
        let hash = hash(name);
        let (shard, _) = self.0.shard(hash);
        shard.touch_columns();
        Some(shard.find(name, tag(hash))?.1)
    }

    #[inline]
    pub fn live(&self, name: &[u8], now: UnixMillis) -> Option<Entry<'_>> {
        self.get(name).filter(|entry| !entry.deadline.is_due(now))
    }

    /// Brings the places of `names` into the processor's cache. A lookup in a large map waits for
    /// memory at each step, so taking each step for many names at once makes the waits overlap.
    pub fn warm<'n>(&self, names: impl IntoIterator<Item = &'n [u8]>) {
        if self.len() < WARM_FROM {
            return;
        }
        let mut hashes = names.into_iter().map(hash);
        loop {
            let mut ways: ArrayVec<_, { Self::WARMED_TOGETHER }> =
                hashes.by_ref().take(Self::WARMED_TOGETHER).map(|path| (&self.0, path)).collect();
            if ways.len() < 2 {
                return;
            }
            Node::descend_together(&mut ways);
            let shards = || ways.iter().map(|(node, path)| (node.shard(0).0, tag(*path)));
            shards().for_each(|(shard, _)| shard.touch_columns());
            shards().for_each(|(shard, tag)| shard.touch_record(tag));
        }
    }

    #[inline]
    pub fn edit<R>(&mut self, name: &[u8], change: impl FnOnce(&mut Slot<'_>) -> R) -> R {
        let hash = hash(name);
        self.0.edit(hash, 0, |shard| {
            let tag = tag(hash);
            shard.touch_columns();
            let index = shard.find(name, tag).map(|(index, _)| index);
            change(&mut Slot { shard, index, name, tag, changed: false })
        })
    }

    pub fn insert(&mut self, name: &[u8], value: &[u8], deadline: UnixMillis) {
        self.edit(name, |slot| slot.put(value, deadline));
    }

    pub fn remove(&mut self, name: &[u8]) -> bool {
        self.edit(name, |slot| slot.remove())
    }

    /// Removes due entries until their [effort](Entry::effort) reaches `budget`.
    ///
    /// It goes to the shard with the earliest deadline, and takes all that is due there, in order.
    /// Strict order across shards costs a walk down the trie for each entry of a backlog, so that
    /// is only for a sink that [needs it](Sink::needs_order).
    pub fn pop_due(&mut self, now: UnixMillis, mut budget: usize, sink: &mut impl Sink) {
        while budget > 0 && self.earliest().is_due(now) {
            let until = if sink.needs_order() { self.earliest() } else { now };
            self.0.pop_due(until, 0, &mut budget, sink);
        }
    }

    /// Takes time in proportion to the entries that are due.
    #[inline]
    pub fn count_live(&self, now: UnixMillis) -> usize {
        let mut live = self.len();
        if self.earliest().is_due(now) {
            self.0.walk(now, &mut 0, &mut |shard| {
                live -= shard.count_due(now);
                true
            });
        }
        live
    }

    /// Stops at the first shard that has a live entry.
    pub fn has_live(&self, now: UnixMillis) -> bool {
        let mut found = false;
        self.0.walk(UnixMillis::NEVER, &mut 0, &mut |shard| {
            found = shard.count_due(now) < shard.len();
            !found
        });
        found
    }

    pub fn for_each_live<'a>(&'a self, now: UnixMillis, mut visit: impl FnMut(Entry<'a>)) {
        self.for_each_due(UnixMillis::NEVER, |entry| {
            if !entry.deadline.is_due(now) {
                visit(entry);
            }
        });
    }

    pub fn for_each_due<'a>(&'a self, now: UnixMillis, mut visit: impl FnMut(Entry<'a>)) {
        self.survey(now, |entry| {
            visit(entry);
            true
        });
    }

    /// Visits entries that are due by `until`, and stops at the end of the shard in which `visit`
    /// returns false. Hash order is random order, so what was seen is a fair sample: the result is
    /// how many entries each visited one stands for, and 1 if none was left out.
    pub fn survey<'a>(
        &'a self,
        until: UnixMillis,
        mut visit: impl FnMut(Entry<'a>) -> bool,
    ) -> f64 {
        let mut passed = 0;
        self.0.walk(until, &mut passed, &mut |shard| {
            let mut wants_more = true;
            shard.for_each(|entry| wants_more &= !entry.deadline.is_due(until) || visit(entry));
            wants_more
        });
        self.len() as f64 / passed.max(1) as f64
    }

    /// Visits one shard's entries, due or not, and returns the next cursor; 0 starts and ends.
    /// A full scan meets every entry that was present throughout.
    pub fn scan<'a>(&'a self, cursor: u64, visit: impl FnMut(Entry<'a>)) -> u64 {
        let (shard, depth) = self.0.shard(cursor);
        shard.for_each(visit);
        next_path(cursor, depth)
    }

    /// Heap bytes, scaled up from the first `shards` shards.
    pub fn footprint(&self, mut shards: usize) -> usize {
        let (mut bytes, mut passed) = (0, 0);
        self.0.walk(UnixMillis::NEVER, &mut passed, &mut |shard| {
            bytes += shard.footprint() + self.0.footprint_per_shard();
            shards = shards.saturating_sub(1);
            shards > 0
        });
        (bytes as f64 * self.len() as f64 / passed.max(1) as f64) as usize
    }

    /// Offers one shard to a defragmenter. The cursor works as in [`Self::scan`].
    pub fn relocate(&mut self, cursor: u64, relocator: &mut impl Relocator) -> u64 {
        self.0.relocate(cursor, 0, relocator)
    }
}
