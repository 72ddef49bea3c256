//! Write pauses, promotion and demotion.

use crate::support::*;

/// A primary and its replica, with one of everything due at the deadline.
fn pair_due_at(deadline: i64) -> (Server, Server) {
    // A heartbeat would look like a write.
    let primary = recording().set("repl-ping-replica-period", 3600).start();
    let replica = primary.replica();
    primary.pipeline([
        cmd!["SET", "plain", "v", "PXAT", deadline],
        cmd!["EBB.SET", "cache", "v", "PXAT", deadline],
    ]);
    for kind in Kind::ALL {
        primary.pipeline([
            kind.add_at(kind.name(), deadline, ["a"]),
            kind.add(kind.name(), ["stays"]),
        ]);
    }
    replica.catch_up_with(&primary);
    (primary, replica)
}

#[track_caller]
fn assert_hidden_but_not_removed(server: &Server) {
    let written = server.stat("master_repl_offset");
    for kind in Kind::ALL {
        assert!(!Kind::found(&server.run(kind.read(kind.name(), "a"))));
        assert_eq!(server.run(kind.count(kind.name())), 1);
        assert_eq!(server.run(kind.list(kind.name())), ["stays"]);
    }
    assert!(server.run("GET plain").is_nil() && server.run("EBB.GET cache").is_nil());
    assert_eq!(server.events(), []);
    assert_eq!(server.stat("master_repl_offset"), written);
}

#[track_caller]
fn assert_fired_once(server: &Server) {
    server.wait_for_events(5);
    assert_eq!(subjects(&all_events(server)), ["cache", "hash/a", "plain", "set/a", "zset/a"]);
}

#[test]
fn what_falls_due_during_a_write_pause_is_hidden_and_fires_afterwards() {
    let ((primary, replica), deadline) = ahead(|deadline| {
        let (primary, replica) = pair_due_at(deadline);
        primary.pipeline(["DEBUG SET-ACTIVE-EXPIRE 0", "CLIENT PAUSE 600000 WRITE"]);
        (primary, replica)
    });
    sleep_past(deadline + 50);
    assert_hidden_but_not_removed(&primary);
    primary.run("CLIENT UNPAUSE");
    assert_fired_once(&primary);
    replica.assert_mirrors(&primary);
}

#[test]
fn expiry_resumes_by_itself_when_a_pause_runs_out() {
    each(["WRITE", "ALL"], |mode| {
        let ((primary, _replica), _) = ahead(|deadline| {
            let (primary, replica) = pair_due_at(deadline);
            primary.run(cmd!["CLIENT", "PAUSE", deadline - now_ms() + 200, mode]);
            (primary, replica)
        });
        assert_fired_once(&primary);
    });
}

#[test]
fn what_falls_due_during_a_failover_fires_once_on_the_new_primary() {
    let ((primary, mut replica), deadline) = ahead(|deadline| {
        let (primary, mut replica) = pair_due_at(deadline);
        // The failover waits, with writes paused, for a replica that is behind.
        replica.signal(Signal::STOP);
        primary.run("SET unseen v");
        wait_until("the failover starts", || primary.try_run("FAILOVER") == "OK");
        (primary, replica)
    });
    sleep_past(deadline + 50);
    assert_eq!(&primary.info("replication")["master_failover_state"], "waiting-for-sync");
    assert_hidden_but_not_removed(&primary);
    replica.signal(Signal::CONT);
    wait_until("the roles are swapped", || replica.is_primary() && !primary.is_primary());
    assert_fired_once(&replica);
    primary.assert_mirrors(&replica);
    assert_eq!(primary.stat("ebb_events_written"), 0);
}

#[test]
fn a_promoted_replica_expires_what_falls_due_later() {
    let (replica, _) = ahead(|deadline| {
        let (mut primary, replica) = pair_due_at(deadline);
        primary.kill();
        replica.run("DEBUG SET-ACTIVE-EXPIRE 0");
        replica.promote();
        replica
    });
    assert_fired_once(&replica);
}

#[test]
fn a_promoted_replica_expires_what_fell_due_while_there_was_no_primary() {
    let (replica, deadline) = ahead(|deadline| {
        let (mut primary, replica) = pair_due_at(deadline);
        primary.kill();
        replica
    });
    sleep_past(deadline + 50);
    assert_hidden_but_not_removed(&replica);
    replica.run("DEBUG SET-ACTIVE-EXPIRE 0");
    replica.promote();
    assert_fired_once(&replica);
}

#[test]
fn a_promoted_replica_does_not_repeat_what_the_primary_announced() {
    let ((mut primary, replica), _) = ahead(pair_due_at);
    assert_fired_once(&primary);
    replica.catch_up_with(&primary);
    primary.kill();
    replica.promote();
    assert_fired_once(&replica);
}

#[test]
fn a_demoted_primary_stops_expiring_and_starts_again_when_it_is_promoted() {
    let ((old, new), deadline) = ahead(|deadline| {
        let (old, new) = pair_due_at(deadline);
        new.pipeline(["CONFIG SET ebb.active-expire no", "DEBUG SET-ACTIVE-EXPIRE 0"]);
        new.promote();
        old.follow(&new);
        (old, new)
    });
    sleep_past(deadline + 50);
    assert_eq!(old.events(), []);
    assert_eq!(old.run("DBSIZE"), 5);
    old.promote();
    new.follow(&old);
    assert_fired_once(&old);
    new.assert_mirrors(&old);
}

#[test]
fn expiry_goes_on_after_sentinel_replaces_a_dead_primary() {
    let mut primary = recording().start();
    let replica = primary.replica();
    let sentinel = Sentinel::watch(&primary);
    primary.multi(["SET order:1 unpaid PX 1000", "EBB.SADDEX room PX 1000 MEMBERS 1 a"]);
    replica.catch_up_with(&primary);
    primary.kill();
    sentinel.wait_for_primary(&replica);
    outlast(1000);
    assert_eq!(subjects(&all_events(&replica)), ["order:1", "room/a"]);
}

#[test]
fn a_replica_promoted_before_its_first_ebbtide_key_expires_on_time() {
    let primary = Server::start();
    let replica = primary.replica();
    wait_until("the timer has found itself on a replica", || replica.stat("ebb_wakeups") > 0);
    replica.promote();
    replica.run("EBB.SADDEX k PX 20 MEMBERS 1 a");
    replica.wait_for_stat("ebb_expired_members", 1);
}
