//! Delivery: when each of a rule's events is tried, and tried again.
//!
//! One [`Dispatcher`] a rule owns two queues. *Fresh* events have never been tried; there are only
//! enough to keep the handler busy, and the rest stay in Redis. *Retries* are entry ids with a due
//! time; their events are fetched again when it comes. So an event that keeps failing costs a few
//! bytes and holds no place that a fresh one needs, and retries get half the concurrency at most.

mod breaker;
mod call;
mod inbox;
mod job;
mod pace;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use self::breaker::{Admission, Breaker, Lane};
use self::call::{Call, Caller, Evidence, Report};
use self::inbox::Arrival;
pub use self::inbox::Inbox;
pub use self::job::Job;
use self::pace::Pace;
use crate::action::Performer;
use crate::deployment::Deployment;
use crate::metrics::RuleMetrics;
use crate::rule::Rule;

/// Keeps a batch's body under the 1 MB that many servers accept by default.
const MAX_BATCH_BYTES: usize = 512 << 10;

pub struct Dispatcher {
    inbox: Arc<Inbox>,
    arrivals: UnboundedReceiver<Arrival>,
    caller: Arc<Caller>,
    fresh: VecDeque<Job>,
    /// By due time, then by a serial number.
    retries: BTreeMap<(Instant, u64), Call>,
    serial: u64,
    running: JoinSet<(Flight, Report)>,
    running_retries: usize,
    /// The lane that goes first if both can.
    turn: Lane,
    breaker: Breaker,
    pace: Pace,
}

/// What the dispatcher must undo when a call ends.
struct Flight {
    lane: Lane,
    is_probe: bool,
    bytes: usize,
}

impl Dispatcher {
    pub fn new(rule: Rule, performer: Performer, redis: Deployment, metrics: RuleMetrics) -> Self {
        let now = Instant::now();
        let pace = Pace::new(rule.limits.spacing, now);
        let (inbox, arrivals) = Inbox::new(rule, metrics);
        Self {
            caller: Arc::new(Caller::new(inbox.clone(), performer, redis)),
            inbox,
            arrivals,
            fresh: VecDeque::new(),
            retries: BTreeMap::new(),
            serial: 0,
            running: JoinSet::new(),
            running_retries: 0,
            turn: Lane::Fresh,
            breaker: Breaker::new(now),
            pace,
        }
    }

    pub fn inbox(&self) -> Arc<Inbox> {
        self.inbox.clone()
    }

    /// Runs until `stop`, then gives the calls under way `patience` to finish.
    pub async fn run(mut self, stop: CancellationToken, patience: Duration) {
        let mut stopped = std::pin::pin!(stop.cancelled());
        loop {
            let wake_at = self.launch(Instant::now());
            tokio::select! {
                biased;
                () = &mut stopped => break,
                Some(ended) = self.running.join_next() => self.land(ended),
                Some(arrival) = self.arrivals.recv() => self.accept(arrival),
                () = async { sleep_until(wake_at.expect("guarded")).await }, if wake_at.is_some() => {}
            }
            while let Some(ended) = self.running.try_join_next() {
                self.land(ended);
            }
            while let Ok(arrival) = self.arrivals.try_recv() {
                self.accept(arrival);
            }
        }
        let finish = async { while self.running.join_next().await.is_some() {} };
        if timeout(patience, finish).await.is_err() {
            let (rule, calls) = (&self.inbox.rule.name, self.running.len());
            tracing::warn!(rule, calls, "abandoning calls that outlasted shutdown_timeout");
            self.running.shutdown().await;
        }
    }

    fn accept(&mut self, arrival: Arrival) {
        match arrival {
            Arrival::Fresh(mut jobs) => {
                if self.breaker.is_down() {
                    jobs.iter_mut().for_each(Job::shelve);
                }
                self.fresh.extend(jobs);
            }
            Arrival::TakenOver(mut jobs) => {
                while !jobs.is_empty() {
                    let batch =
                        jobs.split_off(jobs.len().saturating_sub(self.inbox.rule.limits.batch));
                    self.schedule(Instant::now(), Call::new(batch));
                }
            }
        }
    }

    fn schedule(&mut self, due: Instant, call: Call) {
        self.inbox.update(|load| load.retrying += call.jobs.len());
        self.serial += 1;
        self.retries.insert((due, self.serial), call);
    }

