//! Audits of the ledger, of Stripe and of exports.

use std::io::Cursor;

use serde_json::json;
use tillhook::{
    Engine, Only, Settings,
    audit::{self, Audit, AuditColumns, AuditError, AuditRequest, Basis},
    internal::Internals,
};
use tillhook_core::ledger::{Lasts, Plan, Plans};
use tillhook_drill::{
    fake::Script,
    model::{Coupon, Life, Price, Purchase, Recurrence, Setup, Signup, Step},
};

use super::{DAY, Keyed, OWN};
use crate::{
    harness::{Backend, Rig, life::monthly},
    tables_in_postgres::signup,
};

const USERS: &str = "id,active\nann,yes\nbob,no\ncat,yes\ndan,yes\neve,yes\nzoë,yes\nnobody,no\n";
const OF_USERS: [&str; 5] = [
    "paying_without_access bob 10.00 USD",
    "access_without_paying cat 20.00 USD",
    "access_without_paying zoë",
    "subscribed_twice dan 20.00 USD",
    "refunded_but_active eve 20.00 USD",
];

/// Ann and Bob pay, Cat has left, Dan pays twice, Eve was refunded, and Fay has bought a plan for good.
fn lives() -> Vec<Life> {
    let pro = |user| Step::SignUp(Signup::new(monthly("pro", 2000), user));
    let for_good = Purchase::new(Price::new("life", 9900, Recurrence::Once), "fay");
    live([
        vec![pro("ann")],
        vec![Step::SignUp(Signup::new(monthly("lite", 1000), "bob"))],
        vec![pro("cat"), Step::End],
        vec![pro("dan"), Step::NewCustomer(None), pro("dan")],
        vec![pro("eve"), Step::Refund { payment: None, amount: None }],
        vec![Step::Buy(for_good)],
    ])
}

fn live(stories: impl IntoIterator<Item = Vec<Step>>) -> Vec<Life> {
    let live = |(steps, seed): (Vec<Step>, u64)| {
        let mut setup = Setup::new(seed);
        setup.start = jiff::Timestamp::now().as_second() - DAY;
        let mut life = Life::new(setup);
        steps.into_iter().for_each(|step| _ = life.take(step).unwrap());
        life
    };
    stories.into_iter().zip(1..).map(live).collect()
}

async fn ledger(backend: Backend) -> Rig {
    let rig = Rig::new(backend).await;
    for life in lives() {
        rig.play(life.events()).await;
    }
    rig
}

async fn account() -> Keyed {
    let keyed = Keyed::unstarted(Backend::Sqlite, |_| {}).await;
    lives().iter().for_each(|life| life.fill(&keyed.stripe));
    keyed
}

fn export(bytes: impl AsRef<[u8]>) -> AuditRequest {
    AuditRequest::default().export(Cursor::new(bytes.as_ref().to_vec()))
}

fn lines(audit: Result<Audit, AuditError>) -> Vec<String> {
    let line = |it: &audit::AuditFinding| {
        let monthly = it.monthly.as_ref().map(|money| format!(" {money}")).unwrap_or_default();
        format!("{} {}{monthly}", it.kind, it.reference.as_deref().unwrap_or("?"))
    };
    audit.unwrap().findings.iter().map(line).collect()
}

/// [`USERS`] in another form.
fn table(header: &str, row: impl Fn(&str, &str) -> String) -> String {
    let rows = USERS.lines().skip(1).filter_map(|line| line.split_once(','));
    rows.fold(header.to_owned(), |text, (id, has)| text + &row(id, has) + "\n")
}

fn with_plans(settings: &mut Settings) {
    let paid = |name: &str| Plan::new(name).products([format!("prod_{name}")]);
    let plans = [Plan::new("hobby").for_everyone(), paid("lite"), paid("pro"), paid("life").lasts(Lasts::Forever)];
    settings.rules.plans = Plans::new(plans).unwrap();
    settings.rules.client_reference = tillhook_core::ledger::ClientReference::User;
}

