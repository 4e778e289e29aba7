//! Early fraud warnings.

use super::{
    owner::Owner,
    payment::{Payment, PaymentIds},
};
use crate::{
    fact::{self, FraudWarned},
    ledger::{
        derive::{Derive, Object},
        draft::Draft,
        fields::{Fields, Payload},
        key::{Key, Kind, Missing},
        merge::{Merge, Observed},
        occurrence::Occurrence,
        position::Rank,
        row::{Record, Row},
        stored::raise,
    },
};

stored! {
    /// Of two snapshots of a warning, the greater is the newer.
    #[derive(Eq, PartialOrd, Ord)]
    struct WarningState {
        rank as "r": Rank,
        fraud_type as "f": Option<String>,
        actionable as "a": bool,
    }
}

#[derive(Clone, Debug)]
pub(in crate::ledger) struct SeenWarning {
    id: String,
    payment: PaymentIds,
    occurrence: Occurrence,
    state: Option<WarningState>,
}

impl SeenWarning {
    pub fn parse(payload: &Payload) -> Option<SeenWarning> {
        let Payload { object, moment, .. } = payload;
        let id = object.required("id", Fields::id)?;
        let state = WarningState {
            rank: moment.rank(0, 0),
            fraud_type: object.text("fraud_type"),
            actionable: object.is_true("actionable"),
        };
        let occurrence = Occurrence::new(payload, object.integer("created"), moment.action == "created");
        Some(SeenWarning { id, payment: PaymentIds::parse(object), occurrence, state: Some(state) })
    }
}

impl Observed for SeenWarning {
    fn keys(&self) -> Vec<Key> {
        self.payment.keys().chain([Key::new(Kind::Warning, &self.id)]).collect()
    }

    fn merge(&self, merge: &mut Merge) -> Result<(), Missing> {
        merge.shows_occurrence::<Warning, FraudWarned>(&self.id, self.occurrence)?;
        let warning = merge.record::<Warning>(&self.id)?;
        raise(&mut warning.state, &self.state);
        if let Some(payment) = warning.payment.add(&self.payment).join(merge)? {
            merge.record::<Payment>(&payment)?.warnings.insert(self.id.clone());
        }
        Ok(())
    }
}

stored! {
    struct Warning {
        pub state as "s": Option<WarningState>,
        pub payment as "p": PaymentIds,
    }
}

impl Record for Warning {
    const KIND: Kind = Kind::Warning;

    type Derived = ();
}

impl Object for Warning {
    type View = fact::Warning;

    fn derive(id: &str, row: &mut Row<Self>, cx: &mut Derive) -> Result<(), Missing> {
        if let Some(warning) = Self::view(id, row, cx.rows)?
            && let Some(warned) = cx.owed::<FraudWarned>("")
        {
            let hold = row.record.payment.await_owner(cx)?;
            cx.record_held(warned, hold, warning);
        }
        Ok(())
    }

    fn view(id: &str, row: &Row<Self>, rows: &Draft) -> Result<Option<fact::Warning>, Missing> {
        let Some(WarningState { fraud_type, actionable, .. }) = row.record.state.clone() else { return Ok(None) };
        let Owner { payment_intent, order, invoice, subscription, reference, customer, .. } =
            row.record.payment.owner(rows)?;
        Ok(Some(fact::Warning {
            id: id.to_owned(),
            fraud_type,
            actionable,
            charge: row.record.payment.charge.clone(),
            payment_intent,
            order,
            invoice,
            subscription,
            reference,
            customer,
            uncertain: false,
        }))
    }

    fn inputs(row: &Row<Self>, rows: &Draft) -> Result<Vec<Key>, Missing> {
        row.record.payment.inputs(rows)
    }
}
