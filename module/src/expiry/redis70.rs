//! Removals on Redis 7.0, which tells modules of one only afterwards, by a notification.
//!
//! An ordinary key is gone by then, so its event is made from its hint and has no value. Ebbtide's
//! own types do get a call beforehand, though not the reason for it.

use ebbtide_core::event::KeyType;
use ebbtide_core::schedule::Hint;
use ebbtide_core::time::UnixMillis;

use super::{SCHEDULE, observer, removal};
use crate::events::{self, Fate};
use crate::host::hooks::{Cause, Filter, FilteredCommand, Listener};
use crate::host::{Class, Ctx, Flag, Global, Shared, Str, clock, server};
use crate::settings;
use crate::types::Value;

/// The classes of the types are here only because a store over a key drops its TTL.
pub(super) const CLASSES: Class = Class::GENERIC
    .union(Class::EXPIRED)
    .union(Class::EVICTED)
    .union(Class::STRING)
    .union(Class::LIST)
    .union(Class::SET)
    .union(Class::ZSET);

/// One of Ebbtide's values that has just been unlinked, until the notification says why.
struct Unlinked {
    name: Vec<u8>,
    key_type: KeyType,
    deadline: UnixMillis,
    /// It held nothing, or has had its event.
    settled: bool,
}

static UNLINKED: Shared<Option<Unlinked>> = Global::new(None);

static COMMANDS: Filter = Filter::new();
/// The running command sets a deadline, so if it deletes the key, that deadline has passed.
/// `EXEC` hides its commands from a filter, so this is never so in a transaction.
static SETTING_DEADLINE: Flag = Global::cell(false);

struct Commands;

impl Listener for Commands {
    #[inline]
    fn command_arrived(command: &FilteredCommand) {
        let setters = ["EXPIRE", "PEXPIRE", "EXPIREAT", "PEXPIREAT", "GETEX"];
        SETTING_DEADLINE.set(command.has(0, &setters));
    }
}

pub(super) fn install() {
    if !server::has_key_events() {
        COMMANDS.enable::<Commands>();
    }
}

pub fn own_value_unlinked(db: usize, name: &Str, value: Value<'_>) {
    if server::has_key_events() || observer::is_loading() {
        return;
    }
    let deadline = take_hint(db, name.bytes()).map_or(UnixMillis::NEVER, |hint| hint.deadline);
    let key_type = value.key_type();
    let is_empty = match value {
        Value::Members(_, collection) => collection.members().count_live(clock::now()) == 0,
        Value::Cache(entry) => entry.value().is_none(),
        _ => false,
    };
    let fate = removal::announce(server::detached(), db, name, value, Cause::Deleted, deadline);
    let settled = is_empty || fate != Fate::Cancelled;
    UNLINKED.replace(Some(Unlinked { name: name.bytes().into(), key_type, deadline, settled }));
}

pub(super) fn notified(ctx: &Ctx, event: &[u8], name: &Str) {
    if server::has_key_events() || observer::is_loading() {
        return;
    }
    removal::forget_latest();
    let unlinked = UNLINKED.take().filter(|unlinked| unlinked.name == name.bytes());
    let (db, key) = (ctx.db(), name.bytes());
    let cause = match event {
        b"expired" => Cause::Expired,
        b"evicted" => Cause::Evicted,
        b"del" if SETTING_DEADLINE.get() => Cause::Expired,
        b"del" | b"rename_from" | b"move_from" => Cause::Deleted,
        b"set" | b"rename_to" | b"copy_to" | b"restore" => Cause::Overwritten,
        _ if event.ends_with(b"store") => Cause::Overwritten,
        _ => return,
    };
    if cause == Cause::Evicted {
        events::note_evicted(db, key, None);
    }
    if cause == Cause::Overwritten {
        let is_scheduled =
            settings::is_watched(key) && SCHEDULE.borrow_mut().db(db).get(key).is_some();
        if is_scheduled {
            observer::review(ctx, name);
        }
    } else if let Some(Unlinked { key_type, deadline, settled, .. }) = unlinked {
        if !settled {
            removal::announce(ctx, db, name, Value::Unreadable(key_type), cause, deadline);
        }
    } else if settings::is_watched(key) {
        let (key_type, deadline) = take_hint(db, key)
            .map_or((KeyType::Other, UnixMillis::NEVER), |hint| (hint.key_type, hint.deadline));
        if cause != Cause::Deleted {
            removal::announce(ctx, db, name, Value::Unreadable(key_type), cause, deadline);
        }
    }
    // Writing here makes the server replicate the command that caused the notification. That is
    // harmless only if it was a write anyway, so other events wait for the timer.
    if !matches!(event, b"expired" | b"evicted") && !super::in_slice() {
        events::write_raised(ctx);
    }
}

fn take_hint(db: usize, key: &[u8]) -> Option<Hint> {
    let mut schedule = SCHEDULE.borrow_mut();
    let hint = schedule.db(db).get(key);
    schedule.db(db).forget(key);
    hint
}
