//! Looking at the fields that a command has written, and bringing their records up to date.

use std::collections::BTreeMap;

use ebbtide_core::time::UnixMillis;
use ebbtide_core::value::copies::{Copies, LEAD_MS, Stage, is_near};
use ebbtide_core::value::fields::{Seen, Verdict};

use super::named::Named;
use super::writes::{self, Written};
use super::{Raised, records, scan};
use crate::authority::Authority;
use crate::compat::{clock, hash_fields};
use crate::events::failover::{marks, reserve};
use crate::events::{self, Origin, Route};
use crate::host::hooks::{self, Notification};
use crate::host::{Ctx, Flags, OwnedStr, State, Str, server};
use crate::work_list::KeyId;
use crate::{settings, wakeup};

/// Where it is not known which of a transaction's commands has run, all its fields are looked at if
/// they are this few. More would take quadratic time, so they are looked at when it is over.
const FEW_FIELDS: usize = 16;
/// Fields to announce inside a command. The timer announces any more.
pub(super) const ANNOUNCED_IN_PLACE: usize = 128;

#[derive(Default)]
struct Deferred {
    fields: Vec<Named>,
    /// The last transaction whose fields were added.
    batch_number: Option<u64>,
    /// Some write had no notes, so any field may have changed.
    is_whole: bool,
    /// As it was during the transaction, since a replica may be promoted before the look.
    decides: bool,
}

static DEFERRED: State<BTreeMap<KeyId, Deferred>> = State::new(BTreeMap::new());

pub(super) fn any_deferred() -> bool {
    !DEFERRED.borrow().is_empty()
}

#[inline]
pub(super) fn after_write(ctx: &Ctx, notification: Notification, name: &Str) -> Raised {
    let (db, key) = (ctx.db(), name.bytes());
    let sets_deadline = notification == Notification::FieldDeadlineSet;
    if sets_deadline {
        scan::ttls_may_have_arrived(db);
    } else if records::read(db, key, |_| ()).is_none() {
        if notification == Notification::FieldsExpired {
            scan::count_loss_if_unread(ctx, name);
        }
        return Raised::Nothing;
    }
    if !settings::is_watched(key) {
        records::forget(db, key);
        return Raised::Nothing;
    }
    writes::start_noting();
    hash_fields::hear_of_removals();
    if ctx.flags().contains(Flags::LOADING) {
        // No filter sees the commands of an append-only file.
        records::forget(db, key);
        scan::add(db, key);
        return Raised::Nothing;
    }
    let (decides, raised_before) = (Authority::of(ctx).is_primary(), events::raised_bytes());
    if notification != Notification::FieldsExpired {
        look_at_written(ctx, notification, name, decides, || {
            defer((db, key.into()), decides, |deferred| deferred.is_whole = true);
        });
    } else if !server::is_clustered() {
        announce_expired(ctx, name, decides);
        // Valkey also reports a deadline that a command has put in the past this way.
        look_at_written(ctx, notification, name, decides, || {});
    } else {
        // This may come from the server's own cycle, and then an event raised here would be written
        // after some client's command, which corrupts a node if the slots differ.
        super::departures::take_expired(ctx, name, decides);
        look_at_written(ctx, notification, name, decides, || {});
    }
    Raised::since(raised_before)
}

fn look_at_written(
    ctx: &Ctx,
    notification: Notification,
    name: &Str,
    decides: bool,
    if_unknown: impl FnOnce(),
) {
    let at_once = writes::with_written(name, |written| {
        let Written { mut by_command, by_batch, batch_number } = written?;
        let batch = || by_batch.iter().flatten().flat_map(|commands| commands.values().flatten());
        if batch().nth(FEW_FIELDS).is_none() {
            by_command.extend(batch().cloned());
            return Some(by_command);
        }
        defer((ctx.db(), name.bytes().into()), decides, |deferred| {
            if deferred.batch_number.replace(batch_number) != Some(batch_number) {
                deferred.fields.extend(batch().cloned());
            }
        });
        Some(by_command)
    });
    let is_notified_again = |named: &Named| named.is_set && named.gets_ttl;
    match at_once {
        Some(fields)
            if notification == Notification::FieldsWritten
                && fields.iter().all(is_notified_again) => {}
        Some(fields) => {
            keep_deleted_in_reserve(ctx, name, &fields);
            look_or_read_later(ctx, name, &fields, decides);
        }
        None => if_unknown(),
    }
}

