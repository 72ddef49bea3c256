//! What falls due next, and whether that is an avalanche.

use std::time::Duration;

use serde::Serialize;

/// An avalanche is a bucket with this many times the entries of an average other one,
const AVALANCHE_RATIO: u64 = 5;
/// and too many to be chance.
const AVALANCHE_MINIMUM: u64 = 1000;

pub const BUCKETS: usize = 60;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Bucket {
    pub keys: u64,
    pub members: u64,
}

impl Bucket {
    pub fn due(&self) -> u64 {
        self.keys + self.members
    }
}

#[derive(Debug, Serialize)]
pub struct Forecast {
    pub bucket_seconds: u64,
    pub buckets: Vec<Bucket>,
}

impl Forecast {
    pub fn empty(horizon: Duration) -> Self {
        Self {
            bucket_seconds: horizon.as_secs().div_ceil(BUCKETS as u64),
            buckets: vec![Bucket::default(); BUCKETS],
        }
    }

    /// Adds another node's.
    pub fn add(&mut self, buckets: Vec<Bucket>) {
        for (sum, bucket) in self.buckets.iter_mut().zip(buckets) {
            sum.keys += bucket.keys;
            sum.members += bucket.members;
        }
    }

    /// How far ahead the bucket at `index` starts.
    pub fn start_of(&self, index: usize) -> Duration {
        Duration::from_secs(self.bucket_seconds * index as u64)
    }

    pub fn horizon(&self) -> Duration {
        self.start_of(self.buckets.len())
    }

    pub fn due(&self) -> u64 {
        self.buckets.iter().map(Bucket::due).sum()
    }

    /// The buckets that stand far above the rest.
    pub fn avalanches(&self) -> Vec<usize> {
        let (total, others) = (self.due(), self.buckets.len() as u64 - 1);
        let stands_out =
            |due: u64| due >= AVALANCHE_MINIMUM && due * others >= AVALANCHE_RATIO * (total - due);
        let indices = 0..self.buckets.len();
        indices.filter(|at| stands_out(self.buckets[*at].due())).collect()
    }
}
