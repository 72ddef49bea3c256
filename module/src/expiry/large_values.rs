//! Having the server free an expired collection of its own in the background.
//!
//! Redis frees an expired value in place by default, so a visit unlinks a large one itself. Only
//! Redis 8 shows a key after its deadline, though: elsewhere any look at it makes the server expire
//! it. There the visit comes in the key's last millisecond, and a slice that is too late for that
//! turns `lazyfree-lazy-expire` on for its own length. No client runs meanwhile, so none sees it.

use ebbtide_core::event::KeyType;
use ebbtide_core::time::UnixMillis;

use super::{redis70, removal};
use crate::host::{Access, Class, Ctx, OwnedAnswer, OwnedStr, Str};
use crate::lazyfree;

const SETTING: &str = "lazyfree-lazy-expire";

/// Whether freeing one of the server's own values can take long.
pub(super) fn may_be_large(key_type: KeyType) -> bool {
    !matches!(key_type, KeyType::String | KeyType::Other)
}

/// Expires a key that is due and large, as the server would. Says whether it was.
pub(super) fn unlink_if_large(ctx: &Ctx, name: &Str, now: UnixMillis) -> bool {
    let mut key = ctx.open(name, Access::Salvage);
    let due_and_large = may_be_large(key.native_type())
        && lazyfree::is_large(key.len())
        && key.deadline().is_due(now);
    if due_and_large {
        removal::EXPIRING.set(true);
        key.unlink();
        removal::EXPIRING.set(false);
        ctx.replicate(c"UNLINK", &[name], &[]);
        ctx.signal_modified(name);
        ctx.notify(Class::EXPIRED, c"expired", name);
        redis70::notified(ctx, b"expired", name);
    }
    due_and_large
}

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
