//! Lives of customers who do nothing but change things, in the hope of credits that they haven't paid for.

use fastrand::Rng;
use tillhook_drill::model::{
    BillingMode, Coupon, DAY, FirstPeriod, HOUR, Life, PauseBehavior, PaymentMethod, Price, Proration, Recurrence,
    Setup, Signup, Step, catalog,
};
use tillhook_drill::sample::ApiVersion;

use crate::conditions::pick;

pub fn life(seed: u64, rng: &mut Rng) -> Life {
    let mut setup = Setup::new(seed);
    setup.start += rng.i64(0..365 * DAY);
    setup.version = if rng.bool() { ApiVersion::acacia() } else { ApiVersion::latest() };
    setup.billing_mode = pick(rng, &[BillingMode::Classic, BillingMode::Flexible]);
    let mut life = Life::new(setup);

    let mut signup = Signup::new(price(rng), &format!("user_{seed}"));
    signup.first_period =
        pick(rng, &[FirstPeriod::Whole, FirstPeriod::Whole, FirstPeriod::Trial(14), FirstPeriod::Prorated(9)]);
    signup.quantity = pick(rng, &[1, 1, 20]);
    life.take(Step::SignUp(signup)).expect("a signup");
    // Stripe goes on crediting the time of someone who has stopped paying.
    let stops_paying = seed % 8 == 1;
    if stops_paying {
        _ = life.take(Step::Fail);
    }
    // Most tricks are a few moves, made again and again.
    let moves: Vec<_> = (0..rng.usize(2..6)).map(|_| step(rng)).collect();
    let longest_pause = pick(rng, &[5, HOUR, 3 * DAY, 20 * DAY]);
    for step_number in 0..rng.usize(3..14) {
        let step = if rng.u32(..4) == 0 { step(rng) } else { moves[step_number % moves.len()].clone() };
        // A refused step changes nothing.
        _ = life.take(step);
        if rng.u32(..5) > 0 {
            _ = life.take(Step::Wait(rng.i64(1..=longest_pause)));
        }
    }
    if rng.bool() {
        _ = life.take(Step::Renew);
    }
    // The balance is the customer's, so another subscription can spend it.
    if stops_paying && rng.bool() {
        _ = life.take(Step::EndProrated);
        _ = life.take(Step::SignUp(Signup::new(price(rng), &format!("user_{seed}"))));
    }
    life.take(Step::Wait(pick(rng, &[1, 40 * DAY]))).expect("a life can wait");
    life
}

fn price(rng: &mut Rng) -> Price {
    let is_plan =
        |price: &Price| matches!(price.recurrence, Recurrence::Licensed(_)) && price.product != "prod_storage";
    rng.choice(catalog().into_iter().filter(is_plan).collect::<Vec<_>>()).expect("a price")
}

fn step(rng: &mut Rng) -> Step {
    use Proration::{AtOnce, NextInvoice, PendingUntilPaid};
    let proration = pick(rng, &[AtOnce, AtOnce, NextInvoice, NextInvoice, PendingUntilPaid, Proration::None]);
    match rng.u32(..26) {
        0..10 => Step::Change(price(rng), proration),
        10..15 => Step::Seats(pick(rng, &[1, 2, 40]), proration),
        15 => Step::Renew,
        16 => Step::EndTrial,
        17 => Step::Pause(pick(rng, &[PauseBehavior::Void, PauseBehavior::KeepAsDraft])),
        18 => Step::Resume,
        19 | 20 => Step::Refund { payment: None, amount: pick(rng, &[None, Some(250)]) },
        21 => Step::Dispute(None),
        22 => Step::UsePaymentMethod(PaymentMethod::DecliningCard),
        23 => Step::Recover,
        24 => Step::Discount(Coupon::Forever(100)),
        _ => Step::EndProrated,
    }
}