/// On a replica, for the fields that its primary may have removed because they were due.
fn keep_deleted_in_reserve(ctx: &Ctx, name: &Str, fields: &[Named]) {
    let (until, db, key) = (reserve::due_until(), ctx.db(), name.bytes());
    if until == UnixMillis::ZERO || !records::is_recorded(key) {
        return;
    }
    let (subject, hash) = (events::subject(db, key), hash_fields::open(ctx, name));
    for Named { field, .. } in fields.iter().filter(|it| !it.is_set && !hash.has_field(&it.field)) {
        records::read(db, key, |fields| {
            if let Some(known) = fields.get(field.bytes()).filter(|it| it.deadline.is_due(until)) {
                let (name, value) = (known.name, known.stage.content());
                events::raise(
                    records::event_of(&subject, name, known.deadline, value),
                    Origin::Clock,
                );
            }
        });
    }
    reserve::keep_raised();
}

/// Leaves a look until the running command or transaction is over.
fn defer(key: KeyId, decides: bool, add: impl FnOnce(&mut Deferred)) {
    let mut deferred = DEFERRED.borrow_mut();
    let settle = |ctx: &Ctx| {
        while settle_one(ctx) {}
        events::write_raised(ctx, Route::OwnSlotOnly);
        marks::end_command(ctx);
    };
    if deferred.is_empty() && !hooks::after_command(settle) {
        wakeup::now();
    }
    add(deferred.entry(key).or_insert_with(|| Deferred { decides, ..Deferred::default() }));
}

/// Looks at the fields that a transaction wrote in one key. False if there was none.
pub(super) fn settle_one(ctx: &Ctx) -> bool {
    let Some(((db, key), mut deferred)) = DEFERRED.borrow_mut().pop_first() else {
        return false;
    };
    ctx.select(db);
    let name = OwnedStr::new(&key);
    if deferred.is_whole {
        // No copy may be outdated while the hash is read. Other fields are looked at when copied.
        records::read(db, &key, |fields| {
            fields.visit_near(UnixMillis::NEVER, usize::MAX, |field| {
                deferred.fields.push(Named::new(OwnedStr::new(field.name), true));
            });
        });
    }
    look_or_read_later(ctx, &name, &deferred.fields, deferred.decides);
    if deferred.is_whole {
        scan::read_again(ctx, &name);
    }
    true
}

fn look_or_read_later(ctx: &Ctx, name: &Str, fields: &[Named], decides: bool) {
    if !look(ctx, name, fields, decides) {
        records::edit(ctx.db(), name.bytes(), |known| {
            fields.iter().for_each(|named| known.remove(named.field.bytes()));
        });
        scan::add_refused(ctx, name.bytes());
    }
}

