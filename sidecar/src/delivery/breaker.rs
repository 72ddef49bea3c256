//! Notices that a handler is down, and then lets one call through at a time.
//!
//! Retries that keep failing say little about the handler, for their events may be at fault. So
//! they only slow other retries, and it takes failures of fresh events to hold fresh events back.

use std::time::Duration;

use tokio::time::Instant;

/// Failures in a row. A handler that fails half its calls gets this far once in a thousand.
const THRESHOLD: u32 = 10;
const FIRST_GAP: Duration = Duration::from_millis(50);
/// No burden on a handler, and as long as a recovery goes unnoticed.
const MAX_GAP: Duration = Duration::from_secs(1);
/// One event's `Retry-After` must not hold up the others for long.
const MAX_REQUESTED_GAP: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Fresh,
    Retry,
}

impl Lane {
    pub fn other(self) -> Self {
        match self {
            Self::Fresh => Self::Retry,
            Self::Retry => Self::Fresh,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Open,
    ProbeAt(Instant),
    /// Until the probe under way has ended.
    Shut,
}

pub struct Breaker {
    /// Both since the last success.
    failures: u32,
    fresh_failures: u32,
    gap: Duration,
    next_probe: Instant,
    probing: bool,
}

impl Breaker {
    pub fn new(now: Instant) -> Self {
        Self { failures: 0, fresh_failures: 0, gap: FIRST_GAP, next_probe: now, probing: false }
    }

    pub fn is_down(&self) -> bool {
        self.fresh_failures >= THRESHOLD
    }

    pub fn admission(&self, lane: Lane) -> Admission {
        let failures = match lane {
            Lane::Fresh => self.fresh_failures,
            Lane::Retry => self.failures,
        };
        match (failures < THRESHOLD, self.probing) {
            (true, _) => Admission::Open,
            (false, false) => Admission::ProbeAt(self.next_probe),
            (false, true) => Admission::Shut,
        }
    }

    pub fn probe_started(&mut self) {
        self.probing = true;
        self.gap = MAX_GAP.min(self.gap * 3 / 2);
    }

    pub fn probe_ended(&mut self) {
        self.probing = false;
    }

    pub fn succeeded(&mut self) {
        (self.failures, self.fresh_failures, self.gap) = (0, 0, FIRST_GAP);
    }

    pub fn failed(&mut self, lane: Lane, retry_after: Duration, now: Instant) {
        self.failures = self.failures.saturating_add(1);
        self.fresh_failures = self.fresh_failures.saturating_add((lane == Lane::Fresh).into());
        self.next_probe = now + self.gap.max(retry_after.min(MAX_REQUESTED_GAP));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_failures(lane: Lane, now: Instant) -> Breaker {
        let mut breaker = Breaker::new(now);
        for _ in 0..THRESHOLD {
            assert_eq!(breaker.admission(lane), Admission::Open);
            breaker.failed(lane, Duration::ZERO, now);
        }
        breaker
    }

    #[test]
    fn failing_retries_do_not_hold_back_fresh_events() {
        let now = Instant::now();
        let breaker = after_failures(Lane::Retry, now);
        assert_eq!(breaker.admission(Lane::Retry), Admission::ProbeAt(now + FIRST_GAP));
        assert_eq!(breaker.admission(Lane::Fresh), Admission::Open);
    }

    #[test]
    fn probes_go_one_at_a_time_and_slow_down_until_one_succeeds() {
        let now = Instant::now();
        let mut breaker = after_failures(Lane::Fresh, now);
        for _ in 0..20 {
            breaker.probe_started();
            assert_eq!(breaker.admission(Lane::Retry), Admission::Shut);
            breaker.probe_ended();
            breaker.failed(Lane::Fresh, Duration::ZERO, now);
        }
        assert_eq!(breaker.admission(Lane::Fresh), Admission::ProbeAt(now + MAX_GAP));
        breaker.failed(Lane::Fresh, Duration::from_secs(3600), now);
        assert_eq!(breaker.admission(Lane::Fresh), Admission::ProbeAt(now + MAX_REQUESTED_GAP));
        breaker.succeeded();
        assert_eq!(breaker.admission(Lane::Retry), Admission::Open);
    }
}
