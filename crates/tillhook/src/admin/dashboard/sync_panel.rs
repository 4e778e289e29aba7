//! The panel that asks Stripe for events that never arrived.

use maud::{Markup, html};

use super::{
    context::PageContext,
    error::{PageError, PageResult},
    flash::{Done, Flash},
    forms::Fields,
    show::{ago, prose, words},
};
use crate::{
    query::Scope,
    sync::{JobState, SyncOptions, SyncProgress},
};

pub(super) struct SyncPanel {
    pub markup: Markup,
    pub is_running: bool,
}

/// A line for each source that can ask Stripe, with the latest sync that a person started.
pub(super) async fn read(ctx: &PageContext) -> Result<SyncPanel, PageError> {
    let mut syncs = Vec::new();
    for source in ctx.settings.sources.iter().filter(|source| source.can_read()) {
        let scope = Scope { source: Some(source.name.clone()), account: None };
        syncs.push((source.name.as_str(), ctx.engine.sync_progress(&scope).await?));
    }
    let markup = html! {
        section.card.recovery {
            h3 { "Does Stripe show an event that isn't here?" }
            @if syncs.is_empty() {
                p.quiet { "Resend it from Stripe's Workbench. With an API key, tillhook would fetch it itself." }
            }
            @for (source, sync) in &syncs {
                div.heading {
                    p.quiet { @if ctx.has_several_sources() { b { (source) ": " } } (summary(sync.as_ref(), ctx)) }
                    @if !is_running(sync) { (ctx.button("Fetch missed events", "sync", &[("source", *source)])) }
                }
            }
        }
    };
    Ok(SyncPanel { markup, is_running: syncs.iter().any(|(_, sync)| is_running(sync)) })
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
    if !is_running(&ctx.engine.sync_progress(&scope).await?) {
        ctx.engine.start_sync(&scope, SyncOptions::default()).await?;
    }
    Flash::of(Done::Synced).show_on(&ctx.back())
}
