//! The recipes of `docs/facts.md`, run as the page has them, on the facts of lives that the model of billing plays.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use tillhook_drill::model::{
    DAY, FirstPeriod, Life, PauseBehavior, PaymentMethod, Price, Proration, Purchase, PurchaseFlow, Recurrence, Setup,
    Signup, SignupFlow, Step,
};

use crate::harness::{Backend, Rig, life::monthly};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/facts.md");
const BASE: &str = "Making the effect happen once";
const PURCHASES: &str = "Fulfilling a purchase";
const FEATURES: &str = "Turning features on and off";
const CREDITS: &str = "Adding credits";
const MONEY_BACK: &str = "Taking back what was refunded";
const MAILS: &str = "Writing to subscribers";
const DISPUTES: &str = "Answering a dispute in time";

/// Hands the facts on standard input to the page's `handle`, and prints the expression in the first argument.
const DRIVER: &str = "
import json, sys
for fact in json.load(sys.stdin):
    handle(fact)
rows = lambda sql: sorted(db.execute(sql))
print(json.dumps(eval(sys.argv[1])))
";

/// Each block of Python, with the heading that it stands under.
fn recipes() -> Vec<(String, String)> {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let blocks = page.split("\n## ").flat_map(|section| {
        let heading = section.lines().next().unwrap();
        let blocks = section.split("```python\n").skip(1);
        blocks.map(|rest| (heading.to_owned(), rest.split_once("```").unwrap().0.to_owned()))
    });
    blocks.collect()
}

