//! One lane's turn: the attempts that are made under one lease, one after another.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use super::{
    Deliverer, DestinationClient, START_WITHIN,
    attempt::{AttemptResult, ResultKind},
    health::Permit,
    supersede,
};
use crate::{
    DeliveryState, Message,
    clock::{Millis, millis},
    store::{
        StoreError, codec,
        exchange::{Lease, LeasedDelivery, PER_LEASE, Settled, Settlement, TopicKind},
        notices::Notice,
    },
};

/// A turn starts no further attempt after this long, so that other lanes get theirs and results reach the disk.
const TURN: Millis = 100;
/// One lease that was never settled is a restart. After this many in a row, an attempt may be what kills the process.
const SUSPECT_LAPSES: u32 = 2;
/// A delivery that has killed the process this often is dead, however long `retry` would go on.
const MAX_CRASHES: u32 = 8;
/// After this many tries, a `Retry-After` may be meant for this delivery alone.
const RETRY_AFTER_TRIES: u32 = 3;
/// A lane's oldest delivery may be bad in itself, so one more is tried early before the rest are left to their backoff.
const EARLY_FAILURES: usize = 2;
/// How soon a lane looks again whether the attempt at a twin has ended.
const TWIN_POLL: Duration = Duration::from_millis(20);
/// How soon a fact looks again whether the ledger has caught up.
const CATCH_UP_POLL: Millis = 500;

/// A lease that a worker holds.
pub(crate) struct HeldLease {
    pub lease: Lease,
    /// The settings that it was claimed under, whose timeout it covers.
    pub client: Arc<DestinationClient>,
    /// The steady time after which an attempt could outlast the lease.
    pub start_by: Millis,
    /// How many pauses there had been when it was asked for.
    pub pauses: u64,
}

impl HeldLease {
    /// `asked_at` is the steady time from before the claim, so it is no later than the lease's start.
    pub fn new(lease: Lease, client: Arc<DestinationClient>, asked_at: Millis, pauses: u64) -> Self {
        Self { lease, client, start_by: asked_at + START_WITHIN, pauses }
    }

    /// Whether its next attempt has to be made alone, and counted beforehand.
    pub fn is_suspect(&self) -> bool {
        self.lease.lapses >= SUSPECT_LAPSES
    }

    /// Gives the lane back with nothing attempted.
    pub fn hand_back(self) -> Settlement {
        let Lease { lane, token, locks, .. } = self.lease;
        Settlement { lane, token, locks, ..Settlement::default() }
    }
}

/// What a turn works with.
#[derive(Clone)]
pub(crate) struct Turn {
    pub deliverer: Arc<Deliverer>,
    pub client: Arc<DestinationClient>,
    /// No further attempt starts once this fires.
    pub stop: CancellationToken,
    /// The attempt in flight is dropped once this fires.
    pub abandon: CancellationToken,
}

/// What came of a delivery that was ready to go.
struct Tried {
    settled: Settled,
    /// Whether an outage excused a failure that the delivery may have caused.
    may_be_at_fault: bool,
}

impl Turn {
    pub async fn take(&self, mut held: HeldLease, permit: Permit) -> Settlement {
        let clock = &self.deliverer.store.clock;
        let destination = &self.client.destination;
        let ends_at = if held.is_suspect() { Millis::MIN } else { clock.steady() + TURN };
        let mut deliveries = VecDeque::from(std::mem::take(&mut held.lease.deliveries));
        let mut done = Settlement::default();
        let mut changed_topics = BTreeSet::new();
        let mut unused = Some(permit);
        let mut may_look_past = permit.probe && !held.is_suspect();
        let mut early_failures = 0;
        while done.settled.len() < PER_LEASE
            && let Some(mut delivery) = deliveries.pop_front()
        {
            if let Some(settled) = self.settle_untried(&delivery, &held.lease) {
                done.settled.push(settled);
                continue;
            }
            if delivery.is_early && early_failures == EARLY_FAILURES {
                continue;
            }
            let mut twins = delivery.topics.iter().filter(|topic| topic.kind == TopicKind::Twin);
            if twins.any(|topic| !held.lease.locks.contains(&topic.name)) {
                tokio::time::sleep(TWIN_POLL).await;
                break;
            }
            let next = || {
                let mut health = self.client.health();
                let go_on = clock.steady() < ends_at && !health.is_down() && !self.stop.is_cancelled();
                go_on.then(|| health.admit(destination, clock.millis())).flatten()
            };
            let Some(permit) = unused.take().or_else(next) else { break };
            let trying = self.abandon.run_until_cancelled(self.try_one(&held, &mut delivery, permit));
            let Some(Tried { settled, may_be_at_fault }) = trying.await.flatten() else { break };
            if settled.attempt.is_none() {
                unused = Some(permit);
            } else if settled.state == DeliveryState::Done {
                done.follow_ups.extend(supersede::follow_up(&delivery, &held.lease.history));
                done.ends_holds |= delivery.about.kind == supersede::CREATED;
                for topic in &delivery.topics {
                    if let Some(news) = supersede::accepted(topic.kind, &delivery, held.lease.history.get(&topic.name))
                    {
                        held.lease.history.insert(topic.name.clone(), news);
                        changed_topics.insert(topic.name.clone());
                    }
                }
            } else {
                early_failures += usize::from(delivery.is_early);
            }
            done.settled.push(settled);
            // A probe begins with the lane's oldest delivery, so that an outage doesn't reorder it. If that one may be
            // the trouble itself, the one that was tried least lately goes straight after.
            if std::mem::take(&mut may_look_past)
                && may_be_at_fault
                && !self.stop.is_cancelled()
                && let Some(at) = (0..deliveries.len()).min_by_key(|&at| deliveries[at].failed_at)
            {
                deliveries.make_contiguous()[..=at].rotate_right(1);
                unused = Some(Permit { probe: true });
            }
        }
        if let Some(permit) = unused.filter(|_| done.settled.iter().all(|one| one.attempt.is_none())) {
            self.client.health().unused(permit);
        }
        let accepted = changed_topics.iter().filter_map(|topic| held.lease.history.remove_entry(topic)).collect();
        let Lease { lane, token, locks, .. } = held.lease;
        Settlement { lane, token, locks, accepted, ..done }
    }

