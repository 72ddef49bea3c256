//! Who decides that something has expired.

use crate::host::{Ctx, Flags, server};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Authority {
    /// A primary that may write: it removes what is due, and replicates that.
    Decides,
    /// A primary whose writes are paused. What is due is hidden.
    Paused,
    /// A replica, asked by a client. What is due is hidden.
    Follows,
    /// Applying decisions that were already made. Nothing is due, whatever the clock says.
    Obeys,
}

impl Authority {
    pub fn of(ctx: &Ctx) -> Self {
        let flags = ctx.flags();
        if ctx.must_obey(flags) {
            Self::Obeys
        } else if flags.contains(Flags::REPLICA) {
            Self::Follows
        } else if server::writes_are_paused() {
            Self::Paused
        } else {
            Self::Decides
        }
    }

    /// Whether a removal here makes an event.
    pub fn is_primary(self) -> bool {
        matches!(self, Self::Decides | Self::Paused)
    }
}
