//! Events and facts with what became of them, and whether they still hold.

use std::{collections::HashMap, sync::Arc};

use tillhook_core::ledger::{Position, Scope};

use super::{events, facts};
use crate::{
    Settings,
    query::{Subject, TimelineEntry},
    store::{
        MessageKey, Store, StoreError,
        driver::{Access, Tx},
        notices::{self, Notice},
        value::params,
    },
    worker::off_thread,
};

/// More events than a payment has, or than a subscription has in one second.
const PER_OBJECT: usize = 16;
/// The events and facts on which an app gives the buyer something.
const SAYS_PAID: [&str; 8] = [
    "order.paid",
    "invoice.paid",
    "subscription.paid",
    "subscription.adjusted",
    "checkout.session.completed",
    "checkout.session.async_payment_succeeded",
    "payment_intent.succeeded",
    "invoice.payment_succeeded",
];

/// An event or a fact, with its deliveries.
pub(crate) struct Tracked {
    pub entry: TimelineEntry,
    /// The id of its object, which outlasts its body.
    pub object: Option<String>,
    pub outdated: Option<Outdated>,
}

/// Why an event or a fact no longer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outdated {
    LaterEvent,
    NewerFact,
    /// With the reason.
    FalseNotice(&'static str),
    /// It says that something is paid, which is now disputed or refunded in full. The deliverer still sends it.
    MoneyBack,
}

impl Store {
    /// The latest events and facts of each object, the newest of each first. Those of a PaymentIntent include the events
    /// of its charges.
    pub(crate) async fn track_objects(
        &self,
        scope: Scope,
        ids: Vec<String>,
        settings: Arc<Settings>,
    ) -> Result<Vec<Tracked>, StoreError> {
        let source = scope.source.clone();
        let keys = self.transact(Access::Read, async move |tx| of_objects(&tx, &scope, &ids).await).await?;
        self.track(keys, &source, settings).await
    }

    /// The events and facts of a source that have these ids.
    pub(crate) async fn track_messages(
        &self,
        source: &str,
        ids: Vec<String>,
        settings: Arc<Settings>,
    ) -> Result<Vec<Tracked>, StoreError> {
        let keys = self.transact(Access::Read, async move |tx| {
            let sql = "SELECT seq FROM events WHERE id = ?1 UNION ALL SELECT -seq FROM facts WHERE id = ?1";
            tx.query_each(sql, ids.iter().map(|id| params![id]).collect::<Vec<_>>()).await
        });
        self.track(keys.await?, source, settings).await
    }

    async fn track(
        &self,
        keys: Vec<MessageKey>,
        source: &str,
        settings: Arc<Settings>,
    ) -> Result<Vec<Tracked>, StoreError> {
        let event_seqs: Vec<_> = keys.iter().filter(|key| !key.is_fact()).map(|key| key.0).collect();
        let fact_seqs: Vec<_> = keys.iter().filter(|key| key.is_fact()).map(|key| -key.0).collect();
        let read = self.transact(Access::Read, async move |tx| {
            let mut standings = event_standings(&tx, &event_seqs).await?;
            standings.extend(fact_standings(&tx, &fact_seqs).await?);
            Ok((events::load(&tx, &event_seqs).await?, facts::load(&tx, &fact_seqs).await?, standings))
        });
        let (events, facts, mut standings) = read.await?;
        let livemode = settings.source_named(source).is_some_and(|source| source.is_live());
        let described = off_thread(move || {
            let mut subjects = HashMap::new();
            for (event, _) in events.into_iter().map(|event| events::describe(event, &settings.rules)) {
                subjects.insert(MessageKey::event(event.seq), Subject::Event(event));
            }
            for fact in facts {
                subjects.insert(fact.key, Subject::Fact(facts::describe(fact)?));
            }
            Ok::<_, StoreError>(subjects)
        });
        let mut subjects = described.await??;
        let deliveries = self.deliveries_of(keys.clone(), 1).await?;
        let tracked = keys.iter().zip(deliveries).filter_map(|(key, deliveries)| {
            let subject = subjects.remove(key).filter(|subject| subject.source() == source)?;
            let (object, outdated) = standings.remove(key).unwrap_or_default();
            Some(Tracked { entry: TimelineEntry { at: subject.at(), subject, deliveries }, object, outdated })
        });
        let mut tracked: Vec<_> = tracked.collect();
        for message in tracked.iter_mut().filter(|it| it.outdated.is_none()) {
            message.outdated = self.has_money_gone_back(message, livemode).await?.then_some(Outdated::MoneyBack);
        }
        Ok(tracked)
    }

    async fn has_money_gone_back(&self, message: &Tracked, livemode: bool) -> Result<bool, StoreError> {
        let subject = &message.entry.subject;
        let Some(id) = message.object.clone().filter(|_| SAYS_PAID.contains(&subject.kind())) else { return Ok(false) };
        let scope = Scope { source: subject.source().to_owned(), account: subject.account().map(Into::into), livemode };
        self.ask_ledger(scope, move |ledger| {
            let order = ledger.order(&id)?.map(|it| (it.amount_refunded, it.amount, it.disputed));
            let invoice = ledger.invoice(&id)?.map(|it| (it.amount_refunded, it.amount_paid, it.disputed));
            let (refunded, paid, is_disputed) = order.or(invoice).unwrap_or_default();
            Ok(is_disputed || refunded > 0 && Some(refunded) >= paid)
        })
        .await
    }
}

