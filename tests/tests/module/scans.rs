//! A scan returns every member that is present throughout.

use crate::support::*;

#[track_caller]
fn assert_covers(seen: &[String], members: &[String]) {
    let missed: Vec<_> =
        members.iter().filter(|member| seen.binary_search(member).is_err()).collect();
    assert!(missed.is_empty(), "the scan missed {missed:?}");
}

#[test]
fn a_scan_of_a_still_collection_takes_small_steps_and_gives_each_member_once() {
    each_kind(|kind| {
        let server = Server::start();
        kind.fill(&server, "k", "EX 1000", 20_000);
        assert!(kind.scan(&server, "k", "0", 10).1.len() <= 1000);
        assert!(kind.scan_all(&server, "k", 100, || ()) == sorted(names("m", 20_000)));
    });
}

#[test]
fn a_scan_misses_nothing_while_the_collection_grows() {
    each_kind(|kind| {
        let server = Server::start();
        kind.fill(&server, "k", "", 1000);
        let extra = names("extra", 40_000);
        let mut batches = extra.chunks(2000);
        let seen = kind.scan_all(&server, "k", 20, || {
            server.pipeline(batches.next().map(|batch| kind.add("k", batch)));
        });
        assert_covers(&seen, &names("m", 1000));
    });
}

#[test]
fn a_scan_misses_nothing_while_the_collection_shrinks() {
    each_kind(|kind| {
        let server = Server::start();
        let extra = names("extra", 40_000);
        kind.fill(&server, "k", "", 300);
        server.run(kind.add("k", &extra));
        let mut batches = extra.chunks(1000).enumerate();
        let seen = kind.scan_all(&server, "k", 100, || {
            server.pipeline(batches.next().map(|(n, batch)| match n % 2 {
                0 => kind.remove("k", batch),
                _ => kind.ttl("PEXPIRE k 1", batch),
            }));
        });
        assert_covers(&seen, &names("m", 300));
    });
}

#[test]
fn a_scan_misses_nothing_while_deadlines_change() {
    each_kind(|kind| {
        let server = Server::start();
        let (mut rng, members) = (seeded(), names("m", 3000));
        server.run(kind.add("k", &members));
        let seen = kind.scan_all(&server, "k", 30, || {
            let some = members.sample(&mut rng, 300);
            server.run(kind.ttl("EXPIRE k 100000 JITTER 50", some));
        });
        assert_covers(&seen, &members);
    });
}

#[test]
fn a_scan_from_any_cursor_comes_to_an_end() {
    each_kind(|kind| {
        let server = Server::start();
        kind.fill(&server, "k", "", 2000);
        for start in [1, 12_345, 1 << 32, i64::MAX as u64, u64::MAX] {
            let mut cursor = start.to_string();
            let ended = (0..2000).any(|_| {
                cursor = kind.scan(&server, "k", &cursor, 100).0;
                cursor == "0"
            });
            assert!(ended, "from {start}");
        }
    });
}
