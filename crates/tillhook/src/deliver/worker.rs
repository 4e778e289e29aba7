//! One destination's loop: keep its slots busy with leased lanes, and trade with the store in batches.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    Deliverer, DestinationClient,
    turn::{HeldLease, Turn},
};
use crate::{
    Clock,
    clock::{Millis, duration, millis},
    store::{
        StoreError,
        exchange::{Claimed, Settlement},
    },
    worker::{POLL, Pulse, Until},
};

/// A worker claims ahead about as many lanes as it finished in this long, so a slow destination hoards none.
const AHEAD_WINDOW: Duration = Duration::from_millis(100);
const MAX_AHEAD: usize = 384;
/// While there is other work in hand, results are batched for this long, to share a commit.
const GATHER: Duration = Duration::from_millis(50);
/// On a stop, attempts in flight get this long. Docker kills a process after 10 s.
const DRAIN: Duration = Duration::from_secs(7);
/// And then the store gets this long to take the leases back.
const HAND_BACK: Duration = Duration::from_secs(2);

/// An exchange under way.
type Exchange = BoxFuture<'static, (Result<Claimed, StoreError>, ExchangeStart)>;

/// When an exchange began, and under which settings.
struct ExchangeStart {
    steady: Millis,
    at: Instant,
    client: Arc<DestinationClient>,
    pauses: u64,
}

struct DestinationWorker {
    turn: Turn,
    clock: Clock,
    pulse: Pulse,
    ready: VecDeque<HeldLease>,
    running: JoinSet<Settlement>,
    finished: Vec<Settlement>,
    finished_since: Instant,
    /// The settlements that the exchange under way carries.
    sent: Arc<Vec<Settlement>>,
    /// A suspect lane, from its turn's start until it is settled. No other starts meanwhile, to share the blame for a crash.
    suspect: Option<String>,
    /// The steady time at which the store may have a due lane.
    due_at: Millis,
    /// Whether a delivery became due while the exchange was under way.
    woken: bool,
    /// No exchange begins before this.
    rest_until: Instant,
    /// Nor, while a flood lasts, before this.
    yield_until: Instant,
    pace: Pace,
    settled_any: bool,
}

impl Deliverer {
    /// Makes a destination's deliveries, by its latest settings. Tells whether any was attempted or skipped.
    ///
    /// Once `stop` fires it finishes the attempts in flight, and only `shutdown` puts a limit on that.
    pub async fn run(
        self: &Arc<Self>,
        destination: &str,
        stop: &CancellationToken,
        shutdown: &CancellationToken,
        pulse: Pulse,
        until: Until,
    ) -> Result<bool, StoreError> {
        let Some(client) = self.client(destination) else { return Ok(false) };
        let worker = DestinationWorker {
            turn: Turn { deliverer: self.clone(), client, stop: stop.child_token(), abandon: CancellationToken::new() },
            clock: self.store.clock.clone(),
            pulse,
            ready: VecDeque::new(),
            running: JoinSet::new(),
            finished: Vec::new(),
            finished_since: Instant::now(),
            sent: Arc::default(),
            suspect: None,
            due_at: Millis::MIN,
            woken: false,
            rest_until: Instant::now(),
            yield_until: Instant::now(),
            pace: Pace { since: Instant::now(), current: 0, previous: 0 },
            settled_any: false,
        };
        worker.run(shutdown, until).await
    }
}

