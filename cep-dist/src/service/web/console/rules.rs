//! All rules, and the pages of one.

use std::cmp::Reverse;
use std::sync::Arc;

use cep_lang::editor::highlight;
use maud::{Markup, html};
use serde::Deserialize;

use super::charts::chart;
use super::overview::{episodes, muted, problems};
use super::parts::{
    Row, action, badge, cell, date, figure, input, link, number, pairs, rate, refusal, silent, table, tile, to, with,
};
use super::{Page, matches};
use crate::service::answers::{MatchSearch, OpenKeys, RuleText, Stretch, WhyQuestion, whole_key_text};
use crate::service::control::Control;
use crate::service::status::{Focus, OpenKey, RuleStatus, Status, lag, size};
use crate::service::web::routes::Named;

const ROWS: usize = 100;

#[derive(Deserialize)]
pub struct Listing {
    text: Option<String>,
    #[serde(default)]
    skip: usize,
}

fn states(rule: &RuleStatus) -> Markup {
    html! {
        @if rule.firing > 0 { (badge("bad", format!("{} firing", number(rule.firing)))) }
        @if rule.problem.is_some() { (badge("bad", "has dropped something")) }
        @if rule.paused { (badge("plain", "paused")) }
        @if !rule.waits_for.is_empty() { (badge("warn", format!("waits for {}", some(&rule.waits_for)))) }
        @if !rule.without.is_empty() { (badge("warn", format!("goes on without {}", some(&rule.without)))) }
    }
}

fn some(names: &[String]) -> String {
    if names.len() > 3 { format!("{} sources", names.len()) } else { names.join(", ") }
}

/// Its matches, their rate, its open keys and its state.
fn figures(rule: &RuleStatus) -> [Markup; 4] {
    [number(rule.matches), rate(rule.match_rate), number(rule.open_keys as u64), size(rule.state_bytes as f64)]
        .map(|it| figure(!rule.unknown, Some(it)))
}

pub async fn list(control: Control, status: Arc<Status>, Listing { text, skip }: Listing) -> Page {
    let (setup, needle) = (control.setup().await?, text.as_deref().unwrap_or("").trim().to_lowercase());
    let has = |text: &str| needle.is_empty() || text.to_lowercase().contains(&needle);
    let all = status.rules.iter().zip(&setup.program.plan.rules).filter(|(_, rule)| !rule.is_implied);
    let mut fitting = Vec::from_iter(
        all.filter(|(it, rule)| has(&it.name) || rule.meta.iter().any(|(_, value)| has(&value.to_string())))
            .map(|it| it.0),
    );
    // By nothing that changes each second, or rows would jump about.
    fitting.sort_by_key(|it| Reverse((it.problem.is_some(), it.firing > 0, it.paused, it.matches > 0)));
    let row = |rule: &&RuleStatus| {
        let [matches, rate, keys, state] = figures(rule);
        Row(rule.name.clone(), [link("rules", &rule.name), states(rule), matches, rate, keys, state])
    };
    let page = |skip: usize| with("rules", [("text", text.clone()), ("skip", Some(skip.to_string()))]);
    let body = html! {
        h1 { "Rules " span.note { (number(fitting.len() as u64)) } }
        div.toolbar {
            form.search action="rules" role="search" { (input("Name or meta", "text", &text, "")) button.primary { "Search" } }
            (action("Reload the files", "reload", "The files are read."))
        }
        (table("Rules", ["Rule", "State", " Matches", " Matches/s", " Open keys", " Memory"], fitting.iter().skip(skip).take(ROWS).map(row), "There is no such rule."))
        p.actions {
            @if skip > 0 { a.button href=(page(skip.saturating_sub(ROWS))) rel="prev" { "Previous" } }
            @if fitting.len().saturating_sub(skip) > ROWS { a.button href=(page(skip + ROWS)) rel="next" { "Next" } }
        }
    };
    Ok(("Rules".into(), body))
}

