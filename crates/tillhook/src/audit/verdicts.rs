//! Turns each person and their best row into a finding, and says how far the findings can be trusted.
//!
//! Nobody is told to end someone's access without hearing of any sign that they pay.

use std::cmp::Reverse;

use tillhook_core::fact::SubscriptionStatus;

use super::{
    AuditColumns, AuditError,
    billing::{Billed, Person, monthly_sum},
    columns::Layout,
    compare::{Case, Claim, Fit},
    purchases::Buyers,
    report::{AuditFinding, AuditKind, Findings},
};

/// Where under one in this many match, on both sides, the matches are chance.
const CHANCE: u64 = 10;
/// Where over one in this many disagree, and there are enough of them to tell, the columns are likelier wrong than the app.
const SUSPECT: u64 = 4;
const MIN_SUSPECT: u64 = 10;

const HAS_PAID: &str = "They have paid for something that gives no access under the config. If it should, list it in \
                        [plans]; end their access only if it shouldn't.";
const MAY_PAY: &str = "Some of them may be paying, as the notes say. Settle that before you end anyone's access.";
const FIND_USER: &str = "Find out whose it is. Their user may be in the export, under a key that Stripe doesn't have.";

pub(super) struct Verdicts<'a> {
    layout: &'a Layout,
    buyers: Buyers,
    findings: &'a mut Findings,
    counts: Counts,
}

#[derive(Default)]
struct Counts {
    payers: u64,
    /// The payers whom a row names.
    listed: u64,
    /// The payers whom no row names, though one may be theirs.
    unplaced: u64,
    denied: u64,
    /// The people whose row has a key and gives access.
    given: u64,
    /// Those of them whom the billing side knows.
    given_and_known: u64,
    given_unpaid: u64,
    keyless: u64,
    unsettled: u64,
    free: u64,
}

impl<'a> Verdicts<'a> {
    pub fn new(layout: &'a Layout, buyers: Buyers, findings: &'a mut Findings) -> Self {
        Self { layout, buyers, findings, counts: Counts::default() }
    }

    pub fn note(&mut self, note: String) {
        self.findings.notes.push(note);
    }

    /// A row that gives access and names nobody. These come before any case.
    pub fn add_keyless(&mut self, value: Option<&str>, line: u64) {
        self.counts.keyless += 1;
        let finding = AuditFinding::new(AuditKind::AccessWithoutPaying, "the row has no key".to_owned());
        self.findings.add(AuditFinding { app: Some(self.row_says(value, line)), ..finding });
    }

    pub fn add(&mut self, case: Case) -> Result<(), AuditError> {
        self.count(&case);
        let Case { person, best, .. } = case;
        let finding = match (person, best) {
            (Some(person), _) if person.is_unsettled => None,
            (Some(person), None | Some((Fit::Denies, ..))) if person.is_on_free_price() => {
                self.counts.free += 1;
                None
            }
            (Some(person), None) if person.is_active => {
                let mut unlisted = finding(&person, AuditKind::PayingWithoutAccess);
                if self.may_have_a_row(&person) {
                    unlisted.remedy = FIND_USER.to_owned();
                }
                Some(AuditFinding { app: Some("not in the export".to_owned()), ..unlisted })
            }
            (_, None) => None,
            (person, Some((fit, Reverse(line), claim))) => {
                let app = Some(self.row_says(claim.value.as_deref(), line));
                let finding = match (fit, &person) {
                    (Fit::GivesUnpaid, _) => Some(self.unpaid(person.as_ref(), claim)?),
                    (Fit::Denies, Some(person)) => Some(finding(person, AuditKind::PayingWithoutAccess)),
                    (Fit::WrongPlan, Some(person)) => Some(finding(person, AuditKind::WrongPlan)),
                    _ => None,
                };
                finding.map(|finding| AuditFinding { app, ..finding })
            }
        };
        self.findings.extend(finding);
        Ok(())
    }

    fn count(&mut self, Case { person, best, is_given }: &Case) {
        let payer = person.as_ref().filter(|it| it.is_active && !it.is_on_free_price() || it.is_unsettled);
        let fit = best.as_ref().map(|(fit, ..)| *fit);
        let is_unplaced = fit.is_none() && payer.is_some_and(|payer| self.may_have_a_row(payer));
        let is_unsettled = person.as_ref().is_some_and(|person| person.is_unsettled);
        let counts = &mut self.counts;
        counts.payers += u64::from(payer.is_some());
        counts.listed += u64::from(payer.is_some() && fit.is_some());
        counts.unplaced += u64::from(is_unplaced);
        counts.denied += u64::from(payer.is_some() && fit == Some(Fit::Denies));
        counts.given += u64::from(*is_given);
        counts.given_and_known += u64::from(*is_given && person.is_some());
        counts.given_unpaid += u64::from(fit == Some(Fit::GivesUnpaid) && !is_unsettled);
        counts.unsettled += u64::from(is_unsettled);
    }

    /// Only a reference on both sides shows that someone whom no row names is really missing.
    fn may_have_a_row(&self, person: &Person) -> bool {
        person.reference.is_none() || !self.layout.has_references() || self.counts.keyless > 0
    }

