//! The manual against itself and the code. The config's keys, the routes and the flags are checked beside their code.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::json;
use tillhook::fact::{
    Access, Allowance, Dispute, FACT_TYPES, Invoice, InvoiceLine, LineItem, Order, Refund, Subscription, Warning,
};

use crate::harness::Folder;

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

/// A page's blocks of code in one language.
pub fn blocks(page: &str, language: &str) -> Vec<String> {
    let start = format!("```{language}\n");
    read(page).split(&start).skip(1).map(|rest| rest.split_once("```").unwrap().0.to_owned()).collect()
}

/// The commands in a page's `console` blocks, each with what it prints if the page shows that. Where a reader sleeps, a
/// test must wait for the server instead.
pub fn transcript(page: &str) -> Vec<(String, String)> {
    let text = blocks(page, "console").concat().replace(" && sleep 1", "");
    let steps = text.split("$ ").skip(1).map(|step| step.split_once('\n').unwrap());
    steps.map(|(command, shown)| (command.to_owned(), shown.trim().to_owned())).collect()
}

fn pages() -> Vec<String> {
    let files = fs::read_dir(Path::new(ROOT).join("docs")).unwrap();
    let names = files.map(|file| format!("docs/{}", file.unwrap().file_name().display()));
    names.filter(|name| name.ends_with(".md")).collect()
}

/// A page without its blocks of code.
fn prose(path: impl AsRef<Path>) -> String {
    read(path).split("```").step_by(2).collect()
}

/// As GitHub makes them from headings.
fn anchors(prose: &str) -> BTreeSet<String> {
    let headings = prose.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches('#').trim());
    let kept = |heading: &str| heading.replace(|c: char| !c.is_alphanumeric() && !"-_ ".contains(c), "");
    headings.map(|heading| kept(heading).replace(' ', "-").to_lowercase()).collect()
}

#[test]
fn every_link_leads_somewhere() {
    let mut dead = Vec::new();
    for page in pages().into_iter().chain(["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(str::to_owned)) {
        let text = prose(&page);
        let from = Path::new(ROOT).join(&page);
        let links = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let to = if file.is_empty() { from.clone() } else { from.with_file_name(file) };
            if !(to.exists() && (anchor.is_empty() || anchors(&prose(&to)).contains(anchor))) {
                dead.push(format!("{page}: {link}"));
            }
        }
    }
    assert!(dead.is_empty(), "{dead:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = read("README.md");
    let missing: Vec<_> = pages().into_iter().filter(|page| !readme.contains(&format!("]({page})"))).collect();
    assert!(missing.is_empty(), "add {missing:?} to the README's table");
}

#[test]
fn the_page_on_facts_has_every_type_and_field() {
    let page = read("docs/facts.md");
    let row = |start: &str| page.lines().find(|line| line.starts_with(&format!("| {start} |"))).expect(start);
    for kind in FACT_TYPES {
        row(&format!("`{kind}`"));
    }
    for (object, rows) in [
        (json!(Order::default()), &["order"][..]),
        (json!(LineItem::default()), &["line item"]),
        (json!(Subscription::default()), &["subscription"]),
        (json!(Access::default()), &["access"]),
        (json!(Allowance::default()), &["allowance"]),
        (json!(Invoice::default()), &["invoice"]),
        (json!(InvoiceLine::default()), &["invoice line"]),
        (json!(Refund::default()), &["refund"]),
        (json!(Dispute::default()), &["refund", "dispute"]),
        (json!(Warning::default()), &["warning"]),
    ] {
        for field in object.as_object().unwrap().keys().filter(|field| *field != "uncertain") {
            assert!(rows.iter().any(|name| row(name).contains(&format!("`{field}`"))), "{rows:?} lacks {field}");
        }
    }
}

#[tokio::test]
async fn each_command_has_a_man_page() {
    let folder = Folder::new();
    folder.run("manpages man/man1").await.ok();
    assert!(folder.read("man/man1/tillhook.1").contains("tillhook\\-drill(1)"));
    assert!(folder.read("man/man1/tillhook-serve.1").contains("\\-\\-forward"));
}
