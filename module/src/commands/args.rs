//! Arguments that many commands share: numbers, times and jitter. The errors are Redis's.

pub use ebbtide_core::integer::parse as parse_integer;
use ebbtide_core::jitter::Jitter;
use ebbtide_core::time::UnixMillis;

use crate::host::{Ctx, Outcome, Refusal, Str};
use crate::random;

pub const SYNTAX: &str = "ERR syntax error";

#[inline]
pub fn integer(arg: &Str) -> Outcome<i64> {
    parse_integer(arg.bytes()).ok_or_else(|| "ERR value is not an integer or out of range".into())
}

/// The count that may end a pop.
pub fn optional_count(rest: &[&Str]) -> Outcome<Option<usize>> {
    match rest {
        [] => Ok(None),
        [count] => at_least(0, count, "ERR value is out of range, must be positive").map(Some),
        _ => Err(SYNTAX.into()),
    }
}

/// An integer of at least `least`. Redis gives one error, whatever is wrong with it.
pub fn at_least(least: usize, arg: &Str, error: &'static str) -> Outcome<usize> {
    let count = parse_integer(arg.bytes()).and_then(|count| usize::try_from(count).ok());
    Ok(count.filter(|count| *count >= least).ok_or(error)?)
}

pub fn score(arg: &Str) -> Outcome<f64> {
    arg.to_double().ok_or_else(|| "ERR value is not a valid float".into())
}

pub fn jitter(arg: Option<&&Str>) -> Outcome<Jitter> {
    let percent = arg.and_then(|arg| parse_integer(arg.bytes()));
    percent
        .and_then(Jitter::from_percent)
        .ok_or_else(|| "ERR JITTER must be a whole percentage from 0 to 100".into())
}

pub fn wrong_arity(ctx: &Ctx) -> Refusal {
    format!("ERR wrong number of arguments for '{}' command", ctx.command_name()).into()
}

pub fn unknown(arg: &Str) -> Refusal {
    let shown = &arg.bytes()[..arg.bytes().len().min(128)];
    format!("ERR unknown argument: {}", String::from_utf8_lossy(shown)).into()
}

pub fn invalid_time(ctx: &Ctx) -> Refusal {
    format!("ERR invalid expire time in '{}' command", ctx.command_name()).into()
}

#[inline]
pub fn bytes_of<'a>(args: &[&'a Str]) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
    args.iter().map(|arg| arg.bytes())
}

/// How a time is given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Seconds,
    Millis,
    AtSeconds,
    AtMillis,
}

impl Unit {
    #[inline]
    pub fn of(keyword: &[u8]) -> Option<Self> {
        let units = [
            ("PX", Self::Millis),
            ("EX", Self::Seconds),
            ("PXAT", Self::AtMillis),
            ("EXAT", Self::AtSeconds),
        ];

        units
            .into_iter()
            .find_map(|(word, unit)| keyword.eq_ignore_ascii_case(word.as_bytes()).then_some(unit))
    }

    pub fn millis(self) -> u64 {
        if matches!(self, Self::Seconds | Self::AtSeconds) { 1000 } else { 1 }
    }

    /// What the time counts from.
    pub fn origin(self, now: UnixMillis) -> UnixMillis {
        if self.is_relative() { now } else { UnixMillis::ZERO }
    }

    pub fn is_relative(self) -> bool {
        matches!(self, Self::Seconds | Self::Millis)
    }
}

/// The deadline that a command asks for.
#[derive(Clone, Copy)]
pub struct Expiry {
    /// Before jitter.
    pub latest: UnixMillis,
    /// The TTL, if it was given as one. Such a command cannot be replicated as it is.
    ttl_ms: Option<u64>,
    jitter: Jitter,
}

impl Expiry {
    #[inline]
    pub fn parse(ctx: &Ctx, unit: Unit, time: &Str, now: UnixMillis) -> Outcome<Self> {
        let time =
            u64::try_from(integer(time)?).map_err(|_| "ERR invalid expire time, must be >= 0")?;
        let ms = time.saturating_mul(unit.millis());
        let latest =
            UnixMillis::deadline(unit.origin(now).plus(ms).0).ok_or_else(|| invalid_time(ctx))?;
        Ok(Self { latest, ttl_ms: unit.is_relative().then_some(ms), jitter: Jitter::NONE })
    }

    /// Applies a `JITTER` option, which needs a TTL to shorten.
    #[inline]
    pub fn jittered(expiry: Option<Self>, jitter: Option<Jitter>) -> Outcome<Option<Self>> {
        match (expiry, jitter) {
            (_, None) => Ok(expiry),
            (Some(expiry), Some(jitter)) if expiry.is_relative() => {
                Ok(Some(Self { jitter, ..expiry }))
            }
            _ => Err("ERR JITTER needs a relative TTL, such as EX or PX".into()),
        }
    }

    pub fn is_relative(&self) -> bool {
        self.ttl_ms.is_some()
    }

    pub fn is_jittered(&self) -> bool {
        self.jitter != Jitter::NONE
    }

    /// A deadline for one entry. Jitter never moves one into the past.
    #[inline]
    pub fn draw(&self) -> UnixMillis {
        match self.ttl_ms {
            Some(ttl_ms) if self.is_jittered() => {
                self.latest.minus(ttl_ms - random::with(|rng| self.jitter.shorten(ttl_ms, rng)))
            }
            _ => self.latest,
        }
    }
}
