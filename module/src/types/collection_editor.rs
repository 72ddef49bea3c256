//! Changing a hash, set or sorted set.
//!
//! A command first removes the due members that it concerns, which replicates as `EBB.REAP`. After
//! that the primary and its replicas hold the same members under those names, so the command itself
//! can replicate as it was given, unless it depends on the clock or on chance.

use std::ffi::CStr;
use std::ops::{Deref, Range};

use ebbtide_core::collection::Collection;
use ebbtide_core::map::Slot;
use ebbtide_core::time::UnixMillis;
use smallvec::SmallVec;

use super::collection_view::FEW_DUE;
use super::due_members::{self, DueMembers};
use super::write::{self, Changes};
use super::{CollectionType, View, rebuild, reschedule};
use crate::authority::Authority;
use crate::counters::Counter;
use crate::events::{self, Origin};
use crate::host::{self, Access, Class, Client, Ctx, Key, Outcome, OwnedStr, Str};
use crate::{compat, lazyfree, schedule, settings};

/// The effort of one `EBB.REAP`, which keeps its argument far below what a replica accepts.
const LARGEST_REMOVAL: usize = 65_536;

/// What a handler's edit must end with, so that it cannot leave out replicas or subscribers.
/// If no member was changed after all, only `result` is used.
pub struct Edited<'a, R> {
    pub result: R,
    pub replicated: Replicated<'a>,
    /// In the class of the collection's type.
    pub notifications: [Option<&'static CStr>; 2],
}

pub enum Replicated<'a> {
    Verbatim,
    As(SmallVec<[Rewritten<'a>; 1]>),
    /// As the commands that build the collection afresh.
    Whole,
}

/// A command on the same key. Its other arguments are `head`, and then `tail`.
pub struct Rewritten<'a> {
    pub command: &'static CStr,
    pub head: SmallVec<[OwnedStr; 4]>,
    pub tail: &'a [&'a Str],
}

impl<'a, R> Edited<'a, R> {
    #[inline]
    pub fn with_result<T>(self, result: T) -> Edited<'a, T> {
        Edited { result, replicated: self.replicated, notifications: self.notifications }
    }

    #[inline]
    pub fn verbatim(result: R, notification: &'static CStr) -> Self {
        Self { result, replicated: Replicated::Verbatim, notifications: [Some(notification), None] }
    }

    #[inline]
    pub fn rewritten(result: R, command: Rewritten<'a>, notification: &'static CStr) -> Self {
        let replicated = Replicated::As(SmallVec::from_buf([command]));
        Self { result, replicated, notifications: [Some(notification), None] }
    }

    /// For a handler that has changed no member.
    pub fn nothing(result: R) -> Self {
        Self { result, replicated: Replicated::Verbatim, notifications: [None, None] }
    }
}

