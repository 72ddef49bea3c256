//! The fields of the server's own hashes through restarts, failovers and clusters.

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Store {
    Snapshot,
    ForkedSnapshot,
    Log,
    RewrittenLog,
}

/// A packed hash, a large one, and one that has no other field, each with a field due at `deadline`.
fn fill(mut run: impl FnMut(Cmd), deadline: i64) {
    run(cmd!["HSET", "large"].args((0..600).flat_map(|n| [n, n])));
    for key in ["packed", "large", "single"] {
        field(key, "due", key, deadline).into_iter().for_each(&mut run);
    }
    field("packed", "far", "v", FAR).into_iter().for_each(&mut run);
}

const EVENTS: [&str; 3] = ["large/due=large", "packed/due=packed", "single/due=single"];

#[test]
fn a_field_that_falls_due_while_the_server_is_down_has_its_event_and_its_value() {
    needs_field_ttls!();
    each([Store::Snapshot, Store::ForkedSnapshot, Store::Log, Store::RewrittenLog], |store| {
        let is_log = matches!(store, Store::Log | Store::RewrittenLog);
        let (mut server, deadline) = ahead(|deadline| {
            let mut server = if is_log { recording().aof() } else { recording() }.start();
            fill(|command| _ = server.run(command), deadline);
            server.pipeline(field("cancelled", "f", "v", deadline));
            server.run("HSET cancelled f lasting");
            match store {
                Store::Snapshot => _ = server.run("SAVE"),
                Store::ForkedSnapshot => server.save_in_background(),
                Store::Log => {}
                Store::RewrittenLog => server.rewrite_aof(),
            }
            server.kill();
            server
        });
        sleep_past(deadline);
        server.start_again();
        let events = server.wait_for_events(3);
        assert_eq!(shown(&events), EVENTS);
        assert!(events.iter().all(|event| event.deadline() == deadline), "{events:?}");
        server.wait_for_stat("ebb_scheduled_fields", 1);
        assert_eq!(server.pipeline(["HLEN packed", "HLEN large", "EXISTS single"]), [1, 600, 0]);

        server.save_and_stop();
        server.start_again();
        server.wait_for_stat("ebb_scheduled_fields", 1);
        assert_eq!((server.events(), server.stat("ebb_events_dropped")), (events, 0));
    });
}

#[test]
fn a_snapshot_keeps_the_events_that_removed_fields_are_still_owed() {
    needs_field_ttls!();
    const FIELDS: usize = 1000;
    each(["DEL h", "DEBUG SET-ACTIVE-EXPIRE 1"], |removal| {
        let (mut server, deadline) = ahead(|deadline| {
            let server = unaided(recording().set("hz", 100));
            server.set("ebb.active-expire", "no");
            let write = |n: usize| field("h", &n.to_string(), &n.to_string(), deadline);
            server.pipeline((0..FIELDS).flat_map(write).chain([cmd!["HSET", "h", "lasting", "v"]]));
            server
        });
        sleep_past(deadline);
        server.pipeline([removal, "SAVE"]);
        if removal != "DEL h" {
            wait_until("the server has removed them", || server.run("HLEN h") == 1);
            server.run("SAVE");
        }
        server.kill();
        server.start_again();
        assert!(server.wait_for_events(FIELDS).iter().all(|it| it.member() == it.value()));
    });
}

#[test]
fn a_replica_that_synced_in_full_announces_what_fell_due_before_it_was_promoted() {
    needs_field_ttls!();
    let (replica, deadline) = ahead(|deadline| {
        let (mut primary, replica) = (recording().start(), recording().start());
        fill(|command| _ = primary.run(command), deadline);
        replica.follow(&primary);
        let has_read_all = || replica.stat("ebb_scheduled_fields") == 4;
        wait_until("the replica has read the hashes", || has_read_all() || now_ms() > deadline);
        primary.kill();
        replica
    });
    sleep_past(deadline + 20);
    assert_eq!(replica.events(), []);
    replica.promote();
    assert_eq!(shown(&replica.wait_for_events(3)), EVENTS);
}

#[test]
fn a_replica_that_gets_a_long_transaction_after_its_deadlines_announces_it_when_promoted() {
    needs_field_ttls!();
    const FIELDS: usize = 5000;
    let ((mut primary, mut replica), deadline) = ahead(|deadline| {
        let primary = recording().start();
        let mut replica = primary.replica();
        replica.signal(Signal::STOP);
        let write = |index: usize| field("h", &index.to_string(), &index.to_string(), deadline);
        primary.multi((0..FIELDS).flat_map(write));
        primary.run("CLIENT PAUSE 100000 WRITE");
        (primary, replica)
    });
    sleep_past(deadline);
    replica.signal(Signal::CONT);
    replica.catch_up_with(&primary);
    primary.kill();
    replica.promote();
    let events = replica.wait_for_events(FIELDS);
    assert!(events.iter().all(|it| it.member() == it.value() && it.deadline() == deadline));
}

