//! The order of a sorted set: by score, then by name, counting live members only.
//!
//! Scores are the values of the set's deadline map. A small set keeps that map in order, and a large
//! one also has a [tree](tree). Neither order knows of deadlines, so refreshing a TTL never touches
//! it. Members that are due but still stored are instead subtracted from each answer.

mod leaf;
mod tree;

use std::cmp::Ordering;
use std::ops::Range;

pub(crate) use self::tree::Tree;
use crate::map::{DeadlineMap, Entry};
use crate::search::count_while;
use crate::time::UnixMillis;

/// A sorted set gets a tree above this size, and loses it at half, when its map is one shard again.
/// Keeping so few in order is quicker than a tree, and saves a second copy of every name.
pub const MOST_WITHOUT_TREE: usize = 64;

/// A member and its score, which is never NaN.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Scored<'a> {
    pub score: f64,
    pub name: &'a [u8],
}

impl<'a> From<Entry<'a>> for Scored<'a> {
    #[inline]
    fn from(entry: Entry<'a>) -> Self {
        Self { score: decode_score(entry.value), name: entry.name }
    }
}

/// A score as the value of an entry. Snapshots store these bytes.
pub fn encode_score(score: f64) -> [u8; 8] {
    score.to_le_bytes()
}

/// NaN unless `value` has the length of a score.
pub fn decode_score(value: &[u8]) -> f64 {
    value.try_into().map_or(f64::NAN, f64::from_le_bytes)
}

/// The shortest text that reads back as `score`, with an exponent where Redis has one.
pub fn score_text(score: f64) -> String {
    match score.abs() {
        0.0 | 1e-6..1e19 | f64::INFINITY => score.to_string(),
        1.0.. => format!("{score:e}").replace('e', "e+"),
        _ => format!("{score:e}"),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Ascending,
    Descending,
}

impl Direction {
    fn first(self, ranks: &Range<usize>) -> Option<usize> {
        match self {
            Self::Ascending => ranks.clone().next(),
            Self::Descending => ranks.clone().next_back(),
        }
    }

    #[inline(always)]
    fn each(self, ranks: Range<usize>, mut visit: impl FnMut(usize)) {
        for step in 0..ranks.len() {
            visit(if self == Self::Ascending { ranks.start + step } else { ranks.end - 1 - step });
        }
    }

    /// The ascending ranks of the part of `within` that skips `skip` members in this direction,
    /// and takes at most `take`.
    pub fn window(self, within: Range<usize>, skip: usize, take: usize) -> Range<usize> {
        let skip = skip.min(within.len());
        let take = take.min(within.len() - skip);
        match self {
            Self::Ascending => within.start + skip..within.start + skip + take,
            Self::Descending => within.end - skip - take..within.end - skip,
        }
    }
}

/// The live members at one instant, by rank.
pub struct Ranking<'a> {
    members: &'a DeadlineMap,
    tree: Option<&'a Tree>,
    /// In order.
    due: Vec<Scored<'a>>,
}

impl<'a> Ranking<'a> {
    #[inline]
    pub(crate) fn new(members: &'a DeadlineMap, tree: Option<&'a Tree>, now: UnixMillis) -> Self {
        let due =
            if members.earliest().is_due(now) { due_in_order(members, now) } else { Vec::new() };
        Self { members, tree, due }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.members.len() - self.due.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many members, from the least, satisfy a predicate that never turns true again.
    #[inline]
    pub fn count_while(&self, holds: impl Fn(Scored<'_>) -> bool) -> usize {
        // A range of names over unequal scores has no true answer, but must not overflow.
        let hidden = self.due.partition_point(|item| holds(*item));
        self.count_stored_while(holds).saturating_sub(hidden).min(self.len())
    }

    #[inline]
    fn count_stored_while(&self, holds: impl Fn(Scored<'_>) -> bool) -> usize {
        match self.tree {
            Some(tree) => tree.count_while(holds),
            None => count_while(self.members.len(), |at| holds(self.members.nth(at).into())),
        }
    }

    /// `ranks` are ascending ranks below [`Self::len`], whichever way they are visited.
    #[inline]
    pub fn visit(
        self,
        mut ranks: Range<usize>,
        direction: Direction,
        mut visit: impl FnMut(Scored<'a>),
    ) {
        let has_due = !self.due.is_empty();
        if has_due && !ranks.is_empty() {
            ranks = self.stored_rank(ranks.start)..self.stored_rank(ranks.end - 1) + 1;
        }
        let mut visit_if_live = |item| {
            if !(has_due && self.is_due(item)) {
                visit(item);
            }
        };
        match self.tree {
            Some(tree) => tree.visit(ranks, direction, visit_if_live),
            None => direction.each(ranks, |at| visit_if_live(self.members.nth(at).into())),
        }
    }

    #[cold]
    fn is_due(&self, item: Scored<'_>) -> bool {
        self.due.binary_search_by(|due| compare(due, &item)).is_ok()
    }

    #[cold]
    fn stored_rank(&self, live_rank: usize) -> usize {
        let live_below = |at: usize| self.count_stored_while(|item| item < self.due[at]) - at;
        live_rank + count_while(self.due.len(), |at| live_below(at) <= live_rank)
    }
}

#[cold]
fn due_in_order(members: &DeadlineMap, now: UnixMillis) -> Vec<Scored<'_>> {
    let mut due = Vec::new();
    members.for_each_due(now, |entry| due.push(entry.into()));
    due.sort_unstable_by(compare);
    due
}

/// The order of a sorted set.
#[inline]
pub fn compare(a: &Scored<'_>, b: &Scored<'_>) -> Ordering {
    a.partial_cmp(b).expect("a score is never NaN")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_are_short_and_exact() {
        let scores = [15.0, -0.1, 1e300, 1.5e-9, f64::NEG_INFINITY];
        assert_eq!(scores.map(score_text), ["15", "-0.1", "1e+300", "1.5e-9", "-inf"]);
    }
}
