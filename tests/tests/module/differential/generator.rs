//! Random commands in the syntax of Redis, most of them valid.
//!
//! A command is drawn from a template, in which `a|b` is a choice, `[x]` is optional, and a word
//! in lower case stands for a random argument of that sort. No deadline passes while a test runs.

use crate::support::*;

const TTLS: &[&str] = &[
    "HEXPIRE key seconds [NX|XX|GT|LT] FIELDS counted",
    "HPEXPIRE key millis [NX|XX|GT|LT] FIELDS counted",
    "HEXPIREAT key second [NX|XX|GT|LT] FIELDS counted",
    "HPEXPIREAT key milli [NX|XX|GT|LT] FIELDS counted",
    "HPEXPIREAT key milli FIELDS counted [NX|XX|GT|LT]",
    "HTTL|HPTTL|HEXPIRETIME|HPEXPIRETIME key FIELDS counted",
    "HPERSIST key FIELDS counted",
];

const HASH: &[&str] = &[
    "HSET key pairs",
    "HSET|HMSET key pairs",
    "HSETNX key member value",
    "HSETEX key [FNX|FXX] [expiry|KEEPTTL] FIELDS counted-pairs",
    "HSETEX key [expiry|KEEPTTL] [FNX|FXX] FIELDS counted-pairs",
    "HGETEX key [expiry|PERSIST] FIELDS counted",
    "HGETDEL key FIELDS counted",
    "HGET|HEXISTS|HSTRLEN key member",
    "HMGET|HDEL key members",
    "HGETALL|HKEYS|HVALS|HLEN key",
    "HINCRBY key member integer",
    "HINCRBYFLOAT key member float",
    "HRANDFIELD key [count]",
    "HRANDFIELD key count WITHVALUES",
    "HSCAN key 0 [match] [page] [NOVALUES]",
];

const SET: &[&str] = &[
    "SADD key members",
    "SADD key members",
    "SREM|SMISMEMBER key members",
    "SISMEMBER key member",
    "SCARD|SMEMBERS key",
    "SRANDMEMBER key [count]",
    "SINTER|SUNION|SDIFF key|native-set [key|native-set] [key]",
    "SINTERSTORE|SUNIONSTORE|SDIFFSTORE destination key [key|native-set] [key]",
    "SINTERCARD counted-keys [most]",
    "SMEMBERS destination",
    "SMOVE key key member",
    "SSCAN key 0 [match] [page]",
];

const ZSET: &[&str] = &[
    "ZADD key scored",
    "ZADD key scored",
    "ZADD key scored",
    "ZADD key [NX|XX] [GT|LT] [CH] scored",
    "ZADD key [NX|XX] [GT|LT] [CH] INCR score member",
    "ZINCRBY key score member",
    "ZREM|ZMSCORE key members",
    "ZSCORE key member",
    "ZCARD key",
    "ZCOUNT key bound bound",
    "ZRANK|ZREVRANK key member [WITHSCORE]",
    "ZRANGE key rank rank [REV] [WITHSCORES]",
    "ZRANGE key bound bound BYSCORE [REV] [limit] [WITHSCORES]",
    "ZREVRANGE key rank rank [WITHSCORES]",
    "ZRANGEBYSCORE|ZREVRANGEBYSCORE key bound bound [WITHSCORES] [limit]",
    "ZRANGESTORE destination key rank rank [REV]",
    "ZRANGESTORE destination key bound bound BYSCORE [REV] [limit]",
    "ZREMRANGEBYRANK key count count",
    "ZREMRANGEBYSCORE b|c|string bound bound",
    "ZPOPMIN|ZPOPMAX key [count]",
    "ZMPOP counted-keys MIN|MAX [how-many]",
    "BZMPOP 0.001 counted-keys MIN|MAX [how-many]",
    "BZPOPMIN|BZPOPMAX key [key] 0.001",
    "ZRANDMEMBER key [count]",
    "ZRANDMEMBER key count WITHSCORES",
    "ZUNION|ZINTER weighted-keys [aggregate] [WITHSCORES]",
    "ZUNIONSTORE|ZINTERSTORE destination weighted-keys [aggregate]",
    "ZDIFF counted-sources [WITHSCORES]",
    "ZDIFFSTORE destination counted-sources",
    "ZINTERCARD counted-sources [most]",
    "SADD set members",
    "ZRANGE destination 0 -1 WITHSCORES",
    "ZSCAN key 0 [match] [page]",
    // Ranges by name are defined only where all scores are equal.
    "ZADD level 0 member 0 member 0 member 0 member 0 member 0 member",
    "ZRANGE level name-bound name-bound BYLEX [REV] [limit]",
    "ZRANGEBYLEX|ZREVRANGEBYLEX level name-bound name-bound [limit]",
    "ZLEXCOUNT|ZLEXCOUNT|ZREMRANGEBYLEX level name-bound name-bound",
    "ZRANGESTORE destination level name-bound name-bound BYLEX [REV] [limit]",
];

