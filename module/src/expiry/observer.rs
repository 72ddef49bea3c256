//! Hearing what the server does to keys.
//!
//! Every client pays a little for each subscription, so nothing is heard of keys until there is a
//! pattern or a key of Ebbtide's, and then as little as will do.

use std::any::Any;

use ebbtide_core::event::KeyType;
use ebbtide_core::removal::Cause;
use ebbtide_core::value::Value;

use super::key_copies::{self, Effort};
use super::{copy_budget, dropped_slots, fields, holding, kept_values, rechecks, removal};
use super::{rescan, server_cycle, turn_end, written_due};
use crate::authority::{self, Authority};
use crate::compat::{import_mode, removal_notices, selected_db};
use crate::counters::Counter;
use crate::events::{self, backlog, failover, loss};
use crate::host::hooks::{self, Disposal, Listener, Notification, ServerEvent};
use crate::host::{Access, Ctx, Key, OwnedStr, StateCell, Str};
use crate::types::{self, waiters};
use crate::{guard, ownership, schedule, settings, wakeup};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Loading {
    /// It may put its keys beside the old ones, where they cannot be opened until it ends.
    FullSync,
    /// Only commands so far, as in an append-only file with no snapshot at its start. They do not
    /// tell of a holding key.
    Commands,
    Snapshot,
}

static LOADING: StateCell<Option<Loading>> = StateCell::new(None);

static AFTER_LOADING: StateCell<fn(&Ctx)> = StateCell::new(|_| {});

struct Observer;

pub(super) fn install(after_loading: fn(&Ctx)) {
    AFTER_LOADING.set(after_loading);
    hooks::install(&Observer);
}

impl Listener for Observer {
    #[inline]
    fn notified(&self, ctx: &Ctx, notification: Notification, name: &Str) {
        let mut is_due = false;
        match notification {
            Notification::DeadlineSet | Notification::DeadlineCleared => {
                deadline_changed(ctx, name)
            }
            // The server's copy of the name is on its stack, and cannot be opened.
            Notification::Loaded if LOADING.get() != Some(Loading::FullSync) => {
                LOADING.set(Some(Loading::Snapshot));
                arrived(ctx, &OwnedStr::new(name.bytes()));
            }
            Notification::Arrived | Notification::MovedIn => {
                removal::announce_if_replaced_when_due(ctx, name);
                is_due = arrived(ctx, name);
                if !is_due {
                    fields::read_arrival(ctx, name);
                    server_cycle::spare_unread_fields(ctx);
                }
            }
            Notification::StreamAdded => events::stream_changed(ctx.db(), name.bytes()),
            Notification::Stored | Notification::Written | Notification::FieldsWritten => {
                value_changed(ctx, name, Effort::Small)
            }
            Notification::Other => value_changed(ctx, name, Effort::None),
            _ => {}
        }
        removal::finish_later(fields::notified(ctx, notification, name));
        guard::notified(ctx, notification, name);
        // Looking at a key that was written due would remove it in the middle of its command.
        if let Some(notice) = removal_notices::notice_in(notification, name).filter(|_| !is_due) {
            removal::key_has_left(ctx, notice, name);
        }
        selected_db::restore(ctx, notification);
    }

    #[inline]
    fn key_leaving(&self, ctx: &Ctx, cause: Cause, name: &Str, key: &mut Key<'_>) -> Disposal {
        guard::key_leaving(ctx, cause, name, key);
        removal::key_leaving(ctx, cause, name, key)
    }

    fn own_value_leaving(&self, db: usize, name: &Str, value: Value<'_>) -> Disposal {
        removal::own_value_leaving(db, name.bytes(), value)
    }

    fn value_kept(&self, value: Box<dyn Any + Send>) {
        kept_values::receive(value);
    }

