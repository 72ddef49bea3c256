//! Finding the primaries, from the URL's addresses and from those learnt since.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use redis::cmd;

use super::pool::Pool;
use super::{Info, Mode, Node, Topology, cluster};
use crate::config::Seeds;

/// The longest chain of replicas that is followed to its primary.
const MAX_CHAIN: usize = 4;

/// A reply of Sentinel's that describes one instance.
type Instance = HashMap<String, String>;

pub(super) struct Discovery {
    seeds: Seeds,
    servers: Arc<Pool>,
    sentinels: Pool,
    /// The cluster node or Sentinel that answered last. Asking it first avoids waiting on dead ones.
    guide: Option<Node>,
    learnt_sentinels: Vec<Node>,
}

impl Discovery {
    pub fn new(seeds: Seeds, servers: Arc<Pool>, sentinels: Pool) -> Self {
        Self { seeds, servers, sentinels, guide: None, learnt_sentinels: Vec::new() }
    }

    pub async fn look(&mut self, known: &Topology) -> Result<Topology> {
        match self.seeds.clone() {
            Seeds::Sentinels { nodes, primary } => self.ask_sentinels(&nodes, &primary).await,
            Seeds::Server(seed) if known.mode == Mode::Cluster => {
                self.ask_cluster(&seed, known).await
            }
            Seeds::Server(seed) => match self.info(&seed).await {
                Ok(info) if info.is_cluster() => self.ask_cluster(&seed, known).await,
                Ok(info) if info.is_sentinel() => self.adopt_sentinel(seed).await,
                Ok(info) => self.climb(seed, info).await,
                Err(error) => self.successor(&seed, known).await.ok_or(error),
            },
        }
    }

    async fn info(&self, node: &Node) -> Result<Info> {
        let info = self.servers.query(node, &cmd("INFO")).await;
        info.with_context(|| node.to_string())
    }

    /// Follows a replica to its primary.
    async fn climb(&self, mut node: Node, mut info: Info) -> Result<Topology> {
        for _ in 0..MAX_CHAIN {
            let Some(upstream) = info.upstream() else {
                return Ok(replicated(Mode::Standalone, node, &info));
            };
            // A name in the URL may by now lead to the new primary.
            self.servers.disconnect(&node);
            let context = || format!("{node} is a replica, and its primary does not answer");
            info = self.info(&upstream).await.with_context(context)?;
            node = upstream;
        }
        bail!("{node} is a replica of replicas")
    }

    /// While the seed is down: whichever of the nodes last seen with it is a primary now.
    async fn successor(&self, seed: &Node, known: &Topology) -> Option<Topology> {
        for node in known.nodes().filter(|node| *node != seed) {
            if let Ok(info) = self.info(node).await
                && info.upstream().is_none()
            {
                return Some(replicated(Mode::Standalone, node.clone(), &info));
            }
        }
        None
    }

    async fn ask_cluster(&mut self, seed: &Node, known: &Topology) -> Result<Topology> {
        // A node without slots may have been removed, and would then describe the past for ever.
        let owners = known.slots.iter().map(|(_, node)| node);
        let guide = self.guide.take().filter(|guide| owners.clone().any(|node| node == guide));
        let mut failure = anyhow!("no node answers");
        for node in distinct(guide.iter().chain(owners).chain(known.nodes()).chain([seed])) {
            match cluster::describe(&self.servers, &node).await {
                Ok(topology) => {
                    self.guide = Some(node);
                    return Ok(topology);
                }
                Err(error) => failure = error.context(node.to_string()),
            }
        }
        Err(failure)
    }

    /// A plain URL led to a Sentinel, which is unambiguous if it watches one primary.
    async fn adopt_sentinel(&mut self, seed: Node) -> Result<Topology> {
        let watched: Vec<Instance> =
            self.servers.query(&seed, cmd("SENTINEL").arg("MASTERS")).await?;
        let names: Vec<_> = watched.iter().filter_map(|primary| primary.get("name")).collect();
        let [name] = names[..] else {
            bail!("{seed} is a Sentinel that watches {names:?}: use redis+sentinel://{seed}/NAME");
        };
        let nodes = vec![seed];
        let topology = self.ask_sentinels(&nodes, name).await?;
        let primary = name.clone();
        self.seeds = Seeds::Sentinels { nodes, primary };
        Ok(topology)
    }

    async fn ask_sentinels(&mut self, seeds: &[Node], name: &str) -> Result<Topology> {
        let guide = self.guide.take();
        let mut failure = anyhow!("no Sentinel answers");
        for sentinel in distinct(guide.iter().chain(seeds).chain(&self.learnt_sentinels)) {
            match self.ask_sentinel(&sentinel, name).await {
                Ok(topology) => {
                    self.guide = Some(sentinel);
                    return Ok(topology);
                }
                Err(error) => failure = error.context(format!("Sentinel {sentinel}")),
            }
        }
        Err(failure)
    }

    async fn ask_sentinel(&mut self, sentinel: &Node, name: &str) -> Result<Topology> {
        let ask = |subcommand| cmd("SENTINEL").arg(subcommand).arg(name).clone();
        let address: Option<(String, u16)> =
            self.sentinels.query(sentinel, &ask("GET-MASTER-ADDR-BY-NAME")).await?;
        let (host, port) =
            address.with_context(|| format!("it watches no primary named {name:?}"))?;
        let primary = Node::tcp(&host, port);
        let info = self.info(&primary).await?;
        ensure!(info.upstream().is_none(), "{primary} is not a primary");

        if let Ok(peers) = self.sentinels.query::<Vec<Instance>>(sentinel, &ask("SENTINELS")).await
        {
            let node =
                |peer: &Instance| Some(Node::tcp(peer.get("ip")?, peer.get("port")?.parse().ok()?));
            self.learnt_sentinels = peers.iter().filter_map(node).collect();
        }
        Ok(replicated(Mode::Sentinel, primary, &info))
    }
}

fn replicated(mode: Mode, primary: Node, info: &Info) -> Topology {
    Topology { mode, primaries: vec![primary], replicas: info.replicas(), slots: Vec::new() }
}

fn distinct<'a>(nodes: impl Iterator<Item = &'a Node>) -> Vec<Node> {
    let mut seen = std::collections::HashSet::new();
    nodes.filter(|node| seen.insert(*node)).cloned().collect()
}
