//! The servers behind one URL: a lone server with its replicas, a Sentinel group, or a cluster.
//!
//! The `redis` crate's cluster client hides its nodes and cannot block on one stream without
//! holding up the rest. The sidecar needs both, and the same code path for all three topologies.

mod cluster;
mod discovery;
mod info;
mod pool;
mod script;
mod topology;

use std::sync::{Arc, RwLock};
use std::time::Duration;

use anyhow::Context;
use redis::aio::MultiplexedConnection;
use redis::{
    Client, Cmd, ErrorKind, FromRedisValue, RedisError, RedisResult, ServerErrorKind, Value,
};
use tokio::sync::Mutex;
use tokio::time::Instant;

use self::discovery::Discovery;
pub use self::info::Info;
use self::pool::{Dialer, Pool};
pub use self::script::Script;
pub use self::topology::{Mode, Node, Topology};
use crate::config::{ConfigError, RedisConfig};

/// A server that takes longer than this is treated as gone.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 5;
/// Errors come in bursts, and one look at the topology serves a whole burst.
const MIN_REFRESH_GAP: Duration = Duration::from_millis(100);

/// Cheap to clone. Connections open on first use, and again after they break.
#[derive(Clone)]
pub struct Deployment {
    shared: Arc<Shared>,
    pool: Arc<Pool>,
}

struct Shared {
    db: i64,
    topology: RwLock<Arc<Topology>>,
    discovery: Mutex<(Discovery, Option<Instant>)>,
}

impl Deployment {
    /// Reads the secrets and certificates. It knows no nodes until [`Deployment::refresh`].
    pub fn new(config: &RedisConfig) -> Result<Self, ConfigError> {
        let servers = Arc::new(Pool::new(Dialer::for_servers(config)?, RESPONSE_TIMEOUT));
        let sentinels = Pool::new(Dialer::for_sentinels(config)?, RESPONSE_TIMEOUT);
        let discovery = Discovery::new(config.seeds.clone(), servers.clone(), sentinels);
        Ok(Self {
            shared: Arc::new(Shared {
                db: config.db(),
                topology: RwLock::default(),
                discovery: Mutex::new((discovery, None)),
            }),
            pool: servers,
        })
    }

    pub async fn connect(config: &RedisConfig) -> anyhow::Result<Self> {
        let deployment = Self::new(config)?;
        deployment.refresh().await?;
        Ok(deployment)
    }

    /// The same deployment over connections of its own, for commands that block or are slow.
    pub fn private(&self, response_timeout: Duration) -> Self {
        Self {
            shared: self.shared.clone(),
            pool: Arc::new(Pool::new(self.pool.dialer().clone(), response_timeout)),
        }
    }

    pub fn db(&self) -> i64 {
        self.shared.db
    }

    /// As of the last refresh.
    pub fn topology(&self) -> Arc<Topology> {
        self.shared.topology.read().expect("not poisoned").clone()
    }

    /// Asks the servers which nodes there are now.
    pub async fn refresh(&self) -> anyhow::Result<Arc<Topology>> {
        let (discovery, looked_at) = &mut *self.shared.discovery.lock().await;
        let found = discovery.look(&self.topology()).await;
        *looked_at = Some(Instant::now());
        let topology = Arc::new(found.context("cannot find a primary")?);
        *self.shared.topology.write().expect("not poisoned") = topology.clone();
        Ok(topology)
    }

    /// Refreshes in the background, unless that has just been done.
    fn suspect_topology(&self) {
        let is_old = |at: Instant| at.elapsed() > MIN_REFRESH_GAP;
        if let Ok(mut idle) = self.shared.discovery.try_lock()
            && idle.1.is_none_or(is_old)
        {
            idle.1 = Some(Instant::now());
            let deployment = self.clone();
            tokio::spawn(async move { deployment.refresh().await });
        }
    }

    /// For what needs a connection of another kind, such as Pub/Sub.
    pub fn client(&self, node: &Node) -> RedisResult<Client> {
        self.pool.dialer().client(node)
    }

    /// The shared connection to a node, for pipelines. [`Deployment::query_on`] replaces a broken one.
    pub async fn connection(&self, node: &Node) -> RedisResult<MultiplexedConnection> {
        self.pool.connection(node).await
    }

    pub async fn query_on<T: FromRedisValue>(&self, node: &Node, command: &Cmd) -> RedisResult<T> {
        self.pool.query(node, command).await
    }

    /// Runs a command on the primary that has `key`, following `MOVED` and `ASK`.
    /// A command whose connection broke is not sent again, for it may have run.
    pub async fn query<T: FromRedisValue>(&self, key: &[u8], command: &Cmd) -> RedisResult<T> {
        let reply = self.route(key, command).await;
        let reply = reply.inspect_err(|error| {
            if error.is_io_error() || matches!(error.code(), Some("READONLY" | "CLUSTERDOWN")) {
                self.suspect_topology();
            }
        })?;
        Ok(T::from_redis_value(reply)?)
    }

    async fn route(&self, key: &[u8], command: &Cmd) -> RedisResult<Value> {
        let owner = self.topology().owner(key).cloned();
        let mut node = owner.ok_or((ErrorKind::Io, "no primary is known for the key"))?;
        let mut reply = self.pool.query(&node, command).await;
        for _ in 0..MAX_REDIRECTS {
            let Some((error, target)) = redirection(&reply, &node) else {
                break;
            };
            node = target;
            reply = if error.kind() == ErrorKind::Server(ServerErrorKind::Ask) {
                self.pool.query_asking(&node, command).await
            } else {
                self.suspect_topology();
                self.pool.query(&node, command).await
            };
        }
        reply
    }
}

fn redirection<'a>(reply: &'a RedisResult<Value>, from: &Node) -> Option<(&'a RedisError, Node)> {
    let error = reply.as_ref().err()?;
    let (address, _slot) = error.redirect_node()?;
    Some((error, from.neighbour_at(address)?))
}
