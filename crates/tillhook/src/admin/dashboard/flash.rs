//! The message that a page shows after an action.

use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    error::PageResult,
    show::{Tone, words::count},
};
use crate::{DestinationState, DestinationStatus};

/// What an action did. The next page's address carries it, so it is fixed words and numbers, never free text.
#[derive(Deserialize)]
pub(super) struct Flash {
    done: Done,
    /// How many things it changed.
    count: u64,
    /// How many more it couldn't act on.
    left: u64,
    /// The state of a destination that keeps what was queued from going out.
    held: DestinationState,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub(super) enum Done {
    Retried,
    Dismissed,
    Sent,
    Paused,
    Pausing,
    Resumed,
    Refilling,
    Synced,
    Granted,
    Shortened,
    Credited,
    Revoked,
}

impl Flash {
    pub fn of(done: Done) -> Self {
        Self::counting(done, 1, 0)
    }

    pub fn counting(done: Done, count: u64, left: u64) -> Self {
        Self { done, count, left, held: DestinationState::Healthy }
    }

    /// A repeat changes nothing.
    pub fn unless(self, is_repeat: bool) -> Self {
        if is_repeat { Self::counting(self.done, 0, 0) } else { self }
    }

    /// Names the destinations that the action gave work to.
    pub fn at<'a>(self, destinations: impl IntoIterator<Item = &'a DestinationStatus>) -> Self {
        let held = destinations.into_iter().map(|it| it.state).find(|state| *state != DestinationState::Healthy);
        Self { held: held.filter(|_| self.count > 0).unwrap_or(self.held), ..self }
    }

    pub fn show_on(&self, page: &str) -> PageResult {
        let Self { done, count, left, held } = self;
        let separator = if page.contains('?') { '&' } else { '?' };
        let held = format!("{held:?}").to_lowercase();
        Ok(Redirect::to(&format!("{page}{separator}done={done:?}&count={count}&left={left}&held={held}"))
            .into_response())
    }

    pub fn render(&self) -> Markup {
        let is_held = self.held != DestinationState::Healthy;
        let tone = match self.count {
            _ if is_held || self.left > 0 => Tone::Warn,
            0 => Tone::Quiet,
            _ if matches!(self.done, Done::Shortened) => Tone::Warn,
            _ => Tone::Good,
        };
        let deliveries = count(self.count, "delivery", "deliveries");
        html! {
            p class={ "note flash " (tone.class()) } role="status" {
                @match (self.done, self.count) {
                    (_, 0) if self.left > 0 => "Nothing changed.",
                    (Done::Dismissed, 0) => "Dismissed already or changed since, so nothing more was done.",
                    (Done::Sent, 0) => "It was sent already, as this delivery. No second one was made.",
                    (Done::Synced, 0) => "Stripe is being asked already, so nothing more was done.",
                    (done, 0) => { (format!("{done:?}")) " already, so nothing more was done." },
                    (Done::Retried, _) if is_held => { "Put " (deliveries) " back to wait." },
                    (Done::Retried, _) => { "Queued " (deliveries) " for another attempt." },
                    (Done::Dismissed, _) => { "Dismissed " (deliveries) ". A retry undoes this." },
                    (Done::Sent, _) if is_held => "Made this new delivery, which has to wait.",
                    (Done::Sent, _) => "Queued this new delivery.",
                    (Done::Synced, _) => "Asked Stripe for missed events.",
                    (Done::Paused, _) => "Paused. Deliveries wait, and use up no attempts.",
                    (Done::Pausing, _) => "Pausing. The deliveries that are under way finish, and the rest wait.",
                    (Done::Resumed, _) => { "Resumed." @if !is_held { " What was waiting is on its way." } },
                    (Done::Refilling, _) => "Every row is being checked, and written again if it is wrong.",
                    (Done::Granted, _) => "Granted. The user has the plan now.",
                    (Done::Shortened, _) => "The user had this grant for longer, and it now ends sooner.",
                    (Done::Credited, _) => "Granted the pack's credits. A pack gives no access.",
                    (Done::Revoked, _) => "Revoked. What the user has paid for stays.",
                }
                @match self.held {
                    DestinationState::Paused => " Nothing goes to a paused destination until it is resumed.",
                    DestinationState::Missing => " Nothing goes to a destination until it is back in the config.",
                    DestinationState::Outage => " A destination that is down gets its deliveries once it answers.",
                    DestinationState::Healthy => {},
                }
                @if self.left > 0 { " " (left_out(self.left)) }
            }
        }
    }
}

pub(super) fn left_out(number: u64) -> String {
    let deliveries = count(number, "delivery is", "deliveries are");
    format!("{deliveries} left out: in flight, sent again since, or of a retired destination or source.")
}
