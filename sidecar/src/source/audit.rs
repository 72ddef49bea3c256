//! Watches every node's settings, and the events that the primaries had to drop.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::Context;
use crate::deployment::Node;
use crate::metrics::Part;
use crate::settings::{self, NodeReport, Problem, ProblemKind, Role};

const PERIOD: Duration = Duration::from_secs(5);
/// While a rule can get no events, so that the fix is soon confirmed.
const SHORT_PERIOD: Duration = Duration::from_secs(1);

pub async fn watch(context: Arc<Context>) {
    let rules: Vec<_> = context.inboxes.iter().map(|inbox| inbox.rule.clone()).collect();
    let (mut known, mut dropped) = (HashSet::new(), HashMap::new());
    while context.redis.topology().primaries.is_empty() {
        sleep(Duration::from_millis(20)).await;
    }
    loop {
        let reports = settings::inspect(&context.redis).await;
        let (mut found, mut obstacle) = (HashSet::new(), None);
        for report in &reports {
            for problem in report.problems(context.source, &rules) {
                if (problem.kind, report.role) == (ProblemKind::NoEvents, Role::Primary) {
                    obstacle.get_or_insert_with(|| problem.to_string());
                }
                found.insert(problem);
            }
        }
        found.difference(&known).for_each(log);
        let count = |problems: &HashSet<Problem>| {
            problems.iter().filter(|problem| problem.kind == ProblemKind::NoEvents).count()
        };
        let missing = count(&found);
        if missing == 0 && count(&known) > 0 {
            tracing::info!("every node now records the rules' events");
        }
        known = found;
        context.metrics.setting_problems.set(missing as i64);
        context.metrics.report(Part::Settings, obstacle);
        context.metrics.server_dropped.set(count_dropped(&reports, &mut dropped) as i64);
        sleep(if missing > 0 { SHORT_PERIOD } else { PERIOD }).await;
    }
}

fn log(problem: &Problem) {
    let (node, rule, fix) = (problem.node.to_string(), &problem.rule, &problem.fix);
    match problem.kind {
        ProblemKind::NoEvents => tracing::error!(node, rule, fix, "{}", problem.what),
        _ => tracing::warn!(node, rule, fix, "{}", problem.what),
    }
}

/// Reports what each primary has dropped since it was last seen, and returns the total.
fn count_dropped(reports: &[NodeReport], seen: &mut HashMap<Node, u64>) -> u64 {
    let primaries = reports.iter().filter(|report| report.role == Role::Primary);
    let counts = primaries.filter_map(|report| {
        let module = report.settings.as_ref().ok()?.module.as_ref()?;
        let total: u64 = module.get("ebb_events_dropped")?;
        let before = seen.insert(report.node.clone(), total).unwrap_or(0);
        // A restart resets the counter.
        let events = total.checked_sub(before).unwrap_or(total);
        if events > 0 {
            let node = report.node.to_string();
            tracing::error!(node, events, "gap: the server has dropped events; its log says why");
        }
        Some(total)
    });
    counts.sum()
}
