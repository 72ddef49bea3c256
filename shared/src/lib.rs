//! Ebbtide's engine, and what the module and the sidecar must agree on.
//!
//! Nothing here calls a server, opens a file or reads a clock: time and randomness are arguments.
//! Start at [`map`], the one structure that collections and the [`schedule`] are views of.

pub mod backlog;
pub mod batch;
pub mod cache;
pub mod codec;
pub mod collection;
pub mod cycle;
pub mod event;
pub mod forecast;
pub mod glob;
pub mod guard;
pub mod holding;
pub mod integer;
pub mod jitter;
pub mod json;
pub mod lease;
pub mod map;
pub mod memory;
pub mod pacer;
pub mod reclaim;
pub mod removal;
pub mod schedule;
mod search;
pub mod slot;
pub mod snapshot;
pub mod sorted;
pub mod time;
pub mod value;
pub mod visit;
