//! In a cluster, each primary writes events into a slot of its own.

use ebbtide_core::slot;

use crate::support::*;

/// The stream that a node writes to now.
pub fn stream_of(node: &Server) -> String {
    node.run("EBB.STREAMS")[0].text().to_owned()
}

/// A key written into the wrong slot shows up only here: it is saved twice, or cannot be found.
#[track_caller]
pub fn assert_every_node_reloads(cluster: &Cluster) {
    for node in cluster.running() {
        if node.is_primary() {
            for key in node.run("KEYS *").items() {
                let in_slot =
                    node.run(cmd!["CLUSTER", "GETKEYSINSLOT", slot::of(key.bytes()), 100_000]);
                assert!(in_slot.items().contains(key), "{key:?} is not in its slot");
            }
        }
        let size = node.run("DBSIZE");
        node.run("DEBUG RELOAD");
        assert_eq!(node.run("DBSIZE"), size);
    }
}

/// Gives `count` entries of all kinds a TTL, and names the events to expect.
pub fn scatter(cluster: &Cluster, prefix: &str, count: usize, ttl: &str) -> Vec<String> {
    let write = |(n, key): (usize, String)| match Kind::ALL.get(n % 5) {
        Some(kind) => {
            cluster.run(kind.add_ex(&key, ttl, ["a"]));
            format!("{key}/a")
        }
        None => {
            cluster.run(format!("{} {key} v {ttl}", ["SET", "EBB.SET"][n % 2]));
            key
        }
    };
    sorted(names(prefix, count).into_iter().enumerate().map(write))
}

#[test]
fn each_primary_writes_its_events_to_a_stream_in_a_slot_of_its_own() {
    let mut cluster = Cluster::start(recording(), 3, 1);
    let expected = scatter(&cluster, "k", 300, "PX 50");
    assert_eq!(subjects(&cluster.wait_for_events(300)), expected);
    for primary in 0..3 {
        let (node, replica) = (&cluster.nodes[primary], &cluster.nodes[3 + primary]);
        let stream = stream_of(node);
        assert_eq!(stream, slot::key_in("ebb:events", slot::of(stream.as_bytes())));
        assert_eq!(cluster.owner_of(&stream), primary);
        assert_eq!(node.run("KEYS *"), [stream]);
        assert_eq!(replica.run("EBB.STREAMS").items().len(), 0);
        replica.assert_mirrors(node);
        assert_eq!(node.stat("sync_full"), 1);
    }
    let empty = cluster.add_node();
    assert_eq!(cluster.nodes[empty].run("EBB.STREAMS").items().len(), 0);
    assert!(cluster.nodes[0].refused("EBB.SUNION {b}1 {f}2").starts_with("CROSSSLOT"));
    assert_every_node_reloads(&cluster);
}

#[test]
fn an_expiry_inside_any_command_reaches_the_stream_and_corrupts_nothing() {
    let mut cluster = Cluster::start(held().aof(), 1, 1);
    let primary = &cluster.nodes[0];
    primary.run("DEBUG SET-ACTIVE-EXPIRE 0");
    let plain = "SET KEY v PX 5";
    let members = "EBB.SADDEX KEY PX 5 MEMBERS 1 a";
    let cases = [
        (plain, "GET KEY"),
        (plain, "BLPOP KEY 0.02"),
        (plain, "XREAD BLOCK 20 STREAMS KEY $"),
        (plain, "BLMOVE KEY {KEY}2 LEFT LEFT 0.02"),
        (plain, "EVAL \"redis.call('GET', KEYS[1])\" 1 KEY"),
        (plain, "EBB.SADD KEY a"),
        (plain, "SCAN 0 COUNT 1000"),
        (members, "EBB.SCARD KEY"),
        (members, "DEL KEY"),
        (members, "SET KEY v"),
        (members, "EVAL_RO \"redis.call('EBB.SCARD', KEYS[1])\" 1 KEY"),
        ("EBB.SET KEY v PX 5", "EBB.FETCH KEY BLOCK 20"),
        ("EBB.SADD KEY a", "EBB.SEXPIRE KEY 0 MEMBERS 1 a"),
    ];
    for (n, (write, find)) in cases.iter().enumerate() {
        let key = format!("k{n}");
        primary.run(write.replace("KEY ", &format!("{key} ")));
        outlast(5);
        primary.run(find.replace("KEYS", "\0").replace("KEY", &key).replace('\0', "KEYS"));
        assert_eq!(cluster.wait_for_events(n + 1)[n].key(), key, "{find}");
    }
    assert_eq!(primary.run("KEYS ebb:*"), [stream_of(primary)]);
    cluster.nodes[1].assert_mirrors(primary);
    assert_every_node_reloads(&cluster);
    cluster.nodes[0].restart();
    cluster.settle();
    cluster.wait_for_events(cases.len());
}

