//! Leads from a kind of row, or of Stripe object, to its file in `objects`.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    context::Effects,
    derive::{Cause, Object, derive},
    draft::Draft,
    fields::Payload,
    key::{Key, Kind, Missing, stored_id},
    merge::Observed,
    objects::{
        allowance::Allowance,
        charge::SeenCharge,
        checkout::{SeenIntent, SeenSession},
        credits::Credits,
        customer::{Customer, SeenCustomer},
        dispute::{Dispute, SeenDispute},
        entitlements::SeenEntitlements,
        grant::Grant,
        invoice::{Invoice, SeenInvoice},
        invoice_payment::SeenInvoicePayments,
        notice::{Notice, SeenPreview},
        payment::Payment,
        period::Period,
        reference::Reference,
        refund::{Refund, SeenRefund},
        sales::Sales,
        subscription::{SeenSubscription, Subscription},
        twin::SeenTwins,
        warning::{SeenWarning, Warning},
    },
    reads::Target,
    row::{AnyRow, Row},
};

/// Reads one of Stripe's objects.
pub(super) fn parse(target: Target, payload: &Payload) -> Option<Arc<dyn Observed>> {
    Some(match target {
        Target::Session | Target::SessionsOf | Target::SignupOf => Arc::new(SeenSession::parse(payload, target)?),
        Target::Intent => Arc::new(SeenIntent::parse(payload)?),
        Target::Charge => Arc::new(SeenCharge::parse(payload)?),
        Target::Refund => Arc::new(SeenRefund::parse(payload)?),
        Target::Dispute => Arc::new(SeenDispute::parse(payload)?),
        Target::Warning => Arc::new(SeenWarning::parse(payload)?),
        Target::Subscription => Arc::new(SeenSubscription::parse(payload)?),
        Target::Invoice if payload.moment.action == "upcoming" => Arc::new(SeenPreview::parse(payload)?),
        Target::Invoice => Arc::new(SeenInvoice::parse(payload)?),
        Target::InvoicePayment => Arc::new(SeenInvoicePayments::parse(payload.object)?),
        Target::Customer => Arc::new(SeenCustomer::parse(payload)?),
        Target::Entitlements => Arc::new(SeenEntitlements::parse(payload)?),
        Target::Upcoming => Arc::new(SeenTwins::of_upcoming(payload)?),
        Target::Renewal => Arc::new(SeenPreview::from_subscription(payload)?),
        Target::LastFailureOf | Target::UpdatesOf => Arc::new(SeenTwins::of_list(target, payload.object)?),
        Target::RefundsOf | Target::InvoiceOf | Target::PaymentsOf | Target::Event => return None,
    })
}

/// What can be done with the rows of a kind.
pub(super) fn of(kind: Kind) -> Operations {
    match kind {
        Kind::Order => Operations::of::<Payment>(),
        Kind::Sales => Operations::of::<Sales>(),
        Kind::Subscription => Operations::of::<Subscription>(),
        Kind::Period => Operations::of::<Period>(),
        Kind::Credits => Operations::of::<Credits>(),
        Kind::Allowance => Operations::of::<Allowance>(),
        Kind::Customer => Operations::of::<Customer>(),
        Kind::Grant => Operations::of::<Grant>(),
        Kind::Reference => Operations::of::<Reference>(),
        Kind::Invoice => Operations::of::<Invoice>(),
        Kind::Notice => Operations::of::<Notice>(),
        Kind::Refund => Operations::of::<Refund>(),
        Kind::Dispute => Operations::of::<Dispute>(),
        Kind::Warning => Operations::of::<Warning>(),
    }
}

pub(super) struct Operations {
    pub decode: fn(&str) -> Option<Box<dyn AnyRow>>,
    /// An empty row of a version.
    pub empty: fn(u32) -> Box<dyn AnyRow>,
    pub edit: for<'a> fn(&'a mut Draft, &str) -> Result<&'a mut dyn AnyRow, Missing>,
    pub inputs: fn(&Draft, &str) -> Result<Vec<Key>, Missing>,
    pub derive: fn(&Key, Cause, &mut Draft, &mut Effects) -> Result<(), Missing>,
    pub view: fn(&Draft, &str) -> Result<Option<Value>, Missing>,
}

impl Operations {
    fn of<R: Object>() -> Operations {
        Operations {
            decode: |text| Some(serde_json::from_str::<Box<Row<R>>>(text).ok()?),
            empty: |version| Box::new(Row::<R> { version, ..Row::default() }),
            edit: |rows, id| {
                rows.touch([Key { kind: R::KIND, id: id.to_owned() }]);
                Ok(rows.get_stored_mut::<R>(id)?)
            },
            inputs: |rows, id| rows.get_stored(id)?.map_or(Ok(Vec::new()), |row| R::inputs(row, rows)),
            derive: derive::<R>,
            view: |rows, id| Ok(stored_view::<R>(rows, id)?.map(|view| json!(view))),
        }
    }
}

pub(super) fn view<R: Object>(rows: &Draft, id: &str) -> Result<Option<R::View>, Missing> {
    stored_view::<R>(rows, &stored_id(R::KIND, id))
}

pub(super) fn stored_view<R: Object>(rows: &Draft, id: &str) -> Result<Option<R::View>, Missing> {
    rows.get_stored::<R>(id)?.filter(|row| row.is_ours()).map_or(Ok(None), |row| R::view(id, row, rows))
}
