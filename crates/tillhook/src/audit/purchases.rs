//! Who has paid for something once. The app may give access for that, though the config doesn't say so.

use super::{
    AuditError,
    keys::fold,
    report::Money,
    sorter::{Index, Sorter},
};

#[derive(Default)]
pub(super) struct Purchases(Sorter<String>);

impl Purchases {
    /// Files an order under each reference and customer that may be its buyer.
    pub fn add(&mut self, order: &str, paid: Option<Money>, buyers: &[Option<&str>]) -> Result<(), AuditError> {
        let Some(paid) = paid.filter(|paid| paid.amount > 0) else { return Ok(()) };
        let text = format!("paid {paid} once, in {order}");
        buyers.iter().flatten().try_for_each(|buyer| self.0.push(&fold(buyer.trim()), &text))
    }

    pub fn into_buyers(self) -> Result<Buyers, AuditError> {
        self.0.into_index().map(Buyers)
    }
}

pub(super) struct Buyers(Index<String>);

impl Buyers {
    /// One purchase that was made under any of these references and customers.
    pub fn purchase<'a>(&mut self, keys: impl Iterator<Item = &'a String>) -> Result<Option<String>, AuditError> {
        keys.map(|key| self.0.get(&fold(key.trim()))).find_map(Result::transpose).transpose()
    }
}
