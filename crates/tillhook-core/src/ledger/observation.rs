//! What an event or a reply from Stripe tells the ledger, in a form that no API version shows through.

use std::{sync::Arc, time::Duration};

use super::{
    context::Context,
    fields::{self, Fields, Flags, Payload},
    key::{Key, Missing},
    kinds,
    merge::{Merge, Observed},
    objects::{
        customer::Customer,
        entitlements::SeenEntitlements,
        grant::{Action, Decision},
        invoice::{self, Invoice},
        invoice_payment::SeenInvoicePayments,
        payment::{self, Payment},
        refund::SeenRefunds,
        subscription::Subscription,
    },
    position::Moment,
    reading,
    reads::{Mode, Read, Target},
    rules::Rules,
};
use crate::{
    envelope::Envelope,
    fact::Metadata,
    json::{self, Json, Selection},
};

/// A thin event only says what to read.
impl Observed for Read {
    fn keys(&self) -> Vec<Key> {
        Vec::new()
    }

    fn merge(&self, merge: &mut Merge) -> Result<(), Missing> {
        if !merge.can_read {
            merge.flags.push("a thin event carries no object: give the source an `api_key` to read it".into());
        }
        // Without the time, all of an object's events share one read.
        let sent_at = self.sent_at.filter(|second| *second < merge.first_start);
        merge.ask(Some(Read { sent_at, ..self.clone() }));
        Ok(())
    }
}

/// What an event or a reply from Stripe tells the ledger.
#[derive(Clone, Debug)]
pub struct Observation {
    pub(super) event: Option<String>,
    pub(super) mode: Mode,
    subject: Option<Arc<dyn Observed>>,
    /// A read that has given all it ever will, so that nothing need wait for it.
    exhausted: Option<Read>,
    flags: Vec<String>,
    /// Whether that read has failed, rather than found nothing.
    has_failed: bool,
    /// The subject as it was before it was scrubbed, which still shows whose it is. Nothing of it is stored.
    unscrubbed: Option<Arc<dyn Observed>>,
    /// The id and the metadata of a session in `setup` mode that was read. They too only show whose it is.
    pub(super) setup: Option<(String, Metadata)>,
}

/// How a read has ended.
pub(super) enum Answer {
    Replied(Read),
    Failed(Read),
}

impl Observation {
    pub(super) fn of_event(id: &str, subject: Arc<dyn Observed>) -> Observation {
        Observation { event: Some(id.into()), subject: Some(subject), ..Observation::empty(Mode::Live) }
    }

    fn empty(mode: Mode) -> Observation {
        Observation {
            event: None,
            mode,
            subject: None,
            exhausted: None,
            flags: Vec::new(),
            has_failed: false,
            unscrubbed: None,
            setup: None,
        }
    }

    /// Stripe's reply to `read`, with its [list](Read::list) completed. An entry of a listing is as good as a reply.
    ///
    /// `second` is the reply's `Date` less the round trip, in Unix seconds. The reply overrules only events of earlier
    /// seconds. What can't be read in it is flagged when it is folded.
    pub fn reply(read: &Read, second: i64, body: &[u8]) -> Observation {
        if read.target == Target::Event {
            return Observation::of_twin(read, body);
        }
        let flags = Flags::default();
        let parsed = json::with(body, Selection::of(fields::wanted), |parsed| {
            let object = Fields::new(&parsed.json, &flags);
            let moment = Moment { second, event: None, action: "" };
            let subject = parse_reply(
                read,
                Payload {
                    object,
                    previous: &Json::Null,
                    moment,
                    failed_at: read.failed_at,
                    noticed_at: read.noticed_at,
                    sent_at: read.sent_at,
                },
            );
            let is_setup = read.target == Target::Session && subject.is_none() && object.word("mode") == Some("setup");
            let setup = is_setup.then(|| (read.id.clone(), object.metadata("metadata")));
            if flags.is_too_large(parsed) { (None, None) } else { (subject, setup) }
        });
        if parsed.is_none() {
            flags.add("Stripe's reply is not JSON".into());
        }
        let (subject, setup) = parsed.unwrap_or_default();
        // These show by themselves that they have come. A whole invoice may yet lose to a cut one of the same second,
        // and is then read again.
        let is_plain =
            matches!(read.target, Target::Invoice | Target::Subscription | Target::Customer | Target::LastFailureOf);
        let exhausted = (!is_plain || subject.is_none()).then(|| read.clone());
        let flags = flags.into_vec();
        let has_failed = subject.is_none() && !flags.is_empty();
        Observation { subject, exhausted, flags, has_failed, setup, ..Observation::empty(read.mode) }
    }

    /// A snapshot event that was read, which tells what it would have as a webhook.
    fn of_twin(read: &Read, body: &[u8]) -> Observation {
        let envelope = Envelope::parse(body).ok().filter(|envelope| envelope.id == read.id && !envelope.thin);
        let (subject, flags) = match envelope.map(|envelope| reading::read(&envelope, body)) {
            Some(reading) => (reading.observation.and_then(|seen| seen.subject), reading.flags),
            None => (None, vec!["Stripe's reply is not the event that was asked for".into()]),
        };
        Observation { subject, flags, ..Observation::empty(read.mode) }
    }

    /// Says that `read` has failed for good. Facts that were waiting for it go out as they are.
    pub fn no_reply(read: &Read) -> Observation {
        Observation { exhausted: Some(read.clone()), has_failed: true, ..Observation::empty(read.mode) }
    }

