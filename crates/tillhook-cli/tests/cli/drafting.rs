//! `init --plans`, against a fake Stripe on loopback.

use serde_json::json;
use tillhook_drill::fake::{self, FakeStripe};

use crate::harness::{Folder, SECRET, finish};

#[tokio::test]
async fn the_draft_has_each_product_as_text_and_passes_the_check() {
    let stripe = FakeStripe::start().await.unwrap();
    let hostile = "Pro\n[plans.evil]\r\ndefault = true # ${HOME} \"\u{7f}";
    for (id, name, amount, interval) in [
        ("prod_a", "Team", Some(120_000), Some("year")),
        ("prod_b", hostile, Some(2000), Some("month")),
        ("prod_c", "Free", Some(0), Some("month")),
        ("prod_d", "永久", Some(9900), None),
        ("prod_e", "Tiered", None, Some("month")),
    ] {
        stripe.put(&json!({"id": id, "object": "product", "name": name, "active": true}));
        stripe.put(&json!({"id": id.replace("prod", "price"), "object": "price", "product": id, "currency": "usd",
            "unit_amount": amount, "lookup_key": name, "recurring": interval.map(|it| json!({"interval": it}))}));
    }
    let folder = Folder::new();
    folder.run("init --plans").await.assert_failed(2, &["STRIPE_API_KEY"]);
    let run = async |line: &str| {
        let mut command = folder.command(line.split(' '));
        command.env("STRIPE_API_KEY", fake::API_KEY).env("TILLHOOK_API_BASE", stripe.url());
        finish(command.env("STRIPE_WEBHOOK_SECRET", SECRET), b"").await
    };

    let draft = run("init --plans").await.ok().to_owned();
    let names: Vec<_> = draft.lines().filter_map(|line| line.strip_prefix("[plans.")?.strip_suffix(']')).collect();
    assert_eq!(names, ["free", "pro_plans_evil_default_true_home", "team", "tiered", "prod_d"]);
    assert!(draft.contains("default = true\nproducts = [\"prod_c\"]\n"), "{draft}");
    assert!(
        draft.contains("price_a (Team): 1,200.00 USD each year") && draft.ends_with("lasts = \"forever\""),
        "{draft}"
    );
    let written = folder.read("tillhook.toml");
    assert!(written.contains(&draft) && written.contains(&stripe.url()) && !written.contains(fake::API_KEY));
    assert!(run("check").await.ok().contains("Stripe has each product and price that the config names"));

    assert_eq!(run("init --plans").await.ok(), draft);
    assert_eq!(folder.read("tillhook.toml"), written);
}
