//! What an audit gives.

use std::{cmp::Reverse, collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

/// More of one kind than this have one cause, and nobody reads them. The rest are counted, which bounds the memory.
const MAX_LISTED_OF_A_KIND: usize = 100_000;

/// All that an audit found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Audit {
    /// Where the billing side came from.
    pub basis: Basis,
    /// How many subscriptions it went through.
    pub subscriptions: u64,
    /// How the app's export was read, if there was one.
    pub export: Option<ExportSummary>,
    /// One for each kind that was found.
    pub totals: Vec<AuditTotal>,
    /// What it had to leave out or assume.
    pub notes: Vec<String>,
    /// By kind, and within a kind with the most money first. Of each kind, only the first 100,000 are listed.
    pub findings: Vec<AuditFinding>,
}

/// Where the billing side of an audit came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Basis {
    /// The ledger alone.
    Ledger,
    /// The ledger, checked against Stripe.
    LedgerAndStripe,
    /// Stripe alone.
    Stripe,
}

/// How the app's export was read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ExportSummary {
    /// How many rows have a key or a value.
    pub rows: u64,
    /// How many of them name someone whom the billing side knows.
    pub matched: u64,
    /// The columns of references or customer ids.
    pub keys: Vec<String>,
    /// The column that says who has access. Without one, everyone in the export has.
    pub value: Option<String>,
}

/// The findings of one kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct AuditTotal {
    /// The kind.
    pub kind: AuditKind,
    /// How many there are.
    pub count: u64,
    /// The money at stake each month, in each currency, as far as it is known.
    pub monthly: Vec<Money>,
}

/// An amount.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Money {
    /// In the currency's smallest unit.
    pub amount: i64,
    /// In lower case, such as `usd`.
    pub currency: String,
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::money::amount(Some(self.amount), Some(&self.currency)).unwrap_or_default())
    }
}

/// One disagreement.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct AuditFinding {
    /// What is wrong.
    pub kind: AuditKind,
    /// Your id for the user.
    pub reference: Option<String>,
    /// Stripe's id for the customer.
    pub customer: Option<String>,
    /// The subscriptions that it is about.
    pub subscriptions: Vec<String>,
    /// What the billing side says: the ledger, or Stripe where there is none.
    pub billing: String,
    /// What the app's export says, if it has a part in this.
    pub app: Option<String>,
    /// What Stripe says, where the ledger differs.
    pub stripe: Option<String>,
    /// The money at stake each month, if it is known.
    pub monthly: Option<Money>,
    /// What to do.
    pub remedy: String,
}

/// What an audit can find.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "admin", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AuditKind {
    /// They are owed access, and the app gives none.
    PayingWithoutAccess,
    /// The app gives access that nothing pays for.
    AccessWithoutPaying,
    /// The app has them on a plan that they don't hold.
    WrongPlan,
    /// Two of their subscriptions bill for the same product or plan.
    SubscribedTwice,
    /// The latest payment of a subscription that still grants was refunded in full, or is disputed.
    RefundedButActive,
    /// A subscription's period is over, and it has neither renewed nor ended.
    RenewalMissing,
    /// The ledger has a subscription otherwise than Stripe does.
    DiffersFromStripe,
}

impl fmt::Display for AuditKind {
    /// Its name in JSON.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl AuditKind {
    fn remedy(self) -> &'static str {
        match self {
            Self::PayingWithoutAccess => "Give them access, or cancel and refund.",
            Self::AccessWithoutPaying => "End their access, unless it is a gift.",
            Self::WrongPlan => "Move them to the plan that they pay for.",
            Self::SubscribedTwice => "Cancel and refund all but one.",
            Self::RefundedButActive => "Cancel the subscription, unless they should keep it.",
            Self::RenewalMissing => "Look at it in Stripe, and run `tillhook import` if it has moved on.",
            Self::DiffersFromStripe => "Run `tillhook import`, and `tillhook check` for why an event is missing.",
        }
    }
}

