//! The records of a hash that has left its key.
//!
//! The fields that were due by then are owed their events. The rest are dropped, unless the hash
//! turns out to have been renamed or moved, and then its records go with it.

use std::collections::{BTreeMap, VecDeque};

use ebbtide_core::event::{KeyType, Record};
use ebbtide_core::time::UnixMillis;
use ebbtide_core::value::copies::{Copies, Stage, Tracked};

use super::look::{self, ANNOUNCED_IN_PLACE};
use super::{Raised, past_deadlines, records};
use crate::authority::Authority;
use crate::compat::{clock, emptied_hash, hash_fields};
use crate::events::failover::{marks, reserve};
use crate::host::{Ctx, Key, State, Str, hooks, server};
use crate::work_list::KeyId;
use crate::{events, lazyfree, ownership, settings, wakeup};

struct Departed {
    db: usize,
    key: Box<[u8]>,
    fields: Copies,
    /// The fields with deadlines up to this are owed events.
    owed_until: UnixMillis,
}

struct Departures {
    /// The last hash to leave, and whether it is on its way to another key.
    last: Option<Departed>,
    is_moving: bool,
    /// Those with events left for the timer to raise.
    owing: VecDeque<Departed>,
    /// How many of those could raise none of their events, in this turn of the event loop.
    just_removed: usize,
    /// Hashes from which the server removed more fields than were announced, with when it did.
    partly_announced: BTreeMap<KeyId, UnixMillis>,
}

static DEPARTURES: State<Departures> = State::new(Departures {
    last: None,
    is_moving: false,
    owing: VecDeque::new(),
    just_removed: 0,
    partly_announced: BTreeMap::new(),
});

impl Departed {
    fn owes_any(&self) -> bool {
        self.fields.earliest().is_due(self.owed_until)
    }

    /// Says whether more are owed.
    fn raise_some(&mut self) -> bool {
        let Self { db, key, fields, owed_until } = self;
        fields.pop_due(*owed_until, ANNOUNCED_IN_PLACE, |field| records::announce(*db, key, field));
        self.owes_any()
    }
}

/// The server's hook before it removes a key.
#[inline]
pub(in crate::expiry) fn key_leaving(ctx: &Ctx, name: &Str, key: &Key<'_>) -> Raised {
    if !hash_fields::have_ttls() || key.native_type() != KeyType::Hash {
        return Raised::Nothing;
    }
    if key.len() > 0 {
        past_deadlines::hash_leaving(key.db(), name.bytes());
    }
    let raised_before = events::raised_bytes();
    depart(ctx, name.bytes(), key.len() == 0);
    if key.len() == 0 && events::raised_bytes() > 0 {
        emptied_hash::note_leaving(key.db(), name.bytes());
    }
    Raised::since(raised_before)
}

/// For a key that the module has removed itself, unheard by that hook.
pub(in crate::expiry) fn key_gone(ctx: &Ctx, key: &[u8]) {
    depart(ctx, key, false);
}

/// A hash that `was_emptied` may have been so by the server's own cycle.
fn depart(ctx: &Ctx, key: &[u8], was_emptied: bool) {
    retire_last();
    let (db, now) = (ctx.db(), clock::now());
    let Some(mut fields) = records::take(db, key) else {
        return;
    };
    // That cycle may take a field in the very millisecond of its deadline.
    let due_until = if was_emptied { now } else { now.minus(1) };
    let is_primary = Authority::of(ctx).is_primary();
    if records::is_recorded(key) {
        let owed_until = reserve::due_until();
        if fields.earliest().is_due(owed_until) {
            let mut departed = Departed { db, key: key.into(), fields, owed_until };
            return reserve::keep(departed.fields.len(), move |_| departed.raise_some());
        } else if is_primary {
            marks::note_deleted(fields.earliest());
        }
    }
    let owes =
        fields.earliest().is_due(due_until) && is_primary && ownership::decides_for(ctx, key);
    // Outside a command, a cluster node can write events only at the end of the turn.
    if owes && !(was_emptied && server::is_clustered()) {
        let mut due = Vec::new();
        fields.visit_near(due_until, ANNOUNCED_IN_PLACE, |field| due.push(field.name.to_vec()));
        due.iter().for_each(|field| records::announce_before_removal(db, key, &mut fields, field));
    } else if owes {
        note_just_removed();
    }
    if owes {
        wakeup::now();
    }
    let owed_until = if owes { due_until } else { UnixMillis::ZERO };
    DEPARTURES.borrow_mut().last = Some(Departed { db, key: key.into(), fields, owed_until });
}

