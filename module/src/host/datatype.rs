//! Registering a type of value, and the callbacks that the server makes on it.

use std::ffi::{CStr, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::null_mut;

use ebbtide_core::codec::{Damaged, VERSION};
use redis_module::raw;

use super::io::{Defrag, Digest, Io};
use super::{Ctx, ERR, Flag, Global, OK, Str, guard, warn};

/// A registered type, whose values are boxes of `T`.
pub struct DataType<T>(Flag<*mut raw::RedisModuleType>, PhantomData<fn(T)>);

impl<T> DataType<T> {
    pub const fn new() -> Self {
        Self(Global::cell(null_mut()), PhantomData)
    }

    #[inline]
    pub(super) fn raw(&self) -> *mut raw::RedisModuleType {
        self.0.get()
    }
}

pub trait Stored {
    type Value: Send;

    fn load(io: &Io<'_>) -> Result<Self::Value, Damaged>;
    fn save(io: &Io<'_>, value: &Self::Value);
    /// Emits the commands that rebuild the value.
    fn rewrite(io: &Io<'_>, key: &Str, value: &Self::Value);
    fn digest(digest: &mut Digest, value: &Self::Value);
    fn copy(value: &Self::Value) -> Self::Value;
    fn footprint(value: &Self::Value, samples: usize) -> usize;
    /// Returns true if it suspended its work.
    fn defragment(defrag: &mut Defrag, value: &mut Self::Value) -> bool;
    /// The value is leaving its key, perhaps for another one.
    fn unlinked(db: usize, key: &Str, value: &Self::Value);
    /// How much work freeing takes, in allocations or kilobytes.
    fn effort(value: &Self::Value) -> usize;
    /// May be called on any thread.
    fn free(value: Box<Self::Value>);
}

/// What the module adds to a snapshot, after the keys.
pub trait Appendix {
    /// Saving nothing leaves no trace of the module in the snapshot.
    fn save(io: &Io<'_>);
    fn load(io: &Io<'_>) -> Result<(), Damaged>;
}

/// `name` has nine characters.
pub fn register<S: Stored>(
    ctx: &Ctx,
    name: &CStr,
    datatype: &DataType<S::Value>,
) -> Result<(), String> {
    create(ctx, name, datatype, methods::<S>())
}

/// The server files an appendix under one of the module's types.
pub fn register_with_appendix<S: Stored, A: Appendix>(
    ctx: &Ctx,
    name: &CStr,
    datatype: &DataType<S::Value>,
) -> Result<(), String> {
    let methods = raw::RedisModuleTypeMethods {
        // Redis 7.0 knows only `aux_save`, with which no snapshot would load without the module.
        aux_save2: Some(save_appendix::<A>),
        aux_load: Some(load_appendix::<A>),
        aux_save_triggers: raw::REDISMODULE_AUX_AFTER_RDB as c_int,
        ..methods::<S>()
    };
    create(ctx, name, datatype, methods)
}

fn create<T>(
    ctx: &Ctx,
    name: &CStr,
    datatype: &DataType<T>,
    mut methods: raw::RedisModuleTypeMethods,
) -> Result<(), String> {
    // SAFETY: the server copies the name and the table.
    datatype.0.set(unsafe {
        api!(RedisModule_CreateDataType(ctx.raw(), name.as_ptr(), VERSION.into(), &raw mut methods))
    });
    super::check(if datatype.raw().is_null() { ERR } else { OK }, format_args!("the type {name:?}"))
}

fn methods<S: Stored>() -> raw::RedisModuleTypeMethods {
    raw::RedisModuleTypeMethods {
        version: raw::REDISMODULE_TYPE_METHOD_VERSION.into(),
        rdb_load: Some(load::<S>),
        rdb_save: Some(save::<S>),
        aof_rewrite: Some(rewrite::<S>),
        digest: Some(digest::<S>),
        free: Some(free::<S>),
        defrag: Some(defragment::<S>),
        mem_usage2: Some(footprint::<S>),
        free_effort2: Some(effort::<S>),
        unlink2: Some(unlinked::<S>),
        copy2: Some(copy::<S>),
        mem_usage: None,
        free_effort: None,
        unlink: None,
        copy: None,
        aux_load: None,
        aux_save: None,
        aux_save2: None,
        aux_save_triggers: 0,
    }
}

/// # Safety
/// The server lent `value` to a callback of `S`.
unsafe fn lent<'a, S: Stored>(value: *const c_void) -> &'a S::Value {
    // SAFETY: every value of the type was a `Box<S::Value>`.
    unsafe { &*value.cast() }
}

fn loaded<T>(
    io: *mut raw::RedisModuleIO,
    version: c_int,
    load: fn(&Io<'_>) -> Result<T, Damaged>,
) -> Option<T> {
    let outcome = guard(|| match u8::try_from(version) {
        Ok(VERSION) => load(&Io(io, PhantomData)),
        _ => Err(Damaged("it was written by a later release")),
    });
    outcome?.inspect_err(|damaged| warn(&format!("Not loading a {damaged}"))).ok()
}

extern "C" fn load<S: Stored>(io: *mut raw::RedisModuleIO, version: c_int) -> *mut c_void {
    loaded(io, version, S::load).map_or(null_mut(), |value| Box::into_raw(Box::new(value)).cast())
}

unsafe extern "C" fn save<S: Stored>(io: *mut raw::RedisModuleIO, value: *mut c_void) {
    // SAFETY: the server lends the value.
    guard(|| S::save(&Io(io, PhantomData), unsafe { lent::<S>(value) }));
}

unsafe extern "C" fn rewrite<S: Stored>(
    io: *mut raw::RedisModuleIO,
    key: *mut raw::RedisModuleString,
    value: *mut c_void,
) {
    // SAFETY: the server lends the name and the value.
    guard(|| unsafe { S::rewrite(&Io(io, PhantomData), &*key.cast(), lent::<S>(value)) });
}

unsafe extern "C" fn digest<S: Stored>(digest: *mut raw::RedisModuleDigest, value: *mut c_void) {
    // SAFETY: the server lends the value.
    guard(|| S::digest(&mut Digest(digest), unsafe { lent::<S>(value) }));
}

unsafe extern "C" fn free<S: Stored>(value: *mut c_void) {
    // SAFETY: the server gives the box back, once.
    guard(|| S::free(unsafe { Box::from_raw(value.cast()) }));
}

unsafe extern "C" fn defragment<S: Stored>(
    ctx: *mut raw::RedisModuleDefragCtx,
    _: *mut raw::RedisModuleString,
    value: *mut *mut c_void,
) -> c_int {
    let mut defrag = Defrag(ctx);
    // SAFETY: the server lends the place that holds the box, so that it can be moved.
    let value = unsafe {
        *value = defrag.relocate((*value).cast::<S::Value>()).cast();
        &mut *(*value).cast()
    };
    guard(|| S::defragment(&mut defrag, value)).unwrap_or(false).into()
}

unsafe extern "C" fn footprint<S: Stored>(
    _: *mut raw::RedisModuleKeyOptCtx,
    value: *const c_void,
    samples: usize,
) -> usize {
    // SAFETY: the server lends the value.
    guard(|| S::footprint(unsafe { lent::<S>(value) }, samples)).unwrap_or(0)
}

unsafe extern "C" fn effort<S: Stored>(
    _: *mut raw::RedisModuleKeyOptCtx,
    value: *const c_void,
) -> usize {
    // SAFETY: the server lends the value. To the server, 0 would mean "always in the background".
    guard(|| S::effort(unsafe { lent::<S>(value) })).unwrap_or(1).max(1)
}

unsafe extern "C" fn unlinked<S: Stored>(
    ctx: *mut raw::RedisModuleKeyOptCtx,
    value: *const c_void,
) {
    // SAFETY: the server lends the context, its name and the value.
    guard(|| unsafe {
        let db = api!(RedisModule_GetDbIdFromOptCtx(ctx)) as usize;
        S::unlinked(db, &*api!(RedisModule_GetKeyNameFromOptCtx(ctx)).cast(), lent::<S>(value));
    });
}

unsafe extern "C" fn copy<S: Stored>(
    _: *mut raw::RedisModuleKeyOptCtx,
    value: *const c_void,
) -> *mut c_void {
    // SAFETY: the server lends the value.
    let copy = guard(|| Box::new(S::copy(unsafe { lent::<S>(value) })));
    copy.map_or(null_mut(), |copy| Box::into_raw(copy).cast())
}

extern "C" fn save_appendix<A: Appendix>(io: *mut raw::RedisModuleIO, _when: c_int) {
    guard(|| A::save(&Io(io, PhantomData)));
}

extern "C" fn load_appendix<A: Appendix>(
    io: *mut raw::RedisModuleIO,
    version: c_int,
    _when: c_int,
) -> c_int {
    loaded(io, version, A::load).map_or(ERR, |()| OK)
}
