//! An HTTP handler that answers as a script says, records what it gets, and can go down.

mod message;

use std::io::{self, BufReader};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

pub use message::{Request, Response};
use parking_lot::{Condvar, Mutex};

use crate::{PATIENCE, Port, wait_within};

type Script = Arc<dyn Fn(&Request) -> Response + Send + Sync>;

pub struct Handler {
    port: Port,
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

struct Shared {
    state: Mutex<State>,
    stopped: Condvar,
}

struct State {
    script: Script,
    listening: bool,
    connections: Vec<Arc<TcpStream>>,
    requests: Vec<Request>,
    in_flight: usize,
    most_in_flight: usize,
}

impl Handler {
    /// Answers 200 to everything.
    pub fn start() -> Self {
        Self::scripted(|_| Response::ok())
    }

    /// Each connection has a thread of its own, so `script` may block.
    pub fn scripted(script: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let state = State {
            script: Arc::new(script),
            listening: false,
            connections: Vec::new(),
            requests: Vec::new(),
            in_flight: 0,
            most_in_flight: 0,
        };
        let shared = Arc::new(Shared { state: state.into(), stopped: Condvar::new() });
        let mut handler = Self { port: Port::reserve(), shared, acceptor: None };
        handler.start_again();
        handler
    }

    /// Answers by another script from now on.
    pub fn script(&self, script: impl Fn(&Request) -> Response + Send + Sync + 'static) {
        self.shared.state.lock().script = Arc::new(script);
    }

    /// Closes every connection, and refuses new ones.
    pub fn stop(&mut self) {
        let Some(acceptor) = self.acceptor.take() else {
            return;
        };
        self.shared.state.lock().listening = false;
        self.shared.stopped.notify_all();
        // The acceptor notices only when it has something to accept.
        TcpStream::connect(self.port.address()).ok();
        acceptor.join().unwrap();
        for connection in self.shared.state.lock().connections.drain(..) {
            connection.shutdown(Shutdown::Both).ok();
        }
    }

    /// Listens again on the same port, keeping what was recorded.
    pub fn start_again(&mut self) {
        let listener = TcpListener::bind(self.port.address()).unwrap();
        let shared = self.shared.clone();
        shared.state.lock().listening = true;
        self.acceptor = Some(thread::spawn(move || shared.accept(&listener)));
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// `http://127.0.0.1:PORT`, with no slash at the end.
    pub fn url(&self) -> String {
        format!("http://{}", self.port.address())
    }

    pub fn count(&self) -> usize {
        self.shared.state.lock().requests.len()
    }

    /// Every request so far, answered or not, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.requests_from(0)
    }

    /// The requests after the first `skipped`.
    pub fn requests_from(&self, skipped: usize) -> Vec<Request> {
        self.shared.state.lock().requests.iter().skip(skipped).cloned().collect()
    }

    /// Waits for at least `count` requests.
    #[track_caller]
    pub fn wait_for_requests(&self, count: usize) -> Vec<Request> {
        wait_within(PATIENCE, || (self.count() >= count).then_some(()));
        let requests = self.requests();
        assert!(requests.len() >= count, "only {} of {count} requests came", requests.len());
        requests
    }

    /// The most requests that were ever waiting for their answers at once.
    pub fn most_in_flight(&self) -> usize {
        self.shared.state.lock().most_in_flight
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn accept(self: Arc<Self>, listener: &TcpListener) {
        for connection in listener.incoming().flatten().map(Arc::new) {
            let mut state = self.state.lock();
            if !state.listening {
                return;
            }
            state.connections.push(connection.clone());
            let shared = self.clone();
            thread::spawn(move || {
                shared.serve(&connection).ok();
                shared.state.lock().connections.retain(|other| !Arc::ptr_eq(other, &connection));
            });
        }
    }

    fn serve(&self, connection: &TcpStream) -> io::Result<()> {
        connection.set_nodelay(true)?;
        let mut wire = BufReader::new(connection);
        loop {
            let mut request = Request::read(&mut wire)?;
            let script = {
                let mut state = self.state.lock();
                request.number = state.requests.len();
                state.requests.push(request.clone());
                state.in_flight += 1;
                state.most_in_flight = state.most_in_flight.max(state.in_flight);
                state.script.clone()
            };
            let response = script(&request);
            let mut state = self.state.lock();
            if !response.delay.is_zero() {
                self.stopped.wait_while_for(&mut state, |state| state.listening, response.delay);
            }
            state.in_flight -= 1;
            drop(state);
            response.write(connection)?;
            self.state.lock().requests[request.number].status = response.status;
        }
    }
}
