//! Commands with a counted list of members, `FIELDS n ...` or `MEMBERS n ...`, and options around it.

use std::ffi::CStr;

use ebbtide_core::collection::Values;
use ebbtide_core::jitter::Jitter;
use ebbtide_core::time::UnixMillis;

use super::args::{self, Expiry, Unit};
use crate::host::command::{Outcome, Refusal};
use crate::host::{Ctx, OwnedStr, Str, Word};
use crate::types::{Flavor, Members};

static PXAT: Word = Word::new("PXAT");

/// The list, from its keyword on.
#[derive(Clone, Copy)]
pub struct List<'a> {
    pub words: &'a [&'a Str],
    width: usize,
    /// Where the name is in each item.
    name_at: usize,
}

impl<'a> List<'a> {
    /// For commands that take nothing but the list.
    pub fn alone(flavor: &Flavor, words: &'a [&'a Str]) -> Outcome<Self> {
        let keyword = flavor.keyword.text();
        let noun = || keyword.to_lowercase();
        if !words[0].is(keyword) {
            return Err(format!(
                "ERR Mandatory argument {keyword} is missing or not at the right position"
            )
            .into());
        }
        match positive(words[1]) {
            None => Err(format!("ERR Number of {} must be a positive integer", noun()).into()),
            Some(count) if count != words.len() - 2 => {
                Err(format!("ERR The `num{}` parameter must match the number of arguments", noun())
                    .into())
            }
            Some(_) => Ok(Self { words, width: 1, name_at: 0 }),
        }
    }

    /// The arguments of each member.
    pub fn items(&self) -> std::slice::ChunksExact<'a, &'a Str> {
        self.words[2..].chunks_exact(self.width)
    }

    pub fn name(&self, item: &[&'a Str]) -> &'a [u8] {
        item[self.name_at].bytes()
    }

    pub fn names(self) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
        self.items().map(move |item| self.name(item))
    }
}

fn positive(arg: &Str) -> Option<usize> {
    args::parse_integer(arg.bytes())
        .and_then(|count| usize::try_from(count).ok())
        .filter(|count| *count > 0)
}

/// What a command allows beside its list and `JITTER`.
pub struct Grammar {
    /// Whether each member comes with its value.
    pub adds: bool,
    /// The keyword that stands in place of `EX` and its kin, if those are allowed.
    pub instead_of_time: Option<&'static str>,
    /// At most one of these, and the error for more.
    pub conditions: (&'static [&'static str], &'static str),
}

pub struct Options<'a> {
    pub list: List<'a>,
    pub expiry: Option<Expiry>,
    /// `KEEPTTL` or `PERSIST` was given.
    pub instead_of_time: bool,
    pub condition: Option<&'static str>,
}

impl Grammar {
    /// `expiry` is a time that the command takes by position.
    #[inline]
    pub fn parse<'a>(
        &self,
        ctx: &Ctx,
        flavor: &Flavor,
        mut rest: &'a [&'a Str],
        mut expiry: Option<Expiry>,
        now: UnixMillis,
    ) -> Outcome<Options<'a>> {
        let keyword = flavor.keyword.text();
        let (mut list, mut condition, mut jitter, mut instead_of_time) =
            (None, None, None::<Jitter>, false);
        let (conditions, conflicting_conditions) = self.conditions;
        while let [word, after @ ..] = rest {
            let (mut taken, text) = (1, word.bytes());
            let is = |keyword: &str| text.eq_ignore_ascii_case(keyword.as_bytes());
            if is(keyword) {
                let found = self.list(flavor, rest)?;
                taken = found.words.len();
                if list.replace(found).is_some() {
                    return Err(format!("ERR {keyword} keyword specified multiple times").into());
                }
            } else if let Some(instead) = self.instead_of_time
                && let unit = Unit::of(text)
                && (unit.is_some() || is(instead))
            {
                if expiry.is_some() || instead_of_time {
                    return Err(format!(
                        "ERR Only one of EX, PX, EXAT, PXAT or {instead} arguments can be specified"
                    )
                    .into());
                }
                instead_of_time = unit.is_none();
                if let Some(unit) = unit {
                    expiry = Some(Expiry::parse(
                        ctx,
                        unit,
                        after.first().ok_or("ERR missing expire time")?,
                        now,
                    )?);
                    taken = 2;
                }
            } else if let Some(found) = conditions.iter().copied().find(|condition| is(condition)) {
                // Redis lets HEXPIRE repeat its condition, but not HSETEX.
                if condition.replace(found).is_some_and(|earlier| earlier != found || self.adds) {
                    return Err(conflicting_conditions.into());
                }
            } else if is("JITTER") && jitter.is_none() {
                jitter = Some(args::jitter(after.first())?);
                taken = 2;
            } else {
                return Err(args::unknown(word));
            }
            rest = &rest[taken..];
        }
        let list = list.ok_or_else(|| Refusal::from(format!("ERR missing {keyword} argument")))?;
        Ok(Options { list, expiry: Expiry::jittered(expiry, jitter)?, instead_of_time, condition })
    }

    #[inline]
    fn list<'a>(&self, flavor: &Flavor, words: &'a [&'a Str]) -> Outcome<List<'a>> {
        let width = if self.adds { flavor.width() } else { 1 };
        let name_at = usize::from(self.adds && flavor.values == Values::Scores);
        let count = words.get(1).and_then(|count| positive(count)).ok_or_else(|| {
            match (self.instead_of_time, flavor.values) {
                (Some(_), _) => Refusal::from(format!(
                    "ERR invalid number of {}",
                    flavor.keyword.text().to_lowercase()
                )),
                (None, Values::Bytes) => {
                    "ERR Parameter `numFields` should be greater than 0".into()
                }
                (None, _) => "ERR Parameter `numMembers` should be greater than 0".into(),
            }
        })?;
        let words = words
            .get(..count.saturating_mul(width).saturating_add(2))
            .ok_or("ERR wrong number of arguments")?;
        Ok(List { words, width, name_at })
    }
}

