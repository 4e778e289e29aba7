//! Looking up access, which an app does on every request.

use std::sync::Arc;

use tillhook_core::{
    fact,
    ledger::{Key, Ledger, Missing, Rules, Scope, default_access},
};

use super::{
    Store, StoreError, codec,
    driver::{Access, Tx},
    ledger::WorkingSets,
    rules,
    value::params,
};
use crate::settings::Settings;

/// What a person's own rows say of their access.
pub(crate) enum Glance {
    Found(Option<Box<fact::Access>>),
    /// It takes further rows, or one can't be read. [`Store::access`] deals with both.
    Undecided,
}

/// Some rows and the rules in force, as of one moment.
struct Snapshot {
    /// In the order in which they were asked for.
    states: Vec<Option<Vec<u8>>>,
    rules: Option<Vec<u8>>,
}

impl Store {
    /// The access of a customer or a user. Someone unknown has the default plan, if there is one.
    pub(crate) async fn access(
        &self,
        scope: Scope,
        id: String,
        settings: Arc<Settings>,
    ) -> Result<Option<fact::Access>, StoreError> {
        self.transact(Access::Read, async move |tx| {
            let mut sets = WorkingSets::default();
            let set = sets.open(scope);
            match sets.ask(&tx, set, |ledger| ledger.access(&id)).await? {
                None => {
                    let in_force = rules::in_force(&tx, &settings.rules).await?;
                    Ok(default_access(&id, &in_force.plans))
                }
                known => Ok(known),
            }
        })
        .await
    }

    /// The same for many people, in one trip to the database.
    pub(crate) async fn glance_at_access(
        &self,
        people: Vec<(Scope, String)>,
        settings: Arc<Settings>,
    ) -> Result<Vec<Glance>, StoreError> {
        self.transact(Access::LookUp, async move |tx| {
            let keys: Vec<_> = people.iter().map(|(_, id)| Ledger::access_keys(id)).collect();
            let wanted =
                people.iter().zip(&keys).flat_map(|((scope, _), keys)| keys.iter().map(move |key| (scope, key)));
            let Snapshot { states, rules } = snapshot(&tx, wanted.collect()).await?;
            let in_force = std::cell::LazyCell::new(|| match &rules {
                Some(text) => serde_json::from_slice::<Rules>(text).ok(),
                None => Some(settings.rules.clone()),
            });
            let mut states = states.into_iter();
            let glances = people.into_iter().zip(keys).map(|((scope, id), keys)| {
                let mut ledger = Ledger::new(scope);
                for (key, state) in keys.into_iter().zip(&mut states) {
                    // A damaged row stays missing, so it spoils only its own answer.
                    _ = ledger.load(key, state.map(|state| codec::unpack_state(&state)).as_deref());
                }
                match ledger.access(&id) {
                    Err(Missing(_)) => Glance::Undecided,
                    Ok(_) if ledger.has_unreadable_row() => Glance::Undecided,
                    Ok(Some(access)) => Glance::Found(Some(Box::new(access))),
                    Ok(None) => in_force.as_ref().map_or(Glance::Undecided, |rules| {
                        Glance::Found(default_access(&id, &rules.plans).map(Box::new))
                    }),
                }
            });
            Ok(glances.collect())
        })
        .await
    }
}

async fn snapshot(tx: &Tx, wanted: Vec<(&Scope, &Key)>) -> Result<Snapshot, StoreError> {
    let runs = wanted.iter().map(|(scope, key)| {
        params![&key.id, key.kind.as_str(), &scope.source, scope.account.as_deref().unwrap_or_default()]
    });
    let runs: Vec<_> = runs.collect();
    if tx.connection.commits_in_one() {
        // See `postgres/look_up.sql`.
        let mut states: Vec<_> = tx.query_each("SELECT * FROM tillhook.look_up(?1, ?2, ?3, ?4)", runs).await?;
        return Ok(Snapshot { rules: states.pop().flatten(), states });
    }
    let sql = "SELECT state FROM ledger WHERE id = ?1 AND kind = ?2 AND source = ?3 AND account = ?4";
    let states = tx.select_each(sql, runs).await?.into_iter().map(|mut found| found.pop()).collect();
    let rules = tx.first::<String>("SELECT rules FROM ledger_state", &[]).await?;
    Ok(Snapshot { states, rules: rules.map(String::into_bytes) })
}
