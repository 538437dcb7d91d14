//! Configs: `cep run`, `cep sim` and `cep explain` on them.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::folder::Folder;

const RULES: &str = "
event Reading { ts: time, site: string, value: int, note: string }
rule High { match Reading as r  by site  over every 10s  where max(r.value) > 90  emit { site, n: count(r) } }
rule Apart { match Reading(value == 99) as a -> Reading(value == 98 and site != a.site)  within 9s  emit { a.site } }
";

const CONFIG: &str = r#"
rules = ["rules.cep"]
[nodes]
hub = { labels = ["safe"], http = "127.0.0.1:7400", state = "state/hub" }
east = { parent = "hub", link_cost = 10 }
west = { parent = "hub", link_delay = "200ms", link_bandwidth = "100kB" }
[sources]
east = { node = "east", file = "east.csv", provides = { site = "e" } }
west = { node = "west", file = "west.csv", provides = { site = "w" } }
[sinks.alerts]
node = "hub"
file = "alerts.jsonl"
"#;

/// Two sites with ten readings a second for a minute, in a folder of their own.
fn network(more: &str) -> Folder {
    let folder = Folder::with_rules("");
    folder.file("net/rules.cep", RULES).file("net/c.toml", format!("{CONFIG}{more}"));
    for (file, site, step) in [("east", "e", 7), ("west", "w", 13)] {
        let row = |at: u64| format!("{},{site},{},unread\n", 1_800_000_000_000 + at * 100, at * step % 100);
        folder
            .file(&format!("net/{file}.csv"), format!("ts,site,value,note\n{}", (0..600).map(row).collect::<String>()));
    }
    folder
}

/// The report of a simulation that printed what `cep run` prints.
#[track_caller]
pub fn simulated(folder: &Folder, config: &str, flags: &str) -> Value {
    let (whole, spread) =
        (folder.cep(&format!("run {config}")), folder.cep(&format!("sim {config} --report r.json {flags}")));
    assert_eq!((spread.code, &spread.out), (0, &whole.out), "{}", spread.err);
    serde_json::from_slice(&fs::read(folder.path("r.json")).unwrap()).unwrap()
}

#[test]
fn run_takes_a_config_and_names_inputs_by_their_sources() {
    let folder = network("");
    folder.file("net/rules.cep", "event Reading { ts: time, site: string } rule Each { match Reading as r  over every 1h  emit { from: distinct(r.source), n: count(r) } }");
    assert_eq!(folder.cep("run net/c.toml").clean_rows(), json!([[["east", "west"], 1200]]));
}

#[test]
fn units_go_to_their_sources_and_find_the_same() {
    // Its streams are too thin to tell in a minute where it belongs.
    let report = simulated(&network("[placement.rules.Apart]\nnode = \"hub\"\n"), "net/c.toml", "--start hub");
    assert_eq!(report["matches"], 17);
    let both = json!(["east", "west"]);
    let filters = ["Reading()", "Reading(value == 99)", "Reading(value == 98)"];
    assert_eq!(["High"].iter().chain(&filters).map(|unit| &report["placement"][unit]).collect::<Vec<_>>(), [&both; 4]);
    assert_eq!(report["operations"], json!({"migrate": 2, "replicate": 1, "decompose": 2, "recombine": 0}));
    let bytes = |name: &str| report["link_bytes"][name].as_u64().unwrap();
    assert_eq!(bytes("placed"), bytes("optimum"));
    assert!(bytes("placed") * 10 < bytes("central"), "{}", report["link_bytes"]);
}

#[test]
fn faults_change_no_match() {
    let folder = network("");
    for seed in 1..4 {
        let report = simulated(&folder, "net/c.toml", &format!("--faults all --seed {seed}"));
        assert!(
            report["crashes"].as_u64() > Some(0) && report["operations"]["migrate"].as_u64() > Some(2),
            "seed {seed}"
        );
    }
}

