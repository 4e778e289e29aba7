//! Erasing one person's data, for good.
//!
//! A finished event or fact loses its body. One that is unapplied, waiting or dead is redacted, so that the ledger and
//! the app still hear of the payment, and loses its body once that is done. Tombstones do the same to later events.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    query::RequestError,
    settings::LiveSettings,
    signals::Signals,
    store::{
        Store, StoreError,
        erasure::{
            ErasureBatch,
            person::{self, ID_PREFIXES, Person},
            search::Search,
        },
        prune::BATCH,
    },
    worker::{POLL, Pulse},
};

/// No buyer has this many events and facts. It bounds the search's memory.
const MAX_MESSAGES: usize = 500_000;
/// An address that this many customers have is a placeholder, not a person's.
const MAX_CUSTOMERS: usize = 1000;
/// What is applied within this time is indexed together, to share commits.
const INDEX_AFTER: Duration = Duration::from_secs(5);
/// Deliveries may wait for days, as in an outage, so a step of indexing waits no longer than this for other work.
const MAX_INDEX_WAIT: Duration = Duration::from_secs(10);

/// Whose data to erase.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::IntoParams))]
pub struct EraseRequest {
    /// A customer's id, an e-mail address, or the id of a guest's PaymentIntent, Checkout Session or charge.
    pub customer: String,
    /// The name of the source. It is needed only where there are several.
    pub source: Option<String>,
    /// Only count, and change nothing.
    #[serde(default)]
    pub dry_run: bool,
}

/// What was erased, or in a dry run would be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Erasure {
    /// The ids of the Stripe customers who are this person. A guest has none.
    pub customers: Vec<String>,
    /// Their events that still had a body.
    pub events: u64,
    /// Their facts that still had a body.
    pub facts: u64,
    /// Stripe's replies about them that were still kept.
    #[serde(default)]
    pub replies: u64,
    /// Their rows in the ledger that held personal data.
    pub ledger_rows: u64,
    /// Their waiting and dead deliveries, which are kept, and go out without the personal data.
    pub unfinished_deliveries: u64,
    /// Up to 100 ids of what holds their e-mail address and is left alone: other customers and their events, and
    /// records that have it in passing.
    pub left: Vec<String>,
    /// The destinations that keep tables of this source. Their rows follow with their next write, which a pause or an
    /// outage holds up.
    #[serde(default)]
    pub tables: Vec<String>,
    /// Whether old copies may stay in the database's free space or log until those are overwritten. That is so with
    /// PostgreSQL, and with SQLite during a backup.
    pub may_linger: bool,
}

pub(crate) struct Eraser {
    pub store: Store,
    pub settings: LiveSettings,
    pub signals: Arc<Signals>,
}

impl Eraser {
    pub async fn erase(&self, source: &str, request: &EraseRequest) -> Result<Erasure, RequestError> {
        let named = name(&request.customer)?;
        let mut search = Search::new(source.to_owned(), Person::named(&named));
        let mut known = 0;
        // The last pass learns nothing new, so it began with every tombstone in place and apply covers all that follows.
        while known < search.person.words().len() {
            for words in search.person.words()[known..].chunks(BATCH).filter(|_| !request.dry_run) {
                self.signals.pacer.paced(self.store.bury(source.to_owned(), words.to_vec(), named.clone())).await?;
            }
            known = search.person.words().len();
            search = self.search_on(search.rewind()).await?;
        }

        let mut erasure = Erasure { tables: self.store.tables_of(source.to_owned()).await?, ..summary(&search) };
        for keys in search.messages.chunks(BATCH) {
            erasure.unfinished_deliveries += self.store.count_unfinished(keys.to_vec()).await?;
        }
        if !request.dry_run {
            self.erase_found(source, &search).await?;
            // What was recorded meanwhile may have copied a reference from a row that wasn't erased yet.
            self.erase_found(source, &self.search_on(search.resume()).await?).await?;
            erasure.may_linger = !self.store.driver.purge(true).await?;
            tracing::info!(source, events = erasure.events, facts = erasure.facts, "a customer was erased");
        }
        Ok(erasure)
    }

