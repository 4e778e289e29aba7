//! A subscription's credits: which of its periods are paid for, which is the newest, and whose allowances they give.
//! Times are in Unix seconds.

mod run;
mod unbacked;

use std::{collections::BTreeSet, mem::take};

use super::{
    allowance::{self, Holder},
    customer::{Account, Customer},
    invoice,
    period::{self, Items},
    standing::SAME_WORK_SECONDS,
    subscription::{self, Subscription, Terms},
};
use crate::{
    digest::fingerprint,
    ledger::{
        credits::charges::Purchase,
        derive::{Derive, Object},
        draft::Draft,
        key::{Key, Kind, Missing, keys},
        row::{Record, Row},
    },
};

/// How many of the newest periods are known by their times. An older one still takes refunds and late invoices, and
/// only no longer finds a period that overlaps it.
const MAX_SPANS: usize = 40;

/// How many of a customer's ended subscriptions follow their reference. The others keep the one that they have.
const MAX_IDLE_BORROWERS: usize = 16;

stored! {
    /// A paid invoice that may have begun a period, and whose lines don't show which.
    struct Unread {
        pub invoice as "i": String,
        pub created as "c": i64,
        /// Whether it is for a change, which seldom begins a period.
        pub is_change as "u": bool,
        /// The start and the end that the first version kept.
        pub period as "d": Option<(i64, i64)>,
        pub purchase as "p": Purchase,
    }
}

impl Unread {
    fn begins(&self, items: &Items) -> bool {
        let latest = if self.is_change { items.start.saturating_add(SAME_WORK_SECONDS) } else { items.end };
        match self.period {
            Some((_, end)) => end == items.end,
            None => (items.start.saturating_sub(SAME_WORK_SECONDS)..latest).contains(&self.created),
        }
    }
}

stored! {
    /// What the subscription's paid invoices say that belongs to no period.
    struct Invoices {
        /// The newest of its kind.
        unread as "u": Option<Unread>,
        /// From their copy of its metadata. It serves until the subscription itself is seen.
        reference as "r": Option<String>,
    }
}

impl Invoices {
    pub fn with(mut self, invoice: &str, unread: Option<Unread>, reference: Option<String>) -> Invoices {
        self.unread.take_if(|known| known.invoice == invoice);
        Invoices {
            unread: self
                .unread
                .into_iter()
                .chain(unread)
                .max_by(|a, b| (a.created, &a.invoice).cmp(&(b.created, &b.invoice))),
            reference: self.reference.max(reference),
        }
    }
}

pub(super) fn set_invoices(rows: &mut Draft, subscription: &str, mut invoices: Invoices) -> Result<(), Missing> {
    let book = rows.get::<Credits>(subscription)?.map(|row| &row.derived);
    invoices.reference.take_if(|_| book.is_some_and(|book| book.is_seen));
    if book.is_none_or(|book| book.invoices != invoices) {
        rows.edit::<Credits>(subscription)?.derived.invoices = invoices;
    }
    Ok(())
}

/// Has a subscription's allowances worked out again, if any plan has credits.
pub(super) fn follow_subscription(id: &str, subscription: &Subscription, cx: &mut Derive) -> Result<(), Missing> {
    if !cx.rules.has_credits() {
        return Ok(());
    }
    cx.rows.touch([Key::new(Kind::Credits, id)]);
    // An allowance's id follows from its period's start, which the first version kept only with the invoice.
    let undated = subscription.timeline.newest().filter(|state| state.period_start.is_none());
    if let Some(latest) = undated.and_then(|state| state.latest_invoice.as_ref()) {
        invoice::file_stored(latest, cx)?;
    }
    invoice::file_written(id, cx)
}

/// The same for the subscriptions that go by a customer's reference, which has changed.
pub(super) fn follow_customer(account: &Account, cx: &mut Derive) {
    let live = account.holdings.iter().filter(|(_, holding)| holding.reference.is_none()).map(|(id, _)| id);
    cx.rows.touch(keys(Kind::Credits, live.chain(&account.idle_borrowers).map(Some)));
}

