//! Changes to a stream's groups and length. All work at `maxmemory`, when they are needed most.

use std::time::Duration;

use redis::RedisResult;

use crate::deployment::{Deployment, Script};

/// A consumer this idle, with nothing pending, is a sidecar that was killed. Dropping a live one
/// would do no harm either: its next read brings it back.
const CONSUMER_GONE: Duration = Duration::from_secs(600);

/// At the stream's start. It is no error if the group exists.
pub async fn create_group(redis: &Deployment, stream: &str, group: &str) -> RedisResult<()> {
    static CREATE: Script = Script::new(
        "#!lua flags=allow-oom
        return redis.pcall('XGROUP', 'CREATE', KEYS[1], ARGV[1], '0', 'MKSTREAM')",
    );
    match redis.eval(&CREATE, &[stream.as_bytes()], group).await {
        Err(error) if error.code() == Some("BUSYGROUP") => Ok(()),
        reply => reply,
    }
}

/// Removes what every group has finished with, unless one of `required` is not there yet.
pub async fn trim(redis: &Deployment, stream: &str, required: &[&String]) -> RedisResult<()> {
    static TRIM: Script = Script::new(include_str!("trim.lua"));
    // Under steady load there is always a little more, which can wait for the next round.
    for _ in 0..200 {
        if !redis.eval::<bool>(&TRIM, &[stream.as_bytes()], required).await? {
            break;
        }
    }
    Ok(())
}

/// Drops the consumer `leaving`, and those long gone. One with pending entries stays, for they
/// would go with it.
pub async fn drop_consumers(
    redis: &Deployment,
    stream: &str,
    group: &str,
    leaving: &str,
) -> RedisResult<()> {
    static DROP: Script = Script::new(
        "#!lua flags=allow-oom
        if redis.call('EXISTS', KEYS[1]) == 0 then return end
        for _, consumer in ipairs(redis.call('XINFO', 'CONSUMERS', KEYS[1], ARGV[1])) do
            local name, pending, idle = consumer[2], consumer[4], consumer[6]
            if pending == 0 and (name == ARGV[2] or idle > tonumber(ARGV[3])) then
                redis.call('XGROUP', 'DELCONSUMER', KEYS[1], ARGV[1], name)
            end
        end",
    );
    let arguments = (group, leaving, CONSUMER_GONE.as_millis() as u64);
    redis.eval(&DROP, &[stream.as_bytes()], arguments).await
}
