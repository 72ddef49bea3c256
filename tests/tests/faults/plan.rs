//! The seed and the size of a run.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::{env, fmt};

use rand::SeedableRng;
use rand::rngs::SmallRng;

/// A run that asks for many expiries writes fast enough to have them in about this time.
const SECONDS_TO_WRITE: u64 = 180;
const LEAST_RATE: u64 = 600;

#[derive(Clone, Copy)]
pub struct Plan {
    /// It decides the entries and the order of the faults. The timing is the machine's.
    seed: u64,
    /// The run goes on until the servers have had this many faults, and one of each kind...
    pub faults: u64,
    /// ...and this many expiries must be delivered.
    pub expiries: u64,
}

impl Plan {
    pub fn from_environment() -> Self {
        let number = |name: &str| {
            let text = env::var(name).ok()?;
            let number = text.parse();
            Some(number.unwrap_or_else(|_| panic!("{name} is {text:?}, not a whole number")))
        };
        Self {
            seed: number("EBBTIDE_FAULT_SEED").unwrap_or_else(|| rand::random::<u32>().into()),
            faults: number("EBBTIDE_FAULT_COUNT").unwrap_or(0),
            expiries: number("EBBTIDE_FAULT_EXPIRIES").unwrap_or(1000),
        }
    }

    /// New entries a second, while the servers take them.
    pub fn rate(self) -> u64 {
        LEAST_RATE.max(self.expiries / SECONDS_TO_WRITE)
    }

    /// Each thread has a generator of its own, so that none disturbs another's sequence.
    pub fn rng(self, user: impl Hash) -> SmallRng {
        let mut hasher = DefaultHasher::new();
        (self.seed, user).hash(&mut hasher);
        SmallRng::seed_from_u64(hasher.finish())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "EBBTIDE_FAULT_SEED={} EBBTIDE_FAULT_COUNT={} EBBTIDE_FAULT_EXPIRIES={}",
            self.seed, self.faults, self.expiries
        )
    }
}
