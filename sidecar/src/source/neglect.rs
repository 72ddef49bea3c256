//! Finds consumer groups that hold back trimming because nobody reads them.

use std::collections::{BTreeSet, HashMap};

use tokio::time::Instant;

use super::Context;
use crate::streams::{self, StreamState};

#[derive(Default)]
pub(super) struct Neglect {
    /// By stream and group: since when, and whether it has been reported.
    suspects: HashMap<(String, String), (Instant, bool)>,
}

impl Neglect {
    /// `required` are the groups that every stream must have before it is trimmed.
    pub async fn review(
        &mut self,
        context: &Context,
        streams: &[(&str, &StreamState)],
        required: &BTreeSet<String>,
    ) {
        let mut before = std::mem::take(&mut self.suspects);
        for (stream, state) in streams.iter().filter(|(_, state)| state.length > 0) {
            for group in suspects(context, stream, state, required).await {
                let key = (stream.to_string(), group.to_owned());
                let (since, reported) = before.remove(&key).unwrap_or((Instant::now(), false));
                let is_certain = since.elapsed() >= context.claim_after;
                if is_certain && !reported {
                    tracing::warn!(
                        stream,
                        group,
                        "nobody reads this group, so the stream cannot be trimmed; \
                        start its consumer, or drop it with `ebbtide retire`"
                    );
                }
                self.suspects.insert(key, (since, is_certain));
            }
        }
        let reported = self.suspects.iter().filter(|(_, (_, reported))| *reported);
        let groups: BTreeSet<_> = reported.map(|((_, group), _)| group).collect();
        context.metrics.unread_groups.set(groups.len() as i64);
    }
}

async fn suspects<'a>(
    context: &Context,
    stream: &str,
    state: &'a StreamState,
    required: &'a BTreeSet<String>,
) -> Vec<&'a str> {
    let is_absent = |name: &&String| state.groups.iter().all(|group| group.name != **name);
    let mut suspects: Vec<&str> = required.iter().filter(is_absent).map(String::as_str).collect();
    let is_ours = |name: &str| context.inboxes.iter().any(|inbox| inbox.rule.group() == name);
    suspects.retain(|name| !is_ours(name));
    for group in state.groups.iter().filter(|g| g.backlog() > 0 && !is_ours(&g.name)) {
        if let Ok(idle) = streams::idle(&context.redis, stream, &group.name).await
            && idle.is_none_or(|idle| idle > 2 * context.claim_after)
        {
            suspects.push(&group.name);
        }
    }
    suspects
}
