//! `tillhook simulate`

mod deliver;
mod lives;
mod report;
mod watch;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use tillhook_drill::fake::FakeStripe;
use tillhook_drill::sample::{ApiVersion, Sample};
use tillhook_drill::simulation::{Action, Catalog, Customer, Simulation, SimulationError};

use self::deliver::Delivered;
use self::lives::{Lives, SavedLife};
use self::report::{Report, StepReport};
use self::watch::Watcher;
use super::signing::Secrets;
use crate::client::Remote;
use crate::config::{Config, ConfigError, Flags, Purpose, value};
use crate::output::{Output, print_line};
use crate::post::EventSender;

/// The fake API stays until it has had no request for this long, for a handler that answers first and works later.
const API_QUIET: Duration = Duration::from_secs(2);
/// How many such spells a handler that never stops asking gets.
const MAX_API_SPELLS: usize = 15;

#[derive(clap::Args)]
#[command(after_help = "Steps:
  trial, signup          A subscription begins, with 14 free days or with a payment
  renew                  The next period is billed
  fail, recover          The next payment is declined; a new card pays it
  change=PLAN, seats=N   The plan or the quantity changes
  pause, resume          Collection is paused; a pause or a cancellation is undone
  cancel, end            The subscription is set to end with its period; it ends
  buy=PLAN               A one-off purchase
  refund, dispute        The newest payment goes back
  wait=DAYS              Time passes

Examples:
  tillhook simulate trial renew change=pro fail recover refund --reference 42 --plan lite
  tillhook simulate signup cancel end --reference 7 --plan price_123 --url localhost:3000/webhook --secret whsec_…")]
pub struct Args {
    /// What happens, in order. With none, only the events that weren't accepted last time are sent
    #[arg(value_name = "STEP")]
    steps: Vec<Action>,
    /// Your own id for the user. A later call with it goes on with the same customer
    #[arg(long, value_name = "ID")]
    reference: String,
    /// What trial and signup take: a plan, a price's id or a lookup key, with /year after it for a yearly price
    #[arg(long, value_name = "PLAN")]
    plan: Option<String>,
    /// Invoice change and seats at once, instead of with the next renewal
    #[arg(long)]
    invoice_now: bool,
    /// Send all the steps' events in a random order
    #[arg(long)]
    shuffle: bool,
    /// Where to post [default: the configured server, or else dev's]
    #[arg(long)]
    url: Option<String>,
    /// Serve a fake Stripe API on this loopback port, for a handler that reads from Stripe
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    stripe_api: Option<u16>,
    /// Print the events instead of posting them, and remember nothing
    #[arg(long, conflicts_with = "stripe_api")]
    print: bool,
    #[command(flatten)]
    secrets: Secrets,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    customer: CustomerArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "A new customer")]
struct CustomerArgs {
    /// Start a new customer, even if this reference has one
    #[arg(long)]
    new: bool,
    /// The Stripe customer's id, if your app has one for this user already
    #[arg(long = "customer", value_name = "ID")]
    id: Option<String>,
    /// More metadata for the customer, its sessions and its subscriptions
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    metadata: Vec<(String, String)>,
    /// Shape the events as this API version or release does [default: the source's, or else the newest]
    #[arg(long, value_name = "VERSION")]
    api_version: Option<ApiVersion>,
    /// Repeat the ids and the shuffles of an earlier life
    #[arg(long, value_name = "NUMBER")]
    seed: Option<u64>,
}

/// Events that are sent, and reported, together.
struct Batch {
    name: String,
    events: Vec<Sample>,
    /// The life once they have happened.
    life: Simulation,
}

