//! TTLs on the fields of the server's own hashes, on one server.

use std::time::Duration;

use crate::support::*;

#[test]
fn a_field_is_removed_as_the_server_would_and_its_event_has_its_value() {
    needs_field_ttls!();
    let ((server, mut heard), deadline) = ahead(|deadline| {
        let server = unaided(recording());
        server.pipeline(field("h", "a", "first", deadline));
        server.run("HSET h b second");
        let heard = Listener::of(&server);
        (server, heard)
    });
    let event = server.wait_for_events(1).remove(0);
    assert_eq!(event.names(), ["reason", "key", "type", "member", "deadline", "value"]);
    assert_eq!((event.reason(), event.key_type(), event.deadline()), ("expired", "hash", deadline));
    assert_eq!((shown(&[event]), server.run("HLEN h").int()), (vec!["h/a=first".into()], 1));
    assert_eq!(heard.next(), "hexpired");

    // The server's cycle must cope with a hash whose last TTL was taken from under it.
    server.pipeline(["DEBUG SET-ACTIVE-EXPIRE 1", "CONFIG SET hz 500", "SET ebb:cycle v PX 20"]);
    wait_until("the cycle has run", || server.run("DBSIZE") == 2);
    server.pipeline(["DEBUG SET-ACTIVE-EXPIRE 0", "HPEXPIRE h 5 FIELDS 1 b"]);
    assert_eq!([heard.next(), heard.next(), heard.next()], ["hexpire", "hexpired", "del"]);
    assert_eq!(shown(&server.wait_for_events(2)), ["h/a=first", "h/b=second"]);
    assert_eq!(server.stat("ebb_expired_members"), 2);
}

#[test]
fn a_field_that_is_stored_with_a_ttl_over_another_has_the_last_value() {
    if !Binary::chosen().at_least(8, 0) || !has_field_ttls() {
        skip!("{} has no HSETEX", Binary::chosen());
    }
    let server = unaided(recording());
    server.pipeline(["HSETEX h EX 900 FIELDS 2 a old b old", "HSETEX h PX 5 FIELDS 1 a new"]);
    server.multi(["HSETEX h PX 500 FIELDS 1 b newer", "HSETEX h PX 5 FIELDS 1 b newest"]);
    wait_until_idle(&server);
    assert_eq!(shown(&server.events()), ["h/a=new", "h/b=newest"]);
}

#[test]
fn a_watched_hash_is_on_time_without_events_and_any_other_is_left_alone() {
    needs_field_ttls!();
    let server = unaided(Server::options().set("ebb.watch", "w:*"));
    for key in ["other", "w:1"] {
        server
            .multi([cmd!["HSET", key, "a", 1, "b", 2], cmd!["HPEXPIRE", key, 5, "FIELDS", 1, "a"]]);
    }
    server.wait_for_stat("ebb_expired_members", 1);
    assert_eq!(server.pipeline(["HLEN w:1", "HLEN other", "EXISTS ebb:events"]), [1, 2, 0]);
}

#[test]
fn a_value_that_is_too_long_or_finds_no_room_is_left_out_and_the_event_says_why() {
    needs_field_ttls!();
    let server = recording().set("ebb.event-max-value", 8).set("ebb.copies-max-memory", 6).start();
    server.pipeline(["HSET h long 123456789 fits 12345", "HSET h2 late 12345"]);
    server.multi(["HPEXPIRE h 5 FIELDS 2 long fits", "HPEXPIRE h2 5 FIELDS 1 late"]);
    let events = server.wait_for_events(3);
    assert_eq!(shown(&events), ["h/fits=12345", "h/long=?", "h2/late=?"]);
    let why = |name| events.iter().find(|it| it.member() == Some(name)).unwrap().get("omitted");
    assert_eq!([why("long"), why("late")], [Some("size"), Some("unsupported")]);
}

