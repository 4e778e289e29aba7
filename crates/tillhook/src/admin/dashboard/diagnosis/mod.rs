//! Gives each purchase that a search leads to one verdict.
//!
//! A verdict has two halves: what Stripe says of the purchase (`standing`), and whether the app was told (`reach`).
//! It is green only if the first is that all is paid, and the second that the news was accepted.

mod buyers;
mod deliveries;
mod events;
mod gather;
mod purchase;
mod reach;
mod standing;

use std::{cmp::Reverse, collections::HashSet};

pub use buyers::Buyer;
pub use deliveries::{about_deliveries, about_outdated, send_button};
pub use events::about_events;
use maud::{Markup, html};
pub use purchase::{Purchase, Subscribed, What};
pub use standing::{IN_DOUBT, of_subscription};

use super::{
    context::PageContext,
    error::PageError,
    show::{self, Finding, Tone, money, term},
};
use crate::{
    DeliveryState,
    query::{Subject, Timeline, TimelineEntry},
};

/// All that there is to say of one purchase.
pub struct Verdict {
    id: String,
    /// Names the purchase.
    subject: Markup,
    /// Whether the search was for it.
    pub is_named: bool,
    pub findings: Vec<Finding>,
}

impl Verdict {
    fn tone(&self) -> Tone {
        self.findings.iter().map(|finding| finding.tone).max().unwrap_or(Tone::Quiet)
    }

    pub fn needs_attention(&self) -> bool {
        self.tone() > Tone::Good
    }

    pub fn render(&self) -> Markup {
        html! {
            article class={ "verdict " (self.tone().class()) } data-of=(self.id) {
                p.subject { (self.subject) }
                @for finding in &self.findings { (finding) }
            }
        }
    }
}

/// The people that a search found, each with their purchases, the one that was searched for first.
pub async fn buyers(timeline: &Timeline, ctx: &PageContext) -> Result<Vec<Buyer>, PageError> {
    Ok(buyers::group(gather::purchases(timeline, ctx).await?, timeline, ctx))
}

/// A buyer's verdicts: what was searched for, then what needs attention, then the rest.
pub fn verdicts(buyer: &Buyer, ctx: &PageContext) -> Vec<Verdict> {
    let mut judged: Vec<_> = buyer.purchases.iter().map(|purchase| (verdict(purchase, buyer, ctx), purchase)).collect();
    judged.sort_by_key(|(verdict, purchase)| {
        let urgency = Some(verdict.tone()).filter(|_| verdict.needs_attention());
        let is_subscription = matches!(purchase.what, What::Subscription(_));
        let latest = purchase.messages.iter().map(|message| message.entry.at).max();
        Reverse((purchase.relevance, urgency, is_subscription, verdict.tone(), latest))
    });
    judged.into_iter().map(|(verdict, _)| verdict).collect()
}

fn verdict(purchase: &Purchase, buyer: &Buyer, ctx: &PageContext) -> Verdict {
    let standing = standing::of(purchase, buyer, ctx);
    let mut problems = about_events(purchase.messages.iter().map(|message| &message.entry.subject));
    problems.extend(reach::problems(purchase, &standing, ctx));
    problems.sort_by_key(|finding| Reverse(finding.tone));
    if problems.iter().all(|finding| finding.tone == Tone::Quiet) {
        problems.splice(..0, reach::outcome(purchase, &standing, ctx));
    }
    Verdict {
        id: purchase.id.clone(),
        subject: label(purchase, ctx),
        is_named: purchase.relevance > purchase::Relevance::Nearby,
        findings: standing.finding.into_iter().chain(problems).collect(),
    }
}

fn label(Purchase { scope, id, what, owner, .. }: &Purchase, ctx: &PageContext) -> Markup {
    let (noun, amount) = match what {
        What::Order(it, _) => ("Order", money::amount(it.amount, it.currency.as_deref())),
        What::Subscription(_) => ("Subscription", None),
        What::Invoice(it) => ("Invoice", money::amount(it.amount, it.currency.as_deref())),
        What::Payment(_) => ("Payment", None),
    };
    html! {
        b { (noun) @if let Some(number) = &owner.number { " " (term(number)) } } " " (term(id))
        @if let Some(amount) = amount { " · " span.amount { (amount) } }
        @if let Some(user) = &owner.user { " · for " (term(user)) }
        " " (show::scope(scope, ctx.has_several_sources()))
    }
}

/// What is wrong with the events and facts that no purchase's verdict covers.
pub async fn leftovers(timeline: &Timeline, buyers: &[Buyer], ctx: &PageContext) -> Result<Option<Verdict>, PageError> {
    let messages = buyers.iter().flat_map(|buyer| &buyer.purchases).flat_map(|purchase| &purchase.messages);
    let covered: HashSet<_> = messages.map(|message| name(&message.entry.subject)).collect();
    let left = || timeline.entries.iter().filter(|entry| !covered.contains(&name(&entry.subject)));
    let unfinished = left().filter(|entry| is_unfinished(entry)).map(|entry| name(&entry.subject));
    let messages = ctx.messages(unfinished.collect()).await?;
    let mut findings = about_deliveries(messages.iter().filter(|message| reach::still_matters(message)), ctx);
    findings.extend(about_events(left().map(|entry| &entry.subject)));
    findings.sort_by_key(|finding| Reverse(finding.tone));
    Ok((!findings.is_empty()).then(|| Verdict {
        id: String::new(),
        subject: html! { b { @if covered.is_empty() { "Events and facts" } @else { "Other events and facts" } } },
        is_named: left().any(|entry| entry.subject.id() == timeline.matched),
        findings,
    }))
}

fn name(subject: &Subject) -> (&str, &str) {
    (subject.source(), subject.id())
}

fn is_unfinished(entry: &TimelineEntry) -> bool {
    entry.deliveries.iter().any(|one| matches!(one.delivery.state, DeliveryState::Waiting | DeliveryState::Dead))
}