pub async fn run(args: Args, file: Option<&Path>) -> anyhow::Result<ExitCode> {
    let config = Config::load(file, &Flags::default(), Purpose::Local)?;
    let source = args.secrets.source.as_deref();
    let uses_source = !args.print && (args.url.is_none() || !args.secrets.are_given());
    if uses_source && config.is_live(source)? {
        let remedy = "simulate against `tillhook dev`, or choose a test source with --source";
        anyhow::bail!(ConfigError(format!("this source is live, and made-up customers don't belong there; {remedy}")));
    }
    let lives = Lives::new(&config, &args.reference);
    let saved = if args.customer.new { None } else { lives.load()? };
    // Every step is tried first, so that a mistake in the last sends nothing.
    let (life, batches) = play(&args, &config, saved.as_ref())?;
    if args.print {
        let mut events = batches.iter().flat_map(|batch| &batch.events);
        if args.output.json {
            args.output.print(&events.map(Sample::json).collect::<Vec<_>>(), String::new)?;
        } else {
            events.try_for_each(|event| print_line(&String::from_utf8_lossy(&event.body())))?;
        }
        return Ok(ExitCode::SUCCESS);
    }

    let url = args.url.clone().map_or_else(|| config.webhook_url(source), Ok)?;
    let url = value::url(url.trim()).map_err(|problem| ConfigError(format!("--url {problem}")))?;
    let mut watcher = Watcher::new(args.remote.client(file), &url, &life);
    let sender = EventSender::new(url, args.secrets.find(file)?)?;
    let stripe = start_api(args.stripe_api).await?;
    let mut report = Report::new(&life, saved.is_some(), args.output)?;
    let before = lives.load().unwrap_or_default();
    for (number, Batch { name, events, life }) in batches.iter().enumerate() {
        if let Some(stripe) = &stripe {
            life.fill(stripe);
        }
        // Saved first, so that after an interruption the next call sends these events again.
        lives.save(Some(SavedLife::new(life, events.iter().map(Sample::id))))?;
        let Delivered { sent, is_tillhook, problem } = deliver::deliver(&sender, events).await;
        let owed: Vec<_> = sent.iter().filter(|event| !event.accepted).map(|event| event.id.as_str()).collect();
        if let Some(problem) = problem {
            let remedy = if number == 0 && owed.len() == sent.len() {
                lives.save(before)?;
                "No step was taken."
            } else {
                lives.save(Some(SavedLife::new(life, owed)))?;
                "The steps up to this one are taken. The next call sends what is left of its events, and needs no step."
            };
            report.add(StepReport::new(name, life, sent, None))?;
            report.finish()?;
            tell_of_gap(stripe.as_ref());
            anyhow::bail!("{name}: {problem}\n{remedy}");
        }
        lives.save(Some(SavedLife::new(life, owed)))?;
        let seen = if is_tillhook { watcher.follow(events).await } else { None };
        report.add(StepReport::new(name, life, sent, seen))?;
    }
    if let Some(stripe) = &stripe {
        wait_until_quiet(stripe).await;
    }
    report.finish()?;
    tell_of_gap(stripe.as_ref());
    Ok(ExitCode::SUCCESS)
}

