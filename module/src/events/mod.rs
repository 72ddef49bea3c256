//! From an event to an entry in the stream.
//!
//! Events are raised in places where nothing may be written, such as the middle of a deletion. They
//! wait here, as bytes, for the end of the command or timer slice, which is still within the
//! transaction that replicates the removal.

mod appender;
pub mod backlog;
mod crowding;
pub mod failover;
pub mod home;
pub mod loss;
pub mod replicas;
pub mod staging;
mod streams;

use ebbtide_core::codec;
use ebbtide_core::event::{KeyType, Reason, Record};
use ebbtide_core::removal::{Removal, Subject};
use ebbtide_core::slot;
use ebbtide_core::time::UnixMillis;
use ebbtide_core::value::Value;

pub use self::appender::{Appender, Origin, Replication};
use self::streams::Kind;
use crate::authority::{self, Authority};
use crate::compat::emptied_hash;
use crate::host::{Ctx, State, hooks, server};
use crate::{settings, wakeup};

/// The JSON of an evicted collection is made while a client waits, so it must be short.
const EVICTED_JSON_BYTES: usize = 16 * 1024;

static RAISED: State<Vec<u8>> = State::new(Vec::new());

/// Which keys of a cluster node may be written just now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Anywhere,
    /// During a client's command, writing to another slot corrupts the node.
    OwnSlotOnly,
}

#[inline]
pub fn subject(db: usize, key: &[u8]) -> Subject<'_> {
    Subject { db, key, max_value: settings::event_max_value() }
}

/// `None` if a key of this name and type writes no events when it expires.
#[inline]
pub fn subject_if_recorded(db: usize, key: &[u8], key_type: KeyType) -> Option<Subject<'_>> {
    settings::is_recorded(key, key_type).then(|| subject(db, key))
}

#[inline]
pub fn raise(record: Record<'_>, origin: Origin) {
    codec::append(&mut RAISED.borrow_mut(), &(record, origin == Origin::Command));
}

/// Raises the events of a whole key's removal.
#[inline]
pub fn raise_removal(subject: Subject<'_>, value: Value<'_>, removal: Removal, now: UnixMillis) {
    let room = match removal {
        Removal::Evicted(_) if matches!(value.key_type(), KeyType::String | KeyType::Cache) => {
            backlog::room_for_evicted_value()
        }
        Removal::Evicted(_) => backlog::room_for_evicted_value().min(EVICTED_JSON_BYTES),
        _ => 0,
    };
    subject.key_removed(value, removal, now, room, &mut |record| {
        let by_command = matches!(removal, Removal::ExpiredByCommand(_)) && record.member.is_none();
        let by_clock = !by_command && record.reason != Reason::Evicted;
        raise(record, if by_clock { Origin::Clock } else { Origin::Command });
    });
}

/// How many bytes of events are waiting to be written.
#[inline]
pub fn raised_bytes() -> usize {
    RAISED.borrow().len()
}

/// Writes the events that have been raised. No key may be open.
#[inline]
pub fn write_raised(ctx: &Ctx, route: Route) {
    if raised_bytes() > 0 {
        write_if_allowed(ctx, route);
    }
}

/// Apart, so that a command which raised nothing pays for one comparison.
#[inline(never)]
fn write_if_allowed(ctx: &Ctx, route: Route) {
    match Authority::of(ctx) {
        _ if emptied_hash::is_being_deleted(ctx) => {
            hooks::hear_turns();
            wakeup::now();
        }
        Authority::Decides | Authority::Importing => append(ctx, &RAISED.take(), route),
        // The timer tries again until the pause is over.
        Authority::Paused => wakeup::now(),
        Authority::Obeys if !authority::is_replica(ctx.flags()) => wakeup::now(),
        Authority::Follows | Authority::Obeys => {
            loss::count(records(&RAISED.take()).count() as u64, "this node is now a replica");
        }
    }
}

fn records(mut batch: &[u8]) -> impl Iterator<Item = (Record<'_>, Origin)> {
    let records = std::iter::from_fn(move || codec::take(&mut batch).ok());
    records.map(|(record, by_command)| {
        (record, if by_command { Origin::Command } else { Origin::Clock })
    })
}

fn append(ctx: &Ctx, batch: &[u8], route: Route) {
    failover::note_written();
    let selected = ctx.db();
    let mut records = records(batch).peekable();
    while let Some(&(Record { db, key, .. }, _)) = records.peek() {
        ctx.select(db);
        let may_go_home = route == Route::Anywhere || !server::is_clustered();
        let home = may_go_home.then(|| home::stream_for(ctx, key)).flatten();
        let staged_in = home.is_none().then(|| slot::of(key));
        let name = home.unwrap_or_else(|| staging::stream_beside(db, key));
        let mut stream = Appender::open(ctx, &name, Replication::Replicated);
        let belongs = |(record, _): &(Record<'_>, Origin)| {
            record.db == db && staged_in.is_none_or(|slot| slot::of(record.key) == slot)
        };
        while let Some((record, origin)) = records.next_if(belongs) {
            stream.add(record, origin);
        }
        stream.close();
    }
    ctx.select(selected);
}

/// Takes note of a key that was loaded, imported or added to by someone else, if it is one of the
/// streams that hold events.
pub fn stream_changed(db: usize, name: &[u8]) {
    if let Some(kind) = Kind::of(name) {
        backlog::stream_grew(db, name, kind);
        if kind == Kind::Staged {
            staging::add(db, name);
        }
    }
}

pub fn swap(a: usize, b: usize) {
    backlog::swap(a, b);
    staging::swap(a, b);
}
