//! The apply transaction: it writes the ledger's new rows, the facts that follow, the deliveries owed, and the mark that
//! the events are applied.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    ops::Range,
    sync::Arc,
};

use futures_util::future::try_join4;
use tillhook_core::{
    envelope::{Envelope, same_release},
    fact::Fact,
    ledger::{Effects, Rules},
};

use super::{
    MessageKey, Store, StoreError,
    accept::Reach,
    alerts::{self, Episode},
    apply::{self, NewFlag, Unapplied},
    counters::{self, CounterChanges},
    deliveries::{self, Origin, Owed},
    driver::{Access, Tx},
    erasure::later::censor,
    event_index,
    fold::{Folded, fold},
    jobs::{self, JobLease, JobRow},
    plan_alerts, promotions,
    reads::{self, Question, ReadEnd, ReadLease},
    registry::{self, KnownSource, Route},
    replies, rules, table_changes,
    withheld::{Released, Verdicts},
    work::{NewReply, Prepared, Work},
};
use crate::{AlertKind, alert, clock::Millis, query::FlagCode, settings::Settings, signals::Signals};

const MAX_FLAG_CHARS: usize = 500;
/// A timer on a later release's row is put off by this long, so that an instance of that release finds it.
const TIMER_PUT_OFF: Millis = 2000;

/// What a transaction recorded.
#[derive(Default)]
pub(crate) struct Recorded {
    pub facts: Vec<Fact>,
    /// Whether any of the work was left to a later release.
    pub has_deferred: bool,
    flags: Vec<NewFlag>,
    /// Those that are owed something new.
    destinations: BTreeSet<String>,
    /// The sources that have new questions for Stripe.
    askers: BTreeSet<String>,
}

impl Recorded {
    pub(super) fn add(&mut self, other: Recorded) {
        self.facts.extend(other.facts);
        self.has_deferred |= other.has_deferred;
        self.flags.extend(other.flags);
        self.destinations.extend(other.destinations);
        self.askers.extend(other.askers);
    }

    /// Tells the log, the workers and waiting readers, once it is committed.
    pub fn announce(&self, signals: &Signals, settings: &Settings) {
        for flag in &self.flags {
            tracing::warn!(id = flag.event_id, reason = flag.detail, "event flagged");
        }
        for fact in &self.facts {
            tracing::debug!(id = fact.id, kind = fact.kind(), object = fact.object(), "fact recorded");
            settings.log_if_unhandled(&fact.id, fact.kind(), |filter| filter.takes_fact(fact.kind()));
        }
        self.destinations.iter().for_each(|destination| signals.delivery_due.notify(destination));
        self.askers.iter().for_each(|source| signals.read_due.notify(source));
        signals.ledger_changed.notify_waiters();
        signals.poll.note_work();
    }
}

/// The lease that replies were fetched under, with what becomes of it.
#[derive(Clone)]
pub(crate) enum Fence {
    None,
    Read(ReadLease, ReadEnd),
    Job(JobLease, JobRow),
}

impl Fence {
    /// Settles the lease, and tells whether it still held.
    async fn pass(&self, tx: &Tx) -> Result<bool, StoreError> {
        match self {
            Self::None => Ok(true),
            Self::Read(lease, end) => reads::settle(tx, lease, *end).await,
            Self::Job(lease, row) if jobs::holds(tx, lease).await? => jobs::write(tx, &lease.key, row).map(|()| true),
            Self::Job(..) => Ok(false),
        }
    }
}

impl Store {
    /// Applies a part of a batch. See [`record`].
    pub(crate) async fn apply(
        &self,
        batch: Arc<Vec<Work>>,
        part: Range<usize>,
        settings: Arc<Settings>,
        failure: Option<String>,
    ) -> Result<Recorded, StoreError> {
        let applying = async move |tx| record(&tx, &batch[part], &settings.rules, failure.as_deref()).await;
        self.transact(Access::Exclusive, applying).await
    }

