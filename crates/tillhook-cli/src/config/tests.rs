use std::time::Duration;

use tillhook::{ClientReference, CreditsEvery, Lasts, Mode, PastDue, Paused, Plan, Plans, Signing, Takes, Target};

use super::engine::{ACCESS_KEYS, DESTINATION_KEYS, ONLY_KEYS, ORDERS_KEYS, RETRY_KEYS, SOURCE_KEYS};
use super::plans::PLAN_KEYS;
use super::process::{ADMIN_KEYS, LOG_KEYS, TLS_KEYS};
use super::*;

pub(super) const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md");
pub(super) const SOURCE: &str = "[sources.stripe]\nmode = 'test'\nsecrets = ['whsec_hidden']\n";
const FACTS_KEY: &str = "whsec_aGlkZGVuIGhpZGRlbiBoaWRkZW4gaGlkZGVu";

pub(super) fn parse(text: &str, flags: &Flags, variables: &[(&str, &str)]) -> Result<Config, ConfigError> {
    let variables = Variables(variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect());
    Config::parse(Path::new("/etc/till/tillhook.toml"), text, flags, variables)
}

/// Everything that `serve` reads, as text to compare.
pub(super) fn read_all(config: Result<Config, ConfigError>) -> Result<String, ConfigError> {
    let config = config?;
    let settings = config.settings()?;
    let limits = config.limits()?;
    let log = config.log()?;
    let database = config.database()?;
    let urls = (config.listener()?.url(), config.admin_listener()?.map(|listener| listener.url()));
    config.admin_token()?;
    Ok(format!("{:?}", (settings, limits, log, database, urls, config.read_token()?, config.metrics_token()?)))
}

fn read(text: &str) -> Result<String, ConfigError> {
    read_all(parse(text, &Flags::default(), &[]))
}

#[track_caller]
pub(super) fn assert_refused(outcome: Result<String, ConfigError>, words: &str) {
    let error = outcome.expect_err(words).to_string();
    assert!(error.contains(words) && !error.contains("hidden"), "wanted {words:?} and no secret in {error:?}");
}

#[test]
fn every_setting_reaches_its_field() {
    let text = format!(
        r#"
        max_body = "1MiB"
        keep_bodies = "2d"
        alert_url = "https://chat.example/${{HOOK}}"
        alert_after = "3m"
        [sources.Shop]
        mode = "live"
        secrets = ["whsec_a", "${{TWO}}"]
        tolerance = "4s"
        api_version = "2025-03-31.basil"
        api_key = "rk_live_a"
        api_base = "http://127.0.0.1:5"
        sync_every = "6m"
        reread = "always"
        [destinations.app]
        url = "http://app.example/hook"
        events = ["invoice.*"]
        secret = "whsec_own"
        sources = ["Shop"]
        accounts = ["acct_1A"]
        skip_superseded = false
        headers = {{ X-Key = "a $${{b}}, ${{HOOK}}" }}
        timeout = "7s"
        concurrency = "${{COUNT}}"
        rate = 2.5
        retry = {{ first = "9s", max = "10s", attempts = 11 }}
        [destinations.shop]
        url = "http://app.example/facts"
        facts = "order.*"
        secret = "{FACTS_KEY}"
        [orders]
        reference_keys = ["cartId"]
        session_wait = "12s"
        [access]
        reference_keys = []
        past_due = "suspend"
        paused = "keep"
        "#
    );
    let variables = [("HOOK", "h\n"), ("TWO", "whsec_b,whsec_c,"), ("COUNT", "8")];
    let settings = parse(&text, &Flags::default(), &variables).unwrap().settings().unwrap();
    let ([source], [app, shop]) = (&settings.sources[..], &settings.destinations[..]) else { panic!("{settings:?}") };
    let Target::Http(endpoint) = &app.target else { panic!("{app:?}") };

    let times = [
        settings.keep_bodies,
        settings.alert_after,
        source.tolerance,
        source.sync_every,
        app.timeout,
        app.retry.first,
        app.retry.max,
        settings.rules.session_wait,
    ];
    assert_eq!(times, [172_800, 180, 4, 360, 7, 9, 10, 12].map(Duration::from_secs));
    assert_eq!((settings.max_body, settings.alert_url.as_ref().unwrap().as_str()), (1 << 20, "https://chat.example/h"));
    assert_eq!(
        (source.name.as_str(), source.mode, source.secrets.len(), source.reread_always),
        ("Shop", Mode::Live, 3, true)
    );
    assert_eq!((source.api_version.as_deref(), source.api_base.port()), (Some("2025-03-31.basil"), Some(5)));
    assert_eq!(source.api_key.as_ref().unwrap().expose(), "rk_live_a");
    assert_eq!((&app.filter.takes, &shop.filter.takes), (&Takes::events(["invoice.*"]), &Takes::facts(["order.*"])));
    assert_eq!([app.filter.sources.as_ref().unwrap(), &app.filter.accounts], [&["Shop"], &["acct_1A"]]);
    assert_eq!((app.skip_superseded, app.concurrency, app.rate, app.retry.attempts), (false, 8, Some(2.5), 11));
    assert!(matches!(endpoint.signing, Signing::Events(_)));
    assert_eq!(endpoint.headers["x-key"], "a ${b}, h");
    assert_eq!(settings.rules.order_reference_keys, ["cartId"]);
    assert!(settings.rules.access_reference_keys.is_empty());
    assert_eq!(settings.rules.past_due, PastDue::Suspend);
    assert_eq!(settings.rules.paused, Paused::Keep);
}

