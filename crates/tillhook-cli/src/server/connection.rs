//! One connection, from its first byte to its close, and the time that it may take over each step.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use arc_swap::ArcSwap;
use axum::extract::ConnectInfo;
use axum::http::{Request, StatusCode, header};
use axum::response::IntoResponse;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::io::{InspectReader, InspectWriter};
use tokio_util::sync::CancellationToken;

use super::listener::{Limits, Site};

/// Bounds a request's headers, and what is read ahead of its handler. Stripe's headers are under 1 KiB.
const MAX_BUFFER_BYTES: usize = 64 << 10;
/// Closing with a request unread resets the connection, which can destroy a 413 or 503 before the sender has read it.
/// So what still arrives is thrown away for this long.
const LINGER_TIME: Duration = Duration::from_secs(2);
/// How long a connection over the limit has to ask for its 503.
const REFUSAL_TIME: Duration = Duration::from_secs(1);

pub(super) struct Connection {
    pub peer: SocketAddr,
    pub site: Arc<ArcSwap<Site>>,
    /// Whether it came over the limit, and so is only told to come back later.
    pub refused: bool,
    pub stop: CancellationToken,
}

impl Connection {
    pub async fn serve(self, mut stream: TcpStream) {
        let Site { mut limits, tls, .. } = Site::clone(&self.site.load());
        if self.refused {
            limits.header_timeout = REFUSAL_TIME;
        }
        let clock = Clock::start(limits);
        // An answer is one small write, which Nagle's algorithm would hold back.
        let _ = stream.set_nodelay(true);
        let exchange = async {
            match tls {
                None => self.answer(&mut stream, &clock).await,
                Some(tls) => {
                    if let Ok(stream) = TlsAcceptor::from(tls).accept(&mut stream).await {
                        self.answer(stream, &clock).await;
                    }
                }
            }
        };
        tokio::select! {
            () = exchange => {}
            () = clock.run_out() => return,
        }
        let _ = stream.shutdown().await;
        let mut discarded = tokio::io::sink();
        let linger = timeout(LINGER_TIME, tokio::io::copy(&mut stream, &mut discarded));
        self.stop.run_until_cancelled(linger).await;
    }

    async fn answer(&self, stream: impl AsyncRead + AsyncWrite + Unpin, clock: &Clock) {
        let stream = InspectReader::new(stream, |bytes| clock.on_read(bytes));
        let stream = InspectWriter::new(stream, |_| clock.on_write());
        let service = service_fn(|mut request: Request<Incoming>| async move {
            if self.refused {
                let headers = [(header::CONTENT_TYPE, "application/json"), (header::CONNECTION, "close")];
                return Ok((StatusCode::SERVICE_UNAVAILABLE, headers, r#"{"status":"unavailable"}"#).into_response());
            }
            clock.enter(Step::Handling);
            request.extensions_mut().insert(ConnectInfo(self.peer));
            // Loaded for each request, so that a reload ends an old token's use on open connections too.
            let router = TowerToHyperService::new(self.site.load().router.clone());
            let response: Result<_, Infallible> = router.call(request).await;
            clock.enter(Step::Idle);
            response
        });
        let mut builder = http1::Builder::new();
        builder.header_read_timeout(None).max_buf_size(MAX_BUFFER_BYTES);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        // An error here is the sender's: it hung up, or didn't speak HTTP.
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = self.stop.cancelled() => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }
}

/// What a connection is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// The rest of a request's headers, or of the TLS handshake.
    Headers,
    /// Us. The handler bounds its own time, that for the body included.
    Handling,
    /// The sender, to read its answer and begin another request.
    Idle,
}

/// Times each step. Hyper's own header timeout would cover idle time too, and not a sender that never reads.
struct Clock {
    limits: Limits,
    step: Mutex<(Step, Instant)>,
}

impl Clock {
    fn start(limits: Limits) -> Self {
        Self { limits, step: Mutex::new((Step::Headers, Instant::now())) }
    }

    fn lock(&self) -> MutexGuard<'_, (Step, Instant)> {
        self.step.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn enter(&self, step: Step) {
        *self.lock() = (step, Instant::now());
    }

    fn on_read(&self, bytes: &[u8]) {
        if !bytes.is_empty() && self.lock().0 == Step::Idle {
            self.enter(Step::Headers);
        }
    }

    /// A long answer may go on for as long as the sender keeps reading it.
    fn on_write(&self) {
        if self.lock().0 == Step::Idle {
            self.enter(Step::Idle);
        }
    }

    /// Ends once a step has taken too long. It looks in from time to time, which spares each request a timer.
    async fn run_out(&self) {
        let Limits { header_timeout, idle_timeout, .. } = self.limits;
        let shortest = header_timeout.min(idle_timeout);
        loop {
            let (step, since) = *self.lock();
            let deadline = match step {
                Step::Headers => since + header_timeout,
                Step::Idle => since + idle_timeout,
                Step::Handling => {
                    sleep(shortest).await;
                    continue;
                }
            };
            let now = Instant::now();
            if deadline <= now {
                return;
            }
            sleep_until(deadline.min(now + shortest)).await;
        }
    }
}
