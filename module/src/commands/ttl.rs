//! The TTL commands, for all three types of collection.

use ebbtide_core::time::UnixMillis;

use super::args::{Expiry, Unit};
use super::listed::{self, Echo, Grammar, List};
use crate::host::command::Outcome;
use crate::host::{Ctx, Str};
use crate::types::{Flavor, Members};

const NO_MEMBER: i64 = -2;
const NO_TTL: i64 = -1;
const CONDITION_NOT_MET: i64 = 0;
const DONE: i64 = 1;
const EXPIRED_NOW: i64 = 2;

const EXPIRE: Grammar = Grammar {
    adds: false,
    instead_of_time: None,
    conditions: (&["NX", "XX", "GT", "LT"], "ERR Multiple condition flags specified"),
};

pub fn expire(flavor: &'static Flavor, unit: Unit, ctx: &Ctx, args: &[&Str]) -> Outcome {
    let mut members = Members::write(ctx, flavor, args[0])?;
    let expiry = Expiry::parse(ctx, unit, args[1], members.clock)?;
    let options = EXPIRE.parse(ctx, flavor, &args[2..], Some(expiry), members.clock)?;
    let (list, expiry) = (options.list, options.expiry.unwrap_or(expiry));
    members.reap_named(list.names());

    ctx.reply_array(list.items().len());
    let changed = listed::stamp(
        &mut members,
        list,
        expiry,
        Echo::Expire(options.condition),
        |members, item, deadline| {
            let code = set_deadline(members, list.name(item), deadline, options.condition);
            ctx.reply_int(code);
            code >= DONE
        },
    );
    if changed {
        listed::finish_stamping(&mut members, list, expiry, None);
    }
    Ok(())
}

/// Returns the member's reply code. No TTL counts as an endless one.
pub fn set_deadline(
    members: &mut Members<'_>,
    name: &[u8],
    deadline: UnixMillis,
    condition: Option<&str>,
) -> i64 {
    let (now, clock) = (members.now(), members.clock);
    let code = members.edit_existing(name, |slot| {
        let old = slot.deadline().filter(|old| !old.is_due(now))?;
        let allowed = match condition {
            Some("NX") => old == UnixMillis::NEVER,
            Some("XX") => old != UnixMillis::NEVER,
            Some("GT") => deadline > old,
            Some("LT") => deadline < old,
            _ => true,
        };
        if !allowed {
            return Some(CONDITION_NOT_MET);
        }
        slot.set_deadline(deadline);
        Some(if deadline.is_due(clock) { EXPIRED_NOW } else { DONE })
    });
    code.flatten().unwrap_or(NO_MEMBER)
}

pub fn report(flavor: &'static Flavor, unit: Unit, ctx: &Ctx, args: &[&Str]) -> Outcome {
    let mut members = Members::read(ctx, flavor, args[0])?;
    let list = List::alone(flavor, &args[1..])?;
    members.reap_named(list.names());
    ctx.reply_array(list.items().len());
    for name in list.names() {
        ctx.reply_int(match members.get(name).map(|entry| entry.deadline) {
            None => NO_MEMBER,
            Some(UnixMillis::NEVER) => NO_TTL,
            Some(deadline) => {
                deadline.since(unit.origin(members.clock)).div_ceil(unit.millis()) as i64
            }
        });
    }
    Ok(())
}

pub fn persist(flavor: &'static Flavor, ctx: &Ctx, args: &[&Str]) -> Outcome {
    let mut members = Members::write(ctx, flavor, args[0])?;
    let list = List::alone(flavor, &args[1..])?;
    members.reap_named(list.names());
    ctx.reply_array(list.items().len());
    clear_deadlines(&mut members, list, |code| ctx.reply_int(code));
    Ok(())
}

/// Gives each member's reply code to `report`.
pub fn clear_deadlines(members: &mut Members<'_>, list: List<'_>, mut report: impl FnMut(i64)) {
    let mut changed = false;
    for name in list.names() {
        let code = set_deadline(members, name, UnixMillis::NEVER, Some("XX"));
        changed |= code == DONE;
        report(if code == CONDITION_NOT_MET { NO_TTL } else { code });
    }
    if changed {
        members.ctx.replicate_verbatim();
        members.changed(&[members.flavor.notices.persisted]);
    }
}
