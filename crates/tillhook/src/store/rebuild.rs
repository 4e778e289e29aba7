//! A rebuild's transactions. Each takes one batch on from where the last left off, whichever instance made that.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    slice,
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tillhook_core::ledger::{Observation, Rules, VERSION};

use super::{
    MessageKey, Store, StoreError,
    accept::Reach,
    apply::{KNOWN_KIND, RowName, events_in},
    driver::{Access, Tx},
    fold::fold,
    ledger::ChangedView,
    personal::{self, MessageTable},
    plan_edit::{self, PlanEdit},
    reads::Asker,
    record::{Recorded, record},
    registry::{self, SILENCE_MS},
    replies,
    rules::{self, Stage, State},
    value::params,
    work::{NewReply, Prepared, Work, prepare},
};
use crate::settings::Settings;

/// Small enough that Stripe's events wait only a few milliseconds for SQLite's writer.
const BATCH: usize = 128;
/// Enough to see what a change of rules does.
const MAX_EXAMPLES: usize = 10;

/// How the latest rebuild stands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RebuildProgress {
    /// Whether it has work left.
    pub running: bool,
    /// How many events, replies from Stripe and ledger rows it has gone through.
    pub done: u64,
    /// How many there are. It is an estimate while it runs.
    pub total: u64,
    /// The `*.changed` facts that it has recorded.
    pub facts: u64,
    /// How many it had to leave out, because a row is damaged. The log names those.
    pub skipped: u64,
}

impl From<&State> for RebuildProgress {
    fn from(state: &State) -> Self {
        let running = state.stage != Stage::Done;
        let total = if running { state.total.max(state.done) } else { state.done };
        let [done, total, facts, skipped] = [state.done, total, state.facts, state.skipped].map(i64::unsigned_abs);
        Self { running, done, total, facts, skipped }
    }
}

/// What a rebuild would change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RebuildPreview {
    /// How many objects would answer a look-up differently.
    pub changed: u64,
    /// The first ten of them.
    pub examples: Vec<ObjectChange>,
}

/// An object that a rebuild would change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ObjectChange {
    /// The name of its source.
    pub source: String,
    /// The connected account, or none for the source's own.
    pub account: Option<String>,
    /// `order`, `subscription`, `invoice`, `allowance`, `refund`, `dispute`, `warning`, or `customer` for a customer's access.
    pub kind: String,
    /// Its id.
    pub id: String,
    /// The fields that differ, as they are now. Null if the look-up finds nothing.
    pub before: Value,
    /// The same fields as they would be.
    pub after: Value,
}

impl ObjectChange {
    /// `None` if only the revision differs.
    fn of(ChangedView { scope, key, mut before, mut after }: ChangedView) -> Option<Self> {
        if let (Value::Object(before), Value::Object(after)) = (&mut before, &mut after) {
            before.retain(|name, value| name != "revision" && after.get(name) != Some(value));
            after.retain(|name, _| before.contains_key(name));
        }
        let kind = key.kind.as_str().to_owned();
        (before != after).then_some(Self {
            source: scope.source,
            account: scope.account,
            kind,
            id: key.id,
            before,
            after,
        })
    }
}

/// A preview between two of its transactions.
#[derive(Default)]
pub(crate) struct Preview {
    pub found: RebuildPreview,
    state: State,
    /// Hashes of the objects that are counted.
    counted: BTreeSet<u64>,
}

impl Preview {
    pub fn new() -> Self {
        Self { state: State { stage: Stage::Events, ..State::default() }, ..Self::default() }
    }

    pub fn is_done(&self) -> bool {
        self.state.stage == Stage::Done
    }

    fn count(&mut self, change: ObjectChange) {
        let mut hasher = DefaultHasher::new();
        (&change.source, &change.account, &change.kind, &change.id).hash(&mut hasher);
        if self.counted.insert(hasher.finish()) {
            self.found.changed += 1;
            self.found.examples.push(change);
            self.found.examples.truncate(MAX_EXAMPLES);
        }
    }
}

impl Store {
    pub(crate) async fn rebuild_progress(&self) -> Result<RebuildProgress, StoreError> {
        self.transact(Access::Read, async |tx| Ok((&State::read(&tx).await?).into())).await
    }

    /// Whether [`rebuild_next`](Self::rebuild_next) has anything to do.
    pub(crate) async fn has_rebuild_work(&self) -> Result<bool, StoreError> {
        let sql = "SELECT 1 FROM ledger_state WHERE stage <> 0 AND version <= ?1
                   UNION ALL SELECT 1 FROM plan_edit WHERE loser IS NULL
                   UNION ALL SELECT 1 FROM deferred_events WHERE version <= ?1 LIMIT 1";
        self.transact(Access::Read, async |tx| Ok(tx.first::<bool>(sql, &params![VERSION]).await?.is_some())).await
    }

