//! Sending events or facts again.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tillhook_core::{
    fact::Fact,
    ledger::{Position, Rules},
};

use super::{Pass, Progress};
use crate::{
    DeliveryState, Engine, Filter, StoreError, Takes,
    query::{EventFilter, FactFilter, RequestError, compute, events},
    store::{
        MessageKey,
        apply::{Filed, Unapplied},
        codec,
        deliveries::{self, Origin},
        driver::{Access, Tx},
        operate::replay::{self, Candidate},
        query::messages,
        registry,
        tally::Tallies,
    },
};

/// Which events or facts to send again, of those that the destination takes. The default is all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::IntoParams))]
#[serde(default)]
pub struct ReplayFilter {
    /// Only the event or fact with this id.
    pub id: Option<String>,
    /// Only this type. `*` stands for any run of characters.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// Only those of the object with this id.
    pub object: Option<String>,
    /// Only those of the customer with this id.
    pub customer: Option<String>,
    /// Only this source's.
    pub source: Option<String>,
    /// Only this connected account's, or with `self` the source's own.
    pub account: Option<String>,
    /// Only those stored at this time or later.
    pub since: Option<Timestamp>,
    /// Only those stored before this time.
    pub until: Option<Timestamp>,
    /// Only those that the destination was never owed, such as those from before it was added.
    pub never_owed: bool,
}

/// A message on its way to a new delivery.
struct Owed {
    key: MessageKey,
    source: String,
    account: Option<String>,
    lane: String,
    place: Option<(String, Position)>,
}

impl Engine {
    /// Makes a new delivery of each matching event or fact that `destination` takes, oldest first.
    ///
    /// It leaves out what still has a waiting or dead delivery to the destination, and what has lost its body. What is
    /// superseded is skipped as usual, so that a replay can't revive a cancelled plan, unless the filter names its id.
    pub async fn replay(&self, destination: &str, filter: &ReplayFilter, pass: Pass) -> Result<Progress, RequestError> {
        self.destination(destination).await?;
        self.in_batches(pass, |pass| self.replay_batch(destination.to_owned(), filter.clone(), pass)).await
    }

    async fn replay_batch(
        &self,
        destination: String,
        filter: ReplayFilter,
        pass: Pass,
    ) -> Result<Progress, RequestError> {
        let (name, never_owed) = (destination.clone(), filter.never_owed);
        let origin = if filter.id.is_some() { Origin::Named } else { Origin::Replay };
        let read = self.inner.store.transact(Access::Read, async move |tx| {
            let filters = filters(&tx, &name).await?;
            let facts = filters.iter().any(|filter| matches!(filter.takes, Takes::Facts(_)));
            let ReplayFilter { id, kind, object, customer, source, account, since, until, .. } = filter;
            let (seqs, next) = if facts {
                let filter = FactFilter { id, kind, object, customer, source, account, since, until };
                pass.batch(&tx, messages::fact_scan(&tx, &filter).await?, ("facts", "seq")).await?
            } else {
                let filter =
                    EventFilter { id, kind, object, customer, source, account, since, until, ..Default::default() };
                pass.batch(&tx, messages::event_scan(&tx, &filter).await?, ("events", "seq")).await?
            };
            let mut found = replay::candidates(&tx, &seqs, facts).await?;
            found.retain(|one| filters.iter().any(|filter| takes(filter, one)));
            let states = replay::states(&tx, &name, &found.iter().map(|one| one.key).collect::<Vec<_>>()).await?;
            let found: Vec<_> =
                found.into_iter().zip(states).filter(|(_, states)| !never_owed || states.is_empty()).collect();
            let free = found.iter().filter(|(one, states)| one.ready && is_free(states, never_owed));
            Ok((free.map(|(one, _)| one.key).collect::<Vec<_>>(), found.len(), next))
        });
        let (keys, matched, next) = read.await?;
        let count = match keys.first() {
            Some(first) if !pass.dry_run => {
                let seqs = keys.iter().map(|key| key.0.abs()).collect();
                let owed =
                    if first.is_fact() { self.facts_to_owe(seqs).await? } else { self.events_to_owe(seqs).await? };
                self.owe_again(destination, owed, origin, never_owed).await?
            }
            _ => keys.len(),
        };
        Ok(Progress::new(matched, count, next))
    }

