//! Keys that are written with a deadline which has already passed.
//!
//! Redis 8 and Valkey never create such a key, and no server does for `RESTORE`, so there would be
//! no event. A command filter therefore moves the deadline into a band of times that no client uses.
//! The key is then written like any other, and the notification of that, which comes before any
//! other command, puts the real deadline back. So no client can read the value.
//!
//! The command is replicated with the moved deadline. It is followed by the key's removal or by its
//! real deadline, so a replica ends up right whether or not it has the module.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;

use ebbtide_core::event::KeyType;
use ebbtide_core::time::UnixMillis;

use crate::authority;
use crate::compat::{self, clock};
use crate::host::filter::{CommandWatcher, Connection, Filter, FilteredCommand};
use crate::host::{Access, Ctx, Flags, Key, MainThread, OwnedStr, hooks, server};
use crate::work_list::KeyId;
use crate::{settings, wakeup};

/// Added to a deadline to move it, 289 million years on. It is a whole number of seconds.
const BAND_START_MS: u64 = 9_123_000_000_000_000_000;
/// A deadline this close may pass before its command runs.
const IMMINENT_MS: u64 = 1000;
const MANY_TRANSACTIONS: usize = 256;
const SET_DEADLINE: &CStr = c"PEXPIREAT";
/// The options of `SET` and `MSETEX` that are followed by an argument other than a deadline.
const WITH_ARGUMENT: [&str; 6] = ["EX", "PX", "IFEQ", "IFNE", "IFDEQ", "IFDNE"];

struct WrittenDue {
    filter: Filter,
    has_moved_any: Cell<bool>,
    /// The clients whose last word on transactions was `MULTI`. Some may have gone.
    queuing: RefCell<BTreeSet<u64>>,
    /// Keys to follow up when the command is over, each with its deadline if that had passed.
    unsettled: RefCell<BTreeMap<KeyId, Option<UnixMillis>>>,
}

static STATE: MainThread<WrittenDue> = MainThread::of_cells(WrittenDue {
    filter: Filter::new(),
    has_moved_any: Cell::new(false),
    queuing: RefCell::new(BTreeSet::new()),
    unsettled: RefCell::new(BTreeMap::new()),
});

pub(super) fn follow_settings() {
    STATE.filter.enable_if::<WrittenDue>(settings::records_any());
}

/// Forgets the clients that have left a transaction without `EXEC`. Asking costs a system call, so
/// it is done only when there are many.
pub(super) fn forget_abandoned_transactions() {
    let mut queuing = STATE.queuing.borrow_mut();
    if queuing.len() > MANY_TRANSACTIONS {
        queuing.retain(|id| Connection::find(*id).is_some_and(Connection::is_in_transaction));
    }
}

impl CommandWatcher for WrittenDue {
    #[inline]
    fn command_arrived(command: &mut FilteredCommand) {
        let name = command.name();
        if name.eq_ignore_ascii_case(b"SET") {
            move_options(command, 1..2, 3);
        } else if name.eq_ignore_ascii_case(b"MSETEX") {
            let count = command.number(1).and_then(|count| u32::try_from(count).ok());
            let end = 2 + 2 * count.unwrap_or(0) as usize;
            if command.get(end).is_some() {
                move_options(command, (2..end).step_by(2), end);
            }
        } else if name.eq_ignore_ascii_case(b"RESTORE")
            && command.args().skip(4).any(|option| option.is("ABSTTL"))
        {
            move_deadline(command, 1..2, 2, 1);
        } else if name.eq_ignore_ascii_case(b"MULTI") {
            STATE.queuing.borrow_mut().extend(command.client_id());
        } else if name.eq_ignore_ascii_case(b"EXEC") {
            command.client_id().inspect(|id| _ = STATE.queuing.borrow_mut().remove(id));
        }
    }
}

#[inline]
fn move_options(
    command: &mut FilteredCommand,
    keys: impl Iterator<Item = usize> + Clone,
    mut index: usize,
) {
    while let Some(option) = command.get(index) {
        let unit_ms = [("PXAT", 1), ("EXAT", 1000)].into_iter().find(|(word, _)| option.is(word));
        let has_argument = unit_ms.is_some() || WITH_ARGUMENT.iter().any(|word| option.is(word));
        if let Some((_, unit_ms)) = unit_ms {
            move_deadline(command, keys.clone(), index + 1, unit_ms);
        }
        index += 1 + usize::from(has_argument);
    }
}

