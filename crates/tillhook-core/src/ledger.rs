//! The billing ledger: pure functions from events, in any order, to state and facts.
//!
//! [`read`] turns an event into an [`Observation`]. A [`Ledger`] holds the few rows that it touches, which the caller
//! loads and stores as bytes. Folding an observation merges it into *records* of what Stripe said, derives *views* from
//! those and the [`Rules`], and gives the facts that the app hasn't had.
//!
//! ```
//! use tillhook_core::envelope::Envelope;
//! use tillhook_core::ledger::{Context, Ledger, Missing, Rules, Scope, read};
//!
//! let body = br#"{"id": "evt_1", "object": "event", "type": "checkout.session.completed", "created": 1798884000,
//!     "data": {"object": {"id": "cs_1", "mode": "payment", "status": "complete", "payment_status": "paid",
//!     "payment_intent": "pi_1", "amount_total": 2000, "currency": "usd"}}}"#;
//! let rules = Rules::default();
//! let observation = read(&Envelope::parse(body)?, body).observation.ok_or("not for the ledger")?;
//!
//! let now = "2027-01-02T10:00:01Z".parse()?;
//! let cx = Context {
//!     rules: &rules, now, first_start: now, can_read: false, reread_always: false, quiet: false, retell: false,
//! };
//! let mut ledger = Ledger::new(Scope { source: "stripe".into(), account: None, livemode: false });
//! let effects = loop {
//!     match ledger.fold(&observation, &cx) {
//!         Ok(effects) => break effects,
//!         Err(Missing(keys)) => keys.into_iter().try_for_each(|key| ledger.load(key, None))?,
//!     }
//! };
//! assert_eq!(effects.facts[0].kind(), "order.paid");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[macro_use]
mod stored;

mod borrowers;
mod bytes;
mod chain;
mod context;
mod credits;
mod derive;
mod draft;
mod fields;
mod first_version;
mod fold;
mod hold;
mod key;
mod kinds;
mod merge;
mod objects;
mod observation;
mod occurrence;
mod plans;
mod position;
mod reading;
mod reads;
mod row;
mod rules;
mod sharing;
mod timeline;

use std::collections::BTreeMap;

use jiff::Timestamp;

pub use self::{
    borrowers::Borrowers,
    bytes::{CorruptRow, customers_of, erase, scrub},
    context::{Context, Effects, PlanProblem, Scope},
    credits::rates::CreditRates,
    key::{Key, Kind, Missing, UnknownKind},
    objects::details::{InvoiceDetails, PaymentDetails, PaymentProgress, PlanTerm, SubscriptionDetails},
    objects::reference::{default_access, user_object},
    observation::Observation,
    plans::{CreditsEvery, Lasts, PLAN_KEY, Plan, PlanError, Plans, is_plan_name},
    position::Position,
    reading::{EVENT_TYPES, Reading, read, reads_type},
    reads::{PagedList, Read, Request, UnknownRead},
    row::{Listing, StoredRow},
    rules::{ClientReference, PastDue, Paused, Rules},
    sharing::{Only, Verdict},
    stored::VERSION,
};
use self::{
    draft::{Draft, Loaded},
    fold::{Fold, Folded},
    merge::Merge,
    objects::{allowance, customer, dispute, grant, invoice, payment, perks, reference, refund, sales, subscription},
    reads::Mode,
    sharing::Lessons,
};
pub use crate::fact::{Access, Allowance, Dispute, Grant, Invoice, Order, Refund, Subscription};
use crate::fact::{AccessChanged, AllowanceChanged, Fact, UserChanged};

/// The working set of one scope's rows, for one transaction or one query.
///
/// Its methods fail with [`Missing`] until the rows that they need are [loaded](Self::load).
#[derive(Debug)]
pub struct Ledger {
    scope: Scope,
    rows: Loaded,
    /// Each with its row as it was loaded.
    changed: BTreeMap<Key, Option<Box<dyn row::AnyRow>>>,
    has_unreadable_row: bool,
    /// The rules of the last fold, with their stamp, which is too costly to work out for each.
    stamped: Option<(Rules, u32)>,
}

