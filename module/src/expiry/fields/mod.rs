//! TTLs on the fields of the server's own hashes: removal on time, and an event for each.
//!
//! No server has a hook before it removes a field. So the module keeps [records] of the deadlines in
//! watched hashes, and copies each value shortly before its deadline. A command filter notes which
//! fields the [writes] name, and their notifications make the module [look] at those again. A hash
//! that arrives whole is [read](scan) in slices. The [timer](removal) removes a field and raises its
//! event in one transaction, and a hash that goes first leaves its due fields to [departures].
//! The server itself deletes a field that is given a deadline in the [past](past_deadlines).

mod departures;
mod look;
mod named;
mod past_deadlines;
mod records;
mod removal;
mod scan;
mod syntax;
mod writes;

use ebbtide_core::time::UnixMillis;

pub(super) use self::departures::{
    announce_just_removed, any_departed, any_just_removed, key_gone, key_leaving,
};
pub use self::departures::{for_each_owed, owe_events};
pub use self::records::{add_due, add_owed, copied_bytes, count, for_each_hash};
pub(super) use self::scan::{any_unread, finish_loading, is_reading, loading_progressed, pick_up};
pub(super) use self::scan::{
    are_catching_up, read_arrival, rescan_starting, start_catching_up, stop_catching_up_if_done,
    take_missed,
};
use crate::authority::Authority;
use crate::compat::hash_fields;
use crate::events::{self, failover::marks};
use crate::host::hooks::{self, Notification};
use crate::host::{Class, Ctx, Key, Str};
use crate::settings;

/// What the caller must see to, after a notification or a removal.
#[must_use]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Raised {
    Nothing,
    /// They are to be written when the command is over, with any mark for the replicas.
    Events,
}

impl Raised {
    fn since(raised_bytes: usize) -> Self {
        let any = events::raised_bytes() > raised_bytes || marks::has_deletion();
        if any { Self::Events } else { Self::Nothing }
    }
}

pub(super) fn follow_settings() {
    if hash_fields::have_ttls() {
        if settings::watches_any() {
            hooks::hear(Class::HASH);
        }
        // The first write to a large hash must not go unnoted where it would cost an event.
        if settings::records_any() {
            writes::start_noting();
        } else if !settings::watches_any() {
            writes::stop_noting();
        }
    }
}

#[inline]
pub(super) fn notified(ctx: &Ctx, notification: Notification, name: &Str) -> Raised {
    if !hash_fields::have_ttls() {
        return Raised::Nothing;
    }
    let raised = match notification {
        Notification::FieldsWritten
        | Notification::FieldDeadlineSet
        | Notification::FieldsExpired => look::after_write(ctx, notification, name),
        Notification::RenamedAway | Notification::MovedOut => {
            departures::note_move(name.bytes());
            scan::note_move();
            Raised::Nothing
        }
        _ => Raised::Nothing,
    };
    match past_deadlines::any_expected() {
        true => raised.max(past_deadlines::notified(ctx, notification, name)),
        false => raised,
    }
}

/// For a key whose whole value has just arrived or been loaded.
#[inline]
pub(super) fn arrived(db: usize, name: &[u8], key: &Key<'_>) {
    if hash_fields::have_ttls() {
        scan::ttls_may_have_arrived(db);
        // The records may be out of date while a look is still to come under the old name.
        let has_records = !look::any_deferred() && departures::adopt(db, name);
        if !has_records || scan::any_unread() {
            scan::pick_up(db, name, key);
        }
    }
}

/// One step of each kind of work, so that none starves another. False if there was none.
pub(super) fn step(ctx: &Ctx, authority: Authority) -> bool {
    hash_fields::have_ttls()
        && (look::settle_one(ctx)
            || (may_remove(authority) && removal::remove_some(ctx))
                | removal::copy_some(ctx)
                | departures::step()
                | scan::step(ctx))
}

fn may_remove(authority: Authority) -> bool {
    authority == Authority::Decides && settings::active_expire()
}

/// When there is next something to read, and when something to write.
pub(super) fn next_steps() -> (UnixMillis, UnixMillis) {
    let removal = settings::active_expire().then(records::next_removal);
    (records::next_copy().min(scan::next_step()), removal.unwrap_or(UnixMillis::NEVER))
}

pub(super) fn cron_ran() {
    departures::retire_last();
    departures::forget_fully_announced();
    writes::drop_old_notes();
}

/// Empties the records of one database, or of all.
pub(super) fn clear(db: Option<usize>) {
    records::clear(db);
    past_deadlines::clear(db);
}

pub(super) fn swap(a: usize, b: usize) {
    records::swap(a, b);
    [a, b].into_iter().for_each(|db| past_deadlines::clear(Some(db)));
    scan::swap(a, b);
}
