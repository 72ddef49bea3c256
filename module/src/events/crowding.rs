//! Whether `evicted` events are crowding out the keys that the server may evict.
//! [`Crowding`] has the rule.

use std::ffi::CString;

use ebbtide_core::backlog::{Crowding, Sample};

use crate::counters::Counter;
use crate::host::{StateCell, server};

/// Asking the server takes microseconds, so one answer serves until this part of its keys may be gone.
const ASK_EVERY_NTH_KEY: u64 = 16;
const ASK_AT_LEAST_EVERY: u64 = 1024;

#[derive(Clone, Copy)]
struct Watch {
    crowding: Crowding,
    is_too_much: bool,
    evictions_left: u64,
}

static WATCH: StateCell<Option<Watch>> = StateCell::new(None);

/// Call it for each eviction, with the size of the events that may be dropped.
pub(super) fn is_too_much(droppable_bytes: u64) -> bool {
    let known = WATCH.get();
    let watch = match known.filter(|known| known.evictions_left > 0 && droppable_bytes > 0) {
        Some(known) => Watch { evictions_left: known.evictions_left - 1, ..known },
        None => {
            let ttls_set = Counter::DeadlinesSet.get() + Counter::UnwatchedDeadlinesSet.get();
            let now = Sample { keys_with_ttls: keys_with_ttls(), ttls_set, droppable_bytes };
            let mut crowding = known.map_or(Crowding::new(now), |known| known.crowding);
            let is_too_much = crowding.is_too_much(now);
            let evictions_left = ASK_AT_LEAST_EVERY.min(now.keys_with_ttls / ASK_EVERY_NTH_KEY);
            Watch { crowding, is_too_much, evictions_left }
        }
    };
    WATCH.set(Some(watch));
    watch.is_too_much
}

fn keys_with_ttls() -> u64 {
    let ctx = server::detached();
    let selected = ctx.db();
    let in_use = (0..).take_while(|db| ctx.select(*db)).filter(|_| !ctx.db_is_empty());
    let names: Vec<_> =
        in_use.map(|db| CString::new(format!("db{db}")).expect("it has no NUL")).collect();
    ctx.select(selected);
    let lines = server::info_of(c"keyspace", names.iter().map(CString::as_c_str));
    let counts = lines.iter().flat_map(|line| line.split(','));
    counts.filter_map(|count| count.strip_prefix("expires=")?.parse::<u64>().ok()).sum()
}
