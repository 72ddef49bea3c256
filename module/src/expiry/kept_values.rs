//! Ebbtide's own values, between their removal and the end of the command that removed them.
//!
//! The removal hook can only read a value, and cannot tell a deletion from a rename. So where that
//! is not enough, the module asks to be given the value when the server would free it. Once the
//! command is over it announces the removal, or moves a large value to a [holding] key.
//!
//! A replica keeps each large collection for a moment too, in case its primary says to hold it.

use std::any::Any;

use ebbtide_core::cache::CacheEntry;
use ebbtide_core::collection::Collection;
use ebbtide_core::event::KeyType;
use ebbtide_core::holding::Held;
use ebbtide_core::removal::{Cause, Removal};
use ebbtide_core::time::UnixMillis;
use ebbtide_core::value::{Captured, Value};

use super::{holding, removal};
use crate::authority::Authority;
use crate::compat::clock;
use crate::events::failover::reserve;
use crate::host::hooks::Disposal;
use crate::host::{Ctx, State, datatype};
use crate::{counters, lazyfree, ownership, wakeup};

/// A key that is being removed.
#[derive(Clone, Copy)]
pub(super) struct Leaving<'a> {
    pub db: usize,
    pub name: &'a [u8],
    /// `None` until the server says.
    pub cause: Option<Cause>,
    /// The key's own TTL.
    pub deadline: UnixMillis,
}

enum Contents {
    /// The server has not freed the value. If it never does, the key was only renamed.
    Awaited,
    Members(Box<Collection>),
    Cache(Box<CacheEntry>),
    /// Let go, because memory is short.
    Freed,
}

struct Kept {
    db: usize,
    name: Box<[u8]>,
    key_type: KeyType,
    cause: Option<Cause>,
    deadline: UnixMillis,
    contents: Contents,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum List {
    ToSettle,
    ForPrimary,
}

struct KeptValues {
    to_settle: Vec<Kept>,
    /// Those of this cron tick, and those of the one before.
    for_primary: [Vec<Kept>; 2],
    /// The list whose last entry is the latest removal, if it is in one.
    latest_in: Option<List>,
    /// The name of the latest removal, while its cause is yet to be told.
    without_cause: Option<Box<[u8]>>,
}

static KEPT: State<KeptValues> = State::new(KeptValues {
    to_settle: Vec::new(),
    for_primary: [Vec::new(), Vec::new()],
    latest_in: None,
    without_cause: None,
});

impl KeptValues {
    fn list(&mut self, list: List) -> &mut Vec<Kept> {
        match list {
            List::ToSettle => &mut self.to_settle,
            List::ForPrimary => &mut self.for_primary[0],
        }
    }

