//! Subscribers who were there before tillhook, and the reads that say whose money a fact is about.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use tillhook::{
    AlertKind, Clock, PastDue, Settings, Takes,
    internal::Internals,
    operate::{Pass, ReplayFilter},
    sync::SyncOptions,
};
use tillhook_drill::{
    fake::FakeStripe,
    model::{Life, PaymentMethod, Setup, Signup, SignupFlow, Step},
    sample::{ApiVersion, Sample, Story},
};

use super::{DAY, Keyed, MINUTE, OWN, give_key};
use crate::{
    formats::thaw,
    harness::{App, Backend, Rig, facts_to, life::monthly},
};

/// How an endpoint sends its events.
#[derive(Clone, Copy, Debug)]
enum Shape {
    Acacia,
    Newest,
    Thin,
}

impl Shape {
    const ALL: [Self; 3] = [Self::Acacia, Self::Newest, Self::Thin];

    fn life(self) -> Life {
        let mut setup = Setup::new(1);
        if matches!(self, Self::Acacia) {
            setup.version = "acacia".parse::<ApiVersion>().unwrap();
        }
        Life::new(setup)
    }

    fn of(self, event: &Sample) -> Sample {
        if matches!(self, Self::Thin) { event.thin() } else { event.clone() }
    }
}

fn sign_up(flow: SignupFlow) -> Step {
    let mut signup = Signup::new(monthly("pro", 2000), "42");
    signup.flow = flow;
    Step::SignUp(signup)
}

/// A keyed engine whose first start is at the life's present.
async fn start_now(backend: Backend, life: &Life) -> Keyed {
    let stripe = FakeStripe::start().await.unwrap();
    stripe.set_now(life.now());
    life.fill(&stripe);
    let rig = Rig::for_life(backend, life, |settings| {
        give_key(settings, &stripe);
        settings.destinations[0].filter.takes = Takes::events(["*", "v1.*"]);
    });
    let keyed = Keyed { rig: rig.await, stripe };
    keyed.settle().await;
    keyed
}

/// Takes a step at Stripe, and sends those of its events that are `wanted`. No sync can find the others.
async fn step(keyed: &Keyed, life: &mut Life, shape: Shape, step: Step, wanted: impl Fn(&str) -> bool) {
    let events = life.take(step).unwrap().iter().filter(|event| wanted(event.event_type()));
    let events: Vec<_> = events.map(|event| shape.of(event)).collect();
    keyed.advance((life.now() - keyed.now()).max(0));
    life.objects(&ApiVersion::latest()).iter().for_each(|object| keyed.stripe.put(object));
    keyed.play(&events).await;
    keyed.wait_in_steps(4, 1).await;
}

/// Some fields of each accepted fact of a type, in order of the fields' text.
fn told(rig: &Rig, kind: &str, fields: &[&str]) -> Value {
    let facts = rig.shop.accepted().into_iter().filter(|call| call.kind() == kind);
    let mut rows: Vec<Value> =
        facts.map(|call| fields.iter().map(|field| call.json["data"][field].clone()).collect()).collect();
    rows.sort_by_key(Value::to_string);
    rows.into()
}

/// The state with the highest revision that the app has had for a reference, from facts of one type.
fn kept(rig: &Rig, kind: &str, reference: &str) -> Value {
    let states =
        rig.shop.accepted().into_iter().filter(|call| call.kind() == kind).map(|call| call.json["data"].clone());
    let states = states.filter(|state| state["reference"] == reference);
    states.max_by_key(|state| state["revision"].as_i64()).unwrap_or_default()
}

async fn assert_app_agrees(rig: &Rig, reference: &str, active: bool) {
    let user = rig.engine.access(OWN, reference).await.unwrap().unwrap();
    let customer = rig.engine.access(OWN, &user.customer).await.unwrap().unwrap();
    assert_eq!(user.active, active, "{reference}");
    assert_eq!(kept(rig, "user.changed", reference), json!(user));
    assert_eq!(kept(rig, "access.changed", reference), json!(customer));
}

