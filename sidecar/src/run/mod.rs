//! `ebbtide run`: starts the parts, and stops them in order.

mod endpoints;
mod logging;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use redis::{ErrorKind, RedisError};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::action::Performer;
use crate::config::{Config, ConfigError, Source};
use crate::delivery::Dispatcher;
use crate::deployment::Deployment;
use crate::metrics::{Metrics, Part};
use crate::source::{Context, Keeper, audit, keyspace};

const BAD_CONFIG: u8 = 2;
/// For the last acknowledgements. Without them, some events are delivered again.
const HAND_BACK_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The config file
    #[arg(long, short, value_name = "FILE", env = "EBBTIDE_CONFIG", default_value = crate::config::DEFAULT_FILE)]
    config: PathBuf,
    #[command(flatten)]
    logging: logging::Args,
}

impl Args {
    pub async fn execute(self) -> ExitCode {
        let prepare =
            |config| Sidecar::new(config).with_context(|| self.config.display().to_string());
        let sidecar = match Config::load(&self.config).and_then(prepare) {
            Ok(sidecar) => sidecar,
            Err(error) => {
                eprintln!("error: {error:#}");
                return ExitCode::from(BAD_CONFIG);
            }
        };
        self.logging.start();
        match sidecar.run().await {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                tracing::error!(cause = format!("{error:#}"), "cannot go on");
                ExitCode::FAILURE
            }
        }
    }
}

struct Sidecar {
    config: Config,
    context: Arc<Context>,
    dispatchers: Vec<Dispatcher>,
}

impl Sidecar {
    fn new(config: Config) -> Result<Self, ConfigError> {
        let redis = Deployment::new(&config.redis)?;
        let metrics = Metrics::new(match config.redis.source {
            Source::Stream => &[Part::Streams, Part::Settings],
            Source::Keyspace => &[Part::Streams, Part::Settings, Part::Subscriptions],
        });
        let dispatchers = config.rules.iter().map(|rule| {
            let (performer, metrics) = (Performer::new(rule, &redis)?, metrics.of_rule(&rule.name));
            Ok(Dispatcher::new(rule.clone(), performer, redis.clone(), metrics))
        });
        let dispatchers = dispatchers.collect::<Result<Vec<_>, ConfigError>>()?;
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let context = Arc::new(Context {
            redis,
            source: config.redis.source,
            inboxes: dispatchers.iter().map(Dispatcher::inbox).collect(),
            metrics: Arc::new(metrics),
            consumer: format!("{host}-{:08x}", rand::random::<u32>()),
            claim_after: config.claim_after,
            stopping: CancellationToken::new(),
            drained: CancellationToken::new(),
            alarm: Notify::new(),
        });
        Ok(Self { config, context, dispatchers })
    }

    async fn run(self) -> Result<()> {
        let Self { config, context, dispatchers } = self;
        let mut signals = Signals::new()?;
        let (version, rules) = (env!("CARGO_PKG_VERSION"), config.rules.len());
        tracing::info!(version, consumer = context.consumer, rules, "starting");

        let (mut calls, mut keeper, mut watchers) =
            (JoinSet::new(), JoinSet::new(), JoinSet::new());
        if let Some(listener) = endpoints::bind(config.listen).await? {
            watchers.spawn(endpoints::serve(listener, context.metrics.clone()));
        }
        for dispatcher in dispatchers {
            calls.spawn(dispatcher.run(context.stopping.clone(), config.shutdown_timeout));
        }
        keeper.spawn(Keeper::new(context.clone()).run());
        watchers.spawn(audit::watch(context.clone()));
        if context.source == Source::Keyspace {
            watchers.spawn(keyspace::listen(context.clone()));
        }

        // A part that has died would leave its events claimed for ever. Another process can do better.
        tokio::select! {
            () = signals.next() => {}
            error = refusal(&context.redis) => return Err(error),
            Some(ended) = calls.join_next() => bail!("a rule stopped: {ended:?}"),
            Some(ended) = keeper.join_next() => bail!("reading stopped: {ended:?}"),
            Some(ended) = watchers.join_next() => bail!("a watcher stopped: {ended:?}"),
        }

        tracing::info!("stopping");
        context.metrics.report(Part::Process, Some("stopping".into()));
        context.stopping.cancel();
        tokio::select! {
            () = async { while calls.join_next().await.is_some() {} } => {}
            () = signals.next() => calls.shutdown().await,
        }
        context.drained.cancel();
        if timeout(HAND_BACK_TIMEOUT, keeper.join_next()).await.is_err() {
            tracing::warn!("Redis does not answer; unfinished events will be taken over");
        }
        tracing::info!("stopped");
        Ok(())
    }
}

/// Ends only if the first contact is refused. A server that is down may come up, but waiting does
/// not mend a wrong password.
async fn refusal(redis: &Deployment) -> anyhow::Error {
    let is_refusal = |error: &RedisError| {
        error.kind() == ErrorKind::AuthenticationFailed
            || matches!(error.code(), Some("NOAUTH" | "NOPERM"))
    };
    match redis.refresh().await {
        Err(error) if error.downcast_ref().is_some_and(is_refusal) => error,
        _ => std::future::pending().await,
    }
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn new() -> Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
