//! JUnit XML, which CI systems show as test results.

use quick_xml::escape::escape;

use super::{Counts, Outcome, Report, Verdict, seconds};

pub(super) fn render(report: &Report) -> String {
    let Counts { failed, not_checked, .. } = report.counts();
    let errors = usize::from(report.error.is_some());
    let mut lines = vec![
        r#"<?xml version="1.0" encoding="UTF-8"?>"#.to_owned(),
        "<testsuites>".into(),
        format!(
            r#"  <testsuite name="tillhook drill" tests="{}" failures="{failed}" errors="{errors}" skipped="{not_checked}" time="{}">"#,
            report.outcomes.len() + errors,
            seconds(report.duration)
        ),
        format!(r#"    <properties><property name="seed" value="{}"/></properties>"#, report.seed),
    ];
    lines.extend(report.outcomes.iter().map(case));
    lines.extend(report.error.iter().map(|error| {
        let message = escape(error.to_string());
        format!(r#"    <testcase classname="drill" name="drill"><error message="{message}"/></testcase>"#)
    }));
    lines.push("  </testsuite>\n</testsuites>\n".into());
    lines.join("\n")
}

fn case(outcome: &Outcome) -> String {
    let Outcome { name, group, stripe, fix, .. } = outcome;
    let mut inner = match &outcome.verdict {
        Verdict::Passed => String::new(),
        Verdict::NotChecked(reason) => format!(r#"<skipped message="{}"/>"#, escape(reason)),
        Verdict::Failed(problem) => {
            let text = format!("{stripe}\n\n{}\n\n{fix}", outcome.transcript().join("\n"));
            format!(r#"<failure message="{}">{}</failure>"#, escape(problem), escape(text))
        }
    };
    if !outcome.notes.is_empty() {
        inner += &format!("<system-out>{}</system-out>", escape(outcome.notes.join("\n")));
    }
    let time = seconds(outcome.duration);
    format!(r#"    <testcase classname="drill.{group}" name="{name}" time="{time}">{inner}</testcase>"#)
}
