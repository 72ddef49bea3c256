//! Two sidecars and their webhook's handler, and what is done to them while the servers suffer too.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, UNIX_EPOCH};

use ebbtide_tests::{Handler, Request, Response, Sidecar, Signal, now_ms};
use parking_lot::{Mutex, MutexGuard};
use rand::prelude::*;

use crate::faults::spell;
use crate::ledger::Call;

const CLAIM_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillSidecar,
    KillBothSidecars,
    /// SIGTERM.
    StopSidecar,
    /// For long enough that the other takes its events.
    FreezeSidecar,
    HandlerDown,
    /// It answers 503 or 429, hangs up, or never answers, to every other request.
    HandlerFlaky,
}

pub struct Consumers {
    sidecars: [Sidecar; 2],
    handler: Handler,
    calls: Arc<Mutex<Vec<Call>>>,
    flaky: Arc<AtomicBool>,
}

impl Consumers {
    pub fn start(redis_url: &str) -> Self {
        let (calls, flaky) = (Arc::<Mutex<Vec<_>>>::default(), Arc::<AtomicBool>::default());
        let handler = Handler::scripted({
            let (calls, flaky) = (calls.clone(), flaky.clone());
            move |request| {
                let failure = flaky.load(Relaxed).then(|| failure_for(request)).flatten();
                let events = events_in(request, failure.is_none());
                calls.lock().extend(events);
                failure.unwrap_or_else(Response::ok)
            }
        });
        let config = config(redis_url, &handler.url());
        Self { sidecars: [(); 2].map(|()| Sidecar::start(&config)), handler, calls, flaky }
    }

    pub fn calls(&self) -> MutexGuard<'_, Vec<Call>> {
        self.calls.lock()
    }

    pub fn call_count(&self) -> usize {
        self.calls().len()
    }

    /// Deals every fault once, in random order, then again until the run is `over`.
    pub fn suffer(&mut self, mut rng: SmallRng, over: &AtomicBool) -> BTreeMap<Fault, u64> {
        use Fault::*;
        let mut deck =
            [KillSidecar, KillBothSidecars, StopSidecar, FreezeSidecar, HandlerDown, HandlerFlaky];
        let mut counts = BTreeMap::new();
        loop {
            deck.shuffle(&mut rng);
            for fault in deck {
                if counts.len() == deck.len() && over.load(Relaxed) {
                    return counts;
                }
                sleep(3 * spell(&mut rng));
                for sidecar in &mut self.sidecars {
                    assert!(sidecar.is_running(), "a sidecar ended by itself");
                }
                self.sidecars.shuffle(&mut rng);
                let started = now_ms();
                self.strike(fault, spell(&mut rng));
                println!("{started}..{} {fault:?}", now_ms());
                *counts.entry(fault).or_default() += 1;
            }
        }
    }

    fn strike(&mut self, fault: Fault, lasting: Duration) {
        let [one, other] = &mut self.sidecars;
        match fault {
            Fault::KillSidecar => {
                one.kill();
                sleep(lasting);
                one.start_again();
            }
            Fault::KillBothSidecars => {
                one.kill();
                other.kill();
                sleep(lasting);
                one.start_again();
                other.start_again();
            }
            Fault::StopSidecar => {
                one.terminate();
                one.start_again();
            }
            Fault::FreezeSidecar => {
                one.signal(Signal::STOP);
                sleep(CLAIM_AFTER + lasting);
                one.signal(Signal::CONT);
            }
            Fault::HandlerDown => {
                self.handler.stop();
                sleep(lasting);
                self.handler.start_again();
            }
            Fault::HandlerFlaky => {
                self.flaky.store(true, Relaxed);
                sleep(lasting);
                self.flaky.store(false, Relaxed);
            }
        }
    }
}

/// Cache entries come one to a request, and the rest in batches.
fn config(redis_url: &str, handler_url: &str) -> String {
    let rule = |name: &str, members: bool, concurrency: u32, batch: &str| {
        format!(
            r#"
            [[rule]]
            name = "{name}"
            match = "{name}:*"
            members = {members}
            concurrency = {concurrency}
            timeout = "2s"
            backoff = {{ min = "20ms", max = "500ms" }}
            webhook = {{ url = "{handler_url}"{batch} }}
            "#
        )
    };
    format!(
        r#"
        redis.url = "{redis_url}"
        metrics.listen = "off"
        delivery = {{ claim_after = "{CLAIM_AFTER:?}", shutdown_timeout = "1s" }}
        {}{}{}"#,
        rule("key", false, 8, ", batch = 200"),
        rule("members", true, 8, ", batch = 200"),
        rule("cache", false, 32, ""),
    )
}

fn failure_for(request: &Request) -> Option<Response> {
    match request.number % 32 {
        1 => Some(Response::never()),
        3 | 5 | 7 => Some(Response::hang_up()),
        9 | 11 | 13 => Some(Response::status(429)),
        number if number % 2 == 1 => Some(Response::status(503)),
        _ => None,
    }
}

fn events_in(request: &Request, accepted: bool) -> Vec<Call> {
    let parsed = match request.body.first() {
        Some(b'[') => serde_json::from_slice(&request.body),
        _ => serde_json::from_slice(&request.body).map(|call| vec![call]),
    };
    let mut calls: Vec<Call> = parsed.expect("events in JSON");
    let received = request.received.duration_since(UNIX_EPOCH).unwrap();
    for call in &mut calls {
        (call.received, call.accepted) = (received.as_millis() as i64, accepted);
    }
    calls
}
