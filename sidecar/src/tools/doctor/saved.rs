//! Whether a node would still have the module and its settings after a restart.
//!
//! No command shows a server's config file. On the server's own machine the file is read. From
//! elsewhere, the command counters tell whether something was changed and never rewritten.

use std::fs;
use std::path::Path;

use redis::cmd;

use super::nodes::{PATTERN_SETTINGS, Patient};
use super::report::Finding;
use crate::deployment::{Deployment, Info};

const CHECK: &str = "saved";

pub async fn examine(redis: &Deployment, patient: &Patient<'_>) -> Vec<Finding> {
    let counters = cmd("INFO").arg("commandstats").clone();
    let counters = redis.query_on(patient.node, &counters).await;
    let counters: Info = counters.unwrap_or_default();
    let ran = |command| succeeded(&counters, command).unwrap_or(false);
    let (loaded, changed) = (ran("module|load") || ran("module|loadex"), ran("config|set"));

    let path = patient.info.text("config_file").unwrap_or_default();
    let fix = match path {
        "" => "the server has no config file, so add it to its command line",
        _ => "CONFIG REWRITE",
    };
    let mut findings = Vec::new();
    if let Some(file) = local_file(patient.info, path) {
        if loaded && !values(&file, "loadmodule").any(|module| module.contains("ebbtide")) {
            let what = "the module was loaded by a command, and is not in the config file";
            findings.push(Finding::problem(CHECK, what, fix));
        }
        for name in PATTERN_SETTINGS {
            let Some(live) = patient.setting(name) else {
                continue;
            };
            // A setting that is not in the file, and was never changed, is from the command line.
            let saved = values(&file, name).last().or(changed.then_some(""));
            if let Some(saved) = saved.filter(|saved| !spells(saved, live)) {
                let what = format!("{name} is {live:?}, but {saved:?} in the config file");
                findings.push(Finding::problem(CHECK, what, fix));
            }
        }
    } else if loaded && !ran("config|rewrite") {
        let what = "a module was loaded by a command, and no CONFIG REWRITE has followed";
        findings.push(Finding::problem(CHECK, what, fix));
    } else if changed && !ran("config|rewrite") {
        let what = "a setting was changed by CONFIG SET, and no CONFIG REWRITE has followed";
        findings.push(Finding::warning(CHECK, what, fix));
    }
    if findings.is_empty() {
        findings.push(Finding::ok(CHECK, "no sign of a change that a restart would lose"));
    }
    findings
}

fn succeeded(counters: &Info, command: &str) -> Option<bool> {
    let line = counters.text(&format!("cmdstat_{command}"))?;
    let count = |name| line.split(',').find_map(|pair| pair.strip_prefix(name));
    Some(count("calls=")? != count("failed_calls=")?)
}

/// The config file, if the server runs on this machine and the file is all of its config.
fn local_file(info: &Info, path: &str) -> Option<String> {
    let process = info.get::<u32>("process_id")?;
    let program = fs::read_to_string(format!("/proc/{process}/comm")).ok()?;
    let is_here = program.trim().ends_with("-server") && Path::new(path).is_file();
    let file = is_here.then(|| fs::read_to_string(path))?.ok()?;
    let is_whole = values(&file, "include").next().is_none();
    is_whole.then_some(file)
}

fn values<'a>(file: &'a str, setting: &'a str) -> impl Iterator<Item = &'a str> {
    file.lines().filter_map(move |line| {
        let (name, value) = line.trim().split_once(char::is_whitespace)?;
        let value = value.trim().trim_matches(['"', '\'']).trim();
        name.eq_ignore_ascii_case(setting).then_some(value)
    })
}

/// `CONFIG REWRITE` escapes what is not printable ASCII, and a person may not.
fn spells(saved: &str, live: &str) -> bool {
    saved == live || saved == live.as_bytes().escape_ascii().to_string()
}
