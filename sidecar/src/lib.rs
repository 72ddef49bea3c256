//! The Ebbtide sidecar: it reads expiry events from Redis and acts on them, at least once.

pub mod cli;
pub mod config;
pub mod dead;
pub mod deployment;
pub mod entry;
pub mod event;
pub mod rule;
pub mod run;
pub mod settings;
pub mod streams;
pub mod template;
pub mod tls;
pub mod tools;
