//! The time. It stands still for the length of a command, script or transaction.
//!
//! Later servers see to that themselves. Redis 7.0 lends modules only its live clock, so there a
//! first reading is kept: until the command ends, or the next one comes from outside a script.

use std::time::SystemTime;

use ebbtide_core::time::UnixMillis;

use super::hooks::{Filter, FilteredCommand, Listener};
use super::{Flag, Flags, Global, server};

static OF_COMMAND_US: Flag<Option<u64>> = Global::cell(None);
static OF_TRANSACTION_US: Flag<Option<u64>> = Global::cell(None);
static THAW: Filter = Filter::new();

#[inline]
pub fn now() -> UnixMillis {
    UnixMillis(now_us() / 1000)
}

#[inline]
pub fn now_us() -> u64 {
    match optional_api!(RedisModule_CachedMicroseconds) {
        // SAFETY: takes no arguments.
        Some(cached) => (unsafe { cached() }) as u64,
        None => OF_COMMAND_US.get().unwrap_or_else(kept_for_transaction),
    }
}

/// This one never stands still.
pub fn wall_us() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as u64)
}

/// Runs one of our commands, which must not unwind, at one instant.
#[inline]
pub(super) fn at_one_instant<R>(command: impl FnOnce() -> R) -> R {
    let needed = optional_api!(RedisModule_CachedMicroseconds).is_none();
    let outer = OF_COMMAND_US.replace(needed.then(now_us));
    let outcome = command();
    OF_COMMAND_US.set(outer);
    outcome
}

fn kept_for_transaction() -> u64 {
    if !server::flags().intersects(Flags::SCRIPT | Flags::MULTI) {
        return wall_us();
    }
    THAW.enable::<Thaw>();
    let now_us = OF_TRANSACTION_US.get().unwrap_or_else(wall_us);
    OF_TRANSACTION_US.set(Some(now_us));
    now_us
}

struct Thaw;

impl Listener for Thaw {
    fn command_arrived(_: &FilteredCommand) {
        if OF_TRANSACTION_US.get().is_some() && !server::flags().contains(Flags::SCRIPT) {
            OF_TRANSACTION_US.set(None);
        }
    }
}
