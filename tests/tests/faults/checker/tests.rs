//! The checker convicts each broken promise, and excuses no more than it must.

use super::Violation::*;
use super::*;
use crate::ledger::Receipt;

const NUMBER: u64 = 7;
const DEADLINE: i64 = 1000;
const NEW_DEADLINE: i64 = 2000;

fn receipt(at: i64, ack: Ack) -> Receipt {
    Receipt { sent: at, answered: at + 1, ack }
}

fn version(deadline: i64) -> Version {
    Version { deadline: deadline..=deadline, value: 70 }
}

/// One durable string, and perhaps a change that found it.
fn ledger(change: Option<(Verb, i64, Ack)>) -> Ledger {
    let change = change.map(|(verb, at, ack)| Change {
        verb,
        receipt: receipt(at, ack),
        found: Some(true),
        second: (verb == Verb::Refresh).then(|| version(NEW_DEADLINE)),
    });
    let entry = Entry {
        number: NUMBER,
        kind: Kind::String,
        first: version(DEADLINE),
        written: receipt(0, Ack::Replicated),
        change,
    };
    Ledger { entries: [(NUMBER, entry)].into(), ..Ledger::default() }
}

fn call(deadline: i64) -> Call {
    Call {
        id: format!("id of {deadline}"),
        reason: "expired".into(),
        key: Kind::String.key(NUMBER),
        key_type: "string".into(),
        member: None,
        deadline: Some(deadline),
        value: Some("70".into()),
        received: deadline + 1,
        accepted: true,
    }
}

fn altered(alter: impl FnOnce(&mut Call)) -> Call {
    let mut call = call(DEADLINE);
    alter(&mut call);
    call
}

fn violations(ledger: &Ledger, calls: &[Call]) -> Vec<Violation> {
    let found = check(ledger, calls).violations;
    found.into_iter().map(|(_, violation)| violation).collect()
}

#[test]
fn an_expiry_must_be_accepted_on_time_with_its_value_and_one_id() {
    let of = |calls: &[Call]| violations(&ledger(None), calls);
    assert_eq!(of(&[call(DEADLINE), call(DEADLINE)]), []);
    assert_eq!(of(&[]), [Lost]);
    assert_eq!(of(&[altered(|call| call.accepted = false)]), [Lost]);
    assert_eq!(of(&[altered(|call| call.received = DEADLINE - 1)]), [Early]);
    assert_eq!(of(&[altered(|call| call.value = None)]), [WrongValue]);
    assert_eq!(of(&[call(DEADLINE), altered(|call| call.id.clear())]), [IdChanged]);
    assert_eq!(of(&[call(DEADLINE + 1)]), [Lost, Invented]);
    assert_eq!(violations(&Ledger::default(), &[call(DEADLINE)]), [Invented]);
}

#[test]
fn only_a_durable_cancellation_forbids_the_event() {
    let of = |ack, calls: &[Call]| violations(&ledger(Some((Verb::Delete, 500, ack))), calls);
    assert_eq!(of(Ack::Replicated, &[]), []);
    assert_eq!(of(Ack::Replicated, &[call(DEADLINE)]), [Cancelled]);
    assert_eq!(of(Ack::Primary, &[]), []);
    assert_eq!(of(Ack::Primary, &[call(DEADLINE)]), []);
}

#[test]
fn a_refreshed_entry_still_expires() {
    let of = |ack, calls: &[Call]| violations(&ledger(Some((Verb::Refresh, 500, ack))), calls);
    assert_eq!(of(Ack::Replicated, &[call(NEW_DEADLINE)]), []);
    assert_eq!(of(Ack::Replicated, &[call(DEADLINE)]), [Lost, Cancelled]);
    assert_eq!(of(Ack::Primary, &[call(DEADLINE)]), []);
    assert_eq!(of(Ack::Primary, &[]), [Lost]);
    let same_id = altered(|old| old.id = call(NEW_DEADLINE).id);
    assert_eq!(of(Ack::Primary, &[same_id, call(NEW_DEADLINE)]), [IdShared]);
}

#[test]
fn an_entry_must_not_be_found_after_its_deadline() {
    let ledger = ledger(Some((Verb::Read, DEADLINE + 1, Ack::Primary)));
    assert_eq!(violations(&ledger, &[call(DEADLINE)]), [VisibleLate]);
}

#[test]
fn a_deadline_may_slip_only_by_the_time_that_its_migration_took() {
    let mut ledger = ledger(None);
    ledger.migrations.push((slot_of(NUMBER), 500..=510));
    assert_eq!(violations(&ledger, &[call(DEADLINE + 10)]), []);
    assert_eq!(violations(&ledger, &[call(DEADLINE + 20)]), [Lost, Invented]);
    assert_eq!(violations(&ledger, &[call(DEADLINE), call(DEADLINE + 5)]), [IdChanged]);
}