impl Ledger {
    /// A working set with no rows loaded.
    pub fn new(scope: Scope) -> Self {
        Ledger { scope, rows: Loaded::default(), changed: BTreeMap::new(), has_unreadable_row: false, stamped: None }
    }

    /// Whether [`load`](Self::load) was called for `key`.
    pub fn is_loaded(&self, key: &Key) -> bool {
        self.rows.has(key)
    }

    /// Supplies a stored row, or `None` if there is no such row. A row that is loaded already stays as it is.
    ///
    /// # Errors
    ///
    /// If the row is damaged. One that a later version wrote is taken as it is, and is never changed.
    pub fn load(&mut self, key: Key, state: Option<&[u8]>) -> Result<(), CorruptRow> {
        if !self.is_loaded(&key) {
            let row = state.map(|state| match bytes::decode(&key, state) {
                Err(_) if bytes::version_of(state) > VERSION => {
                    self.has_unreadable_row = true;
                    Ok((kinds::of(key.kind).empty)(bytes::version_of(state)))
                }
                decoded => decoded,
            });
            let row = row.transpose()?;
            self.rows.insert(key, row);
        }
        Ok(())
    }

    /// Whether a later version has written one of the loaded rows in a form that this one can't read. Look-ups may then
    /// be wrong.
    pub fn has_unreadable_row(&self) -> bool {
        self.has_unreadable_row
    }

    /// Takes in an observation. Folding one twice changes nothing.
    pub fn fold(&mut self, observation: &Observation, cx: &Context) -> Result<Effects, Missing> {
        let only = cx.rules.only.get(&self.scope.source);
        let lessons = only.map(|only| Lessons::of_observation(observation, only));
        self.run(cx, observation.mode_in(cx), observation.event.as_deref(), |merge| {
            observation.merge(merge)?;
            lessons.as_ref().map_or(Ok(()), |lessons| lessons.teach(&mut merge.rows))
        })
    }

    /// Takes in an event of any type. Under [`Only`], it also says whether the event is [withheld](Effects::withheld).
    pub fn fold_event(&mut self, reading: &Reading, cx: &Context) -> Result<Effects, Missing> {
        let observation = reading.observation.as_ref();
        let only = cx.rules.only.get(&self.scope.source);
        let Some((only, (about, snapshot))) = only.and_then(|only| Some((only, reading.about()?))) else {
            let effects = observation.map_or(Ok(Effects::default()), |observation| self.fold(observation, cx))?;
            let foreign = only.filter(|_| !cx.quiet).and_then(|only| reading.foreign_setup(only));
            return Ok(Effects { withheld: foreign.map(|key| (key, Verdict::Foreign)), ..effects });
        };
        let lessons = Lessons::of_snapshot(snapshot, only);
        let mode = observation.map_or(if cx.quiet { Mode::History } else { Mode::Live }, |it| it.mode_in(cx));
        let effects = self.run(cx, mode, observation.and_then(|it| it.event.as_deref()), |merge| {
            observation.map_or(Ok(()), |observation| observation.merge(merge))?;
            lessons.teach(&mut merge.rows)?;
            if cx.quiet { Ok(()) } else { sharing::admit(merge, &about, only) }
        })?;
        if cx.quiet || effects.is_deferred {
            return Ok(effects);
        }
        let verdict = sharing::withholding(&self.draft(), &about)?;
        Ok(Effects { withheld: verdict.map(|verdict| (about, verdict)), ..effects })
    }

    /// Does what a row was waiting to do, once its [`StoredRow::wake_at`] has come.
    pub fn wake(&mut self, key: &Key, cx: &Context) -> Result<Effects, Missing> {
        self.run(cx, Mode::Live, None, |merge| {
            let row = (kinds::of(key.kind).edit)(&mut merge.rows, &key.id)?;
            for target in row.take_rereads(merge.now_ms) {
                merge.ask(Read::new(target, &key.id));
            }
            Ok(())
        })
    }

