//! The module's promises, on whichever server `EBBTIDE_SERVER` names.

mod support;

mod arguments;
mod cache;
mod cluster;
mod differential;
mod events;
mod exactness;
mod failover;
mod fixtures;
mod forecast;
mod generic;
mod introspection;
mod keys;
mod leases;
mod loading;
mod members;
mod memory;
mod migration;
mod payloads;
mod persistence;
mod replication;
mod scans;
mod strategies;
mod transactions;
