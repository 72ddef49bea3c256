//! Uniform picks among the live entries of a map.

use rand::seq::{SliceRandom, index};
use rand::{Rng, RngExt};

use super::{DeadlineMap, Entry};
use crate::time::UnixMillis;

impl DeadlineMap {
    /// Any stored entry, due or not.
    pub fn any(&self, rng: &mut impl Rng) -> Option<Entry<'_>> {
        (!self.is_empty()).then(|| self.nth(rng.random_range(0..self.len())))
    }

    /// `None` if nothing is live.
    #[inline]
    pub fn pick_one(&self, now: UnixMillis, rng: &mut impl Rng) -> Option<Entry<'_>> {
        let first = self.any(rng).filter(|entry| !entry.deadline.is_due(now));
        first.or_else(|| self.pick_repeating(1, now, rng).pop())
    }

    /// `count` independent picks, or none if nothing is live.
    pub fn pick_repeating(
        &self,
        count: usize,
        now: UnixMillis,
        rng: &mut impl Rng,
    ) -> Vec<Entry<'_>> {
        let live = self.count_live(now);
        if live == 0 {
            return Vec::new();
        }
        if live < self.len() / 4 {
            // Most draws would hit a due entry.
            let live = self.all_live(now);
            return (0..count).map(|_| live[rng.random_range(0..live.len())]).collect();
        }
        let draws = std::iter::from_fn(|| self.any(rng));
        draws.filter(|e| !e.deadline.is_due(now)).take(count).collect()
    }

    /// `count` different live entries, or all if there are no more.
    pub fn pick_distinct(
        &self,
        count: usize,
        now: UnixMillis,
        rng: &mut impl Rng,
    ) -> Vec<Entry<'_>> {
        // This many different draws hold `count` live entries, even if they hit every due one.
        let draws = count.saturating_add(self.len() - self.count_live(now));
        if draws > self.len() / 4 && draws > 1 || draws > self.len() {
            let mut live = self.all_live(now);
            return live.partial_shuffle(rng, count).0.to_vec();
        }
        let draws = index::sample(rng, self.len(), draws).into_iter().map(|at| self.nth(at));
        draws.filter(|e| !e.deadline.is_due(now)).take(count).collect()
    }

    fn all_live(&self, now: UnixMillis) -> Vec<Entry<'_>> {
        let mut live = Vec::new();
        self.for_each_live(now, |entry| live.push(entry));
        live
    }
}
