//! The `log` action.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::support::*;

fn keys(lines: &str) -> BTreeSet<String> {
    let key =
        |line| serde_json::from_str::<Value>(line).unwrap()["key"].as_str().unwrap().to_owned();
    lines.lines().map(key).collect()
}

#[test]
fn standard_output_has_one_line_of_json_for_each_event_and_nothing_else() {
    let server = plain_server();
    expire_orders(&server, 0..2000);
    server.run(expiry("order:2000", "two\nlines \x1b[2J"));
    let sidecar = run(&server.url(), &rule("audit", "log = {}"));
    wait_until_drained(&server);
    assert_eq!(keys(&sidecar.stdout()), orders(0..2001));
    assert_eq!(sidecar.stdout().lines().count(), 2001);
    assert!(!sidecar.stdout().contains('\x1b'));
}

#[test]
fn a_file_is_retried_until_it_can_be_written_and_can_be_rotated() {
    let server = plain_server();
    expire_orders(&server, 0..3);
    let sidecar =
        run(&server.url(), &rule("audit", &format!("log = {{ file = 'logs/events' }}\n{QUICK}")));
    sidecar.logged("a call failed");
    let path = sidecar.dir().join("logs/events");
    fs::create_dir(path.parent().unwrap()).unwrap();
    wait_until_drained(&server);
    assert_eq!(keys(&fs::read_to_string(&path).unwrap()), orders(0..3));

    fs::rename(&path, path.with_extension("1")).unwrap();
    fs::write(&path, "{\"cut sho").unwrap();
    expire_orders(&server, 3..5);
    wait_until_drained(&server);
    let text = fs::read_to_string(&path).unwrap();
    assert_eq!(keys(text.strip_prefix("{\"cut sho\n").unwrap()), orders(3..5));
}