impl DestinationWorker {
    async fn run(mut self, shutdown: &CancellationToken, until: Until) -> Result<bool, StoreError> {
        let Turn { deliverer, client, stop, abandon } = self.turn.clone();
        let delivery_due = deliverer.signals.delivery_due.of(&client.destination.name);
        let mut exchange: Option<Exchange> = None;
        let mut is_stopping = false;
        let mut stopped_at: Option<Instant> = None;
        if delivery_due.notified().now_or_never().is_some() {
            self.wake();
        }
        loop {
            self.start_turns();
            let next_exchange = if exchange.is_none() { self.next_exchange() } else { None };
            if next_exchange.is_some_and(|at| at <= Instant::now()) {
                exchange = Some(self.begin_exchange());
                continue;
            }
            let quiet = exchange.is_none() && self.running.is_empty() && self.finished.is_empty();
            if quiet && (until == Until::Idle && !self.has_due_work() || stop.is_cancelled()) {
                if self.ready.is_empty() {
                    return Ok(self.settled_any);
                }
                // What is still in hand has to wait for the rate, so hand it back and claim no more.
                stop.cancel();
                continue;
            }
            let give_up_at =
                stopped_at.map(|at| at + DRAIN + if abandon.is_cancelled() { HAND_BACK } else { Duration::ZERO });
            let alarm = next_exchange.into_iter().chain(self.next_start()).min();
            tokio::select! {
                biased;
                Some((result, began)) = OptionFuture::from(exchange.as_mut()) => {
                    exchange = None;
                    if until == Until::Idle {
                        result.as_ref().map_err(StoreError::clone)?;
                    }
                    self.end_exchange(result, began);
                }
                Some(first) = self.running.join_next() => {
                    let all: Vec<_> = std::iter::once(first).chain(std::iter::from_fn(|| self.running.try_join_next())).collect();
                    self.pace.count(all.len());
                    // A turn that panicked leaves its lease to expire.
                    all.into_iter().flatten().for_each(|settlement| self.finish(settlement));
                }
                () = delivery_due.notified() => self.wake(),
                () = stop.cancelled(), if !is_stopping => is_stopping = true,
                () = shutdown.cancelled(), if stopped_at.is_none() => stopped_at = Some(Instant::now()),
                Some(()) = OptionFuture::from(give_up_at.map(sleep_until)) => {
                    if abandon.is_cancelled() {
                        return Ok(self.settled_any);
                    }
                    abandon.cancel();
                }
                Some(()) = OptionFuture::from(alarm.map(sleep_until)) => {}
            }
        }
    }

    /// A delivery has become due, or the settings have changed.
    fn wake(&mut self) {
        if let Some(client) = self.turn.deliverer.client(&self.turn.client.destination.name) {
            self.turn.client = client;
        }
        self.turn.client.health().expect_fresh();
        self.due_at = Millis::MIN;
        self.woken = true;
    }

    fn start_turns(&mut self) {
        let client = self.turn.client.clone();
        let stopping = self.turn.stop.is_cancelled();
        let steady = self.clock.steady();
        let pauses = self.turn.deliverer.pauses();
        let is_void = |held: &HeldLease| {
            stopping || held.pauses != pauses || held.start_by < steady || !Arc::ptr_eq(&held.client, &client)
        };
        if self.ready.front().is_some_and(is_void) {
            self.hand_back(is_void);
        }
        while self.running.len() < client.destination.concurrency {
            let Some(at) = self.ready.iter().position(|held| !held.is_suspect() || self.suspect.is_none()) else {
                break;
            };
            let Some(permit) = client.health().admit(&client.destination, self.clock.millis()) else { break };
            let Some(held) = self.ready.remove(at) else { break };
            if held.is_suspect() {
                self.suspect = Some(held.lease.lane.clone());
            }
            let turn = self.turn.clone();
            self.running.spawn(async move { turn.take(held, permit).await });
        }
        if client.health().is_down() {
            // Each probe is claimed when its time comes, so that it can go to the newest delivery.
            self.hand_back(|_| true);
        }
    }

    fn hand_back(&mut self, which: impl Fn(&HeldLease) -> bool) {
        let (back, kept): (VecDeque<_>, _) = self.ready.drain(..).partition(which);
        self.ready = kept;
        back.into_iter().for_each(|held| self.finish(held.hand_back()));
    }

    fn finish(&mut self, settlement: Settlement) {
        if self.finished.is_empty() {
            self.finished_since = Instant::now();
        }
        self.settled_any |= !settlement.settled.is_empty();
        self.finished.push(settlement);
    }

    /// How long until the destination may be called.
    fn closed_for(&self) -> Duration {
        let now = self.clock.millis();
        duration(self.turn.client.health().opens_at(now) - now)
    }

    fn has_due_work(&self) -> bool {
        self.closed_for().is_zero() && self.due_at <= self.clock.steady()
    }

