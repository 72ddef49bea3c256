//! Everything that is particular to a release of the server.
//!
//! One library serves every server by asking once what it can do. Only this folder looks at the
//! answers, so the layers above it read as if all servers were alike.

pub mod clock;
pub mod emptied_hash;
pub mod expired_keys;
pub mod hash_fields;
pub mod import_mode;
pub mod removal_notices;
pub mod selected_db;
pub mod server_cycle;
pub mod setting_override;

use std::ops::Range;

use crate::host::{Class, StateCell, hooks, server};

/// Seen in 9.0.3 and 9.1.0. Where the bug is absent the workaround does no harm, so this errs wide.
const VALKEY_LOSES_SELECTED_DB: Range<u32> = 0x08_01_00..0x09_02_00;
const VALKEY_DROPS_DUE_FIELDS_FROM: u32 = 0x09_01_00;
const VALKEY_HAS_IMPORT_MODE_FROM: u32 = 0x08_01_00;

#[derive(Clone, Copy)]
struct Capabilities {
    /// A module hears of a key before it goes, and may write after the command (Redis 7.2).
    removal_hook: bool,
    /// The clock stands still during a command, script or transaction (Redis 7.2).
    frozen_clock: bool,
    /// A command filter is told whose command it sees, and sees a paused one only once (Redis 7.2).
    filters_know_clients: bool,
    /// A module can add to a snapshot only when it has something to add (Redis 7.2).
    optional_appendix: bool,
    expired_keys: ExpiredKeys,
    /// A client stays in its database when a module hears of its `MOVE` or `COPY`.
    keeps_selected_db: bool,
    import_mode: bool,
    field_ttls: FieldTtls,
    /// Reading a hash's field that is due removes it (Redis).
    expires_fields_when_read: bool,
    drops_due_fields_at_load: bool,
}

/// How a module can read the TTLs of a hash's fields.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FieldTtls {
    /// Redis 8.
    ByHandle,
    /// Redis 7.4 and Valkey 9.
    ByCommand,
    /// The server has none, or a command that they need has been renamed.
    Absent,
}

/// How a module can see a key that is past its deadline, without the server removing it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ExpiredKeys {
    /// Redis 8.
    ByOpenFlag,
    /// Redis 7.2 and 7.4, and Valkey.
    WithinNotification,
    /// Redis 7.0.
    Never,
}

static CAPABILITIES: StateCell<Option<Capabilities>> = StateCell::new(None);

pub fn detect() {
    let valkey = server::valkey_version();
    CAPABILITIES.set(Some(Capabilities {
        removal_hook: server::has_jobs(),
        frozen_clock: server::command_time_us().is_some(),
        filters_know_clients: server::has_jobs(),
        optional_appendix: server::has_jobs(),
        expired_keys: match (server::opens_expired_keys(), server::has_jobs()) {
            (true, _) => ExpiredKeys::ByOpenFlag,
            (false, true) => ExpiredKeys::WithinNotification,
            (false, false) => ExpiredKeys::Never,
        },
        keeps_selected_db: !valkey.is_some_and(|v| VALKEY_LOSES_SELECTED_DB.contains(&v)),
        import_mode: valkey.is_some_and(|version| version >= VALKEY_HAS_IMPORT_MODE_FROM),
        field_ttls: hash_fields::detect(),
        expires_fields_when_read: valkey.is_none(),
        drops_due_fields_at_load: valkey.is_some_and(|v| v >= VALKEY_DROPS_DUE_FIELDS_FROM),
    }));
}

#[inline]
fn capabilities() -> Capabilities {
    CAPABILITIES.get().expect("they are detected first of all")
}

pub fn filters_know_clients() -> bool {
    capabilities().filters_know_clients
}

/// Whether this server saves snapshots without the module's list of keys.
pub fn snapshots_lack_list() -> bool {
    !capabilities().optional_appendix
}

/// Whether the command that a filter sees now is about to be held by a pause, and filtered again.
pub fn will_filter_again() -> bool {
    !filters_know_clients() && server::writes_are_paused()
}

/// Starts hearing what happens to keys, for good. Every client pays a little for that, so it waits
/// until there is a pattern or a key of Ebbtide's.
#[inline]
pub fn hear_keys() {
    if !hooks::hears_keys() {
        hooks::hear(Class::GENERIC | Class::LOADED);
        removal_notices::install();
        selected_db::install();
    }
}
