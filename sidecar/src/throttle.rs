//! Keeps a fault that repeats from flooding the log.

use std::sync::Mutex;
use std::time::{Duration, Instant};

pub struct Throttle {
    gap: Duration,
    /// When the last message was let through, and how many have come since.
    last: Mutex<(Option<Instant>, u64)>,
}

impl Throttle {
    pub const fn seconds(gap: u64) -> Self {
        Self { gap: Duration::from_secs(gap), last: Mutex::new((None, 0)) }
    }

    /// If it is time for a message: how many occurrences it stands for.
    pub fn admit(&self) -> Option<u64> {
        let (at, count) = &mut *self.last.lock().expect("not poisoned");
        *count += 1;
        at.is_none_or(|at| at.elapsed() >= self.gap).then(|| {
            *at = Some(Instant::now());
            std::mem::take(count)
        })
    }
}
