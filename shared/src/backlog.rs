//! How much memory waiting events take, and how much they may.
//!
//! The server cannot say cheaply how large a stream is, so each entry is counted as it is added.
//! Streams lose their oldest entries first, so a stream's length then tells which are left.

use std::collections::VecDeque;
use std::ops::{Add, Sub};

/// Neighbouring entries are counted together up to this size, which bounds the error of a count.
const RUN_BYTES: u64 = 16 * 1024;
/// What a stream spends on an entry besides its values: its id, flags and lengths.
const ENTRY_OVERHEAD: u64 = 24;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub bytes: u64,
    /// The part of that in events which may be dropped to let eviction free memory.
    pub droppable: u64,
}

impl Size {
    pub const ZERO: Self = Self { bytes: 0, droppable: 0 };

    /// Of an entry whose values are `value_bytes` long. The allocator rounds up by about an eighth.
    #[inline]
    pub fn of_entry(value_bytes: usize, droppable: bool) -> Self {
        let bytes = (value_bytes as u64 + ENTRY_OVERHEAD) * 9 / 8;
        Self { bytes, droppable: if droppable { bytes } else { 0 } }
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, droppable: self.droppable + other.droppable }
    }
}

impl Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { bytes: self.bytes - other.bytes, droppable: self.droppable - other.droppable }
    }
}

/// The sizes of one stream's entries, oldest first.
#[derive(Default)]
pub struct StreamSizes {
    /// Each is a number of entries, and their size.
    runs: VecDeque<(u64, Size)>,
    entries: u64,
    total: Size,
}

impl StreamSizes {
    pub fn total(&self) -> Size {
        self.total
    }

    #[inline]
    pub fn push(&mut self, size: Size) {
        match self.runs.back_mut().filter(|(_, run)| run.bytes + size.bytes <= RUN_BYTES) {
            Some((entries, run)) => (*entries, *run) = (*entries + 1, *run + size),
            None => self.runs.push_back((1, size)),
        }
        (self.entries, self.total) = (self.entries + 1, self.total + size);
    }

    /// Forgets all but the newest `len` entries.
    pub fn keep_newest(&mut self, len: u64) {
        while self.entries > len {
            let (entries, run) = &mut self.runs[0];
            let gone = (self.entries - len).min(*entries);
            let share = |bytes| bytes * gone / *entries;
            let freed = Size { bytes: share(run.bytes), droppable: share(run.droppable) };
            (*entries, *run) = (*entries - gone, *run - freed);
            (self.entries, self.total) = (self.entries - gone, self.total - freed);
            if *entries == 0 {
                self.runs.pop_front();
            }
        }
    }

    /// How many entries the oldest few kilobytes are.
    pub fn oldest_run(&self) -> u64 {
        self.runs.front().map_or(0, |(entries, _)| *entries)
    }
}

/// What the server's `maxmemory` and its policy allow waiting events to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// 0 is no limit.
    pub maxmemory: u64,
    /// The policy is one of `allkeys-*`, so the operator accepts losing any key.
    pub evicts_any_key: bool,
}

/// Which events must go for the backlog to be within its budget again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excess {
    /// The oldest of those that no rule takes.
    Unmatched,
    /// The oldest of any kind.
    Any,
}

impl Budget {
    /// Whether an `evicted` or `refresh` event of this size may be added to `backlog`.
    pub fn admits(self, backlog: Size, event: Size) -> bool {
        self.maxmemory == 0 || (backlog + event).droppable <= self.maxmemory / 10
    }

    /// The longest value that an `evicted` event may carry. Eviction must free memory, so values
    /// come along only while the whole backlog is small.
    pub fn room_for_evicted_value(self, backlog: Size) -> usize {
        (self.maxmemory / 50).saturating_sub(backlog.bytes) as usize
    }

    /// `unmatched_bytes` is the part of `backlog` that no rule takes. It makes way a little before
    /// the tenth is full, so that it never keeps out an event that a rule does take.
    pub fn excess(self, backlog: Size, unmatched_bytes: u64) -> Option<Excess> {
        if self.maxmemory == 0 {
            None
        } else if unmatched_bytes > 0 && backlog.droppable > self.maxmemory / 12 {
            Some(Excess::Unmatched)
        } else {
            (self.evicts_any_key && backlog.bytes > self.maxmemory / 4).then_some(Excess::Any)
        }
    }
}

