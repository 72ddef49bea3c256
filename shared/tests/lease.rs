//! The lease state machine, under seeded random interleavings of clients and an origin that changes.

use std::collections::VecDeque;

use ebbtide_core::cache::{CacheEntry, Freshness, Life, SavedTerms, Token};
use ebbtide_core::time::UnixMillis;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const TODAY: UnixMillis = UnixMillis(1_800_000_000_000);
const LEASE_MS: u64 = 50;

/// A client that holds a token, and the version that it read from the origin on getting it.
struct Refiller {
    token: Token,
    version: u8,
}

struct World {
    rng: SmallRng,
    now: UnixMillis,
    entry: CacheEntry,
    origin_version: u8,
    refillers: Vec<Refiller>,
    waiters: VecDeque<u32>,
    fills: u32,
}

fn life(now: UnixMillis, ttl_ms: u64, stale_ms: u64) -> Life {
    Life { fresh_until: now.plus(ttl_ms), stale_ms, ceiling: UnixMillis::NEVER }
}

impl World {
    /// False if the caller must wait.
    fn fetch(&mut self) -> bool {
        let free = self.entry.free_at().is_due(self.now);
        let (freshness, token) = self.entry.fetch(self.now, LEASE_MS, &mut self.rng);
        assert!(free || token.is_none(), "a token was granted during a lease");
        match freshness {
            Freshness::Fresh => assert_eq!(
                self.entry.value(),
                Some(&[self.origin_version][..]),
                "an outdated value is fresh"
            ),
            Freshness::Stale => assert!(self.entry.value().is_some() && token.is_some() == free),
            Freshness::Miss => assert!(self.entry.value().is_none() && token.is_some()),
            Freshness::Busy => assert!(self.entry.value().is_none() && !free),
        }
        self.refillers.extend(token.map(|token| Refiller { token, version: self.origin_version }));
        freshness != Freshness::Busy
    }

    fn step(&mut self) {
        let roll = self.rng.random_range(0..100);
        match roll {
            0..35 if !self.fetch() => self.waiters.push_back(roll),
            35..60 if !self.refillers.is_empty() => self.end_refill(),
            60..66 => {
                self.origin_version = self.origin_version.wrapping_add(1);
                match roll % 3 {
                    0 => self.entry.invalidate(),
                    1 => self.entry = CacheEntry::default(),
                    _ => self.entry.fill(
                        &[self.origin_version],
                        life(self.now, 80, 0),
                        None,
                        self.now,
                    ),
                }
            }
            66..70 => {
                let mut restarted = CacheEntry::default();
                restarted
                    .load(SavedTerms::parse(&self.entry.save_terms()).unwrap(), self.entry.value());
                assert_eq!(restarted.token(), self.entry.token());
                self.entry = restarted;
            }
            70..73 => self.now = self.now.minus(self.rng.random_range(0..40)),
            73.. => self.now = self.now.plus(self.rng.random_range(0..40)),
            _ => {}
        }
        self.entry.take_due_value(self.now);
        while !self.waiters.is_empty() && self.fetch() {
            self.waiters.pop_front();
        }
        let valid = self.refillers.iter().filter(|refiller| self.entry.accepts(refiller.token));
        assert!(valid.count() <= 1, "two tokens are valid");
        if !self.waiters.is_empty() {
            let free_at = self.entry.free_at();
            assert!(
                self.now < free_at && free_at.finite().is_some(),
                "a waiter has nothing to wait for"
            );
            assert!(
                self.entry.key_deadline() >= Some(free_at),
                "the key would go before its lease"
            );
        }
    }

    /// A refiller fills, gives up or dies.
    fn end_refill(&mut self) {
        let Refiller { token, version } =
            self.refillers.swap_remove(self.rng.random_range(0..self.refillers.len()));
        let valid = self.entry.accepts(token);
        match self.rng.random_range(0..6) {
            0 => return,
            1 => assert_eq!(self.entry.release(token, None), valid),
            2 => assert_eq!(self.entry.release(token, Some(self.now.plus(30))), valid),
            _ if valid => {
                assert_eq!(version, self.origin_version, "an outdated fill was accepted");
                let life = life(self.now, 100, self.rng.random_range(0..2) * 100);
                self.entry.fill(&[version], life, Some(token), self.now);
                self.fills += 1;
            }
            _ => {}
        }
        assert!(!self.entry.accepts(token), "a token is valid twice");
    }
}

#[test]
fn never_two_tokens_nor_an_outdated_fill_nor_a_stranded_waiter() {
    for seed in 0..200 {
        println!("seed {seed}");
        let (rng, entry) = (SmallRng::seed_from_u64(seed), CacheEntry::default());
        let mut world = World {
            rng,
            now: TODAY,
            entry,
            origin_version: 0,
            refillers: Vec::new(),
            waiters: VecDeque::new(),
            fills: 0,
        };
        (0..2000).for_each(|_| world.step());
        assert!(world.fills > 10);
    }
}

/// An entry with a TTL of ten seconds, whose refill took 200 ms.
fn refilled(rng: &mut SmallRng) -> CacheEntry {
    let mut entry = CacheEntry::default();
    let token = entry.lease(TODAY.minus(200), 1000, rng);
    entry.fill(b"v", life(TODAY, 10_000, 0), token, TODAY);
    entry
}

#[test]
fn early_refresh_grows_likelier_towards_the_lapse() {
    let mut rng = SmallRng::seed_from_u64(1);
    let entry = refilled(&mut rng);
    let mut tokens_at = |left_ms: u64| {
        (0..1000)
            .filter(|_| entry.clone().fetch(TODAY.plus(10_000 - left_ms), 1, &mut rng).1.is_some())
            .count()
    };
    assert_eq!(tokens_at(700), 0);
    assert!((100..170).contains(&tokens_at(400)), "about e^-2 of them");
    assert!((870..940).contains(&tokens_at(20)), "about e^-0.1 of them");
}

#[test]
fn only_an_entry_that_was_read_announces_a_refresh_and_only_once() {
    let mut entry = refilled(&mut SmallRng::seed_from_u64(1));
    assert_eq!(entry.refresh_at(), UnixMillis::NEVER);
    entry.note_read();
    assert!(!entry.announce_refresh(TODAY.plus(9399)));
    assert!(entry.announce_refresh(TODAY.plus(9400)));
    assert!(!entry.announce_refresh(TODAY.plus(9401)));
}

#[test]
fn sliding_stops_at_the_ceiling() {
    let mut entry = CacheEntry::default();
    entry.fill(b"v", Life { ceiling: TODAY.plus(250), ..life(TODAY, 100, 50) }, None, TODAY);
    assert_eq!(entry.end(), Some(TODAY.plus(150)));
    entry.slide(TODAY.plus(400), TODAY.plus(90));
    assert_eq!((entry.fresh_until(), entry.end()), (TODAY.plus(250), Some(TODAY.plus(250))));
}

#[test]
fn a_copy_does_not_share_the_token() {
    let mut entry = CacheEntry::default();
    let token = entry.lease(TODAY, 1000, &mut SmallRng::seed_from_u64(1)).unwrap();
    assert_eq!(Token::parse(token.to_string().as_bytes()), Some(token));
    assert!(!entry.duplicate().accepts(token) && entry.duplicate().free_at().is_due(TODAY));
}
