//! The table writer: keeps the tables of each `tables` destination equal to the look-ups, a batch at a time.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use futures_util::future::{OptionFuture, join};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Destination, Settings, SettingsError, Store, StoreError,
    clock::{Millis, millis},
    metrics::{DestinationMetrics, Metrics, Outage},
    signals::Signals,
    store::tables::{
        AppError, AppTables, Expected, Written,
        fill::{FillCursor, FillPage},
        queue::{Batch, BatchOutcome, BatchRequest},
        rows::{Content, Coverage},
    },
    worker::{POLL, Pulse},
};

/// Under steady traffic batches begin no closer than this, so that changes share their commits.
const GATHER: Duration = Duration::from_millis(15);
/// The wait after an outage's first failure. It doubles from here, so a blip costs little.
const FIRST_PROBE_GAP: Duration = Duration::from_millis(50);
const MAX_PROBE_GAP: Duration = Duration::from_secs(15);
/// What is left of a lease after a write has timed out, to settle in.
const SETTLE_WITHIN: Millis = 5_000;
/// On a stop, the batch under way gets this long. Docker kills a process after 10 s.
const DRAIN: Duration = Duration::from_secs(7);

pub(crate) struct TableWriter {
    store: Store,
    signals: Arc<Signals>,
    metrics: Arc<Metrics>,
    clients: ArcSwap<TableClients>,
}

pub(crate) type TableClients = BTreeMap<String, Arc<TableClient>>;

/// A destination's settings, with what this instance needs to write its tables.
pub(crate) struct TableClient {
    destination: Destination,
    livemode: bool,
    app: AppTables,
    metrics: Arc<DestinationMetrics>,
    /// Outlives a change of settings, and is locked for a whole step.
    memory: Arc<Mutex<Memory>>,
}

/// What one step leaves to the next.
#[derive(Default)]
struct Memory {
    /// The revision of this instance's last batch, whose lease needn't be waited for.
    claimed: Option<i64>,
    /// When the schema's tables and columns were last looked at.
    surveyed_at: Option<Instant>,
    ahead: Option<ReadAhead>,
}

/// A fill's next page, read while the batch before it was written. It is good only straight after that batch.
struct ReadAhead {
    after: i64,
    from: FillCursor,
    page: FillPage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// A batch was tried, and more is waiting.
    Backlog,
    Wrote,
    Idle,
    /// The app's database failed.
    Down,
}

#[derive(Debug, thiserror::Error)]
enum StepError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    App(#[from] AppError),
}

impl TableWriter {
    pub fn new(store: Store, signals: Arc<Signals>, metrics: Arc<Metrics>) -> Self {
        Self { store, signals, metrics, clients: ArcSwap::default() }
    }

    /// The clients for new settings, to [`install`](Self::install) once those are in force.
    pub fn prepare(&self, settings: &Settings) -> Result<TableClients, SettingsError> {
        let mut clients = TableClients::new();
        for destination in &settings.destinations {
            let Some(tables) = destination.target.tables() else { continue };
            let name = &destination.name;
            let mut sources = settings.sources.iter().filter(|source| destination.filter.covers_source(&source.name));
            let client = TableClient {
                destination: destination.clone(),
                livemode: sources.any(|source| source.is_live()),
                app: AppTables::new(name, tables, destination.timeout)?,
                metrics: self.metrics.destination(name),
                memory: self.client(name).map(|earlier| earlier.memory.clone()).unwrap_or_default(),
            };
            clients.insert(name.clone(), Arc::new(client));
        }
        Ok(clients)
    }

    pub fn install(&self, clients: TableClients) {
        self.clients.store(Arc::new(clients));
    }

    fn client(&self, destination: &str) -> Option<Arc<TableClient>> {
        self.clients.load().get(destination).cloned()
    }

    /// Writes a destination's tables, by its latest settings, until `stop` fires.
    pub async fn run(&self, destination: &str, stop: &CancellationToken, pulse: Pulse) {
        let due = self.signals.delivery_due.of(destination);
        let mut probe_gap = Duration::ZERO;
        let writing = async {
            while let Some(client) = self.client(destination).filter(|_| !stop.is_cancelled()) {
                let began = Instant::now();
                let step = pulse.note(self.step(&client).await);
                let doubled = (probe_gap * 2).clamp(FIRST_PROBE_GAP, MAX_PROBE_GAP).min(client.destination.retry.max);
                probe_gap = if step == Ok(Step::Down) { doubled } else { Duration::ZERO };
                if matches!(step, Ok(Step::Backlog | Step::Wrote | Step::Down)) {
                    self.signals.poll.note_work();
                }
                let resting = async {
                    match step {
                        Ok(Step::Backlog) => self.signals.pacer.rest(began.elapsed()).await,
                        Ok(Step::Wrote) => {
                            self.signals.pacer.rest(began.elapsed()).await;
                            sleep_until(began + GATHER).await;
                        }
                        Ok(Step::Idle) => tokio::select! {
                            () = due.notified() => {}
                            () = self.signals.poll.wait() => {}
                        },
                        // A new change brings the next try forward, though not so far as to make one for each.
                        Ok(Step::Down) => _ = tokio::time::timeout(probe_gap, join(sleep(POLL), due.notified())).await,
                        Err(_) => sleep(pulse.pause()).await,
                    }
                };
                stop.run_until_cancelled(resting).await;
            }
        };
        let giving_up = async {
            stop.cancelled().await;
            sleep(DRAIN).await;
        };
        tokio::select! {
            () = writing => {}
            () = giving_up => {}
        }
    }

