//! The steps of one round of a scenario. A script only writes them down; `run` carries them out.

use serde_json::{Value, json};

use crate::endpoint::Post;
use crate::overrides::Overrides;
use crate::probe::Field;
use crate::sample::{Sample, Story};

/// Up to this many events are sent in every order. More get the reverse order and some shuffles.
const MAX_EVENTS_TO_PERMUTE: usize = 3;
const SHUFFLES: usize = 2;

pub(crate) enum RoundStep {
    /// Genuine events, which must be accepted in the end.
    Deliver { posts: Vec<Post>, at_once: bool },
    /// A request that Stripe did not make, which must not be accepted.
    Forge(Post),
    /// Events that are sent while the endpoint's database is down, and the effect that they can't have until it is back.
    Outage { posts: Vec<Post>, effect: Effect },
    /// An event that makes the endpoint read a subscription, and one that overtakes the reply.
    SlowRead { first: Post, overtaking: Post },
    /// The fake API answers this many reads of the subscription with 429.
    Busy(usize),
    /// The fake API has this object, in place of what the events so far show.
    Truth(Value),
    /// The effects must appear, and if `must_last`, stay for the settling time.
    Watch { effects: Vec<Effect>, must_last: bool },
}

/// What the probe must say.
#[derive(Debug, Clone)]
pub(crate) struct Effect {
    pub(crate) field: Field,
    /// The right value, then any others that mean the same.
    pub(crate) allowed: Vec<Value>,
    /// Whether the scenario counts as not checked when the probe doesn't have the field.
    pub(crate) is_essential: bool,
    /// Whose effect it is, if not that of the plan's story.
    pub(crate) about: Option<Box<Story>>,
}

impl Field {
    pub(super) fn is(self, value: impl Into<Value>) -> Effect {
        Effect { field: self, allowed: vec![value.into()], is_essential: true, about: None }
    }
}

impl Effect {
    pub(super) fn or(mut self, value: impl Into<Value>) -> Self {
        self.allowed.push(value.into());
        self
    }

    pub(super) fn if_visible(self) -> Self {
        Self { is_essential: false, ..self }
    }

    pub(super) fn of(self, story: &Story) -> Self {
        Self { about: Some(Box::new(story.clone())), ..self }
    }
}

pub(super) fn fulfilled(times: u32) -> Effect {
    Field::Fulfilments.is(times)
}

pub(super) fn status(status: &str) -> Effect {
    Field::SubscriptionStatus.is(status)
}

/// An app may just as well forget a subscription that has ended.
pub(super) fn canceled() -> Effect {
    status("canceled").or("cancelled").or(Value::Null)
}

pub(crate) struct RoundPlan<'a> {
    pub(crate) story: Story,
    pub(crate) steps: Vec<RoundStep>,
    /// How many rounds the scenario has. Each has its own story, and takes another branch of the script.
    pub(crate) rounds: usize,
    /// The events' ids in the order in which they really happened, which settles ties in `created`.
    pub(crate) history: Vec<String>,
    /// Which of the fields that show a payment's effect the probe has.
    pub(crate) reported: Vec<Field>,
    round: usize,
    overrides: &'a Overrides,
    rng: fastrand::Rng,
}

impl<'a> RoundPlan<'a> {
    pub(crate) fn new(mut story: Story, overrides: &'a Overrides, round: usize, seed: u64) -> Self {
        overrides.apply_to_story(&mut story);
        let rng = fastrand::Rng::with_seed(seed);
        Self { story, steps: Vec::new(), rounds: 1, history: Vec::new(), reported: Vec::new(), round, overrides, rng }
    }

    /// Plays the scenario once for each choice, and gives this round's.
    pub(super) fn each<T: Clone>(&mut self, choices: &[T]) -> T {
        self.rounds = choices.len();
        choices[self.round].clone()
    }

    /// The next thing to happen, `second` seconds into the story.
    pub(crate) fn event(&mut self, event_type: &str, second: i64) -> Sample {
        self.event_of(&self.story.clone(), event_type, second)
    }

