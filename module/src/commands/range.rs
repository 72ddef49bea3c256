//! Ranges of a sorted set: by rank, by score or by name.

use std::iter;
use std::ops::Range;

use ebbtide_core::collection::{Collection, Values};
use ebbtide_core::map::DeadlineMap;
use ebbtide_core::sorted::{Direction, Ranking, Scored};
use smallvec::smallvec;

use super::args::{self, SYNTAX};
use crate::host::{Client, Outcome, OwnedStr, Reply, Str};
use crate::types::{Edited, Replicated, Rewritten, ZSET};

/// One end of a range of scores or names.
#[derive(Clone, Copy)]
enum Bound<T> {
    Lowest,
    Including(T),
    Excluding(T),
    Highest,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum By {
    Rank,
    Score,
    Name,
}

enum Bounds<'a> {
    Ranks(i64, i64),
    Scores(Bound<f64>, Bound<f64>),
    Names(Bound<&'a [u8]>, Bound<&'a [u8]>),
}

impl<T: PartialOrd> Bound<T> {
    /// Whether `value` is too low for a range that starts here.
    fn starts_after(self, value: T) -> bool {
        match self {
            Self::Lowest => false,
            Self::Including(start) => value < start,
            Self::Excluding(start) => value <= start,
            Self::Highest => true,
        }
    }

    /// Whether `value` is low enough for a range that ends here.
    fn ends_after(self, value: T) -> bool {
        match self {
            Self::Including(end) => value <= end,
            Self::Excluding(end) => value < end,
            open => open.starts_after(value),
        }
    }
}

fn score_bound(arg: &Str) -> Outcome<Bound<f64>> {
    let (text, bound): (_, fn(f64) -> Bound<f64>) = match arg.bytes() {
        [b'(', text @ ..] => (text, Bound::Excluding),
        text => (text, Bound::Including),
    };
    // Redis reads a bound more loosely than a score: it may be empty, or overflow.
    let loosely = || str::from_utf8(text).ok()?.trim_ascii_start().parse().ok();
    let score = match text {
        b"" => Some(0.0),
        b"-inf" => Some(f64::NEG_INFINITY),
        b"+inf" => Some(f64::INFINITY),
        _ => args::parse_integer(text).map(|whole| whole as f64).or_else(loosely),
    };
    let score = score.filter(|score| !score.is_nan());
    Ok(bound(score.ok_or("ERR min or max is not a float")?))
}

fn name_bound(arg: &Str) -> Outcome<Bound<&[u8]>> {
    match arg.bytes() {
        b"-" => Ok(Bound::Lowest),
        b"+" => Ok(Bound::Highest),
        [b'[', name @ ..] => Ok(Bound::Including(name)),
        [b'(', name @ ..] => Ok(Bound::Excluding(name)),
        _ => Err("ERR min or max not valid string range item".into()),
    }
}

impl<'a> Bounds<'a> {
    fn parse(by: By, min: &'a Str, max: &'a Str) -> Outcome<Self> {
        Ok(match by {
            By::Rank => Self::Ranks(args::integer(min)?, args::integer(max)?),
            By::Score => Self::Scores(score_bound(min)?, score_bound(max)?),
            By::Name => Self::Names(name_bound(min)?, name_bound(max)?),
        })
    }

    /// The ascending ranks within the bounds. Only bounds by rank count in `direction`.
    fn ranks(&self, ranking: &Ranking<'_>, direction: Direction) -> Range<usize> {
        let (start, end) = match *self {
            Self::Scores(min, max) => (
                match min {
                    Bound::Including(f64::NEG_INFINITY) => 0,
                    _ => ranking.count_while(|member| min.starts_after(member.score)),
                },
                match max {
                    Bound::Including(f64::INFINITY) => ranking.len(),
                    _ => ranking.count_while(|member| max.ends_after(member.score)),
                },
            ),
            Self::Names(min, max) => (
                match min {
                    Bound::Lowest => 0,
                    _ => ranking.count_while(|member| min.starts_after(member.name)),
                },
                match max {
                    Bound::Highest => ranking.len(),
                    _ => ranking.count_while(|member| max.ends_after(member.name)),
                },
            ),
            Self::Ranks(first, last) => {
                let resolve = |rank: i64| {
                    if rank < 0 { rank + ranking.len() as i64 } else { rank }
                };
                let skip = resolve(first).max(0);
                let take = resolve(last).saturating_sub(skip).saturating_add(1).max(0);
                return direction.window(0..ranking.len(), skip as usize, take as usize);
            }
        };
        start..end.max(start)
    }
}

/// What `ZRANGE`, its older spellings and `ZRANGESTORE` ask for.
struct Query<'a> {
    bounds: Bounds<'a>,
    direction: Direction,
    offset: i64,
    limit: i64,
    with_scores: bool,
}

