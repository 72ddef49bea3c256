//! What a primary tells its replicas about the removals that it sends them.
//!
//! A mark is the argument of a `PING`, so a replica without the module ignores it.

use std::cell::Cell;

use ebbtide_core::time::UnixMillis;

use crate::authority::Authority;
use crate::compat::clock;
use crate::host::{Ctx, MainThread, OwnedStr, Str, hooks};

/// A replica takes a deletion for an expiry only if it gets it after the deadline. One that lags by
/// more than this is past the server's default `repl-timeout`.
const LONGEST_LAG_MS: u64 = 60_000;
const NOTHING_OWED_FROM: &str = "ebb:nothing-owed-from:";
const ALL_SENT: &str = "ebb:all-sent";

#[derive(Clone, Copy)]
pub(super) enum Mark {
    /// Within a transaction: no event is to follow for what it removes with this deadline or later.
    NothingOwedFrom(UnixMillis),
    /// Outside any: every earlier removal has had its event.
    AllSent,
}

impl Mark {
    pub(super) fn parse(word: &Str) -> Option<Self> {
        match str::from_utf8(word.bytes()).ok()? {
            ALL_SENT => Some(Self::AllSent),
            word => {
                let ms = word.strip_prefix(NOTHING_OWED_FROM)?.parse().ok()?;
                Some(Self::NothingOwedFrom(UnixMillis(ms)))
            }
        }
    }

    fn send(self, ctx: &Ctx) {
        ctx.ping_replicas(&OwnedStr::new(match self {
            Self::NothingOwedFrom(at) => format!("{NOTHING_OWED_FROM}{}", at.0),
            Self::AllSent => ALL_SENT.into(),
        }));
    }
}

struct Unsent {
    /// When the running command deleted something that was near its deadline.
    deleted_at: Cell<Option<UnixMillis>>,
    /// Something has expired since the timer's last slice.
    has_expired: Cell<bool>,
    /// A replica may have events in reserve.
    all_sent: Cell<bool>,
}

static UNSENT: MainThread<Unsent> = MainThread::of_cells(Unsent {
    deleted_at: Cell::new(None),
    has_expired: Cell::new(false),
    all_sent: Cell::new(false),
});

/// For an expiry that a replica may keep in reserve.
#[inline]
pub fn note_expired() {
    if super::is_possible() {
        UNSENT.has_expired.set(true);
        UNSENT.all_sent.set(true);
        hooks::hear_turns();
    }
}

/// For entries that a command deletes. Says whether [`end_command`] now has a mark to send.
pub fn note_deleted(earliest_deadline: UnixMillis) -> bool {
    let now = clock::now();
    let is_near = super::is_possible() && earliest_deadline.is_due(now.plus(LONGEST_LAG_MS));
    if is_near {
        UNSENT.deleted_at.set(Some(now));
        hooks::hear_turns();
        if earliest_deadline.is_due(now) {
            note_expired();
        }
    }
    is_near
}

#[inline]
pub fn has_deletion() -> bool {
    UNSENT.deleted_at.get().is_some()
}

/// Call it within the transaction of a command.
#[inline]
pub fn end_command(ctx: &Ctx) {
    if has_deletion() && Authority::of(ctx).may_write() {
        UNSENT.deleted_at.take().into_iter().for_each(|at| Mark::NothingOwedFrom(at).send(ctx));
    }
}

/// For a slice of the timer that has written the events of all that it removed.
pub fn end_slice(ctx: &Ctx) {
    if UNSENT.has_expired.take() {
        Mark::NothingOwedFrom(UnixMillis::ZERO).send(ctx);
    }
}

/// Whether [`send_all_sent`] is due, once no event is waiting. It also makes up for the mark of a
/// deletion that had no command to go with.
#[inline]
pub fn owes_all_sent() -> bool {
    UNSENT.all_sent.get() || has_deletion()
}

/// Nothing else may be replicated in this callback: a replica acts on it as soon as it arrives.
pub fn send_all_sent(ctx: &Ctx) {
    UNSENT.deleted_at.take();
    UNSENT.has_expired.take();
    UNSENT.all_sent.take();
    Mark::AllSent.send(ctx);
}
