//! Turning a tracing event into one line. Whatever a field holds, it can't end the line or reach the terminal.

use std::fmt::{self, Write};

use anstyle::{AnsiColor, Style};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

use crate::output::Escaped;

/// Room for any cause with its remedy.
const MAX_FIELD_BYTES: usize = 2048;
const DIM: Style = Style::new().dimmed();

/// How lines look.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// `TIME LEVEL message key=value …`
    #[default]
    Text,
    /// An object per line.
    Json,
    /// Columns and colours, for `dev`.
    Readable,
}

/// Buffers that are used again for each line.
#[derive(Default)]
pub(super) struct Line {
    format: Format,
    text: String,
    /// Fields that the readable format moves to the end.
    details: String,
    value: String,
}

impl Line {
    pub fn render(&mut self, format: Format, event: &Event<'_>, now: Timestamp) -> &str {
        let level = *event.metadata().level();
        self.format = format;
        self.text.clear();
        self.details.clear();
        // Writing to a string can't fail.
        let _ = match format {
            Format::Text => write!(self.text, "{now:.3} {level:5}"),
            Format::Json => write!(self.text, r#"{{"time":"{now:.3}","level":"{level}""#),
            Format::Readable => {
                let time = now.to_zoned_datetime(TimeZone::system());
                write!(self.text, "{DIM}{}{DIM:#} {}", time.strftime("%T"), color(level).on_default())
            }
        };
        event.record(self);
        let _ = match format {
            Format::Text => writeln!(self.text),
            Format::Json => writeln!(self.text, "}}"),
            Format::Readable => writeln!(self.text, "{}{DIM:#}", self.details),
        };
        &self.text
    }

    fn add(&mut self, field: &Field, value: impl fmt::Display, is_text: bool) {
        self.value.clear();
        let _ = write!(self.value, "{value}");
        self.value.truncate(self.value.floor_char_boundary(MAX_FIELD_BYTES));
        let (name, value, escaped) = (field.name(), self.value.as_str(), Escaped(&self.value));
        let plain = !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte));
        let _ = match (self.format, name) {
            (Format::Json, _) if !is_text => write!(self.text, r#","{name}":{value}"#),
            (Format::Json, _) if plain => write!(self.text, r#","{name}":"{value}""#),
            (Format::Json, _) => write!(self.text, r#","{name}":{}"#, serde_json::Value::from(value)),
            (Format::Text, "message") => write!(self.text, " {escaped}"),
            (Format::Text, _) if plain => write!(self.text, " {name}={value}"),
            (Format::Text, _) => write!(self.text, " {name}={value:?}"),
            (Format::Readable, "message") => write!(self.text, "{:18}{DIM:#}", escaped.to_string()),
            (Format::Readable, "kind") => write!(self.text, " {:32}", escaped.to_string()),
            (Format::Readable, "source" | "api_version") => Ok(()),
            (Format::Readable, "id") => write!(self.details, " {DIM}{escaped}{DIM:#}"),
            (Format::Readable, _) => write!(self.details, " {DIM}{name}={DIM:#}{escaped}"),
        };
    }
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.add(field, format_args!("{value:?}"), true);
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field, value, true);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, value, false);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, value, false);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.add(field, value, !value.is_finite());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field, value, false);
    }
}

fn color(level: Level) -> AnsiColor {
    match level {
        Level::ERROR => AnsiColor::Red,
        Level::WARN => AnsiColor::Yellow,
        Level::INFO => AnsiColor::Green,
        _ => AnsiColor::Cyan,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use serde_json::{Value, json};
    use tracing::Subscriber;
    use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

    use super::*;

    const HOSTILE: &str = "Zoë \"x\"\n\u{1b}[2J\u{202e}";

    struct Capture(Format, mpsc::Sender<String>);

    impl<S: Subscriber> Layer<S> for Capture {
        fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
            self.1.send(Line::default().render(self.0, event, Timestamp::UNIX_EPOCH).to_owned()).unwrap();
        }
    }

    fn line(format: Format, error: &str) -> String {
        let (sender, lines) = mpsc::channel();
        tracing::subscriber::with_default(tracing_subscriber::registry().with(Capture(format, sender)), || {
            tracing::warn!(id = "evt_1", kind = "invoice.paid", status = 500, %error, "attempt\nfailed");
        });
        lines.recv().unwrap()
    }

    #[test]
    fn a_text_line_quotes_and_escapes_what_is_not_plain() {
        let expected = r#"1970-01-01T00:00:00.000Z WARN  attempt\nfailed id=evt_1 kind=invoice.paid status=500 error="Zoë \"x\"\n\u{1b}[2J\u{202e}""#;
        assert_eq!(line(Format::Text, HOSTILE), format!("{expected}\n"));
    }

    #[test]
    fn a_json_line_keeps_types_and_values() {
        let line = line(Format::Json, HOSTILE);
        assert_eq!(line.lines().count(), 1);
        let expected = json!({
            "time": "1970-01-01T00:00:00.000Z", "level": "WARN", "message": "attempt\nfailed",
            "id": "evt_1", "kind": "invoice.paid", "status": 500, "error": HOSTILE,
        });
        assert_eq!(serde_json::from_str::<Value>(&line).unwrap(), expected);
    }

    #[test]
    fn a_readable_line_escapes_too() {
        let line = anstream::adapter::strip_str(&line(Format::Readable, HOSTILE)).to_string();
        let words: Vec<_> = line.split_whitespace().skip(1).collect();
        assert_eq!(
            words.join(" "),
            r#"attempt\nfailed invoice.paid evt_1 status=500 error=Zoë "x"\n\u{1b}[2J\u{202e}"#
        );
    }

    #[test]
    fn a_long_field_is_cut_between_characters() {
        assert_eq!(line(Format::Text, &"€".repeat(5000)).matches('€').count(), MAX_FIELD_BYTES / 3);
    }
}
