//! The engine's settings. The engine judges them; this only reads them and finds the line to blame.

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use tillhook::{Destination, Endpoint, Mode, Only, Settings, Signing, Source, Takes, Target};
use tillhook_core::ledger::{ClientReference, PastDue, Paused, Rules};
use tillhook_core::secret::{ApiKey, FactsSecret, SigningSecret};

use super::entry::Entry;
use super::{Config, ConfigError, plans, value};

pub(super) const SOURCE_KEYS: &[&str] =
    &["mode", "secrets", "tolerance", "api_version", "api_key", "api_base", "sync_every", "reread", "only"];
pub(super) const ONLY_KEYS: &[&str] = &["products", "metadata"];
pub(super) const DESTINATION_KEYS: &[&str] = &[
    "url",
    "events",
    "facts",
    "tables",
    "schema",
    "secret",
    "sources",
    "accounts",
    "skip_superseded",
    "headers",
    "timeout",
    "concurrency",
    "rate",
    "retry",
];
pub(super) const RETRY_KEYS: &[&str] = &["first", "max", "for", "attempts"];
pub(super) const ORDERS_KEYS: &[&str] = &["reference_keys", "session_wait", "client_reference"];
pub(super) const ACCESS_KEYS: &[&str] = &["reference_keys", "past_due", "paused"];

impl Config {
    /// Everything that the engine is told, checked.
    pub fn settings(&self) -> Result<Settings, ConfigError> {
        let root = self.root();
        let mut settings = Settings::default();
        for (name, entry) in self.sources()? {
            settings.sources.push(source(name, &entry)?);
        }
        let is_live = self.has_live_source()?;
        for (name, entry) in root.table("destinations").fields()? {
            let entry = named_table(entry, "destinations.app", DESTINATION_KEYS)?;
            settings.destinations.push(destination(name, &entry, is_live)?);
        }
        read_rules(&root, &mut settings.rules)?;
        root.update("max_body", &mut settings.max_body, value::size)?;
        root.update("keep_bodies", &mut settings.keep_bodies, value::duration)?;
        settings.keep_history = root.optional("keep_history", value::duration)?;
        root.update("alert_after", &mut settings.alert_after, value::duration)?;
        settings.alert_url = root.optional("alert_url", value::url)?;
        settings.same_app = root.optional("same_app", value::lowercase)?;
        settings.check().map_err(|error| root.error_at(&error.key, error.problem))?;
        Ok(settings)
    }

    /// The signing secrets of the given source, or else of the only one.
    pub fn signing_secrets(&self, source: Option<&str>) -> Result<Vec<SigningSecret>, ConfigError> {
        secrets(&self.source(source)?.1)
    }

    /// The ledger's rules, which need none of the secrets.
    pub fn rules(&self) -> Result<Rules, ConfigError> {
        let mut rules = Rules::default();
        read_rules(&self.root(), &mut rules)?;
        Ok(rules)
    }

    /// Whether the given source, or else the only one, is live.
    pub fn is_live(&self, source: Option<&str>) -> Result<bool, ConfigError> {
        Ok(mode(&self.source(source)?.1)? == Mode::Live)
    }

    /// The version that the given source, or else the only one, expects.
    pub fn api_version(&self, source: Option<&str>) -> Option<String> {
        self.source(source).ok()?.1.optional("api_version", value::lowercase).ok()?
    }

    /// What marks the objects of the given source, or else the only one, as this app's.
    pub fn only(&self, source: Option<&str>) -> Option<Only> {
        only(self.source(source).ok()?.1.get("only")?).ok()
    }

    pub fn has_live_source(&self) -> Result<bool, ConfigError> {
        self.sources()?.iter().try_fold(false, |live, (_, entry)| Ok(mode(entry)? == Mode::Live || live))
    }

    pub(super) fn source(&self, wanted: Option<&str>) -> Result<(&str, Entry<'_>), ConfigError> {
        let mut sources = self.sources()?;
        let names: Vec<_> = sources.iter().map(|(name, _)| *name).collect();
        sources.retain(|(name, _)| wanted.is_none_or(|wanted| wanted == *name));
        let only = sources.pop().filter(|_| sources.is_empty());
        only.ok_or_else(|| ConfigError(format!("choose a source with --source, from: {}", names.join(", "))))
    }

