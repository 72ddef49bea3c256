//! A field that a command names.

use ebbtide_core::time::UnixMillis;

use crate::host::OwnedStr;

#[derive(Clone)]
pub(super) struct Named {
    pub field: OwnedStr,
    /// The command stores a value in it.
    pub is_set: bool,
    /// It gives the field a TTL, of which the server notifies last.
    pub gets_ttl: bool,
    /// The address of the key among the command's arguments.
    pub command: usize,
    pub ending: Option<Ending>,
}

impl Named {
    /// For a field that no command has named.
    pub(super) fn new(field: OwnedStr, is_set: bool) -> Self {
        Self { field, is_set, gets_ttl: false, command: 0, ending: None }
    }

    pub(super) fn is_by_command(&self) -> bool {
        self.command != 0
    }
}

/// A deadline that may have passed when its command runs.
#[derive(Clone)]
pub(super) struct Ending {
    /// `ZERO` stands for the time of the command.
    pub deadline: UnixMillis,
    /// What the command stores in the field first.
    pub value: Option<OwnedStr>,
}
