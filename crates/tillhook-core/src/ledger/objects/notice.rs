//! What Stripe announces of a subscription ahead of time: the end of its trial, and its next invoice.

mod outdated;

use std::sync::Arc;

use super::{
    bill::{self, Bill},
    customer::{self, Follower},
    invoice::{self, InvoiceState},
    subscription::{self, SignupAge, Subscription, SubscriptionState},
};
use crate::{
    fact::{self, SubscriptionRenewing, SubscriptionStatus, SubscriptionTrialEnding},
    ledger::{
        derive::{Derive, Object, Owed},
        draft::Draft,
        fields::Payload,
        hold::Hold,
        key::{Key, Kind, Missing},
        kinds,
        merge::{Merge, Observed},
        row::{Record, Row},
        rules::Rules,
        stored::{raise, time},
        timeline::Sighting,
    },
    pseudonym::disguise_all,
};

/// Stripe gives three days' notice, or as much as seven. A trial that ends later than this has been extended since.
const MAX_TRIAL_NOTICE_SECONDS: i64 = 8 * 24 * 60 * 60;

stored! {
    /// The invoice that a renewal will make. Times are in Unix seconds.
    struct Preview {
        seen_at as "s": i64,
        renews_at as "r": i64,
        pub state as "t": InvoiceState,
        pub bill as "b": Bill,
    }
}

impl Preview {
    fn scrub(&mut self, rules: &Rules) {
        self.state.scrub(rules);
        self.bill.scrub(rules);
    }

    fn references(&mut self) -> [&mut Option<String>; 2] {
        [&mut self.state.kept_reference, &mut self.bill.kept_reference]
    }
}

#[derive(Clone, Debug)]
pub(in crate::ledger) struct SeenPreview {
    subscription: String,
    customer: Option<String>,
    preview: Preview,
}

impl SeenPreview {
    pub fn parse(Payload { object, moment, .. }: &Payload) -> Option<SeenPreview> {
        let lines = bill::parse_lines(*object);
        let state = invoice::parse_state(*object, &lines, Some("draft"))?;
        let subscription = invoice::parse_subscription(*object)?;
        let bill = Bill::parse(*object, moment.rank(0, 0), lines);
        // A preview is dated when the invoice will be made.
        let created = object.integer("created").unwrap_or(moment.second);
        let renews_at = bill.coming_period(created).map_or(created, |(start, _)| start);
        let preview = Preview { seen_at: moment.second, renews_at, state, bill };
        Some(SeenPreview { subscription, customer: object.customer(), preview })
    }

    /// As much of the next invoice as a subscription shows, unless the period in which it was announced is over.
    pub fn from_subscription(Payload { object, noticed_at, .. }: &Payload) -> Option<SeenPreview> {
        let seen_at = (*noticed_at)?;
        let state = subscription::parse_state(*object, None)?;
        let renews_at = state.period_end().filter(|_| !state.has_ended() && state.period_start <= Some(seen_at))?;
        let preview = Preview { seen_at, renews_at, state: InvoiceState::upcoming(), bill: Bill::default() };
        Some(SeenPreview { subscription: object.id("id")?, customer: object.customer(), preview })
    }
}

impl Observed for SeenPreview {
    fn keys(&self) -> Vec<Key> {
        let others = subscription::keys(&self.subscription, self.customer.as_ref());
        others.chain([Key::new(Kind::Notice, &self.subscription)]).collect()
    }

    fn merge(&self, merge: &mut Merge) -> Result<(), Missing> {
        subscription::note_customer(merge, &self.subscription, &self.customer)?;
        let notice = merge.record::<Notice>(&self.subscription)?;
        raise(&mut notice.customer, &self.customer);
        let order = |preview: &Preview| (preview.seen_at, preview.renews_at);
        if notice
            .preview
            .as_ref()
            .is_none_or(|known| (order(known), &known.bill) < (order(&self.preview), &self.preview.bill))
        {
            notice.preview = Some(self.preview.clone());
        }
        if notice.preview.as_ref().is_some_and(|known| known.renews_at == self.preview.renews_at) {
            merge.shows::<SubscriptionRenewing>(Kind::Notice, &self.subscription);
        }
        Ok(())
    }

    fn customer(&self) -> Option<&str> {
        self.customer.as_deref()
    }

    fn scrubbed(&self, rules: &Rules) -> Option<Arc<dyn Observed>> {
        let mut seen = self.clone();
        seen.preview.scrub(rules);
        disguise_all(seen.preview.references());
        Some(Arc::new(seen))
    }
}

