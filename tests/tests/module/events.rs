//! One event for each expiry, with the value, whichever path removed the entry.

use serde_json::{Value, json};

use crate::support::*;

fn json_of(event: &Event) -> Value {
    serde_json::from_str(event.value().expect("a value")).expect("JSON")
}

/// Builds the key `k`, lets it expire, and gives its event.
fn event_after(server: &Server, build: impl Into<Cmd>) -> Event {
    server.run("FLUSHALL");
    server.multi([build.into(), "PEXPIRE k 50".into()]);
    server.wait_for_events(1).remove(0)
}

#[test]
fn a_keys_event_says_what_expired_and_when() {
    let (server, deadline) = ahead(|deadline| {
        let server = recording().start();
        server.run(cmd!["SET", "order:42", "unpaid", "PXAT", deadline]);
        server
    });
    let event = server.wait_for_events(1).remove(0);
    assert_eq!(event.names(), ["reason", "key", "type", "deadline", "value"]);
    assert_eq!((event.reason(), event.key(), event.key_type()), ("expired", "order:42", "string"));
    assert_eq!(event.deadline(), deadline);
    assert!(event.fired_at() >= deadline);
    assert_captured(&event, "unpaid");
    assert_eq!(server.stat("ebb_events_written"), 1);
}

#[test]
fn a_members_event_has_its_exact_name_and_value() {
    const NAME: &[u8] = b"a\0b\r\nc\xff";
    each_kind(|kind| {
        let server = recording().start();
        let deadline = now_ms() + 100;
        server.run(kind.add_at("k", deadline, [NAME]));
        let event = server.wait_for_events(1).remove(0);
        let fields = ["reason", "key", "type", "member", "deadline", "value"];
        assert_eq!(event.names(), fields[..kind.pick(6, 5, 6)]);
        assert_eq!((event.reason(), event.key(), event.key_type()), ("expired", "k", kind.name()));
        assert_eq!(event.bytes("member"), Some(NAME));
        assert_eq!(event.deadline(), deadline);
        assert_eq!(event.value(), kind.value_of(NAME).as_deref());
    });
}

#[test]
fn binary_and_empty_keys_and_values_arrive_unchanged() {
    let server = recording().start();
    for bytes in [&b""[..], b"\0\xff\r\n", b"12345", b"-0"] {
        server.run("FLUSHALL");
        server.run(cmd!["EBB.HSETEX", bytes, "PX", 1, "FIELDS", 1, bytes, bytes]);
        server.wait_for_events(1);
        server.run(cmd!["SET", bytes, bytes, "PX", 5]);
        let events = server.wait_for_events(2);
        assert_eq!(
            [events[0].bytes("key"), events[0].bytes("member"), events[0].bytes("value")],
            [Some(bytes); 3]
        );
        assert_eq!(events[1].bytes("key"), Some(bytes));
        assert_eq!(events[1].bytes("value"), Some(bytes));
    }
}

#[test]
fn only_matching_keys_write_events_and_ebbtides_own_never_match() {
    let server = Server::options().set("ebb.watch", "*").set("ebb.events", "login:* e*").start();
    server.pipeline([
        "SET cache:1 v PX 5",
        "SET ebb:mine v PX 5",
        "EBB.SADDEX cache:2 PX 5 MEMBERS 1 a",
        "EBB.SADDEX ebb:set PX 5 MEMBERS 1 a",
    ]);
    server.run("SET login:1 v PX 20");
    wait_until("all have expired", || server.run("KEYS *") == ["ebb:events"]);
    assert_eq!(subjects(&server.wait_for_events(1)), ["login:1"]);
}

#[test]
fn an_event_goes_to_the_database_of_its_key() {
    let server = recording().start();
    for db in [0, 5, 15] {
        server.run(cmd!["SELECT", db]);
        server.multi([
            cmd!["SET", format!("key{db}"), "v", "PX", 20],
            Kind::Hash.add_ex("h", "PX 20", [db]),
        ]);
    }
    for db in [0, 5, 15] {
        server.run(cmd!["SELECT", db]);
        assert_eq!(subjects(&server.wait_for_events(2)), [format!("h/{db}"), format!("key{db}")]);
    }
    assert_eq!(server.run("EBB.STREAMS"), ["ebb:events"]);
}

