//! The body of an apply transaction.

use std::collections::BTreeSet;

use futures_util::future::try_join3;
use tillhook_core::{
    envelope::same_release,
    fact::Fact,
    ledger::{Position, Reading, Rules},
};

use super::{
    fold::{Input, Step, fold},
    replies::Reply,
};
use crate::{
    Filter,
    erase::later::censor,
    store::{
        MessageKey, StoreError,
        accept::Reach,
        apply::{self, Filed, Flag, FlagCode, Timer, Unapplied},
        deliveries::{self, Origin},
        driver::Tx,
        reads::{self, Asked},
        registry::{self, KnownSource, Route},
        tally::{self, Tallies},
    },
};

pub(super) const MAX_FLAG_CHARS: usize = 500;

/// An event with all that could be worked out from it alone.
#[derive(Clone)]
pub(crate) struct Prepared {
    pub event: Unapplied,
    pub reading: Reading,
}

/// One item of a batch.
pub(crate) enum Work {
    Event(Box<Prepared>),
    Timer(Timer),
    Reply(Box<Reply>),
}

/// What a transaction recorded.
pub(crate) struct Recorded {
    pub facts: Vec<Fact>,
    pub flags: Vec<Flag>,
    /// Those that are owed something new.
    pub destinations: BTreeSet<String>,
    /// The sources that have new questions for Stripe.
    pub askers: BTreeSet<String>,
}

/// Applies `batch`. With a `failure` from an earlier try it leaves the ledger alone: events are flagged with that cause
/// and still forwarded, and timers are stopped.
pub(super) async fn record(
    tx: &Tx,
    batch: &[Work],
    rules: &Rules,
    failure: Option<&str>,
) -> Result<Recorded, StoreError> {
    let (now, sources, routes) = try_join3(tx.now(), registry::sources(tx), registry::routes(tx)).await?;
    let censored = censor(tx, batch, &sources, rules).await?;
    let (mut events, mut timers, mut replies) = (Vec::new(), Vec::new(), Vec::new());
    for (at, work) in batch.iter().enumerate() {
        match censored.get(&at).unwrap_or(work) {
            Work::Event(prepared) => events.push(&**prepared),
            Work::Timer(timer) => timers.push(timer),
            Work::Reply(reply) => replies.push(&**reply),
        }
    }
    let ours = apply::take_unapplied(tx, events.iter().map(|one| one.event.seq).collect()).await?;
    events.retain(|one| ours.contains(&one.event.seq));
    let source = |name: &str| sources.iter().find(|source| source.name == name);

    let (mut steps, mut causes) = (Vec::new(), Vec::new());
    if let Some(cause) = failure {
        for timer in &timers {
            tracing::error!(row = timer.key.id, cause, "a timer can't be fired, and is stopped");
            apply::disarm(tx, timer)?;
        }
    } else {
        (steps, causes) =
            events.iter().enumerate().filter_map(|(at, one)| Some((one.step(source(&one.event.source)?)?, at))).unzip();
        steps.extend(timers.iter().filter_map(|Timer { source: name, account, key, .. }| {
            let (account, input) = (account.as_deref(), Input::Timer(key));
            Some(Step { source: source(name)?, account, lane: &key.id, input, quiet: false })
        }));
    }
    replies.retain(|reply| source(&reply.source).is_some());
    let first_reply = steps.len();
    steps.extend(replies.iter().filter_map(|reply| Some(reply.step(source(&reply.source)?))));
    let mut problems: Vec<Vec<String>> = events
        .iter()
        .map(|one| one.reading.flags.iter().cloned().chain(failure.map(str::to_owned)).collect())
        .collect();
    let (mut facts, mut asked, mut reply_flags) = (Vec::new(), Vec::new(), Vec::new());
    for (step, mut effects) in fold(tx, &steps, rules, now).await? {
        let reply = step.checked_sub(first_reply).map(|at| replies[at]);
        reply_flags.extend(reply.and_then(|reply| reply.credit(&mut effects)));
        facts.extend(effects.facts);
        asked.extend(effects.reads.iter().map(|read| Asked {
            source: &steps[step].source.name,
            account: steps[step].account,
            question: read.to_string(),
            is_history: read.is_quiet(),
            event: causes.get(step).map(|&at| events[at].event.seq).or_else(|| Some(reply?.asker.as_ref()?.seq)),
        }));
        if let Some(&event) = causes.get(step) {
            problems[event].extend(effects.flags);
        }
    }
    let flags: Vec<Flag> = events
        .iter()
        .zip(problems)
        .flat_map(|(one, problems)| one.flags(&problems, source(&one.event.source), &routes))
        .chain(reply_flags)
        .collect();
    apply::flag(tx, &flags, now)?;
    reads::ask(tx, &asked, now)?;
    let askers = asked.iter().map(|one| one.source.to_owned()).collect();

    let facts = apply::record_facts(tx, facts, now).await?;
    let destinations = file_and_owe(tx, &events, &facts, &routes, now)?;
    Ok(Recorded { facts: facts.into_iter().map(|(_, fact)| fact).collect(), flags, destinations, askers })
}

