//! A key that is written with a deadline which has passed fires at once, with its value.

use crate::support::*;

fn has_msetex(server: &Server) -> bool {
    !server.run("COMMAND INFO MSETEX")[0].is_nil()
}

#[test]
fn it_fires_with_the_new_value_and_no_client_reads_it() {
    let primary = unaided(recording());
    let replica = primary.replica();
    primary.run("SET source new");
    let (payload, past) = (primary.run("DUMP source"), now_ms() / 1000 * 1000 - 5000);
    let mut writes = vec![
        cmd!["SET", "k", "new", "PXAT", past],
        cmd!["set", "k", "new", "GET", "exat", past / 1000],
        cmd!["RESTORE", "k", past, payload, "REPLACE", "ABSTTL"],
        cmd!["EVAL", "redis.call('SET', 'k', 'new', 'PXAT', ARGV[1])", 0, past],
    ];
    writes.extend(has_msetex(&primary).then(|| cmd!["MSETEX", 1, "k", "new", "PXAT", past]));
    for write in writes {
        for before in ["DEL k", "SET k old", "SET k old EX 1000"] {
            primary.multi(["DEL ebb:events", before]);
            println!("{before}; {write:?}");
            primary.run(write.clone());
            primary.wait_for_events(1);
            assert!(primary.multi([write.clone(), "GET k".into()])[1].is_nil(), "{write:?}");
            let events = primary.wait_for_events(2);
            assert_eq!(shown(&events), ["k=new"; 2]);
            assert!(events.iter().all(|event| event.deadline() == past), "{events:?}");
            assert_ne!(events[0].get("nonce"), events[1].get("nonce"), "{write:?}");
            replica.assert_mirrors(&primary);
        }
    }
    assert!(primary.stat("ebb_lag_max_us") < 4_000_000);
}

#[test]
fn restoring_over_a_key_that_is_due_announces_that_key() {
    let server = unaided(recording().set("ebb.active-expire", "no"));
    server.run("SET source new");
    let payload = server.run("DUMP source");
    server.run("SET k old PX 5");
    sleep_past(now_ms() + 5);
    server.run(cmd!["RESTORE", "k", 0, payload, "REPLACE"]);
    assert_eq!(shown(&server.wait_for_events(1)), ["k=old"]);
}

#[test]
fn a_deadline_that_passes_while_its_command_waits_fires_too() {
    let server = unaided(recording());
    let (mut client, deadline) = (server.client(), now_ms() + 50);
    client.pipeline(["MULTI".into(), cmd!["SET", "k", "v", "PXAT", deadline]]);
    sleep_past(deadline);
    client.run("EXEC");
    assert_eq!(shown(&server.wait_for_events(1)), ["k=v"]);
}

#[test]
fn no_key_is_left_with_another_deadline_than_it_was_given_even_on_a_stock_replica() {
    ahead(|deadline| {
        let primary = Server::options().set("ebb.events", "k*").start();
        let stock = primary.like().without_module().start();
        stock.follow(&primary);
        let (deadline, mut keys) = (deadline + 400, vec!["k"]);
        primary.run(cmd!["SET", "k", "v", "PXAT", deadline]);
        if has_msetex(&primary) {
            primary.run(cmd!["MSETEX", 2, "k2", "v", "other", "v", "PXAT", deadline]);
            keys.extend(["k2", "other"]);
        }
        for key in keys {
            assert_eq!(primary.run(cmd!["PEXPIRETIME", key]), deadline);
            let is_right = || [deadline, -2].contains(&stock.run(cmd!["PEXPIRETIME", key]).int());
            stock.catch_up_with(&primary);
            wait_until("the replica has the real deadline", is_right);
        }
    });
}

#[test]
fn a_key_that_arrives_with_its_slot_just_as_it_falls_due_keeps_its_deadline() {
    const KEYS: usize = 10_000;
    if !Binary::chosen().migrates_atomically() {
        skip!("{} has no atomic slot migration", Binary::chosen());
    }
    let cluster = Cluster::start(recording(), 2, 0);
    let (slot, source) = (ebbtide_core::slot::of(b"k"), cluster.owner_of("k"));
    let (key, start) = (|number: usize| format!("{{k}}{number}"), now_ms() + 500);
    // A hundred fall due in each millisecond that the migration may take.
    let deadline = |number: usize| start + number as i64 / 100;
    let write = |n| [cmd!["RPUSH", key(n), n], cmd!["PEXPIREAT", key(n), deadline(n)]];
    cluster.nodes[source]
        .pipeline(["CONFIG SET ebb.active-expire no", "DEBUG SET-ACTIVE-EXPIRE 0"]);
    cluster.nodes[source].pipeline((0..KEYS).flat_map(write));
    let written = now_ms();
    sleep_past(start);
    cluster.migrate_atomically(slot..=slot, 1 - source);

    let count = cmd!["CLUSTER", "COUNTKEYSINSLOT", slot];
    wait_until("every key has expired", || cluster.nodes[1 - source].run(count.clone()) == 0);
    for event in cluster.events() {
        let deadline = deadline(event.key()["{k}".len()..].parse().unwrap());
        assert!(event.deadline() == deadline || deadline <= written, "{event:?}");
    }
}

#[test]
fn a_deadline_that_passes_while_its_transaction_is_open_fires() {
    let server = recording().start();
    let payload = server.pipeline(["SET source v", "DUMP source", "SET expiring v"]).remove(1);
    let (mut client, deadline) = (server.client(), now_ms() + 1500);
    client.pipeline([
        cmd!["MULTI"],
        cmd!["SET", "set", "v", "PXAT", deadline],
        cmd!["RESTORE", "restored", deadline, payload.bytes(), "ABSTTL"],
        cmd!["PEXPIREAT", "expiring", deadline],
        cmd!["DEL", "source"],
    ]);
    sleep_past(deadline);
    client.run("EXEC");
    let mut keys: Vec<_> = server.wait_for_events(3).iter().map(|it| it.key().to_owned()).collect();
    keys.sort();
    assert_eq!(keys, ["expiring", "restored", "set"]);
}

#[test]
fn a_key_from_an_import_source_keeps_its_deadline_on_a_replica() {
    if !Binary::chosen().is_valkey() || !Binary::chosen().at_least(8, 1) {
        skip!("{} has no import-mode", Binary::chosen());
    }
    let primary = recording().start();
    let (replica, deadline) = (primary.replica(), now_ms() + 900);
    primary.pipeline(["CONFIG SET import-mode yes", "CLIENT IMPORT-SOURCE ON"]);
    primary.run(cmd!["SET", "k", "v", "PXAT", deadline]);
    replica.catch_up_with(&primary);
    assert!([deadline, -2].contains(&replica.run("PEXPIRETIME k").int()));
}

#[test]
fn a_write_that_is_refused_or_does_not_apply_is_as_on_a_stock_server() {
    let (server, stock) = (recording().start(), recording().without_module().start());
    for command in [
        "SET k old",
        "SET k v NX PXAT 1",
        "SET absent v XX PXAT 1",
        "SET k v PXAT 0",
        "SET k v PXAT +1",
        "SET k v PXAT 01",
        "SET k v PXAT -1",
        "SET k v PXAT",
        "SET k v PXAT 1 EXAT 1",
        "SET k v EXAT 99999999999999999",
        "MSETEX 99999999999 k v PXAT 1",
        "RESTORE k 1 junk ABSTTL",
        "SET PXAT 1",
        "MGET k absent PXAT",
    ] {
        assert_eq!(server.try_run(command), stock.try_run(command), "{command}");
    }
    assert_eq!(server.events(), []);
}
