//! One event on its way through one rule.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::entry::EntryId;
use crate::event::{Event, now_ms};
use crate::rule::Limits;
use crate::source::Feed;

/// An event that is older than `retry_for` when it is picked up still gets this long, or
/// `retry_for` if that is less. A sidecar that starts before its handler must not bury its backlog.
const GRACE: Duration = Duration::from_secs(3600);

pub struct Job {
    /// Where it is stored. A keyspace notification is stored nowhere.
    pub(super) entry: Option<(Arc<Feed>, EntryId)>,
    /// Absent while a stored one waits for a retry, or for its handler to come back.
    pub(super) event: Option<Box<Event>>,
    /// Of the event when it was read, in bytes.
    pub(super) size: usize,
    picked_up: Instant,
    /// When the server wrote it, in Unix ms.
    fired: u64,
    /// From then until it was read.
    waited: Duration,
}

impl Job {
    /// `read_at` is the moment of reading on both clocks, which costs less taken once for many.
    pub fn stored(
        feed: Arc<Feed>,
        id: EntryId,
        event: Option<Event>,
        read_at: (Instant, u64),
    ) -> Self {
        Self {
            entry: Some((feed, id)),
            size: event.as_ref().map_or(0, Event::size),
            event: event.map(Box::new),
            picked_up: read_at.0,
            fired: id.ms,
            waited: Duration::from_millis(read_at.1.saturating_sub(id.ms)),
        }
    }

    pub fn notified(event: Event) -> Self {
        Self {
            entry: None,
            size: event.size(),
            event: Some(Box::new(event)),
            picked_up: Instant::now(),
            fired: now_ms(),
            waited: Duration::ZERO,
        }
    }

    /// Time spent queueing for a first call is not time spent retrying.
    pub(super) fn restart_clock(&mut self, now: Instant) {
        self.waited += now - self.picked_up;
        self.picked_up = now;
    }

    pub(super) fn give_up_at(&self, limits: &Limits) -> Instant {
        let left = limits.retry_for.saturating_sub(self.waited);
        self.picked_up + left.max(GRACE.min(limits.retry_for))
    }

    /// When the action was called for, in Unix ms. A `refresh` or an eviction precedes its deadline.
    pub(super) fn due(&self) -> u64 {
        let deadline = self.event.as_ref().and_then(|event| event.deadline);
        deadline.map_or(self.fired, |deadline| deadline.min(self.fired))
    }

    /// Lets go of the event if it can be fetched again, which also checks that it is still ours.
    pub(super) fn shelve(&mut self) {
        if self.entry.is_some() {
            self.event = None;
        }
    }

    pub(super) fn acknowledge(self) {
        if let Some((feed, id)) = self.entry {
            feed.acknowledge([id]);
        }
    }
}
