//! Finds an export's header, the columns that name people, and the one that says who has access.

use std::collections::HashSet;

use unicode_normalization::UnicodeNormalization;

use super::{
    AuditColumns, AuditError, AuditStage, Progress,
    export::{Export, Row, TOP_ROWS},
    keys::{KeySample, is_customer},
    words::Words,
};

/// This many matches show whether a column names many people or the same few.
const MAX_MATCHES: usize = 10_000;

/// Headers without their case, spaces and underscores.
const KEY_HEADERS: &[&str] = &[
    "id",
    "uid",
    "uuid",
    "user",
    "userid",
    "reference",
    "ref",
    "clientreferenceid",
    "accountid",
    "orgid",
    "organizationid",
    "teamid",
    "tenantid",
    "workspaceid",
    "customer",
    "customerid",
    "stripeid",
    "stripecustomer",
    "stripecustomerid",
];
const VALUE_HEADERS: &[&str] = &[
    "access",
    "hasaccess",
    "active",
    "isactive",
    "paid",
    "ispaid",
    "paying",
    "pro",
    "ispro",
    "premium",
    "ispremium",
    "subscribed",
    "issubscribed",
    "subscriber",
    "entitled",
    "status",
    "subscriptionstatus",
    "stripestatus",
    "plan",
    "planname",
    "tier",
    "subscription",
    "subscriptionplan",
    "subscriptiontier",
];
/// These as often say whether someone may log in.
const VAGUE_HEADERS: &[&str] = &["active", "isactive", "status"];

