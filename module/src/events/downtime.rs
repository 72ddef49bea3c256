//! Events for keys that fall due while the server is down.
//!
//! A primary that loads a snapshot drops overdue keys without telling modules. So the snapshot ends
//! with the events that each recorded key would make at its deadline, and those of the keys that
//! were dropped are written after loading. Replicas and append-only files keep overdue keys, which
//! then expire in the ordinary way.

use ebbtide_core::codec::{self, CHUNK_BYTES, Chunker, Damaged};
use ebbtide_core::event::Record;
use ebbtide_core::time::UnixMillis;

use super::{DEFERRED, Fate, Subject, defer};
use crate::host::datatype::Appendix;
use crate::host::io::Io;
use crate::host::scan::Cursor;
use crate::host::{Access, Flags, OwnedStr, clock, server};
use crate::settings;
use crate::types::Value;

/// A batch is written in one step, so it is about a slice's worth.
const BATCH_BYTES: usize = 8 * 1024;

pub struct Downtime;

impl Appendix for Downtime {
    fn save(io: &Io<'_>) {
        let mut saved = false;
        let mut save = |chunk: &[u8]| {
            io.save(chunk);
            saved = true;
        };
        DEFERRED.borrow().iter().for_each(|batch| save(batch));
        let mut chunks = Chunker::new(CHUNK_BYTES, save);
        let ctx = server::detached();
        for db in (0..).take_while(|db| settings::records_any() && ctx.select(*db)) {
            let mut cursor = Cursor::new();
            while cursor.step(ctx, &mut |name, key| {
                let subject = Subject { db, key: name.bytes() };
                if let Some(deadline) =
                    settings::is_recorded(subject.key).then(|| key.deadline().finite()).flatten()
                {
                    let value = Value::of(key);
                    let fate = Fate::Expired(deadline).of_value(&value, deadline);
                    subject.key_removed(value, fate, deadline, &mut |record| chunks.push(&record));
                }
            }) {}
        }
        chunks.finish();
        if saved {
            io.save(&[]);
        }
    }

    fn load(io: &Io<'_>) -> Result<(), Damaged> {
        let ctx = server::detached();
        let is_primary = !ctx.flags().contains(Flags::REPLICA);
        let now = UnixMillis(clock::wall_us() / 1000);
        let mut batches = Chunker::new(BATCH_BYTES, |batch| defer(batch.into()));
        io.load_chunks(|mut chunk| {
            while !chunk.is_empty() {
                let record: Record<'_> = codec::take(&mut chunk)?;
                // Nothing expires during loading, so a key that is absent now was dropped.
                let dropped = is_primary
                    && record.deadline.is_none_or(|deadline| deadline.is_due(now))
                    && ctx.select(record.db)
                    && !ctx.open(&OwnedStr::new(record.key), Access::Inspect).exists();
                if dropped {
                    batches.push(&record);
                }
            }
            Ok(())
        })?;
        batches.finish();
        Ok(())
    }
}
