//! Keeps every stream read and trimmed, whatever happens to the topology.
//!
//! Each round starts from what the servers say and makes it so, with no memory of what should have
//! happened. That one path handles start-up, failover, resharding, eviction and `FLUSHALL`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use futures_util::future::join_all;
use redis::cmd;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::neglect::Neglect;
use super::{Context, Feed, report_gap, upkeep};
use crate::config::Source;
use crate::dead;
use crate::deployment::Node;
use crate::metrics::Part;
use crate::rule::GROUP_PREFIX;
use crate::streams::{self, StreamState};
use crate::throttle::Throttle;

const PERIOD: Duration = Duration::from_secs(1);
/// Between rounds when something is wrong, and so the delay that the sidecar adds to a failover.
const SHORT_PERIOD: Duration = Duration::from_millis(100);

pub struct Keeper {
    context: Arc<Context>,
    /// By stream and rule. One that is no longer needed stays, at rest.
    feeds: HashMap<(String, usize), Arc<Feed>>,
    tasks: JoinSet<()>,
    /// As last logged.
    primaries: Vec<Node>,
    /// The groups of rules, ours or not, on any event stream in the last round.
    rule_groups: BTreeSet<String>,
    neglect: Neglect,
    error_log: Throttle,
}

/// A stream to look after.
struct Charge {
    name: String,
    /// The rule whose replays it holds. An event stream is for all rules.
    replays_of: Option<usize>,
    /// Whether it is read even while it is empty or missing.
    written_to: bool,
}