    /// When a lane in hand could start, or would have to be handed back.
    fn next_start(&self) -> Option<Instant> {
        let expires_in = duration(self.ready.front()?.start_by + 1 - self.clock.steady());
        let opens_in = Some(self.closed_for()).filter(|wait| !wait.is_zero()).unwrap_or(POLL);
        Some(Instant::now() + opens_in.min(expires_in).min(POLL))
    }

    /// How many more lanes the worker could use.
    fn room(&self) -> usize {
        let client = &self.turn.client;
        let held = self.ready.len() + self.running.len();
        let concurrency = client.destination.concurrency;
        if self.turn.stop.is_cancelled() {
            0
        } else if client.health().is_down() {
            usize::from(held < concurrency)
        } else {
            (concurrency + self.pace.ahead()).saturating_sub(held)
        }
    }

    fn next_exchange(&self) -> Option<Instant> {
        let low = self.ready.len() <= self.pace.ahead() / 2;
        let to_settle =
            (!self.finished.is_empty()).then(|| self.finished_since + if low { Duration::ZERO } else { GATHER });
        let to_claim = (low && self.room() > 0).then(|| {
            let due_in = duration(self.due_at.saturating_sub(self.clock.steady()));
            // A stopped clock moves without a timer's knowing, so look again now and then.
            Instant::now() + due_in.max(self.closed_for()).min(POLL)
        });
        let wanted = to_settle.into_iter().chain(to_claim).min()?.max(self.rest_until);
        Some(if self.turn.deliverer.signals.pacer.is_flooded() { wanted.max(self.yield_until) } else { wanted })
    }

    fn begin_exchange(&mut self) -> Exchange {
        let Turn { deliverer, client, .. } = self.turn.clone();
        let probe = client.health().is_down();
        let lanes = if self.closed_for().is_zero() || !probe { self.room() } else { 0 };
        self.sent = Arc::new(std::mem::take(&mut self.finished));
        self.woken = false;
        let sent = self.sent.clone();
        let pulse = self.pulse.clone();
        let claim = client.claim(lanes, self.clock.millis());
        let began =
            ExchangeStart { steady: self.clock.steady(), at: Instant::now(), client, pauses: deliverer.pauses() };
        Box::pin(async move {
            let destination = began.client.destination.name.clone();
            (pulse.step(deliverer.store.exchange(destination, sent, claim)).await, began)
        })
    }

    fn end_exchange(&mut self, result: Result<Claimed, StoreError>, began: ExchangeStart) {
        let sent = std::mem::take(&mut self.sent);
        match result {
            Ok(Claimed { leases, next_in }) => {
                self.suspect.take_if(|lane| sent.iter().any(|settlement| settlement.lane == *lane));
                // Another instance's work gives no signal here, so look again soon whatever the store said.
                let poll = millis(self.turn.deliverer.signals.poll.interval());
                // Due lanes that weren't claimed are locked by another instance, which will soon have leased them.
                let least = if leases.is_empty() && sent.is_empty() { 5 } else { 0 };
                let next_in = if self.woken { 0 } else { next_in.unwrap_or(poll).clamp(least, poll) };
                self.due_at = self.clock.steady() + next_in;
                self.ready.extend(
                    leases
                        .into_iter()
                        .map(|lease| HeldLease::new(lease, began.client.clone(), began.steady, began.pauses)),
                );
                self.yield_until = Instant::now() + self.turn.deliverer.signals.pacer.rest_after(began.at.elapsed());
            }
            Err(_) => {
                self.finished.extend(Arc::unwrap_or_clone(sent));
                self.rest_until = Instant::now() + self.pulse.pause();
            }
        }
    }
}

/// How many lanes were finished lately.
struct Pace {
    since: Instant,
    current: usize,
    previous: usize,
}

impl Pace {
    fn count(&mut self, lanes: usize) {
        if self.since.elapsed() >= AHEAD_WINDOW {
            let previous = if self.since.elapsed() < AHEAD_WINDOW * 4 { self.current } else { 0 };
            *self = Self { since: Instant::now(), current: 0, previous };
        }
        self.current += lanes;
    }

    fn ahead(&self) -> usize {
        self.current.max(self.previous).min(MAX_AHEAD)
    }
}
