//! The end of a turn of the server's event loop.
//!
//! Events that could not be written with their removal are written now, so that both go to the
//! append-only file and to each replica in one write.

use super::{fields, kept_values};
use crate::authority::Authority;
use crate::events::failover::{marks, reserve};
use crate::events::{self, Route};
use crate::host::Ctx;
use crate::wakeup;

#[inline]
pub(super) fn run(ctx: &Ctx) {
    let has_events =
        events::raised_bytes() > 0 || kept_values::any_to_settle() || fields::any_just_removed();
    if !(has_events || marks::owes_all_sent()) || !Authority::of(ctx).may_write() {
        return;
    }
    if has_events {
        fields::announce_just_removed();
        kept_values::settle(ctx);
        events::write_raised(ctx, Route::Anywhere);
        // Another turn wakes the stream's readers, and sends the mark.
        wakeup::now();
    } else if !fields::owe_events() && !reserve::any() {
        marks::send_all_sent(ctx);
    }
}
