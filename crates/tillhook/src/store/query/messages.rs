//! Finding and loading events and facts.

use super::scan::{Link, Scan};
use crate::{
    clock::Millis,
    query::{EventFilter, FactFilter, stored_account},
    store::{
        MessageKey, StoreError,
        apply::Unapplied,
        driver::Tx,
        filings,
        value::{from_columns, params},
    },
};

/// A larger packed body isn't loaded with others, which bounds a page's memory. Nearly all are under 2 KB.
const LISTED_BODY_BYTES: usize = 64 << 10;
/// With more messages than this, a term is quicker to test for row by row than they are to fetch and sort.
const MOST_SORTED: usize = 1000;

/// The events that the ledger hasn't taken in.
pub(crate) const UNAPPLIED: &str = "SELECT event AS message FROM unapplied UNION ALL SELECT event FROM parked";

// Adding to `k.message` keeps PostgreSQL from starting at the other end of the join.
const EVENTS: Link = Link { message: "e.seq", join: "e.seq = k.message + 0", key: "k.message" };
const FACTS: Link = Link { message: "-f.seq", join: "k.message < 0 AND f.seq = -k.message", key: "-k.message" };

pub(crate) async fn event_scan(tx: &Tx, filter: &EventFilter) -> Result<Scan, StoreError> {
    let mut scan = Scan::new("events e", "e.seq");
    if let Some(id) = filter.id.as_deref().map(|id| scan.text(id)) {
        scan.by_look_up(format!("e.id = {id}"));
    }
    if let Some(object) = filter.object.as_deref().map(|id| scan.text(id)) {
        scan.by_messages(&filings::of_object(&object), &EVENTS);
    }
    by_term(tx, &mut scan, filter.customer.as_deref(), &EVENTS).await?;
    if filter.flagged {
        let first_flag = "code = (SELECT min(code) FROM flags other WHERE other.event = flags.event)";
        scan.by_messages(&format!("SELECT event AS message FROM flags WHERE {first_flag}"), &EVENTS);
    }
    if filter.unapplied {
        scan.by_messages(UNAPPLIED, &EVENTS);
    }
    scan.test_equal("e.source", filter.source.as_deref());
    scan.test_equal("e.account", filter.account.as_deref().map(stored_account));
    scan.test_pattern("e.kind", filter.kind.as_deref());
    scan.seek_times(tx, ("events", "received_at"), filter.since, filter.until).await?;
    Ok(scan)
}

pub(crate) async fn fact_scan(tx: &Tx, filter: &FactFilter) -> Result<Scan, StoreError> {
    let mut scan = Scan::new("facts f", "f.seq");
    if let Some(id) = filter.id.as_deref().map(|id| scan.text(id)) {
        scan.by_look_up(format!("f.id = {id}"));
    }
    if let Some(object) = &filter.object {
        let object = super::ledger::order_id(tx, object).await?.unwrap_or_else(|| object.clone());
        by_term(tx, &mut scan, Some(&object), &FACTS).await?;
        scan.test_equal("f.object", Some(&object));
    }
    by_term(tx, &mut scan, filter.customer.as_deref(), &FACTS).await?;
    scan.test_equal("f.source", filter.source.as_deref());
    scan.test_equal("f.account", filter.account.as_deref().map(stored_account));
    scan.test_pattern("f.kind", filter.kind.as_deref());
    scan.seek_times(tx, ("facts", "recorded_at"), filter.since, filter.until).await?;
    Ok(scan)
}

/// Narrows a scan to the messages of an object or a lane, each once.
pub(super) async fn by_term(tx: &Tx, scan: &mut Scan, term: Option<&str>, link: &Link) -> Result<(), StoreError> {
    let Some(term) = term else { return Ok(()) };
    let sql = format!("SELECT 1 FROM ({}) named LIMIT 1 OFFSET ?2", filings::named_by("?1"));
    let by_row = scan.is_led() || tx.first::<i64>(&sql, &params![term, MOST_SORTED]).await?.is_some();
    let term = scan.text(term);
    if by_row {
        scan.test(filings::names(&term, link.message));
    } else {
        scan.by_messages(&filings::named_by(&term), link);
    }
    Ok(())
}

/// An event with what apply noted about it.
pub(crate) struct StoredEvent {
    /// Without its body if that is large.
    pub event: Unapplied,
    pub has_body: bool,
    pub applied: bool,
    pub recovered: bool,
    /// Each with its code and detail.
    pub flags: Vec<(String, String)>,
}

pub(crate) async fn events(tx: &Tx, seqs: &[i64]) -> Result<Vec<StoredEvent>, StoreError> {
    let sql = format!(
        "SELECT seq, source, received_at, reach, CASE WHEN length(body) <= ?2 THEN body END,
                   id, kind, thin, created, nullif(account, ''), nullif(context, ''), api_version,
                   b.event IS NOT NULL, (SELECT 1 FROM ({UNAPPLIED}) u WHERE message = seq) IS NULL, recovered
               FROM events LEFT JOIN bodies b ON b.event = seq WHERE seq = ?1"
    );
    let runs: Vec<_> = seqs.iter().map(|seq| params![*seq, LISTED_BODY_BYTES]).collect();
    let rows: Vec<Vec<(Unapplied, bool, bool, bool)>> = tx.select_each(&sql, runs).await?;
    let runs: Vec<_> = seqs.iter().map(|seq| params![*seq]).collect();
    let flags = tx.select_each("SELECT code, detail FROM flags WHERE event = ?1 ORDER BY code", runs).await?;
    let stored = rows.into_iter().zip(flags).filter_map(|(mut row, flags)| {
        row.pop().map(|(event, has_body, applied, recovered)| StoredEvent {
            event,
            has_body,
            applied,
            recovered,
            flags,
        })
    });
    Ok(stored.collect())
}

pub(crate) struct StoredFact {
    pub key: MessageKey,
    pub id: String,
    pub kind: String,
    pub source: String,
    pub livemode: bool,
    pub account: Option<String>,
    pub object: String,
    pub recorded_at: Millis,
    pub packed: Option<Vec<u8>>,
}
from_columns!(StoredFact: key, id, kind, source, livemode, account, object, recorded_at, packed);

pub(crate) async fn facts(tx: &Tx, seqs: &[i64]) -> Result<Vec<StoredFact>, StoreError> {
    let sql = "SELECT -seq, id, kind, source, (SELECT livemode FROM sources WHERE name = source), nullif(account, ''),
                   object, recorded_at, body FROM facts WHERE seq = ?1";
    let runs: Vec<_> = seqs.iter().map(|seq| params![*seq]).collect();
    Ok(tx.select_each(sql, runs).await?.into_iter().flatten().collect())
}

/// The events with this id, each with its source.
pub(crate) async fn events_named(tx: &Tx, id: &str) -> Result<Vec<(i64, String)>, StoreError> {
    tx.query("SELECT seq, source FROM events WHERE id = ?1", &params![id]).await
}