    /// Writes all that is due at every destination, or as much as its database takes.
    pub async fn write_due(&self) -> Result<(), StoreError> {
        for client in self.clients.load_full().values() {
            client.memory.lock().await.surveyed_at = None;
            while let Step::Backlog | Step::Wrote = self.step(client).await? {}
        }
        Ok(())
    }

    async fn step(&self, client: &TableClient) -> Result<Step, StoreError> {
        let mut memory = client.memory.lock().await;
        match self.try_step(client, &mut memory).await {
            Ok(step) => Ok(step),
            Err(StepError::Store(error)) => Err(error),
            Err(StepError::App(error)) => {
                memory.surveyed_at = None;
                client.went_down(&error, self.store.clock.millis());
                Ok(Step::Down)
            }
        }
    }

    async fn try_step(&self, client: &TableClient, memory: &mut Memory) -> Result<Step, StepError> {
        let Destination { name, timeout, retry, .. } = &client.destination;
        let outlook = self.store.table_outlook(name.clone(), client.livemode).await?;
        let Some(outlook) = outlook.filter(|it| !it.is_leased || memory.claimed == Some(it.claimed)) else {
            return Ok(Step::Idle);
        };
        let is_surveyed = memory.surveyed_at.is_some_and(|at| at.elapsed() < POLL);
        if is_surveyed && !outlook.has_work {
            return Ok(Step::Idle);
        }
        let expected = Expected::new(&outlook.owner, &outlook.coverage);
        let glanced = if is_surveyed { client.app.glance(&expected).await? } else { None };
        let schema = match glanced {
            Some(schema) => schema,
            None => {
                memory.surveyed_at = Some(Instant::now());
                client.app.prepare(&expected).await?
            }
        };
        let needs_fill = schema.needs_fill || !outlook.explains(schema.revision);
        if !needs_fill && !outlook.has_work {
            client.came_up();
            return Ok(Step::Idle);
        }

        let after = schema.revision;
        let lease = millis(*timeout) + SETTLE_WITHIN;
        let request = BatchRequest { destination: name.clone(), claimed: outlook.claimed, after, needs_fill, lease };
        let Some(batch) = self.store.claim_table_batch(request).await? else { return Ok(Step::Wrote) };
        memory.claimed = Some(batch.revision);
        if needs_fill {
            tracing::info!(destination = name, "filling the tables");
        }
        let step = if batch.is_full() { Step::Backlog } else { Step::Wrote };
        match self.write(client, memory, &batch, &outlook.coverage, after).await {
            Ok(Some(outcome)) => {
                client.came_up();
                if batch.fill.is_some() && outcome.fill.is_none() {
                    tracing::info!(destination = name, "the tables are filled");
                }
                self.store.settle_table_batch(batch, outcome, *retry).await?;
                Ok(step)
            }
            unwritten => {
                self.store.release_table_batch(batch).await?;
                unwritten.map(|_| Step::Wrote)
            }
        }
    }

    /// Reads a batch's rows from the ledger and writes them. `None` if the schema had moved on from the revision `after`.
    async fn write(
        &self,
        client: &TableClient,
        memory: &mut Memory,
        batch: &Batch,
        coverage: &Coverage,
        after: i64,
    ) -> Result<Option<BatchOutcome>, StepError> {
        let read_page = |from: FillCursor| self.store.fill_page(&client.app, coverage, from);
        let FillPage { mut rows, next } = match (&batch.fill, memory.ahead.take()) {
            (Some(from), Some(ahead)) if ahead.after == after && ahead.from == *from => ahead.page,
            (Some(from), _) => read_page(from.clone()).await??,
            (None, _) => FillPage::default(),
        };
        // These are read last, so they replace the page's.
        rows.extend(self.store.table_rows(coverage.clone(), batch.changes.keys().cloned().collect()).await?);

        let began = Instant::now();
        let writing = async { (client.app.write(&rows, after, batch.revision).await, began.elapsed()) };
        let ((written, took), ahead) = join(writing, OptionFuture::from(next.clone().map(read_page))).await;
        let Written::Except(mut refused) = written? else { return Ok(None) };
        if let (Some(from), Some(Ok(Ok(page)))) = (next.clone(), ahead) {
            memory.ahead = Some(ReadAhead { after: batch.revision, from, page });
        }

        let total = rows.len();
        refused.extend(rows.into_iter().filter_map(|(row, content)| match content {
            Content::Damaged(cause) => Some((row, cause)),
            _ => None,
        }));
        for (row, cause) in &mut refused {
            *cause = format!("{row}: {cause}");
        }
        if let Some((_, error)) = refused.first() {
            tracing::warn!(destination = client.destination.name, count = refused.len(), error, "rows were refused");
        }
        let now = self.store.clock.millis();
        let age = batch.changes.values().map(|(owed_at, _)| now - owed_at).max().unwrap_or(0);
        client.metrics.attempted(refused.is_empty(), millis(took), age);
        Ok(Some(BatchOutcome { written: total - refused.len(), refused, fill: next }))
    }
}

impl TableClient {
    fn went_down(&self, error: &AppError, now: Millis) {
        let since = self.metrics.outage.load().as_ref().map(|outage| outage.since);
        if since.is_none() {
            tracing::warn!(destination = self.destination.name, %error, "outage began");
        }
        self.metrics.failed();
        self.metrics.outage.store(Some(Arc::new(Outage {
            since: since.unwrap_or(now),
            cause: error.to_string(),
            status: None,
        })));
    }

    fn came_up(&self) {
        if self.metrics.outage.swap(None).is_some() {
            tracing::info!(destination = self.destination.name, "outage ended");
        }
    }
}
