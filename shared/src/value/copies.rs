//! Copying values shortly before their deadlines.
//!
//! No server tells a module of a hash field before it removes it, and Redis 7.0 does not tell it of
//! a key either. So the value that an event will carry has to be copied ahead. A name waits until
//! [`LEAD_MS`] before its deadline, and from then on is *near* and may have a copy. Whoever hears of
//! a write must replace or drop that copy, so that it is never outdated.

use serde::{Deserialize, Serialize};

use crate::batch::Batch;
use crate::codec;
use crate::event::{Content, Omitted};
use crate::map::{DeadlineMap, Entry};
use crate::time::UnixMillis;

/// Long enough to outlast a stalled server, or to copy some hundred thousand values that share a
/// deadline. A longer lead would hold more memory, and copy a busy value more often.
pub const LEAD_MS: u64 = 1000;

/// Whether a value with this deadline should have been copied by `now`.
#[inline]
pub fn is_near(deadline: UnixMillis, now: UnixMillis) -> bool {
    deadline <= now.plus(LEAD_MS)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage<'a> {
    Waiting,
    /// It is near, but its value is not wanted, could not be read, or found no room.
    Uncopied,
    Copied(#[serde(borrow)] Content<'a>),
    /// Its event has been raised, and only its removal is still to come.
    Announced,
}

impl<'a> Stage<'a> {
    /// A copy of `content`, if that takes at most `room` bytes.
    pub fn copy_of(content: Content<'a>, room: usize) -> Self {
        if content.bytes().len() <= room { Self::Copied(content) } else { Self::Uncopied }
    }

    /// What an event says of the value.
    pub fn content(self) -> Content<'a> {
        match self {
            Self::Copied(content) => content,
            _ => Content::Omitted(Omitted::Unsupported),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tracked<'a> {
    pub name: &'a [u8],
    pub deadline: UnixMillis,
    pub stage: Stage<'a>,
}

impl<'a> Tracked<'a> {
    fn of(Entry { name, mut value, deadline }: Entry<'a>) -> Self {
        let stage = match value {
            [] => Stage::Waiting,
            _ => codec::take(&mut value).expect("`put` encoded it"),
        };
        Self { name, deadline, stage }
    }

    fn copied_bytes(self) -> usize {
        self.stage.content().bytes().len()
    }
}

/// The keys of a database, or the fields of a hash. A name is in at most one of the two maps.
#[derive(Default)]
pub struct Copies {
    waiting: DeadlineMap,
    near: DeadlineMap,
    copied_bytes: usize,
}

impl Copies {
    pub fn len(&self) -> usize {
        self.waiting.len() + self.near.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn copied_bytes(&self) -> usize {
        self.copied_bytes
    }

    pub fn get(&self, name: &[u8]) -> Option<Tracked<'_>> {
        self.get_near(name).or_else(|| self.waiting.get(name).map(Tracked::of))
    }

    #[inline]
    pub fn get_near(&self, name: &[u8]) -> Option<Tracked<'_>> {
        self.near.get(name).map(Tracked::of)
    }

    pub fn put(&mut self, name: &[u8], deadline: UnixMillis, stage: Stage<'_>) {
        self.remove_near(name);
        if stage == Stage::Waiting {
            return self.waiting.insert(name, &[], deadline);
        }
        let mut encoded = Vec::new();
        codec::append(&mut encoded, &stage);
        self.waiting.remove(name);
        self.near.insert(name, &encoded, deadline);
        self.copied_bytes += stage.content().bytes().len();
    }

    /// Gives a name that has a copy a new deadline, and says whether it has one.
    pub fn move_copy(&mut self, name: &[u8], deadline: UnixMillis) -> bool {
        let has_copy = self.get_near(name).is_some_and(|it| matches!(it.stage, Stage::Copied(_)));
        if has_copy {
            self.near.edit(name, |slot| slot.set_deadline(deadline));
        }
        has_copy
    }

    pub fn remove(&mut self, name: &[u8]) {
        self.remove_near(name);
        self.waiting.remove(name);
    }

    fn remove_near(&mut self, name: &[u8]) {
        if let Some(bytes) = self.get_near(name).map(Tracked::copied_bytes) {
            self.copied_bytes -= bytes;
            self.near.remove(name);
        }
    }

    pub fn earliest(&self) -> UnixMillis {
        self.waiting.earliest().min(self.near.earliest())
    }

    pub fn earliest_near(&self) -> UnixMillis {
        self.near.earliest()
    }

    /// When the next name that waits comes near.
    pub fn next_copy(&self) -> UnixMillis {
        self.waiting.earliest().finite().map_or(UnixMillis::NEVER, |at| at.minus(LEAD_MS))
    }

    /// Removes up to `count` names that have come near, and gives each with its deadline.
    pub fn take_to_copy(&mut self, now: UnixMillis, count: usize) -> Batch<UnixMillis> {
        let mut taken = Batch::new();
        let mut take = |entry: Entry<'_>| taken.push(entry.name, entry.deadline);
        self.waiting.pop_due(now.plus(LEAD_MS), count, &mut take);
        taken
    }

    /// Visits up to `count` names that are near, with deadlines up to `until`.
    pub fn visit_near(&self, until: UnixMillis, count: usize, mut visit: impl FnMut(Tracked<'_>)) {
        let mut left = count;
        self.near.survey(until, |entry| {
            if left > 0 {
                left -= 1;
                visit(Tracked::of(entry));
            }
            left > 0
        });
    }

    /// Visits every name with a deadline up to `until`, at any stage.
    pub fn for_each_due(&self, until: UnixMillis, mut visit: impl FnMut(Tracked<'_>)) {
        for map in [&self.near, &self.waiting] {
            map.for_each_due(until, |entry| visit(Tracked::of(entry)));
        }
    }

    /// Removes names with deadlines up to `until`, at any stage, within an [effort](Entry::effort).
    pub fn pop_due(&mut self, until: UnixMillis, effort: usize, mut sink: impl FnMut(Tracked<'_>)) {
        let map = match self.near.earliest().is_due(until) {
            true => &mut self.near,
            false => &mut self.waiting,
        };
        map.pop_due(until, effort, &mut |entry: Entry<'_>| {
            let tracked = Tracked::of(entry);
            self.copied_bytes -= tracked.copied_bytes();
            sink(tracked);
        });
    }

    /// Every name that is near, and only some of them at a time. See [`DeadlineMap::scan`].
    pub fn scan_near(&self, cursor: u64, mut visit: impl FnMut(Tracked<'_>)) -> u64 {
        self.near.scan(cursor, |entry| visit(Tracked::of(entry)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_map_and_counts_every_copied_byte() {
        let (mut rng, bytes) = (SmallRng::seed_from_u64(1), [7; 600]);
        let (mut copies, mut model) = (Copies::default(), BTreeMap::new());
        for _ in 0..5000 {
            let name = [rng.random::<u8>()];
            let time = UnixMillis(rng.random_range(1..10 * LEAD_MS));
            let content = Content::Raw(bytes[..rng.random_range(0..600)].into());
            let stages = [Stage::Waiting, Stage::Announced, Stage::copy_of(content, 500)];
            match rng.random_range(0..10) {
                0 => _ = (copies.remove(&name), model.remove(&name[..])),
                1 => copies.pop_due(time, 2, |due| {
                    assert_eq!(model.remove(due.name), Some((due.deadline, due.stage)));
                    assert!(due.deadline <= time);
                }),
                2 => {
                    for (name, deadline) in copies.take_to_copy(time, 2).iter() {
                        assert_eq!(model.remove(name), Some((*deadline, Stage::Waiting)));
                        assert!(is_near(*deadline, time));
                    }
                }
                choice => {
                    copies.put(&name, time, stages[choice % 3]);
                    model.insert(name.to_vec(), (time, stages[choice % 3]));
                }
            }
            let found = copies.get(&name).map(|found| (found.deadline, found.stage));
            assert_eq!(found, model.get(&name[..]).copied());
            let copied = model.values().map(|(_, stage)| stage.content().bytes().len());
            assert_eq!((copies.len(), copies.copied_bytes()), (model.len(), copied.sum()));
            let earliest = model.values().map(|(deadline, _)| *deadline).min();
            assert_eq!(copies.earliest().finite(), earliest);
        }
    }
}
