//! The page. It has no script and reloads itself, and its templates escape all that they are given.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;

use super::tree;
use crate::service::status::{self, NodeStatus, Reject, Status, size};

const ROWS: usize = 20;
const RULES: usize = 200;

pub struct Page<'p> {
    pub status: &'p Status,
    pub matches: &'p [Value],
    pub rejects: &'p [Reject],
    /// The one that is looked at.
    pub rule: Option<&'p str>,
    pub is_live: bool,
}

fn number(value: impl ToString) -> Markup {
    html! { td.number { (value.to_string()) } }
}

fn rate(value: f64) -> Markup {
    number(format!("{value:.0$}", usize::from(value > 0.0 && value < 10.0)))
}

fn lag(seconds: Option<f64>) -> Markup {
    number(status::lag(seconds))
}

fn trouble(problem: &Option<String>, waits_for: &[String]) -> Markup {
    html! { td.bad { (problem.as_deref().unwrap_or("")) @if !waits_for.is_empty() { " waits for " (waits_for.join(", ")) } } }
}

/// A head that begins with a space is that of numbers.
fn table(title: &str, heads: &[&str], rows: impl Iterator<Item = Markup>) -> Markup {
    let rows: Vec<_> = rows.collect();
    html! {
        h2 { (title) }
        @if rows.is_empty() { p.note { "None." } } @else {
            table { tr { @for head in heads { th.number[head.starts_with(' ')] { (head.trim()) } } } @for row in rows { tr { (row) } } }
        }
    }
}

fn address(rule: Option<&str>, is_live: bool) -> String {
    let escaped =
        |rule| format!("rule={}&", percent_encoding::utf8_percent_encode(rule, percent_encoding::NON_ALPHANUMERIC));
    format!("?{}{}", rule.map(escaped).unwrap_or_default(), if is_live { "" } else { "still" })
}

