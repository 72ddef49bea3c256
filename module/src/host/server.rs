//! Questions about the server as a whole.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::time::SystemTime;

use ebbtide_core::time::UnixMillis;
use redis_module::raw;

use super::{Ctx, Flags, OK, StateCell};

/// Valkey's `HANDLE_ATOMIC_SLOT_MIGRATION`, without which it refuses to migrate that way.
const VALKEY_HANDLES_MIGRATION: u32 = 1 << 5;
/// Valkey's `SKIP_COMMAND_VALIDATION`, which spares a lookup of each command that is replicated.
const VALKEY_SKIPS_VALIDATION: u32 = 1 << 4;
const NODE_ID_LEN: usize = raw::REDISMODULE_NODE_ID_LEN as usize;

type MustObey = unsafe extern "C" fn(*mut raw::RedisModuleCtx) -> c_int;

#[derive(Clone, Copy)]
struct Server {
    detached: Option<&'static Ctx>,
    valkey_version: Option<u32>,
    clustered: bool,
    must_obey: Option<MustObey>,
}

static SERVER: StateCell<Server> = StateCell::new(Server {
    detached: None,
    valkey_version: None,
    clustered: false,
    must_obey: None,
});

pub(super) fn attach(ctx: &Ctx) {
    let mut options = raw::REDISMODULE_OPTIONS_HANDLE_IO_ERRORS
        | raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED
        | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD;
    let (mut open_key, mut must_obey) = (null_mut::<c_void>(), None::<MustObey>);
    // SAFETY: `GetApi` writes one function pointer, of the type that Valkey declares. A detached
    // context lives until it is freed, which only `detach` does.
    unsafe {
        let get = |name: &CStr, place| api!(RedisModule_GetApi(name.as_ptr(), place)) == OK;
        let is_valkey = get(c"ValkeyModule_OpenKey", (&raw mut open_key).cast());
        get(c"ValkeyModule_MustObeyClient", (&raw mut must_obey).cast());
        if is_valkey {
            options |= VALKEY_HANDLES_MIGRATION | VALKEY_SKIPS_VALIDATION;
        }
        api!(RedisModule_SetModuleOptions(ctx.raw(), options as c_int));
        SERVER.set(Server {
            detached: api!(RedisModule_GetDetachedThreadSafeContext(ctx.raw()))
                .cast::<Ctx>()
                .as_ref(),
            valkey_version: is_valkey.then(|| api!(RedisModule_GetServerVersion()) as u32),
            clustered: ctx.flags().contains(Flags::CLUSTER),
            must_obey,
        });
    }
}

/// Frees what `attach` made. Call it when loading fails, since the server then unloads the library.
pub(super) fn detach() {
    if let Some(ctx) = SERVER.replace(Server { detached: None, ..SERVER.get() }).detached {
        // SAFETY: the library is about to be unloaded, so nothing will use the context again.
        unsafe { api!(RedisModule_FreeThreadSafeContext(ctx.raw())) }
    }
}

/// A context for subscribing and for asking about the server, where a callback was given none.
#[inline]
pub fn detached() -> &'static Ctx {
    SERVER.get().detached.expect("the module is loaded")
}

pub fn flags() -> Flags {
    detached().flags()
}

/// Whether Valkey says that the client of `ctx` applies another node's decisions.
pub(super) fn must_obey(ctx: &Ctx) -> bool {
    // SAFETY: the context is live.
    SERVER.get().must_obey.is_some_and(|must_obey| unsafe { must_obey(ctx.raw()) } != 0)
}

/// As 0x00MMmmpp, and `None` on Redis.
pub fn valkey_version() -> Option<u32> {
    SERVER.get().valkey_version
}

/// Whether there is [`after_command`](super::hooks::after_command), and the hook before a removal.
pub fn has_jobs() -> bool {
    optional_api!(RedisModule_AddPostNotificationJob).is_some()
}

/// Whether [`Access::InspectExpired`](super::Access) shows a key past its deadline.
pub fn opens_expired_keys() -> bool {
    // SAFETY: takes no arguments.
    let modes = optional_api!(RedisModule_GetOpenKeyModesAll).map_or(0, |all| unsafe { all() });
    modes as u32 & raw::REDISMODULE_OPEN_KEY_ACCESS_EXPIRED != 0
}

/// The Unix time in microseconds at which the running command began, on a server that says.
#[inline]
pub fn command_time_us() -> Option<u64> {
    // SAFETY: takes no arguments.
    optional_api!(RedisModule_CachedMicroseconds).map(|cached| unsafe { cached() } as u64)
}

/// The Unix time in microseconds. Unlike the time of a command, it never stands still.
pub fn wall_time_us() -> u64 {
    match optional_api!(RedisModule_Microseconds) {
        // SAFETY: takes no arguments.
        Some(microseconds) => (unsafe { microseconds() }) as u64,
        None => SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as u64),
    }
}

pub fn wall_time() -> UnixMillis {
    UnixMillis(wall_time_us() / 1000)
}

#[inline]
pub fn is_clustered() -> bool {
    SERVER.get().clustered
}

/// Whether the cluster's own table has this node as a replica.
pub fn is_cluster_replica() -> bool {
    // The server wants the id terminated, and does not give it so.
    let (mut id, mut flags) = ([0; NODE_ID_LEN + 1], 0);
    // SAFETY: the node's id is null outside a cluster, and otherwise of that length. The server
    // writes only to the places that are not null.
    unsafe {
        let Some(own) = api!(RedisModule_GetMyClusterID()).cast::<[_; NODE_ID_LEN]>().as_ref()
        else {
            return false;
        };
        id[..NODE_ID_LEN].copy_from_slice(own);
        let (ctx, id, flags) = (detached().raw(), id.as_ptr(), &raw mut flags);
        api!(RedisModule_GetClusterNodeInfo(ctx, id, null_mut(), null_mut(), null_mut(), flags));
    }
    flags as u32 & raw::REDISMODULE_NODE_SLAVE != 0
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

/// Fields of one section of `INFO`. One that the server lacks is empty.
pub fn info<const N: usize>(section: &CStr, fields: [&CStr; N]) -> [String; N] {
    info_of(section, fields.into_iter()).try_into().expect("there is one for each field")
}

/// As [`info`], for any number of fields.
pub fn info_of<'a>(section: &CStr, fields: impl Iterator<Item = &'a CStr>) -> Vec<String> {
    let ctx = detached().raw();
    // SAFETY: each value is null or a C string, and is copied before the section is freed.
    unsafe {
        let info = api!(RedisModule_GetServerInfo(ctx, section.as_ptr()));
        let values = fields.map(|field| {
            let value = api!(RedisModule_ServerInfoGetFieldC(info, field.as_ptr())).as_ref();
            value.map(|value| CStr::from_ptr(value).to_string_lossy().into()).unwrap_or_default()
        });
        let values = values.collect();
        api!(RedisModule_FreeServerInfo(ctx, info));
        values
    }
}

/// Lets a server that is loading tell its clients so. Panics if a key is open.
pub fn answer_clients_while_loading() {
    super::open_keys::assert_none_open();
    if flags().contains(Flags::LOADING) {
        let clients = raw::REDISMODULE_YIELD_FLAG_CLIENTS as c_int;
        // SAFETY: the context is live, and there is no message.
        unsafe { api!(RedisModule_Yield(detached().raw(), clients, std::ptr::null())) }
    }
}
