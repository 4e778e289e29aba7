//! Tells a destination that is down from a delivery that it can't take, and says when an attempt may start.
//!
//! This is per instance, and pure: the time is passed in.

use std::collections::VecDeque;

use super::attempt::{Class, Reply};
use crate::{
    Destination,
    clock::{Millis, millis},
};

/// This many different deliveries failing in a row is an outage, whatever they were answered.
const OUTAGE_STREAK: usize = 5;
/// The wait before the first probe. It doubles from here, so a blip costs little.
const FIRST_PROBE_GAP: Millis = 50;
const MAX_PROBE_GAP: Millis = 15_000;
/// A new delivery tells more than an old one, so its probe needn't wait longer than this.
const FRESH_PROBE_GAP: Millis = 1_000;
/// A mistaken `Retry-After` mustn't stop deliveries for days.
const MAX_RETRY_AFTER: Millis = 3_600_000;
/// Timers are coarser than a high rate's interval, so this much unused time may be made up.
const RATE_SLACK_MS: f64 = 10.0;
/// Bounds the lists of deliveries that are remembered.
const REMEMBERED: usize = 256;

/// Leave to start one attempt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Permit {
    pub probe: bool,
}

/// A finished attempt, and what is known of its delivery.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Evidence {
    pub delivery: i64,
    pub permit: Permit,
    pub started_at: Millis,
    pub ended_at: Millis,
    /// When its last try failed, if that was with the same status code as this one.
    pub failed_alike_at: Option<Millis>,
}

/// Whose fault a failure was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    Delivery,
    Outage,
}

#[derive(Clone, Debug)]
pub(crate) struct Outage {
    pub since: Millis,
    /// The last failure, in words fit for a log.
    pub cause: String,
    gap: Millis,
    probed_at: Millis,
    /// What `Retry-After` asked for.
    not_before: Millis,
}

#[derive(Debug, Default)]
pub(crate) struct Health {
    outage: Option<Outage>,
    /// When the latest attempt to succeed was started. An app that is shutting down still finishes earlier requests, so
    /// the end of a success proves nothing.
    proven_at: Millis,
    /// The different deliveries that failed since the last success, with the attempts that it has cost them.
    streak: Vec<(i64, u32)>,
    /// Attempts that were counted before the outage showed, and are given back.
    refunds: VecDeque<(i64, u32)>,
    /// Deliveries that got a 502 or the like both before and after another's success.
    culprits: VecDeque<i64>,
    rate_opens_at: f64,
}

impl Health {
    pub fn outage(&self) -> Option<&Outage> {
        self.outage.as_ref()
    }

    /// When the next attempt may start.
    pub fn opens_at(&self, now: Millis) -> Millis {
        // Written so that a clock that is set back can't hold a probe up.
        let probe = self
            .outage
            .as_ref()
            .map_or(0, |it| if now < it.probed_at { now } else { (it.probed_at + it.gap).max(it.not_before) });
        probe.max(self.rate_opens_at.ceil() as Millis)
    }

    pub fn admit(&mut self, destination: &Destination, now: Millis) -> Option<Permit> {
        if self.opens_at(now) > now {
            return None;
        }
        if let Some(rate) = destination.rate {
            let interval = 1000.0 / rate;
            let slack = if interval < RATE_SLACK_MS { RATE_SLACK_MS } else { 0.0 };
            self.rate_opens_at = self.rate_opens_at.max(now as f64 - slack) + interval;
        }
        if let Some(outage) = &mut self.outage {
            outage.gap = (outage.gap * 2).clamp(FIRST_PROBE_GAP, MAX_PROBE_GAP).min(millis(destination.retry.max));
            outage.probed_at = now;
        }
        Some(Permit { probe: self.outage.is_some() })
    }

    /// Takes back a permit that found nothing to attempt.
    pub fn unused(&mut self, permit: Permit) {
        if let Some(outage) = self.outage.as_mut().filter(|_| permit.probe) {
            outage.gap /= 2;
            outage.probed_at -= outage.gap;
        }
    }

    /// Brings the next probe forward for a delivery that has just become due.
    pub fn expect_fresh(&mut self) {
        if let Some(outage) = &mut self.outage {
            outage.gap = outage.gap.min(FRESH_PROBE_GAP);
        }
    }

    /// The attempts that a delivery gets back.
    pub fn take_refund(&mut self, delivery: i64) -> u32 {
        let at = self.refunds.iter().position(|&(id, _)| id == delivery);
        at.and_then(|at| self.refunds.remove(at)).map_or(0, |(_, attempts)| attempts)
    }

    pub fn succeeded(&mut self, evidence: Evidence) {
        self.proven_at = self.proven_at.max(evidence.started_at);
        if self.outage.as_ref().is_none_or(|outage| evidence.permit.probe || evidence.started_at > outage.since) {
            self.outage = None;
            self.streak.clear();
        }
    }

    /// Judges a reply of class `Failed`, `Gateway` or `Away`.
    pub fn failed(&mut self, evidence: Evidence, reply: &Reply, cause: &str) -> Blame {
        let Evidence { delivery, permit, ended_at, failed_alike_at, .. } = evidence;
        if self.streak.len() < OUTAGE_STREAK && self.streak.iter().all(|&(id, _)| id != delivery) {
            self.streak.push((delivery, 0));
        }
        let widespread = self.streak.len() == OUTAGE_STREAK;
        let singled_out = !permit.probe && failed_alike_at.is_some_and(|at| at <= self.proven_at);
        let blame = match reply.class {
            Class::Away => Blame::Outage,
            _ if singled_out => Blame::Delivery,
            _ if widespread => Blame::Outage,
            Class::Gateway if self.outage.is_some() || !self.culprits.contains(&delivery) => Blame::Outage,
            _ => Blame::Delivery,
        };
        if blame == Blame::Outage || widespread {
            self.continue_outage(reply, cause, ended_at);
        } else if reply.class == Class::Gateway {
            if !self.culprits.contains(&delivery) {
                remember(&mut self.culprits, delivery);
            }
        } else {
            // It answers again, even if only to refuse this one.
            self.outage = self.outage.take().filter(|_| !permit.probe);
            if let Some((_, cost)) = self.streak.iter_mut().find(|(id, _)| *id == delivery).filter(|_| !singled_out) {
                *cost += 1;
            }
        }
        if widespread {
            for (id, cost) in self.streak.iter_mut().filter(|(_, cost)| *cost > 0) {
                remember(&mut self.refunds, (*id, std::mem::take(cost)));
            }
        }
        blame
    }

    fn continue_outage(&mut self, reply: &Reply, cause: &str, now: Millis) {
        let fresh = Outage { since: now, cause: String::new(), gap: FIRST_PROBE_GAP, probed_at: now, not_before: 0 };
        let outage = self.outage.get_or_insert(fresh);
        cause.clone_into(&mut outage.cause);
        if let Some(wait) = reply.retry_after {
            outage.not_before = now + wait.min(MAX_RETRY_AFTER);
        }
    }
}

fn remember<T>(list: &mut VecDeque<T>, item: T) {
    list.truncate(REMEMBERED - 1);
    list.push_front(item);
}
