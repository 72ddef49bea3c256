//! A deletion of a key that is near its deadline, which a replica could take for an expiry.
//! See [`failover`].

use ebbtide_core::event::KeyType;
use ebbtide_core::holding::Held;
use ebbtide_core::removal::{Cause, Removal};
use ebbtide_core::time::UnixMillis;
use ebbtide_core::value::Value;

use super::holding;
use super::kept_values::{self, Leaving};
use crate::authority;
use crate::compat::removal_notices;
use crate::events::failover::{self, marks, reserve};
use crate::host::{Flags, server};
use crate::{events, settings};

/// The first deadline of the key, or of anything in it.
#[inline]
pub(super) fn earliest(leaving: Leaving<'_>, value: &Value<'_>) -> UnixMillis {
    leaving.deadline.min(match value {
        Value::Members(_, collection) => collection.members().earliest(),
        Value::Cache(entry) => entry.end().unwrap_or(UnixMillis::NEVER),
        Value::Native(..) => UnixMillis::NEVER,
    })
}

/// A primary notes a mark to send. Says whether this is a replica that has to [`keep`] the events.
#[inline]
pub(super) fn note(name: &[u8], key_type: KeyType, earliest: UnixMillis) -> bool {
    if !failover::is_possible() || earliest == UnixMillis::NEVER {
        return false;
    }
    let (flags, is_recorded) = (server::flags(), settings::is_recorded(name, key_type));
    if is_recorded && !authority::is_replica(flags) && !flags.contains(Flags::LOADING) {
        marks::note_deleted(earliest);
    }
    // Later servers put the event in the transaction, where there is one.
    let has_event = flags.contains(Flags::MULTI) && !removal_notices::come_afterwards();
    is_recorded && !has_event && earliest.is_due(reserve::due_until())
}

pub(super) fn keep(leaving: Leaving<'_>, value: Value<'_>) {
    let (db, until) = (leaving.db, reserve::due_until());
    let removal = Removal::of(Cause::Deleted, leaving.deadline, &value, until.plus(1));
    match value {
        // The replica keeps such a value anyway, in case its primary says to hold it.
        Value::Members(_, collection) if holding::may_be_held(collection) => {
            let (name, len) = (leaving.name.to_vec(), collection.members().len());
            reserve::keep(1, move |ctx| {
                if let Some((key_type, collection)) = kept_values::claim(db, &name, len) {
                    ctx.select(db);
                    let held = Held::new(&name, removal, until);
                    holding::hold_removed(ctx, held, key_type, collection);
                }
                false
            });
        }
        value => {
            events::raise_removal(events::subject(db, leaving.name), value, removal, until);
            reserve::keep_raised();
        }
    }
}
