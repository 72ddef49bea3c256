//! `EBB.HRANDFIELD`, `EBB.SRANDMEMBER` and `EBB.ZRANDMEMBER`.

use ebbtide_core::collection::Values;
use ebbtide_core::sorted::decode_score;

use super::args::{self, SYNTAX};
use crate::host::{Client, Outcome, Str};
use crate::random;
use crate::types::CollectionType;

/// A negative count may repeat members, so these bound a reply that the collection's size does not.
const MAX_REPEATING_PICKS: usize = 1_000_000;
const MAX_REPEATING_BYTES: usize = 512 * 1024 * 1024;

pub fn pick(kind: &'static CollectionType, client: Client<'_>, args: &[&Str]) -> Outcome {
    let count = args.get(1).map(|count| args::integer(count)).transpose()?;
    let with_values = match args.get(2..).unwrap_or_default() {
        [] => false,
        [word] if word.is("WITHVALUES") && kind.values == Values::Bytes => true,
        [word] if word.is("WITHSCORES") && kind.values == Values::Scores => true,
        _ => return Err(SYNTAX.into()),
    };
    let too_many = || {
        format!("ERR value is out of range, a negative count may return {MAX_REPEATING_PICKS} members and 512 MB").into()
    };
    let wanted = count.map_or(1, |count| count.unsigned_abs() as usize);
    let repeating = count.is_none_or(|count| count < 0);
    if repeating && wanted > MAX_REPEATING_PICKS {
        return Err(too_many());
    }
    if with_values && wanted as u64 > i64::MAX as u64 / 2 {
        return Err("ERR value is out of range".into());
    }

    let (view, reply) = (kind.read_whole(&client, args[0])?, client.reply());
    let (stored, now) = (view.stored(), view.now());
    if count.is_none() {
        reply.optional(random::with(|rng| stored.pick_one(now, rng)).map(|entry| entry.name));
        return Ok(());
    }
    let picks = random::with(|rng| {
        if repeating {
            stored.pick_repeating(wanted, now, rng)
        } else {
            stored.pick_distinct(wanted, now, rng)
        }
    });
    let bytes = picks
        .iter()
        .map(|entry| entry.name.len() + if with_values { entry.value.len() } else { 0 });
    if repeating && bytes.sum::<usize>() > MAX_REPEATING_BYTES {
        return Err(too_many());
    } else if with_values {
        let start_pair = reply.pairs(picks.len());
        for entry in picks {
            start_pair();
            reply.bytes(entry.name);
            match kind.values {
                Values::Scores => reply.double(decode_score(entry.value)),
                _ => reply.bytes(entry.value),
            }
        }
    } else {
        reply.array(picks.len());
        picks.iter().for_each(|entry| reply.bytes(entry.name));
    }
    Ok(())
}
