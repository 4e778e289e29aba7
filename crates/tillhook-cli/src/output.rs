//! What commands print: tables for people, or JSON for scripts.

use std::fmt;
use std::io::{self, Write};

use comfy_table::{Attribute, Cell, Table, presets};
use serde::Serialize;

/// The `--json` flag. A command that prints data flattens this into its arguments.
#[derive(clap::Args, Clone, Copy)]
pub struct Output {
    /// Print JSON, for scripts
    #[arg(long)]
    pub json: bool,
}

impl Output {
    /// Prints `data` as JSON if that was asked for, and otherwise the text that `for_people` makes.
    pub fn print(self, data: &impl Serialize, for_people: impl FnOnce() -> String) -> anyhow::Result<()> {
        print_line(&if self.json { serde_json::to_string_pretty(data)? } else { for_people() })
    }
}

/// Like `println!`, except that a closed pipe, as `| head` leaves, is no failure.
pub fn print_line(text: &str) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Aligned columns with a row per line, so that `grep` works on them. Cells are escaped.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(headings.map(|heading| Cell::new(heading).add_attribute(Attribute::Bold)));
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| Escaped(&cell).to_string())));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Somebody else's text, shown so that it can't break the line, reorder it or command the terminal.
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        let mut done = 0;
        for (at, found) in self.0.match_indices(is_unsafe) {
            write!(f, "{}{}", &self.0[done..at], found.escape_default())?;
            done = at + found.len();
        }
        f.write_str(&self.0[done..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_keeps_each_row_on_one_line() {
        let table = table(["ID", "REPLY"], [["evt_1".to_owned(), "né\r\n\u{1b}[0m".to_owned()]]);
        assert_eq!(table.lines().skip(1).collect::<Vec<_>>(), [r"evt_1  né\r\n\u{1b}[0m"]);
    }
}
