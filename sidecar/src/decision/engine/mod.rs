//! One sidecar's state in one database: which events it has, and what to do with each next.
//!
//! The caller feeds in what it has read and how its calls and writes ended. It takes out the calls
//! to make, and the entries to acknowledge or set aside. [`Engine::take_wakes`] says which of those
//! may have changed.

mod calls;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use smallvec::SmallVec;

pub use self::calls::{Call, Item, Outcome};
use super::ledger::{Debt, Destination, Holder, JobId, Lane, Ledger, Place, State};
use super::registry::Version;
use super::routes::Routes;
use super::schedule::{Schedule, Ticket};
use crate::entry::EntryId;
use crate::event::Event;
use crate::rule::Limits;

/// How long direct calls may keep their entry in the event stream, and so hold back trimming.
const DIRECT_TIME: Duration = Duration::from_secs(1);
/// Setting events aside costs the server a copy for each rule. So large events that many rules
/// take get more time for their direct calls: a second for this many bytes of copies.
const COPY_BYTES_PER_SECOND: f64 = 8e6;
const MAX_EXTRA_TIME: Duration = Duration::from_secs(30);

/// A rule that this sidecar runs.
pub struct LocalRule {
    pub version: Version,
    pub limits: Limits,
    /// Whether its action acknowledges the entry itself, in one step with its work. It then needs
    /// an entry that no other rule shares.
    pub acknowledges: bool,
}

/// An entry that this sidecar has just claimed.
pub struct Arrival {
    pub id: EntryId,
    pub event: Event,
    /// The time since the entry was written.
    pub age: Duration,
}

/// A part of the caller that may have something new to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wake {
    /// [`Engine::start_call`] for this rule.
    Calls(usize),
    /// [`Engine::take_finished`] or [`Engine::take_moves`] for this stream.
    Writes(Holder),
    /// Some rule or ledger has room again.
    Room,
}

struct Job {
    rule: usize,
    place: Place,
    /// Dropped while a queued job waits for long.
    event: Option<Arc<Event>>,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    /// Its rule acknowledges, so it cannot start until it has an entry of its own.
    Unscheduled(Ticket),
    Fresh,
    Running,
    Failed,
    /// It finished while its entry was being moved, so its copy must be acknowledged.
    Finished,
}

struct RuleState {
    rule: LocalRule,
    schedule: Schedule,
    /// The sources whose new lane has more than was last read. Direct events would overtake those.
    behind: BTreeSet<usize>,
}

impl RuleState {
    fn takes_directly(&self) -> bool {
        self.behind.is_empty() && !self.schedule.is_down() && self.schedule.room() > 0
    }
}

/// What became of one read of an event stream.
#[derive(Debug, Default)]
pub struct Routed {
    /// The rules that took events directly.
    pub direct: BTreeSet<usize>,
    /// The extra time that those events were given, for their size.
    pub extra_time: Duration,
}

pub struct Engine {
    rules: Vec<RuleState>,
    jobs: AHashMap<JobId, Job>,
    last_job: u64,
    ledgers: BTreeMap<Holder, Ledger>,
    wakes: BTreeSet<Wake>,
    is_leaving: bool,
}

impl Engine {
    pub fn new(rules: Vec<LocalRule>, seed: u64, now: Instant) -> Self {
        let state = |(rule, n): (LocalRule, u64)| RuleState {
            schedule: Schedule::new(rule.limits, seed.wrapping_add(n), now),
            rule,
            behind: BTreeSet::new(),
        };
        Self {
            rules: rules.into_iter().zip(0..).map(state).collect(),
            jobs: AHashMap::default(),
            last_job: 0,
            ledgers: BTreeMap::new(),
            wakes: BTreeSet::new(),
            is_leaving: false,
        }
    }

    pub fn take_wakes(&mut self) -> impl Iterator<Item = Wake> {
        std::iter::from_fn(|| self.wakes.pop_first())
    }

    pub fn schedule(&self, rule: usize) -> &Schedule {
        &self.rules[rule].schedule
    }

    pub fn holds(&self, place: Place) -> bool {
        self.ledgers.get(&place.holder).is_some_and(|ledger| ledger.contains(place.id))
    }

    pub fn holds_any(&self, holder: Holder) -> bool {
        self.ledgers.get(&holder).is_some_and(|ledger| !ledger.is_empty())
    }

    /// Whether reading an event stream must wait for the writes to it.
    pub fn is_full(&self, source: usize) -> bool {
        self.ledgers.get(&Holder::Events { source }).is_some_and(Ledger::is_full)
    }

