//! The operator graph of a plan, as text, DOT and Mermaid.

use std::collections::HashMap;
use std::iter::once;

use super::{Condition, Field, Plan, Rule, Shape, StepSet, TypeId, Window};
use crate::{format_duration, visible};

/// A plan's operators: event types feed filters, which feed rules, whose matches are events again.
/// Steps with the same type and conditions share a filter.
pub struct Graph {
    nodes: Vec<Node>,
}

struct Node {
    kind: Kind,
    /// For a filter, its condition.
    name: String,
    details: Vec<String>,
    inputs: Vec<Input>,
}

struct Input {
    from: usize,
    /// What its events are to the node, such as `step 2`.
    role: String,
    /// The part of a step's condition that reads earlier steps, so that no filter can decide it.
    relation: Option<String>,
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
        let input = |from, role: &str| Input { from, role: role.into(), relation: None };
        let declared = plan.declared().iter().map(|event_type| Node {
            kind: Kind::Events,
            name: event_type.name.to_string(),
            details: event_type.when.iter().map(|when| format!("when {}", when.text)).collect(),
            inputs: event_type.parent.iter().map(|&parent| input(parent, "extends")).collect(),
        });
        let rules = plan.rules.iter().enumerate().map(|(index, rule)| Node {
            kind: Kind::Rule,
            name: rule.name.to_string(),
            details: clauses(rule, plan.types[plan.match_type(index)].written_fields()),
            inputs: Vec::new(),
        });
        // Node numbers are type ids, up to the filters.
        let mut nodes: Vec<_> = declared.chain(rules).collect();
        #[allow(clippy::mutable_key_type, reason = "a regex is hashed by its spelling")]
        let mut filters = HashMap::new();
        for (index, rule) in plan.rules.iter().enumerate() {
            for (number, step) in rule.steps.iter().enumerate() {
                let conditions: Vec<_> = step.filters.iter().map(|filter| &filter.expr).collect();
                let from = joined(&step.filters).map_or(step.event_type, |name| {
                    *filters.entry((step.event_type, conditions)).or_insert_with(|| {
                        let inputs = vec![input(step.event_type, "")];
                        nodes.push(Node { kind: Kind::Filter, name, details: Vec::new(), inputs });
                        nodes.len() - 1
                    })
                });
                let input = Input { from, role: role(rule, number), relation: joined(&step.relations) };
                nodes[plan.match_type(index)].inputs.push(input);
            }
        }
        Graph { nodes }
    }

    /// The operators that lead to a type's events: for each input of its node, its role, and the names of those on the way there.
    pub fn paths_to(&self, event_type: TypeId) -> Vec<(String, Vec<String>)> {
        self.nodes[event_type].inputs.iter().map(|input| (input.role.clone(), self.path(input, ""))).collect()
    }

    /// What a type's node does with those.
    pub fn details_of(&self, event_type: TypeId) -> &[String] {
        &self.nodes[event_type].details
    }

    /// The `remark` goes after a filter.
    fn path(&self, input: &Input, remark: &str) -> Vec<String> {
        let from = &self.nodes[input.from];
        let mut stages = match from.kind {
            Kind::Filter => vec![self.nodes[from.inputs[0].from].name.clone(), from.title() + remark],
            _ => vec![from.name.clone()],
        };
        stages.extend(input.relation.iter().map(|relation| format!("check {relation}")));
        stages
    }

    /// One paragraph for each event type and rule, for a terminal.
    pub fn to_text(&self) -> String {
        let mut uses = vec![0; self.nodes.len()];
        self.nodes.iter().flat_map(|node| &node.inputs).for_each(|input| uses[input.from] += 1);
        let path = |input: &Input| {
            let uses = uses[input.from];
            self.path(input, &if uses > 1 { format!(" (shared by {uses} steps)") } else { String::new() }).join(" | ")
        };
        let paragraph = |node: &Node| {
            let width = node.inputs.iter().map(|input| input.role.chars().count()).max().unwrap_or(0);
            let inputs = node.inputs.iter().map(|input| match node.kind {
                Kind::Rule => format!("    {:width$}  {}", input.role, path(input)),
                _ => format!("  {} {}", input.role, path(input)),
            });
            let mut lines: Vec<_> = node.details.iter().map(|detail| format!("  {detail}")).collect();
            // A rule's steps stand under its pattern.
            let at = usize::from(node.kind == Kind::Rule);
            lines.splice(at..at, inputs);
            once(node.title()).chain(lines).map(|line| visible(&line) + "\n").collect::<String>()
        };
        let shown = self.nodes.iter().filter(|node| node.kind != Kind::Filter);
        shown.map(paragraph).collect::<Vec<_>>().join("\n")
    }

    /// The graph in Graphviz's language.
    pub fn to_dot(&self) -> String {
        let escape = |line: &str| line.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        let mut text = String::from("digraph plan {\n  rankdir=LR;\n");
        for (number, node) in self.nodes.iter().enumerate() {
            // `\l` ends a line that is flush left.
            let (shape, line_break, end) =
                [("ellipse", "\\n", ""), ("hexagon", "\\n", ""), ("box", "\\l", "\\l")][node.kind as usize];
            text +=
                &format!("  n{number} [shape={shape}, label=\"{}{end}\"];\n", label(node.lines(), escape, line_break));
            for input in &node.inputs {
                let label = label(input.lines(), escape, "\\n");
                let label = if label.is_empty() { label } else { format!(" [label=\"{label}\"]") };
                text += &format!("  n{} -> n{number}{label};\n", input.from);
            }
        }
        text + "}\n"
    }

    /// The graph as a Mermaid flowchart.
    pub fn to_mermaid(&self) -> String {
        // Labels are HTML and Markdown to Mermaid, and `fa:` begins an icon, so all but the
        // plainest characters go by number.
        let escape = |line: &str| -> String {
            let plain = |c: char| c.is_alphanumeric() || " .,()=+-/!?".contains(c);
            line.chars().map(|c| if plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) }).collect()
        };
        let mut text = String::from("flowchart LR\n");
        for (number, node) in self.nodes.iter().enumerate() {
            let (open, close) = [("([", "])"), ("{{", "}}"), ("[", "]")][node.kind as usize];
            text += &format!("  n{number}{open}\"{}\"{close}\n", label(node.lines(), escape, "<br>"));
            for input in &node.inputs {
                let label = label(input.lines(), escape, "<br>");
                let label = if label.is_empty() { label } else { format!("|\"{label}\"|") };
                text += &format!("  n{} -->{label} n{number}\n", input.from);
            }
        }
        text
    }
}

