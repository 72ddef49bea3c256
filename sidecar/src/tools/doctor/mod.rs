//! `ebbtide doctor`.

mod consumers;
mod nodes;
mod probe;
mod report;
mod saved;

use std::io;
use std::time::Duration;

use self::report::Report;
use super::target::{self, Target};
use super::{Result, Verdict, text};
use crate::config::Source;
use crate::settings;

/// Find what would lose or delay events, on every node, and say how to fix it
///
/// With a config it checks the rules too. It changes nothing, except that on a primary without the
/// module it sets a few short-lived keys of its own, to measure how late expiry is there. Exits
/// with 3 if it finds a problem; warnings do not count.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// How long to wait for those keys to be removed
    #[arg(long, default_value = "5s", value_name = "DURATION", value_parser = text::parse_span)]
    wait: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

impl Args {
    pub(super) async fn run(self) -> Result {
        let connected = self.target.connect().await?;
        let redis = &connected.redis;
        let inspected = settings::inspect(redis).await;
        let mut report = Report::new(target::describe(redis));

        let nodes = nodes::examine(&connected, &inspected, &mut report).await;
        if connected.source == Source::Keyspace || nodes.iter().any(|n| n.module.is_some()) {
            consumers::examine(&connected, &mut report).await;
        }
        probe::measure_lag(redis, &nodes, self.wait, &mut report).await;

        if self.json {
            text::write_json(&mut io::stdout(), &report)?;
        } else {
            report.write(&mut io::stdout())?;
        }
        Ok(match report.problems() {
            0 => Verdict::Fine,
            _ => Verdict::Faulty,
        })
    }
}
