//! What the server has to be told: which entries are finished, and which to set aside.

use std::time::Instant;

use super::{Engine, Job, MAX_EXTRA_TIME, Stage, Wake};
use crate::decision::ledger::{Destination, Holder, JobId, Lane, Move, Place, State};
use crate::entry::EntryId;

/// Rules that acknowledge get a copy each of the events that they share. While they have this many
/// bytes in hand, further copies wait, or many such rules would fill the server's memory.
const MAX_OWN_COPY_BYTES: usize = 32 << 20;

impl Engine {
    /// Entries to acknowledge. The caller tries until it can confirm them with `acknowledged`.
    pub fn take_finished(&mut self, holder: Holder) -> Vec<EntryId> {
        std::mem::take(&mut self.ledger(holder).finished)
    }

    pub fn acknowledged(&mut self, holder: Holder, ids: &[EntryId]) {
        let ledger = self.ledger(holder);
        ids.iter().for_each(|id| _ = ledger.remove(*id));
        self.wakes.insert(Wake::Room);
    }

    /// When [`Engine::take_moves`] may next have something.
    pub fn next_move(&self, source: usize) -> Option<Instant> {
        self.ledgers.get(&Holder::Events { source })?.next_due
    }

    /// Entries to set aside. The caller tries until it can report on each with `moved`.
    pub fn take_moves(&mut self, source: usize, now: Instant) -> Vec<Move> {
        let Self { rules, jobs, ledgers, is_leaving, wakes, .. } = self;
        let ledger = ledgers.entry(Holder::Events { source }).or_default();
        let acknowledging = rules.iter().filter(|state| state.rule.acknowledges);
        let in_hand: usize = acknowledging.map(|state| state.schedule.bytes_in_hand()).sum();
        let (mut moves, mut bytes, mut later) = (Vec::new(), 0, Vec::new());
        for (id, state) in ledger.open_states() {
            let State::Open(debt) = state else { continue };
            // An action that acknowledges would miss its entry. Its end brings another look.
            let is_pinned = |job: &JobId| {
                matches!(jobs[job].stage, Stage::Running) && rules[jobs[job].rule].rule.acknowledges
            };
            if !*is_leaving && debt.jobs.iter().any(is_pinned) {
                continue;
            }
            let is_unscheduled = |job: &JobId| matches!(jobs[job].stage, Stage::Unscheduled(_));
            let due = match in_hand >= MAX_OWN_COPY_BYTES && debt.jobs.iter().any(is_unscheduled) {
                true => debt.due + MAX_EXTRA_TIME,
                false => debt.due,
            };
            if due > now && !*is_leaving || bytes >= Move::MAX_BYTES {
                later.push(debt.due);
                continue;
            }
            let (mut to, mut held) = (std::mem::take(&mut debt.copies), Vec::new());
            for id in &debt.jobs {
                let Job { rule, stage, .. } = jobs[id];
                if *is_leaving || matches!(stage, Stage::Fresh) {
                    rules[rule].schedule.remove_fresh(*id);
                    jobs.remove(id);
                    to.push(Destination::New(rules[rule].rule.version.clone()));
                } else {
                    held.push(*id);
                    to.push(Destination::Held(rule));
                }
            }
            let entry = Move { id, event: debt.event.clone(), to };
            bytes += entry.bytes();
            moves.push(entry);
            *state = State::Moving(held);
        }
        ledger.next_due = later.into_iter().min();
        wakes.insert(Wake::Room);
        moves
    }

    /// `held` has the ids of the move's held copies, in order. It is `None` if the entry was no
    /// longer this sidecar's, in which case whoever has it now owes the calls.
    pub fn moved(&mut self, source: usize, id: EntryId, held: Option<Vec<EntryId>>) {
        let Some(State::Moving(jobs)) = self.ledger(Holder::Events { source }).remove(id) else {
            return debug_assert!(false, "{id} was not being moved");
        };
        self.wakes.insert(Wake::Room);
        let Some(held) = held else {
            return jobs.iter().for_each(|job| _ = self.jobs.remove(job));
        };
        for (job_id, id) in jobs.into_iter().zip(held) {
            // The copy of a forgotten job is not renewed, so it is taken over later.
            let Some(&Job { rule, stage, .. }) = self.jobs.get(&job_id) else { continue };
            let place = Place { holder: Holder::Queue { source, rule, lane: Lane::Held }, id };
            if self.holds(place) {
                // The reply was so late that this sidecar has already taken the copy over.
                self.jobs.remove(&job_id);
                continue;
            }
            self.ledger(place.holder).insert(id, State::Queued, 0);
            self.job(job_id).place = place;
            match stage {
                Stage::Unscheduled(ticket) => {
                    self.job(job_id).stage = Stage::Fresh;
                    self.rules[rule].schedule.add_fresh(ticket);
                    self.wakes.insert(Wake::Calls(rule));
                }
                Stage::Failed => self.job(job_id).drop_queued_event(),
                Stage::Finished => {
                    self.jobs.remove(&job_id);
                    self.finish_entry(place);
                }
                Stage::Fresh | Stage::Running => {}
            }
        }
    }

    /// From now on every unfinished entry of an event stream is set aside for other sidecars. The
    /// caller must have no call under way, and start no more.
    pub fn leave(&mut self) {
        self.is_leaving = true;
    }
}
