//! Commands on cache entries.

use ebbtide_core::cache::{CacheEntry, Freshness, Life, SavedTerms, Token};
use ebbtide_core::time::UnixMillis;

use super::args::{self, Expiry, SYNTAX, Unit};
use crate::host::command::Outcome;
use crate::host::{Access, Class, Ctx, Flags, Str, clock};
use crate::types::{CACHE, Cached, Fetched, waiters, wrong_type};
use crate::{expiry, random};

const DEFAULT_LEASE_MS: u64 = 10_000;

/// Reads `KEYWORD value` pairs. Each keyword may be given once, and `other` takes any other pair.
#[inline]
fn options<'a, const N: usize>(
    rest: &[&'a Str],
    keywords: [&str; N],
    mut other: impl FnMut(&'a Str, &'a Str) -> Outcome,
) -> Outcome<[Option<&'a Str>; N]> {
    let (pairs, []) = rest.as_chunks() else {
        return Err(SYNTAX.into());
    };
    let mut values = [None; N];
    for [word, value] in pairs {
        match keywords.iter().position(|keyword| word.is(keyword)) {
            Some(index) if values[index].is_none() => values[index] = Some(*value),
            Some(_) => return Err(SYNTAX.into()),
            None => other(word, value)?,
        }
    }
    Ok(values)
}

fn nothing_else(_: &Str, _: &Str) -> Outcome {
    Err(SYNTAX.into())
}

