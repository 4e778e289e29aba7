//! Thin events that wait, unapplied, until their source's own account is known.

use super::{
    StoreError,
    apply::take_unapplied,
    driver::Tx,
    value::{from_columns, params},
};

/// What a source knows of its own account.
pub(crate) struct Identity {
    pub source: String,
    pub can_read: bool,
    /// `None` until Stripe is asked, and empty if it won't say.
    pub own_account: Option<String>,
}
from_columns!(Identity: source, can_read, own_account);

pub(crate) async fn identities(tx: &Tx) -> Result<Vec<Identity>, StoreError> {
    tx.query("SELECT name, can_read, own_account FROM sources", &[]).await
}

/// Files events under connected accounts.
pub(crate) fn place(tx: &Tx, events: &[(i64, String)]) -> Result<(), StoreError> {
    tx.execute_each(
        "UPDATE events SET account = ?2 WHERE seq = ?1",
        events.iter().map(|(seq, account)| params![*seq, account]),
    )
}

/// Takes events, each with its source, out of apply's way.
pub(crate) async fn park(tx: &Tx, events: &[(i64, &str)]) -> Result<(), StoreError> {
    let ours = take_unapplied(tx, events.iter().map(|(seq, _)| *seq).collect()).await?;
    tx.execute_each(
        "INSERT INTO parked (event, source) VALUES (?1, ?2)",
        events.iter().filter(|(seq, _)| ours.contains(seq)).map(|&(seq, source)| params![seq, source]),
    )
}

/// Records a source's own account, or with `None` that it must be asked for anew, and gives its events back to apply.
pub(crate) fn identify(tx: &Tx, source: &str, own_account: Option<&str>) -> Result<(), StoreError> {
    tx.execute("UPDATE sources SET own_account = ?2 WHERE name = ?1", &params![source, own_account])?;
    tx.execute("INSERT INTO unapplied (event) SELECT event FROM parked WHERE source = ?1", &params![source])?;
    tx.execute("DELETE FROM parked WHERE source = ?1", &params![source])
}
