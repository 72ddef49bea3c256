//! The server's module API, made safe. All of the module's `unsafe` is under here.
//!
//! Three facts justify nearly every block:
//!
//! 1. The server runs module code only under its global lock, so one thread at a time. The one
//!    exception is freeing a value, which touches no shared state of ours.
//! 2. [`Ctx`], [`Str`] and [`Key`] are opaque: a reference to one is a pointer that the server lent
//!    for the current callback, or that an owning wrapper keeps alive.
//! 3. No panic crosses into C, because every callback goes through [`guard`].
//!
//! `redis-module` supplies the bindings. Its higher-level wrappers are not used: they let panics
//! and NUL bytes kill the server, and copy every argument.

#![allow(unsafe_code)]

/// Calls a function that every supported server has.
macro_rules! api {
    ($function:ident($($argument:expr),* $(,)?)) => {
        { redis_module::raw::$function }.expect(stringify!($function))($($argument),*)
    };
}

/// A function that only some servers have.
macro_rules! optional_api {
    ($function:ident) => {
        // SAFETY: the table of functions is written once, before any other code of ours runs.
        unsafe { redis_module::raw::$function }
    };
}

pub mod alarm;
mod allocator;
pub mod blocked;
mod call;
pub mod clock;
pub mod command;
pub mod config;
mod context;
pub mod datatype;
pub mod hooks;
pub mod info;
pub mod io;
mod key;
mod native;
mod reply;
pub mod scan;
pub mod server;
mod stream;
mod string;

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_int};
use std::ops::Deref;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw;

pub use self::call::OwnedAnswer;
pub use self::context::{Class, Ctx, Flags};
pub use self::key::{Access, Key, OpenKey};
pub use self::string::{OwnedStr, Str, Word};

const OK: c_int = raw::REDISMODULE_OK as c_int;
const ERR: c_int = raw::REDISMODULE_ERR as c_int;

/// State of the module's, which the server's global lock protects.
///
/// The server calls back into the module from within many API calls (opening a key may expire it),
/// so a borrow must not be held across one.
pub struct Global<T>(T);

// SAFETY: see the first fact above. The background thread and `free` callbacks never use one.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<RefCell<T>> {
    pub const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }
}

impl<T> Global<Cell<T>> {
    pub const fn cell(value: T) -> Self {
        Self(Cell::new(value))
    }
}

impl<T> Deref for Global<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

pub type Shared<T> = Global<RefCell<T>>;
pub type Flag<T = bool> = Global<Cell<T>>;

static PANICS: AtomicU64 = AtomicU64::new(0);

/// `None` if `work` panicked, which is logged and counted.
#[inline]
pub fn guard<R>(work: impl FnOnce() -> R) -> Option<R> {
    panic::catch_unwind(AssertUnwindSafe(work)).ok()
}

pub fn panics() -> u64 {
    PANICS.load(Relaxed)
}

pub fn warn(message: &str) {
    log(c"warning", message);
}

fn log(level: &CStr, message: &str) {
    let line = format!("<ebb> {}", message.replace(char::is_control, " "));
    let (len, text) = (line.len() as c_int, line.as_ptr());
    // SAFETY: the format takes exactly a length and that many bytes. Any thread may log.
    unsafe {
        api!(RedisModule_Log(std::ptr::null_mut(), level.as_ptr(), c"%.*s".as_ptr(), len, text))
    }
}

/// The entry point, for both Redis and Valkey.
#[unsafe(no_mangle)]
extern "C" fn RedisModule_OnLoad(ctx: &Ctx, _argv: *const &Str, argc: c_int) -> c_int {
    /// major × 10000 + minor × 100 + patch, as `MODULE LIST` shows it.
    fn version() -> c_int {
        let parts = env!("CARGO_PKG_VERSION").split('.');
        parts.fold(0, |version, part| version * 100 + part.parse().unwrap_or(0))
    }
    let api_version = raw::REDISMODULE_APIVER_1 as c_int;
    // SAFETY: this fills the table of functions. Nothing has allocated yet, which needs the table.
    if unsafe { raw::Export_RedisModule_Init(ctx.raw(), c"ebb".as_ptr(), version(), api_version) }
        != OK
    {
        return ERR;
    }
    panic::set_hook(Box::new(|panic| {
        PANICS.fetch_add(1, Relaxed);
        warn(&format!("A bug in Ebbtide was contained; please report it: {panic}"));
    }));
    let loaded = guard(|| {
        if argc > 0 {
            return Err(
                "it takes no arguments; its settings are configs, such as ebb.events".into()
            );
        }
        server::attach(ctx)?;
        crate::load(ctx)
    });
    match loaded {
        Some(Ok(())) => return OK,
        Some(Err(cause)) => warn(&format!("Ebbtide cannot load: {cause}")),
        None => {}
    }
    server::detach();
    ERR
}

/// Turns the status of a call made while loading into an error that names what was refused.
fn check(status: c_int, what: impl std::fmt::Display) -> Result<(), String> {
    if status == OK { Ok(()) } else { Err(format!("the server refused {what}")) }
}
