//! Random writes to fields with TTLs, against a model of the events that they must and may make.

use std::collections::{BTreeMap, BTreeSet};

use rand::RngExt;
use rand::rngs::StdRng;

use crate::support::*;

const KEYS: usize = 6;
const FIELDS: usize = 40;
const ROUNDS: usize = 1500;
const LATE_ROUNDS: usize = 200;
/// Runs the commands that its arguments spell out, each preceded by its length.
const SCRIPT: &str = "local at, replies = 1, {} while at <= #ARGV do local len = tonumber(ARGV[at]) \
    replies[#replies + 1] = redis.call(unpack(ARGV, at + 1, at + len)) at = at + len + 1 end \
    return replies";

#[derive(Clone, Copy, Debug)]
enum Op {
    Set(i64),
    SetUntil(i64, i64),
    Expire(i64),
    Persist,
    Increment,
    Delete,
    GetAndDelete,
    Get,
    RandomField,
    DeleteKey,
}

/// A key and a field.
type Name = (String, String);
/// A name, a deadline and a value.
type Expiry = (Name, i64, i64);

#[derive(Clone, Copy)]
struct Field {
    value: i64,
    deadline: Option<i64>,
}

#[derive(Default)]
struct Model {
    fields: BTreeMap<Name, Field>,
    required: Vec<Expiry>,
    allowed: Vec<Expiry>,
}

impl Op {
    fn random(rng: &mut StdRng) -> Self {
        // Some have passed, some are copied at once, and some when they come near.
        let ttl = if rng.random_ratio(1, 8) { 1000..1300 } else { -20..150 };
        let (deadline, value) = (now_ms() + rng.random_range(ttl), rng.random_range(1..999) * 1000);
        let has_setex = Binary::chosen().at_least(8, 0);
        match rng.random_range(0..100) {
            0..15 if has_setex => Self::SetUntil(value, deadline),
            0..35 => Self::Set(value),
            35..70 => Self::Expire(deadline),
            70..74 => Self::Persist,
            74..84 => Self::Increment,
            84..86 if has_setex && !Binary::chosen().is_valkey() => Self::GetAndDelete,
            84..89 => Self::Delete,
            89..97 => Self::Get,
            97..99 => Self::RandomField,
            _ if rng.random_ratio(1, 4) => Self::DeleteKey,
            _ => Self::Get,
        }
    }

    fn words(self, (key, field): &Name) -> String {
        match self {
            Self::Set(value) => format!("HSET {key} {field} {value}"),
            Self::SetUntil(value, at) => format!("HSETEX {key} PXAT {at} FIELDS 1 {field} {value}"),
            Self::Expire(at) => format!("HPEXPIREAT {key} {at} FIELDS 1 {field}"),
            Self::Persist => format!("HPERSIST {key} FIELDS 1 {field}"),
            Self::Increment => format!("HINCRBY {key} {field} 1"),
            Self::Delete => format!("HDEL {key} {field}"),
            Self::GetAndDelete => format!("HGETDEL {key} FIELDS 1 {field}"),
            Self::Get => format!("HGET {key} {field}"),
            Self::RandomField => format!("HRANDFIELD {key}"),
            Self::DeleteKey => format!("DEL {key}"),
        }
    }
}

impl Model {
    /// Ends a field, by a command that ran at some time from `start` to `end`.
    fn end(&mut self, name: &Name, (start, end): (i64, i64), is_optional: bool) -> Option<Field> {
        let field = self.fields.remove(name)?;
        if let Some(deadline) = field.deadline.filter(|deadline| *deadline <= end) {
            let is_certain = deadline < start && !is_optional;
            let list = if is_certain { &mut self.required } else { &mut self.allowed };
            list.push((name.clone(), deadline, field.value));
        }
        Some(field)
    }

    fn may_be_due(&self, name: &Name, now: i64) -> bool {
        self.fields.get(name).and_then(|field| field.deadline).is_some_and(|at| at <= now)
    }

    fn apply(&mut self, name: &Name, op: Op, reply: &Reply, when: (i64, i64)) {
        let lasting = |value| Field { value, deadline: None };
        let until = |value, at| Field { value, deadline: Some(at) };
        let new = match op {
            Op::Get | Op::RandomField => return,
            Op::Persist | Op::Expire(_) if reply[0].int() < 0 => return,
            Op::Set(value) => Some(lasting(value)),
            Op::SetUntil(value, at) => Some(until(value, at)),
            // A field that was due already has the event of one deadline or the other.
            Op::Expire(at) if reply[0].int() == 2 && self.may_be_due(name, when.1) => {
                let old = self.end(name, when, true).expect("it has a deadline");
                return self.allowed.push((name.clone(), at, old.value));
            }
            // Redis revives a field that is due, which may have been announced by then.
            Op::Expire(at) if reply[0].int() >= 1 => {
                self.end(name, when, true).map(|old| until(old.value, at))
            }
            Op::Persist if reply[0].int() == 1 => {
                self.end(name, when, true).map(|old| lasting(old.value))
            }
            Op::Increment if reply.int() > 1 => {
                return self.fields.get_mut(name).expect("it had a value").value = reply.int();
            }
            Op::Increment => Some(lasting(1)),
            Op::Expire(_) | Op::Persist | Op::Delete | Op::GetAndDelete => None,
            Op::DeleteKey => {
                let names: Vec<_> =
                    self.fields.keys().filter(|it| it.0 == name.0).cloned().collect();
                return names.iter().for_each(|name| _ = self.end(name, when, false));
            }
        };
        self.end(name, when, false);
        self.fields.extend(new.map(|field| (name.clone(), field)));
    }

