//! The things that an erasure searches: bodies of events and facts, Stripe's replies, and the ledger's rows.

use std::collections::BTreeSet;

use tillhook_core::{
    ledger::{self, Kind, Ledger, Rules},
    pseudonym::is_address,
};

use super::person::{Links, addresses};
use crate::store::{
    MessageKey, StoreError,
    driver::Tx,
    personal::{self, Body, LedgerRow},
    replies::{self, StoredReply},
    value::{FromRow, Row, params},
};

/// The clue of a user whose reference is an address that nobody has any more. Every erasure looks it up.
pub(super) const NOBODY: &str = "\nnobody";

/// Where an item is kept. The numbers are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    Events = 0,
    Facts = 1,
    Replies = 2,
    Ledger = 3,
}

impl Place {
    pub const ALL: [Self; 4] = [Self::Events, Self::Facts, Self::Replies, Self::Ledger];

    pub fn key(self, seq: i64) -> ItemKey {
        ItemKey(seq << 2 | self as i64)
    }

    /// The table, and its column with the seq.
    fn table(self) -> (&'static str, &'static str) {
        match self {
            Self::Events => ("bodies", "event"),
            Self::Facts => ("facts", "seq"),
            Self::Replies => ("stripe_replies", "seq"),
            Self::Ledger => ("ledger", "seq"),
        }
    }

    /// An expression for the highest seq, or 0.
    pub(super) fn last_seq(self) -> String {
        let (table, seq) = self.table();
        format!("coalesce((SELECT max({seq}) FROM {table}), 0)")
    }

    pub(super) async fn keys_after(self, tx: &Tx, after: i64, limit: usize) -> Result<Vec<ItemKey>, StoreError> {
        let (table, seq) = self.table();
        let sql = format!("SELECT {seq} FROM {table} WHERE {seq} > ?1 ORDER BY {seq} LIMIT ?2");
        let seqs: Vec<i64> = tx.query(&sql, &params![after, limit]).await?;
        Ok(seqs.into_iter().map(|seq| self.key(seq)).collect())
    }
}

/// A seq and a place in one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ItemKey(pub i64);

impl ItemKey {
    pub fn place(self) -> Place {
        Place::ALL[(self.0 & 3) as usize]
    }

    pub fn seq(self) -> i64 {
        self.0 >> 2
    }
}

impl From<MessageKey> for ItemKey {
    fn from(key: MessageKey) -> Self {
        if key.is_fact() { Place::Facts.key(-key.0) } else { Place::Events.key(key.0) }
    }
}

impl FromRow for ItemKey {
    fn from_row(row: &mut Row) -> Result<Self, StoreError> {
        row.take().map(Self)
    }
}

pub(super) enum Item {
    Message(Body),
    Reply(StoredReply),
    Row(LedgerRow),
}

/// Those of the items that are still stored.
pub(super) async fn load(tx: &Tx, keys: &[ItemKey]) -> Result<Vec<Item>, StoreError> {
    let seqs = |place| keys.iter().filter(move |key| key.place() == place).map(|key| key.seq());
    let events = seqs(Place::Events).map(MessageKey::event);
    let messages: Vec<_> = events.chain(seqs(Place::Facts).map(MessageKey::fact)).collect();
    let replies: Vec<_> = seqs(Place::Replies).collect();
    let rows: Vec<_> = seqs(Place::Ledger).collect();
    let mut items: Vec<_> = personal::bodies(tx, &messages).await?.into_iter().map(Item::Message).collect();
    items.extend(replies::numbered(tx, &replies).await?.into_iter().map(Item::Reply));
    items.extend(personal::ledger_numbered(tx, &rows).await?.into_iter().map(Item::Row));
    Ok(items)
}

impl Item {
    pub fn key(&self) -> ItemKey {
        match self {
            Self::Message(body) => body.key.into(),
            Self::Reply(reply) => Place::Replies.key(reply.seq),
            Self::Row(row) => Place::Ledger.key(row.seq),
        }
    }

    pub fn source(&self) -> &str {
        match self {
            Self::Message(body) => &body.source,
            Self::Reply(reply) => &reply.source,
            Self::Row(row) => &row.source,
        }
    }

    /// Its unpacked bytes.
    pub async fn text(&self, tx: &Tx) -> Result<Vec<u8>, StoreError> {
        match self {
            Self::Message(body) => body.unpack(tx).await,
            Self::Reply(reply) => Ok(reply.body()),
            Self::Row(row) => Ok(row.state.clone()),
        }
    }

    /// What it says of whose it is.
    pub fn links(&self, text: &[u8]) -> Links {
        match self {
            Self::Message(body) => Links::of_message(body.key, text),
            Self::Reply(reply) => {
                let mut links = Links::of_reply(text);
                links.ids.push(reply.object.clone());
                links
            }
            Self::Row(row) => links_of(row),
        }
    }

    /// The words that must lead a search here: unless one of them is the person's, it neither takes nor reports this.
    pub fn clues(&self, text: &[u8]) -> BTreeSet<String> {
        let mut clues: BTreeSet<_> = addresses(text).collect();
        clues.extend(self.links(text).leads().cloned());
        match self {
            Self::Message(_) => clues.extend(personal::address_terms(text).iter().map(|it| it.trim().to_lowercase())),
            Self::Row(row) if is_nobody(row) => clues.extend([NOBODY.to_owned()]),
            Self::Row(row) if row.key.kind == Kind::Reference && is_address(&row.key.id) => {
                clues.insert(row.key.id.trim().to_lowercase());
            }
            Self::Row(row) if row.key.kind == Kind::Grant => {
                let grant = row.view(Ledger::grant_in_row);
                clues.extend(grant.iter().flat_map(|grant| addresses(grant.reference.as_bytes())));
            }
            Self::Reply(_) | Self::Row(_) => {}
        }
        clues
    }
}

/// Whether it is a user whose reference is an address, and who has no customer, order or grant left.
pub(super) fn is_nobody(row: &LedgerRow) -> bool {
    row.key.kind == Kind::Reference
        && is_address(&row.key.id)
        && ledger::erase(&row.key, &row.state, &Rules::default(), |_| false) == Ok(None)
}

fn links_of(row: &LedgerRow) -> Links {
    // Other customers may share a user, and a grant goes with its user.
    if matches!(row.key.kind, Kind::Reference | Kind::Grant) {
        return Links::default();
    }
    let mut links = Links::of(&serde_json::to_value(row.view(Ledger::order_of_any_app)).unwrap_or_default());
    links.customer.clone_from(&row.customer);
    // The parent of a customer or an allowance is a user.
    let parent = row.parent.as_ref().filter(|_| !matches!(row.key.kind, Kind::Customer | Kind::Allowance));
    links.ids.extend([&row.key.id].into_iter().chain(parent).cloned());
    if let Some(allowance) = row.view(Ledger::allowance) {
        links.ids.extend(allowance.order);
        let address = allowance.reference.filter(|reference| links.customer.is_none() && is_address(reference));
        links.emails.extend(address.map(|address| address.trim().to_lowercase()));
    }
    links
}
