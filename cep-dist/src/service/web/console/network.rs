//! The tree of nodes, and the page of one.

use std::collections::HashMap;
use std::sync::Arc;

use cep_io::words::counted;
use maud::{Markup, html};
use serde::Deserialize;

use super::Page;
use super::charts::bar;
use super::overview::problems;
use super::parts::{Row, action, badge, cell, date, distance, figure, link, number, rate, table, tile, to, with};
use crate::service::control::Control;
use crate::service::status::{LinkStatus, MoveRecord, NodeStatus, Severity, Status, Time, UnitStatus, lag, size};
use crate::service::web::routes::Nothing;

const ROWS: usize = 200;
const MOVES: usize = 20;

/// What a node says, or last said.
fn told(node: &NodeStatus) -> &NodeStatus {
    node.last_known.as_deref().unwrap_or(node)
}

/// The bytes a second that one sends to another.
fn flow(from: &NodeStatus, to: &NodeStatus) -> Option<f64> {
    told(from).links.iter().find(|link| link.peer == to.name).map(|link| link.send_rate)
}

fn per_second(bytes: f64) -> String {
    size(bytes) + "/s"
}

fn states(status: &Status, node: &NodeStatus) -> Markup {
    let behind = status.nodes.iter().find_map(|parent| parent.behind.get(&node.name));
    let own = Vec::from_iter(status.problems.iter().filter(|it| it.node == node.name));
    let tone = if own.iter().any(|it| it.severity == Severity::Error) { "bad" } else { "warn" };
    html! {
        @if !node.reachable { (badge("bad", "does not answer")) } @else if !own.is_empty() { (badge(tone, counted(own.len() as u64, "problem"))) }
        @if node.closed { (badge("plain", "takes no units")) }
        @if let Some(generation) = behind { (badge("warn", format!("still runs generation {generation}"))) }
    }
}

fn chip(unit: &UnitStatus) -> Markup {
    html! { span class={ "chip " (unit.kind) } title=(unit.kind) { (unit.name) } }
}

struct Tree<'t> {
    status: &'t Status,
    children: HashMap<Option<&'t String>, Vec<&'t NodeStatus>>,
    greatest_flow: f64,
}

impl Tree<'_> {
    fn below(&self, parent: Option<&NodeStatus>) -> Markup {
        html! {
            @if let Some(nodes) = self.children.get(&parent.map(|it| &it.name)) {
                ul.tree { @for node in nodes { li data-key=(node.name) { (self.node(node, parent)) (self.below(Some(node))) } } }
            }
        }
    }

    fn node(&self, node: &NodeStatus, parent: Option<&NodeStatus>) -> Markup {
        let (known, others) = (told(node), told(node).unit_count.saturating_sub(told(node).units.len()));
        html! {
            div.node.down[!node.reachable] {
                div { b { (link("nodes", &node.name)) } " " (states(self.status, node)) }
                div.flows {
                    @if let Some(parent) = parent {
                        @for (way, from, to) in [("up", node, parent), ("down", parent, node)] {
                            div { span.note { (way) } (bar(flow(from, to).filter(|_| from.reachable).unwrap_or(0.0), self.greatest_flow)) span { (figure(from.reachable, flow(from, to).map(per_second))) } }
                        }
                    }
                }
                div {
                    @if let Some(time) = known.answered.filter(|_| !node.reachable) { span.unknown { (distance(time)) " ago: " } }
                    @for source in known.sources.iter().take(4) { span.chip.end { "from " (source.name) } }
                    @for unit in &known.units { (chip(unit)) }
                    @if others > 0 { span.chip.filter { (number(others as u64)) " more" } }
                    @for sink in known.sinks.iter().take(4) { span.chip.end { "to " (sink.name) } }
                }
            }
        }
    }
}

fn moves<'m>(all: impl Iterator<Item = &'m MoveRecord>) -> Markup {
    let mut all = Vec::from_iter(all.filter_map(|moved| Some((Time::try_from(moved.time.clone()).ok()?, moved))));
    all.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
    let row = |(time, it): (Time, &MoveRecord)| {
        let units = html! { code { (it.units[..it.units.len().min(5)].join(", ")) } @if it.units.len() > 5 { " and " (it.units.len() - 5) " more" } };
        let way = html! { (link("nodes", &it.from)) " to " (link("nodes", &it.to)) };
        Row(
            format!("{time} {} {}", it.to, it.units.join(" ")),
            [
                date(time),
                units,
                way,
                cell(format!("{}: {}", it.reason, it.operations.join(", "))),
                cell(size(it.state_bytes as f64)),
            ],
        )
    };
    table(
        "Moves",
        ["Time (UTC)", "Units", "Way", "Reason", " State"],
        all.into_iter().take(MOVES).map(row),
        "Nothing has moved.",
    )
}

