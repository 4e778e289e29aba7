//! The first page: is anything wrong, and since when?

use std::time::Duration;

use jiff::SignedDuration;
use maud::{Markup, html};

use super::{disputes, list::tabs};
use crate::{
    Alert, AlertKind, DestinationState, DestinationStatus, Point, Status, Takes, Target,
    admin::dashboard::{
        context::PageContext,
        error::PageResult,
        layout::{NavItem, Refresh},
        show::{self, Finding, Tone, ago, chart::Chart, link, with_code, words},
    },
    engine::dashboard::{Activity, RejectionState},
};

/// The graphs' spans, with their lengths in minutes. The series keeps a day.
const SPANS: [(&str, u64); 4] = [("10m", 10), ("1h", 60), ("6h", 360), ("24h", 1440)];
/// More bars than this run together on a phone.
const BARS: usize = 60;
/// A rejection is shown for this long. If it is real trouble, an alert has opened by then.
const RECENT: SignedDuration = SignedDuration::from_hours(1);

pub async fn page(ctx: PageContext) -> PageResult {
    let mut destinations = Vec::new();
    for one in ctx.destinations() {
        destinations.push((one, ctx.engine.activity(&one.name).await?));
    }
    let Status { alerts, events, .. } = &ctx.status;
    let concerns = concerns(&destinations, &ctx);
    let are_healthy = destinations.iter().all(|(one, activity)| state_name(one, activity) == "healthy");
    let is_well = are_healthy && concerns.is_empty() && alerts.is_empty();
    let content = html! {
        div.heading { h1 { "Overview" } (summary(&ctx.status, is_well, &ctx)) }
        @for alert in alerts { (self::alert(alert, &ctx)) }
        @for concern in &concerns { (concern) }
        @if *events == 0 { (first_steps(&ctx)) }
        @if !destinations.is_empty() {
            h2 { "Destinations" }
            div.grid { @for (one, activity) in &destinations { (destination(one, activity, &ctx)) } }
        }
        (graphs(&ctx))
        (disputes::most_urgent(&ctx).await?)
    };
    let is_pausing = destinations.iter().any(|(_, activity)| activity.is_pausing);
    ctx.page(NavItem::Overview, "Overview", if is_pausing { Refresh::Quickly } else { Refresh::Slowly }, content)
}

/// What is amiss, and has no alert: it is too young for one, or somebody chose it.
fn concerns(destinations: &[(&DestinationStatus, Activity)], ctx: &PageContext) -> Vec<Finding> {
    let has_alert = |kind, subject: &str| {
        ctx.status.alerts.iter().any(|it| it.kind == kind && it.subject.split('/').next() == Some(subject))
    };
    let mut concerns = Vec::new();
    let rejections = ctx.engine.rejection_groups();
    let ongoing = rejections.iter().filter(|group| group.state == RejectionState::Ongoing).map(|group| &group.latest);
    let mut ongoing = ongoing.filter(|latest| ctx.now.duration_since(latest.at) < RECENT);
    if let Some(latest) =
        ongoing.find(|it| !has_alert(AlertKind::SignaturesFailing, it.source.as_deref().unwrap_or_default()))
    {
        let finding = Finding::new(Tone::Warn, "Events are being rejected", show::prose(&latest.detail));
        concerns.push(finding.with_link("See the rejections", "rejections"));
    }
    if ctx.settings.destinations.is_empty() {
        let text = with_code("Add `--forward URL` for Stripe's events, or `--facts URL` for facts such as order.paid.");
        concerns.push(Finding::new(Tone::Warn, "There is no destination, so your app is told nothing", text));
    }
    let is_taken = |source: &str| ctx.settings.destinations.iter().any(|it| it.filter.covers_source(source));
    for source in ctx.settings.sources.iter().filter(|it| it.is_live() && !ctx.settings.destinations.is_empty()) {
        if !is_taken(&source.name) {
            let title = format!("No destination takes the live source {}", source.name);
            concerns.push(Finding::new(Tone::Warn, title, with_code("Add it to a destination's `sources`.")));
        }
    }
    for (one, activity) in destinations {
        let DestinationStatus { name, state, deliveries, .. } = one;
        let waiting = words::count(deliveries.waiting, "delivery waits", "deliveries wait");
        if *state == DestinationState::Paused {
            let text = format!("Your app hears nothing new until it is resumed. {waiting}.");
            concerns.push(Finding::new(Tone::Warn, format!("{name} is {}", state_name(one, activity)), text));
        } else if let Some(since) = activity.failing_since
            && !has_alert(AlertKind::FailingDeliveries, name)
            && !has_alert(AlertKind::Outage, name)
        {
            let list = link("deliveries", &[("state", "waiting"), ("destination", name)]);
            let text = html! { "The oldest first failed " (ago(since, ctx.now)) "." };
            let finding = Finding::new(Tone::Warn, format!("Deliveries to {name} are failing"), text);
            concerns.push(finding.with_link("See what waits", &list));
        }
    }
    concerns
}

