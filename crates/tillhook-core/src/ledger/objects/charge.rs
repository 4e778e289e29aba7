//! Charges, which tie their id to a PaymentIntent and have the running total of its refunds.

use super::{
    capture::{Capture, Part},
    payment::{Payment, PaymentIds},
    refund::{self, SeenRefund},
};
use crate::{
    json::Json,
    ledger::{
        fields::{Fields, Payload},
        key::{Key, Kind, Missing},
        merge::{Merge, Observed},
        reads::Mode,
        stored::raise,
    },
};

/// A charge lists one page of its refunds, and no page at Stripe is longer. The running total covers the rest.
const MAX_LISTED_REFUNDS: usize = 100;

#[derive(Clone, Debug)]
pub(in crate::ledger) struct SeenCharge {
    payment: PaymentIds,
    customer: Option<String>,
    running: (i64, i64),
    /// The second of the event that may have announced a refund.
    sent_at: Option<i64>,
    invoice: Option<String>,
    capture: Capture,
    /// Before API version 2022-11-15 a charge lists its refunds, and no other event announces them.
    refunds: Vec<SeenRefund>,
}

impl SeenCharge {
    pub fn parse(payload: &Payload) -> Option<SeenCharge> {
        let Payload { object, moment, .. } = payload;
        let charge = Some(object.required("id", Fields::id)?);
        let payment = PaymentIds { charge, payment_intent: object.id("payment_intent") };
        let total = match moment.action {
            "refunded" => object.required("amount_refunded", Fields::integer),
            // Its total is the first, and so not worth a write.
            "succeeded" => object.integer("amount_refunded").filter(|total| *total != 0),
            // A failed try's charge says nothing about the one that took the money.
            _ => object.integer("amount_refunded").filter(|_| object.word("status") != Some("failed")),
        };
        let refunds = object.list("refunds.data").into_iter().flatten().take(MAX_LISTED_REFUNDS).filter_map(|object| {
            let refund = SeenRefund::parse(&Payload { object, previous: &Json::Null, ..*payload })?;
            Some(SeenRefund { payment: payment.clone(), ..refund })
        });
        let refunds = refunds.collect();
        let running = total.map(|total| (moment.second, total)).unwrap_or_default();
        let has_failed = object.word("status") == Some("failed");
        let is_uncaptured = object.is_false("captured") && !has_failed;
        let part = Part::new(object.integer("amount"), object.integer("amount_captured"), moment.second);
        let part = part.filter(|_| !is_uncaptured && !has_failed);
        let capture = Capture {
            was_authorised: is_uncaptured,
            is_voided: is_uncaptured && running.1 > 0,
            first_total: Some(running).filter(|(_, total)| part.is_some() && *total > 0),
            part,
        };
        let running = if is_uncaptured { (0, 0) } else { running };
        Some(SeenCharge {
            payment,
            customer: object.customer(),
            running,
            sent_at: payload.sent_at.filter(|_| running.1 > 0),
            invoice: object.id("invoice"),
            capture,
            refunds,
        })
    }
}

impl Observed for SeenCharge {
    fn keys(&self) -> Vec<Key> {
        self.payment.keys().chain(self.refunds.iter().map(|refund| Key::new(Kind::Refund, &refund.id))).collect()
    }

    fn merge(&self, merge: &mut Merge) -> Result<(), Missing> {
        if let Some(id) = self.payment.join(merge)? {
            let payment = merge.record::<Payment>(&id)?;
            raise(&mut payment.customer, &self.customer);
            raise(&mut payment.refunds.running, &self.running);
            raise(&mut payment.invoice, &self.invoice);
            payment.capture.absorb(&self.capture);
            let is_live = matches!(merge.mode, Mode::Live | Mode::Promoted);
            if let Some(second) = self.sent_at.filter(|second| is_live && *second < merge.first_start) {
                refund::note_late_total(merge, &id, second)?;
            }
        }
        self.refunds.iter().try_for_each(|refund| refund.merge(merge))
    }
}