pub async fn show(_: Control, status: Arc<Status>, _: Nothing) -> Page {
    let ((placed, central), up) = (status.link_rates(), status.nodes.iter().filter(|it| it.reachable).count());
    let greatest_flow = status.nodes.iter().flat_map(|it| &it.links).map(|it| it.send_rate).fold(0.0, f64::max);
    let (mut tree, is_whole) =
        (Tree { status: &status, children: HashMap::new(), greatest_flow }, up == status.nodes.len());
    status.nodes.iter().for_each(|node| tree.children.entry(node.parent.as_ref()).or_default().push(node));
    let saved = html! { (per_second((central - placed).max(0.0))) @if central > placed { " " small { (format!("{:.0}%", 100.0 * (1.0 - placed / central))) } } };
    let body = html! {
        h1 { "Network " span.note { "generation " (status.last_change.generation) } }
        dl.tiles {
            (tile("Nodes that answer", if is_whole { "good" } else { "bad" }, html! { (up) " of " (status.nodes.len()) }))
            (tile("Links carry", "", cell(per_second(placed))))
            (tile("With all rules on the root", "", cell(per_second(central))))
            (tile("Saved", "", saved))
        }
        @if !is_whole { p.note { "These figures leave out the nodes that do not answer." } }
        section #tree {
            h2 { "Nodes" }
            p.note { @for kind in ["rule", "sub-pattern", "pull", "partial aggregate"] { span class={ "chip " (kind) } { (kind) } } span.chip.filter { "filters and others" } span.chip.end { "source or sink" } }
            (tree.below(None))
        }
        section #moves { h2 { "Latest moves" } (moves(status.nodes.iter().flat_map(|node| &told(node).moves))) }
    };
    Ok(("Network".into(), body))
}

/// Each source or sink of one node or of all, with its node and what is known of it. Those of the `config` are there even if nothing is.
fn ends<'s, T>(
    status: &'s Status,
    only: Option<&str>,
    config: Vec<(String, String)>,
    own: fn(&NodeStatus) -> &Vec<T>,
    name: fn(&T) -> &String,
) -> Vec<(String, &'s NodeStatus, Option<&'s T>)> {
    let of_node = |node: &'s NodeStatus| match told(node).answered {
        Some(_) => Vec::from_iter(own(told(node)).iter().map(|it| (name(it).clone(), node, Some(it)))),
        None => config.iter().filter(|it| it.1 == node.name).map(|it| (it.0.clone(), node, None)).collect(),
    };
    status.nodes.iter().filter(|node| only.is_none_or(|name| node.name == name)).flat_map(of_node).take(ROWS).collect()
}

fn health(node: &NodeStatus, is_down: bool) -> Markup {
    match (node.reachable, is_down) {
        (false, _) => badge("warn", "unknown"),
        (_, true) => badge("bad", "failing"),
        _ => badge("good", "up"),
    }
}

pub fn sources(control: &Control, status: &Status, only: Option<&str>) -> Markup {
    let config = control
        .driver
        .setup
        .borrow()
        .iter()
        .flat_map(|it| &it.sources)
        .map(|it| (it.name.clone(), it.node.clone()))
        .collect();
    let rows = ends(status, only, config, |node| &node.sources, |it| &it.name).into_iter().map(|(name, node, it)| {
        let known = |value| figure(node.reachable, value);
        let kept = |kind, count: Option<u64>| html! {
            @if count > Some(0) && node.reachable { a href=(with("records", [("source", &*name), ("kind", kind)])) { (number(count.unwrap_or(0))) } } @else { (known(count.map(number))) }
        };
        let late = it.map(|it| (it.late - it.repaired.min(it.late), it.repaired));
        let counts = [("ignored", it.map(|it| it.ignored)), ("rejected", it.map(|it| it.rejected)), ("late", late.map(|it| it.0)), ("repaired", late.map(|it| it.1))];
        let ([ignored, rejected, late, repaired], state) = (counts.map(|(kind, count)| kept(kind, count)), health(node, it.is_some_and(|it| !it.up)));
        let [records, rate, lag] = [it.map(|it| number(it.records)), it.map(|it| rate(it.record_rate)), it.map(|it| lag(it.lag_seconds))].map(known);
        Row(name.clone(), [html! { (state) b { (name) } }, link("nodes", &node.name), records, rate, ignored, rejected, late, repaired, lag])
    });
    table(
        "Sources",
        ["Source", "Node", " Records", " Records/s", " Ignored", " Rejected", " Too late", " Repaired", " Lag"],
        rows,
        "There are none.",
    )
}

