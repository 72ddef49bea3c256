//! Where everything is in the bytes of a shard.
//!
//! ```text
//! | header | tags     | ends      | deadlines       | records ...              |
//!   16       slots × 1  slots × 2   slots × (4 or 8)  name length, name, value
//! ```
//!
//! A lookup searches the tags, which are one byte of each name's hash. `ends` gives where
//! each record stops. Deadlines are 32-bit offsets from a base in the header until they span more
//! than 49 days, when the shard turns wide. That is 8 bytes of overhead an entry.

use crate::time::UnixMillis;

pub(super) const HEADER: usize = 16;
pub(super) const LEN_AT: usize = 0;
pub(super) const SLOTS_AT: usize = 1;
pub(super) const WIDTH_AT: usize = 2;
/// Not zero in a shard whose entries are in an order that removals must keep.
pub(super) const ORDERED_AT: usize = 3;
pub(super) const BASE_AT: usize = 4;
pub(super) const EARLIEST_AT: usize = 8;
/// The base drops this many low bits, so that it fits in four bytes.
pub(super) const BASE_SHIFT: u32 = 16;
pub(super) const NARROW: usize = 4;
const WIDE: usize = 8;

/// What a shard must have room for.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub(super) entries: usize,
    pub(super) record_bytes: usize,
    /// The range of finite deadlines, reversed while there are none.
    first: u64,
    last: u64,
}

impl Extent {
    pub(super) const NONE: Self = Self { entries: 0, record_bytes: 0, first: u64::MAX, last: 0 };

    pub(super) fn add(&mut self, record_bytes: usize, deadline: UnixMillis) {
        self.entries += 1;
        self.record_bytes += record_bytes;
        self.cover(deadline);
    }

    pub(super) fn cover(&mut self, deadline: UnixMillis) {
        if let Some(UnixMillis(ms)) = deadline.finite() {
            (self.first, self.last) = (self.first.min(ms), self.last.max(ms));
        }
    }

    /// The width and base of deadlines. The base leaves equal room before and after the range.
    pub(super) fn encoding(&self) -> (usize, u64) {
        if self.first > self.last {
            return (NARROW, 0);
        }
        let spare = u64::from(u32::MAX).saturating_sub(self.last - self.first);
        let base = self.first.saturating_sub(spare / 2) >> BASE_SHIFT << BASE_SHIFT;
        if self.last <= UnixMillis::LAST.0 && self.last - base < u64::from(u32::MAX) {
            (NARROW, base)
        } else {
            (WIDE, 0)
        }
    }
}

/// The header, decoded.
#[derive(Clone, Copy, Default)]
pub(super) struct Layout {
    pub(super) len: usize,
    pub(super) slots: usize,
    pub(super) width: usize,
    pub(super) base: u64,
}

impl Layout {
    pub(super) fn tag(self, index: usize) -> usize {
        HEADER + index
    }

    pub(super) fn end(self, index: usize) -> usize {
        HEADER + self.slots + 2 * index
    }

    pub(super) fn deadline(self, index: usize) -> usize {
        HEADER + 3 * self.slots + self.width * index
    }

    pub(super) fn records(self) -> usize {
        self.deadline(self.slots)
    }

    pub(super) fn can_encode(self, deadline: UnixMillis) -> bool {
        self.width == WIDE
            || deadline == UnixMillis::NEVER
            || deadline.0.wrapping_sub(self.base) < u64::from(u32::MAX)
    }

    /// `bytes` are one place of the column of deadlines.
    #[inline]
    pub(super) fn decode(self, bytes: &[u8]) -> UnixMillis {
        match bytes.try_into() {
            Ok(offset) => self.widen(u32::from_ne_bytes(offset)),
            Err(_) => UnixMillis(u64::from_ne_bytes(bytes.try_into().expect("it is wide"))),
        }
    }

    pub(super) fn widen(self, offset: u32) -> UnixMillis {
        match offset {
            u32::MAX => UnixMillis::NEVER,
            _ => UnixMillis(self.base + u64::from(offset)),
        }
    }
}
