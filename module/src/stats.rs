//! Counters, and `INFO ebb`.

use ebbtide_core::schedule::Agenda;
use ebbtide_core::time::UnixMillis;
use hdrhistogram::Histogram;

use crate::host::info::{self, Section};
use crate::host::{self, Ctx, Flag, Global, Shared, clock};
use crate::{expiry, lazyfree, types};

/// Lag is recorded up to a day, to two digits.
const LONGEST_LAG_US: u64 = 86_400_000_000;

pub struct Counter(Flag<u64>);

impl Counter {
    const fn new() -> Self {
        Self(Global::cell(0))
    }

    #[inline]
    pub fn add(&self, count: u64) {
        self.0.set(self.0.get() + count);
    }
}

pub static EXPIRED_KEYS: Counter = Counter::new();
pub static EXPIRED_MEMBERS: Counter = Counter::new();
pub static EVENTS_WRITTEN: Counter = Counter::new();
pub static EVENTS_DROPPED: Counter = Counter::new();
pub static WAKEUPS: Counter = Counter::new();
pub static SLICES_EXHAUSTED: Counter = Counter::new();

static COUNTERS: [(&std::ffi::CStr, &Counter); 6] = [
    (c"expired_keys", &EXPIRED_KEYS),
    (c"expired_members", &EXPIRED_MEMBERS),
    (c"events_written", &EVENTS_WRITTEN),
    (c"events_dropped", &EVENTS_DROPPED),
    (c"wakeups", &WAKEUPS),
    (c"slices_exhausted", &SLICES_EXHAUSTED),
];
static LAG_US: Shared<Option<Histogram<u64>>> = Global::new(None);

/// Notes that `count` entries with this deadline were removed just now.
pub fn record_lag(deadline: UnixMillis, count: u64) {
    let mut lag = LAG_US.borrow_mut();
    let lag = lag
        .get_or_insert_with(|| Histogram::new_with_max(LONGEST_LAG_US, 2).expect("valid bounds"));
    lag.saturating_record_n(clock::now_us().saturating_sub(deadline.as_micros()), count);
}

pub fn key_expired(deadline: UnixMillis) {
    EXPIRED_KEYS.add(1);
    record_lag(deadline, 1);
}

pub fn reset() {
    COUNTERS.iter().for_each(|(_, counter)| counter.0.set(0));
    LAG_US.take();
}

pub fn register(ctx: &Ctx) -> Result<(), String> {
    info::register(ctx, fill)
}

fn fill(section: &Section) {
    section.add(c"version", env!("CARGO_PKG_VERSION"));
    for (name, counter) in COUNTERS {
        section.add(name, counter.0.get());
    }
    let mut schedule = expiry::SCHEDULE.borrow_mut();
    section.add(c"scheduled_keys", schedule.total(Agenda::scheduled));
    section.add(c"overdue_keys", schedule.total(|agenda| agenda.overdue(clock::now())));
    section.add(c"schedule_bytes", schedule.total(Agenda::footprint));
    section.add(c"rescanning", u8::from(expiry::is_rescanning()));
    let lag = LAG_US.borrow();
    for (name, quantile) in [(c"lag_p50_us", 0.5), (c"lag_p99_us", 0.99), (c"lag_max_us", 1.0)] {
        section.add(name, lag.as_ref().map_or(0, |lag| lag.value_at_quantile(quantile)));
    }
    let (pending, freed) = lazyfree::counts();
    section.add(c"lazyfree_pending", pending);
    section.add(c"lazyfreed", freed);
    section.add(c"waiting_clients", types::waiters::count());
    section.add(c"panics", host::panics());
}