impl<'a> Query<'a> {
    /// `args` starts with the two bounds. `fixed` is what the command's name says, which no option
    /// may then say.
    #[inline]
    fn parse(
        fixed: Option<(By, Direction)>,
        may_ask_scores: bool,
        args: &[&'a Str],
    ) -> Outcome<Self> {
        let (mut by, mut direction) = fixed.unzip();
        let (mut offset, mut limit, mut with_scores) = (0, -1, false);
        let mut rest = &args[2..];
        while let [word, after @ ..] = rest {
            rest = after;
            if may_ask_scores && word.is("WITHSCORES") {
                with_scores = true;
            } else if direction.is_none() && word.is("REV") {
                direction = Some(Direction::Descending);
            } else if let (true, [skip, take, after @ ..]) = (word.is("LIMIT"), after) {
                (offset, limit, rest) = (args::integer(skip)?, args::integer(take)?, after);
            } else if by.is_none() {
                let orders = [("BYSCORE", By::Score), ("BYLEX", By::Name)];
                by = Some(orders.into_iter().find(|(name, _)| word.is(name)).ok_or(SYNTAX)?.1);
            } else {
                return Err(SYNTAX.into());
            }
        }
        let (by, direction) = (by.unwrap_or(By::Rank), direction.unwrap_or(Direction::Ascending));
        let bounds = match by {
            By::Rank if limit != -1 => Err(
                "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
            )?,
            By::Name if with_scores => {
                Err("ERR syntax error, WITHSCORES not supported in combination with BYLEX")?
            }
            By::Score | By::Name if direction == Direction::Descending => {
                Bounds::parse(by, args[1], args[0])?
            }
            _ => Bounds::parse(by, args[0], args[1])?,
        };
        Ok(Self { bounds, direction, offset, limit, with_scores })
    }

    #[inline]
    fn ranks(&self, ranking: &Ranking<'_>) -> Range<usize> {
        let ranks = self.bounds.ranks(ranking, self.direction);
        if let Bounds::Ranks(..) = self.bounds {
            return ranks;
        }
        // A negative offset skips everything, and a negative count takes it.
        let [skip, take] =
            [self.offset, self.limit].map(|number| usize::try_from(number).unwrap_or(usize::MAX));
        self.direction.window(ranks, skip, take)
    }
}

pub fn count(by: By, client: Client<'_>, args: &[&Str]) -> Outcome {
    let bounds = Bounds::parse(by, args[1], args[2])?;
    let (view, reply) = (ZSET.read_whole(&client, args[0])?, client.reply());
    let ranking = view.collection().ranking(view.now());
    reply.count(bounds.ranks(&ranking, Direction::Ascending).len());
    Ok(())
}

pub fn list(fixed: Option<(By, Direction)>, client: Client<'_>, args: &[&Str]) -> Outcome {
    let query = Query::parse(fixed, true, &args[1..])?;
    let (view, reply) = (ZSET.read_whole(&client, args[0])?, client.reply());
    let ranking = view.collection().ranking(view.now());
    let ranks = query.ranks(&ranking);
    let send = reply_members(reply, ranks.len(), query.with_scores);
    ranking.visit(ranks, query.direction, send);
    Ok(())
}

/// Starts a list of members. Call the result with each.
#[inline]
pub fn reply_members(reply: Reply<'_>, len: usize, with_scores: bool) -> impl Fn(Scored<'_>) {
    let start_pair = with_scores.then(|| reply.pairs(len));
    if !with_scores {
        reply.array(len);
    }
    move |Scored { score, name }| {
        start_pair.iter().for_each(|start_pair| start_pair());
        reply.bytes(name);
        if with_scores {
            reply.double(score);
        }
    }
}

pub fn store(client: Client<'_>, args: &[&Str]) -> Outcome {
    let query = Query::parse(None, false, &args[2..])?;
    let view = ZSET.read_to_copy(&client, args[1])?;
    let ranking = view.collection().ranking(view.now());
    let ranks = query.ranks(&ranking);
    let len = ranks.len();
    let mut replicated = Replicated::Verbatim;
    if let Bounds::Names(..) = query.bounds {
        let head = iter::once(OwnedStr::new(args[1].bytes())).chain(ranks_for_replicas(&ranks));
        let by_rank = Rewritten { command: c"EBB.ZRANGESTORE", head: head.collect(), tail: &[] };
        replicated = Replicated::As(smallvec![by_rank]);
    }
    let collection = if len == view.stored().len() {
        view.collection().clone()
    } else {
        let mut entries = Vec::with_capacity(len);
        ranking.visit(ranks, Direction::Ascending, |member| {
            entries
                .push(view.stored().get(member.name).expect("the order has only stored members"));
        });
        Collection::of(Values::Scores, DeadlineMap::of_distinct(entries, |entry| *entry))
    };
    drop(view);
    ZSET.store(&client, args[0], collection, replicated, c"zrangestore")?;
    client.reply().count(len);
    Ok(())
}

pub fn remove(by: By, client: Client<'_>, args: &[&Str]) -> Outcome {
    let bounds = Bounds::parse(by, args[1], args[2])?;
    let notification = match by {
        By::Rank => c"zremrangebyrank",
        By::Score => c"zremrangebyscore",
        By::Name => c"zremrangebylex",
    };
    let removed = ZSET.write(&client, args[0], |zset| {
        zset.remove_all_due(&client)?;
        let ranking = zset.collection().ranking(zset.now());
        let ranks = bounds.ranks(&ranking, Direction::Ascending);
        drop(ranking);
        zset.remove_ranks(ranks.clone());
        if by != By::Name {
            return Ok(Edited::verbatim(ranks.len(), notification));
        }
        let head = ranks_for_replicas(&ranks).into_iter().collect();
        let by_rank = Rewritten { command: c"EBB.ZREMRANGEBYRANK", head, tail: &[] };
        Ok(Edited::rewritten(ranks.len(), by_rank, notification))
    })?;
    client.reply().count(removed);
    Ok(())
}

/// The first rank and the last. Where scores are unequal, what a range of names finds depends on the
/// shape of the tree, which differs from node to node.
fn ranks_for_replicas(ranks: &Range<usize>) -> [OwnedStr; 2] {
    let bounds = if ranks.is_empty() { [1, 0] } else { [ranks.start, ranks.end - 1] };
    bounds.map(|rank| OwnedStr::number(rank as u64))
}