    fn sources(&self) -> Result<Vec<(&str, Entry<'_>)>, ConfigError> {
        let sources = self.root().table("sources").fields()?.into_iter();
        sources.map(|(name, entry)| Ok((name, named_table(entry, "sources.stripe", SOURCE_KEYS)?))).collect()
    }
}

/// Catches `[sources]` written for `[sources.stripe]`, whose keys would otherwise be taken for names.
pub(super) fn named_table<'a>(entry: Entry<'a>, example: &str, keys: &[&str]) -> Result<Entry<'a>, ConfigError> {
    if entry.fields().is_err() {
        return Err(entry.error(format_args!("belongs in a table with a name of your choice, such as [{example}]")));
    }
    entry.with_keys(keys)
}

pub(super) fn mode(entry: &Entry<'_>) -> Result<Mode, ConfigError> {
    if entry.get("mode").is_none() && !entry.is_in_file() {
        return Err(ConfigError(
            "no source is configured. Give --mode live or --mode test, with STRIPE_WEBHOOK_SECRET set; or write a \
             tillhook.toml with `tillhook init`; or try things out with `tillhook dev`"
                .to_owned(),
        ));
    }
    let modes = [("live", Mode::Live), ("test", Mode::Test)];
    entry.required("mode", "add mode = \"live\" or mode = \"test\"")?.parse(value::choice(&modes))
}

fn secrets(entry: &Entry<'_>) -> Result<Vec<SigningSecret>, ConfigError> {
    entry.required("secrets", "add secrets = [\"${STRIPE_WEBHOOK_SECRET}\"]")?.list(SigningSecret::parse)
}

fn source(name: &str, entry: &Entry<'_>) -> Result<Source, ConfigError> {
    read_source(Source::new(name, mode(entry)?, secrets(entry)?), entry)
}

/// Sets the keys of a source that have defaults.
pub(super) fn read_source(mut source: Source, entry: &Entry<'_>) -> Result<Source, ConfigError> {
    source.api_version = entry.optional("api_version", value::lowercase)?;
    source.api_key = entry.optional("api_key", ApiKey::parse)?;
    entry.update("tolerance", &mut source.tolerance, value::duration)?;
    entry.update("api_base", &mut source.api_base, value::url)?;
    entry.update("sync_every", &mut source.sync_every, value::duration)?;
    entry.update("reread", &mut source.reread_always, value::choice(&[("uncertain", false), ("always", true)]))?;
    source.only = entry.get("only").map(only).transpose()?;
    Ok(source)
}

fn only(entry: Entry<'_>) -> Result<Only, ConfigError> {
    if entry.fields().is_err() {
        return Err(
            entry.error("must be a table, such as { products = [\"prod_…\"] } or { metadata = { app = \"shop\" } }")
        );
    }
    let entry = entry.with_keys(ONLY_KEYS)?;
    let mut only = Only::default();
    only.products.extend(entry.optional_list("products", value::text)?.unwrap_or_default());
    for (key, value) in entry.table("metadata").fields()? {
        only.metadata.insert(key.to_owned(), value.parse(value::text)?);
    }
    Ok(only)
}

fn http_destination(name: &str, entry: &Entry<'_>, is_live: bool) -> Result<Destination, ConfigError> {
    let url = entry
        .required("url", "give the URL of the app's handler, or that of its database as `tables`")?
        .parse(value::url)?;
    let (takes, signing) = match (entry.get("events"), entry.get("facts")) {
        (Some(events), None) => {
            let secret = entry.optional("secret", SigningSecret::parse)?;
            (Takes::Events(events.list(value::lowercase)?), secret.map_or(Signing::Source, Signing::Events))
        }
        (None, Some(facts)) => {
            let secret = entry
                .required("secret", "facts are signed with it; `echo whsec_$(openssl rand -base64 32)` makes one")?;
            let parse = if is_live { FactsSecret::parse } else { FactsSecret::parse_for_test_mode };
            (Takes::Facts(facts.list(value::lowercase)?), Signing::Facts(secret.parse(parse)?))
        }
        (Some(_), Some(facts)) => {
            return Err(facts.error("can't stand beside events; make a second destination for it"));
        }
        (None, None) => return Err(entry.error("takes nothing; add events = [\"*\"] or facts = [\"*\"]")),
    };
    let mut endpoint = Endpoint::new(url, signing);
    endpoint.headers = headers(&entry.table("headers"))?;
    Ok(Destination::new(name, takes, Target::Http(endpoint)))
}

