//! Commands that are the same for more than one type of collection.

use std::ffi::CStr;

use ebbtide_core::codec::NameList;
use ebbtide_core::collection::Values;
use ebbtide_core::event::KeyType;
use ebbtide_core::map::Entry;
use ebbtide_core::sorted::encode_score;
use ebbtide_core::time::UnixMillis;

use super::args::{self, bytes_of};
use super::listed::{self, Echo, Grammar, Options};
use crate::host::command::Outcome;
use crate::host::{Access, Ctx, Str, clock};
use crate::types::{Flavor, HASH, Members};

/// What a count reaps on its way. It counts the rest, which is some thirty times quicker.
const REAP_WHILE_COUNTING: usize = 1024;

#[inline]
pub fn one(
    flavor: &'static Flavor,
    reply: impl Fn(&Ctx, Option<Entry<'_>>),
    ctx: &Ctx,
    args: &[&Str],
) -> Outcome {
    let (mut members, name) = (Members::read(ctx, flavor, args[0])?, args[1].bytes());
    members.reap_named([name]);
    reply(ctx, members.get(name));
    Ok(())
}

pub fn many(
    flavor: &'static Flavor,
    reply: impl Fn(&Ctx, Option<Entry<'_>>),
    ctx: &Ctx,
    args: &[&Str],
) -> Outcome {
    let (mut members, names) = (Members::read(ctx, flavor, args[0])?, &args[1..]);
    members.reap_named(bytes_of(names));
    ctx.reply_array(names.len());
    bytes_of(names).for_each(|name| reply(ctx, members.get(name)));
    Ok(())
}

pub fn reply_presence(ctx: &Ctx, entry: Option<Entry<'_>>) {
    ctx.reply_int(entry.is_some().into());
}

pub fn count(flavor: &'static Flavor, ctx: &Ctx, args: &[&Str]) -> Outcome {
    let mut members = Members::read(ctx, flavor, args[0])?;
    members.reap_some(REAP_WHILE_COUNTING);
    ctx.reply_count(members.stored().count_live(members.now()));
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shown {
    Names,
    Values,
    Both,
}

pub fn all(flavor: &'static Flavor, shown: Shown, ctx: &Ctx, args: &[&Str]) -> Outcome {
    let mut members = Members::read(ctx, flavor, args[0])?;
    members.reap_all();
    let (stored, now) = (members.stored(), members.now());
    let len = stored.count_live(now);
    match (shown, flavor.key_type) {
        (Shown::Both, _) => ctx.reply_map(len),
        (_, KeyType::Set) => ctx.reply_set(len),
        _ => ctx.reply_array(len),
    }
    stored.for_each_live(now, |entry| {
        if shown != Shown::Values {
            ctx.reply_bytes(entry.name);
        }
        if shown != Shown::Names {
            ctx.reply_bytes(entry.value);
        }
    });
    Ok(())
}

pub fn remove(flavor: &'static Flavor, ctx: &Ctx, args: &[&Str]) -> Outcome {
    let mut members = Members::write(ctx, flavor, args[0])?;
    let names: Vec<_> = bytes_of(&args[1..]).collect();
    ctx.reply_count(remove_named(&mut members, &names, flavor.notices.removed, |_| {}));
    Ok(())
}

/// `EBB.REAP`. To a client it is only another way to delete.
pub fn reap(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let names = NameList::parse(args[1].bytes()).map_err(|damaged| format!("ERR {damaged}"))?;
    let key = ctx.open(args[0], Access::Write);
    let flavor = Flavor::of(&key).unwrap_or(&HASH);
    let mut members = Members::open(ctx, flavor, args[0], key, Access::Write)?;
    ctx.reply_count(remove_named(&mut members, &names, flavor.notices.expired, |_| {}));
    Ok(())
}

/// Shows each member to `removing` first, replicates the command, and returns how many there were.
pub fn remove_named(
    members: &mut Members<'_>,
    names: &[&[u8]],
    notice: &CStr,
    removing: impl Fn(Option<Entry<'_>>),
) -> usize {
    members.reap_named(names.iter().copied());
    let mut removed = 0;
    for name in names {
        let found = members.edit_existing(name, |slot| {
            removing(slot.get());
            slot.remove()
        });
        match found {
            Some(_) => removed += 1,
            None => removing(None),
        }
    }
    if removed > 0 {
        members.ctx.replicate_verbatim();
        members.changed(&[notice]);
    }
    removed
}

pub const ADD: Grammar =
    Grammar { adds: true, instead_of_time: Some("KEEPTTL"), conditions: (&[], "") };

/// `EBB.SADDEX` and `EBB.ZADDEX`
pub fn add_with_ttl(flavor: &'static Flavor, ctx: &Ctx, args: &[&Str]) -> Outcome {
    let options = ADD.parse(ctx, flavor, &args[1..], None, clock::now())?;
    let mut scores = Vec::new();
    if flavor.values == Values::Scores {
        scores = options
            .list
            .items()
            .map(|item| args::score(item[0]).map(encode_score))
            .collect::<Outcome<_>>()?;
    }
    let mut members = Members::write(ctx, flavor, args[0])?;
    members.reap_named(options.list.names());
    let mut scores = scores.iter();
    ctx.reply_count(put_listed(&mut members, &options, |_| {
        scores.next().map_or(&[], |score| score)
    }));
    Ok(())
}

/// Stores each listed member with the TTL that the options give, and returns how many are new.
#[inline]
pub fn put_listed<'a: 'v, 'v>(
    members: &mut Members<'_>,
    options: &Options<'a>,
    mut value_of: impl FnMut(&'a [&'a Str]) -> &'v [u8],
) -> usize {
    let (list, mut added) = (options.list, 0);
    let mut put = |members: &mut Members<'_>, item: &'a [&'a Str], deadline: UnixMillis| {
        let value = value_of(item);
        members.edit(list.name(item), |slot| {
            let old = slot.deadline();
            added += usize::from(old.is_none());
            slot.put(value, old.filter(|_| options.instead_of_time).unwrap_or(deadline));
        });
        true
    };
    let notice = members.flavor.notices.added;
    match options.expiry {
        Some(expiry) => {
            listed::stamp(members, list, expiry, Echo::Add, put);
            listed::finish_stamping(members, list, expiry, Some(notice));
        }
        None => {
            for item in list.items() {
                put(members, item, UnixMillis::NEVER);
            }
            members.ctx.replicate_verbatim();
            members.changed(&[notice]);
        }
    }
    added
}
