//! Searching the records that were bad, late or ignored.

use std::sync::Arc;

use maud::html;

use super::Page;
use super::parts::{Row, badge, cell, choice, date, input, paging, refusal, silent, table, with};
use crate::service::answers::RejectSearch;
use crate::service::control::Control;
use crate::service::status::{Reject, Status, Time};

const KINDS: [(&str, &str); 6] = [
    ("", "any"),
    ("rejected", "rejected"),
    ("bad value", "with a bad value"),
    ("late", "too late"),
    ("repaired", "late, but repaired"),
    ("ignored", "ignored"),
];

pub async fn show(control: Control, _: Arc<Status>, search: RejectSearch) -> Page {
    let (kind, limit) = (search.kind.clone().or(Some("all".into())), search.limit.or(Some(50)));
    let (answer, setup) =
        (control.rejects(RejectSearch { kind, limit, ..search.clone() }).await, control.setup().await?);
    let page = |before| with("records", RejectSearch { before, ..search.clone() });
    let row = |Reject { source, arrived, kind, reason, record }: &Reject| {
        let tone = match kind.as_str() {
            "ignored" => "plain",
            "repaired" | "bad value" => "warn",
            _ => "bad",
        };
        let time = Time::try_from(arrived.clone()).map(date).unwrap_or_default();
        Row(
            format!("{source} {arrived}"),
            [time, cell(source), html! { (badge(tone, kind)) (reason) }, html! { code { (record) } }],
        )
    };
    let body = html! {
        h1 { "Records" }
        p.note { "The latest that were rejected, late or ignored. The others are behind the matches that they caused." }
        form.search action="records" role="search" {
            (input("Text", "text", &search.text, "in the record or the reason"))
            (choice("Source", "source", search.source.as_deref(), [("", "any")].into_iter().chain(setup.sources.iter().map(|it| (&*it.name, &*it.name)))))
            (choice("Kind", "kind", search.kind.as_deref(), KINDS))
            (input("Since", "since", &search.since, "2h, or a time"))
            (input("Until", "until", &search.until, "2025-01-31 12:00"))
            button.primary { "Search" }
        }
        section #found {
            @match &answer {
                Ok(found) => {
                    (silent(&found.silent, "the records that are kept there are missing"))
                    (table("Records", ["Arrived (UTC)", "Source", "Why", "Record"], found.rejects.iter().rev().map(row), "No such record is kept."))
                }
                Err(cause) => (refusal(cause)),
            }
        }
        (paging(search.before.map(|_| page(None)), answer.ok().and_then(|it| it.older).map(|older| page(Some(older)))))
    };
    Ok(("Records".into(), body))
}
