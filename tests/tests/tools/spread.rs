//! `ebbtide spread`, on servers without the module.

use std::collections::HashSet;

use ebbtide_tests::{cmd, now_ms};

use crate::*;

const KEYS: usize = 3000;
const HOUR: i64 = 3_600_000;

/// A server with many keys that share a deadline, and that deadline.
fn avalanche() -> (Server, i64) {
    let (server, deadline) = (Server::options().without_module().start(), now_ms() + HOUR);
    server.pipeline((0..KEYS).map(|n| format!("SET price:{n} v PXAT {deadline}")));
    (server, deadline)
}

fn deadlines(server: &Server) -> Vec<i64> {
    let replies = server.pipeline((0..KEYS).map(|n| format!("PEXPIRETIME price:{n}")));
    replies.iter().map(|reply| reply.int()).collect()
}

#[test]
fn a_rehearsal_shows_the_effect_and_needs_no_right_to_write() {
    let (server, deadline) = avalanche();
    server.run("ACL SETUSER reader on >p ~* +@read +info");
    let url = format!("redis://reader:p@{}", server.address());
    let output = tool_on(&url, "spread --match price:* --jitter 10%").exits_with(0);
    for expected in ["3,000 with a TTL", "█", "Busiest second", "Add --apply"] {
        assert_says(&output, expected);
    }
    assert_eq!(deadlines(&server), [deadline; KEYS]);
}

#[test]
fn it_only_shortens_within_the_jitter_and_only_matching_ttls() {
    let (server, deadline) = avalanche();
    server.run("SET price:forever v");
    server.run(format!("SET other v PXAT {deadline}"));
    server.run(cmd!["SET", b"price:\xff\n", "v", "PXAT", i64::MAX - 1]);
    let report = tool_on(&server.url(), "spread -m price:* -j 10 --apply --json").json(0);

    let after = deadlines(&server);
    assert!(after.iter().all(|at| (deadline - HOUR / 10..=deadline).contains(at)));
    let seconds: HashSet<_> = after.iter().map(|at| at / 1000).collect();
    assert!(seconds.len() > 300, "only {} seconds are used", seconds.len());
    assert_eq!(server.run("PTTL price:forever"), -1);
    assert_eq!(server.run("PEXPIRETIME other"), deadline);
    let far = server.run(cmd!["PEXPIRETIME", b"price:\xff\n"]).int();
    assert!((i64::MAX / 100 * 89..i64::MAX - 1).contains(&far));

    assert_eq!([&report["matched"], &report["with_ttl"]], [KEYS + 2, KEYS + 1]);
    let peak = |when: &str| report[when]["keys"].as_u64().unwrap();
    assert!(peak("peak_after") * 10 < peak("peak_before"), "{report}");
}

#[test]
fn a_write_between_the_scan_and_the_change_is_not_undone() {
    let (server, deadline) = avalanche();
    // The scan is served, and the first script waits. The transaction was in the queue before it.
    server.run("CLIENT PAUSE 60000 WRITE");
    let mut application = server.client();
    let change = "for n = 0, ARGV[1] - 1, 3 do
        redis.call('PERSIST', 'price:' .. n)
        redis.call('PEXPIREAT', 'price:' .. n + 1, ARGV[2])
        redis.call('DEL', 'price:' .. n + 2)
    end";
    application.send(cmd!["EVAL", change, 0, KEYS, deadline + 9 * HOUR]);
    server.wait_for_stat("blocked_clients", 1);
    let arguments = ["spread", "-mprice:*", "-j10", "--apply", "--url", &server.url()];
    let mut spread = Process::spawn(ebbtide().args(arguments));
    server.wait_for_stat("blocked_clients", 2);
    server.run("CLIENT UNPAUSE");
    spread.wait().exits_with(0);

    for three in deadlines(&server).chunks(3) {
        assert_eq!([three[0], three[2]], [-1, -2]);
        assert!(three[1] >= deadline + 8 * HOUR);
    }
}

#[test]
fn a_jitter_out_of_range_is_refused() {
    for jitter in ["0", "101", "ten"] {
        let refusal = tool(&format!("spread -m k -j {jitter}")).exits_with(2);
        assert_says(&refusal, "from 1 to 100");
    }
}
