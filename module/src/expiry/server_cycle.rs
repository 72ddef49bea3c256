//! Keeping the server's own expiry cycle out of a storm.
//!
//! When that cycle samples mostly expired keys it runs for 25 ms at a stretch, and then for a
//! millisecond in every two, to remove keys that our slices are removing faster anyway. So while
//! thousands of keys are overdue it is switched off. It still gets a turn every few seconds, for
//! the keys that nobody watches.

use std::time::{Duration, Instant};

use super::SCHEDULE;
use crate::host::{Ctx, Flag, Global, OwnedStr, clock};
use crate::settings;

/// The server would need about 5 ms for this many.
const STORM_KEYS: usize = 5000;
/// Counting overdue keys takes a fraction of a slice, so it is not done after each.
const COUNT_EVERY: Duration = Duration::from_millis(10);
const LONGEST_HOLD: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum Cycle {
    Running { counted_at: Option<Instant> },
    Held { since: Instant },
    HavingItsTurn,
}

static CYCLE: Flag<Cycle> = Global::cell(Cycle::Running { counted_at: None });

/// `behind` says that the slice was expiring whole keys when it ran out of time.
pub(super) fn slice_ended(ctx: &Ctx, behind: bool) {
    let wanted = behind && settings::HOLD_SERVER_CYCLE.get() == 1;
    CYCLE.set(match CYCLE.get() {
        Cycle::Running { counted_at }
            if wanted && counted_at.is_none_or(|at| at.elapsed() > COUNT_EVERY) =>
        {
            let overdue = SCHEDULE.borrow_mut().total(|agenda| agenda.overdue(clock::now()));
            if overdue >= STORM_KEYS && switch(ctx, "0") {
                Cycle::Held { since: Instant::now() }
            } else {
                Cycle::Running { counted_at: Some(Instant::now()) }
            }
        }
        Cycle::Held { since } if !wanted || since.elapsed() > LONGEST_HOLD => {
            switch(ctx, "1");
            if wanted { Cycle::HavingItsTurn } else { Cycle::Running { counted_at: None } }
        }
        unchanged => unchanged,
    });
}

pub(super) fn cron_ran() {
    if let Cycle::HavingItsTurn = CYCLE.get() {
        CYCLE.set(Cycle::Running { counted_at: None });
    }
}

/// False if the server refuses, and then its cycle is simply left as it is.
fn switch(ctx: &Ctx, on: &str) -> bool {
    let args = ["SET-ACTIVE-EXPIRE", on].map(OwnedStr::new);
    ctx.call(c"DEBUG", OwnedStr::borrow_all(&args)).is_some_and(|answer| !answer.is_error())
}
