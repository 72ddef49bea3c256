//! Handles to keys.
//!
//! A handle points at its value without owning it. So a key must be changed only through one
//! handle at a time, which the borrows here enforce for that handle alone: callers open a key for
//! writing once, and close any other handle to it first.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::{NonNull, null_mut};

use ebbtide_core::event::KeyType;
use ebbtide_core::time::UnixMillis;
use redis_module::raw;

use super::datatype::DataType;
use super::{Ctx, OK, Str, server};

#[repr(C)]
pub struct Key([u8; 0], PhantomData<*mut ()>);

/// How to open a key. All but `Inspect` and `Salvage` let the server expire it first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// For the timer: writable, and unseen by hit counts and eviction.
    Visit,
    /// Leaves no trace. A key past its deadline looks absent.
    Inspect,
    /// As `Inspect`, but writable, and showing a key past its deadline where the server can.
    Salvage,
}

impl Access {
    #[inline]
    fn mode(self) -> c_int {
        const UNSEEN: u32 = raw::REDISMODULE_WRITE | raw::REDISMODULE_OPEN_KEY_NOTOUCH;
        let mode = match self {
            Self::Read => raw::REDISMODULE_READ,
            Self::Write => raw::REDISMODULE_READ | raw::REDISMODULE_WRITE,
            Self::Visit => UNSEEN,
            // Redis 7.0 ignores the newer flags, and so does expire the key. Asking to write is
            // what keeps the look out of the hit counts there.
            Self::Inspect => UNSEEN | raw::REDISMODULE_OPEN_KEY_NOEFFECTS,
            Self::Salvage => {
                let expired_too = server::open_modes() & raw::REDISMODULE_OPEN_KEY_ACCESS_EXPIRED;
                UNSEEN | raw::REDISMODULE_OPEN_KEY_NOEFFECTS | expired_too
            }
        };
        mode as c_int
    }
}

/// A handle that closes when dropped. A missing key opened for reading is a null handle to the
/// server, which every function used here accepts.
pub struct OpenKey<'a> {
    key: Option<NonNull<Key>>,
    /// The type and the value, if it is a module's. A command uses them many times.
    held: Held,
    ctx: PhantomData<&'a Ctx>,
}

#[derive(Clone, Copy)]
struct Held(*mut raw::RedisModuleType, *mut c_void);

impl Held {
    const NOTHING: Self = Self(null_mut(), null_mut());

    #[inline]
    fn of<T>(self, datatype: &DataType<T>) -> Option<NonNull<T>> {
        NonNull::new(self.1.cast()).filter(|_| self.0 == datatype.raw())
    }
}

impl Ctx {
    #[inline]
    pub fn open<'a>(&'a self, name: &'a Str, access: Access) -> OpenKey<'a> {
        // SAFETY: both pointers outlive the handle.
        let key = unsafe { api!(RedisModule_OpenKey(self.raw(), name.raw(), access.mode())) };
        let mut key =
            OpenKey { key: NonNull::new(key.cast()), held: Held::NOTHING, ctx: PhantomData };
        key.held = Key::held(&key);
        key
    }
}

/// Stands for the null handle, which a reference cannot be.
const MISSING: NonNull<Key> = NonNull::dangling();

impl Deref for OpenKey<'_> {
    type Target = Key;

    #[inline]
    fn deref(&self) -> &Key {
        // SAFETY: `Key` has no size, so any non-null pointer is a valid reference.
        unsafe { self.key.unwrap_or(MISSING).as_ref() }
    }
}

impl DerefMut for OpenKey<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Key {
        // SAFETY: as above.
        unsafe { self.key.unwrap_or(MISSING).as_mut() }
    }
}

impl OpenKey<'_> {
    #[inline]
    pub fn value<T>(&self, datatype: &DataType<T>) -> Option<&T> {
        // SAFETY: as in `Key::value`. Whatever changes the key's value also updates `held`.
        self.held.of(datatype).map(|value| unsafe { value.as_ref() })
    }

    #[inline]
    pub fn value_mut<T>(&mut self, datatype: &DataType<T>) -> Option<&mut T> {
        // SAFETY: as above, and the handle is borrowed exclusively.
        self.held.of(datatype).map(|mut value| unsafe { value.as_mut() })
    }

    /// The value, after replacing anything else in the key with an empty one.
    #[inline]
    pub fn value_or_default<T: Default>(&mut self, datatype: &DataType<T>) -> &mut T {
        if self.value(datatype).is_none() {
            let value = Box::into_raw(Box::<T>::default()).cast();
            // SAFETY: the server takes the box, and gives it back to the type's `free`.
            let status =
                unsafe { api!(RedisModule_ModuleTypeSetValue(self.raw(), datatype.raw(), value)) };
            assert!(status == OK, "the key is open for writing");
            self.held = Held(datatype.raw(), value);
        }
        self.value_mut(datatype).expect("it was just stored")
    }

    /// Removes the key, freeing a large value in the background.
    pub fn unlink(&mut self) {
        self.held = Held::NOTHING;
        // SAFETY: the handle is live, and no borrow of its value is.
        let status = unsafe { api!(RedisModule_UnlinkKey(self.raw())) };
        assert!(status == OK, "the key is open for writing");
    }

    /// Leaves a handle to nothing.
    pub fn close(&mut self) {
        self.held = Held::NOTHING;
        if let Some(key) = self.key.take() {
            // SAFETY: we own the handle.
            unsafe { api!(RedisModule_CloseKey(key.as_ptr().cast())) }
        }
    }
}