    /// Folds replies and settles their lease in one transaction. `None` if the lease no longer held.
    pub(crate) async fn apply_replies(
        &self,
        replies: Vec<NewReply>,
        fence: Fence,
        settings: Arc<Settings>,
    ) -> Result<Option<Recorded>, StoreError> {
        let batch: Arc<Vec<_>> = Arc::new(replies.into_iter().map(|reply| Work::Reply(Box::new(reply))).collect());
        let commit = |part: Range<usize>, fence: Fence| {
            let batch = batch.clone();
            let settings = settings.clone();
            self.transact(Access::Exclusive, async move |tx| match fence.pass(&tx).await? {
                false => Ok(None),
                true if part.is_empty() => Ok(Some(Recorded::default())),
                true => record(&tx, &batch[part], &settings.rules, None).await.map(Some),
            })
        };
        let whole = commit(0..batch.len(), fence.clone()).await;
        let Err(StoreError::Data(_)) = whole else { return whole };
        // A reply that the ledger can't take hurts only itself.
        let mut recorded = Recorded::default();
        for at in 0..batch.len() {
            match commit(at..at + 1, Fence::None).await {
                Err(StoreError::Data(cause)) => tracing::error!(cause, "a reply from Stripe can't be taken in"),
                other => recorded.add(other?.unwrap_or_default()),
            }
        }
        Ok(commit(0..0, fence).await?.map(|_| recorded))
    }
}

/// Applies `batch` by the rules in force. With a `failure` from an earlier try it leaves the ledger alone: events are
/// flagged with that cause and still forwarded, and timers are stopped.
pub(super) async fn record(
    tx: &Tx,
    batch: &[Work],
    own_rules: &Rules,
    failure: Option<&str>,
) -> Result<Recorded, StoreError> {
    let (now, sources, routes, rules) =
        try_join4(tx.now(), registry::sources(tx), registry::routes(tx), rules::in_force(tx, own_rules)).await?;
    let source = |name: &str| sources.iter().find(|source| source.name == name);
    let mut replaced = censor(tx, batch, &sources, &rules).await?;
    for (at, work) in batch.iter().enumerate() {
        if let Work::Event(one) = replaced.get(&at).unwrap_or(work)
            && source(&one.event.source).is_some_and(|source| one.may_be_forgotten(source))
        {
            replaced.insert(at, Work::Event(Box::new(one.as_forgotten())));
        }
    }
    let batch = batch.iter().enumerate().map(|(at, work)| replaced.get(&at).unwrap_or(work));
    let batch = take_ours(tx, batch.collect()).await?;

    let Folded { sets, effects } = match failure {
        None => fold(tx, &batch, &sources, &rules, now).await?,
        Some(cause) => stop_timers(tx, &batch, cause).map(|()| Folded::default())?,
    };
    let tables = table_changes::note_folded(tx, &sets, &routes, now).await?;
    sets.save(tx)?;

    let has_deferred = effects.iter().any(|(_, effects)| effects.is_deferred);
    let mut facts = Vec::new();
    let mut asked = Vec::new();
    let mut flags = Vec::new();
    let mut deferred = BTreeSet::new();
    let mut unexplained = BTreeMap::new();
    let mut plan_problems = Vec::new();
    let mut verdicts = Verdicts::default();
    let mut problems = vec![Vec::new(); batch.len()];
    for (at, mut effects) in effects {
        let (source, account, event) = match batch[at] {
            Work::Event(one) => {
                problems[at].append(&mut effects.flags);
                (&one.event.source, &one.event.envelope.account, Some(one.event.seq))
            }
            Work::Reply(reply) => {
                flags.extend(reply.credit(&mut effects));
                (&reply.source, &reply.account, reply.asker.as_ref().map(|asker| asker.seq))
            }
            Work::Timer(row) | Work::Rebuild(row) => (&row.source, &row.account, None),
        };
        verdicts.take(source, account.as_deref(), event, &mut effects);
        if effects.is_deferred {
            deferred.extend(event);
            if let Work::Timer(row) = batch[at] {
                apply::set_timer(tx, row, Some(now + TIMER_PUT_OFF))?;
            }
        }
        unexplained.extend(effects.unexplained_refunds.pop().map(|payment| (source.as_str(), payment)));
        plan_problems.extend(effects.plan_problems.into_iter().map(|problem| (source.as_str(), problem)));
        facts.extend(effects.facts);
        asked.extend(effects.reads.iter().map(|read| Question {
            source,
            account: account.as_deref(),
            question: read.to_string(),
            is_history: read.is_quiet(),
            event,
        }));
    }
    let mut events = Vec::new();
    let mut answers = Vec::new();
    for (work, problems) in batch.iter().zip(problems) {
        match work {
            Work::Event(one) => {
                let problems = one.reading.flags.iter().cloned().chain(failure.map(str::to_owned)).chain(problems);
                flags.extend(one.flags(&problems.collect::<Vec<_>>(), source(&one.event.source), &routes));
                events.push(&**one);
            }
            Work::Reply(reply) => answers.push(&**reply),
            Work::Timer(_) | Work::Rebuild(_) => {}
        }
    }
    apply::flag(tx, &flags, now)?;
    alert_of_refunds(tx, &unexplained, &events)?;
    plan_alerts::raise(tx, &plan_problems, &rules)?;
    apply::defer(tx, &deferred)?;
    replies::keep(tx, &answers, now)?;
    reads::ask(tx, &asked, now)?;
    let askers = asked.iter().map(|one| one.source.to_owned()).collect();

    let facts = apply::record_facts(tx, facts, now).await?;
    let released = verdicts.write(tx, now).await?;
    let forwarded = to_forward(&released, &events, &verdicts.withheld());
    let mut destinations = file_and_owe(tx, &events, &forwarded, &facts, &routes, &sources, now)?;
    destinations.extend(tables);
    Ok(Recorded { facts: facts.into_iter().map(|(_, fact)| fact).collect(), has_deferred, flags, destinations, askers })
}

