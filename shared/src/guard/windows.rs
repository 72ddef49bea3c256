//! When each guarded key is to be refilled.
//!
//! Keys whose window is open are kept apart from the rest, so that a read looks in a small table.
//! A record is only a hint: the caller compares its deadline with the key's before acting on it.

use serde::{Deserialize, Serialize};

use super::table::Table;
use crate::lease::{DEFAULT_LEASE_MS, LEAD_IN_REFILLS};
use crate::map::DeadlineMap;
use crate::time::UnixMillis;

/// Records that one call of [`Windows::advance`] handles.
const STEP: usize = 32;

/// The last part of a key's TTL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub deadline: UnixMillis,
    /// Zero for a key that needs no refill before this deadline.
    length_ms: u64,
    /// How long the last refill took, or zero if none was timed.
    refill_ms: u64,
}

impl Window {
    /// The last tenth of the TTL, or three refill times if that is more, but at most half of it.
    fn new(deadline: UnixMillis, refill_ms: u64, now: UnixMillis) -> Self {
        let ttl_ms = deadline.finite().map_or(0, |deadline| deadline.since(now));
        let length_ms = (ttl_ms / 10).max(LEAD_IN_REFILLS * refill_ms).min(ttl_ms / 2);
        Self { deadline, length_ms, refill_ms }
    }

    fn opens_at(self) -> UnixMillis {
        self.deadline.minus(self.length_ms)
    }

    fn is_open(self, now: UnixMillis) -> bool {
        (self.opens_at()..self.deadline).contains(&now)
    }

    /// How long a reader that got the early miss has to write the key, before another gets it.
    /// That leaves time for a second try, and is well over what the last refill took.
    pub fn lease_ms(self) -> u64 {
        (self.length_ms / 2).min(DEFAULT_LEASE_MS).max(self.refill_ms * 3 / 2).max(1)
    }
}

pub struct Windows {
    /// Due when they open.
    coming: Table<Window>,
    /// Due at the key's deadline.
    open: Table<Window>,
}

impl Windows {
    pub const EMPTY: Self = Self { coming: Table::new(), open: Table::new() };

    /// Takes note of a key's deadline, and of the time that its refill took if one has just ended.
    pub fn track(
        &mut self,
        (db, name): (usize, &[u8]),
        deadline: UnixMillis,
        refill_ms: Option<u64>,
        now: UnixMillis,
    ) {
        let was_open = self.open.remove(db, name);
        let old = was_open.or_else(|| self.coming.get(db, name));
        let last_refill_ms = refill_ms.or(old.map(|old| old.refill_ms)).unwrap_or(0);
        let window = match old.filter(|old| old.deadline == deadline) {
            // The refill kept the deadline, and so would another.
            Some(old) if was_open.is_some() && refill_ms.is_some() => {
                Window { length_ms: 0, ..old }
            }
            Some(old) => Window { refill_ms: last_refill_ms, ..old },
            None => Window::new(deadline, last_refill_ms, now),
        };
        if deadline == UnixMillis::NEVER {
            // Some servers announce a write before its TTL, so the refill time is kept for a moment.
            self.coming.insert(db, name, &window, now);
        } else if was_open.is_some_and(|old| old.deadline == deadline) {
            self.open.insert(db, name, &window, deadline);
        } else {
            self.coming.insert(db, name, &window, window.opens_at());
        }
    }

    pub fn forget(&mut self, db: usize, name: &[u8]) {
        self.open.remove(db, name).or_else(|| self.coming.remove(db, name));
    }

    /// The open windows of this name, each with its database.
    #[inline]
    pub fn open_at(&self, name: &[u8], now: UnixMillis) -> impl Iterator<Item = (usize, Window)> {
        self.open.find(name).filter(move |(_, window)| window.is_open(now))
    }

    /// False only if [`Self::open_at`] has none, at any time. It is the quicker question.
    #[inline]
    pub fn has_open(&self, name: &[u8]) -> bool {
        self.open.contains(name)
    }

    #[inline]
    pub fn any_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// When [`Self::advance`] next has something to do.
    pub fn next_change(&self) -> UnixMillis {
        self.coming.earliest().min(self.open.earliest())
    }

    /// Opens and closes a few of the windows whose time has come.
    pub fn advance(&mut self, now: UnixMillis) {
        self.open.pop_due(now, STEP, |_, _, _| {});
        self.coming.pop_due(now, STEP, |db, name, window| {
            if window.is_open(now) {
                self.open.insert(db, name, &window, window.deadline);
            }
        });
    }

    /// Empties one database, or all. The result is what they held, for the caller to free.
    pub fn clear(&mut self, db: Option<usize>) -> Vec<DeadlineMap> {
        self.coming.clear(db).into_iter().chain(self.open.clear(db)).collect()
    }

    pub fn swap(&mut self, a: usize, b: usize) {
        self.coming.swap(a, b);
        self.open.swap(a, b);
    }

    pub fn footprint(&self) -> usize {
        self.coming.footprint() + self.open.footprint()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: (usize, &[u8]) = (3, b"k");

    /// The first millisecond from `from` on in which the key's window is open.
    fn opens_at(windows: &mut Windows, from: u64) -> Option<u64> {
        (from..from + 2000).find(|now| {
            windows.advance(UnixMillis(*now));
            windows.open_at(KEY.1, UnixMillis(*now)).any(|(db, _)| db == KEY.0)
        })
    }

    #[test]
    fn a_window_is_a_tenth_or_three_refills_and_at_most_half() {
        for (refill_ms, expected) in
            [(None, 1900), (Some(10), 1900), (Some(100), 1700), (Some(900), 1500)]
        {
            let mut windows = Windows::EMPTY;
            windows.track(KEY, UnixMillis(2000), refill_ms, UnixMillis(1000));
            assert_eq!(opens_at(&mut windows, 1000), Some(expected));
            assert_eq!(opens_at(&mut windows, 2000), None);
            assert_eq!((windows.next_change(), windows.footprint()), (UnixMillis::NEVER, 0));
        }
    }

    #[test]
    fn a_refill_time_outlasts_a_write_whose_ttl_is_announced_afterwards() {
        let mut windows = Windows::EMPTY;
        windows.track(KEY, UnixMillis::NEVER, Some(100), UnixMillis(1000));
        windows.track(KEY, UnixMillis(2000), None, UnixMillis(1000));
        assert_eq!(opens_at(&mut windows, 1000), Some(1700));
    }

    #[test]
    fn a_refill_that_keeps_the_deadline_is_not_repeated() {
        let mut windows = Windows::EMPTY;
        windows.track(KEY, UnixMillis(2000), None, UnixMillis(1000));
        assert_eq!(opens_at(&mut windows, 1000), Some(1900));
        windows.track(KEY, UnixMillis(2000), None, UnixMillis(1901));
        assert_eq!(opens_at(&mut windows, 1901), Some(1901));
        windows.track(KEY, UnixMillis(2000), Some(5), UnixMillis(1905));
        assert_eq!(opens_at(&mut windows, 1905), None);
    }
}
