//! The events that a replica keeps for removals, until its primary has sent its own.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ebbtide_core::time::UnixMillis;

use super::marks::Mark;
use crate::compat::clock;
use crate::events::{self, replicas};
use crate::host::{Ctx, Flags, State, server};
use crate::{authority, lazyfree};

/// How far a replica's clock may be behind its primary's.
const CLOCK_SKEW_MS: u64 = 100;
/// A primary that is never done, in an endless storm, has still sent what is twice this old.
const DROP_OLDEST_EVERY: Duration = Duration::from_secs(30);

struct Events {
    /// Raises some each time that it is called, and says whether it has more.
    raise_some: Box<dyn FnMut(&Ctx) -> bool + Send>,
    effort_to_free: usize,
}

struct Reserve {
    kept: VecDeque<Events>,
    /// At the last look: how many were kept, the replication offset, and the time.
    last_look: Option<(usize, String, Instant)>,
    /// Otherwise it is an older release, or records nothing, and a deletion may be anything.
    primary_sends_marks: bool,
    nothing_owed_from: UnixMillis,
}

static RESERVE: State<Reserve> = State::new(Reserve {
    kept: VecDeque::new(),
    last_look: None,
    primary_sends_marks: false,
    nothing_owed_from: UnixMillis::NEVER,
});

/// A filter sees the commands of a transaction before any of them runs.
pub(super) fn hear(mark: Mark) {
    if !authority::is_replica(server::flags()) {
        return;
    }
    RESERVE.borrow_mut().primary_sends_marks = true;
    match mark {
        Mark::NothingOwedFrom(at) => {
            let from = &mut RESERVE.borrow_mut().nothing_owed_from;
            *from = at.min(*from);
        }
        Mark::AllSent => clear(),
    }
}

#[inline]
pub(super) fn transaction_starting() {
    RESERVE.borrow_mut().nothing_owed_from = UnixMillis::NEVER;
}

pub(super) fn primary_changed() {
    RESERVE.borrow_mut().primary_sends_marks = false;
}

/// What the running command removes is to be kept if its deadline is up to this. It is zero
/// anywhere but on a replica.
pub fn due_until() -> UnixMillis {
    let reserve = RESERVE.borrow();
    if !reserve.primary_sends_marks {
        return UnixMillis::ZERO;
    }
    let until = clock::now().plus(CLOCK_SKEW_MS);
    match server::flags().contains(Flags::MULTI) {
        true => until.min(reserve.nothing_owed_from.minus(1)),
        false => until,
    }
}

pub fn keep(effort_to_free: usize, raise_some: impl FnMut(&Ctx) -> bool + Send + 'static) {
    RESERVE
        .borrow_mut()
        .kept
        .push_back(Events { raise_some: Box::new(raise_some), effort_to_free });
}

/// Keeps the events that have just been raised, in place of writing them.
pub fn keep_raised() {
    let raised = events::RAISED.take();
    if !raised.is_empty() {
        keep(1 + lazyfree::effort_of(raised.len()), move |_| {
            events::RAISED.borrow_mut().extend(&raised);
            false
        });
    }
}

pub fn any() -> bool {
    !RESERVE.borrow().kept.is_empty()
}

/// For when the events are no longer needed, as when a full sync brings the primary's stream.
pub fn clear() {
    let mut reserve = RESERVE.borrow_mut();
    reserve.last_look = None;
    lazyfree::free(std::mem::take(&mut reserve.kept), effort);
}

fn effort(kept: &VecDeque<Events>) -> usize {
    kept.iter().map(|events| events.effort_to_free).sum()
}

/// Nothing is dropped while the primary is silent, however long the failover takes.
pub(super) fn drop_oldest() {
    let Reserve { kept, last_look, .. } = &mut *RESERVE.borrow_mut();
    let is_soon = last_look.as_ref().is_some_and(|(.., at)| at.elapsed() < DROP_OLDEST_EVERY);
    if kept.is_empty() || is_soon || !authority::is_replica(server::flags()) {
        return;
    }
    let [offset] = server::info(c"replication", [c"slave_repl_offset"]);
    if let Some((count, ..)) = last_look.take().filter(|(_, then, _)| *then != offset) {
        let newer = kept.split_off(count.min(kept.len()));
        lazyfree::free(std::mem::replace(kept, newer), effort);
    }
    *last_look = Some((kept.len(), offset, Instant::now()));
}

/// On a node that has been promoted, raises some events. False if there were none.
pub fn step(ctx: &Ctx) -> bool {
    let next = (any() && !replicas::are_behind()).then(|| RESERVE.borrow_mut().kept.pop_front());
    let Some(mut events) = next.flatten() else {
        return false;
    };
    super::marks::note_expired();
    if (events.raise_some)(ctx) {
        RESERVE.borrow_mut().kept.push_front(events);
    }
    true
}
