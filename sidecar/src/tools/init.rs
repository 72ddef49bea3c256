//! `ebbtide init`.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::{Result, Verdict};
use crate::config::DEFAULT_FILE;

const SAMPLE: &[u8] = include_bytes!("ebbtide.toml");

/// Write a commented config that shows every action
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where to write it, or - for standard output. A file that exists is left alone
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,
}

impl Args {
    pub(super) fn run(self) -> Result {
        let (mut out, name) = (io::stdout(), self.file.display());
        if self.file == Path::new("-") {
            out.write_all(SAMPLE)?;
        } else {
            File::create_new(&self.file)
                .and_then(|mut file| file.write_all(SAMPLE))
                .with_context(|| format!("cannot create {name}"))?;
            writeln!(out, "Wrote {name}. Edit it, then try:")?;
            writeln!(out, "  ebbtide check --config {name} order:42")?;
        }
        Ok(Verdict::Fine)
    }
}
