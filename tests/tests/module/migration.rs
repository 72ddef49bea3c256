//! Moving a slot makes no event and loses none.

use ebbtide_core::slot;

use crate::cluster::{assert_every_node_reloads, scatter, stream_of};
use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Migration {
    Classic,
    Atomic,
}

impl Migration {
    fn each(test: impl Fn(Self) + Sync) {
        each([Self::Classic, Self::Atomic], |migration| {
            if matches!(migration, Self::Atomic) && !Binary::chosen().migrates_atomically() {
                skip!("{} has no atomic slot migration", Binary::chosen());
            }
            test(migration);
        });
    }

    fn run(self, cluster: &Cluster, slot: u16, to: usize) {
        match self {
            Self::Classic => cluster.migrate(slot, to),
            Self::Atomic => cluster.migrate_atomically(slot..=slot, to),
        }
    }
}

/// A hash tag for keys that share a slot with the node's event stream.
fn tag_of_stream(node: &Server) -> String {
    stream_of(node).strip_prefix("ebb:events:").unwrap().to_owned()
}

#[test]
fn keys_that_move_before_they_are_due_expire_once_on_their_new_node() {
    Migration::each(|migration| {
        let cluster = Cluster::start(recording(), 3, 0);
        let (slot, from) = (slot::of(b"moved"), cluster.owner_of("moved"));
        let to = (from + 1) % 3;
        let (expected, _) = ahead(|deadline| {
            if cluster.owner(slot) == to {
                migration.run(&cluster, slot, from);
            }
            for node in &cluster.nodes {
                node.pipeline(["FLUSHALL", "DEBUG SET-ACTIVE-EXPIRE 0"]);
            }
            let ttl = format!("PXAT {deadline}");
            let expected =
                [scatter(&cluster, "k", 250, &ttl), scatter(&cluster, "{moved}", 50, &ttl)];
            migration.run(&cluster, slot, to);
            assert_eq!(cluster.events(), []);
            sorted(expected.concat())
        });
        assert_eq!(subjects(&cluster.wait_for_events(300)), expected);
        let arrived = cluster.nodes[to].client().stream(&stream_of(&cluster.nodes[to]));
        assert_eq!(arrived.iter().filter(|event| event.key().starts_with("{moved}")).count(), 50);
        assert_every_node_reloads(&cluster);
    });
}

#[test]
fn the_old_owner_forgets_the_deadlines_of_keys_that_have_moved() {
    Migration::each(|migration| {
        let cluster = Cluster::start(recording(), 2, 1);
        let (slot, from) = (slot::of(b"moved"), cluster.owner_of("moved"));
        scatter(&cluster, "{moved}", 50, "EX 1000");
        migration.run(&cluster, slot, 1 - from);
        for (node, scheduled) in [(from, 0), (from + 2, 0), (1 - from, 50), (3 - from, 50)] {
            cluster.nodes[node].wait_for_stat("ebb_scheduled_keys", scheduled);
        }
        assert_eq!(cluster.events(), []);
    });
}

#[test]
fn members_that_are_due_when_their_key_moves_fire_once() {
    Migration::each(|migration| {
        let cluster = Cluster::start(held(), 2, 0);
        for kind in Kind::ALL {
            cluster.run(kind.add_ex(&format!("{{moved}}{}", kind.name()), "PX 5", ["a"]));
        }
        outlast(5);
        migration.run(&cluster, slot::of(b"moved"), 1 - cluster.owner_of("moved"));
        for node in &cluster.nodes {
            node.set("ebb.active-expire", "yes");
        }
        for node in &cluster.nodes {
            node.wait_for_stat("ebb_scheduled_keys", 0);
        }
        assert_eq!(
            subjects(&cluster.wait_for_events(3)),
            ["{moved}hash/a", "{moved}set/a", "{moved}zset/a"]
        );
    });
}

#[test]
fn an_event_stream_moves_with_its_slot_and_the_old_node_starts_another() {
    Migration::each(|migration| {
        let cluster = Cluster::start(recording(), 2, 0);
        let before = scatter(&cluster, "before", 50, "PX 5");
        cluster.wait_for_events(50);
        let (moving, settled) = (stream_of(&cluster.nodes[0]), stream_of(&cluster.nodes[1]));
        cluster.run(cmd!["XGROUP", "CREATE", moving, "workers", 0]);
        migration.run(&cluster, slot::of(moving.as_bytes()), 1);
        let after = scatter(&cluster, "after", 50, "PX 5");
        assert_eq!(subjects(&cluster.wait_for_events(100)), sorted([before, after].concat()));
        assert_eq!(cluster.owner_of(&stream_of(&cluster.nodes[0])), 0);
        assert_eq!(cluster.nodes[1].run("EBB.STREAMS").sorted(), sorted([moving.clone(), settled]));
        assert_eq!(cluster.run(cmd!["XINFO", "GROUPS", moving])[0]["name"], "workers");
        assert_every_node_reloads(&cluster);
    });
}

