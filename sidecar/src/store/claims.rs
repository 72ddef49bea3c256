//! One consumer's dealings with one group of one stream.
//!
//! The group's list of pending entries is the truth, and nothing leaves it unless it is settled.
//! A sidecar renews only the entries that it knows of. So one whose reply was lost on the way
//! falls idle, and is taken over like those of a sidecar that died.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use redis::{Cmd, FromRedisValue, RedisError, RedisResult, cmd};

use super::page::{MAX_ENTRIES, Page, Stored};
use super::upkeep;
use crate::deployment::{Deployment, Script};
use crate::entry::EntryId;

/// Ids in one command, which is about a millisecond of the server's time.
pub const CHUNK: usize = 500;

/// The size of the entries at which a page ends.
const PAGE_BYTES: usize = 1 << 20;
/// `XREADGROUP` takes a count, and no size. The count aims at replies of this size.
const REPLY_BYTES: usize = 256 << 10;
/// The most entries in one reply. Twice this is the most that can be on the way when values
/// suddenly grow. A script could stop at a size, but it doubles the server's work for each event.
const MAX_COUNT: usize = 32;

/// What one stream's reader keeps from page to page.
pub struct Reading {
    /// The count for the next read. It starts low, and grows while entries are small.
    count: usize,
    /// The last read was full, and its entries were small.
    is_in_backlog: bool,
}

impl Default for Reading {
    fn default() -> Self {
        Self { count: 4, is_in_backlog: false }
    }
}

#[derive(Clone)]
pub struct Claims {
    pub redis: Deployment,
    pub stream: String,
    pub group: String,
    pub consumer: String,
    /// Whether no other group reads the stream, so that an acknowledged entry is deleted at once.
    pub deletes: bool,
}

pub struct Pending {
    pub id: EntryId,
    pub is_ours: bool,
    pub idle: Duration,
}

/// Whether an error means that the stream, or its group, is no longer there.
pub fn has_vanished(error: &RedisError) -> bool {
    matches!(error.code(), Some("NOGROUP" | "UNBLOCKED"))
}

impl Claims {
    /// Claims entries that nobody has read, without waiting for any: up to `limit` of them, and
    /// about [`PAGE_BYTES`]. Also returns whether there may be more.
    pub async fn read(
        &self,
        reading: &mut Reading,
        limit: usize,
    ) -> RedisResult<(Vec<Stored>, bool)> {
        let Reading { count: size, is_in_backlog } = reading;
        let read = async |connection: usize, count: usize| {
            let mut read = cmd("XREADGROUP");
            read.arg(("GROUP", &self.group, &self.consumer, "COUNT", count));
            read.arg(("STREAMS", &self.stream, ">"));
            let redis = self.redis.packed(connection);
            let reply: Vec<u8> = redis.query(self.stream.as_bytes(), &read).await?;
            RedisResult::Ok((count, Stored::all_in_read(redis.db(), &reply)?, reply.len()))
        };
        let (mut page, mut bytes, mut has_more) = (Vec::<Stored>::new(), 0, true);
        let (mut reads, mut left) = (FuturesOrdered::new(), limit.min(MAX_ENTRIES));
        let mut connection = 0;
        loop {
            // With two connections the server works on one reply while we parse another. Two
            // replies on one connection would come and be parsed together.
            let depth = if *is_in_backlog { 2 } else { 1 };
            while reads.len() < depth && has_more && left > 0 && bytes < PAGE_BYTES {
                connection = (connection + 1) % depth;
                reads.push_back(read(connection, left.min(*size)));
                left -= left.min(*size);
            }
            let (count, entries, read_bytes) = match reads.next().await {
                None => {
                    page.sort_by_key(|stored| stored.id);
                    return Ok((page, has_more));
                }
                Some(Ok(read)) => read,
                Some(Err(error)) if page.is_empty() && reads.is_empty() => return Err(error),
                // What has been claimed is delivered, and the next page meets the error again.
                Some(Err(_)) => {
                    (left, *is_in_backlog) = (0, false);
                    continue;
                }
            };
            (bytes, has_more) = (bytes + read_bytes, entries.len() == count);
            if !entries.is_empty() {
                let fit = entries.len() * REPLY_BYTES / read_bytes;
                *size = fit.clamp(1, MAX_COUNT.min(*size + entries.len()));
            }
            *is_in_backlog = has_more && *size == MAX_COUNT;
            page.extend(entries);
        }
    }

