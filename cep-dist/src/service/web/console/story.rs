//! One match: the records that caused it, and what became of it.

use std::sync::Arc;

use cep_lang::{SECOND, format_duration};
use maud::{Markup, html};

use super::parts::{Row, badge, cell, date, distance, fields, key, link, number, silencer, table, to, with};
use super::{Page, charts, matches, parts};
use crate::service::answers::{Delivery, Event, Evidence, Story, whole_key_text};
use crate::service::control::Control;
use crate::service::status::{Status, Time};
use crate::service::web::routes::Id;

pub async fn show(control: Control, status: Arc<Status>, Id { id }: Id) -> Page {
    let Story { kept, deliveries, evidence } = control.story(&id).await?;
    let (sent, rule, values) =
        (&kept.sent, to("rules", &kept.sent.rule), Some(whole_key_text(&kept.key)).filter(|_| !kept.key.is_empty()));
    let delivery = |Delivery { sink, node, state, reason }: &Delivery| {
        let tone = match state.as_str() {
            "delivered" => "good",
            "refused" | "given up" => "bad",
            "waiting" | "unknown" => "warn",
            _ => "plain",
        };
        let own =
            status.nodes.iter().filter(|it| it.name == *node).flat_map(|it| &it.sinks).find(|it| it.name == *sink);
        let reason = reason.as_ref().or(own.and_then(|it| it.problem.as_ref()).filter(|_| state == "waiting"));
        Row(sink.clone(), [cell(sink), link("nodes", node), badge(tone, state), cell(reason.map_or("", |it| it))])
    };
    let body = html! {
        h1 { (link("rules", &sent.rule)) " " (matches::states(&kept)) }
        p.lead { (key(&kept.key)) span.note { "matched at " (date(sent.end)) " UTC, " (distance(sent.end)) " ago" } }
        div.actions {
            a.button href=(with(&format!("{rule}/why"), [("key", values.clone()), ("at", Some(sent.end.to_string()))])) { "Why" }
            a.button href=(with("matches", [("rule", Some(sent.rule.clone())), ("key", values)])) { "Matches of this key" }
            a.button href={ (rule) "/edit" } { "Edit the rule" }
            (silencer(&sent.rule, &kept.key))
        }
        @if let Some(time) = kept.withdrawn { p.banner.warn { "A late event showed this match to be false. It was withdrawn at " (date(time)) " UTC." } }
        section #fields { h2 { "Fields" } p { (fields(&sent.fields, true)) } @if !sent.meta.is_empty() { p { (fields(&sent.meta, true)) } } }
        section #events { h2 { "Events" } (time_line(&evidence, sent.end)) }
        section #deliveries {
            h2 { "Delivery" }
            (table("Delivery", ["Sink", "Node", "State", "Reason"], deliveries.iter().map(delivery), "Nothing is known of it."))
            p.note { "It was found at " (date(kept.found)) " UTC. Its id is " code { (sent.id) } @if let Some(revision) = sent.revision { ", and its revision " (revision) } ". " a href={ "v1/" (to("matches", &sent.id)) } { "As JSON" } }
        }
    };
    Ok((sent.rule.clone(), body))
}

/// To the millisecond in the first minute, and then to the second.
fn after(first: Time, time: Time) -> String {
    match time.0.saturating_sub(first.0) / 1_000_000 {
        milliseconds @ ..60_000 => format!("+{}s", milliseconds as f64 / 1000.0),
        milliseconds => format!("+{}", format_duration(milliseconds / 1000 * SECOND)),
    }
}

fn time_line(Evidence { events, events_left_out, no_events, silent }: &Evidence, end: Time) -> Markup {
    let Some(events) = events else {
        return html! { p.banner.warn { "Its events cannot be shown. " (no_events.as_deref().unwrap_or("")) } };
    };
    let (first, last) = (events.first().map_or(end, |it| it.time), events.last().map(|it| it.time));
    html! {
        (parts::silent(silent, "some events or their records may be missing"))
        (charts::strip(&Vec::from_iter(events.iter().map(|it| it.time)), end))
        ol.timeline {
            @for (at, it) in events.iter().enumerate() {
                @if *events_left_out > 0 && at == events.len() / 2 { li { span.note { (number(*events_left_out as u64)) " more are left out" } } }
                (event(it, first))
            }
            li.end { p { b.offset { (after(first, end)) } " " b { "Match" } @if last != Some(end) { " " span.note { "by the passing of time" } } } }
        }
    }
}

fn event(it: &Event, first: Time) -> Markup {
    html! {
        li {
            p {
                b.offset { (after(first, it.time)) } " "
                b { @if let Some(id) = &it.id { (link("rules", &it.event_type)) " " code.note { (id) } } @else { (it.event_type) } } " "
                span.note { "step " (it.step) @if let Some(name) = &it.name { " as " (name) } ", at " (date(it.time)) }
                @if let Some((source, line)) = it.file.as_ref().zip(it.line) { span.note { ", record " (number(line)) " of " (source) } }
            }
            p { (fields(&it.fields, true)) }
            @if let Some(record) = &it.record { pre.record { (record) } }
            @if let Some(own) = it.events.first() { ol.timeline { @for behind in &it.events { (event(behind, own.time)) } } }
        }
    }
}
