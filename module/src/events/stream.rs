//! Appending events to a stream, and counting those that are lost.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ebbtide_core::event::{self, Content, KeyType, Record, field};
use ebbtide_core::slot;

use super::cluster;
use crate::host::{self, Access, Class, Ctx, Flag, Global, OpenKey, OwnedStr, Shared, Str, server};
use crate::{settings, stats};

const LOG_LOSS_EVERY: Duration = Duration::from_secs(10);
/// Entries that may share a string, well within the server's 23-bit reference count.
const SHARE_FOR: u64 = 1 << 16;

static LOSS_LOGGED_AT: Flag<Option<Instant>> = Global::cell(None);
/// On Redis 7.0 an evicted stream cannot be measured, so its length at the last append stands in.
static LAST_LENGTHS: Shared<BTreeMap<usize, u64>> = Global::new(BTreeMap::new());

/// Which keys of a cluster node may be written just now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Anywhere,
    /// During a client's command, writing to another slot corrupts the node.
    OwnSlotOnly,
}

pub fn append<'a>(ctx: &Ctx, records: impl Iterator<Item = Record<'a>>, route: Route) {
    let selected = ctx.db();
    let mut records = records.peekable();
    while let Some(&Record { db, key, .. }) = records.peek() {
        ctx.select(db);
        let mut staged_in = None;
        let name = if !server::is_clustered() {
            OwnedStr::new(event::STREAM)
        } else if let Some(home) = (route == Route::Anywhere)
            .then(|| cluster::home_for_writing(ctx, slot::of(key)))
            .flatten()
        {
            home
        } else {
            cluster::stage(db, *staged_in.insert(slot::of(key)))
        };
        let mut stream = Appender::open(ctx, &name);
        let belongs = |record: &Record<'_>| {
            record.db == db && staged_in.is_none_or(|slot| slot::of(record.key) == slot)
        };
        while let Some(record) = records.next_if(belongs) {
            stream.add(record);
        }
        stats::EVENTS_WRITTEN.add(stream.close());
    }
    ctx.select(selected);
}

/// A stream, open for a run of appends.
pub struct Appender<'a> {
    ctx: &'a Ctx,
    name: &'a Str,
    key: OpenKey<'a>,
    /// The names and values of the last entry. Most of the next one's are the same.
    strings: Vec<OwnedStr>,
    /// The names again, to compare by address.
    names: Vec<&'static str>,
    added: u64,
    refused: u64,
}

impl<'a> Appender<'a> {
    pub fn open(ctx: &'a Ctx, name: &'a Str) -> Self {
        Self {
            ctx,
            name,
            key: ctx.open(name, Access::Write),
            strings: Vec::with_capacity(16),
            names: Vec::with_capacity(8),
            added: 0,
            refused: 0,
        }
    }

    fn add(&mut self, record: Record<'_>) {
        let mut digits = itoa::Buffer::new();
        let word = |word: &'static str| Some(word.as_bytes());
        let (value, encoding, omitted) = match record.content {
            Content::Nothing => (None, None, None),
            Content::Raw(value) => (Some(&**value), None, None),
            Content::Whole(encoding, json) => (Some(&**json), word(encoding.into()), None),
            Content::Omitted(omitted) => (None, None, word(omitted.into())),
        };
        let fields = [
            (field::REASON, word(record.reason.into())),
            (field::KEY, Some(&**record.key)),
            (field::TYPE, word(record.key_type.into())),
            (field::MEMBER, record.member.map(|member| &**member)),
            (field::DEADLINE, record.deadline.map(|deadline| digits.format(deadline.0).as_bytes())),
            (field::VALUE, value),
            (field::ENCODING, encoding),
            (field::OMITTED, omitted),
        ];
        if self.added.is_multiple_of(SHARE_FOR) {
            self.names.clear();
        }
        let mut len = 0;
        for (name, value) in fields {
            let Some(value) = value else { continue };
            if self.names.get(len / 2).is_none_or(|last| !std::ptr::eq(*last, name)) {
                self.names.truncate(len / 2);
                self.names.push(name);
                self.strings.truncate(len);
                self.strings.extend([OwnedStr::new(name), OwnedStr::new(value)]);
            } else if self.strings[len + 1].bytes() != value {
                self.strings[len + 1] = OwnedStr::new(value);
            }
            len += 2;
        }
        let strings = std::mem::take(&mut self.strings);
        self.add_fields(&strings[..len]);
        self.strings = strings;
    }

    #[inline]
    pub fn add_fields(&mut self, fields: &[OwnedStr]) {
        let fields = OwnedStr::borrow_all(fields);
        match self.key.stream_add(fields) {
            Some(id) => {
                self.ctx.replicate(c"XADD", &[self.name, &id], fields);
                self.added += 1;
            }
            None => self.refused += 1,
        }
    }

    /// Returns how many entries were added.
    pub fn close(mut self) -> u64 {
        count_lost(self.refused, "the event stream's key holds another type, or its last id");
        if self.added == 0 {
            return 0;
        }
        let max_len = settings::EVENTS_MAX_LEN.get();
        if max_len > 0 && self.key.len() as u64 > max_len {
            count_lost(
                trim(self.ctx, self.name, &mut self.key, max_len),
                "the stream is at ebb.events-max-len",
            );
        }
        if !server::has_key_events() {
            LAST_LENGTHS.borrow_mut().insert(self.ctx.db(), self.key.len() as u64);
        }
        // Closing is what wakes blocked readers.
        self.key.close();
        self.ctx.signal_modified(self.name);
        self.ctx.notify(Class::STREAM, c"xadd", self.name);
        self.added
    }
}

/// Drops the oldest entries beyond `len`, here and on replicas, and returns how many.
pub fn trim(ctx: &Ctx, name: &Str, key: &mut OpenKey<'_>, len: u64) -> u64 {
    ctx.replicate(c"XTRIM", &[name, &OwnedStr::new("MAXLEN"), &OwnedStr::number(len)], &[]);
    key.stream_trim(len)
}

/// Counts the events in an evicted key, if it was one of the event streams.
pub fn note_evicted(db: usize, name: &[u8], value: Option<(KeyType, usize)>) {
    if name == event::STREAM.as_bytes() || cluster::is_stream_name(name) {
        let len = match value {
            Some((KeyType::Stream, len)) => len as u64,
            Some(_) => 0,
            None => LAST_LENGTHS.borrow_mut().remove(&db).unwrap_or(0),
        };
        count_lost(len, "the stream was evicted; use a volatile-* policy or noeviction");
    }
}

pub fn count_lost(count: u64, why: &str) {
    stats::EVENTS_DROPPED.add(count);
    if count > 0 && LOSS_LOGGED_AT.get().is_none_or(|at| at.elapsed() > LOG_LOSS_EVERY) {
        LOSS_LOGGED_AT.set(Some(Instant::now()));
        host::warn(&format!("Dropped {count} event(s): {why}. INFO ebb counts every one."));
    }
}
