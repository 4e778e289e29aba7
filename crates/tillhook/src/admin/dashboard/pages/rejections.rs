//! The requests that were refused, by cause.

use maud::html;

use super::list::rows;
use crate::{
    AlertKind,
    admin::dashboard::{
        context::PageContext,
        error::PageResult,
        layout::{NavItem, Refresh},
        show::{Finding, Tone, ago, badge, prose, words},
        sync_panel,
    },
    engine::dashboard::{RejectionGroup, RejectionState},
};

pub async fn list(ctx: PageContext) -> PageResult {
    let groups = ctx.engine.rejection_groups();
    // An alert is in the database, so it outlasts the restart that a new secret needs.
    let alerts = ctx.status.alerts.iter().filter(|alert| alert.kind == AlertKind::SignaturesFailing).map(|alert| {
        let end = html! {
            p { "The last sign of it was " (ago(alert.last_seen, ctx.now)) ". It is over when an event is accepted." }
        };
        Finding::new(Tone::Bad, format!("Events were rejected at {}", alert.subject), prose(&alert.text))
            .followed_by(end)
    });
    let nothing = "This instance has rejected no request since it started.";
    let row = |RejectionGroup { latest, first_at, count, state }: &RejectionGroup| {
        let tone = if *state == RejectionState::Ongoing { Tone::Bad } else { Tone::Quiet };
        html! {
            td.lead { (badge(tone, &latest.cause.replace('_', " "))) @if *count > 1 { " × " (words::number(*count)) } }
            td.wide {
                (prose(&latest.detail))
                span.detail {
                    @match state {
                        RejectionState::Ongoing => "Not over: no event has been accepted since.",
                        RejectionState::Over(at) => { "Over: an event was accepted " (ago(*at, ctx.now)) "." },
                        RejectionState::Unknown => "Nothing shows that Stripe sent this.",
                    }
                }
            }
            td { (latest.source.as_deref().unwrap_or_default()) }
            td { (ago(latest.at, ctx.now)) @if *count > 1 { span.detail { "first " (ago(*first_at, ctx.now)) } } }
        }
    };
    let sync_panel = sync_panel::read(&ctx).await?;
    let content = html! {
        div.heading { h1 { "Rejections" } }
        p.intro {
            "The requests that this instance has refused. Nothing of them is stored. In live mode Stripe tries \
            again for three days, so mend the cause before then."
        }
        @for alert in alerts { (alert) }
        (rows(&["Cause", "What to do", "Source", "Latest"], &groups, nothing, row))
        (sync_panel.markup)
    };
    let refresh = if sync_panel.is_running { Refresh::Quickly } else { Refresh::Slowly };
    ctx.page(NavItem::Rejections, "Rejections", refresh, content)
}
