//! Keys, numbers and spans of time, as a terminal or a script should get them.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use indicatif::HumanCount;
use serde::Serialize;

use crate::event::Event;

/// Enough to recognise a value. `--json` has all of it.
const EXCERPT_BYTES: usize = 120;

/// Bytes as one line of text, with whatever a terminal would act on, or could not show, escaped.
pub fn printable(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for piece in chunk.valid().split_inclusive(['"', '\'']) {
            // Quotes are harmless, and JSON values are full of them.
            let unquoted = piece.trim_end_matches(['"', '\'']);
            text.extend(unquoted.escape_debug());
            text.push_str(&piece[unquoted.len()..]);
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// A sentence that may quote a server or a program. Unlike a key, it need not be told from another.
pub fn message(text: impl AsRef<str>) -> String {
    printable(text.as_ref()).replace(r"\\", r"\")
}

/// Like [`printable`], cut after `limit` bytes.
fn excerpt(bytes: &[u8], limit: usize) -> String {
    if bytes.len() <= limit {
        return printable(bytes);
    }
    let splits_a_character = |end: &usize| bytes[*end] & 0xC0 == 0x80;
    let end = (0..=limit).rfind(|end| !splits_a_character(end));
    let start = printable(&bytes[..end.unwrap_or(limit)]);
    format!("{start}… ({})", counted(bytes.len() as u64, "byte"))
}

/// `expired string order:42 = {"sku":7}`, or `expired set room:7 / bob` for a member.
pub fn event(event: &Event) -> String {
    let key_type = event.key_type.map_or("key", <&str>::from);
    let mut line = format!("{} {key_type} {}", event.reason, printable(&event.key));
    if let Some(member) = &event.member {
        line += &format!(" / {}", excerpt(member, EXCERPT_BYTES));
    }
    match (&event.value, event.omitted) {
        (Some(value), _) => format!("{line} = {}", excerpt(value, EXCERPT_BYTES)),
        (None, Some(why)) => format!("{line} (value omitted: {why})"),
        (None, None) => line,
    }
}

/// Writes one line of JSON.
pub fn write_json(out: &mut impl Write, document: &impl Serialize) -> io::Result<()> {
    let mut line = String::new();
    for character in serde_json::to_string(document)?.chars() {
        // JSON allows the controls from DEL up, and some terminals obey them.
        if character.is_control() {
            write!(line, "\\u{:04x}", u32::from(character)).map_err(io::Error::other)?;
        } else {
            line.push(character);
        }
    }
    writeln!(out, "{line}")
}

/// `1 key`, `1,200 keys`.
pub fn counted(count: u64, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", HumanCount(count))
}

/// A span in its two largest units: `1.2ms`, `45s`, `3m 20s`.
pub fn span(span: Duration) -> String {
    match span.as_micros() {
        ..100_000 => format!("{:.1}ms", span.as_secs_f64() * 1e3),
        100_000..1_000_000 => format!("{}ms", span.as_millis()),
        _ => {
            let whole = humantime::format_duration(Duration::from_secs(span.as_secs())).to_string();
            whole.split(' ').take(2).collect::<Vec<_>>().join(" ")
        }
    }
}

/// An argument such as `500ms` or `10m`, from 100 ms to a week.
pub fn parse_span(text: &str) -> Result<Duration, &'static str> {
    let sensible = Duration::from_millis(100)..=Duration::from_secs(7 * 86_400);
    // In lower case, because humantime reads "5M" as five months.
    let span = humantime::parse_duration(text.to_lowercase().trim()).ok();
    span.filter(|span| sensible.contains(span))
        .ok_or("expected a duration with its unit, from 100ms to 7d")
}

/// Unix milliseconds in RFC 3339.
pub fn timestamp(unix_ms: u64) -> String {
    // The last millisecond of the year 9999, where the format ends.
    let time = UNIX_EPOCH + Duration::from_millis(unix_ms.min(253_402_300_799_999));
    humantime::format_rfc3339_millis(time).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_terminal_obeys_is_printed() {
        let hostile = "\x1b[2J\r\n\u{9b}\u{202e}\\";
        assert_eq!(printable(hostile), r"\u{1b}[2J\r\n\u{9b}\u{202e}\\");
        assert_eq!(printable(b"a\xff\0"), r"a\xff\0");
        assert_eq!(printable(r#"{"é":"it's 潮"}"#), r#"{"é":"it's 潮"}"#);

        let mut json = Vec::new();
        write_json(&mut json, &"\x1b\x7f\u{9b}").unwrap();
        assert_eq!(json, b"\"\\u001b\\u007f\\u009b\"\n");
    }

    #[test]
    fn an_excerpt_ends_between_characters() {
        assert_eq!(excerpt("aé潮".as_bytes(), 4), "aé… (6 bytes)");
        assert_eq!(excerpt(b"abcd", 4), "abcd");
    }

    #[test]
    fn spans_keep_two_units() {
        let shown = [1_240, 250_000, 45_900_000, 3_723_000_000].map(Duration::from_micros);
        assert_eq!(shown.map(span), ["1.2ms", "250ms", "45s", "1h 2m"]);
    }
}