const GENERIC: &[&str] = &["DEL a", "EXISTS key", "RENAME a b", "COPY b c REPLACE"];

/// What a mistaken command has in place of an argument. None is a TTL that would end during a test.
const MISTAKES: &[&str] = &[
    "",
    "x",
    "-1",
    "0",
    "1.5",
    " 1",
    "+1",
    "01",
    "nan",
    "1e999",
    "9223372036854775807",
    "-9223372036854775808",
    "99999999999999999999",
    "NX",
    "GT",
    "REV",
    "LIMIT",
    "WITHSCORES",
    "KEEPTTL",
    "PERSIST",
    "COUNT",
];

pub struct Generator {
    rng: StdRng,
    /// How many different members there are.
    size: i64,
    ttls_drawn: i64,
}

impl Generator {
    pub fn new(rng: StdRng, size: i64) -> Self {
        Self { rng, size, ttls_drawn: 0 }
    }

    pub fn hash(&mut self) -> Vec<Cmd> {
        let templates = if self.rng.random_bool(0.35) { TTLS } else { HASH };
        vec![self.command(templates)]
    }

    pub fn set(&mut self) -> Vec<Cmd> {
        if self.rng.random_bool(0.02) {
            // The two servers pop different members, so the key has to go.
            return vec![self.command(&["SPOP a [count]"]), cmd!["DEL", "a"]];
        }
        vec![self.command(SET)]
    }

    pub fn zset(&mut self) -> Vec<Cmd> {
        vec![self.command(ZSET)]
    }

    /// Only hash commands that the other types have a twin of.
    pub fn ttls(&mut self) -> Vec<Cmd> {
        match self.rng.random_range(0..10) {
            0..3 => {
                (0..self.batch().min(10)).map(|_| self.expand("HSETNX key member value")).collect()
            }
            3 => vec![self.expand("HDEL key members"), self.expand("HLEN key")],
            _ => vec![self.command(TTLS)],
        }
    }

    fn command(&mut self, templates: &[&str]) -> Cmd {
        if self.rng.random_bool(0.01) {
            let template = GENERIC.choose(&mut self.rng).unwrap();
            return self.expand(template);
        }
        let template = templates.choose(&mut self.rng).unwrap();
        let mut command = self.expand(template);
        if self.rng.random_bool(0.15) && !template.contains("level 0") {
            self.spoil(&mut command);
        }
        command
    }

    fn spoil(&mut self, Cmd(args): &mut Cmd) {
        let first = 2.min(args.len());
        let at = self.rng.random_range(first..=args.len());
        let mistake = MISTAKES.choose(&mut self.rng).unwrap().to_bytes();
        match self.rng.random_range(0..4) {
            0 => args.truncate(at),
            1 => args.insert(at, mistake),
            2 if at < args.len() => args[at] = mistake,
            _ => args[first..]
                .iter_mut()
                .filter(|arg| arg.len() < 12)
                .for_each(|arg| arg.make_ascii_lowercase()),
        }
        // Valkey's HSETEX has this option and Ebbtide's follows it.
        if args[0] == b"HSETEX" {
            args.retain(|arg| arg != b"NX");
        }
        // Another timeout could be a long one.
        let timeout = if args[0] == b"BZMPOP" { 1 } else { args.len() - 1 };
        if args[0].starts_with(b"BZ")
            && timeout > 0
            && !["x", "-1", "nan"].map(str::as_bytes).contains(&&*args[timeout])
        {
            args[timeout] = "0.001".into();
        }
        // A scan from another cursor gives different members on each server.
        if args[0].ends_with(b"SCAN") && args.len() > 2 && args[2] != b"x" {
            args[2] = "0".into();
        }
    }

    fn expand(&mut self, template: &str) -> Cmd {
        let mut args = Vec::new();
        for word in template.split(' ') {
            let optional = word.starts_with('[');
            if !optional || self.rng.random_bool(0.5) {
                let choices: Vec<_> = word.trim_matches(['[', ']']).split('|').collect();
                let choice = *choices.choose(&mut self.rng).unwrap();
                args.extend(self.arguments(choice));
            }
        }
        Cmd(args)
    }

