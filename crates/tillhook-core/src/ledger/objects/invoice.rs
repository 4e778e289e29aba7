//! Invoices: how they are read, merged and shown.

mod facts;
mod one_time;
mod purchases;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub(super) use self::purchases::{file_stored, file_written};
use super::{
    bill::{self, Bill, Line},
    customer::{self, Customer, Follower},
    invoice_payment,
    payment::{Payment, PaymentIds},
    standing::{Fate, Note, SAME_WORK_SECONDS},
    subscription::{self, SignupAge},
};
use crate::{
    digest::fingerprint,
    fact::{
        self, FactType, InvoicePaid, InvoiceStatus as Status, Metadata, SubscriptionActionRequired,
        SubscriptionAdjusted, SubscriptionPaid, SubscriptionPaymentFailed,
    },
    ledger::{
        derive::{Derive, Object},
        draft::Draft,
        fields::{Fields, Payload},
        hold::Hold,
        key::{Key, Kind, Missing, keys},
        merge::{Merge, Observed},
        occurrence::Occurrence,
        position::Position,
        reads::{Read, Target},
        row::{Listing, Record, Row},
        rules::{Rules, reference, remove_metadata},
        stored::{lower, raise, time},
        timeline::{Sighting, Snapshot, Timeline},
    },
    pseudonym::disguise_all,
};

/// Any delay gives each step back through a customer's invoices a fold of its own, so that no fold grows with history.
const PASS_ON_DELAY: Duration = Duration::from_millis(100);

stored! {
    struct InvoiceState {
        pub status as "s": Status,
        billing_reason as "b": Option<String>,
        amount as "a": Option<i64>,
        currency as "c": Option<String>,
        attempt_count as "n": i64,
        /// The end and the start of its latest-ending line.
        period as "p": Option<(i64, Option<i64>)>,
        is_cut as "x": bool,
        /// The reference that the metadata held when it was removed.
        pub kept_reference as "r": Option<String>,
        /// Its copy of the subscription's metadata.
        pub metadata as "m": Metadata,
    }
}

impl Snapshot for InvoiceState {
    fn favour(&self) -> impl Ord {
        (self.status == Status::Paid, self.period)
    }

    fn is_cut(&self) -> bool {
        self.is_cut
    }

    fn metadata(&mut self) -> Option<(&mut Metadata, &mut Option<String>)> {
        Some((&mut self.metadata, &mut self.kept_reference))
    }
}

impl InvoiceState {
    /// One that is yet to be made, and of which nothing else is known.
    pub fn upcoming() -> InvoiceState {
        InvoiceState { status: Status::Draft, billing_reason: Some("upcoming".into()), ..InvoiceState::default() }
    }

    /// The reference in its copy of the subscription's metadata.
    pub fn reference(&self, rules: &Rules) -> Option<&String> {
        reference(&self.metadata, &self.kept_reference, &rules.access_reference_keys)
    }

    pub fn scrub(&mut self, rules: &Rules) {
        remove_metadata(&mut self.metadata, &mut self.kept_reference, &rules.access_reference_keys);
    }

    /// What it and its bill show of an invoice.
    pub fn view(&self, bill: &Bill, created: i64) -> fact::Invoice {
        let period = bill.period(created, self.period);
        fact::Invoice {
            status: self.status.clone(),
            billing_reason: self.billing_reason.clone(),
            amount: self.amount,
            currency: self.currency.clone(),
            attempt_count: self.attempt_count,
            period_start: time(period.and_then(|(_, start)| start)),
            period_end: time(period.map(|(end, _)| end)),
            uncertain: self.is_cut,
            ..bill.view()
        }
    }
}

pub(super) fn parse_subscription(object: Fields) -> Option<String> {
    object.id("parent.subscription_details.subscription").or_else(|| object.id("subscription"))
}

