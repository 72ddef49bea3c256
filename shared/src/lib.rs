//! Ebbtide's engine, and what the module and the sidecar must agree on.
//!
//! Nothing here knows Redis, opens a socket or reads a clock: time and randomness are arguments.

pub mod event;
pub mod glob;
pub mod jitter;
pub mod slot;