#[test]
fn fields_follow_their_hash_to_wherever_it_goes() {
    needs_field_ttls!();
    let (server, _) = ahead(|deadline| {
        let server = unaided(Server::options().set("ebb.events", "h*"));
        for key in ["h1", "h2", "h3", "outside", "gone"] {
            server.pipeline(field(key, "f", key, deadline));
        }
        let payload = server.run("DUMP gone");
        server.run(cmd!["RESTORE", "h-restored", 0, payload]);
        server.pipeline(["RENAME h1 h-renamed", "RENAME h2 away", "COPY outside h-copied"]);
        server.pipeline(["MOVE h3 1", "SWAPDB 1 2"]);
        server
    });
    let expected = ["h-copied/f=outside", "h-renamed/f=h1", "h-restored/f=gone"];
    assert_eq!(shown(&server.wait_for_events(3)), expected);
    server.run("SELECT 2");
    assert_eq!(shown(&server.wait_for_events(1)), ["h3/f=h3"]);
    wait_until_idle(&server);
}

#[test]
fn a_converted_hash_has_one_event_for_each_field_whichever_type_it_ends_as() {
    needs_field_ttls!();
    let (server, _) = ahead(|deadline| {
        let server = unaided(recording());
        server.pipeline(field("own", "f", "1", deadline));
        server.run(cmd!["EBB.HSETEX", "native", "PXAT", deadline, "FIELDS", 1, "f", 2]);
        server.pipeline(["EBB.CONVERT own EBBTIDE", "EBB.CONVERT native NATIVE"]);
        server
    });
    server.wait_for_stat("ebb_expired_members", 2);
    wait_until_idle(&server);
    assert_eq!(shown(&server.events()), ["native/f=2", "own/f=1"]);
}

#[test]
fn a_transaction_that_began_before_any_pattern_was_set_is_followed_all_the_same() {
    needs_field_ttls!();
    let (server, _) = ahead(|deadline| {
        let server = unaided(Server::options());
        for (name, later) in [("near", 0), ("far", 1100), ("changed", 0)] {
            server.pipeline(field("h", name, "old", deadline + later));
        }
        let mut client = server.client();
        client.pipeline(["MULTI", "HDEL h near far"]);
        client.pipeline(field("h", "changed", "new", deadline));
        server.set("ebb.events", "h");
        server.run("HSET h lasting v");
        server.wait_for_stat("ebb_scheduled_fields", 3);
        client.run("EXEC");
        server
    });
    wait_until_idle(&server);
    assert_eq!(shown(&server.events()), ["h/changed=new"]);
}

#[test]
fn a_hash_that_goes_announces_the_fields_that_were_due_and_no_others() {
    needs_field_ttls!();
    let server = unaided(recording().set("ebb.active-expire", "no"));
    for remove in ["DEL h", "UNLINK h", "SET h v", "RENAME h ebb:away"] {
        server.run("FLUSHALL");
        server.repeat(
            300,
            "redis.call('HSET', 'h', i, i) redis.call('HPEXPIRE', 'h', 5, 'FIELDS', 1, i)",
        );
        server.pipeline(field("h", "live", "v", FAR));
        sleep_past(now_ms() + 5);
        server.run(remove);
        let events = server.wait_for_events(300);
        assert!(events.iter().all(|event| event.member() == event.value()), "{remove}");
        wait_until_idle(&server);
    }
}

