//! Stream entries as Redis replies with them.

use std::fmt;
use std::io::Write;
use std::str::FromStr;

use redis::{FromRedisValue, ParsingError, RedisWrite, ToRedisArgs, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId {
    /// When the entry was written, in Unix ms.
    pub ms: u64,
    pub sequence: u64,
}

impl EntryId {
    pub const MAX: Self = Self { ms: u64::MAX, sequence: u64::MAX };
}

impl FromStr for EntryId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (ms, sequence) = text.split_once('-')?;
            Some(Self { ms: ms.parse().ok()?, sequence: sequence.parse().ok()? })
        };
        parse().ok_or_else(|| format!("{text:?} is not an entry id such as 1700000000000-0"))
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.ms, self.sequence)
    }
}

impl ToRedisArgs for EntryId {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, out: &mut W) {
        let [mut ms, mut sequence] = [itoa::Buffer::new(); 2];
        let mut arg = out.writer_for_next_arg();
        for part in [ms.format(self.ms), "-", sequence.format(self.sequence)] {
            arg.write_all(part.as_bytes()).expect("it writes to memory");
        }
    }
}

impl FromRedisValue for EntryId {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        Ok(String::from_redis_value(value)?.parse::<Self>()?)
    }
}

/// An entry's names and values, in order.
pub type Fields = Vec<(Vec<u8>, Vec<u8>)>;

/// One element of the reply to `XRANGE` or `XREAD`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: EntryId,
    pub fields: Fields,
}

impl FromRedisValue for Entry {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        let [id, fields] = pair(value)?;
        let mut items = fields.into_sequence().unwrap_or_default().into_iter();
        let mut fields = Vec::with_capacity(items.len() / 2);
        while let (Some(Value::BulkString(name)), Some(Value::BulkString(value))) =
            (items.next(), items.next())
        {
            fields.push((name, value));
        }
        let id = EntryId::from_redis_value(id)?;
        Ok(Self { id, fields })
    }
}

/// The reply to `XREAD` or `XREADGROUP` on one stream. It is empty after a timeout.
#[derive(Debug, Default)]
pub struct Read(pub Vec<Entry>);

impl FromRedisValue for Read {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        let Some(stream) = value.into_sequence().unwrap_or_default().pop() else {
            return Ok(Self::default());
        };
        let [_name, entries] = pair(stream)?;
        Vec::from_redis_value(entries).map(Self)
    }
}

fn pair(value: Value) -> Result<[Value; 2], ParsingError> {
    let items = value.into_sequence().unwrap_or_default();
    items.try_into().map_err(|_| "expected a pair".into())
}
