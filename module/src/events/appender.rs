//! Appending events to a stream.

use ebbtide_core::backlog::Size;
use ebbtide_core::event::{Content, Reason, Record, field};
use rand::RngExt;

use super::{backlog, crowding, loss, replicas};
use crate::counters::Counter;
use crate::host::stream::StreamId;
use crate::host::{Access, Class, Ctx, Key, OwnedStr, Str};
use crate::{random, settings};

/// Entries that may share a string, well within the server's 23-bit reference count.
const SHARE_FOR: usize = 1 << 16;

/// What made an event happen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A deadline passed. After a failover the new primary makes the very same event.
    Clock,
    /// A command or an eviction. Another such event could agree with this one in every field, so it
    /// gets a `nonce`.
    Command,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Replication {
    Replicated,
    /// For a staging stream that is written while loading, when nothing can be replicated.
    Local,
}

/// A stream, open for a run of appends.
pub struct Appender<'a> {
    ctx: &'a Ctx,
    name: &'a Str,
    key: Key<'a>,
    replication: Replication,
    /// The names and values of the last entry. Most of the next one's are the same.
    strings: Vec<OwnedStr>,
    /// The names again, to compare by address.
    names: Vec<&'static str>,
    added: Vec<Size>,
    /// The whole backlog, with what has been added here.
    backlog: Size,
    last_id: StreamId,
    refused: u64,
}

impl<'a> Appender<'a> {
    pub fn open(ctx: &'a Ctx, name: &'a Str, replication: Replication) -> Self {
        let key = ctx.open(name, Access::Write);
        backlog::note_len(ctx.db(), name.bytes(), key.len() as u64);
        Self {
            ctx,
            name,
            key,
            replication,
            strings: Vec::with_capacity(18),
            names: Vec::with_capacity(9),
            added: Vec::with_capacity(32),
            backlog: backlog::size(),
            last_id: StreamId::default(),
            refused: 0,
        }
    }

    /// Adds a new event, unless it is one that may be dropped and there is no room for such.
    pub fn add(&mut self, record: Record<'_>, origin: Origin) {
        let mut digits = itoa::Buffer::new();
        let word = |word: &'static str| Some(word.as_bytes());
        let (value, encoding, omitted) = match record.content {
            Content::Nothing => (None, None, None),
            Content::Raw(value) => (Some(&**value), None, None),
            Content::Whole(encoding, json) => (Some(&**json), word(encoding.into()), None),
            Content::Omitted(omitted) => (None, None, word(omitted.into())),
        };
        let nonce = (origin == Origin::Command)
            .then(|| format!("{:016x}", random::with(|rng| rng.random::<u64>())));
        let fields = [
            (field::REASON, word(record.reason.into())),
            (field::KEY, Some(&**record.key)),
            (field::TYPE, word(record.key_type.into())),
            (field::MEMBER, record.member.map(|member| &**member)),
            (field::DEADLINE, record.deadline.map(|deadline| digits.format(deadline.0).as_bytes())),
            (field::VALUE, value),
            (field::ENCODING, encoding),
            (field::OMITTED, omitted),
            (field::NONCE, nonce.as_deref().map(str::as_bytes)),
        ];
        let value_bytes = fields.iter().filter_map(|(_, value)| *value).map(<[u8]>::len).sum();
        let size = Size::of_entry(value_bytes, record.reason != Reason::Expired);
        if size.droppable > 0 && !backlog::budget().admits(self.backlog, size) {
            return loss::count(1, "evicted and refresh events hold a tenth of maxmemory already");
        }
        if record.reason == Reason::Evicted
            && !backlog::budget().evicts_any_key
            && crowding::is_too_much(self.backlog.droppable)
        {
            return loss::count(1, "evicted events have taken half the room of the keys with TTLs");
        }
        if self.added.len().is_multiple_of(SHARE_FOR) {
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
        Counter::EventsWritten.add(self.append(&strings[..len], size).into());
        self.strings = strings;
    }

    /// Adds an event that was in another stream.
    pub(super) fn add_moved(&mut self, fields: &[OwnedStr]) {
        self.append(fields, backlog::size_of_entry(fields));
    }

    #[inline]
    fn append(&mut self, fields: &[OwnedStr], size: Size) -> bool {
        let fields = OwnedStr::borrow_all(fields);
        let Some(id) = self.key.stream_add(fields) else {
            self.refused += 1;
            return false;
        };
        if self.replication == Replication::Replicated {
            self.ctx.replicate(c"XADD", &[self.name, &id.to_str()], fields);
            replicas::note_sent(size.bytes);
        }
        self.added.push(size);
        (self.backlog, self.last_id) = (self.backlog + size, id);
        true
    }

    pub fn close(self) {
        let Self { ctx, name, mut key, replication, added, last_id, refused, .. } = self;
        loss::count(refused, "the event stream's key holds another type, or its last id");
        if added.is_empty() {
            return;
        }
        let max_len = settings::events_max_len().filter(|_| replication == Replication::Replicated);
        if let Some(max_len) = max_len.filter(|max_len| key.len() as u64 > *max_len) {
            loss::count(trim(ctx, name, &mut key, max_len), "the stream is at ebb.events-max-len");
        }
        backlog::note_added(ctx.db(), name.bytes(), &added, last_id, key.len() as u64);
        // Closing is what wakes blocked readers.
        drop(key);
        if replication == Replication::Replicated {
            ctx.signal_modified(name);
            ctx.notify(Class::STREAM, c"xadd", name);
        }
    }
}

/// Drops the oldest entries beyond `len`, here and on replicas, and returns how many.
pub(super) fn trim(ctx: &Ctx, name: &Str, key: &mut Key<'_>, len: u64) -> u64 {
    ctx.replicate(c"XTRIM", &[name, &OwnedStr::new("MAXLEN"), &OwnedStr::number(len)], &[]);
    key.stream_trim(len)
}
