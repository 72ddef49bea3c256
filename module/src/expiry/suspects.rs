//! Keys whose hint may be out of date, to look at within a tenth of a second.
//!
//! A write over a key may keep its TTL, drop it, or replace it, and only the last is announced.
//! That one is by far the commonest and clears the suspicion at once, so refreshing a key costs one
//! change to the schedule, not two.

use ebbtide_core::batch::Batch;

use super::{SCHEDULE, reschedule};
use crate::authority::Authority;
use crate::host::{Access, Ctx, Global, OwnedStr, Shared, server};

/// Each with its database.
static SUSPECTS: Shared<Batch<usize>> = Global::new(Batch::new());

pub(super) fn any() -> bool {
    !SUSPECTS.borrow().is_empty()
}

pub(super) fn add(db: usize, name: &[u8]) {
    SUSPECTS.borrow_mut().push(name, db);
}

pub(super) fn clear_latest(db: usize, name: &[u8]) {
    let mut suspects = SUSPECTS.borrow_mut();
    if suspects.last() == Some((name, &db)) {
        suspects.pop();
    }
}

/// Looks at one. False if there was none.
pub(super) fn step(ctx: &Ctx, authority: Authority) -> bool {
    let mut suspects = SUSPECTS.borrow_mut();
    let Some((name, db)) = suspects.last().map(|(name, db)| (OwnedStr::new(name), *db)) else {
        suspects.clear();
        return false;
    };
    suspects.pop();
    drop(suspects);
    ctx.select(db);
    let mut key = ctx.open(&name, Access::Inspect);
    reschedule(db, name.bytes(), &mut key);
    if !key.exists() && !server::has_key_events() && authority == Authority::Decides {
        // On Redis 7.0, looking at a key that is being written already expired removes it before
        // the write is replicated, which would leave it on the replicas for ever.
        SCHEDULE.borrow_mut().db(db).forget(name.bytes());
        ctx.replicate(c"UNLINK", &[&name], &[]);
    }
    true
}
