//! After `erase`, a person's details are nowhere, and the money is still accounted for.

mod index;

use tillhook::{
    EraseRequest, Erasure,
    internal::Internals,
    operate::Pass,
    query::{DeliveryFilter, RequestError, Scope},
};

use crate::harness::*;

const NONE: [&str; 0] = [];

fn request(customer: &str) -> EraseRequest {
    EraseRequest { customer: customer.to_owned(), ..Default::default() }
}

async fn erase(rig: &Rig, customer: &str) -> Erasure {
    rig.engine.erase(&request(customer)).await.unwrap()
}

async fn buy(rig: &Rig, buyer: &Buyer) {
    for kind in PURCHASE {
        assert_eq!(rig.send(&buyer.event(kind)).await, "200 queued");
    }
    rig.settle().await;
}

/// How many of the byte strings are anywhere in SQLite's file or its log, free space included, in any letter case.
fn in_files(rig: &Rig, sought: &[Vec<u8>]) -> usize {
    // Another process reads them: closing a descriptor of the file in this one would drop SQLite's locks.
    let files = [rig.database.location.clone(), format!("{}-wal", rig.database.location)];
    let bytes = std::process::Command::new("cat").args(files).output().unwrap().stdout;
    sought.iter().filter(|one| bytes.windows(one.len()).any(|window| window.eq_ignore_ascii_case(one))).count()
}