/// Indexes the events and facts, makes their deliveries and updates the counts. Gives the destinations that are owed.
fn file_and_owe(
    tx: &Tx,
    events: &[&Prepared],
    facts: &[(MessageKey, Fact)],
    routes: &[Route],
    now: i64,
) -> Result<BTreeSet<String>, StoreError> {
    let revision = |fact: &Fact| fact.revision().map(|(topic, rank)| (topic, Position { rank, link: Vec::new() }));
    let revisions: Vec<_> = facts.iter().map(|(_, fact)| revision(fact)).collect();
    let objects: Vec<_> = facts.iter().map(|(_, fact)| [fact.object().to_owned()]).collect();
    let filed_facts = facts.iter().zip(&revisions).zip(&objects).map(|(((key, fact), revision), object)| Filed {
        key: *key,
        source: &fact.source,
        account: fact.account.as_deref(),
        lane: fact.lane(),
        place: revision.as_ref().map(|(topic, position)| (topic.as_str(), position)),
        // A topic leads from the object to the fact already.
        terms: if revision.is_some() { &[] } else { object },
    });
    let filed: Vec<Filed> = events.iter().map(|one| one.filed()).chain(filed_facts).collect();
    apply::file(tx, &filed)?;

    let (filed_events, filed_facts) = filed.split_at(events.len());
    let mut owed = Vec::new();
    for Route { destination, after_event, filters } in routes {
        let wants = |message: &Filed, takes: &dyn Fn(&Filter) -> bool| {
            filters.iter().any(|filter| filter.covers(message.source, message.account) && takes(filter))
        };
        let events = filed_events.iter().zip(events).filter(|(message, Prepared { event, .. })| {
            event.reach == Reach::Everything
                && event.seq > *after_event
                && wants(message, &|filter| filter.takes_event(&event.envelope.kind, event.envelope.thin))
        });
        let facts = filed_facts
            .iter()
            .zip(facts)
            .filter(|(message, (_, fact))| wants(message, &|it| it.takes_fact(fact.kind())));
        let messages = events.map(|(message, _)| message).chain(facts.map(|(message, _)| message));
        owed.extend(messages.map(|message| (destination.as_str(), message)));
    }
    let mut tallies = Tallies::default();
    deliveries::owe(tx, &owed, Origin::Apply, now, &mut tallies)?;
    filed_events.iter().for_each(|event| tallies.add(tally::UNAPPLIED, event.source, -1));
    filed_facts.iter().for_each(|fact| tallies.add(tally::FACTS, fact.source, 1));
    tallies.write(tx)?;
    let destinations: BTreeSet<&str> = owed.iter().map(|&(destination, _)| destination).collect();
    Ok(destinations.into_iter().map(str::to_owned).collect())
}

impl Prepared {
    fn step<'a>(&'a self, source: &'a KnownSource) -> Option<Step<'a>> {
        let observation = self.reading.observation.as_ref().filter(|_| self.event.reach != Reach::Nothing)?;
        Some(Step {
            source,
            account: self.event.envelope.account.as_deref(),
            lane: &self.reading.lane,
            input: Input::Observation(observation),
            quiet: self.event.reach == Reach::Ledger,
        })
    }

    fn filed(&self) -> Filed<'_> {
        let object = self.reading.object.as_deref().filter(|_| self.event.reach != Reach::Nothing);
        Filed {
            key: MessageKey::event(self.event.seq),
            source: &self.event.source,
            account: self.event.envelope.account.as_deref(),
            lane: &self.reading.lane,
            place: object.map(|object| (object, &self.reading.position)),
            terms: &self.reading.terms,
        }
    }

    fn flags(&self, problems: &[String], source: Option<&KnownSource>, routes: &[Route]) -> Vec<Flag> {
        let Unapplied { seq, envelope, reach, source: name, .. } = &self.event;
        let mut found = Vec::new();
        if *reach != Reach::Nothing && !problems.is_empty() {
            found.push((FlagCode::Unusable, problems.join("; ")));
        }
        if *reach == Reach::Everything {
            if let Some((sent, expected)) =
                envelope.api_version.as_ref().zip(source.and_then(|it| it.api_version.as_ref()))
                && !same_release(sent, expected)
            {
                found.push((FlagCode::OtherRelease, format!("it has API version {sent}, and {expected} is expected")));
            }
            if let Some(account) = &envelope.account
                && !routes.iter().flat_map(|route| &route.filters).any(|filter| filter.covers(name, Some(account)))
            {
                let detail =
                    format!("no destination takes the connected account {account}; add it or \"*\" to `accounts`");
                found.push((FlagCode::AccountNotTaken, detail));
            }
        }
        let flag = |(code, detail): (FlagCode, String)| Flag {
            event: *seq,
            event_id: envelope.id.clone(),
            source: name.clone(),
            code,
            detail: detail.chars().take(MAX_FLAG_CHARS).collect(),
        };
        found.into_iter().map(flag).collect()
    }
}
