//! Which config a command reads, and which servers it talks to.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::anyhow;

use super::{Result, usage};
use crate::config::{Config, DEFAULT_FILE, RedisConfig, Source, URL_VARIABLE};
use crate::deployment::{Deployment, Mode};
use crate::rule::Rule;

#[derive(Debug, clap::Args)]
pub struct ConfigFile {
    /// The sidecar's config [default: ./ebbtide.toml]
    #[arg(short, long, env = "EBBTIDE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

impl ConfigFile {
    pub fn path(&self) -> &Path {
        self.config.as_deref().unwrap_or(Path::new(DEFAULT_FILE))
    }

    pub fn load(&self) -> Result<Config> {
        Config::load(self.path()).map_err(usage)
    }
}

/// There is no default server, for some of these commands change data.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Server")]
pub struct Target {
    #[command(flatten)]
    file: ConfigFile,
    /// Any one node or Sentinel, in place of the config's. EBBTIDE_REDIS_URL keeps a password off
    /// the command line
    #[arg(short, long)]
    url: Option<String>,
}

pub struct Connected {
    pub redis: Deployment,
    pub source: Source,
    /// Empty without a config.
    pub rules: Vec<Rule>,
}

impl Target {
    pub async fn connect(&self) -> Result<Connected> {
        let is_default_here = self.url.is_none() && self.file.path().exists();
        let config = (self.file.config.is_some() || is_default_here).then(|| self.file.load());
        let config = config.transpose()?;
        let servers = match (&self.url, &config) {
            (Some(url), _) => RedisConfig::from_url(url).map_err(usage)?,
            (None, Some(config)) => config.redis.clone(),
            (None, None) => from_environment().map_err(usage)?,
        };
        let redis = Deployment::new(&servers).map_err(usage)?;
        redis.refresh().await?;
        let (source, rules) = config.map(|c| (c.redis.source, c.rules)).unwrap_or_default();
        Ok(Connected { redis, source, rules })
    }
}

fn from_environment() -> anyhow::Result<RedisConfig> {
    let url = env::var(URL_VARIABLE).map_err(|_| {
        anyhow!("say which server: --url redis://HOST:PORT, --config FILE or {URL_VARIABLE}")
    })?;
    Ok(RedisConfig::from_url(&url)?)
}

/// `10.0.0.5:6379, database 2`, or `a cluster of 3 primaries`.
pub fn describe(redis: &Deployment) -> String {
    let topology = redis.topology();
    let servers = match (topology.mode, &topology.primaries[..]) {
        (Mode::Sentinel, [primary]) => format!("{primary} (by Sentinel)"),
        (_, [primary]) => primary.to_string(),
        (_, primaries) => format!("a cluster of {} primaries", primaries.len()),
    };
    match redis.db() {
        0 => super::text::message(servers),
        db => super::text::message(format!("{servers}, database {db}")),
    }
}
