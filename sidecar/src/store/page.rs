//! A read that is bounded in bytes, and its events.

use redis::{FromRedisValue, ParsingError, RedisError, RedisResult, Value};
use rmp::decode::{read_array_len, read_str_len};

use crate::deployment::packed::Parts;
use crate::deployment::{Deployment, Script};
use crate::entry::{Entry, EntryId, Fields};
use crate::event::{Event, Malformed};

/// The most entries in a page.
pub const MAX_ENTRIES: usize = 512;

/// An entry that should be an event.
#[derive(Debug)]
pub struct Stored {
    pub id: EntryId,
    pub event: Result<Event, (Malformed, Fields)>,
}

impl Stored {
    pub fn parse(db: i64, id: EntryId, fields: &[(impl AsRef<[u8]>, impl AsRef<[u8]>)]) -> Self {
        Self { id, event: Event::parse(db, fields).map_err(|cause| (cause, owned(fields))) }
    }

    /// The entries in a packed reply to `XREADGROUP` on one stream.
    pub fn all_in_read(db: i64, reply: &[u8]) -> RedisResult<Vec<Self>> {
        let decode = |mut rest: Parts<'_>| {
            let (mut entries, mut fields) = (Vec::new(), Vec::with_capacity(16));
            for _ in 0..rest.array()? {
                let _name = rest.array().and(rest.string())?;
                let count = rest.array()?;
                entries.reserve(count.min(MAX_ENTRIES));
                for _ in 0..count {
                    let id = str::from_utf8(rest.array().and(rest.string())?).ok()?.parse().ok()?;
                    fields.clear();
                    for _ in 0..rest.array()? / 2 {
                        fields.push((rest.string()?, rest.string()?));
                    }
                    entries.push(Self::parse(db, id, &fields));
                }
            }
            Some(entries)
        };
        decode(Parts(reply)).ok_or_else(not_entries)
    }
}

fn owned(fields: &[(impl AsRef<[u8]>, impl AsRef<[u8]>)]) -> Fields {
    fields.iter().map(|(name, value)| (name.as_ref().into(), value.as_ref().into())).collect()
}

/// The reply of a script that uses `page.lua`.
#[derive(Debug, Default)]
pub struct Page {
    pub has_more: bool,
    chunks: Vec<Vec<u8>>,
}

impl FromRedisValue for Page {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        let (has_more, chunks) = FromRedisValue::from_redis_value(value)?;
        Ok(Self { has_more, chunks })
    }
}

impl Page {
    /// The entries of `stream` after `after`, up to and including `last`.
    pub async fn of_range(
        redis: &Deployment,
        stream: &str,
        after: EntryId,
        last: EntryId,
    ) -> RedisResult<Self> {
        static RANGE: Script = Script::new(concat!(
            "#!lua flags=no-writes\n",
            include_str!("page.lua"),
            "local after = ARGV[1]
            return page(tonumber(ARGV[3]), function(count)
                local entries = redis.call('XRANGE', KEYS[1], '(' .. after, ARGV[2], 'COUNT', count)
                if entries[1] then after = entries[#entries][1] end
                return entries, #entries < count or after == ARGV[2]
            end)"
        ));
        redis.eval(&RANGE, &[stream.as_bytes()], (after, last, MAX_ENTRIES)).await
    }

    pub fn events(&self, db: i64) -> RedisResult<Vec<Stored>> {
        self.decode(|id, fields| Stored::parse(db, id, fields))
    }

    pub fn entries(&self) -> RedisResult<Vec<Entry>> {
        self.decode(|id, fields| Entry { id, fields: owned(fields) })
    }

    fn decode<T>(&self, build: impl Fn(EntryId, &[(&[u8], &[u8])]) -> T) -> RedisResult<Vec<T>> {
        let decode = || {
            let (mut built, mut fields) = (Vec::new(), Vec::new());
            for chunk in &self.chunks {
                let rest = &mut &chunk[..];
                for _ in 0..read_array_len(rest).ok()? {
                    read_array_len(rest).ok().filter(|parts| *parts == 2)?;
                    let id = str::from_utf8(string(rest)?).ok()?.parse().ok()?;
                    fields.clear();
                    for _ in 0..read_array_len(rest).ok()? / 2 {
                        fields.push((string(rest)?, string(rest)?));
                    }
                    built.push(build(id, &fields));
                }
            }
            Some(built)
        };
        decode().ok_or_else(not_entries)
    }
}

fn not_entries() -> RedisError {
    ParsingError::from("a page is not a list of entries").into()
}

fn string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = read_str_len(rest).ok()?;
    rest.split_off(..length as usize)
}