/// False if the server refuses to say, and then nothing has changed.
pub(super) fn look(ctx: &Ctx, name: &Str, fields: &[Named], decides: bool) -> bool {
    if fields.is_empty() {
        return true;
    }
    let names: Vec<&Str> = fields.iter().map(|named| &*named.field).collect();
    let Some(mut seen) = hash_fields::look(ctx, name, &names) else {
        return false;
    };
    // A replica that lags is not told a deadline that has passed, but its primary's command has it.
    for (seen, named) in seen.iter_mut().zip(fields).filter(|(seen, _)| **seen == Seen::Passed) {
        if let Some(ending) = named.ending.as_ref().filter(|_| !decides) {
            *seen = Seen::Until(ending.deadline);
        }
    }
    let (db, key, now) = (ctx.db(), name.bytes(), clock::now());
    let (hash, is_recorded) = (hash_fields::open(ctx, name), records::is_recorded(key));
    let is_small = hash.len() <= scan::STEP_FIELDS;
    let needs_dump = is_small && !decides && seen.contains(&Seen::Passed);
    // A field that is named twice must be judged as set, if either command sets it.
    let mut looks: Vec<_> = fields.iter().zip(seen).collect();
    looks.sort_by_key(|(named, _)| !named.is_set);
    let mut persisted = Vec::new();
    for (named, seen) in looks {
        let field = named.field.bytes();
        let known = records::deadline(db, key, field);
        let verdict =
            Verdict::of(known.unwrap_or(UnixMillis::NEVER), seen, named.is_set, decides, now);
        if let Verdict::Expired | Verdict::Replaced(_) = verdict {
            records::edit(db, key, |fields| {
                records::announce_before_removal(db, key, fields, field)
            });
        }
        let is_cancelled = verdict == Verdict::Live(UnixMillis::NEVER) && named.is_by_command();
        match known.filter(|_| is_cancelled && decides && is_recorded && !named.is_set) {
            Some(deadline) if seen == Seen::Absent => _ = marks::note_deleted(deadline),
            Some(_) => persisted.push(&*named.field),
            None => {}
        }
        match verdict {
            Verdict::Unchanged | Verdict::Expired => {}
            Verdict::Live(UnixMillis::NEVER) if known.is_none() => {}
            Verdict::Live(UnixMillis::NEVER) | Verdict::Replaced(UnixMillis::NEVER) => {
                records::edit(db, key, |fields| fields.remove(field));
            }
            Verdict::Live(deadline) | Verdict::Replaced(deadline) if is_near(deadline, now) => {
                let value = is_recorded.then(|| hash.field_value(&named.field)).flatten();
                records::put_near(db, key, field, deadline, value.as_deref().map(Str::bytes));
            }
            Verdict::Live(deadline) | Verdict::Replaced(deadline) => {
                records::edit(db, key, |fields| fields.put(field, deadline, Stage::Waiting));
            }
        }
    }
    drop(hash);
    hash_fields::persist_on_replicas(ctx, name, &persisted);
    // Without the true deadline, a replica's event would differ from the primary's.
    if needs_dump {
        scan::read_hidden(ctx, name);
    }
    true
}

/// The first of the fields that are due, when the server has just removed some without saying which.
/// Its cycle may take one in the very millisecond of the deadline.
pub(super) fn expired_fields(ctx: &Ctx, name: &Str) -> Vec<OwnedStr> {
    let (now, mut due) = (clock::now(), Vec::new());
    let has_more = records::read(ctx.db(), name.bytes(), |fields: &Copies| {
        fields.visit_near(now, ANNOUNCED_IN_PLACE, |field| {
            due.push((OwnedStr::new(field.name), field.deadline));
        });
        due.len() == ANNOUNCED_IN_PLACE || fields.next_copy().is_due(now.minus(LEAD_MS))
    });
    if has_more == Some(true) {
        super::departures::note_partly_announced(ctx.db(), name.bytes(), now);
    }
    let hash = hash_fields::open(ctx, name);
    due.retain(|(field, deadline)| *deadline < now || !hash.has_field(field));
    due.into_iter().map(|(field, _)| field).collect()
}

fn announce_expired(ctx: &Ctx, name: &Str, decides: bool) {
    let (db, key) = (ctx.db(), name.bytes());
    let expired = if decides { expired_fields(ctx, name) } else { Vec::new() };
    records::edit(db, key, |fields| {
        for field in expired {
            records::announce_before_removal(db, key, fields, field.bytes());
        }
    });
}
