//! Opens one connection: the socket, TLS, and the login.
//!
//! The `redis` crate can dial too, but it checks a certificate only against the address it dials.

use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{
    AsyncConnectionConfig, Cmd, Pipeline, ProtocolVersion, RedisConnectionInfo, RedisError,
    RedisFuture, RedisResult, Value, cmd,
};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use crate::config::{ConfigError, Login, Node, RedisConfig};
use crate::tls::{self, Identity, Names, Offer, Trust};

/// For each of the socket, the handshake and the login.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// A config's passwords and certificates, as they were when it was read.
pub struct Credentials {
    servers: RedisConnectionInfo,
    sentinels: RedisConnectionInfo,
    tls: Option<Tls>,
}

struct Tls {
    trust: Arc<Trust>,
    identity: Option<Identity>,
    server_name: Option<ServerName<'static>>,
    hosts_in_url: Vec<ServerName<'static>>,
}

impl Credentials {
    pub fn read(config: &RedisConfig) -> Result<Self, ConfigError> {
        let tls = config.tls.as_ref().map(|tls| {
            let identity = tls.identity.as_ref().map(|(chain, key)| Identity::read(chain, key));
            Ok(Tls {
                trust: Arc::new(Trust::read(tls.ca.as_ref())?),
                identity: identity.transpose()?,
                server_name: tls.server_name.clone(),
                hosts_in_url: config.seeds.nodes().iter().filter_map(name_of).collect(),
            })
        });
        Ok(Self {
            servers: read_login(&config.login)?,
            sentinels: read_login(&config.sentinel_login)?,
            tls: tls.transpose()?,
        })
    }

    pub(super) fn has_tls(&self) -> bool {
        self.tls.is_some()
    }
}

fn read_login(login: &Login) -> Result<RedisConnectionInfo, ConfigError> {
    // `CLIENT SETINFO` would need a permission of its own.
    let mut info = RedisConnectionInfo::default().set_skip_set_lib_name();
    if let Some(username) = &login.username {
        info = info.set_username(username);
    }
    Ok(login.password()?.into_iter().fold(info, RedisConnectionInfo::set_password))
}

fn name_of(node: &Node) -> Option<ServerName<'static>> {
    let Node::Tcp { host, .. } = node else { return None };
    ServerName::try_from(host.to_string()).ok()
}

impl Tls {
    /// Clusters and Sentinels announce nodes by address, while their certificate is for the name
    /// that clients know. The first name is the one that is sent in the handshake.
    fn names(&self, node: &Node) -> Names {
        let own = name_of(node);
        let mut accepted = match &self.server_name {
            Some(name) => {
                let is_learnt = |own: &ServerName<'static>| !self.hosts_in_url.contains(own);
                [name.clone()].into_iter().chain(own.filter(is_learnt)).collect()
            }
            None => {
                let others = self.hosts_in_url.iter().filter(|host| Some(*host) != own.as_ref());
                let mut all: Vec<_> = own.iter().chain(others).cloned().collect();
                all.sort_by_key(|name| matches!(name, ServerName::IpAddress(_)));
                all
            }
        };
        accepted.dedup();
        let advice = "; if it is the right server, set `tls_server_name` to one of its names";
        Names { accepted, allows_none: self.server_name.is_none(), advice }
    }

    async fn secure(
        &self,
        node: &Node,
        socket: TcpStream,
        offer: Arc<Offer>,
    ) -> io::Result<Socket> {
        let names = self.names(node);
        let name = names.accepted.first().cloned();
        let name = name.ok_or_else(|| io::Error::other("TLS: its host is not a valid name"))?;
        let config = tls::client_config(self.trust.clone(), names, offer.clone());
        let handshake = TlsConnector::from(Arc::new(config)).connect(name, socket);
        let cause = match timeout(CONNECT_TIMEOUT, handshake).await {
            Ok(Ok(stream)) => return Ok(Box::new(stream)),
            Ok(Err(error)) => offer.cause_of_refusal().map_or(tls::explain(&error), Into::into),
            Err(_) => "no answer to the handshake; if this port has no TLS, write redis://".into(),
        };
        Err(io::Error::other(format!("TLS: {cause}")))
    }
}

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}
type Socket = Box<dyn Duplex>;

