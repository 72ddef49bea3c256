//! Compares the handler's calls with the ledger.
//!
//! Each version of an entry is owed, forbidden or in doubt. Doubt comes only from what a client
//! cannot know: whether an unconfirmed command lasted, or on which side of a deadline a command ran
//! if its reply does not say. Even then an event must be one that the entry could have made.

mod tests;

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use crate::kind::{Kind, slot_of};
use crate::ledger::{Ack, Call, Change, Entry, Ledger, Verb, Version};

/// Of each kind of violation, how many a failure shows in full.
const EXAMPLES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    /// Durably acknowledged, not cancelled, and never delivered.
    Lost,
    /// Called, or found missing, before its deadline.
    Early,
    /// A command found it after its deadline.
    VisibleLate,
    /// Called although it was durably cancelled, refreshed or overwritten in time.
    Cancelled,
    /// Two calls for one expiry have different ids.
    IdChanged,
    /// Two expiries have one id, so a handler that drops repeats would drop one.
    IdShared,
    WrongValue,
    /// No entry was written with this name and deadline.
    Invented,
}

#[derive(Debug, Default)]
pub struct Figures {
    pub entries: u64,
    /// Expiries that had to be delivered.
    pub owed: u64,
    /// Expiries that had to stay undelivered.
    pub cancelled: u64,
    pub in_doubt: u64,
    /// Distinct expiries that the handler accepted, and how often it accepted one again.
    pub delivered: u64,
    pub repeats: u64,
    /// Writes that a primary acknowledged in time and its replica did not confirm.
    pub unconfirmed_writes: u64,
    pub unconfirmed_writes_never_delivered: u64,
    /// The same for cancellations, refreshes and overwrites.
    pub unconfirmed_changes: u64,
    pub unconfirmed_changes_delivered_anyway: u64,
    /// Entries that fired at their old deadline and at their new one, after such a change.
    pub unconfirmed_changes_delivered_twice: u64,
    /// Keys whose deadline `MIGRATE` put back.
    pub slipped_in_migration: u64,
}

#[derive(Default)]
pub struct Verdict {
    /// With the number of the entry.
    pub violations: Vec<(u64, Violation)>,
    pub figures: Figures,
    /// From each deadline to its first delivery.
    pub delays_ms: Vec<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Due {
    Owed,
    Forbidden,
    InDoubt,
}

pub fn check(ledger: &Ledger, calls: &[Call]) -> Verdict {
    let mut verdict = Verdict::default();
    let mut by_entry: HashMap<u64, Vec<&Call>> = HashMap::new();
    let mut by_id = HashMap::new();
    for call in calls {
        let number = call.number().unwrap_or_default();
        by_entry.entry(number).or_default().push(call);
        let expiry = (number, call.deadline);
        if *by_id.entry(&call.id).or_insert(expiry) != expiry {
            verdict.violations.push((number, Violation::IdShared));
        }
    }
    for entry in ledger.entries.values() {
        let calls = by_entry.remove(&entry.number).unwrap_or_default();
        let mut case = Case { ledger, entry, verdict: &mut verdict };
        case.judge(&calls);
    }
    let unknown = by_entry.into_keys();
    verdict.violations.extend(unknown.map(|number| (number, Violation::Invented)));
    verdict.delays_ms.sort();
    verdict.violations.sort();
    verdict.violations.dedup();
    verdict
}

/// One entry that is being checked.
struct Case<'a> {
    ledger: &'a Ledger,
    entry: &'a Entry,
    verdict: &'a mut Verdict,
}

