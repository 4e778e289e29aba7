//! The settings of a PostgreSQL server that no transaction can overrule.

use super::{StoreError, driver::Tx, value::from_columns};

#[derive(Default)]
pub(crate) struct Server {
    pub syncs: bool,
    pub is_read_only: bool,
}
from_columns!(Server: syncs, is_read_only);

pub(crate) async fn server(tx: &Tx) -> Result<Server, StoreError> {
    let sql = "SELECT current_setting('fsync') = 'on',
                   pg_is_in_recovery() OR current_setting('default_transaction_read_only') = 'on'";
    Ok(tx.first(sql, &[]).await?.unwrap_or_default())
}
