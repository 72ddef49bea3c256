//! Writers that make entries at a steady rate, and later read, refresh, overwrite or cancel some.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ebbtide_tests::{Binary, Cmd, now_ms};
use rand::prelude::*;
use redis::Value;

use crate::kind::{Expiry, Kind, slot_of};
use crate::ledger::{Ack, Change, Entry, Receipt, Span, Verb, Version};
use crate::plan::Plan;
use crate::router::{Outcome, Router};

const WRITERS: u64 = 2;
const TICK: Duration = Duration::from_millis(10);
const RETRY_MS: i64 = 50;
/// After a stall a writer catches up on no more than this.
const CATCH_UP_MS: i64 = 200;
/// From shorter than any fault to longer than most.
const TTL_MS: std::ops::Range<i64> = 50..3000;
const LEFT_ALONE: f64 = 0.6;
/// What becomes of the other entries, in percent.
const CHANGES: [(Verb, u32); 5] = [
    (Verb::Read, 25),
    (Verb::Refresh, 30),
    (Verb::Overwrite, 15),
    (Verb::Delete, 25),
    (Verb::Persist, 5),
];

pub struct Workload {
    progress: Arc<Progress>,
    writers: Vec<JoinHandle<BTreeMap<u64, Entry>>>,
}

#[derive(Default)]
struct Progress {
    stopped: AtomicBool,
    expiries: AtomicU64,
}

impl Workload {
    pub fn start(plan: Plan, nodes: Vec<SocketAddr>) -> Self {
        Self::start_with(plan, nodes, &Kind::mix(Binary::chosen()))
    }

    /// Writes only the kinds in `mix`, each with its share.
    pub fn start_with(plan: Plan, nodes: Vec<SocketAddr>, mix: &[(Kind, u32)]) -> Self {
        let progress = Arc::<Progress>::default();
        let start = |first_number| {
            let writer = Writer {
                mix: mix.to_vec(),
                rng: plan.rng(first_number),
                router: Router::new(nodes.clone()),
                progress: progress.clone(),
                next_number: first_number,
                entries: BTreeMap::new(),
                agenda: BTreeSet::new(),
            };
            thread::spawn(move || writer.run(plan.rate() / WRITERS))
        };
        let writers = (0..WRITERS).map(start).collect();
        Self { progress, writers }
    }

    /// At least this many expiries must be delivered.
    pub fn expiries(&self) -> u64 {
        let failed = self.writers.iter().any(JoinHandle::is_finished);
        assert!(!failed, "a writer has failed");
        self.progress.expiries.load(Relaxed)
    }

    pub fn finish(mut self) -> BTreeMap<u64, Entry> {
        self.progress.stopped.store(true, Relaxed);
        let writers = self.writers.drain(..);
        writers.flat_map(|writer| writer.join().unwrap()).collect()
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.progress.stopped.store(true, Relaxed);
        for writer in self.writers.drain(..) {
            writer.join().ok();
        }
    }
}

struct Writer {
    mix: Vec<(Kind, u32)>,
    rng: SmallRng,
    router: Router,
    progress: Arc<Progress>,
    next_number: u64,
    entries: BTreeMap<u64, Entry>,
    /// When to change which entry.
    agenda: BTreeSet<(i64, u64)>,
}

enum Step {
    Write(Kind, Expiry),
    Change(Verb, Option<Version>),
}

impl Writer {
    fn run(mut self, rate: u64) -> BTreeMap<u64, Entry> {
        let mut last_tick = now_ms();
        while !self.progress.stopped.load(Relaxed) {
            thread::sleep(TICK);
            let now = now_ms();
            let writes = rate * (now - last_tick).clamp(0, CATCH_UP_MS) as u64 / 1000;
            last_tick = now;
            let later = self.agenda.split_off(&(now + 1, 0));
            let due = std::mem::replace(&mut self.agenda, later).into_iter();
            let mut steps: Vec<_> = due.map(|(_, n)| self.plan_change(n, now)).collect();
            steps.extend((0..writes).map(|_| self.plan_write(now)));

            let command =
                |(number, step): &(u64, Step)| (slot_of(*number), self.command(*number, step));
            let commands: Vec<_> = steps.iter().map(command).collect();
            for ((number, step), outcome) in steps.into_iter().zip(self.router.run(&commands)) {
                match (step, outcome) {
                    (Step::Write(..), Outcome::Refused) => {}
                    (Step::Write(kind, expiry), Outcome::Sent(receipt, _)) => {
                        self.note_write(number, kind, expiry, receipt);
                    }
                    (Step::Change(..), Outcome::Refused) => {
                        self.agenda.insert((now + RETRY_MS, number));
                    }
                    (Step::Change(verb, second), Outcome::Sent(receipt, reply)) => {
                        self.note_change(number, verb, second, receipt, reply);
                    }
                }
            }
        }
        self.entries
    }

