//! Typed access to a Stripe object. A field of the wrong type is flagged and reads as absent.

use std::cell::{Cell, RefCell};

use super::position::Moment;
use crate::{
    envelope::is_name,
    fact::{Address, Metadata, Shipping},
    json::{Json, MAX_VALUES, Parsed},
};

/// Enough to show what is wrong with an event, however many of its lines are.
const MAX_FLAGS: usize = 8;

/// The most that the ledger takes from one payload. Stripe allows an object 27 KB of metadata, and the rest is less.
const MAX_TAKEN_BYTES: usize = 1280 << 10;
/// What an entry of a list or of metadata counts for, besides its text. This allows 2,560 of them.
const ENTRY_BYTES: usize = 512;

/// Every field name that the ledger reads, at any depth.
#[rustfmt::skip]
pub(super) fn wanted(name: &str) -> bool {
    matches!(
        name,
        "actionable" | "address" | "amount" | "amount_captured" | "amount_due" | "amount_paid" | "amount_received"
            | "amount_refunded" | "amount_total" | "attempt_count" | "behavior" | "billing_details" | "billing_reason"
            | "cancel_at" | "cancel_at_period_end" | "cancellation_details" | "capture_method" | "captured" | "charge"
            | "charges" | "city" | "client_reference_id" | "code" | "collected_information" | "country" | "created"
            | "credited_items" | "currency" | "current_period_end" | "current_period_start" | "customer"
            | "customer_account" | "customer_details" | "customer_email" | "data" | "decline_code" | "deleted"
            | "description" | "due_by" | "due_date" | "email" | "end" | "ended_at" | "entitlements" | "evidence_details"
            | "feature" | "finalized_at" | "fraud_type" | "has_more" | "hosted_invoice_url" | "id" | "interval"
            | "interval_count"
            | "invoice" | "invoice_item_details" | "items" | "last_payment_error" | "latest_charge" | "latest_invoice"
            | "line1" | "line2" | "line_items" | "lines" | "lookup_key" | "message" | "metadata" | "mode" | "name"
            | "next_action" | "next_payment_attempt" | "object" | "paid_at" | "parent" | "pause_collection" | "payment"
            | "payment_intent" | "payment_method" | "payment_status" | "payments" | "pending_update" | "period"
            | "phone" | "plan" | "postal_code" | "previous_attributes" | "price" | "price_details" | "pricing"
            | "product" | "proration" | "proration_details" | "quantity" | "reason" | "receipt_email" | "recurring"
            | "refunds" | "related_object" | "shipping" | "shipping_details" | "snapshot_event" | "start"
            | "starting_balance" | "state"
            | "status" | "status_transitions" | "subscription" | "subscription_details" | "subscription_item_details"
            | "total" | "trial_end" | "trial_start" | "type" | "voided_at"
    )
}

/// Why the ledger couldn't use some or all of a payload. A flag names fields and never quotes personal data.
#[derive(Default)]
pub(super) struct Flags {
    flags: RefCell<Vec<String>>,
    taken_bytes: Cell<usize>,
}

impl Flags {
    pub fn add(&self, flag: String) {
        let mut flags = self.flags.borrow_mut();
        if flags.len() < MAX_FLAGS && !flags.contains(&flag) {
            flags.push(flag);
        }
    }

    pub fn into_vec(self) -> Vec<String> {
        self.flags.into_inner()
    }

    /// Counts bytes towards the limit, and tells whether they are within it.
    fn take(&self, bytes: usize) -> bool {
        self.taken_bytes.set(self.taken_bytes.get().saturating_add(bytes));
        self.taken_bytes.get() <= MAX_TAKEN_BYTES
    }

    /// Whether the payload is past a limit, which then replaces any other flag.
    pub fn is_too_large(&self, parsed: &Parsed) -> bool {
        let is_too_large = parsed.is_cut || !self.take(0);
        if is_too_large {
            let kib = MAX_TAKEN_BYTES >> 10;
            let flag = format!("it is too large for the ledger, which reads up to {MAX_VALUES} values and {kib} KiB");
            self.flags.replace(vec![flag]);
        }
        is_too_large
    }
}

/// An object, with all that is known of how it came.
#[derive(Clone, Copy)]
pub(super) struct Payload<'a> {
    pub object: Fields<'a>,
    /// The event's `previous_attributes`.
    pub previous: &'a Json<'a>,
    pub moment: Moment<'a>,
    /// The second of an event that says that a payment failed, which the object alone doesn't show.
    pub failed_at: Option<i64>,
    /// The second of an event that says that a trial will end, a payment needs the buyer or a dispute has closed.
    pub noticed_at: Option<i64>,
    /// The second of the event, or of the thin event that asked for the read if that is known.
    pub sent_at: Option<i64>,
}

impl Payload<'_> {
    pub fn changes_status(&self) -> bool {
        self.previous.get("status").text().is_some()
    }

    /// Applies `parse` to the object as it was before the event, if the event says.
    pub fn before<T>(&self, parse: impl FnOnce(Fields) -> Option<T>) -> Option<T> {
        let Json::Object(_) = self.previous else { return None };
        let mut before = self.object.json.clone();
        before.undo(self.previous);
        parse(Fields::new(&before, &Flags::default()))
    }
}