/// What all pages of one rule begin with.
pub fn head(status: &Status, name: &str, current: &str) -> Markup {
    let (rule, address) = (status.rules.iter().find(|it| it.name == name), to("rules", name));
    html! {
        div.toolbar {
            h1 { (name) " " (rule.map(states).unwrap_or_default()) }
            @if rule.is_some_and(|it| it.paused) { (action("Resume", &format!("{address}/resume"), "The rule is resumed.")) }
            @else { (action("Pause", &format!("{address}/pause"), "The rule is paused. Its matches are withheld until it is resumed.")) }
        }
        nav.tabs aria-label="Pages of this rule" {
            @for (tab, text) in [("", "Rule"), ("/keys", "Open keys"), ("/why", "Why"), ("/edit", "Edit and try")] {
                a href={ (address) (tab) } aria-current=[(tab == current).then_some("page")] { (text) }
            }
        }
    }
}

fn coloured(text: &str) -> Markup {
    let (tokens, mut done) = (highlight(text), 0);
    html! {
        @for (range, kind) in tokens {
            (text.get(std::mem::replace(&mut done, range.end)..range.start).unwrap_or(""))
            span class={ "token-" (format!("{kind:?}").to_lowercase()) } { (&text[range]) }
        }
        (&text[done..])
    }
}

fn operators(RuleText { name, steps, clauses, feeders, readers, sinks, .. }: &RuleText) -> Markup {
    html! {
        div.graph {
            ol.lanes aria-label="What feeds the rule" {
                @for (role, path) in steps {
                    li {
                        @for (at, stage) in path.iter().enumerate() {
                            span.box.filter[at > 0] { @if at == 0 && feeders.contains(stage) { (link("rules", stage)) } @else { (stage) } }
                        }
                        span.role { (role) }
                    }
                }
            }
            div.box.rule { b { (name) } @for clause in clauses { div { (clause) } } }
            ul.lanes.ends aria-label="What takes its matches" {
                @for reader in readers.iter().take(ROWS / 10) { li { span.box { (link("rules", reader)) } } }
                @for sink in sinks { li { span.box.end { "sink " (sink) } } }
            }
        }
    }
}

