//! One machine, driven by hand.

use std::sync::Arc;

use cep_core::Rules;
use cep_core::decode::{InputOptions, Provides};
use cep_core::order::Lateness;
use cep_core::program::Program;
use cep_core::rules::program;
use cep_io::{Format, Records, Syntax};
use cep_lang::SECOND;
use cep_node::deployment::{Corrections, Deployment, Loader, Refusal, SourceSettings};
use cep_node::format::frame::{Cut, Revision};
use cep_node::format::journal::{Entry, LogBatch, Relocate, Slot, SourceRecords};
use cep_node::format::{decode, encode};
use cep_node::machine::{Effects, Machine};
use cep_node::{Network, Sink, Site, Source, Terms, Tree};

const EVENTS: &str = "event A { ts: time, k: int, n: int }\nevent B { ts: time, k: int, n: int }\n";

/// One node with the sources `a` and `b`, for the types of those names.
struct OneNode {
    rules: String,
    max_state: usize,
    /// Whether it numbers the parts of the graph backwards, as another release might.
    is_backwards: bool,
}

impl Loader for OneNode {
    fn load(&self, revision: Revision, _: &dyn Fn(&Program) -> Vec<Option<Cut>>) -> Result<Deployment, Refusal> {
        let rules = Rules::compile(&format!("{EVENTS}{}", self.rules)).unwrap();
        let source = |(name, bound)| Source {
            name: String::from(name),
            node: 0,
            bound_type: Some(bound),
            provides: Provides::default(),
        };
        let sink =
            Sink { name: "out".into(), node: 0, rules: (0..program(&rules).plan.rules.len()).collect(), sources: None };
        let (tree, terms) =
            (Tree::new(vec![Site::new("hub", None)]).unwrap(), Terms { max_state: self.max_state, ..Terms::default() });
        let mut network =
            Network::new(program(&rules), tree, [("a", 0), ("b", 1)].map(source).into(), vec![sink], Vec::new(), terms);
        if self.is_backwards {
            let mut cuts = network.graph.cuts.clone();
            cuts.shards.reverse();
            cuts.streams.reverse();
            network.graph.renumber(&cuts).unwrap();
        }
        let settings = |source: &Source| SourceSettings {
            connector: "http",
            syntax: Syntax::new(Some(Format::Jsonl), Format::Jsonl),
            options: InputOptions { bound_type: source.bound_type, ..InputOptions::named(&source.name) },
            lateness: Lateness::Fixed(0),
            repair: 0,
            history: 0,
            keeps_wall_time: false,
            max_ahead: 0,
        };
        Ok(Deployment {
            revision,
            sources: network.sources.iter().map(settings).collect(),
            network: network.into(),
            corrections: [Corrections::All].into(),
            has_archive: false,
            start: None,
        })
    }
}

fn start(rules: impl Into<String>, max_state: usize) -> Machine {
    let mut machine =
        Machine::new(Arc::new(OneNode { rules: rules.into(), max_state, is_backwards: false }), None, "hub");
    apply(&mut machine, [Entry::Revise(Box::default())]);
    machine
}

fn apply(machine: &mut Machine, entries: impl IntoIterator<Item = Entry>) -> Effects {
    machine.apply(&LogBatch::new(1_800_000_000 * SECOND, entries)).unwrap()
}

/// Events with these seconds and keys. Each `n` is its second.
fn records(source: &str, events: impl IntoIterator<Item = (i64, i64)>) -> Entry {
    let lines =
        events.into_iter().map(|(second, k)| format!(r#"{{"ts":{},"k":{k},"n":{second}}}"#, 1_700_000_000 + second));
    Entry::Records(SourceRecords {
        source: source.into(),
        blocks: vec![Records::of_texts(lines).into()],
        ..Default::default()
    })
}

fn fields(effects: &Effects) -> Vec<String> {
    effects
        .matched
        .iter()
        .map(|(_, line)| serde_json::from_str::<serde_json::Value>(line).unwrap()["fields"].to_string())
        .collect()
}

fn state_bytes(machine: &Machine) -> usize {
    machine.processor.hosted(None, false).values().map(|hosted| hosted.load.bytes).sum()
}

const GATED: &str = "rule Gated { match A{2} as a -> B as b  by k  within 1h  emit { k, n: b.n } }\n";

#[test]
fn a_checkpoint_opens_in_a_release_that_numbers_its_graph_otherwise() {
    let rules = format!("{GATED}rule Back {{ match B(n > 2) -> A  by k  within 1h  emit {{ k }} }}");
    let mut machine = start(&rules, usize::MAX);
    apply(&mut machine, [records("a", [(1, 1), (2, 1), (3, 2), (7, 2), (9, 0)]), records("b", [(4, 2)])]);
    let (stored, other) =
        (encode(&machine.save()).into(), OneNode { rules, max_state: usize::MAX, is_backwards: true });
    let mut machine = Machine::restore(Arc::new(other), None, decode(&stored).unwrap()).unwrap();
    let effects = apply(&mut machine, [records("b", [(6, 1), (8, 2), (20, 0)]), records("a", [(20, 9)])]);
    assert_eq!(fields(&effects), [r#"{"k":1,"n":6}"#, r#"{"k":2}"#, r#"{"k":2,"n":8}"#]);
}

#[test]
fn what_cannot_be_read_or_applied_is_set_aside_and_the_rest_goes_on() {
    let mut machine = start(GATED, usize::MAX);
    let Entry::Records(mut torn) = records("a", [(2, 1)]) else { unreachable!() };
    torn.blocks[0].bytes.truncate(3);
    let nowhere = Entry::Relocate(Relocate { shards: vec![999], outputs: None, to: 7 });
    let mut batch = LogBatch::new(1_800_000_000 * SECOND, [records("a", [(1, 1)]), Entry::Records(torn), nowhere]);
    batch.entries.push(Slot::default());
    assert_eq!(machine.apply(&batch).unwrap().set_aside, ["an entry of the journal"; 3]);
    let effects = apply(&mut machine, [records("a", [(3, 1), (9, 0)]), records("b", [(4, 1), (9, 0)])]);
    assert_eq!(fields(&effects), [r#"{"k":1,"n":4}"#]);
}

#[test]
fn all_rules_and_their_gates_share_one_budget() {
    let rule = |n| format!("rule R{n} {{ match A(n >= -{n}){{{}}} -> B  by k  within 1d  emit {{ k }} }}\n", 1 + n % 2);
    let mut machine = start((0..20).map(rule).collect::<String>(), 1 << 20);
    for first in (0..6000).step_by(500) {
        apply(&mut machine, [records("a", (first..first + 500).map(|at| (at, at))), records("b", [(first + 499, -1)])]);
        assert!(state_bytes(&machine) <= 1 << 20, "{} bytes", state_bytes(&machine));
    }
    assert!(machine.processor.state().rules.values().all(|rule| rule.dropped > 0));
}

#[test]
fn an_event_that_many_rules_wait_with_is_held_once() {
    let held = |rules: usize| {
        let rule = |n| format!("rule R{n} {{ match A(n == {n}) -> B  by k  within 1h  emit {{ k }} }}\n");
        let mut machine = start((0..rules).map(rule).collect::<String>(), usize::MAX);
        apply(&mut machine, [records("b", (0..20_000).map(|at| (at, at)))]);
        (machine.processor.gauges().waiting_bytes, encode(&machine.save()).len())
    };
    let (one, many) = (held(1), held(500));
    assert!(one.0 > 20_000 * 16 && many.0 < 2 * one.0 && many.1 < 2 * one.1, "{one:?} and {many:?}");
}