    fn arguments(&mut self, word: &str) -> Vec<Vec<u8>> {
        let size = self.size;
        let one = match word {
            "members" => return self.several("member").1,
            "pairs" => return self.several("member value").1,
            "scored" => return self.several("score member").1,
            "counted" | "counted-pairs" => {
                let (count, args) =
                    self.several(if word == "counted" { "member" } else { "member value" });
                return [vec![count.to_bytes()], args].concat();
            }
            "expiry" => {
                let form = self.any(&["EX seconds", "PX millis", "EXAT second", "PXAT milli"]);
                return self.expand(&form).0;
            }
            "counted-keys" | "counted-sources" | "weighted-keys" => {
                let count = self.rng.random_range(1..=5);
                let mut template = count.to_string()
                    + &[" key|key|key|set|native-set|native-zset", " key"]
                        [usize::from(word == "counted-keys")]
                    .repeat(count);
                if word == "weighted-keys" && self.rng.random_bool(0.5) {
                    template += &(" WEIGHTS".to_owned() + &" 1|2|-3|0|0.5|inf".repeat(count));
                }
                return self.expand(&template).0;
            }
            "aggregate" => return self.expand("AGGREGATE SUM|MIN|MAX|COUNT").0,
            "most" => return self.expand("LIMIT count").0,
            "how-many" => return self.expand("COUNT count").0,
            "destination" => self.any(&["b", "c", "c", "c", "c", "c"]),
            "limit" => return self.expand("LIMIT count count").0,
            "page" => return self.expand("COUNT 20|5000").0,
            "match" => {
                return vec![
                    "MATCH".into(),
                    self.any(&["*", "m1*", "m?", "*[2-4]", "m[^1]*", "\\m1", "none"]).into(),
                ];
            }
            "key" => self.any(&["a", "a", "a", "a", "a", "b", "b", "b", "c", "string"]),
            "member" => match self.rng.random_range(0..size) {
                0 => return vec![b"\0\xff\r\n".into()],
                1 => String::new(),
                n if n % 4 == 0 => n.to_string(),
                n => format!("m{n}"),
            },
            "value" => self.any(&[
                "",
                "x",
                "0",
                "7",
                "-3",
                "2.5",
                "1e3",
                " 1",
                "9223372036854775807",
                &"long".repeat(30),
            ]),
            "integer" => {
                self.any(&["1", "-1", "1000", "9223372036854775807", "-9223372036854775808"])
            }
            "float" => self.any(&["0.1", "0.2", "-2.5", "3", "1e3", "5.0e-3", "1e17", "inf"]),
            "score" if self.rng.random_bool(0.1) => self.any(&[
                "inf",
                "-inf",
                "+inf",
                "0.1",
                "-0.3",
                "1e17",
                "1e21",
                "1e-7",
                "123456789.125",
                "1.7976931348623157e308",
                ".5",
                "5.",
            ]),
            "score" => self.rng.random_range(-size..size).to_string(),
            "bound" => self.any(&["", "("]) + &String::from_utf8_lossy(&self.arguments("score")[0]),
            "name-bound" if self.rng.random_bool(0.3) => self.any(&["-", "+"]),
            "name-bound" => format!("{}m{}", self.any(&["[", "("]), self.rng.random_range(0..size)),
            "rank" => self.rng.random_range(-size..size).to_string(),
            "count" => self.rng.random_range(-3..size.min(40)).to_string(),
            "seconds" | "millis" | "second" | "milli" if self.rng.random_bool(0.1) => "0".into(),
            "seconds" => self.ttl().to_string(),
            "millis" => (self.ttl() * 1000).to_string(),
            "second" => (FAR / 1000 + self.rng.random_range(0..4)).to_string(),
            "milli" => (FAR + self.rng.random_range(0..8) * 400).to_string(),
            literal => literal.into(),
        };
        vec![one.into()]
    }

    /// A TTL in seconds that is far from every other, so that `GT` and `LT` never depend on the clock.
    fn ttl(&mut self) -> i64 {
        self.ttls_drawn += 1;
        (self.ttls_drawn * 7919 % 100_003 + 1) * 1000
    }

    fn batch(&mut self) -> usize {
        let most = if self.rng.random_bool(0.05) { self.size / 3 + 3 } else { 3 };
        self.rng.random_range(1..=most) as usize
    }

    fn several(&mut self, template: &str) -> (usize, Vec<Vec<u8>>) {
        let count = self.batch();
        (count, (0..count).flat_map(|_| self.expand(template).0).collect())
    }

    fn any(&mut self, choices: &[&str]) -> String {
        (*choices.choose(&mut self.rng).unwrap()).to_owned()
    }
}
