//! When Stripe was sending a source's events to another URL, before a cut-over or after going back. Whatever served that
//! URL has dealt with them, so they are history rather than missed.
//!
//! Stripe keeps no record of where an event went. It gives an endpoint's present URL, the time of its latest edit, and the
//! number of endpoints that have yet to accept an event. Where those can't decide, a person is asked.
//!
//! This is pure. Times are Unix seconds.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, Serialize};

use super::{recovery::RETENTION, scope::Senders};
use crate::store::missed::Arrivals;

/// An endpoint that leads here this soon after the first start is taken to have done so all along.
const PROMPT_LOOK: i64 = 60;
/// How long Stripe tries to send an event, at most.
const RETRIED_FOR: i64 = 3 * 86_400;

/// What the looks at an account's endpoints have shown so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Routing {
    /// The URLs of the endpoints that may be the source's, by id.
    urls: BTreeMap<String, String>,
    /// Whether one of them was certain to be.
    was_named: bool,
    /// The arrivals up to this event have been counted.
    pub seen_to: i64,
    /// The first and last sign that events come here, since they last didn't.
    here: Option<(i64, i64)>,
    /// The periods in which they certainly didn't. The last may have no end yet.
    away: Vec<Range<i64>>,
    /// When the endpoints were last edited.
    edited_at: Option<i64>,
    /// The periods between two looks that showed the same URL and an edit, which may have been one that was undone.
    edited: Vec<Range<i64>>,
    /// Whether Stripe has, or may have, any endpoint to send to.
    has_endpoints: bool,
    /// Whether the source's endpoint is disabled, which makes an event that nobody got look delivered.
    is_disabled: bool,
}

/// One look at an account's endpoints.
pub(super) struct Look<'a> {
    pub senders: &'a Senders<'a>,
    /// Whether the key may read them.
    pub is_allowed: bool,
    /// The webhooks since the last look.
    pub arrivals: Arrivals,
    pub first_start: i64,
    pub now: i64,
}

/// The periods whose events another URL got.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Elsewhere {
    certainly: Vec<Range<i64>>,
    /// Here it did if Stripe has no endpoint left to send an event to.
    possibly: Vec<Range<i64>>,
    /// Here such an event either went to another URL or, with the endpoint disabled, nowhere.
    #[serde(default)]
    doubtfully: Vec<Range<i64>>,
    /// Stripe has given up on events from before this second.
    #[serde(default)]
    retried_since: i64,
}

/// Why an event didn't come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Absence {
    Missed,
    SentElsewhere,
    /// Delivering it could repeat an order, and leaving it could lose one.
    Unknown,
}

impl Routing {
    pub fn is_here(&self) -> bool {
        self.here.is_some()
    }

    pub fn observe(&mut self, Look { senders, is_allowed, arrivals, first_start, now }: Look) {
        let is_named = senders.is_named();
        let has_new_url =
            senders.all().any(|endpoint| self.urls.get(&endpoint.id).is_some_and(|url| *url != endpoint.url));
        let has_moved = has_new_url || (is_named && !self.was_named && !self.urls.is_empty());
        let is_disabled = senders.disabled().next().is_some();
        let edit = senders.edited_at().filter(|at| self.edited_at.is_some_and(|earlier| *at > earlier));
        let span = arrivals.first.zip(arrivals.last).map(|(first, last)| (first / 1000, last / 1000));
        let first_sign = span.map(|(first, _)| first).or(is_named.then_some(now));
        let last_sign = if is_named { Some(now) } else { span.map(|(_, last)| last) };
        match (self.here, first_sign.zip(last_sign)) {
            (Some((since, until)), _) => {
                if edit.is_some() && !has_moved && !is_disabled && !self.is_disabled {
                    self.edited.retain(|period| period.end > now - RETENTION);
                    self.edited.push(until..now + 1);
                }
                let until = last_sign.unwrap_or(until);
                self.here = Some((since, until));
                if has_new_url && !is_named {
                    self.here = None;
                    self.away.push(until + 1..i64::MAX);
                }
            }
            (None, Some((mut since, until))) => {
                let moved_at = edit.map_or(since, |at| at.min(since));
                match self.away.last_mut() {
                    Some(open) => open.end = moved_at,
                    None if has_moved => self.away.push(0..moved_at),
                    None if is_named && now - first_start <= PROMPT_LOOK => since = 0,
                    None => {}
                }
                self.here = Some((since, until));
            }
            (None, None) if has_moved && self.away.is_empty() => self.away.push(0..i64::MAX),
            (None, None) => {}
        }
        self.urls = senders.candidates().map(|endpoint| (endpoint.id.clone(), endpoint.url.clone())).collect();
        self.was_named = is_named;
        self.seen_to = arrivals.seen_to;
        self.has_endpoints = !is_allowed || senders.all().next().is_some();
        self.is_disabled = is_disabled;
        self.edited_at = senders.edited_at();
    }

    /// A database that is behind has lost events that were delivered to it, so there Stripe's word for that tells nothing.
    pub fn elsewhere(&self, is_behind: bool, now: i64) -> Elsewhere {
        let mut possibly = Vec::new();
        if self.has_endpoints {
            possibly.push(0..self.here.map_or(i64::MAX, |(since, _)| since + 1));
            let has_gone_quiet = !self.was_named && !self.is_disabled && !is_behind;
            possibly.extend(self.here.filter(|_| has_gone_quiet).map(|(_, until)| until + 1..i64::MAX));
        }
        let doubtfully = if is_behind { Vec::new() } else { self.edited.clone() };
        Elsewhere { certainly: self.away.clone(), possibly, doubtfully, retried_since: now - RETRIED_FOR }
    }
}

impl Elsewhere {
    /// `is_count_telling` says that some listed event has no endpoint left to go to. Otherwise another endpoint may be
    /// failing all of them, and an event's being pending says nothing about ours.
    pub fn explain(&self, created: i64, body: &[u8], is_count_telling: bool) -> Absence {
        let pending = pending(body);
        let is_delivered = pending == Some(0);
        let is_in = |periods: &[Range<i64>]| periods.iter().any(|period| period.contains(&created));
        let is_elsewhere = match self.certainly.iter().find(|period| period.contains(&created)) {
            Some(period) => {
                // While the endpoint leads elsewhere, Stripe's retries go there too.
                let is_retried_there = period.end == i64::MAX && created >= self.retried_since;
                pending.is_none() || is_delivered || !is_count_telling || is_retried_there
            }
            None => is_delivered && is_in(&self.possibly),
        };
        if is_elsewhere {
            Absence::SentElsewhere
        } else if (pending.is_none() || is_delivered) && is_in(&self.doubtfully) {
            Absence::Unknown
        } else {
            Absence::Missed
        }
    }
}

/// How many endpoints have yet to accept the event. A thin one doesn't say.
pub(super) fn pending(body: &[u8]) -> Option<u64> {
    #[derive(Deserialize)]
    struct Pending {
        pending_webhooks: u64,
    }
    serde_json::from_slice(body).ok().map(|event: Pending| event.pending_webhooks)
}
