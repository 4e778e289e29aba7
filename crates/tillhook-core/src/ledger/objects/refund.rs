//! Refunds.

use super::{
    capture::Money,
    owner::Owner,
    payment::{self, Payment, PaymentIds, Share},
};
use crate::{
    digest::fingerprint,
    fact::{self, OrderStatus, RefundChanged, RefundReversed, RefundStatus, RefundSucceeded},
    ledger::{
        derive::{Derive, Object},
        draft::Draft,
        fields::{Fields, Payload},
        hold::Hold,
        key::{Key, Kind, Missing},
        merge::{Merge, Observed},
        occurrence::{Occurrence, is_same_work},
        position::Position,
        reads::{Mode, Target},
        row::{Listing, Record, Row},
        stored::raise,
        timeline::{Sighting, Snapshot, Timeline},
    },
};

stored! {
    struct RefundState {
        pub status as "s": RefundStatus,
        amount as "a": Option<i64>,
        currency as "c": Option<String>,
    }
}

impl Snapshot for RefundState {
    fn favour(&self) -> impl Ord {
        self.status == RefundStatus::Succeeded
    }
}

fn parse_state(object: Fields) -> Option<RefundState> {
    Some(RefundState {
        status: object.required("status", Fields::word)?.into(),
        amount: object.required("amount", Fields::integer),
        currency: object.required("currency", Fields::text),
    })
}

#[derive(Clone, Debug)]
pub(in crate::ledger) struct SeenRefund {
    pub id: String,
    pub payment: PaymentIds,
    pub customer: Option<String>,
    pub share: Share,
    pub sighting: Sighting<RefundState>,
    /// Its coming to have that status.
    pub occurrence: Occurrence,
    /// Whether its event says that it had succeeded until then.
    pub had_succeeded: bool,
}

impl SeenRefund {
    pub fn parse(payload: &Payload) -> Option<SeenRefund> {
        let Payload { object, moment, .. } = payload;
        let id = object.required("id", Fields::id)?;
        let state = parse_state(*object)?;
        let is_undone = matches!(state.status, RefundStatus::Failed | RefundStatus::Canceled);
        let share = Share {
            amount: state.amount.unwrap_or(0),
            created: object.integer("created").unwrap_or(0),
            undone_at: is_undone.then_some(moment.second),
        };
        let before = payload.before(parse_state);
        let had_succeeded = before.as_ref().is_some_and(|it| it.status == RefundStatus::Succeeded);
        let sighting = Sighting::new(moment.rank(is_undone.into(), 0), state, before, payload);
        let is_announced = moment.action == "created" || payload.changes_status();
        let occurrence = Occurrence::new(payload, object.integer("created"), is_announced);
        Some(SeenRefund {
            id,
            payment: PaymentIds::parse(object),
            customer: object.customer(),
            share,
            sighting,
            occurrence,
            had_succeeded,
        })
    }

    /// Gives its success, if it shows that.
    fn take_in(&self, merge: &mut Merge) -> Result<Option<Occurrence>, Missing> {
        let mut occurrence = self.occurrence;
        merge.observe(Target::Refund, &self.id, |refund: &mut Refund| &mut refund.timeline, &self.sighting)?;
        let ids = merge.record::<Refund>(&self.id)?.payment.add(&self.payment);
        if let Some(id) = ids.join(merge)? {
            let payment = merge.record::<Payment>(&id)?;
            payment.refunds.add(&self.id, &self.share);
            raise(&mut payment.customer, &self.customer);
            if payment.refunds.has_late_total_of(self.share.created) {
                occurrence = occurrence.announced();
            }
        }
        Ok((self.sighting.state.status == RefundStatus::Succeeded).then_some(occurrence))
    }
}

/// Notes a refunded total from before the first start that has come here, so that the app is owed its refund.
pub(super) fn note_late_total(merge: &mut Merge, payment: &str, second: i64) -> Result<(), Missing> {
    let refunds = &mut merge.record::<Payment>(payment)?.refunds;
    refunds.late_totals.insert(second);
    let shares = refunds.shares.iter().filter(|(_, share)| is_same_work(share.created, second));
    for (id, created) in shares.map(|(id, share)| (id.clone(), share.created)).collect::<Vec<_>>() {
        merge.shows_occurrence::<Refund, RefundSucceeded>(&id, Occurrence::announced_at(created))?;
    }
    Ok(())
}

/// All the refunds of a payment. Some may be old, so the list is no evidence that one has just happened.
#[derive(Clone, Debug)]
pub(in crate::ledger) struct SeenRefunds(Vec<SeenRefund>);

impl SeenRefunds {
    pub fn parse(payload: &Payload) -> Option<SeenRefunds> {
        let refunds =
            payload.object.list("data")?.filter_map(|object| SeenRefund::parse(&Payload { object, ..*payload }));
        Some(SeenRefunds(refunds.collect()))
    }
}

impl Observed for SeenRefunds {
    fn keys(&self) -> Vec<Key> {
        self.0.iter().flat_map(SeenRefund::keys).collect()
    }

    fn merge(&self, merge: &mut Merge) -> Result<(), Missing> {
        for refund in &self.0 {
            if let Some(success) = refund.take_in(merge)? {
                merge.note_occurrence::<Refund, RefundSucceeded>(&refund.id, success)?;
            }
        }
        Ok(())
    }
}

impl Observed for SeenRefund {
    fn keys(&self) -> Vec<Key> {
        self.payment.keys().chain([Key::new(Kind::Refund, &self.id)]).collect()
    }

