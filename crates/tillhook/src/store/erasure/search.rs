//! One pass of the search for a person, in short reads. It reads what the [index](super::index) has yet to file, and then
//! what their words lead to.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use tillhook_core::{
    ledger::{self, Kind, Ledger, Rules},
    pseudonym::is_address,
};

use super::{
    index::{self, QUEUE_PAGE},
    item::{self, Item, ItemKey, NOBODY, Place},
    person::{Links, Person},
};
use crate::{
    settings::Settings,
    store::{
        MessageKey, Store, StoreError,
        driver::{Access, Tx},
        personal::{self, Body, LedgerRow},
    },
};

/// A read of this many items takes a few milliseconds.
const PAGE: usize = 512;
const WORDS_PER_LOOK_UP: usize = 8;
/// Words that lead to more items than this have a placeholder among them. Reading everything then bounds the memory.
const MAX_LOOKED_UP: usize = 100_000;
const MAX_LEFT: usize = 100;

/// What a pass lists next. It goes the way that items do, so one that moves meanwhile is met later on.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Start,
    /// What is ahead of the index's cursors.
    Unfiled,
    Unapplied {
        after: i64,
    },
    Queued {
        after: i64,
    },
    /// The words from this one on.
    Words {
        from: usize,
    },
    /// What has been stored since, with no stage to follow.
    Newer,
    Done,
}

#[derive(Default)]
pub(crate) struct Search {
    source: String,
    pub person: Person,
    /// Theirs, in the order in which they were found.
    pub messages: Vec<MessageKey>,
    found: HashSet<MessageKey>,
    pub replies: BTreeSet<i64>,
    /// This and the rest are as of the latest pass.
    stage: Stage,
    /// The index's cursors when the pass began.
    filed_to: [i64; Place::ALL.len()],
    /// The last seq that was listed in each place.
    reached: [i64; Place::ALL.len()],
    /// Listed, and yet to be read.
    unread: Vec<ItemKey>,
    looked_up: HashSet<ItemKey>,
    /// The references that are the given e-mail address, or an address that nobody has any more.
    pub references: BTreeSet<String>,
    /// The seqs of their rows that hold personal data.
    pub ledger_rows: BTreeSet<i64>,
    pub left: BTreeSet<String>,
}

impl Store {
    /// Searches the next page.
    pub(crate) async fn search_page(&self, mut search: Search, settings: Arc<Settings>) -> Result<Search, StoreError> {
        self.transact(Access::Read, async move |tx| {
            if search.unread.is_empty() {
                search.unread = search.list(&tx).await?;
            }
            let page: Vec<_> = search.unread.drain(..PAGE.min(search.unread.len())).collect();
            for item in item::load(&tx, &page).await? {
                search.judge(&tx, &item, &settings.rules).await?;
            }
            Ok(search)
        })
        .await
    }
}

impl Search {
    pub fn new(source: String, person: Person) -> Self {
        Self { source, person, ..Self::default() }
    }

    /// Goes back to the start, with what is known of the person.
    pub fn rewind(self) -> Self {
        let Self { source, person, messages, found, replies, .. } = self;
        Self { source, person, messages, found, replies, ..Self::default() }
    }

    /// Goes on with what has been stored since the pass, and forgets the messages and replies that it found.
    pub fn resume(self) -> Self {
        Self { stage: Stage::Newer, messages: Vec::new(), replies: BTreeSet::new(), ..self }
    }

    pub fn is_done(&self) -> bool {
        self.stage == Stage::Done && self.unread.is_empty()
    }

    /// Gives the next items to read, and moves past them. A short page ends its stage, since on a busy server an empty one
    /// might never come.
    async fn list(&mut self, tx: &Tx) -> Result<Vec<ItemKey>, StoreError> {
        let mut keys = Vec::new();
        self.stage = match self.stage {
            Stage::Start => {
                self.filed_to = index::cursors(tx).await?;
                self.reached = self.filed_to;
                Stage::Unfiled
            }
            Stage::Unfiled | Stage::Newer => {
                for place in Place::ALL {
                    let reached = &mut self.reached[place as usize];
                    let page = place.keys_after(tx, *reached, PAGE).await?;
                    *reached = page.last().map_or(*reached, |key| key.seq());
                    keys.extend(&page);
                    if page.len() == PAGE {
                        return Ok(keys);
                    }
                }
                if self.stage == Stage::Newer { Stage::Done } else { Stage::Unapplied { after: 0 } }
            }
            Stage::Unapplied { after } => {
                keys = index::unapplied(tx, after, self.filed_to[Place::Events as usize], PAGE).await?;
                keys.get(PAGE - 1).map_or(Stage::Queued { after: 0 }, |last| Stage::Unapplied { after: last.seq() })
            }
            Stage::Queued { after } => {
                let entries = index::queued_after(tx, after).await?;
                keys.extend(entries.iter().flat_map(|(_, queued)| queued));
                entries.get(QUEUE_PAGE - 1).map_or(Stage::Words { from: 0 }, |(last, _)| Stage::Queued { after: *last })
            }
            Stage::Words { from } => {
                let mut words: Vec<_> = self.person.words()[from..].iter().take(WORDS_PER_LOOK_UP).cloned().collect();
                let next = if words.is_empty() { Stage::Done } else { Stage::Words { from: from + words.len() } };
                words.extend((from == 0).then(|| NOBODY.to_owned()));
                keys = index::look_up(tx, &self.source, &words, MAX_LOOKED_UP).await?;
                let is_cut_short = keys.len() >= MAX_LOOKED_UP;
                keys.retain(|key| self.looked_up.insert(*key));
                if is_cut_short || self.looked_up.len() >= MAX_LOOKED_UP {
                    keys.clear();
                    self.reached = Default::default();
                    Stage::Newer
                } else {
                    next
                }
            }
            Stage::Done => Stage::Done,
        };
        Ok(keys)
    }

