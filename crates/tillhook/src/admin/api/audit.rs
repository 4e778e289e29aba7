//! The routes for audits.

use std::{
    io::{Seek, Write},
    sync::{Arc, Mutex, Weak},
};

use axum::{Extension, Json, body::Body, extract::State, handler::Handler};
use futures_util::StreamExt;
use http::StatusCode;
use tempfile::SpooledTempFile;

use super::{
    problem::{ApiResult, Problem, found},
    request::Params,
    route::ApiRoute,
};
use crate::{
    Engine,
    audit::{Audit, AuditColumns, AuditError, AuditProgress, AuditRequest},
    query::Scope,
    worker::lock,
};

/// A longer export goes to a temporary file.
const MAX_HELD_BYTES: usize = 2 << 20;
const MAX_EXPORT_BYTES: u64 = 4 << 30;

pub(super) fn routes() -> Vec<ApiRoute> {
    let newest = Extension(Newest::default());
    let alone =
        ApiRoute::get("/v1/audit", audit.layer(newest.clone()), "Compares the ledger with itself and with Stripe");
    let with_export =
        ApiRoute::post("/v1/audit", audit_export.layer(newest.clone()), "Compares a CSV export of the app's users too");
    let progress =
        ApiRoute::get("/v1/audit/progress", progress.layer(newest), "How far the newest running audit has come");
    vec![
        alone.takes::<Scope>().returns::<Audit>(),
        with_export.takes_upload("text/csv").takes::<Scope>().takes::<AuditColumns>().returns::<Audit>(),
        progress.returns::<AuditProgress>(),
    ]
}

/// The progress of the newest audit, for as long as that runs.
#[derive(Clone, Default)]
struct Newest(Arc<Mutex<Weak<Mutex<Option<AuditProgress>>>>>);

impl Newest {
    fn request(&self) -> AuditRequest {
        let latest = Arc::new(Mutex::new(None));
        *lock(&self.0) = Arc::downgrade(&latest);
        AuditRequest::default().progress(move |progress| *lock(&latest) = Some(progress))
    }
}

async fn audit(
    State(engine): State<Engine>,
    Extension(newest): Extension<Newest>,
    Params(scope): Params<Scope>,
) -> ApiResult<Audit> {
    Ok(Json(engine.audit(&scope, newest.request()).await?))
}

async fn audit_export(
    State(engine): State<Engine>,
    Extension(newest): Extension<Newest>,
    Params(scope): Params<Scope>,
    Params(columns): Params<AuditColumns>,
    body: Body,
) -> ApiResult<Audit> {
    let export = receive(body).await?;
    Ok(Json(engine.audit(&scope, newest.request().export(export).columns(columns)).await?))
}

async fn progress(Extension(newest): Extension<Newest>) -> ApiResult<AuditProgress> {
    let latest = lock(&newest.0).upgrade().and_then(|latest| *lock(&latest));
    Ok(Json(found("running audit", latest)?))
}

async fn receive(body: Body) -> Result<SpooledTempFile, AuditError> {
    let no_room = |error: std::io::Error| AuditError::TemporaryFile(error.to_string());
    let mut export = SpooledTempFile::new(MAX_HELD_BYTES);
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = chunks.next().await {
        let chunk =
            chunk.map_err(|_| AuditError::Invalid("the export didn't arrive whole; send it again".to_owned()))?;
        export.write_all(&chunk).map_err(no_room)?;
        if export.stream_position().map_err(no_room)? > MAX_EXPORT_BYTES {
            let limit = MAX_EXPORT_BYTES >> 30;
            return Err(AuditError::Invalid(format!("the export is over {limit} GiB; export only two columns")));
        }
    }
    export.rewind().map_err(no_room)?;
    Ok(export)
}

impl From<AuditError> for Problem {
    fn from(error: AuditError) -> Self {
        match error {
            AuditError::Invalid(problem) => Self::bad_request(problem),
            AuditError::Store(error) => error.into(),
            AuditError::Stripe { .. } => Self::new(StatusCode::BAD_GATEWAY, error.to_string()),
            AuditError::TemporaryFile(_) => Self::new(StatusCode::INSUFFICIENT_STORAGE, error.to_string()),
        }
    }
}