#[test]
fn past_due_is_a_word_or_a_time() {
    let week = PastDue::For(Duration::from_secs(7 * 86_400));
    for (text, expected) in [("7d", week), ("1 Week", week), ("Keep", PastDue::Keep)] {
        let config = parse(&format!("access.past_due = '{text}'\n{SOURCE}"), &Flags::default(), &[]);
        assert_eq!(config.unwrap().settings().unwrap().rules.past_due, expected, "{text}");
    }
}

#[test]
fn a_file_as_people_save_or_type_it_reads_like_a_clean_one() {
    let clean =
        format!("max_body = '1MiB'\n{SOURCE}[destinations.app]\nurl = 'http://a/'\nevents = ['invoice.paid']\n");
    let forms = [
        format!("\u{feff}{}", clean.replace('\n', " \t\r\n")),
        clean.replace("= '", "=   ' ").replace("['", "[' "),
        clean.replace("max_body", "MAX_BODY").replace("[sources", "[Sources").replace("'test'", "'Test'"),
        clean.replace("MiB", " mib").replace("['invoice.paid']", "'Invoice.Paid'") + "accounts = ['Self']",
        "max_body = 1_048_576\nsources.stripe = { mode = 'test', secrets = ['whsec_a'] }\n\
         destinations.app = { url = 'http://a/', events = ['invoice.paid'] }"
            .to_owned(),
    ];
    for form in forms {
        assert_eq!(read(&form).unwrap(), read(&clean).unwrap(), "{form}");
    }
}