    fn row_says(&self, value: Option<&str>, line: u64) -> String {
        match self.layout.value.map(|column| self.layout.name(column)).zip(value) {
            Some((name, "")) => format!("{name} is empty on line {line}"),
            Some((name, cell)) => format!("{name} is {cell} on line {line}"),
            None => format!("listed on line {line}"),
        }
    }

    fn unpaid(&mut self, person: Option<&Person>, claim: Claim) -> Result<AuditFinding, AuditError> {
        let kind = AuditKind::AccessWithoutPaying;
        let known = person.into_iter().flat_map(|person| person.reference.iter().chain(&person.customers));
        let purchase = self.buyers.purchase(claim.reference.iter().chain(&claim.customer).chain(known))?;
        let is_billed = person.is_some_and(|person| person.subscriptions.iter().any(is_billing));
        let has_paid = is_billed || purchase.is_some();
        let mut unpaid = match person {
            Some(person) => {
                let mut unpaid = finding(person, kind);
                unpaid.billing.extend(purchase.map(|purchase| format!("; {purchase}")));
                unpaid
            }
            None => {
                let billing = purchase.unwrap_or_else(|| "nothing is known of them".to_owned());
                AuditFinding {
                    reference: claim.reference,
                    customer: claim.customer,
                    ..AuditFinding::new(kind, billing)
                }
            }
        };
        if has_paid {
            unpaid.remedy = HAS_PAID.to_owned();
        }
        Ok(unpaid)
    }

    /// Adds the notes. It fails if a key that was guessed has matched only by chance.
    pub fn finish(self, asked: &AuditColumns) -> Result<(), AuditError> {
        let Self { layout, findings, counts, .. } = self;
        let Counts { payers, listed, unplaced, denied, given, given_and_known, given_unpaid, .. } = counts;
        let keys = layout.names(layout.keys.iter().copied());
        let mut doubts = Vec::new();
        if listed * CHANCE < payers && given_and_known * CHANCE < given {
            let few = format!(
                "{keys} matches only {listed} of the {payers} people who pay, and {given_and_known} of the {given} who \
                 have access"
            );
            if asked.key.is_none() {
                let remedy = "Export a column of references or customer ids, and name it with --key.";
                let parts = [vec![format!("the export's {few}. {remedy}")], findings.notes.clone()];
                return Err(AuditError::Invalid(parts.concat().join(" ")));
            }
            doubts.push(format!("The column {few}, so --key may name the wrong one."));
        }
        let is_many = |some: u64, all: u64| some >= MIN_SUSPECT && some * SUSPECT > all;
        if let Some(value) = layout.value.filter(|_| asked.value.is_none())
            && (is_many(denied, listed) || is_many(given_unpaid, given))
        {
            doubts.push(format!(
                "So many disagree that `{}` may not say who has access, or {keys} whom a row is about; --value and --key \
                 name the columns.",
                layout.name(value)
            ));
        }
        if unplaced > 0 && given_unpaid + counts.keyless > 0 {
            doubts.push(format!(
                "Payers who match no row, for want of a reference on one side: {unplaced}. Their users may be among \
                 access_without_paying. Export both your ids and Stripe's customer ids, or say where Stripe has your ids \
                 with `access.reference_keys`."
            ));
        }
        if !doubts.is_empty() {
            findings.replace_usual_remedy(AuditKind::AccessWithoutPaying, MAY_PAY);
        }
        findings.notes.append(&mut doubts);
        let left_out = [
            (counts.unsettled, "People whose rows aren't judged until the ledger agrees with Stripe"),
            (counts.free, "People on a price of zero who have no access, which is no finding"),
        ];
        let left_out = left_out.into_iter().filter(|(count, _)| *count > 0);
        findings.notes.extend(left_out.map(|(count, who)| format!("{who}: {count}.")));
        Ok(())
    }
}

/// Whether Stripe is collecting for it, whatever the rules make of that.
fn is_billing(subscription: &Billed) -> bool {
    subscription.status == SubscriptionStatus::Active && !subscription.is_paused && !subscription.is_free
}

/// It is about the subscriptions that grant, or else one that is billed, or else the one that ended last.
fn finding(person: &Person, kind: AuditKind) -> AuditFinding {
    let all = person.subscriptions.iter();
    let mut about: Vec<&Billed> = all.clone().filter(|subscription| subscription.grants).collect();
    if about.is_empty() && !person.is_active {
        about.extend(all.max_by_key(|it| (is_billing(it), !it.has_ended(), it.ends_at)));
    }
    let plan = person.plans.last().filter(|_| person.is_active).map(|plan| format!("plan {plan}"));
    let parts: Vec<_> = plan.into_iter().chain(about.iter().map(|subscription| subscription.describe())).collect();
    let billing = if parts.is_empty() { "nothing that grants".to_owned() } else { parts.join("; ") };
    AuditFinding {
        reference: person.reference.clone(),
        customer: about.first().map(|subscription| &subscription.customer).or(person.customers.first()).cloned(),
        subscriptions: about.iter().map(|subscription| subscription.id.clone()).collect(),
        monthly: monthly_sum(about.into_iter()),
        ..AuditFinding::new(kind, billing)
    }
}
