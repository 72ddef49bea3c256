//! The one record of fields, for each database. Each change also wakes the timer in time.

use ebbtide_core::event::{Content, KeyType, Reason, Record};
use ebbtide_core::removal::Subject;
use ebbtide_core::time::UnixMillis;
use ebbtide_core::value::copies::{Copies, Stage, Tracked};
use ebbtide_core::value::fields::Hashes;

use crate::counters::{self, Counter};
use crate::events::failover::marks;
use crate::events::{self, Origin};
use crate::expiry::copy_budget;
use crate::host::{State, server};
use crate::{authority, lazyfree, settings, wakeup};

static DBS: State<Vec<Hashes>> = State::new(Vec::new());

pub(super) fn of_db<R>(db: usize, work: impl FnOnce(&mut Hashes) -> R) -> R {
    let mut dbs = DBS.borrow_mut();
    if db >= dbs.len() {
        dbs.resize_with(db + 1, Hashes::default);
    }
    work(&mut dbs[db])
}

/// `None` for a key that has no records.
#[inline]
pub(super) fn read<R>(db: usize, key: &[u8], read: impl FnOnce(&Copies) -> R) -> Option<R> {
    DBS.borrow().get(db)?.get(key).map(read)
}

pub(super) fn deadline(db: usize, key: &[u8], field: &[u8]) -> Option<UnixMillis> {
    read(db, key, |fields| Some(fields.get(field)?.deadline)).flatten()
}

/// `change` must not open keys.
pub(super) fn edit<R>(db: usize, key: &[u8], change: impl FnOnce(&mut Copies) -> R) -> R {
    of_db(db, |hashes| {
        let (outcome, copy_at, deadline) =
            hashes.edit(key, |fields| (change(fields), fields.next_copy(), fields.earliest_near()));
        wakeup::by(copy_at);
        if deadline != UnixMillis::NEVER && !authority::is_replica(server::flags()) {
            wakeup::by(deadline.plus(1));
        }
        outcome
    })
}

#[inline]
pub(super) fn take(db: usize, key: &[u8]) -> Option<Copies> {
    DBS.borrow_mut().get_mut(db)?.take(key)
}

#[inline]
pub(super) fn forget(db: usize, key: &[u8]) {
    if let Some(fields) = take(db, key) {
        lazyfree::free(fields, Copies::len);
    }
}

/// Records a field that is near its deadline, with its value if the key writes events.
pub(super) fn put_near(db: usize, key: &[u8], field: &[u8], at: UnixMillis, value: Option<&[u8]>) {
    let stage = match value.filter(|_| is_recorded(key)) {
        Some(value) => {
            let content = Content::within(settings::event_max_value(), Some(value));
            Stage::copy_of(content, copy_budget::limit().saturating_sub(copied_bytes()))
        }
        None => Stage::Uncopied,
    };
    edit(db, key, |fields| fields.put(field, at, stage));
}

/// Takes back an event that [`for_each_owed`](super::for_each_owed) gave a snapshot. The field may
/// still be in its hash, so it becomes a record again, and is announced once either way.
pub fn add_owed(Record { db, key, member, deadline, content, .. }: Record<'_>) {
    if let Some((field, deadline)) = member.zip(deadline) {
        edit(db, key, |fields| fields.put(field, deadline, Stage::Copied(content)));
    }
}

/// Records a field that is due and that the server hides or has dropped, unless it is announced.
pub fn add_due(db: usize, key: &[u8], field: &[u8], value: &[u8], deadline: UnixMillis) {
    let is_announced = |known: Tracked<'_>| known.stage == Stage::Announced;
    if read(db, key, |fields| fields.get(field).is_some_and(is_announced)) != Some(true) {
        put_near(db, key, field, deadline, Some(value));
    }
}

pub(super) fn is_recorded(key: &[u8]) -> bool {
    settings::is_recorded(key, KeyType::Hash)
}

/// Counts a field's expiry and raises its event, unless that has been done.
pub(super) fn announce(db: usize, key: &[u8], Tracked { name, deadline, stage }: Tracked<'_>) {
    if stage != Stage::Announced {
        counters::record_lag(deadline, 1);
        raise(db, key, name, deadline, stage.content(), Origin::Clock);
    }
}

pub(super) fn raise(
    db: usize,
    key: &[u8],
    field: &[u8],
    deadline: UnixMillis,
    value: Content<'_>,
    origin: Origin,
) {
    Counter::ExpiredMembers.add(1);
    if let Some(subject) = events::subject_if_recorded(db, key, KeyType::Hash) {
        events::raise(event_of(&subject, field, deadline, value), origin);
        marks::note_expired();
    }
}

pub(super) fn event_of<'a>(
    subject: &'a Subject<'a>,
    field: &'a [u8],
    deadline: UnixMillis,
    value: Content<'a>,
) -> Record<'a> {
    let record = subject.record(Reason::Expired, KeyType::Hash, Some(deadline), value);
    Record { member: Some(field.into()), ..record }
}

/// Announces a field, and keeps its record so that the timer removes it if it is still there.
pub(super) fn announce_before_removal(db: usize, key: &[u8], fields: &mut Copies, field: &[u8]) {
    if let Some(known) = fields.get(field) {
        announce(db, key, known);
        fields.put(field, known.deadline, Stage::Announced);
    }
}

/// The database and the name of a key that `find` gives.
pub(super) fn find(find: impl Fn(&Hashes) -> Option<Vec<u8>>) -> Option<(usize, Vec<u8>)> {
    DBS.borrow().iter().enumerate().find_map(|(db, hashes)| Some((db, find(hashes)?)))
}

pub(super) fn next_copy() -> UnixMillis {
    DBS.borrow().iter().map(Hashes::next_copy).fold(UnixMillis::NEVER, Ord::min)
}

pub(super) fn next_removal() -> UnixMillis {
    DBS.borrow().iter().map(Hashes::next_removal).fold(UnixMillis::NEVER, Ord::min)
}

pub fn count() -> usize {
    DBS.borrow().iter().map(Hashes::field_count).sum()
}

pub fn copied_bytes() -> usize {
    DBS.borrow().iter().map(Hashes::copied_bytes).sum()
}

/// Visits every hash that has records, with its database and its earliest deadline.
pub fn for_each_hash(mut visit: impl FnMut(usize, &[u8], UnixMillis)) {
    for (db, hashes) in DBS.borrow().iter().enumerate() {
        hashes.for_each(|key, earliest| visit(db, key, earliest));
    }
}

pub(super) fn clear(only_db: Option<usize>) {
    for (db, hashes) in DBS.borrow_mut().iter_mut().enumerate() {
        if only_db.is_none_or(|only| only == db) {
            lazyfree::free(std::mem::take(hashes), Hashes::field_count);
        }
    }
}

pub(super) fn swap(a: usize, b: usize) {
    of_db(a.max(b), |_| {});
    DBS.borrow_mut().swap(a, b);
}