#[test]
fn each_mistake_gives_its_line_and_its_remedy_and_no_secret() {
    let at_top = [
        ("lisen = ':1'", "line 1: lisen is an unknown key; did you mean `listen`?"),
        ("listen = ':1'\nListen = ':2'", "line 2: Listen is given twice"),
        ("listen = 'hidden'", "line 1: listen must be an address and a port"),
        ("listen = ['hidden']", "line 1: listen must be one value"),
        ("whsec_hidden = 1", "line 1: (name not shown) is an unknown key"),
        ("hidden0123456789abcdef = 1", "line 1: (name not shown) is an unknown key"),
        ("listen\u{a0}= ':1'", "no-break or invisible space"),
        ("\nwhsec_hidden", "line 2: this is not valid TOML"),
        ("admin.token = “hidden-hidden-hidden”", "line 1: this is not valid TOML"),
        ("admin.token = \"hidden\\q\"", "line 1: this is not valid TOML"),
        ("admin.token = 'hidden'\nadmin.token = 'hidden'", "line 2: this is not valid TOML: duplicate key"),
        ("admin.token = ' '", "line 1: admin.token is empty"),
        ("admin.token = '${whsec_hidden}'", "the variable (name not shown) is not set"),
        ("admin.token = '${TOKEN:-hidden}'", "with no default"),
        ("admin.token = '${hidden'", "never closed"),
        ("admin.token = '${file:hidden}'", "line 1: admin.token can't be read: the file that it names"),
        ("admin = { token = 'hidden-hidden-hidden', read_token = 'hidden-hidden-hidden' }", "is the admin token too"),
        ("admin = { token = 'hidden-hidden-hidden', metrics_token = 'hidden-hidden-hidden' }", "is another token too"),
        ("admin = 'hidden'", "line 1: admin must be a table"),
        ("database = 'mysql://u:hidden@db/x'", "line 1: database must be a file's path or a postgres:// URL"),
        ("database = 'host=db password=hidden'", "line 1: database must be"),
        ("database = 'postgres://u:hidden@db/x'", "admin.token: required with PostgreSQL"),
        ("alert_url = 'chat.example/hidden'", "line 1: alert_url must be a URL"),
        ("access.past_due = 7", "line 1: access.past_due must be a time with its unit"),
        ("access.past_due = 'grace'", "line 1: access.past_due must be \"keep\", \"suspend\" or a time such as"),
        ("access.paused = '7d'", "line 1: access.paused must be \"end\" or \"keep\""),
        ("keep_bodies = 90", "line 1: keep_bodies must be a time with its unit"),
        ("keep_history = '60d'", "line 1: keep_history: must be at least 31d"),
        ("keep_bodies = '1d'\nkeep_history = '30d'", "line 2: keep_history: must be at least 31d"),
        ("max_body = 0", "line 1: max_body: must be above zero"),
        ("max_connections = 0", "line 1: max_connections must be a whole number from 1"),
        ("idle_timeout = '0s'", "line 1: idle_timeout must be above zero"),
        ("tls.cert = 'hidden.pem'", "line 1: tls.cert can't be read"),
        ("log.format = 'xml'", "line 1: log.format must be \"text\" or \"json\""),
    ];
    for (top, words) in at_top {
        assert_refused(read(&format!("{top}\n{SOURCE}")), words);
    }
    let at_end = [
        ("secret = 'whsec_hidden'", "line 4: sources.stripe.secret is an unknown key; did you mean `secrets`?"),
        ("tolerance = '0s'", "line 4: sources.stripe.tolerance: must be at least 1s"),
        ("api_key = 'sk_live_hidden'", "line 4: sources.stripe.api_key: this key belongs to the other mode"),
        ("api_key = 'whsec_hidden'", "line 4: sources.stripe.api_key is a signing secret"),
        ("[sources.b]\nsecrets = ['whsec_hidden']", "line 4: sources.b.mode: missing; add mode ="),
        (
            "[sources.b]\nmode = 'test'\nsecrets = [\n'whsec_hidden',\n'we_hidden']",
            "line 8: sources.b.secrets is an endpoint's id",
        ),
        ("[sources.b]\nmode = 'test'\nsecrets = ['\"whsec_hidden\"']", "line 6: sources.b.secrets has quotation marks"),
        ("[sources.b]\nmode = 'test'\nsecrets = [' ']", "line 6: sources.b.secrets is empty"),
        ("[sources.b]\nmode = 'live'\nsecrets = ['whsec_hidden']", "database: required in live mode"),
        ("[destinations]\nurl = 'http://a/hidden'", "line 5: destinations.url belongs in a table with a name"),
        ("[destinations.a]\nurl = 'http://a/hidden'", "line 4: destinations.a takes nothing"),
        (
            "[destinations.a]\nurl = 'http://a/'\nevents = '*'\nfacts = '*'",
            "line 7: destinations.a.facts can't stand beside",
        ),
        ("[destinations.a]\nurl = 'http://a/'\nfacts = '*'", "line 4: destinations.a.secret: missing"),
        (
            "[destinations.a]\nurl = 'http://a/'\nfacts = '*'\nsecret = 'whsec_hidden'",
            "line 7: destinations.a.secret must be whsec_",
        ),
        ("[destinations.a]\nurl = 'http://a/'\nevents = '*'\nretry.atempts = 1", "did you mean `attempts`?"),
        (
            "[destinations.a]\nurl = 'http://a/'\nevents = '*'\nheaders.'Bearer hidden' = 1",
            "line 7: destinations.a.headers.(name",
        ),
    ];
    for (end, words) in at_end {
        assert_refused(read(&format!("{SOURCE}{end}")), words);
    }
}