/// Marks the batch's events as applied, and leaves out those that were applied or promoted since it was read.
async fn take_ours<'a>(tx: &Tx, mut batch: Vec<&'a Work>) -> Result<Vec<&'a Work>, StoreError> {
    fn event(work: &Work) -> Option<&Unapplied> {
        if let Work::Event(one) = work { Some(&one.event) } else { None }
    }
    let events = || batch.iter().filter_map(|work| event(work));
    let outdated = promotions::outdated(tx, events().filter(|event| event.reach == Reach::Ledger).collect()).await?;
    let seqs = events().map(|event| event.seq).filter(|seq| !outdated.contains(seq));
    let ours = apply::take_unapplied(tx, seqs.collect()).await?;
    batch.retain(|work| event(work).is_none_or(|event| ours.contains(&event.seq)));
    Ok(batch)
}

/// `unexplained` has, for a source, a payment whose refunds are missing. The alert ends once the source gets refunds.
fn alert_of_refunds(tx: &Tx, unexplained: &BTreeMap<&str, String>, events: &[&Prepared]) -> Result<(), StoreError> {
    let kind = AlertKind::RefundsMissing;
    let refunds = events.iter().filter(|one| one.event.envelope.kind == "refund.created");
    for source in refunds.map(|one| &one.event.source).collect::<BTreeSet<_>>() {
        alerts::clear(tx, kind, source)?;
    }
    for (source, payment) in unexplained {
        alerts::raise(tx, &Episode::new(kind, source, &alert::refunds_missing(source, payment), tx.clock.millis()))?;
    }
    Ok(())
}

fn stop_timers(tx: &Tx, batch: &[&Work], cause: &str) -> Result<(), StoreError> {
    for work in batch {
        if let Work::Timer(row) = work {
            tracing::error!(row = row.key.id, cause, "a timer can't be fired, and is stopped");
            apply::set_timer(tx, row, None)?;
        }
    }
    Ok(())
}

/// What routing needs to know of an event.
struct Forwarded<'a> {
    seq: i64,
    reach: Reach,
    source: &'a str,
    account: Option<&'a str>,
    kind: &'a str,
    thin: bool,
    lane: &'a str,
}