    /// Starts every call that may start. Returns when time alone will allow another.
    fn launch(&mut self, now: Instant) -> Option<Instant> {
        while self.running.len() < self.inbox.rule.limits.concurrency {
            let lanes = [self.turn, self.turn.other()].into_iter();
            let openings = lanes.filter_map(|lane| Some((lane, self.opening(lane, now)?)));
            let (lane, (at, grounds)) = openings.min_by_key(|(_, (at, _))| *at)?;
            let at = at.max(self.pace.next_call());
            if at > now {
                return Some(at);
            }
            self.start(lane, grounds, now);
        }
        None
    }

    /// When, and on what grounds, the next call of a lane may start.
    fn opening(&self, lane: Lane, now: Instant) -> Option<(Instant, Grounds)> {
        let limits = &self.inbox.rule.limits;
        let (due, give_up_at) = match lane {
            Lane::Fresh => (now, self.fresh.front()?.give_up_at(limits)),
            Lane::Retry if self.running_retries * 2 >= limits.concurrency => return None,
            Lane::Retry => {
                let ((due, _), call) = self.retries.first_key_value()?;
                (now.max(*due), call.jobs[0].give_up_at(limits))
            }
        };
        Some(match self.breaker.admission(lane) {
            Admission::Open => (due, Grounds::Normal),
            Admission::ProbeAt(at) if at.max(now) < give_up_at => (due.max(at), Grounds::Probe),
            Admission::ProbeAt(_) | Admission::Shut => (due.max(give_up_at), Grounds::LastChance),
        })
    }

    fn start(&mut self, lane: Lane, grounds: Grounds, now: Instant) {
        let (call, bytes) = match lane {
            Lane::Fresh => self.take_fresh(grounds, now),
            Lane::Retry => {
                let (_, call) = self.retries.pop_first().expect("the lane has an opening");
                self.inbox.update(|load| load.retrying -= call.jobs.len());
                self.running_retries += 1;
                (call, 0)
            }
        };
        let is_probe = grounds == Grounds::Probe;
        if is_probe {
            self.breaker.probe_started();
        }
        self.turn = lane.other();
        self.pace.call_started(now);
        let (caller, flight) = (self.caller.clone(), Flight { lane, is_probe, bytes });
        self.running.spawn(async move { (flight, caller.attempt(call).await) });
    }

    fn take_fresh(&mut self, grounds: Grounds, now: Instant) -> (Call, usize) {
        let (mut jobs, mut bytes) = (Vec::with_capacity(1), 0);
        while jobs.len() < self.inbox.rule.limits.batch && bytes < MAX_BATCH_BYTES {
            // A run of events that always fail looks like a dead handler. The newest is past it.
            let next = match grounds {
                Grounds::Probe => self.fresh.pop_back(),
                Grounds::Normal | Grounds::LastChance => self.fresh.pop_front(),
            };
            let Some(mut job) = next else { break };
            if grounds != Grounds::LastChance {
                job.restart_clock(now);
            }
            bytes += job.size;
            jobs.push(job);
        }
        self.inbox.update(|load| load.fresh -= jobs.len());
        (Call::new(jobs), bytes)
    }

    fn land(&mut self, ended: Result<(Flight, Report), JoinError>) {
        let (flight, report) = ended.expect("a call does not panic");
        self.running_retries -= usize::from(flight.lane == Lane::Retry);
        for (due, call) in report.retries {
            self.schedule(due, call);
        }
        let was_down = self.breaker.is_down();
        if flight.is_probe {
            self.breaker.probe_ended();
        }
        match report.evidence {
            Evidence::Up => self.breaker.succeeded(),
            Evidence::Down { for_at_least } => {
                self.breaker.failed(flight.lane, for_at_least, Instant::now());
            }
            Evidence::Nothing => {}
        }
        let (rule, is_down) = (&self.inbox.rule.name, self.breaker.is_down());
        if is_down && !was_down {
            tracing::warn!(rule, "the handler seems down; probing it");
            // Their claims lapse from now on, so that a sidecar with a live handler takes them.
            self.fresh.iter_mut().for_each(Job::shelve);
        } else if was_down && !is_down {
            tracing::info!(rule, "the handler is back");
        }
        self.inbox.update(|load| {
            load.bytes -= flight.bytes;
            load.probing = is_down;
        });
    }
}

/// On what grounds a call gets past the breaker.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Grounds {
    Normal,
    Probe,
    /// Its `retry_for` is over, and no event becomes a dead letter without one more try.
    LastChance,
}
