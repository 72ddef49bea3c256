//! The operator commands of the `ebbtide` binary.

mod check;
mod cli;
mod dead;
mod doctor;
mod retire;
mod spread;
mod tail;
mod top;
mod topologies;

use std::fs;

use ebbtide_tests::{Finished, Process, Server, Sidecar, ebbtide};
use serde_json::Value;

/// A key that would clear the screen and forge a line, if it were printed as it is.
const HOSTILE_KEY: &[u8] = b"order:\x1b[2J\n\xc2\x9b\xff";
const HOSTILE_KEY_AS_TEXT: &str = r"order:\u{1b}[2J\n\u{9b}\xff";

/// Runs `ebbtide` with arguments that are written as for a shell.
fn tool(arguments: &str) -> Finished {
    tool_with_config(None, arguments)
}

fn tool_on(url: &str, arguments: &str) -> Finished {
    tool(&format!("{arguments} --url {url}"))
}

/// Runs it in a directory of its own, which has `config` as `ebbtide.toml`.
fn tool_with_config<'a>(config: impl Into<Option<&'a str>>, arguments: &str) -> Finished {
    let dir = tempfile::tempdir().unwrap();
    if let Some(config) = config.into() {
        fs::write(dir.path().join("ebbtide.toml"), config).unwrap();
    }
    let arguments = shlex::split(arguments).unwrap();
    Process::run(ebbtide().current_dir(&dir).args(arguments))
}

fn config(url: &str, rules: &str) -> String {
    format!("[redis]\nurl = {url:?}\n[metrics]\nlisten = 'off'\n{rules}")
}

fn log_rule(name: &str, glob: &str) -> String {
    format!("[[rule]]\nname = {name:?}\nmatch = {glob:?}\nlog = {{}}\n")
}

fn ready_sidecar(url: &str, rules: &str) -> Sidecar {
    let sidecar = Sidecar::start(config(url, rules));
    sidecar.wait_for_output(r#""message":"ready""#);
    sidecar
}

/// A server that records the expiry of every key.
fn recording_server() -> Server {
    Server::options().set("ebb.events", "*").start()
}

trait Expect {
    /// Gives both outputs, which must hold nothing that a terminal acts on.
    fn exits_with(&self, code: i32) -> String;
    /// Gives the lines of standard output.
    fn json_lines(&self, code: i32) -> Vec<Value>;

    #[track_caller]
    fn json(&self, code: i32) -> Value {
        let [document] = self.json_lines(code).try_into().unwrap();
        document
    }
}

impl Expect for Finished {
    #[track_caller]
    fn exits_with(&self, code: i32) -> String {
        let output = format!("{}{}", self.stdout, self.stderr);
        assert_eq!(self.status.code(), Some(code), "{output}");
        let is_control = |c: char| c.is_control() && c != '\n';
        assert!(!output.contains(is_control), "{output:?}");
        output
    }

    #[track_caller]
    fn json_lines(&self, code: i32) -> Vec<Value> {
        self.exits_with(code);
        let parse = |line| serde_json::from_str(line).unwrap();
        self.stdout.lines().map(parse).collect()
    }
}

#[track_caller]
fn assert_says(output: &str, expected: &str) {
    assert!(output.contains(expected), "no `{expected}` in:\n{output}");
}