pub(super) fn parse_state(object: Fields, lines: &[Line], implied: Option<&'static str>) -> Option<InvoiceState> {
    let paths = ["parent.subscription_details.metadata", "subscription_details.metadata"];
    Some(InvoiceState {
        status: object.word_or("status", implied)?.into(),
        billing_reason: object.text("billing_reason"),
        amount: object.required("amount_due", Fields::integer),
        currency: object.required("currency", Fields::text),
        attempt_count: object.integer("attempt_count").unwrap_or(0),
        period: bill::latest_period(lines),
        is_cut: object.is_true("lines.has_more"),
        kept_reference: None,
        metadata: paths.into_iter().map(|path| object.metadata(path)).find(|it| !it.is_empty()).unwrap_or_default(),
    })
}

#[derive(Clone, Debug)]
pub(in crate::ledger) struct SeenInvoice {
    id: String,
    customer: Option<String>,
    subscription: Option<String>,
    created: i64,
    /// The attempt that failed, or the first that it may have been.
    failed_attempt: Option<i64>,
    failed_at: Option<i64>,
    /// The second of the event that says that the buyer must act.
    noticed_at: Option<i64>,
    voided_at: Option<i64>,
    /// Its being paid.
    paid: Option<Occurrence>,
    payments: Vec<PaymentIds>,
    bill: Bill,
    sighting: Sighting<InvoiceState>,
}

impl SeenInvoice {
    pub fn parse(payload: &Payload) -> Option<SeenInvoice> {
        let Payload { object, moment, .. } = payload;
        let id = object.required("id", Fields::id)?;
        let implied = match moment.action {
            "paid" => Some("paid"),
            "voided" => Some("void"),
            "marked_uncollectible" => Some("uncollectible"),
            _ => None,
        };
        let lines = bill::parse_lines(*object);
        let mut state = parse_state(*object, &lines, implied)?;
        if moment.action == "deleted" {
            state.status = Status::Deleted;
        }
        // Within one second an invoice neither becomes a draft again nor loses an attempt.
        let (phase, progress) = match state.status {
            Status::Paid | Status::Void | Status::Deleted => (1, 0),
            Status::Draft => (0, 0),
            Status::Uncollectible => (0, u8::MAX),
            _ => (0, 1 + state.attempt_count.clamp(0, 200) as u8),
        };
        let before = payload.before(|before| parse_state(before, &bill::parse_lines(before), None));
        let rank = moment.rank(phase, progress);
        // Before basil an invoice names its payment. Since then it lists them, if it is asked to.
        let intent = object.id("payment_intent");
        let named = PaymentIds { charge: object.id("charge").filter(|_| intent.is_none()), payment_intent: intent };
        let listed = object.list("payments.data").into_iter().flatten().filter_map(invoice_payment::parse_payment);
        let payments = Some(named).filter(|named| *named != PaymentIds::default()).into_iter().chain(listed);
        let voided_at = object.integer("status_transitions.voided_at").or(moment.event.map(|_| moment.second));
        // A read that comes well after a failure may count a retry that is still under way.
        let is_late =
            moment.event.is_none() && payload.failed_at < Some(moment.second.saturating_sub(SAME_WORK_SECONDS));
        let is_unsure = is_late && state.status == Status::Open && state.attempt_count > 1;
        let paid = (state.status == Status::Paid).then(|| {
            let is_announced = matches!(moment.action, "paid" | "payment_succeeded") || payload.changes_status();
            Occurrence::new(payload, object.integer("status_transitions.paid_at"), is_announced)
        });
        Some(SeenInvoice {
            id,
            customer: object.customer(),
            subscription: parse_subscription(*object),
            // The time of a read says nothing of an invoice's age.
            created: object.integer("created").or(moment.event.map(|_| moment.second)).unwrap_or(0),
            failed_attempt: payload.failed_at.map(|_| if is_unsure { 1 } else { state.attempt_count }),
            failed_at: payload.failed_at,
            noticed_at: payload.noticed_at,
            voided_at: voided_at.filter(|_| state.status == Status::Void),
            paid,
            // Only a payment that went through can be refunded or disputed.
            payments: if state.status == Status::Paid { payments.collect() } else { Vec::new() },
            bill: Bill::parse(*object, rank, lines),
            sighting: Sighting::new(rank, state, before, payload),
        })
    }
}