#[test]
fn a_staged_event_is_moved_on_after_a_load_or_a_promotion() {
    let mut cluster = Cluster::start(held(), 1, 1);
    // The pause keeps the timer from moving what the transaction has staged.
    let stage = |node: &Server, key: &str| {
        node.run(Kind::Set.add_ex(key, "PX 5", ["a"]));
        outlast(5);
        node.multi([Kind::Set.count(key), "CLIENT PAUSE 600000 WRITE".into()]);
        assert_eq!(node.run("KEYS ebb:staged:*").items().len(), 1);
    };
    stage(&cluster.nodes[0], "loaded");
    cluster.nodes[0].run("SAVE");
    cluster.nodes[0].kill();
    cluster.nodes[0].start_again();
    cluster.settle();
    assert_eq!(subjects(&cluster.wait_for_events(1)), ["loaded/a"]);

    stage(&cluster.nodes[0], "promoted");
    cluster.nodes[1].catch_up_with(&cluster.nodes[0]);
    cluster.nodes[0].kill();
    cluster.take_over(1);
    assert_eq!(subjects(&cluster.wait_for_events(2)), ["loaded/a", "promoted/a"]);
    assert_eq!(cluster.nodes[1].run("KEYS ebb:staged:*").items().len(), 0);
    assert_every_node_reloads(&cluster);
}

#[test]
fn a_failover_in_mid_storm_loses_and_repeats_nothing() {
    let cluster = Cluster::start(recording(), 3, 1);
    let stream = stream_of(&cluster.nodes[0]);
    let mut expected = Vec::new();
    for ttl in [1, 20, 50, 100, 200, 400, 800] {
        expected.extend(scatter(&cluster, &format!("k{ttl}:"), 50, &format!("PX {ttl}")));
    }
    cluster.fail_over(3);
    assert_eq!(subjects(&cluster.wait_for_events(350)), sorted(expected));
    assert_eq!(stream_of(&cluster.nodes[3]), stream);
    cluster.nodes[0].assert_mirrors(&cluster.nodes[3]);
    assert_every_node_reloads(&cluster);
}

#[test]
fn what_fell_due_while_a_node_was_down_fires_when_it_is_back() {
    let mut cluster = Cluster::start(held().aof(), 2, 0);
    for node in &cluster.nodes {
        node.run("DEBUG SET-ACTIVE-EXPIRE 0");
    }
    let expected = scatter(&cluster, "k", 100, "PX 100");
    for node in &mut cluster.nodes {
        node.kill();
        node.reconfigure(|options| options.set("ebb.active-expire", "yes"));
    }
    outlast(100);
    cluster.nodes.iter_mut().for_each(Server::start_again);
    cluster.settle();
    assert_eq!(subjects(&cluster.wait_for_events(100)), expected);
    assert_every_node_reloads(&cluster);
}

#[test]
fn eviction_in_a_cluster_announces_each_key_and_corrupts_nothing() {
    let cluster = Cluster::start(recording().set("maxmemory-policy", "volatile-random"), 1, 0);
    let node = &cluster.nodes[0];
    node.set("maxmemory", node.stat("used_memory") + (4 << 20));
    for key in names("k", 1000) {
        node.run(cmd!["SET", key, "x".repeat(10_000), "EX", 1000]);
    }
    node.set("maxmemory", 0);
    let evicted = node.stat("evicted_keys") as usize;
    assert!(evicted > 100);
    assert!(cluster.wait_for_events(evicted).iter().all(|event| event.reason() == "evicted"));
    assert_every_node_reloads(&cluster);
}
