//! A `[[rule]]` table.

use std::time::Duration;

use ebbtide_core::event::{RESERVED_PREFIX, Reason};
use ebbtide_core::glob::Glob;
use serde::Deserialize;
use toml::Spanned;

use super::action::{self, Context, LogTable, RefreshTable, WebhookTable, Words};
use super::values::{Count, Span};
use super::{Result, Source, Text};
use crate::rule::{Action, Limits, Rule};

/// Enough events to a write that the system call's cost vanishes.
const LOG_BATCH: usize = 512;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[rule]] table")]
pub(super) struct Table {
    pub name: Spanned<String>,
    #[serde(rename = "match")]
    pattern: Spanned<String>,
    on: Option<Spanned<Vec<String>>>,
    members: Option<Spanned<bool>>,

    webhook: Option<Spanned<WebhookTable>>,
    redis: Option<Spanned<Vec<Words>>>,
    exec: Option<Words>,
    refresh: Option<Spanned<RefreshTable>>,
    log: Option<Spanned<LogTable>>,
    skip_if_exists: Option<Spanned<bool>>,

    concurrency: Option<Count<1, 1024>>,
    rate: Option<Spanned<f64>>,
    timeout: Option<Span>,
    retry_for: Option<Span<0>>,
    backoff: Option<Spanned<Backoff>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a `min` and a `max`")]
struct Backoff {
    min: Option<Span>,
    max: Option<Span>,
}

pub(super) fn build(spanned: &Spanned<Table>, text: Text, source: Source) -> Result<Rule> {
    let table = spanned.get_ref();
    let pattern = table.pattern(text)?;
    let glob = Glob::new(&pattern);
    let members = table.members(text, source)?;
    let context = Context { text, source, wildcards: glob.wildcards(), members };
    let mut actions = table.actions(&context)?;
    if actions.len() != 1 {
        let found: Vec<_> = actions.iter().map(Action::name).collect();
        let found = if found.is_empty() { "none".into() } else { found.join(" and ") };
        let cause = format!(
            "a rule has exactly one of webhook, redis, exec, refresh and log; this has {found}"
        );
        return Err(text.error(spanned, cause));
    }
    let action = actions.remove(0);
    Ok(Rule {
        name: table.name(text)?,
        on: table.reasons(&context)?,
        limits: table.limits(text, &action)?,
        pattern,
        glob,
        members,
        action,
    })
}

impl Table {
    /// Names end up in keys, groups and metric labels.
    fn name(&self, text: Text) -> Result<String> {
        let name = self.name.get_ref().trim();
        let allowed = |b: u8| b.is_ascii_alphanumeric() || b"-_.".contains(&b);
        if !(1..=64).contains(&name.len()) || !name.bytes().all(allowed) {
            let cause = "a rule's name is 1 to 64 letters, digits, `-`, `_` or `.`";
            return Err(text.error(&self.name, cause));
        }
        Ok(name.to_owned())
    }

    fn pattern(&self, text: Text) -> Result<String> {
        let pattern = self.pattern.get_ref().trim();
        let cause = if !(1..=1024).contains(&pattern.len()) {
            "`match` is a glob of 1 to 1024 bytes, such as \"order:*\""
        } else if pattern.contains(char::is_whitespace) {
            "`match` is one glob: write a rule for each, or `?` for a space in a key"
        } else if pattern.starts_with(RESERVED_PREFIX) {
            "keys under `ebb:` never have events"
        } else {
            return Ok(pattern.to_owned());
        };
        Err(text.error(&self.pattern, cause))
    }

    fn members(&self, text: Text, source: Source) -> Result<bool> {
        let Some(members) = self.members.as_ref().filter(|members| *members.get_ref()) else {
            return Ok(false);
        };
        let cause = if source == Source::Keyspace {
            "the keyspace source has no events for members"
        } else if self.refresh.is_some() {
            "`refresh` works on whole keys, not on members"
        } else {
            return Ok(true);
        };
        Err(text.error(members, cause))
    }

