//! The server's generic commands work on Ebbtide's keys, and deadlines travel with them.

use crate::support::*;

#[test]
fn each_type_has_its_name_and_refuses_the_commands_of_others() {
    let server = Server::start();
    for kind in Kind::ALL {
        server.run(kind.add(kind.name(), ["a"]));
        assert_eq!(
            server.run(cmd!["TYPE", kind.name()]),
            kind.pick("ebb--hash", "ebb---set", "ebb--zset")
        );
    }
    server.multi(["EBB.SET cache v EX 1000", "HSET native a 1"]);
    assert_eq!(server.run("TYPE cache"), "ebb-cache");
    for key in ["hash", "set", "zset", "cache", "native"] {
        let mut commands = Vec::new();
        for kind in Kind::ALL.into_iter().filter(|kind| kind.name() != key) {
            commands.extend([kind.add(key, ["a"]), kind.count(key), kind.deadlines(key, ["a"])]);
        }
        if key != "cache" {
            commands.extend([
                cmd!["EBB.GET", key],
                cmd!["EBB.FETCH", key],
                cmd!["EBB.INVALIDATE", key],
            ]);
        }
        for command in commands {
            assert!(server.refused(&command).starts_with("WRONGTYPE"), "{command:?}");
        }
    }
}

#[test]
fn members_expire_under_the_name_that_their_collection_has_by_then() {
    each_kind(|kind| {
        let server = recording().start();
        server.multi([
            kind.add_ex("old", "PX 200", ["a"]),
            kind.add_at("new", FAR, ["replaced"]),
            "RENAME old new".into(),
            "COPY new copy".into(),
            kind.add("copy", ["only-in-the-copy"]),
        ]);
        assert_eq!(subjects(&server.wait_for_events(2)), ["copy/a", "new/a"]);
        assert_eq!(server.run("KEYS [onc]*"), ["copy"]);
        assert_eq!(server.stat("ebb_scheduled_keys"), 0);
    });
}

#[test]
fn renaming_or_moving_a_collection_with_a_due_member_announces_it_once() {
    each_kind(|kind| {
        let primary = held().start();
        let replica = primary.replica();
        primary.multi(["a", "b"].map(|key| kind.add_ex(key, "PX 5", ["due"])));
        outlast(5);
        primary.pipeline(["RENAME a c", "MOVE b 1"]);
        let mut events = all_events(&primary);
        primary.run("SELECT 1");
        events.extend(all_events(&primary));
        assert_eq!(events.len(), 2, "{events:?}");
        replica.assert_mirrors(&primary);
    });
}

#[test]
fn deadlines_follow_keys_into_other_databases() {
    each_kind(|kind| {
        let server = recording().start();
        server.multi([
            kind.add_ex("moved", "PX 200", ["a"]),
            kind.add_ex("swapped", "PX 200", ["a"]),
            "SET plain v PX 200".into(),
            "MOVE moved 1".into(),
            "COPY swapped copied DB 2".into(),
            "SWAPDB 0 3".into(),
        ]);
        for (db, expected) in
            [(1, &["moved/a"][..]), (2, &["copied/a"]), (3, &["plain", "swapped/a"]), (0, &[])]
        {
            server.run(cmd!["SELECT", db]);
            assert_eq!(subjects(&server.wait_for_events(expected.len())), expected);
        }
        assert_eq!(server.stat("ebb_scheduled_keys"), 0);
    });
}

/// Valkey 9.1.0 switches the client's database if any module listens to generic notifications.
#[test]
fn move_and_copy_leave_the_client_in_its_database() {
    let primary = recording().start();
    let replica = primary.replica();
    let transfers: [&[&str]; 6] = [
        &["MOVE k 1"],
        &["COPY k k DB 2"],
        &["MULTI", "MOVE k 1", "SET between v", "EXEC"],
        &["SELECT 0", "MULTI", "SELECT 3", "COPY k k DB 2", "SET between v", "EXEC"],
        &["EVAL \"redis.call('COPY', 'k', 'k', 'DB', 2) redis.call('SET', 'between', 'v')\" 0"],
        &["EVAL \"redis.call('MOVE', 'k', 2) redis.call('SET', 'between', 'v')\" 0"],
    ];
    for create in ["SET k v", "SET k v EX 1000", "EBB.SADDEX k EX 1000 MEMBERS 1 a"] {
        for transfer in transfers {
            let mut client = primary.client();
            client.pipeline(["FLUSHALL", "SELECT 3", create]);
            client.pipeline(transfer.iter().copied());
            assert!(client.run("CLIENT INFO").text().contains(" db=3 "), "{create}; {transfer:?}");
            let wrote_between = transfer.concat().contains("between");
            assert_eq!(
                client.run("EXISTS between"),
                i64::from(wrote_between),
                "{create}; {transfer:?}"
            );
            client.run("SET after v");
            replica.assert_mirrors(&primary);
        }
    }
}

