//! The timer: one slice of background work at a time, and sleep when there is none.

use std::cell::Cell;
use std::time::Instant;

use ebbtide_core::cycle::{Keyspace, Progress, Strategy};
use ebbtide_core::pacer::{self, Pacer, Quota, Turn, Work};
use ebbtide_core::time::UnixMillis;

use super::visit::Visitor;
use super::{dropped_slots, fields, holding, kept_values, key_copies, postponed, rechecks};
use super::{rescan, server_cycle, written_due};
use crate::authority::Authority;
use crate::compat::clock;
use crate::counters::Counter;
use crate::events::failover::{marks, reserve};
use crate::events::{self, Route, backlog, loss, staging};
use crate::host::filter::{CommandWatcher, Filter, FilteredCommand};
use crate::host::{self, Ctx, MainThread, alarm};
use crate::types::waiters;
use crate::{guard, schedule, settings, wakeup};

const AFTER_PANIC_MS: u64 = 100;

struct Timer {
    /// Set if the last slice left work undone.
    unfinished: Cell<Option<Unfinished>>,
    /// Only meanwhile, it notices whether clients are sending commands.
    clients: Filter,
    clients_active: Cell<bool>,
}

#[derive(Clone, Copy)]
struct Unfinished {
    pacer: Pacer,
    /// When the last slice ended, and the counts of deadlines then: watched, and unwatched.
    since: Instant,
    deadlines_set: [u64; 2],
}

static TIMER: MainThread<Timer> = MainThread::of_cells(Timer {
    unfinished: Cell::new(None),
    clients: Filter::new(),
    clients_active: Cell::new(false),
});

impl CommandWatcher for Timer {
    fn command_arrived(_: &mut FilteredCommand) {
        TIMER.clients_active.set(true);
    }
}

/// How much one slice may do.
#[derive(Default)]
struct Allowance {
    budget_us: u64,
    quota: Quota,
    /// By clients since the last slice, on any key.
    deadlines_set: u64,
}

enum Next {
    Continue,
    SleepUntil(UnixMillis),
}

pub(super) fn install() -> Result<(), String> {
    alarm::install(ring)
}

fn deadlines_set() -> [u64; 2] {
    [Counter::DeadlinesSet, Counter::UnwatchedDeadlinesSet].map(Counter::get)
}

fn entries_removed() -> u64 {
    Counter::ExpiredKeys.get() + Counter::ExpiredMembers.get()
}

fn ring(ctx: &Ctx) {
    wakeup::stay_awake();
    let mut allowance = Allowance { budget_us: pacer::SLICE_US, ..Allowance::default() };
    if let Some(mut last) = TIMER.unfinished.get() {
        let rested_us = last.since.elapsed().as_micros() as u64;
        let turn = last.pacer.next_turn(rested_us, TIMER.clients_active.take(), settings::effort());
        TIMER.unfinished.set(Some(last));
        let [watched, unwatched] =
            [0, 1].map(|kind| deadlines_set()[kind] - last.deadlines_set[kind]);
        let (quota, deadlines_set) = (Quota::after(rested_us, watched), watched + unwatched);
        match turn {
            Turn::Work { budget_us } => allowance = Allowance { budget_us, quota, deadlines_set },
            Turn::Clients { for_us } => return wakeup::resume_in(for_us),
        }
    }
    Counter::Wakeups.add(1);
    let next = host::guard(|| run_slice(ctx, &allowance));
    match next.unwrap_or_else(|| after_panic(ctx)) {
        Next::Continue => {
            Counter::SlicesExhausted.add(1);
            TIMER.clients.enable::<Timer>();
            let pacer = TIMER.unfinished.get().map(|last| last.pacer).unwrap_or_default();
            let (since, deadlines_set) = (Instant::now(), deadlines_set());
            TIMER.unfinished.set(Some(Unfinished { pacer, since, deadlines_set }));
            wakeup::resume_in(0);
        }
        Next::SleepUntil(at) => {
            TIMER.clients.disable();
            TIMER.unfinished.take();
            wakeup::sleep_until(at);
        }
    }
}

fn after_panic(ctx: &Ctx) -> Next {
    host::guard(|| server_cycle::slice_ended(ctx, None));
    Next::SleepUntil(clock::now().plus(AFTER_PANIC_MS))
}

