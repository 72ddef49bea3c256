//! Hearing what happens in the server: notifications, removals and server events.

use std::any::Any;
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};

use ebbtide_core::removal::Cause;
use ebbtide_core::value::Value;
use redis_module::raw;

use super::server::{self, detached};
use super::{Class, Ctx, Key, MainThread, OK, Str, guard, open_keys};

/// Valkey's event for atomic slot migration. Redis uses this number for something else.
const VALKEY_MIGRATION_EVENT: u64 = 19;

/// The keyspace notifications that matter to expiry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Notification {
    DeadlineSet,
    DeadlineCleared,
    /// The key was read from a snapshot.
    Loaded,
    /// A whole value has arrived, with any TTL that it has, by `RENAME`, `COPY` or `RESTORE`.
    Arrived,
    MovedIn,
    MovedOut,
    RenamedAway,
    Deleted,
    Expired,
    Evicted,
    /// `SET`, or a command that stores its result, has written the whole key.
    Stored,
    /// A part of a value has been written, and the command is known to be done with that value.
    /// Some are not: `SPOP` notifies first, and `INCRBYFLOAT` replies from the value afterwards.
    Written,
    /// The same for fields of a hash, except in the two ways that follow.
    FieldsWritten,
    FieldDeadlineSet,
    FieldsExpired,
    StreamAdded,
    /// A read found no such key. It may be in the middle of opening it, so open nothing.
    Missed,
    Other,
}

impl Notification {
    #[inline]
    fn named(name: &[u8]) -> Self {
        match name {
            b"expire" => Self::DeadlineSet,
            b"persist" => Self::DeadlineCleared,
            b"loaded" => Self::Loaded,
            b"rename_to" | b"copy_to" | b"restore" => Self::Arrived,
            b"move_to" => Self::MovedIn,
            b"move_from" => Self::MovedOut,
            b"rename_from" => Self::RenamedAway,
            b"del" => Self::Deleted,
            b"expired" => Self::Expired,
            b"evicted" => Self::Evicted,
            b"set" | [.., b's', b't', b'o', b'r', b'e'] => Self::Stored,
            b"incrby" | b"append" | b"setrange" | b"setbit" | b"lpush" | b"rpush" | b"sadd"
            | b"srem" | b"zadd" | b"zincr" | b"zrem" => Self::Written,
            b"hset" | b"hdel" | b"hincrby" | b"hincrbyfloat" | b"hpersist" => Self::FieldsWritten,
            b"hexpire" => Self::FieldDeadlineSet,
            b"hexpired" => Self::FieldsExpired,
            b"keymiss" => Self::Missed,
            b"xadd" => Self::StreamAdded,
            _ => Self::Other,
        }
    }
}

pub enum ServerEvent {
    Cron,
    ConfigChanged,
    RoleChanged,
    ReplicaAttached,
    /// The server is about to write its append-only file and its sockets. See [`hear_turns`].
    TurnEnding,
    /// One database, or all.
    FlushStarting(Option<usize>),
    Flushed(Option<usize>),
    Swapped(usize, usize),
    LoadingStarted {
        from_primary: bool,
    },
    /// Stands in for `Cron` during loading.
    LoadingProgressed,
    /// Whether or not it succeeded.
    LoadingEnded,
    /// An atomic slot migration, from or to this node.
    MigrationStarted,
    MigrationEnded,
    /// Redis has dropped migrated slots without a word about each key.
    SlotsDropped,
}

/// What is to become of one of Ebbtide's values, if its removal ends with the server freeing it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Disposal {
    Free,
    /// Pass it to [`Listener::value_kept`]. A value that is only being renamed never gets there.
    Keep,
}