#[test]
fn a_field_that_outlives_its_key_is_part_of_that_keys_event() {
    needs_field_ttls!();
    for options in [recording(), Server::options().set("ebb.watch", "*")] {
        let server = unaided(options);
        server.multi(field("h", "f", "v", FAR).into_iter().chain(["PEXPIRE h 5".into()]));
        server.wait_for_stat("ebb_expired_keys", 1);
        wait_until_idle(&server);
        assert!(shown(&server.events()).iter().all(|event| event == r#"h={"f":"v"}"#));
    }
}

#[test]
fn a_change_of_patterns_picks_up_fields_that_are_already_due_and_lets_go_again() {
    needs_field_ttls!();
    let server = unaided(Server::options());
    server.pipeline(field("h", "far", "v", FAR));
    server.multi(["HSET h due old", "HPEXPIRE h 5 FIELDS 1 due"]);
    sleep_past(now_ms() + 5);
    server.set("ebb.events", "h");
    assert_eq!(shown(&server.wait_for_events(1)), ["h/due=old"]);
    assert_eq!((server.stat("ebb_scheduled_fields"), server.run("HLEN h").int()), (1, 1));
    server.set("ebb.events", "");
    wait_until_idle(&server);
}

#[test]
fn writes_that_a_pause_holds_are_all_followed_and_nothing_is_removed_meanwhile() {
    needs_field_ttls!();
    let server = unaided(recording());
    server.run("HSET h a 1 b 2 c 3");
    server.multi(["HPEXPIRE h 5 FIELDS 1 c", "CLIENT PAUSE 100000 WRITE"]);
    let mut clients = [server.client(), server.client()];
    clients[0].send("HPEXPIRE h 5 FIELDS 1 a");
    clients[1].send("HPEXPIRE h 5 FIELDS 1 b");
    server.wait_for_stat("blocked_clients", 2);
    sleep_past(now_ms() + 20);
    assert_eq!(server.run("HLEN h"), 3);
    server.run("CLIENT UNPAUSE");
    assert_eq!(shown(&server.wait_for_events(3)), ["h/a=1", "h/b=2", "h/c=3"]);
}

#[test]
fn a_field_whose_time_to_be_copied_passed_in_a_stall_still_has_its_value() {
    needs_field_ttls!();
    let server = unaided(recording());
    server.multi(["HSET h f v", "HPEXPIRE h 1050 FIELDS 1 f", "DEBUG SLEEP 1.1"]);
    assert_eq!(shown(&server.wait_for_events(1)), ["h/f=v"]);
}

#[test]
fn a_large_hash_is_read_copied_and_removed_in_slices() {
    const FIELDS: usize = 40_000;
    needs_field_ttls!();
    let server = unaided(Server::options());
    if !server.reports_stalls() {
        skip!("this system does not report the main thread's CPU time");
    }
    let add = format!(
        "redis.call('HSET', 'h', i, i) redis.call('HPEXPIREAT', 'h', {FAR}, 'FIELDS', 1, i)"
    );
    server.repeat(FIELDS, &add);
    let reading = server.longest_stall(|| {
        server.set("ebb.events", "h");
        server.wait_for_stat("ebb_scheduled_fields", FIELDS as i64);
    });
    server.set("ebb.active-expire", "no");
    server.run(cmd!["HPEXPIRE", "h", 1001, "FIELDS", FIELDS].args(0..FIELDS));
    let removing = server.longest_stall(|| {
        server.set("ebb.active-expire", "yes");
        server.wait_for_stat("ebb_events_written", FIELDS as i64);
    });
    assert!(reading.max(removing) < Duration::from_millis(25), "{reading:?} and {removing:?}");
    assert_eq!(server.run("EXISTS h"), 0);
}

#[test]
fn a_field_that_falls_due_before_the_timer_has_seen_its_hash_has_its_event() {
    needs_field_ttls!();
    let cases =
        [1, 3000, 20_000].into_iter().flat_map(|others| [(others, "PING"), (others, "DEL copy")]);
    each(cases, |(others, last)| {
        let (server, deadline) = ahead(|deadline| {
            let server = Server::options().set("ebb.events", "copy").set("hz", 500).start();
            server.run(cmd!["HSET", "h"].args((0..others).flat_map(|n| [n, n])));
            server.pipeline(field("h", "due", "v", deadline));
            server
        });
        // Of a large hash, `COPY` itself reads only the fields that are due within a second.
        sleep_past(deadline - 900);
        // After the stall, a command or the server's own cycle has its turn before the module's timer does.
        let stall = (deadline - now_ms() + 20).max(0) as f64 / 1000.0;
        server.pipeline(["COPY h copy".to_owned(), format!("DEBUG SLEEP {stall}"), last.into()]);
        assert_eq!(shown(&server.wait_for_events(1)), ["copy/due=v"]);
    });
}

#[test]
fn the_servers_cycle_may_empty_a_hash_before_there_is_a_stream() {
    needs_field_ttls!();
    let server = recording().set("ebb.active-expire", "no").set("hz", 500).start();
    // One name in four shares its place in the server's table with the stream.
    for key in (0..40).map(|number| format!("h{number}")) {
        server.multi([format!("HSET {key} f v"), format!("HPEXPIRE {key} 1 FIELDS 1 f")]);
        assert_eq!(shown(&server.wait_for_events(1)), [format!("{key}/f=v")]);
        assert_eq!(server.pipeline(["DEL ebb:events", "DBSIZE"]), [1, 0]);
    }
}
