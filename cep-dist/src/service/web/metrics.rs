//! The status of some nodes in Prometheus's text format.

use std::fmt::Write;

use crate::service::status::NodeStatus;

/// The metrics that have one value for each of some things, which a label names.
struct Family<'f, T> {
    text: &'f mut String,
    label: &'static str,
    /// Each with the label of its node, if that is needed.
    things: Vec<(&'f str, &'f T)>,
    name_of: fn(&T) -> &str,
}

impl<T> Family<'_, T> {
    fn head(&mut self, name: &str, kind: &str, help: &str) -> String {
        let name = format!("cep_{}_{name}", self.label);
        if !self.things.is_empty() {
            _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        }
        name
    }

    fn samples(&mut self, name: &str, more: &str, value: impl Fn(&T) -> Option<f64>) {
        for (node, thing, value) in self.things.iter().filter_map(|&(node, thing)| Some((node, thing, value(thing)?))) {
            let escaped = (self.name_of)(thing).replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            _ = writeln!(self.text, "{name}{{{}=\"{escaped}\"{node}{more}}} {value}", self.label);
        }
    }

    fn gauge(mut self, name: &str, help: &str, value: impl Fn(&T) -> Option<f64>) -> Self {
        let name = self.head(name, "gauge", help);
        self.samples(&name, "", value);
        self
    }

    fn counter(mut self, name: &str, help: &str, value: impl Fn(&T) -> u64) -> Self {
        let name = self.head(&format!("{name}_total"), "counter", help);
        self.samples(&name, "", |thing| Some(value(thing) as f64));
        self
    }

    fn up(self, problem: impl Fn(&T) -> &Option<String>) -> Self {
        self.gauge("up", "Whether it works.", |thing| Some(problem(thing).is_none().into()))
    }
}

/// If they `are_labelled`, each sample names its node.
pub fn exposition(nodes: &[NodeStatus], are_labelled: bool) -> String {
    let (mut whole, label) = (String::new(), |node: &NodeStatus| format!(",node=\"{}\"", node.name));
    let (text, labels) = (&mut whole, Vec::from_iter(nodes.iter().map(|it| (are_labelled.then(|| label(it)), it))));
    fn of<'n, T>(nodes: &'n [(Option<String>, &NodeStatus)], own: fn(&NodeStatus) -> &Vec<T>) -> Vec<(&'n str, &'n T)> {
        let labelled = |(label, node): &'n (Option<String>, &NodeStatus)| {
            own(node).iter().map(move |thing| (label.as_deref().unwrap_or_default(), thing))
        };
        nodes.iter().flat_map(labelled).collect()
    }
    let mut family =
        Family { text, label: "node", things: nodes.iter().map(|it| ("", it)).collect(), name_of: |node| &node.name }
            .gauge("up", "Whether it works.", |node| Some((node.reachable && node.problem.is_none()).into()));
    // Of one that does not answer, nothing else is known.
    family.things.retain(|(_, node)| node.reachable);
    family
        .gauge("generation", "How many sets of rules it has had.", |node| Some(node.generation as f64))
        .gauge("store_bytes", "The size of its store.", |node| Some(node.store_bytes as f64))
        .gauge("max_state_bytes", "Its memory budget.", |node| Some(node.max_state as f64))
        .gauge("state_bytes", "How much of that its rules' state takes.", |node| Some(node.state_bytes as f64))
        .gauge("waiting_bytes", "How much its waiting events take.", |node| Some(node.waiting_bytes as f64))
        .counter("moves", "Moves of units that ended here.", |node| node.moves_made);
    let mut rules = Family { text, label: "rule", things: of(&labels, |node| &node.rules), name_of: |rule| &rule.name }
        .counter("matches", "Matches.", |rule| rule.matches)
        .counter("dropped", "Attempts or events given up at a limit, or beyond repair.", |rule| rule.dropped)
        .counter("withdrawn", "Matches that a repair has taken back.", |rule| rule.withdrawn)
        .gauge("history_bytes", "What it keeps for repairs.", |rule| Some(rule.history_bytes as f64))
        .gauge("open_keys", "Keys with open attempts or a window.", |rule| Some(rule.open_keys as f64))
        .gauge("state_bytes", "Roughly the memory that those hold.", |rule| Some(rule.state_bytes as f64))
        .gauge("paused", "Whether its matches are withheld.", |rule| Some(rule.paused.into()));
    let name = rules.head(
        "latency_seconds",
        "summary",
        "From the input that completed a match to its sinks' queues, of late.",
    );
    for (at, quantile) in ["0.5", "0.9", "0.99"].into_iter().enumerate() {
        rules.samples(&name, &format!(",quantile=\"{quantile}\""), |rule| Some(rule.latency_seconds?[at]));
    }
    Family { text, label: "source", things: of(&labels, |node| &node.sources), name_of: |source| &source.name }
        .gauge("up", "Whether it works.", |source| Some(source.up.into()))
        .gauge("lateness_seconds", "How long its events wait for earlier ones.", |source| Some(source.lateness_seconds))
        .counter("records", "Records stored.", |source| source.records)
        .counter("ignored", "Records of no declared type.", |source| source.ignored)
        .counter("rejected", "Records that were unreadable or had no good time.", |source| source.rejected)
        .counter("late", "Events older than the lateness allows.", |source| source.late)
        .counter("repaired", "Those of them that were repaired.", |source| source.repaired)
        .counter("bad_values", "Values that were not of their type.", |source| source.bad_values)
        .counter("lost", "Messages that it knows it has missed.", |source| source.lost)
        .counter("failures", "Failed attempts to connect or to read.", |source| source.failures)
        .gauge("lag_seconds", "How far its time is behind the wall clock.", |source| source.lag_seconds);
    Family { text, label: "sink", things: of(&labels, |node| &node.sinks), name_of: |sink| &sink.name }
        .up(|sink| &sink.problem)
        .counter("delivered", "Matches that it has delivered.", |sink| sink.delivered)
        .counter("refused", "Matches that its server has refused.", |sink| sink.refused)
        .gauge("kept", "Those of them that are kept to be sent again.", |sink| Some(sink.kept as f64))
        .counter("failures", "Failed attempts to deliver.", |sink| sink.failures)
        .gauge("waiting", "Matches that wait for it.", |sink| Some(sink.waiting as f64))
        .gauge("waiting_bytes", "Their size.", |sink| Some(sink.waiting_bytes as f64));
    Family { text, label: "link", things: of(&labels, |node| &node.links), name_of: |link| &link.peer }
        .up(|link| &link.problem)
        .counter("sent_bytes", "Bytes for this neighbour, before compression.", |link| link.sent_bytes)
        .counter("received_bytes", "Bytes from it.", |link| link.received_bytes)
        .gauge("waiting_bytes", "Bytes that it has not stored yet.", |link| Some(link.waiting_bytes as f64))
        .gauge("lag_seconds", "How far its slowest stream is behind the latest source.", |link| link.lag_seconds);
    whole
}
