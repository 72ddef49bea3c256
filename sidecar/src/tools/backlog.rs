//! What waits in the event streams, summed over all primaries.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::{join_all, try_join, try_join_all};
use redis::{RedisResult, Value, cmd};
use serde::Serialize;

use crate::dead;
use crate::deployment::Deployment;
use crate::entry::EntryId;
use crate::event::now_ms;
use crate::rule::{GROUP_PREFIX, Rule};
use crate::streams::{self, EventStream};

/// A sidecar with work to do is heard from every few seconds.
pub const SILENCE: Duration = Duration::from_secs(30);
/// A call has ten seconds by default, so an event that is older than this is being retried or queued.
const BEHIND: Duration = Duration::from_secs(60);

#[derive(Debug, Default, Serialize)]
pub struct Backlog {
    /// Events that have not been trimmed.
    pub length: u64,
    /// Those of them in streams that have no group.
    pub unclaimed: u64,
    pub groups: BTreeMap<String, Group>,
    /// What could not be read, and so is not counted.
    pub errors: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Group {
    /// `None` for another application's group.
    pub rule: Option<String>,
    pub unread: u64,
    pub pending: u64,
    /// The age of the oldest event that has been read and not acknowledged.
    pub oldest_pending_ms: u64,
    pub dead_letters: u64,
    /// Events wait in some stream, and no consumer has been heard from lately.
    pub abandoned: bool,
    /// The streams that have this group. None, for a rule that has never run.
    pub streams: Vec<String>,
    /// Since the liveliest consumer was heard from.
    #[serde(skip)]
    pub idle: Option<Duration>,
}

impl Group {
    pub fn waiting(&self) -> u64 {
        self.unread + self.pending
    }

    /// By how much, if by more than a healthy consumer would be.
    pub fn behind(&self) -> Option<Duration> {
        Some(Duration::from_millis(self.oldest_pending_ms)).filter(|age| *age > BEHIND)
    }
}

impl Backlog {
    /// Covers `rules` even if they have no groups.
    pub async fn read(redis: &Deployment, rules: &[Rule]) -> Self {
        let mut backlog = Self::default();
        let listing = streams::list(redis).await;
        for (node, error) in listing.failures {
            backlog.errors.push(format!("{node}: {error}"));
        }
        for stream in listing.streams {
            if let Err(error) = backlog.add(redis, &stream).await {
                backlog.errors.push(format!("{}: {error}", stream.name));
            }
        }
        for rule in rules {
            backlog.group(rule.group());
        }
        let counts = backlog.groups.values_mut().map(async |group| {
            if let Some(rule) = &group.rule {
                let stream = dead::stream(rule);
                group.dead_letters = length(redis, &stream).await.context(stream)?;
            }
            anyhow::Ok(())
        });
        let failures = join_all(counts).await.into_iter().filter_map(Result::err);
        backlog.errors.extend(failures.map(|e| format!("{e:#}")));
        backlog
    }

    /// For a command that must not act on a part of the picture.
    pub fn complete(self) -> anyhow::Result<Self> {
        anyhow::ensure!(self.errors.is_empty(), "{}", self.errors.join("; "));
        Ok(self)
    }

    async fn add(&mut self, redis: &Deployment, stream: &EventStream) -> RedisResult<()> {
        let state = streams::state(redis, &stream.name).await?;
        let state = state.unwrap_or_default();
        self.length += state.length;
        if state.groups.is_empty() {
            self.unclaimed += state.length;
        }
        let details = state.groups.iter().map(|group| {
            let idle = streams::idle(redis, &stream.name, &group.name);
            try_join(idle, oldest_pending_ms(redis, &stream.name, &group.name))
        });
        for (part, (idle, oldest)) in state.groups.iter().zip(try_join_all(details).await?) {
            let group = self.group(part.name.clone());
            group.oldest_pending_ms = group.oldest_pending_ms.max(oldest);
            group.unread += part.unread;
            group.pending += part.pending;
            group.abandoned |= part.backlog() > 0 && idle.is_none_or(|idle| idle > SILENCE);
            group.streams.push(stream.name.clone());
            group.idle = group.idle.into_iter().chain(idle).min();
        }
        Ok(())
    }

    fn group(&mut self, name: String) -> &mut Group {
        self.groups.entry(name).or_insert_with_key(|name| Group {
            rule: name.strip_prefix(GROUP_PREFIX).map(str::to_owned),
            ..Group::default()
        })
    }
}

async fn oldest_pending_ms(redis: &Deployment, stream: &str, group: &str) -> RedisResult<u64> {
    let summary = cmd("XPENDING").arg((stream, group)).clone();
    let (_count, oldest, _newest, _consumers): (Value, Option<EntryId>, Value, Value) =
        redis.query(stream.as_bytes(), &summary).await?;
    Ok(oldest.map_or(0, |id| now_ms().saturating_sub(id.ms)))
}

pub async fn length(redis: &Deployment, stream: &str) -> RedisResult<u64> {
    redis.query(stream.as_bytes(), cmd("XLEN").arg(stream)).await
}