/// Notices when `evicted` events crowd out the keys that a `volatile-*` policy may evict.
///
/// Where those keys have less than a tenth of the memory, the events of a cache that keeps being
/// written would take all their room, and the server would then refuse writes.
#[derive(Clone, Copy, Debug)]
pub struct Crowding {
    /// How it was when the events began to pile up.
    before: Sample,
    peak_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub keys_with_ttls: u64,
    /// A running count.
    pub ttls_set: u64,
    pub droppable_bytes: u64,
}

impl Crowding {
    pub fn new(before: Sample) -> Self {
        Self { before, peak_bytes: before.droppable_bytes }
    }

    /// Whether further events must be dropped. If nobody writes keys with TTLs, those that are left
    /// go once and for all, and each frees more than its event takes.
    pub fn is_too_much(&mut self, now: Sample) -> bool {
        if now.droppable_bytes <= self.peak_bytes / 4 {
            *self = Self::new(now);
        }
        self.peak_bytes = self.peak_bytes.max(now.droppable_bytes);
        now.keys_with_ttls < self.before.keys_with_ttls / 2 && now.ttls_set != self.before.ttls_set
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_count_stays_within_one_run_of_the_truth() {
        let mut rng = SmallRng::seed_from_u64(1);
        let (mut sizes, mut model) = (StreamSizes::default(), VecDeque::new());
        for _ in 0..5000 {
            if rng.random_bool(0.9) {
                let size = Size::of_entry(1 << rng.random_range(0..21), rng.random());
                sizes.push(size);
                model.push_back(size);
            } else {
                model.drain(..rng.random_range(0..=model.len().min(20)));
                sizes.keep_newest(model.len() as u64);
            }
            let (counted, truth) = (sizes.total(), model.iter().fold(Size::ZERO, |a, b| a + *b));
            assert!(counted.bytes.abs_diff(truth.bytes) <= RUN_BYTES);
            assert!(counted.droppable.abs_diff(truth.droppable) <= RUN_BYTES);
        }
        sizes.keep_newest(0);
        assert_eq!(sizes.total(), Size::ZERO);
    }

    #[test]
    fn expired_events_are_dropped_only_under_a_policy_that_may_evict_any_key() {
        let backlog = Size { bytes: 900, droppable: 0 };
        let budget = Budget { maxmemory: 1000, evicts_any_key: false };
        assert_eq!(budget.excess(backlog, 0), None);
        assert_eq!(Budget { evicts_any_key: true, ..budget }.excess(backlog, 0), Some(Excess::Any));
        assert_eq!(Budget { maxmemory: 0, evicts_any_key: true }.excess(backlog, 0), None);
    }

    #[test]
    fn events_may_take_half_the_room_of_a_cache_that_is_still_written() {
        let sample = |keys_with_ttls, ttls_set, droppable_bytes| Sample {
            keys_with_ttls,
            ttls_set,
            droppable_bytes,
        };
        let mut crowding = Crowding::new(sample(100, 7, 0));
        assert!(!crowding.is_too_much(sample(50, 9, 4000)));
        assert!(crowding.is_too_much(sample(49, 9, 4100)));
        assert!(!crowding.is_too_much(sample(1, 7, 8000)), "nobody writes");
        assert!(!crowding.is_too_much(sample(40, 9, 2000)), "most were delivered");
        assert!(!crowding.is_too_much(sample(20, 10, 3000)));
    }

    #[test]
    fn droppable_events_get_a_tenth_and_unmatched_ones_make_way_first() {
        let budget = Budget { maxmemory: 1000, evicts_any_key: false };
        let droppable = |bytes| Size { bytes, droppable: bytes };
        assert!(budget.admits(droppable(90), droppable(10)));
        assert!(!budget.admits(droppable(91), droppable(10)));
        assert_eq!(budget.excess(droppable(90), 50), Some(Excess::Unmatched));
        assert_eq!(budget.room_for_evicted_value(droppable(5)), 15);
        assert_eq!(budget.room_for_evicted_value(droppable(90)), 0);
    }
}
