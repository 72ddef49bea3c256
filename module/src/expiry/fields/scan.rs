//! Reading all the deadlines of a hash that has arrived whole, or was written in some unknown way.
//!
//! A large hash is read in slices. Writes that come meanwhile are looked at as usual, and the two
//! cannot disagree, since both only bring a field's record in line with the server.

use std::collections::BTreeMap;

use ebbtide_core::event::KeyType;
use ebbtide_core::time::UnixMillis;
use ebbtide_core::value::copies::{Copies, LEAD_MS};

use super::named::Named;
use super::writes;
use super::{look, records};
use crate::authority::{self, Authority};
use crate::compat::{clock, hash_fields};
use crate::events::loss;
use crate::host::native::ElementCursor;
use crate::host::{Ctx, Flags, Key, OwnedStr, State, Str, server};
use crate::work_list::{KeyId, WorkList};
use crate::{ownership, settings, wakeup};

/// Fields to read in one step, and the most that a hash may have to be read inside a command.
pub(super) const STEP_FIELDS: usize = 128;
/// A hash of up to this many fields takes about a millisecond to dump and decode.
const MOST_DUMPED_FIELDS: usize = 4096;
/// At the least, by the timer on a busy server.
const FIELDS_READ_IN_A_MS: u64 = 100;

struct Scans {
    unread: WorkList,
    /// The hash that is partly read.
    current: Option<Reading>,
    /// For the databases that have been asked, whether any of their fields has a TTL.
    has_ttls: BTreeMap<usize, bool>,
    /// This node is a cluster replica that was not allowed to read some hash.
    missed_any: bool,
    /// The node has yet to read some hashes that it got whole, or was not allowed to read. Any
    /// number of their fields may be due, so even a large hash is worth a dump.
    is_catching_up: bool,
    is_moving: bool,
}

struct Reading {
    key: KeyId,
    cursor: ElementCursor,
    /// How many fields the server has shown, of which some may have been shown twice.
    shown: usize,
}

enum Outcome {
    More,
    Done,
    Refused,
}

static SCANS: State<Scans> = State::new(Scans {
    unread: WorkList::new(),
    current: None,
    has_ttls: BTreeMap::new(),
    missed_any: false,
    is_catching_up: false,
    is_moving: false,
});

#[inline]
pub(super) fn ttls_may_have_arrived(db: usize) {
    let has_ttls = &mut SCANS.borrow_mut().has_ttls;
    if has_ttls.get(&db) == Some(&false) {
        has_ttls.remove(&db);
    }
}

pub(in crate::expiry) fn rescan_starting() {
    SCANS.borrow_mut().has_ttls.clear();
}

/// Takes note of a key whose whole value is new to the module.
#[inline]
pub(in crate::expiry) fn pick_up(db: usize, name: &[u8], key: &Key<'_>) {
    if !hash_fields::have_ttls() || key.native_type() != KeyType::Hash {
        return;
    }
    if !settings::is_watched(name) {
        return records::forget(db, name);
    }
    // A forked child must not read the server's values, some of which it has released.
    if SCANS.borrow().has_ttls.get(&db) != Some(&false)
        && !server::flags().contains(Flags::FORKED_CHILD)
        && hash_fields::may_have_ttls(key)
    {
        add(db, name);
    }
}

pub(super) fn add(db: usize, name: &[u8]) {
    let mut scans = SCANS.borrow_mut();
    // The key may hold another hash by now, in which the cursor means nothing.
    scans.current.take_if(|reading| reading.key.0 == db && *reading.key.1 == *name);
    scans.unread.add((db, name.into()));
}

/// For a hash that the server would not let the module read.
pub(super) fn add_refused(ctx: &Ctx, name: &[u8]) {
    let mut scans = SCANS.borrow_mut();
    if authority::is_replica(ctx.flags()) {
        scans.missed_any = true;
    } else {
        scans.is_catching_up = true;
        scans.unread.retry_later((ctx.db(), name.into()));
        wakeup::by(scans.unread.next_time());
    }
}

/// Whether some hashes could not be read in this node's last role, so that a rescan is needed.
pub(in crate::expiry) fn take_missed() -> bool {
    std::mem::take(&mut SCANS.borrow_mut().missed_any)
}

