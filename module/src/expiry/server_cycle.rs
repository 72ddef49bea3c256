//! Keeping the server's own expiry cycle out of a storm, and off fields that are owed events.
//!
//! When that cycle samples mostly expired keys it runs for 25 ms at a stretch, and then for a
//! millisecond in every two, to remove keys that our slices are removing faster anyway. So while
//! thousands of keys are overdue, and only while the slices outdo it, it is switched off. It still
//! gets a turn every few seconds, for the keys that nobody watches.
//!
//! A cluster node may not read the deadlines of a hash's fields while it starts, is a replica, or
//! imports the hash, and a large hash takes a while to read anywhere. The cycle would remove due
//! fields without naming them, so it waits until they have been read.

use std::time::{Duration, Instant};

use ebbtide_core::pacer::Work;

use super::{fields, holding, rescan};
use crate::compat::server_cycle::{switch_off, switch_on};
use crate::counters::Counter;
use crate::host::{Ctx, State};
use crate::{schedule, settings};

/// The server would need about 5 ms for this many.
const STORM_KEYS: usize = 5000;
/// Counting overdue keys takes a fraction of a slice, so it is not done after each.
const JUDGE_EVERY: Duration = Duration::from_millis(10);
const LONGEST_HOLD: Duration = Duration::from_secs(5);
/// A cluster node that starts refuses commands for two seconds, and until it has met the others.
const LONGEST_HOLD_FOR_FIELDS: Duration = Duration::from_secs(10);
/// Only the cycle removes unwatched keys, so it does not wait once this many more have TTLs.
const MOST_UNWATCHED_DEADLINES: u64 = 50_000;

#[derive(Clone, Copy)]
enum ForStorm {
    Running,
    Held { since: Instant },
    HavingItsTurn,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ForFields {
    Running,
    Held {
        since: Instant,
        unwatched_deadlines: u64,
    },
    /// It has waited long enough, and does not wait again until the module has caught up.
    TiredOfWaiting,
}

struct Hold {
    for_storm: ForStorm,
    for_fields: ForFields,
    /// What the slices have done since the last judgement, and when that was.
    window: Option<(Work, Instant)>,
}

static HOLD: State<Hold> =
    State::new(Hold { for_storm: ForStorm::Running, for_fields: ForFields::Running, window: None });

/// `work` is what the slice did, if it was expiring whole keys when it ran out of time.
pub(super) fn slice_ended(ctx: &Ctx, work: Option<Work>) {
    let hold = &mut *HOLD.borrow_mut();
    let window = &mut hold.window;
    let outdoes_it = match (work.filter(|_| settings::hold_server_cycle()), &mut *window) {
        (None, _) => false,
        // The first slice of a storm is judged alone, or the cycle could start before the next is.
        (Some(work), None) => work.outdoes_server_cycle(work.worked_us),
        (Some(work), Some((so_far, since))) => {
            *so_far = *so_far + work;
            if since.elapsed() < JUDGE_EVERY {
                return;
            }
            so_far.outdoes_server_cycle(since.elapsed().as_micros() as u64)
        }
    };
    *window = work.map(|_| (Work::default(), Instant::now()));
    match hold.for_storm {
        ForStorm::Running if outdoes_it && is_storm() && switch_off(ctx) => {
            hold.for_storm = ForStorm::Held { since: Instant::now() };
        }
        ForStorm::Held { since } if !outdoes_it || since.elapsed() > LONGEST_HOLD => {
            hold.for_storm = if outdoes_it { ForStorm::HavingItsTurn } else { ForStorm::Running };
            hold.release(ctx);
        }
        _ => {}
    }
}

/// Even a few keys are a storm if they are so large that they need holding keys.
fn is_storm() -> bool {
    holding::count() > 0 || schedule::overdue() >= STORM_KEYS
}

/// Call it where the server may just have refused to show some fields.
pub(super) fn spare_unread_fields(ctx: &Ctx) {
    let for_fields = &mut HOLD.borrow_mut().for_fields;
    if fields::are_catching_up()
        && *for_fields == ForFields::Running
        && settings::hold_server_cycle()
        && settings::records_any()
        && switch_off(ctx)
    {
        let unwatched_deadlines = Counter::UnwatchedDeadlinesSet.get();
        *for_fields = ForFields::Held { since: Instant::now(), unwatched_deadlines };
    }
}

pub(super) fn cron_ran(ctx: &Ctx) {
    let hold = &mut *HOLD.borrow_mut();
    if let ForStorm::HavingItsTurn = hold.for_storm {
        hold.for_storm = ForStorm::Running;
    }
    let is_needed = fields::are_catching_up();
    if let ForFields::Held { since, unwatched_deadlines } = hold.for_fields {
        let added = Counter::UnwatchedDeadlinesSet.get() - unwatched_deadlines;
        if !is_needed
            || since.elapsed() > LONGEST_HOLD_FOR_FIELDS
            || added > MOST_UNWATCHED_DEADLINES
        {
            hold.for_fields = ForFields::TiredOfWaiting;
            hold.release(ctx);
        }
    }
    if !is_needed {
        hold.for_fields = ForFields::Running;
    }
    // Only now, so that one slot's import after another counts as one long wait.
    if !rescan::is_running() {
        fields::stop_catching_up_if_done();
    }
}

impl Hold {
    /// Switches the cycle on, unless the other reason for holding it remains.
    fn release(&self, ctx: &Ctx) {
        if !matches!(self.for_storm, ForStorm::Held { .. })
            && !matches!(self.for_fields, ForFields::Held { .. })
        {
            switch_on(ctx);
        }
    }
}
