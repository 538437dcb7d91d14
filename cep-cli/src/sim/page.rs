//! Pages that need nothing beside themselves, not even a script.

use std::collections::BTreeMap;
use std::path::Path;

use cep_core::eval::seconds;
use cep_node::Network;
use cep_node::experiments::Chart;
use cep_node::sim::{Outcome, Traffic};
use html_escape::encode_text as escaped;
use indicatif::HumanCount;

use super::charts;
use super::report::Report;

/// How many placements can be stepped through, and how many rows a table has at most.
const MOMENTS: usize = 12;
const ROWS: usize = 300;

/// `run` says what it takes to repeat it.
fn page(title: &str, run: &str, body: &str) -> String {
    let (title, run, style, own) = (escaped(title), escaped(run), cep_dist::STYLE, include_str!("page.css"));
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{title}</title>\n<style>\n{style}{own}</style>\n<header><b class=\"brand\">cep</b></header>\n\
         <main>\n<h1>{title}</h1>\n<p class=\"banner plain\">{run}</p>\n{body}</main>\n</html>\n"
    )
}

fn figure(chart: &Chart) -> String {
    let key = |(at, (name, _)): (usize, &(&str, _))| {
        format!("<span><i style=\"background: {}\"></i>{}</span>", charts::colour(at), escaped(name))
    };
    let legend: String = chart.curves.iter().enumerate().map(key).collect();
    format!(
        "<h2>{}</h2>\n<div class=\"chart plot\"><div class=\"legend\">{legend}</div>\n{}</div>\n",
        escaped(&chart.title),
        charts::svg(chart)
    )
}

/// The columns from `numbers` on hold numbers.
fn table(heads: &[&str], numbers: usize, rows: impl ExactSizeIterator<Item = Vec<String>>) -> String {
    let row = |tag: &str, cells: &[String]| {
        let cell = |(at, text): (usize, &String)| {
            let class = if at >= numbers { " class=\"number\"" } else { "" };
            format!("<{tag}{class} data-head=\"{}\">{}</{tag}>", heads[at], escaped(text))
        };
        format!("<tr>{}</tr>\n", cells.iter().enumerate().map(cell).collect::<String>())
    };
    let more = rows
        .len()
        .checked_sub(ROWS + 1)
        .map(|more| format!("<p class=\"note\">The report has {} more.</p>\n", more + 1));
    let body: String = rows.take(ROWS).map(|cells| row("td", &cells)).collect();
    format!(
        "<table>\n<thead>{}</thead>{body}</table>\n{}",
        row("th", &heads.iter().map(ToString::to_string).collect::<Vec<_>>()),
        more.unwrap_or_default()
    )
}

pub fn of_experiment(name: &str, seed: u64, charts: &[Chart]) -> String {
    page(&format!("The experiment “{name}”"), &format!("Seed {seed}."), &charts.iter().map(figure).collect::<String>())
}

pub fn of_simulation(
    (config, faults, seed): (&Path, &[String], u64),
    network: &Network,
    outcome: &Outcome,
    report: &Report,
) -> String {
    let count = |bytes: u64| HumanCount(bytes).to_string();
    let traffic = report.traffic().map(|(way, bytes)| vec![way.into(), count(bytes)]);
    let rules = report.rules.iter().map(|rule| {
        let saving = (rule.placed > 0).then(|| format!("{:.1}", rule.central as f64 / rule.placed as f64));
        let latency = rule.latency.map(|seconds| format!("{:.0}", 1e3 * seconds));
        let figures =
            [count(rule.central), count(rule.placed), saving.unwrap_or_default(), latency.unwrap_or_default()];
        [rule.rule.clone()].into_iter().chain(figures).collect()
    });
    let links = report
        .links
        .iter()
        .map(|link| vec![link.node.clone(), link.parent.clone(), count(link.data), count(link.control)]);
    let moves = report.moves.iter().map(|moved| {
        let units = moved.units.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        let words = [
            format!("{:.1}", moved.second),
            format!("{} → {}", moved.from, moved.to),
            units,
            moved.operations.join(", "),
            moved.reason.into(),
        ];
        words
            .into_iter()
            .chain(
                [moved.forwarding, moved.execution, moved.storage, moved.friction].map(|force| format!("{force:.1}")),
            )
            .collect()
    });
    let sections = [
        format!("<p>{}.</p>\n", escaped(&report.headline())),
        format!("<p><b>In the second half, {}.</b></p>\n", escaped(&report.verdict().join("; "))),
        format!("<h2>Where the units are</h2>\n{}", moments(network, outcome, report)),
        figure(&traffic_over_time(outcome, report)),
        format!(
            "<h2>Bytes on links in the second half</h2>\n{}",
            table(&["placement", "bytes"], 1, traffic.into_iter())
        ),
        format!(
            "<h3>By rule</h3>\n{}",
            table(&["rule", "on the root", "as placed", "times less", "latency, ms"], 1, rules)
        ),
        format!("<h3>By link</h3>\n{}", table(&["node", "parent", "data", "control"], 2, links)),
        "<h2>Moves</h2>\n<p class=\"note\">Forces are in bytes a second, at the link's cost.</p>\n".into(),
        table(
            &["second", "link", "units", "operations", "reason", "forwarding", "execution", "storage", "friction"],
            5,
            moves,
        ),
    ];
    let faults = if faults.is_empty() { "No faults".into() } else { format!("Faults: {}", faults.join(", ")) };
    page(&format!("A simulation of {}", config.display()), &format!("{faults}. Seed {seed}."), &sections.concat())
}

