//! How the server saves, loads, copies, measures and frees each type.

use std::ffi::CStr;

use ebbtide_core::cache::CacheEntry;
use ebbtide_core::codec::{self, Damaged};
use ebbtide_core::collection::Collection;
use ebbtide_core::event::KeyType;
use ebbtide_core::map::Entry;
use ebbtide_core::time::UnixMillis;
use ebbtide_core::value::Value;

use super::collection_type::ALL;
use super::{CACHE, rebuild};
use crate::host::datatype::{self, Appendix, Stored};
use crate::host::io::{Defrag, Digest, Io};
use crate::host::{Ctx, OwnedStr, Str, panic};
use crate::{compat, lazyfree, ownership};

/// Pieces of a collection to look at for each sample that `MEMORY USAGE` asks for.
const PIECES_PER_SAMPLE: usize = 8;

/// The names under which snapshots store the types: those of [`ALL`], and then the cache entry.
const NAMES: [&CStr; 4] = [c"ebb--hash", c"ebb---set", c"ebb--zset", c"ebb-cache"];

/// `A` is what the module adds to snapshots.
pub fn register<A: Appendix>(ctx: &Ctx) -> Result<(), String> {
    datatype::register_with_appendix::<CollectionAt<0>, A>(ctx, NAMES[0], &ALL[0].datatype)?;
    datatype::register::<CollectionAt<1>>(ctx, NAMES[1], &ALL[1].datatype)?;
    datatype::register::<CollectionAt<2>>(ctx, NAMES[2], &ALL[2].datatype)?;
    datatype::register::<Cache>(ctx, NAMES[3], &CACHE)
}

/// `None` for another module's type.
pub fn named(name: &[u8]) -> Option<KeyType> {
    let index = NAMES.iter().position(|own| own.to_bytes() == name)?;
    Some(ALL.get(index).map_or(KeyType::Cache, |kind| kind.key_type))
}

/// The collection whose type is at this index of [`ALL`].
struct CollectionAt<const INDEX: usize>;

impl<const INDEX: usize> Stored for CollectionAt<INDEX> {
    type Value = Collection;

    fn load(io: &Io<'_>) -> Result<Collection, Damaged> {
        compat::hear_keys();
        codec::load_collection(ALL[INDEX].values, || io.load())
    }

    fn save(io: &Io<'_>, collection: &Collection) {
        codec::save_members(collection, |chunk| io.save(chunk));
        panic::if_asked("save", io.key_name().map_or(b"", Str::bytes));
        io.save(&[]);
        ownership::note_serialized(collection);
    }

    fn rewrite(io: &Io<'_>, key: &Str, collection: &Collection) {
        let kind = ALL[INDEX];
        rebuild::add_commands(kind, key, collection, |args| io.emit(kind.add_command, args));
    }

    fn digest(digest: &mut Digest, collection: &Collection) {
        collection.members().for_each_live(UnixMillis::ZERO, |Entry { name, value, deadline }| {
            // The length keeps a name from running into its value.
            digest.add_item(&[&name.len().to_le_bytes(), name, value, &deadline.0.to_le_bytes()]);
        });
    }

    fn copy(collection: &Collection) -> Collection {
        collection.clone()
    }

    fn footprint(collection: &Collection, samples: usize) -> usize {
        collection.footprint(samples.saturating_mul(PIECES_PER_SAMPLE))
    }

    fn defragment(defrag: &mut Defrag, collection: &mut Collection) -> bool {
        let mut cursor = defrag.cursor();
        loop {
            cursor = collection.relocate(cursor, defrag);
            if cursor == 0 || defrag.suspend(cursor) {
                return cursor != 0;
            }
        }
    }

    fn view(collection: &Collection) -> Value<'_> {
        Value::Members(ALL[INDEX].key_type, collection)
    }

    fn effort(collection: &Collection) -> usize {
        lazyfree::effort_of(collection.footprint(2))
    }

    fn free(collection: Box<Collection>) {
        lazyfree::free(collection, |collection| Self::effort(collection));
    }
}

struct Cache;

impl Stored for Cache {
    type Value = CacheEntry;

    fn load(io: &Io<'_>) -> Result<CacheEntry, Damaged> {
        compat::hear_keys();
        CacheEntry::load_stored(|| io.load())
    }

    fn save(io: &Io<'_>, entry: &CacheEntry) {
        io.save(&entry.save_state());
        io.save(entry.value().unwrap_or_default());
        ownership::note_serialized(entry);
    }

    /// With no TTL, since the server adds the key's own.
    fn rewrite(io: &Io<'_>, key: &Str, entry: &CacheEntry) {
        let args = [key.bytes(), b"0", &entry.save_state(), entry.value().unwrap_or_default()];
        io.emit(c"EBB.APPLY", &args.map(OwnedStr::new));
    }

    fn digest(digest: &mut Digest, entry: &CacheEntry) {
        let token = entry.token().map_or(0, |token| token.0).to_le_bytes();
        let (fresh_until, value) = (entry.fresh_until().0.to_le_bytes(), entry.value());
        digest.add_item(&[
            &token,
            &fresh_until,
            &[value.is_some().into()],
            value.unwrap_or_default(),
        ]);
    }

    fn copy(entry: &CacheEntry) -> CacheEntry {
        entry.duplicate()
    }

    fn footprint(entry: &CacheEntry, _samples: usize) -> usize {
        entry.footprint()
    }

    fn defragment(defrag: &mut Defrag, entry: &mut CacheEntry) -> bool {
        entry.relocate(defrag);
        false
    }

    fn view(entry: &CacheEntry) -> Value<'_> {
        Value::Cache(entry)
    }

    fn effort(entry: &CacheEntry) -> usize {
        lazyfree::effort_of(entry.footprint())
    }

    fn free(entry: Box<CacheEntry>) {
        lazyfree::free(entry, |entry| Self::effort(entry));
    }
}
