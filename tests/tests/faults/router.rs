//! A client that finds the primary of each slot by trial, and says how far each command got.
//!
//! It never sends a command again that may have run, since the ledger could not tell the two apart.

use std::collections::{BTreeMap, HashMap, hash_map};
use std::net::SocketAddr;

use ebbtide_tests::{Binary, Client, Cmd, PATIENCE, cmd, now_ms};
use redis::{Connection, RedisResult, Value};

use crate::ledger::{Ack, Receipt};

const WAIT_MS: u32 = 200;
/// Errors that mean "not here" or "not now", besides redirections.
const REFUSALS: [&str; 4] = ["READONLY", "LOADING", "CLUSTERDOWN", "TRYAGAIN"];

pub enum Outcome {
    /// The command did not run, and may be sent again.
    Refused,
    /// It ran, or may have. There is a reply unless the connection broke.
    Sent(Receipt, Option<Value>),
}

pub struct Router {
    nodes: Vec<SocketAddr>,
    connections: HashMap<usize, Connection>,
    /// Slots, and the nodes that are thought to own them.
    owners: HashMap<u16, usize>,
}

/// The commands for one node: positions in the caller's list, and whether `ASKING` goes first.
type Batches = BTreeMap<usize, Vec<(usize, bool)>>;

impl Router {
    pub fn new(nodes: Vec<SocketAddr>) -> Self {
        Self { nodes, connections: HashMap::new(), owners: HashMap::new() }
    }

    pub fn run(&mut self, commands: &[(u16, Cmd)]) -> Vec<Outcome> {
        let mut outcomes: Vec<_> = commands.iter().map(|_| Outcome::Refused).collect();
        let mut batches = Batches::new();
        for (position, (slot, _)) in commands.iter().enumerate() {
            let owner = *self.owners.entry(*slot).or_default();
            batches.entry(owner).or_default().push((position, false));
        }
        // Only what the owner answers with `ASK` has a second hop.
        for _ in 0..2 {
            for (node, batch) in std::mem::take(&mut batches) {
                let Some((sent, replies)) = self.exchange(node, &batch, commands) else {
                    self.look_beyond(node);
                    continue;
                };
                let answered = now_ms();
                let replicated = replies.len() == batch.len() && self.replica_confirms(node);
                let mut replies = replies.into_iter();
                for (position, _) in batch {
                    let (slot, command) = &commands[position];
                    let reply = replies.next();
                    if let Some(Value::ServerError(error)) = &reply {
                        match (error.code(), self.node_in(error.details())) {
                            ("MOVED", Some(owner)) => {
                                self.owners.insert(*slot, owner);
                            }
                            ("ASK", Some(to)) => {
                                batches.entry(to).or_default().push((position, true))
                            }
                            ("READONLY", _) => self.look_beyond(node),
                            (code, _) => assert!(REFUSALS.contains(&code), "{command:?}: {error}"),
                        }
                        continue;
                    }
                    let ack = match reply {
                        None => Ack::None,
                        Some(_) if replicated => Ack::Replicated,
                        Some(_) => Ack::Primary,
                    };
                    let receipt = Receipt { sent, answered, ack };
                    outcomes[position] = Outcome::Sent(receipt, reply);
                }
            }
        }
        outcomes
    }

    /// When the batch was sent, and the replies up to where the connection broke. `None` if there
    /// was no connection to send it on.
    fn exchange(
        &mut self,
        node: usize,
        batch: &[(usize, bool)],
        commands: &[(u16, Cmd)],
    ) -> Option<(i64, Vec<Value>)> {
        let mut wire = Vec::new();
        for &(position, asking) in batch {
            if asking {
                cmd!["ASKING"].encode(&mut wire);
            }
            commands[position].1.encode(&mut wire);
        }
        let connection = self.connection(node).ok()?;
        let (sent, mut replies) = (now_ms(), Vec::new());
        let talk = connection.send_packed_command(&wire).and_then(|()| {
            batch.iter().try_for_each(|&(_, asking)| {
                if asking {
                    connection.recv_response()?;
                }
                connection.recv_response().map(|reply| replies.push(reply))
            })
        });
        if let Err(error) = talk {
            if error.is_timeout() {
                let unanswered = &commands[batch[replies.len()].0].1;
                let clients = Client::connect(self.nodes[node]).unwrap().run("CLIENT LIST");
                let (address, clients) = (self.nodes[node], clients.text());
                assert!(
                    is_forgotten(clients),
                    "{address} does not answer {unanswered:?}:\n{clients}"
                );
            }
            self.connections.remove(&node);
        }
        Some((sent, replies))
    }

    /// Each primary has one replica, so whichever is promoted has what this confirms.
    fn replica_confirms(&mut self, node: usize) -> bool {
        let connection = self.connections.get_mut(&node).unwrap();
        redis::cmd("WAIT").arg(1).arg(WAIT_MS).query(connection) == Ok(1)
    }

    fn connection(&mut self, node: usize) -> RedisResult<&mut Connection> {
        Ok(match self.connections.entry(node) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(place) => {
                let client = redis::Client::open(format!("redis://{}", self.nodes[node]))?;
                let connection = client.get_connection_with_timeout(PATIENCE)?;
                connection.set_read_timeout(Some(PATIENCE))?;
                place.insert(connection)
            }
        })
    }

    /// Tries the next node for the slots that were thought to be on this one.
    fn look_beyond(&mut self, node: usize) {
        for owner in self.owners.values_mut().filter(|owner| **owner == node) {
            *owner = (node + 1) % self.nodes.len();
        }
    }

    /// The node that a redirection names.
    fn node_in(&self, redirection: Option<&str>) -> Option<usize> {
        let port: u16 = redirection?.rsplit(':').next()?.parse().ok()?;
        self.nodes.iter().position(|node| node.port() == port)
    }
}

/// After a pause, stock Valkey 9.1 leaves a pipeline unread if the pause came in the middle of one of
/// its commands. That client is not blocked, and has input waiting.
fn is_forgotten(clients: &str) -> bool {
    let is_stuck = |client: &str| client.contains(" flags=N ") && !client.contains(" qbuf=0 ");
    Binary::chosen().is_valkey()
        && clients.lines().filter(|it| it.contains("redis-rs")).any(is_stuck)
}
