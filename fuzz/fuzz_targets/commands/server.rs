//! A server with the module, on a private Unix socket, that ends when the fuzzer does.

use std::env;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use redis::{Client, Cmd, Connection, RedisResult, Value, cmd};

/// The fuzzer ends without running destructors, so a shell waits for its end of a pipe to close.
/// The server's address space is capped at 2 GiB.
const SUPERVISE: &str = r#"ulimit -v 2097152; "$@" & read -r _; kill -9 $!; rm -r "$PWD""#;

pub struct Server {
    pub connection: Connection,
    _supervisor: Child,
}

impl Server {
    pub fn start() -> Self {
        let variable = |name| env::var(name).expect("scripts/fuzz names the server and the module");
        let dir = tempfile::tempdir().unwrap().keep();
        let socket = dir.join("socket");
        let supervisor = Command::new("sh")
            .args(["-c", SUPERVISE, "sh", &variable("EBBTIDE_SERVER")])
            .args(["--port", "0", "--save", "", "--loglevel", "warning"])
            .args(["--loadmodule", &variable("EBBTIDE_MODULE")])
            .args(["--ebb.events", "*", "--unixsocket"])
            .arg(&socket)
            .current_dir(&dir)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let client = Client::open(format!("unix://{}", socket.display())).unwrap();
        let connection = (0..500).find_map(|_| {
            sleep(Duration::from_millis(20));
            client.get_connection().ok()
        });
        Self { connection: connection.expect("the server starts"), _supervisor: supervisor }
    }

    /// Runs a command in a transaction, where nothing blocks. A refusal is a reply like any other.
    pub fn run_without_blocking(&mut self, command: Cmd) -> RedisResult<Value> {
        let packed = [cmd("MULTI"), command, cmd("EXEC")].map(|each| each.get_packed_command());
        self.connection.send_packed_command(&packed.concat())?;
        let [_, queued, executed] = [(); 3].map(|()| self.connection.recv_response());
        match executed? {
            Value::Array(mut replies) => Ok(replies.remove(0)),
            _ => queued,
        }
    }
}
