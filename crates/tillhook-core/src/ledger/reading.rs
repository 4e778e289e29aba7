//! Reads a stored event: what it is about, where it stands, and what it tells the ledger.

use std::sync::Arc;

use super::{
    fields::{self, Fields, Flags, Payload},
    key::{Key, Kind, keys},
    kinds,
    merge::Observed,
    observation::Observation,
    position::{Moment, Position},
    reads::{Read, Target},
    rules::{Rules, reference_in},
    sharing::Only,
};
use crate::{
    envelope::{Envelope, is_name},
    fact::Metadata,
    json::{self, Json, Parsed, Selection},
};

/// The types of snapshot event that the ledger reads.
pub const EVENT_TYPES: &[&str] = &[
    "charge.dispute.closed",
    "charge.dispute.created",
    "charge.dispute.funds_reinstated",
    "charge.dispute.funds_withdrawn",
    "charge.dispute.updated",
    "charge.refund.updated",
    "charge.refunded",
    "charge.succeeded",
    "charge.updated",
    "checkout.session.async_payment_failed",
    "checkout.session.async_payment_succeeded",
    "checkout.session.completed",
    "checkout.session.expired",
    "customer.created",
    "customer.subscription.created",
    "customer.subscription.deleted",
    "customer.subscription.paused",
    "customer.subscription.pending_update_applied",
    "customer.subscription.pending_update_expired",
    "customer.subscription.resumed",
    "customer.subscription.trial_will_end",
    "customer.subscription.updated",
    "customer.updated",
    "entitlements.active_entitlement_summary.updated",
    "invoice.created",
    "invoice.deleted",
    "invoice.finalized",
    "invoice.marked_uncollectible",
    "invoice.paid",
    "invoice.payment_action_required",
    "invoice.payment_failed",
    "invoice.payment_succeeded",
    "invoice.upcoming",
    "invoice.updated",
    "invoice.voided",
    "invoice_payment.paid",
    "payment_intent.amount_capturable_updated",
    "payment_intent.canceled",
    "payment_intent.payment_failed",
    "payment_intent.processing",
    "payment_intent.requires_action",
    "payment_intent.succeeded",
    "radar.early_fraud_warning.created",
    "radar.early_fraud_warning.updated",
    "refund.created",
    "refund.failed",
    "refund.updated",
];

/// Whether the ledger reads events of this type: one of [`EVENT_TYPES`], or its thin form.
pub fn reads_type(kind: &str) -> bool {
    EVENT_TYPES.binary_search(&snapshot_type(kind)).is_ok()
}

fn snapshot_type(kind: &str) -> &str {
    kind.strip_prefix("v1.").unwrap_or(kind)
}

fn target(resource: &str) -> Option<Target> {
    Some(match resource {
        "checkout.session" => Target::Session,
        "payment_intent" => Target::Intent,
        "charge" => Target::Charge,
        "refund" | "charge.refund" => Target::Refund,
        "charge.dispute" => Target::Dispute,
        "radar.early_fraud_warning" => Target::Warning,
        "customer.subscription" => Target::Subscription,
        "invoice" => Target::Invoice,
        "invoice_payment" => Target::InvoicePayment,
        "customer" => Target::Customer,
        "entitlements.active_entitlement_summary" => Target::Entitlements,
        _ => return None,
    })
}

/// What an event is about and what it says.
#[derive(Clone, Debug)]
pub struct Reading {
    /// The id of the object that it carries or names.
    pub object: Option<String>,
    /// The id of its customer.
    pub customer: Option<String>,
    /// Its customer, else its PaymentIntent, else its object, else its own id.
    pub lane: String,
    /// What else a search should find it by: its e-mail addresses in lower case, its `client_reference_id`, the payment
    /// that it is part of.
    pub terms: Vec<String>,
    /// Its object's metadata.
    pub metadata: Metadata,
    /// Its place among the events of its object.
    pub position: Position,
    /// What it tells the ledger, if anything.
    pub observation: Option<Observation>,
    /// Why the ledger can't read some or all of it. A flag names fields and never quotes personal data.
    pub flags: Vec<String>,
    target: Option<Target>,
    /// What it shows, even if the ledger doesn't read its type.
    subject: Option<Arc<dyn Observed>>,
    /// Whether it shows a Checkout Session in `setup` mode, of which the ledger keeps nothing.
    is_setup: bool,
    /// The id of a thin `invoice.upcoming`. It names no object, so its own row says whose it is.
    announcement: Option<String>,
}

impl Reading {
    /// Stands for an event that can't be read at all. It has a lane of its own.
    pub fn unreadable(event: &str, cause: String) -> Reading {
        Reading {
            object: None,
            customer: None,
            lane: event.to_owned(),
            terms: Vec::new(),
            metadata: Metadata::new(),
            position: Position::default(),
            observation: None,
            flags: vec![cause],
            target: None,
            subject: None,
            is_setup: false,
            announcement: None,
        }
    }

    /// The row that says whose it is, and what it shows. `None` for what no app owns.
    pub(super) fn about(&self) -> Option<(Key, &dyn Observed)> {
        let subject = self.subject.as_deref()?;
        let target = self.target?;
        let named = match target {
            _ if self.announcement.is_some() => keys(Kind::Order, [self.announcement.as_ref()]).next(),
            Target::Invoice => subject.keys().into_iter().find(|key| key.kind == Kind::Notice),
            Target::InvoicePayment => subject.keys().pop(),
            _ => None,
        };
        Some((named.or_else(|| Some(Key::new(target.owned_kind()?, self.object.as_ref()?)))?, subject))
    }

