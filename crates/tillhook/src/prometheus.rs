//! The metrics as Prometheus reads them. Every label is a name from the settings or one of a few fixed words.

use std::{fmt, sync::Arc, time::Duration};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, text},
    metrics::MetricType,
    registry::Registry,
};
use tokio::time::timeout;

use crate::{
    Alert, AlertKind, DeliveryState, Settings, Store,
    metrics::{
        ANSWERS, Metrics, Shed,
        histogram::{Histogram, bound_seconds},
    },
    store::{counters, gauges::Gauges},
};

/// A scrape matters most when the database hangs, so it goes on without it.
const STORE_TIMEOUT: Duration = Duration::from_secs(2);

type Labels<'a> = Vec<(&'static str, &'a str)>;

struct Scrape {
    metrics: Arc<Metrics>,
    settings: Arc<Settings>,
    gauges: Option<Gauges>,
    /// The alert that the store can't hold, since it is about the store.
    store_alert: Option<Alert>,
}

pub(crate) async fn page(
    store: &Store,
    metrics: Arc<Metrics>,
    settings: Arc<Settings>,
    store_alert: Option<Alert>,
) -> String {
    let gauges = timeout(STORE_TIMEOUT, store.gauges()).await.ok().and_then(Result::ok);
    let mut registry = Registry::with_prefix("tillhook");
    registry.register_collector(Box::new(Scrape { metrics, settings, gauges, store_alert }));
    let mut page = String::new();
    // Writing to a string can't fail.
    _ = text::encode(&mut page, &registry);
    page
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let page = &mut Families(encoder);
        page.gauge("version", "The running release.", [(vec![("version", env!("CARGO_PKG_VERSION"))], 1.0)])?;
        page.gauge("store_up", "Whether the database answers.", [(vec![], self.gauges.is_some().into())])?;
        self.receiving(page)?;
        self.delivering(page)?;
        self.gauges.as_ref().map_or(Ok(()), |gauges| self.stored(page, gauges))
    }
}

impl Scrape {
    fn receiving(&self, page: &mut Families) -> fmt::Result {
        let metrics = &self.metrics;
        let sources = metrics.sources();
        let rejections = metrics.rejections();
        let answers = sources.iter().flat_map(|(source, metrics)| {
            let rejected = rejections.iter().filter(|((at, _), _)| at == source).map(|(_, count)| count).sum();
            let counts = ANSWERS.map(|(answer, status)| (status, metrics.answers(answer)));
            let counts = counts.into_iter().chain([("rejected", rejected)]);
            counts.map(|(status, count)| (vec![("source", &**source), ("status", status)], count))
        });
        page.counter("answers", "Answers to Stripe.", answers)?;
        let causes = rejections.iter().map(|((source, cause), n)| (vec![("source", &**source), ("cause", *cause)], *n));
        page.counter("rejections", "Rejected requests, by cause.", causes)?;
        let shed = Shed::LABELS.map(|(shed, how)| (vec![("how", how)], metrics.shed.of(shed)));
        page.counter("shed", "Connections and requests that were turned away for lack of room.", shed)?;
        let help = "The time from having an event's body to its answer.";
        page.histogram("answer_duration_seconds", help, [(vec![], &metrics.answer_time)])
    }

    fn delivering(&self, page: &mut Families) -> fmt::Result {
        let names = self.settings.destinations.iter().map(|destination| &*destination.name);
        let destinations: Vec<_> = names.map(|name| (name, self.metrics.destination(name))).collect();
        let each = || destinations.iter().map(|(name, metrics)| (vec![("destination", *name)], metrics));
        let attempts = each().flat_map(|(labels, metrics)| {
            let accepted = metrics.latency.counts().iter().sum();
            let failed = metrics.failures();
            [("accepted", accepted), ("failed", failed)].map(|(outcome, n)| (vec![labels[0], ("outcome", outcome)], n))
        });
        page.counter("attempts", "Attempts at deliveries.", attempts)?;
        let times = each().map(|(labels, metrics)| (labels, &metrics.attempt_time));
        page.histogram("attempt_duration_seconds", "The time that the app took over an attempt.", times)?;
        let latencies = each().map(|(labels, metrics)| (labels, &metrics.latency));
        page.histogram("delivery_latency_seconds", "The time from being owed to being accepted.", latencies)?;
        let outages = each().map(|(labels, metrics)| (labels, metrics.outage.load().is_some().into()));
        page.gauge("destination_outage", "Whether this instance sees an outage.", outages)
    }

