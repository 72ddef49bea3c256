//! `ebbtide run`.

use std::{path::PathBuf, process::ExitCode};

use crate::config::Config;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The config file
    #[arg(long, short, value_name = "FILE", env = "EBBTIDE_CONFIG")]
    config: PathBuf,
}

impl Args {
    pub async fn execute(self) -> ExitCode {
        match Config::load(&self.config) {
            Ok(_) => eprintln!("error: this build cannot deliver events"),
            Err(error) => eprintln!("error: {error:#}"),
        }
        ExitCode::FAILURE
    }
}
