//! Members leave their collections by themselves.

use crate::support::*;

#[test]
fn members_leave_unread_and_the_last_takes_the_key_along() {
    each_kind(|kind| {
        let (server, _) = ahead(|deadline| {
            let server = recording().start();
            server.multi([kind.add_ex("k", "PX 20", ["a"]), kind.add_at("k", deadline, ["b"])]);
            server.wait_for_stat("ebb_expired_members", 1);
            assert_eq!(server.run(kind.list("k")), ["b"]);
            server
        });
        assert_eq!(subjects(&server.wait_for_events(2)), ["k/a", "k/b"]);
        assert_eq!(server.run("EXISTS k"), 0);
        assert_eq!(server.stat("ebb_scheduled_keys"), 0);
        assert_eq!(server.stat("ebb_expired_members"), 2);
    });
}

#[test]
fn members_leave_in_the_order_of_their_deadlines_and_never_early() {
    each_kind(|kind| {
        let server = recording().start();
        let mut rng = seeded();
        let members = names("m", 500);
        server.multi(
            members
                .iter()
                .map(|m| kind.add_ex("k", &format!("PX {}", rng.random_range(100..400)), [m])),
        );
        let events = server.wait_for_events(members.len());
        assert!(events.iter().all(|event| event.fired_at() >= event.deadline()));
        assert!(events.is_sorted_by_key(Event::deadline));
    });
}

#[test]
fn expiry_notifies_in_the_class_of_the_native_type() {
    each_kind(|kind| {
        let server = Server::start();
        let mut heard = Notifications::of_classes(&server, &format!("g{}", kind.letter()));
        server.run(kind.add_ex("k", "PX 20", ["a", "b"]));
        server.wait_for_stat("ebb_expired_members", 2);
        let (added, letter) = (kind.pick("hset", "sadd", "zadd"), kind.letter());
        let expected = [
            format!("{added} k"),
            format!("{letter}expire k"),
            format!("{letter}expired k"),
            "del k".into(),
        ];
        assert_eq!(heard.take(), expected);
    });
}

#[test]
fn a_ttl_can_be_shortened_or_extended() {
    each_kind(|kind| {
        let server = recording().start();
        server.multi([
            kind.add_at("k", FAR, ["shortened"]),
            kind.add_ex("k", "PX 200", ["extended"]),
            kind.ttl(&format!("PEXPIREAT k {FAR}"), ["extended"]),
        ]);
        server.run(kind.ttl("PEXPIRE k 10", ["shortened"]));
        outlast(200);
        assert_eq!(subjects(&all_events(&server)), ["k/shortened"]);
        assert_eq!(server.run(kind.deadlines("k", ["extended"])), [FAR]);
    });
}

#[test]
fn removing_overwriting_or_persisting_in_time_cancels_the_event() {
    each_kind(|kind| {
        let server = recording().start();
        server.multi([
            kind.add_ex("k", "PX 200", ["removed", "overwritten", "persisted", "left"]),
            kind.remove("k", ["removed"]),
            kind.add_ex("k", "", ["overwritten"]),
            kind.ttl("PERSIST k", ["persisted"]),
        ]);
        outlast(200);
        assert_eq!(subjects(&all_events(&server)), ["k/left"]);
        assert_eq!(server.run(kind.list("k")).sorted(), ["overwritten", "persisted"]);
        assert_eq!(server.stat("ebb_scheduled_keys"), 0);
    });
}

#[test]
fn a_deadline_in_the_past_is_an_expiry() {
    each_kind(|kind| {
        let server = held().start();
        server.run(kind.add("k", ["a", "b", "stays"]));
        assert_eq!(server.run(kind.ttl("EXPIRE k 0", ["a"])), [2]);
        assert_eq!(server.run(kind.ttl("PEXPIREAT k 1", ["b"])), [2]);
        server.run(kind.add_at("k", 1, ["c"]));
        let events = server.events();
        assert_eq!(subjects(&events), ["k/a", "k/b", "k/c"]);
        for event in events {
            assert_eq!(event.value(), kind.value_of(event.member().unwrap()).as_deref());
        }
        assert_eq!(server.run(kind.list("k")), ["stays"]);
    });
}

#[test]
fn plain_adds_keep_a_ttl_except_in_a_hash() {
    each_kind(|kind| {
        let server = Server::start();
        server.run(kind.add_at("k", FAR, ["plain", "kept", "bare"]));
        server.run(kind.add("k", ["plain"]));
        server.run(kind.add_ex("k", "KEEPTTL", ["kept", "new"]));
        server.run(kind.add_ex("k", "", ["bare"]));
        let deadlines = server.run(kind.deadlines("k", ["plain", "kept", "new", "bare"]));
        assert_eq!(deadlines, [kind.pick(-1, FAR, FAR), FAR, -1, -1]);
    });
}

