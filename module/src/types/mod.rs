//! Ebbtide's types of value.

mod cached;
mod flavor;
mod members;
mod storage;
pub mod waiters;

use ebbtide_core::cache::CacheEntry;
use ebbtide_core::collection::Collection;
use ebbtide_core::event::KeyType;

pub use self::cached::{Cached, Fetched};
pub use self::flavor::{Flavor, HASH, SET, ZSET};
pub use self::members::Members;
pub use self::storage::register;
use crate::host::Key;
use crate::host::command::Refusal;
use crate::host::datatype::DataType;

pub static CACHE: DataType<CacheEntry> = DataType::new();

pub fn wrong_type() -> Refusal {
    "WRONGTYPE Operation against a key holding the wrong kind of value".into()
}

/// Whatever a key holds.
pub enum Value<'a> {
    Members(&'static Flavor, &'a Collection),
    Cache(&'a CacheEntry),
    /// One of the server's types, or another module's.
    Foreign(&'a mut Key),
    /// A foreign value that has gone already.
    Unreadable(KeyType),
}

impl<'a> Value<'a> {
    #[inline]
    pub fn of(key: &'a mut Key) -> Self {
        if key.native_type() != KeyType::Other
            || key.value(&CACHE).is_none() && Flavor::of(key).is_none()
        {
            return Self::Foreign(key);
        }
        let members = Flavor::of(key)
            .and_then(|flavor| Some(Self::Members(flavor, key.value(&flavor.datatype)?)));
        members.or(key.value(&CACHE).map(Self::Cache)).expect("it is one of the two")
    }

    pub fn key_type(&self) -> KeyType {
        match self {
            Self::Members(flavor, _) => flavor.key_type,
            Self::Cache(_) => KeyType::Cache,
            Self::Foreign(key) => key.native_type(),
            Self::Unreadable(key_type) => *key_type,
        }
    }

    pub fn is_own(&self) -> bool {
        matches!(self, Self::Members(..) | Self::Cache(_))
    }
}
