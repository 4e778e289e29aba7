//! The panel that asks Stripe for events that never arrived.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::{
    context::PageContext,
    error::{PageError, PageResult},
    flash::{Done, Flash},
    forms::Fields,
    show::{ago, prose, with_code, words},
};
use crate::{
    query::Scope,
    sync::{JobState, SyncOptions, SyncProgress},
};

pub(super) struct SyncPanel {
    pub markup: Markup,
    pub is_running: bool,
}

/// The connected accounts that destinations take from a source, as they name them.
fn connected<'a>(ctx: &'a PageContext, source: &str) -> BTreeSet<&'a String> {
    let filters = ctx.settings.destinations.iter().map(|it| &it.filter).filter(|it| it.covers_source(source));
    filters.flat_map(|it| &it.accounts).filter(|name| *name != "self").collect()
}

/// What one button asks for: the source's own account, and each connected one that a destination names.
fn scopes(ctx: &PageContext, source: Option<&str>) -> Vec<Scope> {
    let named = source.into_iter().flat_map(|it| connected(ctx, it)).filter(|name| *name != "*").cloned().map(Some);
    [None].into_iter().chain(named).map(|account| Scope { source: source.map(str::to_owned), account }).collect()
}

/// A line for each account that can be asked about, with the latest sync that a person started.
pub(super) async fn read(ctx: &PageContext) -> Result<SyncPanel, PageError> {
    let sources = || ctx.settings.sources.iter().filter(|source| source.can_read());
    let mut syncs = Vec::new();
    for source in sources() {
        for scope in scopes(ctx, Some(&source.name)) {
            let sync = ctx.engine.sync_progress(&scope).await?;
            syncs.push((source.name.as_str(), scope.account, sync));
        }
    }
    let markup = html! {
        section.card.recovery {
            h3 { "Does Stripe show an event that isn't here?" }
            @if syncs.is_empty() {
                p.quiet { "Resend it from Stripe's Workbench. With an API key, tillhook would fetch it itself." }
            }
            @for (source, account, sync) in syncs.iter().filter(|(_, account, sync)| account.is_none() || sync.is_some()) {
                div.heading {
                    p.quiet {
                        @if ctx.has_several_sources() { b { (source) ": " } }
                        @if let Some(account) = account { b { (account) ": " } }
                        (summary(sync.as_ref(), ctx))
                    }
                    @if account.is_none() && !is_running(sync) {
                        (ctx.button("Fetch missed events", "sync", &[("source", *source)]))
                    }
                }
            }
            @if sources().any(|source| connected(ctx, &source.name).iter().any(|name| *name == "*")) {
                p.quiet { (with_code("For a connected account that no destination names, run `tillhook sync --account ID`.")) }
            }
        }
    };
    Ok(SyncPanel { markup, is_running: syncs.iter().any(|(.., sync)| is_running(sync)) })
}

fn is_running(sync: &Option<SyncProgress>) -> bool {
    sync.as_ref().is_some_and(|sync| sync.standing.state == JobState::Running)
}

fn summary(sync: Option<&SyncProgress>, ctx: &PageContext) -> Markup {
    let Some(sync) = sync else { return html! { "Stripe keeps events for 30 days. None is stored twice." } };
    let asked = ago(sync.started_at, ctx.now);
    html! {
        @match sync.standing.state {
            JobState::Running => {
                "Asking Stripe: " (words::number(sync.listed)) " listed so far, " (words::number(sync.missing))
                " missing."
            },
            JobState::Done => { "Asked " (asked) ": " (words::count(sync.recovered, "event", "events")) " recovered." },
            JobState::Failed => { "Asked " (asked) ", in vain." },
        }
        @if let Some(error) = &sync.standing.error { " " (prose(error)) }
    }
}

pub(super) async fn start(ctx: PageContext, Fields(scope): Fields<Scope>) -> PageResult {
    let mut started = 0;
    for scope in scopes(&ctx, scope.source.as_deref()) {
        if !is_running(&ctx.engine.sync_progress(&scope).await?) {
            ctx.engine.start_sync(&scope, SyncOptions::default()).await?;
            started += 1;
        }
    }
    Flash::counting(Done::Synced, started, 0).show_on(&ctx.back())
}
