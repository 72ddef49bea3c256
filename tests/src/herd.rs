//! Many readers of one hot cache entry in front of a slow origin, for the benchmark and the demo.
//!
//! The readers share one thread and speak the protocols directly, so that the machine's time goes
//! to the server. They all begin at once on a cold cache, then read on a fixed schedule, and a
//! read's latency runs from its scheduled time.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::{JoinSet, LocalSet, spawn_local};
use tokio::time::{Instant, sleep, sleep_until};

/// How long the origin takes to answer.
pub const ORIGIN: Duration = Duration::from_millis(200);
/// Between one reader's reads.
const INTERVAL: Duration = Duration::from_millis(20);
/// Between the tries of a reader that has to poll for the value.
const POLL: Duration = Duration::from_millis(10);

/// How readers keep the entry filled. In each, it is fresh for a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Recipe {
    /// `GET`, and `SET` after a miss.
    Plain,
    /// Whoever wins `SET NX` refills, and the others poll.
    Lock,
    /// memcached's meta commands: one reader wins a miss or an early refresh.
    Meta,
    /// `EBB.FETCH`.
    Fetch,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub origin_calls: u64,
    /// Calls that overlap count as one refresh.
    pub refreshes: u64,
    /// From the first fill until each reader that was waiting for it had the value.
    pub wakes: Vec<Duration>,
    /// The latency of every read but each reader's first.
    pub warm_reads: Vec<Duration>,
    calls_in_flight: u64,
    first_fill: Option<Instant>,
}

impl Outcome {
    /// Warm reads that took a quarter of the origin's time or more.
    pub fn held_up(&self) -> usize {
        self.warm_reads.iter().filter(|took| **took >= ORIGIN / 4).count()
    }
}

/// Lets `readers` loose on an empty server for `span`.
pub fn run(server: SocketAddr, recipe: Recipe, readers: u32, span: Duration) -> Result<Outcome> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = Rc::default();
    LocalSet::new().block_on(&runtime, async {
        let mut herd = Vec::new();
        for _ in 0..readers {
            herd.push(Reader::connect(server, recipe, Rc::clone(&outcome)).await?);
        }
        let (mut tasks, end) = (JoinSet::new(), Instant::now() + span);
        for (number, reader) in (0..).zip(herd) {
            // The pause keeps the first warm reads out of the way of the last cold ones.
            tasks.spawn_local(reader.read_until(end, INTERVAL + INTERVAL * number / readers));
        }
        tasks.join_all().await.into_iter().collect::<Result<()>>()
    })?;
    Ok(outcome.take())
}

struct Reader {
    wire: BufReader<TcpStream>,
    server: SocketAddr,
    recipe: Recipe,
    outcome: Rc<RefCell<Outcome>>,
}

/// What one look at the cache gave.
struct Look {
    has_value: bool,
    /// The duty to refill, and the token that goes with it.
    lease: Option<String>,
}

impl Reader {
    async fn connect(
        server: SocketAddr,
        recipe: Recipe,
        outcome: Rc<RefCell<Outcome>>,
    ) -> Result<Self> {
        let socket = TcpStream::connect(server).await?;
        socket.set_nodelay(true)?;
        let wire = BufReader::new(socket);
        Ok(Self { wire, server, recipe, outcome })
    }

    async fn read_until(mut self, end: Instant, pause: Duration) -> Result<()> {
        if self.read().await?.is_none() {
            let mut outcome = self.outcome.borrow_mut();
            let since_fill = outcome.first_fill.map(|fill| fill.elapsed());
            outcome.wakes.extend(since_fill);
        }
        let mut planned = Instant::now() + pause;
        while planned < end {
            sleep_until(planned).await;
            self.read().await?;
            self.outcome.borrow_mut().warm_reads.push(planned.elapsed());
            planned += INTERVAL;
        }
        Ok(())
    }

