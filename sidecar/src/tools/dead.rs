//! `ebbtide dead`.

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::{anyhow, ensure};
use ebbtide_core::event::field;
use ebbtide_core::glob::Glob;
use redis::{RedisResult, cmd};
use serde_json::json;

use super::backlog::{self, Backlog};
use super::target::{Connected, Target};
use super::text::{self, counted, printable};
use super::{Result, Verdict};
use crate::dead::{self, DeadLetter};
use crate::deployment::Deployment;
use crate::entry::{Entry, EntryId};

/// Entries in one reply. Each may hold a megabyte.
const PAGE: usize = 200;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Show dead letters, oldest first, and why each was given up on
    List(List),
    /// Hand dead letters back to their rule, and to no other
    #[command(override_usage = synopsis("replay"))]
    #[command(after_help = "Examples:
  ebbtide dead replay cancel-unpaid --all
  ebbtide dead replay cancel-unpaid --match 'order:eu:*'
  ebbtide dead replay cancel-unpaid 1798876802000-0")]
    Replay(Selection),
    /// Delete dead letters for good
    #[command(override_usage = synopsis("purge"))]
    Purge(Selection),
}

/// clap's own would put the choice before the rule.
fn synopsis(verb: &str) -> String {
    format!("ebbtide dead {verb} [OPTIONS] <RULE> <ENTRY...|--match <GLOB>|--all>")
}

