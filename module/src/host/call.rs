//! Running one of the server's own commands.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;

use redis_module::raw;

use super::{Ctx, Str};

/// A reply, or a part of one.
#[repr(C)]
pub struct Answer([u8; 0], PhantomData<*mut ()>);

pub struct OwnedAnswer(NonNull<Answer>);

impl Ctx {
    /// Nothing of it is replicated. `None` if the server would not run it: it is renamed, say, or
    /// its key is in a slot that this node does not serve now.
    pub fn call(&self, command: &CStr, args: &[&Str]) -> Option<OwnedAnswer> {
        self.call_with(command, c"v", args)
    }

    /// As the client of this context, under its ACL rules. A refusal is an error reply.
    pub fn call_as_client(&self, command: &CStr, args: &[&Str]) -> Option<OwnedAnswer> {
        let obeyed = self.must_obey(self.flags());
        self.call_with(command, if obeyed { c"Ev" } else { c"CEv" }, args)
    }

    fn call_with(&self, command: &CStr, format: &CStr, args: &[&Str]) -> Option<OwnedAnswer> {
        // SAFETY: each format has one `v`, which takes an array of live strings and its length.
        let answer = unsafe {
            api!(RedisModule_Call(
                self.raw(),
                command.as_ptr(),
                format.as_ptr(),
                args.as_ptr(),
                args.len()
            ))
        };
        NonNull::new(answer.cast()).map(OwnedAnswer)
    }

    pub fn reply_answer(&self, answer: &Answer) {
        // SAFETY: both are live.
        unsafe { api!(RedisModule_ReplyWithCallReply(self.raw(), answer.raw())) };
    }
}

impl Answer {
    fn raw(&self) -> *mut raw::RedisModuleCallReply {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    fn is(&self, kind: isize) -> bool {
        // SAFETY: the reply is live.
        unsafe { api!(RedisModule_CallReplyType(self.raw())) as isize == kind }
    }

    pub fn is_error(&self) -> bool {
        self.is(raw::REDISMODULE_REPLY_ERROR)
    }

    pub fn int(&self) -> Option<i64> {
        // SAFETY: the reply is live.
        self.is(raw::REDISMODULE_REPLY_INTEGER)
            .then(|| unsafe { api!(RedisModule_CallReplyInteger(self.raw())) })
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        let mut len = 0;
        // SAFETY: a string reply lends its bytes for as long as it lives.
        self.is(raw::REDISMODULE_REPLY_STRING).then(|| unsafe {
            let start = api!(RedisModule_CallReplyStringPtr(self.raw(), &raw mut len));
            std::slice::from_raw_parts(start.cast(), len)
        })
    }

    /// `None` past the end, and for what is not an array.
    pub fn get(&self, index: usize) -> Option<&Self> {
        // SAFETY: an element is null, or lives as long as its array.
        unsafe {
            api!(RedisModule_CallReplyArrayElement(self.raw(), index)).cast::<Self>().as_ref()
        }
    }
}

impl Deref for OwnedAnswer {
    type Target = Answer;

    fn deref(&self) -> &Answer {
        // SAFETY: we own it.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for OwnedAnswer {
    fn drop(&mut self) {
        // SAFETY: we own it.
        unsafe { api!(RedisModule_FreeCallReply(self.raw())) }
    }
}
