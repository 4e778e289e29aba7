//! What a cell of an export says of someone's access.

use std::collections::HashMap;

use tillhook_core::ledger::Plans;
use unicode_normalization::UnicodeNormalization;

use super::{AuditError, billing::Person};

/// With what spreadsheets in other languages save for true and false.
const YES: &str = "yes y true t 1 1.0 -1 on x checked paid subscribed enabled wahr vrai verdadero verdadeiro vero waar";
const NO: &str = "no n false f 0 0.0 off - unchecked none free expired disabled falsch faux falso onwaar";
/// Stripe's statuses and access's, with whether each normally has access.
const STATUSES: &[(&str, bool)] = &[
    ("active", true),
    ("trialing", true),
    ("trial", true),
    ("past_due", true),
    ("canceled", false),
    ("cancelled", false),
    ("unpaid", false),
    ("paused", false),
    ("inactive", false),
    ("incomplete", false),
    ("incomplete_expired", false),
];
/// Those of prices and products. An app can make one for each subscriber, so they aren't collected.
const ID_PREFIXES: [&str; 2] = ["price_", "prod_"];

/// A word in lower case, with `_` between its parts.
pub(super) fn normalise(text: &str) -> String {
    text.to_lowercase().replace([' ', '-'], "_").nfc().collect()
}

/// What the app says of someone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Says {
    No,
    Yes,
    Status {
        status: &'static str,
        has_access: bool,
    },
    /// One of `[plans]`, or without those a price or a product. It is normalised.
    Plan(String),
}

impl Says {
    pub fn has_access(&self) -> bool {
        !matches!(self, Says::No | Says::Status { has_access: false, .. })
    }
}

/// The words that a value column may hold.
pub(super) struct Words {
    /// Normalised.
    known: HashMap<String, Says>,
    plans: Vec<String>,
}

impl Words {
    pub fn new(plans: &Plans) -> Words {
        let mut known = HashMap::from([(String::new(), Says::No)]);
        known.extend(YES.split(' ').map(|word| (normalise(word), Says::Yes)));
        known.extend(NO.split(' ').map(|word| (normalise(word), Says::No)));
        let status =
            |&(status, has_access): &(&'static str, bool)| (status.to_owned(), Says::Status { status, has_access });
        known.extend(STATUSES.iter().map(status));
        for plan in plans.iter() {
            let name = normalise(&plan.name);
            known.insert(name.clone(), if plan.default { Says::No } else { Says::Plan(name) });
        }
        Words { known, plans: plans.iter().map(|plan| plan.name.clone()).collect() }
    }

    /// Without `[plans]`, the lookup keys of someone's prices can stand for them.
    pub fn learn(&mut self, person: &Person) {
        let items = person.subscriptions.iter().flat_map(|subscription| &subscription.items);
        for name in items.filter_map(|item| item.lookup_key.as_deref()).filter(|_| self.plans.is_empty()) {
            self.known.entry(normalise(name)).or_insert_with_key(|name| Says::Plan(name.clone()));
        }
    }

    pub fn get(&self, cell: &str) -> Option<Says> {
        self.known.get(cell).cloned().or_else(|| {
            let word = normalise(cell);
            let is_id = self.plans.is_empty() && ID_PREFIXES.iter().any(|prefix| word.starts_with(prefix));
            self.known.get(&word).cloned().or(is_id.then_some(Says::Plan(word)))
        })
    }

    /// Whether a column's unknown words may be the app's names for its plans, which only `[plans]` could tell.
    pub fn may_be_plans(&self, header: &str) -> bool {
        self.plans.is_empty() && ["plan", "tier"].iter().any(|word| header.to_lowercase().contains(word))
    }

    pub fn refuse(&self, cell: &str, header: &str, line: u64) -> AuditError {
        let plans = match self.plans.is_empty() {
            true => "a plan in [plans]".to_owned(),
            false => format!("a plan ({})", self.plans.join(", ")),
        };
        AuditError::Invalid(format!(
            "line {line} of the export has `{cell}` in the column `{header}`, which is not yes or no, one of Stripe's \
             statuses or {plans}; change it, or choose another column with --value"
        ))
    }
}
