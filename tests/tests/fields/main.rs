//! Events that the server gives a module no direct way to make: for the fields of its own hashes, for
//! keys that are written already due, and with values on Redis 7.0.

/// Ends a test on a server whose hashes have no TTLs on their fields.
macro_rules! needs_field_ttls {
    () => {
        if !crate::support::has_field_ttls() {
            skip!("{} has no TTLs on the fields of hashes", Binary::chosen());
        }
    };
}

mod copies;
mod cut_links;
mod hashes;
mod oracle;
mod past_deadlines;
mod support;
mod topologies;
mod written_due;