fn destination(name: &str, entry: &Entry<'_>, is_live: bool) -> Result<Destination, ConfigError> {
    let mut destination =
        super::tables::destination(name, entry)?.map_or_else(|| http_destination(name, entry, is_live), Ok)?;
    destination.filter.sources = entry.optional_list("sources", value::text)?;
    entry.update_list("accounts", &mut destination.filter.accounts, account)?;
    destination.rate = entry.optional("rate", value::rate)?;
    entry.update("skip_superseded", &mut destination.skip_superseded, value::boolean)?;
    entry.update("timeout", &mut destination.timeout, value::duration)?;
    entry.update("concurrency", &mut destination.concurrency, value::count)?;
    let retry = entry.table("retry").with_keys(RETRY_KEYS)?;
    // The default of one gives way to the other, if only that is given.
    let first = retry.optional("first", value::duration)?;
    let max = retry.optional("max", value::duration)?;
    destination.retry.first = first.unwrap_or(destination.retry.first.min(max.unwrap_or(destination.retry.max)));
    destination.retry.max = max.unwrap_or(destination.retry.max.max(destination.retry.first));
    retry.update("for", &mut destination.retry.give_up_after, value::duration)?;
    retry.update("attempts", &mut destination.retry.attempts, value::count)?;
    Ok(destination)
}

/// Stripe's ids are case-sensitive; our own word is not.
fn account(text: &str) -> value::Parsed<String> {
    if text.eq_ignore_ascii_case("self") { value::lowercase(text) } else { value::text(text) }
}

fn headers(table: &Entry<'_>) -> Result<HeaderMap, ConfigError> {
    let mut headers = HeaderMap::new();
    for (name, entry) in table.fields()? {
        let name =
            HeaderName::try_from(name).map_err(|_| entry.error("is not a header's name; write Name = \"value\""))?;
        let mut value = entry.parse(|text| HeaderValue::try_from(text).map_err(|_| "must have no line breaks"))?;
        value.set_sensitive(true);
        if headers.try_insert(name, value).map_err(|_| entry.error("is one header too many"))?.is_some() {
            return Err(entry.error("is given twice; remove one"));
        }
    }
    Ok(headers)
}

pub(super) fn read_rules(root: &Entry<'_>, rules: &mut Rules) -> Result<(), ConfigError> {
    let orders = root.table("orders").with_keys(ORDERS_KEYS)?;
    orders.update_list("reference_keys", &mut rules.order_reference_keys, value::text)?;
    orders.update("session_wait", &mut rules.session_wait, value::duration)?;
    let meanings = [("order", ClientReference::Order), ("user", ClientReference::User)];
    orders.update("client_reference", &mut rules.client_reference, value::choice(&meanings))?;
    rules.plans = plans::read(root)?;
    let access = root.table("access").with_keys(ACCESS_KEYS)?;
    access.update_list("reference_keys", &mut rules.access_reference_keys, value::text)?;
    access.update("past_due", &mut rules.past_due, past_due)?;
    access.update("paused", &mut rules.paused, value::choice(&[("end", Paused::End), ("keep", Paused::Keep)]))
}

fn past_due(text: &str) -> value::Parsed<PastDue> {
    if text.starts_with(|first: char| first.is_ascii_digit()) {
        return value::duration(text).map(PastDue::For);
    }
    let word = value::choice(&[("keep", PastDue::Keep), ("suspend", PastDue::Suspend)])(text);
    word.map_err(|_| "must be \"keep\", \"suspend\" or a time such as \"7d\"")
}
