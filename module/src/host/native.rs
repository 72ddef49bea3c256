//! Reading the values of the server's own types.

use std::ffi::{c_int, c_long, c_void};

use ebbtide_core::event::KeyType;
use redis_module::raw;

use super::scan::Cursor;
use super::{Key, OwnedStr, Str, guard};

/// Takes an element and its value or score, and says whether it wants more.
type Visitor<'a> = &'a mut dyn FnMut(&[u8], Option<&[u8]>) -> bool;

impl Key {
    /// The bytes of a string. The server may re-encode the value to lend them.
    pub fn string(&mut self) -> &[u8] {
        let mut len = 0;
        // SAFETY: the bytes live until the key is changed, which the borrow prevents.
        unsafe {
            let start = api!(RedisModule_StringDMA(
                self.raw(),
                &raw mut len,
                raw::REDISMODULE_READ as c_int
            ));
            assert!(!start.is_null(), "the key is a string");
            std::slice::from_raw_parts(start.cast(), len)
        }
    }

    /// Visits a list, hash, set or sorted set, and stops soon after `visit` returns false.
    pub fn for_each_element(&mut self, visit: Visitor<'_>) {
        if self.native_type() == KeyType::List {
            for index in 0..self.len() as c_long {
                // SAFETY: the handle is live, and the string is a new one.
                let element =
                    unsafe { OwnedStr::adopt(api!(RedisModule_ListGet(self.raw(), index))) };
                if !element.is_some_and(|element| visit(element.bytes(), None)) {
                    break;
                }
            }
            return;
        }
        let cursor = Cursor::new();
        let mut state = (visit, true);
        // SAFETY: the callback gets `state` back, during this call only.
        while unsafe {
            api!(RedisModule_ScanKey(
                self.raw(),
                cursor.raw(),
                Some(on_element),
                (&raw mut state).cast()
            ))
        } != 0
            && state.1
        {}
    }
}

unsafe extern "C" fn on_element(
    _: *mut raw::RedisModuleKey,
    name: *mut raw::RedisModuleString,
    value: *mut raw::RedisModuleString,
    state: *mut c_void,
) {
    // SAFETY: `state` is the pair made above. The name is live, and the value live or null.
    let ((visit, more), name, value) = unsafe {
        (
            &mut *state.cast::<(Visitor<'_>, bool)>(),
            &*name.cast::<Str>(),
            value.cast::<Str>().as_ref(),
        )
    };
    *more = *more && guard(|| visit(name.bytes(), value.map(Str::bytes))) == Some(true);
}
