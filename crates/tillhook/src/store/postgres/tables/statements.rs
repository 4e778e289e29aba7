//! The statements that write a batch. Rows travel as one JSON array, so users' text is never part of any SQL.

use super::layout::STATE;
use crate::store::{
    postgres::schema::Schema,
    tables::{
        columns::{ColumnType, KEY, REVISION, Table},
        rows::{Content, RowKey, Rows},
    },
};

/// Far below the most that a `jsonb` value holds, even with one very large row on top.
const MAX_ARRAY_BYTES: usize = 4 << 20;
/// The settings that carry rows into a block of code, and its refusals out.
pub(super) const ROWS: &str = "tillhook.rows";
pub(super) const REFUSALS: &str = "tillhook.refusals";
/// The classes of errors that one row can cause: bad values, constraints, limits, a lock, and what a trigger raises.
pub(super) const ROW_ERROR_CLASSES: [&str; 5] = ["22", "23", "54", "55", "P0"];
/// A row that the app keeps locked for longer is left for a later batch.
const ROW_LOCK_TIMEOUT: &str = "100ms";
/// The code of the guard's error, in a class that PostgreSQL doesn't use.
pub(super) const TOO_LATE: &str = "TH001";

pub(super) fn type_name(kind: ColumnType) -> &'static str {
    match kind {
        ColumnType::Text => "text",
        ColumnType::Names => "text[]",
        ColumnType::Integer => "bigint",
        ColumnType::Boolean => "boolean",
        ColumnType::Time => "timestamptz",
        ColumnType::Nested => "jsonb",
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    Put,
    Remove,
}

/// The rows of a batch that one statement writes.
pub(super) struct Part<'a> {
    table: &'static Table,
    change: Change,
    pub keys: Vec<&'a RowKey>,
    /// A JSON array, in the order of `keys`.
    pub json: String,
}

pub(super) fn parts(rows: &Rows) -> Vec<Part<'_>> {
    let mut parts: Vec<Part> = Vec::new();
    for (key, content) in rows {
        let Some(table) = Table::of_kind(key.key.kind) else { continue };
        let (change, json) = match content {
            Content::Present(json) => (Change::Put, json),
            Content::Absent => (Change::Remove, &key.to_json().to_string()),
            Content::Damaged(_) => continue,
        };
        let fits =
            |it: &&mut Part| it.table.kind == table.kind && it.change == change && it.json.len() < MAX_ARRAY_BYTES;
        match parts.iter_mut().find(fits) {
            Some(part) => {
                part.keys.push(key);
                part.json.extend([",", json.as_str()]);
            }
            None => parts.push(Part { table, change, keys: vec![key], json: format!("[{json}") }),
        }
    }
    parts.iter_mut().for_each(|part| part.json.push(']'));
    parts
}

/// Fails unless the schema still has the revision `after`. Its lock keeps every other batch waiting until the commit.
pub(super) fn guard(schema: &Schema, after: i64, revision: i64) -> String {
    format!(
        "DO $$ BEGIN
             UPDATE {schema}.{STATE} SET revision = {revision}, needs_fill = false WHERE revision = {after};
             IF NOT FOUND THEN RAISE SQLSTATE '{TOO_LATE}' USING MESSAGE = 'a later batch came first'; END IF;
         END $$"
    )
}

/// Waits for the batch's tables, and from then on only briefly for any row.
pub(super) fn lock(schema: &Schema, parts: &[Part]) -> String {
    let locks = parts.iter().map(|part| format!("LOCK {schema}.{} IN ROW EXCLUSIVE MODE", part.table.name));
    locks.chain([format!("SET LOCAL lock_timeout = '{ROW_LOCK_TIMEOUT}'")]).collect::<Vec<_>>().join("; ")
}

impl Part<'_> {
    /// The statement for the rows in the `jsonb` expression `rows`. One that is right already is left as it is.
    pub fn statement(&self, schema: &Schema, rows: &str, revision: i64) -> String {
        let Self { table, .. } = self;
        let name = table.name;
        let key = KEY.join(", ");
        if self.change == Change::Remove {
            return format!(
                "DELETE FROM {schema}.{name} AS kept USING jsonb_to_recordset({rows}) AS gone (id text, source text, account text)
                 WHERE (kept.id, kept.source, kept.account) = (gone.id, gone.source, gone.account)"
            );
        }
        let given = list(table.given(), |column, kind| format!("\"{column}\" {}", type_name(kind)));
        let columns = list(table.columns(), |column, _| format!("\"{column}\""));
        let added = if table.has_own_revision() { String::new() } else { format!(", {revision} AS {REVISION}") };
        let updates =
            list(table.columns().skip(KEY.len()), |column, _| format!("\"{column}\" = excluded.\"{column}\""));
        let fields_of = |row| list(table.given().skip(KEY.len()), |column, _| format!("{row}.\"{column}\""));
        format!(
            "INSERT INTO {schema}.{name} AS kept ({columns}) SELECT *{added} FROM jsonb_to_recordset({rows}) AS given ({given})
             ON CONFLICT ({key}) DO UPDATE SET {updates} WHERE ({}) IS DISTINCT FROM ({})",
            fields_of("kept"),
            fields_of("excluded"),
        )
    }

    /// Writes the rows in [`ROWS`] one by one, and leaves the place and cause of each that fails in [`REFUSALS`].
    pub fn block_for_each_row(&self, schema: &Schema, revision: i64) -> String {
        let statement = self.statement(schema, "jsonb_build_array(tillhook_row)", revision);
        let errors = ROW_ERROR_CLASSES.map(|class| format!("SQLSTATE '{class}000'")).join(" OR ");
        format!(
            "DO $$ DECLARE tillhook_row jsonb; tillhook_at int := 0; tillhook_refusals jsonb := '[]'; BEGIN
                 FOR tillhook_row IN SELECT jsonb_array_elements(current_setting('{ROWS}')::jsonb) LOOP
                     BEGIN {statement};
                     EXCEPTION WHEN {errors} THEN
                         tillhook_refusals := tillhook_refusals || jsonb_build_array(jsonb_build_array(tillhook_at, SQLERRM));
                     END;
                     tillhook_at := tillhook_at + 1;
                 END LOOP;
                 PERFORM set_config('{REFUSALS}', tillhook_refusals::text, true);
             END $$"
        )
    }
}

fn list<'a>(columns: impl Iterator<Item = (&'a str, ColumnType)>, item: impl Fn(&str, ColumnType) -> String) -> String {
    columns.map(|(column, kind)| item(column, kind)).collect::<Vec<_>>().join(", ")
}
