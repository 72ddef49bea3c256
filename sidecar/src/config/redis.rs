//! The `[redis]` table and its URL.

use std::str::FromStr;

use redis::{ConnectionAddr, ConnectionInfo, ProtocolVersion, RedisConnectionInfo};
use serde::Deserialize;
use toml::Spanned;

use super::external::Setting;
use super::values::Parsed;
use super::{ConfigError, External, Result, Text, URL_VARIABLE};
use crate::deployment::Node;

const SENTINEL_PORT: u16 = 26379;

/// Where events come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Source {
    /// The module's streams.
    #[default]
    Stream,
    /// Keyspace notifications: best effort, and without values.
    Keyspace,
}

impl FromStr for Source {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "stream" => Ok(Self::Stream),
            "keyspace" => Ok(Self::Keyspace),
            _ => Err("`source` is \"stream\" or \"keyspace\""),
        }
    }
}

/// The addresses in the URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Seeds {
    /// A lone server, a replica, any node of a cluster, or a Sentinel that watches one primary.
    Server(Node),
    Sentinels {
        nodes: Vec<Node>,
        primary: String,
    },
}

#[derive(Clone, Debug)]
pub struct RedisConfig {
    pub seeds: Seeds,
    pub source: Source,
    pub tls: bool,
    /// The database and the credentials in the URL. Its `Debug` hides the password.
    pub(crate) login: RedisConnectionInfo,
    pub(crate) password: Option<External>,
    pub(crate) sentinel_username: Option<String>,
    pub(crate) sentinel_password: Option<External>,
    pub(crate) ca: Option<External>,
    /// The client's certificate and its key.
    pub(crate) identity: Option<(External, External)>,
}

impl RedisConfig {
    /// The errors do not quote the URL, which may hold a password.
    pub fn from_url(url: &str) -> Result<Self> {
        Self::parse_url(url.trim()).map_err(|cause| ConfigError {
            line: None,
            cause: format!("invalid Redis URL: {cause}"),
        })
    }

    pub fn db(&self) -> i64 {
        self.login.db()
    }

    fn parse_url(url: &str) -> Result<Self, String> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        match scheme.to_ascii_lowercase().strip_suffix("+sentinel") {
            Some(scheme) => Self::parse_sentinel_url(scheme, rest),
            None => Self::parse_server_url(url).map(|(_, config)| config),
        }
    }

    fn parse_server_url(url: &str) -> Result<(Node, Self), String> {
        if redis::parse_redis_url(url).is_none() {
            return Err("expected redis://HOST:PORT/DB, rediss://HOST:PORT/DB, unix:///PATH or \
                redis+sentinel://HOST:PORT,HOST:PORT/NAME/DB, with any password percent-encoded"
                .into());
        }
        let info = ConnectionInfo::from_str(url).map_err(|error| error.to_string())?;
        let (node, tls) = match info.addr() {
            ConnectionAddr::Tcp(host, port) => (Node::tcp(host, *port), false),
            ConnectionAddr::TcpTls { insecure: true, .. } => {
                return Err("certificates are always verified; name yours with `ca_file`".into());
            }
            ConnectionAddr::TcpTls { host, port, .. } => (Node::tcp(host, *port), true),
            ConnectionAddr::Unix(path) => (Node::Unix(path.as_path().into()), false),
            _ => return Err("unsupported kind of address".into()),
        };
        let login = info.redis_settings().clone();
        let config = Self {
            seeds: Seeds::Server(node.clone()),
            source: Source::default(),
            tls,
            login: login.set_protocol(ProtocolVersion::RESP2),
            password: None,
            sentinel_username: None,
            sentinel_password: None,
            ca: None,
            identity: None,
        };
        Ok((node, config))
    }

    /// `rest` is `[user:password@]host[:port],host[:port]/name[/db]`.
    fn parse_sentinel_url(scheme: &str, rest: &str) -> Result<Self, String> {
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (primary, db) = path.split_once('/').unwrap_or((path, ""));
        if primary.is_empty() {
            return Err("name the primary, as in redis+sentinel://HOST:PORT/NAME".into());
        }
        let parse = |host: &str| {
            let has_port = host.contains(':') && !host.ends_with(']');
            let port = if has_port { String::new() } else { format!(":{SENTINEL_PORT}") };
            Self::parse_server_url(&format!("{scheme}://{login}@{host}{port}/{db}"))
        };
        let parsed: Result<Vec<_>, _> = hosts.split(',').map(str::trim).map(parse).collect();
        let (nodes, mut configs): (Vec<_>, Vec<_>) = parsed?.into_iter().unzip();
        let primary = primary.to_owned();
        Ok(Self { seeds: Seeds::Sentinels { nodes, primary }, ..configs.swap_remove(0) })
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [redis] table")]
pub(super) struct Table {
    url: Option<Spanned<String>>,
    source: Option<Parsed<Source>>,
    username: Option<String>,
    password_env: Setting,
    password_file: Setting,
    sentinel_username: Option<String>,
    sentinel_password_env: Setting,
    sentinel_password_file: Setting,
    ca_file: Setting,
    cert_file: Setting,
    key_file: Setting,
}

impl Table {
    pub(super) fn build(self, text: Text, url: Option<&str>) -> Result<RedisConfig> {
        let unplaced = |cause| ConfigError { line: None, cause };
        let mut config = match (url, &self.url) {
            (Some(url), _) => RedisConfig::from_url(url)
                .map_err(|error| unplaced(format!("{URL_VARIABLE}: {error}")))?,
            (None, Some(url)) => {
                RedisConfig::from_url(url.get_ref()).map_err(|error| text.error(url, error))?
            }
            (None, None) => {
                let cause = format!("no server: set `url` under [redis], or {URL_VARIABLE}");
                return Err(unplaced(cause));
            }
        };
        let certificate = [&self.ca_file, &self.cert_file].into_iter().flatten().next();
        if let (Some(setting), false) = (certificate, config.tls) {
            return Err(text.error(setting, "certificates need a rediss:// URL"));
        }
        if let (Some(alone), None) | (None, Some(alone)) = (&self.cert_file, &self.key_file) {
            return Err(text.error(alone, "`cert_file` and `key_file` go together"));
        }
        if let Some(username) = self.username {
            config.login = config.login.set_username(username);
        }
        let file = |setting| External::file(text, setting);
        Ok(RedisConfig {
            source: self.source.map_or(Source::default(), |source| source.0),
            password: External::either(text, &self.password_env, &self.password_file)?,
            sentinel_username: self.sentinel_username,
            sentinel_password: External::either(
                text,
                &self.sentinel_password_env,
                &self.sentinel_password_file,
            )?,
            ca: file(&self.ca_file),
            identity: file(&self.cert_file).zip(file(&self.key_file)),
            ..config
        })
    }
}