pub(in crate::expiry) fn start_catching_up() {
    SCANS.borrow_mut().is_catching_up = hash_fields::have_ttls();
}

pub(in crate::expiry) fn are_catching_up() -> bool {
    SCANS.borrow().is_catching_up
}

/// Not during a rescan, which may find more hashes.
pub(in crate::expiry) fn stop_catching_up_if_done() {
    if !any_unread() {
        SCANS.borrow_mut().is_catching_up = false;
    }
}

/// Whether there is reading to do at once. A rescan waits for that, so that the list stays short.
pub(in crate::expiry) fn is_reading() -> bool {
    next_step() == UnixMillis::ZERO
}

pub(in crate::expiry) fn any_unread() -> bool {
    next_step() != UnixMillis::NEVER
}

pub(super) fn next_step() -> UnixMillis {
    let scans = SCANS.borrow();
    if scans.current.is_some() { UnixMillis::ZERO } else { scans.unread.next_time() }
}

/// The server has removed at least one field from a hash that has no records.
pub(super) fn count_loss_if_unread(ctx: &Ctx, name: &Str) {
    let key = name.bytes();
    let is_by_command = || writes::with_written(name, |written| written.is_some());
    if any_unread()
        && !is_by_command()
        && records::is_recorded(key)
        && Authority::of(ctx).is_primary()
    {
        let scans = SCANS.borrow();
        let first = scans.current.iter().map(|reading| &reading.key);
        let mut unread = first.chain(scans.unread.keys().take(MOST_DUMPED_FIELDS));
        if unread.any(|(db, name)| *db == ctx.db() && **name == *key) {
            loss::count(1, "the server removed a hash's fields before they could be read");
        }
    }
}

/// Reads a hash that a command has just brought, before the server can remove a field that is owed
/// an event. Of a large one it takes only the fields that may be due before the timer has read it,
/// which is quicker than `RESTORE` or `COPY` was.
pub(in crate::expiry) fn read_arrival(ctx: &Ctx, name: &Str) {
    let was_moved = std::mem::take(&mut SCANS.borrow_mut().is_moving);
    let Some(key) = SCANS.borrow_mut().unread.take_if_last(ctx.db(), name.bytes()) else {
        return;
    };
    if records::is_recorded(&key.1) && Authority::of(ctx).is_primary() && has_ttls(key.0) {
        hash_fields::hear_of_removals();
        let hash = hash_fields::open(ctx, name);
        let (len, first_deadline) = (hash.len(), hash.first_field_deadline());
        drop(hash);
        let read_by = clock::now().plus(LEAD_MS + len as u64 / FIELDS_READ_IN_A_MS);
        if len <= MOST_DUMPED_FIELDS {
            if matches!(Reading::new(key.clone()).read(ctx, usize::MAX), Outcome::Done) {
                return;
            }
            start_catching_up();
        } else if !was_moved && first_deadline.is_none_or(|first| first.is_due(read_by)) {
            record_by_dump(ctx, name, read_by);
            // The timer may have many more such hashes to read.
            start_catching_up();
        }
    }
    SCANS.borrow_mut().unread.add(key);
}

/// The next hash to arrive is only being renamed or moved. If it has TTLs but no records, it did not
/// match a pattern until now, so it is read at leisure as after a change of patterns.
pub(super) fn note_move() {
    SCANS.borrow_mut().is_moving = true;
}

fn record_by_dump(ctx: &Ctx, name: &Str, until: UnixMillis) {
    let (db, key) = (ctx.db(), name.bytes());
    hash_fields::dump_due(ctx, name, until, |field, value, deadline| {
        records::add_due(db, key, field, value, deadline);
    });
}

fn has_ttls(db: usize) -> bool {
    *SCANS.borrow_mut().has_ttls.entry(db).or_insert_with(|| hash_fields::any_ttls_in(db))
}

/// For a hash in which any field may have been written.
pub(super) fn read_again(ctx: &Ctx, name: &Str) {
    let db = ctx.db();
    let is_small = hash_fields::open(ctx, name).len() <= STEP_FIELDS;
    let mut reading = Reading::new((db, name.bytes().into()));
    if !is_small || !matches!(reading.read(ctx, usize::MAX), Outcome::Done) {
        add(db, name.bytes());
    }
}