fn one_time_facts(rig: &Rig) -> Vec<String> {
    rig.shop.accepted_kinds().into_iter().filter(|kind| !kind.ends_with(".changed")).collect()
}

/// An upgraded database of format 1, with the subscriptions that it had imported as Stripe has them.
async fn upgraded(backend: Backend, change: impl FnOnce(&mut Settings)) -> (Rig, Vec<Sample>) {
    let (database, frozen) = thaw(backend, 1).await;
    let frozen_at = frozen["frozen_at"].as_i64().unwrap();
    let rig = Rig::at(Arc::new(database), Clock::stopped_at(Timestamp::from_second(frozen_at).unwrap()), change).await;
    let listed = frozen["answers"]["/v1/subscriptions?limit=500"][1]["data"].as_array().unwrap().iter();
    let imported = listed.filter(|it| it["metadata"]["userId"].as_str().is_some_and(|id| id.starts_with("imported")));
    let updates = imported.map(|known| {
        let mut story = Story::fresh().at(frozen_at);
        story.customer = known["customer"].as_str().unwrap().to_owned();
        story.subscription = known["id"].as_str().unwrap().to_owned();
        let event = story.sample("customer.subscription.updated").unwrap();
        event.with("status", known["status"].clone()).with("metadata", known["metadata"].clone())
    });
    (rig, updates.collect())
}

