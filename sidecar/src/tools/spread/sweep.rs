//! The walk over the keys.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use ebbtide_core::event::RESERVED_PREFIX;
use ebbtide_core::jitter::Jitter;
use futures_util::future::try_join_all;
use indicatif::ProgressBar;
use redis::{RedisResult, cmd};

use super::histogram::Deadlines;
use crate::deployment::{Deployment, Node, Script};
use crate::tools::text::counted;

/// Keys examined in one step. The server needs about a millisecond for them.
const STEP: u64 = 250;
/// A share of a TTL is sent as parts of this.
const WHOLE: u64 = 1_000_000_000;

/// Replies with the TTL before and after. It reads the TTL itself, because one read earlier may
/// have been changed since. A cut of 1 ms is skipped: the clock may tick between the two calls.
static SHORTEN: Script = Script::new(
    "local ttl = redis.call('PTTL', KEYS[1])
    local cut = math.floor(ttl * ARGV[1])
    if ttl < 0 or cut < 2 then return {ttl, ttl} end
    redis.call('PEXPIRE', KEYS[1], string.format('%.0f', ttl - cut))
    return {ttl, ttl - cut}",
);

#[derive(Default)]
pub struct Tally {
    pub matched: u64,
    pub with_ttl: u64,
    pub shortened: u64,
    pub before: Deadlines,
    pub after: Deadlines,
}

pub struct Sweep<'a> {
    redis: &'a Deployment,
    glob: &'a [u8],
    jitter: Jitter,
    apply: bool,
    started: Instant,
    /// Hashes of the keys so far. `SCAN` may give a key twice, and two cuts could exceed the jitter.
    seen: HashSet<u64>,
    hasher: RandomState,
    pub tally: Tally,
}

impl<'a> Sweep<'a> {
    pub fn new(redis: &'a Deployment, glob: &'a [u8], jitter: Jitter, apply: bool) -> Self {
        Self {
            redis,
            glob,
            jitter,
            apply,
            started: Instant::now(),
            seen: HashSet::new(),
            hasher: RandomState::new(),
            tally: Tally::default(),
        }
    }

    pub async fn node(&mut self, node: &Node, progress: &ProgressBar) -> RedisResult<()> {
        let mut cursor = 0u64;
        loop {
            let mut scan = cmd("SCAN");
            scan.arg((cursor, "MATCH", self.glob, "COUNT", STEP));
            let mut keys: Vec<Vec<u8>>;
            (cursor, keys) = self.redis.query_on(node, &scan).await?;
            keys.retain(|key| {
                !key.starts_with(RESERVED_PREFIX.as_bytes())
                    && self.seen.insert(self.hasher.hash_one(key))
            });
            let ttls = try_join_all(keys.iter().map(|key| self.shorten(key))).await?;
            self.tally.add(self.started.elapsed(), &ttls);

            progress.inc(STEP);
            progress.set_message(format!("{} found", counted(self.tally.matched, "key")));
            if cursor == 0 {
                return Ok(());
            }
        }
    }

    /// Milliseconds left, before and after. They are negative for a key that has no TTL, or is gone.
    async fn shorten(&self, key: &[u8]) -> RedisResult<(i64, i64)> {
        let kept = self.jitter.shorten(WHOLE, &mut rand::rng());
        let cut = (WHOLE - kept) as f64 / WHOLE as f64;
        if self.apply {
            return self.redis.eval(&SHORTEN, &[key], cut).await;
        }
        // A rehearsal needs no permission to write or to run scripts.
        let ttl: i64 = self.redis.query(key, cmd("PTTL").arg(key)).await?;
        Ok((ttl, ttl - (ttl as f64 * cut) as i64))
    }
}

impl Tally {
    fn add(&mut self, elapsed: Duration, ttls: &[(i64, i64)]) {
        self.matched += ttls.len() as u64;
        for &(before, after) in ttls {
            if let (Ok(before), Ok(after)) = (u64::try_from(before), u64::try_from(after)) {
                self.with_ttl += 1;
                self.shortened += u64::from(after < before);
                self.before.add(elapsed + Duration::from_millis(before));
                self.after.add(elapsed + Duration::from_millis(after));
            }
        }
    }
}
