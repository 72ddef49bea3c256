//! Jitter: shortening TTLs at random, so that entries written together do not expire together.

use rand::{Rng, RngExt};

use crate::integer;
use crate::time::UnixMillis;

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

/// How a command's TTL is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Millis,
    /// The command takes no finer unit, and renaming it would change what ACLs and statistics see.
    Seconds,
    /// Seconds after the keyword `EX`, which can become `PX`.
    SecondsAfterEx,
}

/// Where one of the server's commands gives keys a relative TTL. The command's name is at 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RelativeTtl {
    first_key: usize,
    key_count: usize,
    pub position: usize,
    pub unit: Unit,
}

impl RelativeTtl {
    /// `arg` gives the argument at a position. `None` for any other command, and for a malformed one.
    #[inline]
    pub fn find<'a>(name: &[u8], arg: impl Fn(usize) -> Option<&'a [u8]>) -> Option<Self> {
        let is = |word: &str| name.eq_ignore_ascii_case(word.as_bytes());
        let (mut first_key, mut key_count) = (1, 1);
        let (position, unit) = match name.len() {
            3 if is("SET") => find_option(3, &arg)?,
            5 if is("SETEX") => (2, Unit::Seconds),
            5 if is("GETEX") => find_option(2, &arg)?,
            6 if is("EXPIRE") => (2, Unit::Seconds),
            6 if is("PSETEX") => (2, Unit::Millis),
            6 if is("INCREX") => find_option(2, &arg)?,
            6 if is("MSETEX") => {
                (first_key, key_count) = (2, u32::try_from(positive(arg(1)?)?).ok()? as usize);
                find_option(2 + 2 * key_count, &arg)?
            }
            7 if is("PEXPIRE") => (2, Unit::Millis),
            7 if is("RESTORE") => {
                let mut options = (4..).map_while(&arg);
                options
                    .all(|word| !word.eq_ignore_ascii_case(b"ABSTTL"))
                    .then_some((2, Unit::Millis))?
            }
            _ => return None,
        };
        Some(Self { first_key, key_count, position, unit })
    }

    /// The positions of the keys that get the TTL.
    #[inline]
    pub fn keys(self) -> impl Iterator<Item = usize> {
        (self.first_key..).step_by(2).take(self.key_count)
    }

    /// The number to put in the place of `number`: milliseconds, but for [`Unit::Seconds`].
    /// `None` for a number that is not a TTL, which the server is left to deal with.
    pub fn shorten(self, number: &[u8], jitter: Jitter, rng: &mut impl Rng) -> Option<u64> {
        let number = positive(number)?;
        let ms = if self.unit == Unit::Millis { number } else { number.checked_mul(1000)? };
        let ttl = if self.unit == Unit::Seconds { number } else { ms };
        (ms <= UnixMillis::LAST.0).then(|| jitter.shorten(ttl, rng))
    }
}

/// The TTL among the options that start at `from`, if exactly one of them is a time.
#[inline]
fn find_option<'a>(from: usize, arg: impl Fn(usize) -> Option<&'a [u8]>) -> Option<(usize, Unit)> {
    const COMPARISONS: [&str; 4] = ["IFEQ", "IFNE", "IFDEQ", "IFDNE"];
    let (mut position, mut found) = (from, None);
    while let Some(word) = arg(position) {
        let is = |keyword: &str| word.eq_ignore_ascii_case(keyword.as_bytes());
        position += 1;
        if is("EX") || is("PX") {
            let unit = if is("EX") { Unit::SecondsAfterEx } else { Unit::Millis };
            if found.replace((position, unit)).is_some() {
                return None;
            }
            position += 1;
        } else if COMPARISONS.into_iter().any(is) {
            // The value to compare with may look like a keyword.
            position += 1;
        }
    }
    found
}

#[inline]
fn positive(text: &[u8]) -> Option<u64> {
    integer::parse_unsigned(text).filter(|number| *number > 0)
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

    fn find(command: &str) -> Option<(Vec<&str>, &str)> {
        let words: Vec<_> = command.split(' ').collect();
        let ttl = RelativeTtl::find(words[0].as_bytes(), |at| Some(words.get(at)?.as_bytes()))?;
        Some((ttl.keys().map(|at| words[at]).collect(), words.get(ttl.position)?))
    }

    #[test]
    fn a_relative_ttl_is_found_wherever_a_command_has_it() {
        let commands = [
            "set k EX nx ex 7",
            "SET k v IFEQ PX GET PX 7",
            "SETEX k 7 v",
            "PSETEX k 7 v",
            "GETEX k EX 7",
            "EXPIRE k 7 GT",
            "PEXPIRE k 7",
            "INCREX k BYINT 2 EX 7",
            "RESTORE k 7 ABSTTL REPLACE",
        ];
        for command in commands {
            assert_eq!(find(command), Some((vec!["k"], "7")), "{command}");
        }
        assert_eq!(find("MSETEX 2 a EX b 1 NX PX 7"), Some((vec!["a", "b"], "7")));
    }

    #[test]
    fn absolute_times_and_malformed_commands_are_left_alone() {
        let commands = [
            "SET k v",
            "SET k v EXAT 7",
            "SET k v EX 7 EX 8",
            "SET k v IFEQ EX KEEPTTL",
            "SET k v EX",
            "EXPIREAT k 7",
            "RESTORE k 7 payload absttl",
            "MSETEX 9 a 1 PX 7",
            "MSETEX -1 a 1 PX 7",
        ];
        for command in commands {
            assert_eq!(find(command), None, "{command}");
        }
        let ttl = RelativeTtl::find(b"EXPIRE", |_| None).unwrap();
        for number in ["0", "-7", "+7", "07", "7.0", "", "9223372036854775807"] {
            let shortened =
                ttl.shorten(number.as_bytes(), Jitter(10), &mut SmallRng::seed_from_u64(1));
            assert_eq!(shortened, None, "{number}");
        }
    }
}
