//! Moves events that wait outside the running rules' queues into those queues.
//!
//! Each transfer does what it can and ends. The keeper starts it again while something is left.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use tokio::time::timeout;

use super::context::Context;
use super::source::Source;
use crate::dead::{self, DeadLetter};
use crate::decision::{Arrival, Lane, Version};
use crate::entry::EntryId;
use crate::store::claims::{Claims, Reading};
use crate::store::moves::{self, Copies, Origin, Target};
use crate::store::page::{MAX_ENTRIES, Page, Stored};
use crate::store::released::{self, ReleasedGroups};
use crate::store::upkeep::{self, Start};
use crate::store::{self, GROUP, survey};

/// How long a transfer waits for its rule to have room before it copies another page.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(1);

/// Whose events a stream holds. Rules are numbered as in this sidecar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leftovers {
    /// Replayed dead letters of a rule, or else of the entries that were not events.
    Replays(Option<usize>),
    /// A queue of a replaced version of the rule.
    Replaced(usize),
    /// An event stream, as far as the rule's group of release 0.1 owns it.
    Released(usize),
}

pub struct Transfer {
    context: Arc<Context>,
    /// The event stream whose queues get the events.
    source: Arc<Source>,
    from: Claims,
    kind: Leftovers,
}

impl Transfer {
    pub fn new(context: Arc<Context>, source: Arc<Source>, stream: &str, kind: Leftovers) -> Self {
        let name =
            |rule: Option<usize>| rule.map_or(dead::UNREADABLE, |n| &context.rules[n].rule.name);
        let (group, prefix) = match kind {
            Leftovers::Replays(rule) => (released::group(name(rule)), ""),
            Leftovers::Replaced(_) => (GROUP.into(), ""),
            Leftovers::Released(n) => (released::group(name(Some(n))), released::CONSUMER_PREFIX),
        };
        let from = Claims {
            redis: context.redis.clone(),
            stream: stream.into(),
            group,
            consumer: format!("{prefix}{}", context.consumer),
            deletes: !matches!(kind, Leftovers::Released(_)),
        };
        Self { context, source, from, kind }
    }

    pub async fn run(self) -> Result<()> {
        let Self { context, from, .. } = &self;
        let (redis, stream) = (&context.redis, &from.stream);
        let key = (stream.clone(), from.group.clone());
        self.source.transferred.lock().expect("not poisoned").insert(key, from.clone());
        if from.deletes && survey::state(redis, stream).await?.group(&from.group).is_none() {
            upkeep::create_group(redis, stream, &from.group, Start::Oldest).await?;
        }
        loop {
            let abandoned = from.pending(None, context.claim_after).await?;
            if abandoned.is_empty() {
                break;
            }
            let ids: Vec<_> = abandoned.iter().map(|entry| entry.id).collect();
            let _permit = self.source.page_permit().await;
            let (page, _) = from.take_over(&ids, context.claim_after).await?;
            self.forward(page.events(redis.db())?).await?;
        }
        let mut reading = Reading::default();
        loop {
            if let Leftovers::Released(rule) = self.kind {
                let room = context.wait_for_room(|engine| engine.schedule(rule).room() > 0);
                timeout(WAIT_FOR_ROOM, room).await.ok();
            }
            let _permit = self.source.page_permit().await;
            let (entries, has_more) = from.read(&mut reading, MAX_ENTRIES).await?;
            if !(self.forward(entries).await? && has_more) {
                break;
            }
        }
        if from.deletes {
            // Release 0.1 acknowledged its replays first, and trimmed them later.
            upkeep::trim(redis, stream, &from.group).await?;
            upkeep::delete_if_empty(redis, stream).await?;
        }
        Ok(())
    }

