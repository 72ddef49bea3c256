//! The source for servers without the module.

use ebbtide_tests::*;

use crate::support::*;

const KEYSPACE: &str = "source = 'keyspace'\n";

fn notifying() -> Options {
    Server::options().without_module().set("notify-keyspace-events", "Ex")
}

#[test]
fn notifications_drive_the_same_rules_with_retries_and_dead_letters() {
    let server = notifying().start();
    let handler = Handler::scripted(|request| match (&key_of(request)[..], request.number) {
        ("order:bad", _) => Response::status(400),
        (_, 0) => Response::status(500),
        _ => Response::ok(),
    });
    let sidecar =
        run(&format!("{}/2", server.url()), &(KEYSPACE.to_owned() + &hook(&handler, QUICK)));
    sidecar.logged("best effort");
    server.run("SET order:elsewhere v PX 1");
    server.run("SELECT 2");
    server.pipeline(["SET order:0 v PX 1", "SET other:0 v PX 1"]);
    wait_for_keys(&handler, &orders(0..1));
    let requests = handler.requests();
    assert_eq!(requests[0].body, requests[1].body);
    assert_eq!(requests[0].json()["omitted"], "unsupported");

    server.run("SET order:bad v PX 1");
    wait_until("it is a dead letter", || server.run("XLEN ebb:dead:hook") == 1);
    assert_eq!(server.run("EXISTS ebb:events"), 0);
}

#[test]
fn a_broken_subscription_is_a_reported_gap_and_is_made_again() {
    let (server, handler) = (notifying().start(), Handler::start());
    let sidecar = run(&server.url(), &(KEYSPACE.to_owned() + &hook(&handler, "")));
    server.run("CLIENT KILL TYPE pubsub");
    sidecar.logged("gap");
    wait_until("it subscribes again", || {
        server.run("PUBSUB NUMSUB __keyevent@0__:expired")[1] == 1
    });
    server.run("SET order:0 v PX 1");
    wait_for_keys(&handler, &orders(0..1));
}

#[test]
fn every_primary_of_a_cluster_is_heard() {
    let (cluster, handler) = (Cluster::start(notifying(), 3, 0), Handler::start());
    let _sidecar = run(&cluster.url(), &(KEYSPACE.to_owned() + &hook(&handler, "")));
    for key in orders(0..30) {
        cluster.run(format!("SET {key} v PX 1"));
    }
    wait_for_keys(&handler, &orders(0..30));
}

#[test]
fn missing_notification_flags_are_named() {
    let server = notifying().set("notify-keyspace-events", "Kx").start();
    let sidecar = run(&server.url(), &(KEYSPACE.to_owned() + &rule("audit", "log = {}")));
    let fix = sidecar.logged("can get no events")["fix"].to_string();
    assert!(fix.contains("notify-keyspace-events \\\"xKE"), "{fix}");
}

#[test]
fn rewarming_stops_at_its_cap_here_too() {
    let (server, origin) = (notifying().start(), Handler::start());
    let action = format!(
        "on = ['expired']\nrefresh = {{ url = {:?}, ttl = '20ms', max_rewarms = 2 }}",
        origin.url()
    );
    let sidecar = run(&server.url(), &(KEYSPACE.to_owned() + &rule("warm", &action)));
    server.run("SET order:0 v PX 1");
    sidecar.wait_for_outcome("warm", "skipped", 1);
    assert_eq!(origin.count(), 2);
}
