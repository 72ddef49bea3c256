//! What the guard does to commands on their way in.
//!
//! No command is renamed, because the server checks ACLs and counts calls after a filter has run.
//! For the same reason the filter asks the ACL itself, before it acts on anybody's behalf.

use ebbtide_core::event::KeyType;
use ebbtide_core::guard::{self, Refill, Window};
use ebbtide_core::time::UnixMillis;

use crate::authority::Authority;
use crate::compat::clock;
use crate::counters::Counter;
use crate::host::filter::{CommandWatcher, Connection, Filter, FilteredCommand};
use crate::host::{Access, Ctx, Flags, MainThread, OwnedStr, Str, server};
use crate::{guarded_keys, ownership, random, settings};

static FILTER: MainThread<Filter> = MainThread::of_cells(Filter::new());

pub(super) fn apply_settings() {
    FILTER.enable_if::<Guard>(settings::guards_any());
}

struct Guard;

impl CommandWatcher for Guard {
    #[inline]
    fn command_arrived(command: &mut FilteredCommand) {
        let (any_window, any_lease) =
            guarded_keys::read(|all| (all.windows.any_open(), !all.leases.is_empty()));
        if !any_window && !any_lease {
            return;
        }
        let name = command.name();
        let is = |word: &str| name.eq_ignore_ascii_case(word.as_bytes());
        let has_one_arg = || command.get(2).is_none();
        let has_window = |key: &Str| guarded_keys::read(|all| all.windows.has_open(key.bytes()));
        if any_window && is("GET") {
            if command.get(1).is_some_and(has_window) && has_one_arg() {
                miss_early(command);
            }
        } else if any_window && is("MGET") {
            miss_early(command);
        } else if any_lease && is("SET") {
            let_fill_through(command);
        } else if any_lease && (is("DEL") || is("UNLINK") || is("GETDEL") && has_one_arg()) {
            void_deleted(command);
        }
    }
}

/// The open window of a name whose lease is free, in the first database for which `is_in` holds.
#[inline]
fn unclaimed_window(name: &[u8], now: UnixMillis, is_in: impl Fn(usize) -> bool) -> Option<Window> {
    guarded_keys::read(|all| {
        let is_free = |db| all.leases.get(db, name).is_none_or(|r| r.lease.free_at().is_due(now));
        all.windows.open_at(name, now).find(|(db, _)| is_in(*db) && is_free(*db))
    })
    .map(|(_, window)| window)
}

/// The sender of a command that will run now and by itself, on a primary that can take a refill.
fn direct_sender(command: &FilteredCommand) -> Option<Connection> {
    let ctx = server::detached();
    let is_direct =
        Authority::of(ctx) == Authority::Decides && !ctx.flags().contains(Flags::SCRIPT);
    is_direct.then(|| command.connection())?.filter(|sender| !sender.is_in_transaction())
}

/// Points a `GET` or `MGET` at an absent name in the place of each key that needs a refill.
#[inline(never)]
fn miss_early(command: &mut FilteredCommand) {
    let now = clock::now();
    let needs_refill =
        |name: &[u8]| settings::is_guarded(name) && unclaimed_window(name, now, |_| true).is_some();
    if !command.args().skip(1).any(|name| needs_refill(name.bytes())) {
        return;
    }
    // A client that caches would keep the nil, and never be told that it is outdated.
    let Some(reader) = direct_sender(command).filter(|reader| !reader.is_tracking()) else {
        return;
    };
    let args: Vec<_> = command.args().collect();
    let misses: Vec<_> = in_database(reader.db, |ctx| {
        let miss = |position: usize| Some((position, Miss::of(ctx, args[position], now)?));
        (1..args.len()).filter_map(miss).collect()
    });
    let mut changed = args.clone();
    misses.iter().for_each(|(position, miss)| changed[*position] = &miss.absent_name);
    if misses.is_empty() || !reader.may_run(&args) || !reader.may_run(&changed) {
        return;
    }
    for (position, Miss { absent_name, lease_ms }) in misses {
        let name = command.get(position).map_or(&[][..], Str::bytes);
        let is_granted = guarded_keys::edit_refill(reader.db, name, |refill| {
            let is_granted = random::with(|rng| refill.lease.grant(now, lease_ms, rng)).is_some();
            refill.follows_early_miss |= is_granted;
            is_granted
        });
        if is_granted {
            command.replace(position, absent_name);
            Counter::EarlyMisses.add(1);
        }
    }
}

