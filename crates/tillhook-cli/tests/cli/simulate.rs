//! `tillhook simulate`

use serde_json::{Value, json};

use crate::drill::reserve_port;
use crate::harness::{App, Finished, Folder, SECRET, Server, Setup, finish};

const PLANS: &str = "
    [access]
    past_due = 'suspend'
    reference_keys = ['org']
    [plans.free]
    default = true
    [plans.lite]
    prices = ['lite_monthly', 'lite_yearly']
    [plans.pro]
    prices = ['price_1Pro']
    [plans.lifetime]
    products = ['prod_1Life']
    lasts = 'forever'";

/// Runs it as on the server's machine, where the config has the addresses.
async fn simulate(setup: &Setup, server: &Server, args: &str) -> Finished {
    let mut command = setup.folder.command(["simulate"].into_iter().chain(args.split_whitespace()));
    finish(command.env("TILLHOOK_LISTEN", server.address()).env("TILLHOOK_ADMIN_URL", &server.admin_url), b"").await
}

async fn with_plans() -> (Setup, Server) {
    let mut setup = Setup::sqlite().await;
    setup.tables = PLANS.to_owned();
    let server = setup.serve().await;
    (setup, server)
}

fn steps(finished: &Finished) -> Vec<Value> {
    finished.ok();
    finished.json()["steps"].as_array().unwrap().clone()
}

/// A step's name, its one-time facts, and then the plan and status that the user has.
fn outline(step: &Value) -> String {
    let facts = step["facts"].as_array().unwrap().iter().map(|fact| fact["type"].as_str().unwrap());
    let facts: Vec<_> = facts.filter(|name| !name.ends_with(".changed")).collect();
    format!("{} [{}] {} {}", step["step"], facts.join(" "), step["access"]["plan"], step["access"]["status"])
        .replace('"', "")
}

fn events(app: &App) -> Vec<Value> {
    app.requests().iter().map(|request| serde_json::from_slice(&request.body).unwrap()).collect()
}

#[tokio::test]
async fn each_step_shows_its_facts_and_the_access_in_old_and_new_shapes() {
    let (setup, server) = with_plans().await;
    for version in ["2020-08-27", "acacia", "endive"] {
        let life = "trial renew change=pro fail recover refund cancel end buy=lifetime dispute";
        let args = format!("{life} --reference {version} --plan lite --api-version {version} --json");
        let outlines: Vec<_> = steps(&simulate(&setup, &server, &args).await).iter().map(outline).collect();
        let expected = [
            "trial [subscription.paid] lite trialing",
            "renew [subscription.trial_ending subscription.renewing subscription.paid] lite active",
            "change=pro [] pro active",
            "fail [subscription.renewing subscription.payment_failed] free past_due",
            "recover [subscription.paid] pro active",
            "refund [refund.succeeded] pro active",
            "cancel [] pro active",
            "end [] free inactive",
            "buy=lifetime [order.paid] lifetime active",
            "dispute [dispute.opened] free inactive",
        ];
        assert_eq!(outlines, expected, "{version}");
    }
    assert_eq!(server.get("/v1/events?flagged=true").await["data"], json!([]));
}

