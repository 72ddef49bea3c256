//! The corners of the TTL commands, with their exact replies and notifications.

use super::{hash_command_as, hash_notification_as, reference, with_prefix};
use crate::support::*;

/// A line of `transcript.txt`, which explains its format.
struct Row {
    line: &'static str,
    commands: &'static str,
    replies: &'static str,
    notifications: Vec<&'static str>,
    differs_from_redis: bool,
}

fn rows() -> impl Iterator<Item = Row> {
    let lines = include_str!("transcript.txt")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| {
        let columns: Vec<_> = line.trim_start_matches('!').split('|').map(str::trim).collect();
        Row {
            line,
            commands: columns[0],
            replies: columns[1],
            notifications: columns[2].split_whitespace().collect(),
            differs_from_redis: line.starts_with('!'),
        }
    })
}

/// Runs a row, and gives its replies and the names of its notifications.
fn play(server: &Server, row: &Row, translate: impl Fn(&Cmd) -> Cmd) -> (Vec<Reply>, Vec<String>) {
    let held = row.commands.starts_with("held;");
    server.try_run(cmd!["CONFIG", "SET", "ebb.active-expire", if held { "no" } else { "yes" }]);
    server.pipeline(["FLUSHALL", "SET str x"]);
    server.pipeline(["HSETNX h a 1", "HSETNX h b 2"].map(|command| translate(&command.into())));
    let (mut client, mut heard, mut replies) =
        (server.client(), Notifications::of(server), Vec::new());
    for (n, part) in row.commands.trim_start_matches("held;").split("wait;").enumerate() {
        if n > 0 && held {
            outlast(10);
        } else if n > 0 {
            wait_until("the key is gone", || server.run("DBSIZE") == 1);
        }
        let commands = part.split(';').filter(|command| !command.trim().is_empty());
        replies.extend(client.try_pipeline(commands.map(|command| translate(&command.into()))));
    }
    let names =
        heard.take().iter().map(|heard| heard.split(' ').next().unwrap().to_owned()).collect();
    (replies, names)
}

fn written(replies: &[Reply]) -> String {
    let replies: Vec<_> = replies.iter().map(|reply| format!("{reply:?}")).collect();
    replies.join("; ")
}

#[test]
fn the_transcript_is_that_of_redis() {
    let Some(redis) = reference() else { return };
    for row in rows().filter(|row| !row.differs_from_redis) {
        let (replies, notifications) = play(&redis, &row, Cmd::clone);
        assert_eq!(written(&replies), row.replies, "{}", row.line);
        assert_eq!(notifications, row.notifications, "{}", row.line);
    }
}

#[test]
fn hashes_follow_the_transcript_word_for_word() {
    let server = Server::start();
    let wrong = rows().filter_map(|row| {
        let (replies, notifications) = play(&server, &row, with_prefix);
        let replies = written(&replies).replace("'ebb.", "'");
        (replies != row.replies || notifications != row.notifications)
            .then(|| format!("{}\n  gave {replies} | {}\n", row.line, notifications.join(" ")))
    });
    let wrong: String = wrong.collect();
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn the_other_types_follow_the_transcript_where_they_have_the_commands() {
    each([Kind::Set, Kind::Zset], |kind| {
        let server = Server::start();
        let hash_only = ["HSET", "HGET", "HINCRBY", "HEXISTS", "HRANDFIELD", "OBJECT"];
        for row in rows().filter(|row| !hash_only.iter().any(|name| row.commands.contains(name))) {
            let (replies, notifications) =
                play(&server, &row, |command| hash_command_as(kind, command));
            // An error may name the command or the members differently.
            let codes = |replies: &str| -> Vec<String> {
                let code = |reply: &str| match reply.starts_with("-E") || reply.starts_with("-W") {
                    true => reply.split(' ').next().unwrap().to_owned(),
                    false => reply.to_owned(),
                };
                replies.split("; ").map(code).collect()
            };
            assert_eq!(codes(&written(&replies)), codes(row.replies), "{}", row.line);
            let expected: Vec<_> =
                row.notifications.iter().map(|name| hash_notification_as(kind, name)).collect();
            assert_eq!(notifications, expected, "{}", row.line);
        }
    });
}