impl Observed for SeenInvoice {
    fn keys(&self) -> Vec<Key> {
        let others = self.subscription.iter().flat_map(|id| subscription::keys(id, self.customer.as_ref()));
        let payments = self.payments.iter().flat_map(PaymentIds::keys);
        others.chain(payments).chain([Key::new(Kind::Invoice, &self.id)]).collect()
    }

    fn merge(&self, merge: &mut Merge) -> Result<(), Missing> {
        merge.observe(Target::Invoice, &self.id, |invoice: &mut Invoice| &mut invoice.timeline, &self.sighting)?;
        let invoice = merge.record::<Invoice>(&self.id)?;
        raise(&mut invoice.customer, &self.customer);
        raise(&mut invoice.subscription, &self.subscription);
        raise(&mut invoice.failed_attempt, &self.failed_attempt);
        raise(&mut invoice.bill, &self.bill);
        raise(&mut invoice.created, &self.created);
        raise(&mut invoice.last_failed_at, &self.failed_at);
        lower(&mut invoice.first_failed_at, self.failed_at);
        lower(&mut invoice.noticed_at, self.noticed_at);
        lower(&mut invoice.voided_at, self.voided_at);
        if self.subscription.is_none() {
            self.payments.iter().for_each(|payment| raise(&mut invoice.payment_intent, &payment.payment_intent));
        }
        let is_last_failure = self.failed_attempt.is_some() && self.failed_attempt == invoice.failed_attempt;
        let attempts = self.sighting.state.attempt_count;
        let is_unsure = self.failed_attempt.is_some() && invoice.failed_attempt < Some(attempts);
        if let Some(subscription) = &self.subscription {
            subscription::note_customer(merge, subscription, &self.customer)?;
            merge.ask(Read::new(Target::LastFailureOf, &self.id).filter(|_| is_unsure));
        }
        pass_note(merge, &self.id)?;
        for payment in &self.payments {
            payment.note_invoice(merge, &self.id)?;
        }
        if let Some(paid) = self.paid {
            merge.shows_occurrence::<Invoice, SubscriptionPaid>(&self.id, paid)?;
            merge.shows_occurrence::<Invoice, SubscriptionAdjusted>(&self.id, paid)?;
            merge.shows_occurrence::<Invoice, InvoicePaid>(&self.id, paid)?;
        }
        if is_last_failure {
            merge.shows::<SubscriptionPaymentFailed>(Kind::Invoice, &self.id);
        }
        if self.noticed_at.is_some() {
            merge.shows::<SubscriptionActionRequired>(Kind::Invoice, &self.id);
        }
        Ok(())
    }

    fn position(&self) -> Option<Position> {
        Some(self.sighting.position())
    }

    fn customer(&self) -> Option<&str> {
        self.customer.as_deref()
    }

    fn scrubbed(&self, rules: &Rules) -> Option<Arc<dyn Observed>> {
        let mut seen = self.clone();
        seen.sighting.scrub(&rules.access_reference_keys);
        seen.bill.scrub(rules);
        disguise_all([&mut seen.bill.kept_reference]);
        Some(Arc::new(seen))
    }
}

/// Tells the invoice's subscription what has become of it.
fn pass_note(merge: &mut Merge, id: &str) -> Result<(), Missing> {
    let invoice = merge.record::<Invoice>(id)?;
    match invoice.subscription.clone().zip(invoice.note()) {
        Some((subscription, note)) => subscription::note_invoice(merge, &subscription, id, note),
        None => Ok(()),
    }
}