    /// Reads each event again for its lane and its place, and puts them in the order in which they happened.
    async fn events_to_owe(&self, seqs: Vec<i64>) -> Result<Vec<Owed>, StoreError> {
        let store = &self.inner.store;
        let stored = store.transact(Access::Read, async move |tx| messages::events(&tx, &seqs).await).await?;
        let (mut small, mut owed) = (Vec::new(), Vec::new());
        let read = |events: Vec<Unapplied>| {
            let settings = self.settings();
            compute(move || events.into_iter().map(|event| Owed::event(event, &settings.rules)).collect::<Vec<_>>())
        };
        for mut event in stored.into_iter().filter(|one| one.has_body).map(|one| one.event) {
            if event.packed.is_some() {
                small.push(event);
            } else {
                event.packed = store.packed_body(MessageKey::event(event.seq)).await?;
                owed.extend(read(vec![event]).await?);
            }
        }
        owed.extend(read(small).await?);
        owed.sort_by_key(|(created, one)| (*created, one.place.as_ref().map(|(_, position)| position.rank), one.key));
        Ok(owed.into_iter().map(|(_, one)| one).collect())
    }

    async fn facts_to_owe(&self, seqs: Vec<i64>) -> Result<Vec<Owed>, StoreError> {
        let stored = self.inner.store.transact(Access::Read, async move |tx| messages::facts(&tx, &seqs).await).await?;
        let owed = stored.into_iter().filter_map(|stored| {
            let fact: Fact = serde_json::from_slice(&codec::unpack(&stored.packed?).ok()?).ok()?;
            let place = fact.revision().map(|(topic, rank)| (topic, Position { rank, link: Vec::new() }));
            Some(Owed {
                key: stored.key,
                lane: fact.lane().to_owned(),
                source: fact.source,
                account: fact.account,
                place,
            })
        });
        compute(move || owed.collect()).await
    }

    /// Makes the deliveries that nobody else has made meanwhile, and counts them.
    async fn owe_again(
        &self,
        destination: String,
        owed: Vec<Owed>,
        origin: Origin,
        never_owed: bool,
    ) -> Result<usize, StoreError> {
        let name = destination.clone();
        let write = self.inner.store.transact(Access::Exclusive, async move |tx| {
            if filters(&tx, &name).await?.is_empty() {
                return Ok(0);
            }
            let states = replay::states(&tx, &name, &owed.iter().map(|one| one.key).collect::<Vec<_>>()).await?;
            let free = owed.iter().zip(states).filter(|(_, states)| is_free(states, never_owed));
            let filed: Vec<_> = free.map(|(one, _)| one.filed()).collect();
            let (pairs, mut tallies) =
                (filed.iter().map(|one| (name.as_str(), one)).collect::<Vec<_>>(), Tallies::default());
            deliveries::owe(&tx, &pairs, origin, tx.now().await?, &mut tallies)?;
            tallies.write(&tx).map(|()| filed.len())
        });
        let count = write.await?;
        tracing::info!(destination, count, "deliveries replayed");
        self.wake(&destination);
        Ok(count)
    }
}

impl Owed {
    /// With the second in which Stripe made it.
    fn event(event: Unapplied, rules: &Rules) -> (i64, Self) {
        let (lane, place) = match events::read(&event, rules) {
            Some(reading) => (reading.lane, reading.object.map(|object| (object, reading.position))),
            None => (event.envelope.id, None),
        };
        let (key, source, account) = (MessageKey::event(event.seq), event.source, event.envelope.account);
        (event.envelope.created, Self { key, source, account, lane, place })
    }

    fn filed(&self) -> Filed<'_> {
        let place = self.place.as_ref().map(|(object, position)| (object.as_str(), position));
        Filed {
            key: self.key,
            source: &self.source,
            account: self.account.as_deref(),
            lane: &self.lane,
            place,
            terms: &[],
        }
    }
}

/// What the destination takes: nothing, if it is retired.
async fn filters(tx: &Tx, destination: &str) -> Result<Vec<Filter>, StoreError> {
    let route = registry::routes(tx).await?.into_iter().find(|route| route.destination == destination);
    Ok(route.map(|route| route.filters).unwrap_or_default())
}

fn takes(filter: &Filter, Candidate { key, source, account, kind, thin, .. }: &Candidate) -> bool {
    filter.covers(source, account.as_deref())
        && if key.is_fact() { filter.takes_fact(kind) } else { filter.takes_event(kind, *thin) }
}

/// Whether a message with deliveries in these states may get another.
fn is_free(states: &[DeliveryState], never_owed: bool) -> bool {
    states.iter().all(|state| !never_owed && !matches!(state, DeliveryState::Waiting | DeliveryState::Dead))
}