    /// Begins a rebuild that reads everything again, unless one is under way. It confirms an edit of the plans that waits.
    pub(crate) async fn start_rebuild(&self, settings: Arc<Settings>) -> Result<RebuildProgress, StoreError> {
        let is_shared = self.is_shared();
        self.transact(Access::Exclusive, async move |tx| {
            let mut state = State::read(&tx).await?;
            let confirmed = PlanEdit::read(&tx).await?.map(|edit| edit.end(&tx)).transpose()?;
            if is_alone(&tx, is_shared).await? {
                state.adopt(&tx, VERSION, rules::to_text(&settings.rules)?).await?;
            } else if let Some(rules) = confirmed {
                state.adopt(&tx, state.version, rules).await?;
            }
            if state.stage == Stage::Done || !state.rereads {
                state.restart(&tx, Stage::Events).await?;
            }
            state.write(&tx).map(|()| (&state).into())
        })
        .await
    }

    /// Tries an edit of the plans on a batch, or takes in a batch of the events that an earlier release left to this
    /// one, or else rebuilds a batch. Gives the rebuild's progress if it did that.
    pub(crate) async fn rebuild_next(
        &self,
        settings: Arc<Settings>,
    ) -> Result<(Recorded, Option<RebuildProgress>), StoreError> {
        self.transact(Access::Exclusive, async move |tx| {
            let mut state = State::read(&tx).await?;
            if let Some(edit) = PlanEdit::read(&tx).await?.filter(PlanEdit::is_being_tried) {
                let rules = plan_edit::admit(&tx, &state.rules, edit.rules).await?;
                state.adopt(&tx, state.version, rules).await?;
                return state.write(&tx).map(|()| (Recorded::default(), None));
            }
            let deferred = take_deferred(&tx, &settings.rules).await?;
            if !deferred.is_empty() || state.stage == Stage::Done || state.version > VERSION {
                return Ok((record_what_can_be(&tx, &deferred, &settings.rules).await?.0, None));
            }
            let batch = next_batch(&tx, &mut state, &settings.rules).await?;
            let (recorded, skipped) = record_what_can_be(&tx, &batch, &settings.rules).await?;
            state.facts += recorded.facts.len() as i64;
            state.skipped += skipped;
            state.write(&tx)?;
            Ok((recorded, Some((&state).into())))
        })
        .await
    }

    /// Rebuilds a batch without saving it, and counts what changes.
    pub(crate) async fn preview_next(
        &self,
        mut preview: Preview,
        settings: Arc<Settings>,
    ) -> Result<Preview, StoreError> {
        let is_shared = self.is_shared();
        self.transact(Access::Read, async move |tx| {
            let own = &settings.rules;
            let mut rules = if is_alone(&tx, is_shared).await? { own.clone() } else { rules::wanted(&tx, own).await? };
            rules.credit_rates = State::read(&tx).await?.credit_rates_under(&tx, &rules).await?;
            let sources = registry::sources(&tx).await?;
            let now = tx.now().await?;
            let batch = next_batch(&tx, &mut preview.state, &rules).await?;
            let batch: Vec<_> = batch.iter().collect();
            let changes = async |part| fold(&tx, part, &sources, &rules, now).await?.sets.changed_views(&tx).await;
            let mut views = Vec::new();
            match changes(&batch).await {
                // What a damaged row spoils is left out, as the rebuild would leave it.
                Err(StoreError::Data(_)) => {
                    for one in batch.chunks(1) {
                        match changes(one).await {
                            Err(StoreError::Data(_)) => {}
                            other => views.extend(other?),
                        }
                    }
                }
                other => views = other?,
            }
            views.into_iter().filter_map(ObjectChange::of).for_each(|change| preview.count(change));
            Ok(preview)
        })
        .await
    }
}

/// Whether no server has a say in the rules, so that the caller's own hold.
async fn is_alone(tx: &Tx, is_shared: bool) -> Result<bool, StoreError> {
    Ok(!is_shared || !rules::is_claimed(tx, tx.now().await? - SILENCE_MS).await?)
}

/// Records a batch, less the items that meet a damaged row. Gives the number of those.
async fn record_what_can_be(tx: &Tx, batch: &[Work], rules: &Rules) -> Result<(Recorded, i64), StoreError> {
    // Rows are decoded before any is written, so a try that fails on one leaves nothing behind.
    match record(tx, batch, rules, None).await {
        Err(StoreError::Data(_)) => {}
        other => return Ok((other?, 0)),
    }
    let mut recorded = Recorded::default();
    let mut skipped = 0;
    for work in batch {
        match record(tx, slice::from_ref(work), rules, None).await {
            Err(StoreError::Data(cause)) => {
                tracing::error!(cause, "the rebuild has to leave something out");
                skipped += 1;
            }
            other => recorded.add(other?),
        }
    }
    Ok((recorded, skipped))
}

