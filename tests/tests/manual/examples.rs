//! The cache-aside examples.

use anyhow::bail;
use ebbtide_tests::{Server, repository};

use crate::python;

#[path = "../../../examples/rust/cache_aside.rs"]
#[expect(dead_code, reason = "its `main`")]
mod cache_aside;

const NO_STAMPEDE: &str = "readers served: 50, origin calls: 1";

#[test]
fn the_rust_example_calls_the_origin_once() {
    let server = Server::start();
    let client = redis::Client::open(server.url()).unwrap();
    assert_eq!(cache_aside::stampede(&client).unwrap(), NO_STAMPEDE);
}

#[test]
fn the_python_example_calls_the_origin_once() {
    let script = repository().join("examples/python/cache_aside.py");
    let printed = python(&Server::start(), &[script.to_str().unwrap()]);
    assert_eq!(printed.trim(), NO_STAMPEDE);
}

fn server_with_a_stale_entry() -> Server {
    let server = Server::start();
    server.run("EBB.SET stale old EX 600 STALE 600000");
    server.run("EBB.INVALIDATE stale");
    server
}

#[test]
fn the_rust_example_serves_stale_while_the_origin_is_down() {
    let server = server_with_a_stale_entry();
    let client = redis::Client::open(server.url()).unwrap();
    let mut redis = client.get_connection().unwrap();
    let mut read = |key| cache_aside::cached(&mut redis, key, || bail!("down"));
    assert_eq!(read("stale").unwrap(), "old");
    assert_eq!(read("cold").unwrap_err().to_string(), "down");
}

#[test]
fn the_python_example_serves_stale_while_the_origin_is_down() {
    let script = "
import os, runpy, sys, redis
cached = runpy.run_path(sys.argv[1])['cached']
for key in 'stale', 'cold':
    try:
        print(cached(redis.from_url(os.environ['REDIS_URL']), key, lambda: 1 / 0))
    except ZeroDivisionError:
        print('down')
";
    let example = repository().join("examples/python/cache_aside.py");
    let arguments = ["-c", script, example.to_str().unwrap()];
    let printed = python(&server_with_a_stale_entry(), &arguments);
    assert_eq!(printed, "b'old'\ndown\n");
}
