//! A run of scored names in order, packed so that a name costs no allocation of its own.

use std::ops::Range;

use super::Scored;
use crate::memory::{Relocator, reserve, trim};
use crate::search::count_while;

#[derive(Clone, Default)]
pub(super) struct Leaf {
    scores: Vec<f64>,
    /// Where each name stops in `names`.
    ends: Vec<u32>,
    names: Vec<u8>,
}

impl Leaf {
    /// Bounds what one insert shifts, to about two kilobytes on average.
    const MAX_ITEMS: usize = 96;
    const MAX_NAME_BYTES: usize = 4096;

    /// Takes as many of the first `items`, which are in order, as leave room for a few more.
    pub(super) fn filled_from(items: &mut &[Scored<'_>]) -> Self {
        let (mut len, mut bytes) = (0, 0);
        while len < items.len().min(Self::MAX_ITEMS * 7 / 8) && bytes < Self::MAX_NAME_BYTES * 7 / 8
        {
            bytes += items[len].name.len();
            len += 1;
        }
        let (taken, mut names) = (&items[..len], Vec::with_capacity(bytes));
        *items = &items[len..];
        let ends = taken.iter().map(|item| {
            names.extend_from_slice(item.name);
            names.len() as u32
        });
        Self { scores: taken.iter().map(|item| item.score).collect(), ends: ends.collect(), names }
    }

    pub(super) fn len(&self) -> usize {
        self.scores.len()
    }

    /// How full it is, where 1 is the limit.
    pub(super) fn load(&self) -> f32 {
        let by_bytes = self.names.len() as f32 / Self::MAX_NAME_BYTES as f32;
        by_bytes.max(self.len() as f32 / Self::MAX_ITEMS as f32)
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> Scored<'_> {
        Scored {
            score: self.scores[index],
            name: &self.names[self.start(index)..self.ends[index] as usize],
        }
    }

    pub(super) fn count_while(&self, holds: &impl Fn(Scored<'_>) -> bool) -> usize {
        count_while(self.len(), |index| holds(self.get(index)))
    }

    /// Where `item` is or belongs. Names are looked at only among equal scores.
    fn position(&self, item: Scored<'_>) -> usize {
        count_while(self.len(), |index| {
            let score = self.scores[index];
            score < item.score || score == item.score && self.get(index).name < item.name
        })
    }

    pub(super) fn insert(&mut self, item: Scored<'_>) {
        let index = self.position(item);
        let (start, old_len) = (self.start(index), self.names.len());
        reserve(&mut self.scores, 1);
        reserve(&mut self.ends, 1);
        reserve(&mut self.names, item.name.len());
        self.scores.insert(index, item.score);
        self.ends.insert(index, start as u32);
        self.ends[index..].iter_mut().for_each(|end| *end += item.name.len() as u32);
        self.names.extend_from_slice(item.name);
        self.names.copy_within(start..old_len, start + item.name.len());
        self.names[start..start + item.name.len()].copy_from_slice(item.name);
    }

    pub(super) fn remove(&mut self, item: Scored<'_>) {
        let index = self.position(item);
        debug_assert_eq!(self.get(index), item);
        self.remove_run(index..index + 1);
    }

    #[inline]
    pub(super) fn remove_run(&mut self, run: Range<usize>) {
        let bytes = self.names.drain(self.start(run.start)..self.start(run.end)).len() as u32;
        self.scores.drain(run.clone());
        self.ends.drain(run.clone());
        self.ends[run.start..].iter_mut().for_each(|end| *end -= bytes);
        trim(&mut self.scores);
        trim(&mut self.ends);
        trim(&mut self.names);
    }

    pub(super) fn split_off_half(&mut self) -> Self {
        let index = self.len() / 2;
        let start = self.start(index);
        let mut upper = Self {
            scores: self.scores.split_off(index),
            ends: self.ends.split_off(index),
            names: self.names.split_off(start),
        };
        upper.ends.iter_mut().for_each(|end| *end -= start as u32);
        self.scores.shrink_to_fit();
        self.ends.shrink_to_fit();
        self.names.shrink_to_fit();
        upper
    }

    pub(super) fn append(&mut self, upper: Self) {
        let start = self.names.len() as u32;
        self.scores.extend(upper.scores);
        self.ends.extend(upper.ends.iter().map(|end| end + start));
        self.names.extend(upper.names);
    }

    pub(super) fn footprint(&self) -> usize {
        8 * self.scores.capacity() + 4 * self.ends.capacity() + self.names.capacity()
    }

    pub(super) fn relocate(&mut self, relocator: &mut impl Relocator) {
        relocator.vec(&mut self.scores);
        relocator.vec(&mut self.ends);
        relocator.vec(&mut self.names);
    }

    fn start(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |before| self.ends[before] as usize)
    }
}
