//! Plans in a running engine: look-ups, timers, alerts, grants and edits.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tillhook::{
    AlertKind, EraseRequest, GrantOptions, Lasts, Plan, Plans, Settings, internal::Internals, query::Scope,
};
use tillhook_drill::sample::{Sample, Story};

use crate::{
    admin::{Api, NONE, READ_TOKEN, TOKEN, column, numbers},
    harness::*,
};

const DAY: Duration = Duration::from_secs(86_400);

fn plans_with(price: &str) -> impl FnOnce(&mut Settings) {
    let plans = Plans::new([
        Plan::new("free").for_everyone().limit("projects", 1),
        Plan::new("pro").prices([price]).features(["export"]).limit("projects", 20),
        Plan::new("pass").lasts(Lasts::For(30 * DAY)),
    ]);
    |settings| settings.rules.plans = plans.unwrap()
}

fn plans(settings: &mut Settings) {
    plans_with("price_pro")(settings);
}

fn story(rig: &Rig) -> Story {
    Story::fresh().at(rig.clock.now().as_second())
}

fn subscribes(rig: &Rig, user: &str, price: &str) -> Sample {
    let mut story = story(rig);
    price.clone_into(&mut story.price);
    story.sample("customer.subscription.updated").unwrap().with("metadata", json!({"userId": user}))
}

fn buys(rig: &Rig, metadata: Value) -> Sample {
    story(rig).sample("checkout.session.completed").unwrap().with("customer", Value::Null).with("metadata", metadata)
}

async fn plan(rig: &Rig, user: &str) -> Option<String> {
    rig.engine.access(&Scope::default(), user).await.unwrap()?.plan
}

#[track_caller]
fn assert_is(plan: Option<String>, name: &str) {
    assert_eq!(plan.as_deref(), Some(name));
}

async fn alert(rig: &Rig, kind: AlertKind) -> Option<String> {
    rig.engine.status().await.unwrap().alerts.into_iter().find(|alert| alert.kind == kind).map(|alert| alert.text)
}

/// The plan in each `user.changed` about a user, oldest first.
async fn told(api: &Api, user: &str) -> Vec<Value> {
    let facts = api.all("/v1/facts?type=user.changed", "data").await;
    facts.iter().rev().filter(|data| data["reference"] == user).map(|data| data["plan"].clone()).collect()
}