on_every_store! {
    async fn an_import_tells_the_app_of_each_subscriber_and_of_no_past_payment(backend) {
        let mut life = Shape::Newest.life();
        let gone = Step::SignUp(Signup::new(monthly("lite", 1000), "43"));
        for step in [sign_up(SignupFlow::Checkout), Step::Renew, Step::NewCustomer(None), gone, Step::End, Step::Wait(DAY)] {
            life.take(step).unwrap();
        }
        let keyed = start_now(backend, &life).await;
        assert_app_agrees(&keyed, "42", true).await;
        assert_app_agrees(&keyed, "43", false).await;
        assert_eq!((one_time_facts(&keyed), keyed.app.calls().len()), (vec![], 0));

        keyed.engine.start_import(OWN).await.unwrap();
        keyed.wait(MINUTE).await;
        assert_app_agrees(&keyed, "42", true).await;
        assert_eq!(one_time_facts(&keyed), [""; 0]);
    }

    async fn without_a_key_a_renewal_tells_the_app_of_its_subscriber(backend) {
        for shape in [Shape::Acacia, Shape::Newest] {
            let mut life = shape.life();
            life.take(sign_up(SignupFlow::Api)).unwrap();
            life.take(Step::Wait(DAY)).unwrap();
            let rig = Rig::for_life(backend, &life, |_| {}).await;
            rig.play(life.take(Step::Renew).unwrap()).await;
            assert_app_agrees(&rig, "42", true).await;
            assert_eq!(told(&rig, "subscription.paid", &["reference", "amount_paid"]), json!([["42", 2000]]));
        }
    }

    async fn an_import_tells_the_app_of_subscribers_that_format_1_imported_silently(backend) {
        let stripe = FakeStripe::start().await.unwrap();
        let (rig, updates) = upgraded(backend, |settings| give_key(settings, &stripe)).await;
        let keyed = Keyed { rig, stripe };
        updates.iter().for_each(|update| keyed.stripe.put(update.object()));
        keyed.wait(MINUTE).await;
        keyed.engine.start_import(OWN).await.unwrap();
        keyed.wait(MINUTE).await;
        for (user, active) in [("imported-0", true), ("imported-1", true), ("imported-2", false)] {
            assert_app_agrees(&keyed, user, active).await;
        }
    }

    async fn a_renewal_tells_the_app_of_a_subscriber_that_format_1_imported_silently(backend) {
        let (rig, updates) = upgraded(backend, |_| {}).await;
        rig.settle().await;
        let update = updates.into_iter().find(|update| update.object()["status"] == "active").unwrap();
        let period_end = "items.data.0.current_period_end";
        let renews_at = update.get(&format!("data.object.{period_end}")).as_i64().unwrap();
        rig.play(&[update.with(period_end, renews_at + 30 * DAY).at(renews_at)]).await;
        assert_app_agrees(&rig, "imported-0", true).await;
    }

    async fn a_state_that_only_a_replay_records_also_reaches_those_who_await_an_earlier_one(backend) {
        let keyed = Keyed::new(backend).await;
        let story = keyed.story();
        keyed.engine.pause("shop").await.unwrap();
        keyed.deliver(&keyed.happen(&story, "customer.subscription.created").with("status", "active")).await;
        // History changes the customer's access, and records no fact.
        let earlier = story.again().at(keyed.now() - DAY).sample("customer.subscription.updated").unwrap();
        keyed.stripe.record(&earlier.with("status", "active"));
        keyed.sync(SyncOptions { since: super::span(2 * DAY), ..SyncOptions::default() }).await;
        keyed.wait(MINUTE).await;

        let late = App::start().await;
        keyed.reconfigure(|settings| settings.destinations.push(facts_to("late", &late))).await;
        let current = ReplayFilter { current: true, ..ReplayFilter::default() };
        keyed.engine.replay("late", &current, Pass::default()).await.unwrap();
        keyed.engine.resume("shop").await.unwrap();
        keyed.settle().await;
        assert_eq!(late.accepted()[0].json["data"]["subscriptions"].as_array().unwrap().len(), 2);
        assert_eq!(keyed.shop.accepted_ids(), late.accepted_ids());
    }

    async fn a_signup_whose_session_is_late_has_its_reference_read(backend) {
        for shape in Shape::ALL {
            let mut life = shape.life();
            let keyed = start_now(backend, &life).await;
            step(&keyed, &mut life, shape, sign_up(SignupFlow::Checkout), |kind| !kind.starts_with("checkout.")).await;
            keyed.wait(11).await;
            assert_eq!(told(&keyed, "subscription.paid", &["reference"]), json!([["42"]]), "{shape:?}");
            assert_app_agrees(&keyed, "42", true).await;
        }
    }

    async fn a_dispute_of_a_payment_from_before_the_first_start_has_its_owner_read(backend) {
        for shape in Shape::ALL {
            let mut life = shape.life();
            for step in [sign_up(SignupFlow::Checkout), Step::Renew, Step::Wait(DAY)] {
                life.take(step).unwrap();
            }
            let keyed = start_now(backend, &life).await;
            step(&keyed, &mut life, shape, Step::Dispute(None), |kind| kind.starts_with("charge.dispute.")).await;
            keyed.wait(11).await;
            let paid = life.truth().payments.pop().unwrap();
            let whose = told(&keyed, "dispute.opened", &["reference", "customer", "invoice", "subscription"]);
            assert_eq!(whose, json!([["42", paid.customer, paid.id, paid.subscription]]), "{shape:?}");
            assert_eq!(one_time_facts(&keyed), ["dispute.opened"], "{shape:?}: the payment is history");
        }
    }

    async fn a_second_refund_does_not_tell_one_from_before_the_first_start(backend) {
        for shape in Shape::ALL {
            let mut life = shape.life();
            let refund = |amount| Step::Refund { payment: None, amount: Some(amount) };
            for step in [sign_up(SignupFlow::Checkout), Step::Wait(DAY), refund(500), Step::Wait(DAY)] {
                life.take(step).unwrap();
            }
            let keyed = start_now(backend, &life).await;
            step(&keyed, &mut life, shape, refund(300), |_| true).await;
            keyed.wait(11).await;
            assert_eq!(told(&keyed, "refund.succeeded", &["amount", "reference"]), json!([[300, "42"]]), "{shape:?}");
            assert_eq!(one_time_facts(&keyed), ["refund.succeeded"], "{shape:?}");
        }
    }

    async fn an_import_sees_the_payments_that_have_failed(backend) {
        let card = || sign_up(SignupFlow::Api);
        let debit = || Step::UsePaymentMethod(PaymentMethod::FailingDebit);
        for (steps, status, is_active) in [
            (vec![debit(), card(), Step::Wait(9 * DAY)], "inactive", false),
            (vec![card(), debit(), Step::Renew, Step::Wait(6 * DAY)], "past_due", true),
            (vec![card(), Step::Fail, Step::Wait(DAY)], "past_due", true),
            (vec![card(), Step::Fail, Step::Wait(8 * DAY)], "past_due", false),
        ] {
            let mut life = Shape::Newest.life();
            steps.iter().for_each(|step| _ = life.take(step.clone()).unwrap());
            let stripe = FakeStripe::start().await.unwrap();
            stripe.set_now(life.now());
            life.fill(&stripe);
            let rig = Rig::for_life(backend, &life, |settings| {
                give_key(settings, &stripe);
                settings.rules.past_due = PastDue::For(Duration::from_hours(7 * 24));
            });
            let keyed = Keyed { rig: rig.await, stripe };
            keyed.settle().await;
            keyed.wait(5 * MINUTE).await;
            assert_eq!(told(&keyed, "user.changed", &["status", "active"]), json!([[status, is_active]]), "{steps:?}");
            assert!(one_time_facts(&keyed).is_empty(), "{steps:?}");
        }
    }

    async fn refunds_that_only_their_charge_shows_are_read(backend) {
        for shape in Shape::ALL {
            let mut life = shape.life();
            let keyed = start_now(backend, &life).await;
            step(&keyed, &mut life, shape, sign_up(SignupFlow::Checkout), |_| true).await;
            for amount in [300, 500] {
                life.take(Step::Wait(MINUTE)).unwrap();
                let refund = Step::Refund { payment: None, amount: Some(amount) };
                step(&keyed, &mut life, shape, refund, |kind| kind == "charge.refunded").await;
                keyed.wait(11).await;
            }
            let invoice = life.truth().payments.remove(0).id;
            let refunds = told(&keyed, "refund.succeeded", &["amount", "reference", "invoice"]);
            assert_eq!(refunds, json!([[300, "42", invoice], [500, "42", invoice]]), "{shape:?}");
            assert_eq!(keyed.alert(AlertKind::RefundsMissing).await, None);
        }
    }

    async fn without_a_key_a_refunded_total_that_no_refund_explains_raises_an_alert(backend) {
        let mut life = Shape::Newest.life();
        life.take(sign_up(SignupFlow::Checkout)).unwrap();
        let rig = Rig::for_life(backend, &life, |_| {}).await;
        rig.play(life.events()).await;
        let mut refund = async |amount, is_first: fn(&str) -> bool| {
            life.take(Step::Wait(3600)).unwrap();
            let events = life.take(Step::Refund { payment: None, amount: Some(amount) }).unwrap().iter().cloned();
            let (first, rest): (Vec<_>, Vec<_>) = events.partition(|event| is_first(event.event_type()));
            rig.play(&first).await;
            rest
        };
        let alerts = async || {
            rig.pass_until(rig.clock.now().as_second() + 5 * MINUTE).await;
            rig.engine.watch_once().await.unwrap();
            rig.engine.status().await.unwrap().alerts
        };

        let rest = refund(300, |kind| kind == "charge.refunded").await;
        rig.play(&rest).await;
        assert_eq!(alerts().await, [], "the refund came a moment after its charge");

        let rest = refund(500, |kind| kind == "charge.refunded").await;
        let [alert] = &alerts().await[..] else { panic!("there is not one alert") };
        assert_eq!((alert.kind, &*alert.subject), (AlertKind::RefundsMissing, "stripe"));
        assert!(alert.text.contains("refund.created"), "{}", alert.text);

        rig.play(&rest).await;
        assert_eq!(alerts().await, [], "the endpoint sends refunds now");
        assert_eq!(told(&rig, "refund.succeeded", &["amount"]), json!([[300], [500]]));
    }
}
