//! Ebbtide's types answer as Redis 8.8's own do.

mod generator;
mod transcript;

use generator::Generator;

use crate::support::*;

const REFERENCE: &str = "redis-8.8";
const STEPS: usize = 2500;

fn reference() -> Option<Server> {
    let binary = Binary::find(REFERENCE)
        .inspect_err(|why| say_skipped(why))
        .ok()?;
    Some(Server::options().binary(&binary).without_module().start())
}

/// A server, and how the commands of Redis are put to it.
struct Side {
    client: Client,
    heard: Notifications,
    translate: fn(&Cmd) -> Cmd,
    _server: Server,
}

impl Side {
    fn new(server: Server, protocol: i32, translate: fn(&Cmd) -> Cmd) -> Self {
        let mut client = server.client();
        client.pipeline([cmd!["HELLO", protocol], cmd!["SET", "string", "x"]]);
        Self {
            client,
            heard: Notifications::of(&server),
            translate,
            _server: server,
        }
    }

    /// The reply, with what may rightly differ taken out, and the notifications.
    fn observe(&mut self, command: &Cmd) -> (Reply, Vec<String>) {
        let name = name_of(command);
        let mut command = (self.translate)(command);
        let mut reply = self.client.try_run(&command);
        if name.ends_with("SCAN") && reply.error().is_none() {
            let mut found = reply[1].items().to_vec();
            while reply[0] != "0" {
                command.0[2] = reply[0].to_bytes();
                reply = self.client.run(&command);
                found.extend_from_slice(reply[1].items());
            }
            reply = Reply::Array(found);
        }
        (essence(&name, reply), self.heard.take())
    }
}

fn name_of(command: &Cmd) -> String {
    String::from_utf8_lossy(&command.0[0]).to_uppercase()
}

fn with_prefix(command: &Cmd) -> Cmd {
    let mut command = command.clone();
    if name_of(&command).starts_with(['H', 'S', 'Z']) && name_of(&command) != "SET" {
        command.0[0].splice(..0, *b"EBB.");
    }
    command
}

/// Redis has no TTLs in sets or sorted sets, so theirs are held against those of its hashes.
fn hash_command_as(kind: Kind, command: &Cmd) -> Cmd {
    let name = name_of(command);
    let key = || std::str::from_utf8(&command.0[1]).unwrap();
    match name.as_str() {
        "HSETNX" => kind.add(key(), [&command.0[2]]),
        "HDEL" => kind.remove(key(), &command.0[2..]),
        "HLEN" => kind.count(key()),
        _ if name.starts_with('H') => {
            let noun = |arg: &Vec<u8>| {
                if arg.eq_ignore_ascii_case(b"FIELDS") {
                    "MEMBERS".into()
                } else {
                    arg.clone()
                }
            };
            cmd![format!("EBB.{}{}", kind.letter(), &name[1..])]
                .args(command.0[1..].iter().map(noun))
        }
        _ => command.clone(),
    }
}

/// A hash's notification, as another type words it.
fn hash_notification_as(kind: Kind, notification: &str) -> String {
    match notification.strip_prefix('h') {
        Some(rest) if kind != Kind::Hash => {
            kind.letter().to_owned() + &rest.replacen("set", "add", 1).replacen("del", "rem", 1)
        }
        _ => notification.to_owned(),
    }
}

/// Takes out the wording of errors, the order of what has none, and what was picked at random.
fn essence(name: &str, mut reply: Reply) -> Reply {
    match (name, &mut reply) {
        (_, Reply::Error(message)) => message.truncate(message.find(' ').unwrap_or(message.len())),
        ("HRANDFIELD" | "SRANDMEMBER" | "SPOP", reply) => blank(reply),
        ("HGETALL" | "ZSCAN", Reply::Array(items) | Reply::Map(items)) => {
            *items = sorted(items.chunks(2)).concat()
        }
        (
            "HKEYS" | "HVALS" | "HSCAN" | "SMEMBERS" | "SINTER" | "SUNION" | "SDIFF" | "SSCAN",
            Reply::Array(items) | Reply::Set(items),
        ) => items.sort(),
        _ => (),
    }
    reply
}

fn blank(reply: &mut Reply) {
    match reply {
        Reply::Bulk(bytes) => bytes.clear(),
        Reply::Array(items) | Reply::Set(items) => items.iter_mut().for_each(blank),
        _ => (),
    }
}

/// The two servers ran the command a moment apart, so times that count from then may differ a little.
fn agree(name: &str, ours: &Reply, theirs: &Reply) -> bool {
    let (Reply::Array(our_times), Reply::Array(their_times)) = (ours, theirs) else {
        return ours == theirs;
    };
    let unit = match name {
        "HTTL" | "HEXPIRETIME" => 1000,
        "HPTTL" | "HPEXPIRETIME" => 1,
        _ => return ours == theirs,
    };
    let close = |(a, b): (i64, i64)| {
        let exact = b < 0 || (name.ends_with("TIME") && b * unit >= FAR);
        if exact {
            a == b
        } else {
            a >= 0 && (a - b).abs() * unit <= 30_000
        }
    };
    our_times.len() == their_times.len()
        && our_times
            .iter()
            .map(Reply::int)
            .zip(their_times.iter().map(Reply::int))
            .all(close)
}

/// Sends the same random commands to both servers, over both protocols, at two sizes.
fn compare(translate: fn(&Cmd) -> Cmd, reword: Kind, draw: fn(&mut Generator) -> Vec<Cmd>) {
    each(
        [(2, 6), (3, 6), (2, 1500), (3, 1500)],
        |(protocol, size)| {
            let Some(reference) = reference() else { return };
            let mut redis = Side::new(reference, protocol, Cmd::clone);
            let mut ebbtide = Side::new(Server::start(), protocol, translate);
            let mut generator = Generator::new(seeded(), size);
            for step in 0..STEPS {
                for command in draw(&mut generator) {
                    let (ours, theirs) = (ebbtide.observe(&command), redis.observe(&command));
                    let expected: Vec<_> = theirs
                        .1
                        .iter()
                        .map(|heard| hash_notification_as(reword, heard))
                        .collect();
                    assert!(
                        agree(&name_of(&command), &ours.0, &theirs.0) && ours.1 == expected,
                        "step {step}: {command:?}\nEbbtide: {ours:?}\n  Redis: {theirs:?}"
                    );
                }
            }
        },
    );
}

#[test]
fn hashes_answer_like_those_of_redis() {
    compare(with_prefix, Kind::Hash, Generator::hash);
}

#[test]
fn sets_answer_like_those_of_redis() {
    compare(with_prefix, Kind::Hash, Generator::set);
}

#[test]
fn sorted_sets_answer_like_those_of_redis() {
    compare(with_prefix, Kind::Hash, Generator::zset);
}

#[test]
fn ttls_in_sets_behave_like_those_in_the_hashes_of_redis() {
    compare(
        |command| hash_command_as(Kind::Set, command),
        Kind::Set,
        Generator::ttls,
    );
}

#[test]
fn ttls_in_sorted_sets_behave_like_those_in_the_hashes_of_redis() {
    compare(
        |command| hash_command_as(Kind::Zset, command),
        Kind::Zset,
        Generator::ttls,
    );
}
