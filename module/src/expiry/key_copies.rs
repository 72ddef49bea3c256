//! The values of ordinary keys, on a server that tells of a removal only afterwards (Redis 7.0).
//!
//! They are [copied ahead](ebbtide_core::value::copies), on replicas too, so that a key which falls
//! due during a failover has its value. A write to a key that has a copy always ends that copy. A
//! small value is copied again at once, and any other when half of its remaining time has passed,
//! so that a busy large value is copied only a few times.

use ebbtide_core::event::{Content, KeyType, Omitted};
use ebbtide_core::time::UnixMillis;
use ebbtide_core::value::copies::{Copies, LEAD_MS, Stage, is_near};
use ebbtide_core::value::{Captured, NativeValue};

use super::copy_budget;
use crate::compat::{clock, removal_notices};
use crate::events::{self, replicas};
use crate::host::{Access, Ctx, Flags, Key, OwnedStr, State, Str, server};
use crate::{lazyfree, schedule, settings, types, wakeup};

/// A value within both is copied again at every write, in some microseconds.
const SMALL_ELEMENTS: usize = 32;
const SMALL_BYTES: usize = 16 * 1024;
/// A larger collection is never copied. The timer holds it at its deadline, and reads it in slices.
const MOST_ELEMENTS: usize = 2048;

struct KeyCopies {
    dbs: Vec<Copies>,
    /// The database and the cursor of the search for copies whose keys have gone unannounced.
    sweep: (usize, u64),
}

static COPIES: State<KeyCopies> = State::new(KeyCopies { dbs: Vec::new(), sweep: (0, 0) });

/// How much copying the caller can afford.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effort {
    /// The command that caused the notification has yet to finish with the value.
    None,
    Small,
    /// A string of any length, since `SET` with a short TTL is the commonest case.
    SmallOrString,
    Any,
}

fn of_db<R>(db: usize, work: impl FnOnce(&mut Copies) -> R) -> R {
    let dbs = &mut COPIES.borrow_mut().dbs;
    if db >= dbs.len() {
        dbs.resize_with(db + 1, Copies::default);
    }
    work(&mut dbs[db])
}

#[inline]
pub(super) fn are_needed() -> bool {
    removal_notices::come_afterwards() && settings::records_any()
}

pub(super) fn copied_bytes() -> usize {
    COPIES.borrow().dbs.iter().map(Copies::copied_bytes).sum()
}

/// For a key that has a new value, or is new to the module.
pub(super) fn follow(db: usize, name: &[u8], key: &mut Key<'_>, effort: Effort) {
    forget(db, name);
    // The server counts a TTL from the real time, however long its script or transaction has run.
    let (deadline, now, key_type) = (key.deadline(), server::wall_time(), key.native_type());
    let is_wanted = deadline != UnixMillis::NEVER && settings::is_recorded(name, key_type);
    // A forked child must not read the server's values, some of which it has released.
    if !is_wanted || types::value_of(key).is_own() || server::flags().contains(Flags::FORKED_CHILD)
    {
        return;
    }
    if !is_near(deadline, now) {
        return wait(db, name, deadline.minus(LEAD_MS));
    }
    let is_string = key_type == KeyType::String;
    let is_last_chance = deadline < now || effort == Effort::SmallOrString && is_string;
    let (elements, max_value) =
        (if is_string { 1 } else { key.len() }, settings::event_max_value());
    let limit = match effort {
        _ if elements > MOST_ELEMENTS => return,
        Effort::None => None,
        Effort::Any => Some(max_value),
        _ if is_last_chance => Some(max_value),
        _ => (elements <= SMALL_ELEMENTS).then_some(max_value.min(SMALL_BYTES)),
    };
    let (room, mut is_done) = (copy_budget::limit().saturating_sub(copied_bytes()), false);
    if let Some(limit) = limit {
        key.read(limit, &mut |content| {
            is_done = limit == max_value || content != Content::Omitted(Omitted::Size);
            of_db(db, |copies| copies.put(name, deadline, Stage::copy_of(content, room)));
        });
    }
    if !is_done {
        wait(db, name, now.plus(deadline.since(now) / 2));
    }
}

