//! What the commands have in common, and the small ones.

use std::process::Command;
use std::{fs, io};

use ebbtide_tests::{Port, Process, Server, Sidecar, ebbtide, wait_until};

use crate::*;

#[test]
fn init_writes_a_valid_config_and_overwrites_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let run = |arguments: &[&str]| Process::run(ebbtide().current_dir(&dir).args(arguments));
    run(&["init"]).exits_with(0);
    assert_says(&run(&["check", "order:42"]).exits_with(0), "log-orders");

    let file = dir.path().join("ebbtide.toml");
    fs::write(&file, "mine").unwrap();
    assert_says(&run(&["init"]).exits_with(1), "exists");
    assert_eq!(fs::read_to_string(file).unwrap(), "mine");
}

#[test]
fn every_setting_that_the_sample_shows_can_be_turned_on() {
    let sample = tool("init -").exits_with(0);
    let turn_on = |line| match str::strip_prefix(line, '#') {
        Some(setting) if !setting.starts_with(' ') => setting,
        _ => line,
    };
    let all = sample.lines().map(turn_on).collect::<Vec<_>>().join("\n");
    let report = tool_with_config(&*all, "check --no-secrets --json").json(0);
    let rules = report["rules"].as_array().unwrap();
    let actions: Vec<_> = rules.iter().map(|rule| &rule["action"]).collect();
    assert_eq!(actions, ["log", "webhook", "redis", "exec", "refresh"]);
}

#[test]
fn no_command_guesses_a_server() {
    for command in ["tail", "top", "doctor", "dead list", "retire r", "spread -m k -j 1"] {
        assert_says(&tool(command).exits_with(2), "say which server");
    }
}

#[test]
fn the_server_comes_from_the_flag_then_the_environment_then_the_config() {
    let [flag, variable, file] = [(); 3].map(|()| Server::options().without_module().start());
    for (keys, server) in (1..).zip([&flag, &variable, &file]) {
        server.pipeline((0..keys).map(|key| format!("SET {key} v")));
    }
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("other.toml");
    fs::write(&path, config(&file.url(), &log_rule("r", "*"))).unwrap();

    let mut command = ebbtide();
    command.args(["spread", "-m*", "-j1", "--json"]);
    let keys = |command: &mut Command| Process::run(command).json(0)["matched"].clone();
    assert_eq!(keys(command.env("EBBTIDE_CONFIG", path)), 3);
    assert_eq!(keys(command.env("EBBTIDE_REDIS_URL", variable.url())), 2);
    assert_eq!(keys(command.args(["--url", &flag.url()])), 1);
}

#[test]
fn a_failure_to_connect_names_the_server_and_not_its_password() {
    let mut server = Server::options().without_module().start();
    let url = format!("redis://nobody:hunter2@{}", server.address());
    let refused = tool_on(&url, "doctor").exits_with(1);
    server.stop();
    let down = tool_on(&url, "doctor").exits_with(1);
    assert_says(&down, &server.address().to_string());
    let malformed = tool_on(&format!("{url}/x"), "doctor").exits_with(2);
    let help = Process::run(ebbtide().args(["doctor", "--help"]).env("EBBTIDE_REDIS_URL", url));
    for output in [refused, down, malformed, help.exits_with(0)] {
        assert!(!output.contains("hunter2"), "{output}");
    }
}

#[test]
fn bash_completes_commands() {
    let script = tool("completions bash").stdout
        + "COMP_WORDS=(ebbtide dead re); COMP_CWORD=2; _ebbtide ebbtide re dead; echo $COMPREPLY";
    let completed = Process::run(Command::new("bash").args(["-c", &script]));
    assert_eq!(completed.stdout, "replay\n");
}

#[test]
fn a_reader_that_leaves_is_no_error() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let output = ebbtide().args(["init", "-"]).stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn health_tells_alive_from_ready_and_from_gone() {
    let (mut server, port) = (recording_server(), Port::reserve());
    let config = config(&server.url(), &log_rule("r", "*"));
    let config = config.replace("'off'", &format!("'127.0.0.1:{}'", port.number()));
    let succeeds = |command| tool_with_config(&*config, command).status.success();

    let mut sidecar = Sidecar::start(&config);
    wait_until("the sidecar is ready", || succeeds("health --ready"));
    server.stop();
    wait_until("the sidecar is not ready", || !succeeds("health --ready"));
    assert!(succeeds("health"));
    sidecar.kill();
    tool_with_config(&*config, "health").exits_with(1);
}
