//! Stripe's replies are kept, read again, pruned and erased like events.

use tillhook::{EraseRequest, internal::Internals};

use super::{DAY, Keyed, OWN};
use crate::harness::Buyer;

const NONE: [&str; 0] = [];

/// A purchase of which tillhook gets only a thin event, so that all it knows comes from a reply.
async fn buy(keyed: &Keyed) -> Buyer {
    let mut buyer = Buyer::new();
    buyer.story = buyer.story.at(keyed.now());
    let paid = buyer.event("checkout.session.completed");
    keyed.stripe.record(&paid);
    keyed.deliver(&paid.thin()).await;
    assert!(buyer.traces_in(&keyed.database).await.contains(&"stripe_replies".to_owned()));
    buyer
}

on_every_store! {
    async fn a_rebuild_reads_replies_again_and_asks_stripe_nothing(backend) {
        let keyed = Keyed::new(backend).await;
        let buyer = buy(&keyed).await;
        let order = keyed.engine.order(OWN, &buyer.story.session).await.unwrap();
        let requests = keyed.stripe.requests().len();
        keyed.database.execute("DELETE FROM ledger").await;
        keyed.engine.start_rebuild().await.unwrap();
        keyed.settle().await;
        assert!(order.is_some() && order == keyed.engine.order(OWN, &buyer.story.session).await.unwrap());
        assert_eq!((keyed.stripe.requests().len(), keyed.told("order.paid").len()), (requests, 1));
    }

    async fn replies_are_pruned_and_erased(backend) {
        let keyed = Keyed::new(backend).await;
        let pruned = buy(&keyed).await;
        let erased = buy(&keyed).await;
        keyed.index().await;
        let request = EraseRequest { customer: erased.story.email.clone(), ..Default::default() };
        assert_eq!(keyed.engine.erase(&request).await.unwrap().replies, 1);
        assert_eq!(erased.traces_in(&keyed.database).await, NONE);
        keyed.deliver(&erased.event("checkout.session.completed").with_fresh_id().thin()).await;
        keyed.engine.prune().await.unwrap();
        assert_eq!(erased.traces_in(&keyed.database).await, NONE);

        keyed.advance(90 * DAY - 1);
        keyed.engine.prune().await.unwrap();
        assert_eq!(keyed.database.dump().await["stripe_replies"].len(), 1);
        keyed.advance(1);
        keyed.engine.prune().await.unwrap();
        assert_eq!(pruned.traces_in(&keyed.database).await, NONE);
    }
}