    fn stored(&self, page: &mut Families, gauges: &Gauges) -> fmt::Result {
        let Gauges { totals, destinations, .. } = gauges;
        for (name, help, counters) in [
            ("events", "Stored events.", counters::EVENTS),
            ("unapplied_events", "Stored events that the ledger hasn't taken in yet.", counters::UNAPPLIED),
            ("facts", "Recorded facts.", counters::FACTS),
        ] {
            let sources = self.settings.sources.iter().map(|source| &*source.name);
            page.gauge(name, help, sources.map(|one| (vec![("source", one)], totals.of(counters, Some(one)) as f64)))?;
        }
        let seconds = |millis| millis as f64 / 1e3;
        let last = gauges.last_event_at.map(|at| (vec![], seconds(at)));
        page.gauge("last_event_timestamp_seconds", "When the latest event was stored.", last)?;
        let help = "How long the oldest unapplied event has waited.";
        page.gauge("unapplied_age_seconds", help, [(vec![], seconds(gauges.unapplied_age))])?;
        let help = "About how many bodies, replies and ledger rows are yet to be indexed for erasure.";
        page.gauge("erasure_unindexed", help, [(vec![], gauges.unindexed as f64)])?;

        let each = || destinations.iter().map(|(one, age)| (("destination", &*one.name), one.paused, *age));
        let deliveries = each().flat_map(|(label, ..)| {
            let states = DeliveryState::ALL.map(DeliveryState::as_str);
            states.map(|state| (vec![label, ("state", state)], totals.of(state, Some(label.1)) as f64))
        });
        page.gauge("deliveries", "Deliveries by state.", deliveries)?;
        let help = "How long the oldest delivery at the front of the queue has been owed.";
        page.gauge("backlog_age_seconds", help, each().map(|(label, _, age)| (vec![label], seconds(age))))?;
        let paused = each().map(|(label, paused, _)| (vec![label], paused.into()));
        page.gauge("destination_paused", "Whether a person has paused it.", paused)?;

        let open: Vec<_> = gauges.alerts.iter().cloned().chain(self.store_alert.clone()).collect();
        let count = |kind| open.iter().filter(|alert| alert.kind == kind).count() as f64;
        page.gauge("alerts", "Open alerts.", AlertKind::ALL.map(|kind| (vec![("kind", kind.as_str())], count(kind))))
    }
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

struct Families<'a>(DescriptorEncoder<'a>);

impl Families<'_> {
    fn counter<'a>(&mut self, name: &str, help: &str, all: impl IntoIterator<Item = (Labels<'a>, u64)>) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        all.into_iter().try_for_each(|(labels, count)| {
            family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&count, None)
        })
    }

    fn gauge<'a>(&mut self, name: &str, help: &str, all: impl IntoIterator<Item = (Labels<'a>, f64)>) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        all.into_iter().try_for_each(|(labels, value)| match labels.is_empty() {
            true => family.encode_gauge(&value),
            false => family.encode_family(&labels)?.encode_gauge(&value),
        })
    }

    fn histogram<'a>(
        &mut self,
        name: &str,
        help: &str,
        all: impl IntoIterator<Item = (Labels<'a>, &'a Histogram)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        all.into_iter().try_for_each(|(labels, histogram)| {
            let counts = histogram.counts();
            let sum = histogram.total_seconds();
            let buckets: Vec<_> = counts.iter().enumerate().map(|(at, &count)| (bound_seconds(at), count)).collect();
            let count = counts.iter().sum();
            match labels.is_empty() {
                true => family.encode_histogram::<NoLabelSet>(sum, count, &buckets, None),
                false => family.encode_family(&labels)?.encode_histogram::<NoLabelSet>(sum, count, &buckets, None),
            }
        })
    }
}
