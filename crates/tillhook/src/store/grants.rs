//! Giving and ending plans by hand. A grant is a row of the ledger, so whatever keeps or copies that does the same for it.

use std::{sync::Arc, time::Duration};

use tillhook_core::{
    fact::Grant,
    ledger::{Observation, Scope},
};

use super::{
    Store, StoreError,
    driver::Access,
    ledger::WorkingSets,
    record::{Recorded, record},
    rules,
    work::{NewReply, Work},
};
use crate::settings::Settings;

#[derive(Clone)]
pub(crate) enum GrantChange {
    Give { lasts: Option<Duration>, note: Option<String> },
    Revoke,
}

/// A plan that can't be given, with the names of those that can.
pub(crate) struct NoSuchPlan(pub Vec<String>);

impl Store {
    /// Gives the grant as it now stands, if there ever was one, and the facts that follow.
    pub(crate) async fn change_grant(
        &self,
        scope: Scope,
        reference: String,
        plan: String,
        change: GrantChange,
        settings: Arc<Settings>,
    ) -> Result<Result<(Option<Grant>, Recorded), NoSuchPlan>, StoreError> {
        self.transact(Access::Exclusive, async move |tx| {
            let observation = match change {
                GrantChange::Revoke => Observation::revoke(&reference, &plan),
                GrantChange::Give { lasts, note } => {
                    let plans = rules::in_force(&tx, &settings.rules).await?.plans;
                    let names: Vec<_> = plans.iter().filter(|it| !it.default).map(|it| it.name.clone()).collect();
                    if !names.contains(&plan) {
                        return Ok(Err(NoSuchPlan(names)));
                    }
                    if lasts.is_none() && plans.is_pack(&plan) {
                        Observation::grant_pack(&reference, &plan, note)
                    } else {
                        Observation::grant(&reference, &plan, lasts, note)
                    }
                }
            };
            let work = Work::Reply(Box::new(NewReply::new(&scope.source, scope.account.as_deref(), observation)));
            let recorded = record(&tx, &[work], &settings.rules, None).await?;
            if recorded.has_deferred {
                return Err(StoreError::unavailable("a later release of tillhook wrote this; ask one that is as new"));
            }
            let mut sets = WorkingSets::default();
            let set = sets.open(scope);
            let grant = sets.ask(&tx, set, |ledger| ledger.grant(&reference, &plan)).await?;
            Ok(Ok((grant, recorded)))
        })
        .await
    }
}
