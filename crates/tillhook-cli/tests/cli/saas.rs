//! The example SaaS and its guide, with a real server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::extract::{Form, Query};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tillhook_drill::model::{FirstPeriod, Interval, Life, Price, Proration, Purchase, Recurrence, Signup, Step};
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;

use crate::drill::reserve_port;
use crate::harness::{FACTS_SECRET, Folder, SECRET, Server, TOKEN, eventually, finish, now, tool};
use crate::manual::{ROOT, blocks, read, transcript};

const GUIDE: &str = "docs/saas.md";
const EXAMPLE: &str = "examples/saas-python";
const READ_TOKEN: &str = "the-read-token-of-the-tests";

type Fields = HashMap<String, String>;

/// The example and a tillhook with the example's config, beside the two routes of Stripe's that a checkout calls.
struct Saas {
    folder: Folder,
    server: Server,
    app_url: String,
    /// What the app last made a Checkout Session with.
    session: Arc<Mutex<Fields>>,
    _app: Server,
    _stripe: AbortOnDropHandle<std::io::Result<()>>,
}

fn fake_checkout(session: Arc<Mutex<Fields>>) -> Router {
    let prices = async |Query(query): Query<Fields>| {
        let key = &query["lookup_keys[0]"];
        let recurring = key.starts_with("pro_").then(|| json!({"interval": "month"}));
        Json(
            json!({"object": "list", "data": [{"object": "price", "id": format!("price_{key}"), "recurring": recurring}]}),
        )
    };
    let sessions = async move |Form(fields): Form<Fields>| {
        *session.lock().unwrap() = fields;
        Json(json!({"object": "checkout.session", "id": "cs_1", "url": "https://checkout.example/cs_1"}))
    };
    Router::new().route("/v1/prices", get(prices)).route("/v1/checkout/sessions", post(sessions))
}

impl Saas {
    async fn start() -> Self {
        let session = Arc::default();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stripe_url = format!("http://{}", listener.local_addr().unwrap());
        let serving = axum::serve(listener, fake_checkout(Arc::clone(&session)));
        let _stripe = AbortOnDropHandle::new(tokio::spawn(serving.into_future()));

        let folder = Folder::new();
        let (_reserved, admin_port) = reserve_port();
        let variables = [
            ("TILLHOOK_FACTS_SECRET", FACTS_SECRET),
            ("TILLHOOK_READ_TOKEN", READ_TOKEN),
            ("TILLHOOK_ADMIN_URL", &format!("http://127.0.0.1:{admin_port}")),
        ];
        let mut app = Command::new(tool("TILLHOOK_TEST_PYTHON"));
        app.args(["-B", &format!("{ROOT}/{EXAMPLE}/server.py")]).current_dir(folder.path("")).envs(variables);
        app.envs([
            ("PORT", "0"),
            ("no_proxy", "*"),
            ("STRIPE_SECRET_KEY", "sk_test_fake"),
            ("STRIPE_API_BASE", &stripe_url),
        ]);
        let _app = Server::spawn(&mut app);
        let app_url = _app.wait_for_line("Listening on ").await.replace("Listening on ", "");

        folder.write(
            "tillhook.toml",
            read(format!("{EXAMPLE}/tillhook.toml")).replace("http://127.0.0.1:3000", &app_url),
        );
        let mut serve = folder.command(["serve", "--log-format=json", "--listen=0", "--admin-listen", &admin_port]);
        serve.envs(variables).envs([("STRIPE_WEBHOOK_SECRET", SECRET), ("TILLHOOK_ADMIN_TOKEN", TOKEN)]);
        let server = Server::start(&mut serve).await;
        Self { folder, server, app_url, session, _app, _stripe }
    }

