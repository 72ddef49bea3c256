//! A failover that falls between a removal and its event, for keys and for fields.

use std::collections::BTreeSet;

use crate::support::*;

/// A primary that removes nothing by itself, and a replica that has all that `fill` wrote.
fn linked(fill: impl FnOnce(&Server)) -> (Server, Server, Link) {
    let (primary, replica) = (unaided(recording().set("hz", 100)), recording().start());
    primary.set("ebb.active-expire", "no");
    let link = Link::between(&primary, &replica);
    fill(&primary);
    replica.catch_up_with(&primary);
    link.hold();
    (primary, replica, link)
}

/// Promotes a replica, and gives its events once a key that expires after them has had its own.
fn events_after_promotion(replica: &Server, count: usize) -> BTreeSet<String> {
    replica.promote();
    let distinct = || shown(&replica.events()).into_iter().collect::<BTreeSet<_>>();
    wait_until("the replica has the events", || distinct().len() >= count);
    replica.run("SET last v PX 20");
    wait_until("the last key has its event", || distinct().contains("last=v"));
    distinct().into_iter().filter(|event| event != "last=v").collect()
}

const SERVERS_CYCLE: &str = "DEBUG SET-ACTIVE-EXPIRE 1";

#[test]
fn a_key_has_its_event_whatever_removed_it() {
    let writes = [("SET k v", "k=v"), ("EBB.HSET k f v", r#"k={"f":"v"}"#)];
    let removals = ["GET k", "SCAN 0 COUNT 100", "RANDOMKEY", SERVERS_CYCLE];
    for (write, event) in writes {
        each(removals, |removal| {
            let ((primary, replica, link), deadline) = ahead(|deadline| {
                linked(|primary| _ = primary.pipeline([write, &format!("PEXPIREAT k {deadline}")]))
            });
            sleep_past(deadline);
            primary.run(removal);
            link.cut_before("XADD", &replica);
            assert_eq!(events_after_promotion(&replica, 1), [event.to_owned()].into());
            assert_eq!(replica.events()[0].deadline(), deadline);
        });
    }
}

#[test]
fn a_key_that_is_evicted_or_given_a_past_deadline_stays_unless_its_event_arrives() {
    let evict = "CONFIG SET maxmemory-policy volatile-random maxmemory 100000";
    each([evict, "EXPIRE k 0"], |removal| {
        let (primary, replica, link) = linked(|primary| _ = primary.run("SET k v EX 1000"));
        primary.run(removal);
        link.cut_before("XADD", &replica);
        assert_eq!(replica.run("GET k"), "v");
    });
}

#[test]
fn the_due_members_of_a_large_collection_that_is_deleted_have_their_events() {
    const MEMBERS: usize = 3000;
    let ((primary, replica, link), deadline) = ahead(|deadline| {
        let add = cmd!["EBB.SADDEX", "s", "PXAT", deadline, "MEMBERS", MEMBERS].args(0..MEMBERS);
        linked(|primary| _ = primary.pipeline([add, cmd!["EBB.SADD", "s", "lasting"]]))
    });
    sleep_past(deadline);
    primary.run("DEL s");
    link.cut_before("EBB.HOLD", &replica);
    assert_eq!(events_after_promotion(&replica, MEMBERS).len(), MEMBERS);
}

#[test]
fn fields_have_their_events_whatever_removed_them() {
    needs_field_ttls!();
    let cases = [1, 1000].into_iter().flat_map(|count| {
        [(count, SERVERS_CYCLE, true), (count, SERVERS_CYCLE, false), (count, "DEL h", true)]
    });
    each(cases, |(count, removal, has_lasting_field)| {
        let ((primary, replica, link), deadline) = ahead(|deadline| {
            linked(|primary| {
                let write = |n: usize| field("h", &n.to_string(), &n.to_string(), deadline);
                primary.pipeline((0..count).flat_map(write));
                primary.pipeline(has_lasting_field.then_some("HSET h lasting v"));
            })
        });
        sleep_past(deadline);
        primary.run(removal);
        // The first events share the removal's transaction where they can, so the last is cut off.
        wait_until("the primary has removed them", || primary.run("HLEN h").int() <= 1);
        primary.set("ebb.active-expire", "yes");
        let last = primary.wait_for_events(count).pop().unwrap();
        link.cut_before(&format!("\r\n{}\r\n", last.id), &replica);
        let expected = (0..count).map(|n| format!("h/{n}={n}")).collect();
        assert_eq!(events_after_promotion(&replica, count), expected);
    });
}

#[test]
fn what_was_cancelled_in_time_makes_no_event_on_a_replica_that_hears_of_it_late() {
    let mut cases = vec![
        ("SET k v PXAT {}", "DEL k"),
        ("SET k v PXAT {}", "GETDEL k"),
        ("EBB.SET k v PXAT {}", "UNLINK k"),
        ("EBB.SADDEX k PXAT {} MEMBERS 1 m", "DEL k"),
    ];
    if has_field_ttls() {
        let write = "HPEXPIREAT h {} FIELDS 2 a b";
        let cancellations = ["HDEL h a b", "HDEL h a b c", "DEL h", "HPERSIST h FIELDS 2 a b"];
        cases.extend(cancellations.map(|cancellation| (write, cancellation)));
    }
    each(cases, |(write, cancellation)| {
        let ((primary, replica, link), deadline) = ahead(|deadline| {
            let write = write.replace("{}", &deadline.to_string());
            let linked = linked(|primary| _ = primary.pipeline(["HSET h a 1 b 2 c 3", &write]));
            linked.0.pipeline([cancellation, "SET cut-here v"]);
            linked
        });
        sleep_past(deadline);
        link.cut_before("cut-here", &replica);
        assert_eq!(events_after_promotion(&replica, 0), [].into());
        assert_eq!(replica.run("HLEN h"), primary.run("HLEN h"));
    });
}

#[test]
fn a_replica_that_got_an_event_does_not_repeat_it() {
    each(
        ["GET k", "SCAN 0 COUNT 100", SERVERS_CYCLE, "CONFIG SET ebb.active-expire yes"],
        |removal| {
            let (primary, replica, link) = linked(|primary| {
                primary.run("SET k v PX 1");
                primary.pipeline(
                    field("h", "f", "v", now_ms() + 100).iter().filter(|_| has_field_ttls()),
                );
            });
            sleep_past(now_ms() + 100);
            primary.pipeline([removal, SERVERS_CYCLE]);
            let events = primary.wait_for_events(1 + usize::from(has_field_ttls()));
            primary.pipeline(["CONFIG SET ebb.active-expire yes", "SET next v PX 1"]);
            primary.wait_for_events(events.len() + 1);
            primary.run("PING");
            primary.run("SET cut-here v");
            link.cut_before("cut-here", &replica);
            events_after_promotion(&replica, events.len() + 1);
            assert_eq!(replica.events().len(), events.len() + 2);
        },
    );
}

#[test]
fn a_field_that_was_made_permanent_stays_when_the_log_is_replayed_after_its_deadline() {
    needs_field_ttls!();
    let (mut server, deadline) = ahead(|deadline| {
        let mut server = recording().aof().start();
        server.pipeline(field("h", "f", "v", deadline));
        assert_eq!(server.run("HPERSIST h FIELDS 1 f"), [1]);
        server.stop();
        server
    });
    sleep_past(deadline);
    server.start_again();
    assert_eq!(server.run("HPEXPIRETIME h FIELDS 1 f"), [-1]);
}
