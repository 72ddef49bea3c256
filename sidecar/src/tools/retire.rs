//! `ebbtide retire`.

use std::io::{self, Write};

use anyhow::{Context, anyhow};
use redis::cmd;
use serde_json::json;

use super::backlog::{self, Backlog, SILENCE};
use super::target::{Connected, Target};
use super::text::{self, counted};
use super::{Result, Verdict, usage};
use crate::dead;
use crate::rule::GROUP_PREFIX;

/// Drop the consumer group of a rule that no longer runs, so that trimming resumes
///
/// The events that waited for the rule are never delivered to it. Its dead letters stay.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The name that the rule had
    rule: String,
    /// Do it. Without this, only say what would be dropped
    #[arg(long)]
    apply: bool,
    /// Even if a sidecar has just been reading for the rule
    #[arg(long)]
    force: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

impl Args {
    pub(super) async fn run(self) -> Result {
        let Connected { redis, rules, .. } = self.target.connect().await?;
        // Doctor and `XINFO` show the group's name, so that is accepted too.
        let rule = self.rule.strip_prefix(GROUP_PREFIX).unwrap_or(&self.rule);
        if rules.iter().any(|configured| configured.name == rule) {
            let cause = anyhow!("the config still has `{rule}`, so `run` would start it anew");
            return Err(usage(cause));
        }
        let name = format!("{GROUP_PREFIX}{rule}");
        let mut backlog = Backlog::read(&redis, &[]).await.complete()?;
        let group = backlog.groups.remove(&name).with_context(|| {
            let known: Vec<_> = backlog.groups.keys().collect();
            format!("no event stream has the group `{name}`; they have {known:?}")
        })?;
        if let Some(idle) = group.idle.filter(|idle| *idle < SILENCE && !self.force) {
            let ago = text::span(idle);
            let cause =
                anyhow!("a sidecar read for `{rule}` {ago} ago; if it is gone, use --force");
            return Err(cause.into());
        }
        let replays = dead::replay_stream(rule);
        let waiting = group.waiting() + backlog::length(&redis, &replays).await?;

        if self.apply {
            for stream in &group.streams {
                let mut destroy = cmd("XGROUP");
                destroy.arg(("DESTROY", stream, &name));
                let reply = redis.query::<()>(stream.as_bytes(), &destroy).await;
                reply.context(stream.clone())?;
            }
            let unlink = cmd("UNLINK").arg(&replays).clone();
            redis.query::<()>(replays.as_bytes(), &unlink).await?;
        }

        let out = &mut io::stdout();
        if self.json {
            let report = json!({
                "applied": self.apply,
                "group": name,
                "streams": group.streams,
                "waiting": waiting,
                "dead_letters": group.dead_letters,
            });
            text::write_json(out, &report)?;
            return Ok(Verdict::Fine);
        }
        let verb = if self.apply { "Dropped" } else { "Would drop" };
        let (name, events) = (text::printable(name), counted(waiting, "waiting event"));
        let streams = counted(group.streams.len() as u64, "stream");
        writeln!(out, "{verb} the group {name} from {streams}, with {events}.")?;
        if group.dead_letters > 0 {
            let letters = counted(group.dead_letters, "dead letter");
            writeln!(out, "`ebbtide dead` still has {letters} of its.")?;
        }
        if !self.apply {
            writeln!(out, "Nothing has changed. Add --apply to do it.")?;
        }
        Ok(Verdict::Fine)
    }
}
