//! Which rules take an event, found in one pass over its key.

use ebbtide_core::event::Reason;
use ebbtide_core::glob::{Glob, GlobSet};
use smallvec::SmallVec;

use super::registry::{Registration, Registry, Selector, Version};
use crate::event::Event;

/// A version of a rule that events can be given to.
#[derive(Debug)]
pub struct Taker {
    pub version: Version,
    /// The rule's position in this sidecar, if it runs this version.
    pub local: Option<usize>,
    on: Vec<Reason>,
    members: bool,
}

pub struct Routes {
    /// The versions of one rule are adjacent, with the preferred one first.
    takers: Vec<Taker>,
    globs: GlobSet,
    /// For each glob, its position in `takers`.
    owners: Vec<usize>,
}

impl Routes {
    /// Of the versions of a rule that take an event, our own gets it, or else one that runs.
    pub fn new(registry: &Registry, own: &Registration) -> Self {
        let local = own.rules.iter().enumerate().map(|(n, (v, selector))| (v, selector, Some(n)));
        let registered = registry.versions.iter().map(|(v, selector)| (v, selector, None));
        let mut all: Vec<(&Version, &Selector, Option<usize>)> = local.chain(registered).collect();
        all.sort_by_key(|(version, _, local)| (*version, local.is_none()));
        all.dedup_by_key(|(version, ..)| *version);
        let running = registry.running();
        all.sort_by_key(|(v, _, local)| (&v.rule, local.is_none(), !running.contains(v)));

        let (mut takers, mut globs, mut owners) = (Vec::new(), Vec::new(), Vec::new());
        for (version, selector, local) in all {
            globs.extend(selector.patterns.iter().map(Glob::new));
            owners.resize(globs.len(), takers.len());
            let on = selector.on.iter().filter_map(|word| word.parse().ok()).collect();
            takers.push(Taker { version: version.clone(), local, on, members: selector.members });
        }
        Self { takers, globs: GlobSet::new(globs), owners }
    }

    /// One version of each rule that takes the event.
    pub fn takers(&self, event: &Event) -> SmallVec<[&Taker; 4]> {
        let mut takers = SmallVec::<[&Taker; 4]>::new();
        self.globs.for_each_matching(&event.key, |glob| {
            let taker = &self.takers[self.owners[glob]];
            if taker.on.contains(&event.reason) && taker.members == event.member.is_some() {
                takers.push(taker);
            }
        });
        takers.dedup_by(|a, b| a.version.rule == b.version.rule);
        takers
    }

    /// The version of `rule` that takes the event, if any does.
    pub fn version_for(&self, rule: &str, event: &Event) -> Option<&Version> {
        let mut versions = self.takers(event).into_iter().map(|taker| &taker.version);
        versions.find(|version| *version.rule == *rule)
    }
}
