//! Keeps every stream read and trimmed, whatever happens to the topology.
//!
//! Each round starts from what the servers say and makes it so, with no memory of what should have
//! happened. That one path handles start-up, failover, resharding, eviction and `FLUSHALL`.
//!
//! Reading a stream counts as a hit in the server's statistics. So while nothing happens, a round
//! asks only for the topology, and the streams are looked at once in `claim_after`.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::context::{Context, PAUSE_AFTER_ERROR};
use super::event_stream::EventStream;
use super::gauges;
use super::neglect::Neglect;
use super::registrar::View;
use super::transfer::{self, Leftovers, Transfer};
use super::upgrade::Upgrade;
use super::watchlist::{Role, Watchlist};
use crate::config;
use crate::decision::{Holder, Lane};
use crate::deployment::{Mode, Node};
use crate::event::now_ms;
use crate::metrics::{Readiness, Shares};
use crate::store::claims::Reading;
use crate::store::released::ReleasedGroups;
use crate::store::survey::StreamState;
use crate::store::upkeep::{self, Start};
use crate::store::{self, GROUP, registry, signals};
use crate::streams::{self, Listing};
use crate::throttle::Throttle;

pub const PERIOD: Duration = Duration::from_secs(1);
/// Between rounds when something is wrong, and so the delay that the sidecar adds to a failover.
const SHORT_PERIOD: Duration = Duration::from_millis(100);
/// How often every queue is looked at, in case a signal was lost.
const FULL_SURVEY_PERIOD: Duration = Duration::from_secs(300);
/// How long an event that no rule takes is kept for a rule that is about to be deployed.
const UNMATCHED_TIME: Duration = Duration::from_secs(3600);

pub struct Keeper {
    context: Arc<Context>,
    readiness: Readiness,
    /// By the number of their source.
    streams: Vec<EventStream>,
    watchlist: Watchlist,
    /// What the watchlist was built from: the view, and the source that gets replays.
    watched: Option<(Arc<View>, Option<usize>)>,
    /// The transfers under way, by what they empty.
    transfers: HashMap<String, AbortOnDropHandle<Result<()>>>,
    /// The sources whose unmatched events are still to be matched again.
    to_match: BTreeSet<usize>,
    last_heartbeat: Option<Instant>,
    last_full_survey: Instant,
    /// As last logged.
    primaries: Vec<Node>,
    upgrade: Upgrade,
    neglect: Neglect,
    shares: Shares,
    error_log: Throttle,
}

impl Keeper {
    pub fn new(context: Arc<Context>, readiness: Readiness) -> Self {
        Self {
            shares: context.metrics.shares(),
            context,
            readiness,
            streams: Vec::new(),
            watchlist: Watchlist::default(),
            watched: None,
            transfers: HashMap::new(),
            to_match: BTreeSet::new(),
            last_heartbeat: None,
            last_full_survey: Instant::now(),
            primaries: Vec::new(),
            upgrade: Upgrade::default(),
            neglect: Neglect::default(),
            error_log: Throttle::seconds(10),
        }
    }

    /// Never returns.
    pub async fn run(&mut self) {
        let context = self.context.clone();
        tokio::join!(self.keep(), listen(&context));
    }

