//! The forecast as a bar chart.

use indicatif::HumanCount;
use ratatui::prelude::*;
use ratatui::widgets::{Bar, BarChart};

use super::forecast::{BUCKETS, Bucket, Forecast};
use crate::tools::text::span;

impl Widget for &Forecast {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        let rows = [Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)];
        let [caption, plot, axis] = Layout::vertical(rows).areas(area);
        if plot.is_empty() {
            return self.caption(&self.avalanches(), area.width).render(area, buffer);
        }

        // In a narrow terminal, neighbours share a bar.
        let merged = BUCKETS.div_ceil(plot.width.into());
        let sum = |buckets: &[Bucket]| buckets.iter().map(Bucket::due).sum();
        let heights: Vec<u64> = self.buckets.chunks(merged).map(sum).collect();
        let tallest = heights.iter().copied().max().unwrap_or(0);
        // A row has eight steps, and beside an avalanche an ordinary bar would not reach the first.
        let least = tallest.div_ceil(u64::from(plot.height) * 8);
        let avalanches = self.avalanches();

        let bars = heights.len() as u32;
        let edge = |bar: u32| plot.x + (bar * u32::from(plot.width) / bars) as u16;
        let gap = u16::from(u32::from(plot.width) >= 2 * bars);
        for (at, &due) in (0..).zip(&heights) {
            let is_avalanche = avalanches.iter().any(|bucket| bucket / merged == at as usize);
            let bar = Bar::new(if due == 0 { 0 } else { due.max(least) })
                .text_value("")
                .style(if is_avalanche { Color::Red } else { Color::Cyan });
            let (x, width) = (edge(at), edge(at + 1) - edge(at) - gap);
            BarChart::new([bar])
                .max(tallest)
                .bar_width(width)
                .render(Rect { x, width, ..plot }, buffer);
        }
        self.caption(&avalanches, area.width).render(caption, buffer);
        self.render_axis(axis, buffer);
    }
}

impl Forecast {
    fn caption(&self, avalanches: &[usize], width: u16) -> Line<'static> {
        let bucket = span(self.start_of(1));
        let Some(&first) = avalanches.first() else {
            return match self.buckets.iter().map(Bucket::due).max() {
                None | Some(0) => "Nothing that Ebbtide watches falls due.".dim().into(),
                Some(most) => format!("At most {} in any {bucket}", HumanCount(most)).dim().into(),
            };
        };
        // One avalanche may fill several buckets in a row.
        let run = (first..).zip(avalanches).take_while(|(next, at)| next == *at);
        let run = &self.buckets[first..first + run.count()];
        let due = HumanCount(run.iter().map(Bucket::due).sum());
        let within = span(self.start_of(run.len()));
        let when = match first {
            0 => "now".to_owned(),
            _ => format!("in {}", span(self.start_of(first))),
        };
        let mut line = Line::from(format!("Avalanche {when}: {due} within {within}").red().bold());
        let remedy = "  `ebbtide spread` can defuse it".dim();
        let are_keys = run.iter().any(|bucket| bucket.keys > bucket.members);
        if are_keys && line.width() + remedy.width() <= width.into() {
            line.push_span(remedy);
        }
        line
    }

    fn render_axis(&self, area: Rect, buffer: &mut Buffer) {
        let ticks = if area.width >= 60 { 5 } else { 2 };
        let cells = Layout::horizontal(vec![Constraint::Fill(1); ticks]).split(area);
        for (tick, cell) in cells.iter().enumerate() {
            let label = match tick {
                0 => "now".to_owned(),
                _ => format!("+{}", span(self.start_of(tick * BUCKETS / ticks))),
            };
            label.dim().render(*cell, buffer);
        }
        let end = format!("+{}", span(self.horizon()));
        end.dim().into_right_aligned_line().render(area, buffer);
    }
}
