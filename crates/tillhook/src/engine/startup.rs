//! Starting a server whose PostgreSQL may be away, or whose disk may be full.

use std::{sync::Arc, time::Duration};

use axum::{Router, body::Body, routing::get};
use http::StatusCode;
use http_body_util::BodyExt;
use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    Alert, AlertKind, Answer, Engine, EngineError, OpenError, Settings, SettingsError, Store, StoreError, alert::post,
    clock::duration, settings::LiveSettings, store::health, worker::POLL,
};

/// A sender whose body is left unread may see a broken connection in place of its 503, so it gets this long to finish.
const BODY_TIMEOUT: Duration = Duration::from_secs(2);
/// Stripe is promised an answer in about this time, so a first try that takes longer counts as waiting.
const FIRST_TRY: Duration = Duration::from_secs(5);

/// An [`Engine`] that is yet to start, and that waits for its database if need be. Cheap to clone.
#[derive(Clone)]
pub struct Startup {
    location: String,
    settings: LiveSettings,
    /// Why the last try failed.
    failure: watch::Sender<Option<StoreError>>,
}

/// Why an engine can't start, however long it waits.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The store can't be opened.
    #[error(transparent)]
    Open(#[from] OpenError),
    /// The settings can't work, or don't fit the store.
    #[error(transparent)]
    Engine(#[from] EngineError),
}

impl Startup {
    /// `location` is as for [`Store::open`]. Nothing is opened until [`engine`](Self::engine) is awaited.
    ///
    /// # Errors
    ///
    /// If a setting can't work.
    pub fn new(location: &str, settings: Settings) -> Result<Self, SettingsError> {
        let startup = Self {
            location: location.to_owned(),
            settings: LiveSettings::default(),
            failure: watch::Sender::new(None),
        };
        startup.reconfigure(settings)?;
        Ok(startup)
    }

    /// Switches to new settings, for the alert and for the tries that follow.
    ///
    /// # Errors
    ///
    /// If a setting can't work. The old ones then still hold.
    pub fn reconfigure(&self, settings: Settings) -> Result<(), SettingsError> {
        settings.check()?;
        self.settings.set(Arc::new(settings));
        Ok(())
    }

    /// What to serve meanwhile: `/healthz` passes, and `/readyz` and everything else get 503, so that Stripe retries.
    pub fn router(&self) -> Router {
        let refuse = async |mut body: Body| {
            _ = timeout(BODY_TIMEOUT, async { while let Some(Ok(_)) = body.frame().await {} }).await;
            Answer::Unavailable
        };
        Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(async || (StatusCode::SERVICE_UNAVAILABLE, "the database is unavailable\n")))
            .fallback(refuse)
    }

    /// Opens the store and starts the engine, trying each second while PostgreSQL is away, starting or out of
    /// connections, or while a SQLite file's disk is full. After `alert_after` it raises the alert `store_unavailable`.
    ///
    /// # Errors
    ///
    /// On anything that takes a person to mend, such as a wrong password, and on any other failure of a SQLite file.
    pub async fn engine(&self) -> Result<Engine, StartError> {
        tokio::select! {
            outcome = self.keep_trying() => outcome,
            never = self.alert() => match never {},
        }
    }

    /// Returns once [`engine`](Self::engine) is clearly going to take a while, so that the [router](Self::router) is needed.
    pub async fn delayed(&self) {
        _ = timeout(FIRST_TRY, self.failure.subscribe().wait_for(Option::is_some)).await;
    }

    async fn keep_trying(&self) -> Result<Engine, StartError> {
        let mut store = None;
        loop {
            let error = match self.try_once(&mut store).await {
                Err(StartError::Open(OpenError::Store(error)) | StartError::Engine(EngineError::Store(error)))
                    if matches!(error, StoreError::Unavailable(_))
                        && (Store::is_shared_location(&self.location) || health::is_disk_full(&self.location)) =>
                {
                    error
                }
                outcome => return outcome,
            };
            if self.failure.send_replace(Some(error.clone())).as_ref() != Some(&error) {
                tracing::error!(%error, "waiting for the database; Stripe gets 503 until it answers");
            }
            sleep(POLL).await;
        }
    }

    /// A store that has opened is kept for the next try, which would otherwise find its file still locked.
    async fn try_once(&self, opened: &mut Option<Store>) -> Result<Engine, StartError> {
        let store = match opened {
            Some(store) => store.clone(),
            None => opened.insert(Store::open(&self.location).await?).clone(),
        };
        Ok(Engine::new(store, Settings::clone(&self.settings.get())).await?)
    }

    async fn alert(&self) -> std::convert::Infallible {
        let since = Timestamp::now();
        self.delayed().await;
        while Timestamp::now().duration_since(since).unsigned_abs() < self.settings.get().alert_after {
            sleep(POLL).await;
        }
        for tries in 0.. {
            let cause = self.failure.borrow().as_ref().map(ToString::to_string);
            let text = format!(
                "The server has started, and events can't be stored: {}. Stripe is told to retry, which it does for \
                 three days in live mode, and deliveries are held up. Work begins by itself once the database answers.",
                cause.as_deref().unwrap_or("the database is being upgraded, or is slow to answer")
            );
            let subject = "database".to_owned();
            let alert = Alert { kind: AlertKind::StoreUnavailable, subject, text, since, last_seen: Timestamp::now() };
            if post::announce(self.settings.get().alert_url.clone(), &alert, tries == 0).await {
                break;
            }
            sleep(duration(post::pause(tries))).await;
        }
        std::future::pending().await
    }
}

impl std::fmt::Debug for Startup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Startup").field("failure", &*self.failure.borrow()).finish_non_exhaustive()
    }
}
