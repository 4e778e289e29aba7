//! The snapshot twins of thin events. An object shows only its present state, so a twin is read where the past matters.

use crate::ledger::{
    fields::{Fields, Payload},
    key::{Key, Kind, Missing, keys},
    merge::{Merge, Observed},
    reads::{Read, Target},
};

/// One page of Stripe's list, which is newest first.
const MAX_TWINS: usize = 20;

/// What Stripe's own copies of thin events lead to.
#[derive(Clone, Debug)]
pub(in crate::ledger) struct SeenTwins {
    reads: Vec<Read>,
    customer: Option<String>,
    subscription: Option<String>,
}

fn twin(event: Fields) -> Option<Read> {
    Read::new(Target::Event, &event.id("snapshot_event")?)
}

impl SeenTwins {
    /// From a thin `invoice.upcoming`. If it has no twin, its subscription still says when it renews.
    pub fn of_upcoming(payload: &Payload) -> Option<SeenTwins> {
        let event = payload.object;
        let subscription = event.id("data.subscription");
        let renewal = || Read::new(Target::Renewal, subscription.as_ref()?);
        let read = twin(event).or_else(|| Some(Read { noticed_at: payload.noticed_at, ..renewal()? }))?;
        Some(SeenTwins { reads: vec![read], customer: event.id("data.customer"), subscription })
    }

    /// From the list of an object's events. `None` if it names no twin that is wanted.
    pub fn of_list(target: Target, list: Fields) -> Option<SeenTwins> {
        let (kind, count) = match target {
            Target::LastFailureOf => ("v1.invoice.payment_failed", 1),
            _ => ("v1.customer.subscription.updated", MAX_TWINS),
        };
        let events = list.list("data")?.filter(|event| event.word("type") == Some(kind));
        let reads: Vec<_> = events.take(count).filter_map(twin).collect();
        (!reads.is_empty()).then_some(SeenTwins { reads, customer: None, subscription: None })
    }
}

impl Observed for SeenTwins {
    fn keys(&self) -> Vec<Key> {
        keys(Kind::Subscription, [self.subscription.as_ref()]).collect()
    }

    fn merge(&self, merge: &mut Merge) -> Result<(), Missing> {
        self.reads.iter().for_each(|read| merge.ask(Some(read.clone())));
        Ok(())
    }

    fn customer(&self) -> Option<&str> {
        self.customer.as_deref()
    }
}
