//! `MULTI`, scripts, `WATCH`, client-side caching and I/O threads.

use crate::support::*;

/// Lua that runs `command`.
fn call(command: &Cmd) -> String {
    let args: Vec<_> = command.0.iter().map(|arg| format!("'{}'", arg.escape_ascii())).collect();
    format!("redis.call({})", args.join(", "))
}

#[test]
fn a_script_or_function_sees_one_instant() {
    each_kind(|kind| {
        let primary = recording().start();
        let replica = primary.replica();
        let body = format!(
            "{add} local before = {ttl}[1] for i = 1, 5000000 do end return {{before, {ttl}[1], {count}}}",
            add = call(&kind.add_ex("k", "PX 2", ["a"])),
            ttl = call(&kind.ttl("PTTL k", ["a"])),
            count = call(&kind.count("k")),
        );
        let library =
            format!("#!lua name=library\nredis.register_function('probe', function() {body} end)");
        primary.run(cmd!["FUNCTION", "LOAD", library]);
        for (n, run) in
            [cmd!["EVAL", body, 1, "k"], cmd!["FCALL", "probe", 1, "k"]].into_iter().enumerate()
        {
            assert_eq!(primary.run(run), [2, 2, 1]);
            primary.wait_for_events(n + 1);
            replica.assert_mirrors(&primary);
        }
    });
}

#[test]
fn a_transaction_sees_one_instant() {
    each_kind(|kind| {
        let replies = Server::start().multi([
            kind.add_ex("k", "PX 5", ["a"]),
            "DEBUG SLEEP 0.05".into(),
            kind.count("k"),
        ]);
        assert_eq!(replies[2], 1);
    });
}

#[test]
fn a_read_only_script_may_read_due_members_but_not_write() {
    each_kind(|kind| {
        let primary = held().start();
        let replica = primary.replica();
        primary.multi([kind.add_ex("k", "PX 5", ["due"]), kind.add("k", ["live"])]);
        outlast(5);
        replica.catch_up_with(&primary);
        for node in [&replica, &primary] {
            assert_eq!(
                node.run(cmd!["EVAL_RO", format!("return {}", call(&kind.count("k"))), 1, "k"]),
                1
            );
            node.refused(cmd!["EVAL_RO", call(&kind.add("k", ["new"])), 1, "k"]);
        }
        assert_eq!(subjects(&all_events(&primary)), ["k/due"]);
        replica.assert_mirrors(&primary);
    });
}

#[test]
fn a_write_or_an_expiry_aborts_a_watcher_but_a_read_or_a_no_op_does_not() {
    each_kind(|kind| {
        let server = held().start();
        let mut watcher = server.client();
        server.run(kind.add_at("k", FAR, ["a", "b", "c", "d"]));
        let mut aborts = |act: &dyn Fn()| {
            watcher.run("WATCH k");
            act();
            watcher.multi(["PING"]).is_nil()
        };
        for harmless in
            [kind.list("k"), kind.remove("k", ["absent"]), kind.ttl("EXPIRE k 1000 NX", ["a"])]
        {
            assert!(!aborts(&|| drop(server.run(&harmless))), "{harmless:?}");
        }
        for write in [
            kind.add("k", ["new"]),
            kind.remove("k", ["a"]),
            kind.ttl("EXPIRE k 1000", ["b"]),
            kind.ttl("PERSIST k", ["b"]),
        ] {
            assert!(aborts(&|| drop(server.run(&write))), "{write:?}");
        }
        server.run(kind.ttl("PEXPIRE k 1", ["c"]));
        outlast(1);
        assert!(aborts(&|| drop(server.run(kind.read("k", "c")))), "a lazy expiry");
        server.run(kind.ttl("PEXPIRE k 1", ["d"]));
        assert!(aborts(&|| {
            server.set("ebb.active-expire", "yes");
            server.wait_for_events(2);
        }));
    });
}

/// Has a client cache the reply to `read`, and waits for the server to take it back.
fn assert_invalidated(setup: impl Fn(i64) -> Cmd, read: Cmd) {
    let ((_nodes, clients), _) = ahead(|deadline| {
        let primary = Server::options().set("ebb.watch", "*").start();
        let replica = primary.replica();
        primary.run(setup(deadline));
        replica.catch_up_with(&primary);
        let clients = [&primary, &replica].map(|node| {
            let mut client = node.resp3_client();
            client.pipeline(["CLIENT TRACKING ON".into(), read.clone()]);
            assert_eq!(client.pushes().len(), 0);
            client
        });
        ([primary, replica], clients)
    });
    for mut client in clients {
        let push = client.receive();
        assert_eq!(push[0], "invalidate");
        assert_eq!(push[1], ["k"]);
    }
}

#[test]
fn a_members_expiry_invalidates_client_side_caches() {
    each_kind(|kind| {
        assert_invalidated(|deadline| kind.add_at("k", deadline, ["a"]), kind.list("k"))
    });
}

#[test]
fn a_keys_expiry_invalidates_client_side_caches() {
    assert_invalidated(|deadline| cmd!["SET", "k", "v", "PXAT", deadline], cmd!["GET", "k"]);
    assert_invalidated(
        |deadline| cmd!["EBB.SET", "k", "v", "PXAT", deadline],
        cmd!["EBB.GET", "k"],
    );
}

#[test]
fn clients_served_by_io_threads_lose_nothing() {
    let server = recording().set("io-threads", 2).set("io-threads-do-reads", "yes").start();
    each(0..9, |n| {
        let (kind, mut client) = (Kind::ALL[n % 3], server.client());
        for member in names(&format!("client{n}:"), 100) {
            let key = kind.name();
            client.pipeline([
                kind.add_ex(key, "PX 20 JITTER 90", [&member]),
                kind.list(key),
                cmd!["SET", member, "v", "PX", 10],
            ]);
        }
    });
    let mut announced = subjects(&server.wait_for_events(1800));
    announced.dedup();
    assert_eq!(announced.len(), 1800);
}

#[test]
fn deadlines_are_kept_in_the_database_that_a_transaction_or_script_selects() {
    let primary = recording().start();
    let replica = primary.replica();
    let write = |key: &str| {
        [
            Kind::Set.add_ex(key, "EX 1000", ["a"]),
            cmd!["SET", format!("{key}:plain"), "v", "EX", 1000],
        ]
    };
    let script = |db: i32, key: &str| {
        let calls =
            [cmd!["SELECT", db]].into_iter().chain(write(key)).map(|command| call(&command));
        cmd!["EVAL", calls.collect::<Vec<_>>().join(" "), 0]
    };
    let mut client = primary.client();
    client.run(script(1, "script"));
    client.multi([script(2, "nested")]);
    client.multi(
        [cmd!["SELECT", 3]].into_iter().chain(write("transaction")).chain([cmd!["SELECT", 0]]),
    );
    replica.assert_mirrors(&primary);
    for node in [&primary, &replica] {
        for (db, due) in [(0, 0), (1, 1), (2, 1), (3, 1)] {
            node.run(cmd!["SELECT", db]);
            let forecast = node.run("EBB.FORECAST 2000 1");
            assert_eq!(forecast[0].items()[1..], [due, due], "database {db}");
        }
    }
}
