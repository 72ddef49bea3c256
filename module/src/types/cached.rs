//! An open cache entry, about to be changed.
//!
//! Every change replicates as `EBB.APPLY` with the resulting state, never as the command that made
//! it, since those depend on the clock and on chance.

use std::ffi::CStr;

use ebbtide_core::cache::{CacheEntry, Freshness, Token};
use ebbtide_core::event::KeyType;
use ebbtide_core::time::UnixMillis;

use super::{CACHE, wrong_type};
use crate::authority::Authority;
use crate::events::{self, Subject};
use crate::host::command::Outcome;
use crate::host::{Access, Class, Ctx, Flags, OpenKey, OwnedStr, Str, clock};
use crate::{expiry, lazyfree, random, settings, stats};

pub struct Cached<'a> {
    ctx: &'a Ctx,
    name: &'a Str,
    key: OpenKey<'a>,
    pub now: UnixMillis,
}

/// What `EBB.FETCH` found.
#[derive(Clone, Copy)]
pub struct Fetched<'a> {
    pub freshness: Freshness,
    pub value: Option<&'a [u8]>,
    pub token: Option<Token>,
}

impl Fetched<'_> {
    pub const BUSY: Fetched<'static> =
        Fetched { freshness: Freshness::Busy, value: None, token: None };

    #[inline]
    pub fn reply(self, ctx: &Ctx) {
        ctx.reply_array(3);
        ctx.reply_bytes(<&str>::from(self.freshness).as_bytes());
        ctx.reply_optional(self.value);
        ctx.reply_optional(self.token.map(|token| token.to_string()).as_deref().map(str::as_bytes));
    }
}

impl<'a> Cached<'a> {
    pub fn open(ctx: &'a Ctx, name: &'a Str) -> Outcome<Self> {
        let cached = Self::over(ctx, name, ctx.open(name, Access::Write));
        if cached.key.exists() && cached.entry().is_none() {
            return Err(wrong_type());
        }
        Ok(cached)
    }

    /// Takes a writable key of any type, and applies the lazy check.
    pub fn over(ctx: &'a Ctx, name: &'a Str, mut key: OpenKey<'a>) -> Self {
        let key_deadline = key.deadline();
        if let Some(entry) = key.value_mut(&CACHE) {
            entry.follow_key(key_deadline);
        }
        let mut cached = Self { ctx, name, key, now: clock::now() };
        if cached.expire_due_value() {
            cached.commit(None);
            ctx.notify(Class::EXPIRED, c"expired", name);
        }
        cached
    }

    pub fn entry(&self) -> Option<&CacheEntry> {
        self.key.value(&CACHE)
    }

    pub fn entry_mut(&mut self) -> Option<&mut CacheEntry> {
        self.key.value_mut(&CACHE)
    }

    /// Replaces a value of any other type.
    pub fn entry_or_new(&mut self) -> &mut CacheEntry {
        expiry::listen_for_cache();
        self.key.value_or_default(&CACHE)
    }

    pub fn fetch(&mut self, lease_ms: u64) -> Outcome<Fetched<'_>> {
        // Under an eviction policy a bare lease, which has a TTL, can always make way.
        if self.entry().is_none() && {
            let flags = self.ctx.flags();
            flags.contains(Flags::OUT_OF_MEMORY) && !flags.contains(Flags::EVICTS)
        } {
            return Err("OOM command not allowed when used memory > 'maxmemory'.".into());
        }
        let (ctx, name, now) = (self.ctx, self.name, self.now);
        let entry = self.entry_or_new();
        Self::note_read(ctx, name, entry);
        let (freshness, token) = random::with(|rng| entry.fetch(now, lease_ms, rng));
        if token.is_some() {
            self.store(None);
        }
        Ok(Fetched { freshness, value: self.entry().and_then(CacheEntry::value), token })
    }

    /// The first read after a fill is what earns an entry its `refresh` event.
    #[inline]
    pub fn note_read(ctx: &Ctx, name: &Str, entry: &mut CacheEntry) {
        if entry.note_read() && settings::is_recorded(name.bytes()) {
            expiry::hasten(ctx.db(), name.bytes(), KeyType::Cache, entry.refresh_at());
        }
    }

    /// The timer's visit.
    pub fn visit(mut self) {
        let (now, subject) = (self.now, self.subject());
        let Some(entry) = self.entry_mut() else {
            return;
        };
        if let Some(subject) = subject
            && entry.announce_refresh(now)
        {
            subject.refresh_wanted(entry, &mut events::raise);
        }
        if entry.lapse(now) {
            self.commit(None);
        } else {
            expiry::reschedule(self.ctx.db(), self.name.bytes(), &mut self.key);
        }
    }

    /// Ends a change that readers can see. `value` is the new value, if there is one.
    pub fn finish(mut self, value: Option<&Str>, notices: &[(Class, &CStr)]) {
        // A TTL in the past is an expiry at once.
        let expired = self.expire_due_value();
        self.commit(value.filter(|_| !expired));
        self.key.close();
        for (class, notice) in
            notices.iter().chain(expired.then_some(&(Class::EXPIRED, c"expired")))
        {
            self.ctx.notify(*class, notice, self.name);
        }
    }

    fn commit(&mut self, value: Option<&Str>) {
        self.store(value);
        self.ctx.signal_modified(self.name);
    }

    /// Gives the key the TTL that the entry now needs, or deletes it, and replicates that.
    /// By itself this is for a change to the lease alone, which outdates nobody's copy of the value.
    pub fn store(&mut self, value: Option<&Str>) {
        let needed = |entry: &CacheEntry| {
            Some((entry.key_deadline().filter(|at| !at.is_due(self.now))?, entry.save_terms()))
        };
        let Some((deadline, terms)) = self.entry().and_then(needed) else {
            self.key.unlink();
            return self.ctx.replicate(c"UNLINK", &[self.name], &[]);
        };
        self.key.set_deadline(deadline);
        let deadline = OwnedStr::number(deadline.finite().map_or(0, |deadline| deadline.0));
        self.ctx.replicate(
            c"EBB.APPLY",
            &[self.name, &deadline, &OwnedStr::new(terms)],
            value.as_slice(),
        );
        expiry::reschedule(self.ctx.db(), self.name.bytes(), &mut self.key);
    }

    fn expire_due_value(&mut self) -> bool {
        let now = self.now;
        let Some((end, value)) =
            self.entry_mut().and_then(|entry| entry.end().zip(entry.take_due_value(now)))
        else {
            return false;
        };
        stats::key_expired(end);
        if let Some(subject) = self.subject()
            && Authority::of(self.ctx).is_primary()
        {
            subject.cache_expired(&value, end, &mut events::raise);
        }
        lazyfree::free(value, |value| lazyfree::effort_of(value.len()));
        true
    }

    fn subject(&self) -> Option<Subject<'a>> {
        let key = self.name.bytes();
        settings::is_recorded(key).then(|| Subject { db: self.ctx.db(), key })
    }
}
