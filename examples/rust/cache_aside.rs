//! Cache-aside that cannot stampede, with the plain `redis` crate.
//!
//! `REDIS_URL=redis://localhost:6379 cargo run -p ebbtide-examples --bin cache-aside`

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use redis::{Client, Connection, cmd};

/// The value of `key`. However many callers ask at once, one of them runs `load`.
pub fn cached(
    redis: &mut Connection,
    key: &str,
    load: impl FnOnce() -> Result<String>,
) -> Result<String> {
    let (_state, value, token): (String, Option<String>, Option<String>) =
        cmd("EBB.FETCH").arg((key, "BLOCK", 3000)).query(redis)?;
    let Some(token) = token else {
        return value.with_context(|| format!("another caller is still loading {key}"));
    };

    match load() {
        Ok(loaded) => {
            // The server refuses this if the key was written or invalidated during the load.
            let lifetime = ("EX", 60, "STALE", 300_000, "JITTER", 10);
            let fill = (key, &loaded, lifetime, "TOKEN", token);
            cmd("EBB.SET").arg(fill).exec(redis)?;
            Ok(loaded)
        }
        Err(error) => {
            // Let somebody else try in a second. Until then, stale is better than nothing.
            let release = (key, token, "RETRY", 1000);
            cmd("EBB.RELEASE").arg(release).exec(redis)?;
            value.ok_or(error)
        }
    }
}

/// Sends 50 readers to a cold key at once.
pub fn stampede(client: &Client) -> Result<String> {
    let origin_calls = AtomicUsize::new(0);
    let slow_origin = || {
        origin_calls.fetch_add(1, Ordering::Relaxed);
        thread::sleep(Duration::from_millis(200));
        Ok("19.99".to_owned())
    };
    let read = || cached(&mut client.get_connection()?, "price:7", slow_origin);

    let prices: Result<Vec<_>> = thread::scope(|scope| {
        let readers: Vec<_> = (0..50).map(|_| scope.spawn(read)).collect();
        readers.into_iter().map(|r| r.join().unwrap()).collect()
    });
    let served = prices?.iter().filter(|price| *price == "19.99").count();
    let calls = origin_calls.into_inner();
    Ok(format!("readers served: {served}, origin calls: {calls}"))
}

fn main() -> Result<()> {
    let url = env::var("REDIS_URL").context("set REDIS_URL to a server with the module")?;
    println!("{}", stampede(&Client::open(url)?)?);
    Ok(())
}