impl Node {
    fn title(&self) -> String {
        format!("{} {}", ["event", "filter", "rule"][self.kind as usize], self.name)
    }

    fn lines(&self) -> impl Iterator<Item = String> {
        once(self.title()).chain(self.details.iter().cloned())
    }
}

impl Input {
    fn lines(&self) -> impl Iterator<Item = String> {
        once(self.role.clone()).chain(self.relation.iter().map(|relation| format!("check {relation}")))
    }
}

fn label(lines: impl Iterator<Item = String>, escape: impl Fn(&str) -> String, line_break: &str) -> String {
    lines.map(|line| escape(&visible(&line))).collect::<Vec<_>>().join(line_break)
}

fn joined(conditions: &[Condition]) -> Option<String> {
    let texts: Vec<_> = conditions.iter().map(|condition| condition.text.as_str()).collect();
    (!texts.is_empty()).then(|| texts.join(" and "))
}

fn role(rule: &Rule, step: usize) -> String {
    let taking = match &rule.shape {
        Shape::Pattern(matching) => matching.pattern.steps(),
        Shape::Window(_) => StepSet::ALL,
    };
    match &rule.steps[step].name {
        _ if rule.until.has(step) => "until".into(),
        _ if !taking.has(step) => format!("step {} (not)", step + 1),
        Some(name) => format!("step {} as {name}", step + 1),
        None => format!("step {}", step + 1),
    }
}

fn clauses(rule: &Rule, emitted: &[Field]) -> Vec<String> {
    let timed = |clause: &str, span: Option<_>| span.map(|span| format!("{clause} {}", format_duration(span)));
    let listed = |clause: &str, names: Vec<&str>| (!names.is_empty()).then(|| format!("{clause} {}", names.join(", ")));
    let strict = matches!(&rule.shape, Shape::Pattern(matching) if matching.strict);
    let mut lines = vec![format!("match {}{}", if strict { "strict " } else { "" }, rule.text)];
    lines.extend(listed("by", rule.key.iter().map(|name| name.as_str()).collect()));
    let checks = rule.checks.iter().map(|check| format!("where {}", check.condition.text));
    match &rule.shape {
        Shape::Pattern(matching) => {
            lines.extend(timed("within", matching.within).into_iter().chain(checks));
            lines.push(format!("mode {}", matching.mode.name()));
        }
        Shape::Window(windowing) => {
            lines.push(match windowing.window {
                Window::Last(size) => format!("over last {}", format_duration(size)),
                Window::LastEvents(count) => format!("over last {count} events"),
                Window::Every { size, every } if size == every => format!("over every {}", format_duration(every)),
                Window::Every { size, every } => {
                    format!("over last {} every {}", format_duration(size), format_duration(every))
                }
                Window::Session(gap) => format!("over session {}", format_duration(gap)),
            });
            lines.extend(rule.zone.iter().flat_map(|zone| zone.iana_name()).map(|zone| format!("in {zone}")));
            lines.extend(if rule.clocks.is_empty() {
                timed("if seen within", windowing.seen_within)
            } else {
                Some("always".into())
            });
            lines.extend(checks.chain(timed("for", windowing.hold)));
            lines.extend(rule.clear.iter().map(|clear| format!("clear when {}", clear.text)));
            lines.extend(windowing.episodic.then(|| "once an episode".into()));
        }
    }
    if let Some(each) = &rule.each {
        lines.push(format!("each {}", each.text));
        lines.extend(each.checks.iter().map(|check| format!("where {}", check.text)));
    }
    lines.extend(timed("warmup", rule.warmup).into_iter().chain(timed("suppress", rule.suppress)));
    lines.extend(listed("emit", emitted.iter().map(|field| field.name.as_str()).collect()));
    lines.extend(rule.is_hidden.then(|| "hidden".into()));
    lines
}
