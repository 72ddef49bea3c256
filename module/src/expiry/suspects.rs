//! Keys whose hint may be out of date, to look at within a tenth of a second.
//!
//! A write over a key may keep its TTL, drop it, or replace it, and only the last is announced.
//! That one is by far the commonest and clears the suspicion at once, so refreshing a key costs one
//! change to the schedule, not two.

use super::{SCHEDULE, reschedule};
use crate::authority::Authority;
use crate::host::{Access, Ctx, Global, OwnedStr, Shared, server};

struct Suspects {
    names: Vec<u8>,
    /// The database of each, and where its name starts.
    starts: Vec<(usize, usize)>,
}

static SUSPECTS: Shared<Suspects> = Global::new(Suspects { names: Vec::new(), starts: Vec::new() });

impl Suspects {
    fn latest(&self) -> Option<(usize, &[u8])> {
        self.starts.last().map(|(db, start)| (*db, &self.names[*start..]))
    }

    fn pop(&mut self) {
        if let Some((_, start)) = self.starts.pop() {
            self.names.truncate(start);
        }
    }
}

pub(super) fn any() -> bool {
    !SUSPECTS.borrow().starts.is_empty()
}

pub(super) fn add(db: usize, name: &[u8]) {
    let Suspects { names, starts } = &mut *SUSPECTS.borrow_mut();
    starts.push((db, names.len()));
    names.extend_from_slice(name);
}

pub(super) fn clear_latest(db: usize, name: &[u8]) {
    let mut suspects = SUSPECTS.borrow_mut();
    if suspects.latest() == Some((db, name)) {
        suspects.pop();
    }
}

/// Looks at one. False if there was none.
pub(super) fn step(ctx: &Ctx, authority: Authority) -> bool {
    let mut suspects = SUSPECTS.borrow_mut();
    let Some((db, name)) = suspects.latest().map(|(db, name)| (db, OwnedStr::new(name))) else {
        suspects.names.shrink_to(4096);
        suspects.starts.shrink_to(256);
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
