//! Reading and removing fields with TTLs in the server's own hashes.
//!
//! | | Redis 7.4 | Redis 8 | Valkey 9 |
//! |---|---|---|---|
//! | A field's deadline | `HPEXPIRETIME` | the key's handle | `HPEXPIRETIME` |
//! | A field that is due | only in `DUMP` | the key's handle | only in `DUMP` |
//! | Removing it | `HEXISTS` | `HGETEX` | the key's handle |
//!
//! A cluster node refuses those commands unless it serves the key's slot as a primary.

use std::ffi::{CStr, CString};

use ebbtide_core::event::KeyType;
use ebbtide_core::snapshot;
use ebbtide_core::time::UnixMillis;
use ebbtide_core::value::fields::Seen;

use super::{FieldTtls, capabilities};
use crate::host::{Access, Class, Ctx, Key, OwnedAnswer, OwnedStr, ServerCommand, Str};
use crate::host::{hash, hooks, server};

const HDEL: &CStr = c"HDEL";
const HPERSIST: &CStr = c"HPERSIST";
/// What `HPEXPIRETIME` says of a field with no TTL.
const NO_TTL: i64 = -1;
/// A cluster node that has started refuses commands for two seconds, and until it has met the others.
const CLUSTER_START_MS: u64 = 10_000;

pub(super) fn detect() -> FieldTtls {
    let knows = |names: &[&CStr]| names.iter().all(|name| server::detached().knows_command(name));
    let has_handle = hash::shows_field_deadlines() && server::opens_expired_keys();
    if has_handle && knows(&[ServerCommand::HashGetEx.name()]) {
        FieldTtls::ByHandle
    } else if knows(&[ServerCommand::HashDeadlines.name(), ServerCommand::HashExists.name(), HDEL])
    {
        FieldTtls::ByCommand
    } else {
        FieldTtls::Absent
    }
}

#[inline]
pub fn have_ttls() -> bool {
    capabilities().field_ttls != FieldTtls::Absent
}

/// Whether a handle from [`open`] shows fields that are due.
pub fn shows_due_fields() -> bool {
    capabilities().field_ttls == FieldTtls::ByHandle
}

/// For how long after a snapshot has loaded its fields may go before the module has read them.
/// `None` where it reads them all in time. Valkey 9.1 drops those that are due while it loads.
pub fn unread_after_loading_ms() -> Option<u64> {
    match capabilities().field_ttls {
        FieldTtls::ByCommand if server::is_clustered() => Some(CLUSTER_START_MS),
        FieldTtls::ByCommand if capabilities().drops_due_fields_at_load => Some(0),
        _ => None,
    }
}

pub fn open<'a>(ctx: &'a Ctx, name: &'a Str) -> Key<'a> {
    ctx.open(name, if shows_due_fields() { Access::InspectExpired } else { Access::Inspect })
}

/// False only if this is certainly no hash with a field that has a TTL.
#[inline]
pub fn may_have_ttls(key: &Key<'_>) -> bool {
    key.native_type() == KeyType::Hash && key.first_field_deadline() != Some(UnixMillis::NEVER)
}

/// False only if no hash in the database has a field with a TTL.
pub fn any_ttls_in(db: usize) -> bool {
    let name = CString::new(format!("db{db}")).expect("it has no NUL");
    let [counts] = server::info(c"keyspace", [&name]);
    !counts.split(',').any(|count| matches!(count, "subexpiry=0" | "keys_with_volatile_items=0"))
}

fn call_on(ctx: &Ctx, command: ServerCommand, name: &Str, fields: &[&Str]) -> Option<OwnedAnswer> {
    let (word, count) = (OwnedStr::new("FIELDS"), OwnedStr::number(fields.len() as u64));
    let args = [&[name, &*word, &*count], fields].concat();
    ctx.call(command, &args).filter(|answer| !answer.is_error())
}

