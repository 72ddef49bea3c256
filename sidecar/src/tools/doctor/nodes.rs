//! What can be wrong with one node. Replicas count as much as primaries, for they become them.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use redis::cmd;

use super::report::{Finding, Report};
use super::saved;
use crate::config::Source;
use crate::deployment::{Deployment, Info, Node};
use crate::settings::{NodeReport, ProblemKind, Role};
use crate::tools::target::Connected;
use crate::tools::text::{counted, span};

const EVENTS: &str = "ebb.events";
const WATCH: &str = "ebb.watch";
/// The settings that say what Ebbtide acts on.
pub const PATTERN_SETTINGS: [&str; 2] = [EVENTS, WATCH];

/// A node that answered.
pub struct Patient<'a> {
    pub node: &'a Node,
    pub role: Role,
    pub info: &'a Info,
    pub module: Option<&'a Info>,
    config: Option<&'a HashMap<String, String>>,
}

pub async fn examine<'a>(
    connected: &Connected,
    inspected: &'a [NodeReport],
    report: &mut Report,
) -> Vec<Patient<'a>> {
    let mut patients = Vec::new();
    for NodeReport { node, role, settings } in inspected {
        match settings {
            Ok(settings) => patients.push(Patient {
                node,
                role: *role,
                info: &settings.info,
                module: settings.module.as_ref(),
                config: settings.config.as_ref(),
            }),
            Err(error) => {
                let what = format!("the node cannot be examined: {error}");
                let fix = "check that it is up, and that this user may run INFO there";
                report.add(Finding::problem("nodes", what, fix).on(node));
            }
        }
    }

    for patient in &patients {
        let mut findings = Vec::new();
        if connected.source == Source::Stream {
            findings.push(patient.module_version(&patients));
        }
        if let Some(module) = patient.module {
            findings.extend(patient.settings(&patients));
            findings.extend(saved::examine(&connected.redis, patient).await);
            findings.extend(patient.record(module));
        }
        if patient.module.is_some() && patient.setting(EVENTS) != Some("") {
            findings.push(patient.eviction());
            findings.push(patient.persistence(&connected.redis).await);
        }
        report.extend(findings.into_iter().map(|found| found.on(patient.node)));
    }
    for inspected in inspected.iter().filter(|_| !connected.rules.is_empty()) {
        report.extend(rules(connected, inspected));
    }
    patients
}

fn rules(connected: &Connected, inspected: &NodeReport) -> Vec<Finding> {
    let problems = inspected.problems(connected.source, &connected.rules);
    if problems.is_empty() {
        return vec![Finding::ok("rules", "every rule can get events").on(&inspected.node)];
    }
    // Those that concern the whole node have been reported above.
    let is_new = |rule: &Option<_>| rule.is_some() || connected.source == Source::Keyspace;
    let problems = problems.into_iter().filter(|problem| is_new(&problem.rule));
    let findings = problems.map(|problem| {
        let finding = match problem.kind {
            ProblemKind::NoEvents => Finding::problem("rules", problem.what, problem.fix),
            _ => Finding::warning("rules", problem.what, problem.fix),
        };
        finding.on(&problem.node)
    });
    findings.collect()
}

