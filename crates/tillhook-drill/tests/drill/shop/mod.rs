//! An endpoint that is right in everything but the one flaw that it is given.

mod books;
mod door;
mod lives;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::Value;
use tillhook_core::secret::SigningSecret;
use tillhook_drill::report::Report;
use tillhook_drill::{Also, Drill, Options, Outage, Probe};

pub const SECRET: &str = "whsec_shop0000000000000000000000000000";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    None,
    // Habits that Stripe's contract allows.
    WorksLater,
    RefusesOrphansForNow,
    AnswersSlowly,
    AsksStripeAboutPayments,
    ReadsWhatTheFakeLacks,
    LimitsItsRate,
    LimitsForgeriesForGood,
    // Signatures.
    NoVerification,
    TrustsMissingHeader,
    FirstV1Only,
    LastV1Only,
    VerifiesReindentedJson,
    VerifiesCompactJson,
    NoTolerance,
    RefusesClockAhead,
    JudgesAgeByCreated,
    StrictHeader,
    // Bodies and answers.
    DecodesEachChunk,
    StoresJsonb,
    SmallBodyLimit,
    RefusesTheUnknown,
    AssumesObjectId,
    AssumesNewSubscriptionField,
    NeedsCustomer,
    RedirectsInvoices,
    ConflictForDuplicates,
    OkOnFailedWrite,
    OkOnFailedSubscriptionWrite,
    MarksSeenBeforeWork,
    // Fulfilment.
    IgnoresPurchases,
    NoMemory,
    CheckThenInsert,
    RemembersEventsOnly,
    RemembersBodies,
    ShipsUnpaid,
    ShipsOnlyPaid,
    IgnoresMode,
    IgnoresSessionStatus,
    ShipsOnPaymentIntentToo,
    IgnoresAccount,
    IgnoresThinEvents,
    DividesAmounts,
    // State.
    IgnoresSubscriptions,
    LastArrivalWins,
    TiesGoToLastArrival,
    OneEventPerObjectAndType,
    DropsOrphans,
    StatusPerCustomer,
    IgnoresCancelAt,
    AccessUnlessCanceled,
    AddsUpRefunds,
    DisputePerCharge,
    SwallowsApiErrors,
    ReadsWithoutLock,
    AlwaysReadsWithoutLock,
    TrustsCutLists,
    // Lives.
    GrantsOnBothEvents,
    GrantsForEveryInvoice,
    IgnoresQuantity,
    SuspendsOnAnyFailure,
    IgnoresPauses,
    IgnoresFailedDebits,
    IgnoresOneOffInvoices,
    IgnoresInvoicePayments,
    DropsOrphanRefunds,
    TrustsTheSessionsTotal,
    DropsInvoicesOfStrangers,
    TakesBackOnBothEvents,
    NeverListsRefunds,
    NeverReadsCharges,
}

pub struct Shop {
    flaw: Flaw,
    pub url: String,
    pub folder: tempfile::TempDir,
    /// Every event that was accepted.
    pub events: Mutex<Vec<Value>>,
    books: Mutex<books::Books>,
    lives: Mutex<lives::Lives>,
    requests: AtomicU32,
    stripe_api: OnceLock<String>,
}

impl Shop {
    pub async fn open(flaw: Flaw) -> Arc<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let shop = Arc::new(Self {
            flaw,
            url: format!("http://{}", listener.local_addr().unwrap()),
            folder: tempfile::tempdir().unwrap(),
            events: Mutex::default(),
            books: Mutex::default(),
            lives: Mutex::default(),
            requests: AtomicU32::default(),
            stripe_api: OnceLock::new(),
        });
        let probe =
            async |State(shop): State<Arc<Self>>, Query(ids): Query<HashMap<String, String>>| Json(shop.probe(&ids));
        let routes = Router::new()
            .route("/hook", post(door::receive))
            .route("/moved", post(async || axum::response::Redirect::permanent("/hook")))
            .route("/probe", get(probe))
            .route("/says", get(async |Query(query): Query<HashMap<String, String>>| query["text"].clone()))
            .with_state(shop.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        shop
    }

    /// Options with which every scenario can be checked. The shop works before it answers, so nothing need settle.
    pub fn options(&self, only: &[&str]) -> Options {
        let mut options = Options::new(self.at("/hook"), SigningSecret::parse(SECRET).unwrap());
        options.only = only.iter().map(ToString::to_string).collect();
        options.old_secret = Some(SigningSecret::parse("whsec_old00000000000000000000000000000").unwrap());
        options.probe = Some(Probe::Url(self.at("/probe")));
        options.also = vec![Also::Thin, Also::Versions, Also::Connect, Also::ChargeRefunds];
        options.stripe_api = Some(0);
        let marker = self.outage_marker().display().to_string();
        options.outage =
            Some(Outage { break_command: format!("touch '{marker}'"), mend_command: format!("rm '{marker}'") });
        options.seed = 1;
        options.settle = Duration::ZERO;
        options.wait = Duration::ZERO;
        options.timeout = Duration::from_secs(300);
        options
    }

    pub async fn drill(&self, options: Options) -> Report {
        let drill = Drill::new(options).await.unwrap();
        drill.stripe_api().map(|url| self.stripe_api.set(url));
        drill.run(|_| {}).await
    }

    pub fn at(&self, path: &str) -> url::Url {
        format!("{}{path}", self.url).parse().unwrap()
    }

    pub fn outage_marker(&self) -> PathBuf {
        self.folder.path().join("down")
    }

    fn has(&self, flaw: Flaw) -> bool {
        self.flaw == flaw
    }
}

pub fn http_client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}