#[test]
fn a_rule_keeps_to_its_pin_or_its_labels() {
    for (demand, start) in [("node = \"hub\"", "east"), ("needs = [\"safe\"]", "east"), ("needs = [\"safe\"]", "hub")] {
        let report = simulated(
            &network(&format!("[placement.rules.High]\n{demand}\n")),
            "net/c.toml",
            &format!("--start {start}"),
        );
        assert_eq!(report["placement"]["High"], json!(["hub"]), "{demand}");
    }
}

#[test]
fn rules_that_fit_nowhere_are_refused() {
    let folder = network("");
    let full = CONFIG.replace("{ labels", "{ capacity = 1, labels").replace("{ parent", "{ capacity = 0, parent");
    let ran = folder.file("net/c.toml", full).cep("sim net/c.toml");
    assert_eq!(
        (ran.code, ran.told("error")),
        (2, vec!["error: no node has room for `Apart` and the labels that it needs"])
    );
}

#[test]
fn a_rule_and_its_sub_patterns_take_the_room_of_one() {
    let folder = network("");
    let rule = |name| {
        format!("rule {name} {{ match Reading(value > 90){{2}} -> Reading(value == 0)  by site  within 100ms }}")
    };
    let needs = "[placement.rules.A]\nneeds = [\"safe\"]\n[placement.rules.B]\nnode = \"hub\"";
    folder.file("net/rules.cep", RULES.split_once("rule").unwrap().0.to_string() + &rule("A") + &rule("B"));
    folder.file("net/c.toml", CONFIG.replace("{ labels", "{ capacity = 2, labels") + needs);
    let report = simulated(&folder, "net/c.toml", "");
    assert_eq!([&report["placement"]["A"], &report["placement"]["B"]], [&json!(["hub"]); 2]);
    assert_eq!((&report["placement"]["A/1"], &report["overfull"]), (&json!(["east", "west"]), &json!([])));
}

#[test]
fn a_rule_that_finds_no_room_stops_looking_and_says_so() {
    let folder = network("");
    let none = CONFIG.replace("{ labels", "{ capacity = 0, labels").replace("{ parent", "{ capacity = 0, parent");
    folder.file("net/c.toml", none).file("net/rules.cep", RULES.split_once("rule Apart").unwrap().0);
    let ran = folder.cep("sim net/c.toml --start hub");
    assert_eq!(ran.told("warning"), ["warning: `west` was over its limits, and no node had room"], "{}", ran.err);
}

#[test]
fn only_the_rules_that_a_sink_takes_are_printed() {
    let folder = network("rules = [\"Apart\"]\n");
    assert_eq!(simulated(&folder, "net/c.toml", "")["matches"], 5);
}

#[test]
fn an_event_that_breaks_what_its_source_provides_is_rejected() {
    let folder = network("");
    folder.file("net/east.csv", "ts,site,value\n1,e,95\n2,w,95\n3,,95\n").file("net/west.csv", "ts,site,value\n");
    for command in ["run", "sim"] {
        let ran = folder.cep(&format!("{command} net/c.toml"));
        assert_eq!((ran.code, ran.rows()), (1, json!([["e", 1]])));
        let told = [
            r#"east:3: rejected: `site` is "w", and its source provides "e""#,
            r#"east:4: rejected: `site` is "", and its source provides "e""#,
        ];
        assert_eq!(ran.told("east:"), told);
    }
}

