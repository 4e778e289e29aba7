//! Facts: the list, and one with its data.

use maud::html;

use super::{
    events::{Choice, message_page},
    filters, objects, table, time,
};
use crate::{
    admin::dashboard::{
        actions::Message,
        frame::{Failure, Refresh, Reply, Section},
        show::{ago, field, json, message_link, term, when},
        visit::{Fields, Visit},
    },
    query::{FactFilter, FactRecord, Paging, Subject},
};

pub async fn list(visit: Visit, Fields(choice): Fields<Choice>, Fields(paging): Fields<Paging>) -> Reply {
    let filter = FactFilter {
        kind: choice.kind,
        source: choice.source,
        since: time(choice.since.as_deref())?,
        until: time(choice.until.as_deref())?,
        ..FactFilter::default()
    };
    let page = visit.engine.facts(&filter, paging).await?;
    let nothing = html! {
        h2 { @if filter == FactFilter::default() { "No fact is recorded yet" } @else { "No facts match" } }
        p { "A fact is a change in the ledger that your app should act on, such as " code { "order.paid" } "." }
    };
    let row = |fact: &FactRecord| {
        html! {
            td.lead { a.kind href=(message_link(&fact.source, &fact.id)) { (fact.kind) } }
            td { (objects::gist(fact)) }
            td { (term(&fact.object)) }
            td.quiet { (ago(fact.timestamp, visit.now)) }
        }
    };
    let content = html! {
        div.heading { h1 { "Facts" } }
        div.heading.tools { (filters(&visit, "facts", "only", "order.*", html! {})) }
        (table(&visit, &page, &["Type", "Says", "Object", "Recorded"], nothing, row))
    };
    visit.page(Section::Facts, "Facts", Refresh::Never, content)
}

pub async fn page(visit: Visit, Fields(Message { id, .. }): Fields<Message>) -> Reply {
    let fact = visit.engine.fact(&id).await?.ok_or_else(|| Failure::unknown("fact"))?;
    let body = fact.fact().and_then(|typed| serde_json::to_string(&typed).ok()).map(|text| json::render(&text).0);
    let fields = html! {
        (field("Id", Some(term(&fact.id))))
        (field("Says", Some(objects::gist(&fact)).filter(|gist| !gist.is_empty())))
        (field("Object", Some(term(&fact.object))))
        (field("Event", fact.event.as_ref().map(|id| html! { a.term href=(message_link(&fact.source, id)) { (id) } })))
        (field("Recorded", Some(when(fact.timestamp, visit.now))))
        (field("Source", Some(&fact.source)))
        (field("Account", fact.account.as_ref()))
    };
    message_page(&visit, Subject::Fact(fact), fields, body).await
}
