//! The `webhook` action: a POST of the event, signed as Standard Webhooks prescribes.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, Method};
use ring::hmac;

use super::http::Http;
use super::{Outcome, Success, write_json};
use crate::config::{ConfigError, External};
use crate::event::{Event, EventId, now_ms};
use crate::rule::{Limits, Rule, Webhook};

const ID: HeaderName = HeaderName::from_static("webhook-id");
const TIMESTAMP: HeaderName = HeaderName::from_static("webhook-timestamp");
const SIGNATURE: HeaderName = HeaderName::from_static("webhook-signature");

pub struct Poster {
    http: Http,
    /// Several while a secret is being rotated.
    keys: Vec<hmac::Key>,
    batched: bool,
}

impl Poster {
    pub fn new(webhook: &Webhook, limits: &Limits) -> Result<Self, ConfigError> {
        Ok(Self {
            http: Http::new(&webhook.endpoint, limits)?,
            keys: webhook.secret.as_ref().map_or(Ok(Vec::new()), keys)?,
            batched: webhook.batched,
        })
    }

    pub async fn post(&self, rule: &Rule, events: &[&Event]) -> Outcome {
        let mut request = self.http.request(Method::POST, &rule.scope(events[0]))?;
        let (id, body) = match self.batched {
            true => batch(rule, events),
            false => single(rule, events[0]),
        };
        let timestamp = HeaderValue::from(now_ms() / 1000);
        let headers = request.headers_mut();
        if !self.keys.is_empty() {
            let signatures = sign(&self.keys, id.as_ref(), timestamp.as_bytes(), &body);
            headers.insert(SIGNATURE, signatures.try_into().expect("base64 is ASCII"));
        }
        headers.insert(ID, id.as_str().try_into().expect("hex is ASCII"));
        headers.insert(TIMESTAMP, timestamp);
        let json = HeaderValue::from_static("application/json");
        headers.entry(CONTENT_TYPE).or_insert(json);
        *request.body_mut() = body.into();

        let reply = self.http.send(request).await?;
        if !reply.status().is_success() {
            return Err(reply.into_failure().await);
        }
        reply.discard().await;
        Ok(Success::Delivered)
    }
}

fn single(rule: &Rule, event: &Event) -> (EventId, Vec<u8>) {
    let mut body = Vec::new();
    write_json(&mut body, rule, event);
    (event.id(), body)
}

/// The id is a hash of the body, so that only an identical batch counts as a repeat.
fn batch(rule: &Rule, events: &[&Event]) -> (EventId, Vec<u8>) {
    let mut body = Vec::new();
    for event in events {
        body.push(if body.is_empty() { b'[' } else { b',' });
        write_json(&mut body, rule, event);
    }
    body.push(b']');
    (EventId::of([Some(&body)]), body)
}

fn keys(secret: &External) -> Result<Vec<hmac::Key>, ConfigError> {
    let key = |word: &str| {
        let bytes = BASE64_STANDARD.decode(word.strip_prefix("whsec_").unwrap_or(word)).ok();
        Some(hmac::Key::new(hmac::HMAC_SHA256, &bytes.filter(|b| !b.is_empty())?))
    };
    let keys: Option<Vec<_>> = secret.read()?.split_whitespace().map(key).collect();
    keys.filter(|keys| !keys.is_empty()).ok_or_else(|| {
        secret
            .error("is not a signing secret; make one with: echo whsec_$(openssl rand -base64 32)")
    })
}

fn sign(keys: &[hmac::Key], id: &[u8], timestamp: &[u8], body: &[u8]) -> String {
    let mut header = String::with_capacity(48 * keys.len());
    for key in keys {
        let mut mac = hmac::Context::with_key(key);
        for part in [id, b".", timestamp, b".", body] {
            mac.update(part);
        }
        header.push_str(if header.is_empty() { "v1," } else { " v1," });
        BASE64_STANDARD.encode_string(mac.sign(), &mut header);
    }
    header
}
