//! The entries of one stream that this sidecar has read for one rule and not yet acknowledged.
//!
//! The group's list of pending entries is the truth, and nothing leaves it unless it is settled.
//! Only entries held here are renewed, so one whose reply was lost on the way falls idle, and is
//! taken over like those of a sidecar that died.

use std::{
    collections::HashSet,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use redis::{Cmd, FromRedisValue, RedisResult, cmd};
use tokio::sync::Notify;

use super::{Context, upkeep};
use crate::{
    deployment::Deployment,
    entry::{Entry, EntryId},
};

/// Ids in one command: well under a millisecond of the server's time.
const CHUNK: usize = 500;
/// Reading pauses while this many acknowledgements have not reached the server.
const MAX_UNSENT: usize = 20_000;

pub(super) struct Claims {
    pub stream: String,
    pub group: String,
    pub consumer: String,
    redis: Deployment,
    claim_after: Duration,
    ids: Mutex<Ids>,
    settled: Notify,
}

#[derive(Default)]
struct Ids {
    held: HashSet<EntryId>,
    /// Settled, in order, and still to be sent.
    unsent: Vec<EntryId>,
}

pub(super) struct TakenOver {
    pub ids: Vec<EntryId>,
    /// Pending entries that are no longer in the stream.
    pub removed: usize,
    pub next: Option<EntryId>,
}

impl Claims {
    pub fn new(context: &Context, stream: &str, group: String) -> Self {
        Self {
            stream: stream.to_owned(),
            group,
            consumer: context.consumer.clone(),
            redis: context.redis.clone(),
            claim_after: context.claim_after,
            ids: Mutex::default(),
            settled: Notify::new(),
        }
    }

    /// Between renewals. An entry is renewed within two of these, which leaves three to spare.
    pub fn period(&self) -> Duration {
        self.claim_after / 5
    }

    pub fn hold(&self, ids: impl IntoIterator<Item = EntryId>) {
        self.ids().held.extend(ids);
    }

    pub fn settle(&self, ids: impl IntoIterator<Item = EntryId>) {
        let unsent = &mut self.ids().unsent;
        let was_empty = unsent.is_empty();
        unsent.extend(ids);
        if was_empty && !unsent.is_empty() {
            self.settled.notify_one();
        }
    }

    /// Waits until there is something to flush.
    pub async fn settled(&self) {
        while self.ids().unsent.is_empty() {
            self.settled.notified().await;
        }
    }

    pub fn is_behind(&self) -> bool {
        self.ids().unsent.len() >= MAX_UNSENT
    }

    /// Acknowledges what has been settled so far. It may be cancelled, and called again.
    pub async fn flush(&self) -> RedisResult<()> {
        let unsent = self.ids().unsent.clone();
        for chunk in unsent.chunks(CHUNK) {
            self.query::<()>(self.command("XACK").arg(chunk)).await?;
            let Ids { held, unsent } = &mut *self.ids();
            for id in unsent.drain(..chunk.len()) {
                held.remove(&id);
            }
        }
        Ok(())
    }

    pub async fn renew(&self) -> RedisResult<()> {
        let held: Vec<_> = self.ids().held.iter().copied().collect();
        for chunk in held.chunks(CHUNK) {
            self.query::<()>(self.claim("XCLAIM", self.period()).arg(chunk).arg("JUSTID"))
                .await?;
        }
        Ok(())
    }

    /// Reads held entries again, and lets go of those that are no longer pending.
    pub async fn fetch(&self, ids: &[EntryId]) -> RedisResult<Vec<Entry>> {
        let entries: Vec<Entry> = match self
            .query(self.claim("XCLAIM", Duration::ZERO).arg(ids))
            .await
        {
            Err(error) if error.code() == Some("NOGROUP") => Vec::new(),
            reply => reply?,
        };
        let held = &mut self.ids().held;
        for id in ids {
            held.remove(id);
        }
        held.extend(entries.iter().map(|entry| entry.id));
        Ok(entries)
    }

    pub async fn is_stored(&self, id: EntryId) -> RedisResult<bool> {
        let found: Vec<()> = self
            .query(cmd("XRANGE").arg(&self.stream).arg(id).arg(id))
            .await?;
        Ok(!found.is_empty())
    }

    /// Claims up to `limit` entries that have been idle too long, looking from `from` on.
    pub async fn take_over(&self, from: EntryId, limit: usize) -> RedisResult<TakenOver> {
        let mut command = self.claim("XAUTOCLAIM", self.claim_after);
        command
            .arg(from)
            .arg("COUNT")
            .arg(limit.min(CHUNK))
            .arg("JUSTID");
        let (next, mut ids, removed): (EntryId, Vec<EntryId>, Vec<EntryId>) =
            self.query(&command).await?;
        let held = &mut self.ids().held;
        ids.retain(|id| held.insert(*id));
        Ok(TakenOver {
            ids,
            removed: removed.len(),
            next: (next != EntryId::default()).then_some(next),
        })
    }

    /// Leaves the group, with what is unfinished marked idle so that others take it at once.
    pub async fn hand_back(&self) -> RedisResult<()> {
        self.flush().await?;
        let mut from = "-".to_owned();
        loop {
            // The server's list, for it includes what a cancelled read was about to bring.
            let mut list = self.command("XPENDING");
            list.arg(&from).arg("+").arg(CHUNK).arg(&self.consumer);
            let pending: Vec<(EntryId, (), (), ())> = self.query(&list).await?;
            let ids: Vec<_> = pending.iter().map(|(id, ..)| *id).collect();
            let Some(last) = ids.last() else { break };
            from = format!("({last}");
            let mut release = self.claim("XCLAIM", Duration::ZERO);
            self.query::<()>(release.arg(&ids).arg("TIME").arg(1).arg("JUSTID"))
                .await?;
        }
        upkeep::drop_consumers(&self.redis, &self.stream, &self.group, &self.consumer).await
    }

    fn ids(&self) -> MutexGuard<'_, Ids> {
        self.ids.lock().expect("not poisoned")
    }

    fn command(&self, name: &str) -> Cmd {
        let mut command = cmd(name);
        command.arg(&self.stream).arg(&self.group);
        command
    }

    fn claim(&self, name: &str, min_idle: Duration) -> Cmd {
        let mut command = self.command(name);
        command.arg(&self.consumer).arg(min_idle.as_millis() as u64);
        command
    }

    async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        self.redis.query(self.stream.as_bytes(), command).await
    }
}
