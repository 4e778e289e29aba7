//! What an audit finds in the ledger by itself. It runs in the background, and its result is kept for later views.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::Extension;
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use serde::Deserialize;
use tokio::{sync::watch, time::timeout};

use super::list::{table, tabs};
use crate::{
    Engine,
    admin::dashboard::{
        context::PageContext,
        error::{PageError, PageResult},
        forms::Fields,
        layout::{NavItem, Refresh},
        show::{Tone, ago, badge, prose, term, words},
    },
    audit::{Audit, AuditError, AuditFinding, AuditProgress, AuditRequest, AuditTotal, Basis},
    query::{Page, RequestError, Scope},
    worker::lock,
};

const TABS: [(&str, &str); 2] = [("", "The ledger"), ("stripe", "Also against Stripe")];
const HEADINGS: [&str; 5] = ["Finding", "Who", "A month", "What it shows", "What to do"];
/// Of each kind. The command lists the rest.
const MAX_SHOWN: usize = 100;
/// After this a view shows the audit's progress instead.
const WAIT: Duration = Duration::from_secs(2);
const KEEP_FOR: SignedDuration = SignedDuration::from_mins(10);
/// A ledger of fewer subscriptions costs no more to audit than a list does to show, so each view audits it afresh.
const KEEP_FROM: u64 = 500;

#[derive(Deserialize)]
pub struct AuditTab {
    #[serde(default)]
    against: String,
    /// The id of a run whose result is no longer wanted.
    #[serde(default)]
    replace: String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Subject {
    source: Option<String>,
    account: Option<String>,
    asks_stripe: bool,
}

#[derive(Clone)]
enum State {
    Running(Option<AuditProgress>),
    Ended(Timestamp, Arc<Result<Audit, AuditError>>),
}

#[derive(Clone)]
struct Run {
    id: String,
    state: watch::Receiver<State>,
}

impl Run {
    fn start(engine: Engine, Subject { source, account, asks_stripe }: Subject) -> Self {
        let (sender, state) = watch::channel(State::Running(None));
        let reporter = sender.clone();
        let request =
            AuditRequest::default().progress(move |progress| _ = reporter.send(State::Running(Some(progress))));
        let request = if asks_stripe { request } else { request.without_stripe() };
        tokio::spawn(async move {
            let outcome = engine.audit(&Scope { source, account }, request).await.map(shorten);
            _ = sender.send(State::Ended(engine.clock().now(), Arc::new(outcome)));
        });
        Self { id: fastrand::u64(..).to_string(), state }
    }