/// An object whose fields are reached by dotted paths.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a> {
    json: &'a Json<'a>,
    /// The path to the object, for flags.
    within: &'static str,
    flags: &'a Flags,
}

impl<'a> Fields<'a> {
    pub fn new(json: &'a Json<'a>, flags: &'a Flags) -> Self {
        Fields { json, within: "", flags }
    }

    pub fn flag(&self, path: &str, problem: &str) {
        let dot = if self.within.is_empty() { "" } else { "." };
        self.flags.add(format!("`{}{dot}{path}` {problem}", self.within));
    }

    /// Flags a value that the ledger has no rule for, and gives up on the object.
    pub fn unknown<T>(&self, path: &str) -> Option<T> {
        self.flag(path, &format!("is `{}`, which grants nothing", self.word(path).unwrap_or_default()));
        None
    }

    fn at(&self, path: &str) -> &'a Json<'a> {
        debug_assert!(path.split('.').all(wanted), "{path} is not parsed");
        path.split('.').fold(self.json, Json::get)
    }

    fn typed<T>(&self, path: &str, problem: &str, convert: impl FnOnce(&'a Json<'a>) -> Option<T>) -> Option<T> {
        let json = Some(self.at(path)).filter(|json| !matches!(json, Json::Null))?;
        convert(json).or_else(|| {
            self.flag(path, problem);
            None
        })
    }

    pub fn lacks(&self, path: &str) -> bool {
        matches!(self.at(path), Json::Null)
    }

    /// Reads a field that Stripe always sends, and flags its absence.
    pub fn required<T>(&self, path: &str, read: impl FnOnce(&Self, &str) -> Option<T>) -> Option<T> {
        if self.lacks(path) {
            self.flag(path, "is missing");
        }
        read(self, path)
    }

    pub fn text(&self, path: &str) -> Option<String> {
        self.typed(path, "is not text", Json::text).filter(|text| !text.is_empty()).and_then(|text| self.copy(text))
    }

    fn copy(&self, text: &str) -> Option<String> {
        self.flags.take(text.len()).then(|| text.to_owned())
    }

    /// A status or the like, which is safe to store as text and to show.
    pub fn word(&self, path: &str) -> Option<&'a str> {
        self.typed(path, "is not a plain word", |json| json.text().filter(|text| is_name(text)))
    }

    /// A required word, or what the rest of the event implies if it is missing. One that is unreadable is not replaced.
    pub fn word_or(&self, path: &str, implied: Option<&'a str>) -> Option<&'a str> {
        self.required(path, Fields::word).or(implied.filter(|_| self.lacks(path)))
    }

    /// An id, or that of an expanded object.
    pub fn id(&self, path: &str) -> Option<String> {
        let id = |json: &'a Json| json.text().or(json.get("id").text()).filter(|id| is_name(id));
        self.typed(path, "is not an id", id).and_then(|id| self.copy(id))
    }

    pub fn integer(&self, path: &str) -> Option<i64> {
        self.typed(path, "is not a whole number", Json::integer)
    }

    pub fn is_false(&self, path: &str) -> bool {
        self.typed(path, "is not true or false", Json::boolean) == Some(false)
    }

    pub fn is_true(&self, path: &str) -> bool {
        self.typed(path, "is not true or false", Json::boolean).unwrap_or(false)
    }

    pub fn object(&self, path: &'static str) -> Option<Fields<'a>> {
        let read = |json| matches!(json, &Json::Object(_)).then_some(Fields { json, within: path, ..*self });
        self.typed(path, "is not an object", read)
    }

    pub fn list(&self, path: &'static str) -> Option<impl Iterator<Item = Fields<'a>> + use<'a>> {
        let read = |json: &'a Json| if let Json::List(entries) = json { Some(entries) } else { None };
        let flags = self.flags;
        let entries = self.typed(path, "is not a list", read)?.iter().take_while(|_| flags.take(ENTRY_BYTES));
        Some(entries.map(move |json| Fields { json, within: path, flags }))
    }

    /// The customer, which is an account for those who model customers so.
    pub fn customer(&self) -> Option<String> {
        self.id("customer").or_else(|| self.id("customer_account"))
    }

    pub fn metadata(&self, path: &'static str) -> Metadata {
        let Some(Fields { json: Json::Object(entries), .. }) = self.object(path) else { return Metadata::new() };
        let text = |value: &Json| match value {
            Json::Integer(number) => Some(number.to_string()),
            other => other.text().and_then(|text| self.copy(text)),
        };
        let entries = entries.iter().take_while(|_| self.flags.take(ENTRY_BYTES));
        entries.filter_map(|(key, value)| Some((self.copy(key)?, text(value)?))).collect()
    }

    pub fn shipping(&self, path: &'static str) -> Option<Shipping> {
        let shipping = self.object(path)?;
        let address = Address {
            line1: shipping.text("address.line1"),
            line2: shipping.text("address.line2"),
            city: shipping.text("address.city"),
            state: shipping.text("address.state"),
            postal_code: shipping.text("address.postal_code"),
            country: shipping.text("address.country"),
        };
        Some(Shipping { name: shipping.text("name"), phone: shipping.text("phone"), address })
            .filter(|shipping| *shipping != Shipping::default())
    }
}