on_every_store! {
    async fn a_customer_is_in_no_row_or_body_afterwards_by_whichever_name(backend) {
        let rig = Rig::new(backend).await;
        let bystander = Buyer::new();
        rig.app.respond(async |call| call.json["data"]["object"]["metadata"].to_string());
        buy(&rig, &bystander).await;
        let names: [fn(&Buyer) -> String; 3] =
            [|it| it.story.customer.clone(), |it| format!(" {} ", it.story.email.to_uppercase()), |it| it.story.charge.clone()];
        for name in names {
            let buyer = Buyer::new();
            let others = rig.database.dump().await;
            buy(&rig, &buyer.as_guest()).await;
            buy(&rig, &buyer).await;
            for kind in ["customer.updated", "customer.subscription.created", "invoice.paid"] {
                rig.deliver(&buyer.event(kind)).await;
            }
            let detached = buyer.event("customer.updated").with_fresh_id().set("type", "payment_method.detached");
            let detached = detached.unset("data.object.email");
            rig.deliver(&detached.with("id", format!("pm_{}", fastrand::u64(..))).set("data.previous_attributes.customer", &*buyer.story.customer)).await;

            let before = rig.database.dump().await;
            let counted = rig.engine.erase(&EraseRequest { dry_run: true, ..request(&name(&buyer)) }).await.unwrap();
            assert_eq!(rig.database.dump().await, before, "a dry run changes nothing");
            assert_eq!((counted.events, counted.ledger_rows, &counted.customers), (14, 5, &vec![buyer.story.customer.clone()]));
            let mut erased = erase(&rig, &name(&buyer)).await;
            assert_eq!(std::mem::take(&mut erased.may_linger), backend != Backend::Sqlite);
            assert_eq!(erased, counted);

            assert_eq!(buyer.traces_in(&rig.database).await, NONE);
            let after = rig.database.dump().await;
            for table in ["bodies", "facts", "ledger", "search_terms", "deliveries", "failed_attempts"] {
                assert!(others[table].iter().all(|row| after[table].contains(row)), "another's row in {table} changed");
            }
            let order = rig.engine.order(&Scope::default(), &buyer.story.session).await.unwrap().unwrap();
            assert_eq!((order.amount, order.disputed), (Some(buyer.story.amount), true));
            assert!(rig.engine.access(&Scope::default(), &buyer.story.customer).await.unwrap().unwrap().active);
        }
    }

    async fn an_address_goes_whatever_the_reference_keys_were_when_it_came(backend) {
        let rig = Rig::with(backend, |settings| settings.rules.access_reference_keys = vec!["login".to_owned()]).await;
        let [erased, pruned] = [Buyer::new(), Buyer::new()];
        for kind in ["customer.subscription.created", "checkout.session.completed"] {
            rig.deliver(&erased.event(kind).with("metadata.login", &*erased.story.email)).await;
        }
        rig.deliver(&pruned.event("charge.succeeded").with("metadata.login", &*pruned.story.email)).await;
        rig.reconfigure(|settings| settings.rules.access_reference_keys = vec!["userId".to_owned()]).await;
        erase(&rig, &erased.story.customer).await;
        assert_eq!(erased.traces_in(&rig.database).await, NONE);
        rig.clock.advance(rig.engine.settings().keep_bodies);
        rig.engine.prune().await.unwrap();
        assert_eq!(pruned.traces_in(&rig.database).await, NONE);
    }

    async fn an_address_finds_whoever_had_it_as_a_reference_under_earlier_keys(backend) {
        let rig = Rig::with(backend, |settings| settings.rules.access_reference_keys = vec!["login".to_owned()]).await;
        let created = tillhook_drill::sample::Sample::new("customer.subscription.created").unwrap();
        rig.deliver(&created.with("metadata.login", "Login@example.com")).await;
        rig.reconfigure(|settings| settings.rules.access_reference_keys = vec!["userId".to_owned()]).await;
        rig.settle().await;
        assert_eq!(erase(&rig, "login@example.com").await.events, 1);
        assert!(!format!("{:?}", rig.database.dump().await).to_lowercase().contains("login@example.com"));
    }

    async fn a_guest_is_found_by_a_billing_address_or_a_payment_alone(backend) {
        let rig = Rig::new(backend).await;
        let by_email = Buyer::new().as_guest();
        let by_payment = Buyer::new().as_guest();
        for guest in [&by_email, &by_payment] {
            rig.deliver(&guest.event("charge.dispute.created").unset("data.object.payment_intent")).await;
            rig.deliver(&guest.event("charge.succeeded")).await;
        }
        assert_eq!(erase(&rig, &by_email.story.email).await.events, 2);
        assert_eq!(erase(&rig, &by_payment.story.payment_intent).await.events, 2);
        assert_eq!([by_email.traces_in(&rig.database).await, by_payment.traces_in(&rig.database).await], [NONE; 2]);
    }

    async fn unapplied_waiting_and_dead_work_goes_out_redacted(backend) {
        let rig = Rig::with(backend, |settings| settings.destinations[0].retry.attempts = 1).await;
        let buyer = Buyer::new();
        rig.app.answer(|_| 500);
        rig.engine.pause("shop").await.unwrap();
        rig.deliver(&buyer.event("checkout.session.completed").with("metadata.orderId", "42")).await;
        rig.send(&buyer.event("customer.subscription.created").with("metadata.userId", "user_7")).await;

        assert_eq!(erase(&rig, &buyer.story.customer).await.unfinished_deliveries, 2);
        assert_eq!(buyer.traces_in(&rig.database).await, NONE);

        rig.app.answer(|_| 200);
        rig.engine.resume("shop").await.unwrap();
        rig.engine.retry_deliveries(&DeliveryFilter::default(), Pass::default()).await.unwrap();
        rig.settle().await;
        assert_eq!(rig.shop.accepted_kinds(), ["order.paid", "access.changed", "user.changed"]);
        let session = &rig.app.accepted()[0].json["data"]["object"];
        assert_eq!((&session["metadata"], &session["amount_total"]), (&serde_json::json!({"orderId": "42"}), &buyer.story.amount.into()));
        assert!(rig.engine.access(&Scope::default(), "user_7").await.unwrap().unwrap().active);
        let sent: String = [rig.app.accepted(), rig.shop.accepted()].concat().iter().map(|call| call.json.to_string()).collect();
        assert!(!buyer.details().iter().any(|detail| sent.contains(detail)));
        assert_eq!(rig.database.dump().await["flags"], NONE, "the ledger reads a redacted event without complaint");

        rig.engine.prune().await.unwrap();
        assert_eq!(rig.database.dump().await["bodies"], NONE);
    }

    async fn an_address_that_is_the_reference_goes_too(backend) {
        let rig = Rig::new(backend).await;
        let buyer = Buyer::new();
        let email = &*buyer.story.email;
        let everyone = Scope::default();
        let named = |kind| buyer.event(kind).with("client_reference_id", email).with("metadata.userId", email);
        for kind in ["checkout.session.completed", "customer.subscription.created", "charge.dispute.created"] {
            rig.deliver(&named(kind)).await;
        }
        assert!(rig.engine.access(&everyone, email).await.unwrap().is_some());
        rig.engine.pause("shop").await.unwrap();
        rig.deliver(&named("refund.created")).await;
        rig.send(&named("customer.updated")).await;

        assert_eq!(erase(&rig, &buyer.story.customer).await.left, NONE);
        assert_eq!(buyer.traces_in(&rig.database).await, NONE);
        rig.engine.resume("shop").await.unwrap();
        rig.deliver(&named("customer.subscription.deleted")).await;
        assert_eq!(buyer.traces_in(&rig.database).await, NONE);
        let access = rig.shop.accepted().pop().unwrap().json["data"].take();
        assert_eq!((&access["customer"], &access["active"]), (&buyer.story.customer.clone().into(), &false.into()));
        assert!(access["reference"].as_str().unwrap().starts_with("erased_"));
    }

    async fn references_are_erased_when_nothing_else_holds_the_address(backend) {
        let rig = Rig::new(backend).await;
        let buyer = Buyer::new();
        let other = Buyer::new();
        let former = format!("former.{}", buyer.story.email);
        let subscribed = |buyer: &Buyer, reference: &str| {
            buyer.event("customer.subscription.updated").with_fresh_id().with("metadata.userId", reference)
        };
        rig.deliver(&subscribed(&buyer, &former).set("created", buyer.story.now - 60)).await;
        rig.deliver(&subscribed(&buyer, &buyer.story.email)).await;
        rig.deliver(&subscribed(&other, "42@shop")).await;

        assert_eq!(erase(&rig, &buyer.story.email).await.customers, [&*buyer.story.customer]);
        assert_eq!(buyer.traces_in(&rig.database).await, NONE);
        erase(&rig, &other.story.customer).await;
        assert!(rig.engine.access(&Scope::default(), "42@shop").await.unwrap().is_some(), "that is no address");
    }

    async fn later_events_bring_nothing_back(backend) {
        let rig = Rig::new(backend).await;
        let buyer = Buyer::new();
        rig.deliver(&buyer.event("customer.created")).await;
        erase(&rig, &buyer.story.customer).await;

        // The dispute says nothing of whose it is until the events after it do.
        let again = Buyer { story: buyer.story.again(), ..buyer.clone() };
        rig.deliver(&again.event("charge.dispute.created").with("evidence.customer_email_address", "")).await;
        rig.deliver(&again.event("checkout.session.completed")).await;
        buy(&rig, &buyer).await;
        buy(&rig, &buyer.as_guest()).await;
        rig.deliver(&buyer.as_guest().event("charge.succeeded")).await;
        assert_eq!(buyer.traces_in(&rig.database).await, NONE);
        let paid: Vec<_> = rig.shop.accepted().into_iter().filter(|call| call.kind() == "order.paid").collect();
        assert!(paid.len() == 3 && paid.iter().all(|call| call.json["data"]["shipping"].is_null()));
    }

    async fn a_customer_who_turns_out_to_be_them_is_erased_then(backend) {
        let rig = Rig::new(backend).await;
        let buyer = Buyer::new();
        rig.deliver(&buyer.event("customer.subscription.created").with("metadata.userId", "other@example.com")).await;
        let mut before = buyer.clone();
        before.story.email = "former@example.com".into();
        buy(&rig, &before).await;
        assert_eq!(erase(&rig, &buyer.story.email).await.events, 0, "nothing ties the customer to the address yet");
        rig.deliver(&buyer.event("customer.updated")).await;
        rig.deliver(&before.event("charge.dispute.updated")).await;
        let details = [&buyer.details()[..], &["other@example.com", "former@example.com"]].concat();
        assert_eq!(rig.database.tables_with(&details).await, NONE);
    }

    async fn a_customer_with_a_very_long_history_is_left_to_the_command(backend) {
        let rig = Rig::new(backend).await;
        let buyer = Buyer::new();
        rig.deliver(&buyer.event("customer.subscription.created")).await;
        let mentions = format!("INSERT INTO search_terms (term, event) SELECT '{}', 100 + n FROM numbers", buyer.story.customer);
        rig.database.execute(&format!("{} {mentions}", crate::admin::numbers(5000))).await;
        erase(&rig, &buyer.story.email).await;
        rig.deliver(&buyer.event("customer.updated")).await;
        assert_eq!(rig.database.tables_with(&[&buyer.story.email]).await, NONE);
        assert_eq!(erase(&rig, &buyer.story.customer).await.events, 2);
        assert_eq!(buyer.traces_in(&rig.database).await, NONE);
    }

    async fn a_guest_who_comes_back_days_later_gets_their_parcel(backend) {
        let rig = Rig::new(backend).await;
        let guest = Buyer::new().as_guest();
        buy(&rig, &guest).await;
        erase(&rig, &guest.story.email).await;
        rig.clock.advance(seconds(2 * 86_400));
        let purchase = guest.as_guest().event("checkout.session.completed");
        rig.deliver(&purchase.with("created", rig.clock.now().as_second())).await;
        assert_eq!(rig.shop.accepted().last().unwrap().json["data"]["shipping"]["name"], guest.name);
    }

    async fn what_only_shares_the_address_is_left_and_named(backend) {
        let rig = Rig::new(backend).await;
        let buyer = Buyer::new();
        let mut partner = Buyer::new();
        partner.story.email.clone_from(&buyer.story.email);
        buy(&rig, &buyer).await;
        buy(&rig, &partner).await;
        assert_eq!(erase(&rig, &buyer.story.customer).await.left[0], partner.story.customer);
        rig.deliver(&partner.event("customer.updated")).await;
        assert_eq!(rig.app.accepted().last().unwrap().json["data"]["object"]["name"], partner.name);
        assert_eq!(rig.database.tables_with(&[&partner.street]).await, ["bodies", "facts", "ledger"]);

        assert_eq!(erase(&rig, &buyer.story.email).await.left, NONE);
        assert_eq!(partner.traces_in(&rig.database).await, NONE);
    }
}

