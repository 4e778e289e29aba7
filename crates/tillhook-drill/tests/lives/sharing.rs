//! Two apps' lives on one account, with the same references and at times the same customer. With `only`, ours must end
//! as it does on an account of its own, and nothing of theirs may reach it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};
use tillhook_core::envelope::Envelope;
use tillhook_core::ledger::{
    self, Context, Effects, Key, Ledger, Missing, Observation, Only, Read, Reading, Rules, Scope, StoredRow, Verdict,
};
use tillhook_drill::model::catalog;

use crate::app::{Action, App, Table, Told, text};
use crate::conditions::pick;
use crate::schedule::{Millis, SECOND, SETTLING_TIME};
use crate::script::Script;
use crate::stripe;

/// Keeps the other app's seeds, and so its ids, apart from ours.
const OTHER_SEEDS: u64 = 1 << 32;
/// Each seed plays two lives three times, so this takes one in as many.
const SEEDS_APART: usize = 3;
const REPLY_TIME: Millis = 300;

/// What tells the apps apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mark {
    /// Metadata on all that the app makes.
    Everywhere,
    /// Metadata on sessions, and on what is made without one.
    OnSessions,
    Products,
}

/// One app's life, as it looks on the shared account.
struct Tenant {
    script: Script,
    name: &'static str,
    mark: Mark,
    /// Pieces of text to replace in all of its objects.
    renames: Vec<(String, String)>,
    made_by_sessions: BTreeSet<String>,
}

impl Tenant {
    fn new(seed: u64, name: &'static str, mark: Mark, rng: &mut Rng) -> Self {
        let script = Script::new(seed, rng);
        let sessions = script.archive().list("checkout.session", script.life.now());
        let made = sessions.iter().flat_map(|session| [&session["subscription"], &session["invoice"]]);
        let made_by_sessions = made.filter_map(Value::as_str).map(str::to_owned).collect();
        Self { script, name, mark, renames: Vec::new(), made_by_sessions }
    }

    fn first_customer(&self) -> String {
        text(&self.script.events()[0].object()["id"]).to_owned()
    }

    fn bytes(&self, json: &Value) -> Vec<u8> {
        let mut json = json.clone();
        if self.mark != Mark::Products {
            self.tag(&mut json);
        }
        self.renames.iter().fold(json.to_string(), |text, (old, new)| text.replace(old, new)).into_bytes()
    }

    fn tag(&self, json: &mut Value) {
        let is_tagged = |id: &Value| self.mark == Mark::Everywhere || !self.made_by_sessions.contains(text(id));
        let place = match text(&json["object"]) {
            "checkout.session" => Some("/metadata"),
            "payment_intent" if json["metadata"] != json!({}) => Some("/metadata"),
            "subscription" if is_tagged(&json["id"]) => Some("/metadata"),
            "invoice" if json["billing_reason"] == "manual" => is_tagged(&json["id"]).then_some("/metadata"),
            "invoice" if is_tagged(&json["parent"]["subscription_details"]["subscription"]) => {
                Some("/parent/subscription_details/metadata")
            }
            _ => None,
        };
        if let Some(metadata) = place.and_then(|place| json.pointer_mut(place)) {
            metadata["app"] = self.name.into();
        }
        match json {
            Value::Array(entries) => entries.iter_mut().for_each(|entry| self.tag(entry)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.tag(field)),
            _ => {}
        }
    }

    /// The payments that have no session or invoice, and so no product.
    fn bare_payments(&self) -> BTreeSet<String> {
        let intents = self.script.archive().list("payment_intent", self.script.life.now());
        intents.iter().filter(|it| it["metadata"] != json!({})).map(|it| text(&it["id"]).to_owned()).collect()
    }
}

struct Arrival {
    at: Millis,
    is_ours: bool,
    kind: String,
    object: Value,
    reading: Reading,
}

