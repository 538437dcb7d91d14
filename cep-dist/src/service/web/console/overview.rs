//! What is wrong now, and what is firing.

use std::sync::Arc;

use maud::{Markup, html};

use super::network::{sinks, sources};
use super::parts::{
    Row, action, badge, cell, date, distance, figure, key, link, number, rate, silencer, table, tile, to, with,
};
use super::{Page, matches};
use crate::service::answers::{MatchSearch, whole_key_text};
use crate::service::control::Control;
use crate::service::status::{KeptMatch, Problem, Severity, Silence, Status};
use crate::service::web::routes::Nothing;

const EPISODES: usize = 10;
const PROBLEMS: usize = 100;

pub fn firing(status: &Status) -> u64 {
    status.rules.iter().map(|rule| rule.firing).sum()
}

pub async fn show(control: Control, status: Arc<Status>, _: Nothing) -> Page {
    let latest = control.matches(MatchSearch { limit: Some(8), ..MatchSearch::default() }).await;
    let (is_whole, firing) = (status.nodes.iter().all(|node| node.reachable), firing(&status));
    let known = status.nodes.iter().map(|node| node.last_known.as_deref().unwrap_or(node));
    let records = known.flat_map(|node| &node.sources).map(|it| it.record_rate).sum();
    let has_errors = status.problems.iter().any(|it| it.severity == Severity::Error);
    let tone = |is_bad, is_well| {
        if is_bad {
            "bad"
        } else if is_well {
            "good"
        } else {
            "warn"
        }
    };
    let body = html! {
        h1 { "Now" }
        dl.tiles {
            (tile("Firing", tone(firing > 0, is_whole), html! { (number(firing)) @if !is_whole { " " small.unknown { "or more" } } }))
            (tile("Problems", tone(has_errors, status.problems.is_empty()), cell(number(status.problems.len() as u64))))
            (tile("Records/s", "", figure(is_whole, Some(rate(records)))))
            (tile("Matches/s", "", figure(is_whole, Some(rate(status.rules.iter().map(|it| it.match_rate).sum())))))
        }
        section #firing {
            h2 { "Firing" }
            (episodes(&status, status.firing.iter().take(EPISODES)))
            @if firing > EPISODES as u64 { p { a href="matches?state=firing" { "All " (number(firing)) " that are firing" } } }
        }
        section #problems { h2 { "Problems" } (problems(&status, status.problems.iter())) }
        @if !status.silences.is_empty() || status.rules.iter().any(|rule| rule.paused) { section #muted { h2 { "Paused and silenced" } (muted(&status, None)) } }
        section #latest { h2 { "Latest matches" } (matches::found(&latest)) p { a href="matches" { "Search all matches" } } }
        section #sources { h2 { "Sources" } (sources(&control, &status, None)) }
        section #sinks { h2 { "Sinks" } (sinks(&control, &status, None)) }
    };
    Ok(("Now".into(), body))
}

pub fn problems<'p>(status: &Status, all: impl Iterator<Item = &'p Problem> + Clone) -> Markup {
    let row = |Problem { node, kind, name, severity, text, since }: &Problem| {
        let (what, more) = match kind.as_str() {
            "rule" => (html! { "Rule " (link("rules", name)) }, html! {}),
            "records" => (
                html! { "Source " (name) },
                html! { a.button href=(with("records", [("source", name)])) { "Records" } },
            ),
            "source" => (html! { "Source " (name) }, html! {}),
            "sink" => (html! { "Sink " (name) }, settler(status, node, name)),
            "link" => (html! { "Link to " (link("nodes", name)) }, html! {}),
            "reload" => (
                html! { "Reload" },
                html! { @if *node == status.node { (action("Reload again", "reload", "The files are read.")) } },
            ),
            "broker" => (html! { "Broker" }, html! {}),
            "change" => (html! { "A change" }, html! {}),
            _ => (html! { "Node " (link("nodes", name)) }, html! {}),
        };
        let severity = if *severity == Severity::Error { badge("bad", "error") } else { badge("warn", "warning") };
        let what = html! { (severity) b { (what) } @if status.nodes.len() > 1 && kind != "node" { " on " (link("nodes", node)) } };
        let text = text.replace("; /v1/rejects has the latest", "");
        let text = html! { @if text.contains('\n') { pre tabindex="0" { (text) } } @else { (text) } };
        Row(
            format!("{node} {kind} {name}"),
            [
                what,
                text,
                since.map_or(figure(false, None), distance),
                html! { @if !more.0.is_empty() { div.actions { (more) } } },
            ],
        )
    };
    let more = all.clone().count().saturating_sub(PROBLEMS);
    html! {
        (table("Problems", ["What", "Problem", " For", "Action"], all.take(PROBLEMS).map(row), "Nothing is wrong."))
        @if more > 0 { p.note { "There are " (number(more as u64)) " more, which " code { "cep status" } " lists." } }
    }
}

fn settler(status: &Status, node: &str, sink: &str) -> Markup {
    let keeps = status
        .nodes
        .iter()
        .filter(|it| it.name == node)
        .flat_map(|it| &it.sinks)
        .any(|it| it.name == sink && it.kept > 0);
    html! { @if keeps { (action("Send again", &(to("sinks", sink) + "/resend"), "The refused matches are being sent again.")) } }
}

pub fn episodes<'e>(status: &Status, all: impl Iterator<Item = &'e KeptMatch>) -> Markup {
    let row = |it: &KeptMatch| {
        let is_silenced = status.silences.iter().any(|silence| silence.rule == it.sent.rule && silence.key == it.key);
        let is_known = status.nodes.iter().any(|node| node.name == it.node && node.reachable);
        let state = if is_known { badge("bad", "firing") } else { badge("warn", "unknown, last firing") };
        let what = html! { (state) a href=(to("matches", &it.sent.id)) { b { (it.sent.rule) } } };
        let action = if is_silenced { badge("plain", "silenced") } else { silencer(&it.sent.rule, &it.key) };
        Row(it.sent.id.clone(), [what, key(&it.key), matches::more_fields(it), distance(it.sent.end), action])
    };
    table("Firing episodes", ["Rule", "Key", "Fields", " For", "Action"], all.map(row), "No episode is firing.")
}

/// Of one rule, or of all.
pub fn muted(status: &Status, only: Option<&str>) -> Markup {
    let paused = status.rules.iter().filter(|rule| rule.paused && only.is_none()).map(|rule| {
        let resume = action("Resume", &(to("rules", &rule.name) + "/resume"), "The rule is resumed.");
        Row(rule.name.clone(), [link("rules", &rule.name), cell("all keys"), cell("it is resumed"), resume])
    });
    let silenced = status.silences.iter().filter(|it| only.is_none_or(|rule| it.rule == rule)).map(|Silence { rule, key: values, until }| {
        let text = whole_key_text(values);
        let lift = html! {
            form data-route={ "v1/" (to("rules", rule)) "/silence" } data-done="The silence has ended." {
                input type="hidden" name="key" value=(text); input type="hidden" name="until" value="0s"; button { "End now" }
            }
        };
        Row(format!("{rule} {text}"), [link("rules", rule), key(values), html! { (date(*until)) " UTC, in " (distance(*until)) }, lift])
    });
    table("Paused and silenced", ["Rule", "Key", "Until", "Action"], paused.chain(silenced), "No key is silenced.")
}
