//! Where sources hand a rule its events, and learn how many it can take.

use std::sync::Arc;

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::watch;

use super::Job;
use crate::metrics::RuleMetrics;
use crate::rule::Rule;

/// Fresh events held while the handler seems down, so that a probe can get past a run of bad ones.
const PROBING_WINDOW: usize = 1024;
const MAX_WINDOW: usize = 2048;
/// The size of a rule's fresh events, queued or under way, at which reading pauses.
const MAX_BYTES: usize = 16 << 20;
/// Events that wait for a retry. Each costs about 200 bytes, and a claim to renew.
const MAX_RETRYING: usize = 20_000;
/// Notifications cannot wait in Redis. Beyond this many they are dropped.
const MAX_NOTIFICATIONS: usize = 100_000;

pub(super) enum Arrival {
    Fresh(Vec<Job>),
    /// From a sidecar that stopped. They may have failed there, so they join the retries.
    TakenOver(Vec<Job>),
}

#[derive(Default)]
pub(super) struct Load {
    pub fresh: usize,
    pub bytes: usize,
    pub retrying: usize,
    pub probing: bool,
}

pub struct Inbox {
    pub rule: Rule,
    pub metrics: RuleMetrics,
    /// Bounded by `load`, which sources consult before they read.
    arrivals: UnboundedSender<Arrival>,
    load: watch::Sender<Load>,
}

impl Inbox {
    pub(super) fn new(rule: Rule, metrics: RuleMetrics) -> (Arc<Self>, UnboundedReceiver<Arrival>) {
        let (arrivals, receiver) = mpsc::unbounded_channel();
        let load = watch::Sender::default();
        (Arc::new(Self { rule, metrics, arrivals, load }), receiver)
    }

    /// Waits until a read is worthwhile, and returns how many events to read.
    pub async fn room(&self) -> usize {
        let mut load = self.load.subscribe();
        let load = load.wait_for(|load| self.room_under(load) > 0).await;
        self.room_under(&load.expect("the sender is ours"))
    }

    /// The window is small, because what one sidecar holds the others cannot deliver.
    fn room_under(&self, load: &Load) -> usize {
        let limits = &self.rule.limits;
        let least = if load.probing { PROBING_WINDOW } else { 8 };
        let window = (4 * limits.concurrency * limits.batch).clamp(least, MAX_WINDOW);
        let is_full =
            load.fresh > window / 2 || load.bytes >= MAX_BYTES || load.retrying >= MAX_RETRYING;
        if is_full { 0 } else { window - load.fresh }
    }

    pub fn is_probing(&self) -> bool {
        self.load.borrow().probing
    }

    pub fn room_for_retries(&self) -> usize {
        MAX_RETRYING.saturating_sub(self.load.borrow().retrying)
    }

    pub fn has_room_for_notification(&self) -> bool {
        let load = self.load.borrow();
        load.fresh + load.retrying < MAX_NOTIFICATIONS && load.bytes < 2 * MAX_BYTES
    }

    pub fn push_fresh(&self, jobs: Vec<Job>) {
        self.update(|load| {
            load.fresh += jobs.len();
            load.bytes += jobs.iter().map(|job| job.size).sum::<usize>();
        });
        self.send(Arrival::Fresh(jobs));
    }

    pub fn push_taken_over(&self, jobs: Vec<Job>) {
        self.send(Arrival::TakenOver(jobs));
    }

    fn send(&self, arrival: Arrival) {
        // The dispatcher goes only at shutdown, when what is unacknowledged is handed back anyway.
        self.arrivals.send(arrival).ok();
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Load)) {
        self.load.send_if_modified(|load| {
            let was_full = self.room_under(load) == 0;
            change(load);
            self.metrics.retrying.set(load.retrying as i64);
            self.metrics.probing.set(load.probing.into());
            was_full && self.room_under(load) > 0
        });
    }
}