/// The engine's part: rows, timers, reads and the events that are withheld.
struct Inbox<'a> {
    tenants: &'a [Tenant],
    rules: Rules,
    can_read: bool,
    now: Millis,
    rows: BTreeMap<Key, StoredRow>,
    timers: BTreeSet<(Millis, Key)>,
    reads: BTreeSet<(Millis, Read)>,
    withheld: HashMap<Key, Vec<usize>>,
    forwarded: Vec<usize>,
    app: App,
}

impl<'a> Inbox<'a> {
    fn new(tenants: &'a [Tenant], only: Option<&Only>, can_read: bool) -> Self {
        let mut rules = Rules::default();
        rules.only.extend(only.map(|only| ("stripe".to_owned(), only.clone())));
        Self {
            tenants,
            rules,
            can_read,
            now: 0,
            rows: BTreeMap::new(),
            timers: BTreeSet::new(),
            reads: BTreeSet::new(),
            withheld: HashMap::new(),
            forwarded: Vec::new(),
            app: App::default(),
        }
    }

    fn play<'b>(mut self, arrivals: impl Iterator<Item = (usize, &'b Arrival)>, end: Millis) -> Self {
        for (number, arrival) in arrivals {
            self.run_until(arrival.at);
            match self.transact(|ledger, cx| ledger.fold_event(&arrival.reading, cx)) {
                Some((key, _)) => self.withheld.entry(key).or_default().push(number),
                None => self.forwarded.push(number),
            }
        }
        self.run_until(end);
        self
    }

    fn run_until(&mut self, end: Millis) {
        for _ in 0..10_000 {
            let timer_at = self.timers.first().map_or(Millis::MAX, |(at, _)| *at);
            let reply_at = self.reads.first().map_or(Millis::MAX, |(at, _)| *at);
            self.now = self.now.max(timer_at.min(reply_at).min(end));
            if timer_at.min(reply_at) > end {
                return;
            } else if timer_at <= reply_at {
                let (_, key) = self.timers.first().cloned().expect("a timer");
                self.transact(|ledger, cx| ledger.wake(&key, cx));
            } else {
                let (_, read) = self.reads.pop_first().expect("a read");
                let reply = self.answer(&read);
                self.transact(|ledger, cx| ledger.fold(&reply, cx));
            }
        }
        panic!("timers or reads never end: {:?} {:?}", self.timers, self.reads);
    }

    fn answer(&self, read: &Read) -> Observation {
        let second = self.now / SECOND;
        // The model finds these only by listing them.
        if read.object().starts_with("inpay_") {
            let mut all = self.tenants.iter().flat_map(|it| it.script.archive().list("invoice_payment", second));
            let found = all.find(|payment| payment["id"] == read.object());
            let reply = found.map(|payment| Observation::reply(read, second, payment.to_string().as_bytes()));
            return reply.unwrap_or_else(|| Observation::no_reply(read));
        }
        let replies =
            self.tenants.iter().filter_map(|it| Some((it, stripe::answer(&it.script, &read.request(), second)?)));
        match replies.min_by_key(|(_, reply)| reply["data"] == json!([])) {
            Some((tenant, reply)) => Observation::reply(read, second, &tenant.bytes(&reply)),
            None => Observation::no_reply(read),
        }
    }

    /// Sets `only`, and rebuilds as the engine does.
    fn adopt(&mut self, only: &Only, arrivals: &[Arrival]) {
        self.rules.only.insert("stripe".to_owned(), only.clone());
        for mut observation in arrivals.iter().filter_map(|arrival| arrival.reading.observation.clone()) {
            observation.mark_reread();
            self.transact(|ledger, cx| ledger.fold(&observation, cx));
        }
        for key in self.rows.keys().cloned().collect::<Vec<_>>() {
            self.transact(|ledger, cx| ledger.rebuild(&key, cx));
        }
    }

    fn transact(&mut self, act: impl Fn(&mut Ledger, &Context) -> Result<Effects, Missing>) -> Option<(Key, Verdict)> {
        let now = Timestamp::from_millisecond(self.now).expect("a time");
        let cx = Context {
            rules: &self.rules,
            now,
            first_start: Timestamp::UNIX_EPOCH,
            can_read: self.can_read,
            reread_always: false,
            quiet: false,
            retell: false,
        };
        let mut ledger = Ledger::new(Scope { source: "stripe".into(), account: None, livemode: false });
        let effects = loop {
            let keys = match act(&mut ledger, &cx) {
                Ok(effects) => break effects,
                Err(Missing(keys)) => keys,
            };
            for key in keys {
                let state = self.rows.get(&key).map(|row| row.state.as_slice());
                ledger.load(key, state).expect("a sound row");
            }
        };
        for row in ledger.into_changes() {
            self.timers.retain(|(_, key)| *key != row.key);
            self.timers.extend(row.wake_at.map(|at| (at.as_millisecond(), row.key.clone())));
            self.rows.insert(row.key.clone(), row);
        }
        for read in effects.reads {
            if self.reads.iter().all(|(_, queued)| *queued != read) {
                self.reads.insert((self.now + REPLY_TIME, read));
            }
        }
        effects.facts.iter().for_each(|fact| self.app.take(Told::new(json!(fact), self.now, 0)));
        for (key, _) in effects.verdicts.iter().filter(|(_, verdict)| *verdict == Verdict::Released) {
            self.forwarded.extend(self.withheld.remove(key).unwrap_or_default());
        }
        effects.withheld
    }

    /// What the app has of each user who has access.
    fn access(&self) -> BTreeMap<&str, Value> {
        let users = self.app.keys(Table::Users).map(|user| (user, self.app.state(Table::Users, user)));
        let shown =
            |access: &Value| json!([access["status"], access["items"], access["subscriptions"], access["ends_at"]]);
        users.filter(|(_, access)| access["active"] == true).map(|(user, access)| (user, shown(access))).collect()
    }

    /// The payments that the app has booked, and the refunds and disputes that it holds against them.
    fn money(&self, left_out: impl Fn(&Value) -> bool) -> BTreeSet<&str> {
        let ids = |action| self.app.did(action).filter(|told| !left_out(&told.data)).map(|told| text(&told.data["id"]));
        let given_back: BTreeSet<_> = ids(Action::GiveBack).collect();
        ids(Action::BookPayment).chain(ids(Action::TakeBack)).filter(|id| !given_back.contains(id)).collect()
    }
}

