//! The config file.
//!
//! Parsing is pure. Secrets and certificates stay [`External`] until something needs them, so a
//! command that only looks at Redis does not ask for a webhook's secret.

mod action;
mod external;
mod redis;
mod rule;
mod values;

use std::collections::HashSet;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use serde::Deserialize;
use toml::Spanned;

pub use self::external::External;
pub use self::redis::{RedisConfig, Seeds, Source};
use self::values::{Parsed, Span};
use crate::action::Performer;
use crate::deployment::Deployment;
use crate::rule::Rule;

/// The config of a command that names none.
pub const DEFAULT_FILE: &str = "ebbtide.toml";
/// Overrides `redis.url`.
pub const URL_VARIABLE: &str = "EBBTIDE_REDIS_URL";
/// Overrides `metrics.listen`.
pub const LISTEN_VARIABLE: &str = "EBBTIDE_LISTEN";

const MAX_FILE_BYTES: u64 = 1 << 20;
/// Each rule holds a connection to each primary, and reads every event.
const MAX_RULES: usize = 256;

#[derive(Clone, Debug)]
pub struct Config {
    pub redis: RedisConfig,
    pub rules: Vec<Rule>,
    pub listen: Listen,
    /// How long a sidecar may be silent before others take its events.
    pub claim_after: Duration,
    /// How long calls under way may take to finish after SIGTERM.
    pub shutdown_timeout: Duration,
}

/// Where `/metrics`, `/healthz` and `/readyz` are served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Listen {
    /// On [`Listen::DEFAULT_ADDRESS`], unless something else has it, such as a second sidecar.
    #[default]
    Default,
    On(SocketAddr),
    Off,
}

impl Listen {
    pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9736);

    pub fn address(self) -> Option<SocketAddr> {
        match self {
            Self::Default => Some(Self::DEFAULT_ADDRESS),
            Self::On(address) => Some(address),
            Self::Off => None,
        }
    }
}

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim() {
            off if off.eq_ignore_ascii_case("off") => Ok(Self::Off),
            address => address.parse().map(Self::On).map_err(
                |_| "expected an IP address and a port, such as \"127.0.0.1:9736\", or \"off\"",
            ),
        }
    }
}

/// What is wrong with a config. It never quotes the line, which may hold a password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    pub line: Option<usize>,
    pub cause: String,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for ConfigError {}

type Result<T, E = ConfigError> = std::result::Result<T, E>;

/// The file's text, for turning a value's place in it into a line number.
#[derive(Clone, Copy)]
struct Text<'a>(&'a str);

impl Text<'_> {
    fn line(self, offset: usize) -> usize {
        let before = self.0.bytes().take(offset);
        1 + before.filter(|byte| *byte == b'\n').count()
    }

    fn explain(self, error: &toml::de::Error) -> ConfigError {
        let line = error.span().map(|span| self.line(span.start));
        let mut cause = without_value(error.message());
        // Pasted from a page or a document, these look right and are not TOML.
        let is_lookalike = |c: &char| matches!(c, '\u{a0}' | '\u{200b}' | '‘' | '’' | '“' | '”');
        let mut characters =
            line.and_then(|line| self.0.lines().nth(line - 1)).unwrap_or_default().chars();
        if let Some(found) = characters.find(is_lookalike) {
            cause +=
                &format!(" (the line has U+{:04X}; use plain spaces and quotes)", u32::from(found));
        }
        ConfigError { line, cause }
    }

    fn error<T>(self, at: &Spanned<T>, cause: impl ToString) -> ConfigError {
        ConfigError { line: Some(self.line(at.span().start)), cause: cause.to_string() }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(default)]
    redis: redis::Table,
    #[serde(default)]
    metrics: Metrics,
    #[serde(default)]
    delivery: Delivery,
    #[serde(default)]
    rule: Vec<Spanned<rule::Table>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [metrics] table")]
struct Metrics {
    listen: Option<Parsed<Listen>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [delivery] table")]
struct Delivery {
    claim_after: Option<Span<1000>>,
    shutdown_timeout: Option<Span<0>>,
}

impl Config {
    /// Reads a file, and applies [`URL_VARIABLE`] and [`LISTEN_VARIABLE`].
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let load = || {
            let mut text = String::new();
            let mut file = File::open(path)?.take(MAX_FILE_BYTES + 1);
            file.read_to_string(&mut text).context("cannot read it as UTF-8 text")?;
            ensure!(file.limit() > 0, "a config may be at most 1 MiB");
            let variable = |name| std::env::var(name).ok().filter(|v| !v.trim().is_empty());
            let mut config = Self::parse(&text, variable(URL_VARIABLE).as_deref())?;
            if let Some(listen) = variable(LISTEN_VARIABLE) {
                let invalid = |cause| anyhow!("{LISTEN_VARIABLE}: {cause}");
                config.listen = listen.parse().map_err(invalid)?;
            }
            Ok(config)
        };
        load().with_context(|| path.display().to_string())
    }

    /// Touches neither files nor the environment. `url` overrides the one in the text.
    pub fn parse(text: &str, url: Option<&str>) -> Result<Self> {
        let text = Text(text);
        let document: Document = toml::from_str(text.0).map_err(|error| text.explain(&error))?;
        let redis = document.redis.build(text, url)?;

        if let Some(extra) = document.rule.get(MAX_RULES) {
            return Err(text.error(extra, format!("a config may have at most {MAX_RULES} rules")));
        }
        let (mut rules, mut names) = (Vec::new(), HashSet::new());
        for table in &document.rule {
            let rule = rule::build(table, text, redis.source)?;
            if !names.insert(rule.name.clone()) {
                let cause = format!("there is already a rule named `{}`", rule.name);
                return Err(text.error(&table.get_ref().name, cause));
            }
            rules.push(rule);
        }
        if rules.is_empty() {
            let cause = "there are no rules: add a [[rule]] table".into();
            return Err(ConfigError { line: None, cause });
        }

        let Delivery { claim_after, shutdown_timeout } = document.delivery;
        Ok(Self {
            redis,
            rules,
            listen: document.metrics.listen.map_or(Listen::Default, |l| l.0),
            claim_after: Span::or(claim_after, Duration::from_secs(10)),
            shutdown_timeout: Span::or(shutdown_timeout, Duration::from_secs(10)),
        })
    }

    /// Reads every secret and certificate, as `run` does when it starts.
    pub fn verify(&self) -> Result<()> {
        let redis = Deployment::new(&self.redis)?;
        let prepare = |rule| Performer::new(rule, &redis).map(drop);
        self.rules.iter().try_for_each(prepare)
    }
}

/// Serde quotes a string that stands where a table should, and it may be a URL with a token.
fn without_value(message: &str) -> String {
    let quoting = message.strip_prefix("invalid type: string ");
    match quoting.and_then(|rest| rest.rsplit_once("\", expected ")) {
        Some((_, expected)) => format!("invalid type: string, expected {expected}"),
        None => message.to_owned(),
    }
}

#[cfg(test)]
mod tests;