fn wait(db: usize, name: &[u8], copy_at: UnixMillis) {
    of_db(db, |copies| copies.put(name, copy_at.plus(LEAD_MS), Stage::Waiting));
    wakeup::by(copy_at);
}

/// A copy that the key has already is still right, and is kept while its deadline stays near.
pub(super) fn deadline_changed(db: usize, name: &[u8], key: &mut Key<'_>) {
    let deadline = key.deadline();
    if !is_near(deadline, server::wall_time())
        || !of_db(db, |copies| copies.move_copy(name, deadline))
    {
        follow(db, name, key, Effort::SmallOrString);
    }
}

/// For a key whose value has been changed. One that has no copy yet is read when its time comes.
#[inline]
pub(super) fn value_changed(ctx: &Ctx, name: &Str, effort: Effort) {
    let db = ctx.db();
    if of_db(db, |copies| copies.get_near(name.bytes()).is_some()) {
        follow(db, name.bytes(), &mut ctx.open(name, Access::Inspect), effort);
    }
}

/// The value of a key that has just been removed, if it was copied. It is too late for a holding
/// key, so a large value is given up before it costs a replica its link.
pub(super) fn take(db: usize, name: &[u8]) -> Captured {
    let spares_replicas = replicas::are_nearly_dropped(events::raised_bytes());
    let longest = if spares_replicas { SMALL_BYTES } else { usize::MAX };
    of_db(db, |copies| {
        let content = copies.get_near(name).map(|copy| copy.stage.content());
        let copy = content.filter(|content| content.bytes().len() <= longest).map(Captured::from);
        copies.remove(name);
        copy.unwrap_or(Captured::UNREADABLE)
    })
}

pub(super) fn forget(db: usize, name: &[u8]) {
    if let Some(copies) = COPIES.borrow_mut().dbs.get_mut(db) {
        copies.remove(name);
    }
}

/// Copies one value. False if none is ready.
pub(super) fn step(ctx: &Ctx) -> bool {
    let now = clock::now();
    let is_ready = |copies: &Copies| copies.next_copy().is_due(now);
    let Some(db) = COPIES.borrow().dbs.iter().position(is_ready) else {
        return false;
    };
    ctx.select(db);
    for (name, _) in of_db(db, |copies| copies.take_to_copy(now, 1)).iter() {
        follow(db, name, &mut ctx.open(&OwnedStr::new(name), Access::Inspect), Effort::Any);
    }
    true
}

pub(super) fn next_step() -> UnixMillis {
    COPIES.borrow().dbs.iter().map(Copies::next_copy).fold(UnixMillis::NEVER, Ord::min)
}

/// Drops a few copies of keys that are no longer scheduled, as after a change of patterns.
pub(super) fn sweep() {
    let KeyCopies { dbs, sweep: (db, cursor) } = &mut *COPIES.borrow_mut();
    if let Some(copies) = dbs.get_mut(*db) {
        let mut gone = Vec::new();
        *cursor = copies.scan_near(*cursor, |copy| {
            gone.extend(schedule::hint(*db, copy.name).is_none().then(|| copy.name.to_vec()));
        });
        gone.iter().for_each(|name| copies.remove(name));
    }
    if *cursor == 0 {
        *db = (*db + 1) % dbs.len().max(1);
    }
}

/// Empties one database's copies, or all.
pub(super) fn clear(only_db: Option<usize>) {
    for (db, copies) in COPIES.borrow_mut().dbs.iter_mut().enumerate() {
        if only_db.is_none_or(|only| only == db) {
            lazyfree::free(std::mem::take(copies), Copies::len);
        }
    }
}

pub(super) fn swap(a: usize, b: usize) {
    of_db(a.max(b), |_| {});
    COPIES.borrow_mut().dbs.swap(a, b);
}
