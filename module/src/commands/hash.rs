//! Commands that only hashes have.

use ebbtide_core::map::Entry;
use ebbtide_core::time::UnixMillis;

use super::decimal::Decimal;
use super::listed::{self, Echo, Grammar, List};
use super::{args, members, ttl};
use crate::host::command::Outcome;
use crate::host::{Ctx, Str, clock};
use crate::types::{HASH, Members};

const SET: Grammar = Grammar {
    conditions: (&["FNX", "FXX"], "ERR Only one of FXX or FNX arguments can be specified"),
    ..members::ADD
};
const GET: Grammar =
    Grammar { adds: false, instead_of_time: Some("PERSIST"), conditions: (&[], "") };

pub fn reply_value(ctx: &Ctx, entry: Option<Entry<'_>>) {
    ctx.reply_optional(entry.map(|entry| entry.value));
}

pub fn reply_length(ctx: &Ctx, entry: Option<Entry<'_>>) {
    ctx.reply_count(entry.map_or(0, |entry| entry.value.len()));
}

pub fn set(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let (pairs, []) = args[1..].as_chunks() else {
        return Err(args::wrong_arity(ctx));
    };
    let mut members = Members::write(ctx, &HASH, args[0])?;
    members.reap_named(pairs.iter().map(|[field, _]| field.bytes()));
    ctx.reply_count(put_pairs(&mut members, pairs));
    Ok(())
}

pub fn set_if_absent(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let (mut members, field) = (Members::write(ctx, &HASH, args[0])?, args[1]);
    members.reap_named([field.bytes()]);
    let exists = members.get(field.bytes()).is_some();
    ctx.reply_count(if exists { 0 } else { put_pairs(&mut members, &[[field, args[2]]]) });
    Ok(())
}

/// Replicates the command, and returns how many fields are new.
fn put_pairs(members: &mut Members<'_>, pairs: &[[&Str; 2]]) -> usize {
    let mut added = 0;
    for [field, value] in pairs {
        members.edit(field.bytes(), |slot| {
            added += usize::from(slot.deadline().is_none());
            slot.put(value.bytes(), UnixMillis::NEVER);
        });
    }
    members.ctx.replicate_verbatim();
    members.changed(&[HASH.notices.added]);
    added
}

pub fn set_with_ttl(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let options = SET.parse(ctx, &HASH, &args[1..], None, clock::now())?;
    let mut members = Members::write(ctx, &HASH, args[0])?;
    members.reap_named(options.list.names());
    let allowed = options.condition.is_none_or(|condition| {
        options.list.names().all(|field| members.get(field).is_some() == (condition == "FXX"))
    });
    if allowed {
        members::put_listed(&mut members, &options, |item| item[1].bytes());
    }
    ctx.reply_int(allowed.into());
    Ok(())
}

pub fn get_with_ttl(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let mut members = Members::write(ctx, &HASH, args[0])?;
    let options = GET.parse(ctx, &HASH, &args[1..], None, members.clock)?;
    let list = options.list;
    members.reap_named(list.names());
    ctx.reply_array(list.items().len());
    let Some(expiry) = options.expiry else {
        list.names().for_each(|field| reply_value(ctx, members.get(field)));
        if options.instead_of_time {
            ttl::clear_deadlines(&mut members, list, |_| {});
        }
        return Ok(());
    };
    let changed =
        listed::stamp(&mut members, list, expiry, Echo::Expire(None), |members, item, deadline| {
            reply_value(ctx, members.get(list.name(item)));
            ttl::set_deadline(members, list.name(item), deadline, None) > 0
        });
    if changed {
        listed::finish_stamping(&mut members, list, expiry, None);
    }
    Ok(())
}

pub fn take(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let mut members = Members::write(ctx, &HASH, args[0])?;
    let fields: Vec<_> = List::alone(&HASH, &args[1..])?.names().collect();
    ctx.reply_array(fields.len());
    members::remove_named(&mut members, &fields, HASH.notices.removed, |entry| {
        reply_value(ctx, entry)
    });
    Ok(())
}

pub fn increment(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let increment = args::integer(args[2])?;
    let mut members = Members::write(ctx, &HASH, args[0])?;
    let sum = update(&mut members, args[1], |old| {
        let old = args::parse_integer(old).ok_or("ERR hash value is not an integer")?;
        Ok(old.checked_add(increment).ok_or("ERR increment or decrement would overflow")?)
    })?;
    ctx.replicate_verbatim();
    members.changed(&[c"hincrby"]);
    ctx.reply_int(sum);
    Ok(())
}

pub fn increment_float(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let increment = Decimal::parse(args[2].bytes()).ok_or("ERR value is not a valid float")?;
    if !increment.is_finite() {
        return Err("ERR value is NaN or Infinity".into());
    }
    let mut members = Members::write(ctx, &HASH, args[0])?;
    let sum = update(&mut members, args[1], |old| {
        let old = Decimal::parse(old).ok_or("ERR hash value is not a float")?;
        Ok(old.plus(increment).ok_or("ERR increment would produce NaN or Infinity")?)
    })?;
    // The arithmetic is in software, so every replica gets the same digits.
    ctx.replicate_verbatim();
    members.changed(&[c"hincrbyfloat"]);
    ctx.reply_bytes(sum.as_bytes());
    Ok(())
}

/// Replaces a field's value, which is 0 if it is missing, and keeps its TTL.
fn update<T: ToString>(
    members: &mut Members<'_>,
    field: &Str,
    compute: impl FnOnce(&[u8]) -> Outcome<T>,
) -> Outcome<T> {
    members.reap_named([field.bytes()]);
    let old = members.get(field.bytes());
    let deadline = old.map_or(UnixMillis::NEVER, |entry| entry.deadline);
    let new = compute(old.map_or(b"0", |entry| entry.value))?;
    members.edit(field.bytes(), |slot| slot.put(new.to_string().as_bytes(), deadline));
    Ok(new)
}