#[test]
fn a_whole_collection_arrives_as_json() {
    let server = recording().start();
    let cases = [
        ("HSET k a 1 b '\"two\"'", "hash", json!({"a": "1", "b": "\"two\""})),
        ("SADD k 7", "set", json!(["7"])),
        ("SADD k é", "set", json!(["é"])),
        ("ZADD k 1.5 a -inf b inf c", "zset", json!({"a": 1.5, "b": "-inf", "c": "inf"})),
        ("RPUSH k b 10 a", "list", json!(["b", "10", "a"])),
    ];
    for (build, key_type, expected) in cases {
        let own = (key_type != "list").then(|| format!("EBB.{build}"));
        for build in own.iter().map(String::as_str).chain([build]) {
            let event = event_after(&server, build);
            assert_eq!((event.key_type(), event.member()), (key_type, None), "{build}");
            assert_eq!(event.names()[4..], ["value", "encoding"], "{build}");
            assert_eq!(
                (json_of(&event), event.get("encoding")),
                (expected.clone(), Some("json")),
                "{build}"
            );
        }
    }
}

#[test]
fn a_large_ordinary_collection_arrives_complete() {
    let server = recording().start();
    let members = names("m", 2000);
    for add in ["RPUSH", "SADD"] {
        let event = event_after(&server, cmd![add, "k"].args(&members));
        let arrived: Vec<String> = serde_json::from_value(json_of(&event)).unwrap();
        assert!(sorted(arrived) == sorted(members.clone()), "{add}");
    }
    for kind in [Kind::Hash, Kind::Zset] {
        let mut native = kind.add("k", &members);
        native.0[0].drain(.."EBB.".len());
        assert_eq!(json_of(&event_after(&server, native)).as_object().unwrap().len(), 2000);
    }
}

#[test]
fn one_element_that_is_not_utf8_turns_every_string_into_base64() {
    let server = recording().start();
    for command in ["EBB.HSET", "HSET"] {
        let event = event_after(&server, cmd![command, "k", "a", "b", "c", b"\xff"]);
        assert_eq!(event.get("encoding"), Some("json-base64"));
        assert_eq!(json_of(&event), json!({"YQ==": "Yg==", "Yw==": "/w=="}));
    }
}

#[test]
fn a_stream_expires_without_its_value() {
    let event = event_after(&recording().start(), "XADD k * a b");
    assert_eq!(
        (event.key_type(), event.value(), event.get("omitted")),
        ("stream", None, Some("unsupported"))
    );
}

#[test]
fn a_value_over_the_limit_is_left_out_and_the_event_says_so() {
    let server = recording().start();
    let huge = event_after(&server, cmd!["SET", "k", vec![b'x'; 10 << 20]]);
    assert_eq!((huge.value(), huge.get("omitted")), (None, Some("size")));

    server.set("ebb.event-max-value", 1024);
    assert_captured(&event_after(&server, cmd!["SET", "k", "x".repeat(1024)]), &"x".repeat(1024));
    assert_eq!(
        event_after(&server, cmd!["SET", "k", "x".repeat(1025)]).get("omitted"),
        Some("size")
    );
    assert_eq!(
        event_after(&server, cmd!["RPUSH", "k"].args(names("m", 1000))).get("omitted"),
        Some("size")
    );
    for kind in Kind::ALL {
        let event = event_after(&server, kind.add("k", names("m", 1000)));
        assert_eq!(event.names()[4..], ["omitted"]);
        assert_eq!(event.get("omitted"), Some("size"));
    }
    server.run("FLUSHALL");
    server.run(cmd!["EBB.HSETEX", "k", "PX", 1, "FIELDS", 1, "f", "x".repeat(1025)]);
    assert_eq!(server.wait_for_events(1)[0].get("omitted"), Some("size"));
}