/// For when Stripe won't say which attempt failed. It is better to chase a buyer whose retry is under way than nobody.
pub(in crate::ledger) fn assume_last_attempt_failed(merge: &mut Merge, id: &str) -> Result<(), Missing> {
    let invoice = merge.record::<Invoice>(id)?;
    raise(&mut invoice.failed_attempt, &invoice.timeline.newest().map(|state| state.attempt_count));
    Ok(())
}

/// Notes that a change to a subscription takes effect only once this invoice is paid.
pub(super) fn note_pending_update(merge: &mut Merge, id: &str) -> Result<(), Missing> {
    merge.record::<Invoice>(id)?.is_pending_update = true;
    pass_note(merge, id)
}

stored! {
    /// Times are in Unix seconds.
    struct Invoice {
        pub customer as "c": Option<String>,
        pub subscription as "u": Option<String>,
        pub timeline as "t": Timeline<InvoiceState>,
        pub bill as "bi": Bill,
        created as "cr": i64,
        /// The last attempt known to have failed. Only an event's type says so: an open invoice may be awaiting a debit.
        pub failed_attempt as "f": Option<i64>,
        first_failed_at as "ff": Option<i64>,
        pub last_failed_at as "lf": Option<i64>,
        /// When the buyer was first asked to authenticate.
        pub noticed_at as "no": Option<i64>,
        voided_at as "vo": Option<i64>,
        is_pending_update as "pu": bool,
        /// Whether a Checkout Session in `payment` mode names it.
        pub is_ordered as "or": bool,
        /// What paid it, if it has no subscription.
        pub payment_intent as "pi": Option<String>,
    }
}

impl Invoice {
    /// `None` for a draft.
    pub fn note(&self) -> Option<Note> {
        let state = self.timeline.newest()?;
        let purpose = self.bill.purpose(state.billing_reason.as_deref());
        let was_tried = state.attempt_count > 0 || self.failed_attempt.is_some();
        let is_voided_on_failure = (self.voided_at.zip(self.last_failed_at))
            .is_some_and(|(voided, failed)| voided.abs_diff(failed) <= SAME_WORK_SECONDS.unsigned_abs());
        // A bank takes days to refuse a debit. A change that fails at once and is voided was a pending one.
        let was_declined_change =
            purpose.is_update() && self.last_failed_at <= Some(self.created.saturating_add(SAME_WORK_SECONDS));
        let fate = match state.status {
            Status::Draft | Status::Deleted => return None,
            Status::Paid => Fate::Paid,
            _ if self.is_pending_update && purpose.is_update() => Fate::Excused,
            // Until it is due, the buyer may try as often as they like.
            Status::Open if self.bill.due_at.is_some() => Fate::Open,
            Status::Open if self.failed_attempt.is_some() || self.noticed_at.is_some() => Fate::Failed,
            Status::Open => Fate::Open,
            Status::Void if purpose.begins_period() && is_voided_on_failure && !was_declined_change => Fate::Bounced,
            Status::Void if purpose.begins_period() && !was_tried => Fate::Skipped,
            _ => Fate::Excused,
        };
        let failed_at = self.first_failed_at.into_iter().chain(self.noticed_at).min();
        Some(Note {
            created: self.created,
            purpose,
            fate,
            failed_at: failed_at.filter(|_| matches!(fate, Fate::Failed | Fate::Bounced)),
            due_at: self.bill.due_at.filter(|_| fate == Fate::Open),
            period: self.bill.coming_period(self.created).filter(|_| purpose.begins_period()),
            usage_start: self.bill.usage(self.created).and_then(|(start, _)| start).filter(|_| fate == Fate::Bounced),
        })
    }
}

stored! {
    /// What one payment shows on its invoice.
    struct Collected {
        pub amount_refunded as "r": i64,
        pub disputed as "d": bool,
        /// Whether it has a dispute that is no mere inquiry. Only credits ask.
        pub is_charged_back as "b": bool,
        /// Whether it is told as an order, in place of the invoice.
        pub is_order as "o": bool,
    }
}

