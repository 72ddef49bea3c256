//! The glob matcher agrees with a plain recursive one, and its captures account for the name.

#![no_main]

use ebbtide_core::glob::Glob;

/// The plain matcher takes exponential time.
const SHORT: usize = 12;

libfuzzer_sys::fuzz_target!(|input: (&[u8], &[u8])| {
    let (pattern, name) = input;
    let glob = Glob::new(pattern);
    let captures = glob.captures(name);
    assert_eq!(glob.matches(name), captures.is_some());
    if let Some(captures) = &captures {
        assert_eq!(captures.len(), glob.wildcards());
        let spans: Vec<_> = captures.iter().map(|part| part.as_ptr_range()).collect();
        assert!(spans.windows(2).all(|pair| pair[0].end <= pair[1].start));
    }
    if pattern.len().max(name.len()) <= SHORT && !pattern.contains(&b'[') {
        assert_eq!(captures.is_some(), plainly_matches(pattern, name));
    }
});

fn plainly_matches(pattern: &[u8], name: &[u8]) -> bool {
    match (pattern, name) {
        ([], _) => name.is_empty(),
        ([b'*', rest @ ..], _) => (0..=name.len()).any(|n| plainly_matches(rest, &name[n..])),
        (_, []) => false,
        ([b'?', rest @ ..], [_, tail @ ..]) => plainly_matches(rest, tail),
        ([b'\\', wanted, rest @ ..] | [wanted, rest @ ..], [byte, tail @ ..]) => {
            wanted == byte && plainly_matches(rest, tail)
        }
    }
}
