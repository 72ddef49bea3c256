//! The keys that a union, an intersection or a difference reads. They may be native.

use ebbtide_core::event::KeyType;
use ebbtide_core::map::DeadlineMap;
use ebbtide_core::sorted::encode_score;
use ebbtide_core::time::UnixMillis;
use smallvec::SmallVec;

use crate::host::native::ElementCursor;
use crate::host::{Access, Client, Ctx, Key, Outcome, OwnedStr, ServerCommand, Str};
use crate::types::{self, CollectionType, SET, View};

/// Asking the server about one member costs about as much as copying this many.
const COPIES_PER_LOOKUP: usize = 2;
/// Up to this many keys, comparing their names is quicker than hashing them.
const FEW_KEYS: usize = 8;

/// What the command does with what it reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Reply,
    Store,
}

/// The members of one source, as of one instant. Those of a set have no value.
#[derive(Clone, Copy)]
pub struct Members<'a> {
    pub map: &'a DeadlineMap,
    pub now: UnixMillis,
}

enum Source<'a> {
    Own(View<'a>),
    /// Its members are copied out, since the server lends them only one at a time.
    Native {
        name: &'a Str,
        len: usize,
        is_sorted: bool,
        copy: DeadlineMap,
    },
}

pub struct Sources<'a> {
    ctx: &'a Ctx,
    /// A key can be open only once, however often it is named.
    distinct: SmallVec<[Source<'a>; 2]>,
    /// For each key as it was named, its place in `distinct`.
    places: SmallVec<[usize; 4]>,
}