pub trait Listener {
    fn notified(&self, ctx: &Ctx, notification: Notification, name: &Str);
    /// The value can still be read. It may live on under another name.
    fn key_leaving(&self, ctx: &Ctx, cause: Cause, name: &Str, key: &mut Key<'_>) -> Disposal;
    /// In place of `key_leaving` on a server that lacks that hook, and only for Ebbtide's types.
    fn own_value_leaving(&self, db: usize, name: &Str, value: Value<'_>) -> Disposal;
    fn value_kept(&self, value: Box<dyn Any + Send>);
    fn server_event(&self, ctx: &Ctx, event: ServerEvent);
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Removals {
    NotWanted,
    Subscribed,
    Suspended,
    Unsupported,
}

type Peek<'a> = &'a mut dyn FnMut(&Ctx);

struct Hooks {
    listener: Cell<Option<&'static dyn Listener>>,
    classes: Cell<Class>,
    removals: Cell<Removals>,
    /// The module is changing keys, and has dealt with all that it would hear of that.
    muted: Cell<bool>,
    /// The name of the notification that the module is sending, by which it is known again.
    sending: Cell<*const c_char>,
    /// A `Peek` on the stack of [`within_notification`], or null.
    peek: Cell<*mut c_void>,
    in_server_event: Cell<bool>,
    hears_turns: Cell<bool>,
}

static HOOKS: MainThread<Hooks> = MainThread::of_cells(Hooks {
    listener: Cell::new(None),
    classes: Cell::new(Class::empty()),
    removals: Cell::new(Removals::NotWanted),
    muted: Cell::new(false),
    sending: Cell::new(std::ptr::null()),
    peek: Cell::new(std::ptr::null_mut()),
    in_server_event: Cell::new(false),
    hears_turns: Cell::new(false),
});

pub(super) fn listener() -> &'static dyn Listener {
    HOOKS.listener.get().expect("it is installed before anything is subscribed to")
}

/// The listener, if it must hear of Ebbtide's values from their types' own callbacks.
pub(super) fn listener_without_removal_hook() -> Option<&'static dyn Listener> {
    (HOOKS.removals.get() == Removals::Unsupported && !HOOKS.muted.get()).then(listener)
}

/// Subscribes `listener` to server events. It hears of keys only after [`hear`].
pub fn install(listener: &'static dyn Listener) {
    HOOKS.listener.set(Some(listener));
    let common = [
        raw::REDISMODULE_EVENT_CRON_LOOP,
        raw::REDISMODULE_EVENT_CONFIG,
        raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
        raw::REDISMODULE_EVENT_REPLICA_CHANGE,
        raw::REDISMODULE_EVENT_FLUSHDB,
        raw::REDISMODULE_EVENT_SWAPDB,
        raw::REDISMODULE_EVENT_LOADING,
        raw::REDISMODULE_EVENT_LOADING_PROGRESS,
    ];
    let migration: &[u64] = match server::valkey_version() {
        Some(_) => &[VALKEY_MIGRATION_EVENT],
        None => &[
            raw::REDISMODULE_EVENT_CLUSTER_SLOT_MIGRATION,
            raw::REDISMODULE_EVENT_CLUSTER_SLOT_MIGRATION_TRIM,
        ],
    };
    for id in common.iter().chain(migration) {
        subscribe(*id, Some(on_server_event));
    }
}

/// Whether the listener hears of keys at all.
#[inline]
pub fn hears_keys() -> bool {
    HOOKS.removals.get() != Removals::NotWanted
}

/// Starts hearing of removals, and of notifications in these classes. There is no way to stop.
pub fn hear(classes: Class) {
    let added = classes - HOOKS.classes.replace(HOOKS.classes.get() | classes);
    if !added.is_empty() {
        // SAFETY: the server keeps only the module and the callback.
        unsafe {
            api!(RedisModule_SubscribeToKeyspaceEvents(
                detached().raw(),
                added.bits(),
                Some(on_notification)
            ))
        };
    }
    if !hears_keys() {
        let supported = subscribe(raw::REDISMODULE_EVENT_KEY, Some(on_removal));
        HOOKS.removals.set(if supported { Removals::Subscribed } else { Removals::Unsupported });
    }
}

/// Starts hearing of the end of each turn of the event loop. There is no way to stop.
#[inline]
pub fn hear_turns() {
    if !HOOKS.hears_turns.replace(true) {
        subscribe(raw::REDISMODULE_EVENT_EVENTLOOP, Some(on_server_event));
    }
}

/// While this lives, the server does not call the removal hook, which saves a fifth of a removal.
pub struct RemovalsUnheard(());

impl RemovalsUnheard {
    /// `None` where there is no such hook, or it cannot be taken out just now.
    pub fn new() -> Option<Self> {
        // Redis 8.8 crashes if asked to end a subscription that does not exist, and any server
        // may if it is walking its list of them.
        (HOOKS.removals.get() == Removals::Subscribed && !HOOKS.in_server_event.get()).then(|| {
            subscribe(raw::REDISMODULE_EVENT_KEY, None);
            HOOKS.removals.set(Removals::Suspended);
            Self(())
        })
    }
}

impl Drop for RemovalsUnheard {
    fn drop(&mut self) {
        subscribe(raw::REDISMODULE_EVENT_KEY, Some(on_removal));
        HOOKS.removals.set(Removals::Subscribed);
    }
}

/// Runs `work` without the listener hearing of the notifications and removals that it causes.
#[inline]
pub fn unheard<R>(work: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            HOOKS.muted.set(self.0);
        }
    }
    let _restore = Restore(HOOKS.muted.replace(true));
    work()
}

