//! For any life of the billing model, and at any quiet moment of it, the verdicts agree with the truth.
//!
//! `TILLHOOK_SEEDS=0..500` plays more lives.

use std::{ops::Range, time::Duration};

use tillhook_core::ledger::PastDue;
use tillhook_drill::{
    model::{AccessPolicy, Life, Paid, PaidKind, PastDuePolicy, ReturnKind, ReturnStatus, Step, Truth},
    sample::ApiVersion,
};

use super::{Desk, Verdict, text_of};
use crate::harness::{Backend, Rig, life::seeds};

const DEFAULT_SEEDS: Range<u64> = 0..24;
/// A moment is quiet when every fact has had time to be recorded.
const QUIET_SECONDS: i64 = 61;
const GRACE_SECONDS: u32 = 3 * 86_400;

#[tokio::test]
async fn the_verdicts_agree_with_the_model() {
    let mut tones = std::collections::BTreeSet::new();
    for seed in seeds(DEFAULT_SEEDS) {
        tones.extend(play(seed).await);
    }
    assert!(
        seeds(DEFAULT_SEEDS) != DEFAULT_SEEDS
            || ["good", "idle", "warn", "bad"].iter().all(|tone| tones.contains(*tone)),
        "{tones:?}"
    );
}

/// Gives the tones that came up.
async fn play(seed: u64) -> Vec<String> {
    let version = if seed % 4 == 3 { "2023-10-16".parse().unwrap() } else { ApiVersion::latest() };
    let whole = Life::seeded(seed, version);
    let (rule, past_due) = match seed % 3 {
        0 => (PastDue::Keep, PastDuePolicy::Keep),
        1 => (PastDue::Suspend, PastDuePolicy::Suspend),
        _ => (PastDue::For(Duration::from_secs(GRACE_SECONDS.into())), PastDuePolicy::Grace(GRACE_SECONDS.into())),
    };
    let mut life = Life::new(whole.setup().clone());
    let rig = Rig::for_life(Backend::Sqlite, &life, |settings| {
        settings.destinations.remove(0);
        settings.rules.past_due = rule;
    })
    .await;
    let is_faulty = seed % 5 == 4;
    rig.shop.answer(move |call| if is_faulty && call.id().ends_with(['0', '1', '2', '3']) { 500 } else { 200 });
    let policy = AccessPolicy { past_due, ..AccessPolicy::default() };
    let mut check = Check { desk: Desk::new(&rig).await, rig, policy, is_faulty, seed, tones: Vec::new() };
    let mut played = 0;
    let mut checked = 0;
    for step in whole.steps().iter().cloned().chain([Step::Wait(QUIET_SECONDS)]) {
        life.take(step).unwrap();
        check.rig.play(&life.events()[played..]).await;
        played = life.events().len();
        if played > checked && life.now() - life.events()[played - 1].created() >= QUIET_SECONDS {
            check.rig.pass_until(life.now()).await;
            check.all(&life.truth(), life.now()).await;
            checked = played;
        }
    }
    check.tones
}

struct Check {
    rig: Rig,
    desk: Desk,
    policy: AccessPolicy,
    /// Whether the app refuses some facts.
    is_faulty: bool,
    seed: u64,
    tones: Vec<String>,
}

impl Check {
    async fn all(&mut self, truth: &Truth, now: i64) {
        let one_offs = truth.payments.iter().filter(|paid| matches!(paid.kind, PaidKind::Order | PaidKind::Invoice));
        for paid in one_offs.chain(truth.payments.iter().rfind(|paid| paid.subscription.is_some())) {
            let number = paid.reference.as_ref().filter(|_| paid.subscription.is_none());
            for text in [&paid.id].into_iter().chain(number) {
                let first = self.desk.verdicts(text).await.remove(0);
                self.require(first.of == paid.id, "what was searched for comes first", &first);
                let is_green = first.tone == "good";
                let is_fine = self.is_fine(paid, truth);
                self.require(
                    is_green == is_fine || self.is_faulty && !is_green,
                    "green means paid and accepted",
                    &first,
                );
            }
        }
        for user in &truth.users {
            let access = truth.access_of_user(user, now, self.policy);
            let text = text_of(&self.desk.search(user).await);
            assert_eq!(text.contains(&format!("{user} has access")), access.active, "seed {}: {text}", self.seed);
        }
        let policy = self.policy;
        let of_customer = |customer: &String| truth.access_of_customer(customer, now, policy).subscriptions;
        // A customer leads to the other customers of their user.
        let granting: Vec<_> = truth.customers.iter().flat_map(of_customer).collect();
        for customer in &truth.customers {
            let own = of_customer(customer);
            let verdicts = self.desk.verdicts(customer).await;
            assert!(own.iter().all(|id| verdicts.iter().any(|verdict| verdict.of == *id)), "seed {}", self.seed);
            for verdict in verdicts {
                let is_green = verdict.tone == "good";
                if verdict.of.starts_with("sub_") {
                    let grants = granting.contains(&verdict.of);
                    self.require(verdict.html.contains("No access") != grants, "it says whether it grants", &verdict);
                    self.require(
                        !is_green || grants && self.app_knows(&verdict.of),
                        "green means granted and told",
                        &verdict,
                    );
                    let is_explained =
                        is_green || verdict.html.contains("still has access") || verdict.html.contains("In doubt");
                    self.require(
                        !grants || is_explained || self.is_faulty,
                        "one that grants is green or says why",
                        &verdict,
                    );
                } else {
                    let is_fine = truth.payments.iter().any(|paid| paid.id == verdict.of && self.is_fine(paid, truth));
                    self.require(!is_green || is_fine, "nothing unpaid is green", &verdict);
                }
                let blames_delivery =
                    ["Stuck", "Failing", "Never sent"].iter().any(|words| verdict.html.contains(words));
                self.require(self.is_faulty || !blames_delivery, "a sound app is blamed for nothing", &verdict);
                self.tones.push(verdict.tone);
            }
        }
    }

    /// Whether the merchant has the money, and the app has accepted the fact that says so.
    fn is_fine(&self, paid: &Paid, truth: &Truth) -> bool {
        let is_disputed = truth.returns.iter().any(|it| {
            let stands = matches!(it.status, ReturnStatus::Inquiry | ReturnStatus::Pending | ReturnStatus::Done);
            it.payment == paid.id && it.kind == ReturnKind::Dispute && stands
        });
        let calls = self.rig.shop.accepted();
        let mut facts =
            calls.iter().filter(|call| call.kind().ends_with(".paid") || call.kind().ends_with(".adjusted"));
        paid.amount_refunded == 0 && !is_disputed && facts.any(|call| call.json["data"]["id"] == paid.id.as_str())
    }

    /// Whether the newest access that the app has accepted for any customer has the subscription.
    fn app_knows(&self, subscription: &str) -> bool {
        let calls = self.rig.shop.accepted();
        let states = || calls.iter().filter(|call| call.kind() == "access.changed").map(|call| &call.json["data"]);
        states().filter(|state| state["subscriptions"].to_string().contains(subscription)).any(|state| {
            let is_newer = |other: &&serde_json::Value| other["revision"].as_i64() > state["revision"].as_i64();
            !states().filter(is_newer).any(|other| other["customer"] == state["customer"])
        })
    }

    #[track_caller]
    fn require(&self, holds: bool, rule: &str, verdict: &Verdict) {
        assert!(holds, "seed {}: {rule}, but this is {}: {}", self.seed, verdict.tone, text_of(&verdict.html));
    }
}
