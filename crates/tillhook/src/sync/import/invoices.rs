//! The latest invoice of a subscription that is imported, where access depends on it.

use serde_json::Value;
use tillhook_core::ledger::Read;

use super::{ImportStep, PAGE};
use crate::{stripe::ApiError, sync::recovery::RETENTION};

/// Stripe voids the invoice of a failed bank debit within this many seconds.
const VOIDED_WITHIN: i64 = 60;

impl ImportStep<'_> {
    /// Takes in an invoice that was voided, or that has left its subscription overdue. An invoice doesn't say when a
    /// payment failed, so for the time before the first start that is worked out here.
    pub(super) async fn latest_invoice(
        &mut self,
        invoice: &Value,
        status: Option<&str>,
        first_start: i64,
        second: i64,
    ) -> Result<(), ApiError> {
        let Some(read) = invoice["id"].as_str().and_then(Read::invoice) else { return Ok(()) };
        let was_charged = invoice["attempt_count"].as_i64() > Some(0) && invoice["due_date"].is_null();
        let time =
            |name: &str| invoice["status_transitions"][name].as_i64().filter(|at| was_charged && *at < first_start);
        let failed_at = match (invoice["status"].as_str(), status) {
            // Stripe makes its first attempt as it finalises the invoice.
            (Some("open"), Some("past_due")) => time("finalized_at"),
            (Some("void"), Some("active" | "past_due")) => match time("voided_at") {
                // If it had been a card that failed, the subscription would never have begun.
                Some(voided_at) if invoice["billing_reason"] == "subscription_create" => Some(voided_at),
                Some(voided_at) if voided_at > second - RETENTION => {
                    self.failure_near(read.object(), voided_at).await?
                }
                _ => None,
            },
            _ => return Ok(()),
        };
        self.see(&read.with_failure(failed_at), second, invoice.to_string().as_bytes());
        Ok(())
    }

    /// Only its events tell the invoice of a failed bank debit from one that the merchant has forgiven.
    async fn failure_near(&self, invoice: &str, voided_at: i64) -> Result<Option<i64>, ApiError> {
        let list = (self.list("/v1/events", PAGE).with("type", "invoice.payment_failed"))
            .with("created[gte]", voided_at - VOIDED_WITHIN)
            .with("created[lte]", voided_at + VOIDED_WITHIN);
        let events = match self.client.all(&list).await {
            Err(error) if error.is_unavailable_to_key() => return Ok(None),
            other => other?,
        };
        let failure = events.iter().find(|event| event["data"]["object"]["id"] == invoice);
        Ok(failure.and_then(|event| event["created"].as_i64()))
    }
}
