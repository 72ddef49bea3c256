//! Which nodes there are, and which of them has a key.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use ebbtide_core::slot;

/// A server's address.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Node {
    Tcp { host: Arc<str>, port: u16 },
    Unix(Arc<Path>),
}

impl Node {
    pub fn tcp(host: &str, port: u16) -> Self {
        Self::Tcp { host: host.into(), port }
    }

    /// A node that this one named. One that does not know its own host leaves it blank.
    pub(super) fn neighbour(&self, host: &str, port: u16) -> Self {
        match (host, self) {
            ("" | "?", Self::Tcp { host, .. }) => Self::tcp(host, port),
            ("" | "?", Self::Unix(_)) => Self::tcp("localhost", port),
            _ => Self::tcp(host, port),
        }
    }

    /// The same, from `host:port`.
    pub(super) fn neighbour_at(&self, address: &str) -> Option<Self> {
        let (host, port) = address.rsplit_once(':')?;
        Some(self.neighbour(host.trim_matches(['[', ']']), port.parse().ok()?))
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Standalone,
    Sentinel,
    Cluster,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    pub mode: Mode,
    /// In a cluster, also those that have no slots yet.
    pub primaries: Vec<Node>,
    pub replicas: Vec<Node>,
    /// In order. Empty outside a cluster.
    pub(super) slots: Vec<(RangeInclusive<u16>, Node)>,
}

impl Topology {
    /// The primary that has `key`. If its slot is unassigned, any primary, which will say so.
    pub fn owner(&self, key: &[u8]) -> Option<&Node> {
        if self.mode != Mode::Cluster {
            return self.primaries.first();
        }
        let slot = slot::of(key);
        let at = self.slots.partition_point(|(range, _)| *range.end() < slot);
        let owner = self.slots.get(at).map(|(_, node)| node);
        owner.or(self.primaries.first())
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.primaries.iter().chain(&self.replicas)
    }
}
