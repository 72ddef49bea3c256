//! A member that is due is absent from every answer, whether or not it has been removed yet.

use crate::support::*;

/// Reads whose replies would give a due member away. `d0` is due and `live` is not.
fn reads(kind: Kind) -> Vec<Cmd> {
    let own: &[&str] = kind.pick(
        &[
            "HGET k d0",
            "HMGET k d0 live",
            "HGETALL k",
            "HKEYS k",
            "HVALS k",
            "HEXISTS k d0",
            "HLEN k",
            "HSTRLEN k d0",
            "HRANDFIELD k",
            "HRANDFIELD k 50",
            "HRANDFIELD k -50 WITHVALUES",
        ],
        &[
            "SISMEMBER k d0",
            "SMISMEMBER k d0 live",
            "SCARD k",
            "SMEMBERS k",
            "SRANDMEMBER k",
            "SRANDMEMBER k 50",
            "SRANDMEMBER k -50",
            "SINTER k other",
            "SINTER other k",
            "SUNION k k",
            "SDIFF k other",
            "SDIFF other k",
        ],
        &[
            "ZSCORE k d0",
            "ZMSCORE k d0 live",
            "ZCARD k",
            "ZCOUNT k -inf +inf",
            "ZRANK k live",
            "ZRANK k d0",
            "ZREVRANK k live",
            "ZREVRANK k d0 WITHSCORE",
            "ZRANGE k 0 0",
            "ZRANGE k -1 -1 WITHSCORES",
            "ZRANGE k 0 -1 REV",
            "ZRANGE k -inf +inf BYSCORE LIMIT 0 1",
            "ZRANGE k -inf +inf BYSCORE LIMIT 1 5",
            "ZRANGE k +inf -inf BYSCORE REV LIMIT 0 1",
            "ZRANGE k - + BYLEX",
        ],
    );
    let shared = ["TTL k", "PTTL k", "EXPIRETIME k", "PEXPIRETIME k"]
        .map(|read| kind.ttl(read, ["d0", "live"]));
    own.iter().map(|read| format!("EBB.{read}").into()).chain(shared).collect()
}

/// Members that sort before and after `live`, by name and by score.
fn doomed(count: usize) -> Vec<String> {
    [names("d", count / 2), names("zzzzz", count / 2)].concat()
}

#[test]
fn every_read_answers_as_if_due_members_had_never_been_there() {
    each_kind(|kind| {
        let primary = held().start();
        let replica = primary.replica();
        primary.run(kind.add("other", ["d0", "live"]));
        for (count, survivors) in [(2, &["live"][..]), (2, &[]), (300, &["live"]), (300, &[])] {
            // Each read is the first after the deadline, on a key of its own.
            let on_key = |n: usize, read: &Cmd| {
                let rename = |arg: &Vec<u8>| {
                    if arg == b"k" { format!("k{n}").into() } else { arg.clone() }
                };
                Cmd(read.0.iter().map(rename).collect())
            };
            let reads: Vec<_> =
                reads(kind).iter().enumerate().map(|(n, read)| on_key(n, read)).collect();
            let keys = names("k", reads.len());
            primary.run(cmd!["DEL"].args(&keys));
            if !survivors.is_empty() {
                primary.pipeline(keys.iter().map(|key| kind.add(key, survivors)));
            }
            let expected = primary.pipeline(&reads);
            primary.pipeline(keys.iter().map(|key| kind.add_ex(key, "PX 20", doomed(count))));
            outlast(20);
            replica.catch_up_with(&primary);
            for (role, node) in [("replica", &replica), ("primary", &primary)] {
                for (read, expected) in reads.iter().zip(&expected) {
                    assert_eq!(
                        node.run(read),
                        *expected,
                        "{read:?} on the {role}, with {count} due"
                    );
                }
            }
            replica.assert_mirrors(&primary);
        }
    });
}

#[test]
fn a_scan_skips_due_members() {
    each_kind(|kind| {
        let primary = held().start();
        let replica = primary.replica();
        let live = sorted(names("live", 500));
        primary.multi([kind.add("k", &live), kind.add_ex("k", "PX 20", doomed(2000))]);
        outlast(20);
        replica.catch_up_with(&primary);
        for node in [&replica, &primary] {
            assert_eq!(kind.scan_all(node, "k", 50, || ()), live);
        }
    });
}

