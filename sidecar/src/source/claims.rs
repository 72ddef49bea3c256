//! The entries of one stream that this sidecar has read for one rule and not yet acknowledged.
//!
//! The group's list of pending entries is the truth, and nothing leaves it unless it is settled.
//! Only entries held here are renewed, so one whose reply was lost on the way falls idle, and is
//! taken over like those of a sidecar that died.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use redis::{Cmd, FromRedisValue, RedisResult, cmd};
use tokio::sync::Notify;

use super::{Context, upkeep};
use crate::deployment::{Deployment, Script};
use crate::entry::{Entry, EntryId};

/// Ids in one command: about a millisecond of the server's time.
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

    /// Returns how many of the entries are no longer in the stream.
    pub async fn renew(&self) -> RedisResult<usize> {
        let (mut last, mut removed) = (None, 0);
        while !self.ids().held.is_empty() {
            let mut ids = self.pending_after(last, self.period()).await?;
            let Some(id) = ids.last() else { break };
            last = Some(*id);
            ids.retain(|id| self.ids().held.contains(id));
            removed += self.reclaim::<()>("JUSTID", &ids).await?.1;
        }
        Ok(removed)
    }

    /// Reads held entries again, and lets go of those that are no longer ours.
    /// Also returns how many of them are no longer in the stream.
    pub async fn fetch(&self, ids: &[EntryId]) -> RedisResult<(Vec<Entry>, usize)> {
        let (entries, removed): (Vec<Entry>, _) = match self.reclaim("ENTRIES", ids).await {
            Err(error) if error.code() == Some("NOGROUP") => Default::default(),
            reply => reply?,
        };
        let held = &mut self.ids().held;
        for id in ids {
            held.remove(id);
        }
        held.extend(entries.iter().map(|entry| entry.id));
        Ok((entries, removed))
    }

    /// Claims up to `limit` entries that have been idle for `min_idle`, looking from `from` on.
    pub async fn take_over(
        &self,
        from: EntryId,
        limit: usize,
        min_idle: Duration,
    ) -> RedisResult<TakenOver> {
        let mut command = self.claim("XAUTOCLAIM", min_idle);
        command.arg(from).arg("COUNT").arg(limit.min(CHUNK)).arg("JUSTID");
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
        let mut last = None;
        loop {
            // The server's list, for it includes what a cancelled read was about to bring.
            let ids = self.pending_after(last, Duration::ZERO).await?;
            let Some(id) = ids.last() else { break };
            last = Some(*id);
            let mut release = self.claim("XCLAIM", Duration::ZERO);
            self.query::<()>(release.arg(&ids).arg("TIME").arg(1).arg("JUSTID")).await?;
        }
        upkeep::drop_consumers(&self.redis, &self.stream, &self.group, &self.consumer).await
    }

    /// A page of the entries that the server counts as ours.
    async fn pending_after(
        &self,
        last: Option<EntryId>,
        min_idle: Duration,
    ) -> RedisResult<Vec<EntryId>> {
        let from = last.map_or("-".into(), |last| format!("({last}"));
        let mut list = self.command("XPENDING");
        list.arg("IDLE").arg(min_idle.as_millis() as u64);
        list.arg(from).arg("+").arg(CHUNK).arg(&self.consumer);
        let pending: Vec<(EntryId, (), (), ())> = self.query(&list).await?;
        Ok(pending.into_iter().map(|(id, ..)| id).collect())
    }

    async fn reclaim<T: FromRedisValue>(
        &self,
        reply: &str,
        ids: &[EntryId],
    ) -> RedisResult<(T, usize)> {
        static RECLAIM: Script = Script::new(include_str!("reclaim.lua"));
        let arguments = (&self.group, &self.consumer, reply, ids);
        self.redis.eval(&RECLAIM, &[self.stream.as_bytes()], arguments).await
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