#[test]
fn whichever_command_finds_a_key_due_there_is_one_event_with_the_old_value() {
    let primary = held().start();
    let replica = primary.replica();
    primary.run("DEBUG SET-ACTIVE-EXPIRE 0");
    primary.run("SADD source a");
    for command in [
        "GET k",
        "EXISTS k",
        "TTL k",
        "SET k new",
        "SET k new NX",
        "APPEND k new",
        "DEL k",
        "UNLINK k",
        "PERSIST k",
        "EXPIRE k 1000",
        "SCAN 0 COUNT 1000",
        "LPUSH k a",
        "BLPOP k 0.01",
        "SUNIONSTORE k source",
        "MSET k new",
        "COPY source k REPLACE",
        "EBB.HSET k a b",
        "EBB.GET k",
        "EVAL_RO \"return redis.call('GET', KEYS[1])\" 1 k",
        "RENAME source k",
    ] {
        primary.multi(["DEL k ebb:events", "SET k old PX 5"]);
        outlast(5);
        primary.run(command);
        let events = all_events(&primary);
        assert_eq!(subjects(&events), ["k"], "{command}");
        assert_eq!((events[0].reason(), events[0].key_type()), ("expired", "string"), "{command}");
        assert_captured(&events[0], "old");
        replica.assert_mirrors(&primary);
        primary.set("ebb.active-expire", "no");
    }
}

#[test]
fn the_servers_own_cycle_writes_the_event_too() {
    let server = held().start();
    server.multi(["SET k v PX 5", "EBB.SADD s a", "PEXPIRE s 5", "EBB.SET c cached PX 5"]);
    let mut events = server.wait_for_events(3);
    events.sort_by(|a, b| a.key().cmp(b.key()));
    assert_eq!(events[0].value(), Some("cached"));
    assert_captured(&events[1], "v");
    assert_eq!(json_of(&events[2]), json!(["a"]));
    assert_eq!(all_events(&server).len(), 3);
}

#[test]
fn moving_a_keys_deadline_into_the_past_is_an_expiry() {
    let server = held().start();
    let replica = server.replica();
    let script = cmd!["EVAL", "redis.call('pexpire', 'k', 0)", 0];
    let commands = ["PEXPIREAT k 1", "EXPIRE k 0", "expire k -5", "GETEX k PXAT 1"].map(Cmd::from);
    for command in commands.iter().chain([&script]) {
        for create in ["SET k v", "SET k v EX 1000"] {
            server.multi(["DEL ebb:events", create]);
            server.run(command);
            let events = all_events(&server);
            assert_eq!(subjects(&events), ["k"], "{create}; {command:?}");
            // Redis 7.0 has removed the key by the time that it tells a module of the deadline.
            assert_eq!(events[0].value(), server.binary().at_least(7, 2).then_some("v"));
            assert!(events[0].deadline() <= events[0].fired_at(), "{command:?}: {events:?}");
        }
    }
    replica.assert_mirrors(&server);
}

#[test]
fn a_ttl_that_runs_out_within_its_own_command_is_an_expiry() {
    // On Redis 7.0 that happens to about one key in 2,000, when the clock ticks at the wrong moment.
    const KEYS: usize = 30_000;
    let server = Server::options().set("ebb.events", "k*").start();
    server.pipeline((0..KEYS).map(|n| format!("SET k{n} v")));
    server.pipeline((0..KEYS).map(|n| format!("PEXPIRE k{n} 1")));
    wait_until("only the stream is left", || server.run("DBSIZE") == 1);
    wait_until("every key has its event", || server.run("XLEN ebb:events") == KEYS as i64);
}

