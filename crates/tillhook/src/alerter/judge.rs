//! Decides which episodes begin and end. An episode ends only on evidence that every instance would accept.

use std::{collections::BTreeMap, sync::Arc};

use super::messages;
use crate::{
    AlertKind,
    clock::Millis,
    metrics::{Outage, SignatureFailure},
    store::{
        alerts::{Episode, Phase},
        overview::{AlertChange, DestinationOverview, Overview},
        registry::SILENCE_MS,
    },
    worker::Stall,
};

const HOUR: Millis = 3_600_000;
const DAY: Millis = 86_400_000;
/// An episode that goes on is rewritten no more often than this.
const REFRESH: Millis = 60_000;
/// A delivery has this many times `alert_after` to succeed by itself.
const FAILING_FOR: i64 = 5;

/// What this instance knows and the store doesn't.
pub(super) struct Observed {
    pub now: Millis,
    pub alert_after: Millis,
    pub is_shared: bool,
    pub instance: i64,
    pub sources: Vec<String>,
    /// Its destinations, each with its outage.
    pub outages: BTreeMap<String, Option<Arc<Outage>>>,
    /// When an event last verified, by the subject of its stream.
    pub verified_at: BTreeMap<String, Millis>,
    pub signature_failures: BTreeMap<String, SignatureFailure>,
    /// When a request was last turned away for lack of room.
    pub shed_at: Option<Millis>,
    pub stalls: Vec<Stall>,
}

pub(super) fn changes(local: &Observed, overview: &Overview) -> Vec<AlertChange> {
    let episodes = overview.episodes.iter().filter(|episode| episode.phase != Phase::Ended).cloned().collect();
    let mut judge = Judge { local, episodes, changes: Vec::new() };
    judge.end_lapsed(&overview.destinations);
    for destination in &overview.destinations {
        judge.outage(destination);
        judge.missing(destination);
        judge.failing(destination);
        judge.dead(destination);
    }
    judge.missing_sources(&overview.sources_in_use);
    judge.signatures();
    judge.stalls();
    judge.shed_requests();
    judge.changes
}

struct Judge<'a> {
    local: &'a Observed,
    /// Those that are under way.
    episodes: Vec<Episode>,
    changes: Vec<AlertChange>,
}