/// Options that include exactly one time, and have `JITTER` first among their keywords.
#[inline]
fn timed_options<'a, const N: usize>(
    ctx: &Ctx,
    rest: &[&'a Str],
    keywords: [&str; N],
) -> Outcome<(Expiry, [Option<&'a Str>; N])> {
    let mut expiry = None;
    let values = options(rest, keywords, |word, time| {
        let unit = Unit::of(word.bytes()).filter(|_| expiry.is_none()).ok_or(SYNTAX)?;
        if args::integer(time)? <= 0 {
            return Err(args::invalid_time(ctx));
        }
        expiry = Some(Expiry::parse(ctx, unit, time, clock::now())?);
        Ok(())
    })?;
    let jitter = values[0].map(|percent| args::jitter(Some(&percent))).transpose()?;
    Ok((
        Expiry::jittered(expiry, jitter)?
            .ok_or("ERR syntax error, a TTL such as EX or PX is required")?,
        values,
    ))
}

/// A span in milliseconds, of at least `least`.
fn span(name: &str, arg: Option<&Str>, least: u64) -> Outcome<Option<u64>> {
    let Some(arg) = arg else {
        return Ok(None);
    };
    let longest = UnixMillis::LAST.since(clock::now());
    let span =
        u64::try_from(args::integer(arg)?).ok().filter(|span| (least..=longest).contains(span));
    Ok(Some(span.ok_or_else(|| format!("ERR {name} is out of range, it must be {least} or more milliseconds, within the largest deadline"))?))
}

pub fn set(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let (name, value, now) = (args[0], args[1], clock::now());
    let (expiry, [_, stale, ceiling, token]) =
        timed_options(ctx, &args[2..], ["JITTER", "STALE", "CEILING", "TOKEN"])?;
    let life = Life {
        fresh_until: expiry.draw(),
        stale_ms: span("STALE", stale, 0)?.unwrap_or(0),
        ceiling: span("CEILING", ceiling, 1)?.map_or(UnixMillis::NEVER, |ms| now.plus(ms)),
    };
    if expiry.latest.plus(life.stale_ms) > UnixMillis::LAST {
        return Err(args::invalid_time(ctx));
    }
    let mut cached = Cached::over(ctx, name, ctx.open(name, Access::Write));
    let held = token.and_then(|token| Token::parse(token.bytes()));
    if token.is_some()
        && !held.zip(cached.entry()).is_some_and(|(token, entry)| entry.accepts(token))
    {
        ctx.reply_nil();
        return Ok(());
    }
    cached.entry_or_new().fill(value.bytes(), life, held, now);
    cached.finish(Some(value), &[(Class::STRING, c"set"), (Class::GENERIC, c"expire")]);
    waiters::serve(ctx, name);
    ctx.reply_ok();
    Ok(())
}

/// Lends the entry to a read that changes nothing that is replicated.
#[inline]
fn read<R>(
    ctx: &Ctx,
    name: &Str,
    with: impl FnOnce(&mut CacheEntry) -> Option<R>,
) -> Outcome<Option<R>> {
    let mut key = ctx.open(name, Access::Read);
    if let Some(entry) = key.value_mut(&CACHE) {
        return Ok(with(entry));
    }
    if key.exists() { Err(wrong_type()) } else { Ok(None) }
}

pub fn get(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let hit = read(ctx, args[0], |entry| {
        ctx.reply_bytes(entry.fresh_value(clock::now())?);
        Cached::note_read(ctx, args[0], entry);
        Some(())
    })?;
    hit.unwrap_or_else(|| ctx.reply_nil());
    Ok(())
}

pub fn get_and_slide(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let (expiry, _) = timed_options(ctx, &args[1..], ["JITTER"])?;
    if !expiry.is_relative() {
        return Err(SYNTAX.into());
    }
    let mut cached = Cached::open(ctx, args[0])?;
    let now = cached.now;
    let fresh = cached.entry_mut().filter(|entry| entry.fresh_value(now).is_some());
    ctx.reply_optional(fresh.as_ref().and_then(|entry| entry.value()));
    if let Some(entry) = fresh {
        entry.note_read();
        entry.slide(expiry.draw(), now);
        cached.finish(None, &[(Class::GENERIC, c"expire")]);
    }
    Ok(())
}

pub fn fetch(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let name = args[0];
    let [lease, block] = options(&args[1..], ["LEASE", "BLOCK"], nothing_else)?;
    let (lease_ms, block_ms) =
        (span("LEASE", lease, 1)?.unwrap_or(DEFAULT_LEASE_MS), span("BLOCK", block, 0)?);
    let hit = read(ctx, name, |entry| {
        entry.is_settled(clock::now()).then(|| {
            Fetched { freshness: Freshness::Fresh, value: entry.value(), token: None }.reply(ctx);
            Cached::note_read(ctx, name, entry);
        })
    })?;
    if hit.is_some() {
        return Ok(());
    }

    let mut cached = Cached::open(ctx, name)?;
    let fetched = cached.fetch(lease_ms)?;
    let must_answer = || ctx.flags().intersects(Flags::CANNOT_BLOCK | Flags::MULTI | Flags::SCRIPT);
    match block_ms.filter(|_| fetched.freshness == Freshness::Busy && !must_answer()) {
        None => fetched.reply(ctx),
        Some(block_ms) => {
            let gives_up_at =
                if block_ms == 0 { UnixMillis::NEVER } else { cached.now.plus(block_ms + 1) };
            waiters::wait(
                ctx,
                name,
                lease_ms,
                gives_up_at,
                cached.entry().map_or(cached.now, CacheEntry::free_at),
            );
        }
    }
    Ok(())
}

pub fn lease(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let lease_ms = span("the lease", Some(args[1]), 1)?.unwrap_or(DEFAULT_LEASE_MS);
    let mut cached = Cached::open(ctx, args[0])?;
    let now = cached.now;
    let entry = cached.entry_mut().filter(|entry| entry.value().is_some());
    match entry.and_then(|entry| random::with(|rng| entry.lease(now, lease_ms, rng))) {
        Some(token) => {
            cached.store(None);
            ctx.reply_bytes(token.to_string().as_bytes());
        }
        None => ctx.reply_nil(),
    }
    Ok(())
}

pub fn release(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let [retry] = options(&args[2..], ["RETRY"], nothing_else)?;
    let retry_at = span("RETRY", retry, 0)?.filter(|ms| *ms > 0).map(|ms| clock::now().plus(ms));
    let mut cached = Cached::open(ctx, args[0])?;
    let offered = cached.entry_mut().zip(Token::parse(args[1].bytes()));
    let released = offered.is_some_and(|(entry, token)| entry.release(token, retry_at));
    if released {
        cached.store(None);
        drop(cached);
        waiters::serve(ctx, args[0]);
    }
    ctx.reply_int(released.into());
    Ok(())
}

pub fn invalidate(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let mut cached = Cached::open(ctx, args[0])?;
    let found = cached.entry_mut().map(CacheEntry::invalidate).is_some();
    if found {
        cached.finish(None, &[(Class::STRING, c"invalidate")]);
        waiters::serve(ctx, args[0]);
    }
    ctx.reply_int(found.into());
    Ok(())
}

/// `EBB.APPLY`. A deadline of 0 is none.
pub fn apply(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let (name, terms, value) = match args {
        [name, _, terms, value @ ..] if value.len() <= 1 => (*name, terms.bytes(), value.first()),
        _ => return Err(args::wrong_arity(ctx)),
    };
    let deadline = u64::try_from(args::integer(args[1])?).map_err(|_| args::invalid_time(ctx))?;
    let terms = SavedTerms::parse(terms).map_err(|damaged| format!("ERR {damaged}"))?;
    let mut key = ctx.open(name, Access::Write);
    expiry::listen_for_cache();
    let entry = key.value_or_default(&CACHE);
    let seen_before = (entry.value().is_some(), entry.fresh_until(), entry.lapse_at());
    entry.load(terms, value.map(|value| value.bytes()));
    let is_visible = value.is_some()
        || seen_before != (entry.value().is_some(), entry.fresh_until(), entry.lapse_at());
    key.set_deadline(if deadline == 0 { UnixMillis::NEVER } else { UnixMillis(deadline) });
    expiry::reschedule(ctx.db(), name.bytes(), &mut key);
    key.close();
    ctx.replicate_verbatim();
    if is_visible {
        ctx.signal_modified(name);
    }
    if value.is_some() {
        ctx.notify(Class::STRING, c"set", name);
    }
    waiters::look_soon(ctx.db(), name.bytes());
    ctx.reply_ok();
    Ok(())
}
