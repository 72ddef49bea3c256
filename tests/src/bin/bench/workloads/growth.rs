//! One hash that grows to ten million fields: its slowest insert, and whether costs stay flat.

use anyhow::{Result, ensure};

use crate::contender::UNTUNED;
use crate::dataset::{Dataset, NAME_LEN};
use crate::measure::grouped;
use crate::node::Node;
use crate::report::{Goal, Metric, Report, Unit};
use crate::rig::Rig;

/// Fields per command, to save time. The slowest command bounds the slowest insert from above.
const GROUP: u64 = 20;
/// The slow log keeps commands that take this many µs. The slowest is never reported as less.
const LOGGED_FROM: i64 = 50;

pub fn run(rig: &Rig, report: &mut Report) -> Result<()> {
    let dataset = Dataset::new(1, rig.scaled(10_000_000));
    let (stage, total) = (dataset.members / 10, dataset.members);
    let slowest = format!("Slowest insert up to {} fields", grouped(total));
    let slowest = Metric::new(slowest, Unit::Seconds).goal(Goal::Figure(0.001));

    for contender in rig.turns_with_peers_once(UNTUNED) {
        let node = rig.start(contender)?;
        node.set("slowlog-log-slower-than", LOGGED_FROM);
        node.set("slowlog-max-len", 10_000);
        let hsetex = contender.spell("EBB.HSETEX hash:# EX 86400 FIELDS <n> [ <member> <value> ]");
        let (empty, mut worst, mut stages) = (node.memory(), LOGGED_FROM, Vec::new());
        for size in (stage..=total).step_by(stage as usize) {
            let batch = dataset.fill_in_groups(hsetex, GROUP, size - stage..size);
            node.run("SLOWLOG RESET");
            let cpu = node.time(&batch)?.0 / stage as f64;
            worst = worst.max(slowest_logged(&node)?);
            node.run("SLOWLOG RESET");
            stages.push((size, cpu, (node.memory() - empty) / size as f64));
        }
        report.record(&slowest, contender, worst as f64 / 1e6);
        for (size, cpu, bytes) in [stages[0], stages[9]] {
            let metric =
                |what, unit| Metric::new(format!("{what} per field at {}", grouped(size)), unit);
            report.record(&metric("CPU", Unit::Seconds), contender, cpu);
            let payload = (NAME_LEN + dataset.value_len) as f64;
            report.record(&metric("Overhead", Unit::Bytes), contender, bytes - payload);
        }
    }
    Ok(())
}

fn slowest_logged(node: &Node) -> Result<i64> {
    let log = node.run("SLOWLOG GET -1");
    ensure!(
        log.items().len() < 10_000,
        "the slow log of {} overflowed",
        node.contender
    );
    Ok(log
        .items()
        .iter()
        .map(|entry| entry[2].int())
        .max()
        .unwrap_or(0))
}
