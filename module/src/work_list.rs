//! Keys that the timer works on in turn, and tries again later if it cannot just now.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use ebbtide_core::time::UnixMillis;

use crate::compat::clock;
use crate::wakeup;

/// How soon to try again, as when the cluster is down or a slot is being imported.
pub const RETRY_MS: u64 = 50;

/// A database and a name.
pub type KeyId = (usize, Rc<[u8]>);

/// A key that is taken out is no longer listed, so the worker puts back one that needs more work.
/// One that has gone meanwhile does no harm.
pub struct WorkList {
    listed: BTreeSet<KeyId>,
    ready: VecDeque<KeyId>,
    waiting: Vec<KeyId>,
    retry_at: UnixMillis,
}

impl WorkList {
    pub const fn new() -> Self {
        Self {
            listed: BTreeSet::new(),
            ready: VecDeque::new(),
            waiting: Vec::new(),
            retry_at: UnixMillis::NEVER,
        }
    }

    pub fn add(&mut self, key: KeyId) {
        if self.listed.insert(key.clone()) {
            self.ready.push_back(key);
            wakeup::now();
        }
    }

    /// Puts a key back as the next one.
    pub fn resume(&mut self, key: KeyId) {
        if self.listed.insert(key.clone()) {
            self.ready.push_front(key);
        }
    }

    pub fn retry_later(&mut self, key: KeyId) {
        if self.listed.insert(key.clone()) {
            self.waiting.push(key);
            self.retry_at = self.retry_at.min(clock::now().plus(RETRY_MS));
        }
    }

    pub fn take_next(&mut self) -> Option<KeyId> {
        // A clock that has stepped back must not put the retry off.
        if !self.waiting.is_empty() && !(1..=RETRY_MS).contains(&self.retry_at.since(clock::now()))
        {
            self.ready.extend(self.waiting.drain(..));
            self.retry_at = UnixMillis::NEVER;
        }
        self.ready.pop_front().inspect(|key| _ = self.listed.remove(key))
    }

    /// Takes a key back if it was the last to be added.
    pub fn take_if_last(&mut self, db: usize, name: &[u8]) -> Option<KeyId> {
        self.ready.back().filter(|last| last.0 == db && *last.1 == *name)?;
        self.ready.pop_back().inspect(|key| _ = self.listed.remove(key))
    }

    /// When [`Self::take_next`] will next have something.
    pub fn next_time(&self) -> UnixMillis {
        if self.ready.is_empty() { self.retry_at } else { UnixMillis::ZERO }
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &KeyId> {
        self.listed.iter()
    }

    /// Follows `SWAPDB`.
    pub fn swap(&mut self, a: usize, b: usize) {
        for (db, name) in std::mem::replace(self, Self::new()).listed {
            let swapped = if db == a {
                b
            } else if db == b {
                a
            } else {
                db
            };
            self.add((swapped, name));
        }
    }
}