async fn of_objects(tx: &Tx, scope: &Scope, ids: &[String]) -> Result<Vec<MessageKey>, StoreError> {
    let account = scope.account.as_deref().unwrap_or_default();
    let mut keys = Vec::new();
    // With `=` and an order by the primary key, PostgreSQL may walk that instead.
    for sql in [
        "SELECT -seq FROM facts WHERE object BETWEEN ?1 AND ?1 AND source = ?2 AND account = ?3
         ORDER BY object DESC, seq DESC LIMIT ?4",
        "SELECT event FROM event_index WHERE object = ?1 AND source = ?2 AND account = ?3 ORDER BY rank DESC LIMIT ?4",
    ] {
        let runs: Vec<_> = ids.iter().map(|id| params![id, &scope.source, account, PER_OBJECT]).collect();
        keys.extend(tx.select_each::<MessageKey, 4>(sql, runs).await?.into_iter().flatten());
    }
    for sql in [
        "SELECT event FROM event_index WHERE lane BETWEEN ?1 AND ?1 ORDER BY lane DESC, event DESC LIMIT ?2",
        "SELECT event FROM search_terms WHERE term = ?1 ORDER BY event DESC LIMIT ?2",
    ] {
        let runs: Vec<_> = ids.iter().filter(|id| id.starts_with("pi_")).map(|id| params![id, PER_OBJECT]).collect();
        keys.extend(tx.select_each::<MessageKey, 2>(sql, runs).await?.into_iter().flatten());
    }
    Ok(keys)
}

/// Each message's object, and why it no longer holds.
type Standings = HashMap<MessageKey, (Option<String>, Option<Outdated>)>;

/// An event with its object, source and account, and its place.
type IndexedEvent = (MessageKey, (Option<String>, String, String), Position);

async fn event_standings(tx: &Tx, seqs: &[i64]) -> Result<Standings, StoreError> {
    let sql = "SELECT event, object, source, account, rank, link FROM event_index WHERE event = ?1";
    let runs: Vec<_> = seqs.iter().map(|seq| params![*seq]).collect();
    let events: Vec<IndexedEvent> = tx.query_each(sql, runs).await?;
    let sql = "SELECT rank, link FROM event_index
               WHERE object = ?1 AND source = ?2 AND account = ?3 AND rank >= ?4 ORDER BY rank DESC LIMIT ?5";
    let runs = events
        .iter()
        .map(|(_, (object, source, account), position)| params![object, source, account, position.rank, PER_OBJECT]);
    let peers: Vec<Vec<Position>> = tx.select_each(sql, runs.collect::<Vec<_>>()).await?;
    let standings = events.into_iter().zip(peers).map(|((key, (object, ..), position), peers)| {
        let is_superseded = peers.iter().any(|peer| position.precedes(peer, &peers));
        (key, (object, is_superseded.then_some(Outdated::LaterEvent)))
    });
    Ok(standings.collect())
}

/// These facts are outdated where the deliverer would skip them.
async fn fact_standings(tx: &Tx, seqs: &[i64]) -> Result<Standings, StoreError> {
    let sql = "SELECT -seq, kind, object FROM facts WHERE seq = ?1";
    let runs: Vec<_> = seqs.iter().map(|seq| params![*seq]).collect();
    let facts: Vec<(MessageKey, String, String)> = tx.query_each(sql, runs).await?;
    // Types that replace one another share their first word.
    let topics: Vec<_> =
        facts.iter().map(|(_, kind, ..)| format!("{}.%", kind.split('.').next().unwrap_or(kind))).collect();
    let sql =
        "SELECT n.seq FROM facts f JOIN facts n ON n.object = f.object || '' WHERE f.seq = ?1 AND n.source = f.source
                   AND n.account = f.account AND n.revision > f.revision AND n.kind LIKE ?2 LIMIT 1";
    let runs: Vec<_> = facts.iter().zip(&topics).map(|((key, ..), topic)| params![-key.0, topic]).collect();
    let newer: Vec<Vec<i64>> = tx.select_each(sql, runs).await?;
    let keys: Vec<_> = facts.iter().filter(|(_, kind, _)| notices::is_notice(kind)).map(|(key, ..)| *key).collect();
    let notices: HashMap<_, _> = keys.iter().zip(notices::judge(tx, &keys).await?).collect();
    let standings = facts.into_iter().zip(newer).map(|((key, _, object), newer)| {
        let outdated = match notices.get(&key) {
            Some(Notice::False(why)) => Some(Outdated::FalseNotice(why)),
            _ => (!newer.is_empty()).then_some(Outdated::NewerFact),
        };
        (key, (Some(object), outdated))
    });
    Ok(standings.collect())
}