    fn has_expired(&self, now: Timestamp) -> bool {
        matches!(*self.state.borrow(), State::Ended(at, _) if now.duration_since(at) >= KEEP_FOR)
    }
}

/// The audits that views share.
#[derive(Clone, Default)]
pub struct Runs(Arc<Mutex<HashMap<Subject, Run>>>);

impl Runs {
    /// The run for `subject`, which is started if need be, and its state after a short wait.
    async fn follow(&self, ctx: &PageContext, subject: Subject, replace: &str) -> (String, State) {
        let Run { id, mut state } = {
            let mut runs = lock(&self.0);
            runs.retain(|_, run| run.id != replace && !run.has_expired(ctx.now));
            runs.entry(subject.clone()).or_insert_with(|| Run::start(ctx.engine.clone(), subject)).clone()
        };
        _ = timeout(WAIT, state.wait_for(|state| matches!(state, State::Ended(..)))).await.map(drop);
        let state = state.borrow().clone();
        let is_costly = |audit: &Audit| audit.basis != Basis::Ledger || audit.subscriptions >= KEEP_FROM;
        if matches!(&state, State::Ended(_, outcome) if !(**outcome).as_ref().is_ok_and(is_costly)) {
            lock(&self.0).retain(|_, run| run.id != id);
        }
        (id, state)
    }
}

fn shorten(mut audit: Audit) -> Audit {
    let kinds = audit.findings.chunk_by(|a, b| a.kind == b.kind);
    audit.findings = kinds.flat_map(|findings| findings.iter().take(MAX_SHOWN)).cloned().collect();
    audit
}

pub async fn page(
    ctx: PageContext,
    Extension(runs): Extension<Runs>,
    Fields(AuditTab { against, replace }): Fields<AuditTab>,
    Fields(scope): Fields<Scope>,
) -> PageResult {
    let sources = &ctx.settings.sources;
    let source = sources.iter().find(|source| scope.source.as_ref().is_none_or(|name| *name == source.name));
    let source = source.ok_or_else(|| PageError::unknown("source"))?;
    let subject =
        Subject { source: Some(source.name.clone()), account: scope.account, asks_stripe: !against.is_empty() };
    let (id, state) = runs.follow(&ctx, subject, &replace).await;
    let body = match &state {
        State::Running(progress) => under_way(*progress),
        State::Ended(at, outcome) => html! {
            (report(&ctx, (**outcome).as_ref().map_err(page_error)?))
            div.actions {
                a.button href=(ctx.with("replace", &id)) { "Audit again" }
                span.quiet { "This is from " (ago(*at, ctx.now.max(*at))) "." }
            }
        },
    };
    let content = html! {
        div.heading { h1 { "Audit" } @if source.can_read() { (tabs(&ctx, "against", &against, TABS)) } }
        @if ctx.has_several_sources() {
            div.heading.tools { form.filters action="audit" {
                label {
                    "Source" select name="source" {
                        @for one in sources { option selected[one.name == source.name] { (one.name) } }
                    }
                }
                button { "Audit" }
            } }
        }
        (body)
        p { "To compare who has access in your app, run " code { "tillhook audit users.csv" } "." }
    };
    ctx.page(NavItem::Audit, "Audit", Refresh::while_waiting(matches!(state, State::Running(_))), content)
}

fn page_error(error: &AuditError) -> RequestError {
    match error {
        AuditError::Store(error) => RequestError::Store(error.clone()),
        other => RequestError::Conflict(other.to_string()),
    }
}

fn under_way(progress: Option<AuditProgress>) -> Markup {
    html! {
        div.card.empty role="status" {
            h2 { "The audit is under way" }
            @if let Some(AuditProgress { stage, done }) = progress { p { (words::number(done)) " " (stage) } }
        }
    }
}

fn report(ctx: &PageContext, audit: &Audit) -> Markup {
    let page = Page { data: audit.findings.iter().collect(), next: None };
    let nothing = html! {
        h2 { "Nothing found in " (words::count(audit.subscriptions, "subscription", "subscriptions")) }
        p { "Nobody is subscribed twice, keeps access after a refund, or lacks a renewal." }
    };
    html! {
        @for total in &audit.totals { p { (summary(total)) } }
        @for note in &audit.notes { p { (prose(note)) } }
        (table(ctx, &page, &HEADINGS, nothing, |finding| row(finding)))
    }
}

fn summary(AuditTotal { kind, count, monthly }: &AuditTotal) -> Markup {
    let money: Vec<_> = monthly.iter().map(ToString::to_string).collect();
    html! {
        strong { (words::number(*count)) " " (kind.to_string().replace('_', " ")) }
        @if !money.is_empty() { ", with " (money.join(" + ")) " at stake each month" }
        @if *count > MAX_SHOWN as u64 { ". The first " (MAX_SHOWN) " are below" }
        "."
    }
}

fn row(finding: &AuditFinding) -> Markup {
    html! {
        td.lead { (badge(Tone::Warn, &finding.kind.to_string().replace('_', " "))) }
        td {
            @if let Some(customer) = &finding.customer { (term(customer)) }
            @if let Some(reference) = &finding.reference { span.detail { (term(reference)) } }
        }
        td { @if let Some(monthly) = &finding.monthly { strong.amount { (monthly) } } }
        td.wide { (finding.billing) @if let Some(stripe) = &finding.stripe { span.detail { "In Stripe: " (stripe) } } }
        td.wide { (prose(&finding.remedy)) }
    }
}
