//! The engine inside an app, with a handler that takes every event.

use anyhow::Result;
use tillhook::{
    CancellationToken, Destination, Engine, Handler, Mode, Outcome, Settings, SigningSecret, Source, Store, Takes,
    Target,
};

/// Serves the receiver and, for the status, the admin API on one port.
pub async fn serve(port: u16, database: &str) -> Result<()> {
    let handler = Target::Handler(Handler::new(async |_| Outcome::Done));
    let settings = Settings::default()
        .source(Source::new("stripe", Mode::Test, [SigningSecret::parse(crate::load::SECRET)?]))
        .destination(Destination::new("app", Takes::events(["*"]), handler));
    let engine = Engine::new(Store::open(database).await?, settings).await?;
    let admin = tillhook::admin::router(&engine, tillhook::admin::Tokens::new(crate::server::TOKEN, None));
    let router = engine.receiver().merge(admin);
    tokio::spawn(async move { engine.run(CancellationToken::new()).await });
    Ok(axum::serve(tokio::net::TcpListener::bind(("127.0.0.1", port)).await?, router).await?)
}
