//! Removes what has been found to be an erased person's.

use std::collections::BTreeMap;

use tillhook_core::{
    ledger::{self, Key, Kind, Ledger, Rules},
    pseudonym::is_address,
};

use super::redact;
use crate::store::{
    MessageKey, StoreError, codec,
    driver::Tx,
    personal::{self, LedgerRow},
    replies, table_changes,
};

/// Erases those of the messages that belong to `source`.
pub(super) async fn erase_messages(
    tx: &Tx,
    source: &str,
    keys: &[MessageKey],
    rules: &Rules,
) -> Result<(), StoreError> {
    let mut bodies = personal::bodies(tx, keys).await?;
    bodies.retain(|body| body.source == source);
    let work = personal::work(tx, &bodies.iter().map(|body| body.key).collect::<Vec<_>>()).await?;
    let mut emails = Vec::new();
    let mut kept = Vec::new();
    for body in bodies {
        let key = body.key;
        let json = body.unpack(tx).await?;
        emails.extend(personal::address_terms(&json).into_iter().map(|email| (email, key)));
        let redacted = work[&key].needs_body().then(|| redact::body(key, &json, rules)).flatten();
        kept.push((key, redacted.as_deref().map(codec::pack).transpose()?));
    }
    personal::drop_terms(tx, &emails)?;
    personal::drop_replies(tx, work.values())?;
    personal::write_bodies(tx, &kept).await?;
    personal::hold(tx, &work)
}

/// Erases the rows and replies with these ids, and their users' grants. It takes the customers among them off the rows
/// of references that are addresses, and deletes such a user once they have no customer.
pub(super) async fn erase_rows(tx: &Tx, source: &str, ids: &[String], rules: &Rules) -> Result<(), StoreError> {
    replies::delete_about(tx, source, ids).await?;
    let mut rows = rows_of(tx, source, ids).await?;
    let reference = |row: &LedgerRow| match row.key.kind {
        Kind::Subscription => row.view(Ledger::subscription)?.reference,
        Kind::Order => row.view(Ledger::user_of_order),
        _ => row.view(Ledger::access)?.reference,
    };
    let users: Vec<_> = rows.values().filter_map(reference).map(|it| Key::new(Kind::Reference, &it).id).collect();
    rows.extend(rows_of(tx, source, &users).await?.into_iter().filter(|(_, row)| row.key.kind == Kind::Reference));

    let is_erased = |customer: &str| ids.iter().any(|id| id == customer);
    let mut gone = Vec::new();
    let users: Vec<_> = rows.extract_if(.., |_, row| row.key.kind == Kind::Reference).collect();
    for (seq, user) in users {
        let mut theirs = rows_of(tx, source, &user.view(Ledger::rows_of_user).unwrap_or_default()).await?;
        theirs.retain(|_, row| row.account == user.account);
        if !is_address(&user.key.id) {
            rows.extend(theirs);
        } else if ledger::customers_of(&user.key, &user.state).iter().all(|customer| is_erased(customer)) {
            rows.retain(|seq, _| !theirs.contains_key(seq));
            gone.extend(theirs.into_values().chain([user]));
        } else {
            rows.extend(theirs.into_iter().chain([(seq, user)]));
        }
    }
    let mut changed = Vec::new();
    for row in rows.into_values() {
        // A damaged row is left as it is.
        match ledger::erase(&row.key, &row.state, rules, is_erased) {
            Ok(Some(state)) if state != row.state => changed.push(LedgerRow { state, ..row }),
            Ok(None) => gone.push(row),
            _ => {}
        }
    }
    table_changes::note_rewritten(tx, &changed).await?;
    table_changes::note_rewritten(tx, &gone).await?;
    personal::write_states(tx, &changed).await?;
    personal::drop_rows(tx, &gone).await
}

/// A source's rows with these ids, by their seq.
async fn rows_of(tx: &Tx, source: &str, ids: &[String]) -> Result<BTreeMap<i64, LedgerRow>, StoreError> {
    let rows = personal::ledger_rows(tx, ids).await?.into_iter();
    Ok(rows.filter(|row| row.source == source).map(|row| (row.seq, row)).collect())
}
