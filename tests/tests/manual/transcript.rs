//! A session in `redis-cli`: `> COMMAND` lines, replies as a terminal shows them, and `#` comments.
//!
//! In a reply, `...` stands for any text, and a time or an id for any other. The comment
//! `# 2 seconds later` lets that time pass.

use std::io::{Seek, Write};
use std::mem;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use ebbtide_core::glob::Glob;
use ebbtide_tests::{PATIENCE, Server, wait_within};

/// A number with at least this many digits is a Unix time.
const TIME_DIGITS: usize = 10;

#[derive(Default)]
struct Exchange {
    pause: Duration,
    commands: String,
    replies: String,
}

pub fn replay(server: &Server, transcript: &str) {
    for exchange in exchanges(transcript) {
        sleep(exchange.pause);
        // What follows a pause may depend on a sidecar, which is slow on a loaded machine.
        let patience = match exchange.pause {
            Duration::ZERO => Duration::ZERO,
            _ => PATIENCE,
        };
        let mut replies = String::new();
        let matched = wait_within(patience, || {
            replies = redis_cli(server, &exchange.commands);
            shows(&exchange.replies, &replies).then_some(())
        });
        assert!(
            matched.is_some(),
            "{}\nThe manual shows:\n{}\nredis-cli printed:\n{replies}",
            exchange.commands,
            exchange.replies
        );
    }
}

fn exchanges(transcript: &str) -> Vec<Exchange> {
    let (mut done, mut current) = (Vec::new(), Exchange::default());
    for line in transcript.lines().filter(|line| !line.is_empty()) {
        if let Some(command) = line.strip_prefix("> ") {
            current.commands.extend([command, "\n"]);
        } else if let Some(pause) = pause_in(line) {
            done.push(mem::take(&mut current));
            current.pause = pause;
        } else if !line.starts_with('#') {
            current.replies.extend([line, "\n"]);
        }
    }
    done.push(current);
    done
}

fn pause_in(line: &str) -> Option<Duration> {
    let (seconds, rest) = line.strip_prefix("# ")?.split_once(" second")?;
    let pause = Duration::from_secs(seconds.parse().ok()?);
    rest.contains(" later").then_some(pause)
}

fn redis_cli(server: &Server, commands: &str) -> String {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(commands.as_bytes()).unwrap();
    input.rewind().unwrap();
    let output = Command::new(server.binary().companion("redis-cli"))
        .args(["--no-raw", "-p", &server.port().to_string()])
        .stdin(input)
        .output()
        .expect("redis-cli is installed");
    // After a slow reply, redis-cli adds a line such as `(1.02s)`.
    let is_timing = |line: &str| Glob::new("([0-9]*s)").matches(line.as_bytes());
    let printed = String::from_utf8(output.stdout).unwrap();
    let replies = printed.lines().filter(|line| !is_timing(line));
    replies.flat_map(|line| [line, "\n"]).collect()
}

fn shows(manual: &str, printed: &str) -> bool {
    let mut pattern = Vec::new();
    let both_digits = |a: &u8, b: &u8| a.is_ascii_digit() && b.is_ascii_digit();
    for run in manual.replace("...", "\0").as_bytes().chunk_by(both_digits) {
        match run {
            b"\0" => pattern.push(b'*'),
            time if time.len() >= TIME_DIGITS => pattern.extend(b"[0-9]".repeat(time.len())),
            text => pattern.extend(text.iter().flat_map(|byte| [b'\\', *byte])),
        }
    }
    Glob::new(pattern).matches(printed.as_bytes())
}

#[test]
fn only_times_and_ellipses_may_differ() {
    assert!(shows("1798876802000-0 [a] ...", "1800000000001-0 [a] b c"));
    assert!(!shows("(integer) 10", "(integer) 11"));
    assert!(!shows("[a]*", "a"));
}
