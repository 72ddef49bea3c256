//! Whether somebody reads each event, so that it can be trimmed.

use redis::{RedisResult, Value, cmd};

use super::report::{Finding, Report};
use crate::config::Source;
use crate::deployment::{Deployment, Info, Node};
use crate::streams;
use crate::tools::backlog::{Backlog, Group};
use crate::tools::target::Connected;
use crate::tools::text::{counted, span};

const CHECK: &str = "groups";

pub async fn examine(connected: &Connected, report: &mut Report) {
    let redis = &connected.redis;
    let backlog = Backlog::read(redis, &connected.rules).await;
    report.extend(backlog.groups.values().filter_map(dead_letters));
    if connected.source == Source::Keyspace {
        return;
    }

    for error in &backlog.errors {
        let fix = if error.contains("WRONGTYPE") {
            "rename the key that has the stream's name"
        } else {
            "check that the node is up, and that this user may read ebb:*"
        };
        report.add(Finding::problem(CHECK, format!("cannot read {error}"), fix));
    }
    if backlog.unclaimed > 0 {
        report.add(unclaimed(backlog.unclaimed, redis.db()));
    }
    report.extend(backlog.groups.iter().map(|(name, group)| reading(name, group)));

    for stream in streams::list(redis).await.streams {
        // A user who may not `SELECT` cannot see other databases, which is no fault.
        let elsewhere = other_databases(redis, &stream.node, &stream.name).await;
        report.extend(elsewhere.unwrap_or_default());
    }
}

fn dead_letters(group: &Group) -> Option<Finding> {
    let rule = group.rule.as_ref().filter(|_| group.dead_letters > 0)?;
    let what = format!("rule `{rule}` gave up on {}", counted(group.dead_letters, "event"));
    let fix = format!("see why with `ebbtide dead list {rule}`, then replay or purge them");
    Some(Finding::warning("dead", what, fix))
}

fn unclaimed(events: u64, db: i64) -> Finding {
    let events = counted(events, "event");
    let what = format!("database {db} has {events} and no group, so nothing trims its stream");
    let fix = "run a sidecar on that database, or use ebb.watch in place of ebb.events";
    Finding::warning(CHECK, what, fix)
}

fn reading(name: &str, group: &Group) -> Finding {
    let waiting = counted(group.waiting(), "event");
    if group.streams.is_empty() {
        let what = format!("there is no group {name}, so its rule has never run");
        return Finding::warning(CHECK, what, "start `ebbtide run`");
    }
    if !group.abandoned {
        let Some(age) = group.behind() else {
            return Finding::ok(CHECK, format!("{name} keeps up, with {waiting} to go"));
        };
        let what = format!("{name} is {} behind, with {waiting} to go", span(age));
        let fix = "its handler fails or is too slow; see its consumer's log";
        return Finding::warning(CHECK, what, fix);
    }
    let what = format!("nobody reads {name}, which keeps {waiting} from being trimmed");
    let fix = match &group.rule {
        Some(rule) => format!("start its sidecar, or `ebbtide retire {rule}`"),
        None => format!("start its consumer, or XGROUP DESTROY it on {}", group.streams.join(", ")),
    };
    Finding::problem(CHECK, what, fix)
}

/// `ebb.events` applies to every database, and a sidecar reads one.
async fn other_databases(
    redis: &Deployment,
    node: &Node,
    stream: &str,
) -> RedisResult<Vec<Finding>> {
    let keyspace: Info = redis.query_on(node, cmd("INFO").arg("keyspace")).await?;
    let in_use = |db: &i64| *db != redis.db() && keyspace.text(&format!("db{db}")).is_some();
    // Connections of its own, because it selects other databases on them.
    let other = redis.private(crate::deployment::RESPONSE_TIMEOUT);
    let mut findings = Vec::new();
    for db in (0..1024).filter(in_use) {
        other.query_on::<()>(node, cmd("SELECT").arg(db)).await?;
        let events: u64 = other.query_on(node, cmd("XLEN").arg(stream)).await?;
        let groups = cmd("XINFO").arg(("GROUPS", stream)).clone();
        if events > 0 && other.query_on::<Vec<Value>>(node, &groups).await?.is_empty() {
            findings.push(unclaimed(events, db).on(node));
        }
    }
    Ok(findings)
}
