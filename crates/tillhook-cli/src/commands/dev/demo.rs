//! Sample traffic, and a small app that acts on the facts.

use std::time::Duration;

use serde_json::Value;
use tillhook::{Destination, Handler, Message, Outcome, Plans, Settings, Takes, Target};
use tillhook_drill::sample::Sample;
use tillhook_drill::simulation::{Catalog, Customer, Simulation, SimulationError};
use tokio::time::sleep;

use crate::post::EventSender;

/// The demo has its own database. In the usual one, its destination would raise an alert at the next start.
pub const DATABASE: &str = "demo.db";

/// Slow enough to follow by eye.
const EVENT_PAUSE: Duration = Duration::from_millis(100);
const SCENE_PAUSE: Duration = Duration::from_secs(1);
/// Keeps the dashboard moving without burying what was printed.
const ROUND_PAUSE: Duration = Duration::from_secs(60);

pub fn adjust(settings: &mut Settings) {
    let app = Handler::new(|message| async move { act_on(&message) });
    settings.destinations.push(Destination::new("demo", Takes::facts(["*"]), Target::Handler(app)));
    // The samples are of no config's plans or products. Stripe has never heard of them, so there is nothing to ask it.
    settings.rules.plans = Plans::default();
    for source in &mut settings.sources {
        source.only = None;
        source.api_key = None;
        source.reread_always = false;
    }
}

fn act_on(message: &Message) -> Outcome {
    let fact: Value = serde_json::from_slice(&message.body).unwrap_or_default();
    let data = &fact["data"];
    let reference = fact["data"]["reference"].as_str();
    match message.kind.as_str() {
        "order.paid" => tracing::info!(reference, "order fulfilled"),
        "access.changed" if data["active"] == true => tracing::info!(reference, "access granted"),
        "access.changed" => tracing::info!(reference, "access ended"),
        "subscription.paid" => tracing::info!(reference, "receipt sent"),
        "subscription.payment_failed" => tracing::info!(reference, "asked for a new card"),
        _ => {}
    }
    Outcome::Done
}

pub async fn play(sender: EventSender) {
    for round in 1.. {
        if let Err(error) = play_round(&sender, round).await {
            tracing::error!(error = format!("{error:#}"), "demo ended");
            return;
        }
        sleep(ROUND_PAUSE).await;
    }
}

async fn play_round(sender: &EventSender, round: u64) -> anyhow::Result<()> {
    for (title, events) in scenes(round)? {
        tracing::info!("demo: {title}");
        for event in events {
            sender.post(event.body()).await?;
            sleep(EVENT_PAUSE).await;
        }
        sleep(SCENE_PAUSE).await;
    }
    Ok(())
}

fn scenes(round: u64) -> Result<[(&'static str, Vec<Sample>); 5], SimulationError> {
    let now = jiff::Timestamp::now().as_second();
    let play = |life: &mut Simulation, steps: &str| {
        let mut events = Vec::new();
        for step in steps.split(' ') {
            events.extend(life.take(&step.parse()?, &Catalog::default(), now)?);
        }
        Ok::<_, SimulationError>(events)
    };

    let mut buyer = Simulation::new(Customer::new(&format!("order-{round}"), now).reference_keys(&[]))?;
    let mut purchase = play(&mut buyer, "buy=poster")?;
    let paid = purchase.iter().find(|event| event.event_type() == "checkout.session.completed").cloned();
    purchase.extend(paid.into_iter().flat_map(|paid| [paid.clone(), paid.with_fresh_id()]));

    let mut subscriber = Simulation::new(Customer::new(&format!("user-{round}"), now))?;
    let signup = play(&mut subscriber, "signup")?;
    let failure = play(&mut subscriber, "fail")?;
    let recovery = play(&mut subscriber, "recover")?;
    let mut cancellation = play(&mut subscriber, "cancel end")?;
    cancellation.reverse();

    Ok([
        ("one purchase, reported four times. It is fulfilled once", purchase),
        ("a customer subscribes", signup),
        ("a month later their card is declined", failure),
        ("they give a new one", recovery),
        ("they leave, and then an older update arrives. Access stays ended", cancellation),
    ])
}