on_every_store! {
    async fn the_ledger_is_compared_with_itself_and_the_export_and_nothing_changes(backend) {
        let rig = ledger(backend).await;
        let before = rig.database.dump().await;
        assert_eq!(lines(rig.engine.audit(OWN, export(USERS)).await), OF_USERS);
        let alone = rig.engine.audit(OWN, AuditRequest::default()).await.unwrap();
        assert_eq!(json!(alone.totals[0]), json!({"kind": "subscribed_twice", "count": 1, "monthly": [{"amount": 2000, "currency": "usd"}]}));
        assert_eq!((alone.basis, alone.subscriptions, alone.findings.len()), (Basis::Ledger, 6, 2));
        assert_eq!(rig.database.dump().await, before);

        rig.pass(super::span(32 * DAY).unwrap()).await;
        let late = lines(rig.engine.audit(OWN, AuditRequest::default()).await);
        assert_eq!(late.iter().filter(|line| line.starts_with("renewal_missing")).count(), 5, "{late:#?}");
    }
}

#[tokio::test]
async fn stripe_alone_gives_what_the_ledger_does() {
    let keyed = account().await;
    let mut settings = Settings::clone(&keyed.engine.settings());
    keyed.stripe.script(Script::on("/v1/subscriptions").error(429));
    assert_eq!(lines(audit::from_stripe(&settings, OWN, export(USERS)).await), OF_USERS);

    with_plans(&mut settings);
    let by_plan = "user_id,plan\nann,Lite\nbob,lite\ncat,hobby\ndan,pro\neve,pro\nfay,life\n";
    let found = lines(audit::from_stripe(&settings, OWN, export(by_plan)).await);
    assert_eq!(found, ["wrong_plan ann 20.00 USD", OF_USERS[3], OF_USERS[4]]);

    settings.rules.plans = Plans::new([Plan::new("lite").products(["prod_lite"])]).unwrap();
    settings.sources[0].only = Some(Only::default().product("prod_lite"));
    let found = lines(audit::from_stripe(&settings, OWN, export("id,plan\nann,lite\nbob,lite")).await);
    assert_eq!(found, ["access_without_paying ann"]);

    keyed.stripe.script(Script::on("/v1/subscriptions").error(403));
    let audit = audit::from_stripe(&keyed.engine.settings(), OWN, export(USERS)).await;
    assert!(audit.as_ref().unwrap().notes[0].starts_with("Coupons, tax and tiered prices are left out"));
    assert_eq!(lines(audit), OF_USERS);

    keyed.stripe.script(Script::on("/v1/refunds").error(403));
    let audit = audit::from_stripe(&keyed.engine.settings(), OWN, AuditRequest::default()).await.unwrap();
    assert!(audit.notes[0].starts_with("Refunds and disputes are left out") && audit.findings.len() == 1, "{audit:#?}");
}

#[tokio::test]
async fn with_a_key_the_ledger_is_checked_against_stripe() {
    let keyed = account().await;
    keyed.settle().await;
    assert_eq!(lines(keyed.engine.audit(OWN, AuditRequest::default()).await), OF_USERS[3..]);

    let mut ann = lives().remove(0);
    ann.take(Step::End).unwrap();
    ann.fill(&keyed.stripe);
    keyed.stripe.add_subscribers(1);
    let audit = keyed.engine.audit(OWN, AuditRequest::default()).await.unwrap();
    let word = |text: &str| text.split([',', ' ']).next().unwrap().to_owned();
    let sides =
        audit.findings[2..].iter().map(|it| format!("{} {}", word(&it.billing), word(it.stripe.as_ref().unwrap())));
    let mut sides: Vec<_> = sides.collect();
    sides.sort();
    assert_eq!(sides, ["active canceled", "no active"]);

    // The app is right about both, and the ledger is behind.
    let users = USERS.replace("ann,yes", "ann,no\nuser_0000000000,yes");
    let found = lines(keyed.engine.audit(OWN, export(users)).await);
    assert_eq!(found[..5], OF_USERS);
    assert!(found[5..].iter().all(|line| line.starts_with("differs_from_stripe")), "{found:#?}");
}