impl CollectionType {
    /// Lets `edit` change the collection, and does all that must follow.
    #[inline]
    pub fn write<'a, 'r, R>(
        &'static self,
        client: &Client<'a>,
        name: &'a Str,
        edit: impl FnOnce(&mut Editor<'a>) -> Outcome<Edited<'r, R>>,
    ) -> Outcome<R> {
        write::for_client(client, || {
            Editor::new(View::open(client.ctx(), self, name, Access::Write)?).run(|editor| {
                editor.remove_if_all_are_due();
                edit(editor)
            })
        })
    }

    /// As [`Self::write`], for two different keys. `edit` says what it did to each.
    #[inline]
    pub fn write_both<'a, 'r, R>(
        &'static self,
        client: &Client<'a>,
        [first, second]: [&'a Str; 2],
        edit: impl FnOnce(&mut Editor<'a>, &mut Editor<'a>) -> Outcome<(Edited<'r, R>, Edited<'r, ()>)>,
    ) -> Outcome<R> {
        write::for_client(client, || {
            let mut first = Editor::new(View::open(client.ctx(), self, first, Access::Write)?);
            let mut second = Editor::new(View::open(client.ctx(), self, second, Access::Write)?);
            let outcome = host::guard(|| {
                first.remove_if_all_are_due();
                second.remove_if_all_are_due();
                edit(&mut first, &mut second)
            });
            let edited = outcome.as_ref().and_then(|outcome| outcome.as_ref().ok());
            first.conclude(edited.map(|(edited, _)| edited), outcome.is_none());
            second.conclude(edited.map(|(_, edited)| edited), outcome.is_none());
            let Editor { view: View { ctx, name, key, .. }, changes, .. } = second;
            drop(key);
            first.changes.publish(ctx, first.view.name, first.view.key);
            changes.publish_closed(ctx, name);
            outcome.unwrap_or_else(|| Err(host::INTERNAL_ERROR.into())).map(|(it, _)| it.result)
        })
    }

    /// Replaces whatever the key holds, and its TTL, with `collection`. An empty one deletes the key.
    pub fn store(
        &'static self,
        client: &Client<'_>,
        name: &Str,
        collection: Collection,
        replicated: Replicated<'_>,
        notification: &'static CStr,
    ) -> Outcome {
        self.replace(client, name, collection, replicated, |editor| {
            editor.changes.notify(self.class, notification);
        })
    }

    /// As [`Self::store`], for members that the key held in another form. It keeps its TTL.
    pub fn store_converted(
        &'static self,
        client: &Client<'_>,
        name: &Str,
        collection: Collection,
        key_deadline: UnixMillis,
    ) -> Outcome {
        self.replace(client, name, collection, Replicated::Whole, |editor| {
            editor.view.key.set_deadline(key_deadline);
            editor.scheduled = None;
            editor.changes.notify(Class::GENERIC, c"restore");
        })
    }

    /// `finish` runs unless the collection is empty.
    fn replace(
        &'static self,
        client: &Client<'_>,
        name: &Str,
        collection: Collection,
        replicated: Replicated<'_>,
        finish: impl FnOnce(&mut Editor<'_>),
    ) -> Outcome {
        write::for_client(client, || {
            let mut key = client.ctx().open(name, Access::Write);
            let existed = key.exists();
            if existed {
                key.unlink();
            }
            Editor::new(View::of(client.ctx(), self, name, key)?).run(|editor| {
                editor.edited = existed || !collection.members().is_empty();
                if !collection.members().is_empty() {
                    editor.view.key.set_value(&self.datatype, Box::new(collection));
                    finish(editor);
                } else if existed {
                    editor.changes.notify(Class::GENERIC, c"del");
                }
                Ok(Edited { result: (), replicated, notifications: [None, None] })
            })
        })
    }

    /// For a command that has just given these members a deadline in the past.
    pub fn expire_now<'a, 'n>(
        &'static self,
        client: &Client<'a>,
        name: &'a Str,
        members: impl IntoIterator<Item = &'n [u8]>,
    ) -> Outcome {
        self.remove_due(client, name, |editor| {
            editor
                .remove_due(Origin::Command, |due, collection| due.take_named(collection, members));
            Ok(())
        })
    }

    /// `remove` makes no edit of its own.
    pub(super) fn remove_due<'a>(
        &'static self,
        client: &Client<'a>,
        name: &'a Str,
        remove: impl FnOnce(&mut Editor<'a>) -> Outcome,
    ) -> Outcome {
        write::for_client(client, || {
            let editor = Editor::new(View::open(client.ctx(), self, name, Access::Visit)?);
            editor.run(|editor| remove(editor).map(Edited::nothing))
        })
    }

    /// The timer's visit to a key of this type. It removes a step's worth of due members, and
    /// schedules the key afresh. Says whether more are due.
    pub fn visit(&'static self, ctx: &Ctx, name: &Str, key: Key<'_>) -> bool {
        let outcome = View::of(ctx, self, name, key).and_then(|view| {
            Editor::new(view).run(|editor| {
                let makes_events = settings::is_recorded(name.bytes(), self.key_type);
                editor.remove_some_due(due_members::step_effort(self.key_type, makes_events));
                editor.scheduled = None;
                Ok(Edited::nothing(editor.has_due()))
            })
        });
        outcome.unwrap_or(false)
    }
}

pub struct Editor<'a> {
    view: View<'a>,
    changes: Changes,
    /// The handler has changed a member.
    edited: bool,
    /// The earliest deadline and the size that the schedule allows for, if the key has its hint.
    scheduled: Option<(UnixMillis, usize)>,
}

impl<'a> Deref for Editor<'a> {
    type Target = View<'a>;

    #[inline]
    fn deref(&self) -> &View<'a> {
        &self.view
    }
}

impl<'a> Editor<'a> {
    /// Changes one member, creating the key if need be.
    #[inline]
    pub fn edit<R>(&mut self, member: &[u8], change: impl FnOnce(&mut Slot<'_>) -> R) -> R {
        let View { key, kind, .. } = &mut self.view;
        let outcome = key.value_or_default(&kind.datatype).edit(kind.values, member, |slot| {
            let outcome = change(slot);
            self.edited |= slot.is_changed();
            outcome
        });
        host::panic::if_asked("edit", member);
        outcome
    }

    /// As [`Self::edit`], but `None` if there is no such member.
    #[inline]
    pub fn edit_existing<R>(
        &mut self,
        member: &[u8],
        change: impl FnOnce(&mut Slot<'_>) -> R,
    ) -> Option<R> {
        self.view.key.value(&self.kind.datatype)?;
        self.edit(member, |slot| slot.deadline().map(|_| change(slot)))
    }

    /// For a sorted set, after [`Self::remove_all_due`].
    pub fn remove_ranks(&mut self, ranks: Range<usize>) {
        if ranks.is_empty() {
            return;
        }
        self.edited = true;
        if ranks.len() == self.stored().len() && ranks.len() > FEW_DUE {
            let all = std::mem::take(self.view.key.value_or_default(&self.view.kind.datatype));
            return lazyfree::free(all, |all| lazyfree::effort_of(all.footprint(2)));
        }
        self.view.key.value_or_default(&self.view.kind.datatype).remove_ranks(ranks);
    }

    /// Comes first in a command that names its members.
    #[inline]
    pub fn remove_due_among<'n>(
        &mut self,
        members: impl IntoIterator<Item = &'n [u8], IntoIter: ExactSizeIterator + Clone>,
    ) {
        let members = members.into_iter();
        self.warm(members.clone());
        self.remove_due(Origin::Clock, |due, collection| due.take_named(collection, members));
    }

    /// Comes first in a command that depends on every member. If many are due, it has to wait.
    #[inline]
    pub fn remove_all_due(&mut self, client: &Client<'_>) -> Outcome {
        if !self.has_due() {
            return Ok(());
        }
        self.wait_if_many_are_due(client)?;
        while self.may_remove_due() {
            self.remove_some_due(LARGEST_REMOVAL);
        }
        Ok(())
    }

    pub(super) fn remove_some_due(&mut self, effort: usize) {
        self.remove_due(Origin::Clock, |due, collection| due.take_some(collection, effort));
    }

    #[inline]
    fn new(view: View<'a>) -> Self {
        let scheduled = Some((view.stored().earliest(), view.stored().len()));
        Self { view, changes: Changes::default(), edited: false, scheduled }
    }

    /// Edit, schedule, replicate, close, notify.
    #[inline]
    fn run<'r, R>(mut self, edit: impl FnOnce(&mut Self) -> Outcome<Edited<'r, R>>) -> Outcome<R> {
        let outcome = host::guard(|| edit(&mut self));
        self.conclude(
            outcome.as_ref().and_then(|outcome| outcome.as_ref().ok()),
            outcome.is_none(),
        );
        let View { ctx, name, key, .. } = self.view;
        self.changes.publish(ctx, name, key);
        outcome.unwrap_or_else(|| Err(host::INTERNAL_ERROR.into())).map(|edited| edited.result)
    }

