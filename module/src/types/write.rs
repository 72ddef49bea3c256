//! The end of every write.
//!
//! A write has six steps, in this order: edit, schedule, replicate, close, notify, reply. An editor
//! does the first three and ends in [`Changes::publish`], which takes the key from it. The reply
//! needs the [`Client`], which the editor has borrowed until then.

use std::ffi::CStr;

use smallvec::SmallVec;

use crate::authority::Authority;
use crate::events::{self, Route};
use crate::host::{Class, Client, Ctx, Key, Outcome, Str};

/// What others must be told once the key is closed.
#[derive(Default)]
pub(super) struct Changes {
    /// Readers can see a difference, so `WATCH` and client-side caches must hear of it.
    modified: bool,
    notifications: SmallVec<[(Class, &'static CStr); 4]>,
}

impl Changes {
    #[inline]
    pub(super) fn note_modified(&mut self) {
        self.modified = true;
    }

    /// A notification that repeats the last one is sent once.
    #[inline]
    pub(super) fn notify(&mut self, class: Class, event: &'static CStr) {
        self.modified = true;
        if self.notifications.last() != Some(&(class, event)) {
            self.notifications.push((class, event));
        }
    }

    /// Closes the key, and then notifies. Another module may delete the key when it hears.
    #[inline]
    pub(super) fn publish(&self, ctx: &Ctx, name: &Str, key: Key<'_>) {
        drop(key);
        self.publish_closed(ctx, name);
    }

    #[inline]
    pub(super) fn publish_closed(&self, ctx: &Ctx, name: &Str) {
        if self.modified {
            ctx.signal_modified(name);
        }
        for &(class, event) in &self.notifications {
            ctx.notify(class, event, name);
        }
    }
}

/// Runs a client's write, and then writes the events that it raised. Those notify too, so they must
/// also come before the reply.
#[inline]
pub(super) fn for_client<R>(client: &Client<'_>, write: impl FnOnce() -> Outcome<R>) -> Outcome<R> {
    if client.was_blocked() && !Authority::of(client.ctx()).may_write() {
        return Err("TRYAGAIN writes were paused while the command waited".into());
    }
    let outcome = write();
    events::write_raised(client.ctx(), Route::OwnSlotOnly);
    outcome
}
