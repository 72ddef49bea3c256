//! Starting from a snapshot in which some keys have meanwhile fallen due.

use std::fs;

use crate::support::*;

/// Saves in the background, kills the server, and starts it after the values' deadline.
fn assert_announced_after_downtime(options: Options, values: Vec<NativeValue>) {
    let mut server = options.start();
    let (values, deadline) = ahead(|deadline| {
        server.run("FLUSHALL");
        let values = write_all(&server, values.clone(), deadline);
        server.save_in_background();
        values
    });
    server.kill();
    sleep_past(deadline);
    server.start_again();
    assert_announced(&server, &values);
    assert!(server.events().iter().all(|event| event.deadline() == deadline));
    assert_eq!(server.run("DBSIZE"), 1, "only the stream is left");
}

#[test]
fn short_strings_that_fall_due_in_downtime_are_announced() {
    let value = |n| NativeValue::String(format!("unpaid {n}").into());
    assert_announced_after_downtime(recording(), (0..1000).map(value).collect());
}

#[test]
fn values_of_every_encoding_that_fall_due_in_downtime_are_announced() {
    // A key's record in the file has another prefix under each family of eviction policies.
    let cases = [("noeviction", "yes"), ("volatile-lru", "no"), ("volatile-lfu", "yes")];
    each(cases, |(policy, compression)| {
        let options = recording().set("maxmemory-policy", policy);
        let options = options.set("rdbcompression", compression);
        assert_announced_after_downtime(options, NativeValue::in_every_encoding());
    });
}

#[test]
fn a_dropped_key_is_announced_whatever_its_name_and_database() {
    // The file holds these as an integer, compressed, and plain.
    let names = ["12345".to_bytes(), "long ".repeat(50).to_bytes(), b"\0\xff".into(), vec![]];
    let mut server = recording().start();
    suspend_expiry(&server);
    let mut client = server.client();
    for db in [0, 3] {
        client.run(cmd!["SELECT", db]);
        client.pipeline(names.iter().map(|name| cmd!["SET", name, format!("in {db}"), "PX", 1]));
    }
    outlast(1);
    server.save_in_background();
    server.kill();
    server.start_again();
    let mut client = server.client();
    for db in [0, 3] {
        client.run(cmd!["SELECT", db]);
        let events = client.wait_for_events(names.len());
        for name in &names {
            let event = events.iter().find(|event| event.bytes("key") == Some(name)).unwrap();
            assert_eq!(event.value(), Some(format!("in {db}").as_str()), "{event:?}");
        }
    }
}

#[test]
fn dropped_keys_are_found_among_everything_else_that_a_snapshot_can_hold() {
    let mut server = Server::options().set("ebb.events", "order:*").start();
    write_all(&server, NativeValue::in_every_encoding(), FAR);
    let library = "#!lua name=shop\nredis.register_function('one', function() return 1 end)";
    server.run(cmd!["FUNCTION", "LOAD", library]);
    suspend_expiry(&server);
    // The file is in the order of the databases, so the orders come after all of this.
    server.client().pipeline([
        "XADD jobs * n 1",
        "XADD jobs * n 2",
        "XGROUP CREATE jobs workers 0",
        "XREADGROUP GROUP workers first COUNT 1 STREAMS jobs >",
        "EBB.ZADD scores 1 a",
        "SET unrecorded v PX 1",
        "SELECT 1",
        "SET order:1 unpaid PX 1",
        "EBB.SET order:2 cached PX 1",
    ]);
    outlast(1);
    server.save_and_stop();
    server.start_again();
    let mut client = server.client();
    client.run("SELECT 1");
    let events = client.wait_for_events(2);
    let mut found: Vec<_> =
        events.iter().map(|it| (it.key(), it.get("type"), it.value())).collect();
    found.sort();
    let expected =
        [("order:1", Some("string"), Some("unpaid")), ("order:2", Some("cache"), Some("cached"))];
    assert_eq!(found, expected);
    assert_eq!((stream_length(&server), server.stat("ebb_events_dropped")), (0, 0));
}

