//! After a restore or a long stop, no state is told until what was missed has been fetched.

use tillhook::{AlertKind, CancellationToken};
use tillhook_drill::{fake::Script, sample::Story};

use super::{Keyed, MINUTE, OWN, change};
use crate::harness::{Backend, Database, Rig, seconds};

const EVENTS: &str = "/v1/events";

impl Keyed {
    /// One whose subscriber has been told `active`, and has since canceled without this database's hearing of it.
    async fn unaware_of_a_cancellation(backend: Backend) -> (Self, Story) {
        let keyed = Self::subscribed(backend, &["*"]).await;
        let story = keyed.story();
        let created = story.sample("customer.subscription.created").unwrap().with("status", "active");
        keyed.stripe.record(&created);
        keyed.deliver(&created).await;
        keyed.advance(MINUTE);
        keyed.happen(&story.clone().at(keyed.now()), "customer.subscription.deleted");
        (keyed, story)
    }

    async fn restart(self, between: impl AsyncFnOnce(&Database)) -> Self {
        Self { rig: self.rig.restart(between).await, stripe: self.stripe }
    }
}

async fn restore(database: &Database) {
    database.execute("UPDATE sources SET seen_at = 0").await;
}

on_every_store! {
    async fn a_restored_ledger_tells_nothing_stale(backend) {
        let (keyed, story) = Keyed::unaware_of_a_cancellation(backend).await;
        let keyed = keyed.restart(restore).await;
        let hold = keyed.stripe.hold(EVENTS);
        let stop = CancellationToken::new();
        let stripe = async {
            hold.arrived().await;
            keyed.send(&change(&story.clone().at(story.now + 1), "active", "past_due").with("items.data.0.quantity", 2)).await;
            keyed.send(&keyed.story().sample("checkout.session.expired").unwrap().with("customer", &*story.customer)).await;
            // The order's fact is behind the stale one in the customer's lane.
            keyed.shop.wait_for(2).await;
            let (access, ()) = tokio::join!(keyed.engine.access(OWN, &story.customer), async {
                hold.release();
                while keyed.counts("app").await[1] < 3 {
                    tokio::task::yield_now().await;
                }
                keyed.advance(1);
            });
            assert!(!access.unwrap().unwrap().active);
            stop.cancel();
        };
        tokio::join!(stripe, keyed.engine.run(stop.clone()));
        keyed.wait(1).await;
        let told: Vec<_> = keyed.told("access.changed").iter().map(|access| access["active"] == true).collect();
        assert_eq!(told, [true, false]);
        assert!(!keyed.app.accepted_kinds().contains(&"customer.subscription.updated".to_owned()));
        assert_eq!(keyed.engine.status().await.unwrap().alerts, []);
    }
}

#[tokio::test]
async fn a_restored_ledger_chases_nobody_who_has_paid_since() {
    let keyed = Keyed::subscribed(Backend::Sqlite, &["*"]).await;
    let story = keyed.story();
    keyed.engine.pause("shop").await.unwrap();
    keyed.deliver(&keyed.happen(&story, "invoice.payment_failed")).await;
    keyed.wait_in_steps(4 * MINUTE, MINUTE).await;
    keyed.happen(&story.clone().at(keyed.now()), "invoice.paid");
    keyed.advance(MINUTE);
    keyed.engine.resume("shop").await.unwrap();
    let keyed = keyed.restart(restore).await;
    keyed.stripe.script(Script::on(EVENTS).error(500));
    keyed.settle().await;
    assert_eq!((keyed.counts("shop").await[0], keyed.shop.calls().len()), (1, 0), "it waits for the sync");
    keyed.wait_in_steps(5 * MINUTE, MINUTE).await;
    assert_eq!((keyed.counts("shop").await[3], keyed.told("subscription.payment_failed").len()), (1, 0));
}

#[tokio::test]
async fn only_a_long_stop_is_caught_up_on() {
    for (stop, is_active) in [(8 * MINUTE, true), (10 * MINUTE, false)] {
        let (keyed, story) = Keyed::unaware_of_a_cancellation(Backend::Sqlite).await;
        keyed.advance(stop);
        let keyed = keyed.restart(async |_| {}).await;
        keyed.settle().await;
        keyed.wait(1).await;
        assert_eq!(keyed.has_access(&story.customer).await, Some(is_active));
    }
}

#[tokio::test]
async fn a_catch_up_that_fails_is_an_alert_until_a_sync_succeeds() {
    for (status, failures) in [(401, 1), (403, 1), (500, 8)] {
        let (keyed, story) = Keyed::unaware_of_a_cancellation(Backend::Sqlite).await;
        let keyed = keyed.restart(restore).await;
        keyed.stripe.script(Script::on(EVENTS).error(status).times(failures));
        keyed.wait_in_steps(10 * MINUTE, MINUTE).await;
        assert!(keyed.alert(AlertKind::LedgerBehind).await.is_some(), "{status}");
        assert_eq!(keyed.has_access(&story.customer).await, Some(true));
        keyed.wait_in_steps(30 * MINUTE, 15 * MINUTE).await;
        assert_eq!(
            (keyed.alert(AlertKind::LedgerBehind).await, keyed.has_access(&story.customer).await),
            (None, Some(false))
        );
    }
}

#[tokio::test]
async fn without_a_key_a_restore_or_a_long_stop_is_an_alert() {
    let alerts =
        async |rig: Rig| rig.engine.status().await.unwrap().alerts.iter().map(|it| it.kind).collect::<Vec<_>>();
    assert_eq!(alerts(Rig::new(Backend::Sqlite).await.restart(restore).await).await, [AlertKind::LedgerBehind]);
    for (stop, expected) in [(600, &[][..]), (601, &[AlertKind::LedgerBehind])] {
        let rig = Rig::new(Backend::Sqlite).await;
        rig.clock.advance(seconds(stop));
        assert_eq!(alerts(rig.restart(async |_| {}).await).await, expected);
    }
}

#[tokio::test]
async fn a_catch_up_sends_no_update_that_it_knows_to_be_stale() {
    let keyed = Keyed::subscribed(Backend::Sqlite, &["*"]).await;
    let story = keyed.story();
    let updates = [("active", "past_due"), ("past_due", "unpaid")].map(|(from, to)| {
        keyed.advance(MINUTE);
        let update = change(&story.clone().at(keyed.now()), from, to);
        keyed.stripe.record(&update);
        update
    });
    let keyed = keyed.restart(restore).await;
    keyed.wait_in_steps(3, 1).await;
    assert_eq!(keyed.app.accepted_ids(), [updates[1].id()]);
}

on_every_store! {
    async fn an_update_that_waited_in_the_backup_does_not_revive_a_subscription(backend) {
        let keyed = Keyed::subscribed(backend, &["*"]).await;
        let story = keyed.story();
        let update = change(&story, "incomplete", "active");
        keyed.stripe.record(&update);
        keyed.app.answer(|_| 500);
        keyed.deliver(&update).await;
        keyed.wait_in_steps(2, 10).await;
        keyed.advance(5 * MINUTE);
        keyed.happen(&story.clone().at(keyed.now()), "customer.subscription.deleted");
        keyed.app.answer(|_| 200);
        let keyed = keyed.restart(restore).await;
        keyed.wait_in_steps(10, 5).await;
        assert_eq!(keyed.app.accepted_kinds(), ["customer.subscription.deleted"]);
    }
}
