//! Hearing what happens in the server: notifications, server events and arriving commands.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use redis_module::raw;

use super::context::NOTIFYING;
use super::server::{self, detached};
use super::{Class, Ctx, Flag, Global, Key, OK, OwnedStr, Str, guard};

/// Valkey's event for atomic slot migration. Redis uses this number for something else.
const VALKEY_MIGRATION_EVENT: u64 = 19;

/// What the server calls a removal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Deleted,
    Overwritten,
    Expired,
    Evicted,
}

pub enum ServerEvent {
    Cron,
    RoleChanged,
    /// One database, or all.
    Flushed(Option<usize>),
    Swapped(usize, usize),
    LoadingStarted,
    /// Whether or not it succeeded.
    LoadingEnded,
    /// An atomic slot migration, from or to this node.
    MigrationStarted,
    MigrationEnded,
    /// Redis has dropped migrated slots without a word about each key.
    SlotsDropped,
}

/// Each method does nothing unless implemented, and is called only once subscribed to.
pub trait Listener {
    fn notified(_ctx: &Ctx, _event: &[u8], _key: &Str) {}
    /// The value can still be read. It may live on under another name.
    fn key_leaving(_ctx: &Ctx, _cause: Cause, _name: &Str, _key: &mut Key) {}
    fn server_event(_ctx: &Ctx, _event: ServerEvent) {}
    fn command_arrived(_command: &FilteredCommand) {}
}

/// There is no unsubscribing.
pub fn subscribe_to_notifications<L: Listener>(classes: Class) {
    // SAFETY: the server keeps only the module and the callback.
    unsafe {
        api!(RedisModule_SubscribeToKeyspaceEvents(
            detached().raw(),
            classes.bits(),
            Some(on_notification::<L>)
        ))
    };
}

/// Does nothing on Redis 7.0.
pub fn subscribe_to_removals<L: Listener>() {
    subscribe(raw::REDISMODULE_EVENT_KEY, Some(on_removal::<L>));
}

/// Not from within a server event.
pub fn unsubscribe_from_removals() {
    subscribe(raw::REDISMODULE_EVENT_KEY, None);
}

pub fn subscribe_to_server_events<L: Listener>() {
    let common = [
        raw::REDISMODULE_EVENT_CRON_LOOP,
        raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
        raw::REDISMODULE_EVENT_FLUSHDB,
        raw::REDISMODULE_EVENT_SWAPDB,
        raw::REDISMODULE_EVENT_LOADING,
    ];
    let migration: &[u64] = match server::valkey_version() {
        Some(_) => &[VALKEY_MIGRATION_EVENT],
        None => &[
            raw::REDISMODULE_EVENT_CLUSTER_SLOT_MIGRATION,
            raw::REDISMODULE_EVENT_CLUSTER_SLOT_MIGRATION_TRIM,
        ],
    };
    for id in common.iter().chain(migration) {
        subscribe(*id, Some(on_server_event::<L>));
    }
}

/// A server that does not know the event refuses, and then it never happens there.
fn subscribe(id: u64, callback: raw::RedisModuleEventCallback) {
    let event = raw::RedisModuleEvent { id, dataver: 1 };
    // SAFETY: the server keeps only the module and the callback.
    unsafe { api!(RedisModule_SubscribeToServerEvent(detached().raw(), event, callback)) };
}

unsafe extern "C" fn on_notification<L: Listener>(
    ctx: *mut raw::RedisModuleCtx,
    _: c_int,
    event: *const c_char,
    key: *mut raw::RedisModuleString,
) -> c_int {
    if !NOTIFYING.get() {
        // SAFETY: the server lends all three for this call.
        guard(|| unsafe {
            L::notified(&*ctx.cast(), CStr::from_ptr(event).to_bytes(), &*key.cast())
        });
    }
    OK
}

unsafe extern "C" fn on_removal<L: Listener>(
    ctx: *mut raw::RedisModuleCtx,
    _: raw::RedisModuleEvent,
    subevent: u64,
    data: *mut c_void,
) {
    let cause = match subevent {
        raw::REDISMODULE_SUBEVENT_KEY_EXPIRED => Cause::Expired,
        raw::REDISMODULE_SUBEVENT_KEY_EVICTED => Cause::Evicted,
        raw::REDISMODULE_SUBEVENT_KEY_OVERWRITTEN => Cause::Overwritten,
        _ => Cause::Deleted,
    };
    // SAFETY: this event's data is a `KeyInfo`, whose handle and its name are lent for this call.
    guard(|| unsafe {
        let key = (*data.cast::<raw::RedisModuleKeyInfoV1>()).key;
        let name = api!(RedisModule_GetKeyNameFromModuleKey(key));
        L::key_leaving(&*ctx.cast(), cause, &*name.cast(), &mut *key.cast())
    });
}

