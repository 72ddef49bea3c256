//! Picking up existing keys: after loading, an import or a change of patterns.

use std::time::{Duration, Instant};

use super::{reschedule, timer};
use crate::host::scan::Cursor;
use crate::host::{Ctx, Global, Shared};

/// Clients are still waiting for the load then, so this much of the scan is done in one go.
/// It covers a few million keys.
const AFTER_LOADING: Duration = Duration::from_secs(2);

/// The database being scanned, and the place in it.
static SCAN: Shared<Option<(usize, Cursor)>> = Global::new(None);

pub(super) fn start() {
    SCAN.replace(Some((0, Cursor::new())));
    timer::wake();
}

pub fn is_running() -> bool {
    SCAN.borrow().is_some()
}

pub(super) fn after_loading(ctx: &Ctx) {
    start();
    let started = Instant::now();
    while step(ctx) && started.elapsed() < AFTER_LOADING {}
}

/// Schedules a few keys. False when the scan is over.
pub(super) fn step(ctx: &Ctx) -> bool {
    let Some((db, mut cursor)) = SCAN.take().filter(|(db, _)| ctx.select(*db)) else {
        return false;
    };
    let more = cursor.step(ctx, &mut |name, key| reschedule(db, name.bytes(), key));
    SCAN.replace(Some(if more { (db, cursor) } else { (db + 1, Cursor::new()) }));
    true
}