    /// The key of a session in `setup` mode that lacks this app's metadata. It has no products to go by.
    pub(super) fn foreign_setup(&self, only: &Only) -> Option<Key> {
        let is_foreign = self.is_setup && !only.metadata.is_empty() && !only.is_in(&self.metadata);
        self.object.as_ref().filter(|_| is_foreign).map(|id| Key::new(Kind::Order, id))
    }

    /// Adds the references in its metadata to its search terms.
    pub fn add_references(&mut self, rules: &Rules) {
        let keys = [&rules.order_reference_keys, &rules.access_reference_keys];
        for reference in keys.into_iter().filter_map(|keys| reference_in(&self.metadata, keys)) {
            if is_name(reference) && !self.terms.contains(reference) {
                self.terms.push(reference.clone());
            }
        }
    }
}

/// Reads an event of any type. What can't be read is flagged.
pub fn read(envelope: &Envelope, body: &[u8]) -> Reading {
    json::with(body, Selection::of(fields::wanted), |event| read_json(envelope, event))
        .unwrap_or_else(|| read_json(envelope, &Parsed { json: Json::Null, is_cut: false }))
}

fn read_json(envelope: &Envelope, parsed: &Parsed) -> Reading {
    let event = &parsed.json;
    let (resource, action) = snapshot_type(&envelope.kind).rsplit_once('.').unwrap_or_default();
    let target = target(resource);
    let data = event.get("data");
    let json = if envelope.thin { event.get("related_object") } else { data.get("object") };
    let flags = Flags::default();
    let payload = Payload {
        object: Fields::new(json, &flags),
        previous: data.get("previous_attributes"),
        moment: Moment { second: envelope.created, event: Some(&envelope.id), action },
        failed_at: action.ends_with("payment_failed").then_some(envelope.created),
        noticed_at: matches!(action, "trial_will_end" | "payment_action_required" | "closed")
            .then_some(envelope.created),
        sent_at: Some(envelope.created),
    };
    let rank = payload.moment.rank(0, u8::from(action == "deleted"));
    let (subject, position) = if envelope.thin {
        (target.and_then(|target| signal(target, &payload)), Position::thin(rank))
    } else {
        // Types that the ledger doesn't read are parsed too, so that all events of an object are ranked alike.
        let subject = target.and_then(|target| kinds::parse(target, &payload));
        let position = subject.as_ref().and_then(|subject| subject.position());
        (subject, position.unwrap_or(Position::new(rank, None)))
    };
    let subject = if flags.is_too_large(parsed) { None } else { subject };
    if envelope.created == 0 {
        flags.add("the event's `created` is not a time, so it counts as the oldest".into());
    }

    // What follows serves lanes and search, where an odd field is no fault.
    let ignored = Flags::default();
    let fields = Fields::new(json, &ignored);
    let object = fields.id("id");
    let customer = if resource == "customer" { object.clone() } else { fields.customer() };
    let payment = if resource == "payment_intent" { object.clone() } else { fields.id("payment_intent") };
    let lane = customer.as_ref().or(payment.as_ref()).or(object.as_ref()).unwrap_or(&envelope.id).clone();
    let mut terms = terms(fields);
    terms.extend(payment.filter(|id| *id != lane && Some(id) != object.as_ref()));

    let is_read = reads_type(&envelope.kind);
    let observation = subject.clone().filter(|_| is_read).map(|subject| Observation::of_event(&envelope.id, subject));
    let flags = if is_read { flags.into_vec() } else { Vec::new() };
    let metadata = fields.metadata("metadata");
    let is_setup = target == Some(Target::Session) && subject.is_none() && fields.word("mode") == Some("setup");
    let announcement = (envelope.thin && action == "upcoming").then(|| envelope.id.clone());
    Reading {
        object,
        customer,
        lane,
        terms,
        metadata,
        position,
        observation,
        flags,
        target,
        subject,
        is_setup,
        announcement,
    }
}

/// A thin event only says which object to read.
fn signal(target: Target, payload: &Payload) -> Option<Arc<dyn Observed>> {
    let Moment { second, event, action } = payload.moment;
    if action == "upcoming" {
        return Some(Arc::new(Read { noticed_at: Some(second), ..Read::new(Target::Upcoming, event?)? }));
    }
    let Some(read) = payload.object.id("id").and_then(|id| Read::new(target, &id)) else {
        payload
            .object
            .flag("related_object.id", "names nothing to read: have Stripe send this type as a snapshot event");
        return None;
    };
    let shows_its_past =
        matches!(target, Target::Invoice | Target::Charge | Target::Refund | Target::Dispute | Target::Warning);
    let sent_at = shows_its_past.then_some(second);
    Some(Arc::new(Read { failed_at: payload.failed_at, noticed_at: payload.noticed_at, sent_at, ..read }))
}

fn terms(object: Fields) -> Vec<String> {
    let paths = ["customer_details.email", "customer_email", "receipt_email", "email"];
    let emails = [paths.into_iter().find_map(|path| object.text(path)), object.text("billing_details.email")];
    let emails = emails.into_iter().map(|email| Some(email?.trim().to_lowercase()));
    let found = emails.chain([object.text("client_reference_id")]);
    let mut terms: Vec<_> = found.flatten().filter(|term| is_name(term)).collect();
    terms.sort_unstable();
    terms.dedup();
    terms
}