stored! {
    struct InvoiceDerived {
        /// The one in its copy of the subscription's metadata, or without a subscription in its own.
        pub reference as "r": Option<String>,
        /// Only the payments that have something to show.
        pub payments as "p": BTreeMap<String, Collected>,
        /// A fingerprint of what their refunds, disputes and warnings last took from it.
        owner as "o": u64,
        /// Whether its customer has been told that it has such payments.
        is_returned as "n": bool,
        /// The customer's earlier invoices that have some, for which the customer's row had no more room.
        earlier as "e": Vec<String>,
        /// The last change of the customer's users that it has passed on to them.
        passed_on as "c": u32,
        /// Whether credits have gone by more lines than an event holds, so that a later event must not replace them.
        was_whole as "w": bool,
        /// Whether the operator has been told that it has a plan's one-time price.
        is_reported as "t": bool,
    }
}

impl Record for Invoice {
    const KIND: Kind = Kind::Invoice;

    type Derived = InvoiceDerived;

    fn customer<'a>(_: &'a str, row: &'a Row<Self>) -> Option<&'a str> {
        row.record.customer.as_deref()
    }

    fn listing(row: &Row<Self>) -> Option<Listing> {
        Some(Listing::new(row.record.timeline.newest()?.status.as_str(), row.record.subscription.as_ref()))
    }

    fn rereads(&mut self) -> Vec<(Target, &mut Option<i64>)> {
        vec![(Target::Invoice, &mut self.timeline.reread_at)]
    }

    fn scrub(&mut self, rules: &Rules) {
        self.timeline.remove_metadata(&rules.access_reference_keys);
        self.bill.scrub(rules);
    }

    fn references(row: &mut Row<Self>) -> Vec<&mut Option<String>> {
        let others = [&mut row.record.bill.kept_reference, &mut row.derived.reference];
        row.record.timeline.kept_references().chain(others).collect()
    }
}

impl Object for Invoice {
    type View = fact::Invoice;

    fn derive(id: &str, row: &mut Row<Self>, cx: &mut Derive) -> Result<(), Missing> {
        let Invoice { customer, subscription, timeline, bill, .. } = &row.record;
        let reference = match subscription {
            Some(_) => timeline.newest().and_then(|state| state.reference(cx.rules)),
            None => bill.reference(cx.rules),
        };
        row.derived.reference = reference.cloned();
        // A read that failed is worth another try once there is a new reason for it.
        let topics = match timeline.newest().map(|state| &state.status) {
            Some(Status::Paid) => &[SubscriptionPaid::topic(), SubscriptionAdjusted::topic(), InvoicePaid::topic()][..],
            _ => &[SubscriptionPaymentFailed::topic(), SubscriptionActionRequired::topic()],
        };
        let was_waiting = topics.iter().any(|topic| cx.was_waiting(topic));
        if !timeline.is_empty() && !was_waiting {
            cx.take_answer(Target::Invoice);
        }
        if let Some(subscription) = subscription {
            cx.rows.need(subscription::keys(subscription, customer.as_ref()))?;
        }
        facts::tell(id, row, cx)?;
        one_time::report(id, row, cx);
        follow_customer(id, row, cx)?;
        purchases::derive(id, row, cx)?;
        touch_returns(row, cx)
    }

    fn view(id: &str, row: &Row<Self>, rows: &Draft) -> Result<Option<fact::Invoice>, Missing> {
        let Invoice { customer, subscription, timeline, bill, created, .. } = &row.record;
        let Some(state) = timeline.newest() else { return Ok(None) };
        let payments = || row.derived.payments.values();
        Ok(Some(fact::Invoice {
            id: id.to_owned(),
            subscription: subscription.clone(),
            customer: customer.clone(),
            reference: reference_of(row, rows)?.cloned(),
            amount_refunded: payments().fold(0, |sum, payment| payment.amount_refunded.saturating_add(sum)),
            disputed: payments().any(|payment| payment.disputed),
            // A read can show a failure that a snapshot of the same second is yet to count.
            attempt_count: state.attempt_count.max(row.record.failed_attempt.unwrap_or(0)),
            uncertain: timeline.is_uncertain(),
            ..state.view(bill, *created)
        }))
    }