fn run_slice(ctx: &Ctx, allowance: &Allowance) -> Next {
    loss::confirm_flush();
    let (authority, strategy) = (Authority::of(ctx), settings::strategy());
    let may_visit = authority == Authority::Decides && settings::active_expire();
    let (visits, storm) =
        if may_visit { run_visits(ctx, strategy, allowance) } else { (Progress::CaughtUp, None) };
    server_cycle::slice_ended(ctx, storm);
    // Chores get time of their own, or a long storm would starve them.
    let chores = do_chores(ctx, authority, allowance.budget_us);
    server_cycle::spare_unread_fields(ctx);
    if authority.may_write() && !fields::any_departed() {
        marks::end_slice(ctx);
    }
    if visits == Progress::OutOfBudget || chores == Progress::OutOfBudget {
        return Next::Continue;
    }
    Next::SleepUntil(next_work(authority, strategy))
}

/// Also returns what the visits did, if they are in a storm of whole keys.
fn run_visits(ctx: &Ctx, strategy: Strategy, allowance: &Allowance) -> (Progress, Option<Work>) {
    let (mut visitor, now, removed_before) = (Visitor::new(ctx), clock::now(), entries_removed());
    let mut progress = schedule::run_visits(strategy, now, allowance.budget_us, &mut visitor);
    let removed = || entries_removed() - removed_before;
    let in_order = strategy == Strategy::Deadline;
    while progress == Progress::OutOfBudget && in_order {
        let elapsed_us = visitor.elapsed_us();
        if !allowance.quota.wants_more(removed(), elapsed_us) {
            break;
        }
        progress = schedule::run_visits(strategy, now, elapsed_us + pacer::SLICE_US, &mut visitor);
    }
    let deadlines_set = allowance.deadlines_set;
    let work = Work { worked_us: visitor.elapsed_us(), removed: removed(), deadlines_set };
    let in_storm = visitor.finish() && in_order && progress == Progress::OutOfBudget;
    (progress, in_storm.then_some(work))
}

/// Everything but visits, most urgent first.
fn do_chores(ctx: &Ctx, authority: Authority, budget_us: u64) -> Progress {
    let (started, may_write) = (Instant::now(), authority.may_write());
    loop {
        kept_values::settle(ctx);
        events::write_raised(ctx, Route::Anywhere);
        if started.elapsed().as_micros() as u64 >= budget_us {
            return Progress::OutOfBudget;
        }
        // These have deadlines of their own, and take turns with the rest.
        let worked_ahead = fields::step(ctx, authority) | key_copies::step(ctx);
        let worked = waiters::serve_next(ctx)
            || guard::step()
            || may_write && (written_due::step(ctx) || reserve::step(ctx))
            || may_write && (loss::trim_excess(ctx) || staging::move_some(ctx))
            || postponed::step(ctx, authority)
            || may_write && holding::step(ctx)
            || rechecks::step(ctx)
            || may_write && backlog::count_some(ctx)
            || !fields::is_reading() && rescan::step(ctx)
            || dropped_slots::step();
        if !worked && !worked_ahead {
            return Progress::CaughtUp;
        }
    }
}

/// When there will next be something that this node may do.
fn next_work(authority: Authority, strategy: Strategy) -> UnixMillis {
    let will_visit = matches!(authority, Authority::Decides | Authority::Paused);
    let visits_from = match will_visit && settings::active_expire() {
        true => schedule::visits_rest_until(strategy),
        false => UnixMillis::NEVER,
    };
    wakeup::set_visits_from(visits_from);
    let (poll_at, visit_at) = (clock::now().plus(wakeup::POLL_MS), schedule::first_visit());
    let write_at = visit_at.max(visits_from).min(staging::next_move()).min(holding::next_step());
    let (read_fields_at, remove_fields_at) = fields::next_steps();
    let write_at = match authority {
        Authority::Decides => write_at.min(remove_fields_at),
        Authority::Importing => write_at,
        Authority::Paused => write_at.min(remove_fields_at).max(poll_at),
        Authority::Follows | Authority::Obeys => UnixMillis::NEVER,
    };
    let is_waiting = postponed::any()
        || events::raised_bytes() > 0
        || kept_values::any_to_settle()
        || authority.is_primary() && reserve::any();
    let look_at = waiters::next_look().min(guard::next_step());
    let look_at = look_at.min(read_fields_at).min(key_copies::next_step());
    write_at.min(look_at).min(if is_waiting { poll_at } else { UnixMillis::NEVER })
}
