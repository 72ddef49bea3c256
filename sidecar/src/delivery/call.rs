//! One call of a rule's action, and what follows from its outcome.

use std::sync::Arc;
use std::time::Duration;

use redis::RedisResult;
use tokio::time::Instant;

use super::pace::backoff;
use super::{Inbox, Job};
use crate::action::{Failure, Performer, Success, Verdict};
use crate::dead::DeadLetter;
use crate::deployment::Deployment;
use crate::event::{Event, now_ms};
use crate::throttle::Throttle;

/// One event, or a batch. Never empty while it is queued.
pub struct Call {
    pub jobs: Vec<Job>,
    /// Calls made with these events so far.
    attempts: u32,
    /// Of those, the ones made with a single event. Only they lengthen the backoff.
    lone_attempts: u32,
}

impl Call {
    pub fn new(jobs: Vec<Job>) -> Self {
        Self { jobs, attempts: 0, lone_attempts: 0 }
    }
}

pub struct Report {
    pub evidence: Evidence,
    pub retries: Vec<(Instant, Call)>,
}

/// What a call showed about the handler.
pub enum Evidence {
    Up,
    Down { for_at_least: Duration },
    Nothing,
}

pub struct Caller {
    inbox: Arc<Inbox>,
    performer: Performer,
    redis: Deployment,
    failure_log: Throttle,
    dead_letter_log: Throttle,
    redis_log: Throttle,
}

impl Caller {
    pub fn new(inbox: Arc<Inbox>, performer: Performer, redis: Deployment) -> Self {
        Self {
            inbox,
            performer,
            redis,
            failure_log: Throttle::seconds(1),
            dead_letter_log: Throttle::seconds(1),
            redis_log: Throttle::seconds(10),
        }
    }

    pub async fn attempt(&self, mut call: Call) -> Report {
        let rule = &self.inbox.rule;
        let wait = backoff(&rule.limits, call.lone_attempts);
        if call.jobs.iter().any(|job| job.event.is_none())
            && let Err(error) = Box::pin(fetch_events(&mut call.jobs)).await
        {
            self.log_redis("cannot fetch events for a retry", &error);
            return retry(Evidence::Down { for_at_least: Duration::ZERO }, [call], wait);
        }
        let events: Vec<&Event> = call.jobs.iter().filter_map(|job| job.event.as_deref()).collect();
        if events.is_empty() {
            return done(Evidence::Nothing);
        }
        match self.performer.perform(rule, &events, wait).await {
            Ok(success) => self.succeeded(call, success),
            Err(failure) => Box::pin(self.failed(call, failure, wait)).await,
        }
    }

    fn succeeded(&self, call: Call, success: Success) -> Report {
        let (metrics, now) = (&self.inbox.metrics, now_ms());
        let (counter, evidence) = match success {
            Success::Delivered => (&metrics.delivered, Evidence::Up),
            Success::Skipped => (&metrics.skipped, Evidence::Nothing),
        };
        counter.inc_by(call.jobs.len() as u64);
        for job in call.jobs {
            metrics.lag.observe(now.saturating_sub(job.due()) as f64 / 1000.0);
            job.acknowledge();
        }
        done(evidence)
    }

    async fn failed(&self, mut call: Call, failure: Failure, wait: Duration) -> Report {
        let rule = &self.inbox.rule;
        call.attempts += 1;
        self.inbox.metrics.failed_calls.inc();
        if let Some(times) = self.failure_log.admit() {
            let id = call.jobs[0].event.as_ref().map(|event| event.id().to_string());
            let (cause, attempt) = (&failure.cause, call.attempts);
            tracing::warn!(rule = rule.name, id, attempt, cause, times, "a call failed");
        }
        let (evidence, retry_after) = match failure.verdict {
            Verdict::Retry(after) => (Evidence::Down { for_at_least: after }, Some(after)),
            Verdict::Rejected => (Evidence::Up, None),
            Verdict::Unusable => (Evidence::Nothing, None),
        };

        // One bad event fails a whole batch. Halving finds it, and lets the others through.
        if call.jobs.len() > 1 {
            let jobs = call.jobs.split_off(call.jobs.len() / 2);
            let half = Call { jobs, ..call };
            let wait = retry_after.map_or(Duration::ZERO, |after| wait.max(after));
            return retry(evidence, [call, half], wait);
        }

        call.lone_attempts += 1;
        let left = call.jobs[0].give_up_at(&rule.limits) - Instant::now();
        if let (Some(after), false) = (retry_after, left.is_zero()) {
            return retry(evidence, [call], wait.min(left).max(after));
        }
        if let Err(error) = self.bury(&call, failure).await {
            self.log_redis("cannot store a dead letter", &error);
            return retry(evidence, [call], wait);
        }
        call.jobs.into_iter().for_each(Job::acknowledge);
        done(evidence)
    }

    async fn bury(&self, call: &Call, failure: Failure) -> RedisResult<()> {
        let (rule, cause) = (&self.inbox.rule.name, failure.cause);
        let letter = DeadLetter {
            event: *call.jobs[0].event.clone().expect("it was just tried"),
            cause: failure.output.map_or(cause.clone(), |output| format!("{cause}: {output}")),
            attempts: call.attempts,
        };
        letter.store(&self.redis, rule).await?;
        self.inbox.metrics.dead.inc();
        if let Some(times) = self.dead_letter_log.admit() {
            let id = letter.event.id().to_string();
            tracing::error!(rule, id, cause, times, "an event became a dead letter");
        }
        Ok(())
    }

    fn log_redis(&self, what: &str, error: &redis::RedisError) {
        if let Some(times) = self.redis_log.admit() {
            tracing::warn!(rule = self.inbox.rule.name, cause = %error, times, "{what}");
        }
    }
}

fn done(evidence: Evidence) -> Report {
    Report { evidence, retries: Vec::new() }
}

fn retry(evidence: Evidence, calls: impl IntoIterator<Item = Call>, wait: Duration) -> Report {
    let due = Instant::now() + wait;
    let shelved = calls.into_iter().filter(|call| !call.jobs.is_empty()).map(|mut call| {
        call.jobs.iter_mut().for_each(Job::shelve);
        call.jobs.shrink_to_fit();
        (due, call)
    });
    Report { evidence, retries: shelved.collect() }
}

/// Drops the jobs that need no call any more, as when another sidecar has settled them.
async fn fetch_events(jobs: &mut Vec<Job>) -> RedisResult<()> {
    let shelved = |job: &Job| job.entry.clone().filter(|_| job.event.is_none());
    while let Some((feed, _)) = jobs.iter().find_map(shelved) {
        let id_of =
            |job: &Job| shelved(job).filter(|(f, _)| Arc::ptr_eq(f, &feed)).map(|(_, id)| id);
        let ids: Vec<_> = jobs.iter().filter_map(id_of).collect();
        let mut events = feed.fetch(&ids).await?;
        jobs.retain_mut(|job| {
            if let Some(id) = id_of(job) {
                job.event = events.remove(&id).map(Box::new);
                return job.event.is_some();
            }
            true
        });
    }
    Ok(())
}
