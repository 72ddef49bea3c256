//! A million entries that share one deadline.

use anyhow::Result;

use super::grouped;
use crate::clock::{self, UnixMillis};
use crate::contender::{Contender, Host, Setup};
use crate::dataset::Dataset;
use crate::node::Node;
use crate::rig::Rig;

/// A storm that lasts longer than this many ms is judged by its beginning.
pub const PATIENCE: u64 = 1200;

#[derive(Clone, Copy)]
pub enum Storm {
    Keys,
    /// In hashes that each keep a live field, so that none can be dropped whole.
    Members,
}

pub struct Gathered {
    pub node: Node,
    pub deadline: UnixMillis,
    storm: Storm,
    entries: u64,
}

impl Storm {
    fn dataset(self, rig: &Rig) -> Dataset {
        match self {
            Self::Keys => Dataset::of_keys(rig.scaled(1_000_000)),
            Self::Members => Dataset::new(rig.scaled(1000), 1000),
        }
    }

    pub fn describe(self, rig: &Rig) -> String {
        let entries = grouped(self.dataset(rig).entries());
        match self {
            Self::Keys => format!("{entries} keys"),
            Self::Members => format!("{entries} fields"),
        }
    }

    /// Starts a server and fills it, at least `quiet` ms before the deadline.
    pub fn gather(self, rig: &Rig, contender: Contender, quiet: u64) -> Result<Gathered> {
        let node = rig.start(contender)?;
        node.set_ebb("ebb.watch", "key:*");
        let dataset = self.dataset(rig);
        let deadline = node.load_ahead(dataset, quiet, |dataset| {
            let batch = match self {
                Self::Keys => dataset.fill("SET key:# <value> PXAT <at>"),
                Self::Members => {
                    let live = contender.spell("EBB.HSET hash:# live <value>");
                    node.send(&Dataset::of_keys(dataset.keys).fill(live))?;
                    let due = "EBB.HSETEX hash:# PXAT <at> FIELDS <n> [ <member> <value> ]";
                    dataset.fill_in_groups(contender.spell(due), 100, 0..dataset.members)
                }
            };
            node.send(&batch).map(drop)
        })?;
        let (storm, entries) = (self, dataset.entries());
        Ok(Gathered {
            node,
            deadline,
            storm,
            entries,
        })
    }
}

impl Gathered {
    /// Entries removed per second, from the deadline until all are gone or for `patience` ms.
    pub fn rate(&self, patience: u64) -> f64 {
        rate_from(self.deadline, self.entries, patience, || match self.storm {
            Storm::Keys => self.entries - self.node.count("DBSIZE"),
            Storm::Members => expired_members(&self.node),
        })
    }
}

/// How fast `progress` climbs from `start`, until it reaches `total` or for `patience` ms.
pub fn rate_from(start: UnixMillis, total: u64, patience: u64, progress: impl Fn() -> u64) -> f64 {
    clock::sleep_until(start);
    loop {
        clock::sleep(2);
        let done = progress();
        if done >= total || clock::now() >= start + patience {
            return done as f64 / clock::seconds_since(start);
        }
    }
}

pub fn expired_members(node: &Node) -> u64 {
    let (section, field) = match (node.contender.setup, node.contender.host) {
        (Setup::Ebbtide, _) => ("ebb", "ebb_expired_members"),
        (_, Host::Redis) => ("stats", "expired_subkeys"),
        (_, Host::Valkey) => ("stats", "expired_fields"),
    };
    node.info(section).int(field) as u64
}