    /// Searches to the end of a pass.
    async fn search_on(&self, mut search: Search) -> Result<Search, RequestError> {
        while !search.is_done() {
            search = self.signals.pacer.paced(self.store.search_page(search, self.settings.get())).await?;
            if search.messages.len() > MAX_MESSAGES || search.person.customers.len() > MAX_CUSTOMERS {
                let problem = "this leads to too much to be one person's; erase each customer by their id";
                return Err(RequestError::Conflict(problem.into()));
            }
        }
        Ok(search)
    }

    /// What leads to other things goes last, so that a run which is cut short can find the rest again.
    async fn erase_found(&self, source: &str, search: &Search) -> Result<(), StoreError> {
        let replies = Vec::from_iter(search.replies.iter().copied());
        let references = Vec::from_iter(search.references.iter().cloned());
        let ids = search.person.words().rchunks(BATCH).chain(references.chunks(BATCH));
        let mut batches: Vec<_> = replies.chunks(BATCH).map(|seqs| ErasureBatch::Replies(seqs.to_vec())).collect();
        batches.extend(search.messages.rchunks(BATCH).map(|keys| ErasureBatch::Messages(keys.to_vec())));
        batches.extend(ids.map(|ids| ErasureBatch::Rows(ids.to_vec())));
        for found in batches {
            self.signals.pacer.paced(self.store.erase(source.to_owned(), found, self.settings.get())).await?;
        }
        Ok(())
    }

    /// Indexes what has been stored. Only this instance's applies wake it, so an idle one asks the database nothing.
    pub async fn keep_index(&self, stop: &CancellationToken, pulse: Pulse) {
        let indexing = async {
            loop {
                sleep(INDEX_AFTER).await;
                let changed = self.signals.ledger_changed.notified();
                while pulse.note(self.catch_up(&pulse).await).is_err() {
                    sleep(pulse.pause()).await;
                }
                changed.await;
            }
        };
        stop.run_until_cancelled(indexing).await;
    }

    async fn catch_up(&self, pulse: &Pulse) -> Result<(), StoreError> {
        loop {
            let began = Instant::now();
            while self.signals.pacer.is_flooded()
                || began.elapsed() < MAX_INDEX_WAIT && self.store.is_busy(self.settings.get()).await?
            {
                sleep(POLL).await;
            }
            let began = Instant::now();
            if !pulse.step(self.store.index_next()).await? {
                return Ok(());
            }
            // Live traffic gets at least half of the writer's time.
            sleep(began.elapsed().min(POLL)).await;
        }
    }
}

fn summary(search: &Search) -> Erasure {
    let facts = search.messages.iter().filter(|key| key.is_fact()).count() as u64;
    Erasure {
        customers: search.person.customers.iter().cloned().collect(),
        events: search.messages.len() as u64 - facts,
        facts,
        replies: search.replies.len() as u64,
        ledger_rows: search.ledger_rows.len() as u64,
        left: search.left.iter().cloned().collect(),
        ..Erasure::default()
    }
}

fn name(given: &str) -> Result<String, RequestError> {
    let given = given.trim();
    let is_word = person::split(given.as_bytes()).eq([given.as_bytes()]);
    match given.split_once('@') {
        Some((user, host)) if is_word && !user.is_empty() && !host.is_empty() => Ok(given.to_lowercase()),
        None if is_word && ID_PREFIXES.iter().any(|prefix| given.starts_with(prefix)) => Ok(given.to_owned()),
        _ => Err(RequestError::Invalid(
            "give a customer's id (cus_…), one e-mail address, or the id of a guest's payment (pi_…, cs_… or ch_…)"
                .into(),
        )),
    }
}