unsafe extern "C" fn on_server_event<L: Listener>(
    ctx: *mut raw::RedisModuleCtx,
    event: raw::RedisModuleEvent,
    subevent: u64,
    data: *mut c_void,
) {
    use raw::*;
    let event = match (event.id, subevent) {
        (REDISMODULE_EVENT_CRON_LOOP, _) => ServerEvent::Cron,
        (REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, _) => ServerEvent::RoleChanged,
        (REDISMODULE_EVENT_FLUSHDB, REDISMODULE_SUBEVENT_FLUSHDB_END) => {
            // SAFETY: this event's data is a `FlushInfo`.
            ServerEvent::Flushed(
                unsafe { *data.cast::<RedisModuleFlushInfo>() }.dbnum.try_into().ok(),
            )
        }
        (REDISMODULE_EVENT_SWAPDB, _) => {
            // SAFETY: this event's data is a `SwapDbInfo`.
            let swap = unsafe { *data.cast::<RedisModuleSwapDbInfo>() };
            ServerEvent::Swapped(swap.dbnum_first as usize, swap.dbnum_second as usize)
        }
        (
            REDISMODULE_EVENT_LOADING,
            REDISMODULE_SUBEVENT_LOADING_ENDED | REDISMODULE_SUBEVENT_LOADING_FAILED,
        ) => ServerEvent::LoadingEnded,
        (REDISMODULE_EVENT_LOADING, _) => ServerEvent::LoadingStarted,
        // Import and export start, then abort, then complete, in that order of numbers.
        (VALKEY_MIGRATION_EVENT, 0 | 1) if server::valkey_version().is_some() => {
            ServerEvent::MigrationStarted
        }
        (VALKEY_MIGRATION_EVENT, 2..=5) if server::valkey_version().is_some() => {
            ServerEvent::MigrationEnded
        }
        (
            REDISMODULE_EVENT_CLUSTER_SLOT_MIGRATION,
            REDISMODULE_SUBEVENT_CLUSTER_SLOT_MIGRATION_IMPORT_STARTED
            | REDISMODULE_SUBEVENT_CLUSTER_SLOT_MIGRATION_MIGRATE_STARTED,
        ) => ServerEvent::MigrationStarted,
        (
            REDISMODULE_EVENT_CLUSTER_SLOT_MIGRATION,
            ..=REDISMODULE_SUBEVENT_CLUSTER_SLOT_MIGRATION_MIGRATE_COMPLETED,
        ) => ServerEvent::MigrationEnded,
        (
            REDISMODULE_EVENT_CLUSTER_SLOT_MIGRATION_TRIM,
            REDISMODULE_SUBEVENT_CLUSTER_SLOT_MIGRATION_TRIM_BACKGROUND,
        ) => ServerEvent::SlotsDropped,
        _ => return,
    };
    // SAFETY: the server lends the context.
    guard(|| L::server_event(unsafe { &*ctx.cast() }, event));
}

/// Runs `job` when the current command is over, within its replicated transaction.
/// False where the server cannot: on Redis 7.0, on a replica, and while loading.
pub fn after_command(job: fn(&Ctx)) -> bool {
    unsafe extern "C" fn run(ctx: *mut raw::RedisModuleCtx, job: *mut c_void) {
        // SAFETY: `job` is the function pointer given below, and the server lends the context.
        guard(|| unsafe { std::mem::transmute::<*mut c_void, fn(&Ctx)>(job)(&*ctx.cast()) });
    }
    let Some(add) = optional_api!(RedisModule_AddPostNotificationJob) else {
        return false;
    };
    // SAFETY: the server keeps only the module, the selected database and the two pointers.
    unsafe { add(detached().raw(), Some(run), job as *mut c_void, None) == OK }
}

/// A look at each command before it runs. Every command pays for one, so it is on only when needed.
pub struct Filter(Flag<*mut raw::RedisModuleCommandFilter>);

impl Filter {
    pub const fn new() -> Self {
        Self(Global::cell(null_mut()))
    }

    pub fn enable<L: Listener>(&self) {
        extern "C" fn on_command<L: Listener>(command: *mut raw::RedisModuleCommandFilterCtx) {
            guard(|| L::command_arrived(&FilteredCommand(command)));
        }
        if self.0.get().is_null() {
            let not_our_calls = raw::REDISMODULE_CMDFILTER_NOSELF as c_int;
            // SAFETY: the server keeps only the module and the callback.
            self.0.set(unsafe {
                api!(RedisModule_RegisterCommandFilter(
                    detached().raw(),
                    Some(on_command::<L>),
                    not_our_calls
                ))
            });
        }
    }

    /// Not from within a filter.
    pub fn disable(&self) {
        let filter = self.0.replace(null_mut());
        if !filter.is_null() {
            // SAFETY: it is registered, and is forgotten here.
            unsafe { api!(RedisModule_UnregisterCommandFilter(detached().raw(), filter)) };
        }
    }
}

pub struct FilteredCommand(*mut raw::RedisModuleCommandFilterCtx);

impl FilteredCommand {
    /// Whether the argument at `index` is one of `words`, in any case. The command's name is at 0.
    #[inline]
    pub fn has(&self, index: c_int, words: &[&str]) -> bool {
        // SAFETY: the argument is null past the end, and otherwise live for this call.
        unsafe { api!(RedisModule_CommandFilterArgGet(self.0, index)).cast::<Str>().as_ref() }
            .map(Str::bytes)
            .is_some_and(|arg| words.iter().any(|word| arg.eq_ignore_ascii_case(word.as_bytes())))
    }

    pub fn rename(&self, name: &str) {
        // SAFETY: the server takes the string.
        unsafe {
            api!(RedisModule_CommandFilterArgReplace(self.0, 0, OwnedStr::new(name).into_raw()))
        };
    }
}
