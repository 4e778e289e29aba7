//! Which records are one person's.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;
use tillhook_core::json;

use crate::store::{MessageKey, personal::is_email};

/// The ids that can name whom to erase: a customer's, and those of a guest's payment.
pub(crate) const ID_PREFIXES: [&str; 5] = ["cus_", "pi_", "cs_", "ch_", "py_"];
/// The fields by which an object names things that have the same owner.
const ID_FIELDS: [&str; 8] =
    ["id", "payment_intent", "charge", "latest_charge", "session", "subscription", "invoice", "setup_intent"];
/// Where an object has its owner's address, as opposed to anybody's.
const EMAIL_FIELDS: [&str; 6] = [
    "/email",
    "/customer_email",
    "/receipt_email",
    "/customer_details/email",
    "/billing_details/email",
    "/owner/email",
];

/// What a record says of whose it is.
#[derive(Debug, Default)]
pub(super) struct Links {
    pub customer: Option<String>,
    pub ids: Vec<String>,
    pub emails: Vec<String>,
    /// When its object was made, in Unix seconds.
    pub created: Option<i64>,
}

impl Links {
    pub fn of_message(key: MessageKey, body: &[u8]) -> Self {
        let json = parse(body);
        if key.is_fact() {
            let mut links = Self::of(&json["data"]);
            // Nothing else says whose the plan or the credits of a guest or a grant are.
            let is_of_user = matches!(json["type"].as_str(), Some("user.changed" | "allowance.changed"));
            let reference = json["data"]["reference"].as_str().filter(|_| is_of_user && links.customer.is_none());
            links.emails.extend(reference.filter(|it| is_email(it)).map(|it| it.trim().to_lowercase()));
            return links;
        }
        let mut links = Self::of(json.get("related_object").unwrap_or(&json["data"]["object"]));
        // A payment method that is detached, or an address that is changed.
        let before = Self::of(&json["data"]["previous_attributes"]);
        links.customer = links.customer.or(before.customer);
        links.emails.extend(before.emails.into_iter().filter(|_| links.customer.is_some()));
        links
    }

    /// A reply is an object, or a list with the one that was asked for. A listing may expand its customer.
    pub fn of_reply(body: &[u8]) -> Self {
        let json = parse(body);
        let object = json.pointer("/data/0").unwrap_or(&json);
        let mut links = Self::of(object);
        links.emails.extend(Self::of(&object["customer"]).emails);
        links
    }

    /// Reads one of Stripe's objects, or one of the ledger's.
    pub fn of(object: &Value) -> Self {
        let id = |field: &str| {
            let id = object[field].as_str().or(object[field]["id"].as_str());
            id.filter(|id| id.contains('_')).map(str::to_owned)
        };
        let own_id = id("id").unwrap_or_default();
        if own_id.starts_with("acct_") {
            // A merchant who has bought something too mustn't lose their account's events.
            return Self::default();
        }
        let emails = EMAIL_FIELDS.iter().filter_map(|path| object.pointer(path)?.as_str());
        Self {
            customer: Some(own_id).filter(|id| id.starts_with("cus_")).or(id("customer")).or(id("customer_account")),
            ids: ID_FIELDS.into_iter().filter_map(id).collect(),
            emails: emails.map(|email| email.trim().to_lowercase()).filter(|email| is_email(email)).collect(),
            created: object["created"].as_i64(),
        }
    }

    pub fn words(&self) -> impl Iterator<Item = &String> {
        self.customer.iter().chain(&self.ids).chain(&self.emails)
    }

    /// The words by which a person can [claim](Person::claim) the record. Beside a customer's id, another counts only if
    /// the operator gave it.
    pub fn leads(&self) -> impl Iterator<Item = &String> {
        let can_be_given = |word: &str| is_email(word) || ID_PREFIXES.iter().any(|prefix| word.starts_with(prefix));
        self.words().filter(move |word| self.customer.as_ref().is_none_or(|id| id == *word) || can_be_given(word))
    }
}

/// A body that is too large to parse whole still says whose it is, in the few fields that are read here.
fn parse(body: &[u8]) -> Value {
    json::parse(body).or_else(|| json::select(body, is_link)).unwrap_or_default()
}

fn is_link(name: &str) -> bool {
    let is_on_the_way =
        matches!(name, "data" | "object" | "related_object" | "previous_attributes" | "customer" | "customer_account");
    is_on_the_way
        || name == "created"
        || ID_FIELDS.contains(&name)
        || EMAIL_FIELDS.iter().any(|path| path.split('/').any(|part| part == name))
}

/// The ids and e-mail addresses that are known to be one person's.
#[derive(Default)]
pub(crate) struct Person {
    pub customers: BTreeSet<String>,
    named: HashSet<String>,
    known: HashSet<Vec<u8>>,
    in_order: Vec<String>,
}

impl Person {
    pub fn named(word: &str) -> Self {
        let mut person = Self::default();
        person.learn(word, true);
        person
    }

    /// `named` is for what the operator gave.
    pub fn learn(&mut self, word: &str, named: bool) {
        if self.known.insert(word.as_bytes().to_vec()) {
            self.in_order.push(word.to_owned());
        }
        self.named.extend(named.then(|| word.to_owned()));
    }

    pub fn is_named(&self, word: &str) -> bool {
        self.named.contains(word)
    }

    pub fn add_customer(&mut self, id: &str) {
        self.learn(id, false);
        self.customers.insert(id.to_owned());
    }

    /// In the order in which they were learnt.
    pub fn words(&self) -> &[String] {
        &self.in_order
    }

    /// Tells whether a record is theirs, and learns from it if so.
    ///
    /// Another customer's record never is, unless it has the very word that the operator gave: two customers may share
    /// an address, and erasing can't be undone.
    pub(super) fn claim(&mut self, links: &Links) -> bool {
        let knows = |word: &String| self.known.contains(word.as_bytes());
        let is_theirs = links.words().any(|word| self.named.contains(word))
            || links.customer.as_ref().map_or_else(|| links.words().any(knows), knows);
        if is_theirs {
            links.words().for_each(|word| self.learn(word, false));
            self.customers.extend(links.customer.clone());
        }
        is_theirs
    }

    /// Whether any of their words is in `text`. This is much quicker than parsing it.
    pub fn appears_in(&self, text: &[u8]) -> bool {
        split(text).any(|word| word.contains(&b'_') && self.known.contains(word) || self.has_address(word))
    }

    pub fn address_appears_in(&self, text: &[u8]) -> bool {
        split(text).any(|word| self.has_address(word))
    }

    fn has_address(&self, word: &[u8]) -> bool {
        as_address(word).is_some_and(|address| self.known.contains(address.as_bytes()))
    }
}

/// The e-mail addresses that are anywhere in `text`, in small letters.
pub(super) fn addresses(text: &[u8]) -> impl Iterator<Item = String> {
    split(text).filter_map(as_address)
}

fn as_address(word: &[u8]) -> Option<String> {
    word.contains(&b'@').then(|| String::from_utf8_lossy(word).trim_end_matches('.').to_lowercase())
}

/// Cuts text wherever neither an id nor an e-mail address could go on.
pub(crate) fn split(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_edge = |byte: &u8| matches!(byte, 0..=b' ' | b'"' | b'(' | b')' | b',' | b':'..=b'<' | b'>' | b'['..=b']');
    text.split(is_edge).filter(|word| !word.is_empty())
}