    fn check(mut self, events: &[Event]) {
        for name in self.fields.clone().keys() {
            self.end(name, (FAR, FAR), false);
        }
        assert!(self.required.len() > 100, "only {} expiries were tested", self.required.len());
        let mut wrong = Vec::new();
        for event in events {
            let name = (event.key().to_owned(), event.member().unwrap().to_owned());
            let expiry = (name, event.deadline(), event.value().map_or(-1, |v| v.parse().unwrap()));
            let take = |list: &mut Vec<Expiry>| {
                list.iter().position(|it| *it == expiry).map(|index| list.swap_remove(index))
            };
            let is_expected =
                take(&mut self.required).or_else(|| take(&mut self.allowed)).is_some();
            wrong.extend((!is_expected || event.fired_at() < event.deadline()).then_some(event));
        }
        assert_eq!((self.required, wrong), (vec![], vec![]), "missing, and wrong or repeated");
    }
}

fn ms_of(time: &Reply) -> i64 {
    time[0].int() * 1000 + time[1].int() / 1000
}

/// Sends some commands plainly, in a transaction or in a script.
fn play_round(client: &mut Client, model: &mut Model, rng: &mut StdRng) {
    let is_long = rng.random_ratio(1, 30);
    let key =
        |rng: &mut StdRng| format!("h{}", if is_long { 0 } else { rng.random_range(0..KEYS) });
    let ops: Vec<_> = (0..if is_long { 40 } else { rng.random_range(1..5) })
        .map(|_| ((key(rng), format!("f{}", rng.random_range(0..FIELDS))), Op::random(rng)))
        .collect();
    let lines = ops.iter().map(|(name, op)| op.words(name));
    let mut commands: Vec<Cmd> = vec!["TIME".into()];
    let way = rng.random_range(0..3);
    match way {
        0 => commands.extend(lines.map(Cmd::from)),
        1 => commands.extend(
            ["MULTI".into()].into_iter().chain(lines).chain(["EXEC".into()]).map(Cmd::from),
        ),
        _ => commands.push(lines.fold(cmd!["EVAL", SCRIPT, 0], |script, line| {
            script.arg(line.split(' ').count()).args(line.split(' '))
        })),
    }
    if rng.random_ratio(1, 60) {
        commands.insert(0, "DEBUG SLEEP 0.015".into());
    }
    commands.push("TIME".into());
    let all = client.pipeline(commands);
    let all = &all[all.iter().position(|reply| *reply != "OK").unwrap()..];
    let (when, last) = ((ms_of(&all[0]), ms_of(all.last().unwrap())), all.len() - 2);
    let replies = if way == 0 { &all[1..] } else { all[last].items() };
    for ((name, op), reply) in ops.iter().zip(replies) {
        model.apply(name, *op, reply, when);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Case {
    Packed,
    Table,
    /// The server's own cycle and the clients come across every field first.
    WithoutTimer,
    FailingOver,
    /// The replica gets the last writes only after their deadlines.
    FailingOverLate,
}

#[test]
fn every_field_that_expires_has_one_event_with_its_last_value_and_no_other_field_has_any() {
    needs_field_ttls!();
    use Case::*;
    each([Packed, Table, WithoutTimer, FailingOver, FailingOverLate], |case| {
        let fails_over = matches!(case, FailingOver | FailingOverLate);
        let packed_up_to = if case == Table { 0 } else { 128 };
        let options = recording().set("hz", 200).set("hash-max-listpack-entries", packed_up_to);
        let mut primary = options.start();
        let mut replica = primary.replica();
        primary.set("ebb.active-expire", if case == WithoutTimer { "no" } else { "yes" });
        let (mut client, mut model, mut rng) = (primary.client(), Model::default(), seeded());
        for round in 0..ROUNDS {
            if case == FailingOverLate && round == ROUNDS - LATE_ROUNDS {
                replica.signal(Signal::STOP);
            }
            play_round(&mut client, &mut model, &mut rng);
        }
        if fails_over {
            primary.run("DEBUG SET-ACTIVE-EXPIRE 0");
            primary.run("CLIENT PAUSE 100000 WRITE");
            if case == FailingOverLate {
                sleep_past(now_ms() + 100);
                replica.signal(Signal::CONT);
            }
            replica.catch_up_with(&primary);
            primary.kill();
            sleep_past(now_ms() + 300);
            replica.promote();
        } else {
            primary.set("ebb.active-expire", "yes");
            wait_until_idle(&primary);
            replica.assert_mirrors(&primary);
        }
        wait_until_idle(&replica);
        let (mut events, mut seen) = (replica.events(), BTreeSet::new());
        // A field that a command announced just before the failover may be announced again.
        events.retain(|event| seen.insert(format!("{:?}", event.fields)) || !fails_over);
        model.check(&events);
    });
}
