//! One lane's turn: the attempts that are made under one lease, one after another.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use tokio_util::sync::CancellationToken;

use super::{
    Outlet, START_WITHIN,
    attempt::{Class, Reply},
    health::{Blame, Evidence, Permit},
    supersede,
};
use crate::{
    DeliveryState, Engine, Message,
    clock::{Millis, millis},
    store::{
        StoreError, codec,
        exchange::{Attempt, Delivery, Lease, Settled, Settlement},
    },
};

/// A turn starts no further attempt after this long, so that other lanes get theirs and results reach the disk.
const TURN: Millis = 100;
/// An outage costs a delivery no attempt for as long as Stripe itself would have tried.
const GRACE: Millis = 3 * 86_400_000;
/// One lease that was never settled is a restart. After this many in a row, an attempt may be what kills the process.
const SUSPECT_LAPSES: u32 = 2;
/// After this many tries, a `Retry-After` may be meant for this delivery alone.
const RETRY_AFTER_TRIES: u32 = 3;
/// Keeps a postponed delivery from spinning.
const LEAST_POSTPONEMENT: Millis = 10;

/// A lease that a worker holds.
pub(crate) struct Held {
    pub lease: Lease,
    /// The steady time after which an attempt could outlast the lease.
    pub start_by: Millis,
}

impl Held {
    /// `asked_at` is the steady time from before the claim, so it is no later than the lease's start.
    pub fn new(lease: Lease, asked_at: Millis) -> Self {
        Self { lease, start_by: asked_at + START_WITHIN }
    }

    /// Whether its next attempt has to be made alone, and counted beforehand.
    pub fn is_suspect(&self) -> bool {
        self.lease.lapses >= SUSPECT_LAPSES
    }

    /// Gives the lane back with nothing attempted.
    pub fn hand_back(self) -> Settlement {
        Settlement { lane: self.lease.lane, token: self.lease.token, settled: Vec::new(), marks: Vec::new() }
    }
}

/// What a turn works with.
#[derive(Clone)]
pub(crate) struct Turn {
    pub engine: Engine,
    pub outlet: Arc<Outlet>,
    /// No further attempt starts once this fires.
    pub stop: CancellationToken,
    /// The attempt in flight is dropped once this fires.
    pub abandon: CancellationToken,
}

impl Turn {
    pub async fn take(&self, mut held: Held, permit: Permit) -> Settlement {
        let (clock, destination) = (self.engine.clock(), &self.outlet.destination);
        let mut deliveries = VecDeque::from(std::mem::take(&mut held.lease.deliveries));
        let (mut settled, mut marked, mut unused) = (Vec::new(), BTreeSet::new(), Some(permit));
        let ends_at = if held.is_suspect() { Millis::MIN } else { clock.steady() + TURN };
        let mut may_look_past = permit.probe && !held.is_suspect();
        while let Some(mut delivery) = deliveries.pop_front() {
            let topics = supersede::topics(destination, &delivery);
            if let Some(reason) = supersede::reason_to_skip(&delivery, &topics, &held.lease.marks) {
                let about = &delivery.about;
                tracing::debug!(
                    destination = destination.name,
                    id = about.id,
                    kind = about.kind,
                    reason,
                    "delivery skipped"
                );
                settled.push(Settled { note: Some(reason), ..unchanged(&delivery, DeliveryState::Skipped) });
                continue;
            }
            let next = || {
                let mut health = self.outlet.health();
                let go_on = clock.steady() < ends_at && health.outage().is_none() && !self.stop.is_cancelled();
                go_on.then(|| health.admit(destination, clock.millis())).flatten()
            };
            let Some(permit) = unused.take().or_else(next) else { break };
            let Some(Some((result, own_fault))) =
                self.abandon.run_until_cancelled(self.try_one(&held, &mut delivery, permit)).await
            else {
                break;
            };
            for (rule, topic) in topics.into_iter().filter(|_| result.state == DeliveryState::Done) {
                if let Some(mark) = supersede::mark(rule, &delivery, held.lease.marks.get(&topic)) {
                    held.lease.marks.insert(topic.clone(), mark);
                    marked.insert(topic);
                }
            }
            settled.push(result);
            // A probe begins with the lane's oldest delivery, so that an outage doesn't reorder it. If that one may be
            // the trouble itself, the one that was tried least lately goes straight after.
            if std::mem::take(&mut may_look_past)
                && own_fault
                && !self.stop.is_cancelled()
                && let Some(at) = (0..deliveries.len()).min_by_key(|&at| deliveries[at].failed_at)
            {
                deliveries.make_contiguous()[..=at].rotate_right(1);
                unused = Some(Permit { probe: true });
            }
        }
        if let Some(permit) = unused.filter(|_| settled.iter().all(|one| one.attempt.is_none())) {
            self.outlet.health().unused(permit);
        }
        let marks = marked.iter().filter_map(|topic| held.lease.marks.remove_entry(topic)).collect();
        Settlement { settled, marks, ..held.hand_back() }
    }