fn squeeze(header: &str) -> String {
    header.nfc().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Where things are in an export.
#[derive(Default)]
pub(super) struct Layout {
    /// How many rows come before the first person's.
    pub skipped: usize,
    headers: Vec<String>,
    /// How many cells the header has, or else the first row.
    width: usize,
    profiles: Vec<Profile>,
    /// One of references, one of customers, or both in that order.
    pub keys: Vec<usize>,
    pub value: Option<usize>,
}

/// What one column holds.
#[derive(Default)]
struct Profile {
    example: Option<String>,
    matches: usize,
    matched_keys: HashSet<u64>,
    has_customers: bool,
    has_unknown_word: bool,
    filled: u64,
    /// Whether its cells differ, if only in being empty.
    varies: bool,
}

impl Layout {
    /// Fails if the header alone shows a mistake, so that nobody hears of it only after Stripe has been read.
    pub fn check_header(export: &mut Export, given: &AuditColumns, words: &Words) -> Result<(), AuditError> {
        let mut layout = Layout::of_header(top_rows(export)?, given, &KeySample::default(), words);
        if layout.headers.is_empty() {
            return Ok(());
        }
        layout.profiles.resize_with(layout.headers.len(), Profile::default);
        layout.keys.extend(given.key.as_deref().map(|name| layout.column("--key", name)).transpose()?);
        layout.value_column(given.value.as_deref()).map(drop)
    }

    /// Goes through the whole export, since those who pay may be a few rows anywhere in it.
    pub fn find(
        export: &mut Export,
        given: &AuditColumns,
        keys: &KeySample,
        words: &Words,
        progress: &Progress,
    ) -> Result<Layout, AuditError> {
        let mut layout = Layout::of_header(top_rows(export)?, given, keys, words);
        let mut profiles = Vec::<Profile>::new();
        let mut rows = 0;
        export.each_row(layout.skipped, |row| {
            if !layout.is_person(&row, keys) {
                return Ok(true);
            }
            for (column, cell) in row.cells().enumerate().filter(|(_, cell)| !cell.is_empty()) {
                profiles.resize_with(profiles.len().max(column + 1), Profile::default);
                profiles[column].add(cell, keys, words);
            }
            progress.count(AuditStage::Columns, &mut rows).map(|()| true)
        })?;
        if profiles.is_empty() {
            return Err(no_rows());
        }
        profiles.resize_with(profiles.len().max(layout.headers.len()), Profile::default);
        profiles.iter_mut().for_each(|profile| profile.varies |= profile.filled < rows);
        layout.profiles = profiles;
        layout.keys = layout.key_columns(given.key.as_deref())?;
        if layout.keys.is_empty() {
            return Err(layout.no_match(keys));
        }
        layout.value = layout.value_column(given.value.as_deref())?;
        Ok(layout)
    }

    fn of_header(mut top: Vec<Vec<String>>, given: &AuditColumns, keys: &KeySample, words: &Words) -> Layout {
        let width = |row: &[String]| row.iter().filter(|cell| !cell.is_empty()).count();
        let names_someone = |row: &[String]| row.iter().any(|cell| keys.find(cell).is_some());
        let first_person = top.iter().position(|row| names_someone(row)).unwrap_or(top.len());
        let asked: Vec<_> = given.key.iter().chain(&given.value).map(|name| squeeze(name)).collect();
        let is_key_header = |cell: &String| KEY_HEADERS.contains(&&*squeeze(cell)) || asked.contains(&squeeze(cell));
        let widest = top.iter().map(|row| width(row)).max().unwrap_or(0);
        let is_full = |row: &[String]| width(row) >= widest.min(2);
        let named = top[..first_person].iter().position(|row| is_full(row) && row.iter().any(is_key_header));
        let first_wide = top.iter().position(|row| width(row) == widest || names_someone(row)).unwrap_or(0);
        let is_data = |cell: &String| {
            let is_value = words.get(cell).is_some() && !VALUE_HEADERS.contains(&&*squeeze(cell));
            !cell.is_empty() && (is_value || cell.contains('@') || cell.contains(|c: char| c.is_ascii_digit()))
        };
        let has_plain_header = top.get(first_wide).is_some_and(|row| !names_someone(row) && !row.iter().any(is_data));
        match named.or(has_plain_header.then_some(first_wide)) {
            Some(at) => {
                Layout { skipped: at + 1, width: top[at].len(), headers: top.swap_remove(at), ..Layout::default() }
            }
            None => {
                let skipped = top.iter().position(|row| is_full(row) || names_someone(row)).unwrap_or(0);
                Layout { skipped, width: top[skipped].len(), ..Layout::default() }
            }
        }
    }

    /// Whether a row is neither the header again, as where two exports were joined, nor a console's last words.
    pub fn is_person(&self, row: &Row, known: &KeySample) -> bool {
        let is_remark = row.width() == 1 && self.width > 1 && row.cell(0).contains(' ') || row.cell(0) == "Bye";
        let is_header = row.cells().eq(self.headers.iter().map(String::as_str));
        !is_header && (!is_remark || known.find(row.cell(0)).is_some())
    }

    /// Fails if a separator or a line break in a cell may have moved the key or the value.
    pub fn check_width(&self, row: &Row) -> Result<(), AuditError> {
        let used = || self.keys.iter().chain(&self.value);
        // Moved cells may be the very reason that no value column was found.
        let needed = used().max().filter(|_| self.value.is_some()).map_or(self.width, |last| last + 1);
        let is_cut = row.width() < needed.min(self.width);
        let named = || self.headers.iter().rposition(|header| !header.is_empty()).map_or(self.width, |last| last + 1);
        let is_shifted = row.width() > self.width
            && used().count() < needed
            && row.cells().skip(named()).any(|cell| !cell.is_empty());
        if !is_cut && !is_shifted {
            return Ok(());
        }
        Err(AuditError::Invalid(format!(
            "line {} of the export has {} cells than the first, as when a cell holds a separator or a line break; export \
             it as CSV, or with only the columns of keys and of access",
            row.line,
            if is_cut { "fewer" } else { "more" }
        )))
    }

    /// Whether a column of keys holds the app's own ids.
    pub fn has_references(&self) -> bool {
        self.keys.iter().any(|column| !self.profiles[*column].has_customers)
    }

    /// The value column, if its header doesn't show that it is about access.
    pub fn value_by_content(&self) -> Option<usize> {
        self.value.filter(|column| !self.headers.is_empty() && !self.is_among(*column, VALUE_HEADERS))
    }

    /// A column's header, or its number from 1.
    pub fn name(&self, column: usize) -> String {
        self.headers
            .get(column)
            .filter(|header| !header.is_empty())
            .cloned()
            .unwrap_or_else(|| (column + 1).to_string())
    }

    pub fn names(&self, columns: impl IntoIterator<Item = usize>) -> String {
        columns.into_iter().map(|column| format!("`{}`", self.name(column))).collect::<Vec<_>>().join(", ")
    }

    fn is_among(&self, column: usize, headers: &[&str]) -> bool {
        self.headers.get(column).is_some_and(|header| headers.contains(&&*squeeze(header)))
    }

    fn column(&self, flag: &str, name: &str) -> Result<usize, AuditError> {
        let width = self.profiles.len();
        let exact = self.headers.iter().position(|header| header == name);
        let alike = || self.headers.iter().position(|header| squeeze(header) == squeeze(name));
        let numbered = || name.parse::<usize>().ok()?.checked_sub(1).filter(|column| *column < width);
        exact.or_else(alike).or_else(numbered).ok_or_else(|| {
            AuditError::Invalid(format!(
                "the export has no column `{name}`; give {flag} one of {}",
                self.names(0..width)
            ))
        })
    }

    /// Where no column is seen to match, it is the likeliest one, since the sample may lack its keys.
    fn key_columns(&self, given: Option<&str>) -> Result<Vec<usize>, AuditError> {
        if let Some(name) = given {
            return Ok(vec![self.column("--key", name)?]);
        }
        let profiles = &self.profiles;
        let mut all = 0..profiles.len();
        let is_named = |column: &usize| self.is_among(*column, KEY_HEADERS) || profiles[*column].has_customers;
        // A column of small numbers, such as seats, matches the same few users over and over.
        let is_varied = |column: &usize| profiles[*column].matched_keys.len() * 2 > profiles[*column].matches;
        let matching = all.clone().filter(|column| profiles[*column].matches > 0);
        let (mut named, others): (Vec<_>, Vec<_>) = matching.partition(is_named);
        if named.is_empty() {
            named.extend(
                others.into_iter().filter(|column| is_varied(column) && !self.is_among(*column, VALUE_HEADERS)),
            );
        }
        named.sort_by_key(|column| profiles[*column].has_customers);
        match named[..] {
            [] => Ok(all.find(is_named).into_iter().collect()),
            [_] => Ok(named),
            [references, customers] if !profiles[references].has_customers && profiles[customers].has_customers => {
                Ok(named)
            }
            _ => Err(AuditError::Invalid(format!(
                "the columns {} could each hold references or customer ids; choose one with --key",
                self.names(named)
            ))),
        }
    }

    pub fn no_match(&self, known: &KeySample) -> AuditError {
        if known.reference.is_none() && known.customer.is_none() {
            return AuditError::Invalid(
                "no key in the export matches, as the billing side knows nobody; check that the key or the source is \
                 of the right account and mode, and run `tillhook import` if the ledger is new"
                    .to_owned(),
            );
        }
        let tried =
            self.keys.first().and_then(|&column| Some((self.name(column), self.profiles[column].example.as_ref()?)));
        let held =
            tried.map_or(String::new(), |(name, example)| format!(" The column `{name}` has keys like `{example}`."));
        let references = match &known.reference {
            Some(reference) => format!("references like `{reference}`"),
            None => "no references (`access.reference_keys` says where to look for them)".to_owned(),
        };
        AuditError::Invalid(format!(
            "no key in the export matches a reference or a customer id.{held} The billing side has {references}, and \
             customers like `{}`. Export a column of either, and name it with --key. The columns are {}",
            known.customer.as_deref().unwrap_or("cus_…"),
            self.names(0..self.profiles.len())
        ))
    }

    fn value_column(&self, given: Option<&str>) -> Result<Option<usize>, AuditError> {
        if let Some(name) = given {
            return self.column("--value", name).map(Some);
        }
        let profiles = &self.profiles;
        let others = || (0..profiles.len().min(self.width)).filter(|column| !self.keys.contains(column));
        let mut found: Vec<_> = others().filter(|column| self.is_among(*column, VALUE_HEADERS)).collect();
        let is_readable = |column: &usize| profiles[*column].example.is_some() && !profiles[*column].has_unknown_word;
        match found[..] {
            [] => found.extend(others().filter(is_readable)),
            [vague] if self.is_among(vague, VAGUE_HEADERS) => {
                found.extend(
                    others().filter(|column| *column != vague && is_readable(column) && profiles[*column].varies),
                );
            }
            _ => {}
        }
        match found[..] {
            [] | [_] => Ok(found.pop()),
            _ => Err(AuditError::Invalid(format!(
                "the columns {} could each say who has access; choose one with --value",
                self.names(found)
            ))),
        }
    }
}

fn top_rows(export: &mut Export) -> Result<Vec<Vec<String>>, AuditError> {
    let mut top = Vec::new();
    export.each_row(0, |row| {
        top.push(row.cells().map(str::to_owned).collect());
        Ok(top.len() < TOP_ROWS)
    })?;
    if top.is_empty() { Err(no_rows()) } else { Ok(top) }
}

fn no_rows() -> AuditError {
    AuditError::Invalid("the export has no rows of users; export them again, as CSV".to_owned())
}

impl Profile {
    fn add(&mut self, cell: &str, keys: &KeySample, words: &Words) {
        self.varies |= self.example.get_or_insert_with(|| cell.to_owned()).as_str() != cell;
        self.filled += 1;
        self.has_unknown_word = self.has_unknown_word || words.get(cell).is_none();
        if self.matches < MAX_MATCHES
            && let Some(key) = keys.find(cell)
        {
            self.matches += 1;
            self.matched_keys.insert(key);
            self.has_customers |= is_customer(cell);
        }
    }
}