    /// Derives a row again. A view that changes gives its `*.changed` fact, and nothing gives a new one-time fact.
    pub fn rebuild(&mut self, key: &Key, cx: &Context) -> Result<Effects, Missing> {
        self.run(cx, Mode::Rebuild, None, |merge| {
            let inputs = (kinds::of(key.kind).inputs)(&merge.rows, &key.id)?;
            merge.rows.touch(inputs.into_iter().chain([key.clone()]));
            merge.rows.need_pending()
        })
    }

    fn run(
        &mut self,
        context: &Context,
        mode: Mode,
        event: Option<&str>,
        merge: impl Fn(&mut Merge) -> Result<(), Missing>,
    ) -> Result<Effects, Missing> {
        self.stamped.take_if(|(rules, _)| rules != context.rules);
        let (_, stamp) = *self.stamped.get_or_insert_with(|| (context.rules.clone(), context.rules.stamp()));
        let fold = Fold { loaded: &self.rows, scope: &self.scope, context, stamp, mode, event };
        let Folded { written, effects } = fold.run(merge)?;
        for (key, row) in written {
            let Some(stored) = self.rows.get_mut(&key) else { continue };
            if row.differs_from(stored.as_deref()) {
                let before = stored.replace(row);
                self.changed.entry(key).or_insert(before);
            }
        }
        Ok(effects)
    }

    /// The rows that have changed.
    pub fn changed(&self) -> impl Iterator<Item = &Key> {
        self.changed.keys()
    }

    /// The rows to store, in key order.
    pub fn into_changes(mut self) -> Vec<StoredRow> {
        self.changed.into_keys().filter_map(|key| Some(self.rows.get_mut(&key)?.as_mut()?.to_stored(key))).collect()
    }

