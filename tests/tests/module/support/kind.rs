//! The three collection types behind one set of verbs, so that a promise is written once.

use super::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Hash,
    Set,
    Zset,
}

pub fn each_kind(test: impl Fn(Kind) + Sync) {
    each(Kind::ALL, test);
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Hash, Self::Set, Self::Zset];

    /// Chooses among three things, given in the order hash, set, sorted set.
    pub fn pick<T>(self, hash: T, set: T, zset: T) -> T {
        match self {
            Self::Hash => hash,
            Self::Set => set,
            Self::Zset => zset,
        }
    }

    /// Its name in events.
    pub fn name(self) -> &'static str {
        self.pick("hash", "set", "zset")
    }

    /// The first letter of its commands and notifications.
    pub fn letter(self) -> &'static str {
        &self.name()[..1]
    }

    /// The value or score that [`Self::add`] gives a member.
    pub fn value_of(self, member: impl Arg) -> Option<String> {
        let checksum: usize = member.to_bytes().into_iter().map(usize::from).sum();
        self.pick(Some(format!("v{checksum}")), None, Some(format!("{checksum}.5")))
    }

    /// Adds members with no TTL.
    pub fn add(self, key: &str, members: impl IntoIterator<Item: Arg>) -> Cmd {
        self.with_entries(cmd![self.pick("EBB.HSET", "EBB.SADD", "EBB.ZADD"), key], members)
    }

    /// Adds members with a TTL such as `PX 20`.
    pub fn add_ex(self, key: &str, ttl: &str, members: impl IntoIterator<Item: Arg>) -> Cmd {
        let members: Vec<_> = members.into_iter().collect();
        let name = self.pick("EBB.HSETEX", "EBB.SADDEX", "EBB.ZADDEX");
        let command =
            cmd![name, key].args(ttl.split_whitespace()).arg(self.noun()).arg(members.len());
        self.with_entries(command, members)
    }

    /// Adds members with a deadline.
    pub fn add_at(self, key: &str, deadline: i64, members: impl IntoIterator<Item: Arg>) -> Cmd {
        self.add_ex(key, &format!("PXAT {deadline}"), members)
    }

    /// One of the shared TTL commands, such as `ttl("PEXPIRE k 20 NX", ["a"])`.
    pub fn ttl(self, start: &str, members: impl IntoIterator<Item: Arg>) -> Cmd {
        let members: Vec<_> = members.into_iter().collect();
        let command = Cmd::from(format!("EBB.{}{start}", self.letter()));
        command.arg(self.noun()).arg(members.len()).args(members)
    }

    pub fn deadlines(self, key: &str, members: impl IntoIterator<Item: Arg>) -> Cmd {
        self.ttl(&format!("PEXPIRETIME {key}"), members)
    }

    pub fn remove(self, key: &str, members: impl IntoIterator<Item: Arg>) -> Cmd {
        cmd![self.pick("EBB.HDEL", "EBB.SREM", "EBB.ZREM"), key].args(members)
    }

    pub fn count(self, key: &str) -> Cmd {
        cmd![self.pick("EBB.HLEN", "EBB.SCARD", "EBB.ZCARD"), key]
    }

    /// The names of all members.
    pub fn list(self, key: &str) -> Cmd {
        self.pick(cmd!["EBB.HKEYS", key], cmd!["EBB.SMEMBERS", key], cmd!["EBB.ZRANGE", key, 0, -1])
    }

    /// Reads one member. [`Self::found`] makes sense of the reply.
    pub fn read(self, key: &str, member: impl Arg) -> Cmd {
        cmd![self.pick("EBB.HGET", "EBB.SISMEMBER", "EBB.ZSCORE"), key, member]
    }

    pub fn found(reply: &Reply) -> bool {
        !reply.is_nil() && *reply != 0
    }

    /// One step of a scan: the next cursor, and the members' names.
    pub fn scan(
        self,
        server: &Server,
        key: &str,
        cursor: &str,
        count: usize,
    ) -> (String, Vec<String>) {
        let reply =
            server.run(cmd![format!("EBB.{}SCAN", self.letter()), key, cursor, "COUNT", count]);
        let names = reply[1].items().iter().step_by(self.pick(2, 1, 2));
        (reply[0].text().into(), names.map(|name| name.text().into()).collect())
    }

    /// A whole scan, with `between` run after each step. Sorted, and with any repeats.
    pub fn scan_all(
        self,
        server: &Server,
        key: &str,
        count: usize,
        mut between: impl FnMut(),
    ) -> Vec<String> {
        let (mut cursor, mut seen) = ("0".to_owned(), Vec::new());
        loop {
            let (next, names) = self.scan(server, key, &cursor, count);
            seen.extend(names);
            if next == "0" {
                return sorted(seen);
            }
            cursor = next;
            between();
        }
    }

    /// Adds the members `m0`, `m1` and so on, a thousand to a command.
    pub fn fill(self, server: &Server, key: &str, ttl: &str, count: usize) {
        server.pipeline(names("m", count).chunks(1000).map(|chunk| self.add_ex(key, ttl, chunk)));
    }

    fn noun(self) -> &'static str {
        self.pick("FIELDS", "MEMBERS", "MEMBERS")
    }

    fn with_entries(self, command: Cmd, members: impl IntoIterator<Item: Arg>) -> Cmd {
        members.into_iter().fold(command, |command, member| {
            let value = self.value_of(&member);
            match self {
                Self::Zset => command.args(value).arg(member),
                _ => command.arg(member).args(value),
            }
        })
    }
}