/// Notes that Stripe said in `second` that the subscription's trial will end.
pub(super) fn note_trial(
    merge: &mut Merge,
    id: &str,
    second: i64,
    seen: &Sighting<SubscriptionState>,
) -> Result<(), Missing> {
    let is_extended =
        seen.rank.is_read() && seen.state.trial_end > Some(second.saturating_add(MAX_TRIAL_NOTICE_SECONDS));
    if seen.state.status == SubscriptionStatus::Trialing && !is_extended {
        raise(&mut merge.record::<Notice>(id)?.trial, &Some((second, seen.state.trial_end)));
        merge.shows::<SubscriptionTrialEnding>(Kind::Notice, id);
    }
    Ok(())
}

stored! {
    /// It has its subscription's id.
    struct Notice {
        customer as "c": Option<String>,
        /// When Stripe last said that the trial will end, and that end.
        trial as "t": Option<(i64, Option<i64>)>,
        pub preview as "p": Option<Preview>,
    }
}

impl Record for Notice {
    const KIND: Kind = Kind::Notice;

    type Derived = ();

    fn customer<'a>(_: &'a str, row: &'a Row<Self>) -> Option<&'a str> {
        row.record.customer.as_deref()
    }

    fn scrub(&mut self, rules: &Rules) {
        self.preview.iter_mut().for_each(|preview| preview.scrub(rules));
    }

    fn references(row: &mut Row<Self>) -> Vec<&mut Option<String>> {
        row.record.preview.iter_mut().flat_map(Preview::references).collect()
    }
}

impl Object for Notice {
    type View = ();

    fn derive(id: &str, row: &mut Row<Self>, cx: &mut Derive) -> Result<(), Missing> {
        let Notice { customer, trial, preview } = &row.record;
        let subscription = cx.rows.get::<Subscription>(id)?.map(|row| &row.record);
        let customer = customer.clone().or_else(|| subscription?.customer.clone());
        let state = subscription.and_then(|it| it.timeline.newest());
        // A trial that may have ended within its second has.
        let is_trialing = |state: &&SubscriptionState| state.status == SubscriptionStatus::Trialing;
        let trialing =
            state.filter(|_| subscription.is_some_and(|it| it.timeline.candidates().iter().all(is_trialing)));
        let trial_end = trial.map(|(_, end)| end).filter(|end| trialing.is_some_and(|state| state.trial_end == *end));
        let is_over = |preview: &Preview| {
            state.is_some_and(|state| {
                state.has_ended() || state.period_start >= Some(preview.renews_at.max(preview.seen_at + 1))
            })
        };
        let preview = preview.as_ref().filter(|preview| !is_over(preview));

        if let Some(end) = trial_end
            && let Some(owed) = cx.owed::<SubscriptionTrialEnding>(&end.unwrap_or_default().to_string())
        {
            let hold = subscription::await_reference(cx, id, customer.as_ref(), SignupAge::MaybeRecent)?;
            let subscription = kinds::view::<Subscription>(cx.rows, id)?.unwrap_or_default();
            announce(id, owed, hold, subscription, cx)?;
        }
        if let Some(Preview { renews_at, state, bill, .. }) = preview
            && let Some(owed) = cx.owed::<SubscriptionRenewing>(&renews_at.to_string())
        {
            let copy = state.reference(cx.rules);
            let hold = if copy.is_some() {
                Hold::NONE
            } else {
                subscription::await_reference(cx, id, customer.as_ref(), SignupAge::MaybeRecent)?
            };
            let invoice = fact::Invoice {
                subscription: Some(id.to_owned()),
                customer: customer.clone(),
                reference: subscription::reference_of(cx.rows, id, customer.as_ref(), copy)?.cloned(),
                // Lines of usage, or a cut list of prorations, have other periods.
                period_start: time(Some(*renews_at)),
                period_end: time(bill.coming_period(*renews_at).map(|(_, end)| end)),
                ..state.view(bill, *renews_at)
            };
            announce(id, owed, hold, invoice, cx)?;
        }
        let follower = cx.is_waiting().then(|| Follower::Notice(id.to_owned()));
        customer.map_or(Ok(()), |customer| customer::follow(cx.rows, &customer, (Kind::Notice, id), follower))
    }

    fn view(_: &str, _: &Row<Self>, _: &Draft) -> Result<Option<()>, Missing> {
        Ok(None)
    }
}

fn announce<F: fact::FactType>(
    id: &str,
    owed: Owed<F>,
    hold: Hold,
    object: F::Object,
    cx: &mut Derive,
) -> Result<(), Missing> {
    let was_awaited = !hold.is_none();
    if cx.record_held(owed, hold, object) && was_awaited { subscription::stop_awaiting(cx.rows, id) } else { Ok(()) }
}
