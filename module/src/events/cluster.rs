//! Where events go in a cluster.
//!
//! Each primary writes one stream, its *home*, in a slot that it owns. During a client's command
//! only the command's own slot may be written, so an event raised there is *staged* in a stream in
//! that slot, atomically with the removal, and the timer moves it home. Staged events are ordinary
//! keys, so they survive a restart and travel with their slot.
//!
//! The server is the only authority on which slots are this node's. Rather than mirror its table,
//! the module asks it to run a command on the key, which it refuses for a slot that is elsewhere,
//! and for a missing key in a slot that is migrating.

use std::collections::BTreeSet;

use ebbtide_core::collection::Collection;
use ebbtide_core::event::{self, KeyType};
use ebbtide_core::slot::{self, SLOTS};
use ebbtide_core::time::UnixMillis;

use super::stream::{self, Appender};
use crate::expiry;
use crate::host::{Access, Answer, Ctx, Flags, Global, OwnedStr, Shared, Str, clock, server};

const STAGING: &str = "ebb:staged";
/// How soon to try again when no slot can take events, as when the cluster is down.
pub const RETRY_MS: u64 = 50;
/// Slots of this node to try as its home. Few migrate at once.
const HOME_CANDIDATES: usize = 64;
/// Valkey deletes the keys of a migrated slot around the time that it reports the end.
const MIGRATION_AFTERMATH_MS: u64 = 1000;
const MOVE_BYTES: usize = 8 * 1024;

/// A database and a slot.
type Place = (usize, u16);

struct Node {
    home: Option<u16>,
    homeless_at: UnixMillis,
    streams: BTreeSet<Place>,
    staged: BTreeSet<Place>,
    /// Staged events that could not be moved, and wait for `retry_at`.
    stuck: BTreeSet<Place>,
    retry_at: UnixMillis,
    /// The next place in a search for streams that arrived unannounced.
    sweep: Option<Place>,
    migrations: usize,
    migration_ended_at: UnixMillis,
    /// The addresses of collections serialised since the server's last cron tick.
    serialized: BTreeSet<usize>,
}

static NODE: Shared<Node> = Global::new(Node {
    home: None,
    homeless_at: UnixMillis::DAWN,
    streams: BTreeSet::new(),
    staged: BTreeSet::new(),
    stuck: BTreeSet::new(),
    retry_at: UnixMillis::NEVER,
    sweep: None,
    migrations: 0,
    migration_ended_at: UnixMillis::DAWN,
    serialized: BTreeSet::new(),
});

fn name_in(prefix: &str, slot: u16) -> OwnedStr {
    OwnedStr::new(slot::key_in(prefix, slot))
}

fn is_named(prefix: &str, name: &[u8]) -> bool {
    server::is_clustered()
        && name.starts_with(prefix.as_bytes())
        && name == slot::key_in(prefix, slot::of(name)).as_bytes()
}

pub fn is_stream_name(name: &[u8]) -> bool {
    is_named(event::STREAM, name) || is_named(STAGING, name)
}

/// Whether a client could write `name` on this node now.
pub fn accepts(ctx: &Ctx, name: &Str) -> bool {
    !server::is_clustered() || ctx.call(c"TYPE", &[name]).is_some()
}

/// False for a key that an atomic migration is still importing, or has taken away. Another node
/// decides when that one expires.
#[inline]
pub fn decides_for(ctx: &Ctx, name: &Str) -> bool {
    !server::is_clustered()
        || server::can_access_slot(|| slot::of(name.bytes()))
            .unwrap_or_else(|| !NODE.borrow().is_migrating() || accepts(ctx, name))
}

impl Node {
    fn is_migrating(&self) -> bool {
        self.migrations > 0 || clock::now().since(self.migration_ended_at) < MIGRATION_AFTERMATH_MS
    }
}

pub fn migration_started() {
    NODE.borrow_mut().migrations += 1;
}

pub fn migration_ended() {
    let mut node = NODE.borrow_mut();
    node.migrations = node.migrations.saturating_sub(1);
    node.migration_ended_at = clock::now();
}

pub fn note_serialized(collection: &Collection) {
    if server::is_clustered() && !server::flags().contains(Flags::FORKED_CHILD) {
        NODE.borrow_mut().serialized.insert(std::ptr::from_ref(collection).addr());
    }
}

pub fn forget_serialized() {
    NODE.borrow_mut().serialized.clear();
}

/// Whether a collection is being deleted by `MIGRATE`, and so takes its due members with it.
pub fn is_emigrating(ctx: &Ctx, name: &[u8], collection: &Collection) -> bool {
    let serialized = NODE.borrow().serialized.contains(&std::ptr::from_ref(collection).addr());
    serialized && !accepts(ctx, &name_in("ebb:absent", slot::of(name)))
}

/// The stream that this node writes, which may not exist yet.
fn home(ctx: &Ctx) -> Option<u16> {
    let usable = |slot: &u16| accepts(ctx, &name_in(event::STREAM, *slot));
    let (known, homeless_at) = {
        let node = NODE.borrow();
        (node.home, node.homeless_at)
    };
    let now = clock::now();
    if known.is_none() && homeless_at <= now && now.since(homeless_at) < RETRY_MS {
        return None;
    }
    let home = known.filter(usable).or_else(|| highest_own_slots(ctx).into_iter().find(usable));
    let mut node = NODE.borrow_mut();
    node.home = home;
    if home.is_none() {
        node.homeless_at = now;
    }
    home
}

