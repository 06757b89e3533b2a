//! The totals as an SVG: a small bar chart for each measure.

use std::fmt;

use crate::{
    contender::Contender,
    report::{MEASURES, Measure, Results},
};

const COLUMNS: usize = 3;
const MARGIN: usize = 20;
const HEADER: usize = 72;
const NAMES: usize = 176;
const PANEL: usize = 226;
const LONGEST_BAR: f64 = 168.0;
const LINE: usize = 21;

/// The chart has a background of its own, so it is legible even where the page's theme is not
/// the system's.
const STYLE: &str = "
text { font: 13px system-ui, 'Segoe UI', Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-size: 17px } .title, .measure, text.ours { font-weight: 600 }
.note { fill: #59636e } .card { fill: #fff; stroke: #d1d9e0 } .axis { stroke: #9aa4af }
rect.peer { fill: #9aa4af } .ours { fill: #0969da }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 } .card { fill: #0d1117; stroke: #3d444d }
  .axis { stroke: #656c76 } rect.peer { fill: #656c76 } .ours { fill: #58a6ff }
}";

pub(crate) struct Chart<'a>(pub(crate) &'a [Results]);

impl fmt::Display for Chart<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(first) = self.0.first() else { return Ok(()) };
        let band = (self.0.len() + 2) * LINE;
        let width = MARGIN + NAMES + COLUMNS * PANEL;
        let foot = HEADER + MEASURES.len().div_ceil(COLUMNS) * band;
        let height = foot + MARGIN + 4;
        let title = format!(
            "{} requests through {} scripted scenarios",
            first.total().requests,
            first.scores.len()
        );
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img">
<title>{title}</title>
<style>{STYLE}
</style>
<rect class="card" x="0.5" y="0.5" width="{}" height="{}" rx="8"/>
<text class="title" x="{MARGIN}" y="32">{title}</text>
<text class="note" x="{MARGIN}" y="52">Shorter is better. Each stack gets 2 s an attempt, 10 s in all and 4 calls.</text>
<text class="note" x="{MARGIN}" y="{}">“+ check” adds custom code that reads each answer to its end before passing it on, so streams no longer stream.</text>"#,
            width - 1,
            height - 1,
            foot + 6,
        )?;
        for (row, measures) in MEASURES.chunks(COLUMNS).enumerate() {
            let top = HEADER + row * band + LINE;
            for (results, y) in self.lines(top) {
                let (x, name) = (MARGIN + NAMES - 10, results.contender.name());
                let class = class(results);
                writeln!(
                    f,
                    r#"<text class="{class}" x="{x}" y="{y}" text-anchor="end">{name}</text>"#
                )?;
            }
            for (column, measure) in measures.iter().enumerate() {
                self.panel(f, measure, MARGIN + NAMES + column * PANEL, top)?;
            }
        }
        writeln!(f, "</svg>")
    }
}

impl Chart<'_> {
    /// Each contender, and the baseline of its text.
    fn lines(&self, top: usize) -> impl Iterator<Item = (&Results, usize)> {
        self.0.iter().zip((top + LINE..).step_by(LINE))
    }

    fn panel(
        &self,
        f: &mut fmt::Formatter<'_>,
        measure: &Measure,
        x: usize,
        top: usize,
    ) -> fmt::Result {
        let value = |results: &Results| (measure.of)(&results.total());
        let most = self.0.iter().map(value).fold(1.0, f64::max);
        writeln!(f, r#"<text class="measure" x="{x}" y="{top}">{}</text>"#, measure.title)?;
        writeln!(f, r#"<path class="axis" d="M{x} {}v{}"/>"#, top + 6, self.0.len() * LINE)?;
        for (results, y) in self.lines(top) {
            let (class, value) = (class(results), value(results));
            let length = value / most * LONGEST_BAR;
            writeln!(
                f,
                r#"<rect class="{class}" x="{x}" y="{}" width="{length:.1}" height="14"/><text class="{class}" x="{:.1}" y="{y}">{value:.0}</text>"#,
                y - 12,
                x as f64 + length + 5.0,
            )?;
        }
        Ok(())
    }
}

fn class(results: &Results) -> &'static str {
    match results.contender {
        Contender::Backstop | Contender::BackstopHedged => "ours",
        _ => "peer",
    }
}
