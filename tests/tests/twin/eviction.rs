//! A full server under each `maxmemory-policy`. Which keys go is random, so the twins are compared
//! by the writes that they take.

use ebbtide_tests::cases::FAR;
use ebbtide_tests::{Binary, NativeValue, PATIENCE, Reply, cmd, skip, wait_within};
use rand::RngExt;

use crate::deployment::{Deployment, RECORDED, Topology};
use crate::rounds;
use crate::workload::Workload;

/// The memory that each twin may use, beyond what it does when it is empty.
const ROOM: i64 = 7 << 20;
/// The workload's values take several times `ROOM`.
const BATCHES: usize = 12;
const BATCH: usize = 40;
/// The schedule counts as used memory.
const LEAST_PERCENT_OF_STOCK: i64 = 95;

macro_rules! policies {
    ($($test:ident),+) => {$(
        #[test]
        fn $test() {
            evict_by(&stringify!($test).replace('_', "-"));
        }
    )+};
}

policies!(allkeys_lru, allkeys_lfu, allkeys_lrm, allkeys_random);
policies!(volatile_lru, volatile_lfu, volatile_lrm, volatile_random, volatile_ttl);

fn limited_twins(policy: &str) -> [Deployment; 2] {
    let twins = Deployment::twins(Topology::Standalone);
    for twin in &twins {
        // The backlog counts as used memory.
        twin.primary().set("repl-backlog-size", "1mb");
        twin.primary().set("maxmemory-policy", policy);
        // The module's table of commands would be a noticeable part of so small a server.
        twin.primary().set("maxmemory", twin.primary().stat("used_memory") + ROOM);
    }
    twins
}

fn evict_by(policy: &str) {
    let binary = Binary::chosen();
    if policy.ends_with("lrm") && (binary.is_valkey() || !binary.at_least(8, 6)) {
        skip!("{binary} has no {policy}");
    }
    let (twins, mut workload) = (limited_twins(policy), Workload::new());
    let mut events = Vec::new();
    for batch in 0..BATCHES * rounds() {
        let mut values: Vec<_> = (0..BATCH).map(|_| workload.random_value(100_000)).collect();
        values.push(NativeValue::string(workload.rng.random_range(1..1_000_000)));
        for value in values {
            let (key, mut commands) = workload.create(value);
            if workload.rng.random_bool(0.1) {
                commands.push(cmd!["PEXPIRE", key, 10]);
            }
            // In a transaction the key cannot be evicted before it has its deadline.
            for twin in &twins {
                twin.primary().multi(&commands);
            }
        }
        // The consumer is away for half of the time. Long names then make more events than fit.
        if batch % BATCHES < BATCHES / 2 {
            let writes: Vec<_> = (0..300).map(|_| workload.create_with_name_of(8000)).collect();
            for twin in &twins {
                let replies = twin.primary().client().try_pipeline(&writes);
                // Stock Redis 8 now and then finds no key to evict in a sparse table, and refuses once.
                let refused =
                    writes.iter().zip(&replies).filter(|(_, reply)| reply.error().is_some());
                let replies = twin.primary().client().try_pipeline(refused.map(|(write, _)| write));
                let refusal = replies.iter().find_map(Reply::error);
                let memory = || twin.primary().run("INFO memory ebb keyspace").text().to_owned();
                assert_eq!(refusal, None, "with the module: {}\n{}", twin.has_module, memory());
            }
        } else {
            events.extend(twins[1].take_events());
        }
        if batch % BATCHES == BATCHES / 2 {
            twins.iter().for_each(|twin| twin.primary().save_in_background());
        }
    }

    let ours = &twins[1];
    let recorded = workload.live.keys().filter(|key| key.starts_with(RECORDED)).count();
    let mut counts = [0; 3];
    wait_within(PATIENCE, || {
        events.extend(ours.take_events());
        let count = "return #redis.call('KEYS', ARGV[1] .. '*')";
        let held = ours.primary().run(cmd!["EVAL_RO", count, 0, RECORDED]).int() as usize;
        counts = [held, events.len(), ours.primary().stat("ebb_events_dropped") as usize];
        (counts.iter().sum::<usize>() >= recorded).then_some(())
    });
    // Redis 7.0 tells of an evicted stream only afterwards, when it may have been trimmed unseen.
    let (total, may_count_more) = (counts.iter().sum::<usize>(), !binary.at_least(7, 2));
    assert!(
        total == recorded || total > recorded && may_count_more,
        "of {recorded} keys, these are held, announced and dropped: {counts:?}"
    );
    assert!(events.iter().any(|event| event.reason() == "evicted"));
    for event in &events {
        let value = workload.live.remove(event.key()).expect("one event for a key");
        // An evicted value is left out when the backlog has no room for it.
        if event.reason() == "expired" || event.bytes("value").is_some() {
            value.assert_is_in(event);
        }
    }
    for twin in &twins {
        twin.replica().assert_mirrors(twin.primary());
        assert_eq!(twin.primary().stat("sync_full"), 1);
    }
}

#[test]
fn noeviction() {
    let (twins, mut workload) = (limited_twins("noeviction"), Workload::new());
    let mut accepted = [0, 0];
    let mut is_full = [false, false];
    while is_full != [true, true] {
        let set = &workload.create(NativeValue::string(2000)).1[0];
        for (n, twin) in twins.iter().enumerate() {
            is_full[n] |= twin.primary().try_run(set.clone().arg("PXAT").arg(FAR)) != "OK";
            accepted[n] += i64::from(!is_full[n]);
        }
    }
    let [stock, ours] = accepted;
    assert!(ours * 100 >= stock * LEAST_PERCENT_OF_STOCK, "it took {ours} keys of {stock}");

    // A full server still saves, and still announces what expires.
    let primary = twins[1].primary();
    primary.save_in_background();
    let keys = primary.run(format!("KEYS {RECORDED}*")).sorted();
    primary.pipeline(keys.iter().map(|key| cmd!["PEXPIRE", key, 1]));
    let events = twins[1].take_events_until(|events| events.len() >= keys.len());
    assert!(events.keys().eq(&keys), "{} of {} keys were announced", events.len(), keys.len());
    events.iter().for_each(|(key, event)| workload.live[key].assert_is_in(event));
    twins[1].replica().assert_mirrors(primary);
}
