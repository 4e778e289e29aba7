//! A user's page.

use tillhook::query::Scope;
use tillhook_core::ledger::{PastDue, Plan, Plans};
use tillhook_drill::model::{Proration, Signup, Step};

use super::{Desk, assert_says, link, live, purchase};
use crate::harness::{Backend, Rig, life::monthly, seconds};

/// A free plan, and `pro` for these prices.
pub fn plans(prices: impl IntoIterator<Item = impl Into<String>>) -> Plans {
    let pro = Plan::new("pro").prices(prices).features(["export"]).limit("projects", 20).credits(1000);
    Plans::new([Plan::new("free").for_everyone(), pro]).unwrap()
}

fn signup() -> Step {
    Step::SignUp(Signup::new(monthly("pro", 2000), "42"))
}

#[tokio::test]
async fn it_says_what_plan_why_since_when_and_what_was_paid() {
    let steps = [
        signup(),
        Step::Seats(3, Proration::None),
        Step::Renew,
        Step::Refund { payment: None, amount: Some(600) },
        Step::Cancel,
    ];
    let (_, _rig, desk) = live(steps, |settings| settings.rules.plans = plans(["pro_month"])).await;
    let page = desk.html(&link(&desk.search("42").await, "Plan, credits and invoices")).await;
    for words in [
        "42 has access pro",
        "Seats3 × pro_month",
        "Limitsprojects: 20",
        "1,000 creditspro1 Jan 2027 to 1 Feb 2027inactivesub_",
        "Access since1 Jan 2027, 00:00:00",
        "Until1 Mar 2027",
        "3 × prosubscribed 1 Jan 2027, until 1 Mar 2027",
        "1 Feb 2027 to 1 Mar 202760.00 USDpaid6.00 USD was refunded",
        "6.00 USDsucceededin_",
    ] {
        assert_says(&page, words);
    }
}

#[tokio::test]
async fn it_says_why_access_ended() {
    for (rule, step, words) in [
        (PastDue::Keep, vec![Step::End], "because the customer or you canceled it"),
        (PastDue::Keep, vec![Step::Fail, Step::Wait(16 * 86_400)], "because a payment failed"),
        (PastDue::Suspend, vec![Step::Fail], "By the rule access.past_due, access is suspended"),
    ] {
        let (_, _rig, desk) = live([signup()].into_iter().chain(step), |settings| settings.rules.past_due = rule).await;
        let page = desk.html("user?id=42").await;
        assert_says(&page, "42 has no access");
        assert_says(&page, words);
    }
}

#[tokio::test]
async fn a_guests_pass_is_shown_even_when_its_events_are_gone_and_is_green_until_it_runs_out() {
    let pass = Plan::new("pass").lasts(tillhook_core::ledger::Lasts::For(seconds(30 * 86_400)));
    let rig = Rig::with(Backend::Sqlite, |settings| settings.rules.plans = Plans::new([pass]).unwrap()).await;
    let story = tillhook_drill::sample::Story::fresh();
    let order = purchase(&story, "order-1").with("customer", serde_json::Value::Null);
    rig.deliver(&order.with("metadata.userId", "42").with("metadata.plan", "pass")).await;
    rig.database.execute("DELETE FROM search_terms").await;
    let desk = Desk::new(&rig).await;
    assert_says(&desk.html("user?id=42").await, &format!("Order{}1 × pass", story.payment_intent));
    desk.verdicts("42").await[0].assert(&story.payment_intent, "good", "Delivered");
    rig.pass(seconds(31 * 86_400)).await;
    desk.verdicts("42").await[0].assert(&story.payment_intent, "idle", "No access: the pass ran out");
}

#[tokio::test]
async fn a_grant_says_if_it_cut_one_short_or_gave_only_credits() {
    let plans =
        Plans::new([Plan::new("pro").prices(["a"]).features(["export"]), Plan::new("pack").prices(["b"]).credits(5)]);
    let rig = Rig::with(Backend::Sqlite, |settings| settings.rules.plans = plans.unwrap()).await;
    let desk = Desk::new(&rig).await;
    let page = desk.html("user?id=42").await;
    for (form, words) in [
        ("plan=pack", "A pack gives no access."),
        ("plan=pro", "The user has the plan now."),
        ("plan=pro&days=7", "it now ends sooner"),
        ("plan=pro&days=8", "The user has the plan now."),
    ] {
        assert_says(&desk.submit(&page, "Grant", form).await, words);
    }
}

on_every_store! {
    async fn a_plan_is_granted_once_and_revoked(backend) {
        let rig = Rig::with(backend, |settings| settings.rules.plans = plans(["price_1"])).await;
        let desk = Desk::new(&rig).await;
        let access = async || rig.engine.access(&Scope::default(), "42").await.unwrap().unwrap();
        let page = desk.html("user?id=42").await;
        assert_says(&page, "42 has no access free");
        let form = "plan=pro&days=30&note=Sorry+for+the+wait";
        let granted = desk.submit(&page, "Grant", form).await;
        assert_says(&granted, "Sorry for the wait");
        assert_says(&granted, "1,000 creditspro");
        assert_says(&granted, "activea grant");
        let first = access().await;
        assert_eq!(first.ends_at.unwrap().as_second(), rig.clock.now().as_second() + 30 * 86_400);
        rig.clock.advance(seconds(2));
        assert_says(&desk.submit(&page, "Grant", form).await, "Granted already");
        assert_eq!(access().await, first);
        let allowances = rig.engine.allowances(&Scope::default(), &Default::default(), Default::default()).await;
        assert_says(&desk.search(&allowances.unwrap().data[0].id).await, "Allowance active1,000 credits");
        assert_says(&desk.press(&granted, "Revoke").await, "42 has no access free");
        assert_says(&desk.press(&granted, "Revoke").await, "Revoked already");
    }
}