impl Page<'_> {
    pub fn render(&self) -> Markup {
        let (status, is_network) = (self.status, self.status.nodes.len() > 1);
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width";
                    @if self.is_live { meta http-equiv="refresh" content="2"; }
                    link rel="icon" href="data:,";
                    title { "cep · " (status.node) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    header {
                        h1 { "cep" }
                        span.note { (status.node) ", generation " (status.last_change.generation) }
                        a href=(address(self.rule, !self.is_live)) { @if self.is_live { "hold still" } @else { "go live" } }
                        @if self.rule.is_some() { a href=(address(None, self.is_live)) { "all rules" } }
                    }
                    @for node in &status.nodes {
                        @for problem in node.problem.iter().chain(&node.broker_problem) { p.bad { (node.name) ": " (problem) } }
                        @if !node.change_waits_for.is_empty() { p.bad { "A change waits for " (node.change_waits_for.join(", ")) "." } }
                    }
                    (self.rules())
                    @if is_network && self.rule.is_none() { (self.flows()) }
                    (self.matches())
                    @if self.rule.is_none() { (self.ends()) @if is_network { (self.units()) } }
                }
            }
        }
    }

    fn each<'s, T: 's>(&'s self, things: fn(&NodeStatus) -> &Vec<T>) -> impl Iterator<Item = (&'s str, &'s T)> {
        self.status.nodes.iter().flat_map(move |node| things(node).iter().map(|thing| (node.name.as_str(), thing)))
    }

    fn rules(&self) -> Markup {
        let mut rules: Vec<_> =
            self.status.rules.iter().filter(|rule| self.rule.is_none_or(|name| rule.name == name)).collect();
        let title =
            if rules.len() > RULES { format!("The {RULES} busiest of {} rules", rules.len()) } else { "Rules".into() };
        if rules.len() > RULES {
            rules.sort_by_key(|rule| std::cmp::Reverse((rule.matches, rule.open_keys)));
        }
        let rows = rules.iter().take(RULES).map(|rule| html! {
            td { a href=(address(Some(&rule.name), self.is_live)) { (rule.name) } }
            (number(rule.matches)) (rate(rule.match_rate)) (number(rule.open_keys)) (number(size(rule.state_bytes as f64))) (number(rule.dropped))
            (number(rule.latency_seconds.map(|[.., slow]| format!("{:.1} ms", slow * 1e3)).unwrap_or_default()))
            (trouble(&rule.paused.then(|| "paused".into()).or(rule.problem.clone()), &rule.waits_for))
        });
        let open = rules.iter().flat_map(|rule| &rule.open).map(|open| html! {
            td { code { (open.key) } } td.time { (open.since.as_deref().unwrap_or("")) } td.time { (open.due.as_deref().unwrap_or("")) }
        });
        html! {
            (table(&title, &["Rule", " Matches", " Matches/s", " Open keys", " State", " Dropped", " Latency, p99", ""], rows))
            @if self.rule.is_some() { (table("Open attempts", &["Key", "Oldest event", "Next deadline"], open)) }
        }
    }

    fn matches(&self) -> Markup {
        let text = |value: &Value| value.as_str().unwrap_or("").to_owned();
        let rows = self.matches.iter().rev().take(ROWS).map(|found| html! {
            td.time { (text(&found["end"])) } td { (text(&found["rule"])) }
            td { code { (found["fields"].to_string()) } @if let Some(without) = found.get("without") { span.bad { " without " (without.to_string()) } } }
            td { code.note { (text(&found["id"])) } }
        });
        table("Latest matches", &["Time", "Rule", "Fields", "Id"], rows)
    }

    fn ends(&self) -> Markup {
        let sources = self.each(|node| &node.sources).map(|(node, source)| html! {
            td { (source.name) } td { (node) } (number(source.records)) (rate(source.record_rate)) (number(source.ignored)) (number(source.rejected))
            (number(source.late)) (lag(source.lag_seconds)) (trouble(&source.problem, &[]))
        });
        let sinks = self.each(|node| &node.sinks).map(|(node, sink)| html! {
            td { (sink.name) } td { (node) } (number(sink.delivered)) (number(sink.waiting)) (trouble(&sink.problem, &sink.waits_for))
        });
        let memory = self.status.nodes.iter().filter(|node| node.reachable).map(|node| html! {
            td { (node.name) } @for bytes in [node.state_bytes, node.waiting_bytes, node.max_state] { (number(size(bytes as f64))) }
        });
        let mut rejects: Vec<_> = self.rejects.iter().rev().collect();
        rejects.sort_by(|one, other| other.arrived.cmp(&one.arrived));
        let rejects = rejects.iter().take(ROWS / 2).map(|reject| html! { td { (reject.source) } td { (reject.kind) ": " (reject.reason) } td { code { (reject.record) } } });
        html! {
            (table("Sources", &["Source", "Node", " Records", " Records/s", " Ignored", " Rejected", " Late", " Lag", ""], sources))
            (table("Sinks", &["Sink", "Node", " Delivered", " Waiting", ""], sinks))
            (table("Memory", &["Node", " State", " Waiting events", " Budget"], memory))
            @if !self.rejects.is_empty() { (table("Latest bad and late records", &["Source", "Fault", "Record"], rejects)) }
        }
    }

    fn flows(&self) -> Markup {
        let (placed, central) = self.status.link_rates();
        html! {
            h2 { "Network" }
            p {
                "Links carry " b { (size(placed)) "/s" } ". With all rules on the root, events would take " (size(central)) "/s"
                @if central > placed { ", so " b { (size(central - placed)) "/s" } " are saved" } "."
            }
            (tree::draw(&self.status.nodes))
        }
    }

    fn units(&self) -> Markup {
        let units = self.each(|node| &node.units).take(RULES).map(|(node, unit)| html! {
            td { (node) } td { code { (unit.name) } } td { (unit.kind) } (number(unit.shards)) (number(size(unit.state_bytes as f64))) (number(size(unit.output_rate) + "/s"))
            @match &unit.pull {
                Some(pull) => { td { (pull.towards) } @for force in [pull.forwarding, pull.execution, pull.storage, -pull.friction] { (number(format!("{:+.1}", force + 0.0))) } }
                None => td.note colspan="5" { @if unit.pinned { "pinned" } },
            }
        });
        let links = self.each(|node| &node.links).map(|(node, link)| html! {
            td { (node) " → " (link.peer) } (number(size(link.sent_bytes as f64))) (number(size(link.send_rate))) (number(size(link.waiting_bytes as f64)))
            (lag(link.lag_seconds)) (trouble(&link.problem, &[]))
        });
        let mut moves: Vec<_> = self.each(|node| &node.moves).map(|(_, moved)| moved).collect();
        moves.sort_by(|one, other| other.time.cmp(&one.time));
        let moves = moves.iter().take(ROWS).map(|moved| html! {
            td.time { (moved.time) } td { code { (moved.units.join(", ")) } } td.time { (moved.from) " → " (moved.to) } td { (moved.operations.join(", ")) }
            td { (moved.reason) } (number(size(moved.state_bytes as f64)))
        });
        html! {
            (table("Units, and the forces on them in bytes a second", &["Node", "Unit", "Kind", " Shards", " State", " Output", "Towards", " Forwarding", " Execution", " Storage", " Friction"], units))
            (table("Latest moves", &["Time", "Units", "Way", "Operations", "Reason", " State"], moves))
            (table("Links", &["Link", " Sent", " Sent/s", " Waiting", " Lag of its peer", ""], links))
        }
    }
}