/// The events that were withheld until now, and then those of the batch that aren't withheld.
fn to_forward<'a>(released: &'a [Released], events: &[&'a Prepared], withheld: &HashSet<i64>) -> Vec<Forwarded<'a>> {
    let earlier = released.iter().map(|Released { seq, source, account, kind, thin, reach, lane }| Forwarded {
        seq: *seq,
        reach: *reach,
        source,
        account: account.as_deref(),
        kind,
        thin: *thin,
        lane,
    });
    let new = events.iter().filter(|one| !withheld.contains(&one.event.seq)).map(|Prepared { event, reading }| {
        let Envelope { account, kind, thin, .. } = &event.envelope;
        let Unapplied { seq, reach, source, .. } = event;
        let account = account.as_deref();
        Forwarded { seq: *seq, reach: *reach, source, account, kind, thin: *thin, lane: &reading.lane }
    });
    earlier.chain(new).collect()
}

/// Files the events, makes the deliveries and updates the counts. Gives the destinations that are owed.
fn file_and_owe(
    tx: &Tx,
    events: &[&Prepared],
    forwarded: &[Forwarded],
    facts: &[(MessageKey, Fact)],
    routes: &[Route],
    sources: &[KnownSource],
    now: i64,
) -> Result<BTreeSet<String>, StoreError> {
    let unfiled = events.iter().filter(|one| one.event.reach != Reach::Promoted);
    event_index::file(tx, &unfiled.map(|one| (&one.event, &one.reading)).collect::<Vec<_>>())?;
    let mut owed = Vec::new();
    let mut maybe_stale = Vec::new();
    let mut background = Vec::new();
    for Route { destination, after_event, filters } in routes {
        let covering = |source, account| {
            let is_retired = sources.iter().any(|known| known.is_retired && known.name == source);
            filters.iter().filter(move |filter| !is_retired && filter.covers(source, account))
        };
        for &Forwarded { seq, reach, source, account, kind, thin, lane } in forwarded {
            if (reach == Reach::Everything && seq > *after_event || reach == Reach::Promoted)
                && covering(source, account).any(|filter| filter.takes_event(kind, thin))
            {
                let may_be_stale = kind == "customer.subscription.updated"
                    && sources.iter().any(|known| known.is_catching_up && known.name == source);
                let list = if may_be_stale { &mut maybe_stale } else { &mut owed };
                list.push(Owed { destination, message: MessageKey::event(seq), lane });
            }
        }
        for (key, fact) in facts {
            if covering(&*fact.source, fact.account.as_deref()).any(|filter| filter.takes_fact(fact.kind())) {
                let is_background = fact.event.is_none() && fact.revision().is_some();
                let list = if is_background { &mut background } else { &mut owed };
                list.push(Owed { destination, message: *key, lane: fact.lane() });
            }
        }
    }
    let mut counter_changes = CounterChanges::default();
    let by_origin = [(Origin::Apply, owed), (Origin::CatchUp, maybe_stale), (Origin::Background, background)];
    for (origin, owed) in &by_origin {
        deliveries::owe(tx, owed, *origin, now, &mut counter_changes)?;
    }
    events.iter().for_each(|one| counter_changes.add(counters::UNAPPLIED, &one.event.source, -1));
    facts.iter().for_each(|(_, fact)| counter_changes.add(counters::FACTS, &fact.source, 1));
    counter_changes.write(tx)?;
    let destinations: BTreeSet<&str> = by_origin.iter().flat_map(|(_, owed)| owed).map(|one| one.destination).collect();
    Ok(destinations.into_iter().map(str::to_owned).collect())
}

impl NewReply {
    /// Credits the facts to the event that asked, and flags that event with what went wrong.
    fn credit(&self, effects: &mut Effects) -> Option<NewFlag> {
        let problems: Vec<_> = self.problem.iter().cloned().chain(effects.flags.drain(..)).collect();
        let detail = Some(problems.join("; ")).filter(|detail| !detail.is_empty());
        let Some(asker) = &self.asker else {
            detail.inspect(|reason| tracing::warn!(source = self.source, reason, "a reply from Stripe is flagged"));
            return None;
        };
        for fact in &mut effects.facts {
            fact.event.get_or_insert_with(|| asker.id.clone());
        }
        let detail = detail?.chars().take(MAX_FLAG_CHARS).collect();
        Some(NewFlag {
            event: asker.seq,
            event_id: asker.id.clone(),
            source: self.source.clone(),
            code: FlagCode::Unusable,
            detail,
        })
    }
}

impl Prepared {
    /// Whether it is as old as events whose rows have been deleted, and so may be a duplicate of one.
    fn may_be_forgotten(&self, source: &KnownSource) -> bool {
        self.event.reach == Reach::Everything && (1..=source.forgotten_until).contains(&self.event.envelope.created)
    }

    fn as_forgotten(&self) -> Prepared {
        let mut history = self.clone();
        history.event.reach = Reach::Ledger;
        history.reading.flags.push(
            "it is older than `keep_history` and may have been delivered before, so it gives no delivery or fact; \
             `tillhook replay` sends it"
                .to_owned(),
        );
        history
    }

    fn flags(&self, problems: &[String], source: Option<&KnownSource>, routes: &[Route]) -> Vec<NewFlag> {
        let Unapplied { seq, envelope, reach, source: name, .. } = &self.event;
        let mut found = Vec::new();
        if *reach != Reach::Nothing && !problems.is_empty() {
            found.push((FlagCode::Unusable, problems.join("; ")));
        }
        if reach.tells_the_app() {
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
        let flag = |(code, detail): (FlagCode, String)| NewFlag {
            event: *seq,
            event_id: envelope.id.clone(),
            source: name.clone(),
            code,
            detail: detail.chars().take(MAX_FLAG_CHARS).collect(),
        };
        found.into_iter().map(flag).collect()
    }
}
