//! Restarts and failovers outside a cluster.

use ebbtide_tests::*;

use crate::support::*;

#[test]
fn an_event_from_before_a_restart_reaches_a_sidecar_that_starts_after_it() {
    let (mut server, handler) = (recording("order:*").aof().start(), Handler::start());
    server.run("SET order:0 unpaid PX 20");
    server.wait_for_events(1);
    server.restart();
    let _sidecar = run(&server.url(), &hook(&handler, ""));
    wait_until_drained(&server);
    wait_for_keys(&handler, &orders(0..1));
    assert_eq!(handler.count(), 1);
}

#[test]
fn the_sidecar_waits_for_its_server_and_reconnects_to_it() {
    let (mut server, handler) = (recording("order:*").aof().start(), Handler::start());
    server.stop();
    let sidecar = Sidecar::start(config(&server.url(), &hook(&handler, "")));
    for round in 0..2 {
        wait_until("it says why it is not ready", || {
            sidecar.get("/readyz").1.contains("cannot find a primary")
        });
        assert_eq!(sidecar.get("/healthz").0, 200);
        server.start_again();
        server.run(format!("SET order:{round} unpaid PX 20"));
        wait_for_keys(&handler, &orders(0..round + 1));
        wait_until("it is ready", || sidecar.get("/readyz").0 == 200);
        server.kill();
    }
    assert!(!sidecar.stderr().contains("gap"));
}

#[test]
fn nothing_is_lost_while_connections_keep_breaking() {
    let (server, handler) = (plain_server(), Handler::start());
    let _sidecar = run(&server.url(), &hook(&handler, QUICK));
    for round in 0..10 {
        let events = (round * 50..round * 50 + 50).map(|n| expiry(format!("order:{n}"), ""));
        server.pipeline(events.chain(["CLIENT KILL TYPE normal".into()]));
        wait_until("the sidecar is back", || server.stat("connected_clients") > 1);
    }
    wait_for_keys(&handler, &orders(0..500));
    wait_until_drained(&server);
}

/// Leaves a key on the replica that is not yet due, and kills the primary.
fn replicate_and_kill(primary: &mut Server, replica: &Server) {
    primary.run("SET order:0 unpaid EX 3600");
    replica.catch_up_with(primary);
    primary.kill();
}

#[test]
fn a_replica_promoted_by_hand_is_followed() {
    let (mut primary, handler) = (recording("order:*").start(), Handler::start());
    let replica = primary.replica();
    let _sidecar = run(&primary.url(), &hook(&handler, ""));
    replicate_and_kill(&mut primary, &replica);
    replica.promote();
    replica.run("PEXPIRE order:0 20");
    wait_for_keys(&handler, &orders(0..1));
    wait_until_drained(&replica);
    assert_eq!(handler.count(), 1);
}

#[test]
fn a_url_that_names_a_replica_leads_to_its_primary_also_after_they_swap() {
    let (primary, handler) = (plain_server(), Handler::start());
    let replica = primary.replica();
    let _sidecar = run(&replica.url(), &hook(&handler, ""));
    expire_orders(&primary, 0..5);
    wait_for_keys(&handler, &orders(0..5));
    primary.run("FAILOVER");
    wait_until("they have swapped", || replica.is_primary());
    expire_orders(&replica, 5..10);
    wait_for_keys(&handler, &orders(0..10));
}

#[test]
fn sentinel_is_followed_when_the_primary_dies() {
    let (mut primary, handler) = (recording("order:*").start(), Handler::start());
    let replica = primary.replica();
    let (sentinel, absent) = (Sentinel::watch(&primary), Port::reserve());
    let url = format!(
        "redis+sentinel://{},{}/{}",
        absent.address(),
        sentinel.server.address(),
        Sentinel::SERVICE
    );
    let _sidecar = run(&url, &hook(&handler, ""));
    primary.run("SET order:1 unpaid PX 3000");
    replicate_and_kill(&mut primary, &replica);
    sentinel.wait_for_primary(&replica);
    replica.client().run("PEXPIRE order:0 20");
    wait_for_keys(&handler, &orders(0..2));
}

#[test]
fn a_plain_url_of_a_sentinel_follows_a_failover_with_retries_pending() {
    let (primary, handler) = (plain_server(), Handler::scripted(|_| Response::status(500)));
    let replica = primary.replica();
    let sentinel = Sentinel::watch(&primary);
    let _sidecar = run(&sentinel.server.url(), &hook(&handler, QUICK));
    expire_orders(&primary, 0..5);
    handler.wait_for_requests(5);
    replica.catch_up_with(&primary);
    sentinel.fail_over();
    handler.script(|_| Response::ok());
    // Sentinel has closed the connections that the replica had.
    let mut client = replica.client();
    client.pipeline(orders(5..10).iter().map(|key| expiry(key, "")));
    wait_for_keys(&handler, &orders(0..10));
    wait_until("the stream is drained", || client.run("XLEN ebb:events") == 0);
}