impl Keeper {
    pub fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            feeds: HashMap::new(),
            tasks: JoinSet::new(),
            primaries: Vec::new(),
            rule_groups: BTreeSet::new(),
            neglect: Neglect::default(),
            error_log: Throttle::seconds(10),
        }
    }

    /// Returns once it has been stopped and every feed has handed back its claims.
    pub async fn run(mut self) {
        let context = self.context.clone();
        context.stopping.run_until_cancelled(self.keep()).await;
        self.tasks.join_all().await;
    }

    async fn keep(&mut self) {
        loop {
            let obstacle = self.round().await.err().map(|error| format!("{error:#}"));
            if let Some(cause) = &obstacle
                && let Some(times) = self.error_log.admit()
            {
                tracing::warn!(cause, times, "not ready");
            }
            let period = if obstacle.is_some() { 2 * SHORT_PERIOD } else { PERIOD };
            self.context.metrics.report(Part::Streams, obstacle);
            sleep(SHORT_PERIOD).await;
            timeout(period - SHORT_PERIOD, self.context.alarm.notified()).await.ok();
            if let Some(ended) = self.tasks.try_join_next() {
                ended.expect("a feed does not panic");
            }
        }
    }

    /// A node that fails does not keep the others from being looked after.
    async fn round(&mut self) -> Result<()> {
        // The primaries may be well although no Sentinel answers.
        let found = self.follow_topology().await;
        if self.primaries.is_empty() {
            return found;
        }
        let (charges, mut outcome) = self.charges().await;
        if outcome.is_ok() {
            let names: BTreeSet<_> = charges.iter().map(|charge| &charge.name).collect();
            let unlisted = self.feeds.iter().filter(|((name, _), _)| !names.contains(name));
            unlisted.for_each(|(_, feed)| feed.set_active(false));
        }
        let prepared = join_all(charges.iter().map(|charge| self.prepare(charge))).await;
        let mut tended = Vec::new();
        for (charge, state) in charges.iter().zip(prepared) {
            match state.with_context(|| charge.name.clone()) {
                Ok(state) => {
                    self.connect(charge, charge.written_to || state.length > 0);
                    tended.push((charge, state));
                }
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        if outcome.is_ok() {
            outcome = self.measure(&tended).await;
        }
        found.and(outcome).and(self.trim(&tended).await)
    }

    async fn follow_topology(&mut self) -> Result<()> {
        let topology = self.context.redis.refresh().await?;
        if topology.primaries != self.primaries {
            self.primaries.clone_from(&topology.primaries);
            let names: Vec<_> = self.primaries.iter().map(Node::to_string).collect();
            tracing::info!(mode = ?topology.mode, primaries = names.join(" "), "found the primaries");
        }
        Ok(())
    }

    async fn charges(&self) -> (Vec<Charge>, Result<()>) {
        let Context { redis, inboxes, source, .. } = &*self.context;
        let listing = match source {
            Source::Stream => streams::list(redis).await,
            Source::Keyspace => streams::Listing::default(),
        };
        let events = listing.streams.into_iter().map(|stream| Charge {
            name: stream.name,
            replays_of: None,
            written_to: stream.current,
        });
        let replays = inboxes.iter().enumerate().map(|(rule, inbox)| Charge {
            name: dead::replay_stream(&inbox.rule.name),
            replays_of: Some(rule),
            written_to: false,
        });
        let failure = listing.failures.first();
        let outcome = failure.map_or(Ok(()), |(node, error)| Err(anyhow!("{node}: {error}")));
        (events.chain(replays).collect(), outcome)
    }

    fn rules_of(&self, charge: &Charge) -> std::ops::Range<usize> {
        charge.replays_of.map_or(0..self.context.inboxes.len(), |rule| rule..rule + 1)
    }

    /// Gives the stream our groups, if it needs them. Returns it as it was found.
    async fn prepare(&self, charge: &Charge) -> Result<StreamState> {
        let (redis, stream) = (&self.context.redis, &charge.name);
        let state = streams::state(redis, stream).await?.unwrap_or_default();
        if state.length == 0 && !charge.written_to {
            return Ok(state);
        }
        for rule in self.rules_of(charge) {
            let inbox = &self.context.inboxes[rule];
            let group = inbox.rule.group();
            let is_known = self.feeds.contains_key(&(stream.clone(), rule));
            if state.groups.iter().all(|found| found.name != group) {
                upkeep::create_group(redis, stream, &group).await?;
                if is_known {
                    let cause = "the group had to be created again: its stream was evicted, \
                        deleted or not persisted";
                    report_gap(inbox, stream, cause);
                }
            } else if !is_known {
                upkeep::drop_consumers(redis, stream, &group, "").await?;
            }
        }
        Ok(state)
    }

    fn connect(&mut self, charge: &Charge, active: bool) {
        for rule in self.rules_of(charge) {
            let key = (charge.name.clone(), rule);
            if active && !self.feeds.contains_key(&key) {
                let inbox = self.context.inboxes[rule].clone();
                let feed = Feed::new(self.context.clone(), inbox, &charge.name);
                self.tasks.spawn(feed.clone().serve());
                self.feeds.insert(key.clone(), feed);
            }
            if let Some(feed) = self.feeds.get(&key) {
                feed.set_active(active);
            }
        }
    }

    async fn measure(&self, tended: &[(&Charge, StreamState)]) -> Result<()> {
        let rules = self.context.inboxes.iter().enumerate().map(|(rule, inbox)| async move {
            let group = inbox.rule.group();
            let states = tended.iter().filter(|(charge, _)| self.rules_of(charge).contains(&rule));
            let backlogs = states.map(|(_, state)| {
                let found = state.groups.iter().find(|found| found.name == group);
                found.map_or(state.length, streams::Group::backlog)
            });
            inbox.metrics.backlog.set(backlogs.sum::<u64>() as i64);
            let key = dead::stream(&inbox.rule.name);
            let letters = self.context.redis.query(key.as_bytes(), cmd("XLEN").arg(&key)).await;
            inbox.metrics.dead_letters.set(letters.context(key)?);
            Ok(())
        });
        join_all(rules).await.into_iter().collect()
    }

    /// A cluster makes new streams. Another sidecar's rule, which may be down, must get its group
    /// on one before anything is trimmed from it, so the groups of each stream are required of all.
    async fn trim(&mut self, tended: &[(&Charge, StreamState)]) -> Result<()> {
        let events = tended.iter().filter(|(charge, _)| charge.replays_of.is_none());
        let events: Vec<_> = events.map(|(charge, state)| (&*charge.name, state)).collect();
        let names = events.iter().flat_map(|(_, state)| &state.groups).map(|group| &group.name);
        let found: BTreeSet<_> =
            names.filter(|name| name.starts_with(GROUP_PREFIX)).cloned().collect();
        // A stream that is being migrated can be missing from one listing.
        let mut required = std::mem::replace(&mut self.rule_groups, found);
        required.extend(self.rule_groups.iter().cloned());
        required.extend(self.context.inboxes.iter().map(|inbox| inbox.rule.group()));
        self.neglect.review(&self.context, &events, &required).await;

        let (redis, required) = (&self.context.redis, &Vec::from_iter(&required));
        let trims =
            tended.iter().filter(|(_, state)| state.length > 0).map(|(charge, _)| async move {
                let required = if charge.replays_of.is_none() { &required[..] } else { &[] };
                let trimmed = upkeep::trim(redis, &charge.name, required).await;
                trimmed.with_context(|| format!("cannot trim {}", charge.name))
            });
        join_all(trims).await.into_iter().collect()
    }
}