pub async fn show(control: Control, _: Arc<Status>, Named { name }: Named) -> Page {
    let (focus, search) = (
        Focus { rule: Some(name.clone()), brief: true },
        MatchSearch { rule: Some(name.clone()), limit: Some(10), ..MatchSearch::default() },
    );
    let (text, status, trend, latest) = tokio::join!(
        control.rule_text(name.clone()),
        control.status(&focus),
        control.trend(name.clone()),
        control.matches(search)
    );
    let (text, status) = (text?, status?);
    let rule = status.rules.iter().find(|it| it.name == name).cloned().unwrap_or_default();
    let ([count, _, keys, _], own) =
        (figures(&rule), status.problems.iter().filter(|it| it.kind == "rule" && it.name == name));
    let units = status.nodes.iter().flat_map(|node| node.units.iter().map(move |unit| (node, unit))).take(ROWS).map(
        |(node, unit)| {
            Row(
                format!("{} {}", node.name, unit.name),
                [
                    link("nodes", &node.name),
                    html! { code { (unit.name) } },
                    cell(&unit.kind),
                    cell(size(unit.state_bytes as f64)),
                    cell(size(unit.output_rate) + "/s"),
                ],
            )
        },
    );
    let body = html! {
        (head(&status, &name, ""))
        @if own.clone().next().is_some() { section #problems { h2 { "Problems" } (problems(&status, own)) } }
        @if !status.firing.is_empty() { section #firing { h2 { "Firing" } (episodes(&status, status.firing.iter().take(10))) } }
        @if status.silences.iter().any(|it| it.rule == name) { section #muted { h2 { "Silenced" } (muted(&status, Some(&name))) } }
        section #text { h2 { "Text " span.note { (text.file) ":" (text.line) } } pre.code tabindex="0" { (coloured(&text.text)) } }
        section #operators { h2 { "Operators" } (operators(&text)) }
        section #figures {
            h2 { "Figures" }
            dl.tiles {
                (tile("Matches", "", count)) (tile("Open keys", "", keys))
                (tile("Withdrawn", "", cell(number(rule.withdrawn))))
                (tile("Dropped", if rule.problem.is_some() { "bad" } else { "" }, cell(number(rule.dropped))))
                @if let Some([.., slow]) = rule.latency_seconds { (tile("Latency, p99", "", cell(format!("{:.1} ms", slow * 1e3)))) }
                @if rule.repair_seconds.is_some() { (tile("Repairs reach", "", cell(lag(rule.repair_seconds)))) }
            }
            @if let Ok(trend) = trend {
                (silent(&trend.silent, "their share is missing from the charts"))
                div.charts {
                    (chart("Matches a minute", trend.from, &Vec::from_iter(trend.matches.iter().map(|it| it * 60.0 / trend.step_seconds as f64)), rate))
                    (chart("Open keys", trend.from, &trend.open_keys, |count| number(count as u64)))
                    (chart("Memory", trend.from, &trend.state_bytes, size))
                }
            }
        }
        section #latest {
            h2 { "Latest matches" }
            @if text.sinks.is_empty() { p.note { "No sink takes this rule's matches, so they are not kept. " a href={ (to("rules", &name)) "/why" } { "Why" } " finds the latest in the history." } }
            @else { (matches::found(&latest)) p { a href=(with("matches", [("rule", &name)])) { "Search its matches" } } }
        }
        @if status.nodes.len() > 1 { section #units { h2 { "Where it runs" } (table("Units", ["Node", "Unit", "Kind", " Memory", " Output"], units, "On no node that answers.")) } }
    };
    Ok((name, body))
}

pub async fn keys(control: Control, status: Arc<Status>, Named { name }: Named) -> Page {
    let (OpenKeys { count, keys }, text) =
        (control.open_keys(name.clone()).await?, control.rule_text(name.clone()).await?);
    let row = |OpenKey { key, parts, since, due, outlook }: &OpenKey| {
        let why = with(
            &(to("rules", &name) + "/why"),
            [("key", Some(whole_key_text(text.key.iter().zip(parts))).filter(|_| !parts.is_empty()))],
        );
        let shown = pairs(text.key.iter().zip(parts.iter().cloned()), false);
        let [since, due] = [since, due].map(|time| time.map(date).unwrap_or_default());
        Row(
            key.clone(),
            [shown, figure(outlook.is_some(), outlook.clone()), since, due, html! { a.button href=(why) { "Why" } }],
        )
    };
    let nodes = Vec::from_iter(status.nodes.iter().filter(|it| !it.reachable).map(|it| it.name.clone()));
    let body = html! {
        (head(&status, &name, "/keys"))
        (silent(&nodes, "the keys there are missing"))
        @if count > keys.len() { p.note { "These are " (keys.len()) " of " (number(count as u64)) ". Ask Why for any other." } }
        (table("Open keys", ["Key", "Outlook", "Oldest event (UTC)", "Next deadline (UTC)", "Action"], keys.iter().map(row), "No key is open."))
    };
    Ok((format!("Open keys of {name}"), body))
}

pub fn stretch(Stretch { from, until, gaps }: &Stretch) -> Markup {
    html! { p.note { "On the history from " (date(*from)) " to " (date(*until)) " UTC." } @for gap in gaps { p.banner.warn { (gap) } } }
}

pub async fn why(control: Control, status: Arc<Status>, question: WhyQuestion) -> Page {
    let (text, name) = (control.rule_text(question.name.clone()).await?, &question.name);
    let body = html! {
        (head(&status, name, "/why"))
        form.search action={ (to("rules", name)) "/why" } {
            @if !text.key.is_empty() { (input("Key", "key", &question.key, &text.key.join(", "))) }
            (input("Around", "at", &question.at, "2h, or a time"))
            button.primary { "Explain" }
        }
        section #found data-costly {
            @match control.why(question.clone()).await {
                Ok(why) => {
                    (stretch(&why.stretch))
                    h2 { "Matches and nearest misses" } pre.code tabindex="0" { (why.explanation) }
                    h2 { "What is open at the end of that" } pre.code tabindex="0" { (why.holdings) }
                }
                Err(cause) => (refusal(&cause)),
            }
        }
    };
    Ok((format!("Why {name}"), body))
}
