//! A shard: up to 128 entries in one allocation that fills a size class, in the
//! [layout](super::layout) of a few columns.
//!
//! A long entry lives in a box of its own, so that shifting records stays cheap. Its record is then
//! [`BOXED`] and the length of its name.

use std::cmp::Reverse;
use std::hint::black_box;
use std::ops::Range;

use arrayvec::ArrayVec;

use super::layout::{
    BASE_AT, BASE_SHIFT, EARLIEST_AT, Extent, HEADER, LEN_AT, Layout, NARROW, ORDERED_AT, SLOTS_AT,
    WIDTH_AT,
};
use super::{Entry, Sink};
use crate::memory::{Relocator, size_class};
use crate::time::UnixMillis;

pub(super) const MAX_ENTRIES: usize = 128;
/// The most bytes of name and value that a record holds in line.
const MAX_INLINE: usize = 254;
const BOXED: u8 = 255;
const BOXED_RECORD: usize = 1 + size_of::<u32>();

#[derive(Clone, Default)]
pub(super) struct Shard {
    /// Empty when there are no entries.
    bytes: Box<[u8]>,
    boxed: Option<Box<Boxed>>,
}

/// Name and value of each long entry, by its index. Other entries have an empty place here.
#[derive(Clone, Default)]
struct Boxed(Vec<Box<[u8]>>);

impl Shard {
    pub(super) fn with_room(extent: Extent) -> Self {
        let (width, base) = extent.encoding();
        Self::allocate(extent.entries, extent.record_bytes, width, base)
    }

