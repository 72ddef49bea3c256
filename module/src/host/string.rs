//! The server's strings.

use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::{NonNull, null_mut};

use redis_module::raw;

use super::{OK, State, StateCell};

#[repr(C)]
pub struct Str([u8; 0], PhantomData<*mut ()>);

impl Str {
    pub(super) fn raw(&self) -> *mut raw::RedisModuleString {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    /// Tells apart strings that are alive at the same time, whatever their bytes.
    pub fn address(&self) -> usize {
        self.raw().addr()
    }

    /// This very string, kept alive. It must not be one that the server has on its stack.
    #[inline]
    pub(super) fn retain(&self) -> OwnedStr {
        // SAFETY: adds the reference that the result will drop.
        unsafe { api!(RedisModule_RetainString(null_mut(), self.raw())) };
        OwnedStr(NonNull::from(self))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        let mut len = 0;
        // SAFETY: the bytes live as long as the string, and nothing here changes a string.
        unsafe {
            let start = api!(RedisModule_StringPtrLen(self.raw(), &raw mut len));
            std::slice::from_raw_parts(start.cast(), len)
        }
    }

    /// Whether this is the keyword `word`, in any case.
    #[inline]
    pub fn is(&self, word: &str) -> bool {
        self.bytes().eq_ignore_ascii_case(word.as_bytes())
    }

    /// By the server's rules for a score, which refuse NaN and overflow.
    pub fn to_double(&self) -> Option<f64> {
        let mut value = 0.0;
        // SAFETY: writes one double.
        (unsafe { api!(RedisModule_StringToDouble(self.raw(), &raw mut value)) } == OK)
            .then_some(value)
    }
}

#[repr(transparent)]
pub struct OwnedStr(NonNull<Str>);

impl OwnedStr {
    #[inline]
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        // SAFETY: the bytes are copied, and with no context the reference is ours alone.
        unsafe {
            Self::adopt(api!(RedisModule_CreateString(
                null_mut(),
                bytes.as_ptr().cast(),
                bytes.len()
            )))
        }
        .expect("creating a string succeeds")
    }

    #[inline]
    pub fn number(value: u64) -> Self {
        Self::new(itoa::Buffer::new().format(value))
    }

    /// # Safety
    /// `string` is null, or a reference that the caller owns and gives up.
    pub(super) unsafe fn adopt(string: *mut raw::RedisModuleString) -> Option<Self> {
        NonNull::new(string.cast()).map(Self)
    }

    pub(super) fn into_raw(self) -> *mut raw::RedisModuleString {
        std::mem::ManuallyDrop::new(self).raw()
    }

    #[inline]
    pub fn borrow_all(strings: &[Self]) -> &[&Str] {
        // SAFETY: an `OwnedStr` is laid out as the reference that it dereferences to.
        unsafe { std::slice::from_raw_parts(strings.as_ptr().cast(), strings.len()) }
    }
}

impl Deref for OwnedStr {
    type Target = Str;

    #[inline]
    fn deref(&self) -> &Str {
        // SAFETY: we hold a reference.
        unsafe { self.0.as_ref() }
    }
}

impl AsRef<[u8]> for OwnedStr {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

impl Clone for OwnedStr {
    #[inline]
    fn clone(&self) -> Self {
        self.retain()
    }
}

impl Drop for OwnedStr {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: drops the reference that we hold.
        unsafe { api!(RedisModule_FreeString(null_mut(), self.raw())) }
    }
}

/// A constant string, made once and not for each command that replicates it.
pub struct Word {
    text: &'static str,
    string: State<Option<OwnedStr>>,
    uses: StateCell<u16>,
}

impl Word {
    pub const fn new(text: &'static str) -> Self {
        Self { text, string: State::new(None), uses: StateCell::new(0) }
    }

    pub fn text(&self) -> &'static str {
        self.text
    }

    #[inline]
    pub fn get(&self) -> OwnedStr {
        // A transaction holds a reference for each command in it, and the server's count has as
        // few as 23 bits. Starting afresh now and then keeps it from overflowing.
        self.uses.set(self.uses.get().wrapping_add(1));
        let mut string = self.string.borrow_mut();
        if self.uses.get() == 0 {
            *string = None;
        }
        string.get_or_insert_with(|| OwnedStr::new(self.text)).clone()
    }
}
