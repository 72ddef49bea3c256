//! Events on a server that is full, or is flushed: each is delivered, waiting or counted.

use std::collections::BTreeSet;

use crate::support::*;

const MAXMEMORY: i64 = 12 << 20;

fn full(options: Options, policy: &str) -> Server {
    // Each command that is ever used gets a histogram, and those would be much of so small a server.
    let options = options.set("latency-tracking", "no");
    options.set("maxmemory", MAXMEMORY).set("maxmemory-policy", policy).start()
}

/// Writes cache entries of 1 KB one command at a time, since the server evicts between commands.
fn fill(server: &Server, numbers: std::ops::Range<usize>) {
    let value = NativeValue::text(0, 1000);
    let numbers: Vec<_> = numbers.collect();
    for batch in numbers.chunks(50) {
        server.pipeline(batch.iter().map(|n| cmd!["SET", format!("cache:{n}"), value, "EX", 3600]));
    }
}

/// The server's LRU clock counts whole seconds, so if the whole cache turned over within one, every
/// key would tie for eviction with the stream.
fn fill_at_a_pace(server: &Server, numbers: std::ops::Range<usize>) {
    fill(server, numbers);
    outlast(1000);
}

#[test]
fn orders_that_a_cache_pushes_out_are_all_announced_with_their_values() {
    each(["volatile-lru", "allkeys-lru"], |policy| {
        let server = full(Server::options().set("ebb.events", "order:*"), policy);
        server.repeat(1000, "redis.call('SET', 'order:' .. i, 'unpaid ' .. i, 'EX', 3600)");
        // The orders are then the keys that were used longest ago.
        outlast(1100);
        let mut written = 0;
        wait_until("every order is evicted", || {
            fill_at_a_pace(&server, written..written + 5000);
            written += 5000;
            server.run("KEYS order:*").items().is_empty()
        });
        let events = server.wait_for_events(1000);
        assert_eq!(events.iter().map(Event::key).collect::<BTreeSet<_>>().len(), 1000);
        for event in events {
            assert_eq!(event.reason(), "evicted");
            let value = event.key().replace("order:", "unpaid ");
            // Redis 7.0 tells of an eviction only when the value is gone.
            assert_eq!(event.value(), server.binary().at_least(7, 2).then_some(&*value));
        }
        assert_eq!(server.stat("ebb_events_dropped"), 0);
    });
}

/// How many entries a full cache holds when it makes no events.
fn capacity() -> i64 {
    let server = full(Server::options().set("ebb.watch", "*"), "volatile-lru");
    fill(&server, 0..15_000);
    server.run("DBSIZE").int()
}

#[test]
fn a_full_cache_whose_events_nobody_reads_keeps_its_size_and_takes_writes() {
    let server = full(recording(), "volatile-lru");
    fill(&server, 0..60_000);
    let (held, capacity) = (server.run("DBSIZE").int(), capacity());
    assert!(held * 100 >= capacity * 85, "it holds {held} entries of {capacity}");
    // Otherwise the questions themselves would evict keys.
    server.set("maxmemory", 0);
    let accounted_for = stream_length(&server) + server.stat("ebb_events_dropped");
    assert_eq!(accounted_for, server.stat("evicted_keys"));
}

#[test]
fn a_small_cache_beside_much_lasting_data_takes_writes_though_nobody_reads_its_events() {
    each([150_000, 700_000], |room| {
        let server = recording()
            .set("latency-tracking", "no")
            .set("maxmemory-policy", "volatile-lru")
            .start();
        server.repeat(100, "redis.call('SETRANGE', 'lasting:' .. i, 100000, 'x')");
        server.set("maxmemory", server.stat("used_memory") + 200_000 + room);
        let value = NativeValue::text(0, 1000);
        let write = |n: usize| server.try_run(cmd!["SET", format!("cache:{n}"), value, "EX", 3600]);
        // Redis 8 now and then finds no key to evict in a sparse table, with or without a module.
        assert_eq!((0..10_000).find(|n| (0..3).all(|_| write(*n) != "OK")), None);
        server.set("maxmemory", 0);
        assert!(server.run("DBSIZE").int() > 101);
        let accounted_for = stream_length(&server) + server.stat("ebb_events_dropped");
        assert_eq!(accounted_for, server.stat("evicted_keys"));
    });
}

