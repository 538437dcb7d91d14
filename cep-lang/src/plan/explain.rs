//! The operator graph of a plan, as text, DOT and Mermaid.

use std::collections::HashMap;

use super::{Plan, Rule, Shape, Step, TypeId, Window};
use crate::format_duration;

/// A plan's operators: event types feed filters, which feed rules, whose matches are events again.
/// Steps with the same type and conditions share a filter.
pub struct Graph {
    nodes: Vec<Node>,
}

struct Node {
    kind: Kind,
    title: String,
    details: Vec<String>,
    /// The nodes that feed this one, each with the steps that it serves.
    inputs: Vec<(usize, String)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Events,
    Filter,
    Rule,
}

impl Graph {
    /// The graph of `plan`.
    pub fn of(plan: &Plan) -> Graph {
        let declared = plan.declared().iter().map(|event_type| Node {
            kind: Kind::Events,
            title: format!("event {}", event_type.name),
            details: event_type.when.iter().map(|when| format!("when {}", when.text)).collect(),
            inputs: event_type.parent.iter().map(|parent| (*parent, "extends".into())).collect(),
        });
        // Node numbers are type ids, up to the filters.
        let mut nodes: Vec<_> = declared.chain(plan.rules.iter().map(rule_node)).collect();
        let mut filters = HashMap::new();
        for (index, rule) in plan.rules.iter().enumerate() {
            for (number, step) in rule.steps.iter().enumerate() {
                let conditions: Vec<_> = step.filters.iter().map(|filter| &filter.expr).collect();
                let from = match conditions.is_empty() {
                    true => step.event_type,
                    false => *filters.entry((step.event_type, conditions)).or_insert_with(|| {
                        nodes.push(filter_node(step.event_type, step));
                        nodes.len() - 1
                    }),
                };
                let role = if rule.until.has(number) { "until".into() } else { format!("step {}", number + 1) };
                let role = step.name.as_ref().map_or(role.clone(), |name| format!("{role} as {name}"));
                nodes[plan.match_type(index)].inputs.push((from, role));
            }
        }
        Graph { nodes }
    }

    /// One paragraph for each event type and rule, for a terminal.
    pub fn to_text(&self) -> String {
        let name = |node: usize| self.nodes[node].title.split_once(' ').map_or("", |(_, name)| name);
        let paragraph = |node: &Node| {
            let mut lines = vec![node.title.clone()];
            lines.extend(node.inputs.iter().map(|(from, role)| match &self.nodes[*from] {
                Node { kind: Kind::Filter, title, inputs, .. } => {
                    format!("  {role} <- {title} <- {}", name(inputs[0].0))
                }
                _ => format!("  {role} <- {}", name(*from)),
            }));
            lines.extend(node.details.iter().map(|detail| format!("  {detail}")));
            lines.join("\n") + "\n"
        };
        let shown = self.nodes.iter().filter(|node| node.kind != Kind::Filter);
        shown.map(paragraph).collect::<Vec<_>>().join("\n")
    }

    /// The graph in Graphviz's language.
    pub fn to_dot(&self) -> String {
        let escape = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        let mut text = String::from("digraph plan {\n  rankdir=LR;\n");
        for (number, node) in self.nodes.iter().enumerate() {
            let shape = ["ellipse", "hexagon", "box"][node.kind as usize];
            text += &format!("  n{number} [shape={shape}, label=\"{}\"];\n", node.label(escape, "\\n"));
            for (from, role) in &node.inputs {
                text += &format!("  n{from} -> n{number} [label=\"{}\"];\n", escape(role));
            }
        }
        text + "}\n"
    }

    /// The graph as a Mermaid flowchart.
    pub fn to_mermaid(&self) -> String {
        // Labels are HTML and Markdown to Mermaid, so all but the plainest characters go by number.
        let escape = |text: &str| -> String {
            let plain = |c: char| c.is_alphanumeric() || " .,:()=+-/!?".contains(c);
            text.chars().map(|c| if plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) }).collect()
        };
        let mut text = String::from("flowchart LR\n");
        for (number, node) in self.nodes.iter().enumerate() {
            let (open, close) = [("([", "])"), ("{{", "}}"), ("[", "]")][node.kind as usize];
            text += &format!("  n{number}{open}\"{}\"{close}\n", node.label(escape, "<br>"));
            for (from, role) in &node.inputs {
                let label = if role.is_empty() { String::new() } else { format!("|\"{}\"|", escape(role)) };
                text += &format!("  n{from} -->{label} n{number}\n");
            }
        }
        text
    }
}

impl Node {
    fn label(&self, escape: impl Fn(&str) -> String, line_break: &str) -> String {
        let lines = std::iter::once(&self.title).chain(&self.details);
        lines.map(|line| escape(line)).collect::<Vec<_>>().join(line_break)
    }
}

fn filter_node(from: TypeId, step: &Step) -> Node {
    let conditions: Vec<_> = step.filters.iter().map(|filter| filter.text.as_str()).collect();
    Node {
        kind: Kind::Filter,
        title: format!("filter {}", conditions.join(" and ")),
        details: Vec::new(),
        inputs: vec![(from, String::new())],
    }
}

fn rule_node(rule: &Rule) -> Node {
    let mut details = Vec::new();
    if !rule.key.is_empty() {
        details.push(format!("by {}", rule.key.join(", ")));
    }
    let timed = |clause: &str, span: Option<_>| span.map(|span| format!("{clause} {}", format_duration(span)));
    match &rule.shape {
        Shape::Pattern(matching) => {
            details.push(format!("match {}{}", if matching.strict { "strict " } else { "" }, rule.text));
            details.extend(timed("within", matching.within));
            details.push(format!("mode {}", matching.mode.name()));
        }
        Shape::Window(windowing) => {
            details.push(match windowing.window {
                Window::Last(size) => format!("over last {}", format_duration(size)),
                Window::LastEvents(count) => format!("over last {count} events"),
                Window::Every { size, every } => {
                    format!("over last {} every {}", format_duration(size), format_duration(every))
                }
                Window::Session(gap) => format!("over session {}", format_duration(gap)),
            });
            details.extend(windowing.episodic.then(|| "once an episode".into()));
            details.extend(timed("for", windowing.hold));
        }
    }
    details.extend(rule.checks.iter().map(|check| format!("where {}", check.condition.text)));
    details.extend(timed("suppress", rule.suppress));
    Node { kind: Kind::Rule, title: format!("rule {}", rule.name), details, inputs: Vec::new() }
}