    fn plan_write(&mut self, now: i64) -> (u64, Step) {
        let kind = pick(&self.mix, &mut self.rng);
        let ttl = self.rng.random_range(TTL_MS);
        let expiry = match self.rng.random_range(0..4) {
            0 if kind.takes_ttl() => {
                Expiry::After { ttl, jitter_percent: if kind.takes_jitter() { 10 } else { 0 } }
            }
            // Deadlines that coincide make small storms.
            1 => Expiry::At((now + ttl) / 500 * 500 + 500),
            _ => Expiry::At(now + ttl),
        };
        self.next_number += WRITERS;
        (self.next_number, Step::Write(kind, expiry))
    }

    fn plan_change(&mut self, number: u64, now: i64) -> (u64, Step) {
        let entry = &self.entries[&number];
        let verb = match pick(&CHANGES, &mut self.rng) {
            Verb::Overwrite if !entry.kind.can_be_overwritten() => Verb::Refresh,
            verb => verb,
        };
        let deadline = now.max(*entry.first.deadline.end()) + self.rng.random_range(300..1500);
        let value = match verb {
            Verb::Refresh => Some(entry.first.value),
            Verb::Overwrite => Some(entry.first.value + 1),
            _ => None,
        };
        let second = value.map(|value| Version { deadline: deadline..=deadline, value });
        (number, Step::Change(verb, second))
    }

    fn command(&self, number: u64, step: &Step) -> Cmd {
        match step {
            Step::Write(kind, expiry) => kind.write(number, first_value(number), *expiry),
            Step::Change(verb, second) => {
                let kind = self.entries[&number].kind;
                kind.change(number, *verb, second.as_ref())
            }
        }
    }

    fn note_write(&mut self, number: u64, kind: Kind, expiry: Expiry, written: Receipt) {
        let deadline = match expiry {
            Expiry::At(deadline) => as_set(kind, deadline, written),
            Expiry::After { ttl, jitter_percent } => {
                written.sent + ttl * (100 - jitter_percent) / 100..=written.answered + ttl
            }
        };
        let due = *deadline.start();
        if written.ack == Ack::Replicated && written.answered < due {
            if self.rng.random_bool(LEFT_ALONE) {
                self.progress.expiries.fetch_add(1, Relaxed);
            } else {
                // Half of the changes race the deadline.
                let at = if self.rng.random() {
                    self.rng.random_range(written.answered..due)
                } else {
                    due + self.rng.random_range(-20..5)
                };
                self.agenda.insert((at, number));
            }
        }
        let first = Version { deadline, value: first_value(number) };
        let entry = Entry { number, kind, first, written, change: None };
        self.entries.insert(number, entry);
    }

    fn note_change(
        &mut self,
        number: u64,
        verb: Verb,
        second: Option<Version>,
        receipt: Receipt,
        reply: Option<Value>,
    ) {
        let entry = self.entries.get_mut(&number).unwrap();
        let found = reply.filter(|_| verb != Verb::Overwrite);
        let second = second.map(|Version { deadline, value }| Version {
            deadline: as_set(entry.kind, *deadline.start(), receipt),
            value,
        });
        let lasts = |second: &Version| {
            receipt.ack == Ack::Replicated && receipt.answered < *second.deadline.start()
        };
        if verb == Verb::Read || second.as_ref().is_some_and(lasts) {
            self.progress.expiries.fetch_add(1, Relaxed);
        }
        entry.change =
            Some(Change { verb, receipt, found: found.as_ref().map(is_positive), second });
    }
}

/// A key that is given a deadline in the past is deleted without ever holding it, so the deadline
/// in its event is the moment of the command.
fn as_set(kind: Kind, deadline: i64, receipt: Receipt) -> Span {
    if kind.is_member() { deadline..=deadline } else { deadline..=deadline.max(receipt.answered) }
}

fn first_value(number: u64) -> u64 {
    10 * number
}

fn pick<T: Copy>(shares: &[(T, u32)], rng: &mut SmallRng) -> T {
    shares.choose_weighted(rng, |share| share.1).unwrap().0
}

fn is_positive(reply: &Value) -> bool {
    match reply {
        Value::Int(number) => *number > 0,
        Value::Array(one) => is_positive(&one[0]),
        other => panic!("expected a number, and got {other:?}"),
    }
}
