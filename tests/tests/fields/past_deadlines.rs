//! A field of the server's own hashes that is given a deadline which has passed fires at once.

use crate::support::*;

/// Each way to end the field `f` of `h` at once, with the value that its event has.
fn endings() -> Vec<(&'static str, &'static str)> {
    let mut endings = vec![
        ("HEXPIRE h 0 FIELDS 1 f", "old"),
        ("hpexpire h 0 LT FIELDS 3 absent f f", "old"),
        ("HEXPIREAT h 5 FIELDS 1 f", "old"),
        ("HPEXPIREAT h 5000 FIELDS 1 f", "old"),
    ];
    if Binary::chosen().at_least(8, 0) {
        endings.extend([
            ("HGETEX h PXAT 5000 FIELDS 1 f", "old"),
            ("HSETEX h EXAT 5 FIELDS 1 f PX", "PX"),
            ("HSETEX h FXX PX 0 FIELDS 2 f first f new", "new"),
        ]);
    }
    endings
}

fn in_script(line: &str) -> Cmd {
    cmd!["EVAL", "return redis.call(unpack(ARGV))", 0].args(line.split(' '))
}

#[test]
fn it_has_one_event_with_its_value_however_the_command_is_sent() {
    needs_field_ttls!();
    let primary = unaided(recording());
    let replica = primary.replica();
    primary.pipeline(["HSET h f in-another-database", "SELECT 3"]);
    for (ending, value) in endings() {
        for others in ["DEL h", "HSET h g 1"] {
            let ways: [&dyn Fn(); 4] = [
                &|| _ = primary.run(ending),
                &|| _ = primary.run(in_script(ending)),
                &|| _ = primary.multi([ending, ending]),
                &|| _ = primary.multi([in_script(ending)]),
            ];
            for (way, send) in ways.iter().enumerate() {
                primary.pipeline(["DEL ebb:events", others, "HSET h f old"]);
                let before = now_ms();
                send();
                let (events, case) = (primary.events(), format!("{others}; {ending}; way {way}"));
                let count = if way == 2 && ending.starts_with("HSETEX h EXAT") { 2 } else { 1 };
                assert_eq!(shown(&events), vec![format!("h/f={value}"); count], "{case}");
                let deadline = events[0].deadline();
                let is_relative = !ending.contains("AT ");
                assert!(if is_relative { deadline >= before } else { deadline == 5000 }, "{case}");
                assert!(events[0].get("nonce").is_some(), "{case}");
            }
        }
    }
    replica.assert_mirrors(&primary);
    wait_until_idle(&primary);
}

#[test]
fn a_transaction_announces_what_the_field_held_just_then_and_nothing_that_had_gone() {
    needs_field_ttls!();
    let server = unaided(recording());
    let end = "HPEXPIREAT h 5000 FIELDS 2 f g";
    for (commands, expected) in [
        (vec!["HSET h f new", end, "HSET h f again", end], vec!["f=again", "f=new", "g=2"]),
        (vec!["HINCRBY h f 10", "HDEL h g", end], vec!["f=11"]),
        (vec!["HPEXPIREAT h 5000 XX FIELDS 1 f", "HDEL h f"], vec![]),
        (vec!["DEL h", "HSET h g new", end], vec!["g=new"]),
        (vec!["SET h v", "DEL h", "HSET h g new", end], vec!["g=new"]),
        (vec!["FLUSHDB", "HSET h g new", end], vec!["g=new"]),
        (vec!["HSET other f moved", "RENAME other h", end], vec!["f=moved"]),
    ] {
        server.pipeline(["FLUSHALL", "HSET h f 1 g 2"]);
        server.multi(commands.clone());
        let expected: Vec<_> = expected.iter().map(|it| format!("h/{it}")).collect();
        assert_eq!(shown(&server.events()), expected, "{commands:?}");
    }
}

#[test]
fn a_deadline_that_passes_while_its_command_is_queued_or_paused_fires_too() {
    needs_field_ttls!();
    let server = unaided(recording());
    let (mut client, deadline) = (server.client(), now_ms() + 50);
    server.run("HSET h queued old paused old");
    client.pipeline(["MULTI".into(), cmd!["HPEXPIREAT", "h", deadline, "FIELDS", 1, "queued"]]);
    server.run("HSET h queued new");
    sleep_past(deadline);
    client.run("EXEC");
    assert_eq!(shown(&server.events()), ["h/queued=new"]);

    server.run("CLIENT PAUSE 100000 WRITE");
    let (mut writer, deadline) = (server.client(), now_ms() + 50);
    writer.send("HSET h paused new");
    server.wait_for_stat("blocked_clients", 1);
    client.send(cmd!["HPEXPIREAT", "h", deadline, "FIELDS", 1, "paused"]);
    server.wait_for_stat("blocked_clients", 2);
    sleep_past(deadline);
    server.run("CLIENT UNPAUSE");
    assert_eq!(shown(&server.wait_for_events(2)), ["h/paused=new", "h/queued=new"]);
}

#[test]
fn a_field_that_was_due_already_has_only_the_event_of_its_first_deadline() {
    needs_field_ttls!();
    let server = unaided(recording().set("ebb.active-expire", "no"));
    for others in ["DEL h", "HSET h g 1"] {
        server.pipeline(["FLUSHALL", others]);
        server.multi(["HSET h f v", "HPEXPIRE h 5 FIELDS 1 f"]);
        sleep_past(now_ms() + 5);
        server.pipeline(["HPEXPIREAT h 5000 FIELDS 1 f", "DEL h"]);
        let events = server.wait_for_events(1);
        assert_eq!(shown(&events), ["h/f=v"], "{others}");
        assert_ne!(events[0].deadline(), 5000, "{others}");
    }
}

#[test]
fn a_long_transaction_on_a_cluster_node_announces_every_field() {
    needs_field_ttls!();
    let cluster = Cluster::start(recording(), 1, 0);
    let write = |index: usize| field("h", &index.to_string(), &index.to_string(), 5000);
    cluster.nodes[0].multi((0..2000).flat_map(write));
    let events = cluster.wait_for_events(2000);
    assert!(events.iter().all(|event| event.member() == event.value()));
}

#[test]
fn it_fires_on_a_guarding_node_that_has_just_given_a_slot_away() {
    needs_field_ttls!();
    if !Binary::chosen().migrates_atomically() {
        skip!("{} has no atomic slot migration", Binary::chosen());
    }
    let cluster = Cluster::start(recording().set("ebb.guard", "cached:*"), 2, 0);
    let (owner, slot) = (cluster.owner_of("h"), ebbtide_core::slot::of(b"h") + 1);
    cluster.migrate_atomically(slot..=slot, 1 - owner);
    cluster.nodes[owner].pipeline(["HSET h f v", "HEXPIRE h 0 FIELDS 1 f"]);
    assert_eq!(shown(&cluster.wait_for_events(1)), ["h/f=v"]);
    assert_eq!(cluster.nodes[owner].stat("ebb_panics"), 0);
}
