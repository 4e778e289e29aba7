//! Bar charts. The SVG stretches to its card and the labels are HTML, so they stay legible at any width.

use jiff::Timestamp;
use maud::{Markup, html};

use super::Tone;

const HEIGHT: f64 = 100.0;
/// So that one event among thousands still shows.
const LEAST_HEIGHT: f64 = 2.5;

pub struct Chart<'a> {
    pub title: &'a str,
    /// The figure for the whole span, and what it is.
    pub figure: String,
    pub remark: String,
    pub tone: Tone,
    /// Each bar's start and value, oldest first.
    pub bars: Vec<(Timestamp, f64)>,
    pub unit: fn(f64) -> String,
}

impl Chart<'_> {
    pub fn render(&self) -> Markup {
        let top = self.bars.iter().map(|(_, value)| *value).fold(0.0, f64::max);
        let clock = |at: Timestamp| at.strftime("%H:%M").to_string();
        let tick = |at: usize| self.bars.get(at).map(|(start, _)| clock(*start));
        html! {
            figure class={ "card chart " (self.tone.class()) } {
                figcaption { h3 { (self.title) } p { strong { (self.figure) } " " span.quiet { (self.remark) } } }
                div.peak aria-hidden="true" { @if top > 0.0 { ((self.unit)(top)) } }
                svg viewBox={ "0 0 " (self.bars.len() * 10) " " (HEIGHT) } preserveAspectRatio="none" role="img"
                    aria-label={ (self.title) " over time; the highest bar is " ((self.unit)(top)) } {
                    @for (at, (start, value)) in self.bars.iter().enumerate().filter(|(_, (_, value))| *value > 0.0) {
                        @let height = (value / top * HEIGHT).max(LEAST_HEIGHT);
                        g {
                            title { (clock(*start)) " · " ((self.unit)(*value)) }
                            rect.column x=(at * 10) width="10" height=(HEIGHT) {}
                            rect x=(at * 10 + 1) y=(format!("{:.1}", HEIGHT - height)) width="8"
                                height=(format!("{height:.1}")) {}
                        }
                    }
                }
                div.ticks aria-hidden="true" {
                    @for label in [tick(0), tick(self.bars.len() / 2), Some("now".to_owned())].into_iter().flatten() {
                        span { (label) }
                    }
                }
            }
        }
    }
}
