//! The user's app: it records requests and answers as a test tells it to.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::{net::TcpListener, sync::watch, task::JoinHandle};
use url::Url;

use super::PATIENCE;

#[derive(Clone, Debug)]
pub struct Call {
    pub headers: HeaderMap,
    pub body: Bytes,
    pub json: Value,
    /// `None` until it is answered.
    pub status: Option<u16>,
}

impl Call {
    pub fn id(&self) -> &str {
        self.json["id"].as_str().unwrap()
    }

    pub fn kind(&self) -> &str {
        self.json["type"].as_str().unwrap()
    }
}

type Behaviour = Arc<dyn Fn(Call) -> BoxFuture<'static, Response> + Send + Sync>;

pub struct App {
    pub url: Url,
    calls: watch::Sender<Vec<Call>>,
    behaviour: Arc<Mutex<Behaviour>>,
    server: JoinHandle<()>,
}

impl App {
    /// An app that accepts everything.
    pub async fn start() -> Self {
        Self::listen(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    pub fn listen(listener: TcpListener) -> Self {
        let url = format!("http://{}/hook", listener.local_addr().unwrap()).parse().unwrap();
        let behaviour: Arc<Mutex<Behaviour>> =
            Arc::new(Mutex::new(Arc::new(|_| Box::pin(async { ().into_response() }))));
        let calls = watch::Sender::new(Vec::new());
        let record = calls.clone();
        let behave = behaviour.clone();
        let router = Router::new().fallback(async move |headers: HeaderMap, body: Bytes| {
            let call = Call { json: serde_json::from_slice(&body).unwrap_or_default(), headers, body, status: None };
            let behave = behave.lock().unwrap().clone();
            let mut at = 0;
            record.send_modify(|calls| {
                at = calls.len();
                calls.push(call.clone());
            });
            let response = behave(call).await;
            record.send_modify(|calls| calls[at].status = Some(response.status().as_u16()));
            response
        });
        let server = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { url, calls, behaviour, server }
    }

    pub fn answer(&self, status: impl Fn(&Call) -> u16 + Send + Sync + 'static) {
        self.respond(move |call| std::future::ready(StatusCode::from_u16(status(&call)).unwrap()));
    }

    pub fn respond<F>(&self, behave: impl Fn(Call) -> F + Send + Sync + 'static)
    where
        F: Future<Output: IntoResponse> + Send + 'static,
    {
        *self.behaviour.lock().unwrap() = Arc::new(move |call| {
            let response = behave(call);
            Box::pin(async { response.await.into_response() })
        });
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.borrow().clone()
    }

    pub fn accepted(&self) -> Vec<Call> {
        self.calls().into_iter().filter(|call| call.status == Some(200)).collect()
    }

    pub fn accepted_ids(&self) -> Vec<String> {
        self.accepted().iter().map(|call| call.id().to_owned()).collect()
    }

    pub fn accepted_kinds(&self) -> Vec<String> {
        self.accepted().iter().map(|call| call.kind().to_owned()).collect()
    }

    /// Whether such a request arrives, however many others do.
    pub async fn gets(&self, is_wanted: impl Fn(&Call) -> bool) -> bool {
        let mut calls = self.calls.subscribe();
        tokio::time::timeout(PATIENCE, calls.wait_for(|calls| calls.iter().any(&is_wanted))).await.is_ok()
    }

    /// Waits until this many requests have arrived, answered or not.
    pub async fn wait_for(&self, count: usize) {
        let mut calls = self.calls.subscribe();
        let arrived = tokio::time::timeout(PATIENCE, calls.wait_for(|calls| calls.len() >= count)).await.is_ok();
        assert!(arrived, "only {} of {count} requests arrived", self.calls().len());
    }
}

impl Drop for App {
    fn drop(&mut self) {
        self.server.abort();
    }
}