    /// What becomes of a delivery that is out of date, or may be.
    fn settle_untried(&self, delivery: &LeasedDelivery, lease: &Lease) -> Option<Settled> {
        let about = &delivery.about;
        if let Some(reason) = supersede::reason_to_skip(delivery, &lease.history) {
            let destination = &self.client.destination.name;
            tracing::debug!(destination, id = about.id, kind = about.kind, reason, "delivery skipped");
            return Some(Settled { note: Some(reason), ..Settled::new(delivery, DeliveryState::Skipped) });
        }
        let is_state = !delivery.message.is_fact() || about.kind.ends_with(".changed") || about.kind == "order.pending";
        let may_be_stale = delivery.is_catching_up && is_state || delivery.notice == Some(Notice::InDoubt);
        may_be_stale.then(|| Settled::held(delivery, CATCH_UP_POLL))
    }

    /// Makes one attempt, unless the store or the lease doesn't allow it now.
    async fn try_one(&self, held: &HeldLease, delivery: &mut LeasedDelivery, permit: Permit) -> Option<Tried> {
        let clock = &self.deliverer.store.clock;
        let destination = &self.client.destination;
        let crashes = held.lease.lapses.saturating_sub(SUSPECT_LAPSES).min(delivery.attempts);
        let message =
            if held.is_suspect() && (delivery.attempts >= destination.retry.attempts || crashes >= MAX_CRASHES) {
                Err(StoreError::data("the process ended during each of its attempts"))
            } else {
                self.message(delivery).await
            };
        let message = match message {
            Ok(message) => Ok(message),
            Err(StoreError::Data(why)) => Err(AttemptResult::new(ResultKind::Refused, why)),
            Err(_) => return None,
        };
        if let Ok(Message { body, .. }) = &message {
            let hold = delivery.owed_at + millis(self.deliverer.settings.get().rules.session_wait) - clock.millis();
            if hold > 0 && supersede::overtakes_creation(destination, delivery, &held.lease.history, body) {
                return Some(Tried { settled: Settled::held(delivery, hold), may_be_at_fault: false });
            }
            if held.is_suspect() {
                let charging = self.deliverer.store.charge(destination.name.clone(), &held.lease, delivery.id);
                charging.await.ok()?.then_some(())?;
            }
        }
        if clock.steady() > held.start_by || held.pauses != self.deliverer.pauses() {
            return None;
        }
        let started_at = clock.millis();
        let result = match message {
            Ok(message) => {
                self.client
                    .attempt(&self.deliverer.settings.get(), clock.now(), message, delivery.message.is_fact())
                    .await
            }
            Err(refusal) => refusal,
        };
        let reached_the_app = result.kind != ResultKind::Away || result.status.is_some();
        let heeded_enough = result.retry_after.is_none() || delivery.tries >= RETRY_AFTER_TRIES;
        let settled = self.client.conclude(delivery, permit, started_at..clock.millis(), result);
        Some(Tried { may_be_at_fault: settled.wait.is_none() && reached_the_app && heeded_enough, settled })
    }

    async fn message(&self, delivery: &mut LeasedDelivery) -> Result<Message, StoreError> {
        let packed = match delivery.packed.take() {
            Some(packed) => Some(packed),
            None => self.deliverer.store.packed_body(delivery.message).await?,
        };
        let body = codec::unpack(&packed.ok_or_else(|| StoreError::data("its body was erased"))?)?.into();
        let about = &delivery.about;
        let superseded = !delivery.message.is_fact() && supersede::is_superseded(delivery);
        Ok(Message { id: about.id.clone(), kind: about.kind.clone(), source: about.source.clone(), body, superseded })
    }
}