#[test]
fn no_write_revives_a_due_member_and_each_leaves_one_event() {
    each_kind(|kind| {
        let primary = held().start();
        let replica = primary.replica();
        let own: &[&str] = kind.pick(
            &[
                "HSETNX k due 1",
                "HINCRBY k due 1",
                "HINCRBYFLOAT k due 1.5",
                "HGETDEL k FIELDS 1 due",
                "HGETEX k PERSIST FIELDS 1 due",
                "HGETEX k EXAT 4000000000 FIELDS 1 due",
                "HSETEX k FXX FIELDS 1 due 1",
                "HSETEX k FNX FIELDS 1 due 1",
            ],
            &["SPOP k", "SPOP k 2"],
            &[
                "ZINCRBY k 1 due",
                "ZADD k XX 1 due",
                "ZADD k NX 1 due",
                "ZADD k GT CH 1 due",
                "ZADD k INCR 1 due",
                "ZPOPMIN k",
                "ZPOPMAX k 2",
            ],
        );
        let shared = [
            kind.add("k", ["due"]),
            kind.add_ex("k", "KEEPTTL", ["due"]),
            kind.add_at("k", FAR, ["due"]),
            kind.remove("k", ["due"]),
            kind.ttl("EXPIRE k 1000", ["due"]),
            kind.ttl("EXPIRE k 0", ["due"]),
            kind.ttl("PERSIST k", ["due"]),
        ];
        for write in own.iter().map(|write| Cmd::from(format!("EBB.{write}"))).chain(shared) {
            let outcome = |with_due_member: bool| {
                primary.run("FLUSHALL");
                primary.run(kind.add("k", ["live"]));
                if with_due_member {
                    primary.run(kind.add_ex("k", "PX 2", ["due"]));
                    outlast(2);
                }
                let reply = primary.run(&write);
                replica.assert_mirrors(&primary);
                (
                    reply,
                    primary.pipeline([kind.read("k", "due"), kind.deadlines("k", ["due", "live"])]),
                )
            };
            assert_eq!(outcome(false), outcome(true), "{write:?}");
            let events = all_events(&primary);
            assert_eq!(subjects(&events), ["k/due"], "{write:?}");
            assert_eq!(events[0].value(), kind.value_of("due").as_deref(), "{write:?}");
            primary.set("ebb.active-expire", "no");
        }
    });
}

#[test]
fn persisting_a_due_and_a_live_member_saves_only_the_live_one() {
    each_kind(|kind| {
        let primary = held().start();
        let replica = primary.replica();
        primary.multi([kind.add_ex("k", "PX 10", ["due"]), kind.add_at("k", FAR, ["live"])]);
        outlast(10);
        assert_eq!(primary.run(kind.ttl("PERSIST k", ["due", "live"])), [-2, 1]);
        replica.assert_mirrors(&primary);
        for node in [&primary, &replica] {
            assert_eq!(node.run(kind.deadlines("k", ["due", "live"])), [-2, -1]);
        }
    });
}

#[test]
fn with_the_active_cycle_off_a_member_stays_until_a_read_removes_it() {
    each_kind(|kind| {
        let server = held().start();
        server.multi([kind.add_ex("k", "PX 10", ["due"]), kind.add("k", ["live"])]);
        outlast(100);
        assert_eq!((server.stat("ebb_expired_members"), server.stat("ebb_overdue_keys")), (0, 1));
        assert!(!Kind::found(&server.run(kind.read("k", "due"))));
        assert_eq!(subjects(&server.events()), ["k/due"]);
        assert_eq!(subjects(&all_events(&server)), ["k/due"]);
    });
}

#[test]
fn a_read_that_removes_the_last_member_deletes_the_key() {
    each_kind(|kind| {
        let server = held().start();
        server.run(kind.add_ex("k", "PX 10", ["due"]));
        outlast(10);
        assert_eq!(server.run(kind.count("k")), 0);
        assert_eq!(server.run("EXISTS k"), 0);
        assert_eq!(server.stat("ebb_scheduled_keys"), 0);
    });
}

#[test]
fn a_collection_whose_members_are_all_due_does_not_hand_its_ttl_to_the_next() {
    each_kind(|kind| {
        let server = held().start();
        server.multi([kind.add_ex("k", "PX 10", ["due"]), cmd!["PEXPIREAT", "k", FAR]]);
        outlast(10);
        server.run(kind.add("k", ["new"]));
        assert_eq!(server.run("PEXPIRETIME k"), -1);
    });
}

#[test]
fn the_shortest_ttl_does_not_pass_within_the_command_that_sets_it() {
    let server = held().start();
    // Reading this many scores takes the command well over a millisecond.
    server.run(Kind::Zset.add_ex("k", "PX 1", names("m", 50_000)));
    assert_eq!(server.stat("ebb_expired_members"), 0);
}