    pub(super) fn event_of(&mut self, story: &Story, event_type: &str, second: i64) -> Sample {
        let sample = story.sample(event_type).expect("scenarios name only types that have samples");
        self.history.push(sample.id().into());
        self.overrides.apply(sample, story).at(story.now + second)
    }

    /// An event from elsewhere, with the app's own values.
    pub(super) fn own(&self, event: Sample) -> Sample {
        self.overrides.apply(event, &self.story)
    }

    /// A Checkout Session that is complete and paid.
    pub(crate) fn paid(&mut self) -> Sample {
        self.event("checkout.session.completed", 0)
    }

    /// A Checkout Session that is complete, with its bank debit under way.
    pub(super) fn unpaid(&mut self) -> Sample {
        self.paid().with("payment_status", "unpaid").with("payment_method_types", json!(["sepa_debit"]))
    }

    /// An update of the subscription that changes one field.
    pub(super) fn update(&mut self, second: i64, field: &str, from: impl Into<Value>, to: impl Into<Value>) -> Sample {
        let previous = json!({field: from.into()});
        self.event("customer.subscription.updated", second).with(field, to).set("data.previous_attributes", previous)
    }

    /// Sends the events of a signup, in their natural order, in the story's first two seconds.
    pub(super) fn sign_up(&mut self) {
        self.story.is_signup = true;
        let created = self.event("customer.subscription.created", 0);
        let invoice = self.event("invoice.paid", 0);
        let session = self.paid();
        let updated = self.event("customer.subscription.updated", 1);
        self.send([session, created, invoice, updated]);
    }

    /// Sends each once the one before has been answered.
    pub(super) fn send(&mut self, posts: impl IntoIterator<Item: Into<Post>>) {
        self.steps.push(RoundStep::Deliver { posts: posts.into_iter().map(Into::into).collect(), at_once: false });
    }

    pub(super) fn send_at_once(&mut self, posts: impl IntoIterator<Item: Into<Post>>) {
        self.steps.push(RoundStep::Deliver { posts: posts.into_iter().map(Into::into).collect(), at_once: true });
    }

    /// Plays a round for each order of the events, and a last one with two of each, all at once.
    pub(super) fn send_in_any_order<const N: usize>(&mut self, events: [Sample; N]) {
        let mut orders = if N <= MAX_EVENTS_TO_PERMUTE { permutations(N) } else { self.some_orders(N) };
        orders.push((0..N).flat_map(|index| [index; 2]).collect());
        let order = self.each(&orders);
        let posts = order.iter().map(|index| events[*index].clone());
        if order.len() == N { self.send(posts) } else { self.send_at_once(posts) }
    }

    pub(super) fn forge(&mut self, post: Post) {
        self.steps.push(RoundStep::Forge(post));
    }

    /// Waits for an effect before going on, so that an endpoint that works later meets the events in this order too.
    pub(super) fn reach(&mut self, effect: Effect) {
        self.steps.push(RoundStep::Watch { effects: vec![effect], must_last: false });
    }

    pub(super) fn expect(&mut self, effects: impl Into<Vec<Effect>>) {
        self.steps.push(RoundStep::Watch { effects: effects.into(), must_last: true });
    }

    fn some_orders(&mut self, count: usize) -> Vec<Vec<usize>> {
        let mut orders = vec![(0..count).rev().collect::<Vec<_>>(); 1 + SHUFFLES];
        orders[1..].iter_mut().for_each(|order| self.rng.shuffle(order));
        orders
    }
}

fn permutations(count: usize) -> Vec<Vec<usize>> {
    let Some(last) = count.checked_sub(1) else { return vec![Vec::new()] };
    let insert = |order: Vec<usize>| (0..count).rev().map(move |at| [&order[..at], &[last], &order[at..]].concat());
    permutations(last).into_iter().flat_map(insert).collect()
}