fn traffic_over_time(outcome: &Outcome, report: &Report) -> Chart {
    let period = report.seconds / outcome.periods.len() as f64;
    let curve = |bytes: fn(&Traffic) -> u64| {
        outcome.periods.iter().map(|traffic| bytes(traffic) as f64 / period.max(1e-9)).collect()
    };
    Chart {
        title: "Traffic".into(),
        x_name: "seconds",
        y_name: "bytes a second on all links",
        x: (0..outcome.periods.len()).map(|at| at as f64 * period).collect(),
        curves: vec![
            ("everything on the root", curve(|traffic| traffic.central)),
            ("only filters at the sources", curve(|traffic| traffic.source_filters)),
            ("as placed", curve(|traffic| traffic.placed)),
            ("control", curve(|traffic| traffic.control)),
        ],
    }
}

/// The tree at first, and after equal shares of the moves. Radio buttons choose which is shown.
fn moments(network: &Network, outcome: &Outcome, report: &Report) -> String {
    let mut counts: Vec<_> = (0..MOMENTS).map(|moment| outcome.moves.len() * moment / (MOMENTS - 1)).collect();
    counts.dedup();
    let moment = |&count: &usize| {
        let time = count.checked_sub(1).map(|last| seconds(outcome.moves[last].0.saturating_sub(report.span.start)));
        let (label, checked) = (
            time.map_or("at first".into(), |time| format!("{time:.1} s")),
            if count == outcome.moves.len() { " checked" } else { "" },
        );
        let tree = tree(network, outcome, count);
        format!(
            "<input type=\"radio\" name=\"moment\" id=\"m{count}\"{checked}><label class=\"button\" for=\"m{count}\">{label}</label><div>\n{tree}</div>\n"
        )
    };
    let kinds = ["rule", "sub-pattern", "pull", "partial aggregate", "filter"].map(|kind| chip(kind, kind));
    let key = [kinds.concat(), chip("end", "source or sink")];
    format!(
        "<p class=\"note\">{} Choose a time, or step with the arrow keys.</p>\n<div class=\"moments\">\n{}</div>\n",
        key.concat(),
        counts.iter().map(moment).collect::<String>()
    )
}

fn chip(class: &str, name: &str) -> String {
    format!("<span class=\"chip {class}\">{}</span>", escaped(name))
}

fn tree(network: &Network, outcome: &Outcome, moves: usize) -> String {
    let (mut chips, mut depths) = (BTreeMap::<_, String>::new(), vec![0; network.tree.sites.len()]);
    let sources = network.sources.iter().map(|source| (source.node, format!("from {}", source.name)));
    for (node, name) in sources.chain(network.sinks.iter().map(|sink| (sink.node, format!("to {}", sink.name)))) {
        *chips.entry(node).or_default() += &chip("end", &name);
    }
    for (node, unit) in
        outcome.units_after(network, moves).into_iter().map(|(node, unit)| (node, &network.graph.units[unit]))
    {
        *chips.entry(node).or_default() += &chip(unit.kind(), &unit.name);
    }
    let row = |&node: &usize| {
        let site = &network.tree.sites[node];
        depths[node] = site.parent.map_or(0, |parent| depths[parent] + 1);
        format!(
            "<div class=\"node\" style=\"--depth: {}\"><b>{}</b>{}</div>\n",
            depths[node],
            escaped(&site.name),
            chips.remove(&node).unwrap_or_default()
        )
    };
    network.tree.downwards().iter().map(row).collect()
}