#[derive(Debug, clap::Args)]
pub struct List {
    /// Only this rule's
    rule: Option<String>,
    /// Only those whose keys match
    #[arg(short, long = "match", value_name = "GLOB")]
    matching: Option<OsString>,
    /// The most to show of each rule [default: 20, or all with --json]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Print a line of JSON for each, with the whole value
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub struct Selection {
    /// The rule that gave up on them
    rule: String,
    /// Entries as `dead list` shows them
    #[arg(group = "which", value_name = "ENTRY")]
    entries: Vec<EntryId>,
    /// Those whose keys match
    #[arg(short, long = "match", group = "which", value_name = "GLOB")]
    matching: Option<OsString>,
    /// All of the rule's
    #[arg(long, group = "which")]
    all: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

impl Command {
    pub(super) async fn run(self) -> Result {
        match self {
            Self::List(list) => list.run().await,
            Self::Replay(selection) => selection.run("Replayed", dead::replay).await,
            Self::Purge(selection) => selection.run("Purged", purge).await,
        }
    }
}

async fn purge(redis: &Deployment, rule: &str, ids: &[EntryId]) -> RedisResult<usize> {
    let stream = dead::stream(rule);
    let delete = cmd("XDEL").arg(&stream).arg(ids).clone();
    redis.query(stream.as_bytes(), &delete).await
}

impl List {
    async fn run(self) -> Result {
        let connected = self.target.connect().await?;
        let rules = match &self.rule {
            Some(rule) => ensure_known(&connected, rule).await.map(|()| vec![rule.clone()])?,
            None => known_rules(&connected).await?,
        };
        if rules.is_empty() {
            eprintln!("No rule has run here. Name one to see what it left behind.");
        }
        for rule in &rules {
            self.show(&connected.redis, rule).await?;
        }
        Ok(Verdict::Fine)
    }

    async fn show(&self, redis: &Deployment, rule: &str) -> anyhow::Result<()> {
        let out = &mut io::stdout();
        if !self.json {
            let total = backlog::length(redis, &dead::stream(rule)).await?;
            writeln!(out, "{}: {}", printable(rule), counted(total, "dead letter"))?;
        }
        let mut room = self.limit.unwrap_or(if self.json { usize::MAX } else { 20 });
        let mut pages = Pages::new(redis, rule, &self.matching).await?;
        while let Some(page) = pages.next().await? {
            for entry in page {
                if room == 0 {
                    eprintln!("  There are more. Raise --limit to see them.");
                    return Ok(());
                }
                room -= 1;
                let id = entry.id;
                let letter = DeadLetter::parse(redis.db(), entry);
                if self.json {
                    text::write_json(out, &as_json(rule, id, letter))?;
                } else {
                    writeln!(out, "  {id}  {}", as_text(id, letter))?;
                }
            }
        }
        Ok(())
    }
}

fn as_json(rule: &str, id: EntryId, letter: anyhow::Result<DeadLetter>) -> serde_json::Value {
    match letter {
        Ok(letter) => json!({
            "rule": rule,
            "entry": id.to_string(),
            "cause": letter.cause,
            "attempts": letter.attempts,
            "event": letter.event,
        }),
        Err(error) => json!({ "rule": rule, "entry": id.to_string(), "error": error.to_string() }),
    }
}

fn as_text(id: EntryId, letter: anyhow::Result<DeadLetter>) -> String {
    match letter {
        Ok(letter) => format!(
            "{}\n    {}, after {}: {}",
            text::event(&letter.event),
            text::timestamp(id.ms),
            counted(letter.attempts.into(), "attempt"),
            text::message(letter.cause)
        ),
        Err(error) => text::message(format!("unreadable: {error}")),
    }
}

impl Selection {
    async fn run(
        mut self,
        did: &str,
        act: impl AsyncFn(&Deployment, &str, &[EntryId]) -> RedisResult<usize>,
    ) -> Result {
        let connected = self.target.connect().await?;
        let (redis, rule) = (&connected.redis, &self.rule);
        ensure_known(&connected, rule).await?;

        let mut done = 0;
        if self.entries.is_empty() {
            let mut pages = Pages::new(redis, rule, &self.matching).await?;
            while let Some(page) = pages.next().await? {
                let ids: Vec<_> = page.iter().map(|entry| entry.id).collect();
                done += act(redis, rule, &ids).await?;
            }
        } else {
            self.entries.sort();
            self.entries.dedup();
            done = act(redis, rule, &self.entries).await?;
        }

        let out = &mut io::stdout();
        if self.json {
            text::write_json(out, &json!({ "rule": rule, did.to_lowercase(): done }))?;
        } else {
            writeln!(out, "{did} {}.", counted(done as u64, "dead letter"))?;
        }
        match self.entries.len().saturating_sub(done) {
            0 => Ok(Verdict::Fine),
            missing => Err(anyhow!("`{rule}` does not have {missing} of those entries").into()),
        }
    }
}

/// Finding every dead-letter stream would take a scan of the whole keyspace.
async fn known_rules(connected: &Connected) -> anyhow::Result<Vec<String>> {
    let backlog = Backlog::read(&connected.redis, &connected.rules).await;
    let groups = backlog.complete()?.groups.into_values();
    Ok(groups.filter_map(|group| group.rule).collect())
}

/// A misspelt rule must not look like one that has no dead letters.
async fn ensure_known(connected: &Connected, rule: &str) -> anyhow::Result<()> {
    if backlog::length(&connected.redis, &dead::stream(rule)).await? == 0 {
        let known = known_rules(connected).await?;
        let is_known = known.iter().any(|name| name == rule);
        ensure!(is_known, "there is no rule `{rule}`, only {known:?}");
    }
    Ok(())
}

/// The dead letters that there were at the start, so that one that dies again is not replayed again.
struct Pages<'a> {
    redis: &'a Deployment,
    stream: String,
    glob: Option<Glob>,
    after: EntryId,
    last: EntryId,
}

impl<'a> Pages<'a> {
    async fn new(redis: &'a Deployment, rule: &str, glob: &Option<OsString>) -> RedisResult<Self> {
        let stream = dead::stream(rule);
        let mut newest = cmd("XREVRANGE");
        newest.arg((&stream, "+", "-", "COUNT", 1));
        let newest: Vec<Entry> = redis.query(stream.as_bytes(), &newest).await?;
        Ok(Self {
            redis,
            stream,
            glob: glob.as_ref().map(|glob| Glob::new(glob.as_encoded_bytes())),
            after: EntryId::default(),
            last: newest.first().map(|entry| entry.id).unwrap_or_default(),
        })
    }

    /// Never an empty page.
    async fn next(&mut self) -> RedisResult<Option<Vec<Entry>>> {
        while self.after < self.last {
            let mut range = cmd("XRANGE");
            range.arg((&self.stream, format!("({}", self.after), self.last));
            range.arg(("COUNT", PAGE));
            let mut page: Vec<Entry> = self.redis.query(self.stream.as_bytes(), &range).await?;
            self.after = page.last().map_or(self.last, |entry| entry.id);
            if let Some(glob) = &self.glob {
                let is_its_key = |(name, key): &(Vec<u8>, Vec<u8>)| {
                    name == field::KEY.as_bytes() && glob.matches(key)
                };
                page.retain(|entry| entry.fields.iter().any(is_its_key));
            }
            if !page.is_empty() {
                return Ok(Some(page));
            }
        }
        Ok(None)
    }
}
