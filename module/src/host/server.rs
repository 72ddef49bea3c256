//! What this server can do.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use redis_module::raw;

use super::{Ctx, Flag, Flags, Global, OK};

/// Valkey's `HANDLE_ATOMIC_SLOT_MIGRATION`, without which it refuses to migrate that way.
const VALKEY_HANDLES_MIGRATION: u32 = 1 << 5;
/// Valkey's `SKIP_COMMAND_VALIDATION`, which spares a lookup of each command that is replicated.
const VALKEY_SKIPS_VALIDATION: u32 = 1 << 4;

type MustObey = unsafe extern "C" fn(*mut raw::RedisModuleCtx) -> c_int;

static DETACHED: Flag<Option<&'static Ctx>> = Global::cell(None);
static OPEN_MODES: Flag<u32> = Global::cell(0);
static VALKEY_VERSION: Flag<Option<u32>> = Global::cell(None);
static CLUSTERED: Flag = Global::cell(false);
pub(super) static MUST_OBEY: Flag<Option<MustObey>> = Global::cell(None);

pub(super) fn attach(ctx: &Ctx) -> Result<(), String> {
    if optional_api!(RedisModule_LoadConfigs).is_none() {
        return Err("it needs Redis 7.0 or later, or Valkey".into());
    }
    let mut options = raw::REDISMODULE_OPTIONS_HANDLE_IO_ERRORS
        | raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED
        | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD;
    let (mut open_key, mut must_obey) = (null_mut::<c_void>(), None::<MustObey>);
    let open_modes = optional_api!(RedisModule_GetOpenKeyModesAll);
    // SAFETY: `GetApi` writes one function pointer, of the type that Valkey declares. A detached
    // context lives until it is freed, which only `detach` does.
    unsafe {
        if api!(RedisModule_GetApi(c"ValkeyModule_OpenKey".as_ptr(), (&raw mut open_key).cast()))
            == OK
        {
            VALKEY_VERSION.set(Some(api!(RedisModule_GetServerVersion()) as u32));
            options |= VALKEY_HANDLES_MIGRATION | VALKEY_SKIPS_VALIDATION;
        }
        api!(RedisModule_GetApi(
            c"ValkeyModule_MustObeyClient".as_ptr(),
            (&raw mut must_obey).cast()
        ));
        api!(RedisModule_SetModuleOptions(ctx.raw(), options as c_int));
        DETACHED
            .set(api!(RedisModule_GetDetachedThreadSafeContext(ctx.raw())).cast::<Ctx>().as_ref());
        OPEN_MODES.set(open_modes.map_or(0, |all| all() as u32));
    }
    MUST_OBEY.set(must_obey);
    CLUSTERED.set(ctx.flags().contains(Flags::CLUSTER));
    Ok(())
}

/// For a load that is refused.
pub(super) fn detach() {
    if let Some(ctx) = DETACHED.take() {
        // SAFETY: the library is about to be unloaded, so nothing will use the context again.
        unsafe { api!(RedisModule_FreeThreadSafeContext(ctx.raw())) }
    }
}

/// A context for subscribing and for asking about the server, where a callback was given none.
pub fn detached() -> &'static Ctx {
    DETACHED.get().expect("the module is loaded")
}

pub fn flags() -> Flags {
    detached().flags()
}

pub(super) fn open_modes() -> u32 {
    OPEN_MODES.get()
}

/// Whether a module hears of a key before it goes, and may write after the command (7.2 and later).
#[inline]
pub fn has_key_events() -> bool {
    optional_api!(RedisModule_AddPostNotificationJob).is_some()
}

/// Whether a key can be opened after its deadline without being removed (Redis 8).
pub fn shows_expired_keys() -> bool {
    open_modes() & raw::REDISMODULE_OPEN_KEY_ACCESS_EXPIRED != 0
}

/// As 0x00MMmmpp, and `None` on Redis.
pub fn valkey_version() -> Option<u32> {
    VALKEY_VERSION.get()
}

#[inline]
pub fn is_clustered() -> bool {
    CLUSTERED.get()
}

/// Replicating anything now would kill the server.
pub fn writes_are_paused() -> bool {
    // SAFETY: takes no arguments.
    unsafe { api!(RedisModule_AvoidReplicaTraffic()) != 0 }
}

/// Whether keys in `slot` are this node's to touch, on a server that can say (Redis 8.4).
pub fn can_access_slot(slot: impl FnOnce() -> u16) -> Option<bool> {
    let can_access = optional_api!(RedisModule_ClusterCanAccessKeysInSlot)?;
    // SAFETY: takes a number.
    Some(unsafe { can_access(slot().into()) } != 0)
}