#[test]
fn a_storm_during_the_move_of_the_streams_own_slot_loses_and_repeats_nothing() {
    Migration::each(|migration| {
        let cluster = Cluster::start(recording(), 2, 0);
        let tag = tag_of_stream(&cluster.nodes[0]);
        let mut expected = Vec::new();
        for key in [format!("{tag}set"), "{b}set".into()] {
            Kind::Set.fill(&cluster.nodes[0], &key, "PX 1000 JITTER 99", 3000);
            expected.extend(names(&format!("{key}/m"), 3000));
        }
        migration.run(&cluster, slot::of(tag.as_bytes()), 1);
        assert!(subjects(&cluster.wait_for_events(6000)) == sorted(expected));
        assert_every_node_reloads(&cluster);
    });
}

#[test]
fn no_stream_is_created_in_a_slot_that_is_half_moved() {
    let cluster = Cluster::start(recording(), 2, 0);
    let source = &cluster.nodes[0];
    let (stream, tag) = (stream_of(source), tag_of_stream(source));
    let slot = slot::of(stream.as_bytes());
    let mut expected = scatter(&cluster, "{b}before", 5, "PX 5");
    cluster.wait_for_events(5);
    source.run(format!("EBB.SADD {tag}left-behind a b"));

    cluster.begin_migration(slot, 1);
    source.run(cmd!["MIGRATE", "127.0.0.1", cluster.nodes[1].port(), stream, 0, 45_000]);
    expected.extend(scatter(&cluster, "{b}during", 5, "PX 5"));
    source.run(format!("EBB.SEXPIRE {tag}left-behind 0 MEMBERS 1 a"));
    // Keys that are new to a migrating slot are made on the node that imports it.
    expected.extend(scatter(&cluster, &format!("{tag}imported"), 5, "PX 5"));
    cluster.run(format!("EBB.SADDEX {tag}imported-due PXAT 1 MEMBERS 1 a"));
    expected.extend([format!("{tag}left-behind/a"), format!("{tag}imported-due/a")]);
    outlast(100);
    assert!(!source.run("KEYS *").sorted().contains(&stream));

    cluster.move_keys(slot, 1);
    cluster.finish_migration(slot, 1);
    assert_eq!(subjects(&cluster.wait_for_events(17)), sorted(expected));
    assert_every_node_reloads(&cluster);
}

#[test]
fn a_deadline_that_passes_while_its_key_is_in_transit_makes_one_event() {
    let cluster = Cluster::start(recording(), 2, 0);
    let (slot, from) = (slot::of(b"t"), cluster.owner_of("{t}"));
    let (source, target) = (&cluster.nodes[from], &cluster.nodes[1 - from]);
    source.pipeline(["SET {t}string v", "EBB.SET {t}cache v EX 1000", "EBB.SADD {t}set m"]);
    cluster.begin_migration(slot, 1 - from);
    let mut sleeper = target.client();
    sleeper.send("DEBUG SLEEP 1");
    let keys = ["{t}cache", "{t}set", "{t}string"];
    let migrate = cmd!["MIGRATE", "127.0.0.1", target.port(), "", 0, 45_000, "KEYS"].args(keys);
    source.pipeline(keys.map(|key| cmd!["PEXPIRE", key, 300]).into_iter().chain([migrate]));
    cluster.finish_migration(slot, 1 - from);
    let count = cmd!["CLUSTER", "COUNTKEYSINSLOT", slot];
    wait_until("the keys have expired", || target.run(count.clone()) == 0);
    assert_eq!(subjects(&cluster.wait_for_events(3)), keys);
}

#[test]
fn a_new_node_writes_events_from_its_first_slot_until_it_gives_it_back() {
    Migration::each(|migration| {
        let mut cluster = Cluster::start(recording(), 1, 0);
        let (new, slot) = (cluster.add_node(), slot::of(b"moved"));
        migration.run(&cluster, slot, new);
        let mut expected = scatter(&cluster, "{moved}first", 10, "PX 5");
        assert_eq!(subjects(&cluster.wait_for_events(10)), expected);
        expected.extend(scatter(&cluster, "{moved}second", 10, "PX 300"));
        migration.run(&cluster, slot, 0);
        assert_eq!(subjects(&cluster.wait_for_events(20)), expected);
        assert_eq!(cluster.nodes[new].run("EBB.STREAMS").items().len(), 0);
    });
}

#[test]
fn a_token_moves_with_its_entry() {
    Migration::each(|migration| {
        let cluster = Cluster::start(recording(), 2, 0);
        let token = cluster.run("EBB.FETCH moved LEASE 600000")[2].clone();
        migration.run(&cluster, slot::of(b"moved"), 1 - cluster.owner_of("moved"));
        assert_eq!(cluster.run("EBB.FETCH moved")[0], "busy");
        assert_eq!(cluster.run(cmd!["EBB.SET", "moved", "v", "EX", 1000, "TOKEN", token]), "OK");
    });
}
