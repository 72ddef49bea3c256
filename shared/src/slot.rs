//! Cluster slots, and the hash tags that put one of Ebbtide's own keys in a chosen slot.

use std::sync::LazyLock;

pub const SLOTS: u16 = 16384;

/// The slot that Redis Cluster gives `key`.
pub fn of(key: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(hash_tag(key).unwrap_or(key)) % SLOTS
}

fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let inside = &key[key.iter().position(|b| *b == b'{')? + 1..];
    let tag = &inside[..inside.iter().position(|b| *b == b'}')?];
    (!tag.is_empty()).then_some(tag)
}

/// `prefix:{tag}`, where the tag is the smallest number that hashes to `slot`.
/// Stored keys carry these names, so the choice of tag must never change.
pub fn key_in(prefix: &str, slot: u16) -> String {
    static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        // Every slot has a tag below this bound, as the test shows.
        let mut tags = vec![0; SLOTS.into()];
        for tag in (0..110_000u32).rev() {
            tags[usize::from(of(tag.to_string().as_bytes()))] = tag;
        }
        tags
    });
    format!("{prefix}:{{{}}}", TAGS[usize::from(slot)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_follow_the_cluster_specification() {
        assert_eq!(of(b"123456789"), 0x31C3);
        assert_eq!(of(b"a{123456789}{b}"), 0x31C3);
        assert_ne!(of(b"{}123456789"), of(b""));
    }

    #[test]
    fn every_slot_has_a_key() {
        assert!((0..SLOTS).all(|slot| of(key_in("ebb:events", slot).as_bytes()) == slot));
        assert_eq!(key_in("ebb:events", 0), "ebb:events:{3560}");
    }
}
