//! Unions, intersections and differences, of sets and of sorted sets.
//!
//! A member of a result lasts as long as its sources would keep it there: in a union until its
//! latest deadline, and in an intersection until its earliest.

use std::ffi::CStr;

use ahash::{AHashMap, AHashSet};
use ebbtide_core::collection::{Collection, Values};
use ebbtide_core::map::{DeadlineMap, Entry};
use ebbtide_core::sorted::{self, Scored, decode_score, encode_score};
use ebbtide_core::time::UnixMillis;
use smallvec::{SmallVec, smallvec};

use super::args::{self, SYNTAX};
use super::range;
use super::sources::{Members, Purpose, Sources};
use crate::host::{Client, Outcome, Str};
use crate::types::{CollectionType, Replicated};

/// Every map has its members in much the same order, so looking each up in so few others is quicker
/// than a table of them all.
const FEW_SOURCES: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Union,
    Intersection,
    Difference,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Aggregate {
    Sum,
    Min,
    Max,
    /// The sum of the weights of the sources that have the member.
    Count,
}

impl Aggregate {
    /// One source's share in a member's score. A member of a set counts as having the score 1.
    #[inline]
    fn share(self, entry: Entry<'_>, weight: f64) -> f64 {
        if self == Self::Count || entry.value.is_empty() {
            weight
        } else {
            weight * decode_score(entry.value)
        }
    }

    #[inline]
    fn combine(self, so_far: f64, share: f64) -> f64 {
        match self {
            Self::Sum | Self::Count => zero_if_nan(so_far + share),
            Self::Min if share < so_far => share,
            Self::Max if share > so_far => share,
            Self::Min | Self::Max => so_far,
        }
    }
}

/// As in Redis, for infinity times zero, and for the sum of both infinities.
#[inline]
fn zero_if_nan(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

/// A command's sources and options.
struct Request<'a> {
    operation: Operation,
    sources: Sources<'a>,
    weights: SmallVec<[f64; 4]>,
    aggregate: Aggregate,
    with_scores: bool,
}

impl<'a> Request<'a> {
    fn new(operation: Operation, sources: Sources<'a>, keys: usize) -> Self {
        Self {
            operation,
            sources,
            weights: smallvec![1.0; keys],
            aggregate: Aggregate::Sum,
            with_scores: false,
        }
    }

