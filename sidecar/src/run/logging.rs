//! The sidecar's own log, on standard error. Standard output belongs to the `log` action.

use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// The least level to log: error, warn or info
    #[arg(long, value_name = "LEVEL", default_value = "info", env = "EBBTIDE_LOG_LEVEL")]
    log_level: Level,
    /// [default: text on a terminal, else json]
    #[arg(long, value_name = "FORMAT", env = "EBBTIDE_LOG_FORMAT", ignore_case = true)]
    log_format: Option<Format>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Json,
    Text,
}

impl Args {
    pub fn start(&self) {
        let usual = if stderr().is_terminal() { Format::Text } else { Format::Json };
        let layer = fmt::layer().with_writer(stderr).with_target(false).log_internal_errors(false);
        let layer = match self.log_format.unwrap_or(usual) {
            Format::Json => layer.json().flatten_event(true).boxed(),
            Format::Text => layer.boxed(),
        };
        // Libraries make no promise to keep URLs and headers out of their messages.
        let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), self.log_level);
        tracing_subscriber::registry().with(layer).with(ours).init();
    }
}