impl AuditFinding {
    pub(super) fn new(kind: AuditKind, billing: String) -> Self {
        Self {
            kind,
            reference: None,
            customer: None,
            subscriptions: Vec::new(),
            billing,
            app: None,
            stripe: None,
            monthly: None,
            remedy: kind.remedy().to_owned(),
        }
    }
}

#[derive(Default)]
struct Tally {
    count: u64,
    monthly: BTreeMap<String, i64>,
    listed: Vec<AuditFinding>,
}

/// An audit in the making.
#[derive(Default)]
pub(super) struct Findings {
    kinds: BTreeMap<AuditKind, Tally>,
    pub notes: Vec<String>,
}

impl Findings {
    pub fn add(&mut self, finding: AuditFinding) {
        let tally = self.kinds.entry(finding.kind).or_default();
        tally.count += 1;
        if let Some(Money { amount, currency }) = &finding.monthly {
            let sum = tally.monthly.entry(currency.clone()).or_default();
            *sum = sum.saturating_add(*amount);
        }
        tally.listed.push(finding);
        if tally.listed.len() > MAX_LISTED_OF_A_KIND + MAX_LISTED_OF_A_KIND / 4 {
            keep_dearest(&mut tally.listed);
        }
    }

    pub fn extend(&mut self, findings: impl IntoIterator<Item = AuditFinding>) {
        findings.into_iter().for_each(|finding| self.add(finding));
    }

    /// Changes the remedy of the findings of a kind that have none of their own.
    pub fn replace_usual_remedy(&mut self, kind: AuditKind, remedy: &str) {
        let listed = self.kinds.get_mut(&kind).into_iter().flat_map(|tally| &mut tally.listed);
        listed.filter(|finding| finding.remedy == kind.remedy()).for_each(|finding| finding.remedy = remedy.to_owned());
    }

    pub fn into_audit(self, basis: Basis, subscriptions: u64, export: Option<ExportSummary>) -> Audit {
        let Findings { kinds, mut notes } = self;
        let mut totals = Vec::new();
        let mut findings = Vec::new();
        for (kind, Tally { count, monthly, mut listed }) in kinds {
            keep_dearest(&mut listed);
            if count > listed.len() as u64 {
                notes.push(format!("Only {} of the {count} findings of {kind} are listed.", listed.len()));
            }
            let monthly = monthly.into_iter().map(|(currency, amount)| Money { amount, currency }).collect();
            totals.push(AuditTotal { kind, count, monthly });
            findings.append(&mut listed);
        }
        Audit { basis, subscriptions, export, totals, notes, findings }
    }
}

fn keep_dearest(findings: &mut Vec<AuditFinding>) {
    fn rank(finding: &AuditFinding) -> impl Ord {
        let AuditFinding { monthly, reference, customer, subscriptions, .. } = finding;
        (Reverse(monthly.as_ref().map(|money| money.amount)), reference, customer, subscriptions)
    }
    findings.sort_unstable_by(|a, b| rank(a).cmp(&rank(b)));
    findings.truncate(MAX_LISTED_OF_A_KIND);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_too_many_findings_all_are_counted_and_the_dearest_are_listed() {
        let count = MAX_LISTED_OF_A_KIND as i64 * 3 / 2;
        let mut findings = Findings::default();
        findings.extend((1..=count).map(|amount| AuditFinding {
            monthly: Some(Money { amount, currency: "usd".to_owned() }),
            ..AuditFinding::new(AuditKind::WrongPlan, String::new())
        }));
        let Audit { totals, findings, notes, .. } = findings.into_audit(Basis::Ledger, 0, None);
        assert_eq!((totals[0].count, totals[0].monthly[0].amount), (count as u64, count * (count + 1) / 2));
        assert_eq!(findings[0].monthly.as_ref().unwrap().amount, count);
        assert_eq!(notes, ["Only 100000 of the 150000 findings of wrong_plan are listed."]);
    }
}