#[test]
fn a_short_token_is_refused_only_where_other_machines_can_reach_live_data() {
    for key in ["token", "read_token", "metrics_token"] {
        let with = |mode, listen| {
            let source = SOURCE.replace("test", mode);
            read(&format!("database = 'x.db'\nadmin = {{ listen = '{listen}', {key} = 'hidden' }}\n{source}"))
        };
        for (mode, listen) in [("test", "0.0.0.0:1"), ("live", "127.0.0.1:1"), ("live", "[::1]:1")] {
            with(mode, listen).unwrap();
        }
        assert_refused(with("live", "0.0.0.0:1"), &format!("line 2: admin.{key} must have at least 16 characters"));
    }
}

#[test]
fn a_short_facts_secret_is_refused_only_beside_a_live_source() {
    let text =
        format!("database = 'x.db'\n{SOURCE}[destinations.a]\nurl = 'http://a/'\nfacts = '*'\nsecret = 'whsec_YQ=='");
    read(&text).unwrap();
    assert_refused(read(&text.replace("test", "live")), "line 8: destinations.a.secret must be whsec_ and then 16");
    assert_refused(read(&text.replace("YQ", "")), "line 8: destinations.a.secret must be whsec_");
}

#[test]
fn an_omitted_retry_time_gives_way_to_the_given_one() {
    let with = |retry| format!("{SOURCE}[destinations.a]\nurl = 'http://a/'\nevents = '*'\nretry = {{ {retry} }}");
    for (retry, seconds) in
        [("max = '2s'", [2, 2]), ("max = '20s'", [10, 20]), ("first = '2h'", [7200, 7200]), ("first = '2s'", [2, 3600])]
    {
        let settings = parse(&with(retry), &Flags::default(), &[]).unwrap().settings().unwrap();
        let times = &settings.destinations[0].retry;
        assert_eq!([times.first, times.max], seconds.map(Duration::from_secs), "{retry}");
    }
    assert_refused(read(&with("first = '2s', max = '1s'")), "destinations.a.retry");
}

#[test]
fn a_mistake_in_a_flag_or_a_variable_names_it() {
    let flags = Flags { mode: Some("test".to_owned()), ..Flags::default() };
    let cases = [
        (SIGNING_SECRET, "sk_test_hidden", "STRIPE_WEBHOOK_SECRET is an API key"),
        (SIGNING_SECRET, "", "STRIPE_WEBHOOK_SECRET is not set"),
        ("STRIPE_API_KEY", "sk_live_hidden", "STRIPE_API_KEY: this key belongs to the other mode"),
        ("TILLHOOK_FORWARD", "hidden", "TILLHOOK_FORWARD must be a URL"),
        ("TILLHOOK_FACTS", "http://a/", "TILLHOOK_FACTS_SECRET is not set"),
    ];
    for (name, value, words) in cases {
        assert_refused(read_all(parse("", &flags, &[(SIGNING_SECRET, "whsec_hidden"), (name, value)])), words);
    }
    let in_file = parse(&SOURCE.replace("whsec_hidden", "${S}"), &flags, &[("S", "'whsec_hidden'")]);
    assert_refused(read_all(in_file), "line 3: sources.stripe.secrets (from S) has quotation marks");
}

