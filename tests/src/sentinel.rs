//! A Sentinel that watches one primary.

use std::time::Duration;

use crate::{Server, cmd, wait_until, wait_within};

/// One Sentinel, which is a quorum by itself.
pub struct Sentinel {
    pub server: Server,
}

impl Sentinel {
    /// The name of the watched primary.
    pub const SERVICE: &str = "ebbtide";

    /// Starts watching, and waits until each of the primary's replicas could be promoted.
    #[track_caller]
    pub fn watch(primary: &Server) -> Self {
        let service = Self::SERVICE;
        let server = Server::options()
            .binary(primary.binary())
            .without_module()
            .line(format!("sentinel monitor {service} 127.0.0.1 {} 1", primary.port()))
            .line(format!("sentinel down-after-milliseconds {service} 1500"))
            .line(format!("sentinel failover-timeout {service} 3000"))
            .args(["--sentinel"])
            .start();
        // With the primary down, Sentinel asks a replica for INFO once a second, and promotes it only
        // if the answer is under five ping periods old. So the period must be well over 200 ms.
        server.run("SENTINEL DEBUG INFO-PERIOD 200 PING-PERIOD 500 TILT-TRIGGER 60000");
        let replicas = primary.stat("connected_slaves") as usize;
        wait_until("Sentinel knows the replicas", || {
            let known = server.run(cmd!["SENTINEL", "REPLICAS", service]);
            let linked =
                known.items().iter().filter(|replica| replica["master-link-status"] == "ok");
            linked.count() >= replicas
        });
        Self { server }
    }

    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// The port of the server that Sentinel takes for the primary.
    #[track_caller]
    pub fn primary_port(&self) -> u16 {
        self.server.run(cmd!["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::SERVICE])[1].int() as u16
    }

    /// Promotes a replica although the primary is well, and waits until Sentinel names it.
    #[track_caller]
    pub fn fail_over(&self) {
        let old = self.primary_port();
        let moved = || self.primary_port() != old;
        let start = || self.server.try_run(cmd!["SENTINEL", "FAILOVER", Self::SERVICE]) == "OK";
        // Sentinel can accept, and then abort for want of fresh news of the replica.
        let attempt = Duration::from_secs(10);
        wait_until("Sentinel names another primary", || {
            moved() || start() && wait_within(attempt, || moved().then_some(())).is_some()
        });
    }

    #[track_caller]
    pub fn wait_for_primary(&self, server: &Server) {
        wait_until("Sentinel names the new primary", || self.primary_port() == server.port());
        // Sentinel disconnects the clients of a server that it promotes.
        server.reconnect();
    }
}
