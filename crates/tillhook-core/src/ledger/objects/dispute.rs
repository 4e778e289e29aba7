//! Disputes and their deadlines.

use super::{
    owner::Owner,
    payment::{Payment, PaymentIds},
};
use crate::{
    digest::fingerprint,
    fact::{self, DisputeChanged, DisputeDueSoon, DisputeLost, DisputeOpened, DisputeReversed, DisputeStatus},
    ledger::{
        derive::{Derive, Object},
        draft::Draft,
        fields::{Fields, Payload},
        hold::Hold,
        key::{Key, Kind, Missing},
        merge::{Merge, Observed},
        occurrence::Occurrence,
        position::Position,
        reads::{Mode, Target},
        row::{Listing, Record, Row},
        stored::time,
        timeline::{Sighting, Snapshot, Timeline},
    },
};

/// Three days leave a working day to gather evidence, even across a weekend.
const DUE_SOON_MS: i64 = 3 * 24 * 60 * 60 * 1000;

stored! {
    struct DisputeState {
        pub status as "s": DisputeStatus,
        reason as "r": Option<String>,
        amount as "a": Option<i64>,
        currency as "c": Option<String>,
        due_by as "d": Option<i64>,
    }
}

impl DisputeState {
    fn stands(&self) -> bool {
        !matches!(self.status, DisputeStatus::Won | DisputeStatus::WarningClosed | DisputeStatus::Prevented)
    }
}

impl Snapshot for DisputeState {
    /// Neither hold a dispute against the customer nor let a deadline pass unannounced.
    fn favour(&self) -> impl Ord {
        (!self.stands(), self.status.needs_response())
    }
}

fn parse_state(object: Fields) -> Option<DisputeState> {
    Some(DisputeState {
        status: object.required("status", Fields::word)?.into(),
        reason: object.text("reason"),
        amount: object.required("amount", Fields::integer),
        currency: object.required("currency", Fields::text),
        // Zero means that the bank allows no response.
        due_by: object.integer("evidence_details.due_by").filter(|second| *second != 0),
    })
}

#[derive(Clone, Debug)]
pub(in crate::ledger) struct SeenDispute {
    id: String,
    payment: PaymentIds,
    opening: Occurrence,
    /// Its coming to have the status that it shows.
    outcome: Occurrence,
    /// Whether its event says that it was lost until then.
    was_lost: bool,
    sighting: Sighting<DisputeState>,
}

impl SeenDispute {
    pub fn parse(payload: &Payload) -> Option<SeenDispute> {
        let id = payload.object.required("id", Fields::id)?;
        let state = parse_state(payload.object)?;
        // No status is final, but a bank doesn't reopen a dispute in the second in which it closed it.
        let is_closed = !state.stands() || state.status == DisputeStatus::Lost;
        let rank = payload.moment.rank(0, is_closed.into());
        let before = payload.before(parse_state);
        let was_lost = before.as_ref().is_some_and(|it| it.status == DisputeStatus::Lost);
        let sighting = Sighting::new(rank, state, before, payload);
        let created = payload.object.integer("created");
        let is_new = payload.moment.action == "created";
        let opening = Occurrence::new(payload, created, is_new);
        let outcome =
            Occurrence::new(payload, created, is_new || payload.noticed_at.is_some() || payload.changes_status());
        Some(SeenDispute { id, payment: PaymentIds::parse(&payload.object), opening, outcome, was_lost, sighting })
    }
}

impl Observed for SeenDispute {
    fn keys(&self) -> Vec<Key> {
        self.payment.keys().chain([Key::new(Kind::Dispute, &self.id)]).collect()
    }

    fn merge(&self, merge: &mut Merge) -> Result<(), Missing> {
        merge.observe(Target::Dispute, &self.id, |dispute: &mut Dispute| &mut dispute.timeline, &self.sighting)?;
        merge.shows_occurrence::<Dispute, DisputeOpened>(&self.id, self.opening)?;
        merge.shows::<DisputeChanged>(Kind::Dispute, &self.id);
        merge.shows::<DisputeDueSoon>(Kind::Dispute, &self.id);
        match self.sighting.state.status {
            DisputeStatus::Lost => merge.shows_occurrence::<Dispute, DisputeLost>(&self.id, self.outcome)?,
            DisputeStatus::Won => merge.shows::<DisputeReversed>(Kind::Dispute, &self.id),
            _ => {}
        }
        if self.was_lost {
            merge.note_occurrence::<Dispute, DisputeLost>(&self.id, self.outcome.in_passing())?;
        }
        let dispute = merge.record::<Dispute>(&self.id)?;
        let mut outcomes = dispute.timeline.candidates().into_iter().map(DisputeState::stands);
        let stands = outcomes.next().filter(|first| outcomes.all(|other| other == *first));
        if let Some(payment) = dispute.payment.add(&self.payment).join(merge)? {
            merge.record::<Payment>(&payment)?.disputes.insert(self.id.clone(), stands);
        }
        Ok(())
    }

