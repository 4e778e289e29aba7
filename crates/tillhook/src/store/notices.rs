//! Whether notices are still true: the facts that tell the buyer of something ahead, or ask them to act.

use tillhook_core::{
    fact::{
        Fact, SubscriptionActionRequired, SubscriptionPaymentFailed, SubscriptionRenewing, SubscriptionTrialEnding,
        TypedFact,
    },
    ledger::Scope,
};

use super::{MessageKey, StoreError, codec, driver::Tx, ledger::WorkingSets, value::params};

/// How a notice stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notice {
    Stands,
    /// With the reason.
    False(&'static str),
    /// The ledger is catching up, and may yet learn that it is false.
    InDoubt,
}

pub(super) fn is_notice(kind: &str) -> bool {
    let demands = [SubscriptionPaymentFailed::KIND, SubscriptionActionRequired::KIND];
    demands.contains(&kind) || [SubscriptionTrialEnding::KIND, SubscriptionRenewing::KIND].contains(&kind)
}

/// How each of these facts stands. One whose body or row can't be read is taken to be true.
pub(super) async fn judge(tx: &Tx, facts: &[MessageKey]) -> Result<Vec<Notice>, StoreError> {
    if facts.is_empty() {
        return Ok(Vec::new());
    }
    let sql = "SELECT body, coalesce((SELECT 1 FROM sync_jobs j
                   WHERE j.source = f.source AND j.account = f.account AND catch_up_to IS NOT NULL), 0)
               FROM facts f WHERE seq = ?1";
    let runs: Vec<_> = facts.iter().map(|fact| params![-fact.0]).collect();
    let found: Vec<Vec<(Option<Vec<u8>>, bool)>> = tx.select_each(sql, runs).await?;
    let mut sets = WorkingSets::default();
    let mut notices = Vec::new();
    for (packed, is_catching_up) in found.into_iter().map(|mut rows| rows.pop().unwrap_or_default()) {
        let fact = packed.and_then(|packed| serde_json::from_slice(&codec::unpack(&packed).ok()?).ok());
        let why = match fact {
            Some(fact) => why_false(tx, &mut sets, fact).await?,
            None => None,
        };
        notices.push(why.map_or(if is_catching_up { Notice::InDoubt } else { Notice::Stands }, Notice::False));
    }
    Ok(notices)
}

async fn why_false(tx: &Tx, sets: &mut WorkingSets, fact: Fact) -> Result<Option<&'static str>, StoreError> {
    let Fact { source, account, livemode, data, .. } = fact;
    let set = sets.open(Scope { source, account, livemode });
    loop {
        let keys = match sets.get(set).why_false(&data) {
            Ok(why) => return Ok(why),
            Err(missing) => missing.0.into_iter().map(|key| (set, key)).collect(),
        };
        match sets.load_missing(tx, keys).await {
            Err(StoreError::Data(_)) => return Ok(None),
            loaded => loaded?,
        }
    }
}