    /// `args` starts after any destination. Redis checks the keys' types before the options.
    fn parse(
        kind: &'static CollectionType,
        operation: Operation,
        purpose: Purpose,
        client: &Client<'a>,
        args: &[&'a Str],
    ) -> Outcome<Self> {
        let (keys, mut rest) = match kind.values {
            Values::Scores => counted_keys(client, args)?,
            _ => (args, &[][..]),
        };
        let mut request =
            Self::new(operation, Sources::open(kind, purpose, client, keys)?, keys.len());
        let is_weighted = operation != Operation::Difference;
        while let [word, after @ ..] = rest {
            rest = if is_weighted && word.is("WEIGHTS") {
                let (weights, after) = after.split_at_checked(keys.len()).ok_or(SYNTAX)?;
                for (weight, given) in request.weights.iter_mut().zip(weights) {
                    *weight = given.to_double().ok_or("ERR weight value is not a float")?;
                }
                after
            } else if is_weighted && word.is("AGGREGATE") {
                let (given, after) = after.split_first().ok_or(SYNTAX)?;
                let names = [
                    ("SUM", Aggregate::Sum),
                    ("MIN", Aggregate::Min),
                    ("MAX", Aggregate::Max),
                    ("COUNT", Aggregate::Count),
                ];
                request.aggregate =
                    names.into_iter().find(|(name, _)| given.is(name)).ok_or(SYNTAX)?.1;
                after
            } else if purpose == Purpose::Reply && word.is("WITHSCORES") {
                request.with_scores = true;
                after
            } else {
                return Err(SYNTAX.into());
            };
        }
        Ok(request)
    }

    /// Gives `emit` each member of the result with its deadline, in no order. An intersection stops
    /// soon after `emit` has returned false.
    #[inline]
    fn run<'s>(&'s mut self, mut emit: impl FnMut(Scored<'s>, UnixMillis) -> bool) {
        // Smallest first, which is also the order in which Redis adds up the scores.
        let mut order: SmallVec<[_; 4]> = self.sources.lens().zip(0..).collect();
        if self.operation != Operation::Difference {
            order.sort_unstable();
        }
        let leading = (self.operation != Operation::Union).then_some(order[0].1);
        let members = self.sources.members(leading);
        let sources: SmallVec<[_; 4]> =
            order.iter().map(|(_, index)| (members[*index], self.weights[*index])).collect();
        match self.operation {
            Operation::Union => {
                union(&sources, self.aggregate, |member, deadline| _ = emit(member, deadline))
            }
            Operation::Intersection => intersection(&sources, self.aggregate, emit),
            Operation::Difference => {
                difference(&members, |member, deadline| _ = emit(member, deadline))
            }
        }
    }
}

fn union<'s>(
    sources: &[(Members<'s>, f64)],
    aggregate: Aggregate,
    mut emit: impl FnMut(Scored<'s>, UnixMillis),
) {
    let merged = |entry: Entry<'_>, weight: f64, earlier: Option<(f64, UnixMillis)>| {
        let share = zero_if_nan(aggregate.share(entry, weight));
        earlier.map_or((share, entry.deadline), |(score, deadline)| {
            (aggregate.combine(score, share), deadline.max(entry.deadline))
        })
    };
    if sources.len() <= FEW_SOURCES {
        for (place, (source, weight)) in sources.iter().enumerate() {
            let (before, after) = (&sources[..place], &sources[place + 1..]);
            source.map.for_each_live(source.now, |entry| {
                if before.iter().any(|(other, _)| other.map.live(entry.name, other.now).is_some()) {
                    return;
                }
                let mut so_far = merged(entry, *weight, None);
                for (other, weight) in after {
                    let found = other.map.live(entry.name, other.now);
                    so_far = found.map_or(so_far, |found| merged(found, *weight, Some(so_far)));
                }
                emit(Scored { score: so_far.0, name: entry.name }, so_far.1);
            });
        }
        return;
    }
    // The largest source is last. Its members need no place in the table, as none can come again.
    let Some(((largest, largest_weight), others)) = sources.split_last() else { return };
    let mut seen = AHashMap::with_capacity(others.last().map_or(0, |(source, _)| source.map.len()));
    for (source, weight) in others {
        source.map.for_each_live(source.now, |entry| {
            let earlier = seen.entry(entry.name).or_insert(None);
            *earlier = Some(merged(entry, *weight, *earlier));
        });
    }
    largest.map.for_each_live(largest.now, |entry| {
        let earlier = seen.get_mut(entry.name).and_then(Option::take);
        let (score, deadline) = merged(entry, *largest_weight, earlier);
        emit(Scored { score, name: entry.name }, deadline);
    });
    for (name, left) in seen {
        if let Some((score, deadline)) = left {
            emit(Scored { score, name }, deadline);
        }
    }
}

fn intersection<'s>(
    sources: &[(Members<'s>, f64)],
    aggregate: Aggregate,
    mut emit: impl FnMut(Scored<'s>, UnixMillis) -> bool,
) {
    let Some(((smallest, weight), others)) = sources.split_first() else { return };
    let mut wants_more = true;
    smallest.map.survey(UnixMillis::NEVER, |entry| {
        if !wants_more || entry.deadline.is_due(smallest.now) {
            return wants_more;
        }
        let first = (zero_if_nan(aggregate.share(entry, *weight)), entry.deadline);
        let in_all = others.iter().try_fold(first, |(score, deadline), (other, weight)| {
            let found = other.map.live(entry.name, other.now)?;
            Some((
                aggregate.combine(score, aggregate.share(found, *weight)),
                deadline.min(found.deadline),
            ))
        });
        wants_more = in_all
            .is_none_or(|(score, deadline)| emit(Scored { score, name: entry.name }, deadline));
        wants_more
    });
}

fn difference<'s>(sources: &[Members<'s>], mut emit: impl FnMut(Scored<'s>, UnixMillis)) {
    let Some((first, others)) = sources.split_first() else { return };
    // With many small sources, one table of their members is quicker than a look into each.
    let total: usize = others.iter().map(|other| other.map.len()).sum();
    let excluded = (others.len() > 1 && total < first.map.len() * (others.len() - 1)).then(|| {
        let mut names = AHashSet::with_capacity(total);
        for other in others {
            other.map.for_each_live(other.now, |entry| _ = names.insert(entry.name));
        }
        names
    });
    first.map.for_each_live(first.now, |entry| {
        let is_excluded = match &excluded {
            Some(names) => names.contains(entry.name),
            None => others.iter().any(|other| other.map.live(entry.name, other.now).is_some()),
        };
        if !is_excluded {
            emit(
                Scored { score: Aggregate::Sum.share(entry, 1.0), name: entry.name },
                entry.deadline,
            );
        }
    });
}

/// Splits what follows `numkeys` into the keys and the options.
fn counted_keys<'r, 'a>(
    client: &Client<'_>,
    args: &'r [&'a Str],
) -> Outcome<(&'r [&'a Str], &'r [&'a Str])> {
    let count = args::integer(args[0])?;
    if count < 1 {
        let command = client.ctx().command_name();
        return Err(format!("ERR at least 1 input key is needed for '{command}' command").into());
    }
    Ok(args[1..].split_at_checked(count as usize).ok_or(SYNTAX)?)
}

