//! Each flaw is caught, each scenario can fail, and a sound endpoint passes whatever its habits.

use std::time::Duration;

use tillhook_drill::Probe;
use tillhook_drill::report::{Report, Verdict};
use tillhook_drill::sample::ApiVersion;
use tillhook_drill::scenario::select;

use crate::shop::{Flaw, Shop};

macro_rules! flaws {
    ($($test:ident: $flaw:ident => [$($scenario:literal),*],)*) => {
        const CAUGHT_BY: &[&str] = &[$($($scenario,)*)*];
        $(#[tokio::test]
        async fn $test() {
            is_caught(Flaw::$flaw, &[$($scenario),*]).await;
        })*
    };
}

flaws! {
    no_verification: NoVerification => ["signed-bytes", "forged", "replayed"],
    trusting_a_missing_header: TrustsMissingHeader => ["forged"],
    first_v1_only: FirstV1Only => ["signed-bytes", "secret-roll"],
    last_v1_only: LastV1Only => ["signed-bytes", "secret-roll"],
    verifying_reserialised_json: VerifiesReindentedJson => ["signed-bytes"],
    no_tolerance: NoTolerance => ["replayed"],
    refusing_a_clock_ahead: RefusesClockAhead => ["clock-drift"],
    judging_age_by_created: JudgesAgeByCreated => ["late-retry"],
    a_strict_header: StrictHeader => ["header-extras"],
    decoding_each_chunk: DecodesEachChunk => ["split-emoji"],
    storing_jsonb: StoresJsonb => ["nul-character"],
    a_small_body_limit: SmallBodyLimit => ["large-body"],
    refusing_the_unknown: RefusesTheUnknown => ["unknown-type", "unknown-field", "thin-event"],
    assuming_an_object_id: AssumesObjectId => ["no-object-id"],
    assuming_a_parent: AssumesNewSubscriptionField => ["one-off-invoice", "old-and-new-shapes"],
    needing_a_customer: NeedsCustomer => ["guest"],
    redirecting: RedirectsInvoices => ["no-object-id"],
    conflict_for_duplicates: ConflictForDuplicates => ["duplicate", "race"],
    ok_on_a_failed_write: OkOnFailedWrite => ["outage"],
    ok_on_a_subscriptions_failed_write: OkOnFailedSubscriptionWrite => ["outage"],
    marking_seen_before_the_work: MarksSeenBeforeWork => ["outage"],
    ignoring_purchases: IgnoresPurchases => ["purchase"],
    no_memory: NoMemory => ["duplicate", "race", "two-events", "secret-roll", "changed-retry"],
    check_then_insert: CheckThenInsert => ["race", "two-events"],
    remembering_events_only: RemembersEventsOnly => ["two-events", "thin-twin"],
    remembering_bodies: RemembersBodies => ["changed-retry", "two-endpoints"],
    shipping_unpaid: ShipsUnpaid => ["delayed-payment", "debit-fails"],
    shipping_only_paid: ShipsOnlyPaid => ["free-order"],
    ignoring_the_mode: IgnoresMode => ["saved-card"],
    ignoring_the_session_status: IgnoresSessionStatus => ["abandoned"],
    shipping_on_the_payment_intent_too: ShipsOnPaymentIntentToo => ["one-purchase"],
    ignoring_the_account: IgnoresAccount => ["connect"],
    ignoring_thin_events: IgnoresThinEvents => ["thin-only"],
    dividing_amounts: DividesAmounts => ["currencies"],
    ignoring_subscriptions: IgnoresSubscriptions => ["signup"],
    last_arrival_wins: LastArrivalWins => [
        "late-update", "debit-fails", "debit-overtakes", "late-decline", "many-updates", "revival",
        "late-invoice-failure", "partial-refunds", "dispute-order"
    ],
    ties_go_to_the_last_arrival: TiesGoToLastArrival => [
        "same-second", "same-second-cancel", "same-second-seats", "undecidable"
    ],
    one_event_per_object_and_type: OneEventPerObjectAndType => ["many-updates", "partial-refunds"],
    dropping_orphans: DropsOrphans => ["child-first"],
    one_status_per_customer: StatusPerCustomer => ["resubscribe", "one-customer-two-users"],
    ignoring_cancel_at: IgnoresCancelAt => ["scheduled-end"],
    access_unless_canceled: AccessUnlessCanceled => ["unknown-status"],
    adding_up_refunds: AddsUpRefunds => ["partial-refunds"],
    one_dispute_per_charge: DisputePerCharge => ["two-disputes"],
    swallowing_api_errors: SwallowsApiErrors => ["stripe-busy"],
    reading_without_a_lock: ReadsWithoutLock => ["slow-read"],
    always_reading_without_a_lock: AlwaysReadsWithoutLock => ["slow-read"],
    trusting_cut_lists: TrustsCutLists => ["cut-list"],
    granting_on_both_events: GrantsOnBothEvents => ["renewal"],
    granting_for_every_invoice: GrantsForEveryInvoice => ["prorated-twice"],
    ignoring_the_quantity: IgnoresQuantity => ["seats-bought"],
    suspending_on_any_failure: SuspendsOnAnyFailure => ["upgrade-declined"],
    ignoring_pauses: IgnoresPauses => ["collection-paused"],
    ignoring_failed_debits: IgnoresFailedDebits => ["first-debit-fails"],
    ignoring_one_off_invoices: IgnoresOneOffInvoices => ["invoice-sent-by-hand"],
    ignoring_invoice_payments: IgnoresInvoicePayments => ["renewal-refunded"],
    dropping_orphan_refunds: DropsOrphanRefunds => ["refund-first"],
    trusting_the_sessions_total: TrustsTheSessionsTotal => ["partly-captured"],
    dropping_invoices_of_strangers: DropsInvoicesOfStrangers => ["late-session"],
    taking_back_on_both_events: TakesBackOnBothEvents => ["refund-overtakes"],
    never_listing_refunds: NeverListsRefunds => ["charge-refunded-alone"],
    never_reading_charges: NeverReadsCharges => ["old-payment-disputed"],
}