    fn merge(&self, merge: &mut Merge) -> Result<(), Missing> {
        merge.shows::<RefundChanged>(Kind::Refund, &self.id);
        match self.take_in(merge)? {
            Some(success) => merge.shows_occurrence::<Refund, RefundSucceeded>(&self.id, success)?,
            None => merge.shows::<RefundReversed>(Kind::Refund, &self.id),
        }
        if self.had_succeeded {
            merge.note_occurrence::<Refund, RefundSucceeded>(&self.id, self.occurrence.in_passing())?;
        }
        Ok(())
    }

    fn position(&self) -> Option<Position> {
        Some(self.sighting.position())
    }
}

stored! {
    struct Refund {
        pub timeline as "t": Timeline<RefundState>,
        pub payment as "p": PaymentIds,
    }
}

stored! {
    struct RefundDerived {
        pub owner as "o": Owner,
        money as "m": Money,
        /// Whether the app has never heard of it, since it gives back nothing that was taken.
        is_hidden as "h": bool,
    }
}

impl Record for Refund {
    const KIND: Kind = Kind::Refund;

    type Derived = RefundDerived;

    fn customer<'a>(_: &'a str, row: &'a Row<Self>) -> Option<&'a str> {
        row.derived.owner.customer.as_deref()
    }

    fn listing(row: &Row<Self>) -> Option<Listing> {
        Some(Listing::new(status(row)?.as_str(), row.derived.owner.order.as_ref()))
    }

    fn fingerprint(id: &str, row: &Row<Self>) -> Option<u64> {
        Some(fingerprint(&fact::Refund { revision: 0, ..view(id, row)? }))
    }

    fn rereads(&mut self) -> Vec<(Target, &mut Option<i64>)> {
        vec![(Target::Refund, &mut self.timeline.reread_at)]
    }

    fn references(row: &mut Row<Self>) -> Vec<&mut Option<String>> {
        vec![&mut row.derived.owner.reference]
    }
}

impl Object for Refund {
    type View = fact::Refund;

    fn derive(id: &str, row: &mut Row<Self>, cx: &mut Derive) -> Result<(), Missing> {
        let ids = &row.record.payment;
        let payment = ids.row(cx.rows)?;
        let money = payment.map(|row| row.record.money_of(id)).unwrap_or_default();
        let is_history = payment.is_some_and(|row| payment::is_history(row, id));
        let may_be_uncaptured = payment.is_some_and(|row| {
            payment::status(row) == Some(OrderStatus::Pending) || row.record.may_be_captured_in_part()
        });
        let is_hidden = money != Money::Taken && (row.derived.is_hidden || row.revision.number == 0);
        if row.derived.is_hidden && !is_hidden {
            // The app is yet to hear of it, even if it looks as it did.
            row.revision.fingerprint = 0;
        }
        row.derived = RefundDerived { owner: ids.owner(cx.rows)?, money, is_hidden };
        if cx.revise::<RefundChanged, _>(row) && !is_hidden {
            cx.record_revision::<RefundChanged>(view(id, row).unwrap_or_default());
        }

        let ids = &row.record.payment;
        let has_succeeded = row.record.timeline.newest().is_some_and(|state| state.status == RefundStatus::Succeeded);
        if has_succeeded && money != Money::Uncaptured {
            if is_history {
                cx.pass_over::<RefundSucceeded>();
            }
            if let Some(owed) = cx.owed::<RefundSucceeded>("") {
                let for_capture = match money {
                    Money::Authorised => ids.await_payment(cx)?.and(Hold::UNTIL_DECIDED),
                    _ if may_be_uncaptured => ids.await_payment(cx)?.and(Hold::lasting(cx.rules.session_wait)),
                    _ => Hold::NONE,
                };
                let hold = for_capture.and(ids.await_owner(cx)?);
                cx.record_held(owed, hold, view(id, row).unwrap_or_default());
            }
        } else if matches!(status(row), Some(RefundStatus::Failed | RefundStatus::Canceled))
            && cx.was_true::<RefundSucceeded>()
            && !is_hidden
            && let Some(owed) = cx.owed::<RefundReversed>("")
        {
            cx.record(owed, view(id, row).unwrap_or_default());
        }
        // Its `refund.changed` must come to say whose it is, even if it never succeeds.
        if !is_hidden && matches!(cx.mode(), Mode::Live | Mode::Background) {
            cx.ask_for(ids.await_owner(cx)?);
        }
        Ok(())
    }

    fn view(id: &str, row: &Row<Self>, _: &Draft) -> Result<Option<fact::Refund>, Missing> {
        Ok(view(id, row))
    }

    fn inputs(row: &Row<Self>, rows: &Draft) -> Result<Vec<Key>, Missing> {
        row.record.payment.inputs(rows)
    }
}

fn status(row: &Row<Refund>) -> Option<RefundStatus> {
    Some(match (&row.record.timeline.newest()?.status, row.derived.money) {
        (_, Money::Uncaptured) => RefundStatus::Canceled,
        (RefundStatus::Succeeded, Money::Authorised) => RefundStatus::Pending,
        (status, _) => status.clone(),
    })
}

fn view(id: &str, row: &Row<Refund>) -> Option<fact::Refund> {
    let RefundState { amount, currency, .. } = row.record.timeline.newest()?.clone();
    let Owner { payment_intent, order, invoice, subscription, reference, customer, .. } = row.derived.owner.clone();
    Some(fact::Refund {
        id: id.to_owned(),
        status: status(row)?,
        amount,
        currency,
        charge: row.record.payment.charge.clone(),
        payment_intent,
        order,
        invoice,
        invoices: row.derived.owner.invoices(amount),
        subscription,
        reference,
        customer,
        revision: row.revision.number,
        uncertain: row.record.timeline.is_uncertain(),
    })
}
