//! Reads an event stream and routes its events, and reads the rules' queues beside it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use redis::{FromRedisValue, RedisError, RedisResult};
use tokio::time::{sleep, timeout};

use super::context::{Context, PAUSE_AFTER_ERROR};
use super::registrar::View;
use super::source::Source;
use crate::decision::{Holder, Lane, Routed};
use crate::deployment::{Deployment, Mode, RESPONSE_TIMEOUT};
use crate::entry::Read;
use crate::store::claims::{Claims, Reading, has_vanished};
use crate::store::page::{MAX_ENTRIES, Stored};
use crate::store::released::ReleasedGroups;
use crate::store::{registry, survey};

/// How long a read blocks. Each one counts as a hit in the server's statistics, so it is long.
const BLOCK: Duration = Duration::from_secs(10);
/// A blocking read cannot be bounded in bytes, so it takes few entries. Pages follow if it is full.
const BLOCKING_COUNT: usize = 4;
/// In a backlog, how long the next read waits for busy rules before their events are queued.
/// That costs a copy, which a fast handler is spared, while a slow one holds up nobody for long.
const WAIT_FOR_ROOM: Duration = Duration::from_millis(100);

pub async fn read_events(context: &Context, source: &Source) {
    let (claims, mut is_active) = (context.claims(source.events()), source.is_active.subscribe());
    while is_active.wait_for(|is_active| *is_active).await.is_ok() {
        source.used.insert(source.events());
        let blocking = context.redis.private(BLOCK + RESPONSE_TIMEOUT);
        // Starting with a page also shows at once that this consumer is there.
        let (mut has_more, mut reading) = (true, Reading::default());
        while *is_active.borrow() {
            context.wait_for_room(|engine| !engine.is_full(source.number)).await;
            let read = match has_more {
                true => read_page(context, source, &claims, &mut reading).await,
                false => wait_for_events(context, source, &claims, &blocking).await,
            };
            match read {
                Ok(Some(more)) => has_more = more,
                Ok(None) => break,
                Err(error) => {
                    has_more = true;
                    context.note_change(&source.name);
                    match error.downcast_ref::<RedisError>().is_some_and(has_vanished) {
                        true => context.alarm.notify_one(),
                        false => context.complain("cannot read events", &source.name, error),
                    }
                    sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }
}

/// Returns whether more events may be waiting.
async fn read_page(
    context: &Context,
    source: &Source,
    claims: &Claims,
    reading: &mut Reading,
) -> Result<Option<bool>> {
    let claiming = source.claiming.lock().await;
    let (entries, has_more) = claims.read(reading, MAX_ENTRIES).await?;
    if !entries.is_empty() {
        let view = context.registrar.confirm().await?;
        let routed = route(context, source, claims, entries, &view).await?;
        drop(claiming);
        if has_more {
            let room = context.wait_for_room(|engine| {
                let mut schedules = routed.direct.iter().map(|rule| engine.schedule(*rule));
                schedules.all(|schedule| schedule.room() > 0)
            });
            timeout(WAIT_FOR_ROOM + routed.extra_time, room).await.ok();
        }
    }
    Ok(Some(has_more))
}

/// Returns whether more events may be waiting, or `None` if the connection must be given up.
async fn wait_for_events(
    context: &Context,
    source: &Source,
    claims: &Claims,
    blocking: &Deployment,
) -> Result<Option<bool>> {
    let (read, key) = (claims.blocking_read(BLOCKING_COUNT, BLOCK), source.name.as_bytes());
    let read = async {
        if context.redis.topology().mode == Mode::Cluster {
            return Ok((blocking.query(key, &read).await?, None));
        }
        // The stamp is asked for in the same round trip, and is read when the wait has ended.
        let mut both = redis::pipe();
        both.add_command(read).add_command(registry::stamp());
        let replies = redis::Value::Array(blocking.pipeline(key, &both).await?);
        let (entries, stamp) = FromRedisValue::from_redis_value(replies)?;
        RedisResult::Ok((entries, Some(stamp)))
    };
    let (Read(entries), stamp) = tokio::select! {
        biased;
        reply = read => reply?,
        () = context.reconnect.notified() => return Ok(None),
    };
    let (db, has_more) = (context.redis.db(), entries.len() == BLOCKING_COUNT);
    if !entries.is_empty() {
        let _claiming = source.claiming.lock().await;
        let view = match stamp {
            Some(stamp) => context.registrar.confirm_stamp(stamp).await?,
            None => context.registrar.confirm().await?,
        };
        let entries = entries.into_iter().map(|entry| Stored::parse(db, entry.id, &entry.fields));
        route(context, source, claims, entries.collect(), &view).await?;
    }
    Ok(Some(has_more))
}

/// Gives claimed entries to the engine. `view` must have been confirmed after they were claimed.
pub async fn route(
    context: &Context,
    source: &Source,
    claims: &Claims,
    entries: Vec<Stored>,
    view: &View,
) -> Result<Routed> {
    let mut released = ReleasedGroups::default();
    if source.is_upgrading.load(Relaxed) {
        released = ReleasedGroups::of(&survey::state(&context.redis, &source.name).await?);
        context.alarm.notify_one();
    }
    let arrivals = context.sift(claims, entries).await;
    let bytes = arrivals.iter().map(|arrival| arrival.event.size()).sum::<usize>();
    // An unreadable entry has no size here, but it must be trimmed too.
    source.untrimmed_bytes.fetch_add(bytes.max(1), Relaxed);
    let is_served = |rule: &str, id| released.owns(rule, id);
    Ok(context.engine(|engine| {
        engine.accept_events(source.number, arrivals, &view.routes, is_served, Instant::now())
    }))
}

/// Reads a rule's new lane whenever it is said to have entries, as fast as the rule has room.
pub async fn read_queue(context: &Context, source: &Source, rule: usize) {
    loop {
        source.has_queued[rule].notified().await;
        // Boxed, since there is one of these for every rule and most never get this far.
        Box::pin(empty_queue(context, source, rule)).await;
    }
}

async fn empty_queue(context: &Context, source: &Source, rule: usize) {
    let holder = Holder::Queue { source: source.number, rule, lane: Lane::New };
    let (claims, mut reading) = (context.claims(holder), Reading::default());
    source.used.insert(holder);
    let accept = |arrivals, has_more| {
        context
            .engine(|e| e.accept_queued(source.number, rule, arrivals, has_more, Instant::now()));
    };
    loop {
        context.wait_for_room(|engine| engine.schedule(rule).room() > 0).await;
        let read = async {
            let _permit = source.page_permit().await;
            let room = context.engine(|engine| engine.schedule(rule).room());
            claims.read(&mut reading, room.max(1)).await
        };
        match read.await {
            Ok((entries, has_more)) => {
                accept(context.sift(&claims, entries).await, has_more);
                if !has_more {
                    return;
                }
            }
            // The keeper says so again if the queue still has entries.
            Err(error) => {
                if !has_vanished(&error) {
                    context.complain("cannot read a queue", &claims.stream, error);
                }
                return accept(Vec::new(), false);
            }
        }
    }
}
