//! What Stripe sent to another URL is not sent to the app again.

use serde_json::Value;
use tillhook::{AlertKind, sync::SyncOptions};
use tillhook_drill::{fake::Script, sample::Sample};

use super::{DAY, Keyed, MINUTE, URL, span};
use crate::harness::Backend;

const OLD_URL: &str = "https://shop.example.com/old-handler";
const PAID: &str = "checkout.session.completed";

impl Keyed {
    async fn before_cutover(backend: Backend) -> (Self, Value) {
        let keyed = Self::unstarted(backend, |_| {}).await;
        let endpoint = keyed.stripe.add_webhook_endpoint(OLD_URL, &["*"]);
        keyed.settle().await;
        (keyed, endpoint)
    }

    /// With an endpoint in v2's list, which has the time of its latest edit.
    async fn with_dated_endpoint(backend: Backend, url: &str) -> (Self, Value) {
        let keyed = Self::unstarted(backend, |_| {}).await;
        let mut endpoint = keyed.stripe.add_event_destination(url, &["*"]);
        endpoint["event_payload"] = "snapshot".into();
        keyed.stripe.put(&endpoint);
        keyed.settle().await;
        (keyed, endpoint)
    }

    fn edit(&self, endpoint: &mut Value, field: &str, value: &str) {
        *endpoint.pointer_mut(field).unwrap() = value.into();
        if let Some(updated) = endpoint.get_mut("updated") {
            *updated = jiff::Timestamp::from_second(self.now()).unwrap().to_string().into();
        }
        self.stripe.put(endpoint);
    }

    fn point(&self, endpoint: &mut Value, url: &str) {
        let field = if endpoint["url"].is_string() { "/url" } else { "/webhook_endpoint/url" };
        self.edit(endpoint, field, url);
    }

    /// An order a minute from now, with this many endpoints still to be told.
    fn sell(&self, pending: u8) -> Sample {
        self.advance(MINUTE);
        let event = self.story().sample(PAID).unwrap().set("pending_webhooks", pending);
        self.stripe.record(&event);
        event
    }

    /// Lets both kinds of sync run, and checks that the app has had these orders and no others.
    async fn assert_told(&self, events: &[&Sample]) {
        self.wait_in_steps(30 * MINUTE, 15 * MINUTE).await;
        self.sync(SyncOptions::default()).await;
        assert_eq!(self.app.accepted_ids(), events.iter().map(|event| event.id()).collect::<Vec<_>>());
        assert_eq!(self.told("order.paid").len(), events.len());
    }
}

on_every_store! {
    async fn nothing_is_repeated_after_cutting_over_or_going_back(backend) {
        for url in [URL, "https://shop.example.com/behind-a-proxy"] {
            let (keyed, mut endpoint) = Keyed::before_cutover(backend).await;
            keyed.sell(1);
            keyed.point(&mut endpoint, url);
            let came = keyed.sell(1);
            keyed.deliver(&came).await;
            keyed.wait(15 * MINUTE).await;
            assert_eq!(keyed.alert(AlertKind::MissedEvents).await, None);
            let missed = keyed.sell(1);
            keyed.assert_told(&[&came, &missed]).await;

            keyed.point(&mut endpoint, OLD_URL);
            keyed.sell(1);
            keyed.wait(15 * MINUTE).await;
            assert_eq!(keyed.alert(AlertKind::MissedEvents).await, None);
            keyed.assert_told(&[&came, &missed]).await;

            keyed.sell(1);
            keyed.point(&mut endpoint, url);
            let came_again = keyed.sell(1);
            keyed.deliver(&came_again).await;
            let missed_again = keyed.sell(1);
            keyed.assert_told(&[&came, &missed, &came_again, &missed_again]).await;
        }
    }

    async fn an_edit_that_was_undone_between_two_syncs_repeats_nothing_and_asks(backend) {
        for (field, meanwhile, back) in [("/webhook_endpoint/url", OLD_URL, URL), ("/status", "disabled", "enabled")] {
            let (keyed, mut endpoint) = Keyed::with_dated_endpoint(backend, URL).await;
            let missed = keyed.sell(1);
            keyed.edit(&mut endpoint, field, meanwhile);
            let held = keyed.sell(0);
            keyed.advance(MINUTE);
            keyed.edit(&mut endpoint, field, back);
            keyed.assert_told(&[&missed]).await;
            let alert = keyed.alert(AlertKind::EventsHeld).await.unwrap();
            assert!(alert.contains("1 of Stripe's events") && alert.contains("--deliver"), "{alert}");

            // With no edit since, something other than tillhook has answered Stripe.
            let lost = keyed.sell(0);
            keyed.assert_told(&[&missed, &lost]).await;
            keyed.sync(SyncOptions { since: span(DAY), deliver: true }).await;
            keyed.assert_told(&[&missed, &lost, &held]).await;
            assert_eq!(keyed.alert(AlertKind::EventsHeld).await, None);
        }
    }
}