    fn server_event(&self, ctx: &Ctx, event: ServerEvent) {
        guard::server_event(&event);
        match event {
            ServerEvent::TurnEnding => turn_end::run(ctx),
            ServerEvent::Cron => cron(ctx),
            ServerEvent::ConfigChanged => {
                backlog::forget_budget();
                copy_budget::forget();
                if import_mode::forget() {
                    wakeup::now();
                }
            }
            ServerEvent::RoleChanged => role_changed(ctx),
            ServerEvent::ReplicaAttached => failover::linked(),
            ServerEvent::FlushStarting(db) if Authority::of(ctx).is_primary() => {
                loss::note_flush(backlog::measure(ctx, db) + holding::events_owed(ctx, db));
            }
            ServerEvent::FlushStarting(_) => {}
            ServerEvent::Flushed(db) => {
                forget_keys(db);
                backlog::measure(ctx, db);
                waiters::look_soon_everywhere();
            }
            ServerEvent::Swapped(a, b) => {
                schedule::swap(a, b);
                key_copies::swap(a, b);
                fields::swap(a, b);
                events::swap(a, b);
                holding::swap(a, b);
                waiters::look_soon_everywhere();
                if rescan::is_running() || rechecks::any() {
                    rescan::start();
                }
            }
            ServerEvent::LoadingStarted { from_primary } => {
                LOADING.set(Some(if from_primary { Loading::FullSync } else { Loading::Commands }));
                loss::retract_flush();
                failover::reserve::clear();
                holding::forget_progress();
                rescan::skip_empty_databases(ctx);
            }
            ServerEvent::LoadingProgressed => {
                kept_values::free_unclaimed();
                while rechecks::step(ctx) {}
                fields::loading_progressed(ctx);
            }
            ServerEvent::LoadingEnded => match LOADING.take() {
                Some(Loading::FullSync) => {
                    forget_keys(None);
                    rescan::start();
                }
                loading => {
                    AFTER_LOADING.get()(ctx);
                    fields::finish_loading(ctx);
                    server_cycle::spare_unread_fields(ctx);
                    if loading == Some(Loading::Commands) && settings::records_any() {
                        rescan::start();
                    }
                }
            },
            ServerEvent::MigrationStarted => ownership::migration_started(),
            ServerEvent::MigrationEnded => {
                ownership::migration_ended();
                slots_changed();
            }
            ServerEvent::SlotsDropped => {
                dropped_slots::start();
                slots_changed();
            }
        }
    }
}

fn role_changed(ctx: &Ctx) {
    failover::role_changed();
    if fields::take_missed() {
        rescan::start();
    }
    // A replica may be promoted while it is still reading what a full sync brought.
    if super::is_rescanning() && !authority::is_replica(ctx.flags()) {
        fields::start_catching_up();
        server_cycle::spare_unread_fields(ctx);
    }
    // Also when nothing is scheduled: the timer is what takes note of the role.
    wakeup::now();
}

fn cron(ctx: &Ctx) {
    authority::cron_ran();
    failover::cron_ran();
    if !hooks::hears_keys() {
        return;
    }
    wakeup::check_clock();
    ownership::forget_serialized();
    server_cycle::cron_ran(ctx);
    kept_values::free_unclaimed();
    key_copies::sweep();
    written_due::forget_abandoned_transactions();
    fields::cron_ran();
    rescan::start_if_panicked();
    backlog::measure(ctx, None);
    if rechecks::any() || backlog::needs_work() && Authority::of(ctx).may_write() {
        wakeup::now();
    }
}

fn forget_keys(db: Option<usize>) {
    schedule::clear(db);
    key_copies::clear(db);
    fields::clear(db);
}

fn slots_changed() {
    rescan::start();
    waiters::look_soon_everywhere();
}

#[inline]
fn deadline_changed(ctx: &Ctx, name: &Str) {
    // A cache entry ends with its key's TTL, and is on time whatever the patterns are.
    let is_cache_entry = || {
        schedule::has_had_cache_entries()
            && schedule::hint(ctx.db(), name.bytes()).is_some_and(|h| h.key_type == KeyType::Cache)
    };
    let is_watched = settings::is_watched(name.bytes()) || is_cache_entry();
    if is_watched { Counter::DeadlinesSet } else { Counter::UnwatchedDeadlinesSet }.add(1);
    let is_copied = is_watched && key_copies::are_needed();
    if is_copied || written_due::has_moved_any() {
        let mut key = ctx.open(name, Access::Inspect);
        let is_due = written_due::restore_deadline(ctx, name.bytes(), &mut key);
        if is_copied {
            key_copies::deadline_changed(key.db(), name.bytes(), &mut key);
        }
        if is_due {
            return types::reschedule(key.db(), name.bytes(), &mut key);
        }
    }
    if is_watched {
        rechecks::reschedule_written(ctx, name);
    }
}

#[inline]
fn value_changed(ctx: &Ctx, name: &Str, effort: Effort) {
    if removal_notices::come_afterwards() {
        key_copies::value_changed(ctx, name, effort);
    }
}

/// Says whether the key was written with a deadline that has passed.
fn arrived(ctx: &Ctx, name: &Str) -> bool {
    rechecks::open_written(ctx, name).is_some_and(|mut key| {
        let is_due = written_due::restore_deadline(ctx, name.bytes(), &mut key);
        fields::arrived(key.db(), name.bytes(), &key);
        rescan::pick_up(key.db(), name.bytes(), &mut key);
        is_due
    })
}
