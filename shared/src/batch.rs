//! A short list of names, each with something that goes with it, in two allocations in all.

/// What a list may keep for its next use. One enormous name must not be paid for for ever.
const KEPT_BYTES: usize = 16 * 1024;

pub struct Batch<T> {
    names: Vec<u8>,
    /// Each with where its name starts.
    items: Vec<(usize, T)>,
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Batch<T> {
    pub const fn new() -> Self {
        Self { names: Vec::new(), items: Vec::new() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.items.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Whether its names are more than is worth holding on to.
    #[inline]
    pub fn is_bulky(&self) -> bool {
        self.names.len() > KEPT_BYTES
    }

    #[inline]
    pub fn push(&mut self, name: &[u8], item: T) {
        self.items.push((self.names.len(), item));
        self.names.extend_from_slice(name);
    }

    #[inline]
    pub fn last(&self) -> Option<(&[u8], &T)> {
        self.items.last().map(|(start, item)| (&self.names[*start..], item))
    }

    #[inline]
    pub fn pop(&mut self) {
        if let Some((start, _)) = self.items.pop() {
            self.names.truncate(start);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &T)> {
        self.items.iter().enumerate().map(|(index, (start, item))| {
            let end = self.items.get(index + 1).map_or(self.names.len(), |(next, _)| *next);
            (&self.names[*start..end], item)
        })
    }

    pub fn clear(&mut self) {
        self.names.clear();
        self.names.shrink_to(KEPT_BYTES);
        self.items.clear();
        self.items.shrink_to(KEPT_BYTES / size_of::<(usize, T)>());
    }
}
