//! Hearing what the server does to keys.
//!
//! Every client pays a little for each subscription, so nothing is heard of keys until there is a
//! pattern or a key of Ebbtide's, and then as little as will do.

use ebbtide_core::event::KeyType;

use super::{
    SCHEDULE, dropped_slots, redis70, removal, rescan, reschedule, server_cycle, suspects, timer,
    valkey_db,
};
use crate::events::cluster;
use crate::host::hooks::{self, Cause, Listener, ServerEvent};
use crate::host::{Access, Class, Ctx, Flag, Global, Key, Str, server};
use crate::types::{CACHE, waiters};
use crate::{ownership, settings};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Listening {
    No,
    /// There is nothing to hear during loading, since the schedule is rebuilt afterwards.
    AfterLoading,
    Yes,
}

static LISTENING: Flag<Listening> = Global::cell(Listening::No);
static LOADING: Flag = Global::cell(false);
static CACHE_IN_USE: Flag = Global::cell(false);

struct Observer;

pub(super) fn install() {
    hooks::subscribe_to_server_events::<Observer>();
}

#[inline]
pub(super) fn is_loading() -> bool {
    LOADING.get()
}

/// Starts hearing of keys, for good.
#[inline]
pub fn listen() {
    match LISTENING.get() {
        Listening::Yes => {}
        _ if is_loading() => listen_after_loading(),
        _ => subscribe(),
    }
}

/// As [`listen`], for a cache entry.
#[inline]
pub fn listen_for_cache() {
    CACHE_IN_USE.set(true);
    listen();
}

/// For the server's start, when it cannot be known whether loading is yet to come.
pub(super) fn listen_after_loading() {
    LISTENING.set(Listening::AfterLoading);
}

/// Whether the module is in use, and so listening from now on.
pub(super) fn resume() -> bool {
    if LISTENING.get() == Listening::AfterLoading {
        listen();
    }
    LISTENING.get() == Listening::Yes
}

/// While this lives, removals go unheard.
pub(super) struct Deafness(());

impl Deafness {
    pub(super) fn new() -> Self {
        hooks::unsubscribe_from_removals();
        Self(())
    }
}

impl Drop for Deafness {
    fn drop(&mut self) {
        hooks::subscribe_to_removals::<Observer>();
    }
}

#[cold]
fn subscribe() {
    LISTENING.set(Listening::Yes);
    let classes = if server::has_key_events() { Class::GENERIC } else { redis70::CLASSES };
    hooks::subscribe_to_notifications::<Observer>(classes);
    hooks::subscribe_to_removals::<Observer>();
    redis70::install();
    valkey_db::install();
    cluster::start_sweep();
}

impl Listener for Observer {
    #[inline]
    fn notified(ctx: &Ctx, event: &[u8], name: &Str) {
        match event {
            _ if is_loading() => {}
            b"expire" | b"persist" if settings::is_watched(name.bytes()) => review(ctx, name),
            // A cache entry ends with its key's TTL, and is on time whatever the patterns are.
            b"expire" | b"persist" if CACHE_IN_USE.get() && is_cache(ctx, name) => {
                review(ctx, name)
            }
            b"expire" | b"persist" => return,
            b"rename_from" | b"move_from" => removal::retract(name),
            b"rename_to" | b"move_to" | b"copy_to" | b"restore" => {
                cluster::key_arrived(ctx.db(), name.bytes());
                review(ctx, name);
            }
            _ => {}
        }
        redis70::notified(ctx, event, name);
        valkey_db::restore_selection(ctx, event);
    }

    #[inline]
    fn key_leaving(ctx: &Ctx, cause: Cause, name: &Str, key: &mut Key) {
        if !is_loading() {
            removal::key_leaving(ctx, cause, name, key);
        }
    }

    fn server_event(ctx: &Ctx, event: ServerEvent) {
        match event {
            ServerEvent::Cron => {
                ownership::forget_serialized();
                server_cycle::cron_ran();
                if suspects::any() {
                    timer::wake();
                }
            }
            ServerEvent::RoleChanged => {
                // Also when nothing is scheduled: the timer is what takes note of the role.
                timer::wake();
                if resume() {
                    cluster::start_sweep();
                }
            }
            ServerEvent::Flushed(db) => {
                super::clear(db);
                waiters::look_soon_everywhere();
            }
            ServerEvent::Swapped(a, b) => {
                SCHEDULE.borrow_mut().swap(a, b);
                waiters::look_soon_everywhere();
                if rescan::is_running() || suspects::any() {
                    rescan::start();
                }
            }
            ServerEvent::LoadingStarted => LOADING.set(true),
            ServerEvent::LoadingEnded => {
                LOADING.set(false);
                if resume() {
                    super::clear(None);
                    rescan::after_loading(ctx);
                    cluster::start_sweep();
                }
            }
            ServerEvent::MigrationStarted => ownership::migration_started(),
            ServerEvent::MigrationEnded | ServerEvent::SlotsDropped => {
                if matches!(event, ServerEvent::MigrationEnded) {
                    ownership::migration_ended();
                } else {
                    dropped_slots::start();
                }
                if resume() {
                    rescan::start();
                    cluster::start_sweep();
                    waiters::look_soon_everywhere();
                }
            }
        }
    }
}

/// Schedules a key that has just been written.
pub(super) fn review(ctx: &Ctx, name: &Str) {
    let mut key = ctx.open(name, Access::Inspect);
    // Inside `MULTI`, Valkey 9.1 names the transaction's database even for `move_to` and `copy_to`.
    let db = key.db();
    if key.exists() {
        suspects::clear_latest(db, name.bytes());
        reschedule(db, name.bytes(), &mut key);
    } else {
        suspects::add(db, name.bytes());
    }
}

fn is_cache(ctx: &Ctx, name: &Str) -> bool {
    if server::has_key_events() {
        return ctx.open(name, Access::Inspect).value(&CACHE).is_some();
    }
    // On Redis 7.0 a look can expire the key, which must not happen to one that is none of ours.
    let hint = SCHEDULE.borrow_mut().db(ctx.db()).get(name.bytes());
    hint.is_some_and(|hint| hint.key_type == KeyType::Cache)
}