    async fn call(&self, route: &str) -> (u16, Value) {
        let (method, path) = route.split_once(' ').unwrap();
        let request = self.server.client.request(method.parse().unwrap(), format!("{}{path}", self.app_url));
        let response = request.query(&[("user", "42")]).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    /// Has the app make a session, and gives its metadata.
    async fn check_out(&self, offer: &str, mode: &str) -> Value {
        assert_eq!(self.call(&format!("POST /buy?offer={offer}")).await, (200, json!("https://checkout.example/cs_1")));
        let session = self.session.lock().unwrap();
        assert_eq!((&*session["mode"], &session["line_items[0][price]"]), (mode, &format!("price_{offer}")));
        json!({"userId": session["metadata[userId]"], "plan": session["metadata[plan]"]})
    }

    /// Sends a step's events, newest first. A session says whose it is only by the app's `metadata`.
    async fn play(&self, life: &mut Life, step: Step, metadata: &Value) {
        for mut event in life.take(step).unwrap().iter().rev().cloned() {
            if event.event_type().starts_with("checkout.session.") {
                event = event.with("client_reference_id", Value::Null).with("metadata", metadata.clone());
            }
            assert_eq!(self.server.post(&event.body()).await.0, 200);
        }
    }

    /// Runs a command, which may have quotes, as the guide has it.
    async fn run(&self, line: &str) -> String {
        let line = line.replace("localhost:3000", &self.app_url).replace("tillhook ", "\"$0\" ");
        let mut shell = Command::new("sh");
        shell.args(["-ec", &line, env!("CARGO_BIN_EXE_tillhook")]).current_dir(self.folder.path(""));
        shell.envs([("TILLHOOK_ADMIN_URL", &*self.server.admin_url), ("TILLHOOK_LISTEN", self.server.address())]);
        shell.envs([("TILLHOOK_ADMIN_TOKEN", TOKEN), ("STRIPE_WEBHOOK_SECRET", SECRET), ("no_proxy", "*")]);
        shell.env("TILLHOOK_READ_TOKEN", READ_TOKEN);
        finish(&mut shell, b"").await.ok().to_owned()
    }

    async fn settle(&self) {
        eventually("all the work", async || {
            let is_applied = self.server.get("/v1/events?unapplied=true").await["data"] == json!([]);
            is_applied && self.server.get("/v1/status").await["deliveries"]["waiting"] == 0
        })
        .await;
    }

    async fn me(&self) -> Value {
        self.settle().await;
        let (_, me) = self.call("GET /me").await;
        json!([me["plan"], me["limits"]["projects"], me["credits"]])
    }

    /// How many renders succeed, of so many at once.
    async fn render(&self, count: usize) -> usize {
        let replies = futures_util::future::join_all((0..count).map(|_| self.call("POST /render"))).await;
        replies.iter().filter(|(code, _)| *code == 200).count()
    }
}

fn price(lookup_key: &str, amount: i64, recurrence: Recurrence) -> Price {
    let mut price = Price::new(lookup_key, amount, recurrence);
    price.lookup_key = lookup_key.to_owned();
    price
}

#[tokio::test]
async fn the_example_follows_a_subscriber_through_their_whole_life() {
    let saas = Saas::start().await;
    let mut setup = tillhook_drill::model::Setup::new(1);
    setup.start = now();
    let life = &mut Life::new(setup);
    let none = &Value::Null;
    assert_eq!(saas.me().await, json!(["free", 1, 0]));
    assert_eq!((saas.call("POST /export").await.0, saas.render(1).await), (402, 0));

    let mut signup = Signup::new(price("pro_monthly", 2000, Recurrence::Licensed(Interval::Month)), "");
    signup.first_period = FirstPeriod::Trial(14);
    saas.play(life, Step::SignUp(signup), &saas.check_out("pro_monthly", "subscription").await).await;
    assert_eq!(saas.me().await, json!(["pro", 20, 50]));
    assert_eq!((saas.call("POST /export").await.0, saas.render(8).await), (200, 5));
    assert_eq!(saas.call("POST /buy?offer=pro_yearly").await.0, 409, "a subscriber would pay twice");

    for _month in 0..2 {
        saas.play(life, Step::Renew, none).await;
        assert_eq!(saas.me().await, json!(["pro", 20, 1000]));
        assert_eq!(saas.render(3).await, 3);
    }
    saas.play(life, Step::Fail, none).await;
    assert_eq!(saas.me().await, json!(["pro", 20, 970]), "an unpaid month brings no credits");
    saas.play(life, Step::Recover, none).await;
    assert_eq!(saas.me().await, json!(["pro", 20, 1000]));

    let yearly = price("pro_yearly", 20_000, Recurrence::Licensed(Interval::Year));
    saas.play(life, Step::Change(yearly, Proration::AtOnce), none).await;
    saas.play(life, Step::Renew, none).await;
    assert_eq!(saas.me().await, json!(["pro", 20, 1000]), "a year's credits come a month at a time");

    let buy = |offer, amount| Step::Buy(Purchase::new(price(offer, amount, Recurrence::Once), ""));
    saas.play(life, buy("pack", 5000), &saas.check_out("pack", "payment").await).await;
    assert_eq!(saas.me().await, json!(["pro", 20, 6000]));
    assert_eq!(saas.render(1).await, 1);
    saas.play(life, Step::End, none).await;
    assert_eq!(saas.me().await, json!(["free", 1, 5000]), "what would expire is spent first");

    saas.play(life, buy("lifetime", 50_000), &saas.check_out("lifetime", "payment").await).await;
    assert_eq!(saas.me().await, json!(["lifetime", 100, 5000]));
    saas.play(life, Step::Refund { payment: None, amount: None }, none).await;
    assert_eq!(saas.me().await, json!(["free", 1, 5000]));
    assert_eq!(saas.server.get("/v1/status").await["alerts"], json!([]));
}

#[tokio::test]
async fn credits_that_were_spent_and_refunded_come_off_the_next_month() {
    let saas = Saas::start().await;
    saas.run("tillhook simulate signup=pro --reference 42").await;
    saas.settle().await;
    assert_eq!(saas.render(3).await, 3);
    for (steps, credits) in [("refund", 0), ("renew", 970), ("renew", 1000)] {
        saas.run(&format!("tillhook simulate {steps} --reference 42")).await;
        assert_eq!(saas.me().await, json!(["pro", 20, credits]), "{steps}");
    }
}

#[test]
fn the_guide_has_the_examples_code() {
    assert_eq!(blocks(GUIDE, "toml")[0], read(format!("{EXAMPLE}/tillhook.toml")));
    let files = ["billing.py", "checkout.py", "server.py"];
    assert_eq!(blocks(GUIDE, "python"), files.map(|file| read(format!("{EXAMPLE}/{file}"))));
}

#[tokio::test]
async fn the_guides_commands_print_what_it_shows() {
    let saas = Saas::start().await;
    let steps = transcript(GUIDE);
    assert!(steps.len() > 8, "{steps:?}");
    for (command, shown) in steps {
        let printed = saas.run(&command).await;
        assert!(shown.is_empty() || printed == shown, "{command} printed {printed}");
        saas.settle().await;
    }
}

#[tokio::test]
async fn grants_are_given_listed_and_revoked_by_command() {
    let saas = Saas::start().await;
    let given: Value =
        serde_json::from_str(&saas.run("tillhook grant 42 pro --for 30d --note 'a friend' --json").await).unwrap();
    assert_eq!((&given["active"], &given["note"]), (&json!(true), &json!("a friend")));
    assert_eq!(saas.me().await, json!(["pro", 20, 1000]));
    assert_eq!(saas.run("tillhook grants --json").await.parse::<Value>().unwrap(), json!([given]));
    assert!(saas.run("tillhook revoke 42 pro").await.starts_with("42 was given pro until "));
    assert_eq!(saas.me().await, json!(["free", 1, 0]));
    assert_eq!(saas.run("tillhook grants").await, "No grants match.");
    assert!(saas.run("tillhook grants 42 --all").await.ends_with("(a friend)."));
    let refusal = saas.run("tillhook grant 42 gold 2>&1 || echo $?").await;
    assert!(refusal.ends_with("choose from pro, lifetime, pack\n2"), "{refusal}");
}