impl<'a> Sources<'a> {
    /// Any set may be a source, and for a command on sorted sets, any sorted set too.
    #[inline]
    pub fn open(
        kind: &'static CollectionType,
        purpose: Purpose,
        client: &Client<'a>,
        names: &[&'a Str],
    ) -> Outcome<Self> {
        let (names, places) = without_repeats(names);
        let mut sources = Self { ctx: client.ctx(), distinct: SmallVec::new(), places };
        sources.open_all(kind, &names, Access::Read)?;
        let with_due = sources.distinct.iter().filter_map(|source| match source {
            Source::Own(view) if view.has_due() => Some((view.kind, view.name)),
            _ => None,
        });
        let with_due: Vec<_> = with_due.collect();
        if !with_due.is_empty() {
            // Removing members notifies, and no key may be open then.
            sources.distinct.clear();
            for (kind, name) in with_due {
                match purpose {
                    Purpose::Reply => kind.read_whole(client, name)?,
                    Purpose::Store => kind.read_to_copy(client, name)?,
                };
            }
            sources.open_all(kind, &names, Access::Inspect)?;
        }
        Ok(sources)
    }

    #[inline]
    fn open_all(
        &mut self,
        kind: &'static CollectionType,
        names: &[&'a Str],
        access: Access,
    ) -> Outcome {
        for name in names {
            self.distinct.push(Source::open(self.ctx, kind, name, access)?);
        }
        Ok(())
    }

    /// How many members each key has, in the order in which they were named.
    pub fn lens(&self) -> impl Iterator<Item = usize> {
        self.places.iter().map(|place| self.distinct[*place].len())
    }

    /// Each key's members, in the order in which they were named.
    ///
    /// If only the members of the key at `leading` can be in the result, a much larger native key
    /// is asked about just those.
    pub fn members(&mut self, leading: Option<usize>) -> SmallVec<[Members<'_>; 4]> {
        let leading = leading.map(|index| self.places[index]);
        let others = (0..self.distinct.len()).filter(|place| Some(*place) != leading);
        for place in leading.into_iter().chain(others) {
            let Source::Native { name, len, is_sorted, .. } = self.distinct[place] else {
                continue;
            };
            let wanted = leading.map(|leading| &self.distinct[leading]);
            let wanted = wanted.filter(|wanted| wanted.len() * COPIES_PER_LOOKUP < len);
            let copy =
                wanted.and_then(|wanted| look_up(self.ctx, name, is_sorted, wanted.members()));
            let copy =
                copy.unwrap_or_else(|| copy_native(&mut self.ctx.open(name, Access::Inspect)));
            self.distinct[place] = Source::Native { name, len, is_sorted, copy };
        }
        self.places.iter().map(|place| self.distinct[*place].members()).collect()
    }
}

impl<'a> Source<'a> {
    #[inline]
    fn open(
        ctx: &'a Ctx,
        kind: &'static CollectionType,
        name: &'a Str,
        access: Access,
    ) -> Outcome<Self> {
        let key = ctx.open(name, access);
        let own = CollectionType::of(&key).or_else(|| (!key.exists()).then_some(&SET));
        let key_type = own.map_or_else(|| key.native_type(), |own| own.key_type);
        if key_type != KeyType::Set && key_type != kind.key_type {
            return Err(types::wrong_type());
        }
        let is_sorted = key_type == KeyType::Zset;
        match own {
            Some(own) => View::of(ctx, own, name, key).map(Self::Own),
            None => {
                Ok(Self::Native { name, len: key.len(), is_sorted, copy: DeadlineMap::default() })
            }
        }
    }

    #[inline]
    fn len(&self) -> usize {
        match self {
            Self::Own(view) => view.stored().count_live(view.now()),
            Self::Native { len, .. } => *len,
        }
    }

    fn members(&self) -> Members<'_> {
        match self {
            Self::Own(view) => Members { map: view.stored(), now: view.now() },
            Self::Native { copy, .. } => Members { map: copy, now: UnixMillis::ZERO },
        }
    }
}

/// The distinct names, and the place of each given name among them.
fn without_repeats<'a>(names: &[&'a Str]) -> (SmallVec<[&'a Str; 4]>, SmallVec<[usize; 4]>) {
    let mut distinct = SmallVec::<[&Str; 4]>::new();
    let mut index = (names.len() > FEW_KEYS).then(ahash::AHashMap::new);
    let places = names.iter().map(|name| {
        let (bytes, next) = (name.bytes(), distinct.len());
        let place = match &mut index {
            Some(index) => *index.entry(bytes).or_insert(next),
            None => distinct.iter().position(|other| other.bytes() == bytes).unwrap_or(next),
        };
        if place == next {
            distinct.push(name);
        }
        place
    });
    let places = places.collect();
    (distinct, places)
}

/// All the members of a native hash, set or sorted set, in the form in which Ebbtide stores them.
pub fn copy_native(key: &mut Key<'_>) -> DeadlineMap {
    let (mut copy, is_sorted) = (DeadlineMap::default(), key.native_type() == KeyType::Zset);
    let mut cursor = ElementCursor::new();
    key.visit_elements(&mut cursor, usize::MAX, &mut |name, value| {
        match value.unwrap_or_default() {
            score if is_sorted => copy.insert(name, &stored_score(score), UnixMillis::NEVER),
            value => copy.insert(name, value, UnixMillis::NEVER),
        }
        true
    });
    copy
}

fn stored_score(text: &[u8]) -> [u8; 8] {
    let score = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    encode_score(score.expect("the server writes a score as a number"))
}

/// Those of `wanted` that a native key has. `None` if the server will not run the command for it.
fn look_up(ctx: &Ctx, key: &Str, is_sorted: bool, wanted: Members<'_>) -> Option<DeadlineMap> {
    let command =
        if is_sorted { ServerCommand::SortedSetScore } else { ServerCommand::SetIsMember };
    let (mut found, mut answered) = (DeadlineMap::default(), true);
    wanted.map.for_each_live(wanted.now, |entry| {
        let Some(answer) = ctx.call(command, &[key, &OwnedStr::new(entry.name)]) else {
            return answered = false;
        };
        if let Some(score) = answer.bytes() {
            found.insert(entry.name, &stored_score(score), UnixMillis::NEVER);
        } else if answer.int() == Some(1) {
            found.insert(entry.name, &[], UnixMillis::NEVER);
        }
    });
    answered.then_some(found)
}