/// Lets a subscription that its customer has no holding of hear of their reference.
fn note_idle_borrower(rows: &mut Draft, customer: &str, id: &str) -> Result<(), Missing> {
    if rows.get::<Customer>(customer)?.is_some_and(|row| row.derived.idle_borrowers.iter().any(|known| known == id)) {
        return Ok(());
    }
    let borrowers = &mut rows.get_mut::<Customer>(customer)?.derived.idle_borrowers;
    borrowers.push(id.to_owned());
    if borrowers.len() > MAX_IDLE_BORROWERS {
        borrowers.remove(0);
    }
    Ok(())
}

stored! {
    /// The rows of the subscription and its invoices are its record.
    struct Credits {}
}

stored! {
    struct Book {
        pub holder as "h": Holder,
        pub invoices as "v": Invoices,
        /// Whether the subscription's state is known.
        is_seen as "k": bool,
        /// The start and the end of the newest periods that are paid for, in order.
        spans as "s": BTreeSet<(i64, i64)>,
        /// The ends of the periods that unbacked money has a part in, or may have.
        watched as "w": BTreeSet<i64>,
        /// Whether the customer's balance has paid for any of it.
        uses_balance as "u": bool,
        /// The ends of the periods that this fold has changed.
        pub due as "d": BTreeSet<i64>,
        /// A fingerprint of what the subscription says that bears on its past periods.
        basis as "b": u64,
        /// As they were first seen in the present period.
        items as "i": Option<Items>,
        /// The allowance that was made last. Each names the one before.
        last_allowance as "l": Option<String>,
        changes_at as "c": Option<i64>,
    }
}

/// What the subscription's own row says.
#[derive(Default)]
struct Subscriber {
    terms: Terms,
    /// `None` until its state is known, as are the others.
    grants: Option<bool>,
    items: Option<Items>,
    period_start: Option<i64>,
    trial_end: Option<i64>,
    ended_at: Option<i64>,
}

impl Subscriber {
    fn of(subscription: &Subscription, cx: &Derive) -> Subscriber {
        let mut terms = subscription.terms.clone();
        terms.missed_period.take_if(|_| subscription.incomplete_at.is_some());
        let state = subscription.timeline.newest();
        let ended = state.filter(|state| state.has_ended());
        Subscriber {
            terms,
            grants: subscription.holding(cx.rules, cx.now()).map(|holding| holding.grants),
            items: subscription.items_as_billed(),
            period_start: state.and_then(|state| state.period_start),
            trial_end: state.and_then(|state| state.trial_end),
            ended_at: ended.map(|state| state.ends_at.unwrap_or(subscription.timeline.second())),
        }
    }
}

impl Book {
    /// Finds whose the subscription is, and sends that on to its allowances if it has changed.
    fn find_holder(&mut self, id: &str, cx: &mut Derive) -> Result<(), Missing> {
        let row = cx.rows.get::<Subscription>(id)?;
        let customer = row.and_then(|row| row.record.customer.clone());
        self.is_seen = row.is_some_and(|row| !row.record.timeline.is_empty());
        self.invoices.reference.take_if(|_| self.is_seen);
        let reference = subscription::reference_of(cx.rows, id, customer.as_ref(), self.invoices.reference.as_ref())?;
        let holder = Holder { reference: reference.cloned(), customer };
        if holder != self.holder {
            self.holder = holder;
            allowance::follow_holder(self.last_allowance.as_ref(), cx)?;
        }
        Ok(())
    }

    /// Lets the items stand in for the lines of the present period, if those can't be known.
    fn fill_in_items(&mut self, id: &str, subscriber: &Subscriber, cx: &mut Derive) -> Result<(), Missing> {
        let Some(present) = &subscriber.items else { return Ok(()) };
        self.items.take_if(|items| items.end != present.end);
        let mut items = self.items.get_or_insert_with(|| present.clone()).clone();
        let unread = self.invoices.unread.as_ref().filter(|unread| unread.begins(&items));
        if unread.is_none() && subscriber.terms.missed_period != Some(items.end) {
            return Ok(());
        }
        if let Some((start, _)) = unread.and_then(|unread| unread.period).filter(|(start, end)| start < end) {
            items.start = start;
            items.charges.iter_mut().for_each(|charge| charge.start = start);
        }
        self.due.insert(items.end);
        let paid = period::get_mut(cx.rows, id, items.end)?;
        if let Some(unread) = unread.filter(|_| paid.openings().next().is_none()) {
            paid.purchases.insert(unread.invoice.clone(), unread.purchase.clone());
        }
        paid.items = Some(items);
        Ok(())
    }

