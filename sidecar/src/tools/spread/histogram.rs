//! When keys fall due, before and after their TTLs are shortened.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;
use std::time::Duration;

use ebbtide_core::jitter::Jitter;
use indicatif::HumanCount;
use serde::Serialize;

use crate::tools::text::span;

/// With two rows for what lies outside them and the summary, they fit a terminal of 24 lines.
const ROWS: u64 = 14;
/// Two bars, their counts and a label fit 80 columns.
const BAR_WIDTH: u64 = 20;

/// Keys due in each second from the start of the run.
#[derive(Default)]
pub struct Deadlines(BTreeMap<u64, u64>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Peak {
    pub in_seconds: u64,
    pub keys: u64,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Row {
    from_seconds: u64,
    /// The last row has no end.
    to_seconds: Option<u64>,
    before: u64,
    after: u64,
}

impl Deadlines {
    pub fn add(&mut self, due_in: Duration) {
        *self.0.entry(due_in.as_secs()).or_default() += 1;
    }

    /// The busiest second.
    pub fn peak(&self) -> Peak {
        let busiest = self.0.iter().max_by_key(|(_, keys)| **keys);
        busiest.map_or_else(Peak::default, |(&in_seconds, &keys)| Peak { in_seconds, keys })
    }

    fn within(&self, seconds: Range<u64>) -> u64 {
        self.0.range(seconds).map(|(_, keys)| keys).sum()
    }
}

/// Rows around the worst second. On an axis that spanned every TTL, one far deadline would put
/// the avalanche and its remedy in the same row.
pub fn rows(before: &Deadlines, after: &Deadlines, jitter: Jitter) -> Vec<Row> {
    let peak = before.peak().in_seconds;
    let reach = peak * u64::from(jitter.percent()) / 100;
    let step = reach.div_ceil(ROWS - 4).max(1);
    let first = (peak + 1).saturating_sub(step * (ROWS - 2));

    let mut edges: Vec<_> = (0..=ROWS).map(|row| first + row * step).collect();
    edges.insert(0, 0);
    edges.push(u64::MAX);
    let mut rows: Vec<_> = edges
        .windows(2)
        .map(|edge| Row {
            from_seconds: edge[0],
            to_seconds: Some(edge[1]).filter(|end| *end != u64::MAX),
            before: before.within(edge[0]..edge[1]),
            after: after.within(edge[0]..edge[1]),
        })
        .skip_while(Row::is_empty)
        .collect();
    while rows.pop_if(|row| row.is_empty()).is_some() {}
    rows
}

impl Row {
    fn is_empty(&self) -> bool {
        self.before + self.after == 0
    }
}

pub fn draw(out: &mut impl Write, rows: &[Row]) -> io::Result<()> {
    let tallest = rows.iter().map(|row| row.before.max(row.after)).max();
    let bar = |keys: u64| {
        let bar = "█".repeat((keys * BAR_WIDTH).div_ceil(tallest.unwrap_or(1)) as usize);
        let (count, width) = (HumanCount(keys).to_string(), BAR_WIDTH as usize);
        format!("{count:>10} {bar:width$}")
    };
    writeln!(out, "{:>14} {:>10} {:>31}", "due after", "before", "after")?;
    for row in rows {
        let from = match row.from_seconds {
            0 => "now".to_owned(),
            seconds => span(Duration::from_secs(seconds)),
        };
        let line = format!("{from:>14} {} {}", bar(row.before), bar(row.after));
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_count_every_key_and_a_far_deadline_does_not_squash_them() {
        let (mut before, mut after) = (Deadlines::default(), Deadlines::default());
        for key in 0..360 {
            before.add(Duration::from_secs(3600));
            after.add(Duration::from_secs(3600 - key));
        }
        for outlier in [1, 30 * 86_400].map(Duration::from_secs) {
            before.add(outlier);
            after.add(outlier);
        }
        let rows = rows(&before, &after, Jitter::from_percent(10).unwrap());
        assert_eq!(rows.iter().map(|row| row.before).sum::<u64>(), 362);
        assert_eq!(rows.iter().map(|row| row.after).sum::<u64>(), 362);
        assert_eq!(rows.iter().map(|row| row.before).max(), Some(360));
        assert_eq!(rows.iter().map(|row| row.after).max(), Some(36));
    }
}
