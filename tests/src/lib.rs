//! The harness that starts real servers for tests and benchmarks.
//!
//! Everything is synchronous, lives on a free loopback port and in a temporary directory, and ends
//! when it is dropped. Whatever goes wrong is a panic, which shows the logs of what was running.
//!
//! ```
//! let server = Server::options().set("ebb.events", "order:*").start();
//! server.run("SET order:42 unpaid PX 20");
//! assert_eq!(server.wait_for_events(1)[0].key(), "order:42");
//! ```

mod artefact;
mod binary;
pub mod cases;
mod client;
mod cluster;
mod command;
mod event;
pub mod herd;
mod http;
mod link;
mod native;
mod port;
mod process;
mod replication;
mod reply;
mod sentinel;
mod server;
mod sidecar;
mod skip;
mod stall;
mod wait;

pub use artefact::{module_path, repository, sidecar_path};
pub use binary::Binary;
pub use client::{Client, Info};
pub use cluster::Cluster;
pub use command::{Arg, Cmd};
pub use event::Event;
pub use http::{Handler, Request, Response};
pub use link::Link;
pub use native::NativeValue;
pub use port::Port;
pub use process::{Finished, Process, Signal};
pub use reply::Reply;
pub use sentinel::Sentinel;
pub use server::{Options, Server};
pub use sidecar::{Sidecar, ebbtide};
pub use skip::say_skipped;
pub use wait::{PATIENCE, now_ms, sleep_past, wait_for, wait_until, wait_within};