    /// Notes when a period began, if it is paid for. Gives the periods whose neighbour it has become or stopped being.
    fn place(&mut self, end: i64, start: Option<i64>) -> Vec<i64> {
        let before = self.spans.iter().copied().find(|span| span.1 == end);
        let after = start.map(|start| (start, end));
        if before == after {
            return Vec::new();
        }
        self.spans.retain(|span| span.1 != end);
        let neighbours = before.into_iter().chain(after).flat_map(|span| {
            let earlier = self.spans.range(..span).next_back();
            earlier.into_iter().chain(self.spans.range(span..).next()).map(|(_, end)| *end)
        });
        let neighbours = neighbours.collect();
        self.spans.extend(after);
        if self.spans.len() > MAX_SPANS {
            self.spans.pop_first();
        }
        neighbours
    }
}

impl Record for Credits {
    const KIND: Kind = Kind::Credits;

    type Derived = Book;

    fn customer<'a>(_: &'a str, row: &'a Row<Self>) -> Option<&'a str> {
        row.derived.holder.customer.as_deref()
    }

    fn changes_at(row: &Row<Self>) -> Option<i64> {
        row.derived.changes_at
    }

    fn references(row: &mut Row<Self>) -> Vec<&mut Option<String>> {
        vec![&mut row.derived.holder.reference, &mut row.derived.invoices.reference]
    }
}

impl Object for Credits {
    type View = ();

    fn derive(id: &str, row: &mut Row<Self>, cx: &mut Derive) -> Result<(), Missing> {
        let book = &mut row.derived;
        let newest = book.spans.last().map(|(_, end)| period::key(id, *end));
        let customer = keys(Kind::Customer, [book.holder.customer.as_ref()]);
        cx.rows.need(newest.into_iter().chain(customer).chain([Key::new(Kind::Subscription, id)]))?;
        book.find_holder(id, cx)?;
        let subscriber =
            cx.rows.get::<Subscription>(id)?.map(|row| Subscriber::of(&row.record, cx)).unwrap_or_default();
        book.fill_in_items(id, &subscriber, cx)?;

        let mut basis = fingerprint(&(&subscriber.terms, subscriber.trial_end, book.is_seen));
        if let Some(only) = cx.only() {
            basis ^= fingerprint(&(only, cx.proofs_of(Kind::Subscription, id)?.is_some()));
        }
        if basis != book.basis {
            book.basis = basis;
            book.due.extend(book.spans.iter().map(|(_, end)| *end));
        }
        let mut due = take(&mut book.due);
        cx.rows.need(due.iter().map(|end| period::key(id, *end)))?;
        for end in due.clone() {
            let start = period::get(cx.rows, id, end)?.and_then(|paid| paid.start(subscriber.terms.missed_period));
            due.extend(book.place(end, start));
        }
        let changed = unbacked::follow(id, book, &subscriber, &due, cx)?;
        due.extend(changed);
        due.extend(book.spans.last().map(|(_, end)| *end));
        cx.rows.need(due.iter().map(|end| period::key(id, *end)))?;
        run::work_out(id, book, &subscriber, due, cx)?;

        let is_idle = !book.is_seen || subscriber.ended_at.is_some();
        let borrows = cx.rows.get::<Subscription>(id)?.is_none_or(|row| row.derived.reference.is_none());
        match book.holder.customer.as_ref().filter(|_| is_idle && borrows && book.last_allowance.is_some()) {
            Some(customer) => note_idle_borrower(cx.rows, customer, id),
            None => Ok(()),
        }
    }

    fn view(_: &str, _: &Row<Self>, _: &Draft) -> Result<Option<()>, Missing> {
        Ok(None)
    }
}
