//! Events for keys that fall due while the server is down.
//!
//! A primary that loads a snapshot drops overdue keys without telling modules. So a snapshot starts
//! with a list of the keys that write events, and once its keys are loaded, those that were dropped
//! get their events. [`ebbtide_core::snapshot`] has the format, and finds their values. Replicas and
//! append-only files keep overdue keys, which then expire in the ordinary way. Snapshots of
//! Redis 7.0 are [unlisted].
//!
//! The list also has the hashes whose fields have TTLs, on servers where the module may be unable to
//! read those in time. Their fields that are due are read from the file, and left for the timer.

mod file;
mod stager;
pub mod unlisted;

use std::fs::File;
use std::io::{self, BufReader};

use ebbtide_core::batch::Batch;
use ebbtide_core::codec::{self, CHUNK_BYTES, Chunker, Damaged};
use ebbtide_core::event::{KeyType, Record};
use ebbtide_core::snapshot::{self, Found, Header, Listed, Listing, Wanted};
use ebbtide_core::time::UnixMillis;
use rand::RngExt;

use self::stager::Stager;
use crate::compat::hash_fields;
use crate::events::loss;
use crate::host::datatype::{Appendix, Place};
use crate::host::io::Io;
use crate::host::{self, Access, Ctx, OwnedStr, State, server};
use crate::{authority, expiry, random, schedule, settings};

/// Keys to announce between two answers to the clients that wait for the server to load.
const KEYS_AT_A_TIME: usize = 1000;

/// The list of the snapshot that is being saved or loaded.
pub struct KeyList {
    header: Header,
    /// When loading: the file, and the listed keys that were overdue when loading began.
    file: Option<io::Result<File>>,
    overdue: Batch<Overdue>,
    /// When loading: the hashes, each with its database and the earliest deadline of its fields.
    hashes: Batch<(usize, UnixMillis)>,
}

#[derive(Clone, Copy)]
struct Overdue {
    db: usize,
    key_type: KeyType,
    listing: Listing,
    deadline: UnixMillis,
}

static LIST: State<Option<KeyList>> = State::new(None);

impl Appendix for KeyList {
    fn save(io: &Io<'_>, place: Place) {
        match place {
            Place::BeforeKeys => _ = LIST.replace(save_list(io)),
            // Also when there are none, so that the server calls `load` after the keys.
            Place::AfterKeys if LIST.take().is_some() => save_owed_fields(io),
            Place::AfterKeys => {}
        }
    }

    fn load(io: &Io<'_>, place: Place) -> Result<(), Damaged> {
        let ctx = server::detached();
        if place == Place::BeforeKeys {
            LIST.replace(Some(load_list(ctx, io)?));
            return Ok(());
        }
        let (list, mut stager) = (LIST.take(), Stager::new(ctx));
        let take = |mut chunk: &[u8]| {
            while !chunk.is_empty() {
                match (codec::take(&mut chunk)?, &list) {
                    _ if !may_drop_keys(ctx) => {}
                    (record, Some(_)) => expiry::add_owed_field(record),
                    (record, None) => stage_version_1(&mut stager, record),
                }
            }
            Ok(())
        };
        codec::for_each_chunk(|| io.load(), take)?;
        if let Some(list) = list {
            list.restore_due_fields(ctx);
            list.stage_dropped(&mut stager);
        }
        stager.flush();
        Ok(())
    }
}

/// It reads only the module's own schedule, so that a forked child touches none of the server's
/// values and copies no pages.
fn save_list(io: &Io<'_>) -> Option<KeyList> {
    if !settings::records_any() {
        return None;
    }
    expiry::complete_schedule(server::detached());
    // Every forked child starts with the same generator, so the time is what makes two ids differ.
    let id = random::with(|rng| rng.random::<u128>()) ^ u128::from(server::wall_time_us());
    let id = id.to_le_bytes();
    let header = Header { id, exact_deadlines: schedule::has_exact_deadlines() };
    let mut started = false;
    let mut chunks = Chunker::new(CHUNK_BYTES, |chunk| {
        if !std::mem::replace(&mut started, true) {
            io.save(&header.save());
        }
        io.save(chunk);
    });
    schedule::for_each(|db, key, hint| {
        if hint.deadline != UnixMillis::NEVER && settings::is_recorded(key, hint.key_type) {
            let (key_type, deadline) = (hint.key_type, hint.deadline);
            let listing = if hint.own { Listing::Own } else { Listing::Native };
            chunks.push(&Listed { db, key_type, listing, deadline, key: key.into() });
        }
    });
    if hash_fields::unread_after_loading_ms().is_some() {
        expiry::for_each_hash(|db, key, deadline| {
            let (key_type, listing) = (KeyType::Hash, Listing::Fields);
            if settings::is_recorded(key, key_type) {
                chunks.push(&Listed { db, key_type, listing, deadline, key: key.into() });
            }
        });
    }
    chunks.finish();
    if !started && expiry::owes_field_events() {
        io.save(&header.save());
        started = true;
    }
    started.then(|| {
        io.save(&[]);
        KeyList { header, file: None, overdue: Batch::new(), hashes: Batch::new() }
    })
}

/// The events of fields that the server has removed, and the timer has yet to announce.
fn save_owed_fields(io: &Io<'_>) {
    let mut chunks = Chunker::new(CHUNK_BYTES, |chunk| io.save(chunk));
    expiry::for_each_owed_field(|record| chunks.push(&record));
    chunks.finish();
    io.save(&[]);
}

/// A replica drops nothing, and may be loading beside its old keys, where they all look absent.
fn may_drop_keys(ctx: &Ctx) -> bool {
    !authority::is_replica(ctx.flags())
}

