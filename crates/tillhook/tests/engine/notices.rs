//! A notice that has become false while it waited is skipped, and so is a user's state that a later one replaces.

use serde_json::json;
use tillhook::{
    DeliveryState, Takes,
    operate::{Pass, ReplayFilter},
    query::{DeliveryFilter, Paging},
};
use tillhook_drill::model::{DAY, FailedDebit, FirstPeriod, Life, PaymentMethod, Setup, Signup, Step};

use crate::harness::{Backend, Rig, life::monthly};

/// Plays a subscriber's steps while the app, which takes only `kind`, is away.
async fn while_away(backend: Backend, kind: &str, first_period: FirstPeriod, steps: &[Step]) -> Rig {
    let mut setup = Setup::new(1);
    setup.failed_debit = FailedDebit::Void;
    let mut life = Life::new(setup);
    let rig = Rig::for_life(backend, &life, |settings| {
        settings.destinations.remove(0);
        settings.destinations[0].filter.takes = Takes::facts([kind]);
    });
    let rig = rig.await;
    rig.engine.pause("shop").await.unwrap();
    let mut signup = Signup::new(monthly("pro", 2000), "42");
    signup.first_period = first_period;
    for step in [Step::SignUp(signup)].iter().chain(steps) {
        life.take(step.clone()).unwrap();
        life.take(Step::Wait(60)).unwrap();
    }
    rig.play(life.events()).await;
    rig.pass_until(life.now()).await;
    rig.engine.resume("shop").await.unwrap();
    rig.settle().await;
    rig
}

on_every_store! {
    async fn a_notice_goes_out_only_while_it_is_true(backend) {
        let authenticate = Step::UsePaymentMethod(PaymentMethod::AuthenticatingCard);
        for (kind, first_period, steps, ending) in [
            ("subscription.payment_failed", FirstPeriod::Whole, vec![Step::Fail], Step::Recover),
            ("subscription.payment_failed", FirstPeriod::Whole, vec![Step::Fail], Step::End),
            ("subscription.action_required", FirstPeriod::Whole, vec![authenticate, Step::Renew], Step::Recover),
            ("subscription.trial_ending", FirstPeriod::Trial(14), vec![Step::Wait(12 * DAY)], Step::EndTrial),
            ("subscription.renewing", FirstPeriod::Whole, vec![Step::Wait(30 * DAY)], Step::Cancel),
        ] {
            let rig = while_away(backend, kind, first_period, &steps).await;
            assert_eq!(rig.counts("shop").await, [0, 1, 0, 0], "{kind}");
            let rig = while_away(backend, kind, first_period, &[steps, vec![ending]].concat()).await;
            assert_eq!(rig.counts("shop").await, [0, 0, 0, 1], "{kind}");

            let filter = DeliveryFilter { state: Some(DeliveryState::Skipped), ..DeliveryFilter::default() };
            let skipped = rig.engine.deliveries(&filter, Paging::default()).await.unwrap().data.remove(0);
            assert!(json!(skipped).to_string().contains(" since"), "{skipped:?}");
            let named = ReplayFilter { id: Some(skipped.message), ..ReplayFilter::default() };
            rig.engine.replay("shop", &named, Pass::default()).await.unwrap();
            rig.settle().await;
            assert_eq!(rig.shop.accepted_kinds(), [kind], "a replay by id is sent anyway");
        }
    }

    async fn a_failure_is_still_told_after_a_void_or_the_payment_of_another_invoice(backend) {
        let [debit, card] = [PaymentMethod::FailingDebit, PaymentMethod::Card].map(Step::UsePaymentMethod);
        let steps = [debit, Step::Renew, Step::Wait(5 * DAY), card, Step::Renew];
        let rig = while_away(backend, "subscription.payment_failed", FirstPeriod::Whole, &steps).await;
        assert_eq!(rig.counts("shop").await, [0, 1, 0, 0]);
    }

    async fn a_user_s_state_is_replaced_by_a_later_one_of_another_customer(backend) {
        let again = Step::SignUp(Signup::new(monthly("lite", 1000), "42"));
        let other = Step::SignUp(Signup::new(monthly("pro", 2000), "43"));
        let steps = [Step::End, Step::NewCustomer(None), again, other];
        let rig = while_away(backend, "user.changed", FirstPeriod::Whole, &steps).await;
        let told = rig.shop.accepted().into_iter().map(|call| call.json["data"].clone());
        let mut told: Vec<_> = told.map(|access| format!("{} {}", access["reference"], access["products"])).collect();
        told.sort();
        assert_eq!(told, [r#""42" ["prod_lite"]"#, r#""43" ["prod_pro"]"#]);
    }
}
