//! Appending to and reading the server's streams.

use std::ffi::c_int;
use std::ptr::null_mut;

use redis_module::raw;

use super::{Key, OK, OwnedStr, Str};

impl Key {
    /// Adds names and values as one entry, and returns its id. `None` if the key cannot take it.
    #[inline]
    pub fn stream_add(&mut self, fields: &[&Str]) -> Option<OwnedStr> {
        let mut id = raw::RedisModuleStreamID { ms: 0, seq: 0 };
        let (flags, pairs) = (raw::REDISMODULE_STREAM_ADD_AUTOID as c_int, fields.len() as i64 / 2);
        // SAFETY: the server reads that many pairs of live strings, and writes the id.
        let status = unsafe {
            api!(RedisModule_StreamAdd(
                self.raw(),
                flags,
                &raw mut id,
                fields.as_ptr().cast_mut().cast(),
                pairs
            ))
        };
        (status == OK).then(|| {
            let (mut text, mut len) = ([b'-'; 42], 0);
            for part in [id.ms, id.seq] {
                let mut digits = itoa::Buffer::new();
                let digits = digits.format(part).as_bytes();
                text[len..len + digits.len()].copy_from_slice(digits);
                len += digits.len() + 1;
            }
            OwnedStr::new(&text[..len - 1])
        })
    }

    /// Drops the oldest entries beyond `len`, and returns how many.
    pub fn stream_trim(&mut self, len: u64) -> u64 {
        // SAFETY: the handle is live. Any failure is reported as -1.
        let trimmed = unsafe { api!(RedisModule_StreamTrimByLength(self.raw(), 0, len as i64)) };
        trimmed.try_into().unwrap_or(0)
    }

    /// The names and values of each of the oldest entries, while `more` says so.
    pub fn stream_oldest(
        &mut self,
        mut more: impl FnMut(&[OwnedStr]) -> bool,
    ) -> Vec<Vec<OwnedStr>> {
        let (key, mut entries) = (self.raw(), Vec::new());
        // SAFETY: the handle is live, nothing changes the stream until the iterator is stopped, and
        // each string that it yields is a new one.
        unsafe {
            if api!(RedisModule_StreamIteratorStart(key, 0, null_mut(), null_mut())) != OK {
                return entries;
            }
            while entries.last().is_none_or(|last| more(last))
                && api!(RedisModule_StreamIteratorNextID(key, null_mut(), null_mut())) == OK
            {
                let (mut fields, mut name, mut value) = (Vec::new(), null_mut(), null_mut());
                while api!(RedisModule_StreamIteratorNextField(key, &raw mut name, &raw mut value))
                    == OK
                {
                    fields.extend(
                        [name, value].into_iter().filter_map(|string| OwnedStr::adopt(string)),
                    );
                }
                entries.push(fields);
            }
            api!(RedisModule_StreamIteratorStop(key));
        }
        entries
    }
}