    fn draft(&self) -> Draft<'_> {
        Draft::new(&self.rows, None)
    }

    /// The JSON of the object that a row of any kind stands for.
    pub fn view(&self, key: &Key) -> Result<Option<serde_json::Value>, Missing> {
        (kinds::of(key.kind).view)(&self.draft(), &key.id)
    }

    /// The order with this Checkout Session, PaymentIntent or charge.
    pub fn order(&self, id: &str) -> Result<Option<Order>, Missing> {
        let rows = self.draft();
        kinds::view::<payment::Payment>(&rows, payment::resolve(&rows, id)?)
    }

    /// The same, even if it is another app's.
    pub fn order_of_any_app(&self, id: &str) -> Result<Option<Order>, Missing> {
        let rows = self.draft();
        let id = payment::resolve(&rows, id)?;
        rows.get(id)?.map_or(Ok(None), |row| <payment::Payment as derive::Object>::view(id, row, &rows))
    }

    /// Whether the order, subscription, invoice, refund, dispute or warning with this id isn't known to be ours.
    pub fn is_withheld(&self, id: &str) -> Result<bool, Missing> {
        sharing::is_withheld(&self.draft(), id)
    }

    /// The access of a customer, or of the user with this reference. `None` is someone with no known subscription,
    /// entitlement, order of a plan or grant, present or past. [`default_access`] has what they get.
    pub fn access(&self, id: &str) -> Result<Option<Access>, Missing> {
        let rows = self.draft();
        rows.need(Self::access_keys(id))?;
        match kinds::view::<customer::Customer>(&rows, id)? {
            None => kinds::view::<reference::Reference>(&rows, id),
            access => Ok(access),
        }
    }

    /// The rows that [`access`](Self::access) needs. It needs others only for a row that the first version wrote.
    pub fn access_keys(id: &str) -> [Key; 2] {
        [Key::new(Kind::Customer, id), Key::new(Kind::Reference, id)]
    }

    /// The `access.changed`, `user.changed` or `allowance.changed` of a row's present revision, with the id that it had
    /// or would have had.
    pub fn current_fact(&self, key: &Key, now: Timestamp) -> Result<Option<Fact>, Missing> {
        let rows = self.draft();
        Ok(match key.kind {
            Kind::Customer => kinds::view::<customer::Customer>(&rows, &key.id)?
                .map(|access| derive::revision_fact::<AccessChanged>(&self.scope, now, None, access)),
            Kind::Reference => kinds::stored_view::<reference::Reference>(&rows, &key.id)?
                .map(|access| derive::revision_fact::<UserChanged>(&self.scope, now, None, access)),
            Kind::Allowance => self
                .allowance(&key.id)?
                .map(|allowance| derive::revision_fact::<AllowanceChanged>(&self.scope, now, None, allowance)),
            _ => None,
        })
    }

    /// The latest grant of a plan to a user.
    pub fn grant(&self, reference: &str, plan: &str) -> Result<Option<Grant>, Missing> {
        self.grant_in_row(&grant::id(reference, plan))
    }

    /// The grant in the row with this id.
    pub fn grant_in_row(&self, id: &str) -> Result<Option<Grant>, Missing> {
        kinds::view::<grant::Grant>(&self.draft(), id)
    }

    /// The latest grant of each plan that a user was ever given, by the plan's name.
    pub fn grants(&self, reference: &str) -> Result<Vec<Grant>, Missing> {
        let rows = self.draft();
        let plans = rows.get::<reference::Reference>(reference)?.into_iter().flat_map(|row| row.derived.grants.keys());
        let ids: Vec<_> = plans.map(|plan| grant::id(reference, plan)).collect();
        rows.need(ids.iter().map(|id| Key::new(Kind::Grant, id)))?;
        ids.iter().filter_map(|id| self.grant_in_row(id).transpose()).collect()
    }

    /// Names a subscription, an order or a grant in this row that gives a plan under `old`, and wouldn't under `new`.
    pub fn loses_plan(&self, key: &Key, old: &Rules, new: &Plans, now: Timestamp) -> Result<Option<String>, Missing> {
        let rows = self.draft();
        let now = now.as_second();
        Ok(match key.kind {
            Kind::Subscription => {
                let holding =
                    rows.get::<subscription::Subscription>(&key.id)?.and_then(|it| it.record.holding(old, now));
                let loses = |it: &_| perks::grants_plan(it, &old.plans) && perks::unknown_price(it, new).is_some();
                holding.filter(loses).map(|_| key.id.clone())
            }
            Kind::Sales => {
                rows.get::<sales::Sales>(&key.id)?.and_then(|row| row.derived.first_to_lose(&old.plans, new, now))
            }
            Kind::Grant => {
                let grant = rows.get::<grant::Grant>(&key.id)?.map(|row| &row.record);
                grant.filter(|it| it.loses_plan(&old.plans, new, now)).map(|it| format!("a grant of `{}`", it.plan))
            }
            _ => None,
        })
    }

    /// Whether the subscription with this id was last derived by other rules, or by another version.
    pub fn is_derived_otherwise(&self, id: &str, rules: &Rules) -> Result<bool, Missing> {
        let rows = self.draft();
        Ok(rows.get::<subscription::Subscription>(id)?.is_some_and(|row| row.stamp != rules.stamp()))
    }

    /// The allowance with this id.
    pub fn allowance(&self, id: &str) -> Result<Option<Allowance>, Missing> {
        kinds::view::<allowance::Allowance>(&self.draft(), id)
    }

    /// The subscription with this id.
    pub fn subscription(&self, id: &str) -> Result<Option<Subscription>, Missing> {
        kinds::view::<subscription::Subscription>(&self.draft(), id)
    }

    /// The invoice with this id.
    pub fn invoice(&self, id: &str) -> Result<Option<Invoice>, Missing> {
        kinds::view::<invoice::Invoice>(&self.draft(), id)
    }

    /// The refund with this id.
    pub fn refund(&self, id: &str) -> Result<Option<Refund>, Missing> {
        kinds::view::<refund::Refund>(&self.draft(), id)
    }

    /// The dispute with this id.
    pub fn dispute(&self, id: &str) -> Result<Option<Dispute>, Missing> {
        kinds::view::<dispute::Dispute>(&self.draft(), id)
    }
}