pub fn list(
    kind: &'static CollectionType,
    operation: Operation,
    client: Client<'_>,
    args: &[&Str],
) -> Outcome {
    let mut request = Request::parse(kind, operation, Purpose::Reply, &client, args)?;
    let (with_scores, mut members) = (request.with_scores, SmallVec::<[_; 32]>::new());
    request.run(|member, _| {
        members.push(member);
        true
    });
    let reply = client.reply();
    if kind.values == Values::Scores {
        members.sort_unstable_by(sorted::compare);
        let send = range::reply_members(reply, members.len(), with_scores);
        members.iter().copied().for_each(send);
    } else {
        reply.set(members.len());
        members.iter().for_each(|member| reply.bytes(member.name));
    }
    Ok(())
}

pub fn store(
    kind: &'static CollectionType,
    operation: Operation,
    notification: &'static CStr,
    client: Client<'_>,
    args: &[&Str],
) -> Outcome {
    let mut request = Request::parse(kind, operation, Purpose::Store, &client, &args[1..])?;
    let mut found = SmallVec::<[_; 32]>::new();
    request.run(|member, deadline| {
        found.push((member.name, encode_score(member.score), deadline));
        true
    });
    // A small sorted set is stored in order, and would otherwise be built twice.
    if kind.values == Values::Scores && found.len() <= sorted::MOST_WITHOUT_TREE {
        let scored =
            |&(name, ref score, _): &(_, [u8; 8], _)| Scored { score: decode_score(score), name };
        found.sort_unstable_by(|a, b| sorted::compare(&scored(a), &scored(b)));
    }
    let members = DeadlineMap::of_distinct(&found, |(name, score, deadline)| {
        let value = if kind.values == Values::Scores { &score[..] } else { &[] };
        Entry { name, value, deadline: *deadline }
    });
    // The destination may be one of the sources, which are still open.
    drop(found);
    drop(request);
    let (len, collection) = (members.len(), Collection::of(kind.values, members));
    kind.store(&client, args[0], collection, Replicated::Verbatim, notification)?;
    client.reply().count(len);
    Ok(())
}

/// `EBB.SINTERCARD` and `EBB.ZINTERCARD`. Redis checks their arguments in different orders.
pub fn count_common(kind: &'static CollectionType, client: Client<'_>, args: &[&Str]) -> Outcome {
    let (keys, options) = if kind.values == Values::Scores {
        counted_keys(&client, args)?
    } else {
        let count = args::at_least(1, args[0], "ERR numkeys should be greater than 0")?;
        let split = args[1..].split_at_checked(count);
        let (keys, options) =
            split.ok_or("ERR Number of keys can't be greater than number of args")?;
        parse_limit(options)?;
        (keys, options)
    };
    let sources = Sources::open(kind, Purpose::Reply, &client, keys)?;
    let (limit, mut count) = (parse_limit(options)?, 0);
    Request::new(Operation::Intersection, sources, keys.len()).run(|_, _| {
        count += 1;
        count != limit
    });
    client.reply().count(count);
    Ok(())
}

/// 0 for no limit.
fn parse_limit(options: &[&Str]) -> Outcome<usize> {
    options.chunks(2).try_fold(0, |_, option| match option {
        [word, limit] if word.is("LIMIT") => {
            args::at_least(0, limit, "ERR LIMIT can't be negative")
        }
        _ => Err(SYNTAX.into()),
    })
}
