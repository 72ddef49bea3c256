//! Having Redis 7 free expired collections in the background.
//!
//! Once its deadline has passed, a key there cannot be measured or unlinked: any look at it makes
//! the server expire it, in place by default. So a slice that comes late to a collection turns
//! `lazyfree-lazy-expire` on for its own length. No client runs meanwhile, so none sees that.

use crate::host::{Ctx, OwnedAnswer, OwnedStr};

const SETTING: &str = "lazyfree-lazy-expire";

/// Puts the setting back when dropped. Where the server refuses, it is simply left as it is.
pub(super) struct LazyExpire<'a> {
    ctx: &'a Ctx,
    was_off: bool,
}

impl<'a> LazyExpire<'a> {
    pub(super) fn turn_on(ctx: &'a Ctx) -> Self {
        let was_off = config(ctx, ["GET", SETTING])
            .is_some_and(|answer| answer.get(1).and_then(|value| value.bytes()) == Some(b"no"));
        if was_off {
            config(ctx, ["SET", SETTING, "yes"]);
        }
        Self { ctx, was_off }
    }
}

impl Drop for LazyExpire<'_> {
    fn drop(&mut self) {
        if self.was_off {
            config(self.ctx, ["SET", SETTING, "no"]);
        }
    }
}

fn config<const N: usize>(ctx: &Ctx, args: [&str; N]) -> Option<OwnedAnswer> {
    ctx.call(c"CONFIG", OwnedStr::borrow_all(&args.map(OwnedStr::new)))
}
