//! Removals on Redis 7.0, which has no hook before one and only sends a notification afterwards.

use std::cell::RefCell;
use std::collections::BTreeMap;

use ebbtide_core::removal::Cause;

use super::capabilities;
use crate::host::filter::{CommandWatcher, Filter, FilteredCommand};
use crate::host::hooks::{self, Notification};
use crate::host::{Class, Ctx, MainThread, OwnedStr, Str};

/// A command on a missing key is never heard of again, so the oldest are dropped past this many.
const MOST_SETTERS: usize = 1 << 15;
/// Redis 7.0 reads the clock twice in `PEXPIRE`, so a short TTL can run out within the command.
const SHORT_TTL_MS: u64 = 1000;

/// The commands that set a deadline, and have arrived but not run. If one deletes its key, that
/// deadline has passed.
struct Setters {
    filter: Filter,
    /// Their keys by address, the newer first. A notification has that very string, even within
    /// `EXEC`, and holding it keeps any other from taking its address.
    keys: RefCell<[BTreeMap<usize, OwnedStr>; 2]>,
}

static SETTERS: MainThread<Setters> = MainThread::of_cells(Setters {
    filter: Filter::new(),
    keys: RefCell::new([BTreeMap::new(), BTreeMap::new()]),
});

impl CommandWatcher for Setters {
    #[inline]
    fn command_arrived(command: &mut FilteredCommand) {
        if let Some(key) = may_set_past_deadline(command).then(|| command.retain(1)).flatten() {
            let keys = &mut *SETTERS.keys.borrow_mut();
            if keys[0].len() == MOST_SETTERS {
                keys[1] = std::mem::take(&mut keys[0]);
            }
            keys[0].insert(key.address(), key);
        }
    }
}

#[inline]
fn may_set_past_deadline(command: &FilteredCommand) -> bool {
    match command.name().len() {
        5 => command.has(0, &["GETEX"]) && command.has(2, &["EXAT", "PXAT"]),
        6 => command.has(0, &["EXPIRE"]) && command.number(2).unwrap_or(0) <= SHORT_TTL_MS / 1000,
        7 => command.has(0, &["PEXPIRE"]) && command.number(2).unwrap_or(0) <= SHORT_TTL_MS,
        _ => command.has(0, &["EXPIREAT", "PEXPIREAT"]),
    }
}

/// Whether a command that sets a deadline caused the notification of `name`.
#[inline]
fn take_setter(name: &Str) -> bool {
    SETTERS.keys.borrow_mut().iter_mut().any(|keys| keys.remove(&name.address()).is_some())
}

pub(super) fn install() {
    if !capabilities().removal_hook {
        // A store over a key drops its TTL, and any write outdates a copy of its value.
        let writes = Class::STRING | Class::LIST | Class::SET | Class::ZSET | Class::HASH;
        hooks::hear(Class::EXPIRED | Class::EVICTED | writes);
        SETTERS.filter.enable::<Setters>();
    }
}

/// Whether the value has gone by the time that the module hears of a removal.
#[inline]
pub fn come_afterwards() -> bool {
    !capabilities().removal_hook
}

#[derive(Clone, Copy)]
pub struct Notice {
    /// For `Overwritten`, the key may also be a new one.
    pub cause: Cause,
    /// Writing makes the server replicate the command that caused the notification. That is
    /// harmless only if it was a write anyway, or if there is none, as in an eviction.
    pub may_write: bool,
}

/// The removal of which this notification is the first news. Always `None` on a server that has the
/// hook.
#[inline]
pub fn notice_in(notification: Notification, name: &Str) -> Option<Notice> {
    if capabilities().removal_hook {
        return None;
    }
    let cause = match notification {
        Notification::Expired => return Some(Notice { cause: Cause::Expired, may_write: false }),
        Notification::Evicted => Cause::Evicted,
        Notification::Deleted if take_setter(name) => Cause::Expired,
        Notification::Deleted | Notification::RenamedAway | Notification::MovedOut => {
            Cause::Deleted
        }
        Notification::Stored | Notification::Arrived => Cause::Overwritten,
        Notification::DeadlineSet => {
            take_setter(name);
            return None;
        }
        _ => return None,
    };
    Some(Notice { cause, may_write: true })
}

/// For a key that was written but is not there. On Redis 7.0, looking at a key that is being written
/// already expired removes it before the write is replicated, which would leave it on the replicas
/// for ever. This removes it there too, so only a primary that may write should call it.
/// Says whether that was needed.
pub fn repeat_removal_for_replicas(ctx: &Ctx, name: &Str) -> bool {
    let is_needed = !capabilities().removal_hook;
    if is_needed {
        ctx.replicate(c"UNLINK", &[name], &[]);
    }
    is_needed
}
