//! Tells how an export's text is cut into cells.

use std::{
    cmp::Reverse,
    io::{self, Read},
};

use csv::ReaderBuilder;
use unicode_width::UnicodeWidthStr;

use super::{AuditError, export::TOP_ROWS};

/// What databases and spreadsheets separate columns with. The later ones are more often part of a cell.
const SEPARATORS: [u8; 4] = *b"\t|;,";

/// A table's first rule is among this many lines, below at most a title or the query.
const TOP_LINES: usize = 8;

/// No cell is longer, so a mistake can't draw the rest of the file into memory.
pub(super) const MAX_CELL_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    /// CSV, with this separator.
    Separated(u8),
    /// A table that a console drew, which quotes nothing.
    Drawn {
        bar: char,
        /// Whether each row ends in a bar, however many lines it takes.
        is_framed: bool,
    },
    /// A table that is drawn with spaces alone. Each column but the first begins after this many characters.
    Spaced(Vec<usize>),
}

impl Dialect {
    pub fn of(text: &str) -> Result<Dialect, AuditError> {
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty()).take(TOP_LINES) {
            if line.starts_with("-[ RECORD ") || line.starts_with('*') && line.contains("* 1. row *") {
                return Err(AuditError::Invalid("the export has a line for each cell; export it as CSV".to_owned()));
            }
            if line.contains(['┬', '┼']) {
                return Ok(Dialect::Drawn { bar: '│', is_framed: false });
            }
            if line.contains("--") && line.chars().all(|c| "-+:| ".contains(c)) {
                if line.contains(['+', '|']) {
                    return Ok(Dialect::Drawn { bar: '|', is_framed: line.starts_with('+') });
                }
                if line.contains(' ') {
                    return Ok(Dialect::Spaced(line.match_indices(" -").map(|(at, _)| at + 1).collect()));
                }
            }
        }
        // An array or JSON in each row has a regular number of commas too, but the header has none of them.
        let regular = SEPARATORS.into_iter().filter_map(|it| Some((first_regular_row(text, it)?, it)));
        let sniffed = || csv_nose::Sniffer::new().sniff_bytes(text.as_bytes()).ok().map(|it| it.dialect.delimiter);
        let separator = regular.min_by_key(|(row, _)| *row).map(|(_, separator)| separator).or_else(sniffed);
        Ok(Dialect::Separated(separator.filter(|it| SEPARATORS.contains(it)).unwrap_or(b',')))
    }
}

/// The cells of a line in a table of spaces. Tools differ on how far a wide letter reaches, so a line that has one, or
/// is otherwise out of step with the rule, is cut at its gaps if that gives each column a cell.
pub(super) fn spaced_cells<'a>(line: &'a str, starts: &[usize]) -> Vec<&'a str> {
    let cuts = starts.iter().map(|start| line.char_indices().nth(*start).map_or(line.len(), |(at, _)| at));
    let is_in_step =
        line.width() == line.chars().count() && cuts.clone().all(|at| at == line.len() || line[..at].ends_with("  "));
    let between_gaps: Vec<_> = line.split("  ").filter(|cell| !cell.trim().is_empty()).collect();
    if !is_in_step && between_gaps.len() == starts.len() + 1 {
        return between_gaps;
    }
    let cuts: Vec<_> = [0].into_iter().chain(cuts).chain([line.len()]).collect();
    cuts.windows(2).map(|cut| &line[cut[0]..cut[1]]).collect()
}

/// Where the rows begin, if `separator` cuts most of the top ones into the same number of cells.
fn first_regular_row(text: &str, separator: u8) -> Option<usize> {
    let reader =
        ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let widths: Vec<_> = reader.into_byte_records().take(TOP_ROWS).flatten().map(|row| row.len()).collect();
    let count = |width: usize| widths.iter().filter(|other| **other == width).count();
    let (row, &width) = widths.iter().enumerate().max_by_key(|(row, width)| (count(**width), Reverse(*row)))?;
    (width > 1 && count(width) * 2 > widths.len()).then_some(row)
}

/// Passes CSV on, and fails where a stray quotation mark would make one cell of many rows. A CSV reader lets that pass.
pub(super) struct QuoteCheck<R> {
    text: R,
    separator: u8,
    place: Place,
    line: u64,
    /// The line where the latest quoted cell began, and its length so far.
    opened_on: u64,
    length: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    BeforeCell,
    InCell,
    InQuotes,
    AfterQuote,
}

impl<R> QuoteCheck<R> {
    pub fn new(text: R, separator: u8) -> Self {
        Self { text, separator, place: Place::BeforeCell, line: 1, opened_on: 0, length: 0 }
    }

    fn step(&mut self, byte: u8) -> io::Result<()> {
        self.place = match (self.place, byte) {
            (Place::InQuotes, b'"') => Place::AfterQuote,
            (Place::InQuotes, _) if self.length > MAX_CELL_BYTES => return Err(self.stray()),
            (Place::InQuotes, _) | (Place::AfterQuote, b'"') => Place::InQuotes,
            _ if [self.separator, b'\n', b'\r'].contains(&byte) => Place::BeforeCell,
            (Place::BeforeCell, b'"') => {
                self.opened_on = self.line;
                self.length = 0;
                Place::InQuotes
            }
            (Place::AfterQuote, _) if self.line > self.opened_on => return Err(self.stray()),
            _ => Place::InCell,
        };
        self.length = self.length.saturating_add(1);
        self.line += u64::from(byte == b'\n');
        Ok(())
    }

    fn stray(&self) -> io::Error {
        let line = self.opened_on;
        io::Error::other(format!("line {line} has a quotation mark that isn't closed; export it as CSV"))
    }
}

impl<R: Read> Read for QuoteCheck<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        if count == 0 && self.place == Place::InQuotes {
            return Err(self.stray());
        }
        buffer[..count].iter().try_for_each(|byte| self.step(*byte)).map(|()| count)
    }
}