    /// Settles a page of claimed entries. Returns false if it went past the end of what is owned.
    async fn forward(&self, entries: Vec<Stored>) -> Result<bool> {
        let Self { context, source, from, kind } = self;
        let mut are_all_owned = true;
        let view = context.registrar.confirm().await?;
        let (mut copies, mut finished) = (Vec::new(), Vec::new());

        if let Leftovers::Released(rule) = *kind {
            // Asked after the read, as the shared group's reader does, so that both see one mark.
            let groups = ReleasedGroups::of(&survey::state(&context.redis, &from.stream).await?);
            let rule = &context.rules[rule].rule.name;
            for entry in entries {
                let is_owned = groups.owns(rule, entry.id);
                are_all_owned &= is_owned;
                // The shared group makes the dead letter of an entry that is not an event.
                let event = entry.event.ok().filter(|_| is_owned);
                match event.as_ref().and_then(|e| Some((e, view.routes.version_for(rule, e)?))) {
                    Some((event, version)) => copies.push(Copies {
                        id: entry.id,
                        fields: event.to_fields(),
                        to: vec![new_lane(source, version)],
                    }),
                    None => finished.push(entry.id),
                }
            }
        } else {
            for Arrival { id, mut event, .. } in context.sift(from, entries).await {
                event.unknown.retain(|(name, _)| !dead::is_own_field(name));
                let to = if let Leftovers::Replays(Some(rule)) | Leftovers::Replaced(rule) = *kind {
                    let Some(version) =
                        view.routes.version_for(&context.rules[rule].rule.name, &event)
                    else {
                        let cause = "the rule has changed, and no longer takes this event".into();
                        context
                            .store_dead_letter(rule, &DeadLetter { event, cause, attempts: 0 })
                            .await?;
                        from.acknowledge(&[id]).await?;
                        continue;
                    };
                    vec![new_lane(source, version)]
                } else {
                    let takers = view.routes.takers(&event);
                    let unmatched = takers.is_empty().then(|| store::unmatched(&source.name));
                    let queues = takers.iter().map(|taker| new_lane(source, &taker.version));
                    queues.chain(unmatched.map(Target::Plain)).collect()
                };
                copies.push(Copies { id, fields: event.to_fields(), to });
            }
        }
        from.acknowledge(&finished).await?;
        store_copies(context, Origin::Claimed(from), &copies).await?;
        Ok(are_all_owned)
    }
}

/// Gives the unmatched events of `source` to the rules that now take them.
pub async fn match_again(context: Arc<Context>, source: Arc<Source>) -> Result<()> {
    let (redis, stream, mut after) =
        (&context.redis, store::unmatched(&source.name), EntryId::default());
    loop {
        let _permit = source.page_permit().await;
        let page = Page::of_range(redis, &stream, after, EntryId::MAX).await?;
        let (view, mut released) = (context.registrar.confirm().await?, ReleasedGroups::default());
        if source.is_upgrading.load(Relaxed) {
            released = ReleasedGroups::of(&survey::state(redis, &source.name).await?);
        }
        let mut copies = Vec::new();
        for entry in page.events(redis.db())? {
            after = entry.id;
            let Ok(event) = entry.event else { continue };
            let takers = view.routes.takers(&event);
            if !takers.is_empty() {
                // A rule's group of release 0.1 has kept the original.
                let versions = takers.iter().map(|taker| &taker.version);
                let versions = versions.filter(|version| !released.0.contains_key(&*version.rule));
                let to = versions.map(|version| new_lane(&source, version)).collect();
                copies.push(Copies { id: entry.id, fields: event.to_fields(), to });
            }
        }
        let from = Origin::Unclaimed { stream: &stream, consumer: &context.consumer };
        store_copies(&context, from, &copies).await?;
        if !page.has_more {
            context.signal([&*stream].into()).await;
            return Ok(());
        }
    }
}

fn new_lane(source: &Source, version: &Version) -> Target {
    Target::Queue(store::queue(&source.name, version, Lane::New))
}

async fn store_copies(context: &Context, from: Origin<'_>, copies: &[Copies]) -> Result<()> {
    moves::set_aside(&context.redis, from, copies).await?;
    let keys: BTreeSet<_> = copies.iter().flat_map(|entry| &entry.to).map(Target::key).collect();
    context.signal(keys).await;
    Ok(())
}