impl Ctx {
    /// Everybody hears of it but this module. Panics if a key is open, since another module may
    /// delete keys when it is notified.
    #[inline]
    pub fn notify(&self, class: Class, event: &CStr, name: &Str) {
        open_keys::assert_none_open();
        let (class, event) = (class.bits(), event.as_ptr());
        let outer = HOOKS.sending.replace(event);
        // SAFETY: all three pointers are live.
        unsafe { api!(RedisModule_NotifyKeyspaceEvent(self.raw(), class, event, name.raw())) };
        HOOKS.sending.set(outer);
    }
}

/// Runs `work` inside a notification about `name` that only modules get. It does not run if the
/// module does not hear [`Class::LOADED`], or is inside a notification already.
pub fn within_notification(ctx: &Ctx, name: &Str, mut work: Peek<'_>) {
    // Checked first, so that no panic can leave the pointer behind.
    open_keys::assert_none_open();
    HOOKS.peek.set((&raw mut work).cast());
    ctx.notify(Class::LOADED, c"ebb.peek", name);
    HOOKS.peek.set(std::ptr::null_mut());
}

/// False if the server does not know the event, and then it never happens there.
fn subscribe(id: u64, callback: raw::RedisModuleEventCallback) -> bool {
    let event = raw::RedisModuleEvent { id, dataver: 1 };
    // SAFETY: the server keeps only the module and the callback.
    unsafe { api!(RedisModule_SubscribeToServerEvent(detached().raw(), event, callback)) == OK }
}

unsafe extern "C" fn on_notification(
    ctx: *mut raw::RedisModuleCtx,
    _: c_int,
    event: *const c_char,
    name: *mut raw::RedisModuleString,
) -> c_int {
    // SAFETY: the server lends all three for this call. A `Peek` is set only while it is live, and
    // is taken so that it runs once.
    guard(|| unsafe {
        if event == HOOKS.sending.get() {
            if let Some(peek) = HOOKS.peek.take().cast::<Peek<'_>>().as_mut() {
                peek(&*ctx.cast());
            }
        } else if !HOOKS.muted.get() {
            let notification = Notification::named(CStr::from_ptr(event).to_bytes());
            listener().notified(&*ctx.cast(), notification, &*name.cast());
        }
    });
    OK
}

unsafe extern "C" fn on_removal(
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
    in_server_event(|| unsafe {
        if HOOKS.muted.get() {
            return;
        }
        let handle = (*data.cast::<raw::RedisModuleKeyInfoV1>()).key;
        let name = &*api!(RedisModule_GetKeyNameFromModuleKey(handle)).cast();
        let mut key = Key::lent(handle, name);
        let disposal = listener().key_leaving(&*ctx.cast(), cause, name, &mut key);
        key.dispose_by(disposal);
    });
}

#[inline]
fn in_server_event(work: impl FnOnce()) {
    let outer = HOOKS.in_server_event.replace(true);
    guard(work);
    HOOKS.in_server_event.set(outer);
}

unsafe extern "C" fn on_server_event(
    ctx: *mut raw::RedisModuleCtx,
    event: raw::RedisModuleEvent,
    subevent: u64,
    data: *mut c_void,
) {
    use raw::*;
    let event = match (event.id, subevent) {
        (REDISMODULE_EVENT_EVENTLOOP, REDISMODULE_SUBEVENT_EVENTLOOP_BEFORE_SLEEP) => {
            ServerEvent::TurnEnding
        }
        (REDISMODULE_EVENT_REPLICA_CHANGE, REDISMODULE_SUBEVENT_REPLICA_CHANGE_ONLINE) => {
            ServerEvent::ReplicaAttached
        }
        (REDISMODULE_EVENT_CRON_LOOP, _) => ServerEvent::Cron,
        (REDISMODULE_EVENT_CONFIG, _) => ServerEvent::ConfigChanged,
        (REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, _) => ServerEvent::RoleChanged,
        (REDISMODULE_EVENT_FLUSHDB, _) => {
            // SAFETY: this event's data is a `FlushInfo`.
            let db = unsafe { *data.cast::<RedisModuleFlushInfo>() }.dbnum.try_into().ok();
            match subevent {
                REDISMODULE_SUBEVENT_FLUSHDB_START => ServerEvent::FlushStarting(db),
                _ => ServerEvent::Flushed(db),
            }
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
        (REDISMODULE_EVENT_LOADING, source) => ServerEvent::LoadingStarted {
            from_primary: source == REDISMODULE_SUBEVENT_LOADING_REPL_START,
        },
        (REDISMODULE_EVENT_LOADING_PROGRESS, _) => ServerEvent::LoadingProgressed,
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
    in_server_event(|| listener().server_event(unsafe { &*ctx.cast() }, event));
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
