//! Matching many patterns in one pass over a name.

use regex_automata::meta::Regex;
use regex_automata::{Input, MatchKind, PatternSet};
use regex_syntax::hir::{Class, ClassBytes, ClassBytesRange, Dot, Hir, Look, Repetition};

use super::{Glob, Token};

/// Up to this many patterns, trying each is quicker than starting the automaton.
const TRIED_IN_TURN: usize = 4;

/// A list of patterns. The time that a match takes does not grow with their number.
#[derive(Clone, Debug, Default)]
pub struct GlobSet {
    globs: Vec<Glob>,
    automaton: Option<Regex>,
}

impl GlobSet {
    pub const EMPTY: Self = Self { globs: Vec::new(), automaton: None };

    pub fn new(globs: impl IntoIterator<Item = Glob>) -> Self {
        let globs: Vec<Glob> = globs.into_iter().collect();
        let automaton = (globs.len() > TRIED_IN_TURN).then(|| {
            let config =
                Regex::config().match_kind(MatchKind::All).utf8_empty(false).nfa_size_limit(None);
            let expressions: Vec<Hir> = globs.iter().map(expression).collect();
            let built = Regex::builder().configure(config).build_many_from_hir(&expressions);
            built.expect("a glob uses nothing that the automaton lacks")
        });
        Self { globs, automaton }
    }

    pub fn globs(&self) -> &[Glob] {
        &self.globs
    }

    /// Whether any of the patterns matches.
    #[inline]
    pub fn matches(&self, name: &[u8]) -> bool {
        match &self.automaton {
            Some(automaton) => automaton.is_match(name),
            None => self.globs.iter().any(|glob| glob.matches(name)),
        }
    }

    /// Gives `visit` the index of each pattern that matches, in ascending order.
    #[inline]
    pub fn for_each_matching(&self, name: &[u8], visit: impl FnMut(usize)) {
        let Some(automaton) = &self.automaton else {
            return (0..self.globs.len())
                .filter(|at| self.globs[*at].matches(name))
                .for_each(visit);
        };
        let mut found = PatternSet::new(self.globs.len());
        automaton.which_overlapping_matches(&Input::new(name), &mut found);
        found.iter().map(|pattern| pattern.as_usize()).for_each(visit);
    }
}

/// A final `*` is left out, and the end left open. Otherwise the automaton would have to remember
/// which patterns had matched so far, and would need a state for each combination of them.
fn expression(glob: &Glob) -> Hir {
    let mut tokens = glob.tokens();
    let end = tokens.pop_if(|last| *last == Token::Star).map_or(Some(Look::End), |_| None);
    let parts = tokens.iter().map(|token| match token {
        Token::Byte(byte) => Hir::literal([*byte]),
        Token::Star => {
            let sub = Box::new(Hir::dot(Dot::AnyByte));
            Hir::repetition(Repetition { min: 0, max: None, greedy: false, sub })
        }
        Token::Class { .. } => {
            let ranges = token.bytes().map(|byte| ClassBytesRange::new(byte, byte));
            Hir::class(Class::Bytes(ClassBytes::new(ranges)))
        }
    });
    Hir::concat(
        [Hir::look(Look::Start)].into_iter().chain(parts).chain(end.map(Hir::look)).collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::super::tests::words;
    use super::*;

    #[test]
    fn a_set_agrees_with_its_patterns_tried_one_by_one() {
        let mut names: Vec<_> = words(&["a", "b", "\n"], 4).into_iter().map(Vec::from).collect();
        names.push(b"a\xff\0b".into());
        let globs: Vec<_> =
            words(&["a", "b", "*", "?", "[^a]", "[]"], 3).iter().map(Glob::new).collect();
        for globs in globs.chunks(3).chain(globs.chunks(7)) {
            let set = GlobSet::new(globs.to_vec());
            for name in &names {
                let expected: Vec<_> =
                    (0..globs.len()).filter(|at| globs[*at].matches(name)).collect();
                let mut found = Vec::new();
                set.for_each_matching(name, |at| found.push(at));
                assert_eq!(found, expected, "{globs:?} {name:?}");
                assert_eq!(set.matches(name), !expected.is_empty(), "{globs:?} {name:?}");
            }
        }
    }
}
