//! Freeing large values on a background thread.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::Sender;

/// Values that may wait at once. Beyond that the thread is not keeping up, and freeing in place is
/// the back-pressure that keeps dead memory bounded.
const QUEUE: usize = 1024;

#[derive(Default)]
struct Counts {
    pending: AtomicU64,
    freed: AtomicU64,
}

/// Its thread ends when this is dropped.
pub struct Reclaimer {
    queue: Sender<Box<dyn Send>>,
    counts: Arc<Counts>,
}

impl Reclaimer {
    pub fn start() -> std::io::Result<Self> {
        let (queue, garbage) = crossbeam_channel::bounded::<Box<dyn Send>>(QUEUE);
        let counts = Arc::<Counts>::default();
        let shared = Arc::clone(&counts);
        std::thread::Builder::new().name("ebb_free".into()).spawn(move || {
            for value in garbage {
                drop(value);
                shared.freed.fetch_add(1, Relaxed);
                shared.pending.fetch_sub(1, Relaxed);
            }
        })?;
        Ok(Self { queue, counts })
    }

    pub fn free(&self, value: Box<dyn Send>) {
        self.counts.pending.fetch_add(1, Relaxed);
        if self.queue.try_send(value).is_err() {
            self.counts.pending.fetch_sub(1, Relaxed);
        }
    }

    pub fn pending(&self) -> u64 {
        self.counts.pending.load(Relaxed)
    }

    pub fn freed(&self) -> u64 {
        self.counts.freed.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use std::thread::{self, ThreadId};

    use crossbeam_channel::{bounded, unbounded};

    use super::*;

    /// Says which thread dropped it.
    struct Witness(Sender<ThreadId>);

    impl Drop for Witness {
        fn drop(&mut self) {
            self.0.send(thread::current().id()).unwrap();
        }
    }

    #[test]
    fn values_are_freed_elsewhere_until_the_queue_is_full() {
        let reclaimer = Reclaimer::start().unwrap();
        let (blocker, unblock) = bounded(0);
        let (witness, droppers) = unbounded();
        reclaimer.free(Box::new(Witness(blocker)));
        for _ in 0..=QUEUE {
            reclaimer.free(Box::new(Witness(witness.clone())));
        }
        assert_eq!(droppers.try_recv(), Ok(thread::current().id()));
        assert!(reclaimer.pending() >= QUEUE as u64);
        assert_ne!(unblock.recv().unwrap(), thread::current().id());
        drop(witness);
        assert_eq!(droppers.iter().count(), QUEUE);
    }
}
