//! Events to send, made from the drill's samples quickly enough not to compete with the server.

use anyhow::{Context, Result};
use tillhook_drill::sample::{ApiVersion, Sample, Story};

const BASE62: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
/// In a template, runs of these characters are filled in. Like Stripe's, most ids begin with the time.
const CUSTOMER: u8 = b'~';
const OBJECT: u8 = b'^';
const UNORDERED: u8 = b'`';
const EVENT: u8 = b'|';

/// An event's first space.
const BUSY_AT: usize = 2;

const PURCHASE: &[&str] = &[
    "payment_intent.created",
    "charge.succeeded",
    "payment_intent.succeeded",
    "checkout.session.completed",
    "charge.updated",
];
const SIGNUP: &[&str] = &[
    "customer.created",
    "customer.subscription.created",
    "invoice.created",
    "invoice.finalized",
    "invoice.paid",
    "checkout.session.completed",
];
const RENEWAL: &[&str] = &[
    "customer.subscription.updated",
    "invoice.created",
    "charge.succeeded",
    "payment_intent.succeeded",
    "invoice.paid",
];
pub const RENEWAL_EVENTS: usize = RENEWAL.len();
const REGRET: &[&str] = &["checkout.session.completed", "refund.created", "charge.refunded", "charge.dispute.created"];

pub const YEARLY_PRODUCT: &str = "prod_yearly";

/// What the ids of a customer and of their subscription are made of.
pub type Customer = [u8; 64];

/// Whose the next journey is.
enum Customers {
    New,
    One,
    /// Each in turn, from the last.
    Known(Vec<Customer>),
}

struct Template {
    bytes: Vec<u8>,
    /// Where each run begins, its length and its character.
    holes: Vec<(usize, usize, u8)>,
    begins_journey: bool,
    /// True of one event in each journey that has a subscription.
    shows_subscriber: bool,
}

/// An endless stream of events with fresh ids.
pub struct Traffic {
    templates: Vec<Template>,
    next: usize,
    /// The ids of the current journey: its customer's, its objects' and its session's.
    ids: [[u8; 64]; 3],
    customers: Customers,
    repeat: bool,
    /// The new customers so far who have a subscription.
    pub subscribers: Vec<Customer>,
}

impl Traffic {
    /// Purchases, signups, renewals, refunds and disputes, each by a new customer, in old and new API shapes.
    pub fn mixed() -> Result<Self> {
        Self::in_each_version(&[PURCHASE, RENEWAL, SIGNUP, RENEWAL, PURCHASE, REGRET])
    }

    /// A renewal day: each of these customers' subscriptions renews.
    pub fn renewals(subscribers: Vec<Customer>) -> Result<Self> {
        Ok(Self { customers: Customers::Known(subscribers), ..Self::in_each_version(&[RENEWAL])? })
    }

    fn in_each_version(journeys: &[&[&str]]) -> Result<Self> {
        let mut samples = Vec::new();
        for version in [ApiVersion::latest(), ApiVersion::basil(), ApiVersion::acacia()] {
            for &kinds in journeys {
                let story = story().api_version(version.clone());
                let story = if kinds == SIGNUP { story.signup() } else { story };
                samples.push(kinds.iter().map(|kind| story.sample(kind)).collect::<Result<_, _>>()?);
            }
        }
        Ok(Self::of(samples))
    }

    /// New subscriptions, each of a new customer and a new user.
    pub fn users() -> Result<Self> {
        Self::signups_of(&format!("user_{}", run(CUSTOMER, 24)))
    }

    /// The reference of a subscriber from [`Self::users`].
    pub fn reference(customer: &Customer) -> String {
        format!("user_{}", String::from_utf8_lossy(&customer[..24]))
    }

    /// The product that those subscribe to.
    pub fn product() -> Result<String> {
        let subscription = story().sample("customer.subscription.created")?;
        let product = subscription.object()["items"]["data"][0]["price"]["product"].as_str();
        Ok(product.context("the sample has no product")?.to_owned())
    }

    /// New subscriptions for the user with this reference, each of a new customer.
    pub fn signups_of(reference: &str) -> Result<Self> {
        Ok(Self::of(vec![vec![story().sample("customer.subscription.created")?.with("metadata.userId", reference)]]))
    }

    /// Subscriptions to [`YEARLY_PRODUCT`] that are under way in this period, each of a new customer and a new user.
    pub fn yearly((start, end): (i64, i64)) -> Result<Self> {
        let event = (story().sample("customer.subscription.updated")?.unset("data.previous_attributes"))
            .with("metadata.userId", format!("user_{}", run(CUSTOMER, 24)))
            .with("items.data.0.price.product", YEARLY_PRODUCT)
            .with("items.data.0.current_period_start", start)
            .with("items.data.0.current_period_end", end);
        Ok(Self::of(vec![vec![event]]))
    }

    /// Charges, which give no facts.
    pub fn charges() -> Result<Self> {
        Ok(Self::of(vec![vec![story().sample("charge.succeeded")?]]))
    }

