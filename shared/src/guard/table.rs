//! A record for each key of each database, with a time at which it is due.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec;
use crate::map::{DeadlineMap, Entry};
use crate::time::UnixMillis;

/// Shards to look at for an estimate of the memory in use.
const SAMPLED_SHARDS: usize = 16;

pub(super) struct Table<T> {
    /// No map is empty.
    databases: BTreeMap<usize, DeadlineMap>,
    record: PhantomData<T>,
}

fn decode<T: DeserializeOwned>(mut entry: Entry<'_>) -> T {
    codec::take(&mut entry.value).expect("only `insert` writes records")
}

impl<T: Serialize + DeserializeOwned> Table<T> {
    pub(super) const fn new() -> Self {
        Self { databases: BTreeMap::new(), record: PhantomData }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.databases.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.databases.values().map(DeadlineMap::len).sum()
    }

    pub(super) fn footprint(&self) -> usize {
        self.databases.values().map(|map| map.footprint(SAMPLED_SHARDS)).sum()
    }

    pub(super) fn earliest(&self) -> UnixMillis {
        self.databases.values().map(DeadlineMap::earliest).min().unwrap_or(UnixMillis::NEVER)
    }

    #[inline]
    pub(super) fn get(&self, db: usize, name: &[u8]) -> Option<T> {
        self.databases.get(&db)?.get(name).map(decode)
    }

    #[inline]
    pub(super) fn contains(&self, name: &[u8]) -> bool {
        self.databases.values().any(|map| map.get(name).is_some())
    }

    /// The records of this name, in whichever databases have one.
    #[inline]
    pub(super) fn find(&self, name: &[u8]) -> impl Iterator<Item = (usize, T)> {
        self.databases.iter().filter_map(move |(db, map)| Some((*db, decode(map.get(name)?))))
    }

    pub(super) fn insert(&mut self, db: usize, name: &[u8], record: &T, due: UnixMillis) {
        let mut bytes = Vec::with_capacity(32);
        codec::append(&mut bytes, record);
        self.databases.entry(db).or_default().insert(name, &bytes, due);
    }

    pub(super) fn remove(&mut self, db: usize, name: &[u8]) -> Option<T> {
        let map = self.databases.get_mut(&db)?;
        let record = map.get(name).map(decode)?;
        map.remove(name);
        if map.is_empty() {
            self.databases.remove(&db);
        }
        Some(record)
    }

    /// Takes out up to `count` records that are due by `until`, from the database with the earliest.
    pub(super) fn pop_due(
        &mut self,
        until: UnixMillis,
        count: usize,
        mut take: impl FnMut(usize, &[u8], T),
    ) {
        if let Some((db, map)) = self.databases.iter_mut().min_by_key(|(_, map)| map.earliest()) {
            map.pop_due(until, count, &mut |entry: Entry<'_>| take(*db, entry.name, decode(entry)));
        }
        self.databases.retain(|_, map| !map.is_empty());
    }

    /// Empties one database, or all. The result is what they held, for the caller to free.
    pub(super) fn clear(&mut self, db: Option<usize>) -> Vec<DeadlineMap> {
        match db {
            Some(db) => self.databases.remove(&db).into_iter().collect(),
            None => std::mem::take(&mut self.databases).into_values().collect(),
        }
    }

    pub(super) fn swap(&mut self, a: usize, b: usize) {
        let moved = [(b, self.databases.remove(&a)), (a, self.databases.remove(&b))];
        self.databases.extend(moved.into_iter().filter_map(|(db, map)| Some((db, map?))));
    }
}
