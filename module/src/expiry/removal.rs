//! A key is leaving the keyspace, for whatever reason.

use ebbtide_core::time::UnixMillis;

use super::{SCHEDULE, suspects};
use crate::authority::Authority;
use crate::events::{self, Fate, Subject};
use crate::host::hooks::Cause;
use crate::host::{Ctx, Flag, Global, Key, OwnedStr, Shared, Str, clock};
use crate::types::{Value, waiters};
use crate::{ownership, settings, stats};

/// The key of the latest removal, if that raised events, and where they begin.
static LATEST: Shared<Option<(OwnedStr, usize)>> = Global::new(None);
/// The module is expiring a key itself, which the server will call a deletion.
pub(super) static EXPIRING: Flag = Global::cell(false);

#[inline]
pub(super) fn key_leaving(ctx: &Ctx, cause: Cause, name: &Str, key: &mut Key) {
    forget_latest();
    if !settings::is_watched(name.bytes()) && !Value::of(key).is_own() {
        if cause == Cause::Evicted {
            events::note_evicted(ctx.db(), name.bytes(), Some((key.native_type(), key.len())));
        }
        return;
    }
    let (db, deadline, value) = (ctx.db(), key.deadline(), Value::of(key));
    let timer_took_hint = !value.is_own() && cause == Cause::Expired && super::in_slice();
    if cause == Cause::Overwritten && !value.is_own() {
        if deadline != UnixMillis::NEVER {
            suspects::add(db, name.bytes());
        }
    } else if !timer_took_hint {
        SCHEDULE.borrow_mut().db(db).forget(name.bytes());
    }
    announce(ctx, db, name, value, if EXPIRING.get() { Cause::Expired } else { cause }, deadline);
}

/// Counts a removal and raises its events. Returns what became of the value.
pub(super) fn announce(
    ctx: &Ctx,
    db: usize,
    name: &Str,
    value: Value<'_>,
    cause: Cause,
    deadline: UnixMillis,
) -> Fate {
    let (key, now) = (name.bytes(), clock::now());
    let fate = Fate::of(cause, deadline, now).of_value(&value, now);
    let has_due_members = match value {
        Value::Members(_, collection) => collection.members().earliest().is_due(now),
        Value::Cache(_) => {
            waiters::look_soon(db, key);
            false
        }
        _ => false,
    };
    if fate == Fate::Cancelled && !has_due_members {
        return fate;
    }
    // The timer has checked all this already.
    if !super::in_slice() {
        let leaves_with_its_slot = cause == Cause::Deleted
            && (!ownership::decides_for(ctx, name)
                || matches!(value, Value::Members(_, collection) if ownership::is_emigrating(ctx, key, collection)));
        if leaves_with_its_slot || !Authority::of(ctx).is_primary() {
            return fate;
        }
    }
    if let Fate::Expired(deadline) = fate {
        stats::key_expired(deadline);
    }
    if settings::is_recorded(key) {
        if cause == Cause::Deleted {
            LATEST.replace(Some((OwnedStr::share(name), events::raised())));
        }
        Subject { db, key }.key_removed(value, fate, now, &mut events::raise);
        events::write_after_command();
    }
    fate
}

/// The latest removal was a rename or a move, and the value lives on.
pub(super) fn retract(name: &Str) {
    if let Some((_, mark)) = LATEST.take().filter(|(latest, _)| latest.bytes() == name.bytes()) {
        events::retract(mark);
    }
}

#[inline]
pub(super) fn forget_latest() {
    LATEST.take();
}
