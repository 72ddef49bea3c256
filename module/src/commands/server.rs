//! Commands about the server as a whole.

use std::ops::RangeInclusive;

use ebbtide_core::event;
use ebbtide_core::forecast::Forecast;

use super::args;
use crate::events::cluster;
use crate::expiry::SCHEDULE;
use crate::host::command::Outcome;
use crate::host::{Access, Ctx, OwnedStr, Str, clock, server};
use crate::stats;
use crate::types::Value;

/// Ten years.
const FORECAST_SECONDS: RangeInclusive<i64> = 1..=10 * 366 * 86_400;
const FORECAST_BUCKETS: RangeInclusive<i64> = 1..=1000;

pub fn forecast(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let within = |name: &str, arg: &Str, range: RangeInclusive<i64>| -> Outcome<u64> {
        let value = Some(args::integer(arg)?).filter(|value| range.contains(value));
        Ok(value.ok_or_else(|| {
            format!("ERR {name} must be from {} to {}", range.start(), range.end())
        })? as u64)
    };
    let span_ms = 1000 * within("seconds", args[0], FORECAST_SECONDS)?;
    let buckets = within("buckets", args[1], FORECAST_BUCKETS)? as usize;

    let (mut forecast, samples) =
        Forecast::start(SCHEDULE.borrow_mut().db(ctx.db()), clock::now(), span_ms, buckets);
    for sample in samples {
        forecast.add_members(sample, |name, count| {
            if let Value::Members(_, collection) =
                Value::of(&mut ctx.open(&OwnedStr::new(name), Access::Inspect))
            {
                count(collection.members());
            }
        });
    }
    ctx.reply_array(buckets);
    for (start, bucket) in forecast.buckets() {
        ctx.reply_array(3);
        for number in [start.0 as f64, bucket.keys, bucket.members] {
            ctx.reply_int(number.round() as i64);
        }
    }
    Ok(())
}

pub fn streams(ctx: &Ctx, _: &[&Str]) -> Outcome {
    let names = if server::is_clustered() {
        cluster::streams(ctx)
    } else {
        vec![OwnedStr::new(event::STREAM)]
    };
    ctx.reply_array(names.len());
    names.iter().for_each(|name| ctx.reply_bytes(name.bytes()));
    Ok(())
}

pub fn reset_stats(ctx: &Ctx, _: &[&Str]) -> Outcome {
    stats::reset();
    ctx.reply_ok();
    Ok(())
}
