use std::io;
use std::process::ExitCode;

use clap::Parser;
use ebbtide::cli::Cli;

fn main() -> io::Result<ExitCode> {
    let cli = Cli::parse();
    // One thread keeps up with a server, and leaves the other cores to the application.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let code = runtime.block_on(cli.execute());
    // A write to a pipe that nobody reads must not keep the process alive.
    runtime.shutdown_background();
    Ok(code)
}
