//! A counted B+tree of scored names.
//!
//! The order-statistic crates keep their nodes in one growing arena, which moves in a single step
//! and never shrinks, and they need an allocation for each name. Both break a promise here.

use std::ops::Range;

use super::leaf::Leaf;
use super::{Direction, Scored};
use crate::memory::Relocator;

const MAX_CHILDREN: usize = 32;
/// Neighbours merge when together they are this full, which leaves room before the next split.
const MERGE_LOAD: f32 = 0.6;

#[derive(Clone)]
pub(crate) struct Tree(Node);

#[derive(Clone)]
enum Node {
    Leaf(Leaf),
    Branch(Branch),
}

#[derive(Clone, Default)]
struct Branch {
    /// `bounds[i]` is above all of child `i`, and at most the least of child `i + 1`.
    bounds: Vec<Bound>,
    lens: Vec<usize>,
    children: Vec<Node>,
}

#[derive(Clone)]
struct Bound(f64, Box<[u8]>);

impl Bound {
    fn get(&self) -> Scored<'_> {
        Scored { score: self.0, name: &self.1 }
    }
}

impl Default for Tree {
    fn default() -> Self {
        Self(Node::Leaf(Leaf::default()))
    }
}

impl Tree {
    /// Builds it level by level from the leaves, which is several times quicker than inserting.
    pub(crate) fn of_sorted(mut items: &[Scored<'_>]) -> Self {
        // Each node, with the least item under it.
        let mut level = Vec::new();
        while let Some(&least) = items.first() {
            level.push((least, Node::Leaf(Leaf::filled_from(&mut items))));
        }
        while level.len() > 1 {
            let parents = level.chunks_mut(MAX_CHILDREN * 3 / 4).map(|nodes| {
                let bounds =
                    nodes[1..].iter().map(|(least, _)| Bound(least.score, least.name.into()));
                let take = |(_, node): &mut (_, Node)| std::mem::replace(node, Self::default().0);
                let branch = Branch {
                    bounds: bounds.collect(),
                    lens: nodes.iter().map(|(_, node)| node.len()).collect(),
                    children: nodes.iter_mut().map(take).collect(),
                };
                (nodes[0].0, Node::Branch(branch))
            });
            level = parents.collect();
        }
        level.pop().map_or_else(Self::default, |(_, root)| Self(root))
    }

    pub(crate) fn insert(&mut self, item: Scored<'_>) {
        if let Some((bound, upper)) = self.0.insert(item) {
            let lower = std::mem::take(self).0;
            self.0 = Node::Branch(Branch {
                bounds: vec![bound],
                lens: vec![lower.len(), upper.len()],
                children: vec![lower, upper],
            });
        }
    }

    /// `item` must be present.
    pub(crate) fn remove(&mut self, item: Scored<'_>) {
        self.0.remove(item);
        self.drop_needless_roots();
    }

    /// Shows each item to `removed` as it goes. `ranks` must all be present.
    pub(crate) fn remove_ranks(
        &mut self,
        mut ranks: Range<usize>,
        mut removed: impl FnMut(Scored<'_>),
    ) {
        while !ranks.is_empty() {
            ranks.end -= self.0.remove_run(ranks.clone(), &mut removed);
            self.drop_needless_roots();
        }
    }

    fn drop_needless_roots(&mut self) {
        while let Node::Branch(branch) = &mut self.0
            && branch.children.len() == 1
        {
            self.0 = branch.children.remove(0);
        }
    }

    /// How many items, from the least, satisfy a predicate that never turns true again.
    pub(super) fn count_while(&self, holds: impl Fn(Scored<'_>) -> bool) -> usize {
        let (mut node, mut count) = (&self.0, 0);
        loop {
            match node {
                Node::Leaf(leaf) => return count + leaf.count_while(&holds),
                Node::Branch(branch) => {
                    let child = branch.bounds.partition_point(|bound| holds(bound.get()));
                    count += branch.lens[..child].iter().sum::<usize>();
                    node = &branch.children[child];
                }
            }
        }
    }

    #[inline]
    pub(crate) fn visit<'a>(
        &'a self,
        ranks: Range<usize>,
        direction: Direction,
        mut visit: impl FnMut(Scored<'a>),
    ) {
        let mut left = ranks;
        while let Some(rank) = direction.first(&left) {
            let (leaf, first) = self.leaf_at(rank);
            let here = left.start.max(first)..left.end.min(first + leaf.len());
            direction.each(here.clone(), |rank| visit(leaf.get(rank - first)));
            match direction {
                Direction::Ascending => left.start = here.end,
                Direction::Descending => left.end = here.start,
            }
        }
    }

    /// Heap bytes, scaled up from `leaves` evenly spread leaves.
    pub(crate) fn footprint(&self, leaves: usize) -> usize {
        const PER_LEAF: usize = size_of::<Node>() + size_of::<Bound>() + size_of::<usize>();
        let len = self.0.len();
        let (mut rank, mut bytes, mut seen) = (0, 0, 0);
        while rank < len {
            let (leaf, first) = self.leaf_at(rank);
            bytes += leaf.footprint() + PER_LEAF;
            seen += leaf.len();
            rank = (first + leaf.len()).max(rank + len / leaves.max(1));
        }
        (bytes as f64 * len as f64 / seen.max(1) as f64) as usize
    }

    /// Offers the leaf that holds `rank`, and returns the rank after it, if there is one.
    pub(crate) fn relocate(
        &mut self,
        rank: usize,
        relocator: &mut impl Relocator,
    ) -> Option<usize> {
        let len = self.0.len();
        let (mut node, mut first) = (&mut self.0, 0);
        loop {
            match node {
                Node::Leaf(leaf) => {
                    leaf.relocate(relocator);
                    return Some(first + leaf.len()).filter(|next| *next < len);
                }
                Node::Branch(branch) => {
                    relocator.vec(&mut branch.children);
                    let child = branch.child_at(rank, &mut first);
                    node = &mut branch.children[child];
                }
            }
        }
    }

    /// The leaf that holds `rank`, and the rank of its first item.
    fn leaf_at(&self, rank: usize) -> (&Leaf, usize) {
        let (mut node, mut first) = (&self.0, 0);
        loop {
            match node {
                Node::Leaf(leaf) => return (leaf, first),
                Node::Branch(branch) => node = &branch.children[branch.child_at(rank, &mut first)],
            }
        }
    }
}

impl Node {
    fn len(&self) -> usize {
        match self {
            Self::Leaf(leaf) => leaf.len(),
            Self::Branch(branch) => branch.lens.iter().sum(),
        }
    }

    fn load(&self) -> f32 {
        match self {
            Self::Leaf(leaf) => leaf.load(),
            Self::Branch(branch) => branch.children.len() as f32 / MAX_CHILDREN as f32,
        }
    }

    /// Returns the upper half, if this node had to split.
    fn insert(&mut self, item: Scored<'_>) -> Option<(Bound, Self)> {
        match self {
            Self::Leaf(leaf) => {
                leaf.insert(item);
                (leaf.load() > 1.0 && leaf.len() > 1).then(|| {
                    let upper = leaf.split_off_half();
                    let least = upper.get(0);
                    (Bound(least.score, least.name.into()), Self::Leaf(upper))
                })
            }
            Self::Branch(branch) => {
                let child = branch.child_for(item);
                branch.lens[child] += 1;
                let (bound, upper) = branch.children[child].insert(item)?;
                branch.lens[child] -= upper.len();
                branch.bounds.insert(child, bound);
                branch.lens.insert(child + 1, upper.len());
                branch.children.insert(child + 1, upper);
                (branch.children.len() == MAX_CHILDREN).then(|| branch.split_off_half())
            }
        }
    }

    fn remove(&mut self, item: Scored<'_>) {
        match self {
            Self::Leaf(leaf) => leaf.remove(item),
            Self::Branch(branch) => {
                let child = branch.child_for(item);
                branch.lens[child] -= 1;
                branch.children[child].remove(item);
                branch.tidy(child);
            }
        }
    }

    /// Removes those of `ranks` that share a leaf with the first, and says how many they are.
    fn remove_run(&mut self, ranks: Range<usize>, removed: &mut impl FnMut(Scored<'_>)) -> usize {
        match self {
            Self::Leaf(leaf) => {
                let run = ranks.start..ranks.end.min(leaf.len());
                run.clone().for_each(|index| removed(leaf.get(index)));
                leaf.remove_run(run.clone());
                run.len()
            }
            Self::Branch(branch) => {
                let mut first = 0;
                let child = branch.child_at(ranks.start, &mut first);
                let count = branch.children[child]
                    .remove_run(ranks.start - first..ranks.end - first, removed);
                branch.lens[child] -= count;
                branch.tidy(child);
                count
            }
        }
    }
}

impl Branch {
    fn child_for(&self, item: Scored<'_>) -> usize {
        self.bounds.partition_point(|bound| bound.get() <= item)
    }

    /// The child that holds `rank`, or the last. Moves `first` on to that child's first rank.
    fn child_at(&self, rank: usize, first: &mut usize) -> usize {
        let mut child = 0;
        while child < self.bounds.len() && rank >= *first + self.lens[child] {
            *first += self.lens[child];
            child += 1;
        }
        child
    }

    fn split_off_half(&mut self) -> (Bound, Node) {
        let half = self.children.len() / 2;
        let upper = Self {
            bounds: self.bounds.split_off(half),
            lens: self.lens.split_off(half),
            children: self.children.split_off(half),
        };
        (self.bounds.remove(half - 1), Node::Branch(upper))
    }

    /// Drops a child that has emptied, or merges one that has shrunk into its neighbour.
    fn tidy(&mut self, child: usize) {
        if self.bounds.is_empty() {
            return;
        }
        let lower = child.saturating_sub(1);
        if self.lens[child] == 0 {
            self.bounds.remove(lower);
            self.lens.remove(child);
            self.children.remove(child);
        } else if self.children[lower].load() + self.children[lower + 1].load() <= MERGE_LOAD {
            let bound = self.bounds.remove(lower);
            let upper_len = self.lens.remove(lower + 1);
            self.lens[lower] += upper_len;
            match (self.children.remove(lower + 1), &mut self.children[lower]) {
                (Node::Leaf(upper), Node::Leaf(lower)) => lower.append(upper),
                (Node::Branch(upper), Node::Branch(lower)) => {
                    lower.bounds.push(bound);
                    lower.bounds.extend(upper.bounds);
                    lower.lens.extend(upper.lens);
                    lower.children.extend(upper.children);
                }
                _ => unreachable!("every leaf is at the same depth"),
            }
        }
    }
}