    /// The command that claims up to `count` entries, and waits up to `block` for the first.
    pub fn blocking_read(&self, count: usize, block: Duration) -> Cmd {
        let mut command = cmd("XREADGROUP");
        command.arg(("GROUP", &self.group, &self.consumer, "COUNT", count));
        command.arg(("BLOCK", block.as_millis() as u64, "STREAMS", &self.stream, ">"));
        command
    }

    /// The next [`CHUNK`] of any consumer's entries that have been idle for `min_idle`.
    pub async fn pending(
        &self,
        after: Option<EntryId>,
        min_idle: Duration,
    ) -> RedisResult<Vec<Pending>> {
        let from = after.map_or("-".into(), |id| format!("({id}"));
        let mut list = self.command("XPENDING");
        list.arg(("IDLE", min_idle.as_millis() as u64, from, "+", CHUNK));
        let pending: Vec<(EntryId, Vec<u8>, u64, ())> = self.query(&list).await?;
        let describe = |(id, consumer, idle, ()): (_, Vec<u8>, _, _)| Pending {
            id,
            is_ours: consumer == self.consumer.as_bytes(),
            idle: Duration::from_millis(idle),
        };
        Ok(pending.into_iter().map(describe).collect())
    }

    /// Takes over a page of those `ids` that are still idle. This and the next two also return how
    /// many of the entries were pending, but no longer in the stream.
    pub async fn take_over(&self, ids: &[EntryId], idle: Duration) -> RedisResult<(Page, usize)> {
        self.claim("take", idle, ids).await
    }

    /// Reads again those of `ids` that are still ours.
    pub async fn fetch(&self, ids: &[EntryId]) -> RedisResult<(Page, usize)> {
        self.claim("fetch", Duration::ZERO, ids).await
    }

    pub async fn renew(&self, ids: &[EntryId]) -> RedisResult<usize> {
        Ok(self.claim("renew", Duration::ZERO, ids).await?.1)
    }

    async fn claim(
        &self,
        task: &str,
        idle: Duration,
        ids: &[EntryId],
    ) -> RedisResult<(Page, usize)> {
        static CLAIM: Script = Script::new(concat!(
            "#!lua flags=allow-oom\n",
            include_str!("page.lua"),
            include_str!("claims.lua")
        ));
        if ids.is_empty() {
            return Ok(Default::default());
        }
        let arguments = (&self.group, &self.consumer, task, idle.as_millis() as u64, ids);
        self.redis.eval(&CLAIM, &[self.stream.as_bytes()], arguments).await
    }

    /// It may be repeated.
    pub async fn acknowledge(&self, ids: &[EntryId]) -> RedisResult<()> {
        static DELETE: Script = Script::new(concat!(
            "#!lua flags=allow-oom\n",
            include_str!("trim_before.lua"),
            include_str!("delete.lua"),
            "delete(KEYS[1], table.remove(ARGV, 1), ARGV)"
        ));
        let mut ids = ids.to_vec();
        ids.sort_unstable();
        for ids in ids.chunks(CHUNK) {
            if self.deletes {
                let keys = [self.stream.as_bytes()];
                self.redis.eval::<()>(&DELETE, &keys, (&self.group, ids)).await?;
            } else {
                self.query::<()>(self.command("XACK").arg(ids)).await?;
            }
        }
        Ok(())
    }

    /// Leaves the group, with what is unfinished marked idle so that others take it at once.
    pub async fn hand_back(&self) -> RedisResult<()> {
        let mut after = None;
        loop {
            // The server's list, since it includes what a cancelled read was about to bring.
            let pending = self.pending(after, Duration::ZERO).await?;
            let Some(last) = pending.last() else { break };
            after = Some(last.id);
            let ours: Vec<_> = pending.iter().filter(|p| p.is_ours).map(|p| p.id).collect();
            if !ours.is_empty() {
                let mut release = self.command("XCLAIM");
                self.query::<()>(release.arg((&self.consumer, 0, ours, "TIME", 1, "JUSTID")))
                    .await?;
            }
        }
        upkeep::drop_consumers(&self.redis, &self.stream, &self.group, &self.consumer).await
    }

    fn command(&self, name: &str) -> Cmd {
        let mut command = cmd(name);
        command.arg(&self.stream).arg(&self.group);
        command
    }

    async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        self.redis.query(self.stream.as_bytes(), command).await
    }
}
