//! The value of a hash, set or sorted set: a deadline map, and for scores, their order.

use std::ops::Range;

use arrayvec::ArrayVec;

use crate::event::KeyType;
use crate::map::{DeadlineMap, Entry, Sink, Slot};
use crate::memory::Relocator;
use crate::sorted::{
    self, Direction, MOST_WITHOUT_TREE, Ranking, Scored, Tree, decode_score, score_text,
};
use crate::time::UnixMillis;

/// Marks a defragmenter's cursor as a rank in the tree. No path in the map has this bit.
const IN_TREE: u64 = 1 << 63;

/// Members of a range whose places in the map are fetched from memory together.
const REMOVED_TOGETHER: usize = 4 * DeadlineMap::WARMED_TOGETHER;

/// What the values of a collection are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    Bytes,
    None,
    Scores,
}

impl Values {
    /// Of one of Ebbtide's three types of collection.
    #[inline]
    pub const fn of(key_type: KeyType) -> Self {
        match key_type {
            KeyType::Set => Self::None,
            KeyType::Zset => Self::Scores,
            _ => Self::Bytes,
        }
    }

    /// Lends a stored value as users see it. A set's members have none.
    #[inline]
    pub fn show<R>(self, value: &[u8], with: impl FnOnce(Option<&[u8]>) -> R) -> R {
        match self {
            Self::Bytes => with(Some(value)),
            Self::None => with(None),
            Self::Scores => with(Some(score_text(decode_score(value)).as_bytes())),
        }
    }

    pub fn admits(self, value: &[u8]) -> bool {
        match self {
            Self::Bytes => true,
            Self::None => value.is_empty(),
            Self::Scores => !decode_score(value).is_nan(),
        }
    }
}

#[derive(Clone, Default)]
pub struct Collection {
    members: DeadlineMap,
    order: Option<Box<Tree>>,
}

const _: () = assert!(size_of::<Collection>() <= 32);

impl Collection {
    pub fn of(values: Values, members: DeadlineMap) -> Self {
        let mut collection = Self { members, order: None };
        match collection.members.len() {
            _ if values != Values::Scores => {}
            ..=MOST_WITHOUT_TREE => collection.sort_members(),
            _ => collection.build_tree(),
        }
        collection
    }

    #[inline]
    pub fn members(&self) -> &DeadlineMap {
        &self.members
    }

    /// Changes one member, and keeps the order in step.
    #[inline]
    pub fn edit<R>(
        &mut self,
        values: Values,
        name: &[u8],
        change: impl FnOnce(&mut Slot<'_>) -> R,
    ) -> R {
        let order = self.order.as_deref_mut();
        let outcome = self.members.edit(name, |slot| {
            let score = |slot: &Slot<'_>| slot.get().map(|entry| decode_score(entry.value));
            let before = (values == Values::Scores).then(|| score(slot));
            let outcome = change(slot);
            let Some(before) = before.filter(|_| slot.is_changed()) else {
                return outcome;
            };
            let after = score(slot);
            match (order, after) {
                _ if before.map(f64::to_bits) == after.map(f64::to_bits) => {}
                (Some(order), _) => {
                    before.inspect(|&score| order.remove(Scored { score, name }));
                    after.inspect(|&score| order.insert(Scored { score, name }));
                }
                (None, Some(score)) => {
                    slot.put_in_order(|other| Scored::from(other) < Scored { score, name });
                }
                (None, None) => {}
            }
            outcome
        });
        if values == Values::Scores {
            self.review_order();
        }
        outcome
    }

    /// As [`DeadlineMap::pop_due`].
    pub fn pop_due(&mut self, now: UnixMillis, budget: usize, sink: &mut impl Sink) {
        match &mut self.order {
            None => self.members.pop_due(now, budget, sink),
            Some(order) => {
                self.members.pop_due(now, budget, &mut RemoveFromOrder { order, sink });
                self.review_order();
            }
        }
    }

    /// For a collection of scores. The ranks count due members too, and must all be present.
    pub fn remove_ranks(&mut self, ranks: Range<usize>) {
        if ranks.len() == self.members.len() {
            *self = Self::default();
        } else if let Some(order) = &mut self.order {
            for start in ranks.clone().step_by(REMOVED_TOGETHER) {
                let next = ranks.start..ranks.start + REMOVED_TOGETHER.min(ranks.end - start);
                if next.len() > 1 {
                    let mut names = ArrayVec::<_, REMOVED_TOGETHER>::new();
                    order.visit(next.clone(), Direction::Ascending, |it| names.push(it.name));
                    self.members.warm(names);
                }
                order.remove_ranks(next, |member| _ = self.members.remove(member.name));
            }
            self.review_order();
        } else {
            self.members.remove_indices(ranks);
        }
    }

    /// For a collection of scores.
    #[inline]
    pub fn ranking(&self, now: UnixMillis) -> Ranking<'_> {
        Ranking::new(&self.members, self.order.as_deref(), now)
    }

    /// Bytes in all, estimated from `samples` pieces of a large collection.
    pub fn footprint(&self, samples: usize) -> usize {
        let order = self.order.as_ref();
        let order = order.map_or(0, |tree| size_of::<Tree>() + tree.footprint(samples));
        size_of::<Self>() + self.members.footprint(samples) + order
    }

    /// Offers one piece to a defragmenter, and returns the next cursor; 0 starts and ends.
    pub fn relocate(&mut self, cursor: u64, relocator: &mut impl Relocator) -> u64 {
        if cursor & IN_TREE == 0 {
            return match self.members.relocate(cursor, relocator) {
                0 if self.order.is_some() => IN_TREE,
                next => next,
            };
        }
        let rank = (cursor & !IN_TREE) as usize;
        let next = self.order.as_mut().and_then(|tree| tree.relocate(rank, relocator));
        next.map_or(0, |rank| rank as u64 | IN_TREE)
    }

    #[inline]
    fn review_order(&mut self) {
        match (&self.order, self.members.len()) {
            (Some(_), len) if len <= MOST_WITHOUT_TREE / 2 => self.sort_members(),
            (None, len) if len > MOST_WITHOUT_TREE => self.build_tree(),
            _ => {}
        }
    }

    fn sort_members(&mut self) {
        self.order = None;
        self.members.sort(|a, b| sorted::compare(&(*a).into(), &(*b).into()));
    }

    fn build_tree(&mut self) {
        let mut items = Vec::with_capacity(self.members.len());
        self.members.for_each_live(UnixMillis::ZERO, |entry| items.push(entry.into()));
        items.sort_unstable_by(sorted::compare);
        self.order = Some(Box::new(Tree::of_sorted(&items)));
    }
}

struct RemoveFromOrder<'a, S> {
    order: &'a mut Tree,
    sink: &'a mut S,
}

impl<S: Sink> Sink for RemoveFromOrder<'_, S> {
    fn removed(&mut self, entry: Entry<'_>) {
        self.order.remove(entry.into());
        self.sink.removed(entry);
    }

    fn needs_order(&self) -> bool {
        self.sink.needs_order()
    }

    fn discard(&mut self, storage: Box<[u8]>) {
        self.sink.discard(storage);
    }
}