    /// Makes one attempt, unless the store or the lease doesn't allow it now. Also tells whether an outage excused a
    /// failure that the delivery may have caused.
    async fn try_one(&self, held: &Held, delivery: &mut Delivery, permit: Permit) -> Option<(Settled, bool)> {
        let (clock, destination) = (self.engine.clock(), &self.outlet.destination);
        delivery.attempts = delivery.attempts.saturating_sub(self.outlet.health().take_refund(delivery.id));
        let message = if held.is_suspect() && delivery.attempts >= destination.retry.attempts {
            Err(StoreError::data("the process ended during each of its attempts"))
        } else {
            self.message(delivery).await
        };
        let message = match message {
            Ok(message) => Ok(message),
            Err(StoreError::Data(why)) => Err(Reply::new(Class::Refused, why)),
            Err(StoreError::Unavailable(_)) => return None,
        };
        if held.is_suspect() && message.is_ok() {
            self.engine
                .inner
                .store
                .charge(destination.name.clone(), &held.lease, delivery.id)
                .await
                .ok()?
                .then_some(())?;
        }
        if clock.steady() > held.start_by {
            return None;
        }
        let started_at = clock.millis();
        let reply = match message {
            Ok(message) => self.outlet.attempt(&self.engine, message, delivery.message.is_fact()).await,
            Err(refusal) => refusal,
        };
        let failed_alike_at = delivery.failed_at.filter(|_| delivery.failed_with == reply.status);
        let evidence =
            Evidence { delivery: delivery.id, permit, started_at, ended_at: clock.millis(), failed_alike_at };
        let reached_the_app = reply.class != Class::Away || reply.status.is_some();
        let heeded_enough = reply.retry_after.is_none() || delivery.tries >= RETRY_AFTER_TRIES;
        let settled = self.conclude(delivery, evidence, reply);
        let own_fault = settled.wait.is_none() && reached_the_app && heeded_enough;
        Some((settled, own_fault))
    }

    async fn message(&self, delivery: &mut Delivery) -> Result<Message, StoreError> {
        let packed = match delivery.packed.take() {
            Some(packed) => Some(packed),
            None => self.engine.inner.store.packed_body(delivery.message).await?,
        };
        let body = codec::unpack(&packed.ok_or_else(|| StoreError::data("its body was erased"))?)?.into();
        let (about, superseded) = (&delivery.about, !delivery.message.is_fact() && supersede::is_superseded(delivery));
        Ok(Message { id: about.id.clone(), kind: about.kind.clone(), source: about.source.clone(), body, superseded })
    }

    /// Works out the delivery's new state, and logs it.
    fn conclude(&self, delivery: &Delivery, evidence: Evidence, reply: Reply) -> Settled {
        let destination = &self.outlet.destination;
        let (name, id, kind) = (&destination.name, &delivery.about.id, &delivery.about.kind);
        let (took, succeeded) = (evidence.ended_at - evidence.started_at, reply.class == Class::Accepted);
        self.outlet.meters().attempted(succeeded, took, evidence.ended_at - delivery.owed_at);
        let excused = self.is_excused(evidence, &reply) && evidence.ended_at - delivery.owed_at < GRACE;
        let attempts = delivery.attempts + u32::from(!excused);
        let asked = reply.retry_after.unwrap_or(0);
        let wait = match reply.class {
            Class::Accepted | Class::Refused => None,
            Class::Postponed if excused => Some(asked.clamp(LEAST_POSTPONEMENT, GRACE)),
            // The outage holds it back, and it keeps its place.
            _ if excused => Some(0),
            _ => destination.retry.wait_after(attempts, fastrand::u8(..)).map(millis),
        };
        let state = match wait {
            _ if succeeded => DeliveryState::Done,
            Some(_) => DeliveryState::Waiting,
            None => DeliveryState::Dead,
        };
        let error = || reply.summary(&destination.target);
        match state {
            DeliveryState::Done => {
                tracing::debug!(destination = name, id, kind, status = reply.status, ms = took, "delivered")
            }
            DeliveryState::Dead => tracing::warn!(destination = name, id, kind, error = error(), "delivery dead"),
            _ if excused => tracing::debug!(destination = name, id, kind, error = error(), "attempt failed"),
            _ => tracing::warn!(destination = name, id, kind, error = error(), "attempt failed"),
        }
        let attempt =
            Attempt { started_at: evidence.started_at, took, succeeded, status: reply.status, reply: reply.text };
        Settled {
            attempts,
            tries: delivery.tries + 1,
            wait: (!excused || reply.class == Class::Postponed).then(|| wait.unwrap_or(0)),
            attempt: Some(attempt),
            ..unchanged(delivery, state)
        }
    }

    /// Updates the destination's health, and tells whether the attempt failed through no fault of the delivery's.
    fn is_excused(&self, evidence: Evidence, reply: &Reply) -> bool {
        let (destination, mut health) = (&self.outlet.destination, self.outlet.health());
        let was_out = health.outage().is_some();
        let excused = match reply.class {
            Class::Accepted => {
                health.succeeded(evidence);
                false
            }
            Class::Refused => false,
            Class::Postponed => true,
            Class::Failed | Class::Gateway | Class::Away => {
                health.failed(evidence, reply, &reply.summary(&destination.target)) == Blame::Outage
            }
        };
        match (was_out, health.outage()) {
            (false, Some(outage)) => {
                tracing::warn!(destination = destination.name, error = outage.cause, "outage began")
            }
            (true, None) => tracing::info!(destination = destination.name, "outage ended"),
            _ => {}
        }
        excused
    }
}

fn unchanged(delivery: &Delivery, state: DeliveryState) -> Settled {
    let Delivery { id, attempts, tries, .. } = *delivery;
    Settled { delivery: id, state, attempts, tries, wait: Some(0), note: None, attempt: None }
}
