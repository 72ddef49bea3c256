//! Clients that wait for a reply.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use redis_module::raw;

use super::{Ctx, OK, guard};

/// What to say to a client once it runs again.
type Reply = Box<dyn Fn(&Ctx)>;

/// A waiting client, which must be woken exactly once, even if it has left.
pub struct Blocked(NonNull<raw::RedisModuleBlockedClient>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockedId(usize);

pub trait Waiting {
    /// The client has disconnected, or was sent away by `CLIENT UNBLOCK`.
    fn left(id: BlockedId);
    /// The reply after `CLIENT UNBLOCK`.
    fn reply_interrupted(ctx: &Ctx);
}

impl Blocked {
    /// With no time limit of the server's: that one is coarse, and on Redis 7.0 it can race with a
    /// wake-up and lose the reply. The context must allow blocking.
    pub fn new<W: Waiting>(ctx: &Ctx) -> Self {
        // SAFETY: the server keeps only the callbacks, and the handle lives until it is woken.
        unsafe {
            let client = api!(RedisModule_BlockClient(
                ctx.raw(),
                Some(on_wake),
                Some(on_interrupt::<W>),
                Some(free_reply),
                0
            ));
            api!(RedisModule_SetDisconnectCallback(client, Some(on_disconnect::<W>)));
            Self(NonNull::new(client).expect("blocking yields a handle"))
        }
    }

    pub fn id(&self) -> BlockedId {
        BlockedId(self.0.addr().get())
    }

    pub fn wake(self, reply: impl Fn(&Ctx) + 'static) {
        let reply: Box<Reply> = Box::new(Box::new(reply));
        // SAFETY: the handle is given up here, and `free_reply` gets the box back.
        unsafe { api!(RedisModule_UnblockClient(self.0.as_ptr(), Box::into_raw(reply).cast())) };
    }
}

unsafe extern "C" fn on_wake(
    ctx: *mut raw::RedisModuleCtx,
    _: *mut *mut raw::RedisModuleString,
    _: c_int,
) -> c_int {
    // SAFETY: the private data is the box from `wake`, and the server lends the context.
    guard(|| unsafe {
        (*api!(RedisModule_GetBlockedClientPrivateData(ctx)).cast::<Reply>())(&*ctx.cast())
    });
    OK
}

unsafe extern "C" fn on_interrupt<W: Waiting>(
    ctx: *mut raw::RedisModuleCtx,
    _: *mut *mut raw::RedisModuleString,
    _: c_int,
) -> c_int {
    // SAFETY: the server lends the context.
    guard(|| unsafe {
        W::reply_interrupted(&*ctx.cast());
        W::left(BlockedId(api!(RedisModule_GetBlockedClientHandle(ctx)).addr()));
    });
    OK
}

extern "C" fn on_disconnect<W: Waiting>(
    _: *mut raw::RedisModuleCtx,
    client: *mut raw::RedisModuleBlockedClient,
) {
    guard(|| W::left(BlockedId(client.addr())));
}

unsafe extern "C" fn free_reply(_: *mut raw::RedisModuleCtx, reply: *mut c_void) {
    if !reply.is_null() {
        // SAFETY: it is the box from `wake`, given back once.
        guard(|| drop(unsafe { Box::from_raw(reply.cast::<Reply>()) }));
    }
}
