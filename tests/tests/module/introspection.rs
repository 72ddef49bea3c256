//! What the module tells clients, ACLs and operators about itself.

use crate::support::*;

const READS: &str = "HGET HMGET HGETALL HKEYS HVALS HEXISTS HLEN HSTRLEN HRANDFIELD HSCAN \
    SISMEMBER SMISMEMBER SCARD SMEMBERS SRANDMEMBER SSCAN SINTER SUNION SDIFF \
    ZSCORE ZMSCORE ZCARD ZCOUNT ZRANK ZREVRANK ZRANGE ZSCAN ?TTL ?PTTL ?EXPIRETIME ?PEXPIRETIME GET";
const WRITES: &str = "HSET HSETNX HSETEX HGETEX HGETDEL HDEL HINCRBY HINCRBYFLOAT SADD SADDEX SREM SPOP \
    ZADD ZADDEX ZREM ZINCRBY ZPOPMIN ZPOPMAX ?EXPIRE ?PEXPIRE ?EXPIREAT ?PEXPIREAT ?PERSIST \
    SET GETEX FETCH LEASE RELEASE INVALIDATE";
const KEYLESS: &str = "FORECAST STREAMS RESETSTAT";

/// Full names, with `?` standing for each of the three types.
fn commands(list: &str) -> Vec<String> {
    let variants =
        |name: &str| ["H", "S", "Z"].map(|letter| format!("EBB.{}", name.replace('?', letter)));
    let mut names = sorted(list.split(' ').flat_map(variants));
    names.dedup();
    names
}

#[test]
fn every_command_is_there_and_documented() {
    let server = Server::start();
    let registered = command_names(&server);
    for name in commands(&[READS, WRITES, KEYLESS].join(" ")) {
        assert!(registered.contains(&name), "{name} is missing");
    }
    for name in registered {
        let docs = &server.run(cmd!["COMMAND", "DOCS", name])[1];
        assert_eq!(docs["module"], "ebb");
        for field in ["summary", "since", "complexity"] {
            assert!(!docs[field].text().is_empty(), "{name} has no {field}");
        }
        if server.run(cmd!["COMMAND", "INFO", name])[0][1].int().abs() > 1 {
            assert!(!docs["arguments"].items().is_empty(), "{name} has no arguments");
        }
    }
}

#[test]
fn commands_declare_their_keys_and_whether_they_write() {
    let server = Server::start();
    for (list, flag, category, access) in
        [(READS, "readonly", "@read", "RO"), (WRITES, "write", "@write", "RW")]
    {
        for name in commands(list) {
            let info = &server.run(cmd!["COMMAND", "INFO", name])[0];
            assert!(info[2].sorted().contains(&flag.into()), "{name} is not {flag}");
            assert_eq!(info[3], 1, "the first key of {name}");
            let key_flags = info[8][0]["flags"].sorted();
            assert!(
                key_flags.iter().any(|flag| flag == access || (access, &**flag) == ("RW", "OW")),
                "{name}: {key_flags:?}"
            );
            if server.binary().at_least(7, 2) {
                assert!(info[6].sorted().contains(&category.into()), "{name} is not in {category}");
            }
        }
    }
    for name in commands(KEYLESS) {
        assert_eq!(server.run(cmd!["COMMAND", "INFO", name])[0][3], 0, "{name} has no key");
    }
    assert_eq!(server.run("COMMAND GETKEYS EBB.SDIFF a b c"), ["a", "b", "c"]);
    assert_eq!(server.run("COMMAND GETKEYS EBB.HSETEX h EX 1 FIELDS 1 a b"), ["h"]);
}