#[test]
fn a_flag_beats_its_variable_which_beats_the_file() {
    let file = format!("listen = ':1'\ndatabase = 'store.db'\n{SOURCE}");
    let flags = Flags { listen: Some(":3".to_owned()), database: Some("${here}.db".to_owned()), ..Flags::default() };
    let cases = [
        (Flags::default(), "", 1, "/etc/till/store.db"),
        (Flags::default(), ":2", 2, "/etc/till/store.db"),
        (flags, ":2", 3, "${here}.db"),
    ];
    for (flags, variable, port, database) in cases {
        let config = parse(&file, &flags, &[("TILLHOOK_LISTEN", variable)]).unwrap();
        assert_eq!(config.listener().unwrap().url(), format!("http://127.0.0.1:{port}"));
        assert_eq!(config.database().unwrap().unwrap(), database);
    }
}

#[test]
fn a_source_in_the_file_takes_no_key_from_the_environment_unasked() {
    let config = parse(SOURCE, &Flags::default(), &[("STRIPE_API_KEY", "sk_test_another_account")]).unwrap();
    assert!(config.settings().unwrap().sources[0].api_key.is_none());
}

#[test]
fn a_part_is_read_without_the_variables_of_the_others() {
    let config = parse(&SOURCE.replace("whsec_hidden", "${UNSET}"), &Flags::default(), &[]).unwrap();
    assert!(config.settings().is_err());
    assert!(config.admin_token().is_ok());
    assert_eq!(config.webhook_url(None).unwrap(), "http://127.0.0.1:8455/webhooks/stripe");
}

#[test]
fn only_is_read_and_a_mistake_in_it_names_its_line() {
    let read = |only: &str| {
        let text = format!("[sources.stripe]\nmode = 'test'\nsecrets = ['whsec_a']\nonly = {only}");
        let settings = parse(&text, &Flags::default(), &[]).and_then(|config| config.settings());
        settings.map(|mut settings| settings.sources.remove(0).only).map_err(|error| error.to_string())
    };
    let both = tillhook::Only::default().product("prod_A").metadata("appName", "Shop, Inc").metadata("tenant", "7");
    assert_eq!(read("{ products = 'prod_A', metadata = { appName = 'Shop, Inc', tenant = 7 } }"), Ok(Some(both)));
    for (only, words) in [
        ("{}", "names nothing"),
        ("['prod_A']", "must be a table"),
        ("{ product = ['prod_A'] }", "did you mean `products`"),
        ("{ products = ['price_A'] }", "not those of prices"),
        ("{ metadata = { app = '' } }", "is empty"),
    ] {
        let error = read(only).unwrap_err();
        assert!(error.contains("line 4") && error.contains(words), "{error}");
    }
}

#[test]
fn the_manual_has_every_key_and_an_example_that_works() {
    let manual = std::fs::read_to_string(MANUAL).unwrap();
    let tables = [
        KEYS,
        ADMIN_KEYS,
        TLS_KEYS,
        LOG_KEYS,
        SOURCE_KEYS,
        ONLY_KEYS,
        DESTINATION_KEYS,
        RETRY_KEYS,
        ORDERS_KEYS,
        ACCESS_KEYS,
        PLAN_KEYS,
    ];
    for key in tables.concat() {
        let forms = [format!("`{key}`"), format!(".{key}`"), format!("`[{key}")];
        assert!(forms.iter().any(|form| manual.contains(form)), "{key} is not in docs/configuration.md");
    }
    let example = manual.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let variables = [(SIGNING_SECRET, "whsec_a"), (FACTS_SECRET, FACTS_KEY), ("STRIPE_API_KEY", "rk_live_a")];
    read_all(parse(example, &Flags::default(), &variables)).unwrap();
}