fn state_name(status: &DestinationStatus, activity: &Activity) -> &'static str {
    let is_refused = status.tables.as_ref().is_some_and(|tables| tables.refusal.is_some());
    match status.state {
        DestinationState::Healthy if status.deliveries.dead > 0 || is_refused => "stuck",
        DestinationState::Healthy if activity.failing_since.is_some() => "failing",
        DestinationState::Healthy => "healthy",
        DestinationState::Paused if activity.is_pausing => "pausing",
        DestinationState::Paused => "paused",
        DestinationState::Outage => "outage",
        DestinationState::Missing => "missing",
    }
}

fn summary(status: &Status, is_well: bool, ctx: &PageContext) -> Markup {
    html! {
        @if let Some(at) = status.last_event_at {
            p.quiet {
                @if is_well { (show::badge(Tone::Good, "all is well")) " " }
                (words::count(status.events, "event", "events")) " stored, the latest " (ago(at, ctx.now))
                @if status.unapplied > 0 {
                    " · "
                    a href="events?only=unapplied" { (words::number(status.unapplied)) " waiting for the ledger" }
                }
            }
        }
    }
}

fn alert(alert: &Alert, ctx: &PageContext) -> Finding {
    let deliveries = |state| link("deliveries", &[("state", state), ("destination", &alert.subject)]);
    let flagged = || Some((link("events", &[("only", "flagged"), ("source", &alert.subject)]), "See the events"));
    let (tone, next) = match alert.kind {
        AlertKind::DeadDeliveries => (Tone::Bad, Some((deliveries("dead"), "See what died"))),
        AlertKind::Outage | AlertKind::DestinationMissing => {
            (Tone::Bad, Some((deliveries("waiting"), "See what waits")))
        }
        AlertKind::SignaturesFailing => (Tone::Bad, Some(("rejections".to_owned(), "See the rejections"))),
        AlertKind::EndpointDisabled | AlertKind::StoreUnavailable => (Tone::Bad, None),
        AlertKind::UnusableEvent | AlertKind::OtherRelease | AlertKind::AccountNotTaken => (Tone::Warn, flagged()),
        _ => (Tone::Warn, None),
    };
    let kind = words::capital(&alert.kind.as_str().replace('_', " "));
    let title = if alert.subject.is_empty() { kind } else { format!("{kind}: {}", alert.subject) };
    let text = html! { (show::prose(&alert.text)) " " span.quiet { "It began " (ago(alert.since, ctx.now)) "." } };
    let link = html! { @if let Some((page, label)) = next { a.button href=(page) { (label) } } };
    Finding::new(tone, title, text).with_button(link)
}

fn first_steps(ctx: &PageContext) -> Markup {
    let rejected: u64 = ctx.engine.rejection_groups().iter().map(|group| group.count).sum();
    html! {
        section.card.steps {
            h2 { "No event has arrived yet" }
            @if rejected > 0 {
                p.note.warn {
                    (words::count(rejected, "request was", "requests were"))
                    " rejected. " a href="rejections" { "See why" } "."
                }
            }
            @for source in &ctx.settings.sources {
                @let path = format!("/webhooks/{}", source.name);
                @if ctx.has_several_sources() { h3 { (source.name) } }
                @if !source.is_live() {
                    p { "To see it work, send a sample: " code { "tillhook send checkout.session.completed" } }
                }
                p { "To get Stripe's own events:" }
                ol {
                    li {
                        "In Stripe's Workbench, under Webhooks, point an endpoint at this server's public address and "
                        code { (path) } ". If you have an endpoint already, change its URL rather than adding a second."
                    }
                    li {
                        "Put that endpoint's signing secret in " code { "STRIPE_WEBHOOK_SECRET" }
                        ", or in the source's " code { "secrets" } "."
                    }
                    li {
                        "Run " code { "tillhook check" } ", which tests the setup and lists the event types to enable."
                    }
                }
            }
        }
    }
}