#[test]
fn each_source_has_its_own_way_to_be_read() {
    let folder = Folder::echoing("ts: time");
    let sources = "a = { file = \"a.txt\", format = \"csv\", tz = \"+02:00\", sort = true }\nb = { file = \"b.jsonl\", type = \"E\", lateness = \"0\" }\nc = { http = true }";
    folder.file("c.toml", format!("\u{feff}rules = [\"rules.cep\"]\r\n[sources]\r\n{sources}"));
    folder
        .file("a.txt", "ts\n2026-01-01 12:00\n2026-01-01 03:00\n")
        .file("b.jsonl", "{\"ts\": \"2026-01-01 05:00:01\"}\n{\"ts\": \"2026-01-01 05:00:00\"}");
    for command in ["run", "sim"] {
        let ran = folder.cep(&format!("{command} c.toml"));
        assert_eq!(ran.rows(), json!([["2026-01-01T01:00:00Z"], ["2026-01-01T05:00:01Z"], ["2026-01-01T10:00:00Z"]]));
        assert_eq!(ran.told("note"), ["note: the source `c` is left out, since it is no file"]);
        assert_eq!(ran.told("b:"), ["b:2: late: it is 1s older than the latest time so far"]);
    }
}

#[test]
fn a_mistake_in_a_config_is_named() {
    let cases = [
        (
            "parent = \"hub\", link_cost",
            "parent = \"hbu\", link_cost",
            "nodes.east.parent: there is no node `hbu`; did you mean `hub`?",
        ),
        (
            "parent = \"hub\", link_cost",
            "link_cost",
            "only one node can be without a `parent`, and both `hub` and `east` are",
        ),
        (
            "parent = \"hub\", link_cost",
            "parent = \"east\", link_cost",
            "following `parent` from `east` leads in a circle",
        ),
        ("{ node = \"east\", file", "{ file", "`sources.east` needs a `node`"),
        (
            "file = \"east.csv\", ",
            "",
            "`sources.east` needs one of `file`, `http`, `syslog`, `mqtt`, `nats`, `kafka` and `health`",
        ),
        (
            "{ site = \"e\" }",
            "{ stie = \"e\" }",
            "sources.east.provides: there is no declared field `stie`; did you mean `site`?",
        ),
        (
            "{ site = \"e\" }",
            "{ value = \"e\" }",
            "sources.east.provides: `value` is declared as int, which this value is not",
        ),
        (
            "{ site = \"e\" }",
            "{ type = [\"Raeding\"] }",
            "sources.east.provides: there is no event type `Raeding`; did you mean `Reading`?",
        ),
        (
            "file = \"alerts.jsonl\"",
            "rules = [\"Low\"]",
            "sinks.alerts.rules: there is no rule `Low`, only `High`, `Apart`",
        ),
        (
            "[sinks.alerts]",
            "[placement.rules.High]\nneeds = [\"gpu\"]\n[sinks.alerts]",
            "placement.rules.High: no node that it may run on has all the `labels` that it `needs`",
        ),
        (
            "[sinks.alerts]",
            "[placement]\nheartbeat = \"0\"\n[sinks.alerts]",
            "placement: `heartbeat` must be from 1ms to 1d, `payback` above zero, and `margin` below 1",
        ),
    ];
    let folder = network("");
    for (right, wrong, message) in cases {
        let ran = folder.file("net/c.toml", CONFIG.replacen(right, wrong, 1)).cep("sim net/c.toml");
        assert_eq!((ran.code, ran.err), (2, format!("error: in net/c.toml: {message}\n")));
    }
    let ran = folder.file("net/c.toml", CONFIG.replace("link_cost", "cost")).cep("run net/c.toml");
    assert!(ran.code == 2 && ran.err.contains("line 5") && ran.err.contains("unknown field `cost`"), "{}", ran.err);
    let ran = folder.file("net/c.toml", CONFIG).cep("sim net/c.toml --report net/east.csv");
    assert_eq!(ran.err, "error: this would overwrite net/east.csv, which the simulation reads\n");
}