pub fn sinks(control: &Control, status: &Status, only: Option<&str>) -> Markup {
    let config = control
        .driver
        .setup
        .borrow()
        .iter()
        .flat_map(|it| &it.sinks)
        .map(|it| (it.name.clone(), it.node.clone()))
        .collect();
    let rows = ends(status, only, config, |node| &node.sinks, |it| &it.name).into_iter().map(|(name, node, it)| {
        let [delivered, waiting, kept] = [it.map(|it| it.delivered), it.map(|it| it.waiting), it.map(|it| it.kept)].map(|count| figure(node.reachable, count.map(number)));
        let what = html! { (health(node, it.is_some_and(|it| it.problem.is_some()))) b { (name) } @if it.is_some_and(|it| it.removed) { " " (badge("plain", "removed")) } };
        Row(format!("{} {name}", node.name), [what, link("nodes", &node.name), delivered, waiting, kept])
    });
    table("Sinks", ["Sink", "Node", " Delivered", " Waiting", " Refused"], rows, "There are none.")
}

#[derive(Deserialize)]
pub struct Looking {
    name: String,
    /// Present if all units are wanted, with the forces on them.
    forces: Option<String>,
}

fn units(node: &NodeStatus, has_forces: bool) -> Markup {
    let mut all = Vec::from_iter(node.units.iter());
    all.sort_by_key(|unit| unit.kind == "filter");
    let row = |unit: &UnitStatus| {
        let forces = html! {
            @if unit.pinned { (badge("plain", "pinned")) }
            @if let Some(pull) = &unit.pull {
                "towards " (link("nodes", &pull.towards)) ": "
                @for (name, force) in [("forwarding", pull.forwarding), ("execution", pull.execution), ("storage", pull.storage), ("friction", -pull.friction)] {
                    span.pair { span.note { (name) } " " (format!("{:+.1}", force + 0.0)) } " "
                }
            }
        };
        Row(
            unit.name.clone(),
            [
                html! { code { (unit.name) } },
                cell(&unit.kind),
                cell(unit.shards),
                cell(size(unit.state_bytes as f64)),
                cell(per_second(unit.output_rate)),
                forces,
            ],
        )
    };
    let (shown, last) = (all.len().min(ROWS), if has_forces { "Forces, in bytes a second" } else { "Placement" });
    html! {
        (table("Units", ["Unit", "Kind", " Shards", " Memory", " Output", last], all.into_iter().take(ROWS).map(row), "None has state."))
        @if node.unit_count > shown { p.note { "It has " (number((node.unit_count - shown) as u64)) " more." } }
    }
}

pub async fn node(control: Control, status: Arc<Status>, Looking { name, forces }: Looking) -> Page {
    let (node, address) = (control.node_status(&name, forces.is_none()).await?, to("nodes", &name));
    let (known, is_network) = (told(&node), status.nodes.len() > 1);
    let bytes = |bytes: f64| figure(node.reachable, known.answered.map(|_| size(bytes)));
    let row = |it: &LinkStatus| {
        let figures = [
            size(it.sent_bytes as f64),
            per_second(it.send_rate),
            size(it.received_bytes as f64),
            size(it.waiting_bytes as f64),
            lag(it.lag_seconds),
        ];
        let [sent, rate, received, waiting, lag] = figures.map(|it| figure(node.reachable, Some(it)));
        Row(
            it.peer.clone(),
            [
                html! { (health(&node, it.problem.is_some())) (link("nodes", &it.peer)) },
                sent,
                rate,
                received,
                waiting,
                lag,
            ],
        )
    };
    let body = html! {
        div.toolbar {
            h1 { (name) " " (states(&status, &node)) @if known.answered.is_some() { span.note { "generation " (known.generation) } } }
            @if is_network && node.reachable {
                @if node.closed { (action("Take units again", &format!("{address}/reopen"), "The node takes units again.")) }
                @else { (action("Give away its units", &format!("{address}/empty"), "The node gives away its units.")) }
            }
        }
        @if !node.reachable {
            p.banner.warn { @if let Some(time) = known.answered { "What follows is what it said " (distance(time)) " ago." } @else { "Nothing has been heard from it since this node and the root started." } }
        }
        dl.tiles {
            (tile("Rules' memory", "", bytes(known.state_bytes as f64))) (tile("Waiting events", "", bytes(known.waiting_bytes as f64)))
            (tile("Budget", "", bytes(known.max_state as f64))) (tile("On disk", "", bytes(known.store_bytes as f64)))
        }
        section #problems { h2 { "Problems" } (problems(&status, status.problems.iter().filter(|it| it.node == name))) }
        section #sources { h2 { "Sources" } (sources(&control, &status, Some(&name))) }
        section #sinks { h2 { "Sinks" } (sinks(&control, &status, Some(&name))) }
        @if is_network && known.answered.is_some() {
            section #links { h2 { "Links" } (table("Links", ["To", " Sent", " Rate", " Received", " Waiting", " Its lag"], known.links.iter().map(row), "There are none.")) }
            section #units data-costly[forces.is_some()] {
                h2 { "Units" }
                (units(known, forces.is_some()))
                @if forces.is_none() && node.reachable { p { a href=(with(&address, [("forces", "yes")])) { "Show all units, with the forces on them" } } }
            }
            section #moves { h2 { "Latest moves to it" } (moves(known.moves.iter())) }
        }
    };
    Ok((name, body))
}