#[test]
fn a_value_that_looks_like_a_saved_key_never_gives_an_event_a_wrong_value() {
    let mut server = recording().set("rdbcompression", "no").start();
    let ((), deadline) = ahead(|deadline| {
        let lookalike = [&[0xfc][..], &deadline.to_le_bytes(), b"\0\x05order\x05wrong"].concat();
        server.run(cmd!["SET", "order", "right", "PXAT", deadline]);
        server.pipeline((0..20).map(|n| cmd!["SET", format!("backup:{n}"), lookalike]));
        server.save_in_background();
    });
    server.kill();
    sleep_past(deadline);
    server.start_again();
    let event = &server.wait_for_events(1)[0];
    assert!(event.value() == Some("right") || event.get("omitted").is_some(), "{event:?}");
}

#[test]
fn a_second_restart_in_the_middle_of_catching_up_loses_no_event() {
    const KEYS: usize = 50_000;
    let mut server = recording().start();
    suspend_expiry(&server);
    server.repeat(KEYS, "redis.call('SET', 'k:' .. i, 'old ' .. i, 'PX', 1)");
    outlast(1);
    server.save_and_stop();

    server.start_again();
    let mut client = server.client();
    let rewrite = "for i = 0, ARGV[1] - 1, 100 do redis.call('SET', 'k:' .. i, 'new') end";
    client.send(cmd!["EVAL", rewrite, 0, KEYS]);
    client.send("SHUTDOWN SAVE");
    server.wait_for_exit();

    server.start_again();
    for event in server.wait_for_events(KEYS) {
        assert_eq!(event.value(), Some(event.key().replace("k:", "old ").as_str()), "{event:?}");
    }
    assert_eq!(server.run("DBSIZE"), KEYS as i64 / 100 + 1);
}

#[test]
fn every_watched_key_is_scheduled_by_the_first_command_after_a_restart() {
    const KEYS: usize = 100_000;
    let mut server = Server::start();
    server.repeat(KEYS, &format!("redis.call('SET', 'order:' .. i, 'v', 'PXAT', '{FAR}')"));
    server.save_and_stop();
    // So many patterns make each key slow to examine, which stands in for many more keys.
    let patterns: String = (0..1000).map(|n| format!("*:t{n}:* ")).collect();
    server.reconfigure(|options| options.set("ebb.watch", patterns + "order:*"));
    server.start_again();
    assert_eq!(server.stat("ebb_scheduled_keys"), KEYS as i64);
}

#[test]
fn a_cluster_node_announces_what_fell_due_in_its_downtime() {
    let mut cluster = Cluster::start(recording(), 1, 0);
    let node = &mut cluster.nodes[0];
    let (values, deadline) = ahead(|deadline| {
        node.run("FLUSHALL");
        let values = write_all(node, NativeValue::in_every_encoding(), deadline);
        node.save_in_background();
        values
    });
    node.kill();
    sleep_past(deadline);
    node.start_again();
    cluster.settle();
    for event in cluster.wait_for_events(values.len()) {
        values[event.key()].assert_is_in(&event);
    }
    // A key that is written in the wrong slot makes a snapshot that cannot be loaded.
    cluster.nodes[0].run("DEBUG RELOAD");
    assert_eq!(cluster.events().len(), values.len());
}

