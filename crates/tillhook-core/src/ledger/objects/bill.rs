//! What an invoice bills: its lines, and the period that they buy. Times are in Unix seconds.

mod charges;

use super::standing::{Purpose, SAME_WORK_SECONDS};
use crate::{
    fact::{self, InvoiceLine, Metadata},
    ledger::{
        fields::Fields,
        position::Rank,
        rules::{Rules, reference, remove_metadata},
        stored::time,
    },
};

stored! {
    #[derive(Eq, PartialOrd, Ord)]
    struct Line {
        price as "p": Option<String>,
        pub product as "d": Option<String>,
        quantity as "q": Option<i64>,
        amount as "a": Option<i64>,
        is_proration as "r": bool,
        /// Whether it was added to the invoice, rather than billed for one of the subscription's items.
        is_extra as "x": bool,
        /// Whether it credits unused time that cost nothing, which its amount can't show.
        is_free_credit as "c": bool,
        /// Whether it is known to be the opposite.
        is_free_debit as "b": bool,
        start as "s": Option<i64>,
        end as "e": Option<i64>,
    }
}

impl Line {
    fn parse(line: Fields) -> Line {
        let prorations =
            ["parent.subscription_item_details.proration", "parent.invoice_item_details.proration", "proration"];
        let credited = [
            "parent.subscription_item_details.proration_details.credited_items",
            "parent.invoice_item_details.proration_details.credited_items",
            "proration_details.credited_items",
        ];
        let amount = line.integer("amount");
        // Stripe doesn't mark every credit, and words a description in English only for some customers.
        let description = if amount == Some(0) { line.text("description").unwrap_or_default() } else { String::new() };
        let is_marked = || !credited.into_iter().all(|path| line.lacks(path));
        Line {
            price: ["pricing.price_details.price", "price", "plan"].into_iter().find_map(|path| line.id(path)),
            product: ["pricing.price_details.product", "price.product", "plan.product"]
                .into_iter()
                .find_map(|path| line.id(path)),
            quantity: line.integer("quantity"),
            amount,
            is_free_credit: amount == Some(0) && (is_marked() || description.starts_with("Unused time ")),
            is_free_debit: description.starts_with("Remaining time "),
            is_proration: prorations.into_iter().any(|path| line.is_true(path)),
            is_extra: line.word("parent.type") == Some("invoice_item_details")
                || line.word("type") == Some("invoiceitem"),
            start: line.integer("period.start"),
            end: line.integer("period.end"),
        }
    }

    fn is_credit(&self) -> bool {
        self.amount.is_some_and(|amount| amount < 0)
    }

    /// Whether it bills an item for a whole period, or for its usage.
    fn is_regular(&self) -> bool {
        !self.is_extra && !self.is_proration && !self.is_credit()
    }

    /// Usage is billed once its period is over.
    fn is_past(&self, created: i64) -> bool {
        self.end.is_some_and(|end| end <= created.saturating_add(SAME_WORK_SECONDS))
    }
}

pub(super) fn parse_lines(invoice: Fields) -> Vec<Line> {
    invoice.list("lines.data").into_iter().flatten().map(Line::parse).collect()
}

/// The end and the start of the latest-ending line.
pub(super) fn latest_period(lines: &[Line]) -> Option<(i64, Option<i64>)> {
    lines.iter().filter_map(|line| Some((line.end?, line.start))).max()
}

stored! {
    /// Of two snapshots of an invoice, the greater is the newer. These fields are no part of its state, since two
    /// events of one change may differ in them: Stripe makes a new link for each.
    #[derive(Eq, PartialOrd, Ord)]
    struct Bill {
        rank as "r": Rank,
        pub is_whole as "w": bool,
        next_attempt_at as "n": Option<i64>,
        /// Set only if it is sent to the buyer, rather than charged.
        pub due_at as "d": Option<i64>,
        amount_paid as "a": Option<i64>,
        pub total as "t": Option<i64>,
        /// What the customer had to their credit when it was finalised.
        balance as "b": i64,
        finalized_at as "f": Option<i64>,
        pub lines as "l": Vec<Line>,
        /// The reference that the metadata held when it was removed.
        pub kept_reference as "k": Option<String>,
        email as "e": Option<String>,
        payment_url as "u": Option<String>,
        pub metadata as "m": Metadata,
    }
}

