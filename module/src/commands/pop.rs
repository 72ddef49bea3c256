//! Popping members from sorted sets, and waiting for some.

use ebbtide_core::batch::Batch;
use ebbtide_core::sorted::{Direction, Scored};
use ebbtide_core::time::UnixMillis;
use smallvec::smallvec;

use super::args::{self, SYNTAX};
use super::range;
use crate::compat::clock;
use crate::expiry::postponed;
use crate::host::blocked::{self, WaitsForKeys};
use crate::host::{Access, Client, Outcome, OwnedStr, Reply, State, Str};
use crate::types::{Edited, Editor, Replicated, Rewritten, View, ZSET};

/// Names, with their scores.
type Popped = Batch<f64>;

/// The room of the last pop's list, which saves the next one two allocations.
static SPARE: State<Popped> = State::new(Popped::new());

/// Removes the due members, and then up to `count` others.
fn take(
    client: &Client<'_>,
    zset: &mut Editor<'_>,
    direction: Direction,
    count: usize,
) -> Outcome<Edited<'static, Popped>> {
    zset.remove_all_due(client)?;
    let (ranking, mut popped) = (zset.collection().ranking(zset.now()), SPARE.take());
    let ranks = direction.window(0..ranking.len(), 0, count);
    ranking.visit(ranks.clone(), direction, |Scored { score, name }| popped.push(name, score));
    zset.remove_ranks(ranks);
    let notification = if direction == Direction::Ascending { c"zpopmin" } else { c"zpopmax" };
    Ok(Edited::verbatim(popped, notification))
}

/// `EBB.ZPOPMIN` and `EBB.ZPOPMAX`
pub fn from_one(direction: Direction, client: Client<'_>, args: &[&Str]) -> Outcome {
    let count = args::optional_count(&args[1..])?;
    let popped =
        ZSET.write(&client, args[0], |zset| take(&client, zset, direction, count.unwrap_or(1)))?;
    let reply = client.reply();
    if count.is_some() {
        let send = range::reply_members(reply, popped.len(), true);
        popped.iter().for_each(|(name, &score)| send(Scored { score, name }));
    } else {
        // Without a count the one pair is flat, in RESP3 too.
        reply.array(2 * popped.len());
        popped.iter().for_each(|member| reply_member(reply, member));
    }
    recycle(popped);
    Ok(())
}

fn recycle(mut popped: Popped) {
    popped.clear();
    SPARE.replace(popped);
}

fn reply_member(reply: Reply<'_>, (name, score): (&[u8], &f64)) {
    reply.bytes(name);
    reply.double(*score);
}

/// A pop from the first of several keys that has a member.
struct Pop<'a> {
    keys: &'a [&'a Str],
    direction: Direction,
    /// `None` for `BZPOPMIN` and `BZPOPMAX`, whose reply is flat.
    count: Option<usize>,
    /// A replica that ran the command as it was given would pop from the same key.
    is_repeatable: bool,
}

/// What a pop finds at one key.
enum Found {
    Members(Popped),
    Nothing,
    /// The client is to wait while the timer removes them.
    ManyDue,
}

impl<'a> Pop<'a> {
    /// `args` starts at `numkeys`.
    fn parse(args: &'a [&'a Str]) -> Outcome<Self> {
        let count = args::at_least(1, args[0], "ERR numkeys should be greater than 0")?;
        let Some((keys, [end, options @ ..])) = args[1..].split_at_checked(count) else {
            return Err(SYNTAX.into());
        };
        let ends = [("MIN", Direction::Ascending), ("MAX", Direction::Descending)];
        let (_, direction) = ends.into_iter().find(|(name, _)| end.is(name)).ok_or(SYNTAX)?;
        let count = match options {
            [] => 1,
            [word, count] if word.is("COUNT") => {
                args::at_least(1, count, "ERR count should be greater than 0")?
            }
            _ => return Err(SYNTAX.into()),
        };
        Ok(Self { keys, direction, count: Some(count), is_repeatable: keys.len() == 1 })
    }

    /// With a choice of keys it replicates as a pop from this one, whatever the others hold there.
    fn at(&self, client: &Client<'_>, key: &Str, may_wait: bool) -> Outcome<Found> {
        ZSET.write(client, key, |zset| {
            if may_wait && zset.has_many_due() {
                return Ok(Edited::nothing(Found::ManyDue));
            }
            let Edited { result, replicated, notifications } =
                take(client, zset, self.direction, self.count.unwrap_or(1))?;
            if result.is_empty() {
                return Ok(Edited::nothing(Found::Nothing));
            }
            if self.is_repeatable {
                return Ok(Edited { result: Found::Members(result), replicated, notifications });
            }
            let command = if self.direction == Direction::Ascending {
                c"EBB.ZPOPMIN"
            } else {
                c"EBB.ZPOPMAX"
            };
            let mut pop = Rewritten { command, head: smallvec![], tail: &[] };
            pop.head.extend((result.len() > 1).then(|| OwnedStr::number(result.len() as u64)));
            let replicated = Replicated::As(smallvec![pop]);
            Ok(Edited { result: Found::Members(result), replicated, notifications })
        })
    }

    /// Replies if a key has members. Otherwise it gives the client back, with no reply.
    fn attempt<'c>(&self, client: Client<'c>, may_wait: bool) -> Outcome<Option<Client<'c>>> {
        for (index, key) in self.keys.iter().enumerate() {
            match self.at(&client, key, may_wait)? {
                Found::Nothing => {}
                Found::ManyDue => {
                    postponed::signal_when_few_are_due(client.ctx(), &self.keys[index..]);
                    break;
                }
                Found::Members(popped) => {
                    self.reply(client.reply(), key, &popped);
                    recycle(popped);
                    return Ok(None);
                }
            }
        }
        Ok(Some(client))
    }

    fn reply(&self, reply: Reply<'_>, key: &Str, popped: &Popped) {
        let is_nested = self.count.is_some();
        reply.array(if is_nested { 2 } else { 3 });
        reply.bytes(key.bytes());
        if is_nested {
            reply.array(popped.len());
        }
        for member in popped.iter() {
            if is_nested {
                reply.array(2);
            }
            reply_member(reply, member);
        }
    }
}