/// What the server says of each field. `None` if it refuses to say.
pub fn look(ctx: &Ctx, name: &Str, fields: &[&Str]) -> Option<Vec<Seen>> {
    let is_hash = || open(ctx, name).native_type() == KeyType::Hash;
    let answer = match !shows_due_fields() && is_hash() {
        true => Some(call_on(ctx, ServerCommand::HashDeadlines, name, fields)?),
        false => None,
    };
    let key = open(ctx, name);
    let seen = |(index, field): (usize, &&Str)| {
        // Each question can cost a pass through a packed hash, so the second is asked only if need be.
        let (deadline, if_present) = match answer.as_ref().and_then(|all| all.get(index)?.int()) {
            Some(NO_TTL) => return Seen::Until(UnixMillis::NEVER),
            Some(ms) => (u64::try_from(ms).ok().map(UnixMillis), Seen::Passed),
            None if !shows_due_fields() => return Seen::Absent,
            None => (key.field_deadline(field).finite(), Seen::Until(UnixMillis::NEVER)),
        };
        let without_deadline = || if key.has_field(field) { if_present } else { Seen::Absent };
        deadline.map_or_else(without_deadline, Seen::Until)
    };
    Some(fields.iter().enumerate().map(seen).collect())
}

/// Gives `visit` the name, value and deadline of every field that is due by `now`. This takes time
/// in proportion to the whole hash.
pub fn dump_due(
    ctx: &Ctx,
    name: &Str,
    now: UnixMillis,
    visit: impl FnMut(&[u8], &[u8], UnixMillis),
) {
    let answer = ctx.call(ServerCommand::Dump, &[name]);
    let payload = answer.as_ref().and_then(|answer| answer.bytes()?.split_first());
    if let Some((kind, mut hash)) = payload {
        // This fails only for an encoding of a later server.
        snapshot::read_due_fields(&mut hash, *kind, now, visit).ok();
    }
}

/// Removes fields that are due, as the server would: replicas, subscribers and clients' caches all
/// hear of it, and this module does not. False if the server refuses.
pub fn remove_due(ctx: &Ctx, name: &Str, fields: &[&Str]) -> bool {
    hooks::unheard(|| {
        // Most other reads send no `hexpired` for the last field of a hash.
        if shows_due_fields() {
            return call_on(ctx, ServerCommand::HashGetEx, name, fields).is_some();
        } else if capabilities().expires_fields_when_read {
            return fields
                .iter()
                .all(|it| ctx.call(ServerCommand::HashExists, &[name, it]).is_some());
        }
        let mut key = ctx.open(name, Access::Visit);
        let removed: Vec<_> = fields.iter().copied().filter(|it| key.purge_field(it)).collect();
        let is_gone = !key.exists();
        drop(key);
        if !removed.is_empty() {
            ctx.replicate(HDEL, &[name], &removed);
            ctx.signal_modified(name);
            ctx.notify(Class::EXPIRED, c"hexpired", name);
            if is_gone {
                ctx.notify(Class::GENERIC, c"del", name);
            }
        }
        true
    })
}

/// For fields whose TTLs a command has just removed. Redis ignores an `HPERSIST` that a replica or an
/// append-only file applies after the old deadline, but not a new deadline, so one is sent first.
pub fn persist_on_replicas(ctx: &Ctx, name: &Str, fields: &[&Str]) {
    let set_deadline = ServerCommand::HashSetDeadline.name();
    if fields.is_empty()
        || !capabilities().expires_fields_when_read
        || server::writes_are_paused()
        || ![set_deadline, HPERSIST].iter().all(|command| ctx.knows_command(command))
    {
        return;
    }
    let (word, count) = (OwnedStr::new("FIELDS"), OwnedStr::number(fields.len() as u64));
    ctx.replicate(
        set_deadline,
        &[name, &OwnedStr::number(UnixMillis::LAST.0), &word, &count],
        fields,
    );
    ctx.replicate(HPERSIST, &[name, &word, &count], fields);
}

/// Starts hearing of the fields that the server removes itself. Valkey reports them in the class of
/// expired keys, which would slow every key's removal, so call it only once a field has a TTL.
#[inline]
pub fn hear_of_removals() {
    if !capabilities().expires_fields_when_read {
        hooks::hear(Class::EXPIRED);
    }
}
