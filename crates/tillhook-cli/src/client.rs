//! Calling a running server's admin API.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::pin::Pin;
use std::task::{self, Poll};
use std::time::Duration;

use anyhow::{Context, anyhow};
use hyper::body::{Body, Bytes, Frame};
use indicatif::ProgressBar;
use reqwest::{Method, RequestBuilder, Response, StatusCode, redirect};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tillhook::query::{Page, Paging};
use url::Url;

use crate::config::{AdminToken, Config, ConfigError, Flags, Purpose, value};
use crate::output::Escaped;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The server ends every request well before this, even while its database hangs.
const TIMEOUT: Duration = Duration::from_secs(60);
const FRAME_BYTES: u64 = 256 << 10;

/// Where the server is. A command that calls it flattens this into its arguments.
#[derive(clap::Args)]
pub struct Remote {
    /// The server's admin address [default: the configured one] [env: TILLHOOK_ADMIN_URL]
    #[arg(long, value_name = "URL", display_order = 99)]
    admin_url: Option<String>,
}

/// The admin API of one server.
pub struct Client {
    http: reqwest::Client,
    url: Url,
    token: String,
}

/// A failure that may pass: the server, or its database, is away.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ServerUnavailable(String);

impl Remote {
    /// Whether the address was given explicitly, in which case a command must not fall back on the database.
    pub fn is_given(&self) -> bool {
        self.admin_url.is_some() || std::env::var("TILLHOOK_ADMIN_URL").is_ok_and(|url| !url.trim().is_empty())
    }

    /// Finds the address and the token. Nothing is sent yet.
    pub fn client(&self, file: Option<&Path>) -> anyhow::Result<Client> {
        let config = Config::load(file, &Flags::default(), Purpose::Local)?;
        let inherited = config.variable("TILLHOOK_ADMIN_URL").filter(|url| !url.trim().is_empty());
        let url = match self.admin_url.as_deref().or(inherited) {
            Some(url) => url.to_owned(),
            None => config.admin_listener()?.map_or_else(|| config.listener(), Ok)?.url(),
        };
        let url = value::url(url.trim()).map_err(|problem| ConfigError(format!("--admin-url {problem}")))?;
        let token = match config.admin_token()? {
            AdminToken::Given(token) => token,
            AdminToken::Kept(kept) => kept.read()?.with_context(|| {
                format!(
                    "no server has started with this config, since its token {} doesn't exist; start one with `tillhook \
                     serve`, give the running one's --config, or set TILLHOOK_ADMIN_TOKEN",
                    kept.0.display()
                )
            })?,
        };
        // The token must reach nobody but the server.
        let http = reqwest::Client::builder().redirect(redirect::Policy::none()).no_proxy();
        let http = if url.scheme() == "http" { http.tls_certs_only([]) } else { http };
        Ok(Client { http: http.connect_timeout(CONNECT_TIMEOUT).timeout(TIMEOUT).build()?, url, token })
    }
}

impl Client {
    /// A GET of `/v1/` and these segments, which may hold any text.
    pub fn get(&self, path: &[&str]) -> ApiRequest<'_> {
        self.call(Method::GET, path)
    }

    pub fn post(&self, path: &[&str]) -> ApiRequest<'_> {
        self.call(Method::POST, path)
    }

    pub fn put(&self, path: &[&str]) -> ApiRequest<'_> {
        self.call(Method::PUT, path)
    }

    pub fn delete(&self, path: &[&str]) -> ApiRequest<'_> {
        self.call(Method::DELETE, path)
    }

    fn call(&self, method: Method, path: &[&str]) -> ApiRequest<'_> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        ApiRequest { client: self, request: self.http.request(method, url).bearer_auth(&self.token) }
    }

    /// The first `limit` items of a list, from as many pages as that takes, and whether there may be more.
    pub async fn list<T: DeserializeOwned>(
        &self,
        list: &str,
        filter: &impl Serialize,
        limit: u32,
    ) -> anyhow::Result<(Vec<T>, bool)> {
        let mut items = Vec::new();
        let mut cursor = None;
        let spinner = ProgressBar::new_spinner();
        loop {
            let paging = Paging { limit: Some(limit.saturating_sub(items.len() as u32)), cursor };
            let page: Page<T> = self.get(&[list]).with(filter).with(&paging).json().await?;
            items.extend(page.data);
            if page.next.is_none() || items.len() >= limit as usize {
                return Ok((items, page.next.is_some()));
            }
            cursor = page.next;
            spinner.set_message(format!("looking further back, with {} found", items.len()));
        }
    }

    fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    fn no_answer(&self, error: reqwest::Error) -> ServerUnavailable {
        let error = anyhow::Error::from(error);
        let remedy = match self.url.scheme() {
            "https" => "check that it runs, and give --admin-url with the name that its certificate has",
            _ => "start it with `tillhook serve`, or give the running one's --config or --admin-url",
        };
        ServerUnavailable(format!("no answer from a server at {} ({}); {remedy}", self.origin(), error.root_cause()))
    }

    fn stranger(&self, status: StatusCode) -> anyhow::Error {
        anyhow!(
            "{} answered {status}, but not as this tillhook's admin API does; check the address and the server's version",
            self.origin()
        )
    }
}

