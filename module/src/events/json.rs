//! A whole collection as JSON, within a size limit.

use std::borrow::Cow;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use ebbtide_core::event::{Encoding, KeyType};
use serde::Serializer;
use serde_json::{Number, Value};

/// The quotes and the comma around each element.
const PUNCTUATION: usize = 3;

/// Gathers elements first, since one that is not UTF-8 changes how all of them are written.
pub struct Elements {
    key_type: KeyType,
    limit: usize,
    too_large: bool,
    bytes: Vec<u8>,
    /// Of each name and its value.
    spans: Vec<[Range<usize>; 2]>,
}

impl Elements {
    pub fn new(key_type: KeyType, limit: usize) -> Self {
        Self { key_type, limit, too_large: false, bytes: Vec::new(), spans: Vec::new() }
    }

    /// False if that many cannot fit, which spares reading any of them.
    pub fn expect(&mut self, count: usize) -> bool {
        self.too_large |= count.saturating_mul(PUNCTUATION) > self.limit;
        !self.too_large
    }

    /// False once there is no point in adding more.
    pub fn add(&mut self, name: &[u8], value: Option<&[u8]>) -> bool {
        let value = value.unwrap_or_default();
        let least = self.bytes.len() + name.len() + value.len() + PUNCTUATION * self.spans.len();
        self.too_large |= least > self.limit;
        if !self.too_large {
            self.spans.push([name, value].map(|part| {
                self.bytes.extend_from_slice(part);
                self.bytes.len() - part.len()..self.bytes.len()
            }));
        }
        !self.too_large
    }

    /// `None` if it is over the limit.
    pub fn into_json(self) -> Option<(Encoding, Vec<u8>)> {
        if self.too_large {
            return None;
        }
        let pairs = || self.spans.iter().map(|spans| spans.clone().map(|span| &self.bytes[span]));
        let is_text = pairs().flatten().all(|part| str::from_utf8(part).is_ok());
        let text = |part| match is_text {
            true => String::from_utf8_lossy(part),
            false => Cow::Owned(BASE64_STANDARD.encode(part)),
        };
        let mut json = serde_json::Serializer::new(Vec::new());
        match self.key_type {
            KeyType::Hash => {
                json.collect_map(pairs().map(|[name, value]| (text(name), text(value))))
            }
            KeyType::Zset => {
                json.collect_map(pairs().map(|[name, value]| (text(name), score(value))))
            }
            _ => json.collect_seq(pairs().map(|[name, _]| text(name))),
        }
        .expect("strings and numbers encode into memory");
        let encoding = if is_text { Encoding::Json } else { Encoding::JsonBase64 };
        Some((encoding, json.into_inner())).filter(|(_, json)| json.len() <= self.limit)
    }
}

/// JSON has no infinity, so that stays a string.
fn score(text: &[u8]) -> Value {
    let text = String::from_utf8_lossy(text);
    let whole = text.parse::<i64>().ok().map(Number::from);
    let number = whole.or_else(|| Number::from_f64(text.parse().ok()?));
    number.map_or_else(|| text.into(), Value::Number)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(
        key_type: KeyType,
        limit: usize,
        pairs: &[(&[u8], &[u8])],
    ) -> Option<(Encoding, String)> {
        let mut elements = Elements::new(key_type, limit);
        for (name, value) in pairs {
            elements.add(name, Some(value));
        }
        elements.into_json().map(|(encoding, json)| (encoding, String::from_utf8(json).unwrap()))
    }

    #[test]
    fn each_type_has_its_shape() {
        let pairs: &[(&[u8], &[u8])] = &[(b"a\"", b"15"), (b"b", b"0.5"), (b"c", b"-inf")];
        let text = |key_type| json(key_type, 100, pairs).unwrap().1;
        assert_eq!(text(KeyType::Hash), r#"{"a\"":"15","b":"0.5","c":"-inf"}"#);
        assert_eq!(text(KeyType::Zset), r#"{"a\"":15,"b":0.5,"c":"-inf"}"#);
        assert_eq!(text(KeyType::Set), r#"["a\"","b","c"]"#);
    }

    #[test]
    fn one_binary_element_makes_all_base64() {
        let expected = (Encoding::JsonBase64, r#"{"YQ==":"/w=="}"#.into());
        assert_eq!(json(KeyType::Hash, 100, &[(b"a", b"\xff")]), Some(expected));
    }

    #[test]
    fn the_limit_applies_to_the_json() {
        assert!(json(KeyType::List, 5, &[(b"a", b"")]).is_some());
        assert!(json(KeyType::List, 4, &[(b"a", b"")]).is_none());
    }
}