impl Patient<'_> {
    pub fn setting(&self, name: &str) -> Option<&str> {
        Some(self.config?.get(name)?.trim())
    }

    fn patterns(&self, name: &str) -> BTreeSet<&str> {
        let setting = self.setting(name).unwrap_or_default();
        setting.split_ascii_whitespace().collect()
    }

    fn version(&self) -> Option<&str> {
        self.module?.text("ebb_version")
    }

    fn module_version(&self, all: &[Patient]) -> Finding {
        let server = match self.info.text("valkey_version") {
            Some(version) => format!("Valkey {version}"),
            None => format!("Redis {}", self.info.text("redis_version").unwrap_or("?")),
        };
        let Some(version) = self.version() else {
            let fix = "add `loadmodule /path/to/libebbtide.so` to its config, replicas first";
            return Finding::problem("module", format!("{server} runs without Ebbtide"), fix);
        };
        let what = format!("{server} runs Ebbtide {version}");
        match all.iter().filter_map(Patient::version).find(|v| *v != version) {
            Some(other) => {
                let what = format!("{what}, and another node {other}");
                Finding::warning("module", what, "finish the upgrade, replicas first")
            }
            None => Finding::ok("module", what),
        }
    }

    fn settings(&self, all: &[Patient]) -> Vec<Finding> {
        if self.config.is_none() {
            let what = "CONFIG GET is not allowed, so the settings are unchecked";
            return vec![Finding::warning("settings", what, "grant +config|get")];
        }
        let mut findings = Vec::new();
        for name in PATTERN_SETTINGS {
            let wanted: BTreeSet<_> = all.iter().flat_map(|node| node.patterns(name)).collect();
            let is = self.setting(name).unwrap_or_default();
            if self.patterns(name) != wanted {
                let wanted = Vec::from_iter(wanted).join(" ");
                let what = format!("{name} is {is:?}, which lacks what other nodes have");
                let fix = format!("CONFIG SET {name} {wanted:?}, then CONFIG REWRITE");
                findings.push(Finding::problem("settings", what, fix));
            } else if !wanted.is_empty() {
                findings.push(Finding::ok("settings", format!("{name} is {is:?}")));
            }
        }
        if findings.is_empty() {
            let what = "ebb.events and ebb.watch are empty: no events, and ordinary keys go late";
            let fix = "to change that, name the keys, as in CONFIG SET ebb.events \"order:*\"";
            findings.push(Finding::warning("settings", what, fix));
        }
        if self.setting("ebb.active-expire") == Some("no") {
            let what = "ebb.active-expire is no, so Ebbtide removes only what is accessed";
            let fix = "CONFIG SET ebb.active-expire yes";
            findings.push(Finding::warning("settings", what, fix));
        }
        findings
    }

    fn eviction(&self) -> Finding {
        let policy = self.info.text("maxmemory_policy").unwrap_or_default();
        match policy.strip_prefix("allkeys-") {
            Some(order) if self.info.get::<u64>("maxmemory") != Some(0) => {
                let what = format!("maxmemory-policy {policy} can evict the event stream");
                let fix = format!("CONFIG SET maxmemory-policy volatile-{order}, or noeviction");
                Finding::problem("eviction", what, fix)
            }
            _ => Finding::ok("eviction", "the event stream cannot be evicted"),
        }
    }

    async fn persistence(&self, redis: &Deployment) -> Finding {
        const FIX: &str = "CONFIG SET appendonly yes, then CONFIG REWRITE";
        let failed = |field| self.info.text(field) == Some("err");
        if failed("aof_last_write_status") || failed("rdb_last_bgsave_status") {
            let fix = "see the server's log; the disk may be full";
            return Finding::problem("persistence", "the last write to disk failed", fix);
        }
        if self.info.text("aof_enabled") == Some("1") {
            return Finding::ok("persistence", "the append-only file is on");
        }
        let save = cmd("CONFIG").arg(("GET", "save")).clone();
        match redis.query_on::<(String, String)>(self.node, &save).await {
            Ok((_, schedule)) if schedule.is_empty() => {
                let what = "nothing is saved, so a restart loses every deadline and event";
                Finding::problem("persistence", what, FIX)
            }
            _ => {
                let what = "with no append-only file, a crash loses all since the last snapshot";
                Finding::warning("persistence", what, FIX)
            }
        }
    }

    /// What the module's counters say has happened.
    fn record(&self, module: &Info) -> Vec<Finding> {
        let count = |field| module.get::<u64>(field).unwrap_or_default();
        let mut findings = vec![match count("ebb_events_dropped") {
            0 => Finding::ok("dropped", "no event has been dropped"),
            dropped => {
                let cause = match self.setting("ebb.events-max-len") {
                    None | Some("0") => "keep ebb:events from being evicted or overwritten",
                    Some(_) => "raise ebb.events-max-len, or set it to 0",
                };
                let what = format!("the node has dropped {}", counted(dropped, "event"));
                let fix = format!("{cause}; EBB.RESETSTAT then clears the count");
                Finding::problem("dropped", what, fix)
            }
        }];
        if count("ebb_panics") > 0 {
            let what = format!("the module caught {}", counted(count("ebb_panics"), "panic"));
            let fix = "report it as a bug, with the server's log";
            findings.push(Finding::problem("module", what, fix));
        }
        let expired = count("ebb_expired_keys") + count("ebb_expired_members");
        if self.role == Role::Primary && expired > 0 {
            let [median, p99] = ["ebb_lag_p50_us", "ebb_lag_p99_us"]
                .map(|field| span(Duration::from_micros(count(field))));
            let what = format!("removal follows the deadline by {median}, and {p99} at p99");
            findings.push(Finding::ok("lag", what));
        }
        findings
    }
}