/// The command that gives replicas the deadlines, in place of one with a relative TTL.
#[derive(Clone, Copy)]
pub enum Echo {
    /// `?ADDEX key PXAT deadline`
    Add,
    /// `?PEXPIREAT key deadline [condition]`
    Expire(Option<&'static str>),
}

/// Draws each member's deadline, has `change` apply it, and replicates the result. `change` says
/// whether it did anything, and so does this.
#[inline]
pub fn stamp<'a>(
    members: &mut Members<'_>,
    list: List<'a>,
    expiry: Expiry,
    echo: Echo,
    mut change: impl FnMut(&mut Members<'_>, &'a [&'a Str], UnixMillis) -> bool,
) -> bool {
    let mut changed = false;
    for item in list.items() {
        let deadline = expiry.draw();
        if change(members, item, deadline) {
            changed = true;
            if expiry.is_jittered() {
                // A key of its own for each, or a long list could overflow the key's reference count.
                let (key, one) = (OwnedStr::new(members.name.bytes()), OwnedStr::number(1));
                let keyword = members.flavor.keyword.get();
                replicate(members, &key, echo, deadline, &[&[&*keyword, &*one], item].concat());
            }
        }
    }
    if changed && !expiry.is_relative() {
        members.ctx.replicate_verbatim();
    } else if changed && !expiry.is_jittered() {
        replicate(members, members.name, echo, expiry.latest, list.words);
    }
    changed
}

#[inline]
fn replicate(members: &Members<'_>, key: &Str, echo: Echo, deadline: UnixMillis, list: &[&Str]) {
    let (Members { ctx, flavor, .. }, deadline) = (members, OwnedStr::number(deadline.0));
    match echo {
        Echo::Add => ctx.replicate(flavor.add_command, &[key, &PXAT.get(), &deadline], list),
        Echo::Expire(None) => ctx.replicate(flavor.expire_command, &[key, &deadline], list),
        Echo::Expire(Some(condition)) => {
            ctx.replicate(flavor.expire_command, &[key, &deadline, &OwnedStr::new(condition)], list)
        }
    }
}

/// Ends a command that has set deadlines. Those in the past are expiries at once.
#[inline]
pub fn finish_stamping(
    members: &mut Members<'_>,
    list: List<'_>,
    expiry: Expiry,
    added: Option<&CStr>,
) {
    let in_the_past = expiry.latest.is_due(members.now());
    let deadline_set = members.flavor.notices.deadline_set;
    match (added, in_the_past) {
        (Some(added), false) => members.changed(&[added, deadline_set]),
        (None, false) => members.changed(&[deadline_set]),
        (_, true) => {
            members.changed(added.as_slice());
            members.reap_cut_short(list.names());
        }
    }
}
