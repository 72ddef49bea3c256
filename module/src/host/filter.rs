//! A look at each command before it runs.
//!
//! Every command pays for each filter that the server has. So all of the module's share one, and
//! that is registered only while some of them is enabled.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::ptr::null_mut;

use ebbtide_core::integer;
use redis_module::raw;

pub use super::client::Connection;
use super::server::detached;
use super::{MainThread, OwnedStr, Str, guard};

pub trait CommandWatcher {
    fn command_arrived(command: &mut FilteredCommand);
}

/// The switch of one [`CommandWatcher`]. It belongs in a `static`.
pub struct Filter {
    is_enabled: Cell<bool>,
}

struct Filters {
    registration: Cell<*mut raw::RedisModuleCommandFilter>,
    enabled: RefCell<Vec<(&'static Filter, Watch)>>,
    /// While this is above zero, the server is walking its list of filters, and we ours.
    running: Cell<u32>,
}

type Watch = fn(&mut FilteredCommand);

static FILTERS: MainThread<Filters> = MainThread::of_cells(Filters {
    registration: Cell::new(null_mut()),
    enabled: RefCell::new(Vec::new()),
    running: Cell::new(0),
});

extern "C" fn on_command(command: *mut raw::RedisModuleCommandFilterCtx) {
    FILTERS.running.set(FILTERS.running.get() + 1);
    // A watcher may enable another, so the list is not borrowed while one runs.
    let watchers = (0..).map_while(|index| Some(FILTERS.enabled.borrow().get(index)?.1));
    for watch in watchers {
        guard(|| watch(&mut FilteredCommand(command)));
    }
    FILTERS.running.set(FILTERS.running.get() - 1);
}

impl Filter {
    pub const fn new() -> Self {
        Self { is_enabled: Cell::new(false) }
    }

    /// It does not see the commands that the module runs itself.
    pub fn enable<W: CommandWatcher>(&'static self) {
        if self.is_enabled.replace(true) {
            return;
        }
        FILTERS.enabled.borrow_mut().push((self, W::command_arrived));
        if FILTERS.registration.get().is_null() {
            let (ctx, flags) = (detached().raw(), raw::REDISMODULE_CMDFILTER_NOSELF as c_int);
            // SAFETY: the server keeps only the module and the callback.
            let filter =
                unsafe { api!(RedisModule_RegisterCommandFilter(ctx, Some(on_command), flags)) };
            FILTERS.registration.set(filter);
        }
    }

    /// Panics if called from within a filter.
    pub fn disable(&self) {
        assert!(FILTERS.running.get() == 0, "a filter cannot be removed while filters run");
        if !self.is_enabled.replace(false) {
            return;
        }
        let mut enabled = FILTERS.enabled.borrow_mut();
        enabled.retain(|(filter, _)| filter.is_enabled.get());
        if enabled.is_empty() {
            let filter = FILTERS.registration.replace(null_mut());
            // SAFETY: it is registered and not running, and is forgotten here.
            unsafe { api!(RedisModule_UnregisterCommandFilter(detached().raw(), filter)) };
        }
    }

    pub fn enable_if<W: CommandWatcher>(&'static self, is_needed: bool) {
        if is_needed { self.enable::<W>() } else { self.disable() }
    }
}

pub struct FilteredCommand(*mut raw::RedisModuleCommandFilterCtx);

impl FilteredCommand {
    /// `None` past the end. The command's name is at 0.
    #[inline]
    pub fn get(&self, index: usize) -> Option<&Str> {
        let index = c_int::try_from(index).ok()?;
        // SAFETY: the argument is null past the end, and otherwise lives until it is replaced.
        unsafe { api!(RedisModule_CommandFilterArgGet(self.0, index)).cast::<Str>().as_ref() }
    }

    /// The very argument, kept alive beyond its command.
    pub fn retain(&self, index: usize) -> Option<OwnedStr> {
        self.get(index).map(Str::retain)
    }

    /// In the letter case that the client sent.
    #[inline]
    pub fn name(&self) -> &[u8] {
        self.get(0).map_or(b"", Str::bytes)
    }

    /// The name, and then the arguments.
    #[inline]
    pub fn args(&self) -> impl Iterator<Item = &Str> {
        (0..).map_while(|index| self.get(index))
    }

    /// Whether the argument at `index` is one of `words`, in any case.
    #[inline]
    pub fn has(&self, index: usize, words: &[&str]) -> bool {
        let arg = self.get(index).map(Str::bytes);
        arg.is_some_and(|arg| words.iter().any(|word| arg.eq_ignore_ascii_case(word.as_bytes())))
    }

    /// The argument at `index`, by the server's rules for a number: no plus, and no leading zero.
    pub fn number(&self, index: usize) -> Option<u64> {
        integer::parse_unsigned(self.get(index)?.bytes())
    }

    /// `None` on Redis 7.0, which does not say.
    #[inline]
    pub fn client_id(&self) -> Option<u64> {
        // SAFETY: the command is live.
        optional_api!(RedisModule_CommandFilterGetClientId).map(|id| unsafe { id(self.0) })
    }

    /// The connection that sent it. `None` within a script, and on Redis 7.0.
    pub fn connection(&self) -> Option<Connection> {
        Connection::find(self.client_id()?)
    }

    /// Panics past the end.
    pub fn replace(&mut self, index: usize, arg: OwnedStr) {
        assert!(self.get(index).is_some());
        // SAFETY: the server takes the string, and no borrow of the old one is live.
        unsafe {
            api!(RedisModule_CommandFilterArgReplace(self.0, index as c_int, arg.into_raw()))
        };
    }

    /// Does nothing past the end.
    pub fn remove(&mut self, index: usize) {
        // SAFETY: the server checks the position, and no borrow of the argument is live.
        unsafe { api!(RedisModule_CommandFilterArgDelete(self.0, index as c_int)) };
    }
}
