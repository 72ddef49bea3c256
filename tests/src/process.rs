//! A child process whose output is kept, and which never outlives its owner.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::panicking;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::NamedTempFile;

use crate::{wait_for, wait_until};

/// How much of a process's output a failing test shows.
const LINES_SHOWN: usize = 80;

pub struct Process {
    name: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// What a process left behind.
#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let name =
            format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>());
        let child = command
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self { name, child, stdout, stderr }
    }

    /// Runs a command to its end.
    #[track_caller]
    pub fn run(command: &mut Command) -> Finished {
        Self::spawn(command).wait()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    /// Standard output, then standard error.
    pub fn output(&self) -> String {
        self.stdout() + &self.stderr()
    }

    /// Waits until the process has printed `text`, on either output.
    #[track_caller]
    pub fn wait_for_output(&self, text: &str) {
        wait_until(&format!("the process prints `{text}`"), || self.output().contains(text));
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once the child is reaped, its id may be somebody else's.
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// Waits for the process to end by itself.
    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        let status = wait_for("the process ends", || self.child.try_wait().unwrap());
        Finished { status, stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Sends SIGTERM, and waits for the end.
    #[track_caller]
    pub fn terminate(&mut self) -> Finished {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Sends SIGKILL, and waits for the end.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if panicking() {
            let output = self.output();
            let lines: Vec<_> = output.lines().collect();
            // A server's crash report starts with the cause, and goes on for pages.
            let first = lines.iter().position(|line| line.contains("BUG REPORT START"));
            let first = first.unwrap_or(lines.len().saturating_sub(LINES_SHOWN));
            let shown = &lines[first..lines.len().min(first + LINES_SHOWN)];
            eprintln!("---- output of {} ----\n{}", self.name, shown.join("\n"));
        }
    }
}

fn contents(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}
