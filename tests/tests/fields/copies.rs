//! The values of ordinary keys, which Redis 7.0 copies ahead and later servers read as they go.

use crate::support::*;

fn copies_ahead() -> bool {
    !Binary::chosen().at_least(7, 2)
}

#[test]
fn a_write_shortly_before_the_deadline_is_in_the_event() {
    let cases = [
        ("SET k 1", "APPEND k 2", "12"),
        ("SET k 1", "INCR k", "2"),
        ("SET k 1", "INCRBYFLOAT k 0.5", "1.5"),
        ("SET k 1", "SET k new KEEPTTL", "new"),
        ("SET k abc", "SETRANGE k 1 x", "axc"),
        ("HSET k a 1", "HINCRBY k a 1", r#"{"a":"2"}"#),
        ("RPUSH k a b c", "LPOP k 2", r#"["c"]"#),
        ("SADD k 1 2", "SREM k 1", r#"["2"]"#),
        ("ZADD k 1 a 2 b 3 c", "ZPOPMIN k 2", r#"{"c":3}"#),
    ];
    let (server, _) = ahead(|deadline| {
        let server = recording().start();
        for (n, (create, change, _)) in cases.iter().enumerate() {
            let of_key = |command: &str| Cmd::from(command.replace(" k", &format!(" k{n}")));
            let expire = cmd!["PEXPIREAT", format!("k{n}"), deadline + 400];
            server.pipeline([of_key(create), expire, of_key(change)]);
        }
        server
    });
    let expected = cases.iter().enumerate().map(|(n, (.., value))| format!("k{n}={value}"));
    assert_eq!(shown(&server.wait_for_events(cases.len())), expected.collect::<Vec<_>>());
    assert_eq!(server.stat("ebb_copied_bytes"), 0);
}

#[test]
fn a_value_that_is_written_up_to_its_deadline_is_right_or_absent() {
    let server = recording().start();
    let mut client = server.client();
    // A write that comes too late makes a new key, and its answer shows that.
    for (create, write) in [("SET k x", "APPEND k x"), ("RPUSH k x", "RPUSH k x")] {
        for _ in 0..15 {
            client.multi(["DEL k ebb:events", create, "PEXPIRE k 8"]);
            let lengths = std::iter::repeat_with(|| client.run(write).int());
            let len = lengths.take_while(|len| *len > 1).last().unwrap_or(1);
            let event = client.wait_for_events(1).remove(0);
            let count = event.value().map(|value| value.matches('x').count() as i64);
            let may_be_absent = copies_ahead() && event.key_type() == "list" && len > 32;
            assert!(count == Some(len) || may_be_absent && count.is_none(), "{len}: {event:?}");
        }
    }
}

#[test]
fn a_key_that_falls_due_during_a_failover_or_while_a_log_is_down_has_its_value() {
    let ((mut primary, replica), deadline) = ahead(|deadline| {
        let mut primary = recording().aof().start();
        let replica = primary.replica();
        primary.run(cmd!["SET", "k", "v", "PXAT", deadline + 1100]);
        replica.catch_up_with(&primary);
        primary.kill();
        (primary, replica)
    });
    sleep_past(deadline + 1100);
    replica.promote();
    primary.start_again();
    for server in [&replica, &primary] {
        assert_eq!(shown(&server.wait_for_events(1)), ["k=v"]);
    }
}

#[test]
fn copies_stay_within_their_budget_and_leave_with_their_keys() {
    if !copies_ahead() {
        skip!("{} reads a key's value as it goes, and copies none", Binary::chosen());
    }
    let server = recording().set("ebb.copies-max-memory", 250).start();
    let writes = (0..5).map(|n| cmd!["SET", n, "x".repeat(100), "PX", 5]);
    let replies = server.multi(writes.chain(["INFO ebb".into()]));
    let info = Info::parse(replies[5].text());
    assert_eq!((info.int("ebb_copied_bytes"), info.int("ebb_copied_bytes_limit")), (200, 250));
    assert_eq!(server.wait_for_events(5).iter().filter_map(Event::value).count(), 2);

    for remove in ["DEL k", "PERSIST k", "SET k w", "EXPIRE k 100", "RENAME k ebb:k", "FLUSHDB"] {
        let replies = server.multi(["SET k v PX 900", remove, "INFO ebb"]);
        assert_eq!(Info::parse(replies[2].text()).int("ebb_copied_bytes"), 0, "{remove}");
    }
    server.pipeline(["CONFIG SET ebb.copies-max-memory 1gb", "CONFIG SET maxmemory 100000000"]);
    assert_eq!(server.stat("ebb_copied_bytes_limit"), 10_000_000);
}

#[test]
fn a_key_that_is_written_late_in_a_long_transaction_has_its_value() {
    let server = recording().start();
    server.multi(["SET first v EX 1000", "DEBUG SLEEP 1.1", "SET k v PX 1", "DEBUG SLEEP 0.01"]);
    assert_eq!(shown(&server.wait_for_events(1)), ["k=v"]);
}
