//! The context of a callback: who is asking, and how to pass a change on.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;

use redis_module::raw;

use super::{OK, Str, server};

#[repr(C)]
pub struct Ctx([u8; 0], PhantomData<*mut ()>);

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct Flags: u32 {
        const SCRIPT = raw::REDISMODULE_CTX_FLAGS_LUA;
        const MULTI = raw::REDISMODULE_CTX_FLAGS_MULTI;
        const REPLICA = raw::REDISMODULE_CTX_FLAGS_SLAVE;
        const CLUSTER = raw::REDISMODULE_CTX_FLAGS_CLUSTER;
        const EVICTS = raw::REDISMODULE_CTX_FLAGS_EVICT;
        const OUT_OF_MEMORY = raw::REDISMODULE_CTX_FLAGS_OOM;
        const FROM_PRIMARY = raw::REDISMODULE_CTX_FLAGS_REPLICATED;
        const LOADING = raw::REDISMODULE_CTX_FLAGS_LOADING;
        const FORKED_CHILD = raw::REDISMODULE_CTX_FLAGS_IS_CHILD;
        const CANNOT_BLOCK = raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING;
        const RESP3 = raw::REDISMODULE_CTX_FLAGS_RESP3;
    }

    /// Classes of keyspace notifications.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Class: c_int {
        const GENERIC = raw::REDISMODULE_NOTIFY_GENERIC;
        const STRING = raw::REDISMODULE_NOTIFY_STRING;
        const LIST = raw::REDISMODULE_NOTIFY_LIST;
        const SET = raw::REDISMODULE_NOTIFY_SET;
        const HASH = raw::REDISMODULE_NOTIFY_HASH;
        const ZSET = raw::REDISMODULE_NOTIFY_ZSET;
        const EXPIRED = raw::REDISMODULE_NOTIFY_EXPIRED;
        const EVICTED = raw::REDISMODULE_NOTIFY_EVICTED;
        const STREAM = raw::REDISMODULE_NOTIFY_STREAM;
        const KEY_MISS = raw::REDISMODULE_NOTIFY_KEY_MISS;
        const LOADED = raw::REDISMODULE_NOTIFY_LOADED;
    }
}

impl Ctx {
    pub(super) fn raw(&self) -> *mut raw::RedisModuleCtx {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    pub fn flags(&self) -> Flags {
        // SAFETY: the context is live.
        Flags::from_bits_retain(unsafe { api!(RedisModule_GetContextFlags(self.raw())) } as u32)
    }

    /// Whether the command comes from a primary, a migrating slot's owner or the append-only file.
    pub fn must_obey(&self, flags: Flags) -> bool {
        flags.intersects(Flags::FROM_PRIMARY | Flags::LOADING) || server::must_obey(self)
    }

    pub fn client_id(&self) -> u64 {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetClientId(self.raw())) }
    }

    #[inline]
    pub fn db(&self) -> usize {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetSelectedDb(self.raw())) as usize }
    }

    /// False past the last database.
    #[inline]
    pub fn select(&self, db: usize) -> bool {
        // SAFETY: the context is live, and the server checks the number.
        c_int::try_from(db)
            .is_ok_and(|db| unsafe { api!(RedisModule_SelectDb(self.raw(), db)) } == OK)
    }

    /// Whether the server publishes keyspace notifications of this class to its clients.
    pub fn publishes(&self, class: Class) -> bool {
        // SAFETY: takes no arguments.
        class.bits() & unsafe { api!(RedisModule_GetNotifyKeyspaceEvents()) } != 0
    }

    pub fn db_is_empty(&self) -> bool {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_DbSize(self.raw())) == 0 }
    }

    /// Aborts transactions that watch `key`, and invalidates it in clients' caches.
    #[inline]
    pub fn signal_modified(&self, key: &Str) {
        // SAFETY: both pointers are live.
        unsafe { api!(RedisModule_SignalModifiedKey(self.raw(), key.raw())) };
    }

    /// Replicates the current command as it was given.
    #[inline]
    pub fn replicate_verbatim(&self) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplicateVerbatim(self.raw())) };
    }

    /// Replicates `command`, with the arguments `head`, which starts with the key, and then `tail`.
    #[inline]
    pub fn replicate(&self, command: &CStr, head: &[&Str], tail: &[&Str]) {
        // The server reallocates for each array that it is given, so short ones are joined first.
        let (mut joined, len) = ([head[0]; 20], head.len() + tail.len());
        let (format, head, tail) = match joined.get_mut(..len) {
            Some(joined) => {
                joined
                    .iter_mut()
                    .zip(head.iter().chain(tail))
                    .for_each(|(place, arg)| *place = arg);
                (c"v", &*joined, &[][..])
            }
            None => (c"vv", head, tail),
        };
        // SAFETY: each `v` takes an array of live strings and its length.
        let status = unsafe {
            api!(RedisModule_Replicate(
                self.raw(),
                command.as_ptr(),
                format.as_ptr(),
                head.as_ptr(),
                head.len(),
                tail.as_ptr(),
                tail.len()
            ))
        };
        assert!(status == OK, "{command:?} is among the commands checked for at load");
    }

    /// Sends replicas a `PING` with this argument, in order with what is replicated. The append-only
    /// file does not get it, and nor does anybody if the command has been renamed away.
    pub fn ping_replicas(&self, word: &Str) {
        // SAFETY: `s` takes a live string.
        unsafe {
            api!(RedisModule_Replicate(self.raw(), c"PING".as_ptr(), c"As".as_ptr(), word.raw()))
        };
    }

    pub fn command_name(&self) -> String {
        // SAFETY: within a command this is its name, a C string that outlives the call.
        let name = unsafe {
            api!(RedisModule_GetCurrentCommandName(self.raw()))
                .as_ref()
                .map(|name| CStr::from_ptr(name))
        };
        name.unwrap_or_default().to_string_lossy().to_lowercase()
    }
}
