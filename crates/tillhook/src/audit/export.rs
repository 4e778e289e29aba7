//! Reads the rows of a CSV export, in whatever encoding and dialect it was saved.

use std::io::{self, BufRead, BufReader, Read};

use csv::{ReaderBuilder, StringRecord};
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{
    AuditError, ExportFile,
    dialect::{Dialect, MAX_CELL_BYTES, QuoteCheck, spaced_cells},
};

/// Enough text to tell its encoding and its separator.
const SAMPLE_BYTES: u64 = 256 << 10;

/// The header is among this many rows. Above it there is at most a title and a few lines about the export.
pub(super) const TOP_ROWS: usize = 30;

/// How databases and their consoles write a null, in any letter case.
const NULLS: [&str; 5] = ["\\N", "null", "[null]", "<null>", "(null)"];

pub(super) struct Export {
    file: Box<dyn ExportFile>,
    encoding: &'static Encoding,
    dialect: Dialect,
}

/// A row that isn't empty.
pub(super) struct Row<'a> {
    record: &'a StringRecord,
    pub line: u64,
}

impl<'a> Row<'a> {
    pub fn width(&self) -> usize {
        self.record.len()
    }

    /// Empty where the row is shorter, or has a database's null.
    pub fn cell(&self, column: usize) -> &'a str {
        let cell = self.record.get(column).unwrap_or_default().trim();
        // A space after the separator makes the quotation marks part of the cell.
        let cell = cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"')).unwrap_or(cell);
        if NULLS.iter().any(|null| cell.eq_ignore_ascii_case(null)) { "" } else { cell }
    }

    pub fn cells(&self) -> impl Iterator<Item = &'a str> {
        (0..self.width()).map(|column| self.cell(column))
    }

    /// Whether it has nothing, or is one of the lines that psql, mysql and Markdown draw around a table.
    fn is_filler(&self) -> bool {
        let filled = || self.cells().filter(|cell| !cell.is_empty());
        let is_rule = |cell: &str| cell.len() > 1 && cell.chars().all(|c| matches!(c, '-' | '+' | ':' | '─'..='╿'));
        filled().all(|cell| is_rule(cell) || is_count(cell))
    }
}

/// psql's last line.
fn is_count(text: &str) -> bool {
    text.starts_with('(') && (text.ends_with(" rows)") || text.ends_with(" row)"))
}

impl Export {
    pub fn open(mut file: Box<dyn ExportFile>) -> Result<Export, AuditError> {
        let sample = read_sample(&mut file)?;
        if sample.starts_with(b"PK\x03\x04") || sample.starts_with(b"\xd0\xcf\x11\xe0") {
            return Err(AuditError::Invalid("the export is a spreadsheet's own file; save it as CSV".to_owned()));
        }
        let mut detector = chardetng::EncodingDetector::new(chardetng::Iso2022JpDetection::Deny);
        let mut has_seen_accents = detector.feed(&sample, false);
        // ASCII is the same in every code page, and the first other letter may be far down.
        while !has_seen_accents && let more @ [_, ..] = &read_sample(&mut file)?[..] {
            has_seen_accents = detector.feed(more, false);
        }
        let guess = utf16(&sample).unwrap_or_else(|| detector.guess(None, chardetng::Utf8Detection::Allow));
        // A byte order mark overrules the guess.
        let (text, encoding, _) = guess.decode(&sample);
        Ok(Export { file, encoding, dialect: Dialect::of(&text)? })
    }

    /// Hands over each row after the first `skipped`, for as long as `take` says to go on.
    pub fn each_row(
        &mut self,
        mut skipped: usize,
        mut take: impl FnMut(Row) -> Result<bool, AuditError>,
    ) -> Result<(), AuditError> {
        self.file.rewind().map_err(unreadable)?;
        let mut decoder = DecodeReaderBytesBuilder::new();
        let text = decoder.encoding(Some(self.encoding)).bom_override(true).strip_bom(true).build(&mut self.file);
        let hand_over = |row: Row| {
            if row.is_filler() {
                Ok(true)
            } else if skipped > 0 {
                skipped -= 1;
                Ok(true)
            } else {
                take(row)
            }
        };
        match &self.dialect {
            Dialect::Separated(separator) => read_csv(text, *separator, hand_over),
            drawn => read_drawn(text, drawn, hand_over),
        }
    }
}

fn read_csv(
    text: impl Read,
    separator: u8,
    mut take: impl FnMut(Row) -> Result<bool, AuditError>,
) -> Result<(), AuditError> {
    let text = QuoteCheck::new(text, separator);
    let mut reader = ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text);
    let mut record = StringRecord::new();
    while reader.read_record(&mut record).map_err(|error| unreadable(error.into()))? {
        if !take(Row { record: &record, line: record.position().map_or(0, csv::Position::line) })? {
            break;
        }
    }
    Ok(())
}

fn read_drawn(
    text: impl Read,
    dialect: &Dialect,
    mut take: impl FnMut(Row) -> Result<bool, AuditError>,
) -> Result<(), AuditError> {
    let mut lines = BufReader::new(text).lines().zip(1..);
    let mut record = StringRecord::new();
    while let Some((text, line)) = lines.next() {
        let mut text = text.map_err(unreadable)?;
        record.clear();
        if let Dialect::Drawn { bar, is_framed } = *dialect {
            // mysql leaves a cell's line breaks as they are.
            while is_framed
                && text.starts_with(bar)
                && !text.trim_end().ends_with(bar)
                && text.len() < MAX_CELL_BYTES
                && let Some((more, _)) = lines.next()
            {
                text.push(' ');
                text.push_str(&more.map_err(unreadable)?);
            }
            record.extend(text.split(bar));
        } else if let Dialect::Spaced(starts) = dialect
            && !is_count(text.trim())
        {
            record.extend(spaced_cells(&text, starts));
        }
        if !take(Row { record: &record, line })? {
            break;
        }
    }
    Ok(())
}

/// Without a byte order mark, it shows by the zero in each letter of ASCII.
fn utf16(sample: &[u8]) -> Option<&'static Encoding> {
    let has_zeros = |at: usize| sample.iter().skip(at).step_by(2).filter(|byte| **byte == 0).count() * 4 > sample.len();
    [(1, UTF_16LE), (0, UTF_16BE)].into_iter().find_map(|(at, encoding)| has_zeros(at).then_some(encoding))
}

fn read_sample(file: &mut impl Read) -> Result<Vec<u8>, AuditError> {
    let mut sample = Vec::new();
    file.take(SAMPLE_BYTES).read_to_end(&mut sample).map_err(unreadable)?;
    Ok(sample)
}

fn unreadable(error: io::Error) -> AuditError {
    AuditError::Invalid(format!("the export can't be read: {error}"))
}
