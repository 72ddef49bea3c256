//! A key is leaving the keyspace, for whatever reason.

use ebbtide_core::collection::Collection;
use ebbtide_core::event::{KeyType, RESERVED_PREFIX};
use ebbtide_core::removal::{Cause, Removal};
use ebbtide_core::schedule::Hint;
use ebbtide_core::time::UnixMillis;
use ebbtide_core::value::Value;

use super::fields::{self, Raised};
use super::kept_values::{self, Leaving};
use super::{deletions, holding, key_copies, rechecks, written_due};
use crate::authority::Authority;
use crate::compat::clock;
use crate::compat::removal_notices::{self, Notice};
use crate::events::failover::marks;
use crate::events::{self, Route, loss};
use crate::host::hooks::{self, Disposal};
use crate::host::{Ctx, Flags, Key, StateCell, Str, server};
use crate::types::{self, waiters};
use crate::{counters, ownership, schedule, settings, wakeup};

/// [`finish_command`] will run when the present command is over.
static FINISH_ARRANGED: StateCell<bool> = StateCell::new(false);

/// The server's hook before it removes a key.
#[inline]
pub(super) fn key_leaving(ctx: &Ctx, cause: Cause, name: &Str, key: &mut Key<'_>) -> Disposal {
    finish_later(fields::key_leaving(ctx, name, key));
    let name = name.bytes();
    if cause == Cause::Evicted && name.starts_with(RESERVED_PREFIX.as_bytes()) {
        loss::key_evicted(ctx.db(), name, Some(key.len() as u64));
        holding::key_evicted(name, Some(types::value_of(key)));
    }
    let is_own = types::value_of(key).is_own();
    if !is_own && !settings::is_watched(name) {
        return Disposal::Free;
    }
    let (db, deadline) = (ctx.db(), key.deadline());
    if is_own || cause != Cause::Overwritten {
        schedule::forget(db, name);
    } else if deadline != UnixMillis::NEVER {
        rechecks::add_overwritten(db, name, key.native_type(), deadline);
    }
    let leaving = Leaving { db, name, cause: Some(cause), deadline };
    if cause == Cause::Deleted {
        note_deletion(leaving, types::value_of(key));
    }
    if is_own {
        return own_key_leaving(ctx, leaving, types::value_of(key));
    }
    announce(ctx, leaving, types::value_of(key));
    Disposal::Free
}

/// One of Ebbtide's values is leaving its key, on a server that gives the cause only afterwards.
pub(super) fn own_value_leaving(db: usize, name: &[u8], value: Value<'_>) -> Disposal {
    let deadline = schedule::hint(db, name).map_or(UnixMillis::NEVER, |hint| hint.deadline);
    schedule::forget(db, name);
    let leaving = Leaving { db, name, cause: None, deadline };
    match value {
        Value::Members(key_type, it) => note_deletion(leaving, Value::Members(key_type, it)),
        Value::Cache(entry) => note_deletion(leaving, Value::Cache(entry)),
        Value::Native(..) => {}
    }
    own_key_leaving(server::detached(), leaving, value)
}

#[inline]
fn note_deletion(leaving: Leaving<'_>, value: Value<'_>) {
    if deletions::note(leaving.name, value.key_type(), deletions::earliest(leaving, &value)) {
        deletions::keep(leaving, value);
    } else if marks::has_deletion() {
        arrange_finish();
    }
}

/// For a key that the module has removed or renamed itself, with the hook muted.
pub(super) fn key_left_unheard(ctx: &Ctx, name: &[u8]) {
    key_copies::forget(ctx.db(), name);
    fields::key_gone(ctx, name);
}

/// A key has been removed, on a server that had no hook to say so beforehand. The event of an
/// ordinary key is then made from its hint, and from any copy of its value.
pub(super) fn key_has_left(ctx: &Ctx, Notice { cause, may_write }: Notice, name_str: &Str) {
    let (db, name) = (ctx.db(), name_str.bytes());
    if cause == Cause::Evicted {
        loss::key_evicted(db, name, None);
        holding::key_evicted(name, None);
    }
    let was_own = kept_values::give_cause(name, cause);
    if !was_own && settings::is_watched(name) {
        let hint = schedule::hint(db, name);
        let (key_type, deadline) =
            hint.map_or((KeyType::Other, UnixMillis::NEVER), |hint| (hint.key_type, hint.deadline));
        let leaving = Leaving { db, name, cause: Some(cause), deadline };
        match cause {
            Cause::Overwritten if hint.is_some() => rechecks::reschedule_written(ctx, name_str),
            Cause::Overwritten => {}
            Cause::Deleted => {
                schedule::forget(db, name);
                if deletions::note(name, key_type, deadline) {
                    let mut copy = key_copies::take(db, name);
                    deletions::keep(leaving, Value::Native(key_type, &mut copy));
                }
                key_copies::forget(db, name);
            }
            Cause::Expired | Cause::Evicted => {
                schedule::forget(db, name);
                let mut copy = key_copies::take(db, name);
                announce(ctx, leaving, Value::Native(key_type, &mut copy));
            }
        }
    }
    // A value that may be held waits, because replicas must get the command that removed it first.
    if may_write && kept_values::any_may_be_held() {
        marks::end_command(ctx);
    } else if may_write {
        finish_command(ctx);
    }
}