#[test]
fn acl_key_patterns_apply_and_a_restricted_users_expiries_still_write_events() {
    let server = held().start();
    server.run("ACL SETUSER app on nopass ~mine:* %R~readable:* %W~writable:* +@all");
    let mut app = server.client();
    app.run("AUTH app anything");
    for kind in Kind::ALL {
        for denied in [kind.count("theirs"), kind.add("readable:1", ["a"]), kind.list("writable:1")]
        {
            assert!(app.refused(&denied).starts_with("NOPERM"), "{denied:?}");
        }
        app.run(kind.count("readable:1"));
        app.run(kind.add_at("mine:1", 1, ["a"]));
    }
    // These write, and also give away what was stored.
    for command in [
        "SUNION mine:1 theirs",
        "HGETDEL writable:1 FIELDS 1 a",
        "HGETEX writable:1 FIELDS 1 a",
        "SPOP writable:1",
        "ZPOPMIN writable:1",
        "ZINCRBY writable:1 1 a",
        "HINCRBY writable:1 a 1",
        "FETCH writable:1",
        "GETEX writable:1 EX 1",
        "FETCH readable:1",
    ] {
        assert!(app.refused(format!("EBB.{command}")).starts_with("NOPERM"), "{command}");
    }
    assert_eq!(server.events().len(), 3);
}

#[test]
fn acl_categories_cover_the_commands() {
    let server = Server::start();
    if !server.binary().at_least(7, 2) {
        skip!("{} lets no module put a command in a category", server.binary());
    }
    for kind in Kind::ALL {
        let category = kind.pick("+@hash", "+@set", "+@sortedset");
        server
            .run(cmd!["ACL", "SETUSER", "app", "reset", "on", "nopass", "~*", category, "-@write"]);
        let mut app = server.client();
        app.run("AUTH app anything");
        app.pipeline([kind.count("k"), kind.deadlines("k", ["a"])]);
        for denied in [kind.add("k", ["a"]), kind.ttl("PERSIST k", ["a"]), "EBB.GET k".into()] {
            assert!(app.refused(&denied).starts_with("NOPERM"), "{denied:?}");
        }
    }
}

#[test]
fn settings_have_their_defaults_and_refuse_what_they_cannot_use() {
    let server = Server::start();
    for (name, default, refused) in [
        ("ebb.watch", "", &[][..]),
        ("ebb.events", "", &[]),
        ("ebb.event-max-value", "1048576", &["-1", "big"]),
        ("ebb.events-max-len", "0", &["-1", "1.5"]),
        ("ebb.strategy", "deadline", &["fast", ""]),
        ("ebb.hz", "10", &["0", "1000000"]),
        ("ebb.effort", "1", &["0", "11"]),
        ("ebb.active-expire", "yes", &["maybe"]),
    ] {
        for value in refused {
            server.refused(cmd!["CONFIG", "SET", name, value]);
        }
        assert_eq!(server.run(cmd!["CONFIG", "GET", name]), [name, default]);
    }
    server.refused("CONFIG SET ebb.lazyfree-threshold -1");
}

#[test]
fn a_refused_config_set_changes_none_of_its_settings() {
    let server = Server::start();
    server.refused("CONFIG SET ebb.events * ebb.effort 11");
    server.run("SET k v EX 1000");
    assert_eq!(server.run("CONFIG GET ebb.events")[1], "");
    assert_eq!(server.stat("ebb_scheduled_keys"), 0);
}

#[test]
fn settings_survive_config_rewrite_and_a_restart() {
    let mut server = Server::start();
    server.run("CONFIG SET ebb.events 'a:* b:*' ebb.strategy sample ebb.event-max-value 2kb");
    server.run("CONFIG REWRITE");
    server.restart();
    let settings = server.run("CONFIG GET ebb.*");
    assert_eq!(settings["ebb.events"], "a:* b:*");
    assert_eq!(settings["ebb.strategy"], "sample");
    assert_eq!(settings["ebb.event-max-value"], "2048");
    server.run("SET b:1 v PX 5");
    server.wait_for_events(1);
}

#[test]
fn info_has_every_field_and_all_start_at_zero() {
    let info = Server::start().info("ebb");
    assert_eq!(&info["ebb_version"], env!("CARGO_PKG_VERSION"));
    for field in [
        "expired_keys",
        "expired_members",
        "scheduled_keys",
        "overdue_keys",
        "lag_p50_us",
        "lag_p99_us",
        "lag_max_us",
        "events_written",
        "events_dropped",
        "lazyfree_pending",
        "lazyfreed",
        "panics",
        "rescanning",
    ] {
        assert_eq!(info.int(&format!("ebb_{field}")), 0, "{field}");
    }
}