fn arrivals(tenants: &[Tenant; 2], is_thin: bool, end: Millis, rng: &mut Rng) -> Vec<Arrival> {
    let latest = end - SETTLING_TIME * SECOND;
    let lateness = pick(rng, &[1, 5 * SECOND, 600 * SECOND, Millis::MAX]);
    let shared_customer = tenants[0].first_customer();
    let mut arrivals = Vec::new();
    for (tenant, is_ours) in tenants.iter().zip([true, false]) {
        for event in tenant.script.events() {
            let sent = if is_thin { event.thin() } else { event.clone() };
            let body = tenant.bytes(sent.json());
            let reading = ledger::read(&Envelope::parse(&body).expect("an event"), &body);
            let earliest = event.created() * SECOND;
            let at = rng.i64(earliest..=latest.min(earliest.saturating_add(lateness)));
            if is_ours || reading.object.as_ref() != Some(&shared_customer) {
                let kind = event.event_type().to_owned();
                arrivals.push(Arrival { at, is_ours, kind, object: event.object().clone(), reading });
            }
        }
    }
    arrivals.sort_by_key(|arrival| arrival.at);
    arrivals
}

fn play(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mark = pick(&mut rng, &[Mark::Everywhere, Mark::OnSessions, Mark::Products]);
    // Only Stripe's API shows a session's products.
    let can_read = mark == Mark::Products || rng.bool();
    let is_thin = can_read && rng.u32(..3) == 0;
    let ours = Tenant::new(seed, "shop", mark, &mut rng);
    let mut theirs = Tenant::new(seed + OTHER_SEEDS, "blog", mark, &mut rng);
    theirs.renames.push((format!("_{}_", seed + OTHER_SEEDS), format!("_{seed}_")));
    theirs.renames.extend((mark == Mark::Products).then(|| ("\"prod_".to_owned(), "\"prod_blog_".to_owned())));
    theirs.renames.extend(rng.bool().then(|| (theirs.first_customer(), ours.first_customer())));
    let only = match mark {
        Mark::Products => catalog().into_iter().fold(Only::default(), |only, price| only.product(price.product)),
        _ => Only::default().metadata("app", "shop"),
    };
    let bare = if mark == Mark::Products { ours.bare_payments() } else { BTreeSet::new() };
    let is_bare = |object: &Value| bare.contains(text(&object["id"])) || bare.contains(text(&object["payment_intent"]));
    let tenants = [ours, theirs];
    let end = tenants.iter().map(|tenant| tenant.script.life.now() * SECOND).max().expect("two lives");
    let arrivals = arrivals(&tenants, is_thin, end, &mut rng);
    let all = || arrivals.iter().enumerate();
    let case = format!("TILLHOOK_SEEDS={seed} {mark:?}, key {can_read}, thin {is_thin}");

    let alone = Inbox::new(&tenants[..1], None, can_read).play(all().filter(|(_, it)| it.is_ours), end);
    let shared = Inbox::new(&tenants, Some(&only), can_read).play(all(), end);
    assert_eq!(shared.app.complaints, [""; 0], "{case}");
    assert_eq!(shared.access(), alone.access(), "{case}");
    // Alone, an invoice whose session is late is booked beside its order.
    let is_left_out = |data: &Value| {
        is_bare(data) || (data["billing_reason"] == "manual" && tenants[0].made_by_sessions.contains(text(&data["id"])))
    };
    assert_eq!(shared.money(is_left_out), alone.money(is_left_out), "{case}");
    let foreign = all().filter(|(_, it)| !it.is_ours && it.object["object"] != "customer");
    let foreign: BTreeSet<_> = foreign.filter_map(|(_, arrival)| arrival.object["id"].as_str()).collect();
    for told in &shared.app.facts {
        let data = told.data.to_string();
        assert!(!data.split('"').any(|word| foreign.contains(word)), "{case}: {} {data}", told.kind);
    }
    for (number, Arrival { is_ours, kind, object, .. }) in all() {
        let times = shared.forwarded.iter().filter(|forwarded| **forwarded == number).count();
        let shows_its_owner = matches!(text(&object["object"]), "checkout.session" | "subscription");
        let allowed = match is_ours {
            _ if object["object"] == "customer" => 1..=1,
            true => usize::from(!is_bare(object))..=1,
            // Stripe names no invoice for a payment that was given up.
            false
                if matches!(text(&object["object"]), "payment_intent" | "charge")
                    && object["status"] != "succeeded" =>
            {
                0..=1
            }
            // A draft that is deleted can't be read.
            false => {
                0..=usize::from(
                    !shows_its_owner
                        && (!can_read || is_thin && object["status"] == "draft" && kind != "invoice.upcoming"),
                )
            }
        };
        assert!(allowed.contains(&times), "{case}: {kind} of {} was forwarded {times} times", object["id"]);
    }

    let mut converted = Inbox::new(&tenants, None, can_read).play(all(), end);
    let told_before = converted.app.facts.len();
    converted.adopt(&only, &arrivals);
    converted.run_until(end + SETTLING_TIME * SECOND);
    assert!(converted.app.facts[told_before..].iter().all(|told| told.kind.ends_with(".changed")), "{case}");
    assert_eq!(converted.access(), alone.access(), "{case}, after a rebuild");
}

#[test]
fn another_app_on_the_account_changes_nothing_for_ours() {
    let failed: Vec<_> =
        crate::seeds().step_by(SEEDS_APART).filter(|seed| std::panic::catch_unwind(|| play(*seed)).is_err()).collect();
    assert_eq!(failed, [0; 0], "their messages are above");
}
