//! Reads the rows of a CSV export, in whatever encoding and dialect it was saved.

use std::io::{self, Read};

use csv::{ReaderBuilder, StringRecord};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{AuditError, ExportFile};

/// Enough text to tell its encoding and its separator.
const SAMPLE_BYTES: u64 = 256 << 10;

/// What databases and spreadsheets separate columns with. A guess of anything else means that there is one column.
const SEPARATORS: &[u8] = b",;\t|";

pub(super) struct Export {
    file: Box<dyn ExportFile>,
    encoding: &'static Encoding,
    separator: u8,
}

/// A row that isn't empty.
pub(super) struct Row<'a>(&'a StringRecord);

impl<'a> Row<'a> {
    pub fn line(&self) -> u64 {
        self.0.position().map_or(0, csv::Position::line)
    }

    /// Empty where the row is shorter, or has a database's null.
    pub fn cell(&self, column: usize) -> &'a str {
        let cell = self.0.get(column).unwrap_or_default().trim();
        // A space after the separator makes the quotation marks part of the cell.
        let cell = cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"')).unwrap_or(cell);
        if cell == "\\N" || cell.eq_ignore_ascii_case("null") { "" } else { cell }
    }

    pub fn cells(&self) -> impl Iterator<Item = &'a str> {
        (0..self.0.len()).map(|column| self.cell(column))
    }

    /// Whether it has nothing, or is one of the lines that psql, mysql and Markdown draw around a table.
    fn is_filler(&self) -> bool {
        let filled = || self.cells().filter(|cell| !cell.is_empty());
        let is_rule = |cell: &str| cell.len() > 1 && cell.bytes().all(|byte| b"-+:".contains(&byte));
        let is_count = |cell: &str| cell.starts_with('(') && (cell.ends_with(" rows)") || cell.ends_with(" row)"));
        filled().all(|cell| is_rule(cell) || is_count(cell))
    }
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
        // A byte order mark overrules the guess.
        let (text, encoding, _) = detector.guess(None, chardetng::Utf8Detection::Allow).decode(&sample);
        let dialect = csv_nose::Sniffer::new().sniff_bytes(text.as_bytes()).map(|found| found.dialect.delimiter);
        let separator = dialect.ok().filter(|separator| SEPARATORS.contains(separator)).unwrap_or(b',');
        Ok(Export { file, encoding, separator })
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
        let mut reader =
            ReaderBuilder::new().delimiter(self.separator).has_headers(false).flexible(true).from_reader(text);
        let mut record = StringRecord::new();
        while reader.read_record(&mut record).map_err(|error| unreadable(error.into()))? {
            let row = Row(&record);
            if row.is_filler() {
                continue;
            }
            if skipped > 0 {
                skipped -= 1;
            } else if !take(row)? {
                break;
            }
        }
        Ok(())
    }
}

fn read_sample(file: &mut impl Read) -> Result<Vec<u8>, AuditError> {
    let mut sample = Vec::new();
    file.take(SAMPLE_BYTES).read_to_end(&mut sample).map_err(unreadable)?;
    Ok(sample)
}

fn unreadable(error: io::Error) -> AuditError {
    AuditError::Invalid(format!("the export can't be read: {error}"))
}
