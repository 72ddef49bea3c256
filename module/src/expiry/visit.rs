//! The timer's visit to one key.

use std::time::Instant;

use ebbtide_core::cycle::Keyspace;
use ebbtide_core::event::KeyType;
use ebbtide_core::schedule::Hint;
use ebbtide_core::time::UnixMillis;

use super::large_values::{self, LazyExpire, may_be_large};
use super::observer::Deafness;
use super::{SCHEDULE, reschedule, set_hint};
use crate::events::{self, cluster};
use crate::host::{Access, Ctx, OwnedStr, Str, clock, server};
use crate::types::{CACHE, Cached, Flavor, Members};
use crate::{ownership, settings, stats};

/// The effort of one visit to a collection, by whether each member also costs an event or a place
/// in an order. Each comes to well under a slice.
const PLAIN_EFFORT: usize = 1024;
const COSTLY_EFFORT: usize = 96;
/// Events are written once there are this many bytes of them, which is some tens.
const EVENT_BATCH_BYTES: usize = 2048;
/// Visits to plain strings between readings of the clock, which costs a twentieth of one.
const QUICK_VISITS: u32 = 8;

pub(super) struct Slice<'a> {
    ctx: &'a Ctx,
    now: UnixMillis,
    started: Instant,
    elapsed_us: u64,
    quick_visits_left: u32,
    /// Hearing of a removal is a fifth of its cost. An ordinary key that makes no event needs only
    /// counting, which the visit can do.
    deafness: Option<Deafness>,
    lazy_expire: Option<LazyExpire<'a>>,
    met_expired_key: bool,
}

impl Keyspace for Slice<'_> {
    fn visit(&mut self, db: usize, key: &[u8], hint: Hint) {
        let (ctx, name) = (self.ctx, OwnedStr::new(key));
        ctx.select(db);
        if !ownership::decides_for(ctx, &name) {
            return self.postpone_foreign(db, &name, hint);
        }
        if !server::has_key_events() {
            // The hint is all that Redis 7.0 will leave to make the key's event from.
            set_hint(db, key, Hint { visit_at: self.now.plus(1), ..hint });
        }
        self.met_expired_key |= hint.deadline < self.now;
        if hint.own || settings::is_recorded(key) || !server::has_key_events() {
            self.deafness = None;
        } else if self.deafness.is_none() {
            self.deafness = Some(Deafness::new());
        }
        let unlinked =
            !hint.own && may_be_large(hint.key_type) && self.unlink_if_large(&name, hint);
        if (unlinked || !self.open(db, &name)) && self.deafness.is_some() {
            stats::key_expired(hint.deadline);
        }
        if events::raised() >= EVENT_BATCH_BYTES {
            events::write_raised_by_timer(ctx);
            self.quick_visits_left = 0;
        } else if hint.key_type != KeyType::String {
            self.quick_visits_left = 0;
        }
    }

    fn elapsed_us(&mut self) -> u64 {
        if self.quick_visits_left == 0 {
            self.elapsed_us = self.started.elapsed().as_micros() as u64;
            self.quick_visits_left = QUICK_VISITS;
        }
        self.quick_visits_left -= 1;
        self.elapsed_us
    }
}

impl<'a> Slice<'a> {
    pub(super) fn start(ctx: &'a Ctx) -> Self {
        Self {
            ctx,
            now: clock::now(),
            started: Instant::now(),
            elapsed_us: 0,
            quick_visits_left: 0,
            deafness: None,
            lazy_expire: None,
            met_expired_key: false,
        }
    }

    /// Says whether any visit was to a key whose own TTL had passed.
    pub(super) fn finish(self) -> bool {
        self.met_expired_key
    }

    /// Opening a key is what makes the server expire it, and replicate that.
    /// Says whether the key was still there.
    fn open(&self, db: usize, name: &Str) -> bool {
        let mut key = self.ctx.open(name, Access::Visit);
        if !key.exists() {
            if !server::has_key_events() {
                SCHEDULE.borrow_mut().db(db).forget(name.bytes());
            }
            return false;
        }
        let mut members_left_due = false;
        if let Some(flavor) = Flavor::of(&key) {
            let mut members =
                Members::open(self.ctx, flavor, name, key, Access::Visit).expect("of that flavor");
            let costly = flavor.key_type == KeyType::Zset || settings::is_recorded(name.bytes());
            members.reap_some(if costly { COSTLY_EFFORT } else { PLAIN_EFFORT });
            members_left_due = members.stored().earliest().is_due(self.now);
            members.reschedule();
        } else if key.value(&CACHE).is_some() {
            Cached::over(self.ctx, name, key).visit();
        } else {
            reschedule(db, name.bytes(), &mut key);
        }
        // A collection with more to reap goes behind the other keys that are due, so that it holds
        // none of them up. Any other key can have nothing new to offer in this millisecond.
        let not_before = self.now.plus(u64::from(!members_left_due));
        SCHEDULE.borrow_mut().db(db).postpone(name.bytes(), not_before);
        true
    }

    fn unlink_if_large(&mut self, name: &Str, hint: Hint) -> bool {
        if hint.deadline < self.now && self.lazy_expire.is_none() && !server::shows_expired_keys() {
            self.lazy_expire = Some(LazyExpire::turn_on(self.ctx));
        }
        large_values::unlink_if_large(self.ctx, name, self.now)
    }

    /// A key that is being imported is looked at again later. When the import ends, a rescan picks
    /// up any that could not be seen here.
    fn postpone_foreign(&self, db: usize, name: &Str, hint: Hint) {
        if self.ctx.open(name, Access::Inspect).exists() {
            set_hint(db, name.bytes(), Hint { visit_at: self.now.plus(cluster::RETRY_MS), ..hint });
        }
    }
}