#[test]
fn adding_with_a_ttl_counts_the_new_members() {
    each([Kind::Set, Kind::Zset], |kind| {
        let server = Server::start();
        assert_eq!(server.run(kind.add_ex("k", "EX 1000", ["a", "b", "a"])), 2);
        assert_eq!(server.run(kind.add_ex("k", "EXAT 4000000000", ["b", "c"])), 1);
        assert_eq!(server.run(kind.deadlines("k", ["b", "c"])), [FAR, FAR]);
    });
}

#[test]
fn an_incremented_member_keeps_its_ttl_and_its_event_has_the_last_score() {
    let server = recording().start();
    server.multi(["EBB.ZADDEX z PX 200 MEMBERS 1 10 a", "EBB.ZADD z 20 b", "EBB.ZINCRBY z 5 a"]);
    assert_eq!(server.wait_for_events(1)[0].value(), Some("15"));
    assert_eq!(server.run("EBB.ZRANK z b"), 0);
}

#[test]
fn jitter_only_shortens_and_gives_each_member_its_own_ttl() {
    const TTL: i64 = 10_000_000;
    each_kind(|kind| {
        let server = Server::start();
        let members = names("m", 2000);
        let mut commands = vec![
            kind.add_ex("k", &format!("PX {TTL} JITTER 40"), &members),
            kind.ttl(&format!("PEXPIRE k {TTL} JITTER 40"), &members),
            kind.ttl(&format!("EXPIRE k {} JITTER 40", TTL / 1000), &members),
        ];
        if kind == Kind::Hash {
            commands.push(
                cmd!["EBB.HGETEX", "k", "PX", TTL, "JITTER", 40, "FIELDS", members.len()]
                    .args(&members),
            );
        }
        for command in commands {
            server.run(kind.add_at("k", FAR, &members));
            let before = now_ms();
            server.run(&command);
            let allowed = before + TTL * 6 / 10..=now_ms() + TTL;
            let mut quarters = [0; 4];
            for deadline in server.run(kind.deadlines("k", &members)).items().iter().map(Reply::int)
            {
                assert!(
                    allowed.contains(&deadline),
                    "{command:?} gave {deadline}, outside {allowed:?}"
                );
                quarters[((deadline - allowed.start()) / (TTL / 10)).min(3) as usize] += 1;
            }
            assert!(
                quarters.iter().all(|n| (350..650).contains(n)),
                "{command:?} gave {quarters:?}"
            );
        }
    });
}

#[test]
fn a_hundred_thousand_members_may_share_a_deadline() {
    const COUNT: usize = 100_000;
    each_kind(|kind| {
        let server = recording().start();
        let members = names("m", COUNT);
        server.run(kind.add("k", ["stays"]));
        kind.fill(&server, "k", "", COUNT);
        server.run(kind.ttl("PEXPIRE k 50", &members));
        outlast(50);
        wait_until("all are gone", || {
            let member = members.choose(&mut rand::rng()).unwrap();
            assert!(!Kind::found(&server.run(kind.read("k", member))), "{member} was read late");
            server.stat("ebb_expired_members") == COUNT as i64
        });
        let events = server.wait_for_events(COUNT);
        let announced = sorted(events.iter().map(|event| event.member().unwrap()));
        assert!(announced == sorted(members), "not one event for each member");
        assert_eq!(server.run(kind.list("k")), ["stays"]);
    });
}

#[test]
fn refreshing_a_ttl_for_ever_takes_no_more_memory() {
    each_kind(|kind| {
        let server = Server::start();
        server.run(kind.add_ex("k", "EX 1000", ["a", "b"]));
        let usage = || server.run("MEMORY USAGE k").int() + server.stat("ebb_schedule_bytes");
        let before = usage();
        server.pipeline((0..5000).map(|n| kind.add_at("k", FAR + n * (n % 3 - 1), ["a"])));
        assert_eq!(server.stat("ebb_scheduled_keys"), 1);
        assert!(usage() <= before * 2, "from {before} to {} bytes", usage());
    });
}

#[test]
fn random_picks_and_pops_reach_every_member() {
    let server = Server::start();
    let members = sorted(names("m", 300));
    for (kind, pick) in [(Kind::Hash, "EBB.HRANDFIELD"), (Kind::Set, "EBB.SRANDMEMBER")] {
        let key = kind.name();
        server.run(kind.add(key, &members));
        let singly = server.pipeline((0..15_000).map(|_| cmd![pick, key]));
        for picks in [Reply::Array(singly), server.run(cmd![pick, key, -15_000])] {
            let mut picks = picks.sorted();
            assert_eq!(picks.len(), 15_000);
            picks.dedup();
            assert_eq!(picks, members);
        }
        for count in [10, 200, 299] {
            let mut picks = server.run(cmd![pick, key, count]).sorted();
            picks.dedup();
            assert_eq!(picks.len(), count);
        }
    }
    let popped = [100, 1, 500].map(|count| server.run(cmd!["EBB.SPOP", "set", count]).sorted());
    assert_eq!(sorted(popped.concat()), members);
}