fn destination(status: &DestinationStatus, activity: &Activity, ctx: &PageContext) -> Markup {
    let name = status.name.as_str();
    let counts = status.deliveries;
    let states =
        [("waiting", counts.waiting), ("dead", counts.dead), ("done", counts.done), ("skipped", counts.skipped)];
    let button = |label: &str, action: &str| ctx.button(label, action, &[("destination", name)]);
    let retry_all = link("bulk", &[("verb", "retry"), ("state", "dead"), ("destination", name)]);
    let its = |state| [("state", state), ("destination", name)];
    let settings = ctx.settings.destinations.iter().find(|destination| destination.name == name);
    html! {
        section.card.destination {
            div.heading { h3 { (name) } (show::state(state_name(status, activity))) }
            p.quiet {
                @if let Some(settings) = settings {
                    @match settings.filter.takes {
                        Takes::Events(_) => "Events to ",
                        Takes::Facts(_) => "Facts to ",
                        Takes::Tables => "Tables in the schema ",
                    }
                    // The rest of a URL may hold a secret.
                    @match &settings.target {
                        Target::Http(endpoint) => (endpoint.url.origin().ascii_serialization()),
                        Target::Handler(_) => "a handler in this process",
                        Target::Tables(tables) => (tables.schema),
                    }
                } @else {
                    "Not in the config. Put it back, or run " code { "tillhook retire " (name) } "."
                }
            }
            @if let Some(tables) = &status.tables {
                div.counts {
                    span { strong { (words::number(counts.waiting)) } " waiting" }
                    span { strong { (words::number(counts.done)) } " rows written" }
                }
                @if tables.filling { p.note { "The tables are being filled." } }
                @if let Some(refusal) = &tables.refusal { p.note.bad { "Can't write " (refusal) } }
            } @else {
                div.counts {
                    @for (state, count) in states {
                        a.alarm[state == "dead" && count > 0] href=(link("deliveries", &its(state))) {
                            strong { (words::number(count)) } " " (state)
                        }
                    }
                }
            }
            @if let (Some(since), Some(cause)) = (status.outage_since, &status.outage_cause) {
                p.note.bad { "Went down " (ago(since, ctx.now)) ": " (cause) }
            }
            div.actions {
                @if counts.dead > 0 { a.button.primary href=(retry_all) { "Retry the dead…" } }
                @if status.tables.is_some() && settings.is_some() { (button("Fill again", "refill")) }
                @match status.state {
                    DestinationState::Paused => (button("Resume", "resume")),
                    DestinationState::Missing => {},
                    _ => (button("Pause", "pause")),
                }
            }
        }
    }
}

fn graphs(ctx: &PageContext) -> Markup {
    let asked = ctx.parameter("span");
    let (span, minutes) = SPANS.into_iter().find(|(name, _)| asked.as_deref() == Some(name)).unwrap_or(SPANS[1]);
    let points = ctx.engine.series(Duration::from_secs(minutes * 60));
    let bars = |value: &dyn Fn(&Point) -> f64, join: fn(f64, f64) -> f64| {
        let groups = points.chunks(points.len().div_ceil(BARS).max(1));
        groups
            .filter_map(|group| Some((group.first()?.at, group.iter().map(value).fold(0.0, join))))
            .collect::<Vec<_>>()
    };
    let total = |value: fn(&Point) -> u64| points.iter().map(value).sum::<u64>();
    let whole: fn(f64) -> String = |value| words::number(value as u64);
    let counted = |title, tone, remark, value: fn(&Point) -> f64| {
        let bars = bars(&value, |sum, more| sum + more);
        Chart { title, tone, remark, figure: whole(bars.iter().map(|(_, value)| value).sum()), bars, unit: whole }
    };
    let timed = |title, value: fn(&Point) -> Option<f64>| {
        let latest = points.iter().rev().find_map(value);
        let (figure, remark) =
            latest.map_or(("–".to_owned(), ""), |ms| (words::milliseconds(ms), "latest 95th percentile"));
        Chart {
            title,
            tone: Tone::Quiet,
            figure,
            remark: remark.to_owned(),
            bars: bars(&|point| value(point).unwrap_or(0.0), f64::max),
            unit: words::milliseconds,
        }
    };
    let duplicates = words::count(total(|point| point.duplicates), "duplicate", "duplicates");
    let accepted = words::number(total(|point| point.delivered));
    let charts = [
        counted("Events", Tone::Busy, format!("stored, {duplicates} dropped"), |point| point.events as f64),
        counted("Rejections", Tone::Bad, "refused".to_owned(), |point| point.rejections as f64),
        timed("Time to answer Stripe", |point| point.answer_ms),
        counted("Retries", Tone::Warn, format!("failed attempts, {accepted} accepted"), |point| point.retries as f64),
        Chart {
            title: "Backlog",
            tone: Tone::Busy,
            figure: words::number(ctx.status.unapplied + ctx.status.deliveries.waiting),
            remark: "waiting now".to_owned(),
            bars: bars(&|point| point.backlog as f64, f64::max),
            unit: whole,
        },
        timed("Time to deliver", |point| point.delivery_ms),
    ];
    html! {
        div.heading {
            h2 { "Traffic " span.quiet { "on this instance, since it started" } }
            (tabs(ctx, "span", span, SPANS.map(|(name, _)| (name, name))))
        }
        div.grid { @for chart in charts { (chart.render()) } }
    }
}
