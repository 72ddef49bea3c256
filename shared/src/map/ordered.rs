//! A small map that keeps its entries in an order of its owner's, so that an index is a rank.

use std::cmp::Ordering;
use std::ops::Range;

use super::shard::Shard;
use super::trie::Node;
use super::{DeadlineMap, Entry, Slot, hash, tag};
use crate::search::count_while;

impl DeadlineMap {
    /// Puts the entries in order. There must be fewer than a shard holds, and the order lasts while
    /// that is so and each changed entry [is put in its place](Slot::put_in_order).
    pub(crate) fn sort(&mut self, compare: impl Fn(&Entry<'_>, &Entry<'_>) -> Ordering) {
        let is_sorted = || {
            (0..self.len()).map(|index| self.nth(index)).is_sorted_by(|a, b| compare(a, b).is_le())
        };
        if !matches!(self.0, Node::Shard(_)) || !is_sorted() {
            let mut entries: Vec<_> = (0..self.len()).map(|index| self.nth(index)).collect();
            entries.sort_unstable_by(&compare);
            let tagged = entries.iter().map(|entry| (tag(hash(entry.name)), *entry));
            self.0 = Node::Shard(Shard::of(tagged));
        }
        self.only_shard().keep_order();
    }

    /// The entry with this index, due or not.
    #[inline]
    pub(crate) fn nth(&self, index: usize) -> Entry<'_> {
        match &self.0 {
            Node::Shard(shard) => shard.entry(index),
            branch => branch.nth(index),
        }
    }

    /// For a map that has been [sorted](Self::sort).
    #[inline]
    pub(crate) fn remove_indices(&mut self, indices: Range<usize>) {
        indices.rev().for_each(|index| self.only_shard().remove(index));
    }

    #[inline]
    fn only_shard(&mut self) -> &mut Shard {
        match &mut self.0 {
            Node::Shard(shard) => shard,
            Node::Branch(_) => unreachable!("a sorted map is one shard"),
        }
    }
}

impl Slot<'_> {
    /// In a [sorted](DeadlineMap::sort) map, moves the entry behind all others that `precedes` it.
    #[inline]
    pub(crate) fn put_in_order(&mut self, precedes: impl Fn(Entry<'_>) -> bool) {
        let Some(from) = self.index else { return };
        let other = |index| self.shard.entry(index + usize::from(index >= from));
        let to = count_while(self.shard.len() - 1, |index| precedes(other(index)));
        self.shard.keep_order();
        self.shard.move_entry(from, to);
        self.index = Some(to);
    }
}