/// The life after all the steps, and what to send.
fn play(args: &Args, config: &Config, saved: Option<&SavedLife>) -> Result<(Simulation, Vec<Batch>), ConfigError> {
    let usage = |error: SimulationError| ConfigError(error.to_string());
    // The next second, so that the steps follow all that has been done so far, such as an edit of the plans.
    let now = jiff::Timestamp::now().as_second() + 1;
    let rules = config.rules()?;
    let only = config.only(args.secrets.source.as_deref()).unwrap_or_default();
    let mut life = match saved {
        Some(saved) => {
            let life = Simulation::resume(saved.script.clone());
            let life =
                life.map_err(|error| ConfigError(format!("can't go on with this customer: {error}; add --new")))?;
            if args.customer.applied_to(life.customer().clone()) != *life.customer() {
                return Err(ConfigError(
                    "this reference's customer began with another --customer, --metadata, --api-version or --seed; \
                     leave that out, or add --new"
                        .to_owned(),
                ));
            }
            life
        }
        None => {
            let mut customer = Customer::new(&args.reference, now).reference_keys(&rules.access_reference_keys);
            customer.metadata.extend(only.metadata.clone());
            let configured = config.api_version(args.secrets.source.as_deref());
            customer.api_version = configured.and_then(|version| version.parse().ok()).unwrap_or_default();
            Simulation::new(args.customer.applied_to(customer)).map_err(usage)?
        }
    };
    if only.products.is_empty() && only.metadata.iter().any(|(key, it)| life.customer().metadata.get(key) != Some(it)) {
        eprintln!(
            "This customer lacks the metadata of `only`, so they are another app's. --new starts one who has it."
        );
    } else if only.metadata.is_empty()
        && !only.products.is_empty()
        && args.steps.iter().any(|it| matches!(it, Action::Buy(_)))
    {
        eprintln!("No event shows a purchase's products, so under `only.products` a made-up one gives nothing.");
    }
    let mut catalog = Catalog::new(rules.plans);
    catalog.product = only.products.first().cloned();
    catalog.plan.clone_from(&args.plan);
    catalog.invoices_changes_at_once = args.invoice_now;

    let copy = |life: &Simulation| Simulation::resume(life.script().clone()).map_err(usage);
    let mut batches = Vec::new();
    if let Some(saved) = saved.filter(|saved| !saved.owed.is_empty()) {
        let events = life.events().into_iter().filter(|event| saved.owed.iter().any(|id| id == event.id())).collect();
        batches.push(Batch { name: "retry".to_owned(), events, life: copy(&life)? });
    }
    for (number, action) in (1..).zip(&args.steps) {
        let refused = |error| ConfigError(format!("{error} (step {number}; nothing was sent)"));
        let events = life.take(action, &catalog, now).map_err(refused)?;
        hint_at_kind(action, &catalog);
        batches.push(Batch { name: action.to_string(), events, life: copy(&life)? });
    }
    if batches.is_empty() {
        return Err(ConfigError("give at least one step, such as signup; --help lists them".to_owned()));
    }
    if args.shuffle {
        let name = batches.iter().map(|batch| batch.name.as_str()).collect::<Vec<_>>().join(" ");
        let mut events: Vec<_> = batches.into_iter().flat_map(|batch| batch.events).collect();
        life.shuffle(&mut events);
        batches = vec![Batch { name, events, life: copy(&life)? }];
    }
    Ok((life, batches))
}

/// Only Stripe knows which prices recur, and a plan may be sold both ways, so this refuses nothing.
fn hint_at_kind(action: &Action, catalog: &Catalog) {
    let plans = &catalog.plans;
    let lasts = |name: &str| plans.get(name).map(|plan| plan.lasts.is_some());
    let subscribed = match action {
        Action::Trial(name) | Action::Signup(name) => name.as_ref().or(catalog.plan.as_ref()),
        Action::Change(name) => Some(name),
        Action::Buy(name) if lasts(name) == Some(false) && !plans.is_pack(name) => {
            return eprintln!(
                "{name} has no `lasts`, so buying it gives only its credits. To subscribe, use signup={name}."
            );
        }
        _ => None,
    };
    if let Some(name) = subscribed.filter(|name| lasts(name) == Some(true) || plans.is_pack(name)) {
        eprintln!("This subscribes to {name}, which looks like a one-off plan. To buy it once, use buy={name}.");
    }
}

impl CustomerArgs {
    fn applied_to(&self, mut customer: Customer) -> Customer {
        customer.id = self.id.clone().or(customer.id);
        customer.metadata.extend(self.metadata.iter().cloned());
        customer.api_version = self.api_version.clone().unwrap_or(customer.api_version);
        customer.seed = self.seed.unwrap_or(customer.seed);
        customer
    }
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write it as KEY=VALUE, such as orgId=7")
}

async fn start_api(port: Option<u16>) -> Result<Option<FakeStripe>, ConfigError> {
    let Some(port) = port else { return Ok(None) };
    let unusable = |error| ConfigError(format!("--stripe-api can't listen on port {port}: {error}"));
    let stripe = FakeStripe::start_on(port).await.map_err(unusable)?;
    stripe.accept_any_test_key();
    Ok(Some(stripe))
}

fn tell_of_gap(stripe: Option<&FakeStripe>) {
    if let Some(gap) = stripe.and_then(FakeStripe::first_gap) {
        eprintln!("Your handler may do otherwise with Stripe itself, since {gap}");
    }
}

async fn wait_until_quiet(stripe: &FakeStripe) {
    for _ in 0..MAX_API_SPELLS {
        let count = stripe.request_count();
        tokio::time::sleep(API_QUIET).await;
        if stripe.request_count() == count {
            return;
        }
    }
}