#[test]
fn a_cluster_announces_fields_through_a_migration_a_failover_and_a_restart() {
    needs_field_ttls!();
    let mut cluster = Cluster::start(recording(), 2, 1);
    let soon = |cluster: &Cluster, key: &str| {
        cluster.run(cmd!["HPEXPIRE", key, 5, "FIELDS", 1, "due"]);
    };
    fill(|command| _ = cluster.run(command), FAR);
    let slot = ebbtide_core::slot::of(b"packed");
    cluster.migrate(slot, 1 - cluster.owner(slot));
    soon(&cluster, "packed");
    cluster.wait_for_events(1);

    // The replica has to know of a deadline that was set while it was one.
    let primary = cluster.owner_of("large");
    let stop_expiry = ["DEBUG SET-ACTIVE-EXPIRE 0", "CONFIG SET ebb.active-expire no"];
    cluster.nodes[primary].pipeline(stop_expiry);
    cluster.nodes[primary + 2].set("hz", 500);
    soon(&cluster, "large");
    cluster.fail_over(primary + 2);
    cluster.wait_for_events(2);

    let primary = cluster.owner_of("single");
    cluster.nodes[primary].pipeline(stop_expiry);
    soon(&cluster, "single");
    cluster.nodes[primary].save_and_stop();
    cluster.nodes[primary].start_again();
    cluster.settle();
    assert_eq!(shown(&cluster.wait_for_events(3)), EVENTS);
}

#[test]
fn a_cluster_replica_follows_the_deadlines_that_it_is_sent() {
    needs_field_ttls!();
    if !Binary::chosen().is_valkey() && !Binary::chosen().at_least(8, 0) {
        skip!("a cluster replica of {} may not read them", Binary::chosen());
    }
    let cluster = Cluster::start(recording(), 1, 1);
    fill(|command| _ = cluster.run(command), FAR);
    cluster.nodes[1].wait_for_stat("ebb_scheduled_fields", 4);
}

#[test]
fn a_cluster_node_that_restarts_from_its_log_announces_the_fields_that_fell_due_meanwhile() {
    needs_field_ttls!();
    let mut cluster = Cluster::start(recording().aof(), 1, 0);
    let node = &mut cluster.nodes[0];
    let ((), deadline) = ahead(|deadline| {
        node.run("FLUSHALL");
        // More fields than the module would dump on a server that is busy with clients.
        node.run(cmd!["HSET", "large"].args((600..5000).flat_map(|n| [n, n])));
        fill(|command| _ = node.run(command), deadline);
    });
    node.kill();
    sleep_past(deadline);
    node.start_again();
    cluster.settle();
    assert_eq!(shown(&cluster.wait_for_events(3)), EVENTS);

    // The server's own cycle was held off meanwhile, and only it removes an unwatched key.
    let node = &cluster.nodes[0];
    node.set("ebb.events", "none");
    node.run("SET unwatched v PX 1");
    node.wait_for_stat("expired_keys", 1);
}

#[test]
fn a_field_that_falls_due_while_its_slot_is_half_imported_is_announced() {
    needs_field_ttls!();
    let cluster = Cluster::start(recording().set("hz", 100), 2, 0);
    let slot = ebbtide_core::slot::of(b"packed");
    let to = 1 - cluster.owner(slot);
    let deadline = now_ms() + 1_000;
    field("packed", "due", "packed", deadline).into_iter().for_each(|it| _ = cluster.run(it));
    cluster.begin_migration(slot, to);
    cluster.move_keys(slot, to);
    sleep_past(deadline + 200);
    cluster.finish_migration(slot, to);
    assert_eq!(shown(&cluster.wait_for_events(1)), ["packed/due=packed"]);
}

#[test]
fn fields_that_a_cluster_nodes_own_cycle_removes_are_announced() {
    needs_field_ttls!();
    let cluster = Cluster::start(recording().set("ebb.active-expire", "no").set("hz", 100), 1, 0);
    fill(|command| _ = cluster.run(command), FAR);
    for key in ["packed", "large", "single"] {
        cluster.run(cmd!["HPEXPIRE", key, 5, "FIELDS", 1, "due"]);
    }
    assert_eq!(shown(&cluster.wait_for_events(3)), EVENTS);
}
