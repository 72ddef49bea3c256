//! Undoing a bug of Valkey's that subscribing to notifications sets off.
//!
//! Valkey lends a subscriber the very client that ran the command, selected on the database
//! of the notification, and does not put it back. So after `MOVE` or `COPY ... DB` the client, and
//! what is replicated for it, are in the wrong database. `MOVE` names its source database in an
//! earlier notification. `COPY` never does, so a command of ours runs it on a spare client.

use std::ops::Range;

use crate::host::command::Outcome;
use crate::host::hooks::{Filter, FilteredCommand, Listener};
use crate::host::{Ctx, Flag, Global, Str, server};

/// Seen in 9.0.3 and 9.1.0. Where the bug is absent the workaround does no harm, so this errs wide.
const AFFECTED_VERSIONS: Range<u32> = 0x08_01_00..0x09_02_00;

static COPIES: Filter = Filter::new();
static MOVED_FROM: Flag<usize> = Global::cell(0);

fn is_affected() -> bool {
    server::valkey_version().is_some_and(|version| AFFECTED_VERSIONS.contains(&version))
}

pub(super) fn install() {
    if is_affected() {
        COPIES.enable::<Copies>();
    }
}

#[inline]
pub(super) fn restore_selection(ctx: &Ctx, event: &[u8]) {
    match event {
        b"move_from" => MOVED_FROM.set(ctx.db()),
        b"move_to" if is_affected() => drop(ctx.select(MOVED_FROM.get())),
        _ => {}
    }
}

struct Copies;

impl Listener for Copies {
    #[inline]
    fn command_arrived(command: &FilteredCommand) {
        if command.has(0, &["COPY"]) && (command.has(3, &["DB"]) || command.has(4, &["DB"])) {
            command.rename("EBB.COPY");
        }
    }
}

/// `EBB.COPY`
pub fn copy(ctx: &Ctx, args: &[&Str]) -> Outcome {
    let answer = ctx.call_as_client(c"COPY", args).ok_or("ERR COPY is not available")?;
    if answer.int() == Some(1) {
        ctx.replicate(c"COPY", args, &[]);
    }
    ctx.reply_answer(&answer);
    Ok(())
}