    /// Gives a user a plan by hand, for a time from when it is folded or for good. If that grant is running, it gets
    /// the new end, and the new note if there is one.
    pub fn grant(reference: &str, plan: &str, lasts: Option<Duration>, note: Option<String>) -> Observation {
        Observation::of_decision(reference, plan, Action::Give { lasts, note })
    }

    /// Gives a user a plan's credits by hand, once, and not the plan. Giving them again changes only the note.
    pub fn grant_pack(reference: &str, plan: &str, note: Option<String>) -> Observation {
        Observation::of_decision(reference, plan, Action::GivePack { note })
    }

    /// Ends a grant, if it is running.
    pub fn revoke(reference: &str, plan: &str) -> Observation {
        Observation::of_decision(reference, plan, Action::Revoke)
    }

    fn of_decision(reference: &str, plan: &str, action: Action) -> Observation {
        let decision = Decision { reference: reference.to_owned(), plan: plan.to_owned(), action };
        Observation { subject: Some(Arc::new(decision)), ..Observation::empty(Mode::Live) }
    }

    /// Says that its event was taken in as history, and that the app is owed it after all. Folding it then gives the
    /// facts that it shows, as far as they are still true.
    pub fn promote(&mut self) {
        self.mode = Mode::Promoted;
    }

    /// Says that it was folded before, and is being read again for a rebuild. Folding it then asks Stripe nothing, and
    /// gives only the facts of views that change.
    pub fn mark_reread(&mut self) {
        self.mode = Mode::Rebuild;
        self.event = None;
        self.exhausted = None;
    }

    /// The rows to load before folding it. A fold may ask for more.
    pub fn keys(&self) -> Vec<Key> {
        self.subject.as_ref().map(|subject| subject.keys()).unwrap_or_default()
    }

    /// The customer whose personal data it may hold.
    pub fn customer(&self) -> Option<&str> {
        self.subject.as_ref()?.customer()
    }

    /// Drops e-mail addresses, names, postal addresses and metadata. Ids stay, and so do the references that `rules`
    /// find, though one that is an e-mail address is [disguised](crate::pseudonym::disguise).
    pub fn scrub(&mut self, rules: &Rules) {
        if let Some(scrubbed) = self.subject.as_ref().and_then(|subject| subject.scrubbed(rules)) {
            let unscrubbed = self.subject.replace(scrubbed);
            self.unscrubbed = self.unscrubbed.take().or(unscrubbed);
        }
    }

    pub(super) fn mode_in(&self, cx: &Context) -> Mode {
        if cx.quiet && self.mode != Mode::Rebuild { Mode::History } else { self.mode }
    }

    pub(super) fn snapshot(&self) -> Option<&dyn Observed> {
        self.unscrubbed.as_deref().or(self.subject.as_deref())
    }

    pub(super) fn answer(&self) -> Option<Answer> {
        self.exhausted.clone().map(if self.has_failed { Answer::Failed } else { Answer::Replied })
    }

    pub(super) fn merge(&self, merge: &mut Merge) -> Result<(), Missing> {
        merge.flags.clone_from(&self.flags);
        if let Some(subject) = &self.subject {
            merge.rows.need(subject.keys())?;
            subject.merge(merge)?;
        }
        let Some(Read { target, id, mode, .. }) = &self.exhausted else { return Ok(()) };
        // Only a fact that waits reads these in the background. Other reads of them are no reason to write.
        let is_optional = matches!(target, Target::Intent | Target::Charge | Target::Subscription | Target::Customer);
        match target {
            _ if is_optional && *mode != Mode::Background => Ok(()),
            Target::Session
            | Target::SessionsOf
            | Target::Intent
            | Target::Charge
            | Target::RefundsOf
            | Target::InvoiceOf => {
                let id = payment::resolve(&merge.rows, id)?.to_owned();
                merge.answered::<Payment>(&id, *target)
            }
            Target::Invoice | Target::PaymentsOf => merge.answered::<Invoice>(id, *target),
            Target::Subscription | Target::SignupOf => merge.answered::<Subscription>(id, *target),
            Target::Customer => merge.answered::<Customer>(id, *target),
            Target::LastFailureOf => invoice::assume_last_attempt_failed(merge, id),
            Target::Refund
            | Target::Dispute
            | Target::Warning
            | Target::InvoicePayment
            | Target::Entitlements
            | Target::Event
            | Target::Upcoming
            | Target::Renewal
            | Target::UpdatesOf => Ok(()),
        }
    }
}

fn parse_reply(read: &Read, payload: Payload) -> Option<Arc<dyn Observed>> {
    let object = payload.object;
    match read.target {
        Target::SessionsOf | Target::SignupOf => {
            kinds::parse(read.target, &Payload { object: object.list("data")?.next()?, ..payload })
        }
        Target::LastFailureOf | Target::UpdatesOf => kinds::parse(read.target, &payload),
        Target::RefundsOf => Some(Arc::new(SeenRefunds::parse(&payload)?)),
        Target::InvoiceOf | Target::PaymentsOf => Some(Arc::new(SeenInvoicePayments::from_list(read, object)?)),
        Target::Entitlements => Some(Arc::new(SeenEntitlements::from_list(&read.id, &payload)?)),
        _ if object.id("id").as_ref() != Some(&read.id) => {
            object.flag("id", "in Stripe's reply is not the one asked for");
            None
        }
        // The stub of a deleted customer has no metadata, but its reference still says whose access ended.
        _ if object.is_true("deleted") => None,
        _ => kinds::parse(read.target, &payload),
    }
}
