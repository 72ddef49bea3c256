//! `ebbtide health`, so that an image needs no HTTP client for its health check.

use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use http_body_util::Empty;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

use super::target::ConfigFile;
use super::{Result, Verdict, usage};

const TIMEOUT: Duration = Duration::from_secs(3);

/// Ask the sidecar that runs here whether it is alive
///
/// Gets /healthz from the config's `metrics.listen`, and exits with 1 unless the reply is 200.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Get /readyz instead, which also needs Redis to answer
    #[arg(long)]
    ready: bool,
    #[command(flatten)]
    file: ConfigFile,
}

impl Args {
    pub(super) async fn run(self) -> Result {
        let listen = self.file.load()?.listen.address();
        let address = listen
            .filter(|address| address.port() != 0)
            .context("the sidecar has no port to ask: set `listen` under [metrics]")
            .map_err(usage)?;
        let path = if self.ready { "readyz" } else { "healthz" };
        let url = format!("http://{}/{path}", reachable(address));

        let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
        let reply = tokio::time::timeout(TIMEOUT, client.get(url.parse()?)).await;
        let status = reply.context(url.clone())?.context(url.clone())?.status();
        if !status.is_success() {
            return Err(anyhow!("{url}: {status}").into());
        }
        writeln!(io::stdout(), "{url}: {status}")?;
        Ok(Verdict::Fine)
    }
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    match &mut address {
        SocketAddr::V4(v4) if v4.ip().is_unspecified() => v4.set_ip(Ipv4Addr::LOCALHOST),
        SocketAddr::V6(v6) if v6.ip().is_unspecified() => v6.set_ip(Ipv6Addr::LOCALHOST),
        _ => {}
    }
    address
}