#[tokio::test]
async fn an_export_is_read_as_people_save_it() {
    let rig = ledger(Backend::Sqlite).await;
    let utf16 = format!("\u{feff}{}", USERS.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let bare_utf16 = USERS.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin: Vec<u8> = USERS.chars().map(|c| c as u8).collect();
    let late_latin = [b"id,active\n", "nobody,no\n".repeat(30_000).as_bytes(), &latin[10..]].concat();
    let psql = USERS.replace(',', " | ").replace("yes", "t").replace("| no", "| f").replacen('\n', "\n-----+----\n", 1);
    let texts = [
        format!("\u{feff}{}", USERS.replace('\n', "\r\n")),
        format!("Users on 4 January\n\n{}", USERS.replace(',', ";").replace('\n', "\n;\n")),
        format!(
            "Users,\n{}",
            USERS.replace("yes", " TRUE ").replace(",no", ",NULL").replace("id,active", "User ID,Is Pro")
        ),
        psql + "(7 rows)\n",
        USERS.replace("id,active\n", ""),
        USERS.replace("yes", "Past Due").replace(",no", ",canceled").replace("id,active", "who,how"),
        USERS.replace("yes", "1,1").replace(",no", ",1,0").replace("id,", "id,seats,").replace("ann", "ANN"),
        "reference\nann\ncat\ndan\neve\nzoë\nzoë\n".to_owned(),
        format!("{USERS}ann,no\n"),
        format!("|{}", USERS.replace(',', " | ").replace('\n', "|\n|").replacen('\n', "\n|:--|---|\n", 1)),
        USERS.replace(',', ";").replace("yes", "WAHR").replace(";no", ";FALSCH"),
        table("id | tags | active\n---+---+---\n", |id, has| format!("{id} | {{a,b,c}} | {has}")),
        table("id\tsettings\tactive\n", |id, has| format!("{id}\t{{\"a\": 1, \"b\": 2}}\t{has}")),
        table("+--+--+--+\n| id | name | active |\n", |id, has| format!("| {id} | \"one\ntwo | {has} |")) + "Bye\n",
        table("┌──┬──┐\n│ id │ active │\n├──┼──┤\n", |id, has| {
            format!("│ {id} │ {has} │")
        }) + "└──┴──┘\n",
        table("id  active\n--  ------\n", |id, has| format!("{id}  {has}")) + "(7 rows)\n",
        table("id    name  bio  active\n----  ----  ---  ------\n", |id, has| format!("{id:6}A B        {has}")),
        table("id      name  seats  active\n------  ----  -----  ------\n", |id, has| {
            format!("{id:8}A  B  1      {}", has.replace("no", ""))
        }),
        table("id      name    seats  active\n------  ------  -----  ------\n", |id, has| {
            format!("{id:8}山田花  1      {has}")
        }),
        table("id,bio,active\n", |id, has| format!("{id},\"a,\"\"b\"\"\nc\",{has}")),
        USERS.replace("yes", "checked").replace(",no", ",[NULL]").replace("dan", "id,active\ndan"),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([bare_utf16, utf16, latin, late_latin]) {
        assert_eq!(lines(rig.engine.audit(OWN, export(&bytes)).await), OF_USERS, "{}", String::from_utf8_lossy(&bytes));
    }
    let customer = rig.engine.access(OWN, "bob").await.unwrap().unwrap().customer;
    let both = USERS
        .replace(',', ",,")
        .replace("id,", "id,stripe_customer_id")
        .replace("bob,,no", &format!("b,{customer},yes"));
    assert_eq!(lines(rig.engine.audit(OWN, export(both)).await), OF_USERS[1..]);
}

#[tokio::test]
async fn a_key_matches_in_any_spelling_unless_another_row_has_it_exactly() {
    let rig = Rig::new(Backend::Sqlite).await;
    for reference in ["Zoë", "007", "1001", "aB"] {
        rig.deliver(&signup(reference)).await;
    }
    let customer = rig.engine.access(OWN, "aB").await.unwrap().unwrap().customer.to_uppercase();
    let found = async |rows: &str| {
        let text = format!("id,active\nZOE\u{308},t\n7,t\n1001.0,1.0\n{rows}");
        let audit = rig.engine.audit(OWN, export(text)).await.unwrap();
        let rows = audit.findings.iter().map(|it| it.app.clone().unwrap());
        (audit.export.clone().unwrap().matched, rows.collect::<Vec<_>>())
    };
    assert_eq!(found("ab,t\nab,t").await, (5, vec![]));
    assert_eq!(found(&format!("{customer},t")).await, (4, vec![]));
    let (matched, rows) = found("aB,f\nAb,t\nAb,yes").await;
    assert_eq!((matched, rows.join(", ").as_str()), (4, "active is f on line 5, active is t on line 6"));
}

#[tokio::test]
async fn a_mistake_in_the_header_is_told_before_stripe_is_read() {
    let keyed = account().await;
    keyed.stripe.script(Script::on("/v1/subscriptions").error(401));
    let error = audit::from_stripe(&keyed.engine.settings(), OWN, export("id,active,paid\nann,t,t")).await.unwrap_err();
    assert!(error.to_string().contains("--value"), "{error}");
}

#[tokio::test]
async fn an_export_that_is_unclear_is_an_error_that_names_the_flag() {
    let rig = ledger(Backend::Sqlite).await;
    for (text, words) in [
        ("id,active\n1,yes\n2,yes", ["like `1`", "--key"]),
        ("owner,invited_by,active\nann,bob,yes", ["`owner`, `invited_by`", "--key"]),
        ("id,active,paid\nann,yes,no", ["`active`, `paid`", "--value"]),
        ("id,active\nann,yes\nbob,maybe", ["line 3", "`maybe`"]),
        ("id,is_active,has_paid\nann,t,t\nbob,t,f", ["`is_active`, `has_paid`", "--value"]),
        ("id,name,active\nann,\"Ann,t\nbob,Bob,t", ["line 2", "quotation mark"]),
        ("id,name,active\nann,\"Ann,t\nbob,5\" disk,t\ncat,Cat,t", ["line 2", "quotation mark"]),
        ("id|name|active\nann|Ann|t\nbob|B|Co|t\ncat|Cat|t", ["line 3", "more cells"]),
        ("id|name|active\nann|Ann|t\ndan|Dan|t\nbob|B\nCo|t\ncat|Cat|t", ["line 4", "fewer cells"]),
        ("ann|A|t\nbob|B|Co|t\ncat|C|t", ["line 2", "more cells"]),
        ("-[ RECORD 1 ]\nid | ann", ["each cell", "CSV"]),
        ("id,active\n", ["no rows", "CSV"]),
        ("PK\x03\x04", ["spreadsheet", "CSV"]),
    ] {
        let error = rig.engine.audit(OWN, export(text)).await.unwrap_err().to_string();
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
    }
    let two = USERS.replace('\n', ",ann,no\n").replacen("ann,no", "user,paid", 1);
    let columns = AuditColumns { key: Some("ID".into()), value: Some("2".into()) };
    assert_eq!(lines(rig.engine.audit(OWN, export(two).columns(columns)).await), OF_USERS);
}

/// What the billing side says of each `access_without_paying`, and the first word of its remedy.
fn unpaid(audit: Result<Audit, AuditError>) -> Vec<String> {
    let unpaid = audit.unwrap().findings.into_iter().filter(|it| it.kind == audit::AuditKind::AccessWithoutPaying);
    let start = |text: &str, end: char| text.split(end).next().unwrap().to_owned();
    unpaid.map(|it| format!("{}: {}", start(&it.billing, ','), start(&it.remedy, ' '))).collect()
}

#[tokio::test]
async fn nobody_is_told_to_end_access_without_hearing_of_a_sign_of_paying() {
    let keyed = account().await;
    let rig = ledger(Backend::Sqlite).await;
    let mut settings = Settings::clone(&keyed.engine.settings());
    let with_fay = format!("{USERS}fay,yes\n,yes\n,no\n");
    let expected =
        ["canceled: End", "the row has no key: End", "paid 99.00 USD once: They", "nothing is known of them: End"];
    assert_eq!(unpaid(audit::from_stripe(&settings, OWN, export(&with_fay)).await), expected);
    assert_eq!(unpaid(rig.engine.audit(OWN, export(&with_fay)).await), expected);

    // The row with no key may be Ann's.
    let audit = rig.engine.audit(OWN, export(USERS.replace("ann", ""))).await;
    assert!(audit.as_ref().unwrap().notes.iter().any(|note| note.starts_with("Payers who match no row")));
    assert!(unpaid(audit).iter().all(|line| line.ends_with(": Some")));

    settings.rules.plans = Plans::new([Plan::new("pro").products(["prod_pro"])]).unwrap();
    let found = unpaid(audit::from_stripe(&settings, OWN, export("id,active\nann,yes\nbob,yes")).await);
    assert_eq!(found, ["active: They"]);

    keyed.stripe.add_subscribers(1);
    settings.rules = Default::default();
    settings.rules.access_reference_keys.clear();
    let found = unpaid(audit::from_stripe(&settings, OWN, export(format!("{USERS}user_0000000000,yes"))).await);
    assert!(found.len() > 2 && found.iter().all(|line| line.ends_with(": Some")), "{found:#?}");
}

#[tokio::test]
async fn columns_that_fit_badly_are_an_error_or_a_note() {
    let keyed = Keyed::unstarted(Backend::Sqlite, |_| {}).await;
    keyed.stripe.add_subscribers(20);
    let settings = keyed.engine.settings();
    let rows = |row: fn(u32) -> String| (0..20).map(row).collect::<String>();
    let by_chance = format!("id,is_pro\nuser_0000000001,t\n{}", rows(|number| format!("{number},t\n")));
    let error = audit::from_stripe(&settings, OWN, export(&by_chance)).await.unwrap_err().to_string();
    assert!(error.contains("only 1 of the 20") && error.contains("--key"), "{error}");
    let columns = AuditColumns { key: Some("id".into()), value: None };
    let audit = audit::from_stripe(&settings, OWN, export(&by_chance).columns(columns)).await.unwrap();
    assert!(audit.notes[0].contains("--key may name the wrong one"), "{:#?}", audit.notes);

    let inverted = format!("id,is_free\n{}", rows(|number| format!("user_{number:010},f\n")));
    let notes = audit::from_stripe(&settings, OWN, export(inverted)).await.unwrap().notes;
    assert!(notes[0].starts_with("`is_free` was taken") && notes[1].starts_with("So many disagree"), "{notes:#?}");
}

#[tokio::test]
async fn the_money_is_what_was_paid_and_a_free_price_is_no_payment() {
    let keyed = Keyed::unstarted(Backend::Sqlite, |_| {}).await;
    let mut halved = Signup::new(monthly("pro", 2000), "ann");
    halved.coupon = Some(Coupon::Forever(50));
    let stories = [halved, Signup::new(monthly("hobby", 0), "bob")].map(|signup| vec![Step::SignUp(signup)]);
    live(stories).iter().for_each(|life| life.fill(&keyed.stripe));
    let audit = audit::from_stripe(&keyed.engine.settings(), OWN, export("id,active\nann,no\nbob,no")).await;
    assert_eq!(lines(audit), ["paying_without_access ann 10.00 USD"]);
}

#[tokio::test]
async fn a_ledger_that_went_by_other_rules_is_not_compared() {
    let keyed = account().await;
    let mut settings = Settings::clone(&keyed.engine.settings());
    let folder = tempfile::tempdir().unwrap();
    let store = tillhook::Store::open(folder.path().join("store.db").to_str().unwrap()).await.unwrap();
    let importer = Engine::for_command(store.clone(), settings.clone()).await.unwrap();
    importer.start_import(OWN).await.unwrap();
    importer.update_ledger().await.unwrap();
    assert_eq!(lines(importer.audit(OWN, export(USERS)).await), OF_USERS);

    with_plans(&mut settings);
    for has_served in [false, true] {
        if has_served {
            let server = Engine::new(store.clone(), Settings::clone(&keyed.engine.settings())).await.unwrap();
            server.update_ledger().await.unwrap();
        }
        let reader = Engine::for_reading(store.clone(), settings.clone()).await.unwrap();
        let error = reader.audit(OWN, export(USERS)).await.unwrap_err().to_string();
        assert!(error.contains("tillhook rebuild --yes"), "{error}");
    }
}