on_every_store! {
    async fn look_ups_that_are_made_together_each_get_their_own_answer(backend) {
        let rig = Rig::with(backend, plans).await;
        for user in ["ann", "damaged", "cy"] {
            rig.deliver(&subscribes(&rig, user, "price_pro")).await;
        }
        rig.database.execute("UPDATE ledger SET state = substr(state, 1, 9) WHERE id = 'damaged'").await;
        let elsewhere = Scope { account: Some("acct_other".to_owned()), ..Scope::default() };
        let own = Scope::default();
        let people = [(&own, "ann"), (&own, "nobody"), (&own, "damaged"), (&elsewhere, "ann"), (&own, "cy")];
        let expected = [Some("ann pro"), Some("nobody free"), None, Some("ann free"), Some("cy pro")];

        let asking = people.iter().cycle().take(300).map(|(scope, user)| rig.engine.access(scope, user));
        for (answer, expected) in join_all(asking).await.into_iter().zip(expected.iter().cycle()) {
            let answer = answer.ok().map(Option::unwrap).map(|it| format!("{} {}", it.reference.unwrap(), it.plan.unwrap()));
            assert_eq!(answer.as_deref(), *expected);
        }
    }

    async fn everyone_has_the_default_plan_and_a_subscriber_has_theirs(backend) {
        let api = Api::with(backend, plans).await;
        let nobody = api.send_request(api.request("GET /v1/access/42").bearer_auth(READ_TOKEN)).await;
        assert_eq!((nobody.0, &nobody.1["plan"], &nobody.1["active"]), (200, &json!("free"), &json!(false)));

        api.deliver(&subscribes(&api, "42", "price_pro")).await;
        let access = api.get("/v1/access/42").await;
        let fields = json!([access["plans"], access["features"], access["limits"], access["active"]]);
        assert_eq!(fields, json!([["free", "pro"], ["export"], {"projects": 20}, true]));
        assert_eq!(api.engine.status().await.unwrap().alerts, []);
    }

    async fn a_pass_and_a_grant_end_once_and_on_time_across_a_restart(backend) {
        let rig = Rig::with(backend, plans).await;
        rig.deliver(&buys(&rig, json!({"userId": "buyer", "plan": "pass"}))).await;
        let options = GrantOptions { lasts: Some(30 * DAY), note: None };
        rig.engine.grant(&Scope::default(), "friend", "pro", options).await.unwrap();
        let api = Api::over(rig.restart(async |_| {}).await).await;

        api.pass(30 * DAY - seconds(2)).await;
        assert_is(plan(&api, "buyer").await, "pass");
        assert_is(plan(&api, "friend").await, "pro");
        api.pass(seconds(2)).await;
        api.pass(DAY).await;
        assert_eq!(told(&api, "buyer").await, ["pass", "free"]);
        assert_eq!(told(&api, "friend").await, ["pro", "free"]);
        assert_eq!(api.all("/v1/access?status=inactive", "reference").await, ["friend", "buyer"]);
        assert_eq!(api.counts("shop").await[0], 0, "facts of users with no customer are delivered");
    }

    async fn a_grant_is_given_listed_kept_through_a_rebuild_and_revoked(backend) {
        let api = Api::with(backend, plans).await;
        let request = api.request("PUT /v1/grants/a%2Fb%40example.com/pro").bearer_auth(TOKEN);
        let (code, given) = api.send_request(request.json(&json!({"for": "7d", "note": "sorry"}))).await;
        assert_eq!((code, &given["reference"], &given["note"]), (200, &json!("a/b@example.com"), &json!("sorry")));
        assert!(given["ends_at"].is_string());
        assert_eq!(api.ok("PUT /v1/grants/42/pro").await["ends_at"], Value::Null);
        api.ok("PUT /v1/grants/42/pass").await;
        assert_eq!(told(&api, "42").await, ["pro", "pass"]);

        api.ok("POST /v1/rebuild").await;
        api.settle().await;
        for _ in 0..2 {
            assert_eq!(api.ok("DELETE /v1/grants/42/pass").await["active"], false);
        }
        assert_eq!(told(&api, "42").await, ["pro", "pass", "pro"]);
        assert_eq!(api.all("/v1/grants?active=true&limit=1", "reference").await, ["42", "a/b@example.com"]);
        assert_eq!(column(&api.get("/v1/grants?reference=42").await["data"], "active"), [false, true]);
        assert_eq!(api.all("/v1/grants?reference=42&active=false", "plan").await, ["pass"]);

        for (line, code, words) in [
            ("PUT /v1/grants/42/gold", 400, "choose from pro, pass"),
            ("PUT /v1/grants/42/free", 400, "choose from pro, pass"),
            ("PUT /v1/grants/cus_1/pro", 400, "your own id"),
            ("PUT /v1/grants/%2042/pro", 400, "no spaces"),
            ("PUT /v1/grants/42/pro?for=3m", 400, "count months and years in days"),
            ("PUT /v1/grants/42/pro?for=", 400, "empty"),
            ("PUT /v1/grants/42/pro?days=3", 400, "not a parameter"),
            ("DELETE /v1/grants/43/pro", 404, "never given"),
        ] {
            api.refuses(line, code, words).await;
        }
        assert_eq!(api.all("/v1/grants", "plan").await.len(), 3);
    }

    async fn what_is_paid_for_and_gives_nothing_raises_an_alert(backend) {
        let rig = Rig::with(backend, plans).await;
        rig.deliver(&subscribes(&rig, "42", "price_new")).await;
        rig.deliver(&buys(&rig, json!({"plan": "pass"}))).await;
        assert_is(plan(&rig, "42").await, "free");
        assert!(alert(&rig, AlertKind::UnknownPrice).await.unwrap().contains("price_new"));
        let no_user = alert(&rig, AlertKind::OrderWithoutUser).await.unwrap();
        assert!(no_user.contains("userId, user_id") && no_user.contains("orders.client_reference"), "{no_user}");

        rig.reconfigure(plans_with("price_new")).await;
        rig.settle().await;
        assert_is(plan(&rig, "42").await, "pro");
        assert_eq!(alert(&rig, AlertKind::UnknownPrice).await, None);
        assert!(alert(&rig, AlertKind::OrderWithoutUser).await.is_some(), "the edit didn't mend that");
    }

    async fn an_edit_that_would_lock_a_subscriber_out_waits_to_be_confirmed(backend) {
        let rig = Rig::with(backend, plans).await;
        let subscription = subscribes(&rig, "42", "price_pro");
        rig.deliver(&subscription).await;
        rig.reconfigure(plans_with("price_typo")).await;
        let api = Api::over(rig.restart(async |_| {}).await).await;
        api.deliver(&subscribes(&api, "43", "price_pro")).await;
        assert_is(plan(&api, "42").await, "pro");
        assert_is(plan(&api, "43").await, "pro");
        let held = alert(&api, AlertKind::PlansHeld).await.unwrap();
        assert!(held.contains(subscription.object()["id"].as_str().unwrap()) && held.contains("rebuild --yes"), "{held}");

        api.reconfigure(plans).await;
        assert_eq!(alert(&api, AlertKind::PlansHeld).await, None);
        api.reconfigure(plans_with("price_typo")).await;
        let preview = api.get("/v1/rebuild/preview").await;
        assert!(column(&preview["examples"], "after").iter().any(|after| after["plan"] == "free"), "{preview}");
        api.settle().await;
        assert_eq!(told(&api, "42").await, ["pro"]);

        api.ok("POST /v1/rebuild").await;
        api.reconfigure(|_| {}).await;
        api.settle().await;
        assert_eq!(told(&api, "42").await, ["pro", "free"]);
        assert_eq!(alert(&api, AlertKind::PlansHeld).await, None);
    }

    async fn an_edit_is_tried_on_the_whole_of_a_large_ledger(backend) {
        let rig = Rig::new(backend).await;
        let filler = "INSERT INTO ledger (id, kind, source, account, state) SELECT 'x' || n, 'later', 'stripe', '', ''";
        rig.database.execute(&format!("{} {filler} FROM numbers", numbers(5000))).await;
        rig.deliver(&subscribes(&rig, "42", "price_pro")).await;
        rig.deliver(&subscribes(&rig, "43", "price_old").with("status", "canceled")).await;

        rig.reconfigure(plans_with("price_typo")).await;
        rig.settle().await;
        assert!(alert(&rig, AlertKind::PlansHeld).await.is_some());
        assert!(rig.engine.access(&Scope::default(), "42").await.unwrap().unwrap().active);
        rig.reconfigure(plans).await;
        rig.settle().await;
        assert_is(plan(&rig, "42").await, "pro");
    }

    async fn an_edit_that_would_take_or_shorten_a_running_pass_waits_too(backend) {
        for (name, days, is_held) in [("pas", 30, true), ("pass", 29, true), ("pass", 31, false)] {
            let rig = Rig::with(backend, plans).await;
            rig.deliver(&buys(&rig, json!({"userId": "42", "plan": "pass"}))).await;
            let edited = Plans::new([Plan::new(name).lasts(Lasts::For(days * DAY))]).unwrap();
            rig.reconfigure(|settings| settings.rules.plans = edited).await;
            rig.settle().await;
            assert_is(plan(&rig, "42").await, "pass");
            assert_eq!(alert(&rig, AlertKind::PlansHeld).await.is_some(), is_held, "{name} for {days} days");
        }
    }

    async fn an_edit_that_would_end_a_grant_waits_too_unless_that_is_of_a_pack(backend) {
        let named = |name: &str| Plans::new([Plan::new("pro").features(["export"]), Plan::new(name).credits(5000)]).unwrap();
        for (lasts, is_pack) in [(None, true), (Some(Duration::MAX), false)] {
            let rig = Rig::with(backend, |settings| settings.rules.plans = named("old")).await;
            let options = GrantOptions { lasts, note: None };
            assert_eq!(rig.engine.grant(&Scope::default(), "42", "old", options).await.unwrap().pack, is_pack);
            rig.pass_until(rig.clock.now().as_second() + 1).await;
            rig.reconfigure(|settings| settings.rules.plans = named("new")).await;
            rig.settle().await;
            let access = rig.engine.access(&Scope::default(), "42").await.unwrap().unwrap();
            assert_eq!((access.active, access.credits), (!is_pack, 5000));
            let held = alert(&rig, AlertKind::PlansHeld).await;
            assert_eq!(held.is_some_and(|text| text.contains("a grant of `old`")), !is_pack);
        }
    }

    async fn an_erasure_reaches_grants_and_orders_of_plans(backend) {
        let api = Api::with(backend, |settings| {
            plans(settings);
            let with_credits = |plan: &Plan| plan.clone().credits(if plan.default { 0 } else { 10 });
            settings.rules.plans = Plans::new(settings.rules.plans.iter().map(with_credits)).unwrap();
        }).await;
        let subscription = subscribes(&api, "42", "price_pro");
        api.deliver(&subscription).await;
        api.deliver(&buys(&api, json!({"userId": "gone@example.com", "plan": "pass"}))).await;
        api.ok("PUT /v1/grants/42/pass?note=Ada-Lovelace").await;
        api.ok("PUT /v1/grants/gone@example.com/pro?for=9d&note=Charles-Babbage").await;
        api.ok("PUT /v1/grants/stays@example.com/pro?note=Mary-Somerville").await;
        api.settle().await;

        for who in [subscription.object()["customer"].as_str().unwrap(), "Gone@example.com"] {
            let request = EraseRequest { customer: who.to_owned(), ..EraseRequest::default() };
            let erasure = api.engine.erase(&request).await.unwrap();
            assert!(erasure.ledger_rows > 0 && erasure.left.is_empty(), "{erasure:?}");
        }
        api.ok("POST /v1/rebuild").await;
        api.pass(10 * DAY).await;
        api.engine.prune().await.unwrap();
        assert_eq!(api.all("/v1/grants", "note").await, [json!("Mary-Somerville"), Value::Null]);
        assert_is(plan(&api, "42").await, "pass");
        assert_is(plan(&api, "stays@example.com").await, "pro");
        assert_is(plan(&api, "gone@example.com").await, "free");
        assert_eq!(api.database.tables_with(&["Mary-Somerville"]).await, ["ledger"]);
        assert_eq!(api.database.tables_with(&["Ada-Lovelace", "Charles-Babbage", "gone@example.com"]).await, NONE);
    }
}

on_every_store! { shared:
    async fn instances_share_a_held_edit_and_fire_a_timer_once(backend) {
        let old = Api::with(backend, plans).await;
        old.deliver(&subscribes(&old, "42", "price_pro")).await;
        old.ok("PUT /v1/grants/friend/pro?for=5s").await;
        let new = old.beside(plans_with("price_typo")).await;
        old.clock.advance(seconds(5));
        tokio::join!(old.settle(), new.settle());
        assert_eq!(told(&old, "friend").await, ["pro", "free"]);
        assert_is(plan(&new, "42").await, "pro");

        old.ok("POST /v1/rebuild").await;
        tokio::join!(old.settle(), new.settle());
        assert_eq!(told(&old, "42").await, ["pro", "free"]);
    }
}
