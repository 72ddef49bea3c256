//! Replying to the client of a context.

use std::ffi::{CString, c_long};

use super::{Ctx, Flags};

macro_rules! reply {
    ($ctx:expr, $function:ident $(, $argument:expr)*) => {{
        // SAFETY: the context is live, and the server copies what it is given.
        unsafe { api!($function($ctx.raw() $(, $argument)*)) };
    }};
}

impl Ctx {
    #[inline]
    pub fn reply_int(&self, value: i64) {
        reply!(self, RedisModule_ReplyWithLongLong, value);
    }

    #[inline]
    pub fn reply_count(&self, count: usize) {
        self.reply_int(count as i64);
    }

    #[inline]
    pub fn reply_bytes(&self, bytes: &[u8]) {
        reply!(self, RedisModule_ReplyWithStringBuffer, bytes.as_ptr().cast(), bytes.len());
    }

    #[inline]
    pub fn reply_nil(&self) {
        reply!(self, RedisModule_ReplyWithNull);
    }

    #[inline]
    pub fn reply_optional(&self, bytes: Option<&[u8]>) {
        bytes.map_or_else(|| self.reply_nil(), |bytes| self.reply_bytes(bytes));
    }

    #[inline]
    pub fn reply_double(&self, value: f64) {
        reply!(self, RedisModule_ReplyWithDouble, value);
    }

    pub fn reply_ok(&self) {
        reply!(self, RedisModule_ReplyWithSimpleString, c"OK".as_ptr());
    }

    pub fn reply_nil_array(&self) {
        reply!(self, RedisModule_ReplyWithNullArray);
    }

    #[inline]
    pub fn reply_array(&self, len: usize) {
        reply!(self, RedisModule_ReplyWithArray, len as c_long);
    }

    pub fn reply_map(&self, pairs: usize) {
        reply!(self, RedisModule_ReplyWithMap, pairs as c_long);
    }

    pub fn reply_set(&self, len: usize) {
        reply!(self, RedisModule_ReplyWithSet, len as c_long);
    }

    /// Starts a list of pairs, which is flat in RESP2 and nested in RESP3.
    /// Call the result before each pair.
    pub fn reply_pairs(&self, pairs: usize) -> impl Fn() {
        let nested = self.flags().contains(Flags::RESP3);
        self.reply_array(if nested { pairs } else { 2 * pairs });
        move || {
            if nested {
                self.reply_array(2);
            }
        }
    }

    /// `message` starts with the error code.
    pub fn reply_error(&self, message: &str) {
        let line = CString::new(message.replace(char::is_control, " ")).unwrap_or_default();
        reply!(self, RedisModule_ReplyWithError, line.as_ptr());
    }
}
