//! The `refresh` action: fetch a value from its origin, and store it with a jittered TTL.

use std::time::Duration;

use bytes::Bytes;
use ebbtide_core::event::{KeyType, Reason};
use ebbtide_core::slot;
use http::{Method, Request, StatusCode};
use redis::{Value, cmd};

use super::http::Http;
use super::{Failure, Outcome, Success, Verdict};
use crate::config::ConfigError;
use crate::deployment::{Deployment, Script};
use crate::event::Event;
use crate::rule::{Limits, Refresh, Rule};

/// Time to store the body, on top of the time that the origin may take.
const LEASE_MARGIN: Duration = Duration::from_secs(1);
/// How long a tally of rewarms outlives its key: the event must be handled within this time to count.
const TALLY_MARGIN: Duration = Duration::from_secs(3600);

static REWARM: Script = Script::new(include_str!("rewarm.lua"));
/// Only the lease's holder may drop the entry: a void token means that somebody has written since.
static DROP: Script = Script::new(
    "if redis.call('EBB.RELEASE', KEYS[1], ARGV[1]) == 0 then return 0 end
    redis.call('DEL', KEYS[1])
    return 1",
);

pub struct Refresher {
    settings: Refresh,
    http: Http,
    redis: Deployment,
}

impl Refresher {
    pub fn new(
        settings: &Refresh,
        limits: &Limits,
        redis: &Deployment,
    ) -> Result<Self, ConfigError> {
        Ok(Self {
            http: Http::new(&settings.endpoint, limits)?,
            settings: settings.clone(),
            redis: redis.clone(),
        })
    }

    pub async fn refresh(&self, rule: &Rule, event: &Event, retry_in: Duration) -> Outcome {
        let request = self.http.request(Method::GET, &rule.scope(event))?;
        let lease = rule.limits.timeout + LEASE_MARGIN;
        let stored = match (event.reason, event.key_type) {
            (Reason::Refresh, _) => self.refill(&event.key, request, lease, retry_in).await?,
            (Reason::Expired, Some(KeyType::String) | None) => self.rewarm(event, request).await?,
            _ => false,
        };
        Ok(if stored { Success::Delivered } else { Success::Skipped })
    }

    /// Replaces a cache entry under its lease. False if somebody else is doing that, or has.
    async fn refill(
        &self,
        key: &[u8],
        request: Request<Bytes>,
        lease: Duration,
        retry_in: Duration,
    ) -> Result<bool, Failure> {
        let mut ask = cmd("EBB.LEASE");
        let token: Option<String> = match self.redis.query(key, ask.arg(key).arg(ms(lease))).await {
            // The application has put something else there.
            Err(error) if error.code() == Some("WRONGTYPE") => None,
            reply => reply?,
        };
        let Some(token) = token else {
            return Ok(false);
        };
        let filled = self.fill(key, &token, request).await;
        if let Err(failure) = &filled {
            let wait = match failure.verdict {
                Verdict::Retry(at_least) => retry_in.max(at_least),
                Verdict::Rejected | Verdict::Unusable => retry_in,
            };
            // A little early, so that the retry does not find the lease still withheld.
            let mut release = cmd("EBB.RELEASE");
            release.arg(key).arg(&token).arg("RETRY").arg(ms(wait.mul_f32(0.9)).max(1));
            // If this fails too, the lease runs out by itself.
            self.redis.query::<()>(key, &release).await.ok();
        }
        filled
    }

    async fn fill(
        &self,
        key: &[u8],
        token: &str,
        request: Request<Bytes>,
    ) -> Result<bool, Failure> {
        let Some(body) = self.fetch(request).await? else {
            return Ok(self.redis.eval(&DROP, &[key], token).await?);
        };
        let Refresh { ttl, stale, jitter, .. } = self.settings;
        let mut set = cmd("EBB.SET");
        set.arg(key).arg(&body[..]).arg("PX").arg(ms(ttl));
        set.arg("STALE").arg(ms(stale)).arg("JITTER").arg(jitter.percent());
        let reply: Value = self.redis.query(key, set.arg("TOKEN").arg(token)).await?;
        Ok(reply != Value::Nil)
    }

    /// Puts an ordinary string back. False if it exists again, or has had its share of rewarms.
    async fn rewarm(&self, event: &Event, request: Request<Bytes>) -> Result<bool, Failure> {
        let prefix = slot::key_in("ebb:rewarm", slot::of(&event.key));
        let tally = [prefix.as_bytes(), b":", &event.key].concat();
        let keys = [&event.key[..], &tally];
        // A notification has no type, and its deadline is only when it was heard.
        let deadline = event.key_type.and(event.deadline);
        let limit =
            (deadline.map(|d| d.to_string()).unwrap_or_default(), self.settings.max_rewarms);
        if !self.redis.eval::<bool>(&REWARM, &keys, &limit).await? {
            return Ok(false);
        }
        let Some(body) = self.fetch(request).await? else {
            return Ok(false);
        };
        let ttl = self.settings.jitter.shorten(ms(self.settings.ttl), &mut rand::rng());
        let arguments = (&limit, &body[..], ttl, ttl + ms(TALLY_MARGIN));
        Ok(self.redis.eval(&REWARM, &keys, arguments).await?)
    }

    /// `None` if the origin no longer has it.
    async fn fetch(&self, request: Request<Bytes>) -> Result<Option<Bytes>, Failure> {
        let reply = self.http.send(request).await?;
        match reply.status() {
            // Any other success, such as 202 or 206, does not carry the value.
            StatusCode::OK | StatusCode::NON_AUTHORITATIVE_INFORMATION => {
                reply.body(self.settings.max_body).await.map(Some)
            }
            StatusCode::NOT_FOUND | StatusCode::GONE => {
                reply.discard().await;
                Ok(None)
            }
            _ => Err(reply.into_failure().await),
        }
    }
}

fn ms(span: Duration) -> u64 {
    span.as_millis() as u64
}