    /// `edited` is `None` if the handler failed.
    #[inline]
    fn conclude<R>(&mut self, edited: Option<&Edited<'_, R>>, has_panicked: bool) {
        self.schedule();
        match edited {
            Some(edited) if self.edited => self.replicate(edited),
            _ if !self.edited && !has_panicked => {}
            // The handler stopped halfway, so no command describes what it has done.
            _ => self.replicate_whole(),
        }
        self.unlink_if_empty();
    }

    #[inline]
    fn schedule(&mut self) {
        let (earliest, len) = (self.stored().earliest(), self.stored().len());
        let (db, name) = (|| self.view.ctx.db(), self.view.name);
        match self.scheduled {
            _ if len == 0 => {}
            Some((known, known_len)) if earliest != UnixMillis::NEVER || known == earliest => {
                if earliest < known {
                    schedule::bring_forward(db(), name.bytes(), self.kind.key_type, earliest);
                }
                if len > known_len {
                    compat::hear_keys();
                    schedule::note_size(db(), name.bytes(), known_len, len);
                    let with_ttls = if earliest == UnixMillis::NEVER { 0 } else { len - known_len };
                    Counter::DeadlinesSet.add(with_ttls as u64);
                }
            }
            _ => reschedule(db(), name.bytes(), &mut self.view.key),
        }
    }

