//! Expiry on time: keeping the schedule in step with the keyspace, and working through it.
//!
//! The [observer] hears what the server does to keys, and commands report their own changes. The
//! [timer] wakes at the first time in the schedule and [visits](visit) what is due. The server then
//! removes the key, and [removal] raises its events.
//!
//! Where the server gives no chance to read a value as it goes, that is copied ahead: for the
//! [fields] of its hashes, and for [ordinary keys](key_copies) on Redis 7.0.

mod copy_budget;
mod deletions;
mod dropped_slots;
mod fields;
mod holding;
mod kept_values;
mod key_copies;
mod large_values;
mod observer;
pub mod postponed;
mod rechecks;
mod removal;
mod rescan;
mod server_cycle;
mod timer;
mod turn_end;
mod visit;
mod written_due;

pub use self::copy_budget::limit as copied_bytes_limit;
pub use self::fields::{add_due as add_due_field, count as scheduled_fields, for_each_hash};
pub use self::fields::{
    add_owed as add_owed_field, for_each_owed as for_each_owed_field,
    owe_events as owes_field_events,
};
pub use self::holding::count as holding_keys;
pub use self::removal::finish_command;
use crate::events::failover;
use crate::host::{Class, Client, Ctx, Outcome, Str, hooks};
use crate::settings::{self, Changed};
use crate::{compat, wakeup};

/// `after_loading` runs when the server has loaded its own files.
pub fn start(after_loading: fn(&Ctx)) -> Result<(), String> {
    timer::install()?;
    observer::install(after_loading);
    if settings::watches_any() {
        settings_changed(Changed::Patterns);
    }
    Ok(())
}

pub fn settings_changed(changed: Changed) {
    if changed == Changed::Patterns {
        if settings::watches_any() {
            compat::hear_keys();
        }
        if settings::writes_events() {
            // What the sidecar sets aside counts towards the backlog too.
            hooks::hear(Class::STREAM);
        }
        fields::follow_settings();
        written_due::follow_settings();
        failover::follow_settings();
        rescan::start();
    }
    wakeup::now();
}

/// Finishes the work that the timer would do in slices, so that the schedule has every key.
pub fn complete_schedule(ctx: &Ctx) {
    while rechecks::step(ctx) || rescan::step(ctx) || dropped_slots::step() {}
}

/// The bytes of all the values that have been copied ahead of their deadlines.
pub fn copied_bytes() -> usize {
    key_copies::copied_bytes() + fields::copied_bytes()
}

/// `EBB.HOLD`. With `len` the value has been removed already, and otherwise it is still in its key.
pub fn hold_as_primary_did(
    client: &Client<'_>,
    name: &Str,
    holding: &Str,
    len: Option<usize>,
) -> Outcome {
    holding::hold_as_primary_did(client, name, holding, len)?;
    if len.is_none() {
        removal::key_left_unheard(client.ctx(), name.bytes());
    }
    Ok(())
}

/// Whether there may be keys or fields that the module has yet to pick up.
pub fn is_rescanning() -> bool {
    rescan::is_running() || fields::any_unread()
}