impl Case<'_> {
    fn judge(&mut self, calls: &[&Call]) {
        let entry = self.entry;
        self.verdict.figures.entries += 1;
        let mut by_version = [Vec::new(), Vec::new()];
        for &call in calls {
            match self.version_of(call) {
                Some(version) => by_version[version].push(call),
                None => self.report(Violation::Invented),
            }
        }
        let (mut delivered, dues) = ([false; 2], self.dues());
        for (n, version) in entry.versions().enumerate() {
            delivered[n] = self.judge_version(version, dues[n], &by_version[n]);
        }
        let figures = &mut self.verdict.figures;
        if entry.written.ack == Ack::Primary
            && entry.written.answered < *entry.first.deadline.start()
        {
            figures.unconfirmed_writes += 1;
            figures.unconfirmed_writes_never_delivered += u64::from(!delivered[0]);
        }
        let Some(change) = &entry.change else {
            return;
        };
        if change.receipt.ack == Ack::Primary && self.came_in_time(change) {
            let figures = &mut self.verdict.figures;
            figures.unconfirmed_changes += 1;
            figures.unconfirmed_changes_delivered_anyway += u64::from(delivered[0]);
            figures.unconfirmed_changes_delivered_twice += u64::from(delivered == [true; 2]);
        }
        // Whichever deadline stood, there was one.
        if entry.second().is_some() && dues == [Due::InDoubt; 2] && delivered == [false; 2] {
            self.report(Violation::Lost);
        }
        let early = change.receipt.answered < *entry.first.deadline.start();
        match change.found {
            Some(true) if self.came_late(change) && !self.may_have_revived(change) => {
                self.report(Violation::VisibleLate)
            }
            Some(false) if early && change.receipt.ack == Ack::Replicated => {
                self.report(Violation::Early);
            }
            _ => {}
        }
    }

    /// Returns whether it was delivered.
    fn judge_version(&mut self, version: &Version, due: Due, calls: &[&Call]) -> bool {
        let (key_type, value) = self.entry.kind.event(version.value);
        let may_lack_value = self.ledger.hears_afterwards && self.entry.kind.is_ordinary();
        for call in calls {
            let is_exact = call.key_type == key_type
                && (call.value == value || may_lack_value && call.value.is_none());
            let is_bare = [key_type, "other"].contains(&&*call.key_type) && call.value.is_none();
            for (wrong, violation) in [
                (Some(call.received) < call.deadline, Violation::Early),
                (due == Due::Forbidden, Violation::Cancelled),
                (call.id != calls[0].id, Violation::IdChanged),
                (!(is_exact || is_bare && self.may_be_bare(version)), Violation::WrongValue),
            ] {
                if wrong {
                    self.report(violation);
                }
            }
        }
        let accepted: Vec<_> = calls.iter().filter(|call| call.accepted).collect();
        let figures = &mut self.verdict.figures;
        *match due {
            Due::Owed => &mut figures.owed,
            Due::Forbidden => &mut figures.cancelled,
            Due::InDoubt => &mut figures.in_doubt,
        } += 1;
        if let Some(first) = accepted.first() {
            let deadline = first.deadline.unwrap();
            figures.delivered += 1;
            figures.repeats += accepted.len() as u64 - 1;
            self.verdict.delays_ms.push(first.received - deadline);
            figures.slipped_in_migration += u64::from(!version.deadline.contains(&deadline));
        } else if due == Due::Owed {
            self.report(Violation::Lost);
        }
        !accepted.is_empty()
    }

    /// What is due of the first version, and of the second if there is one.
    fn dues(&self) -> [Due; 2] {
        let Entry { first, written, .. } = self.entry;
        // An entry that is written already expired makes no event.
        let due_of = |ack, answered, version: &Version| {
            if ack == Ack::Replicated && answered < *version.deadline.start() {
                Due::Owed
            } else {
                Due::InDoubt
            }
        };
        let unchanged = due_of(written.ack, written.answered, first);
        let Some(change) = &self.entry.change else {
            return [unchanged, Due::Forbidden];
        };
        let receipt = change.receipt;
        let first = if self.may_have_revived(change) {
            Due::InDoubt
        } else if change.verb == Verb::Read || change.found == Some(false) || self.came_late(change)
        {
            unchanged
        } else if receipt.ack == Ack::Replicated && self.came_in_time(change) {
            Due::Forbidden
        } else {
            Due::InDoubt
        };
        let second = match &change.second {
            Some(version) if change.found != Some(false) => {
                due_of(receipt.ack, receipt.answered, version)
            }
            _ => Due::Forbidden,
        };
        [first, second]
    }

    /// Whether the change is known to have done away with the first deadline before it came.
    fn came_in_time(&self, change: &Change) -> bool {
        // `DEL` can find one of Ebbtide's keys in the millisecond in which its value is due, and
        // the server's own commands can find a field that is due.
        let kind = self.entry.kind;
        let reply_decides = kind != Kind::NativeField
            && (change.verb != Verb::Delete || kind.is_member() || kind.is_ordinary());
        let before = change.receipt.answered < *self.entry.first.deadline.start();
        change.verb != Verb::Read
            && match change.found {
                Some(found) => found && (reply_decides || before),
                None => before,
            }
    }

    /// Redis lets a write find a field of its own hashes that is due and not yet removed.
    fn may_have_revived(&self, change: &Change) -> bool {
        self.entry.kind == Kind::NativeField
            && change.verb != Verb::Read
            && change.found != Some(false)
            && self.came_late(change)
    }

    fn came_late(&self, change: &Change) -> bool {
        change.receipt.sent > self.latest(&self.entry.first)
    }

    /// The version whose deadline the call has.
    fn version_of(&self, call: &Call) -> Option<usize> {
        let deadline = call.deadline?;
        let is_its_expiry = call.reason == "expired"
            && call.key == self.entry.key()
            && call.member.is_some() == self.entry.kind.is_member();
        let fits = |version: &Version| {
            version.deadline.contains(&deadline)
                || (*version.deadline.end()..=self.latest(version)).contains(&deadline)
        };
        let versions = self.entry.versions().enumerate();
        let last_that_fits = versions.filter(|(_, version)| fits(version)).last();
        last_that_fits.map(|(n, _)| n).filter(|_| is_its_expiry)
    }

    /// The latest that a deadline can be. Members keep theirs in a migration, and keys do not.
    fn latest(&self, version: &Version) -> i64 {
        let mut latest = *version.deadline.end();
        if !self.entry.kind.is_member() {
            let its_slot = slot_of(self.entry.number);
            for (slot, during) in &self.ledger.migrations {
                let was_alive =
                    *during.end() >= self.entry.written.sent && *during.start() <= latest;
                if *slot == its_slot && was_alive {
                    latest += during.end() - during.start() + 1;
                }
            }
        }
        latest
    }

    /// Whether Redis 7.0 can have got a key's deadline when it had passed, which hides the key.
    fn may_be_bare(&self, version: &Version) -> bool {
        let is_second = self.entry.second().is_some_and(|second| std::ptr::eq(second, version));
        let change = self.entry.change.as_ref().filter(|_| is_second);
        let receipt = change.map_or(self.entry.written, |change| change.receipt);
        self.ledger.hears_afterwards
            && !self.entry.kind.is_member()
            && *version.deadline.start() <= receipt.answered
    }

    fn report(&mut self, violation: Violation) {
        self.verdict.violations.push((self.entry.number, violation));
    }
}

impl Verdict {
    /// Some examples of each violation, for finding the cause.
    pub fn account(&self, ledger: &Ledger, calls: &[Call]) -> String {
        let mut groups: BTreeMap<(Violation, Option<Kind>), Vec<u64>> = BTreeMap::new();
        for &(number, violation) in &self.violations {
            let kind = ledger.entries.get(&number).map(|entry| entry.kind);
            groups.entry((violation, kind)).or_default().push(number);
        }
        let mut text = String::new();
        for ((violation, kind), numbers) in groups {
            writeln!(text, "{violation:?}: {} of {kind:?}", numbers.len()).unwrap();
            for &number in numbers.iter().step_by(numbers.len().div_ceil(EXAMPLES)) {
                let (slot, entry) = (slot_of(number), ledger.entries.get(&number));
                writeln!(text, "  in slot {slot}: {entry:?}").unwrap();
                for call in calls.iter().filter(|call| call.number() == Some(number)) {
                    writeln!(text, "    {call:?}").unwrap();
                }
            }
        }
        text + &format!("MIGRATE: {:?}", ledger.migrations)
    }
}
