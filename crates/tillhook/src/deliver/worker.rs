//! One destination's loop: keep its slots busy with leased lanes, and trade with the store in batches.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, OptionFuture};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    Outlet,
    turn::{Held, Turn},
};
use crate::{
    Engine,
    clock::{Millis, duration},
    engine::{POLL, Trouble},
    store::{
        StoreError,
        exchange::{Claimed, Settlement},
    },
};

/// A worker claims ahead about as many lanes as it finished in this long, so a slow destination hoards none.
const AHEAD_WINDOW: Duration = Duration::from_millis(100);
const MAX_AHEAD: usize = 384;
/// While there is other work in hand, results wait this long for company.
const GATHER: Duration = Duration::from_millis(25);
/// On a stop, attempts in flight get this long. Docker kills a process after 10 s.
const DRAIN: Duration = Duration::from_secs(7);
/// And then the store gets this long to take the leases back.
const HAND_BACK: Duration = Duration::from_secs(2);

/// When a worker returns, other than on a stop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Until {
    Stopped,
    /// Once nothing is due, or as soon as the store fails.
    Idle,
}

/// An exchange under way, with the steady time and the instant at which it began.
type Exchange = BoxFuture<'static, (Result<Claimed, StoreError>, Millis, Instant)>;

struct Worker {
    turn: Turn,
    ready: VecDeque<Held>,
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

impl Outlet {
    /// Makes this destination's deliveries. Tells whether any was attempted or skipped.
    pub async fn deliver(
        self: Arc<Self>,
        engine: Engine,
        stop: CancellationToken,
        until: Until,
    ) -> Result<bool, StoreError> {
        let worker = Worker {
            turn: Turn { engine, outlet: self, stop: stop.child_token(), abandon: CancellationToken::new() },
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
        worker.run(until).await
    }
}

impl Worker {
    async fn run(mut self, until: Until) -> Result<bool, StoreError> {
        let Turn { outlet, stop, abandon, .. } = self.turn.clone();
        let (mut exchange, mut trouble, mut stopped_at) = (None::<Exchange>, Trouble::new("deliver"), None::<Instant>);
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
                Some((result, asked_at, began)) = OptionFuture::from(exchange.as_mut()) => {
                    exchange = None;
                    if until == Until::Idle {
                        result.as_ref().map_err(StoreError::clone)?;
                    }
                    self.end_exchange(trouble.watch(result), asked_at, began);
                }
                Some(first) = self.running.join_next() => {
                    let all: Vec<_> = std::iter::once(first).chain(std::iter::from_fn(|| self.running.try_join_next())).collect();
                    self.pace.count(all.len());
                    // A turn that panicked leaves its lease to expire.
                    all.into_iter().flatten().for_each(|settlement| self.finish(settlement));
                }
                () = outlet.live.owed.notified() => (self.due_at, self.woken) = (Millis::MIN, true),
                () = stop.cancelled(), if stopped_at.is_none() => stopped_at = Some(Instant::now()),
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

    fn start_turns(&mut self) {
        let (clock, outlet) = (self.turn.engine.clock().clone(), self.turn.outlet.clone());
        let (stopping, steady) = (self.turn.stop.is_cancelled(), clock.steady());
        if self.ready.front().is_some_and(|held| stopping || held.start_by < steady) {
            self.hand_back(|held| stopping || held.start_by < steady);
        }
        while self.running.len() < outlet.destination.concurrency {
            let Some(at) = self.ready.iter().position(|held| !held.is_suspect() || self.suspect.is_none()) else {
                break;
            };
            let Some(permit) = outlet.health().admit(&outlet.destination, clock.millis()) else { break };
            let Some(held) = self.ready.remove(at) else { break };
            if held.is_suspect() {
                self.suspect = Some(held.lease.lane.clone());
            }
            let turn = self.turn.clone();
            self.running.spawn(async move { turn.take(held, permit).await });
        }
        if outlet.health().outage().is_some() {
            // Each probe is claimed when its time comes, so that it can go to the newest delivery.
            self.hand_back(|_| true);
        }
    }

    fn hand_back(&mut self, which: impl Fn(&Held) -> bool) {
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
        let now = self.turn.engine.clock().millis();
        duration(self.turn.outlet.health().opens_at(now) - now)
    }

    fn has_due_work(&self) -> bool {
        self.closed_for().is_zero() && self.due_at <= self.turn.engine.clock().steady()
    }

    /// When a lane in hand could start, or would have to be handed back.
    fn next_start(&self) -> Option<Instant> {
        let expires_in = duration(self.ready.front()?.start_by + 1 - self.turn.engine.clock().steady());
        let opens_in = Some(self.closed_for()).filter(|wait| !wait.is_zero()).unwrap_or(POLL);
        Some(Instant::now() + opens_in.min(expires_in).min(POLL))
    }

    /// How many more lanes the worker could use.
    fn room(&self) -> usize {
        let (outlet, held) = (&self.turn.outlet, self.ready.len() + self.running.len());
        let concurrency = outlet.destination.concurrency;
        if self.turn.stop.is_cancelled() {
            0
        } else if outlet.health().outage().is_some() {
            usize::from(held < concurrency)
        } else {
            (concurrency + self.pace.ahead()).saturating_sub(held)
        }
    }

    fn next_exchange(&self) -> Option<Instant> {
        let low = self.ready.len() <= self.pace.ahead() * 3 / 4;
        let to_settle =
            (!self.finished.is_empty()).then(|| self.finished_since + if low { Duration::ZERO } else { GATHER });
        let to_claim = (low && self.room() > 0).then(|| {
            let due_in = duration(self.due_at.saturating_sub(self.turn.engine.clock().steady()));
            // A stopped clock moves without a timer's knowing, so look again now and then.
            Instant::now() + due_in.max(self.closed_for()).min(POLL)
        });
        let wanted = to_settle.into_iter().chain(to_claim).min()?.max(self.rest_until);
        Some(if self.turn.engine.inner.pacer.is_flooded() { wanted.max(self.yield_until) } else { wanted })
    }

    fn begin_exchange(&mut self) -> Exchange {
        let Turn { engine, outlet, .. } = self.turn.clone();
        let probe = outlet.health().outage().is_some();
        let lanes = if self.closed_for().is_zero() || !probe { self.room() } else { 0 };
        self.sent = Arc::new(std::mem::take(&mut self.finished));
        self.woken = false;
        let (sent, asked_at, began) = (self.sent.clone(), engine.clock().steady(), Instant::now());
        Box::pin(async move {
            let (destination, claim) = (outlet.destination.name.clone(), outlet.claim(lanes, probe));
            (engine.inner.store.exchange(destination, sent, claim).await, asked_at, began)
        })
    }

    fn end_exchange(&mut self, result: Result<Claimed, Duration>, asked_at: Millis, began: Instant) {
        let (engine, sent) = (&self.turn.engine, std::mem::take(&mut self.sent));
        match result {
            Ok(Claimed { leases, next_in }) => {
                self.suspect.take_if(|lane| sent.iter().any(|settlement| settlement.lane == *lane));
                // Another instance's work gives no signal here, so look again soon whatever the store said.
                let poll = crate::clock::millis(POLL);
                // Due lanes that weren't claimed are locked by another instance, which will soon have leased them.
                let least = if leases.is_empty() && sent.is_empty() { 5 } else { 0 };
                let next_in = if self.woken { 0 } else { next_in.unwrap_or(poll).clamp(least, poll) };
                self.due_at = engine.clock().steady() + next_in;
                self.ready.extend(leases.into_iter().map(|lease| Held::new(lease, asked_at)));
                self.yield_until = Instant::now() + engine.inner.pacer.rest_after(began.elapsed());
            }
            Err(pause) => {
                self.finished.extend(Arc::unwrap_or_clone(sent));
                self.rest_until = Instant::now() + pause;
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