async fn take_deferred(tx: &Tx, rules: &Rules) -> Result<Vec<Work>, StoreError> {
    let ours = format!("(SELECT event FROM deferred_events WHERE version <= {VERSION}) AS ours");
    let events = prepare(events_in(tx, &ours, 0, BATCH).await?.0, rules);
    tx.execute_each("DELETE FROM deferred_events WHERE event = ?1", events.iter().map(|one| params![one.event.seq]))?;
    let work = events.into_iter().filter_map(|Prepared { event, reading }| {
        let envelope = event.envelope;
        let reply = NewReply::new(&event.source, envelope.account.as_deref(), reading.observation?);
        let asker = Asker { seq: event.seq, id: envelope.id, kind: envelope.kind, context: envelope.context };
        Some(Work::Reply(Box::new(NewReply { quiet: event.reach == Reach::Ledger, asker: Some(asker), ..reply })))
    });
    Ok(work.collect())
}

/// Gives the next batch, and moves `state` past it.
async fn next_batch(tx: &Tx, state: &mut State, rules: &Rules) -> Result<Vec<Work>, StoreError> {
    let (RebuildBatch { work, seqs, is_last }, next_stage) = match state.stage {
        Stage::Events => (stored_events(tx, state.cursor, rules).await?, Stage::Replies),
        Stage::Replies => (stored_replies(tx, state.cursor).await?, Stage::Rows),
        Stage::Rows => (rows(tx, state.cursor).await?, Stage::Done),
        Stage::Done => return Ok(Vec::new()),
    };
    state.done += seqs.len() as i64;
    match seqs.last().filter(|_| !is_last) {
        Some(last) => state.cursor = *last,
        None => {
            state.stage = next_stage;
            state.cursor = 0;
        }
    }
    Ok(work)
}

struct RebuildBatch {
    work: Vec<Work>,
    /// All that it covers, with what gives no work.
    seqs: Vec<i64>,
    /// On a busy server an empty page might never come, and what arrives now needs no rebuild.
    is_last: bool,
}

fn reread(source: &str, account: Option<&str>, mut observation: Observation) -> Work {
    observation.mark_reread();
    Work::Reply(Box::new(NewReply::new(source, account, observation)))
}

/// A body that is only held for a delivery is left out, since the ledger may have pruned or erased what it says.
async fn stored_events(tx: &Tx, after: i64, rules: &Rules) -> Result<RebuildBatch, StoreError> {
    let after = after.max(personal::pruned_to(tx, MessageTable::Events).await?);
    let (events, has_more) = events_in(tx, "bodies", after, BATCH).await?;
    let count = events.len();
    let events = prepare(events, rules);
    let seqs: Vec<_> = events.iter().map(|one| one.event.seq).collect();
    let keys: Vec<_> = seqs.iter().copied().map(MessageKey::event).collect();
    let left_out = personal::held_or_unapplied(tx, &keys).await?;
    let work = events.into_iter().filter_map(|Prepared { event, reading }| {
        let is_read = event.reach != Reach::Nothing && !left_out.contains(&MessageKey::event(event.seq));
        Some(reread(&event.source, event.envelope.account.as_deref(), reading.observation.filter(|_| is_read)?))
    });
    Ok(RebuildBatch { work: work.collect(), is_last: !has_more && seqs.len() == count, seqs })
}

async fn stored_replies(tx: &Tx, after: i64) -> Result<RebuildBatch, StoreError> {
    let replies = replies::after(tx, after, BATCH).await?;
    let work = replies.iter().filter_map(|it| Some(reread(&it.source, it.account.as_deref(), it.observation()?)));
    let seqs = replies.iter().map(|reply| reply.seq).collect();
    Ok(RebuildBatch { work: work.collect(), seqs, is_last: replies.is_empty() })
}

async fn rows(tx: &Tx, after: i64) -> Result<RebuildBatch, StoreError> {
    let sql = format!(
        "SELECT source, nullif(account, ''), kind, id, seq FROM ledger WHERE seq > ?1 AND {} ORDER BY seq LIMIT ?2",
        *KNOWN_KIND
    );
    let rows: Vec<RowName> = tx.query(&sql, &params![after, BATCH]).await?;
    let seqs: Vec<_> = rows.iter().map(|row| row.seq).collect();
    Ok(RebuildBatch { work: rows.into_iter().map(Work::Rebuild).collect(), is_last: seqs.len() < BATCH, seqs })
}
