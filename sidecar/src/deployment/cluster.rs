//! One node's view of its cluster.
//!
//! `CLUSTER SLOTS` gives the endpoints that clients should use, but leaves out primaries without
//! slots and idle replicas, so `CLUSTER NODES` completes it.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use redis::{FromRedisValue, Value, cmd};

use super::pool::Pool;
use super::{Mode, Node, Topology};

pub(super) async fn describe(pool: &Pool, guide: &Node) -> Result<Topology> {
    let ranges: Vec<Vec<Value>> = pool.query(guide, cmd("CLUSTER").arg("SLOTS")).await?;
    let nodes: String = pool.query(guide, cmd("CLUSTER").arg("NODES")).await?;
    ensure!(!ranges.is_empty(), "the cluster has no slots assigned");

    let mut topology = Topology { mode: Mode::Cluster, ..Topology::default() };
    let mut endpoints = HashMap::new();
    for range in &ranges {
        let slots = item(range, 0)?..=item(range, 1)?;
        for position in 2..range.len() {
            let server: Vec<Value> = item(range, position)?;
            let host: Option<String> = item(&server, 0)?;
            let node = guide.neighbour(&host.unwrap_or_default(), item(&server, 1)?);
            if position == 2 {
                topology.slots.push((slots.clone(), node.clone()));
            }
            endpoints.insert(item::<String>(&server, 2)?, node);
        }
    }
    topology.slots.sort_by_key(|(slots, _)| *slots.start());

    for line in nodes.lines() {
        let [id, address, flags, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            continue;
        };
        let has = |flag| flags.split(',').any(|f| f == flag);
        let is_gone = has("fail") || has("noaddr") || has("handshake");
        let announced = || guide.neighbour_at(address.split('@').next()?).filter(|_| !is_gone);
        match endpoints.remove(id).or_else(announced) {
            Some(node) if has("master") => topology.primaries.push(node),
            Some(node) => topology.replicas.push(node),
            None => {}
        }
    }
    topology.primaries.sort();
    topology.replicas.sort();
    Ok(topology)
}

fn item<T: FromRedisValue>(items: &[Value], index: usize) -> Result<T> {
    let item = items.get(index).context("a short reply to CLUSTER SLOTS")?;
    Ok(T::from_redis_value_ref(item)?)
}
