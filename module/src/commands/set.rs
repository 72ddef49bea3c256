//! Commands that only sets have.

use ebbtide_core::time::UnixMillis;
use smallvec::smallvec;

use super::args::{self, bytes_of};
use super::listed;
use super::members;
use crate::compat::clock;
use crate::host::{Client, Outcome, OwnedStr, Str};
use crate::random;
use crate::types::{Edited, Editor, Replicated, Rewritten, SET};

const REMOVALS_PER_COMMAND: usize = 1024;

pub fn add(client: Client<'_>, args: &[&Str]) -> Outcome {
    let members = bytes_of(&args[1..]);
    let added = SET.write(&client, args[0], |set| {
        set.remove_due_among(members.clone());
        let added = members.filter(|member| {
            set.edit(member, |slot| {
                if slot.deadline().is_none() {
                    slot.put(&[], UnixMillis::NEVER);
                }
                slot.is_changed()
            })
        });
        Ok(Edited::verbatim(added.count(), SET.notifications.added))
    })?;
    client.reply().count(added);
    Ok(())
}

/// `EBB.SADDEX`
pub fn add_with_ttl(client: Client<'_>, args: &[&Str]) -> Outcome {
    let options = members::ADD.parse(client.ctx(), &SET, &args[1..], None, clock::now())?;
    let added = SET.write(&client, args[0], |set| {
        set.remove_due_among(options.list.names());
        Ok(members::put_listed(set, &options))
    })?;
    listed::expire_if_past(&client, &SET, args[0], options.list, options.expiry)?;
    client.reply().count(added);
    Ok(())
}

pub fn pop(client: Client<'_>, args: &[&Str]) -> Outcome {
    let count = args::optional_count(&args[1..])?;
    let popped = SET.write(&client, args[0], |set| {
        set.remove_all_due(&client)?;
        let (stored, now) = (set.stored(), set.now());
        let picks = random::with(|rng| stored.pick_distinct(count.unwrap_or(1), now, rng));
        let popped: Vec<_> = picks.iter().map(|entry| OwnedStr::new(entry.name)).collect();
        for member in &popped {
            set.edit_existing(member.bytes(), |slot| slot.remove());
        }
        // A replica would choose others.
        let removal =
            |members: &[_]| Rewritten { command: c"EBB.SREM", head: members.into(), tail: &[] };
        let replicated = Replicated::As(popped.chunks(REMOVALS_PER_COMMAND).map(removal).collect());
        Ok(Edited { result: popped, replicated, notifications: [Some(c"spop"), None] })
    })?;
    match count {
        None => client.reply().optional(popped.first().map(|member| member.bytes())),
        Some(_) => {
            let reply = client.reply();
            reply.set(popped.len());
            popped.iter().for_each(|member| reply.bytes(member.bytes()));
        }
    }
    Ok(())
}

/// `EBB.SMOVE`. The source replicates the whole command, after the due members of both keys.
pub fn move_member(client: Client<'_>, args: &[&Str]) -> Outcome {
    let (source, destination, member) = (args[0], args[1], args[2].bytes());
    let is_moved = if source.bytes() == destination.bytes() {
        SET.read_named(&client, source, [member])?.get(member).is_some()
    } else {
        let moved = SET.write_both(&client, [source, destination], |from, to| {
            to.remove_due_among([member]);
            from.remove_due_among([member]);
            let taken =
                from.edit_existing(member, |slot| slot.deadline().filter(|_| slot.remove()));
            let put = taken.flatten().map(|deadline| put_moved(to, member, deadline));
            let removed = Edited::verbatim(put.is_some(), SET.notifications.removed);
            Ok((removed, put.unwrap_or(Edited::nothing(()))))
        });
        // As in Redis, the destination's type does not matter if there is no source.
        moved.or_else(|refusal| match SET.read(&client, source)? {
            set if set.stored().has_live(set.now()) => Err(refusal),
            _ => Ok(false),
        })?
    };
    client.reply().int(is_moved.into());
    Ok(())
}

/// A member that the set has already takes the deadline of the one that is moved.
fn put_moved(set: &mut Editor<'_>, member: &[u8], deadline: UnixMillis) -> Edited<'static, ()> {
    let names = &SET.notifications;
    let old = set.edit(member, |slot| {
        let old = slot.deadline();
        if old != Some(deadline) {
            slot.put(&[], deadline);
        }
        old
    });
    let notification = match old {
        None => names.added,
        Some(_) if deadline == UnixMillis::NEVER => names.persisted,
        Some(_) => names.deadline_set,
    };
    Edited { replicated: Replicated::As(smallvec![]), ..Edited::verbatim((), notification) }
}
