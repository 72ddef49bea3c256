//! What was asked of the servers, what they answered, and what the handler got. It judges nothing.
//!
//! All times are Unix milliseconds, on the one clock that every process here reads.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use ebbtide_tests::Binary;
use serde::Deserialize;

use crate::kind::Kind;

pub type Span = RangeInclusive<i64>;

#[derive(Default)]
pub struct Ledger {
    pub entries: BTreeMap<u64, Entry>,
    /// Redis 7.0 tells of an ordinary key's removal only afterwards: its event may lack its value.
    pub hears_afterwards: bool,
    /// When a primary was ending, from the last moment at which it had nothing overdue.
    pub endings: Vec<Span>,
    /// When `MIGRATE` ran on a slot. It sends a key's TTL, so the deadline slips by the transit time.
    pub migrations: Vec<(u16, Span)>,
}

impl Ledger {
    pub fn new(server: &Binary) -> Self {
        Self { hears_afterwards: !server.has_removal_hook(), ..Self::default() }
    }

    pub fn last_deadline(&self) -> i64 {
        let versions = self.entries.values().flat_map(Entry::versions);
        let deadlines = versions.map(|version| *version.deadline.end());
        deadlines.max().unwrap_or(0)
    }
}

/// A key or a member. Its name is never used again, and it is changed at most once.
#[derive(Clone, Debug)]
pub struct Entry {
    pub number: u64,
    pub kind: Kind,
    pub first: Version,
    pub written: Receipt,
    pub change: Option<Change>,
}

impl Entry {
    pub fn key(&self) -> String {
        self.kind.key(self.number)
    }

    pub fn member(&self) -> Option<String> {
        self.kind.is_member().then(|| self.number.to_string())
    }

    pub fn second(&self) -> Option<&Version> {
        self.change.as_ref()?.second.as_ref()
    }

    pub fn versions(&self) -> impl Iterator<Item = &Version> {
        [&self.first].into_iter().chain(self.second())
    }
}

/// One expiry that an entry may have.
#[derive(Clone, Debug)]
pub struct Version {
    /// One millisecond, unless the TTL was relative.
    pub deadline: Span,
    pub value: u64,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub verb: Verb,
    pub receipt: Receipt,
    /// Whether the entry was live, if the reply says.
    pub found: Option<bool>,
    /// What `Refresh` and `Overwrite` make of it. The deadline is always later than the first.
    pub second: Option<Version>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Read,
    Refresh,
    Overwrite,
    Delete,
    Persist,
}

/// If a command ran, it ran between these two times.
#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    pub sent: i64,
    pub answered: i64,
    pub ack: Ack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ack {
    /// The connection broke.
    None,
    /// A primary answered, but `WAIT` did not confirm it.
    Primary,
    /// It is in the append-only file and on the replica: durably acknowledged.
    Replicated,
}

/// One event in one request to the handler.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Call {
    pub id: String,
    pub reason: String,
    pub key: String,
    #[serde(rename = "type")]
    pub key_type: String,
    pub member: Option<String>,
    pub deadline: Option<i64>,
    pub value: Option<String>,
    #[serde(skip)]
    pub received: i64,
    /// Whether the handler answered with success.
    #[serde(skip)]
    pub accepted: bool,
}

impl Call {
    /// The entry that it claims to be about.
    pub fn number(&self) -> Option<u64> {
        let name = self.member.as_deref().or(self.key.rsplit(':').next());
        name?.parse().ok()
    }
}
