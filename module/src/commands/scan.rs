//! `EBB.HSCAN`, `EBB.SSCAN` and `EBB.ZSCAN`.

use ebbtide_core::collection::Values;
use ebbtide_core::glob::{Glob, MAX_PATTERN_BYTES};

use super::args::{self, SYNTAX};
use crate::host::command::Outcome;
use crate::host::{Ctx, Str};
use crate::types::{Flavor, Members};

pub fn step(flavor: &'static Flavor, ctx: &Ctx, args: &[&Str]) -> Outcome {
    let cursor = str::from_utf8(args[1].bytes()).ok().and_then(|cursor| cursor.parse().ok());
    let mut cursor: u64 = cursor.ok_or("ERR invalid cursor")?;
    let members = Members::read(ctx, flavor, args[0])?;
    let (stored, now) = (members.stored(), members.now());

    let (mut pattern, mut count, mut with_values) = (None, 10, flavor.values != Values::None);
    // Redis does not look at the options for a missing key.
    let mut rest = if stored.is_empty() { &[] } else { &args[2..] };
    loop {
        rest = match rest {
            [] => break,
            [word, glob, rest @ ..] if word.is("MATCH") => {
                if glob.bytes().len() > MAX_PATTERN_BYTES {
                    return Err(format!(
                        "ERR a pattern may take at most {MAX_PATTERN_BYTES} bytes"
                    )
                    .into());
                }
                pattern = Some(Glob::new(glob.bytes()));
                rest
            }
            [word, number, rest @ ..] if word.is("COUNT") => {
                count = usize::try_from(args::integer(number)?)
                    .ok()
                    .filter(|count| *count > 0)
                    .ok_or(SYNTAX)?;
                rest
            }
            [word, rest @ ..] if word.is("NOVALUES") => {
                if flavor.values != Values::Bytes {
                    return Err("ERR NOVALUES option can only be used in HSCAN".into());
                }
                with_values = false;
                rest
            }
            _ => return Err(SYNTAX.into()),
        };
    }

    let (mut found, mut seen) = (Vec::new(), 0);
    loop {
        cursor = stored.scan(cursor, |entry| {
            seen += 1;
            if !entry.deadline.is_due(now)
                && pattern.as_ref().is_none_or(|glob| glob.matches(entry.name))
            {
                found.push(entry);
            }
        });
        if cursor == 0 || seen >= count {
            break;
        }
    }
    ctx.reply_array(2);
    ctx.reply_bytes(itoa::Buffer::new().format(cursor).as_bytes());
    ctx.reply_array(found.len() * (1 + usize::from(with_values)));
    for entry in found {
        ctx.reply_bytes(entry.name);
        if with_values {
            flavor.show(entry.value, |value| ctx.reply_optional(value));
        }
    }
    Ok(())
}
