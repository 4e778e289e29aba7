//! One pass over every body and ledger row, in short reads.

use std::{
    collections::{BTreeSet, HashSet},
    time::Instant,
};

use tillhook_core::{
    ledger::{self, Kind, Ledger},
    pseudonym::is_address,
};

use super::{
    Erasure,
    person::{self, Links, Person},
};
use crate::{
    Engine, StoreError,
    query::RequestError,
    store::{
        MessageKey,
        driver::{Access, Tx},
        personal::{self, LedgerRow, Shelf},
    },
};

/// A read of this many rows takes a few milliseconds.
const PAGE: usize = 512;
/// No buyer has this many events and facts. It bounds the search's memory.
const MAX_MESSAGES: usize = 500_000;
/// An address that this many customers have is a placeholder, not a person's.
const MAX_CUSTOMERS: usize = 1000;
const MAX_LEFT: usize = 100;

#[derive(Default)]
pub(super) struct Search {
    source: String,
    pub person: Person,
    /// Theirs, in the order in which they were found.
    pub messages: Vec<MessageKey>,
    found: HashSet<MessageKey>,
    /// The last seq that was read of the events, the facts and the ledger. This and the rest are as of the latest pass.
    reached: [i64; 3],
    /// The references that are e-mail addresses, and that no customer has any more. Whose they were is unknown.
    pub references: Vec<String>,
    ledger_rows: u64,
    left: BTreeSet<String>,
}

impl Engine {
    pub(super) async fn search_everything(&self, mut search: Search) -> Result<Search, RequestError> {
        (search.reached, search.references, search.ledger_rows, search.left) = Default::default();
        self.search_on(search).await
    }

    /// Searches what has been stored since the last pass.
    pub(super) async fn search_on(&self, mut search: Search) -> Result<Search, RequestError> {
        // No shelf stands for the ledger.
        for (at, shelf) in Shelf::ALL.map(Some).into_iter().chain([None]).enumerate() {
            loop {
                let (began, after) = (Instant::now(), search.reached[at]);
                let page = self.inner.store.transact(Access::Read, async move |tx| {
                    let last = match shelf {
                        Some(shelf) => search.bodies(&tx, shelf, after).await?,
                        None => search.ledger(&tx, after).await?,
                    };
                    Ok((search, last))
                });
                let last;
                (search, last) = page.await?;
                search.reached[at] = last.unwrap_or(after);
                if search.messages.len() > MAX_MESSAGES || search.person.customers.len() > MAX_CUSTOMERS {
                    let problem = "this leads to too much to be one person's; erase each customer by their id";
                    return Err(RequestError::Conflict(problem.into()));
                }
                // A short page is the end. On a busy server an empty one might never come.
                if search.reached[at] - after < PAGE as i64 {
                    break;
                }
                self.inner.pacer.rest(began.elapsed()).await;
            }
        }
        Ok(search)
    }
}

impl Search {
    pub fn new(source: String, person: Person) -> Self {
        Self { source, person, ..Self::default() }
    }

    pub fn summary(&self) -> Erasure {
        let facts = self.messages.iter().filter(|key| key.is_fact()).count() as u64;
        Erasure {
            customers: self.person.customers.iter().cloned().collect(),
            events: self.messages.len() as u64 - facts,
            facts,
            ledger_rows: self.ledger_rows,
            left: self.left.iter().cloned().collect(),
            ..Erasure::default()
        }
    }

    /// Looks through a page, and gives its last seq.
    async fn bodies(&mut self, tx: &Tx, shelf: Shelf, after: i64) -> Result<Option<i64>, StoreError> {
        let page = personal::bodies_after(tx, shelf, after, PAGE).await?;
        for body in &page {
            if body.source != self.source || self.found.contains(&body.key) {
                continue;
            }
            let json = body.unpack(tx).await?;
            if !self.person.appears_in(&json) {
                continue;
            }
            let links = Links::of_message(body.key, &json);
            if self.person.claim(&links) {
                self.found.insert(body.key);
                self.messages.push(body.key);
            } else if self.person.address_appears_in(&json) {
                self.leave(links.customer.as_ref().unwrap_or(&body.id));
            }
        }
        Ok(page.last().map(|body| body.key.0.abs()))
    }

    async fn ledger(&mut self, tx: &Tx, after: i64) -> Result<Option<i64>, StoreError> {
        let page = personal::ledger_after(tx, after, PAGE).await?;
        for row in &page {
            if row.key.kind == Kind::Reference {
                self.reference(row);
                continue;
            }
            let texts = [row.key.id.as_bytes(), &row.state];
            if row.source != self.source || !texts.iter().any(|text| self.person.appears_in(text)) {
                continue;
            }
            let is_theirs = self.person.claim(&links_of(row));
            let scrubbed = ledger::erase(&row.key, &row.state, |_| true).ok().flatten().filter(|_| is_theirs);
            let kept = scrubbed.as_ref().unwrap_or(&row.state);
            self.ledger_rows += u64::from(*kept != row.state);
            if self.person.address_appears_in(kept) {
                self.leave(row.customer.as_ref().filter(|_| !is_theirs).unwrap_or(&row.key.id));
            }
        }
        Ok(page.last().map(|row| row.seq))
    }

    fn reference(&mut self, row: &LedgerRow) {
        if row.source != self.source || !is_address(&row.key.id) {
            return;
        }
        if ledger::erase(&row.key, &row.state, |_| false) == Ok(None) {
            self.references.push(row.key.id.clone());
        } else if self.person.is_named(&row.key.id.trim().to_lowercase()) {
            // Once their bodies are gone, nothing else may tie the address to them.
            for customer in person::split(&row.state).filter(|word| word.contains(&b'_')) {
                self.person.add_customer(&String::from_utf8_lossy(customer));
            }
        }
    }

    fn leave(&mut self, id: &str) {
        if self.left.len() < MAX_LEFT {
            self.left.insert(id.to_owned());
        }
    }
}

fn links_of(row: &LedgerRow) -> Links {
    let mut links = Links::of(&serde_json::to_value(row.view(Ledger::order)).unwrap_or_default());
    links.customer.clone_from(&row.customer);
    links.ids.extend([&row.key.id].into_iter().chain(&row.parent).cloned());
    links
}
