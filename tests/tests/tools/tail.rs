//! `ebbtide tail`.

use ebbtide_tests::{Signal, cmd, wait_until};

use crate::*;

pub fn following(url: &str, arguments: &[&str]) -> Process {
    let tail = Process::spawn(ebbtide().args(["tail", "--url", url]).args(arguments));
    tail.wait_for_output("Following events");
    tail
}

#[test]
fn it_prints_new_matching_events_and_consumes_nothing() {
    let server = recording_server();
    server.run("SET order:old v PX 1");
    server.wait_for_events(1);

    let mut tail = following(&server.url(), &["order:*", "--count=1", "--json"]);
    server.run("SET cart:1 v PX 1");
    server.wait_for_events(2);
    server.run("EBB.HSETEX order:new PX 1 FIELDS 1 sku 7");
    let line = tail.wait().json(0);
    assert_eq!([&line["key"], &line["member"], &line["value"]], ["order:new", "sku", "7"]);

    let events = server.wait_for_events(3);
    assert_eq!(line["fired_at"], events[2].fired_at());
    assert!(server.run("XINFO GROUPS ebb:events").items().is_empty());
}

#[test]
fn keys_and_values_stay_text() {
    let server = recording_server();
    server.run(cmd!["EBB.SET", HOSTILE_KEY, "\x07\u{9b}".repeat(500), "PX", 1]);
    let output = tool_on(&server.url(), "tail --from-start -n1").exits_with(0);
    assert_says(&output, HOSTILE_KEY_AS_TEXT);
    assert_says(&output, "… (1,500 bytes)");

    let line = tool_on(&server.url(), "tail --from-start -n1 --json").json(0);
    assert_eq!(line["value"], "\x07\u{9b}".repeat(500));
}

#[test]
fn it_carries_on_after_a_restart() {
    let mut server = recording_server();
    let tail = following(&server.url(), &[]);
    server.stop();
    tail.wait_for_output("will keep trying");
    server.start_again();
    server.run("SET after v PX 1");
    tail.wait_for_output("expired string after");
}

#[test]
fn it_counts_what_was_trimmed_before_it_could_look() {
    let server = recording_server();
    let mut tail = following(&server.url(), &[]);
    tail.signal(Signal::STOP);
    server.run("CLIENT KILL TYPE normal");
    server.pipeline((0..50).map(|n| format!("SET k{n} v PX 1")));
    server.wait_for_events(50);
    server.run("XTRIM ebb:events MAXLEN 10");
    tail.signal(Signal::CONT);
    tail.wait_for_output("missed 40 events");
    wait_until("the rest is printed", || tail.stdout().lines().count() == 10);
}

#[test]
fn it_says_when_nothing_can_come() {
    let stock = Server::options().without_module().start();
    assert_says(&tool_on(&stock.url(), "tail").exits_with(1), "module");
    let silent = Server::start();
    assert_says(&following(&silent.url(), &[]).stderr(), "ebb.events is empty");
}