fn run(program: &str, facts: &[&Value], expression: &str) -> Value {
    let python = std::env::var("TILLHOOK_TEST_PYTHON").expect("run the tests with scripts/test");
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(python);
    command.args(["-c", program, expression]).current_dir(&folder);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A program that fails early says why on standard error.
    _ = child.stdin.take().unwrap().write_all(json!(facts).to_string().as_bytes());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// A customer, tillhook, and an app that is made of some of the recipes.
struct Shop {
    life: Life,
    rig: Rig,
    program: String,
}

impl Shop {
    async fn new(headings: &[&str]) -> Self {
        let mut setup = Setup::new(1);
        // 2027-04-01, so that the first month has thirty days.
        setup.start = 1_806_537_600;
        let life = Life::new(setup);
        let rig = Rig::for_life(Backend::Sqlite, &life, |_| {}).await;
        rig.play(life.events()).await;
        let chosen = recipes().into_iter().filter(|(heading, _)| heading == BASE || headings.contains(&&**heading));
        Self { life, rig, program: chosen.map(|(_, code)| code).chain([DRIVER.to_owned()]).collect() }
    }

    async fn live(&mut self, steps: impl IntoIterator<Item = Step>) {
        for step in steps {
            self.rig.play(self.life.take(step).unwrap()).await;
        }
        // Long enough for every fact that waits.
        self.rig.play(self.life.take(Step::Wait(600)).unwrap()).await;
        self.rig.pass_until(self.life.now()).await;
    }

    /// What `expression` gives after the facts so far, which must be the same if they come backwards and twice.
    #[track_caller]
    fn ask(&self, expression: &str) -> Value {
        let calls = self.rig.shop.accepted();
        let facts: Vec<_> = calls.iter().map(|call| &call.json).collect();
        let answer = run(&self.program, &facts, expression);
        let jumbled: Vec<_> = facts.iter().rev().chain(facts.iter().rev()).copied().collect();
        assert_eq!(run(&self.program, &jumbled, expression), answer, "{expression}");
        answer
    }

    #[track_caller]
    fn rows(&self, sql: &str) -> Value {
        self.ask(&format!("rows({sql:?})"))
    }
}

fn lite() -> Price {
    monthly("lite", 1000)
}

fn pro() -> Price {
    monthly("pro", 2000)
}

fn sign_up(price: Price, user: &str) -> Step {
    Step::SignUp(Signup::new(price, user))
}

fn book() -> Price {
    Price::new("book", 2500, Recurrence::Once)
}

fn buy(number: &str, flow: PurchaseFlow) -> Step {
    let mut purchase = Purchase::new(book(), number);
    purchase.flow = flow;
    Step::Buy(purchase)
}

fn refund(amount: i64) -> Step {
    Step::Refund { payment: None, amount: Some(amount) }
}

#[test]
fn every_recipe_has_a_test() {
    let headings: Vec<_> = recipes().into_iter().map(|(heading, _)| heading).collect();
    assert_eq!(headings, [BASE, PURCHASES, FEATURES, CREDITS, MONEY_BACK, MAILS, DISPUTES]);
}

#[tokio::test]
async fn what_was_paid_for_ships_once() {
    let mut shop = Shop::new(&[PURCHASES]).await;
    let shipped = "SELECT order_number FROM shipments";
    shop.live([
        buy("checkout", PurchaseFlow::Checkout),
        buy("invoiced", PurchaseFlow::CheckoutWithInvoice),
        buy("intent", PurchaseFlow::PaymentIntent),
        buy("held", PurchaseFlow::CheckoutWithManualCapture),
        sign_up(pro(), "42"),
        Step::SendInvoice { price: book(), reference: Some("sent".into()) },
    ])
    .await;
    assert_eq!(shop.rows(shipped), json!([["checkout"], ["intent"], ["invoiced"]]));

    shop.live([
        Step::Capture(None),
        Step::PayInvoice,
        Step::UsePaymentMethod(PaymentMethod::FailingDebit),
        buy("bounced", PurchaseFlow::Checkout),
        Step::Wait(5 * DAY),
    ])
    .await;
    assert_eq!(shop.rows(shipped), json!([["checkout"], ["held"], ["intent"], ["invoiced"], ["sent"]]));
}

#[tokio::test]
async fn features_and_seats_follow_each_user() {
    let mut shop = Shop::new(&[FEATURES]).await;
    let users = "SELECT id, pro, seats FROM users";
    shop.live([sign_up(lite(), "42")]).await;
    assert_eq!(shop.rows(users), json!([["42", 0, 1]]));
    shop.live([Step::Change(pro(), Proration::AtOnce), Step::Wait(60), Step::Seats(40, Proration::AtOnce)]).await;
    assert_eq!(shop.rows(users), json!([["42", 1, 40]]));

    // The same customer pays for a second user, and the first cancels.
    shop.live([sign_up(pro(), "43"), Step::Select(0), Step::End]).await;
    assert_eq!(shop.rows(users), json!([["42", 0, 0], ["43", 1, 1]]));
    // The first comes back as a new customer, and the second pauses.
    shop.live([Step::NewCustomer(None), sign_up(pro(), "42"), Step::Select(1), Step::Pause(PauseBehavior::Void)]).await;
    assert_eq!(shop.rows(users), json!([["42", 1, 1], ["43", 1, 1]]));
    shop.live([Step::Renew]).await;
    assert_eq!(shop.rows(users), json!([["42", 1, 1], ["43", 0, 0]]));
}

#[tokio::test]
async fn an_upgrade_adds_its_share_of_credits_however_it_is_billed() {
    for (proration, meanwhile) in [(Proration::AtOnce, 550), (Proration::NextInvoice, 100)] {
        let mut shop = Shop::new(&[CREDITS]).await;
        let credits = "SELECT user_id, sum(credits) FROM grants GROUP BY 1";
        shop.live([sign_up(lite(), "42"), Step::Wait(15 * DAY), Step::Change(pro(), proration)]).await;
        assert_eq!(shop.rows(credits), json!([["42", meanwhile]]));
        shop.live([Step::Fail]).await;
        assert_eq!(shop.rows(credits), json!([["42", meanwhile]]));
        shop.live([Step::Recover]).await;
        assert_eq!(shop.rows(credits), json!([["42", 1550]]));
    }
}

#[tokio::test]
async fn credits_find_their_user_when_the_session_is_late() {
    let mut shop = Shop::new(&[FEATURES, CREDITS, MONEY_BACK]).await;
    let events = shop.life.take(sign_up(pro(), "42")).unwrap().iter().cloned();
    let (late, rest): (Vec<_>, Vec<_>) = events.partition(|event| event.event_type().starts_with("checkout."));
    shop.rig.play(&rest).await;
    shop.live([]).await;
    assert_eq!(shop.rows("SELECT user_id, credits FROM grants"), json!([[null, 1000]]));
    shop.rig.play(&late).await;
    assert_eq!(shop.ask("credits_of('42')"), 1000);
    assert_eq!(shop.rows("SELECT id, pro FROM users"), json!([["42", 1]]));
}

#[tokio::test]
async fn credits_go_back_with_the_money_and_return_with_it() {
    let mut shop = Shop::new(&[CREDITS, MONEY_BACK]).await;
    shop.live([sign_up(pro(), "42"), Step::Renew]).await;
    for (steps, credits) in [
        (vec![refund(500)], 1750),
        (vec![Step::FailRefund], 2000),
        (vec![Step::Dispute(None), Step::Wait(DAY)], 2000),
        (vec![Step::LoseDispute], 1000),
        (vec![Step::WinDispute], 2000),
        (vec![buy("7", PurchaseFlow::Checkout), Step::Wait(60), refund(2500)], 2000),
    ] {
        shop.live(steps.clone()).await;
        assert_eq!(shop.ask("credits_of('42')"), credits, "after {steps:?}");
    }
    assert_eq!(shop.rows("SELECT amount FROM money_back WHERE order_id IS NOT NULL"), json!([[2500]]));
}

#[tokio::test]
async fn subscribers_get_the_mails_that_are_due_and_no_others() {
    let mut shop = Shop::new(&[MAILS]).await;
    let mut trial = Signup::new(lite(), "42");
    trial.first_period = FirstPeriod::Trial(14);
    let mut declined = Signup::new(pro(), "43");
    declined.flow = SignupFlow::Api;
    shop.live([
        Step::SignUp(trial),
        Step::Renew,
        Step::Fail,
        Step::Wait(60),
        Step::Recover,
        // Two declines that the buyer sees on the page.
        Step::UsePaymentMethod(PaymentMethod::DecliningCard),
        Step::Change(pro(), Proration::PendingUntilPaid),
        Step::SignUp(declined),
        Step::Wait(2 * DAY),
        Step::Select(0),
        Step::UsePaymentMethod(PaymentMethod::AuthenticatingCard),
        Step::Renew,
    ])
    .await;

    let page_of = |kind: &str| {
        let event = shop.life.events().iter().find(|event| event.event_type() == kind).unwrap();
        event.object()["hosted_invoice_url"].as_str().unwrap()
    };
    let expected = [
        format!("Your bank wants you to confirm a payment at {}", page_of("invoice.payment_action_required")),
        format!("Your payment failed. You can pay at {}", page_of("invoice.payment_failed")),
        "Your plan renews on 2027-04-15".to_owned(),
        "Your plan renews on 2027-05-15".to_owned(),
        "Your plan renews on 2027-06-15".to_owned(),
        "Your trial ends on 2027-04-15".to_owned(),
    ];
    assert_eq!(shop.rows("SELECT user_id, message FROM outbox"), json!(expected.map(|message| ("42", message))));
}

#[tokio::test]
async fn a_dispute_is_raised_when_it_opens_and_before_its_deadline() {
    let mut shop = Shop::new(&[DISPUTES]).await;
    shop.live([buy("7", PurchaseFlow::Checkout), Step::Wait(DAY), Step::Dispute(None)]).await;
    let created = shop.life.events().iter().find(|event| event.event_type() == "charge.dispute.created");
    let dispute = created.unwrap().object().clone();
    let due_by = dispute["evidence_details"]["due_by"].as_i64().unwrap();
    let [id, reason, charge] = ["id", "reason", "charge"].map(|field| dispute[field].as_str().unwrap());
    let task = format!("Dispute {id} ({reason}): evidence is due {}", jiff::Timestamp::from_second(due_by).unwrap());
    assert_eq!(shop.rows("SELECT * FROM tasks"), json!([["7", task]]));

    let warning = tillhook_drill::sample::Story::fresh().sample("radar.early_fraud_warning.created").unwrap();
    let warning = warning.with("charge", charge).with("payment_intent", dispute["payment_intent"].clone());
    shop.rig.play(&[warning.at(shop.life.now())]).await;
    shop.live([Step::Wait(due_by - 2 * DAY - shop.life.now())]).await;
    let expected = json!([["7", format!("Consider refunding {charge}")], ["7", task], ["7", task]]);
    assert_eq!(shop.rows("SELECT * FROM tasks"), expected);
}

#[tokio::test]
async fn credits_that_were_spent_and_then_given_back_are_a_debt() {
    let mut shop = Shop::new(&[]).await;
    let page = std::fs::read_to_string(PAGE.replace("facts.md", "credits.md")).unwrap();
    let recipe = page.split_once("```python\n").unwrap().1.split_once("```").unwrap().0;
    shop.program = shop.program.replace(DRIVER, &format!("{recipe}{DRIVER}"));
    let plan = |name: &str, credits| tillhook::Plan::new(name).products([format!("prod_{name}")]).credits(credits);
    let plans = tillhook::Plans::new([plan("lite", 100), plan("pro", 1000)]).unwrap();
    shop.rig.reconfigure(|settings| settings.rules.plans = plans).await;

    shop.live([sign_up(pro(), "42")]).await;
    assert_eq!(shop.ask("[spend('42', 900), spend('42', 101), balance('42')]"), json!([true, false, 100]));
    let halfway = 15 * DAY - (shop.life.now() - shop.life.setup().start);
    shop.live([Step::Wait(halfway), Step::Change(lite(), Proration::AtOnce), Step::Renew]).await;
    let spend_first = "db.execute('UPDATE allowances SET spent = 600 WHERE NOT active') and db.commit()";
    let steps = format!(
        "[{spend_first}, balance('42'), spend('42', 51), spend('42', 20), rows('SELECT credits, spent FROM allowances')]"
    );
    assert_eq!(shop.ask(&steps), json!([null, 50, false, true, [[100, 70], [550, 550]]]));

    // A debt of 250 is paid off by months of 100, in which nothing can be spent.
    let overspend = "db.execute('UPDATE allowances SET spent = CASE WHEN active THEN 100 ELSE 800 END')";
    let end_month = "db.execute('UPDATE allowances SET active = 0')";
    let allowance = "dict(id=n, reference='42', credits=100, active=1, period_end=None, revision=1)";
    let begin_month = format!("handlers['allowance.changed'][0]({allowance})");
    let months = format!("{overspend} and [({end_month}, {begin_month}, balance('42'))[2] for n in 'abc']");
    assert_eq!(shop.ask(&months), json!([-150, -50, 50]));
}
