//! Fields that a command gives a deadline which has already passed.
//!
//! The server deletes them within that command, and names none of them. So their values are copied
//! just before it runs, and its notification announces those that were there and are gone.

use std::collections::BTreeMap;

use ebbtide_core::event::Content;
use ebbtide_core::time::UnixMillis;

use super::named::{Ending, Named};
use super::{Raised, records};
use crate::authority::{self, Authority};
use crate::compat::{clock, hash_fields};
use crate::events::Origin;
use crate::host::hooks::Notification;
use crate::host::{Ctx, Key, OwnedStr, State, Str, server};
use crate::{ownership, settings};

/// What a field held before the next command to write it.
struct Before {
    value: OwnedStr,
    deadline: UnixMillis,
}

/// What is about to happen to one name, in whichever database.
#[derive(Default)]
struct Expected {
    /// The fields that each command names, by [`Named::command`].
    commands: BTreeMap<usize, Vec<Named>>,
    /// Each field that may be ended, and what it holds in each database that has it.
    at_risk: BTreeMap<Box<[u8]>, BTreeMap<usize, Before>>,
}

static EXPECTED: State<BTreeMap<Box<[u8]>, Expected>> = State::new(BTreeMap::new());

#[inline]
pub(super) fn any_expected() -> bool {
    !EXPECTED.borrow().is_empty()
}

/// For when every command that was expected has run.
pub(super) fn forget() {
    EXPECTED.borrow_mut().clear();
}

/// Takes note of commands that are about to run, with any deadline up to `by`.
pub(super) fn expect<'a>(
    key: &[u8],
    commands: impl Iterator<Item = &'a [Named]> + Clone,
    by: UnixMillis,
) {
    let fields = commands.clone().flatten();
    let may_end = |named: &&Named| named.ending.as_ref().is_some_and(|it| it.deadline.is_due(by));
    let mut all = EXPECTED.borrow_mut();
    let is_wanted = all.contains_key(key)
        || fields.clone().any(|named| may_end(&named))
            && records::is_recorded(key)
            && !authority::is_replica(server::flags());
    if !is_wanted {
        return;
    }
    hash_fields::hear_of_removals();
    let expected = all.entry(key.into()).or_default();
    let by_address = |named: &[Named]| Some((named.first()?.command, named.to_vec()));
    expected.commands.extend(commands.filter_map(by_address));
    let at_risk: Vec<_> = fields.filter(may_end).filter(|named| !named.is_set).collect();
    if at_risk.is_empty() {
        return;
    }
    // A filter is not told the database of a script, and a transaction may select another.
    let (ctx, name) = (server::detached(), OwnedStr::new(key));
    let selected = ctx.db();
    for named in &at_risk {
        expected.at_risk.entry(named.field.bytes().into()).or_default();
    }
    for _ in (0..).take_while(|db| ctx.select(*db)).filter(|_| !ctx.db_is_empty()) {
        let hash = hash_fields::open(ctx, &name);
        at_risk.iter().for_each(|named| _ = expected.copy(key, &hash, &named.field));
    }
    ctx.select(selected);
}

impl Expected {
    /// Copies a field again if it is at risk, and returns the last copy.
    fn copy(&mut self, key: &[u8], hash: &Key<'_>, field: &Str) -> Option<Before> {
        let (copies, db) = (self.at_risk.get_mut(field.bytes())?, hash.db());
        let last = copies.remove(&db);
        if let Some(value) = hash.field_value(field) {
            let known = records::deadline(db, key, field.bytes());
            copies.insert(db, Before { value, deadline: known.unwrap_or(UnixMillis::NEVER) });
        }
        last
    }

    fn forget_copies(&mut self, only_db: Option<usize>) {
        for copies in self.at_risk.values_mut() {
            copies.retain(|db, _| only_db.is_some_and(|only| only != *db));
        }
    }
}

/// Call it once the records are up to date with this notification.
pub(super) fn notified(ctx: &Ctx, notification: Notification, name: &Str) -> Raised {
    let (db, key, now) = (ctx.db(), name.bytes(), clock::now());
    let mut all = EXPECTED.borrow_mut();
    let may_open = !matches!(notification, Notification::Missed | Notification::Loaded);
    let Some(expected) = all.get_mut(key).filter(|_| may_open) else {
        return Raised::Nothing;
    };
    let hash = hash_fields::open(ctx, name);
    let Some(fields) = expected.commands.get(&name.address()).cloned() else {
        let fields: Vec<_> = expected.at_risk.keys().map(OwnedStr::new).collect();
        fields.iter().for_each(|field| _ = expected.copy(key, &hash, field));
        return Raised::Nothing;
    };
    // A command notifies of fields that it finds due as well, whether or not it then applies.
    let has_written = notification == Notification::FieldsWritten;
    if has_written || notification == Notification::FieldDeadlineSet {
        // The command is over, and its key's address may be used again.
        expected.commands.insert(name.address(), Vec::new());
    }
    let mut ended = BTreeMap::new();
    for Named { field, ending, .. } in &fields {
        // A field that was due already has had its event, as in `departures::depart`.
        let was_live = |before: &Before| now.plus(u64::from(!hash.exists())) <= before.deadline;
        let before = expected.copy(key, &hash, field).filter(was_live);
        let Some(Ending { deadline, value }) = ending.as_ref().filter(|it| it.deadline.is_due(now))
        else {
            continue;
        };
        let value = match value {
            Some(stored) => has_written.then(|| stored.clone()),
            None => before.map(|before| before.value),
        };
        if let Some(value) = value.filter(|_| !hash.has_field(field)) {
            let deadline = if *deadline == UnixMillis::ZERO { now } else { *deadline };
            ended.insert(field.bytes(), (deadline, value));
        }
    }
    // Asking whose key it is may cause a notification.
    drop((hash, all));
    if ended.is_empty() || !Authority::of(ctx).is_primary() || !ownership::decides_for(ctx, key) {
        return Raised::Nothing;
    }
    for (field, (deadline, value)) in ended {
        let content = Content::within(settings::event_max_value(), Some(value.bytes()));
        records::raise(db, key, field, deadline, content, Origin::Command);
    }
    Raised::Events
}

/// A hash is leaving its key with fields still in it, which no deadline can end now.
pub(super) fn hash_leaving(db: usize, key: &[u8]) {
    if let Some(expected) = EXPECTED.borrow_mut().get_mut(key) {
        expected.forget_copies(Some(db));
    }
}

/// One database, or all, has been flushed or swapped.
pub(super) fn clear(db: Option<usize>) {
    EXPECTED.borrow_mut().values_mut().for_each(|expected| expected.forget_copies(db));
}