    fn inputs(row: &Row<Self>, _: &Draft) -> Result<Vec<Key>, Missing> {
        let subscription = keys(Kind::Subscription, [row.record.subscription.as_ref()]);
        Ok(subscription.chain(keys(Kind::Customer, [row.record.customer.as_ref()])).collect())
    }
}

pub(super) fn reference_of<'a>(row: &'a Row<Invoice>, rows: &'a Draft) -> Result<Option<&'a String>, Missing> {
    let own = row.derived.reference.as_ref();
    let Some(subscription) = &row.record.subscription else { return Ok(own) };
    rows.need(subscription::keys(subscription, row.record.customer.as_ref()))?;
    subscription::reference_of(rows, subscription, row.record.customer.as_ref(), own)
}

/// What a fact about the invoice waits for, to say whose it is.
pub(super) fn await_reference(row: &Row<Invoice>, signup: SignupAge, cx: &Derive) -> Result<Hold, Missing> {
    match row.record.subscription.as_ref().filter(|_| row.derived.reference.is_none()) {
        Some(subscription) => subscription::await_reference(cx, subscription, row.record.customer.as_ref(), signup),
        None => Ok(Hold::NONE),
    }
}

/// Arranges to hear from its customer: of anything while a fact waits, and of their users once money has gone back.
fn follow_customer(id: &str, row: &mut Row<Invoice>, cx: &mut Derive) -> Result<(), Missing> {
    let Some(customer) = row.record.customer.as_ref().filter(|_| row.record.subscription.is_some()) else {
        return Ok(());
    };
    let follower = cx.is_waiting().then(|| Follower::Invoice(id.to_owned()));
    customer::follow(cx.rows, customer, (Kind::Invoice, id), follower)?;
    let changes = cx.rows.get::<Customer>(customer)?.map_or(0, |row| row.derived.user_changes);
    let derived = &mut row.derived;
    if !derived.is_returned && !derived.payments.is_empty() {
        derived.is_returned = true;
        derived.earlier = customer::note_returned(cx.rows, customer, id)?;
        derived.passed_on = changes;
    }
    if !derived.earlier.is_empty() && derived.passed_on != changes && cx.wait("earlier", PASS_ON_DELAY).is_some() {
        derived.passed_on = changes;
        cx.rows.touch(keys(Kind::Invoice, derived.earlier.iter().map(Some)));
    }
    Ok(())
}

/// Has its payments' refunds, disputes, warnings and waiting facts derived again, if what they take from it has changed.
fn touch_returns(row: &mut Row<Invoice>, cx: &mut Derive) -> Result<(), Missing> {
    if row.derived.payments.is_empty() {
        return Ok(());
    }
    let Invoice { customer, subscription, timeline, .. } = &row.record;
    let hold = await_reference(row, SignupAge::MaybeRecent, cx)?;
    let progress =
        (timeline.is_empty(), cx.is_answered(Target::Invoice), hold.read.map(|read| read.to_string()), hold.duration);
    let owner = fingerprint(&(customer, subscription, reference_of(row, cx.rows)?, progress));
    if owner != row.derived.owner {
        row.derived.owner = owner;
        cx.rows.need(keys(Kind::Order, row.derived.payments.keys().map(Some)))?;
        for id in row.derived.payments.keys() {
            let Some(payment) = cx.rows.get::<Payment>(id)? else { continue };
            let waiting = (!payment.told.waits.is_empty()).then(|| Key::new(Kind::Order, id));
            let dependents: Vec<_> = payment.record.dependents().chain(waiting).collect();
            cx.rows.touch(dependents);
        }
    }
    Ok(())
}