#[test]
fn plans_keep_the_order_of_the_file() {
    let text = format!(
        r#"{SOURCE}
        [orders]
        client_reference = "User"
        [plans.zero]
        default = true
        limits = {{ projects = 1, Seats = 1_000_000_000 }}
        [plans.Pro]
        prices = ["${{PRICE}}", "pro_yearly"]
        products = "prod_1"
        features = ["export"]
        credits = 1_000
        credits_every = "period"
        trial_credits = 0
        lasts = "30d"
        [plans.always]
        lasts = "Forever"
        "#
    );
    let rules = parse(&text, &Flags::default(), &[("PRICE", "price_1")]).unwrap().settings().unwrap().rules;
    let pro = Plan::new("Pro").prices(["price_1", "pro_yearly"]).products(["prod_1"]).features(["export"]);
    let expected = Plans::new([
        Plan::new("zero").for_everyone().limit("projects", 1).limit("Seats", 1_000_000_000),
        pro.credits(1000)
            .credits_every(CreditsEvery::Period)
            .trial_credits(0)
            .lasts(Lasts::For(Duration::from_secs(30 * 86_400))),
        Plan::new("always").lasts(Lasts::Forever),
    ]);
    assert_eq!(rules.plans, expected.unwrap());
    assert_eq!(rules.client_reference, ClientReference::User);
}

#[test]
fn a_mistake_in_the_plans_has_its_line_and_remedy() {
    let before = format!("{SOURCE}[plans.free]\ndefault = true\n[plans.pro]\nprices = ['price_1']\n");
    for (rest, words) in [
        (
            "[plans.b]\nprices = ['x', 'price_1']",
            "line 9: plans.b.prices: price_1 is in the plan `pro` too: keep it in one",
        ),
        ("[plans.b]\ndefault = true", "line 9: plans.b.default: `free` is the default plan already"),
        ("[plans.b]\nlimits = { seats = 'many' }", "line 9: plans.b.limits.seats must be a whole number"),
        ("[plans.b.limits]\na = 1\nseats = -1", "line 10: plans.b.limits.seats: `seats` must be from 0"),
        ("limits = { seats = 1.5 }", "line 8: plans.pro.limits.seats must be a whole number"),
        ("limits = { export = true }", "what is on or off goes in `features`"),
        ("limits = 5", "line 8: plans.pro.limits must be a table"),
        ("credits = -5", "line 8: plans.pro.credits: write a whole number"),
        ("credits_every = 'year'", "line 8: plans.pro.credits_every must be \"month\" or \"period\""),
        ("lasts = '3m'", "line 8: plans.pro.lasts must be a time such as \"30d\""),
        ("lasts = '1y'", "count months and years in days"),
        ("lasts = 'lifetime'", "line 8: plans.pro.lasts must be \"forever\" or a time"),
        ("price = 'price_2'", "line 8: plans.pro.price is an unknown key; did you mean `prices`?"),
        ("products = ['price_2']", "line 8: plans.pro.products: price_2 is a price: move it to `prices`"),
        ("[plans.Pro]", "line 8: plans.Pro: the plan `pro` has this name already"),
        (
            "[plans.b.limits]\nseats = 1\nSeats = 2",
            "line 9: plans.b.limits.seats: `seats` differs only by case from `Seats`",
        ),
        (
            "products = ['prod_2']\n[sources.stripe.only]\nproducts = ['prod_1']",
            "line 8: plans.pro.products: prod_2 would grant nothing",
        ),
        ("[plans]\ncredits = 5", "line 9: plans.credits belongs in a table with a name of your choice"),
    ] {
        assert_refused(read(&format!("{before}{rest}")), words);
    }
    let free_credits = format!("{SOURCE}[plans.free]\ndefault = true\ncredits = 5");
    assert_refused(read(&free_credits), "line 6: plans.free.credits: credits follow payments");
}