/// Moves the deadline at `index`, if it may pass before the command runs and one of the `keys` is recorded.
fn move_deadline(
    command: &mut FilteredCommand,
    keys: impl Iterator<Item = usize>,
    index: usize,
    unit_ms: u64,
) {
    let ms = command.number(index).and_then(|number| number.checked_mul(unit_ms));
    let Some(deadline) = ms.filter(|ms| *ms > 0).and_then(UnixMillis::deadline) else {
        return;
    };
    let now = server::wall_time();
    let mut keys = keys.filter_map(|index| command.get(index));
    if keys.any(|key| settings::is_recorded(key.bytes(), KeyType::String))
        && (deadline <= now.plus(IMMINENT_MS) || may_wait(command))
        && !authority::is_replica(server::flags())
    {
        STATE.has_moved_any.set(true);
        command.replace(index, OwnedStr::number((BAND_START_MS + deadline.0) / unit_ms));
    }
}

/// Whether the command may run much later than it arrives.
fn may_wait(command: &FilteredCommand) -> bool {
    // Redis 7.0 does not say who is in a transaction, and drops a key that is due only in `RESTORE`.
    let is_queued = || match compat::filters_know_clients() {
        true => command.client_id().is_some_and(|id| STATE.queuing.borrow().contains(&id)),
        false => command.has(0, &["RESTORE"]),
    };
    server::writes_are_paused() || is_queued()
}

/// Until this is so, no client of this node can have written a key with a moved deadline.
#[inline]
pub(super) fn has_moved_any() -> bool {
    STATE.has_moved_any.get()
}

/// Gives a key that has just been written its real deadline, and says whether that has passed. If
/// so, the caller must not open the key again, since Redis 7.0 would remove it in mid-command.
#[inline]
pub(super) fn restore_deadline(ctx: &Ctx, name: &[u8], key: &mut Key<'_>) -> bool {
    let moved = key.deadline().0.checked_sub(BAND_START_MS);
    let Some(deadline) = moved.and_then(UnixMillis::deadline) else {
        return false;
    };
    let now = clock::now();
    let has_passed = deadline.is_due(now);
    // The server would keep the key throughout the millisecond of its deadline.
    key.set_deadline(if deadline == now { now.minus(1) } else { deadline });
    // A primary that imports decides nothing, but passes the moved deadline on all the same.
    let flags = ctx.flags();
    if !authority::is_replica(flags) && !flags.contains(Flags::LOADING) {
        let mut unsettled = STATE.unsettled.borrow_mut();
        if unsettled.is_empty() && !hooks::after_command(|ctx| while step(ctx) {}) {
            wakeup::now();
        }
        unsettled.insert((key.db(), name.into()), has_passed.then_some(deadline));
    }
    has_passed
}

/// For a key that is expiring: its deadline, if that had passed when it was written.
#[inline]
pub(super) fn take(db: usize, name: &[u8]) -> Option<UnixMillis> {
    let mut unsettled = STATE.unsettled.borrow_mut();
    if unsettled.is_empty() { None } else { unsettled.get_mut(&(db, name.into()))?.take() }
}

/// Expires one key, or replicates its real deadline. False if there was none.
pub(super) fn step(ctx: &Ctx) -> bool {
    let Some(id) = STATE.unsettled.borrow().keys().next().cloned() else {
        return false;
    };
    let name = OwnedStr::new(&id.1);
    ctx.select(id.0);
    let mut key = ctx.open(&name, Access::Visit);
    let passed = STATE.unsettled.borrow_mut().remove(&id).flatten();
    // A key that is being imported cannot expire yet, and gets its last millisecond back.
    if let Some(deadline) = passed.filter(|passed| passed.minus(1) == key.deadline()) {
        key.set_deadline(deadline);
    }
    let deadline = key.deadline().finite();
    drop(key);
    let may_replicate = ctx.knows_command(SET_DEADLINE) && !server::writes_are_paused();
    if let Some(deadline) = deadline.filter(|_| may_replicate) {
        ctx.replicate(SET_DEADLINE, &[&name, &OwnedStr::number(deadline.0)], &[]);
    }
    true
}