#[test]
fn a_hash_with_field_ttls_is_announced_with_the_fields_that_it_had_at_its_deadline() {
    let binary = Binary::chosen();
    if !binary.has_field_ttls() {
        skip!("{binary} has no TTLs on hash fields");
    }
    let mut server = recording().start();
    let ((), deadline) = ahead(|deadline| {
        server.run("FLUSHALL");
        for (key, length) in [("compact", 5), ("table", 200)] {
            server.pipeline(NativeValue::hash(4, length).write_until(key, deadline));
            for (field, at) in [("f1", FAR), ("f2", deadline + 1), ("f3", deadline - 1)] {
                server.run(cmd!["HPEXPIREAT", key, at, "FIELDS", 1, field]);
            }
        }
        server.save_in_background();
    });
    server.kill();
    sleep_past(deadline + 1);
    server.start_again();
    let of_keys = || server.events().into_iter().filter(|event| event.member().is_none());
    wait_until("both keys are announced", || of_keys().count() == 2);
    for event in of_keys() {
        NativeValue::hash(3, if event.key() == "compact" { 5 } else { 200 }).assert_is_in(&event);
    }
}

#[test]
fn a_snapshot_that_cannot_be_read_again_gives_events_without_values() {
    let mut server = recording().set("dbfilename", "other.rdb").start();
    suspend_expiry(&server);
    let save_with = |value| {
        server.run(cmd!["SET", "order", value, "PX", 1]);
        server.save_in_background();
    };
    save_with("outdated");
    fs::rename(server.dir().join("other.rdb"), server.dir().join("dump.rdb")).unwrap();
    server.pipeline(["DEL order", "DEL ebb:events"]);
    save_with("right");
    server.kill();
    // The module cannot ask for the file's name, and finds another snapshot under the usual one.
    server.reconfigure(|options| options.line("rename-command CONFIG \"\""));
    server.start_again();
    if !server.binary().at_least(7, 2) {
        // Its snapshots have no list of keys, so all that is known is that something was lost.
        return assert_eq!(server.stat("ebb_events_dropped"), 1);
    }
    let event = &server.wait_for_events(1)[0];
    assert_eq!(
        (event.key(), event.value(), event.get("omitted")),
        ("order", None, Some("unsupported"))
    );
}

#[test]
fn a_snapshot_lists_the_keys_as_they_were_at_the_fork() {
    let mut server = Server::start();
    let ((), deadline) = ahead(|deadline| {
        server.set("ebb.events", "");
        server.run("FLUSHALL");
        server.repeat(2000, &format!("redis.call('SET', 'k:' .. i, 'v', 'PXAT', '{deadline}')"));
        // The timer has no turn between these, so the module has not yet looked at the keys.
        server.pipeline([
            "CONFIG SET ebb.events k:*".into(),
            format!("PEXPIREAT k:0 {deadline}"),
            "SET k:0 permanent".into(),
            "SET k:1 kept KEEPTTL".into(),
            "DEL k:2".into(),
            "RENAME k:3 unrecorded".into(),
            "COPY k:4 k:copy".into(),
            "BGSAVE".to_owned(),
        ]);
        server.wait_for_stat("rdb_bgsave_in_progress", 0);
    });
    server.kill();
    sleep_past(deadline);
    server.reconfigure(|options| options.set("ebb.events", "k:*"));
    server.start_again();
    for event in server.wait_for_events(2000 - 3 + 1) {
        assert!(!["k:0", "k:2", "k:3"].contains(&event.key()), "{event:?}");
        assert_eq!(event.value(), Some(if event.key() == "k:1" { "kept" } else { "v" }));
    }
}

#[test]
fn a_replicas_snapshot_announces_its_keys_when_a_primary_starts_from_it() {
    let primary = recording().start();
    suspend_expiry(&primary);
    primary.repeat(100, "redis.call('SET', 'synced:' .. i, 'v', 'PX', 1)");
    let replica = primary.replica();
    primary.repeat(100, "redis.call('SET', 'streamed:' .. i, 'v', 'PX', 1)");
    replica.catch_up_with(&primary);
    outlast(1);
    replica.save_in_background();
    let backup = fs::read(replica.dir().join("dump.rdb")).unwrap();
    let restored = recording().file("dump.rdb", backup).start();
    assert!(restored.wait_for_events(200).iter().all(|event| event.value() == Some("v")));
}
