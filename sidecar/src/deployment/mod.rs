//! The servers behind one URL: a lone server with its replicas, a Sentinel group, or a cluster.
//!
//! The `redis` crate's cluster client hides its nodes and cannot block on one stream without
//! holding up the rest. The sidecar needs both, and the same code path for all three topologies.

mod cluster;
mod dial;
mod discovery;
mod info;
pub mod packed;
mod pool;
mod replication;
mod script;
mod topology;

use std::collections::HashMap;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use redis::{
    AsyncConnectionConfig, Cmd, ErrorKind, FromRedisValue, Pipeline, ProtocolVersion, RedisError,
    RedisResult, ServerErrorKind, Value,
};
use tokio::sync::Mutex;
use tokio::time::Instant;

pub use self::dial::{Connection, Credentials};
use self::dial::{Dialer, Peer};
use self::discovery::Discovery;
pub use self::info::Info;
use self::pool::Pool;
pub use self::script::Script;
pub use self::topology::{Mode, Topology};
pub use crate::config::Node;
use crate::config::{ConfigError, RedisConfig};

/// A server that takes longer than this is treated as gone.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 5;
/// Errors come in bursts, and one look at the topology serves a whole burst.
const MIN_REFRESH_GAP: Duration = Duration::from_millis(100);

/// The servers, seen through one database. It is cheap to clone. Connections open on first use, and
/// again after they break.
#[derive(Clone)]
pub struct Deployment {
    shared: Arc<Shared>,
    db: i64,
    pool: Arc<Pool>,
}

struct Shared {
    credentials: Arc<RwLock<Arc<Credentials>>>,
    topology: Arc<RwLock<Arc<Topology>>>,
    discovery: Mutex<(Discovery, Option<Instant>)>,
    /// The connections that all users of a database share.
    pools: std::sync::Mutex<HashMap<(i64, Purpose), Arc<Pool>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Purpose {
    Common,
    Packed(usize),
}

impl Shared {
    fn new_pool(&self, db: i64, purpose: Purpose, response_timeout: Duration) -> Arc<Pool> {
        let (credentials, packs) = (self.credentials.clone(), purpose != Purpose::Common);
        let dialer = Dialer { credentials, peer: Peer::Server { db }, packs };
        Arc::new(Pool::new(dialer, response_timeout, self.topology.clone()))
    }

    fn on_db(self: &Arc<Self>, db: i64, purpose: Purpose) -> Deployment {
        let mut pools = self.pools.lock().expect("not poisoned");
        let pool = pools
            .entry((db, purpose))
            .or_insert_with(|| self.new_pool(db, purpose, RESPONSE_TIMEOUT));
        Deployment { shared: self.clone(), db, pool: pool.clone() }
    }
}

impl Deployment {
    /// Reads the secrets and certificates. It knows no nodes until [`Deployment::refresh`].
    pub fn new(config: &RedisConfig) -> Result<Self, ConfigError> {
        let credentials = Arc::new(RwLock::new(Arc::new(Credentials::read(config)?)));
        let [servers, sentinels] = [Peer::Server { db: config.db() }, Peer::Sentinel].map(|peer| {
            let dialer = Dialer { credentials: credentials.clone(), peer, packs: false };
            Pool::new(dialer, RESPONSE_TIMEOUT, Arc::default())
        });
        let shared = Arc::new(Shared {
            credentials,
            topology: Arc::default(),
            discovery: Mutex::new((Discovery::new(config.seeds.clone(), servers, sentinels), None)),
            pools: Default::default(),
        });
        Ok(shared.on_db(config.db(), Purpose::Common))
    }

    pub async fn connect(config: &RedisConfig) -> anyhow::Result<Self> {
        let deployment = Self::new(config)?;
        deployment.refresh().await?;
        Ok(deployment)
    }

    /// The same deployment over connections of its own, for commands that block or are slow.
    pub fn private(&self, response_timeout: Duration) -> Self {
        Self {
            pool: self.shared.new_pool(self.db, Purpose::Common, response_timeout),
            ..self.clone()
        }
    }

    /// The same deployment over [packed] connections, which all who give this `number` share.
    pub fn packed(&self, number: usize) -> Self {
        self.shared.on_db(self.db, Purpose::Packed(number))
    }

    /// The same servers, seen through another database.
    pub fn on_db(&self, db: i64) -> Self {
        self.shared.on_db(db, Purpose::Common)
    }

    pub fn db(&self) -> i64 {
        self.db
    }

    /// Has every clone use these for new connections. Those that are open stay logged in.
    pub fn set_credentials(&self, credentials: Credentials) {
        *self.shared.credentials.write().expect("not poisoned") = Arc::new(credentials);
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
        let topology = Arc::new(found.map_err(|error| self.explain(error))?);
        *self.shared.topology.write().expect("not poisoned") = topology.clone();
        Ok(topology)
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        // A port that expects TLS hangs up on anything else, without a word.
        let hung_up = error.downcast_ref().is_some_and(|error: &RedisError| {
            error.is_connection_dropped() && !error.is_connection_refusal()
        });
        let is_first = self.topology().primaries.is_empty();
        // An I/O error gives its own text again as its cause.
        let error = match error.downcast_ref().is_some_and(RedisError::is_io_error) {
            true => {
                let mut causes: Vec<_> = error.chain().map(ToString::to_string).collect();
                causes.dedup();
                anyhow::anyhow!(causes.join(": "))
            }
            false => error,
        };
        error.context(match hung_up && is_first && !self.pool.dialer().credentials().has_tls() {
            true => "cannot find a primary (if the server expects TLS, write rediss://)",
            false => "cannot find a primary",
        })
    }

    fn suspect_topology_after(&self, error: &RedisError) {
        if error.is_io_error() || matches!(error.code(), Some("READONLY" | "CLUSTERDOWN" | "MOVED"))
        {
            self.suspect_topology();
        }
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

    /// A connection that nobody else uses, in RESP3, which a config with a push sender needs.
    pub async fn open_resp3(
        &self,
        node: &Node,
        config: AsyncConnectionConfig,
    ) -> RedisResult<Connection> {
        self.pool.open(node, ProtocolVersion::RESP3, config).await
    }

    pub async fn query_on<T: FromRedisValue>(&self, node: &Node, command: &Cmd) -> RedisResult<T> {
        self.pool.query(node, command).await.inspect_err(|error| self.suspect_topology_after(error))
    }

    /// Runs a command on the primary that has `key`, following `MOVED` and `ASK`.
    /// A command whose connection broke is not sent again, for it may have run.
    pub async fn query<T: FromRedisValue>(&self, key: &[u8], command: &Cmd) -> RedisResult<T> {
        let reply = self.route(key, command).await;
        Ok(T::from_redis_value(reply.inspect_err(|error| self.suspect_topology_after(error))?)?)
    }

    /// Runs commands on the primary that has `key`. It follows no redirection, and fails if any
    /// reply is an error.
    pub async fn pipeline(&self, key: &[u8], pipeline: &Pipeline) -> RedisResult<Vec<Value>> {
        let replies = async { self.pool.pipeline(&self.owner(key)?, pipeline).await };
        replies.await.inspect_err(|error| self.suspect_topology_after(error))
    }

    fn owner(&self, key: &[u8]) -> RedisResult<Node> {
        let owner = self.topology().owner(key).cloned();
        Ok(owner.ok_or((ErrorKind::Io, "no primary is known for the key"))?)
    }

    async fn route(&self, key: &[u8], command: &Cmd) -> RedisResult<Value> {
        let mut node = self.owner(key)?;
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
