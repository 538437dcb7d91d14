//! Searching matches.

use std::sync::Arc;

use maud::{Markup, html};
use serde_json::{Value, json};

use super::Page;
use super::parts::{Row, badge, choice, date, fields, input, key, link, paging, refusal, silent, table, to, with};
use crate::service::Error;
use crate::service::answers::{MatchSearch, Matches};
use crate::service::control::Control;
use crate::service::status::{KeptMatch, Status};

pub async fn show(control: Control, _: Arc<Status>, search: MatchSearch) -> Page {
    let answer = control.matches(MatchSearch { limit: search.limit.or(Some(50)), ..search.clone() }).await;
    let page = |before| with("matches", MatchSearch { before, ..search.clone() });
    let states = ["", "firing", "late", "withdrawn", "withheld"].map(|it| (it, if it.is_empty() { "any" } else { it }));
    let body = html! {
        h1 { "Matches" }
        form.search action="matches" role="search" {
            (input("Text", "text", &search.text, "any text, or an id"))
            (input("Rule", "rule", &search.rule, ""))
            (input("Key", "key", &search.key, "a value"))
            (input("Since", "since", &search.since, "2h, or a time"))
            (input("Until", "until", &search.until, "2025-01-31 12:00"))
            (choice("State", "state", json!(search.state).as_str(), states))
            button.primary { "Search" }
        }
        section #found { (found(&answer)) }
        (paging(search.before.map(|_| page(None)), answer.ok().and_then(|it| it.older).map(|older| page(Some(older)))))
    };
    Ok(("Matches".into(), body))
}

pub fn found(answer: &Result<Matches, Error>) -> Markup {
    let row = |it: &KeptMatch| {
        let when = html! { a href=(to("matches", &it.sent.id)) { (date(it.sent.end)) } };
        Row(
            format!("{} {}", it.sent.id, it.sent.revision.unwrap_or(0)),
            [when, link("rules", &it.sent.rule), key(&it.key), more_fields(it), states(it)],
        )
    };
    match answer {
        Ok(Matches { matches, silent: nodes, .. }) => html! {
            (silent(nodes, "the matches that are kept there are missing"))
            (table("Matches", ["Time (UTC)", "Rule", "Key", "Fields", "State"], matches.iter().rev().map(row), "No such match is kept."))
        },
        Err(cause) => refusal(cause),
    }
}

/// Those that its key and its state do not show already.
pub fn more_fields(KeptMatch { sent, key, .. }: &KeptMatch) -> Markup {
    let mut more = sent.fields.clone();
    more.retain(|name, value| !key.contains_key(name) && (name != "resolved" || !value.is_boolean()));
    fields(&more, false)
}

pub fn states(KeptMatch { sent, firing, withdrawn, withheld, released, .. }: &KeptMatch) -> Markup {
    html! {
        @if *firing { (badge("bad", "firing")) }
        @if sent.fields.get("resolved") == Some(&Value::Bool(true)) { (badge("good", "resolved")) }
        @if sent.late { (badge("warn", "late")) }
        @if withdrawn.is_some() { (badge("warn", "withdrawn")) }
        @if released.is_some() { (badge("plain", "sent after a silence")) }
        @else if let Some(why) = withheld { (badge("plain", format!("withheld: {why}"))) }
        @if !sent.without.is_empty() { (badge("warn", format!("without {}", sent.without.join(", ")))) }
    }
}
