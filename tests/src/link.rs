//! A replication link that a test can hold up, and cut at a chosen command.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::{Server, cmd, wait_until};

#[derive(Default)]
struct Flow {
    /// What the primary has sent and the replica has not been given.
    held: Vec<u8>,
    is_holding: bool,
    replica: Option<TcpStream>,
}

pub struct Link(Arc<Mutex<Flow>>);

impl Link {
    /// Makes `replica` follow `primary` through a new link, and waits until it has its data.
    pub fn between(primary: &Server, replica: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        // Redis 8 would send the snapshot over a second connection.
        replica.try_run("CONFIG SET repl-rdb-channel no");
        replica.run(cmd!["REPLICAOF", "127.0.0.1", listener.local_addr().unwrap().port()]);
        let (to_replica, _) = listener.accept().unwrap();
        let mut to_primary = TcpStream::connect(primary.address()).unwrap();
        let [mut from_replica, mut from_primary] =
            [&to_replica, &to_primary].map(|stream| stream.try_clone().unwrap());
        let link =
            Self(Arc::new(Mutex::new(Flow { replica: Some(to_replica), ..Flow::default() })));
        let flow = link.0.clone();
        thread::spawn(move || io::copy(&mut from_replica, &mut to_primary));
        thread::spawn(move || {
            let mut bytes = [0; 1 << 16];
            while let Ok(len @ 1..) = from_primary.read(&mut bytes) {
                let Flow { held, is_holding, replica } = &mut *flow.lock().unwrap();
                match replica.as_mut().filter(|_| !*is_holding) {
                    Some(replica) => _ = replica.write_all(&bytes[..len]),
                    None => held.extend(&bytes[..len]),
                }
            }
        });
        replica.catch_up_with(primary);
        link
    }

    /// From now on the replica gets nothing.
    pub fn hold(&self) {
        self.0.lock().unwrap().is_holding = true;
    }

    /// Waits until the primary has sent `text`. Then gives the replica all that was held before it,
    /// and waits until the replica has seen the link break.
    pub fn cut_before(self, text: &str, replica: &Server) {
        let find = || {
            let held = &self.0.lock().unwrap().held;
            held.windows(text.len()).position(|bytes| bytes == text.as_bytes())
        };
        wait_until(&format!("the primary sends {text}"), || find().is_some());
        let end = find().unwrap();
        let mut flow = self.0.lock().unwrap();
        let mut to_replica = flow.replica.take().unwrap();
        to_replica.write_all(&flow.held[..end]).unwrap();
        to_replica.shutdown(Shutdown::Write).unwrap();
        wait_until("the replica has lost its link", || {
            replica.info("replication").get("master_link_status") == Some("down")
        });
    }
}