impl Bill {
    pub fn parse(invoice: Fields, rank: Rank, lines: Vec<Line>) -> Bill {
        Bill {
            rank,
            is_whole: !invoice.is_true("lines.has_more"),
            next_attempt_at: invoice.integer("next_payment_attempt"),
            due_at: invoice.integer("due_date"),
            amount_paid: invoice.integer("amount_paid"),
            total: invoice.integer("total"),
            balance: invoice.integer("starting_balance").unwrap_or(0).min(0).saturating_neg(),
            finalized_at: invoice.integer("status_transitions.finalized_at"),
            lines,
            kept_reference: None,
            email: invoice.text("customer_email"),
            payment_url: invoice.text("hosted_invoice_url"),
            metadata: invoice.metadata("metadata"),
        }
    }

    /// The order's reference in its metadata.
    pub fn reference(&self, rules: &Rules) -> Option<&String> {
        reference(&self.metadata, &self.kept_reference, &rules.order_reference_keys)
    }

    pub fn scrub(&mut self, rules: &Rules) {
        self.email = None;
        self.payment_url = None;
        remove_metadata(&mut self.metadata, &mut self.kept_reference, &rules.order_reference_keys);
    }

    /// A renewal that bills [only usage](Self::usage) may also be a subscription's last invoice.
    pub fn purpose(&self, billing_reason: Option<&str>) -> Purpose {
        let has_regular_line = self.lines.iter().any(Line::is_regular);
        match billing_reason {
            Some("subscription_create") => Purpose::Signup,
            Some("subscription_update") if has_regular_line => Purpose::Restart,
            Some("subscription_update") => Purpose::Change,
            // Stripe lists the subscription's own lines last.
            Some("subscription_cycle" | "subscription") | None
                if has_regular_line || !self.is_whole || self.lines.is_empty() =>
            {
                Purpose::Renewal
            }
            _ => Purpose::Other,
        }
    }

    /// If it bills the subscription's items for nothing but past usage: when that began, and when it ended.
    pub fn usage(&self, created: i64) -> Option<(Option<i64>, i64)> {
        let regular = || self.lines.iter().filter(|line| line.is_regular());
        let end = regular().filter_map(|line| line.end).max()?;
        let start = regular().filter_map(|line| line.start).min();
        (self.is_whole && regular().all(|line| line.is_past(created))).then_some((start, end))
    }

    /// The end and the start of the period that it buys. `fallback` is for an invoice whose lines weren't kept.
    pub fn period(&self, created: i64, fallback: Option<(i64, Option<i64>)>) -> Option<(i64, Option<i64>)> {
        if self.lines.is_empty() {
            return fallback;
        }
        let debits = self.lines.iter().filter(|line| !line.is_credit());
        let ranked =
            debits.filter_map(|line| Some((line.is_regular() && !line.is_past(created), line.end?, line.start)));
        ranked.max().map(|(_, end, start)| (end, start))
    }

    /// The start and the end of the period that it buys, unless its lines don't show that.
    pub fn coming_period(&self, created: i64) -> Option<(i64, i64)> {
        let (end, start) = self.period(created, None)?;
        let is_shown = self.is_whole || self.lines.iter().any(Line::is_regular);
        Some((start?, end)).filter(|_| is_shown && end > created.saturating_add(SAME_WORK_SECONDS))
    }

    /// Its part of an invoice's view.
    pub fn view(&self) -> fact::Invoice {
        let line = |line: &Line| InvoiceLine {
            price: line.price.clone(),
            product: line.product.clone(),
            quantity: line.quantity,
            amount: line.amount,
            proration: line.is_proration,
            period_start: time(line.start),
            period_end: time(line.end),
        };
        fact::Invoice {
            total: self.total,
            amount_paid: self.amount_paid,
            next_attempt_at: time(self.next_attempt_at),
            lines: self.lines.iter().map(line).collect(),
            email: self.email.clone(),
            payment_url: self.payment_url.clone(),
            metadata: self.metadata.clone(),
            ..fact::Invoice::default()
        }
    }
}