impl Judge<'_> {
    fn episode(&self, kind: AlertKind, subject: &str) -> Option<&Episode> {
        self.episodes.iter().find(|one| one.kind == kind && one.subject == subject)
    }

    fn clear_if(&mut self, is_over: impl Fn(&Episode) -> bool) {
        let over = self.episodes.extract_if(.., |episode| is_over(episode));
        self.changes.extend(over.map(|episode| AlertChange::Clear(episode.kind, episode.subject)));
    }

    /// Says that the trouble is there now. It opens once it has lasted for `delay`.
    fn raise(&mut self, kind: AlertKind, subject: &str, text: &str, delay: Millis, mark: i64) {
        self.raise_as_of(Episode { mark, ..Episode::new(kind, subject, text, self.local.now) }, delay);
    }

    fn raise_as_of(&mut self, mut episode: Episode, delay: Millis) {
        let now = self.local.now;
        let known = self.episode(episode.kind, &episode.subject);
        if known.is_none_or(|known| known.phase != Phase::Open) && now - known.unwrap_or(&episode).since < delay {
            episode.phase = Phase::Suspected;
        }
        let is_news = |known: &Episode| {
            (known.phase, known.mark) != (episode.phase, episode.mark) || episode.seen_at - known.seen_at >= REFRESH
        };
        if known.is_none_or(is_news) {
            self.changes.push(AlertChange::Raise(episode));
        }
    }

    /// Ends the episodes that nothing else would: those of a retired destination, and those with no recent sign.
    fn end_lapsed(&mut self, destinations: &[DestinationOverview]) {
        use AlertKind::*;
        let now = self.local.now;
        self.clear_if(|episode| match episode.kind {
            FailingDeliveries | DeadDeliveries | Outage | DestinationMissing => {
                destinations.iter().all(|one| one.name != episode.subject)
            }
            UnusableEvent | OtherRelease | AccountNotTaken => now - episode.seen_at > DAY,
            RequestsRefused => now - episode.seen_at > HOUR,
            // The instance that it was about has gone.
            Stalled | TwoApps => now - episode.seen_at > 2 * REFRESH,
            // Stripe has stopped retrying by then.
            _ => now - episode.seen_at > 3 * DAY,
        });
    }

    /// Another instance may reach what this one can't, so it is an outage only while no instance gets anything through.
    fn outage(&mut self, DestinationOverview { name, is_paused, counts, writer, .. }: &DestinationOverview) {
        let waiting = counts.waiting;
        let done = counts.done as i64;
        self.clear_if(|one| {
            one.kind == AlertKind::Outage && one.subject == *name && (one.mark != done || waiting == 0)
        });
        if let Some(Some(outage)) = self.local.outages.get(name).filter(|_| waiting > 0 && !is_paused) {
            let message = if writer.is_some() { messages::tables_outage } else { messages::outage };
            self.raise(AlertKind::Outage, name, &message(name, outage), self.local.alert_after, done);
        }
    }

    fn missing(&mut self, DestinationOverview { name, seen_at, .. }: &DestinationOverview) {
        if self.local.outages.contains_key(name) || self.local.now - seen_at < SILENCE_MS {
            self.clear_if(|one| one.kind == AlertKind::DestinationMissing && one.subject == *name);
        } else {
            // In a rolling deploy, the one instance that has it may be restarting.
            let delay = if self.local.is_shared { self.local.alert_after } else { 0 };
            self.raise(AlertKind::DestinationMissing, name, &messages::missing(name), delay, 0);
        }
    }

    /// An outage has been posted already, so the failures that it causes are only listed. They are posted if they outlast it.
    fn failing(&mut self, DestinationOverview { name, is_paused, longest_failing, writer, .. }: &DestinationOverview) {
        const EXPLAINED: i64 = 1;
        let kind = AlertKind::FailingDeliveries;
        let now = self.local.now;
        let patience = FAILING_FOR * self.local.alert_after;
        let is_this = |one: &Episode| one.kind == kind && one.subject == *name;
        let Some((_, status)) = longest_failing.filter(|(since, _)| now - since >= patience) else {
            return self.clear_if(is_this);
        };
        if *is_paused {
            return;
        }
        let text = match writer.as_ref().and_then(|writer| writer.refusal.as_ref()) {
            Some(refusal) => messages::rows_refused(name, refusal),
            None => messages::failing(name, status),
        };
        let episode = Episode::new(kind, name, &text, now);
        if self.local.outages.get(name).is_some_and(Option::is_some) {
            return self.raise_as_of(Episode { mark: EXPLAINED, post_at: None, ..episode }, 0);
        }
        self.clear_if(|one| is_this(one) && one.mark == EXPLAINED && now - one.seen_at >= patience);
        if self.episode(kind, name).is_none_or(|known| known.mark != EXPLAINED) {
            self.raise_as_of(episode, 0);
        }
    }

    fn missing_sources(&mut self, in_use: &[(String, Millis)]) {
        let Observed { sources, now, is_shared, alert_after, .. } = self.local;
        let is_missing = |(name, seen_at): &&(String, Millis)| {
            !sources.contains(name) && (!is_shared || now - seen_at >= SILENCE_MS)
        };
        let missing: Vec<_> = in_use.iter().filter(is_missing).map(|(name, _)| name).collect();
        self.clear_if(|one| one.kind == AlertKind::SourceMissing && !missing.contains(&&one.subject));
        for name in missing {
            let delay = if *is_shared { *alert_after } else { 0 };
            self.raise(AlertKind::SourceMissing, name, &messages::source_missing(name), delay, 0);
        }
    }

    /// An episode's `mark` is the instance that it is about, since no other can tell that it is over.
    fn stalls(&mut self) {
        let kind = AlertKind::Stalled;
        let Observed { stalls, instance, is_shared, alert_after, .. } = self.local;
        let is_ours = |episode: &Episode| episode.mark == *instance || !is_shared;
        self.clear_if(|one| {
            one.kind == kind && is_ours(one) && stalls.iter().all(|stall| stall.role.to_string() != one.subject)
        });
        for stall in stalls {
            let worker = stall.role.to_string();
            if self.episode(kind, &worker).is_none_or(is_ours) {
                self.raise(kind, &worker, &messages::stalled(stall), *alert_after, *instance);
            }
        }
    }

    /// One dead delivery that nobody dealt with mustn't hide later ones for ever, so a death begins a new episode once
    /// the last is a day old.
    fn dead(&mut self, DestinationOverview { name, counts, last_death_status, .. }: &DestinationOverview) {
        let kind = AlertKind::DeadDeliveries;
        let now = self.local.now;
        let dead = counts.dead as i64;
        self.clear_if(|one| {
            one.kind == kind && one.subject == *name && (dead == 0 || dead > one.mark && now - one.since > DAY)
        });
        if dead != self.episode(kind, name).map_or(0, |episode| episode.mark) {
            self.raise(kind, name, &messages::dead(name, dead, *last_death_status), 0, dead);
        }
    }

    fn shed_requests(&mut self) {
        if let Some(at) = self.local.shed_at.filter(|at| self.local.now - at <= HOUR) {
            self.raise_as_of(Episode::new(AlertKind::RequestsRefused, "server", messages::REQUESTS_REFUSED, at), 0);
        }
    }

    fn signatures(&mut self) {
        let kind = AlertKind::SignaturesFailing;
        let Observed { alert_after, verified_at, signature_failures, .. } = self.local;
        let verified_after = |subject: &str, time| verified_at.get(subject).is_some_and(|&at| at > time);
        self.clear_if(|one| one.kind == kind && verified_after(&one.subject, one.since));
        let failures = signature_failures.iter().filter(|(subject, failure)| !verified_after(subject, failure.at));
        let mut signs: BTreeMap<_, _> = failures
            .map(|(subject, failure)| {
                (subject.clone(), Episode::new(kind, subject, &messages::signatures(failure), failure.at))
            })
            .collect();
        // Stripe's next try may be an hour off, so a suspected episode opens by time alone.
        for known in self.episodes.iter().filter(|one| one.kind == kind && one.phase == Phase::Suspected) {
            signs
                .entry(known.subject.clone())
                .or_insert_with(|| Episode::new(kind, &known.subject, &known.text, known.seen_at));
        }
        signs.into_values().for_each(|sign| self.raise_as_of(sign, *alert_after));
    }
}
