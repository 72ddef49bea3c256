//! Uses that suit a deadline index badly: tiny collections, endless renewals, and cancellations.

use anyhow::Result;

use crate::contender::UNTUNED;
use crate::dataset::Dataset;
use crate::measure::grouped;
use crate::measure::sweep::HSETEX;
use crate::node::Node;
use crate::report::{Metric, Report, Unit};
use crate::rig::Rig;

const SET: &str = "SET key:# <value> PX <ttl>";

type Figures = Vec<(&'static str, Unit, f64)>;

pub fn run(rig: &Rig, report: &mut Report) -> Result<()> {
    let mut shape = |name: &str, measure: &dyn Fn(&Node) -> Result<Figures>| -> Result<()> {
        for contender in rig
            .turns_with_peers_once(UNTUNED)
            .into_iter()
            .filter(|_| rig.wants(name))
        {
            let node = rig.start(contender)?;
            node.set_ebb("ebb.watch", "key:*");
            for (what, unit, figure) in measure(&node)? {
                report.record(
                    &Metric::new(format!("{name}: {what}"), unit),
                    contender,
                    figure,
                );
            }
        }
        Ok(())
    };
    let tiny = Dataset::of_keys(rig.scaled(1_000_000));
    shape(
        &format!("{} hashes of one field", grouped(tiny.keys)),
        &|node| tiny_hashes(node, &tiny),
    )?;

    let (fields, keys) = (
        Dataset::new(10, rig.scaled(1000)),
        Dataset::of_keys(rig.scaled(10_000)),
    );
    let renew = "EBB.HPEXPIRE hash:# 30000 FIELDS 1 <member>";
    shape("Heartbeats on fields", &|node| {
        heartbeats(node, &fields, HSETEX, renew)
    })?;
    shape("Heartbeats on watched keys", &|node| {
        heartbeats(node, &keys, SET, "PEXPIRE key:# 30000")
    })?;

    let brief = Dataset::of_keys(rig.scaled(100_000));
    shape("Hashes deleted early", &|node| {
        deleted_early(node, &brief, HSETEX, "DEL hash:#")
    })?;
    shape("Watched keys deleted early", &|node| {
        deleted_early(node, &brief, SET, "DEL key:#")
    })
}

fn tiny_hashes(node: &Node, dataset: &Dataset) -> Result<Figures> {
    let (empty, sample) = (node.memory(), 1..dataset.keys / 20);
    let cost = |template| node.cost(&dataset.each(node.contender.spell(template), sample.clone()));
    Ok(vec![
        (
            "create",
            Unit::Seconds,
            node.cost(&dataset.fill(node.contender.spell(HSETEX)))?,
        ),
        (
            "memory each",
            Unit::Bytes,
            (node.memory() - empty) / dataset.keys as f64,
        ),
        ("read", Unit::Seconds, cost("EBB.HGET hash:# <member>")?),
        ("new deadline", Unit::Seconds, cost(HSETEX)?),
        ("delete", Unit::Seconds, cost("EBB.HDEL hash:# <member>")?),
    ])
}

/// Gives every entry the same TTL again and again.
fn heartbeats(node: &Node, dataset: &Dataset, create: &str, renew: &str) -> Result<Figures> {
    let empty = node.memory();
    node.send(&dataset.fill(node.contender.spell(create)))?;
    let beats = dataset.each(node.contender.spell(renew), 0..15 * dataset.entries());
    Ok(vec![
        ("renew", Unit::Seconds, node.cost(&beats)?),
        (
            "memory each afterwards",
            Unit::Bytes,
            (node.memory() - empty) / dataset.entries() as f64,
        ),
    ])
}

/// Creates keys and deletes them hours before their deadline, with a thousand alive at a time.
fn deleted_early(node: &Node, dataset: &Dataset, create: &str, delete: &str) -> Result<Figures> {
    let mut cpu = 0.0;
    for first in (0..dataset.keys).step_by(1000) {
        for template in [node.contender.spell(create), delete] {
            cpu += node.time(&dataset.each(template, first..first + 1000))?.0;
        }
    }
    Ok(vec![
        (
            "create and delete",
            Unit::Seconds,
            cpu / dataset.keys as f64,
        ),
        ("the server's memory afterwards", Unit::Bytes, node.memory()),
    ])
}