    fn position(&self) -> Option<Position> {
        Some(self.sighting.position())
    }
}

stored! {
    struct Dispute {
        pub timeline as "t": Timeline<DisputeState>,
        pub payment as "p": PaymentIds,
    }
}

impl Record for Dispute {
    const KIND: Kind = Kind::Dispute;

    type Derived = Owner;

    fn customer<'a>(_: &'a str, row: &'a Row<Self>) -> Option<&'a str> {
        row.derived.customer.as_deref()
    }

    fn listing(row: &Row<Self>) -> Option<Listing> {
        let state = row.record.timeline.newest()?;
        Some(Listing { due_by: time(state.due_by), ..Listing::new(state.status.as_str(), row.derived.order.as_ref()) })
    }

    fn fingerprint(id: &str, row: &Row<Self>) -> Option<u64> {
        Some(fingerprint(&fact::Dispute { revision: 0, ..view(id, row)? }))
    }

    fn rereads(&mut self) -> Vec<(Target, &mut Option<i64>)> {
        vec![(Target::Dispute, &mut self.timeline.reread_at)]
    }

    fn references(row: &mut Row<Self>) -> Vec<&mut Option<String>> {
        vec![&mut row.derived.reference]
    }
}

impl Object for Dispute {
    type View = fact::Dispute;

    fn derive(id: &str, row: &mut Row<Self>, cx: &mut Derive) -> Result<(), Missing> {
        row.derived = row.record.payment.owner(cx.rows)?;
        let has_changed = cx.revise::<DisputeChanged, _>(row);
        let Some(dispute) = view(id, row) else { return Ok(()) };
        let mut is_held = false;
        let was_opened = cx.was_dealt_with::<DisputeOpened>();
        if let Some(opened) = cx.owed::<DisputeOpened>("") {
            let hold = row.record.payment.await_owner(cx)?;
            is_held = !cx.record_held(opened, hold, dispute.clone());
        } else if has_changed {
            cx.record_revision::<DisputeChanged>(dispute.clone());
        }
        // Its other facts come after the first, and with it if they were true by then. Where that was passed over,
        // they wait for its owner themselves. So they do for a question that the first never put to Stripe.
        let hold = match cx.was_dealt_with::<DisputeOpened>() {
            _ if is_held => Hold::UNTIL_DECIDED,
            true if was_opened => {
                Some(row.record.payment.await_owner(cx)?).filter(|it| it.read.is_some()).unwrap_or_default()
            }
            true => Hold::NONE,
            false => row.record.payment.await_owner(cx)?,
        };
        if matches!(cx.mode(), Mode::Live | Mode::Background) {
            cx.ask_for(hold.clone());
        }
        if dispute.status == DisputeStatus::Lost
            && let Some(lost) = cx.owed::<DisputeLost>("")
        {
            cx.record_held(lost, hold.clone(), dispute.clone());
        }
        if dispute.status == DisputeStatus::Won
            && cx.was_true::<DisputeLost>()
            && let Some(reversed) = cx.owed::<DisputeReversed>("")
        {
            cx.record(reversed, dispute.clone());
        }
        let deadline = dispute.due_by.filter(|_| dispute.status.needs_response()).map(|time| time.as_millisecond());
        if let Some(deadline) = deadline.filter(|deadline| *deadline > cx.now_ms())
            && let Some(due_soon) = cx.owed::<DisputeDueSoon>(&deadline.to_string())
        {
            let at = if is_held { i64::MAX } else { deadline - DUE_SOON_MS };
            if hold.is_none() || cx.now_ms() < at {
                cx.record_at(due_soon, at, dispute);
            } else {
                cx.record_held(due_soon, hold, dispute);
            }
        }
        Ok(())
    }

    fn view(id: &str, row: &Row<Self>, _: &Draft) -> Result<Option<fact::Dispute>, Missing> {
        Ok(view(id, row))
    }

    fn inputs(row: &Row<Self>, rows: &Draft) -> Result<Vec<Key>, Missing> {
        row.record.payment.inputs(rows)
    }
}

fn view(id: &str, row: &Row<Dispute>) -> Option<fact::Dispute> {
    let DisputeState { status, reason, amount, currency, due_by } = row.record.timeline.newest()?.clone();
    let Owner { payment_intent, order, invoice, subscription, reference, customer, .. } = row.derived.clone();
    Some(fact::Dispute {
        id: id.to_owned(),
        status,
        reason,
        amount,
        currency,
        due_by: time(due_by),
        charge: row.record.payment.charge.clone(),
        payment_intent,
        order,
        invoice,
        invoices: row.derived.invoices(amount),
        subscription,
        reference,
        customer,
        revision: row.revision.number,
        uncertain: row.record.timeline.is_uncertain(),
    })
}
