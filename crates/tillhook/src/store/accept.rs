//! Storing events, each id once.

use std::collections::{BTreeMap, HashMap};

use tillhook_core::envelope::Envelope;

use super::{
    Store, StoreError,
    driver::{Access, Tx},
    tally::{self, Tallies},
    value::{FromRow, Row, params},
};

/// What a stored event may cause. The numbers are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// A test event at a live source.
    Nothing = 0,
    /// Ledger changes, facts and deliveries.
    Everything = 1,
    /// History from before the source's first start: it changes the ledger, and the app hears nothing.
    Ledger = 2,
}

impl FromRow for Reach {
    fn from_row(row: &mut Row) -> Result<Self, StoreError> {
        let number: i64 = row.take()?;
        let known = [Self::Nothing, Self::Everything, Self::Ledger].into_iter().find(|reach| *reach as i64 == number);
        known.ok_or_else(|| StoreError::data("an event's reach is unknown"))
    }
}

/// A verified event on its way to the inbox.
pub(crate) struct Arrival {
    pub source: String,
    pub envelope: Envelope,
    pub reach: Reach,
    /// Its bytes, from [`super::codec::pack`].
    pub packed: Vec<u8>,
}

impl Store {
    /// Stores the events whose ids are new to their source, and tells which those were.
    pub(crate) async fn accept(&self, arrivals: Vec<Arrival>) -> Result<Vec<bool>, StoreError> {
        self.transact(Access::Accept, async move |tx| {
            Ok(insert(&tx, &arrivals, Order::ByKey).await?.iter().map(Option::is_some).collect())
        })
        .await
    }
}

/// The order in which a batch's events get their seqs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    /// Two instances with the same events then can't deadlock.
    ByKey,
    /// For events that are known to be oldest first.
    Given,
}

/// Gives the seq of each event that was new.
pub(super) async fn insert(tx: &Tx, arrivals: &[Arrival], order: Order) -> Result<Vec<Option<i64>>, StoreError> {
    let now = tx.clock.millis();
    // The first copy of an id wins.
    let firsts: BTreeMap<(&str, &str), usize> =
        arrivals.iter().enumerate().rev().map(|(at, one)| ((&*one.envelope.id, &*one.source), at)).collect();
    let mut places: Vec<usize> = firsts.values().copied().collect();
    if order == Order::Given {
        places.sort_unstable();
    }
    let rows = places.iter().map(|&at| &arrivals[at]).map(|Arrival { source, envelope, reach, .. }| {
        let Envelope { id, kind, created, thin, account, context, api_version, .. } = envelope;
        let account = account.as_deref().unwrap_or_default();
        params![id, source, account, kind, *created, now, *thin, context, api_version, *reach as i64]
    });
    let inserting = tx.query_each(
        "INSERT INTO events (id, source, account, kind, created, received_at, thin, context, api_version, reach)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT DO NOTHING RETURNING id, source, seq",
        rows.collect::<Vec<_>>(),
    );
    let inserted: Vec<(String, String, i64)> = inserting.await?;
    let seqs: HashMap<usize, i64> =
        inserted.iter().filter_map(|(id, source, seq)| Some((*firsts.get(&(&**id, &**source))?, *seq))).collect();

    let stored = || places.iter().filter_map(|at| Some((*seqs.get(at)?, &arrivals[*at])));
    tx.execute_each(
        "INSERT INTO bodies (event, body) VALUES (?1, ?2)",
        stored().map(|(seq, arrival)| params![seq, &arrival.packed]),
    )?;
    tx.execute_each("INSERT INTO unapplied (event) VALUES (?1)", stored().map(|(seq, _)| params![seq]))?;
    let mut tallies = Tallies::default();
    for (_, arrival) in stored() {
        tallies.add(tally::EVENTS, &arrival.source, 1);
        tallies.add(tally::UNAPPLIED, &arrival.source, 1);
    }
    tallies.write(tx)?;
    Ok((0..arrivals.len()).map(|at| seqs.get(&at).copied()).collect())
}
