//! Brings the rows of the app's export together with the people whom they name.
//!
//! Rows meet people by reference, or failing that by customer. Then each person meets the rows that named them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashSet},
};

use serde::{Deserialize, Serialize};

use super::{
    AuditColumns, AuditError, AuditStage, Progress,
    billing::Person,
    columns::Layout,
    export::Export,
    keys::{KeySample, fold, is_customer},
    purchases::Buyers,
    report::{ExportSummary, Findings},
    sorter::Sorter,
    verdicts::Verdicts,
    words::{Says, Words, normalise},
};

/// No app has more tiers than this, so a column with more words that tillhook doesn't know holds something else.
const MAX_UNKNOWN_WORDS: usize = 20;

/// How well a row fits what someone holds. Of several rows for one person, the best counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Denies,
    WrongPlan,
    /// This comes after the rows that agree, since one row that gives access is enough to give it.
    Agrees,
    GivesUnpaid,
}

/// What a row says.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Claim {
    pub reference: Option<String>,
    pub customer: Option<String>,
    /// The cell that says who has access, if there is such a column.
    pub value: Option<String>,
}

impl Claim {
    fn says(&self, words: &Words) -> Says {
        self.value.as_deref().and_then(|cell| words.get(cell)).unwrap_or(Says::Yes)
    }

    fn first_key(&self) -> &str {
        self.reference.as_deref().or(self.customer.as_deref()).unwrap_or_default()
    }
}

/// The rows that make one claim.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Rows {
    first_line: u64,
    count: u64,
}

/// A reference or a customer's id, as the billing side spells it.
#[derive(Serialize, Deserialize)]
struct Name {
    key: String,
    person: String,
    is_active: bool,
}

#[derive(Serialize, Deserialize)]
enum ByKey {
    Name(Name),
    Claim(Claim, Rows),
}

/// All that spells one key.
#[derive(Default)]
struct Spellings {
    names: Vec<Name>,
    claims: BTreeMap<Claim, Rows>,
}