#[test]
fn orders_that_lasting_data_pushes_out_are_all_announced() {
    let server = full(recording(), "volatile-lru");
    server.repeat(1000, "redis.call('SET', 'order:' .. i, 'unpaid ' .. i, 'EX', 3600)");
    let value = NativeValue::text(0, 1000);
    let refused =
        (0..).find(|n| server.try_run(cmd!["SET", format!("lasting:{n}"), value]) != "OK");
    server.set("maxmemory", 0);
    let evicted = server.stat("evicted_keys");
    assert!(evicted > 700, "{evicted} were evicted for {refused:?} writes");
    server.wait_for_events(evicted as usize);
}

#[test]
fn a_full_cache_whose_events_are_delivered_loses_almost_no_room() {
    let server = full(recording(), "volatile-lru");
    let rule = "[metrics]\nlisten = 'off'\n\
                [[rule]]\nname = 'all'\nmatch = '*'\non = ['evicted']\nlog = { file = '/dev/null' }";
    let _sidecar = Sidecar::on(&server.url(), rule);
    // The sidecar keeps up however slow the machine is, because the writer waits for it.
    for first in (0..12_000).step_by(100) {
        fill(&server, first..first + 100);
        wait_until("the sidecar catches up", || server.stat("ebb_backlog_bytes") < 100_000);
    }
    let (held, capacity) = (server.run("DBSIZE").int(), capacity());
    assert!(held * 100 >= capacity * 95, "it holds {held} entries of {capacity}");
    assert_eq!(server.stat("ebb_events_dropped"), 0);
}

/// Lets `count` members with values of 1 KB expire, a hundred at a time. Unlike keys, members have
/// their values in events on every server.
fn expire_members(server: &Server, count: i64) {
    let value = NativeValue::text(0, 1000);
    for done in (0..count).step_by(100) {
        let fields = (0..100).flat_map(|n| [n.to_string(), value.clone()]);
        server.run(Cmd::from("EBB.HSETEX h PX 1 FIELDS 100").args(fields));
        server.wait_for_stat("ebb_expired_members", done + 100);
    }
}

#[test]
fn expired_events_are_never_dropped_unless_the_policy_may_evict_anything() {
    each(["noeviction", "volatile-lru"], |policy| {
        let server = full(recording(), policy);
        expire_members(&server, 6000);
        wait_for_stream_length(&server, 6000);
        assert_eq!(server.stat("ebb_events_dropped"), 0);
    });
}

#[test]
fn under_allkeys_policies_the_backlog_keeps_to_a_quarter_and_counts_the_rest() {
    each(["allkeys-lru", "allkeys-lfu"], |policy| {
        let server = full(Server::options().set("ebb.events", "h"), policy);
        expire_members(&server, 6000);
        wait_until("the oldest events go", || stream_length(&server) * 1000 <= MAXMEMORY / 4);
        // The stream is by now the key that was used longest ago.
        outlast(1100);
        for first in (0..15_000).step_by(3000) {
            fill_at_a_pace(&server, first..first + 3000);
        }
        let kept = stream_length(&server);
        assert!(kept * 1000 >= MAXMEMORY / 8, "only {kept} events are left");
        assert_eq!(kept + server.stat("ebb_events_dropped"), 6000);
    });
}

#[test]
fn a_flush_counts_the_events_and_dead_letters_that_it_destroys() {
    each(["FLUSHDB", "FLUSHDB ASYNC", "FLUSHALL", "FLUSHALL ASYNC"], |flush| {
        let server = recording().start();
        server.repeat(300, "redis.call('SET', 'order:' .. i, 'v', 'PX', 1)");
        server.repeat(20, "redis.call('XADD', 'ebb:dead:cancel', '*', 'key', 'order:' .. i)");
        server.repeat(5, "redis.call('XADD', 'unrelated', '*', 'n', i)");
        let mut elsewhere = server.client();
        elsewhere.pipeline(["SELECT 1", "SET order:1 v PX 1"]);
        elsewhere.wait_for_events(1);
        wait_for_stream_length(&server, 300);
        server.run(flush);
        let expected = if flush.starts_with("FLUSHALL") { 321 } else { 320 };
        assert_eq!(server.stat("ebb_events_dropped"), expected);
    });
}

#[test]
fn a_full_sync_does_not_count_the_replicas_old_copy_of_the_stream_as_lost() {
    let primary = recording().start();
    primary.run("SET order:1 v PX 1");
    primary.wait_for_events(1);
    let replica = primary.replica();
    replica.promote();
    replica.follow(&primary);
    assert_eq!(primary.stat("sync_full"), 2);
    assert_eq!((replica.events().len(), replica.stat("ebb_events_dropped")), (1, 0));
}