fn load_list(ctx: &Ctx, io: &Io<'_>) -> Result<KeyList, Damaged> {
    let header = Header::load(io.load()?.bytes())?;
    let (mut overdue, now, may_drop_keys) = (Batch::new(), server::wall_time(), may_drop_keys(ctx));
    let mut hashes = Batch::new();
    let take = |mut chunk: &[u8]| {
        while !chunk.is_empty() {
            let Listed { db, key_type, listing, deadline, key } = codec::take(&mut chunk)?;
            match listing {
                _ if !may_drop_keys => {}
                Listing::Fields => hashes.push(key, (db, deadline)),
                _ if deadline.is_due(now) => {
                    overdue.push(key, Overdue { db, key_type, listing, deadline });
                }
                _ => {}
            }
        }
        Ok(())
    };
    codec::for_each_chunk(|| io.load(), take)?;
    // Opened now, in case it is replaced while the keys load.
    let file = (!overdue.is_empty() || !hashes.is_empty()).then(|| file::open_likely(ctx));
    Ok(KeyList { header, file, overdue, hashes })
}

/// The key's TTL if it was loaded. Nothing expires during loading, so an absent one was dropped.
fn loaded_deadline(ctx: &Ctx, db: usize, key: &[u8]) -> Option<UnixMillis> {
    let name = OwnedStr::new(key);
    let key = ctx.select(db).then(|| ctx.open(&name, Access::Inspect))?;
    key.exists().then(|| key.deadline())
}

/// Version 1 listed whole events, after the keys.
fn stage_version_1(stager: &mut Stager<'_>, record: Record<'_>) {
    let is_due = record.deadline.is_none_or(|deadline| deadline.is_due(server::wall_time()));
    if is_due && loaded_deadline(stager.ctx, record.db, record.key).is_none() {
        stager.add(record);
    }
}

impl KeyList {
    fn restore_due_fields(&self, ctx: &Ctx) {
        let Some(until) =
            hash_fields::unread_after_loading_ms().map(|ms| server::wall_time().plus(ms))
        else {
            return;
        };
        let due = self.hashes.iter().filter(|(_, (_, earliest))| earliest.is_due(until));
        let (dbs, wanted): (Vec<_>, Vec<_>) =
            due.map(|(key, &(db, earliest))| (db, Wanted { key, earliest })).unzip();
        // The rest of an append-only file may remove these fields, which it never drops.
        if wanted.is_empty() || ctx.server_setting("appendonly").is_some_and(|on| on == "yes") {
            return;
        }
        let mut lost = wanted.len() as u64;
        let mut restore = || -> io::Result<()> {
            let file = self.file.as_ref().and_then(|file| file.as_ref().ok());
            let mut file = file::checked(file.ok_or(io::ErrorKind::NotFound)?, &self.header)?;
            let keep_alive = server::answer_clients_while_loading;
            let found = snapshot::find_hashes(&mut file, &wanted, keep_alive)?;
            let mut places: Vec<_> = found.into_iter().zip(dbs.iter().zip(&wanted)).collect();
            places.sort_by_key(|(found, _)| *found);
            for (found, (db, hash)) in places {
                if let Found::At { offset, kind, .. } = found {
                    file::move_to(&mut file, offset)?;
                    snapshot::read_due_fields(&mut file, kind, until, |field, value, deadline| {
                        expiry::add_due_field(*db, hash.key, field, value, deadline);
                    })?;
                    lost -= 1;
                }
            }
            Ok(())
        };
        let why = restore().map_or_else(|error| error.to_string(), |()| "it was not found".into());
        loss::count(lost, &format!("a hash with due fields was not read from the snapshot: {why}"));
    }

    fn stage_dropped(self, stager: &mut Stager<'_>) {
        let (ctx, now) = (stager.ctx, server::wall_time());
        // A key that is due but was loaded is in the file too, and must not be taken for another.
        let in_file = self.overdue.iter().filter_map(|(key, overdue)| {
            let loaded = loaded_deadline(ctx, overdue.db, key);
            loaded.is_none_or(|deadline| deadline.is_due(now)).then_some((
                key,
                overdue,
                loaded.is_none(),
            ))
        });
        let in_file: Vec<_> = in_file.collect();
        let Some(file) = self.file.filter(|_| in_file.iter().any(|(.., dropped)| *dropped)) else {
            return;
        };
        let wanted =
            in_file.iter().map(|(key, overdue, _)| Wanted { key, earliest: overdue.deadline });
        let (mut file, found) = match search(file, &self.header, &wanted.collect::<Vec<_>>(), now) {
            Ok((file, found)) => (Some(file), found),
            Err(error) => {
                host::warn(&format!(
                    "Events of keys that expired in downtime have no values: {error}"
                ));
                (None, vec![Found::Ambiguous; in_file.len()])
            }
        };
        let mut dropped: Vec<_> = found.into_iter().zip(in_file).filter(|(_, key)| key.2).collect();
        dropped.sort_by_key(|(found, _)| *found);
        for batch in dropped.chunks(KEYS_AT_A_TIME) {
            for &(found, (key, &Overdue { db, key_type, listing, deadline }, _)) in batch {
                let listed = Listed { db, key_type, listing, deadline, key: key.into() };
                stager.add_dropped(listed, found, file.as_mut(), self.header.exact_deadlines);
            }
            server::answer_clients_while_loading();
        }
    }
}

fn search(
    file: io::Result<File>,
    header: &Header,
    wanted: &[Wanted<'_>],
    now: UnixMillis,
) -> io::Result<(BufReader<File>, Vec<Found>)> {
    let mut file = file::checked(file?, header)?;
    let found = snapshot::find(&mut file, wanted, now, server::answer_clients_while_loading)?;
    Ok((file, found))
}
