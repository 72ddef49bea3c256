//! Commands that only sets have.

use ebbtide_core::time::UnixMillis;

use super::args::{self, bytes_of};
use crate::host::command::Outcome;
use crate::host::{Ctx, OwnedStr, Str};
use crate::random;
use crate::types::{Members, SET};

const REMOVALS_PER_COMMAND: usize = 1024;

pub fn add(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let (mut members, names) = (Members::write(ctx, &SET, args[0])?, &args[1..]);
    members.reap_named(bytes_of(names));
    let mut added = 0;
    for name in bytes_of(names) {
        members.edit(name, |slot| {
            if slot.deadline().is_none() {
                slot.put(&[], UnixMillis::NEVER);
                added += 1;
            }
        });
    }
    if added > 0 {
        ctx.replicate_verbatim();
        members.changed(&[SET.notices.added]);
    }
    ctx.reply_count(added);
    Ok(())
}

pub fn pop(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let count = args::optional_count(&args[1..])?;
    let mut members = Members::write(ctx, &SET, args[0])?;
    members.reap_all();
    let (stored, now) = (members.stored(), members.now());
    let picks = random::with(|rng| stored.pick_distinct(count.unwrap_or(1), now, rng));
    let names: Vec<_> = picks.iter().map(|entry| OwnedStr::new(entry.name)).collect();
    match count {
        None => ctx.reply_optional(picks.first().map(|entry| entry.name)),
        Some(_) => reply_set(ctx, picks.iter().map(|entry| entry.name).collect()),
    }
    for name in &names {
        members.edit_existing(name.bytes(), |slot| slot.remove());
    }
    // A replica would choose others.
    for batch in OwnedStr::borrow_all(&names).chunks(REMOVALS_PER_COMMAND) {
        ctx.replicate(c"EBB.SREM", &[args[0]], batch);
    }
    if !names.is_empty() {
        members.changed(&[c"spop"]);
    }
    Ok(())
}

pub fn intersection(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let mut sets = open_all(ctx, args)?;
    sets.sort_by_key(|set| set.stored().len());
    reply_set(
        ctx,
        select(&sets[0], |name| sets[1..].iter().all(|other| other.get(name).is_some())),
    );
    Ok(())
}

pub fn difference(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let sets = open_all(ctx, args)?;
    reply_set(
        ctx,
        select(&sets[0], |name| sets[1..].iter().all(|other| other.get(name).is_none())),
    );
    Ok(())
}

pub fn union(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let sets = open_all(ctx, args)?;
    let mut seen = ahash::AHashSet::new();
    reply_set(ctx, sets.iter().flat_map(|set| select(set, |name| seen.insert(name))).collect());
    Ok(())
}

/// Due members are hidden and not reaped, since one key may be open here twice.
fn open_all<'a>(ctx: &'a Ctx, names: &[&'a Str]) -> Outcome<Vec<Members<'a>>> {
    names.iter().map(|name| Members::read(ctx, &SET, name)).collect()
}

fn select<'a>(set: &'a Members<'_>, mut keep: impl FnMut(&'a [u8]) -> bool) -> Vec<&'a [u8]> {
    let mut kept = Vec::new();
    set.stored()
        .for_each_live(set.now(), |entry| kept.extend(keep(entry.name).then_some(entry.name)));
    kept
}

fn reply_set(ctx: &Ctx, names: Vec<&[u8]>) {
    ctx.reply_set(names.len());
    names.iter().for_each(|name| ctx.reply_bytes(name));
}
