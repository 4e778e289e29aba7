//! What the app took back and gave again, against the refunds and disputes.

use serde_json::{Value, json};
use tillhook_drill::model::{Paid, PaidKind, ReturnKind, ReturnStatus, Returned};

use crate::app::{Action, Table, Told, text};
use crate::evidence::mentions;
use crate::payments::late_reference;
use crate::play::{Play, Verdict};
use crate::tally::Exemption;

pub fn compare(play: &Play, verdict: &mut Verdict) {
    let truth = &play.script.truth;
    let app = &play.engine.app;
    verdict.tally.count("refunds and disputes", truth.returns.len());
    for returned in &truth.returns {
        let paid = truth.payments.iter().find(|paid| paid.id == returned.payment).expect("a payment");
        compare_one(play, returned, paid, verdict);
    }
    let is_known = |id: &str| truth.returns.iter().any(|returned| returned.id == id);
    for told in app.did(Action::TakeBack).chain(app.did(Action::GiveBack)) {
        let id = text(&told.data["id"]);
        if !is_known(id) {
            let exemption = was_released_unseen(play, id).then_some(Exemption::LateAuthorisation);
            verdict.fault_unless(exemption, format!("a false {}", told.kind), id);
        }
    }
}

/// Whether a refund was taken back before the events of its payment came, and given again afterwards.
fn was_released_unseen(play: &Play, id: &str) -> bool {
    let fact = |action| play.engine.app.did(action).find(|told| told.data["id"] == id);
    fact(Action::TakeBack).zip(fact(Action::GiveBack)).is_some_and(|(told, _)| {
        play.evidence.came_late(told, |event| {
            let object = event.object();
            (object["object"] == "charge" || object["object"] == "payment_intent")
                && mentions(object, text(&told.data["payment_intent"]))
        })
    })
}

fn compare_one(play: &Play, returned: &Returned, paid: &Paid, verdict: &mut Verdict) {
    let app = &play.engine.app;
    let own = |action| app.did(action).filter(|told| told.data["id"] == returned.id);
    let times = (own(Action::TakeBack).count(), own(Action::GiveBack).count());
    let is_right = match returned.status {
        ReturnStatus::Done => times == (1, 0),
        // A reversal that is seen first leaves nothing to take back.
        ReturnStatus::Reversed => times == (1, 1) || times == (0, 0),
        ReturnStatus::Inquiry | ReturnStatus::Pending | ReturnStatus::Dropped => times == (0, 0),
    };
    if !is_right {
        let kind = format!(
            "a {:?} that is {:?} was taken back and given back {times:?} times",
            returned.kind, returned.status
        );
        verdict.fault(kind, &returned.id);
    }
    let answers = own(Action::AnswerDispute).count();
    if answers != usize::from(returned.kind == ReturnKind::Dispute) {
        verdict.fault(format!("a {:?} was opened {answers} times", returned.kind), &returned.id);
    }

    let expected = fields(returned, paid);
    for told in own(Action::TakeBack).chain(own(Action::GiveBack)).chain(own(Action::AnswerDispute)) {
        let excuse = |field: &str| owner_came_late(play, paid, told, field).then_some(Exemption::LateOwner);
        verdict.compare(&told.kind, &told.data, &expected, excuse);
    }

    let (table, statuses): (_, &[&str]) = match (returned.kind, returned.status) {
        (ReturnKind::Refund, ReturnStatus::Done) => (Table::Refunds, &["succeeded"]),
        (ReturnKind::Refund, ReturnStatus::Inquiry | ReturnStatus::Pending) => (Table::Refunds, &["pending"]),
        (ReturnKind::Refund, _) => (Table::Refunds, &["failed"]),
        (ReturnKind::Dispute, ReturnStatus::Inquiry) => (Table::Disputes, &["warning_needs_response"]),
        (ReturnKind::Dispute, ReturnStatus::Pending) => (Table::Disputes, &["needs_response"]),
        (ReturnKind::Dispute, ReturnStatus::Done) => (Table::Disputes, &["lost"]),
        (ReturnKind::Dispute, _) => (Table::Disputes, &["won", "warning_closed"]),
    };
    let kept = app.state(table, &returned.id);
    verdict.compare(&format!("the app's {table:?}"), kept, &expected, |_| None);
    if !statuses.contains(&text(&kept["status"])) {
        verdict.fault(format!("the status of the app's {table:?}"), format!("{kept}, not {statuses:?}"));
    }
}

fn fields(returned: &Returned, paid: &Paid) -> Value {
    let mut fields = json!({
        "amount": returned.amount,
        "customer": paid.customer,
        "reference": paid.reference,
        "subscription": paid.subscription,
    });
    if paid.kind == PaidKind::Order {
        fields["order"] = paid.id.as_str().into();
    } else {
        fields["order"] = Value::Null;
        fields["invoice"] = paid.id.as_str().into();
        fields["invoices"] = json!([{"invoice": paid.id, "amount": returned.amount}]);
    }
    fields
}

/// Whether a link in the chain from the returned money to this field came late.
fn owner_came_late(play: &Play, paid: &Paid, told: &Told, field: &str) -> bool {
    let is_late = |one: &str, other: &str| {
        // Only the events of a payment that went through tie it to its owner.
        play.evidence.came_late(told, |event| {
            let object = event.object();
            let is_through =
                event.created() >= paid.at && (object["object"] != "invoice" || object["status"] == "paid");
            is_through && mentions(object, one) && mentions(object, other)
        })
    };
    let intent = text(&told.data["payment_intent"]);
    let is_invoice_late = paid.kind != PaidKind::Order && is_late(intent, &paid.id);
    let is_invoice_unseen =
        paid.kind != PaidKind::Order && play.evidence.came_late(told, |event| event.object()["id"] == paid.id);
    match field {
        "customer" => is_late(intent, &paid.customer),
        "order" => late_reference(play, paid, told).is_some(),
        "invoice" | "invoices" => is_invoice_late,
        "subscription" => is_invoice_late || is_invoice_unseen,
        "reference" => is_invoice_late || is_invoice_unseen || late_reference(play, paid, told).is_some(),
        _ => false,
    }
}