/// `EBB.ZMPOP`
pub fn from_first(client: Client<'_>, args: &[&Str]) -> Outcome {
    if let Some(client) = Pop::parse(args)?.attempt(client, false)? {
        client.reply().nil_array();
    }
    Ok(())
}

/// The three blocking pops differ only in their arguments.
trait BlockingPop {
    /// Also returns the timeout.
    fn parse<'a>(args: &'a [&'a Str]) -> Outcome<(Pop<'a>, &'a Str)>;
}

struct One<const LOWEST: bool>;

impl<const LOWEST: bool> BlockingPop for One<LOWEST> {
    fn parse<'a>(args: &'a [&'a Str]) -> Outcome<(Pop<'a>, &'a Str)> {
        let (timeout, keys) = args.split_last().ok_or(SYNTAX)?;
        let direction = if LOWEST { Direction::Ascending } else { Direction::Descending };
        Ok((Pop { keys, direction, count: None, is_repeatable: keys.len() == 1 }, timeout))
    }
}

struct Several;

impl BlockingPop for Several {
    fn parse<'a>(args: &'a [&'a Str]) -> Outcome<(Pop<'a>, &'a Str)> {
        Ok((Pop::parse(&args[1..])?, args[0]))
    }
}

impl<P: BlockingPop> WaitsForKeys for P {
    fn retry(client: Client<'_>, key: &Str, args: &[&Str]) -> Outcome<bool> {
        let ctx = client.ctx();
        clock::at_one_instant(|| {
            // As in Redis, a client that is waiting already is not woken by a key of another type.
            let Ok(zset) = View::of(ctx, &ZSET, key, ctx.open(key, Access::Inspect)) else {
                return Ok(false);
            };
            if zset.has_many_due() || !zset.stored().has_live(zset.now()) {
                if zset.has_due() {
                    postponed::signal_when_few_are_due(ctx, &[key]);
                }
                return Ok(false);
            }
            drop(zset);
            let pop = Pop { keys: &[key], is_repeatable: false, ..P::parse(args)?.0 };
            super::run(client, |client| Ok(pop.attempt(client, false)?.is_none()))
        })
    }
}

fn pop_or_wait<P: BlockingPop>(client: Client<'_>, args: &[&Str]) -> Outcome {
    let (pop, timeout) = P::parse(args)?;
    let (timeout_ms, may_wait) = (timeout_ms(timeout, clock::now())?, client.may_block());
    match pop.attempt(client, may_wait)? {
        Some(client) if may_wait => blocked::wait_for_keys::<P>(client, pop.keys, timeout_ms),
        Some(client) => client.reply().nil_array(),
        None => {}
    }
    Ok(())
}

fn timeout_ms(seconds: &Str, now: UnixMillis) -> Outcome<u64> {
    let seconds = seconds.to_double().ok_or("ERR timeout is not a float or out of range")?;
    match (seconds * 1000.0).ceil() {
        ..0.0 => Err("ERR timeout is negative".into()),
        ms if now.plus(ms as u64).0 > i64::MAX as u64 => Err("ERR timeout is out of range".into()),
        // The server adds this to a later clock, which must not overflow either.
        ms => Ok((ms as u64).min(UnixMillis::LAST.0)),
    }
}

pub fn lowest_or_wait(client: Client<'_>, args: &[&Str]) -> Outcome {
    pop_or_wait::<One<true>>(client, args)
}

pub fn highest_or_wait(client: Client<'_>, args: &[&Str]) -> Outcome {
    pop_or_wait::<One<false>>(client, args)
}

pub fn from_first_or_wait(client: Client<'_>, args: &[&Str]) -> Outcome {
    pop_or_wait::<Several>(client, args)
}
