//! Events that survive a failover although they do not share a transaction with their removal.
//!
//! The server replicates some removals before the module can add anything: those of Redis 7.0, of
//! `SCAN`, and of fields of its own hashes. A replica that gets one keeps its event in [reserve], and
//! raises it if it is promoted. To a replica an expiry and a cancellation are the same `DEL`, so the
//! primary sends [marks] that tell them apart, and that say when the reserve can be dropped.

pub mod marks;
pub mod reserve;

use std::cell::Cell;

use self::marks::Mark;
use crate::compat::removal_notices;
use crate::host::filter::{CommandWatcher, Filter, FilteredCommand};
use crate::host::{MainThread, server};
use crate::{authority, settings};

struct Link {
    filter: Filter,
    /// This node has had a primary or a replica. Until then none of this costs anything.
    was_linked: Cell<bool>,
    /// The last command to arrive is one whose removals the server wraps in no transaction.
    is_scanning: Cell<bool>,
}

static LINK: MainThread<Link> = MainThread::of_cells(Link {
    filter: Filter::new(),
    was_linked: Cell::new(false),
    is_scanning: Cell::new(false),
});

impl CommandWatcher for Link {
    #[inline]
    fn command_arrived(command: &mut FilteredCommand) {
        let is = |word: &str| command.name().eq_ignore_ascii_case(word.as_bytes());
        LINK.is_scanning.set(false);
        match command.name().len() {
            4 if is("PING") => {
                command.get(1).and_then(Mark::parse).into_iter().for_each(reserve::hear);
            }
            5 if is("MULTI") => reserve::transaction_starting(),
            4 | 9 => LINK.is_scanning.set(is("SCAN") || is("RANDOMKEY")),
            _ => {}
        }
    }
}

#[inline]
pub fn is_possible() -> bool {
    LINK.was_linked.get()
}

/// Call it when a link is made, and the replicas are told that this node sends marks.
pub fn linked() {
    LINK.was_linked.set(true);
    follow_settings();
}

pub fn follow_settings() {
    if is_possible() && settings::records_any() {
        LINK.filter.enable::<Link>();
        marks::note_expired();
    }
}

pub fn role_changed() {
    reserve::primary_changed();
    linked();
}

/// A node that starts as a replica hears of no change of role.
pub fn cron_ran() {
    if !is_possible() && authority::is_replica(server::flags()) {
        linked();
    }
    reserve::drop_oldest();
}

/// Call it when events are written.
#[inline]
pub(super) fn note_written() {
    if LINK.is_scanning.get() || removal_notices::come_afterwards() {
        marks::note_expired();
    }
}