/// A request that isn't sent yet.
pub struct ApiRequest<'a> {
    client: &'a Client,
    request: RequestBuilder,
}

impl ApiRequest<'_> {
    /// Adds the fields of `parameters` to the query.
    pub fn with(self, parameters: &impl Serialize) -> Self {
        Self { request: self.request.query(parameters), ..self }
    }

    /// Sends `parameters` as a JSON body instead.
    pub fn with_body(self, parameters: &impl Serialize) -> Self {
        Self { request: self.request.json(parameters), ..self }
    }

    /// Sends a CSV file as the body.
    pub fn with_csv(self, csv: File) -> Self {
        let csv = reqwest::Body::wrap(FileBody(csv));
        Self { request: self.request.header(reqwest::header::CONTENT_TYPE, "text/csv").body(csv), ..self }
    }

    /// Allows for a request that takes longer than any other.
    pub fn within(self, timeout: Duration) -> Self {
        Self { request: self.request.timeout(timeout), ..self }
    }

    pub async fn json<T: DeserializeOwned>(self) -> anyhow::Result<T> {
        let client = self.client;
        serde_json::from_slice(&self.bytes().await?).map_err(|_| client.stranger(StatusCode::OK))
    }

    /// Like [`json`](Self::json), with `None` for a 404.
    pub async fn json_if_found<T: DeserializeOwned>(self) -> anyhow::Result<Option<T>> {
        let response = self.request.send().await.map_err(|error| self.client.no_answer(error))?;
        match response.status() {
            StatusCode::NOT_FOUND => Ok(None),
            status if status.is_success() => response.json().await.map_err(|_| self.client.stranger(status)),
            _ => Err(refusal(self.client, response).await),
        }
    }

    pub async fn bytes(self) -> anyhow::Result<Vec<u8>> {
        let response = self.request.send().await.map_err(|error| self.client.no_answer(error))?;
        if !response.status().is_success() {
            return Err(refusal(self.client, response).await);
        }
        Ok(response.bytes().await.map_err(|error| self.client.no_answer(error))?.into())
    }
}

/// Sends a file without holding it in memory.
struct FileBody(File);

impl Body for FileBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, _: &mut task::Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let mut part = Vec::new();
        let read = (&self.0).take(FRAME_BYTES).read_to_end(&mut part);
        Poll::Ready(read.map(|count| (count > 0).then(|| Frame::data(part.into()))).transpose())
    }
}

async fn refusal(client: &Client, response: Response) -> anyhow::Error {
    #[derive(Deserialize)]
    struct ErrorBody {
        detail: String,
    }
    let status = response.status();
    let detail = response.json().await.map(|ErrorBody { detail }| Escaped(&detail).to_string());
    match (status, detail) {
        (StatusCode::SERVICE_UNAVAILABLE | StatusCode::BAD_GATEWAY, detail) => {
            ServerUnavailable(detail.unwrap_or_else(|_| format!("{} answered {status}; try again", client.origin())))
                .into()
        }
        (_, Err(_)) => client.stranger(status),
        (StatusCode::UNAUTHORIZED, _) => {
            anyhow!(
                "{} refused the token; give that server's --config, or set TILLHOOK_ADMIN_TOKEN to its token",
                client.origin()
            )
        }
        (StatusCode::BAD_REQUEST, Ok(detail)) => ConfigError(detail).into(),
        (_, Ok(detail)) => anyhow!(detail),
    }
}
