//! How fast a storm is cleared, and how long clients wait meanwhile.

use anyhow::Result;

use crate::clock;
use crate::contender::{ALL, Contender, Host, Setup};
use crate::measure::storm::{PATIENCE, Storm};
use crate::measure::{percentile, waits};
use crate::report::{Goal, Metric, Report, Unit};
use crate::rig::Rig;

pub fn keys(rig: &Rig, report: &mut Report) -> Result<()> {
    run(rig, report, Storm::Keys, Goal::OfSameServer(2.0))
}

pub fn members(rig: &Rig, report: &mut Report) -> Result<()> {
    run(rig, report, Storm::Members, Goal::OfBestPeer(2.0))
}

fn run(rig: &Rig, report: &mut Report, storm: Storm, goal: Goal) -> Result<()> {
    let what = storm.describe(rig);
    let rate = Metric::new(
        format!("Removal of {what} with one deadline"),
        Unit::PerSecond,
    )
    .goal(goal);
    let stock_valkey = Contender {
        host: Host::Valkey,
        setup: Setup::Stock,
    };
    let wait = Metric::new("A client's wait meanwhile, p99", Unit::Seconds)
        .goal(Goal::OfPeer(1.0 / 25.0, stock_valkey.into()));

    for contender in rig.turns(ALL) {
        let gathered = storm.gather(rig, contender, 20)?;
        clock::sleep_until(gathered.deadline);
        let (removed, waits) = waits::during(&gathered.node, || gathered.rate(PATIENCE))?;
        report.record(&rate, contender, removed);
        report.record(&wait, contender, percentile(waits, 0.99));
    }
    Ok(())
}
