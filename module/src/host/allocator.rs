//! Allocating through the server, so that `maxmemory`, `INFO memory` and defragmentation see it.

use std::alloc::{GlobalAlloc, Layout, System};

use redis_module::alloc::RedisAlloc;

/// The server's allocator promises no more alignment than `malloc`'s.
pub(super) const MAX_ALIGN: usize = 16;

#[cfg_attr(test, allow(dead_code))]
struct Allocator;

// Unit tests run with no server.
#[cfg(not(test))]
#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: the layout picks the same sound allocator for an allocation and for its release.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's obligations are passed on.
        unsafe {
            if layout.align() <= MAX_ALIGN {
                RedisAlloc.alloc(layout)
            } else {
                System.alloc(layout)
            }
        }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's obligations are passed on.
        unsafe {
            if layout.align() <= MAX_ALIGN {
                RedisAlloc.dealloc(pointer, layout);
            } else {
                System.dealloc(pointer, layout);
            }
        }
    }
}