#[test]
fn a_collection_whose_deadline_is_moved_into_the_past_has_one_event_and_a_del_after_it_none() {
    let server = held().start();
    server.multi(["EBB.HSET h f v", "SET cancelled v"]);
    server.pipeline(["EXPIRE h 0", "EXPIRE cancelled 1000", "DEL cancelled"]);
    let events = all_events(&server);
    assert_eq!(subjects(&events), ["h"]);
    assert_eq!(events[0].value(), Some(r#"{"f":"v"}"#));
}

#[test]
fn deleting_a_collection_announces_the_members_that_were_due_and_no_others() {
    each_kind(|kind| {
        let primary = held().start();
        let replica = primary.replica();
        primary.run("SADD source a");
        for delete in [
            "DEL k",
            "UNLINK k",
            "SET k v",
            "SUNIONSTORE k source",
            "COPY source k REPLACE",
            "RENAME source k",
        ] {
            primary.multi([
                "DEL k ebb:events".into(),
                kind.add_ex("k", "PX 5", ["due"]),
                kind.add_at("k", FAR, ["live"]),
            ]);
            outlast(5);
            primary.run(delete);
            let events = all_events(&primary);
            assert_eq!(subjects(&events), ["k/due"], "{delete}");
            assert_eq!(events[0].value(), kind.value_of("due").as_deref());
            replica.assert_mirrors(&primary);
            primary.set("ebb.active-expire", "no");
        }
    });
}

#[test]
fn a_collection_that_expires_whole_does_not_count_its_due_members_twice() {
    each_kind(|kind| {
        let server = held().start();
        server.multi([
            kind.add_ex("k", "PX 5", ["due"]),
            kind.add_at("k", FAR, ["live"]),
            "PEXPIRE k 100".into(),
        ]);
        outlast(100);
        let events = all_events(&server);
        assert_eq!(subjects(&events), ["k", "k/due"]);
        let whole = events.iter().find(|event| event.member().is_none()).unwrap().value().unwrap();
        assert!(whole.contains("live") && !whole.contains("due"), "{whole}");
    });
}

#[test]
fn a_blocked_consumer_wakes_for_an_event() {
    let server = recording().start();
    server.run("XGROUP CREATE ebb:events workers 0 MKSTREAM");
    let mut consumer = server.client();
    for expire in ["SET k v PX 5", "EBB.SADDEX k PX 5 MEMBERS 1 a"] {
        consumer.send("XREADGROUP GROUP workers one BLOCK 0 STREAMS ebb:events >");
        server.wait_for_stat("blocked_clients", 1);
        server.run(expire);
        assert_eq!(consumer.receive()[0][1][0][1]["key"], "k");
    }
}

#[test]
fn a_stream_with_a_limit_drops_its_oldest_events_and_counts_them() {
    let primary = recording().set("ebb.events-max-len", 100).start();
    let replica = primary.replica();
    for member in names("m", 1000) {
        primary.run(Kind::Set.add_at("k", 1, [member]));
    }
    let events = primary.events();
    assert_eq!(events.len(), 100);
    assert_eq!(events.last().unwrap().member(), Some("m999"));
    assert_eq!(
        (primary.stat("ebb_events_written"), primary.stat("ebb_events_dropped")),
        (1000, 900)
    );
    replica.assert_mirrors(&primary);
}

#[test]
fn the_limit_on_the_streams_length_holds_for_a_rules_queue_but_not_for_dead_letters() {
    let primary = recording().set("ebb.events-max-len", 100).start();
    let replica = primary.replica();
    for stream in ["ebb:queue:cancel:1:held", "ebb:dead:cancel"] {
        primary.repeat(1000, &format!("redis.call('XADD', '{stream}', '*', 'key', i)"));
    }
    primary.wait_for_stat("ebb_events_dropped", 900);
    assert_eq!(primary.run("XRANGE ebb:queue:cancel:1:held - + COUNT 1")[0][1]["key"], "900");
    assert_eq!(primary.run("XLEN ebb:dead:cancel"), 1000);
    replica.assert_mirrors(&primary);
}

#[test]
fn when_another_type_has_the_streams_name_the_loss_is_counted_and_logged() {
    let server = recording().start();
    server.multi(["SET ebb:events mine", "SET k v PX 5", "EBB.SADDEX s PX 5 MEMBERS 2 a b"]);
    server.wait_for_stat("ebb_events_dropped", 3);
    assert_eq!(server.run("GET ebb:events"), "mine");
    assert!(server.log().contains("Dropped"));
    server.multi(["DEL ebb:events", "SET k v PX 5"]);
    server.wait_for_events(1);
}

#[test]
fn events_follow_an_entry_from_the_future() {
    let primary = recording().start();
    let replica = primary.replica();
    primary.run(format!("XADD ebb:events {FAR}-0 key earlier"));
    primary.run("EBB.SADDEX s PX 5 MEMBERS 2 a b");
    assert_eq!(subjects(&primary.wait_for_events(3)), ["earlier", "s/a", "s/b"]);
    replica.assert_mirrors(&primary);
}