    #[inline]
    fn replicate<R>(&mut self, edited: &Edited<'_, R>) {
        match &edited.replicated {
            Replicated::Verbatim => self.ctx.replicate_verbatim(),
            Replicated::Whole => self.replicate_whole(),
            Replicated::As(commands) => {
                for Rewritten { command, head, tail } in commands {
                    // Thousands of commands could overflow the reference count of one name.
                    let own_name = (commands.len() > 1).then(|| OwnedStr::new(self.name.bytes()));
                    let name = own_name.as_deref().unwrap_or(self.name);
                    let args: SmallVec<[&Str; 5]> =
                        [name].into_iter().chain(head.iter().map(|arg| &**arg)).collect();
                    self.ctx.replicate(command, &args, tail);
                }
            }
        }
        self.changes.note_modified();
        for notification in edited.notifications.into_iter().flatten() {
            self.changes.notify(self.view.kind.class, notification);
        }
    }

    #[cold]
    fn replicate_whole(&mut self) {
        let View { ctx, name, kind, .. } = self.view;
        ctx.replicate(c"UNLINK", &[name], &[]);
        rebuild::add_commands(kind, name, self.collection(), |args| {
            let (name, rest) = OwnedStr::borrow_all(args).split_at(1);
            ctx.replicate(kind.add_command, name, rest);
        });
        self.changes.note_modified();
        if let Some(deadline) =
            self.key.deadline().finite().filter(|_| ctx.knows_command(c"PEXPIREAT"))
        {
            ctx.replicate(c"PEXPIREAT", &[name, &OwnedStr::number(deadline.0)], &[]);
        }
    }

    /// A write that the server has let through must never build on a due member.
    #[inline]
    fn may_remove_due(&self) -> bool {
        self.has_due() && self.authority() != Authority::Obeys
    }

    #[inline]
    fn remove_due(
        &mut self,
        origin: Origin,
        take: impl FnOnce(&mut DueMembers<'_>, &mut Collection),
    ) {
        if !self.may_remove_due() {
            return;
        }
        let View { ctx, name, kind, clock, .. } = self.view;
        let subject = events::subject_if_recorded(ctx.db(), name.bytes(), kind.key_type);
        let subject = subject.filter(|_| self.authority().is_primary());
        let mut due = DueMembers::new(kind.key_type, subject, clock, origin);
        take(&mut due, self.view.key.value_or_default(&kind.datatype));
        if due.replicate(ctx, name) {
            let (expired, removed) = (kind.notifications.expired, kind.notifications.removed);
            self.changes
                .notify(kind.class, if origin == Origin::Clock { expired } else { removed });
            self.unlink_if_empty();
        }
    }

    /// Had they been removed on time, the key would have gone with the last of its members. So what
    /// is written next must not inherit its TTL.
    #[inline]
    fn remove_if_all_are_due(&mut self) {
        let has_ttl = self.may_remove_due() && self.key.deadline() != UnixMillis::NEVER;
        if !has_ttl || self.stored().has_live(self.clock) {
            return;
        }
        if due_members::exceed(self.collection(), self.clock, FEW_DUE) {
            // The removal hook takes it from here, as it does for a client's `UNLINK`.
            self.ctx.replicate(c"UNLINK", &[self.name], &[]);
            self.changes.notify(self.view.kind.class, self.view.kind.notifications.expired);
            self.unlink();
        } else {
            self.remove_some_due(usize::MAX);
        }
    }

    #[inline]
    fn unlink_if_empty(&mut self) {
        if self.stored().is_empty() && self.key.value(&self.kind.datatype).is_some() {
            self.unlink();
        }
    }

    fn unlink(&mut self) {
        self.view.key.unlink();
        self.changes.notify(Class::GENERIC, c"del");
        self.scheduled = Some((UnixMillis::NEVER, 0));
    }
}