    fn latest(&mut self) -> Option<&mut Kept> {
        self.list(self.latest_in?).last_mut()
    }
}

fn add(list: List, leaving: Leaving<'_>, key_type: KeyType, contents: Contents) {
    note_announced(leaving);
    let (Leaving { db, name, cause, deadline }, mut kept) = (leaving, KEPT.borrow_mut());
    kept.list(list).push(Kept { db, name: name.into(), key_type, cause, deadline, contents });
    kept.latest_in = Some(list);
}

pub(super) fn keep(leaving: Leaving<'_>, value: &Value<'_>) -> Disposal {
    add(List::ToSettle, leaving, value.key_type(), Contents::Awaited);
    Disposal::Keep
}

/// If the key is owed an event, that will have no value.
pub(super) fn keep_only_name(leaving: Leaving<'_>, value: &Value<'_>) -> Disposal {
    match value {
        Value::Cache(entry) if entry.value().is_none() => note_announced(leaving),
        Value::Members(_, collection) if collection.members().is_empty() => note_announced(leaving),
        _ => add(List::ToSettle, leaving, value.key_type(), Contents::Freed),
    }
    Disposal::Free
}

pub(super) fn keep_for_primary(leaving: Leaving<'_>, value: &Value<'_>) -> Disposal {
    add(List::ForPrimary, leaving, value.key_type(), Contents::Awaited);
    Disposal::Keep
}

/// For a removal that needs nothing more, so that its cause is not taken for an ordinary key's.
#[inline]
pub(super) fn note_announced(leaving: Leaving<'_>) {
    let mut kept = KEPT.borrow_mut();
    kept.latest_in = None;
    kept.without_cause = leaving.cause.is_none().then(|| leaving.name.into());
}

/// False unless the latest removal was of one of Ebbtide's values at `name`, and lacked its cause.
pub(super) fn give_cause(name: &[u8], cause: Cause) -> bool {
    let mut kept = KEPT.borrow_mut();
    let was_latest = kept.without_cause.take().is_some_and(|latest| *latest == *name);
    if let Some(latest) = kept.latest().filter(|_| was_latest) {
        latest.cause = Some(cause);
    }
    was_latest
}

/// Takes the value of the latest removal from the server.
pub(super) fn receive(value: Box<dyn Any + Send>) {
    if let Some(latest) = KEPT.borrow_mut().latest() {
        latest.contents = match value.downcast() {
            Ok(collection) => Contents::Members(collection),
            Err(value) => value.downcast().map_or(Contents::Freed, Contents::Cache),
        };
    }
}

pub(super) fn any_to_settle() -> bool {
    !KEPT.borrow().to_settle.is_empty()
}

pub(super) fn any_may_be_held() -> bool {
    let may_be_held =
        |kept: &Kept| matches!(&kept.contents, Contents::Members(c) if holding::may_be_held(c));
    KEPT.borrow().to_settle.iter().any(may_be_held)
}

/// Announces or holds each value that has been kept. No key may be open.
#[inline]
pub(super) fn settle(ctx: &Ctx) {
    if !any_to_settle() {
        return;
    }
    datatype::forget_wanted_value();
    if Authority::of(ctx) == Authority::Paused {
        // The timer tries again until the pause is over.
        return wakeup::now();
    }
    let (selected, all) = (ctx.db(), std::mem::take(&mut KEPT.borrow_mut().to_settle));
    all.into_iter().for_each(|kept| settle_one(ctx, kept));
    ctx.select(selected);
}

fn settle_one(ctx: &Ctx, Kept { db, name, key_type, cause, deadline, contents }: Kept) {
    ctx.select(db);
    let leaving = Leaving { db, name: &name, cause, deadline };
    // A deadline may pass while `MIGRATE` waits for the other node, which then announces it.
    let is_deleted = cause == Some(Cause::Deleted);
    match contents {
        Contents::Awaited => {}
        Contents::Freed => {
            let mut unreadable = Captured::UNREADABLE;
            removal::announce(ctx, leaving, Value::Native(key_type, &mut unreadable));
        }
        Contents::Cache(entry) => {
            if !(is_deleted && ownership::is_moving_away(ctx, &name, &*entry)) {
                removal::announce(ctx, leaving, Value::Cache(&entry));
            }
            lazyfree::free(entry, |entry| lazyfree::effort_of(entry.footprint()));
        }
        Contents::Members(it) if is_deleted && ownership::is_moving_away(ctx, &name, &*it) => {
            free(it)
        }
        Contents::Members(collection) => {
            let (value, now) = (Value::Members(key_type, &collection), clock::now());
            let removal = Removal::of(cause.unwrap_or(Cause::Deleted), deadline, &value, now);
            if !holding::is_large(&collection, removal, now)
                || !removal::is_decided_here(ctx, leaving)
            {
                removal::announce(ctx, leaving, value);
                return free(collection);
            }
            match removal {
                Removal::Expired(at) | Removal::ExpiredByCommand(at) => counters::key_expired(at),
                // An eviction's own event has no value to wait for.
                Removal::Evicted(_) if collection.members().has_live(now) => {
                    let mut unreadable = Captured::UNREADABLE;
                    removal::announce(ctx, leaving, Value::Native(key_type, &mut unreadable));
                }
                Removal::Evicted(_) | Removal::Cancelled => {}
            }
            holding::hold_removed(ctx, Held::new(&name, removal, now), key_type, collection);
        }
    }
}

/// The collection of this size that a replica has just removed from `name`.
pub(super) fn claim(db: usize, name: &[u8], len: usize) -> Option<(KeyType, Box<Collection>)> {
    let mut kept = KEPT.borrow_mut();
    kept.latest_in = None;
    let is_wanted = |kept: &Kept| {
        let has_len = matches!(&kept.contents, Contents::Members(c) if c.members().len() == len);
        kept.db == db && *kept.name == *name && has_len
    };
    let take = |list: &mut Vec<Kept>| list.iter().rposition(is_wanted).map(|at| list.remove(at));
    match kept.for_primary.iter_mut().find_map(take)? {
        Kept { key_type, contents: Contents::Members(collection), .. } => {
            Some((key_type, collection))
        }
        _ => None,
    }
}

/// Frees what the primary has not asked for since the call before last, unless a promotion may.
pub(super) fn free_unclaimed() {
    if reserve::any() {
        return;
    }
    let mut kept = KEPT.borrow_mut();
    kept.for_primary.swap(0, 1);
    let unclaimed = std::mem::take(&mut kept.for_primary[0]);
    drop(kept);
    for kept in unclaimed {
        if let Contents::Members(collection) = kept.contents {
            free(collection);
        }
    }
}

fn free(collection: Box<Collection>) {
    lazyfree::free(collection, |collection| lazyfree::effort_of(collection.footprint(2)));
}