/// On a server with no removal hook, `RESTORE ... REPLACE` gives no news of the key that it replaces,
/// which may have been past its deadline.
pub(super) fn announce_if_replaced_when_due(ctx: &Ctx, name: &Str) {
    let was_due = |hint: Hint| !hint.own && hint.deadline < clock::now();
    if removal_notices::come_afterwards()
        && schedule::hint(ctx.db(), name.bytes()).is_some_and(was_due)
    {
        key_has_left(ctx, Notice { cause: Cause::Expired, may_write: true }, name);
    }
}

/// Announces the removal now if it can, and otherwise keeps the value until the command is over.
fn own_key_leaving(ctx: &Ctx, leaving: Leaving<'_>, value: Value<'_>) -> Disposal {
    let Leaving { db, name, cause, deadline } = leaving;
    let now = clock::now();
    let removal = Removal::of(cause.unwrap_or(Cause::Deleted), deadline, &value, now);
    let collection = match value {
        Value::Members(_, collection) => Some(collection),
        _ => {
            waiters::look_soon(db, name);
            None
        }
    };
    let has_due_members = collection.is_some_and(|c| c.members().earliest().is_due(now));
    if collection.is_some_and(holding::may_be_held) && !Authority::of(ctx).is_primary() {
        return kept_values::keep_for_primary(leaving, &value);
    }
    let is_owed_events = removal != Removal::Cancelled || has_due_members;
    let is_large = |collection: &Collection| holding::is_large(collection, removal, now);
    let can_tell_now = match cause {
        // `RENAME` and `MOVE` look like deletions, until the value is not freed.
        Some(Cause::Deleted) => !is_owed_events,
        Some(_) => !collection.is_some_and(is_large),
        None => false,
    };
    let is_migrating = |collection| ownership::is_moving_away(ctx, name, collection);
    if can_tell_now || !settings::is_recorded(name, value.key_type()) {
        announce(ctx, leaving, value);
        kept_values::note_announced(leaving);
        return Disposal::Free;
    }
    if !is_decided_here(ctx, leaving) || has_due_members && collection.is_some_and(is_migrating) {
        kept_values::note_announced(leaving);
        return Disposal::Free;
    }
    arrange_finish();
    // This may be an eviction, which goes on until it sees memory come back.
    if !is_owed_events && ctx.flags().contains(Flags::OUT_OF_MEMORY) {
        return kept_values::keep_only_name(leaving, &value);
    }
    kept_values::keep(leaving, &value)
}

/// Counts a removal and raises its events.
#[inline]
pub(super) fn announce(ctx: &Ctx, leaving: Leaving<'_>, value: Value<'_>) {
    let now = clock::now();
    let removal =
        Removal::of(leaving.cause.unwrap_or(Cause::Deleted), leaving.deadline, &value, now);
    let written_due =
        removal.expired_at().and_then(|_| written_due::take(leaving.db, leaving.name));
    let removal = written_due.map_or(removal, Removal::ExpiredByCommand);
    let has_due_members =
        matches!(value, Value::Members(_, c) if c.members().earliest().is_due(now));
    if (removal == Removal::Cancelled && !has_due_members) || !is_decided_here(ctx, leaving) {
        return;
    }
    if let Some(deadline) = removal.expired_at() {
        // A key that was written due is not late.
        counters::key_expired(if written_due.is_some() { now } else { deadline });
    }
    if let Some(subject) = events::subject_if_recorded(leaving.db, leaving.name, value.key_type()) {
        events::raise_removal(subject, value, removal, now);
        arrange_finish();
    }
}

/// False on a replica, and for a key that is deleted because its slot has moved to another node.
pub(super) fn is_decided_here(ctx: &Ctx, leaving: Leaving<'_>) -> bool {
    Authority::of(ctx).is_primary()
        && (leaving.cause.is_some_and(|cause| cause != Cause::Deleted)
            || ownership::decides_for(ctx, leaving.name))
}

/// Writes the events of the removals that a command has caused. No key may be open.
#[inline]
pub fn finish_command(ctx: &Ctx) {
    kept_values::settle(ctx);
    events::write_raised(ctx, Route::OwnSlotOnly);
    marks::end_command(ctx);
}

#[inline]
pub(super) fn finish_later(raised: Raised) {
    if raised == Raised::Events {
        arrange_finish();
    }
}

#[inline]
fn arrange_finish() {
    if !FINISH_ARRANGED.get() {
        FINISH_ARRANGED.set(hooks::after_command(|ctx| {
            FINISH_ARRANGED.set(false);
            finish_command(ctx);
        }));
    }
    if !FINISH_ARRANGED.get() {
        hooks::hear_turns();
        wakeup::now();
    }
}
