//! Where events come from.
//!
//! The [`Keeper`] follows the topology and looks after the streams. For each rule and stream it
//! starts a [`Feed`], which reads, holds claims and acknowledges. [`keyspace`] stands in for the
//! event streams where there is no module, and [`audit`] watches the servers' settings.

pub mod audit;
mod claims;
mod feed;
mod keeper;
pub mod keyspace;
mod neglect;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub use self::feed::Feed;
pub use self::keeper::Keeper;
use crate::config::Source;
use crate::delivery::Inbox;
use crate::deployment::Deployment;
use crate::metrics::Metrics;

/// What all sources share.
pub struct Context {
    pub redis: Deployment,
    pub source: Source,
    /// One for each rule.
    pub inboxes: Vec<Arc<Inbox>>,
    pub metrics: Arc<Metrics>,
    /// This process's name in the consumer groups.
    pub consumer: String,
    pub claim_after: Duration,
    /// Read no more.
    pub stopping: CancellationToken,
    /// No call is under way any more: acknowledge what is done, and hand back the rest.
    pub drained: CancellationToken,
    /// Calls the keeper before its time, as when a group has vanished.
    pub alarm: Notify,
}

/// Says, in the same words wherever it is found out, that events may have been lost.
fn report_gap(inbox: &Inbox, place: &str, cause: &str) {
    inbox.metrics.gaps.inc();
    tracing::error!(rule = inbox.rule.name, place, cause, "gap: events may have been lost");
}
