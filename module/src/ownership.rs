//! Which keys of a cluster are this node's, while slots come and go.
//!
//! The server is the only authority on that. Rather than mirror its table, the module asks it to run
//! a command on the key, which it refuses for a slot that is elsewhere, and for a missing key in a
//! slot that is migrating.

use std::collections::BTreeSet;

use ebbtide_core::slot;
use ebbtide_core::time::UnixMillis;

use crate::compat::clock;
use crate::host::{Ctx, Flags, OwnedStr, ServerCommand, State, Str, server};

/// Valkey deletes the keys of a migrated slot around the time that it reports the end.
const MIGRATION_AFTERMATH_MS: u64 = 1000;

struct Migrations {
    /// Atomic migrations under way, from or to this node.
    running: usize,
    last_ended_at: UnixMillis,
    /// The addresses of Ebbtide's values that were serialised since the server's last cron tick.
    serialized: BTreeSet<usize>,
}

static MIGRATIONS: State<Migrations> = State::new(Migrations {
    running: 0,
    last_ended_at: UnixMillis::ZERO,
    serialized: BTreeSet::new(),
});

/// The command without which a cluster node cannot ask, if this is one and lacks it.
pub fn missing_command(ctx: &Ctx) -> Option<&'static std::ffi::CStr> {
    Some(ServerCommand::Type.name())
        .filter(|name| server::is_clustered() && !ctx.knows_command(name))
}

/// Whether a client could write `name` on this node now.
pub fn accepts(ctx: &Ctx, name: &Str) -> bool {
    !server::is_clustered() || ctx.call(ServerCommand::Type, &[name]).is_some()
}

/// Whether a client could create a key in the slot of `name`. It cannot while that migrates.
fn accepts_new_keys_beside(ctx: &Ctx, name: &[u8]) -> bool {
    accepts(ctx, &OwnedStr::new(slot::key_in("ebb:absent", slot::of(name))))
}

/// False for a key that an atomic migration is still importing, or has taken away. Another node
/// decides when that one expires.
#[inline]
pub fn decides_for(ctx: &Ctx, name: &[u8]) -> bool {
    !server::is_clustered()
        || server::can_access_slot(|| slot::of(name))
            .unwrap_or_else(|| !is_migrating() || accepts_new_keys_beside(ctx, name))
}

fn is_migrating() -> bool {
    let migrations = MIGRATIONS.borrow();
    migrations.running > 0 || clock::now().since(migrations.last_ended_at) < MIGRATION_AFTERMATH_MS
}

pub fn migration_started() {
    MIGRATIONS.borrow_mut().running += 1;
}

pub fn migration_ended() {
    let mut migrations = MIGRATIONS.borrow_mut();
    migrations.running = migrations.running.saturating_sub(1);
    migrations.last_ended_at = clock::now();
}

pub fn note_serialized<T>(value: &T) {
    if server::is_clustered() && !server::flags().contains(Flags::FORKED_CHILD) {
        MIGRATIONS.borrow_mut().serialized.insert(std::ptr::from_ref(value).addr());
    }
}

pub fn forget_serialized() {
    MIGRATIONS.borrow_mut().serialized.clear();
}

/// Whether a value is being deleted by `MIGRATE`, and so takes with it whatever is due.
pub fn is_moving_away<T>(ctx: &Ctx, name: &[u8], value: &T) -> bool {
    let serialized = MIGRATIONS.borrow().serialized.contains(&std::ptr::from_ref(value).addr());
    serialized && !accepts_new_keys_beside(ctx, name)
}