#[tokio::test]
async fn where_every_event_is_pending_the_old_urls_come_with_stripes_retry_or_on_request() {
    let (keyed, mut endpoint) = Keyed::before_cutover(Backend::Sqlite).await;
    let [retried, given_up] = [2, 1].map(|pending| keyed.sell(pending));
    keyed.advance(MINUTE);
    keyed.point(&mut endpoint, URL);
    keyed.assert_told(&[]).await;
    keyed.send(&retried).await;
    keyed.assert_told(&[&retried]).await;
    keyed.sync(SyncOptions { since: span(1000 * MINUTE), deliver: true }).await;
    keyed.assert_told(&[&retried, &given_up]).await;
}

#[tokio::test]
async fn a_key_that_may_not_read_endpoints_goes_by_what_stripe_has_delivered() {
    let keyed = Keyed::unstarted(Backend::Sqlite, |_| {}).await;
    for list in ["/v1/webhook_endpoints", "/v2/core/event_destinations"] {
        keyed.stripe.script(Script::on(list).error(403).always());
    }
    keyed.settle().await;
    keyed.sell(0);
    let came = keyed.sell(1);
    keyed.deliver(&came).await;
    let missed = keyed.sell(1);
    keyed.sell(0);
    keyed.assert_told(&[&came, &missed]).await;
}

#[tokio::test]
async fn what_nobody_took_at_the_cutover_is_missed() {
    let (keyed, mut endpoint) = Keyed::before_cutover(Backend::Sqlite).await;
    keyed.sell(0);
    keyed.point(&mut endpoint, URL);
    let rejected = keyed.sell(1);
    keyed.wait(15 * MINUTE).await;
    assert!(keyed.alert(AlertKind::MissedEvents).await.is_some());
    keyed.assert_told(&[&rejected]).await;
}

#[tokio::test]
async fn the_time_of_the_edit_tells_a_missed_event_where_every_event_is_pending() {
    let (keyed, mut endpoint) = Keyed::with_dated_endpoint(Backend::Sqlite, OLD_URL).await;
    keyed.sell(1);
    keyed.advance(MINUTE);
    keyed.point(&mut endpoint, URL);
    let rejected = keyed.sell(1);
    keyed.assert_told(&[&rejected]).await;
    assert_eq!(keyed.alert(AlertKind::EventsHeld).await, None);
}

#[tokio::test]
async fn what_an_endpoint_that_was_seen_disabled_did_not_get_is_missed() {
    let (keyed, mut endpoint) = Keyed::with_dated_endpoint(Backend::Sqlite, URL).await;
    keyed.advance(MINUTE);
    keyed.edit(&mut endpoint, "/status", "disabled");
    let first = keyed.sell(0);
    keyed.assert_told(&[&first]).await;
    let second = keyed.sell(0);
    keyed.edit(&mut endpoint, "/status", "enabled");
    keyed.assert_told(&[&first, &second]).await;
}

#[tokio::test]
async fn after_going_back_what_stripe_has_given_up_on_is_missed() {
    let (keyed, mut endpoint) = Keyed::with_dated_endpoint(Backend::Sqlite, URL).await;
    let given_up = keyed.sell(1);
    keyed.advance(3 * DAY);
    keyed.sell(1);
    keyed.point(&mut endpoint, OLD_URL);
    keyed.sell(0);
    keyed.assert_told(&[&given_up]).await;
}