/// Whom a connection is for.
#[derive(Clone, Copy)]
pub(super) enum Peer {
    Server { db: i64 },
    Sentinel,
}

/// What it takes to connect, but for the address.
#[derive(Clone)]
pub(super) struct Dialer {
    /// Shared by every dialer of a deployment, and replaced by a reload.
    pub credentials: Arc<RwLock<Arc<Credentials>>>,
    pub peer: Peer,
    /// Whether its connections are [packed](super::packed).
    pub packs: bool,
}

impl Dialer {
    pub fn credentials(&self) -> Arc<Credentials> {
        self.credentials.read().expect("not poisoned").clone()
    }

    pub async fn open(
        &self,
        node: &Node,
        protocol: ProtocolVersion,
        config: AsyncConnectionConfig,
    ) -> RedisResult<Connection> {
        let (socket, login, cause_of_refusal) = self.socket(node).await?;
        let socket = if self.packs { Box::new(super::packed::pack(socket)) } else { socket };
        let login = login.set_protocol(protocol);
        let log_in = async {
            let (inner, driver) =
                MultiplexedConnection::new_with_config(&login, socket, config).await?;
            let driver = Arc::new(AbortOnDropHandle::new(tokio::spawn(driver)));
            let mut connection = Connection { inner, _driver: driver };
            // In TLS 1.3 a server refuses a client's certificate only after the handshake, so it
            // takes an exchange to find out. Any reply will do, and a login has been one.
            if cause_of_refusal.is_some() && login.password().is_none() {
                connection.send_packed_command(&cmd("PING")).await?;
            }
            Ok::<_, RedisError>(connection)
        };
        let opened = timeout(CONNECT_TIMEOUT, log_in).await.map_err(io::Error::from)?;
        opened.map_err(|error| match cause_of_refusal {
            Some(cause) if error.is_io_error() && !error.is_timeout() => {
                io::Error::other(format!("TLS: {cause} ({error})")).into()
            }
            _ => error,
        })
    }

    /// Also returns the login, and [`Offer::cause_of_refusal`].
    async fn socket(
        &self,
        node: &Node,
    ) -> io::Result<(Socket, RedisConnectionInfo, Option<&'static str>)> {
        let credentials = self.credentials();
        let login = match self.peer {
            Peer::Server { db } => credentials.servers.clone().set_db(db),
            Peer::Sentinel => credentials.sentinels.clone(),
        };
        let socket = match node {
            Node::Unix(path) => {
                return Ok((Box::new(UnixStream::connect(path).await?), login, None));
            }
            Node::Tcp { host, port } => connect(host, *port).await?,
        };
        let Some(tls) = &credentials.tls else {
            return Ok((Box::new(socket), login, None));
        };
        let offer = Arc::new(Offer::new(tls.identity.clone()));
        Ok((tls.secure(node, socket, offer.clone()).await?, login, offer.cause_of_refusal()))
    }
}

/// Tries all of a name's addresses at once, so that one that drops packets costs no time.
async fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    let attempt = async {
        let addresses = tokio::net::lookup_host((host, port)).await?;
        let attempts: Vec<_> = addresses.map(|a| Box::pin(TcpStream::connect(a))).collect();
        if attempts.is_empty() {
            return Err(io::Error::other("the host has no address"));
        }
        Ok(futures_util::future::select_ok(attempts).await?.0)
    };
    let socket = timeout(CONNECT_TIMEOUT, attempt).await??;
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// Clones share one socket, which closes with the last of them, even if a command is blocked on it.
#[derive(Clone)]
pub struct Connection {
    inner: MultiplexedConnection,
    _driver: Arc<AbortOnDropHandle<()>>,
}

impl Deref for Connection {
    type Target = MultiplexedConnection;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl DerefMut for Connection {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.inner
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        self.inner.req_packed_command(command)
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        self.inner.req_packed_commands(pipeline, offset, count)
    }

    fn get_db(&self) -> i64 {
        self.inner.get_db()
    }
}
