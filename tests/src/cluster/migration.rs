//! Moving slots between primaries: key by key, or atomically.

use std::ops::RangeInclusive;

use crate::{Cluster, PATIENCE, cmd, wait_until};

impl Cluster {
    /// Moves a slot the classic way, key by key.
    #[track_caller]
    pub fn migrate(&self, slot: u16, to: usize) {
        self.begin_migration(slot, to);
        self.move_keys(slot, to);
        self.finish_migration(slot, to);
    }

    /// Marks the slot as importing and migrating, and moves nothing yet.
    #[track_caller]
    pub fn begin_migration(&self, slot: u16, to: usize) {
        let from = self.owner(slot);
        self.nodes[to].run(cmd!["CLUSTER", "SETSLOT", slot, "IMPORTING", self.id(from)]);
        self.nodes[from].run(cmd!["CLUSTER", "SETSLOT", slot, "MIGRATING", self.id(to)]);
    }

    /// Moves every key that the slot still has on its owner.
    #[track_caller]
    pub fn move_keys(&self, slot: u16, to: usize) {
        let (source, port) = (&self.nodes[self.owner(slot)], self.nodes[to].port());
        wait_until("the slot is empty", || {
            let keys = source.run(cmd!["CLUSTER", "GETKEYSINSLOT", slot, 1000]);
            if !keys.items().is_empty() {
                let timeout = PATIENCE.as_millis() as u64;
                source.run(
                    cmd!["MIGRATE", "127.0.0.1", port, "", 0, timeout, "KEYS"].args(keys.items()),
                );
            }
            keys.items().is_empty()
        });
    }

    /// Gives the emptied slot to its new owner.
    #[track_caller]
    pub fn finish_migration(&self, slot: u16, to: usize) {
        let from = self.owner(slot);
        let assign = cmd!["CLUSTER", "SETSLOT", slot, "NODE", self.id(to)];
        self.nodes[to].run(&assign);
        self.nodes[from].try_run(&assign);
        self.wait_for_owner(slot, to);
    }

    /// Moves slots of one primary with the server's own atomic migration.
    /// See [`crate::Binary::migrates_atomically`].
    #[track_caller]
    pub fn migrate_atomically(&self, slots: RangeInclusive<u16>, to: usize) {
        let (first, last) = slots.into_inner();
        if self.nodes[to].binary().is_valkey() {
            let command =
                cmd!["CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", first, last, "NODE", self.id(to)];
            self.nodes[self.owner(first)].run(command);
        } else {
            self.nodes[to].run(cmd!["CLUSTER", "MIGRATION", "IMPORT", first, last]);
        }
        self.wait_for_owner(first, to);
    }

    #[track_caller]
    fn wait_for_owner(&self, slot: u16, node: usize) {
        wait_until("the slot has its new owner", || self.owner(slot) == node);
        self.settle();
    }
}