    /// The tasks that still have to write what is left, and to hand back the rest.
    pub fn into_source_tasks(self) -> Vec<AbortOnDropHandle<()>> {
        self.streams.into_iter().map(|stream| stream.task).collect()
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
            self.readiness.report(obstacle);
            sleep(SHORT_PERIOD).await;
            timeout(period - SHORT_PERIOD, self.context.alarm.notified()).await.ok();
            let has_ended = |stream: &EventStream| stream.task.is_finished();
            assert!(!self.streams.iter().any(has_ended), "a task of an event stream panicked");
        }
    }

    /// A node that fails does not keep the others from being looked after.
    async fn round(&mut self) -> Result<()> {
        // The primaries may be well although no Sentinel answers.
        let found = self.follow_topology().await;
        if self.primaries.is_empty() {
            return found;
        }
        let context = self.context.clone();
        let is_thorough = self.last_heartbeat.is_none_or(|at| at.elapsed() >= context.claim_after);
        let mut changed = std::mem::take(&mut context.changed().keys);
        let registered = self.register(is_thorough, &mut changed).await;
        if context.registrar.view().registry.stamp.is_none() {
            return found.and(registered);
        }
        let listed = self.find_streams().await;
        let tended = self.tend_streams(is_thorough, &mut changed).await;
        let watched = self.tend_watchlist(is_thorough, &mut changed).await;
        context.changed().keys.extend(changed);
        gauges::update(&context, &self.streams, &self.watchlist, &mut self.shares);
        found.and(registered).and(listed).and(tended).and(watched)
    }

    async fn follow_topology(&mut self) -> Result<()> {
        let topology = self.context.redis.refresh().await?;
        if topology.primaries != self.primaries {
            self.primaries.clone_from(&topology.primaries);
            let names: Vec<_> = self.primaries.iter().map(Node::to_string).collect();
            tracing::info!(mode = ?topology.mode, primaries = names.join(" "), "found the primaries");
            self.context.reconnect.notify_waiters();
            self.last_heartbeat = None;
        }
        Ok(())
    }

    async fn register(&mut self, is_thorough: bool, changed: &mut HashSet<String>) -> Result<()> {
        let registrar = &self.context.registrar;
        if is_thorough {
            registrar.heartbeat().await.context(registry::KEY)?;
        }
        if changed.remove(registry::KEY) || is_thorough {
            self.last_heartbeat.take_if(|_| is_thorough);
            registrar.update().await?;
            self.last_heartbeat.get_or_insert_with(Instant::now);
        }
        Ok(())
    }

    async fn find_streams(&mut self) -> Result<()> {
        let context = &self.context;
        let (redis, view) = (&context.redis, context.registrar.view());
        let has_no_module = context.producer == config::Source::Keyspace;
        let mut listing = match redis.topology().mode {
            Mode::Cluster if has_no_module => Listing::default(),
            _ => Listing::of_primaries(redis).await,
        };
        listing.add_recorded(redis, &view.registry.streams);
        if listing.failures.is_empty() {
            self.streams.iter_mut().for_each(|stream| stream.is_current = false);
        }
        for found in listing.streams {
            if let Some(known) = self.streams.iter_mut().find(|s| s.source.name == found.name) {
                known.is_current |= found.current;
                continue;
            }
            // Its queues must be found even if the stream itself is lost.
            streams::announce(redis, &found.name).await?;
            self.streams.push(EventStream::start(context, &found.name, found.current));
            self.watched = None;
        }
        listing.failures.first().map_or(Ok(()), |failure| Err(anyhow!("{failure}")))
    }

    async fn tend_streams(
        &mut self,
        is_thorough: bool,
        changed: &mut HashSet<String>,
    ) -> Result<()> {
        let context = self.context.clone();
        // A rule that still runs on release 0.1 may be down when a cluster makes a new stream.
        let view = context.registrar.view();
        let states = self.streams.iter().filter_map(|stream| stream.state.as_ref());
        let mut old_rules: BTreeSet<_> =
            states.flat_map(|s| ReleasedGroups::of(s).0.into_keys()).collect();
        old_rules.retain(|rule| !view.registry.has_rule(rule));

        let needs_look = |stream: &&mut EventStream| {
            let source = &stream.source;
            let is_busy =
                |state: &StreamState| state.length > 0 || source.is_upgrading.load(Relaxed);
            changed.remove(&source.name)
                | (source.untrimmed_bytes.swap(0, Relaxed) > 0)
                | (is_thorough || stream.is_current != *source.is_active.borrow())
                | stream.state.as_ref().is_none_or(is_busy)
        };
        let due = self.streams.iter_mut().filter(needs_look);
        let tend = async |stream: &mut EventStream| {
            (stream.source.number, stream.tend(&context, &old_rules).await)
        };
        let mut outcome = Ok(());
        for (number, mut tended) in join_all(due.map(tend)).await {
            let source = self.streams[number].source.clone();
            if tended.is_ok() && source.is_upgrading.load(Relaxed) {
                tended = self.advance_upgrade(number).await;
            }
            if tended.is_err() {
                changed.insert(source.name.clone());
            }
            outcome = outcome.and(tended.with_context(|| source.name.clone()));
        }

        let states = self.streams.iter().filter_map(|s| Some((&*s.source.name, s.state.as_ref()?)));
        let unread = self.neglect.review(&context, &states.collect::<Vec<_>>()).await;
        self.shares.unread_groups.set(unread as u64);
        outcome
    }

    async fn advance_upgrade(&mut self, number: usize) -> Result<()> {
        let EventStream { source, state: Some(state), .. } = &self.streams[number] else {
            return Ok(());
        };
        let (source, context) = (source.clone(), self.context.clone());
        for rule in self.upgrade.advance(&context, &source.name, state).await? {
            let kind = Leftovers::Released(rule);
            let transfer = Transfer::new(context.clone(), source.clone(), &source.name, kind);
            self.start_transfer(format!("{} of rule {rule}", source.name), transfer.run());
        }
        Ok(())
    }

    async fn tend_watchlist(
        &mut self,
        is_thorough: bool,
        changed: &mut HashSet<String>,
    ) -> Result<()> {
        let context = self.context.clone();
        let (view, home) =
            (context.registrar.view(), self.streams.iter().position(|s| s.is_current));
        let before = self.watched.replace((view.clone(), home));
        let is_same = before.as_ref().is_some_and(|(v, h)| Arc::ptr_eq(v, &view) && *h == home);
        if !is_same {
            self.watchlist.rebuild(&context, &view, home);
        }
        let was_missed = std::mem::take(&mut context.changed().everything);
        if !is_same || was_missed || self.last_full_survey.elapsed() >= FULL_SURVEY_PERIOD {
            changed.extend(self.watchlist.keys().cloned());
            self.last_full_survey = Instant::now();
        }
        let has_same_rules =
            before.is_some_and(|(v, _)| v.registry.versions == view.registry.versions);
        if std::mem::take(&mut context.changed().has_new_rules) || !has_same_rules {
            self.to_match.extend(0..self.streams.len());
            changed.extend(self.streams.iter().map(|s| store::unmatched(&s.source.name)));
        }

        let mut outcome = self.watchlist.survey(&context, changed, is_thorough).await;
        if outcome.is_ok() {
            *context.registrar.emptied.lock().expect("not poisoned") =
                self.watchlist.emptied_versions();
        }
        self.reap_transfers();
        let occupied = self.watchlist.occupied();
        let occupied: Vec<_> =
            occupied.map(|(k, r, s)| (k.clone(), r.clone(), s.clone())).collect();
        let mut still_to_match = BTreeSet::new();
        for (key, role, state) in occupied {
            match role {
                Role::OwnQueue { source, rule, lane } => {
                    let attended = attend_queue(&context, (source, rule, lane), &key, &state).await;
                    outcome = outcome.and(attended.context(key));
                }
                Role::Leftovers { source, kind, .. } => {
                    let transfer =
                        Transfer::new(context.clone(), context.source(source), &key, kind);
                    self.start_transfer(key, transfer.run());
                }
                Role::Unmatched { source } => {
                    let age = state.oldest.map_or(0, |id| now_ms().saturating_sub(id.ms));
                    if is_thorough && Duration::from_millis(age) > UNMATCHED_TIME {
                        outcome = outcome.and(drop_unmatched(&context, &key).await);
                    }
                    let matching = transfer::match_again(context.clone(), context.source(source));
                    if self.to_match.contains(&source) && !self.start_transfer(key, matching) {
                        still_to_match.insert(source);
                    }
                }
                Role::OtherQueue { .. } | Role::DeadLetters(_) => {}
            }
        }
        if outcome.is_ok() {
            self.to_match = still_to_match;
        }
        outcome
    }

    /// Returns false if one of that name is still under way.
    fn start_transfer(
        &mut self,
        name: String,
        transfer: impl Future<Output = Result<()>> + Send + 'static,
    ) -> bool {
        let is_new = !self.transfers.contains_key(&name);
        self.transfers
            .entry(name)
            .or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(transfer)));
        is_new
    }

    fn reap_transfers(&mut self) {
        self.transfers.retain(|name, task| {
            let Some(ended) = task.now_or_never() else { return true };
            if let Err(error) = ended.expect("a transfer does not panic") {
                // Another sidecar has finished with the stream, and has removed it or its group.
                if !error.downcast_ref().is_some_and(store::claims::has_vanished) {
                    self.context.complain("cannot move events to their queues", name, error);
                }
                self.context.changed().has_new_rules = true;
            }
            false
        });
    }
}