impl Drop for OpenKey<'_> {
    #[inline]
    fn drop(&mut self) {
        self.close();
    }
}

impl Key {
    #[inline]
    fn handle(&self) -> Option<*mut raw::RedisModuleKey> {
        let pointer = NonNull::from(self);
        (pointer != MISSING).then(|| pointer.as_ptr().cast())
    }

    /// For functions that need a handle, which callers have shown to exist.
    pub(super) fn raw(&self) -> *mut raw::RedisModuleKey {
        self.handle().expect("the key exists or is open for writing")
    }

    #[inline]
    fn raw_type(&self) -> isize {
        // SAFETY: the handle is live.
        self.handle()
            .map_or(raw::REDISMODULE_KEYTYPE_EMPTY, |key| unsafe { api!(RedisModule_KeyType(key)) }
                as isize)
    }

    #[inline]
    pub fn exists(&self) -> bool {
        self.raw_type() != raw::REDISMODULE_KEYTYPE_EMPTY
    }

    /// Every module's type is `Other`, and so is a missing key.
    #[inline]
    pub fn native_type(&self) -> KeyType {
        match self.raw_type() {
            raw::REDISMODULE_KEYTYPE_STRING => KeyType::String,
            raw::REDISMODULE_KEYTYPE_LIST => KeyType::List,
            raw::REDISMODULE_KEYTYPE_HASH => KeyType::Hash,
            raw::REDISMODULE_KEYTYPE_SET => KeyType::Set,
            raw::REDISMODULE_KEYTYPE_ZSET => KeyType::Zset,
            raw::REDISMODULE_KEYTYPE_STREAM => KeyType::Stream,
            _ => KeyType::Other,
        }
    }

    pub fn db(&self) -> usize {
        // SAFETY: the handle is live.
        unsafe { api!(RedisModule_GetDbIdFromModuleKey(self.raw())) as usize }
    }

    /// Bytes of a string, or elements of a native collection.
    pub fn len(&self) -> usize {
        // SAFETY: the handle is live.
        self.handle().map_or(0, |key| unsafe { api!(RedisModule_ValueLength(key)) })
    }

    /// The key's TTL. The server keeps the key throughout that millisecond.
    #[inline]
    pub fn deadline(&self) -> UnixMillis {
        // SAFETY: the handle is live, and has a value.
        let ms = self.exists().then(|| unsafe { api!(RedisModule_GetAbsExpire(self.raw())) });
        ms.and_then(|ms| u64::try_from(ms).ok()).map_or(UnixMillis::NEVER, UnixMillis)
    }

    pub fn set_deadline(&mut self, deadline: UnixMillis) {
        let ms = i64::try_from(deadline.0).unwrap_or(raw::REDISMODULE_NO_EXPIRE.into());
        // SAFETY: the handle is live.
        let status = unsafe { api!(RedisModule_SetAbsExpire(self.raw(), ms)) };
        assert!(status == OK, "the key exists and is open for writing");
    }

    #[inline]
    fn held(&self) -> Held {
        let Some(key) = self.handle() else {
            return Held::NOTHING;
        };
        // SAFETY: the handle is live. The type is null for anything but a module's value.
        unsafe {
            match api!(RedisModule_ModuleTypeGetType(key)) {
                datatype if datatype.is_null() => Held::NOTHING,
                datatype => Held(datatype, api!(RedisModule_ModuleTypeGetValue(key))),
            }
        }
    }

    #[inline]
    pub fn value<T>(&self, datatype: &DataType<T>) -> Option<&T> {
        // SAFETY: a value of this type is a `Box<T>`, which lives until the key is changed.
        self.held().of(datatype).map(|value| unsafe { value.as_ref() })
    }

    /// Works on a handle for reading too: the server does not look inside a module's values.
    #[inline]
    pub fn value_mut<T>(&mut self, datatype: &DataType<T>) -> Option<&mut T> {
        // SAFETY: as above, and the handle is borrowed exclusively.
        self.held().of(datatype).map(|mut value| unsafe { value.as_mut() })
    }
}