struct Miss {
    absent_name: OwnedStr,
    lease_ms: u64,
}

impl Miss {
    fn of(ctx: &Ctx, name: &Str, now: UnixMillis) -> Option<Self> {
        let db = ctx.db();
        let window = unclaimed_window(name.bytes(), now, |its_db| its_db == db)?;
        let key = ctx.open(name, Access::Inspect);
        if key.native_type() != KeyType::String || key.deadline() != window.deadline {
            // The key was overwritten without a TTL, which leaves its window behind.
            guarded_keys::edit(|all| all.windows.forget(db, name.bytes()));
            return None;
        }
        drop(key);
        let absent_name = OwnedStr::new(guard::absent_name(name.bytes())?);
        // While its slot migrates, a reader of an absent name would be sent to the other node.
        let is_usable = !ctx.open(&absent_name, Access::Inspect).exists()
            && ownership::accepts(ctx, &absent_name);
        is_usable.then(|| Self { absent_name, lease_ms: window.lease_ms() })
    }
}

/// A filter is given no context, so this borrows the shared one.
fn in_database<R>(db: usize, work: impl FnOnce(&Ctx) -> R) -> R {
    let ctx = server::detached();
    let before = ctx.db();
    ctx.select(db);
    let result = work(ctx);
    ctx.select(before);
    result
}

/// Takes the `NX` off one `SET` after an early miss. Its sender believes that the key is absent.
fn let_fill_through(command: &mut FilteredCommand) {
    let option = |word| command.args().skip(3).position(|arg| arg.is(word));
    // With `GET` the reply would say that nothing was written. The rest are errors beside `NX`.
    let is_plain = || ["GET", "XX", "IFEQ", "IFNE", "IFDEQ", "IFDNE"].map(option) == [None; 6];
    let Some(nx) = option("NX").filter(|_| is_plain()) else {
        return;
    };
    let args: Vec<_> = command.args().collect();
    let (name, awaits_fill) = (args[1].bytes(), |refill: Refill| refill.follows_early_miss);
    let is_fill = |writer: Connection| {
        guarded_keys::refill(writer.db, name).is_some_and(awaits_fill) && writer.may_run(&args)
    };
    // The write voids the lease, so no second `SET` gets this far.
    if guarded_keys::read(|all| all.leases.find(name).any(|(_, refill)| awaits_fill(refill)))
        && direct_sender(command).is_some_and(is_fill)
    {
        command.remove(3 + nx);
    }
}

/// Deleting a key voids its tokens. When the key is absent, the server tells nobody of that.
fn void_deleted(command: &FilteredCommand) {
    let databases = |name: &Str| -> Vec<_> {
        guarded_keys::read(|all| all.leases.find(name.bytes()).map(|(db, _)| db).collect())
    };
    if command.args().skip(1).all(|name| databases(name).is_empty()) {
        return;
    }
    let (args, sender) = (command.args().collect::<Vec<_>>(), command.connection());
    if sender.is_some_and(|sender| !sender.may_run(&args)) {
        return;
    }
    // The database of a script or a transaction is not known yet. A needless refill is the lesser harm.
    let its_db = sender.filter(|sender| !sender.is_in_transaction()).map(|sender| sender.db);
    for name in &args[1..] {
        for db in databases(name).into_iter().filter(|db| its_db.is_none_or(|its| its == *db)) {
            super::void_refill(db, name.bytes());
        }
    }
}
