//! From a key's deadline to a local webhook, against BullMQ's delayed jobs.

use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, ensure};
use ebbtide_tests::Process;

use super::sink::Sink;
use crate::clock;
use crate::contender::ALL;
use crate::measure::lag::{Lags, Probe, Timetable, VALUE};
use crate::node::Node;
use crate::report::{Column, Goal, Metric, Report, Side, Unit};
use crate::rig::Rig;

const DELAYED_JOBS: &str = include_str!("delayed_jobs.py");

pub fn run(rig: &Rig, report: &mut Report) -> Result<()> {
    let median = Metric::new("Deadline to handler at 1,000 events/s, median", Unit::Seconds);
    let p99 = Metric::new("Deadline to handler at 1,000 events/s, p99", Unit::Seconds)
        .goal(Goal::Figure(0.005))
        .goal(Goal::OfBestPeer(0.1));
    let span = rig.scaled(1500);
    let count = span;

    // BullMQ waits in a blocking command whose timeout the server checks at `hz`, so tuning helps.
    for contender in rig.turns(ALL) {
        let (column, lags) = if contender.is_ebbtide() {
            (contender.into(), by_sidecar(&rig.start(contender)?, count, span)?)
        } else if contender.host == rig.servers[0].0 {
            let column = Column::named(Side::Peer, &format!("BullMQ, {contender}"));
            (column, by_bullmq(&rig.start(contender)?, count, span)?)
        } else {
            continue;
        };
        report.record(&p99, column.clone(), lags.percentile(0.99));
        report.record(&median, column, lags.percentile(0.5));
    }
    Ok(())
}

fn by_sidecar(node: &Node, count: u64, span: u64) -> Result<Lags> {
    node.set_ebb("ebb.events", "probe:*");
    let (sender, calls) = mpsc::channel();
    let origin = clock::now();
    let sink = Sink::start(move |path| {
        sender.send((path[1..].parse::<u64>(), clock::seconds_since(origin))).ok();
    })?;
    let action = format!("webhook = {{ url = '{}/{{{{ captures[0] }}}}' }}", sink.url());
    let _sidecar = super::start(node, "probe:*", &action);

    let timetable = Timetable::soon(count, span);
    timetable.write(node, Probe::Key(VALUE))?;
    clock::sleep_until(timetable.end());
    let mut lags = Lags::unseen(&timetable);
    for _ in 0..count {
        let Ok((probe, called)) = calls.recv_timeout(Duration::from_secs(3)) else {
            break;
        };
        let probe = probe?;
        lags.0[probe as usize] = called - (timetable.deadline(probe) - origin) as f64 / 1e3;
    }
    Ok(lags)
}

fn by_bullmq(node: &Node, count: u64, span: u64) -> Result<Lags> {
    let mut python = Command::new("python3");
    python.args(["-c", DELAYED_JOBS, &node.url(), &count.to_string(), &span.to_string()]);
    let finished = Process::run(&mut python);
    ensure!(finished.status.success(), "BullMQ failed: {}", finished.stderr);
    let lags = finished.stdout.lines().map(str::parse);
    Ok(Lags(lags.collect::<Result<_, _>>()?))
}