/// Reached only if something is broken.
const PATIENCE: Duration = Duration::from_secs(120);

async fn is_caught(flaw: Flaw, scenarios: &[&str]) {
    let shop = Shop::open(flaw).await;
    let report = shop.drill(shop.options(scenarios)).await;
    let failed = report.outcomes.iter().filter(|outcome| matches!(outcome.verdict, Verdict::Failed(_)));
    let failed: Vec<_> = failed.map(|outcome| outcome.name).collect();
    assert_eq!((failed.as_slice(), &report.error), (scenarios, &None), "{}", report.terminal());
    assert!(!report.is_success());
}

fn assert_all_passed(report: &Report) {
    let passed = report.outcomes.iter().filter(|outcome| outcome.verdict == Verdict::Passed).count();
    assert_eq!((passed, &report.error), (select(&[], &[]).unwrap().len(), &None), "{}", report.terminal());
}

#[test]
fn every_scenario_has_a_flaw_that_fails_it() {
    for entry in select(&[], &[]).unwrap() {
        assert!(CAUGHT_BY.contains(&entry.scenario.name), "nothing shows that {} can fail", entry.scenario.name);
    }
}

#[tokio::test]
async fn a_sound_endpoint_passes_in_old_and_new_shapes() {
    for version in [ApiVersion::v2020(), ApiVersion::latest()] {
        let shop = Shop::open(Flaw::None).await;
        let mut options = shop.options(&[]);
        options.api_version = version.clone();
        options.wait = PATIENCE;
        assert_all_passed(&shop.drill(options).await);

        let events = shop.events.lock().unwrap();
        assert_eq!(events[0]["api_version"], version.as_str());
        assert!(events.iter().all(|event| event["livemode"] == false));
    }
}

#[tokio::test]
async fn an_endpoint_that_works_later_passes() {
    let shop = Shop::open(Flaw::WorksLater).await;
    let mut options = shop.options(&[]);
    options.wait = PATIENCE;
    assert_all_passed(&shop.drill(options).await);
}

#[tokio::test]
async fn relying_on_stripes_retries_passes_with_a_note() {
    let shop = Shop::open(Flaw::RefusesOrphansForNow).await;
    let report = shop.drill(shop.options(&["child-first"])).await;
    assert_eq!(report.outcomes[0].verdict, Verdict::Passed, "{}", report.terminal());
    assert_eq!(report.outcomes[0].notes[0], "an event was accepted only on a retry, after 404");
}

#[tokio::test]
async fn a_slow_answer_passes_with_a_note() {
    let shop = Shop::open(Flaw::AnswersSlowly).await;
    let report = shop.drill(shop.options(&["purchase"])).await;
    assert!(report.is_success() && report.outcomes[0].notes[0].starts_with("an answer took"), "{}", report.terminal());
}

#[tokio::test]
async fn an_endpoint_that_reads_the_payment_behind_a_session_passes() {
    let shop = Shop::open(Flaw::AsksStripeAboutPayments).await;
    let report = shop.drill(shop.options(&["purchase", "seven", "one-purchase"])).await;
    assert!(report.outcomes.iter().all(|outcome| outcome.verdict == Verdict::Passed), "{}", report.terminal());
    assert_eq!(report.outcomes.len(), 9);
}

#[tokio::test]
async fn an_app_with_only_subscriptions_has_its_repeats_and_its_outage_checked() {
    let all = ["duplicate", "race", "outage", "secret-roll"];
    for (flaw, without, scenarios, failed) in [
        (Flaw::None, "fulfilments", &all[..], &[][..]),
        (Flaw::NoMemory, "fulfilments", &all, &["duplicate", "race", "secret-roll"]),
        (Flaw::CheckThenInsert, "fulfilments", &all, &["race"]),
        (Flaw::OkOnFailedWrite, "fulfilments", &all, &["outage"]),
        (Flaw::None, "fulfilments,credit_grants", &["outage"], &[]),
        (Flaw::OkOnFailedWrite, "fulfilments,credit_grants", &["outage"], &["outage"]),
    ] {
        let shop = Shop::open(flaw).await;
        let mut options = shop.options(scenarios);
        options.probe = Some(Probe::Url(shop.at(&format!("/probe?without={without}"))));
        let report = shop.drill(options).await;
        let not_passed = report.outcomes.iter().filter(|outcome| outcome.verdict != Verdict::Passed);
        assert_eq!(not_passed.map(|outcome| outcome.name).collect::<Vec<_>>(), failed, "{}", report.terminal());
        assert_eq!(report.json()["not_checked"], 0, "{}", report.terminal());
        assert_eq!(report.outcomes.len(), scenarios.len());
    }
}
