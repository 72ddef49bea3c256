//! All that tells a hash, a set and a sorted set apart, outside their own commands.

use std::ffi::CStr;

use ebbtide_core::collection::{Collection, Values};
use ebbtide_core::event::KeyType;
use ebbtide_core::sorted::decode_score;

use crate::host::datatype::DataType;
use crate::host::{Class, Key, Word};

pub struct Flavor {
    pub datatype: DataType<Collection>,
    pub key_type: KeyType,
    pub values: Values,
    /// What comes before a counted list of members.
    pub keyword: Word,
    pub class: Class,
    pub notices: Notices,
    /// The commands that effects are replicated as.
    pub add_command: &'static CStr,
    pub expire_command: &'static CStr,
}

/// The names of keyspace notifications.
pub struct Notices {
    pub added: &'static CStr,
    pub removed: &'static CStr,
    pub deadline_set: &'static CStr,
    pub persisted: &'static CStr,
    pub expired: &'static CStr,
}

pub static HASH: Flavor = Flavor {
    datatype: DataType::new(),
    key_type: KeyType::Hash,
    values: Values::Bytes,
    keyword: Word::new("FIELDS"),
    class: Class::HASH,
    notices: Notices {
        added: c"hset",
        removed: c"hdel",
        deadline_set: c"hexpire",
        persisted: c"hpersist",
        expired: c"hexpired",
    },
    add_command: c"EBB.HSETEX",
    expire_command: c"EBB.HPEXPIREAT",
};

pub static SET: Flavor = Flavor {
    datatype: DataType::new(),
    key_type: KeyType::Set,
    values: Values::None,
    keyword: Word::new("MEMBERS"),
    class: Class::SET,
    notices: Notices {
        added: c"sadd",
        removed: c"srem",
        deadline_set: c"sexpire",
        persisted: c"spersist",
        expired: c"sexpired",
    },
    add_command: c"EBB.SADDEX",
    expire_command: c"EBB.SPEXPIREAT",
};

pub static ZSET: Flavor = Flavor {
    datatype: DataType::new(),
    key_type: KeyType::Zset,
    values: Values::Scores,
    keyword: Word::new("MEMBERS"),
    class: Class::ZSET,
    notices: Notices {
        added: c"zadd",
        removed: c"zrem",
        deadline_set: c"zexpire",
        persisted: c"zpersist",
        expired: c"zexpired",
    },
    add_command: c"EBB.ZADDEX",
    expire_command: c"EBB.ZPEXPIREAT",
};

pub static ALL: [&Flavor; 3] = [&HASH, &SET, &ZSET];

impl Flavor {
    pub fn of(key: &Key) -> Option<&'static Self> {
        ALL.into_iter().find(|flavor| key.value(&flavor.datatype).is_some())
    }

    /// Arguments for each member, in a command that adds some.
    pub fn width(&self) -> usize {
        if self.values == Values::None { 1 } else { 2 }
    }

    /// Lends a stored value as users see it. A set's members have none.
    #[inline]
    pub fn show<R>(&self, value: &[u8], with: impl FnOnce(Option<&[u8]>) -> R) -> R {
        match self.values {
            Values::Bytes => with(Some(value)),
            Values::None => with(None),
            Values::Scores => with(Some(score_text(decode_score(value)).as_bytes())),
        }
    }
}

/// The shortest text that reads back as `score`, with an exponent where Redis has one.
fn score_text(score: f64) -> String {
    match score.abs() {
        0.0 | 1e-6..1e19 | f64::INFINITY => score.to_string(),
        1.0.. => format!("{score:e}").replace('e', "e+"),
        _ => format!("{score:e}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_are_short_and_exact() {
        let scores = [15.0, -0.1, 1e300, 1.5e-9, f64::NEG_INFINITY];
        assert_eq!(scores.map(score_text), ["15", "-0.1", "1e+300", "1.5e-9", "-inf"]);
    }
}