impl Spellings {
    fn add(&mut self, entry: ByKey) {
        match entry {
            ByKey::Name(name) => self.names.push(name),
            ByKey::Claim(claim, rows) => {
                self.claims.entry(claim).and_modify(|known| known.count += rows.count).or_insert(rows);
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
enum ByPerson {
    Person(Person),
    /// With its line.
    Claim(Claim, u64),
}

/// Someone whom either side knows.
#[derive(Default)]
pub(super) struct Case {
    pub person: Option<Person>,
    pub best: Option<(Fit, Reverse<u64>, Claim)>,
    /// Whether any of their rows gives access.
    pub is_given: bool,
}

impl Case {
    /// The person comes before their claims.
    fn add(&mut self, entry: ByPerson, words: &Words) {
        match entry {
            ByPerson::Person(person) => self.person = Some(person),
            ByPerson::Claim(claim, line) => {
                let says = claim.says(words);
                self.is_given |= says.has_access();
                let fit = self.person.as_ref().map_or(Fit::GivesUnpaid, |person| fit(person, &says));
                self.best = self.best.take().max(Some((fit, Reverse(line), claim)));
            }
        }
    }
}

pub(super) struct Comparison {
    export: Export,
    words: Words,
    sample: KeySample,
    by_reference: Sorter<ByKey>,
    by_customer: Sorter<ByKey>,
    by_person: Sorter<ByPerson>,
}

impl Comparison {
    pub fn new(export: Export, words: Words) -> Self {
        Self {
            export,
            words,
            sample: KeySample::default(),
            by_reference: Sorter::default(),
            by_customer: Sorter::default(),
            by_person: Sorter::default(),
        }
    }

    pub fn add_person(&mut self, person: Person) -> Result<(), AuditError> {
        let id = person.key().to_owned();
        for key in person.reference.iter().chain(&person.customers).map(|key| key.trim()) {
            self.sample.add(key);
            let is_active = person.is_active || person.is_unsettled;
            let name = Name { key: key.to_owned(), person: id.clone(), is_active };
            let sorter = if is_customer(key) { &mut self.by_customer } else { &mut self.by_reference };
            sorter.push(&fold(key), &ByKey::Name(name))?;
        }
        self.words.learn(&person);
        self.by_person.push(&id, &ByPerson::Person(person))
    }

    pub fn finish(
        mut self,
        columns: &AuditColumns,
        buyers: Buyers,
        progress: &Progress,
        findings: &mut Findings,
    ) -> Result<ExportSummary, AuditError> {
        let layout = Layout::find(&mut self.export, columns, &self.sample, &self.words, progress)?;
        let mut verdicts = Verdicts::new(&layout, buyers, findings);
        if let Some(column) = layout.value_by_content().filter(|_| columns.value.is_none()) {
            let name = layout.name(column);
            verdicts
                .note(format!("`{name}` was taken to say who has access, as no other column can; --value names one."));
        }
        let rows = self.read_rows(&layout, progress, &mut verdicts)?;
        let Self { words, sample, by_reference, mut by_customer, mut by_person, .. } = self;

        let mut matcher = Matcher { words: &words, by_person: &mut by_person, progress, done: 0, matched: 0 };
        matcher.join(by_reference, |claim| claim.reference.as_deref(), Some(&mut by_customer))?;
        matcher.join(by_customer, |claim| claim.customer.as_deref(), None)?;
        let Matcher { matched, mut done, .. } = matcher;
        if matched == 0 {
            return Err(layout.no_match(&sample));
        }

        let mut cases = by_person.into_groups()?;
        while let Some(case) = cases.gather(|case: &mut Case, entry| case.add(entry, &words))? {
            progress.count(AuditStage::Comparison, &mut done)?;
            verdicts.add(case)?;
        }
        verdicts.finish(columns)?;
        Ok(ExportSummary {
            rows,
            matched,
            keys: layout.keys.iter().map(|column| layout.name(*column)).collect(),
            value: layout.value.map(|column| layout.name(column)),
        })
    }

    /// Gives the number of rows that have a key or a value.
    fn read_rows(&mut self, layout: &Layout, progress: &Progress, verdicts: &mut Verdicts) -> Result<u64, AuditError> {
        let Self { export, words, sample, by_reference, by_customer, .. } = self;
        let mut unknown_words = BTreeSet::new();
        let mut rows = 0;
        export.each_row(layout.skipped, |row| {
            if !layout.is_person(&row, sample) {
                return Ok(true);
            }
            layout.check_width(&row)?;
            let keys = || layout.keys.iter().map(|column| row.cell(*column)).filter(|key| !key.is_empty());
            let value = layout.value.map(|column| row.cell(column));
            if keys().next().is_none() && value == Some("") {
                return Ok(true);
            }
            progress.count(AuditStage::Export, &mut rows)?;
            let says = value.and_then(|cell| words.get(cell));
            if let (Some(column), None) = (layout.value, &says) {
                let cell = row.cell(column);
                unknown_words.insert(cell.to_lowercase());
                let name = layout.name(column);
                if !words.may_be_plans(&name) || unknown_words.len() > MAX_UNKNOWN_WORDS {
                    return Err(words.refuse(cell, &name, row.line));
                }
            }
            if says.is_some_and(|says| !says.has_access()) && keys().all(|key| sample.rules_out(key)) {
                return Ok(true);
            }
            let Some(first) = keys().next() else {
                verdicts.add_keyless(value, row.line);
                return Ok(true);
            };
            let find = |is_wanted: bool| keys().find(|key| is_customer(key) == is_wanted).map(str::to_owned);
            let claim = Claim { reference: find(false), customer: find(true), value: value.map(str::to_owned) };
            let key = fold(claim.reference.as_deref().unwrap_or(first));
            let sorter = if claim.reference.is_some() { &mut *by_reference } else { &mut *by_customer };
            sorter.push(&key, &ByKey::Claim(claim, Rows { first_line: row.line, count: 1 }))?;
            Ok(true)
        })?;
        if layout.value.is_none() {
            let note = "No column says who has access, so everyone in the export has; --value names one.";
            verdicts.note(note.to_owned());
        }
        if !unknown_words.is_empty() {
            verdicts.note(format!(
                "These were taken to mean access: {}. With [plans] in the config, they are compared with what is paid for.",
                Vec::from_iter(unknown_words).join(", ")
            ));
        }
        Ok(rows)
    }
}

/// Hands each claim to the people whom it names.
struct Matcher<'a> {
    words: &'a Words,
    by_person: &'a mut Sorter<ByPerson>,
    progress: &'a Progress,
    done: u64,
    matched: u64,
}

impl Matcher<'_> {
    /// A claim that matches nobody goes on to `by_customer` if it can, and is otherwise a stranger's.
    fn join(
        &mut self,
        entries: Sorter<ByKey>,
        key_of: fn(&Claim) -> Option<&str>,
        mut by_customer: Option<&mut Sorter<ByKey>>,
    ) -> Result<(), AuditError> {
        let mut groups = entries.into_groups()?;
        while let Some(Spellings { names, claims }) = groups.gather(Spellings::add)? {
            self.progress.count(AuditStage::Comparison, &mut self.done)?;
            let spelled: HashSet<_> = claims.keys().filter_map(key_of).collect();
            for (claim, rows) in &claims {
                let named = named_by(key_of(claim).unwrap_or_default(), &names, &spelled);
                let entry = ByPerson::Claim(claim.clone(), rows.first_line);
                if !named.is_empty() {
                    self.matched += rows.count;
                    named.iter().try_for_each(|name| self.by_person.push(&name.person, &entry))?;
                } else if let (Some(sorter), Some(customer)) = (&mut by_customer, &claim.customer) {
                    sorter.push(&fold(customer), &ByKey::Claim(claim.clone(), *rows))?;
                } else if claim.says(self.words).has_access() {
                    self.by_person.push(claim.first_key(), &entry)?;
                }
            }
        }
        Ok(())
    }
}

/// Another spelling counts only for a name that no row has exactly, since `aB` and `Ab` may be two users.
fn named_by<'a>(key: &str, names: &'a [Name], spelled: &HashSet<&str>) -> Vec<&'a Name> {
    let is_exact = names.iter().any(|name| name.key == key);
    let is_meant = |name: &&Name| if is_exact { name.key == key } else { !spelled.contains(name.key.as_str()) };
    let (active, inactive): (Vec<_>, Vec<_>) = names.iter().filter(is_meant).partition(|name| name.is_active);
    // A customer who pays for several users has access if any of them has.
    if active.is_empty() { inactive.into_iter().take(1).collect() } else { active }
}

fn fit(person: &Person, says: &Says) -> Fit {
    let holds = |name: &String| {
        let items = person.subscriptions.iter().filter(|it| it.grants).flat_map(|it| &it.items);
        let names = items.flat_map(|item| [&item.price, &item.lookup_key, &item.product]).flatten();
        person.plans.iter().chain(names).any(|held| normalise(held) == *name)
    };
    let has_status = |status: &str| {
        let mut standing = person.subscriptions.iter().filter(|it| !it.has_ended() && it.grants == person.is_active);
        person.status.as_str() == status || standing.any(|it| it.status.as_str() == status)
    };
    match (says, person.is_active) {
        // An app that copies the status agrees, whatever the rules make of that status.
        (Says::Status { status, .. }, _) if has_status(status) => Fit::Agrees,
        (Says::Plan(name), true) if !holds(name) => Fit::WrongPlan,
        (says, true) if !says.has_access() => Fit::Denies,
        (says, false) if says.has_access() => Fit::GivesUnpaid,
        _ => Fit::Agrees,
    }
}
