//! The operator commands.

use std::process::ExitCode;

#[derive(Debug, clap::Subcommand)]
pub enum Command {}

impl Command {
    pub async fn execute(self) -> ExitCode {
        match self {}
    }
}
