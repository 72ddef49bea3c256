//! Expiry on time: keeping the schedule in step with the keyspace, and working through it.
//!
//! The [observer] hears what the server does to keys, and commands report their own changes. Both
//! end in [`reschedule`] or [`hasten`]. The [timer] wakes at the first time in the schedule and
//! [visits](visit) what is due.

mod dropped_slots;
mod large_values;
mod observer;
mod redis70;
mod removal;
mod rescan;
mod server_cycle;
mod suspects;
mod timer;
pub mod valkey_db;
mod visit;

use ebbtide_core::event::KeyType;
use ebbtide_core::schedule::{Agenda, Hint, Schedule};
use ebbtide_core::time::UnixMillis;

pub use self::observer::{listen, listen_for_cache};
pub use self::redis70::own_value_unlinked;
pub use self::rescan::is_running as is_rescanning;
pub use self::timer::{PAUSE_POLL_MS, in_slice, wake, wake_by};
use crate::host::{Global, Key, Shared, server};
use crate::types::{CACHE, Value};
use crate::{lazyfree, settings};

pub static SCHEDULE: Shared<Schedule> = Global::new(Schedule::new());

pub fn start() -> Result<(), String> {
    timer::install()?;
    observer::install();
    if settings::watches_any() {
        observer::listen_after_loading();
        rescan::start();
    }
    Ok(())
}

pub fn patterns_changed() {
    if settings::watches_any() {
        listen();
    }
    rescan::start();
}

/// Brings the visit to one of Ebbtide's keys forward.
#[inline]
pub fn hasten(db: usize, name: &[u8], key_type: KeyType, visit_at: UnixMillis) {
    if visit_at != UnixMillis::NEVER && !observer::is_loading() {
        SCHEDULE.borrow_mut().db(db).hasten(name, key_type, visit_at);
        timer::wake_for_visit(visit_at);
    }
}

pub fn mark_large(db: usize, name: &[u8]) {
    SCHEDULE.borrow_mut().db(db).mark_large(name);
}

/// Schedules a key by what it holds now. A key that looks absent keeps its hint: on a replica it
/// may only be hidden.
pub fn reschedule(db: usize, name: &[u8], key: &mut Key) {
    if !key.exists() || observer::is_loading() {
        return;
    }
    let key_deadline = key.deadline();
    if let Some(entry) = key.value_mut(&CACHE) {
        entry.follow_key(key_deadline);
    }
    let value = Value::of(key);
    let watched_deadline =
        if settings::is_watched(name) { key_deadline } else { UnixMillis::NEVER };
    // The server keeps a key throughout the millisecond of its deadline.
    let (deadline, visit_at) = match &value {
        Value::Members(_, collection) => {
            if collection.members().len() >= Agenda::LARGE {
                mark_large(db, name);
            }
            (watched_deadline, collection.members().earliest().min(watched_deadline.plus(1)))
        }
        Value::Cache(entry) => {
            let end = entry.end().unwrap_or(UnixMillis::NEVER);
            let refresh_at =
                if settings::is_recorded(name) { entry.refresh_at() } else { UnixMillis::NEVER };
            let goes_at = if end < key_deadline { end } else { key_deadline.plus(1) };
            (end, goes_at.min(refresh_at).min(entry.lapse_at()))
        }
        // This is the last chance to see whether it is large enough to free in the background.
        _ if large_values::may_be_large(value.key_type()) && !server::shows_expired_keys() => {
            (watched_deadline, watched_deadline)
        }
        _ => (watched_deadline, watched_deadline.plus(1)),
    };
    let (key_type, own) = (value.key_type(), value.is_own());
    set_hint(db, name, Hint { visit_at, deadline, key_type, own });
}

fn set_hint(db: usize, name: &[u8], hint: Hint) {
    let mut schedule = SCHEDULE.borrow_mut();
    match hint.visit_at.finite() {
        Some(_) => schedule.db(db).set(name, hint),
        None => schedule.db(db).cancel(name),
    }
    timer::wake_for_visit(hint.visit_at);
}

/// Empties the schedule of one database, or of all.
fn clear(db: Option<usize>) {
    let mut schedule = SCHEDULE.borrow_mut();
    for db in db.map_or(0..schedule.databases(), |db| db..db + 1) {
        let effort = lazyfree::effort_of(schedule.db(db).footprint());
        lazyfree::free(std::mem::take(schedule.db(db)), |_| effort);
    }
}
