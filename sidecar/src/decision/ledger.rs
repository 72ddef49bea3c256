//! The entries of one stream that this sidecar has claimed, and what it still owes for each.

use std::sync::Arc;
use std::time::Instant;

use ahash::AHashMap;
use smallvec::SmallVec;

use super::registry::Version;
use crate::entry::EntryId;
use crate::event::Event;

/// Reading pauses at this many entries that have not been acknowledged or set aside.
const MAX_ENTRIES: usize = 8192;
/// Reading also pauses at this size of their events.
const MAX_BYTES: usize = 16 << 20;

/// One event on its way through one rule. Later jobs have higher numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

/// The two streams of a rule's queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    /// Events that any sidecar of the rule may read, in order.
    New,
    /// Events whose direct call failed or is slow. Each is claimed from the start, so that its
    /// retry does not wait behind the new ones.
    Held,
}

/// A stream that holds events. `source` numbers the event streams, each of which has queues of its
/// own in its slot, and `rule` numbers this sidecar's rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Holder {
    Events { source: usize },
    Queue { source: usize, rule: usize, lane: Lane },
}

impl Holder {
    pub fn source(self) -> usize {
        let (Self::Events { source } | Self::Queue { source, .. }) = self;
        source
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub holder: Holder,
    pub id: EntryId,
}

/// Where a copy of an event is set aside.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Destination {
    New(Version),
    /// The held lane of one of this sidecar's rules, claimed by this sidecar.
    Held(usize),
    Unmatched,
}

/// An entry of an event stream to acknowledge, in one step with storing its copies.
#[derive(Clone, Debug)]
pub struct Move {
    pub id: EntryId,
    pub event: Arc<Event>,
    pub to: Vec<Destination>,
}

impl Move {
    /// The size of the copies in one write, which is a few milliseconds of the server's time.
    pub(super) const MAX_BYTES: usize = 256 << 10;

    pub(super) fn bytes(&self) -> usize {
        self.event.size() * self.to.len()
    }

    /// Whether more may have been due than these.
    pub fn fill_a_write(moves: &[Self]) -> bool {
        moves.iter().map(Self::bytes).sum::<usize>() >= Self::MAX_BYTES
    }
}

/// What is owed for an entry of an event stream.
pub struct Debt {
    pub event: Arc<Event>,
    /// The direct jobs that have not finished.
    pub jobs: SmallVec<[JobId; 2]>,
    /// The copies that it needs whatever becomes of those.
    pub copies: Vec<Destination>,
    /// When to set it aside, even if some of its jobs have not had their first answer.
    pub due: Instant,
}

pub enum State {
    /// An entry of an event stream.
    Open(Debt),
    /// Its [`Move`] is on its way to the server, with a held copy for each of these jobs.
    Moving(Vec<JobId>),
    /// An entry of a queue.
    Queued,
    /// Its acknowledgement is still to be confirmed.
    Finished,
}

#[derive(Default)]
pub struct Ledger {
    /// Each with the size of the event that it keeps in memory.
    entries: AHashMap<EntryId, (State, usize)>,
    bytes: usize,
    /// The finished entries that have not been handed out to be acknowledged.
    pub finished: Vec<EntryId>,
    /// No open entry is due before this.
    pub next_due: Option<Instant>,
}

impl Ledger {
    pub fn contains(&self, id: EntryId) -> bool {
        self.entries.contains_key(&id)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.entries.len() >= MAX_ENTRIES || self.bytes >= MAX_BYTES
    }

    pub fn insert(&mut self, id: EntryId, state: State, size: usize) {
        self.bytes += size;
        let replaced = self.entries.insert(id, (state, size));
        debug_assert!(replaced.is_none(), "{id} is claimed twice");
    }

    pub fn remove(&mut self, id: EntryId) -> Option<State> {
        let (state, size) = self.entries.remove(&id)?;
        self.bytes -= size;
        Some(state)
    }

    pub fn state(&mut self, id: EntryId) -> Option<&mut State> {
        self.entries.get_mut(&id).map(|(state, _)| state)
    }

    /// The open entries, oldest first.
    pub fn open_states(&mut self) -> Vec<(EntryId, &mut State)> {
        let all = self.entries.iter_mut().map(|(id, (state, _))| (*id, state));
        let mut open: Vec<_> = all.filter(|(_, state)| matches!(state, State::Open(_))).collect();
        open.sort_unstable_by_key(|(id, _)| *id);
        open
    }

    pub fn finish(&mut self, id: EntryId) {
        if let Some(state) = self.state(id) {
            *state = State::Finished;
            self.finished.push(id);
        }
    }

    /// Returns whether that is sooner than anything was due before.
    pub fn note_due(&mut self, due: Instant) -> bool {
        let is_sooner = self.next_due.is_none_or(|next| due < next);
        if is_sooner {
            self.next_due = Some(due);
        }
        is_sooner
    }
}