    fn reasons(&self, context: &Context) -> Result<Vec<Reason>> {
        let (text, is_keyspace) = (context.text, context.source == Source::Keyspace);
        let Some(on) = &self.on else {
            return match &self.refresh {
                Some(refresh) if is_keyspace => Err(text.error(
                    refresh,
                    "the keyspace source has no `refresh` events: add on = [\"expired\"]",
                )),
                Some(_) => Ok(vec![Reason::Refresh]),
                None => Ok(vec![Reason::Expired]),
            };
        };
        let parsed = on.get_ref().iter().map(|word| word.trim().parse().ok());
        let reasons: Vec<Reason> = parsed.collect::<Option<_>>().unwrap_or_default();
        let cause = if reasons.is_empty() {
            "`on` lists one or more of \"expired\", \"evicted\" and \"refresh\""
        } else if is_keyspace && reasons.contains(&Reason::Refresh) {
            "the keyspace source has no `refresh` events"
        } else if self.refresh.is_some() && reasons.contains(&Reason::Evicted) {
            "refreshing an evicted key would only evict another"
        } else if context.members && !reasons.contains(&Reason::Expired) {
            "members have only `expired` events"
        } else {
            return Ok(reasons);
        };
        Err(text.error(on, cause))
    }

    fn actions(&self, context: &Context) -> Result<Vec<Action>> {
        if let (Some(setting), None) = (&self.skip_if_exists, &self.redis) {
            let cause = "`skip_if_exists` belongs to the `redis` action";
            return Err(context.text.error(setting, cause));
        }
        let skip_if_exists = self.skip_if_exists.as_ref().is_none_or(|s| *s.get_ref());
        let actions = [
            self.webhook.as_ref().map(|t| action::webhook(t, context)),
            self.redis.as_ref().map(|t| action::redis(t, skip_if_exists, context)),
            self.exec.as_ref().map(|t| action::exec(t, context)),
            self.refresh.as_ref().map(|t| action::refresh(t, context)),
            self.log.as_ref().map(|t| Ok(action::log(t))),
        ];
        actions.into_iter().flatten().collect()
    }

    fn limits(&self, text: Text, action: &Action) -> Result<Limits> {
        let spacing = self.rate.as_ref().map(|rate| match *rate.get_ref() {
            calls @ 0.001..=1e6 => Ok(Duration::from_secs_f64(1.0 / calls)),
            _ => Err(text.error(rate, "`rate` is calls a second, from 0.001 to 1000000")),
        });
        let webhook_batch = self.webhook.as_ref().and_then(|w| w.get_ref().batch);
        let (concurrency, batch) = match action {
            Action::Webhook(_) => (32, webhook_batch.map_or(1, |batch| batch.0)),
            Action::Redis(_) => (64, 1),
            Action::Exec(_) => (4, 1),
            Action::Refresh(_) => (8, 1),
            Action::Log(_) => (1, if spacing.is_some() { 1 } else { LOG_BATCH }),
        };
        let (min_backoff, max_backoff) = self.backoff(text)?;
        Ok(Limits {
            concurrency: self.concurrency.map_or(concurrency, |count| count.0),
            batch,
            spacing: spacing.transpose()?,
            timeout: Span::or(self.timeout, Duration::from_secs(10)),
            retry_for: Span::or(self.retry_for, Duration::from_secs(24 * 3600)),
            min_backoff,
            max_backoff,
        })
    }

    fn backoff(&self, text: Text) -> Result<(Duration, Duration)> {
        let (min, max) = (Duration::from_millis(500), Duration::from_secs(60));
        let Some(backoff) = &self.backoff else {
            return Ok((min, max));
        };
        let given = backoff.get_ref();
        let min = Span::or(given.min, min.min(Span::or(given.max, min)));
        let max = Span::or(given.max, max.max(min));
        if min > max {
            return Err(text.error(backoff, "the backoff's `min` is above its `max`"));
        }
        Ok((min, max))
    }
}