#[test]
fn a_collection_that_is_replaced_or_dropped_takes_its_deadlines_along() {
    each_kind(|kind| {
        let server = recording().start();
        for size in [1, 2000] {
            for drop in ["PING", "DEL k", "UNLINK k", "FLUSHDB", "FLUSHALL ASYNC"] {
                ahead(|deadline| {
                    server.run("FLUSHALL");
                    server.multi([
                        kind.add_at("k", deadline, names("m", size)),
                        drop.into(),
                        "SET k string".into(),
                    ]);
                    assert_eq!(server.stat("ebb_scheduled_keys"), 0, "{drop}");
                });
            }
        }
        server.multi(["DEL k".into(), kind.add_ex("k", "PX 100", ["a"]), "SET k string".into()]);
        outlast(100);
        assert_eq!(all_events(&server), []);
        assert_eq!(server.run("GET k"), "string");
    });
}

#[test]
fn flushing_one_database_leaves_the_schedule_of_the_others() {
    let server = recording().start();
    server.multi([
        "SELECT 1",
        "SET a v PX 200",
        "SELECT 0",
        "SET b v PX 200",
        "FLUSHDB ASYNC",
        "SELECT 1",
    ]);
    server.run("DEBUG SET-ACTIVE-EXPIRE 0");
    assert_eq!(subjects(&server.wait_for_events(1)), ["a"]);
}

#[test]
fn a_collections_own_ttl_and_its_members_are_independent() {
    each_kind(|kind| {
        let server = recording().start();
        server.multi([
            kind.add_ex("persisted", "PX 200", ["a"]),
            "PEXPIRE persisted 100".into(),
            "PERSIST persisted".into(),
            kind.add_at("whole", FAR, ["a"]),
            "PEXPIRE whole 200".into(),
            kind.add_ex("both", "PX 100", ["a"]),
            kind.add("both", ["b"]),
            "PEXPIRE both 300".into(),
        ]);
        server.run("DEBUG SET-ACTIVE-EXPIRE 0");
        assert_eq!(
            subjects(&server.wait_for_events(4)),
            ["both", "both/a", "persisted/a", "whole"]
        );
        assert_eq!(server.stat("ebb_scheduled_keys"), 0);
    });
}

#[test]
fn memory_usage_is_close_to_what_the_server_allocated() {
    each_kind(|kind| {
        let server = Server::start();
        let before = server.stat("used_memory");
        kind.fill(&server, "k", "EX 10000 JITTER 50", 100_000);
        let (reported, allocated) =
            (server.run("MEMORY USAGE k").int(), server.stat("used_memory") - before);
        assert!(
            (allocated * 6 / 10..allocated * 13 / 10).contains(&reported),
            "{reported} of {allocated} bytes"
        );
    });
}

#[test]
fn a_digest_depends_on_members_values_and_deadlines_but_not_on_their_history() {
    each_kind(|kind| {
        let server = Server::start();
        let digest_after =
            |command: Cmd| server.multi([command, "DEBUG DIGEST-VALUE k".into()])[1].clone();
        let members = names("m", 1000);
        let original = digest_after(kind.add_at("k", FAR, &members));
        server.multi([
            "DEL k".into(),
            kind.add("k", names("extra", 5000)),
            kind.add_at("k", FAR, members.iter().rev()),
        ]);
        assert_eq!(digest_after(kind.remove("k", names("extra", 5000))), original);
        let change_value =
            kind.pick("EBB.HSETEX k KEEPTTL FIELDS 1 m1 x", "EBB.SREM k m1", "EBB.ZINCRBY k 1 m1");
        for change in
            [kind.add_at("k", FAR + 1, ["m1"]), kind.ttl("PERSIST k", ["m1"]), change_value.into()]
        {
            assert_ne!(digest_after(change), original);
            assert_eq!(digest_after(kind.add_at("k", FAR, ["m1"])), original);
        }
    });
}