/// Wakes the tasks for which one of our queues has work.
async fn attend_queue(
    context: &Context,
    (source, rule, lane): (usize, usize, Lane),
    key: &str,
    state: &StreamState,
) -> Result<()> {
    let (holder, source) = (Holder::Queue { source, rule, lane }, context.source(source));
    let Some(group) = state.group(GROUP) else {
        return Ok(upkeep::create_group(&context.redis, key, GROUP, Start::Oldest).await?);
    };
    if group.pending > 0 {
        source.with_claims.insert(holder);
    }
    if state.length > group.pending {
        match lane {
            Lane::New => source.has_queued[rule].notify_one(),
            // Only a group that was created again has unread entries here. Once they are claimed,
            // and not renewed, they are taken over like any others.
            Lane::Held => {
                _ = context.claims(holder).read(&mut Reading::default(), usize::MAX).await?
            }
        }
    }
    Ok(())
}

async fn drop_unmatched(context: &Context, stream: &str) -> Result<()> {
    let events = upkeep::trim_older(&context.redis, stream, UNMATCHED_TIME).await?;
    context.metrics.unmatched_dropped.inc_by(events);
    context.note_change(stream);
    Ok(())
}

/// Passes on the signals of all sidecars and tools.
async fn listen(context: &Context) {
    let mut listener = signals::Listener::new(&context.redis);
    loop {
        let signalled = tokio::select! {
            signalled = listener.next() => signalled,
            () = context.reconnect.notified() => {
                listener = signals::Listener::new(&context.redis);
                continue;
            }
        };
        match signalled {
            Ok(Some(keys)) => {
                keys.iter().for_each(|key| context.note_change(key));
                if keys.iter().any(|key| key == registry::KEY) {
                    context.alarm.notify_one();
                }
            }
            Ok(None) => {
                context.note_change(registry::KEY);
                context.changed().everything = true;
            }
            // The keeper finds the same fault, and reports it.
            Err(_) => sleep(PAUSE_AFTER_ERROR).await,
        }
    }
}
