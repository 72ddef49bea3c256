//! One multiplexed connection to each node.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, Cmd, ConnectionAddr, FromRedisValue,
    IntoConnectionInfo, RedisConnectionInfo, RedisResult, TlsCertificates, Value,
};
use tokio::time::Instant;

use super::Node;
use crate::config::{ConfigError, External, RedisConfig};
use crate::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A connection unused for this long is not trusted: its node may have left, or have hung up.
const MAX_IDLE: Duration = Duration::from_secs(10);

/// What it takes to connect, but for the address.
#[derive(Clone)]
pub(super) struct Dialer {
    login: RedisConnectionInfo,
    tls: Option<TlsCertificates>,
}

impl Dialer {
    pub fn for_servers(config: &RedisConfig) -> Result<Self, ConfigError> {
        Self::new(config, config.login.clone(), config.password.as_ref())
    }

    pub fn for_sentinels(config: &RedisConfig) -> Result<Self, ConfigError> {
        let mut login = RedisConnectionInfo::default();
        if let Some(username) = &config.sentinel_username {
            login = login.set_username(username);
        }
        Self::new(config, login, config.sentinel_password.as_ref())
    }

    fn new(
        config: &RedisConfig,
        mut login: RedisConnectionInfo,
        password: Option<&External>,
    ) -> Result<Self, ConfigError> {
        if let Some(password) = password {
            login = login.set_password(password.read()?);
        }
        let identity = config.identity.as_ref().map(|(certificate, key)| {
            Ok(ClientTlsConfig {
                client_cert: tls::certificates_pem(certificate)?,
                client_key: tls::key_pem(key)?,
            })
        });
        let certificates = TlsCertificates {
            client_tls: identity.transpose()?,
            root_cert: config.ca.as_ref().map(tls::certificates_pem).transpose()?,
        };
        Ok(Self {
            // `CLIENT SETINFO` would need a permission of its own.
            login: login.set_skip_set_lib_name(),
            tls: config.tls.then_some(certificates),
        })
    }

    pub fn client(&self, node: &Node) -> RedisResult<Client> {
        let address = match node {
            Node::Unix(path) => ConnectionAddr::Unix(path.to_path_buf()),
            Node::Tcp { host, port } if self.tls.is_some() => ConnectionAddr::TcpTls {
                host: host.to_string(),
                port: *port,
                insecure: false,
                tls_params: None,
            },
            Node::Tcp { host, port } => ConnectionAddr::Tcp(host.to_string(), *port),
        };
        let info = address
            .into_connection_info()?
            .set_redis_settings(self.login.clone())
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        match &self.tls {
            Some(certificates) => Client::build_with_tls(info, certificates.clone()),
            None => Client::open(info),
        }
    }
}

/// Shared, so that all who want a node while it is being dialled wait for the same attempt.
type Dial = Shared<BoxFuture<'static, RedisResult<MultiplexedConnection>>>;

pub(super) struct Pool {
    dialer: Dialer,
    response_timeout: Duration,
    /// Each with the time of its last use.
    dials: Mutex<HashMap<Node, (Dial, Instant)>>,
}

impl Pool {
    pub fn new(dialer: Dialer, response_timeout: Duration) -> Self {
        Self { dialer, response_timeout, dials: Mutex::default() }
    }

    pub fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    pub async fn connection(&self, node: &Node) -> RedisResult<MultiplexedConnection> {
        self.with(node, async |connection| Ok(connection)).await
    }

    pub async fn query<T: FromRedisValue>(&self, node: &Node, command: &Cmd) -> RedisResult<T> {
        let send = |mut connection: MultiplexedConnection| async move {
            unless_error(connection.send_packed_command(command).await?)
        };
        Ok(T::from_redis_value(self.with(node, send).await?)?)
    }

    /// Reaches a key in a slot that `node` is still importing.
    pub async fn query_asking(&self, node: &Node, command: &Cmd) -> RedisResult<Value> {
        let mut pipeline = redis::pipe();
        pipeline.cmd("ASKING").add_command(command.clone());
        let send = |mut connection: MultiplexedConnection| async move {
            let mut replies = connection.send_packed_commands(&pipeline, 0, 2).await?;
            unless_error(replies.pop().unwrap_or_default())
        };
        self.with(node, send).await
    }

    async fn with<T, F: Future<Output = RedisResult<T>>>(
        &self,
        node: &Node,
        work: impl FnOnce(MultiplexedConnection) -> F,
    ) -> RedisResult<T> {
        let dial = self.dial(node)?;
        let connection = dial.clone().await.inspect_err(|_| self.forget(node, &dial))?;
        work(connection).await.inspect_err(|error| {
            // After a failover, the same name may lead to the new primary.
            let demoted = error.code() == Some("READONLY");
            if error.is_io_error() || error.is_unrecoverable_error() || demoted {
                self.forget(node, &dial);
            }
        })
    }

    fn dial(&self, node: &Node) -> RedisResult<Dial> {
        let mut dials = self.dials.lock().expect("not poisoned");
        let now = Instant::now();
        if let Some((dial, used_at)) = dials.get_mut(node)
            && now - *used_at < MAX_IDLE
        {
            *used_at = now;
            return Ok(dial.clone());
        }
        let client = self.dialer.client(node)?;
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(self.response_timeout));
        let dial =
            async move { client.get_multiplexed_async_connection_with_config(&config).await };
        let dial = dial.boxed().shared();
        dials.retain(|_, (_, used_at)| now - *used_at < MAX_IDLE);
        dials.insert(node.clone(), (dial.clone(), now));
        Ok(dial)
    }

    /// Leaves alone a newer connection that somebody else has made meanwhile.
    fn forget(&self, node: &Node, broken: &Dial) {
        let mut dials = self.dials.lock().expect("not poisoned");
        if dials.get(node).is_some_and(|(dial, _)| dial.ptr_eq(broken)) {
            dials.remove(node);
        }
    }

    pub fn disconnect(&self, node: &Node) {
        self.dials.lock().expect("not poisoned").remove(node);
    }
}

/// Looks at the top only: the crate's own check rebuilds every array of a large reply.
fn unless_error(reply: Value) -> RedisResult<Value> {
    match reply {
        Value::ServerError(error) => Err(error.into()),
        reply => Ok(reply),
    }
}
