//! The features that Stripe's entitlements give a customer. They are kept in the customer's row.

use std::collections::BTreeSet;

use super::customer::Customer;
use crate::{
    fact::AccessChanged,
    ledger::{
        fields::{Fields, Payload},
        key::{Key, Kind, Missing},
        merge::{Merge, Observed},
        reads::Target,
        timeline::{Paged, Sighting, Snapshot},
    },
};

stored! {
    struct Features {
        keys as "k": Vec<String>,
        is_cut as "c": bool,
    }
}

impl Snapshot for Features {
    fn favour(&self) -> impl Ord {
        self.keys.len()
    }

    fn is_cut(&self) -> bool {
        self.is_cut
    }
}

impl Paged for Features {
    type Entry = String;

    fn entries(&self) -> &[String] {
        &self.keys
    }

    fn identity(key: &String) -> Option<&str> {
        Some(key)
    }
}

#[derive(Clone, Debug)]
pub(in crate::ledger) struct SeenEntitlements {
    customer: String,
    sighting: Sighting<Features>,
}

fn parse_features(list: Fields) -> Option<Features> {
    let entries = list.required("data", |list, _| list.list("data"))?;
    let keys: BTreeSet<_> = entries.filter_map(|it| it.text("lookup_key").or_else(|| it.id("feature"))).collect();
    Some(Features { keys: keys.into_iter().collect(), is_cut: list.is_true("has_more") })
}

impl SeenEntitlements {
    pub fn parse(payload: &Payload) -> Option<SeenEntitlements> {
        let parse =
            |summary: Fields| parse_features(summary.required("entitlements", |it, _| it.object("entitlements"))?);
        let sighting = Sighting::new(payload.moment.rank(0, 0), parse(payload.object)?, payload.before(parse), payload);
        Some(SeenEntitlements { customer: payload.object.required("customer", Fields::id)?, sighting })
    }

    pub fn from_list(customer: &str, payload: &Payload) -> Option<SeenEntitlements> {
        let sighting = Sighting::new(payload.moment.rank(0, 0), parse_features(payload.object)?, None, payload);
        Some(SeenEntitlements { customer: customer.to_owned(), sighting })
    }
}

impl Observed for SeenEntitlements {
    fn keys(&self) -> Vec<Key> {
        vec![Key::new(Kind::Customer, &self.customer)]
    }

    fn merge(&self, merge: &mut Merge) -> Result<(), Missing> {
        merge.shows::<AccessChanged>(Kind::Customer, &self.customer);
        merge.shown.second = Some(self.sighting.rank.second());
        let customer = merge.record::<Customer>(&self.customer)?;
        customer.carried.observe(&customer.features, &self.sighting);
        merge.observe(Target::Entitlements, &self.customer, |it: &mut Customer| &mut it.features, &self.sighting)
    }
}
