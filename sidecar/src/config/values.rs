//! Values that check themselves as they are read, so that TOML's parser can name their line.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// Longer spans are typos, and could overflow a clock.
const MAX_SPAN: Duration = Duration::from_secs(365 * 24 * 3600);

/// A string that [`FromStr`] accepts.
#[derive(Clone)]
pub struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map(Self).map_err(D::Error::custom)
    }
}

/// A duration with its unit.
#[derive(Clone, Copy)]
pub struct Span<const MIN_MS: u64 = 1>(pub Duration);

impl<const MIN_MS: u64> Span<MIN_MS> {
    pub fn or(span: Option<Self>, default: Duration) -> Duration {
        span.map_or(default, |span| span.0)
    }
}

impl<'de, const MIN_MS: u64> Deserialize<'de> for Span<MIN_MS> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Lower case, because humantime reads "5M" as five months.
        let text = String::deserialize(deserializer).unwrap_or_default();
        let span = humantime::parse_duration(text.to_lowercase().trim()).map_err(|_| {
            D::Error::custom(
                "expected a duration with its unit, such as \"500ms\", \"30s\" or \"24h\"",
            )
        })?;
        let min = Duration::from_millis(MIN_MS);
        if !(min..=MAX_SPAN).contains(&span) {
            let cause = format!("this duration must be from {min:?} to 365 days");
            return Err(D::Error::custom(cause));
        }
        Ok(Self(span))
    }
}

/// A whole number within bounds.
#[derive(Clone, Copy)]
pub struct Count<const MIN: usize, const MAX: usize>(pub usize);

impl<'de, const MIN: usize, const MAX: usize> Deserialize<'de> for Count<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match usize::deserialize(deserializer) {
            Ok(count) if (MIN..=MAX).contains(&count) => Ok(Self(count)),
            _ => Err(D::Error::custom(format!(
                "expected a whole number from {MIN} to {MAX}, without quotes"
            ))),
        }
    }
}

/// A size in bytes, no larger than a Redis string.
#[derive(Clone, Copy)]
pub struct Size(pub usize);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer).unwrap_or_default();
        match text.trim().parse::<bytesize::ByteSize>() {
            Ok(size) if (1..=512 << 20).contains(&size.0) => Ok(Self(size.0 as usize)),
            _ => Err(D::Error::custom(
                "expected a size of at most 512 MiB, such as \"64KiB\" or \"1MB\"",
            )),
        }
    }
}
