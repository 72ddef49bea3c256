//! What the engine assumes of the allocator, and lets it do.

/// The size that jemalloc really hands out for `bytes`: four classes to each doubling.
/// Asking for exactly that turns its rounding into room to grow.
pub(crate) fn size_class(bytes: usize) -> usize {
    let step = (bytes.next_power_of_two() / 8).max(8);
    bytes.next_multiple_of(step)
}

/// Makes room for `extra` more items, growing by a size class where `Vec` would double.
pub(crate) fn reserve<T>(items: &mut Vec<T>, extra: usize) {
    let wanted = items.len() + extra;
    if wanted > items.capacity() {
        items.reserve_exact(size_class(wanted * size_of::<T>()) / size_of::<T>() - items.len());
    }
}

/// Gives memory back once less than half is in use.
pub(crate) fn trim<T>(items: &mut Vec<T>) {
    if items.len() < items.capacity() / 2 {
        items.shrink_to_fit();
    }
}

/// A defragmenter. It may move each allocation that it is shown.
pub trait Relocator {
    fn boxed<T>(&mut self, value: &mut Box<T>);
    fn vec<T>(&mut self, items: &mut Vec<T>);

    fn bytes(&mut self, bytes: &mut Box<[u8]>) {
        let mut items = std::mem::take(bytes).into_vec();
        self.vec(&mut items);
        *bytes = items.into_boxed_slice();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_classes_are_jemallocs() {
        let classes = [1, 24, 57, 65, 129, 4096, 4097].map(size_class);
        assert_eq!(classes, [8, 24, 64, 80, 160, 4096, 5120]);
    }
}