    /// Each entry comes with its tag.
    pub(super) fn of<'a>(entries: impl Iterator<Item = (u8, Entry<'a>)> + Clone) -> Self {
        let mut extent = Extent::NONE;
        for (_, entry) in entries.clone() {
            extent.add(inline_record_len(entry).unwrap_or(BOXED_RECORD), entry.deadline);
        }
        let mut shard = Self::with_room(extent);
        entries.for_each(|(tag, entry)| shard.push(tag, entry));
        shard
    }

    fn allocate(entries: usize, record_bytes: usize, width: usize, base: u64) -> Self {
        if entries == 0 {
            return Self::default();
        }
        let needed = entries * (3 + width) + record_bytes;
        let size = size_class(HEADER + needed);
        let spare_slots = (size - HEADER - needed) / needed.div_ceil(entries);
        let mut shard = Self { bytes: vec![0; size].into_boxed_slice(), boxed: None };
        shard.bytes[SLOTS_AT] = (entries + spare_slots).min(MAX_ENTRIES) as u8;
        shard.bytes[WIDTH_AT] = width as u8;
        shard.write(BASE_AT, ((base >> BASE_SHIFT) as u32).to_ne_bytes());
        shard.set_earliest(UnixMillis::NEVER);
        shard
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.bytes.get(LEN_AT).map_or(0, |len| usize::from(*len))
    }

    #[inline]
    pub(super) fn earliest(&self) -> UnixMillis {
        if self.bytes.is_empty() {
            return UnixMillis::NEVER;
        }
        UnixMillis(u64::from_ne_bytes(self.read(EARLIEST_AT)))
    }

    #[inline]
    pub(super) fn find(&self, name: &[u8], tag: u8) -> Option<(usize, Entry<'_>)> {
        let layout = self.layout();
        self.find_tagged(layout, tag, |index| {
            let entry =
                self.decode(index, &self.bytes[self.span(layout, index)], UnixMillis::NEVER);
            (entry.name == name)
                .then(|| (index, Entry { deadline: self.deadline_in(layout, index), ..entry }))
        })
    }

    /// Tries the entries that may have this tag. For so few bytes, comparing eight at a time is
    /// quicker than calling `memchr`. The ends follow the tags, so the last word is always there.
    #[inline(always)]
    fn find_tagged<R>(
        &self,
        layout: Layout,
        tag: u8,
        accept: impl Fn(usize) -> Option<R>,
    ) -> Option<R> {
        const ONES: u64 = u64::MAX / 255;
        let tags = self.bytes.get(HEADER..HEADER + layout.len.next_multiple_of(8))?;
        for (number, word) in tags.as_chunks().0.iter().enumerate() {
            let differences = u64::from_le_bytes(*word) ^ (ONES * u64::from(tag));
            let mut hits = differences.wrapping_sub(ONES) & !differences & (ONES << 7);
            while hits != 0 {
                let index = 8 * number + hits.trailing_zeros() as usize / 8;
                if index >= layout.len {
                    return None;
                } else if let Some(found) = accept(index) {
                    return Some(found);
                }
                hits &= hits - 1;
            }
        }
        None
    }

    /// Reads what a lookup will read after the header, so as to wait for all of it at once.
    #[inline]
    pub(super) fn touch_columns(&self) {
        if let Some(start) = self.bytes.first_chunk::<257>() {
            black_box(start[0] ^ start[64] ^ start[128] ^ start[192] ^ start[256]);
        }
    }

    /// Reads the start of the first record with this tag, or else the place for a new one.
    #[inline]
    pub(super) fn touch_record(&self, tag: u8) {
        let layout = self.layout();
        let index = self.find_tagged(layout, tag, Some).unwrap_or(layout.len);
        let places = [layout.deadline(index), layout.records() + self.start(layout, index)];
        black_box(places.map(|place| self.bytes.get(place).copied()));
    }

    #[inline(always)]
    pub(super) fn entry(&self, index: usize) -> Entry<'_> {
        let layout = self.layout();
        self.decode(index, &self.bytes[self.span(layout, index)], self.deadline_in(layout, index))
    }

    /// Gives `visit` every entry. It is several times quicker than asking for each by its index.
    #[inline]
    pub(super) fn for_each<'a>(&'a self, mut visit: impl FnMut(Entry<'a>)) {
        let layout = self.layout();
        let Some(columns) = self.bytes.get(..layout.records()).filter(|_| layout.len > 0) else {
            return;
        };
        let (ends, _) = columns[layout.end(0)..layout.end(layout.len)].as_chunks();
        let (mut deadlines, mut records) =
            (&columns[layout.deadline(0)..], &self.bytes[columns.len()..]);
        let mut start = 0;
        for (index, end) in ends.iter().enumerate() {
            let end = usize::from(u16::from_ne_bytes(*end));
            let (record, deadline);
            (record, records) = records.split_at(end - start);
            (deadline, deadlines) = deadlines.split_at(layout.width);
            visit(self.decode(index, record, layout.decode(deadline)));
            start = end;
        }
    }

    #[inline(always)]
    fn decode<'a>(&'a self, index: usize, record: &'a [u8], deadline: UnixMillis) -> Entry<'a> {
        let (name, value) = match record {
            [BOXED, name_len @ ..] => self.unbox(index, name_len),
            _ => record[1..].split_at(record[0].into()),
        };
        Entry { name, value, deadline }
    }

    fn unbox(&self, index: usize, name_len: &[u8]) -> (&[u8], &[u8]) {
        let name_len = u32::from_ne_bytes(name_len.try_into().expect("the record is a boxed one"));
        self.boxed.as_ref().expect("a boxed record has a box").0[index].split_at(name_len as usize)
    }

    #[inline]
    pub(super) fn deadline(&self, index: usize) -> UnixMillis {
        self.deadline_in(self.layout(), index)
    }

    pub(super) fn count_due(&self, now: UnixMillis) -> usize {
        self.deadlines().filter(|deadline| deadline.is_due(now)).count()
    }

    #[inline]
    fn deadlines(&self) -> impl DoubleEndedIterator<Item = UnixMillis> + ExactSizeIterator {
        let layout = self.layout();
        let column = self.bytes.get(layout.deadline(0)..layout.deadline(layout.len));
        let deadlines = column.unwrap_or_default().chunks_exact(layout.width.max(NARROW));
        deadlines.map(move |bytes| layout.decode(bytes))
    }

    /// Adds an entry whose name is not here yet.
    pub(super) fn push(&mut self, tag: u8, entry: Entry<'_>) {
        let Entry { name, value, .. } = entry;
        if let Some(len) = inline_record_len(entry) {
            let at = self.append(tag, len, entry.deadline);
            self.bytes[at] = name.len() as u8;
            let (name_place, rest) = self.bytes[at + 1..].split_at_mut(name.len());
            name_place.copy_from_slice(name);
            rest[..value.len()].copy_from_slice(value);
        } else {
            let name_len = u32::try_from(name.len()).expect("a name is shorter than 4 GB");
            let at = self.append(tag, BOXED_RECORD, entry.deadline);
            self.bytes[at] = BOXED;
            self.write(at + 1, name_len.to_ne_bytes());
            self.box_last([name, value].concat().into_boxed_slice());
        }
    }

    /// Adds what an entry needs to `extent`, for a shard that is to adopt it.
    pub(super) fn measure(&self, index: usize, extent: &mut Extent) {
        extent.add(self.span(self.layout(), index).len(), self.deadline(index));
    }

    /// Moves in an entry of a shard that is about to be dropped.
    pub(super) fn adopt(&mut self, from: &mut Self, index: usize) {
        let layout = from.layout();
        let record = &from.bytes[from.span(layout, index)];
        let deadline = from.deadline_in(layout, index);
        let at = self.append(from.bytes[layout.tag(index)], record.len(), deadline);
        self.bytes[at..at + record.len()].copy_from_slice(record);
        if let (BOXED, Some(boxed)) = (record[0], &mut from.boxed) {
            self.box_last(std::mem::take(&mut boxed.0[index]));
        }
    }

    /// Replaces a value with one of the same length.
    pub(super) fn overwrite(&mut self, index: usize, value: &[u8]) {
        let span = self.span(self.layout(), index);
        let record = match (self.bytes[span.start], &mut self.boxed) {
            (BOXED, Some(boxed)) => &mut boxed.0[index][..],
            _ => &mut self.bytes[span],
        };
        let value_at = record.len() - value.len();
        record[value_at..].copy_from_slice(value);
    }

    pub(super) fn set_deadline(&mut self, index: usize, deadline: UnixMillis) {
        if !self.layout().can_encode(deadline) {
            self.reallocate(0, 0, deadline);
        }
        let layout = self.layout();
        let (old, earliest) = (self.deadline_in(layout, index), self.earliest());
        self.encode_deadline(layout, index, deadline);
        if deadline <= earliest {
            self.set_earliest(deadline);
        } else if old == earliest {
            self.find_earliest();
        }
    }

    pub(super) fn remove(&mut self, index: usize) {
        let was_earliest = self.deadline(index) == self.earliest();
        self.cut(index);
        if was_earliest {
            self.find_earliest();
        }
        self.shrink_if_sparse();
    }

    /// From now on, and until the shard is empty, removals keep the order of its entries.
    #[inline]
    pub(super) fn keep_order(&mut self) {
        self.bytes.get_mut(ORDERED_AT).into_iter().for_each(|ordered| *ordered = 1);
    }

    /// Gives an entry another index. Those between move up or down by one.
    pub(super) fn move_entry(&mut self, from: usize, to: usize) {
        if from == to {
            return;
        }
        let (layout, first, end) = (self.layout(), from.min(to), from.max(to) + 1);
        // What comes to stand first is the entry itself, or else all that follows it.
        let middle = if from < to { from + 1 } else { from };
        let [start, split, stop] = [first, middle, end].map(|index| self.start(layout, index));
        self.bytes[layout.records()..][start..stop].rotate_left(split - start);
        for column in [Layout::tag, Layout::deadline] {
            let [first, middle, end] = [first, middle, end].map(|index| column(layout, index));
            self.bytes[first..end].rotate_left(middle - first);
        }
        let (ends, _) = self.bytes[layout.end(first)..layout.end(end)].as_chunks_mut();
        for (index, place) in (first..).zip(ends.iter_mut()) {
            let end = usize::from(u16::from_ne_bytes(*place));
            let moved = if index < middle { end + (stop - split) } else { end - (split - start) };
            *place = (moved as u16).to_ne_bytes();
        }
        ends.rotate_left(middle - first);
        self.boxed.iter_mut().for_each(|boxed| boxed.0[first..end].rotate_left(middle - first));
    }

    /// Removes due entries, earliest first, while the budget lasts.
    pub(super) fn pop_due(&mut self, now: UnixMillis, budget: &mut usize, sink: &mut impl Sink) {
        let mut due = ArrayVec::<_, MAX_ENTRIES>::new();
        // From the back, so that entries with one deadline need no sorting and shift nothing.
        for (index, deadline) in self.deadlines().enumerate().rev() {
            if deadline.is_due(now) {
                due.push((deadline, index));
            }
        }
        due.sort_unstable_by_key(|(deadline, index)| (*deadline, Reverse(*index)));
        let mut taken = 0u128;
        for (_, index) in due {
            if *budget == 0 {
                break;
            }
            let entry = self.entry(index);
            *budget = budget.saturating_sub(entry.effort());
            sink.removed(entry);
            taken |= 1 << index;
        }
        // Cutting moves only entries that lie after the cut, so the highest index goes first.
        while let Some(index) = taken.checked_ilog2() {
            taken ^= 1 << index;
            if let Some(storage) = self.cut(index as usize) {
                sink.discard(storage);
            }
        }
        self.find_earliest();
        self.shrink_if_sparse();
    }

    pub(super) fn footprint(&self) -> usize {
        let boxed = self.boxed.as_ref().map_or(0, |boxed| {
            let entries = boxed.0.iter().map(|entry| size_class(entry.len()));
            size_of::<Boxed>()
                + boxed.0.capacity() * size_of::<Box<[u8]>>()
                + entries.sum::<usize>()
        });
        self.bytes.len() + boxed
    }

    pub(super) fn relocate(&mut self, relocator: &mut impl Relocator) {
        relocator.bytes(&mut self.bytes);
        if let Some(boxed) = &mut self.boxed {
            relocator.boxed(boxed);
            relocator.vec(&mut boxed.0);
            boxed.0.iter_mut().for_each(|entry| relocator.bytes(entry));
        }
    }

    /// Adds an entry's columns, and returns where its record goes.
    #[inline]
    fn append(&mut self, tag: u8, record_len: usize, deadline: UnixMillis) -> usize {
        let mut layout = self.layout();
        let used = self.start(layout, layout.len);
        if layout.len == layout.slots
            || layout.records() + used + record_len > self.bytes.len()
            || !layout.can_encode(deadline)
        {
            self.reallocate(1, record_len, deadline);
            layout = self.layout();
        }
        let index = layout.len;
        self.bytes[LEN_AT] += 1;
        self.bytes[layout.tag(index)] = tag;
        self.write(layout.end(index), ((used + record_len) as u16).to_ne_bytes());
        self.encode_deadline(layout, index, deadline);
        self.set_earliest(self.earliest().min(deadline));
        if let Some(boxed) = &mut self.boxed {
            boxed.0.push(Box::default());
        }
        layout.records() + used
    }

    fn box_last(&mut self, storage: Box<[u8]>) {
        let len = self.len();
        let boxed = &mut self.boxed.get_or_insert_default().0;
        boxed.resize_with(len, Box::default);
        boxed[len - 1] = storage;
    }

    /// Takes an entry out and returns its box, if it had one. The caller repairs `earliest`.
    #[inline]
    fn cut(&mut self, index: usize) -> Option<Box<[u8]>> {
        let layout = self.layout();
        let last = layout.len - 1;
        let mut swapped = true;
        if index < last {
            let (hole, tail) = (self.span(layout, index), self.span(layout, last));
            // Entries of one size are the usual case, and there the last one fills the hole.
            swapped = hole.len() == tail.len() && self.bytes[ORDERED_AT] == 0;
            let from = if swapped { last } else { index + 1 };
            let records = self.span(layout, from).start..tail.end;
            self.bytes.copy_within(records, hole.start);
            for column in [Layout::tag, Layout::deadline] {
                let moved = column(layout, from)..column(layout, layout.len);
                self.bytes.copy_within(moved, column(layout, index));
            }
            if !swapped {
                let column = &mut self.bytes[layout.end(index)..layout.end(layout.len)];
                let (ends, _) = column.as_chunks_mut();
                for at in 1..ends.len() {
                    ends[at - 1] = (u16::from_ne_bytes(ends[at]) - hole.len() as u16).to_ne_bytes();
                }
            }
        }
        self.bytes[LEN_AT] -= 1;
        let boxed = &mut self.boxed.as_mut()?.0;
        Some(if swapped { boxed.swap_remove(index) } else { boxed.remove(index) })
    }

    fn shrink_if_sparse(&mut self) {
        let layout = self.layout();
        let used = layout.deadline(0) + layout.len * layout.width + self.start(layout, layout.len);
        if layout.len == 0 {
            *self = Self::default();
        } else if used < self.bytes.len() / 2 {
            self.reallocate(0, 0, UnixMillis::NEVER);
        }
    }

    /// Moves to an allocation that fits the present entries, some more, and `deadline`.
    #[cold]
    fn reallocate(&mut self, more_entries: usize, more_bytes: usize, deadline: UnixMillis) {
        let old = self.layout();
        let used = self.start(old, old.len);
        let same_encoding = old.width == NARROW && old.can_encode(deadline);
        let (width, base) = if same_encoding {
            (old.width, old.base)
        } else {
            let mut extent = Extent::NONE;
            extent.cover(deadline);
            (0..old.len).for_each(|index| extent.cover(self.deadline_in(old, index)));
            extent.encoding()
        };
        let mut moved = Self::allocate(old.len + more_entries, used + more_bytes, width, base);
        let new = moved.layout();
        if old.len > 0 {
            let mut copy = |from: usize, to: usize, len: usize| {
                moved.bytes[to..to + len].copy_from_slice(&self.bytes[from..from + len]);
            };
            copy(old.tag(0), new.tag(0), old.len);
            copy(old.end(0), new.end(0), 2 * old.len);
            copy(old.records(), new.records(), used);
            if same_encoding {
                copy(old.deadline(0), new.deadline(0), width * old.len);
            } else {
                (0..old.len).for_each(|i| moved.encode_deadline(new, i, self.deadline_in(old, i)));
            }
            moved.bytes[LEN_AT] = old.len as u8;
            moved.bytes[ORDERED_AT] = self.bytes[ORDERED_AT];
            moved.set_earliest(self.earliest());
        }
        self.bytes = moved.bytes;
    }

    fn find_earliest(&mut self) {
        let layout = self.layout();
        let column = &self.bytes[layout.deadline(0)..layout.deadline(layout.len)];
        let earliest = if layout.width == NARROW {
            let offsets = column.as_chunks().0.iter().map(|d| u32::from_ne_bytes(*d));
            layout.widen(offsets.fold(u32::MAX, u32::min))
        } else {
            let deadlines = column.as_chunks().0.iter().map(|d| u64::from_ne_bytes(*d));
            UnixMillis(deadlines.fold(u64::MAX, u64::min))
        };
        self.set_earliest(earliest);
    }

    fn set_earliest(&mut self, earliest: UnixMillis) {
        self.write(EARLIEST_AT, earliest.0.to_ne_bytes());
    }

    #[inline]
    fn layout(&self) -> Layout {
        if self.bytes.len() < HEADER {
            return Layout::default();
        }
        Layout {
            len: self.bytes[LEN_AT].into(),
            slots: self.bytes[SLOTS_AT].into(),
            width: self.bytes[WIDTH_AT].into(),
            base: u64::from(u32::from_ne_bytes(self.read(BASE_AT))) << BASE_SHIFT,
        }
    }

    /// Where a record starts, counted from the first.
    #[inline]
    fn start(&self, layout: Layout, index: usize) -> usize {
        match index {
            0 => 0,
            _ => u16::from_ne_bytes(self.read(layout.end(index - 1))).into(),
        }
    }

    #[inline]
    fn span(&self, layout: Layout, index: usize) -> Range<usize> {
        let records = layout.records();
        records + self.start(layout, index)..records + self.start(layout, index + 1)
    }

    #[inline]
    fn deadline_in(&self, layout: Layout, index: usize) -> UnixMillis {
        layout.decode(&self.bytes[layout.deadline(index)..][..layout.width])
    }

    #[inline]
    fn encode_deadline(&mut self, layout: Layout, index: usize, deadline: UnixMillis) {
        let at = layout.deadline(index);
        if layout.width == NARROW {
            let offset = u32::try_from(deadline.0 - layout.base).unwrap_or(u32::MAX);
            self.write(at, offset.to_ne_bytes());
        } else {
            self.write(at, deadline.0.to_ne_bytes());
        }
    }

    #[inline]
    fn read<const N: usize>(&self, at: usize) -> [u8; N] {
        self.bytes[at..at + N].try_into().expect("N bytes")
    }

    #[inline]
    fn write<const N: usize>(&mut self, at: usize, bytes: [u8; N]) {
        self.bytes[at..at + N].copy_from_slice(&bytes);
    }
}

/// `None` for an entry that needs a box.
#[inline]
fn inline_record_len(entry: Entry<'_>) -> Option<usize> {
    let bytes = entry.name.len() + entry.value.len();
    (bytes <= MAX_INLINE).then_some(1 + bytes)
}

const _: () = assert!(MAX_ENTRIES * (1 + MAX_INLINE) <= u16::MAX as usize);