/// Records the fields that the server hides because they are due, if that is quick enough.
/// False if the server refuses for now.
pub(super) fn read_hidden(ctx: &Ctx, name: &Str) -> bool {
    let len = hash_fields::open(ctx, name).len();
    let has_time = len <= MOST_DUMPED_FIELDS || are_catching_up();
    if len > 0 && has_time && !hash_fields::shows_due_fields() {
        if !ownership::accepts(ctx, name) {
            return false;
        }
        record_by_dump(ctx, name, clock::now());
    }
    true
}

impl Reading {
    fn new(key: KeyId) -> Self {
        Self { key, cursor: ElementCursor::new(), shown: 0 }
    }

    /// Reads about `count` more fields, in the selected database.
    fn read(&mut self, ctx: &Ctx, count: usize) -> Outcome {
        let (name, mut fields) = (OwnedStr::new(&self.key.1), Vec::new());
        let mut hash = hash_fields::open(ctx, &name);
        if !hash_fields::may_have_ttls(&hash) {
            return Outcome::Done;
        }
        let has_more = hash.visit_elements(&mut self.cursor, count, &mut |field, _| {
            fields.push(Named::new(OwnedStr::new(field), false));
            true
        });
        let len = hash.len();
        drop(hash);
        self.shown += fields.len();
        if !look::look(ctx, &name, &fields, Authority::of(ctx).is_primary()) {
            return Outcome::Refused;
        }
        if has_more {
            return Outcome::More;
        }
        // A field that is shown although it is due may have been given the wrong deadline.
        let earliest = records::read(self.key.0, &self.key.1, Copies::earliest);
        let may_hide_any = self.shown < len || earliest.is_some_and(|at| at.is_due(clock::now()));
        if may_hide_any && !read_hidden(ctx, &name) { Outcome::Refused } else { Outcome::Done }
    }
}

/// Reads some fields of one hash. False if there was none.
pub(super) fn step(ctx: &Ctx) -> bool {
    let mut scans = SCANS.borrow_mut();
    let Some(mut reading) =
        scans.current.take().or_else(|| scans.unread.take_next().map(Reading::new))
    else {
        return false;
    };
    let db = reading.key.0;
    drop(scans);
    if has_ttls(db) && ctx.select(db) && settings::is_watched(&reading.key.1) {
        hash_fields::hear_of_removals();
        match reading.read(ctx, STEP_FIELDS) {
            Outcome::More => SCANS.borrow_mut().current = Some(reading),
            Outcome::Done => {}
            Outcome::Refused => add_refused(ctx, &reading.key.1),
        }
        if records::count() > 0 {
            writes::start_noting();
        }
    }
    true
}

/// Keeps the list short while a snapshot loads. A large hash waits for the end, because an
/// append-only file may write to it again and again.
pub(in crate::expiry) fn loading_progressed(ctx: &Ctx) {
    let mut large = Vec::new();
    loop {
        let Some(key) = SCANS.borrow_mut().unread.take_next() else { break };
        let name = OwnedStr::new(&key.1);
        if ctx.select(key.0) && hash_fields::open(ctx, &name).len() > MOST_DUMPED_FIELDS {
            large.push(key);
            continue;
        }
        SCANS.borrow_mut().current = Some(Reading::new(key));
        while SCANS.borrow().current.is_some() {
            step(ctx);
        }
    }
    large.into_iter().for_each(|key| SCANS.borrow_mut().unread.add(key));
}

/// Reads all that is left, before the server's own cycle can remove a field.
pub(in crate::expiry) fn finish_loading(ctx: &Ctx) {
    SCANS.borrow_mut().is_catching_up = true;
    while step(ctx) {}
    stop_catching_up_if_done();
}

pub(super) fn swap(a: usize, b: usize) {
    let mut scans = SCANS.borrow_mut();
    if let Some(reading) = scans.current.take() {
        scans.unread.add(reading.key);
    }
    scans.unread.swap(a, b);
    scans.has_ttls.clear();
}