#[tokio::test]
async fn a_later_call_goes_on_with_the_same_customer() {
    let (setup, server) = with_plans().await;
    let first = simulate(&setup, &server, "signup --reference 42 --plan lite/year --json").await;
    let customer = first.json()["customer"].as_str().unwrap().to_owned();
    assert_eq!(steps(&first)[0]["access"]["items"][0]["lookup_key"], "lite_yearly");

    let later = simulate(&setup, &server, "seats=3 pause renew resume renew --reference 42").await;
    let access: Vec<_> = later.ok().lines().filter_map(|line| line.strip_prefix("  access  ")).collect();
    assert!(later.stdout.starts_with(&format!("User 42 goes on as {customer}")), "{}", later.stdout);
    assert_eq!(access[0], "yes, active, plan lite, 3 × price_lite_yearly_year");
    assert_eq!(access[2], "no, paused, plan free");
    assert_eq!(access[4], access[0]);

    simulate(&setup, &server, "renew --reference 42 --api-version acacia").await.assert_failed(2, &["--new"]);
    let anew = simulate(&setup, &server, "signup --reference 42 --new --json").await;
    assert_eq!(steps(&anew)[0]["access"]["customers"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_declined_payment_is_said() {
    let (setup, server) = with_plans().await;
    let life = "signup fail buy=lifetime cancel recover";
    let played = steps(&simulate(&setup, &server, &format!("{life} --reference 1 --json")).await);
    let declined: Vec<_> = played.iter().map(|step| step["declined"].as_bool().unwrap()).collect();
    assert_eq!(declined, [false, true, true, false, false]);
    let text = simulate(&setup, &server, &format!("{life} --reference 2")).await;
    assert_eq!(text.ok().matches("  card    declined").count(), 2, "{}", text.stdout);
}

#[tokio::test]
async fn a_life_that_begins_after_an_edit_of_the_credits_gets_the_new_number() {
    let mut setup = Setup::sqlite().await;
    for credits in [100, 250] {
        setup.tables = format!("[plans.pro]\nprices = ['price_1Pro']\ncredits = {credits}");
        let mut server = setup.serve().await;
        let signup = simulate(&setup, &server, &format!("signup --reference {credits} --json")).await;
        assert_eq!(steps(&signup)[0]["access"]["credits"], credits);
        server.stop().await;
    }
}

#[tokio::test]
async fn a_shuffled_life_ends_the_same_and_needs_no_plans() {
    let setup = Setup::sqlite().await;
    let server = setup.serve().await;
    let args = "signup renew change=price_1Big seats=4 --reference 7 --plan price_1Small --shuffle --seed 1 --json";
    let [step] = steps(&simulate(&setup, &server, args).await).try_into().unwrap();
    assert_eq!(step["access"]["prices"], json!(["price_1Big"]));
    assert_eq!(step["access"]["items"][0]["quantity"], 4);
    assert_ne!(step["events"][0]["type"], "customer.created");
    simulate(&setup, &server, &format!("{args} --new")).await.assert_failed(1, &["give another --seed"]);
}

#[tokio::test]
async fn printing_repeats_with_a_seed_and_remembers_nothing() {
    let folder = Folder::new();
    let ids = async |more: &str| {
        let events = folder.run(&format!("simulate signup renew --print --json {more}")).await.json();
        events.as_array().unwrap().iter().map(|event| event["id"].to_string()).collect::<Vec<_>>()
    };
    let mut first = ids("--reference 1 --seed 5").await;
    assert_eq!(first, ids("--reference 1 --seed 5").await);
    assert_ne!(first[0], ids("--reference 1 --seed 6").await[0]);
    assert_ne!(first[0], ids("--reference 2 --seed 5").await[0]);
    let mut shuffled = ids("--reference 1 --seed 5 --shuffle").await;
    assert_eq!(shuffled, ids("--reference 1 --seed 5 --shuffle").await);
    assert_ne!(shuffled, first);
    first.sort();
    shuffled.sort();
    assert_eq!(shuffled, first);
    assert!(!folder.path(".tillhook").exists());
}

#[tokio::test]
async fn any_handler_gets_its_own_ids_and_can_read_what_is_true_at_each_step() {
    let folder = Folder::new();
    let app = App::start().await;
    let (_reserved, port) = reserve_port();
    let target = format!("--reference 42 --url {} --secret {SECRET}", app.url);
    let signup = folder.run(&format!("simulate signup {target} --customer cus_mine --metadata orgId=7")).await;
    assert!(signup.ok().contains("is active, with 1 × price_pro_month"), "{}", signup.stdout);
    let sent = events(&app);
    let object = |name: &str| &sent.iter().find(|event| event["type"] == name).unwrap()["data"]["object"];
    let metadata = json!({"userId": "42", "orgId": "7"});
    assert_eq!(object("customer.created")["id"], "cus_mine");
    assert_eq!(object("checkout.session.completed")["client_reference_id"], "42");
    assert_eq!(object("invoice.paid")["customer"], "cus_mine");
    assert_eq!(object("invoice.paid")["parent"]["subscription_details"]["metadata"], metadata);

    app.hold();
    let args = format!("simulate fail recover {target} --stripe-api {port}");
    let subscription = object("customer.subscription.created")["id"].as_str().unwrap();
    let read = async {
        app.wait_for(sent.len() + 1).await;
        let request =
            crate::harness::client(&[]).get(format!("http://127.0.0.1:{port}/v1/subscriptions/{subscription}"));
        let read: Value = request.bearer_auth("sk_test_any").send().await.unwrap().json().await.unwrap();
        let write = crate::harness::client(&[]).post(format!("http://127.0.0.1:{port}/v1/refunds"));
        write.bearer_auth("sk_test_any").send().await.unwrap();
        app.answer(200);
        read
    };
    let (finished, read) = tokio::join!(folder.run(&args), read);
    finished.ok();
    assert!(finished.stderr.contains("the fake API can't answer POST /v1/refunds"), "{}", finished.stderr);
    assert_eq!(read["status"], "past_due");
    assert_eq!(read["metadata"], metadata);
}

#[tokio::test]
async fn a_refused_call_takes_no_step_and_an_interrupted_one_is_finished_by_the_next() {
    let folder = Folder::new();
    let app = App::start().await;
    let target = format!("--reference 42 --url {} --secret {SECRET}", app.url);
    let run = async |steps: &str| folder.run(&format!("simulate {steps} {target}")).await;
    app.answer(500);
    run("signup").await.assert_failed(1, &["500", "No step was taken"]);
    app.answer(200);
    run("renew").await.assert_failed(2, &["sign up first"]);
    run("signup").await.ok();

    let before = app.requests().len();
    app.hold();
    let args = format!("simulate renew {target}");
    let mut interrupted = Server::spawn(&mut folder.command(args.split(' ')));
    let held = app.wait_for(before + 1).await.pop().unwrap();
    interrupted.signal("KILL").await;
    interrupted.exit_code().await;
    app.answer(200);
    let [retry] = steps(&run("--json").await).try_into().unwrap();
    assert_eq!(retry["step"], "retry");
    assert_eq!(app.requests()[before + 1].body, held.body);
    run("").await.assert_failed(2, &["at least one step"]);
}

#[tokio::test]
async fn a_mistake_or_an_impossible_step_has_its_reason_and_sends_nothing() {
    let folder = Folder::new();
    let app = App::start().await;
    folder.write("tillhook.toml", PLANS);
    for (steps, words) in [
        ("signup renwe", "is no step"),
        ("signup seats=many", "needs a number"),
        ("signup change", "change=pro"),
        ("signup=gold", "one of free, lite, pro, lifetime"),
        ("signup=free", "no prices"),
        ("signup recover", "`recover`: no payment has failed (step 2;"),
        ("trial refund", "no such payment"),
        ("signup change=lite", "that price and quantity already"),
        ("signup cancel renew", "set to end"),
        ("signup end end", "ended already"),
        ("signup --customer 42", "begins with cus_"),
    ] {
        let args = format!("simulate {steps} --reference 42 --url {} --secret {SECRET}", app.url);
        folder.run(&args).await.assert_failed(2, &[words]);
    }
    assert!(app.requests().is_empty());
}

#[tokio::test]
async fn a_live_source_is_refused() {
    let mut setup = Setup::sqlite().await;
    setup.source = setup.source.replace("'test'", "'live'");
    let server = setup.serve().await;
    simulate(&setup, &server, "signup --reference 42").await.assert_failed(2, &["is live"]);
    assert_eq!(server.get("/v1/status").await["events"], 0);

    let args = format!("simulate signup --reference 42 --url {}/webhooks/stripe --secret {SECRET}", server.url);
    Folder::new().run(&args).await.assert_failed(1, &["is live", "No step was taken"]);
}

#[tokio::test]
async fn a_new_customer_has_what_only_asks_for() {
    for (only, pointer, expected) in [
        ("{ metadata = { app = 'shop' } }", "/metadata/app", "shop"),
        ("{ products = ['prod_shop'] }", "/items/data/0/price/product", "prod_shop"),
    ] {
        let folder = Folder::new();
        let source = format!("[sources.stripe]\nmode = 'test'\nsecrets = ['{SECRET}']\nonly = {only}");
        folder.write("tillhook.toml", format!("{source}\n[plans.pro]\nprices = ['price_pro']"));
        let events = folder.run("simulate signup --plan pro --reference 42 --print --json").await.json();
        let created = events.as_array().unwrap().iter().find(|it| it["type"] == "customer.subscription.created");
        assert_eq!(created.unwrap()["data"]["object"].pointer(pointer), Some(&json!(expected)));
    }
}