/// Highest first, because resharding tools move the lowest slots first.
fn highest_own_slots(ctx: &Ctx) -> Vec<u16> {
    let Some(ranges) = ctx.call(c"CLUSTER", &[&OwnedStr::new("SLOTS")]) else {
        return Vec::new();
    };
    let own = |range: &Answer| {
        let bound = |index| u16::try_from(range.get(index)?.int()?).ok();
        let owner = range.get(2)?.get(2)?.bytes();
        (owner == server::cluster_node_id()).then_some((bound(0)?, bound(1)?))
    };
    let own: BTreeSet<_> = (0..).map_while(|index| ranges.get(index)).filter_map(own).collect();
    let slots = own.into_iter().flat_map(|(first, last)| first..=last);
    slots.rev().take(HOME_CANDIDATES).collect()
}

pub fn home_for_writing(ctx: &Ctx) -> Option<OwnedStr> {
    let slot = home(ctx)?;
    NODE.borrow_mut().streams.insert((ctx.db(), slot));
    Some(name_in(event::STREAM, slot))
}

/// The staging stream of `slot`, which the caller is about to write.
pub fn stage(db: usize, slot: u16) -> OwnedStr {
    NODE.borrow_mut().staged.insert((db, slot));
    expiry::wake();
    name_in(STAGING, slot)
}

/// The home stream, then every other event stream that a client can read here.
pub fn streams(ctx: &Ctx) -> Vec<OwnedStr> {
    let (db, home) = (ctx.db(), home(ctx));
    let others: Vec<Place> = NODE.borrow().streams.range((db, 0)..(db, SLOTS)).copied().collect();
    let others = others.into_iter().filter(|(_, slot)| Some(*slot) != home);
    let is_here = |name: &OwnedStr| {
        ctx.call(c"TYPE", &[name]).is_some_and(|found| found.bytes() == Some(b"stream"))
    };
    let home = home.map(|slot| name_in(event::STREAM, slot));
    home.into_iter()
        .chain(others.map(|(_, slot)| name_in(event::STREAM, slot)).filter(is_here))
        .collect()
}

/// Takes note of a key that has arrived, if it is one of the streams.
pub fn key_arrived(db: usize, name: &[u8]) {
    if is_named(event::STREAM, name) {
        NODE.borrow_mut().streams.insert((db, slot::of(name)));
    } else if is_named(STAGING, name) {
        stage(db, slot::of(name));
    }
}

/// Streams may have arrived with a load, a promotion or an import, and have only 32,768 names.
pub fn start_sweep() {
    if server::is_clustered() {
        NODE.borrow_mut().sweep = Some((0, 0));
        expiry::wake();
    }
}

/// False when there is nothing to sweep.
pub fn sweep_step(ctx: &Ctx) -> bool {
    let Some((db, slot)) = NODE.borrow_mut().sweep.take().filter(|(db, _)| ctx.select(*db)) else {
        return false;
    };
    for name in [event::STREAM, STAGING].map(|prefix| name_in(prefix, slot)) {
        if ctx.open(&name, Access::Inspect).exists() {
            key_arrived(db, name.bytes());
        }
    }
    let db_done = slot + 1 == SLOTS || slot == 0 && ctx.db_is_empty();
    NODE.borrow_mut().sweep = Some(if db_done { (db + 1, 0) } else { (db, slot + 1) });
    true
}

/// When staged events next need the timer.
pub fn next_move() -> UnixMillis {
    let node = NODE.borrow();
    if node.staged.is_empty() { node.retry_at } else { UnixMillis::DAWN }
}

/// Moves some staged events home. False if there were none to try.
pub fn move_staged(ctx: &Ctx) -> bool {
    let next = {
        let node = &mut *NODE.borrow_mut();
        if node.retry_at.is_due(clock::now()) {
            node.staged.append(&mut node.stuck);
            node.retry_at = UnixMillis::NEVER;
        }
        node.staged.pop_first()
    };
    let Some((db, slot)) = next else {
        return false;
    };
    ctx.select(db);
    let name = name_in(STAGING, slot);
    if ctx.open(&name, Access::Inspect).native_type() != KeyType::Stream {
        return true;
    }
    let Some(home) = decides_for(ctx, &name).then(|| home_for_writing(ctx)).flatten() else {
        let mut node = NODE.borrow_mut();
        node.stuck.insert((db, slot));
        node.retry_at = node.retry_at.min(clock::now().plus(RETRY_MS));
        return true;
    };
    let mut staging = ctx.open(&name, Access::Visit);
    let mut bytes = 0;
    let entries = staging.stream_oldest(|fields| {
        bytes += fields.iter().map(|field| field.bytes().len()).sum::<usize>();
        bytes < MOVE_BYTES
    });
    let mut home = Appender::open(ctx, &home);
    entries.iter().for_each(|fields| home.add_fields(fields));
    home.close();
    match staging.len().saturating_sub(entries.len()) {
        0 => {
            staging.unlink();
            ctx.replicate(c"UNLINK", &[&name], &[]);
        }
        left => {
            stream::trim(ctx, &name, &mut staging, left as u64);
            NODE.borrow_mut().staged.insert((db, slot));
        }
    }
    true
}