/// Leaves the fields that the server has just removed from a hash for the end of the turn.
pub(super) fn take_expired(ctx: &Ctx, name: &Str, decides: bool) {
    let (db, key, mut taken) = (ctx.db(), name.bytes(), Copies::default());
    let expired = if decides { look::expired_fields(ctx, name) } else { Vec::new() };
    records::edit(db, key, |fields| {
        for field in expired.iter().map(|field| field.bytes()) {
            if let Some(known) = fields.get(field) {
                taken.put(field, known.deadline, known.stage);
                fields.put(field, known.deadline, Stage::Announced);
            }
        }
    });
    let departed = Departed { db, key: key.into(), fields: taken, owed_until: clock::now() };
    if departed.owes_any() {
        note_just_removed();
    }
    DEPARTURES.borrow_mut().keep_if_owing(departed);
}

fn note_just_removed() {
    DEPARTURES.borrow_mut().just_removed += 1;
    hooks::hear_turns();
}

#[inline]
pub(in crate::expiry) fn any_just_removed() -> bool {
    DEPARTURES.borrow().just_removed > 0
}

pub(in crate::expiry) fn announce_just_removed() {
    let hashes = std::mem::take(&mut DEPARTURES.borrow_mut().just_removed);
    (0..hashes).all(|_| step());
}

pub(super) fn note_partly_announced(db: usize, key: &[u8], now: UnixMillis) {
    DEPARTURES.borrow_mut().partly_announced.insert((db, key.into()), now);
    marks::note_expired();
}

/// Whether a hash that has gone is still owed events.
pub(in crate::expiry) fn any_departed() -> bool {
    let departures = DEPARTURES.borrow();
    !departures.owing.is_empty() || departures.last.as_ref().is_some_and(Departed::owes_any)
}

/// Whether any field that has been removed may still be owed its event.
pub fn owe_events() -> bool {
    forget_fully_announced();
    let any_partly_announced = !DEPARTURES.borrow().partly_announced.is_empty();
    any_partly_announced || any_departed()
}

/// It stops at the first hash that is still owed events.
pub(super) fn forget_fully_announced() {
    while let Some(first) = DEPARTURES.borrow_mut().partly_announced.first_entry() {
        let (db, key) = first.key();
        if records::read(*db, key, Copies::earliest).is_some_and(|at| at.is_due(*first.get())) {
            return;
        }
        first.remove();
    }
}

/// Visits the event of each field that may have been removed without it, for a snapshot to keep.
pub fn for_each_owed(mut visit: impl FnMut(Record<'_>)) {
    let departures = DEPARTURES.borrow();
    let mut visit_due = |db: usize, key: &[u8], fields: &Copies, until: UnixMillis| {
        let Some(subject) = events::subject_if_recorded(db, key, KeyType::Hash) else { return };
        fields.for_each_due(until, |Tracked { name, deadline, stage }| {
            if stage != Stage::Announced {
                visit(records::event_of(&subject, name, deadline, stage.content()));
            }
        });
    };
    for Departed { db, key, fields, owed_until } in departures.owing.iter().chain(&departures.last)
    {
        visit_due(*db, key, fields, *owed_until);
    }
    for ((db, key), until) in &departures.partly_announced {
        records::read(*db, key, |fields| visit_due(*db, key, fields, *until));
    }
}

impl Departures {
    fn keep_if_owing(&mut self, departed: Departed) {
        if departed.owes_any() {
            self.owing.push_front(departed);
            wakeup::now();
        } else {
            lazyfree::free(departed.fields, Copies::len);
        }
    }
}

/// For when the last hash to leave can no longer be on its way to another key.
#[inline]
pub(super) fn retire_last() {
    let mut departures = DEPARTURES.borrow_mut();
    departures.is_moving = false;
    if let Some(last) = departures.last.take() {
        departures.keep_if_owing(last);
    }
}

/// The removal of `key` was a `RENAME` or a `MOVE`, whose other end is notified next.
pub(super) fn note_move(key: &[u8]) {
    let mut departures = DEPARTURES.borrow_mut();
    departures.is_moving = departures.last.as_ref().is_some_and(|last| *last.key == *key);
}

/// Gives a key that has just arrived the records that it had under its old name, if it had any.
pub(super) fn adopt(db: usize, key: &[u8]) -> bool {
    let mut departures = DEPARTURES.borrow_mut();
    let is_wanted = std::mem::take(&mut departures.is_moving) && settings::is_watched(key);
    // No values have been copied for a key that writes no events.
    let lacks_copies =
        |last: &Departed| records::is_recorded(key) && !records::is_recorded(&last.key);
    let moved = departures.last.take_if(|last| is_wanted && !lacks_copies(last));
    moved.map(|moved| records::edit(db, key, |fields| *fields = moved.fields)).is_some()
}

/// Raises some of the events that are owed. False if there were none.
pub(super) fn step() -> bool {
    retire_last();
    let mut departures = DEPARTURES.borrow_mut();
    let Some(mut departed) = departures.owing.pop_back() else {
        return false;
    };
    departed.raise_some();
    departures.keep_if_owing(departed);
    true
}