    /// Paid invoices of about a megabyte.
    pub fn large() -> Result<Self> {
        let invoice = story().sample("invoice.paid")?;
        let line = invoice.object()["lines"]["data"][0].clone();
        let lines = (0..(1 << 20) / (serde_json::to_vec_pretty(&line)?.len() * 3 / 2)).map(|_| {
            let mut line = line.clone();
            line["id"] =
                format!("il_{}", std::iter::repeat_with(fastrand::alphanumeric).take(24).collect::<String>()).into();
            line
        });
        Ok(Self::of(vec![vec![invoice.with("lines.data", lines.collect::<Vec<_>>())]]))
    }

    /// Paid invoices, all of one customer, which [`is_busy_customers`] tells from other events.
    pub fn one_customer() -> Result<Self> {
        let invoice = story().sample("invoice.paid")?;
        let mut traffic = Self { customers: Customers::One, ..Self::of(vec![vec![invoice]]) };
        traffic.templates[0].bytes[BUSY_AT] = b'\t';
        Ok(traffic)
    }

    /// The same few events over and over.
    pub fn duplicates() -> Result<Self> {
        Ok(Self { repeat: true, ..Self::mixed()? })
    }

    fn of(journeys: Vec<Vec<Sample>>) -> Self {
        let template = |(step, sample): (usize, Sample)| {
            let kind = &sample.json()["type"];
            let shows_subscriber = kind == "invoice.paid" || step == 0 && kind == "customer.subscription.created";
            let bytes = sample.set("id", format!("evt_{}", run(EVENT, 24))).body();
            let mut holes = Vec::new();
            let mut at = 0;
            for same in bytes.chunk_by(|a, b| a == b) {
                if same.len() > 8 && [CUSTOMER, OBJECT, UNORDERED, EVENT].contains(&same[0]) {
                    holes.push((at, same.len(), same[0]));
                }
                at += same.len();
            }
            Template { bytes, holes, begins_journey: step == 0, shows_subscriber }
        };
        let templates =
            journeys.into_iter().flat_map(|samples| samples.into_iter().enumerate().map(template)).collect();
        let ids = [id(true), id(true), id(false)];
        Self { templates, next: 0, ids, customers: Customers::New, repeat: false, subscribers: Vec::new() }
    }

    pub fn mean_bytes(&self) -> usize {
        self.templates.iter().map(|template| template.bytes.len()).sum::<usize>() / self.templates.len()
    }

    /// Writes the next event's bytes.
    pub fn next(&mut self, body: &mut Vec<u8>) {
        let at = self.next % self.templates.len();
        let template = &self.templates[at];
        if template.begins_journey && !self.repeat {
            let known = match &mut self.customers {
                Customers::New => None,
                Customers::One => Some(self.ids[0]),
                Customers::Known(customers) => customers.pop(),
            };
            self.ids = [known.unwrap_or_else(|| id(true)), id(true), id(false)];
        }
        if template.shows_subscriber && matches!(self.customers, Customers::New) {
            self.subscribers.push(self.ids[0]);
        }
        let mut event = id(true);
        if self.repeat {
            event = self.ids[1];
            event[8..10].copy_from_slice(&[BASE62[at % 62], BASE62[at / 62]]);
        }
        body.clone_from(&template.bytes);
        for &(start, length, mark) in &template.holes {
            let id = [CUSTOMER, OBJECT, UNORDERED].iter().position(|it| *it == mark).map_or(&event, |at| &self.ids[at]);
            body[start..start + length].copy_from_slice(&id[..length]);
        }
        self.next += 1;
    }
}

/// The id of the event in `body`, where it is the first that is named.
pub fn event_id(body: &[u8]) -> Option<&[u8]> {
    body.get(body.iter().take(32).position(|&byte| byte == b'_')?..)?.get(..25)
}

/// Whether `body` is from [`Traffic::one_customer`]. Those begin with a tab for a space, which is quick to see.
pub fn is_busy_customers(body: &[u8]) -> bool {
    body.get(BUSY_AT) == Some(&b'\t')
}

fn run(mark: u8, length: usize) -> String {
    char::from(mark).to_string().repeat(length)
}

fn story() -> Story {
    let mut story = Story::seeded(1);
    story.now = jiff::Timestamp::now().as_second();
    story.customer = format!("cus_{}", run(CUSTOMER, 14));
    story.subscription = format!("sub_{}", run(CUSTOMER, 24));
    story.item = format!("si_{}", run(CUSTOMER, 14));
    story.email = format!("{}@example.com", run(UNORDERED, 12));
    story.session = format!("cs_test_{}", run(UNORDERED, 58));
    for (field, prefix) in [
        (&mut story.payment_intent, "pi"),
        (&mut story.charge, "ch"),
        (&mut story.refund, "re"),
        (&mut story.dispute, "dp"),
        (&mut story.invoice, "in"),
    ] {
        *field = format!("{prefix}_{}", run(OBJECT, 24));
    }
    story
}

fn id(timed: bool) -> [u8; 64] {
    let mut id = std::array::from_fn(|_| BASE62[fastrand::usize(..62)]);
    let second = jiff::Timestamp::now().as_second().unsigned_abs();
    for place in (0..6).filter(|_| timed) {
        id[5 - place as usize] = BASE62[(second / 62u64.pow(place) % 62) as usize];
    }
    id
}
