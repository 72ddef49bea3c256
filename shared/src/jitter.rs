//! Jitter: shortening TTLs at random, so that entries written together do not expire together.

use rand::{Rng, RngExt};

/// The share of a TTL that may be taken off it. A TTL is a promise, so it is never lengthened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Jitter(u8);

impl Jitter {
    pub const NONE: Self = Self(0);

    /// `None` unless `percent` is from 0 to 100.
    pub fn from_percent(percent: i64) -> Option<Self> {
        u8::try_from(percent).ok().filter(|p| *p <= 100).map(Self)
    }

    pub fn percent(self) -> u8 {
        self.0
    }

    /// Uniform in `[ttl * (1 - percent/100), ttl]`. A positive TTL stays positive.
    pub fn shorten(self, ttl_ms: u64, rng: &mut impl Rng) -> u64 {
        if self == Self::NONE || ttl_ms == 0 {
            return ttl_ms;
        }
        let most = (u128::from(ttl_ms) * u128::from(self.0) / 100) as u64;
        ttl_ms - rng.random_range(0..=most.min(ttl_ms - 1))
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::SmallRng;

    use super::*;

    #[test]
    fn jitter_covers_its_range_and_only_shortens() {
        let mut rng = SmallRng::seed_from_u64(1);
        for (percent, shortest) in [(0, 100), (10, 90), (100, 1)] {
            let jitter = Jitter::from_percent(percent).unwrap();
            let ttls: Vec<_> = (0..5000).map(|_| jitter.shorten(100, &mut rng)).collect();
            assert_eq!(ttls.iter().min(), Some(&shortest));
            assert_eq!(ttls.iter().max(), Some(&100));
        }
        assert_eq!(Jitter::from_percent(101), None);
        assert_eq!(Jitter::from_percent(-1), None);
    }
}
