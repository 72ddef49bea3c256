//! `DUMP` and `RESTORE`, of payloads both sound and damaged.

use crc::{CRC_64_REDIS, Crc};

use crate::support::*;

/// The server's own framing: a type byte and the module type's id, whose last ten bits are its version.
const HEADER: usize = 10;
/// The server's RDB version, then a checksum.
const FOOTER: usize = 2 + 8;

/// A payload whose body was changed, with a checksum that the server accepts.
fn damaged(payload: &[u8], damage: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let (body, footer) = payload.split_at(payload.len() - FOOTER);
    let mut payload = body.to_vec();
    damage(&mut payload);
    payload.extend(&footer[..2]);
    let checksum = Crc::<u64>::new(&CRC_64_REDIS).checksum(&payload);
    payload.extend(checksum.to_le_bytes());
    payload
}

/// Builds a key of each type, and gives its payload and commands that use every part of it.
fn samples(server: &Server) -> Vec<(Vec<u8>, Vec<Cmd>)> {
    let collections = Kind::ALL.map(|kind| {
        let build = vec![kind.add_at("k", FAR, ["m0", "m1", "m2"]), kind.add("k", ["m3", "m4"])];
        let uses = vec![
            kind.list("k"),
            kind.add("k", ["new"]),
            kind.ttl("EXPIRE k 0", ["m0", "m1"]),
            kind.remove("k", ["m2", "m3"]),
        ];
        (build, uses)
    });
    let cache = (
        ["EBB.SET k value EX 1000 STALE 1000 CEILING 5000000", "EBB.LEASE k 1000"]
            .map(Cmd::from)
            .into(),
        ["EBB.GET k", "EBB.FETCH k", "EBB.GETEX k EX 10", "EBB.LEASE k 10", "EBB.INVALIDATE k"]
            .map(Cmd::from)
            .into(),
    );
    let dump = |(build, uses)| {
        server.run("DEL k");
        server.pipeline(build);
        (server.run("DUMP k").bytes().to_vec(), uses)
    };
    collections.into_iter().chain([cache]).map(dump).collect()
}

#[test]
fn a_restored_collection_has_its_deadlines_and_expires_unread() {
    each_kind(|kind| {
        let (source, target) = (held().start(), recording().start());
        for size in [2, 5000] {
            source.run("FLUSHALL");
            target.run("FLUSHALL");
            kind.fill(&source, "k", "EX 100000 JITTER 50", size);
            source.run(kind.add_ex("k", "PX 100", ["soon"]));
            target.run(cmd!["RESTORE", "copy", 0, source.run("DUMP k")]);
            assert_eq!(subjects(&target.wait_for_events(1)), ["copy/soon"]);
            let members = names("m", size);
            assert!(
                target.run(kind.deadlines("copy", &members))
                    == source.run(kind.deadlines("k", &members))
            );
        }
    });
}

#[test]
fn a_truncated_payload_is_refused() {
    let server = Server::options().set("rdbcompression", "no").start();
    for (payload, _) in samples(&server) {
        server.run(cmd!["RESTORE", "k", 0, damaged(&payload, |_| ()), "REPLACE"]);
        let before = server.digest();
        // The server reads on into the footer, which can make up for a shorter cut.
        for length in HEADER..payload.len() - 2 * FOOTER {
            server.refused(cmd![
                "RESTORE",
                "k",
                0,
                damaged(&payload, |body| body.truncate(length)),
                "REPLACE"
            ]);
        }
        assert_eq!(server.digest(), before);
    }
}

#[test]
fn a_payload_of_a_later_format_is_refused() {
    let server = Server::start();
    for (payload, _) in samples(&server) {
        server.refused(cmd![
            "RESTORE",
            "new",
            0,
            damaged(&payload, |body| body[HEADER - 1] = 0xff)
        ]);
    }
}

#[test]
fn a_damaged_payload_is_refused_or_gives_a_key_that_works() {
    let server = recording().set("rdbcompression", "no").start();
    let (mut rng, mut client) = (seeded(), server.client());
    for (payload, uses) in samples(&server) {
        let positions = HEADER..payload.len() - FOOTER;
        let mut variants = Vec::new();
        for at in positions.clone() {
            for byte in [0, 1, 0x7f, 0x80, 0x81, 0xff, payload[at] ^ 1, payload[at].wrapping_add(1)]
            {
                variants.push(damaged(&payload, |body| body[at] = byte));
            }
            // The server's form of a 64-bit length, and the largest one.
            variants.push(damaged(&payload, |body| {
                drop(body.splice(at..=at, [0x81].into_iter().chain([0x7f; 8])))
            }));
            variants.push(damaged(&payload, |body| {
                body[at..].iter_mut().take(8).for_each(|byte| *byte = 0xff)
            }));
            variants.push(damaged(&payload, |body| {
                for _ in 0..3 {
                    body[rng.random_range(positions.clone())] = rng.random();
                }
            }));
        }
        for variant in variants {
            if client.try_run(cmd!["RESTORE", "k", 0, variant, "REPLACE"]) == "OK" {
                let again =
                    client.multi(["PERSIST k", "DUMP k", "DEBUG DIGEST-VALUE k", "MEMORY USAGE k"]);
                if !again[1].is_nil() {
                    let copy = client.multi([
                        cmd!["RESTORE", "copy", 0, again[1], "REPLACE"],
                        "DEBUG DIGEST-VALUE copy".into(),
                    ]);
                    assert_eq!(copy[1], again[2], "{}", variant.escape_ascii());
                }
                client.pipeline(&uses);
            }
        }
    }
    assert_eq!(server.stat("ebb_panics"), 0);
}
