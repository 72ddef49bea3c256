//! Every command, from one seed address, with Sentinel and in a cluster.

use std::collections::HashSet;

use ebbtide_core::slot;
use ebbtide_tests::{Cluster, Handler, Response, Sentinel, cmd, repository, wait_until};

use crate::dead::webhook_rule;
use crate::doctor::{assert_complains, complaints, healthy};
use crate::tail::following;
use crate::*;

/// Orders enough to land on every primary.
const ORDERS: usize = 60;

/// Creates the manual's user, and gives the URL by which it logs in.
fn as_operator(server: &Server) -> String {
    let manual = fs::read_to_string(repository().join("docs/tools.md")).unwrap();
    let has_module = server.info("ebb").get("ebb_version").is_some();
    for line in manual.lines().filter(|line| line.starts_with("ACL SETUSER")) {
        let words = line.split(' ').filter(|word| has_module || !word.starts_with("+ebb."));
        server.run(cmd!["ACL"].args(words.skip(1)));
    }
    format!("redis://operator:PASSWORD@{}", server.address())
}

/// `run` sends a command to whichever server has its key.
fn exercise_every_command(url: &str, primaries: usize, run: impl Fn(String)) {
    assert_complains(url, &[]);
    let handler = Handler::scripted(|_| Response::status(422));
    let mut tail = following(url, &["--count", &ORDERS.to_string()]);
    (0..ORDERS).for_each(|n| run(format!("SET order:{n} v PX 1")));
    tail.wait().exits_with(0);

    let mut sidecar =
        ready_sidecar(&url.replace("operator:PASSWORD@", ""), &webhook_rule("cancel", &handler));
    let letters = || tool_on(url, "dead list --json").json_lines(0).len();
    wait_until("the rule has given up", || letters() == ORDERS);
    handler.script(|_| Response::ok());
    assert_eq!(tool_on(url, "dead replay cancel -m order:1? --json").json(0)["replayed"], 10);
    handler.wait_for_requests(ORDERS + 10);
    assert_eq!(tool_on(url, "dead purge cancel --all --json").json(0)["purged"], ORDERS - 10);
    sidecar.terminate();

    (0..ORDERS).for_each(|n| run(format!("SET order:{n} v EX 500")));
    let spread = tool_on(url, "spread -m order:* -j 10 --apply --json").json(0);
    assert_eq!(spread["with_ttl"], ORDERS);
    let top = tool_on(url, "top --json").json(0);
    assert_eq!(top["primaries"].as_object().unwrap().len(), primaries);
    let buckets = top["forecast"]["buckets"].as_array().unwrap();
    let due: u64 = buckets.iter().map(|b| b["keys"].as_u64().unwrap()).sum();
    assert_eq!(due, ORDERS as u64);

    let retired = tool_on(url, "retire cancel --apply --force --json").json(0);
    assert_eq!(retired["streams"].as_array().unwrap().len(), primaries);
    assert_eq!(tool_on(url, "top --json").json(0)["backlog"]["groups"], serde_json::json!({}));
}

#[test]
fn with_sentinel() {
    let primary = healthy().start();
    let replica = primary.replica();
    let sentinel = Sentinel::watch(&primary);
    let url = sentinel.server.url();
    exercise_every_command(&url, 1, |command| drop(primary.run(command)));

    let tail = following(&url, &[]);
    sentinel.fail_over();
    // Sentinel closed the connections that the replica had.
    replica.client().run("SET order:promoted v PX 1");
    tail.wait_for_output("order:promoted");
}

#[test]
fn in_a_cluster_with_the_least_permissions() {
    let cluster = Cluster::start(healthy(), 3, 1);
    let urls: Vec<_> = cluster.nodes.iter().map(as_operator).collect();
    let a_replica = &urls[4];
    exercise_every_command(a_replica, 3, |command| drop(cluster.run(command)));
}

#[test]
fn tail_follows_a_stream_to_a_new_shard_and_finds_the_one_that_replaces_it() {
    let mut cluster = Cluster::start(healthy(), 2, 0);
    let mut tail = following(&cluster.url(), &["--json", "--count", &(2 * ORDERS).to_string()]);
    (0..ORDERS).for_each(|n| drop(cluster.run(format!("SET order:a{n} v PX 1"))));
    cluster.wait_for_events(ORDERS);

    let stream = cluster.nodes[0].run("EBB.STREAMS")[0].text().to_owned();
    let shard = cluster.add_node();
    cluster.migrate(slot::of(stream.as_bytes()), shard);
    (0..ORDERS).for_each(|n| drop(cluster.run(format!("SET order:b{n} v PX 1"))));

    let lines = tail.wait().json_lines(0);
    let keys: HashSet<_> = lines.iter().map(|line| &line["key"]).collect();
    assert_eq!(keys.len(), 2 * ORDERS);
}

#[test]
fn doctor_probes_each_primary_of_a_stock_cluster() {
    let cluster = Cluster::start(Server::options().without_module(), 2, 0);
    let urls: Vec<_> = cluster.nodes.iter().map(as_operator).collect();
    let found = complaints(&tool_on(&urls[0], "doctor --json --wait 30s"));
    let probes = found.iter().filter(|line| line.contains("20 probe keys were removed"));
    let probes: String = probes.cloned().collect();
    for node in &cluster.nodes {
        assert_says(&probes, &node.address().to_string());
    }
}