#[test]
fn explain_says_what_can_be_cut_and_replicated() {
    let more = "rule Burst { match Reading{3} -> Apart on (site)  by site  within 5s }
                rule Used { match Reading{3} -> Apart  within 5s  mode chronicle }";
    let folder = network("");
    folder.file("net/rules.cep", format!("{RULES}{more}"));
    let said = folder.cep("explain net/c.toml").out;
    let units = "\
filter Reading()
  takes east, west
  sends value
rule High
  takes Reading()
  is not cut: all its events come from the same nodes, so it moves as a whole
  replicates by site, into at most 2
filter Reading(value == 99)
  takes east, west
  sends only the time
filter Reading(value == 98)
  takes east, west
  sends only the time
rule Apart
  takes Reading(value == 99), Reading(value == 98)
  is not cut: no part that every match needs takes several events from the same nodes
  cannot be replicated: it has no `by`
filter Apart()
  takes Apart
  sends site
rule Burst
  takes Reading(), Apart()
  is not cut: all its events come from the same nodes, so it moves as a whole
  cannot be replicated: no part of its key is `source`, or given by the `provides` of all its sources
rule Used
  takes Reading(), Apart()
  is not cut: under `mode chronicle` attempts depend on one another
  cannot be replicated: it has no `by`
";
    assert_eq!(said.split_once("The units that can move in a network:\n\n").unwrap().1, units);
}

#[test]
fn the_page_stands_alone_and_keeps_text_as_text() {
    let folder = network("");
    folder.file("net/rules.cep", "event Reading { ts: time, site: string, note: string } rule `<b>` { match Reading(note == \"</span><script>\") }");
    simulated(&folder, "net/c.toml", "--page p.html --start hub");
    let page = fs::read_to_string(folder.path("p.html")).unwrap();
    assert!(
        page.contains(r#"<span class="chip filter">Reading(note == "&lt;/span&gt;&lt;script&gt;")</span>"#),
        "{page}"
    );
    assert_eq!(["<script", " src=", " href=", "<svg"].map(|part| page.matches(part).count()), [0, 0, 0, 1]);
}

#[test]
fn the_buildings_need_all_four_operations_and_save_while_they_still_settle() {
    let (folder, example) =
        (Folder::with_rules(""), Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/buildings"));
    for name in ["rules.cep", "network.toml", "readings.py"] {
        folder.file(name, fs::read(example.join(name)).unwrap());
    }
    assert!(Command::new("python3").arg(folder.path("readings.py")).arg("2").status().unwrap().success());
    assert_eq!(folder.cep("test rules.cep").code, 0);
    // The command itself fails if its matches are not those of one process.
    let ran = folder.cep("sim network.toml --report r.json");
    assert_eq!(
        (ran.code, ran.told("next to")),
        (0, vec!["next to nothing was gained for `ClonedBadge`"]),
        "{}",
        ran.err
    );
    let report: Value = serde_json::from_slice(&fs::read(folder.path("r.json")).unwrap()).unwrap();
    assert!(
        report["operations"].as_object().unwrap().values().all(|count| count.as_u64() > Some(0)),
        "{}",
        report["operations"]
    );
    let bytes = |name: &str| report["link_bytes"][name].as_u64().unwrap();
    let spent = bytes("placed") + bytes("control");
    assert!(60 * spent <= bytes("central").min(bytes("source_filters")), "{}", report["link_bytes"]);
}

#[test]
fn a_condition_is_met_across_more_events_than_a_sub_pattern_keeps() {
    let rule = "event Reading { ts: time, site: string, value: int }
        rule Far { match Reading as a -> Reading(value == a.value + 300) -> Reading  by site  within 35s  mode continuous }";
    let folder = network("[placement.rules.Far]\nnode = \"hub\"");
    let rows: String = (0..600).map(|at| format!("{},e,{at}\n", 1_800_000_000_000_u64 + at * 100)).collect();
    folder.file("net/rules.cep", rule).file("net/east.csv", format!("ts,site,value\n{rows}"));
    assert!(folder.cep("explain net/c.toml").out.contains("tests value == a.value + 300\n"));
    simulated(&folder, "net/c.toml", "");
    assert_eq!(folder.cep("run net/c.toml").out.lines().count(), 299);
}