    /// Whatever this goes by must be among the item's [clues](Item::clues).
    async fn judge(&mut self, tx: &Tx, item: &Item, rules: &Rules) -> Result<(), StoreError> {
        if item.source() != self.source {
            return Ok(());
        }
        match item {
            Item::Message(body) if self.found.contains(&body.key) => {}
            Item::Message(body) => {
                let json = item.text(tx).await?;
                if self.person.appears_in(&json) {
                    self.message(tx, body, &json, item.links(&json)).await?;
                }
            }
            Item::Reply(reply) => {
                let json = reply.body();
                // Nothing is owed a reply, so one that has their address only in passing goes too.
                if self.person.appears_in(&json)
                    && (self.person.claim(&item.links(&json)) || self.person.address_appears_in(&json))
                {
                    self.replies.insert(reply.seq);
                }
            }
            Item::Row(row) if row.key.kind == Kind::Reference => self.reference(row),
            Item::Row(row) if row.key.kind == Kind::Grant => self.grant(row),
            Item::Row(row) => {
                if self.person.appears_in(row.key.id.as_bytes()) || self.person.appears_in(&row.state) {
                    self.row(row, &item.links(&row.state), rules);
                }
            }
        }
        Ok(())
    }

    async fn message(&mut self, tx: &Tx, body: &Body, json: &[u8], mut links: Links) -> Result<(), StoreError> {
        // The address may have been its reference under keys that have changed since.
        for term in personal::address_terms(json) {
            let address = term.trim().to_lowercase();
            if self.person.is_named(&address) && personal::has_term(tx, &term, body.key).await? {
                links.emails.push(address);
            }
        }
        if self.person.claim(&links) {
            self.found.insert(body.key);
            self.messages.push(body.key);
        } else if self.person.address_appears_in(json) {
            self.leave(links.customer.as_ref().unwrap_or(&body.id));
        }
        Ok(())
    }

    fn row(&mut self, row: &LedgerRow, links: &Links, rules: &Rules) {
        let is_theirs = self.person.claim(links);
        let erased = ledger::erase(&row.key, &row.state, rules, |_| true).ok().filter(|_| is_theirs);
        // Nothing is kept of a row that is deleted.
        let scrubbed = erased.map(Option::unwrap_or_default);
        let kept = scrubbed.as_ref().unwrap_or(&row.state);
        self.ledger_rows.extend((*kept != row.state).then_some(row.seq));
        if self.person.address_appears_in(kept) {
            self.leave(row.customer.as_ref().filter(|_| !is_theirs).unwrap_or(&row.key.id));
        }
    }

    fn reference(&mut self, row: &LedgerRow) {
        if item::is_nobody(row) {
            self.references.insert(row.key.id.clone());
        } else if is_address(&row.key.id) && self.person.is_named(&row.key.id.trim().to_lowercase()) {
            // Once their bodies are gone, nothing else may tie the address to them.
            for customer in ledger::customers_of(&row.key, &row.state) {
                self.person.add_customer(&customer);
            }
            self.references.insert(row.key.id.clone());
        }
    }

    /// A grant goes with its user, and has no ids to learn from.
    fn grant(&mut self, row: &LedgerRow) {
        let Some(grant) = row.view(Ledger::grant_in_row) else { return };
        if self.person.address_appears_in(grant.reference.as_bytes()) {
            self.ledger_rows.insert(row.seq);
        } else if self.person.address_appears_in(&row.state) {
            self.leave(&grant.reference);
        }
    }

    /// Keeps the ids that sort first, so that the report doesn't depend on the order of the search.
    fn leave(&mut self, id: &str) {
        self.left.insert(id.to_owned());
        if self.left.len() > MAX_LEFT {
            self.left.pop_last();
        }
    }
}
