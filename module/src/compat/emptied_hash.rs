//! A hash that Redis's own cycle has emptied, and is deleting.
//!
//! That deletion is in no command, so Redis runs a module's jobs as soon as the removal hook returns.
//! It is then halfway through unlinking the key, and a key that is created beside it is lost from the
//! server's table.

use ebbtide_core::event::KeyType;

use super::{capabilities, hash_fields};
use crate::host::{Ctx, OwnedStr, State};

static LAST: State<Option<(usize, OwnedStr)>> = State::new(None);

/// Call it from the removal hook.
pub fn note_leaving(db: usize, name: &[u8]) {
    if capabilities().expires_fields_when_read {
        LAST.replace(Some((db, OwnedStr::new(name))));
    }
}

/// While this is so, no key may be created.
#[inline]
pub fn is_being_deleted(ctx: &Ctx) -> bool {
    let Some((db, name)) = LAST.take() else {
        return false;
    };
    let selected = ctx.db();
    ctx.select(db);
    let key = hash_fields::open(ctx, &name);
    let is_there = key.native_type() == KeyType::Hash && key.len() == 0;
    drop(key);
    ctx.select(selected);
    LAST.replace(is_there.then_some((db, name)));
    is_there
}
