use std::process::ExitCode;

use clap::Parser;
use ebbtide::cli::Cli;

// One thread outruns the server that feeds it, and leaves the other cores to the application.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    Cli::parse().execute().await
}