    /// Gets the value. Gives the token if it had to go to the origin itself.
    async fn read(&mut self) -> Result<Option<String>> {
        loop {
            let Look { has_value, lease } = self.look().await?;
            match (has_value, lease) {
                (true, None) => return Ok(None),
                (true, Some(token)) => {
                    let helper = Self::connect(self.server, self.recipe, self.outcome.clone());
                    spawn_local(async move {
                        let refilled = async { helper.await?.refill(&token).await }.await;
                        refilled.expect("a refill in the background");
                    });
                    return Ok(None);
                }
                (false, Some(token)) => return self.refill(&token).await.map(|()| Some(token)),
                (false, None) => sleep(POLL).await,
            }
        }
    }

    async fn look(&mut self) -> Result<Look> {
        let tokenless = |won: bool| won.then(String::new);
        let (has_value, lease) = match self.recipe {
            Recipe::Plain => {
                let hit = self.redis("GET hot").await?.is_some();
                (hit, tokenless(!hit))
            }
            Recipe::Lock => {
                let mut hit = self.redis("GET hot").await?.is_some();
                let won = !hit && self.redis("SET lock 1 NX PX 10000").await?.is_some();
                // The last holder may have filled it between those two commands.
                if won && self.redis("GET hot").await?.is_some() {
                    hit = true;
                    self.redis("DEL lock").await?;
                }
                (hit, tokenless(won && !hit))
            }
            Recipe::Meta => {
                // memcached counts whole seconds: with a TTL of 3, `R3` refreshes after about one.
                let header = self.ask("mg hot v N10 R3").await?;
                let won = header.split(' ').any(|flag| flag == "W");
                (!self.line().await?.is_empty(), tokenless(won))
            }
            Recipe::Fetch => {
                self.ask("EBB.FETCH hot BLOCK 5000").await?;
                let _state = self.reply().await?;
                (self.reply().await?.is_some(), self.reply().await?)
            }
        };
        Ok(Look { has_value, lease })
    }

    async fn refill(&mut self, token: &str) -> Result<()> {
        self.note(|outcome| {
            outcome.origin_calls += 1;
            outcome.refreshes += u64::from(outcome.calls_in_flight == 0);
            outcome.calls_in_flight += 1;
        });
        sleep(ORIGIN).await;
        self.note(|outcome| {
            outcome.calls_in_flight -= 1;
            outcome.first_fill.get_or_insert_with(Instant::now);
        });
        let command = match self.recipe {
            Recipe::Plain | Recipe::Lock => "SET hot price PX 1000".into(),
            Recipe::Meta => "ms hot 5 T3\r\nprice".into(),
            Recipe::Fetch => format!("EBB.SET hot price PX 1000 STALE 2000 TOKEN {token}"),
        };
        let reply = self.ask(&command).await?;
        ensure!(["+OK", "HD"].contains(&reply.as_str()), "the fill was answered with {reply}");
        if self.recipe == Recipe::Lock {
            self.redis("DEL lock").await?;
        }
        Ok(())
    }

    fn note(&self, change: impl FnOnce(&mut Outcome)) {
        change(&mut self.outcome.borrow_mut());
    }

    async fn send(&mut self, command: &str) -> Result<()> {
        Ok(self.wire.write_all(format!("{command}\r\n").as_bytes()).await?)
    }

    /// The first line of the reply.
    async fn ask(&mut self, command: &str) -> Result<String> {
        self.send(command).await?;
        self.line().await
    }

    async fn redis(&mut self, command: &str) -> Result<Option<String>> {
        self.send(command).await?;
        self.reply().await
    }

    /// A Redis reply that is not an array. No value here spans lines.
    async fn reply(&mut self) -> Result<Option<String>> {
        Ok(match self.line().await? {
            nil if nil == "$-1" => None,
            length if length.starts_with('$') => Some(self.line().await?),
            simple => Some(simple),
        })
    }

    async fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.wire.read_line(&mut line).await? > 0, "the server closed the connection");
        if line.starts_with('-') || line.contains("ERROR") {
            bail!("the server replied {line}");
        }
        Ok(line.trim_end().into())
    }
}