    /// Routes entries of an event stream. `routes` must have been confirmed after they were read.
    /// `is_served` says whether a rule gets an entry in some other way.
    pub fn accept_events(
        &mut self,
        source: usize,
        arrivals: Vec<Arrival>,
        routes: &Routes,
        is_served: impl Fn(&str, EntryId) -> bool,
        now: Instant,
    ) -> Routed {
        let holder = Holder::Events { source };
        let (mut routed, mut direct_bytes) = (Routed::default(), 0);
        let mut debts = Vec::with_capacity(arrivals.len());
        for Arrival { id, event, age } in arrivals {
            let place = Place { holder, id };
            if self.holds(place) {
                continue;
            }
            let mut takers = routes.takers(&event);
            let mut copies = Vec::from_iter(takers.is_empty().then_some(Destination::Unmatched));
            takers.retain(|taker| !is_served(&taker.version.rule, id));
            let (size, event, mut jobs) = (event.size(), Arc::new(event), SmallVec::new());
            for taker in &takers {
                // A rule that had room for the first event of a read takes all of that read.
                let is_direct = |rule: &usize| {
                    routed.direct.contains(rule) || self.rules[*rule].takes_directly()
                };
                let Some(rule) = taker.local.filter(is_direct) else {
                    copies.push(Destination::New(taker.version.clone()));
                    continue;
                };
                routed.direct.insert(rule);
                direct_bytes += size;
                let ticket = self.add_job(rule, place, Some(event.clone()), size, age, now);
                jobs.push(ticket.job);
                if self.rules[rule].rule.acknowledges && takers.len() > 1 {
                    self.job(ticket.job).stage = Stage::Unscheduled(ticket);
                } else {
                    self.rules[rule].schedule.add_fresh(ticket);
                }
            }
            debts.push((id, size, Debt { event, jobs, copies, due: now }));
        }

        let extra_time = Duration::from_secs_f64(direct_bytes as f64 / COPY_BYTES_PER_SECOND);
        routed.extra_time = extra_time.min(MAX_EXTRA_TIME);
        for (id, size, mut debt) in debts {
            let is_unscheduled = |job| matches!(self.jobs[job].stage, Stage::Unscheduled(_));
            let must_move = !debt.copies.is_empty() || debt.jobs.iter().any(is_unscheduled);
            debt.due += routed.extra_time + if must_move { Duration::ZERO } else { DIRECT_TIME };
            self.ledger(holder).insert(id, State::Open(debt), size);
            self.review(Place { holder, id }, now);
        }
        self.wakes.extend(routed.direct.iter().copied().map(Wake::Calls));
        routed
    }

    /// Takes entries that were read from a rule's new lane. `has_more` if others wait there.
    pub fn accept_queued(
        &mut self,
        source: usize,
        rule: usize,
        arrivals: Vec<Arrival>,
        has_more: bool,
        now: Instant,
    ) {
        let holder = Holder::Queue { source, rule, lane: Lane::New };
        let keeps_events = !self.schedule(rule).is_down();
        for ticket in self.add_queued(holder, rule, arrivals, keeps_events, now) {
            self.rules[rule].schedule.add_fresh(ticket);
        }
        match has_more {
            true => self.rules[rule].behind.insert(source),
            false => self.rules[rule].behind.remove(&source),
        };
    }

    /// Takes entries of a rule's queue that another sidecar had claimed and left.
    pub fn accept_inherited(
        &mut self,
        (source, rule, lane): (usize, usize, Lane),
        arrivals: Vec<Arrival>,
        now: Instant,
    ) {
        let holder = Holder::Queue { source, rule, lane };
        let tickets = self.add_queued(holder, rule, arrivals, false, now);
        self.rules[rule].schedule.add_inherited(tickets, now);
    }

    fn add_queued(
        &mut self,
        holder: Holder,
        rule: usize,
        arrivals: Vec<Arrival>,
        keeps_events: bool,
        now: Instant,
    ) -> Vec<Ticket> {
        self.wakes.insert(Wake::Calls(rule));
        let add = |Arrival { id, event, age }| {
            let place = Place { holder, id };
            (!self.holds(place)).then(|| {
                self.ledger(holder).insert(id, State::Queued, 0);
                let size = event.size();
                self.add_job(rule, place, keeps_events.then(|| event.into()), size, age, now)
            })
        };
        arrivals.into_iter().filter_map(add).collect()
    }

    fn add_job(
        &mut self,
        rule: usize,
        place: Place,
        event: Option<Arc<Event>>,
        size: usize,
        age: Duration,
        now: Instant,
    ) -> Ticket {
        self.last_job += 1;
        let job = JobId(self.last_job);
        self.jobs.insert(job, Job { rule, place, event, stage: Stage::Fresh });
        Ticket { job, size, picked_up: now, age }
    }

    fn finish_entry(&mut self, place: Place) {
        let ledger = self.ledger(place.holder);
        ledger.finish(place.id);
        if ledger.finished.len() == 1 {
            self.wakes.insert(Wake::Writes(place.holder));
        }
    }

    /// Finishes an entry of an event stream that owes nothing, or has it set aside at once if
    /// waiting for its direct calls can spare no copy.
    fn review(&mut self, place: Place, now: Instant) {
        let Some(ledger) = self.ledgers.get_mut(&place.holder) else { return };
        let Some(State::Open(debt)) = ledger.state(place.id) else { return };
        if debt.jobs.is_empty() && debt.copies.is_empty() {
            return self.finish_entry(place);
        }
        let may_finish = |job| matches!(self.jobs[job].stage, Stage::Fresh | Stage::Running);
        if !debt.jobs.iter().any(may_finish) {
            debt.due = debt.due.min(now);
        }
        let due = debt.due;
        if ledger.note_due(due) {
            self.wakes.insert(Wake::Writes(place.holder));
        }
    }

    fn job(&mut self, id: JobId) -> &mut Job {
        self.jobs.get_mut(&id).expect("the job exists")
    }

    fn ledger(&mut self, holder: Holder) -> &mut Ledger {
        self.ledgers.entry(holder).or_default()
    }
}

impl Job {
    fn drop_queued_event(&mut self) {
        if matches!(self.place.holder, Holder::Queue { .. }) {
            self.event = None;
        }
    }
}
