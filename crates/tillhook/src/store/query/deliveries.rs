//! Finding and loading deliveries and their attempts.

use super::{filter::ListTable, scan::Walk};
use crate::{
    DeliveryState,
    clock::timestamp,
    query::{Attempt, Delivery, DeliveryFilter, DeliveryHistory, Page, Paging},
    store::{
        MessageKey, Store, StoreError,
        deliveries::Origin,
        driver::{Access, Tx},
        value::{FromRow, Row, params},
    },
};

/// Bounds a timeline, however often a message was replayed.
const PER_MESSAGE: usize = 20;

impl Store {
    pub(crate) async fn deliveries(
        &self,
        filter: DeliveryFilter,
        paging: Paging,
    ) -> Result<Page<Delivery>, StoreError> {
        self.transact(Access::Read, async move |tx| {
            let found = ListTable::Deliveries.scan(&tx, &filter).await?.walk(&tx, Walk::page(paging)).await?;
            let loaded = load(&tx, &found.keys, 1).await?;
            Ok(found.page(loaded.into_iter().map(|one| one.delivery).collect()))
        })
        .await
    }

    pub(crate) async fn delivery(&self, id: i64) -> Result<Option<DeliveryHistory>, StoreError> {
        self.transact(Access::Read, async move |tx| Ok(load(&tx, &[id], usize::MAX).await?.pop())).await
    }

    /// Each message's latest deliveries, oldest first, with their latest `attempts` attempts.
    pub(crate) async fn deliveries_of(
        &self,
        messages: Vec<MessageKey>,
        attempts: usize,
    ) -> Result<Vec<Vec<DeliveryHistory>>, StoreError> {
        self.transact(Access::Read, async move |tx| {
            let sql = "SELECT id FROM deliveries WHERE message = ?1 ORDER BY id + 0 DESC LIMIT ?2";
            let runs: Vec<_> = messages.iter().map(|message| params![message.0, PER_MESSAGE]).collect();
            let mut ids: Vec<Vec<i64>> = tx.select_each(sql, runs).await?;
            ids.iter_mut().for_each(|ids| ids.reverse());
            let mut loaded = load(&tx, &ids.concat(), attempts).await?.into_iter();
            Ok(ids.iter().map(|ids| loaded.by_ref().take(ids.len()).collect()).collect())
        })
        .await
    }
}

/// The deliveries with these ids, each with its latest `attempts` attempts.
async fn load(tx: &Tx, ids: &[i64], attempts: usize) -> Result<Vec<DeliveryHistory>, StoreError> {
    let [message, kind, source] = ["id", "kind", "source"].map(|column| ListTable::Deliveries.message_column(column));
    let sql = format!(
        "SELECT d.id, d.state, d.destination, d.lane, {message}, {kind}, {source}, d.attempts, d.tries, d.origin,
             d.owed_at, d.due_at, CASE WHEN d.state <> 'done' THEN d.note END FROM deliveries d WHERE d.id = ?1"
    );
    let deliveries: Vec<Vec<Delivery>> =
        tx.select_each(&sql, ids.iter().map(|id| params![*id]).collect::<Vec<_>>()).await?;
    let sql = "SELECT number, started_at, took_ms, 0, status, reply FROM failed_attempts WHERE delivery = ?1
               UNION ALL SELECT tries, tried_at - took_ms, took_ms, 1, status, note FROM deliveries
                   WHERE id = ?1 AND state = 'done'
               ORDER BY 1 DESC LIMIT ?2";
    let runs: Vec<_> = ids.iter().map(|id| params![*id, attempts]).collect();
    let histories: Vec<Vec<Attempt>> = tx.select_each(sql, runs).await?;
    let both = deliveries.into_iter().zip(histories).filter_map(|(mut delivery, mut history)| {
        let delivery = Delivery { last_attempt: history.first().cloned(), ..delivery.pop()? };
        history.reverse();
        Some(DeliveryHistory { delivery, history })
    });
    Ok(both.collect())
}

impl FromRow for Delivery {
    fn from_row(row: &mut Row) -> Result<Self, StoreError> {
        let (id, state, destination, lane) = row.take()?;
        let (message, kind, source) = row.take()?;
        let (attempts, tries) = row.take()?;
        let replayed = !matches!(row.take()?, Origin::Apply | Origin::CatchUp | Origin::Background);
        let owed_at = timestamp(row.take()?);
        let at = Some(timestamp(row.take()?));
        let note = row.take()?;
        // `due_at` holds the time that a finished delivery ended.
        let due_at = at.filter(|_| state == DeliveryState::Waiting);
        let finished_at = at.filter(|_| state != DeliveryState::Waiting);
        Ok(Self {
            id,
            state,
            destination,
            message,
            kind,
            source,
            lane,
            attempts,
            tries,
            replayed,
            owed_at,
            due_at,
            finished_at,
            note,
            last_attempt: None,
        })
    }
}

impl FromRow for Attempt {
    fn from_row(row: &mut Row) -> Result<Self, StoreError> {
        let number = row.take()?;
        let started_at = timestamp(row.take()?);
        let (took_ms, succeeded, status, reply) = row.take()?;
        Ok(Self { number, started_at, took_ms, succeeded, status, reply })
    }
}
