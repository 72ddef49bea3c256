//! The Ebbtide module for Redis and Valkey: parse, call the engine, replicate, reply.
//!
//! | Module | Job |
//! |---|---|
//! | [`commands`] | The `EBB.` commands, from one table |
//! | [`types`] | The four types of value: opening, changing and storing them |
//! | [`expiry`] | The schedule, the timer that works through it, and what the server tells us |
//! | [`events`] | From a removal to an entry in the stream |
//! | [`host`] | The server's API, and all `unsafe` |

mod authority;
mod commands;
mod events;
mod expiry;
mod host;
mod lazyfree;
mod ownership;
mod random;
mod settings;
mod stats;
mod types;

use host::Ctx;

/// The server unloads the library if this fails, so what it cannot take back comes last.
fn load(ctx: &Ctx) -> Result<(), String> {
    ebbtide_core::map::seed_hasher(rand::random());
    settings::register(ctx)?;
    commands::register(ctx)?;
    stats::register(ctx)?;
    types::register(ctx)?;
    expiry::start()
}
