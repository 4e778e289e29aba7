//! The front for plans that are given by hand.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tillhook_core::ledger::{Kind, Ledger};

use super::Engine;
use crate::{
    query::{Grant, LedgerFilter, Page, Paging, RequestError, Scope},
    store::grants::{GrantChange, NoSuchPlan},
};

/// Stripe's own limit on a value in metadata, where references come from. It is room for a note too.
const MAX_TEXT_CHARS: usize = 500;

/// How a plan is given. The default is for good, with no note.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GrantOptions {
    /// How long it lasts, from now. [`Duration::MAX`] is for good, even for a plan that would be given as a pack.
    pub lasts: Option<Duration>,
    /// Why it is given.
    pub note: Option<String>,
}

/// Which grants are wanted. The default is all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::IntoParams))]
#[serde(default)]
pub struct GrantFilter {
    /// Only those of the user with this reference.
    pub reference: Option<String>,
    /// Only those that give their plan now, or only those that don't.
    pub active: Option<bool>,
}

impl Engine {
    /// Gives a user a plan by hand, with its credits each month. A grant that is running gets the new end, and the new
    /// note if there is one. A [pack](crate::Plans::is_pack) that is given with no time gives only its credits, once.
    ///
    /// # Errors
    ///
    /// If the scope names no source, the plan is not in force or is the default, the reference is a customer's id, or
    /// the database doesn't answer.
    pub async fn grant(
        &self,
        scope: &Scope,
        reference: &str,
        plan: &str,
        options: GrantOptions,
    ) -> Result<Grant, RequestError> {
        let GrantOptions { lasts, note } = options;
        let is_too_long = |text: &str| text.chars().count() > MAX_TEXT_CHARS;
        let problem = if reference.trim() != reference || reference.is_empty() || is_too_long(reference) {
            format!("a reference has 1 to {MAX_TEXT_CHARS} characters, and no spaces around it")
        } else if reference.starts_with("cus_") {
            "a plan is given to a user and not to a Stripe customer; give your own id for the user".to_owned()
        } else if note.as_deref().is_some_and(is_too_long) {
            format!("a note has at most {MAX_TEXT_CHARS} characters; shorten it")
        } else if lasts.is_some_and(|lasts| lasts.as_secs() == 0) {
            "a grant lasts for at least a second; leave the time out to give it for good".to_owned()
        } else {
            return self.change_grant(scope, reference, plan, GrantChange::Give { lasts, note }).await;
        };
        Err(RequestError::Invalid(problem))
    }

    /// Ends a grant now. What the user has paid for stays. It is safe to repeat.
    ///
    /// # Errors
    ///
    /// If the scope names no source, the user was never given that plan, or the database doesn't answer.
    pub async fn revoke(&self, scope: &Scope, reference: &str, plan: &str) -> Result<Grant, RequestError> {
        self.change_grant(scope, reference, plan, GrantChange::Revoke).await
    }

    async fn change_grant(
        &self,
        scope: &Scope,
        reference: &str,
        plan: &str,
        change: GrantChange,
    ) -> Result<Grant, RequestError> {
        let settings = self.settings();
        let scope = scope.resolve(&settings)?;
        let changing = self.inner.store.change_grant(scope, reference.into(), plan.into(), change, settings.clone());
        let (grant, recorded) = changing.await?.map_err(|NoSuchPlan(names)| {
            RequestError::Invalid(match names.as_slice() {
                [] => "no plan that could be given is in force; add one to `[plans]`".to_owned(),
                names => format!("{plan:?} is not a plan that can be given; choose from {}", names.join(", ")),
            })
        })?;
        recorded.announce(&self.inner.signals, &settings);
        grant.ok_or_else(|| {
            let text = "this user was never given that plan by hand; what was paid for is ended in Stripe";
            RequestError::NotFound(text.to_owned())
        })
    }

    /// Lists the latest grant of each plan to each user, ended ones included. A user's all come in one page.
    ///
    /// # Errors
    ///
    /// If the scope names no source, or the database doesn't answer.
    pub async fn grants(
        &self,
        scope: &Scope,
        filter: &GrantFilter,
        paging: Paging,
    ) -> Result<Page<Grant>, RequestError> {
        let scope = scope.resolve(&self.settings())?;
        let Some(reference) = filter.reference.clone() else {
            let status = filter.active.map(|is_active| if is_active { "active" } else { "inactive" }.to_owned());
            let filter = LedgerFilter { status, ..LedgerFilter::default() };
            return Ok(self.inner.store.list_ledger(scope, filter, paging, Kind::Grant, Ledger::grant_in_row).await?);
        };
        let mut data = self.inner.store.ask_ledger(scope, move |ledger| ledger.grants(&reference)).await?;
        data.retain(|grant| filter.active.is_none_or(|is_active| grant.active == is_active));
        Ok(Page { data, next: None })
    }
}