#[tokio::test]
async fn erasing_leaves_nothing_in_sqlite_s_file_or_log() {
    let rig = Rig::new(Backend::Sqlite).await;
    let buyer = Buyer::new();
    buy(&rig, &buyer).await;
    // The stale copy that SQLite now and then leaves of a row that it has moved.
    let stale = format!("INSERT INTO prune_queue VALUES ('{}'); DELETE FROM prune_queue", buyer.street);
    rig.database
        .execute(&format!("PRAGMA secure_delete = OFF; INSERT INTO prune_queue VALUES (0); {stale} WHERE message <> 0"))
        .await;
    let mut sought = rig.database.packed_with(&buyer.details());
    assert!(sought.len() >= 3, "an event, a fact and the order");
    sought.extend([buyer.street.clone(), buyer.story.email.to_lowercase()].map(String::into_bytes));
    assert_eq!(in_files(&rig, &sought), sought.len());
    assert!(!erase(&rig, &buyer.story.customer).await.may_linger);
    sought.extend(buyer.details().map(Vec::from));
    assert_eq!(in_files(&rig, &sought), 0);
}

#[tokio::test]
async fn only_an_id_or_one_address_names_whom_to_erase() {
    let rig = Rig::new(Backend::Sqlite).await;
    for given in ["", "Jenny Rosen", "price_1", "@", "a@example.com, b@example.com", "cus_1 cus_2"] {
        assert!(matches!(rig.engine.erase(&request(given)).await, Err(RequestError::Invalid(_))), "{given:?}");
    }
}
