//! What parts of rules save in `cep sim`, with a hub and four sites. All control traffic counts.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::folder::Folder;
use crate::sim::simulated;

const TYPES: &str = "
event T1 { ts: time, site: string, room: int, temp: float }
event T2 { ts: time, site: string, room: int, temp: float }
event Door { ts: time, site: string, room: int }
event Conn { ts: time, site: string, ip: ip, path: string, bytes: int }
event Alert { ts: time, ip: ip }";
const SITES: [&str; 4] = ["s0", "s1", "s2", "s3"];

/// A config and its files.
struct Hub {
    folder: Folder,
    config: String,
    seconds: u64,
    rng: Rng,
}

impl Hub {
    fn new(seconds: u64) -> Hub {
        let nodes = SITES.map(|site| format!("nodes.{site} = {{ parent = 'hub', link_delay = '100ms' }}\n")).concat();
        let config = "rules = ['rules.cep']\nnodes.hub = {}\nsinks.alerts = { node = 'hub', file = 'alerts.jsonl' }\n";
        Hub { folder: Folder::with_rules(""), config: config.to_owned() + &nodes, seconds, rng: Rng::with_seed(1) }
    }

    /// Adds a source that has so many rows a second. `row` is given the second and the number within that.
    fn source(
        &mut self,
        (node, kind, heads): (&str, &str, &str),
        rate: u64,
        row: impl Fn(&mut Rng, u64, u64) -> Option<String>,
    ) {
        let line = |at: u64| {
            let time = 1_800_000_000_000 + at * 1000 / rate;
            Some(format!("{time},{}\n", row(&mut self.rng, at / rate, at % rate)?))
        };
        let rows: String = (0..self.seconds * rate).filter_map(line).collect();
        self.folder.file(&format!("{kind}{node}.csv"), format!("ts,{heads}\n{rows}"));
        let provides = if node == "hub" { String::new() } else { format!(", provides = {{ site = '{node}' }}") };
        self.config += &format!(
            "sources.{kind}{node} = {{ node = '{node}', file = '{kind}{node}.csv', type = '{kind}'{provides} }}\n"
        );
    }

    /// Each site has forty rooms with two sensors, which report every second. One reading in 2,000 is hot. The doors
    /// report at the hub.
    fn rooms() -> Hub {
        let mut hub = Hub::new(300);
        hub.source(("hub", "Door", "site,room"), 10, |rng, _, _| Some(format!("s{},{}", rng.u8(..4), rng.u8(..40))));
        for (site, kind) in SITES.into_iter().flat_map(|site| [(site, "T1"), (site, "T2")]) {
            let temp = |rng: &mut Rng| rng.u8(18..24) + if rng.u32(..2000) == 0 { 20 } else { 0 };
            hub.source((site, kind, "site,room,temp"), 40, |rng, _, room| Some(format!("{site},{room},{}", temp(rng))));
        }
        hub
    }

    /// Each site has 100 connections a second, with 5,000 addresses and 10 paths. The hub has an alert every 10 seconds,
    /// or 300 a second in a `storm`.
    fn connections(seconds: u64, storm: fn(u64) -> bool) -> Hub {
        let (mut hub, ip) = (Hub::new(seconds), |rng: &mut Rng| format!("10.0.{}.{}", rng.u8(..20), rng.u8(..250)));
        let is_due = |second, at| storm(second) || (second % 10, at) == (0, 77);
        hub.source(("hub", "Alert", "ip"), 300, |rng, second, at| is_due(second, at).then(|| ip(rng)));
        for site in SITES {
            let row = |rng: &mut Rng, _, _| Some(format!("{site},{},/p{},{}", ip(rng), rng.u8(..10), rng.u32(..9999)));
            hub.source((site, "Conn", "site,ip,path,bytes"), 100, row);
        }
        hub
    }

    /// The report on a rule that has matches.
    #[track_caller]
    fn report(&self, rule: &str, more: &str) -> Value {
        self.folder
            .file("rules.cep", format!("{TYPES}\nrule R {{ {rule} }}"))
            .file("c.toml", self.config.clone() + more);
        let report = simulated(&self.folder, "c.toml", "");
        assert!(report["matches"].as_u64() >= Some(3), "{}", report["matches"]);
        report
    }
}

#[track_caller]
fn assert_saves(report: &Value, unit: &str, least: f64) {
    assert_eq!(report["placement"][unit], json!(SITES));
    assert!(report["saving"].as_f64() >= Some(least), "{}", report["link_bytes"]);
}

#[test]
fn a_sub_pattern_tests_its_own_conditions_at_the_site() {
    let rule = "match (T1 as a and T2 as b) -> Door  by site, room  within 10s  where abs(a.temp - b.temp) > 10";
    assert_saves(&Hub::rooms().report(rule, ""), "R/1,2", 20.0);
}

#[test]
fn a_sub_pattern_is_cut_under_recent() {
    let rule = "match (T1(temp > 30) and T2) -> Door  by site, room  within 10s  mode recent";
    assert_saves(&Hub::rooms().report(rule, ""), "R/1,2", 10.0);
}

#[test]
fn rare_alerts_pull_connections_and_delay_a_match_by_one_round_trip_at_most() {
    let hub = Hub::connections(200, |_| false);
    for pattern in ["Alert -> Conn", "Conn -> Alert"] {
        let rule = format!("match {pattern}  by ip  within 20s");
        let pulled = hub.report(&rule, "");
        assert_saves(&pulled, "R/pull", 30.0);
        // No round trip fits into this goal, so the pull stays with its rule.
        let pushed = hub.report(&rule, "placement.rules.R.latency = '150ms'");
        assert_eq!(pushed["placement"]["R/pull"], json!(["hub"]));
        let [pulled, pushed] = [pulled, pushed].map(|report| report["rules"][0]["latency"].as_f64().unwrap());
        // A node acts once a pulse, and so a round trip may begin up to 20 ms later.
        assert!(pulled <= pushed + 0.2 + 0.02, "{pulled} against {pushed} seconds");
    }
}

#[test]
fn a_pull_is_undone_when_alerts_are_no_longer_rare() {
    let report = Hub::connections(150, |second| second >= 60).report("match Alert -> Conn  by ip  within 5s", "");
    let moves = report["moves"].as_array().unwrap().iter().filter(|it| it["units"].get("R/pull").is_some());
    let moves = Vec::from_iter(moves.map(|it| (it["to"] == "hub", it["second"].as_f64() > Some(60.0))));
    assert_eq!(moves, [[(false, false); 4], [(true, true); 4]].concat());
}

#[test]
fn each_site_sums_up_its_own_events_and_is_silent_in_between() {
    let hub = Hub::connections(200, |_| false);
    let report =
        hub.report("match Conn as c  by path  over every 10s  emit { path, n: count(c), b: sum(c.bytes) }", "");
    assert_saves(&report, "R/partial", 10.0);
    for link in report["links"].as_array().unwrap() {
        assert!(link["control"].as_u64() < Some(100 * 100), "{link}");
    }
    let said = hub.folder.cep("explain c.toml").out;
    let unit = "partial aggregate R/partial
  takes Conn()
  sends one row for each key when a window ends
  replicates by node, into at most 4
";
    assert!(said.contains(unit), "{said}");
}

#[test]
fn parts_keep_no_long_window_of_events_that_the_rule_would_let_go() {
    let hub = Hub::connections(1, |_| false);
    let is_pulled = |rule: &str| {
        hub.folder.file("rules.cep", format!("{TYPES}\nrule R {{ match {rule}  by ip }}")).file("c.toml", &hub.config);
        hub.folder.cep("explain c.toml").out.contains("pull R/pull")
    };
    for (rule, is_small) in [
        ("Conn -> Alert  mode recent", false),
        ("Conn(bytes == 0) -> Conn -> Alert", false),
        ("Conn -> Alert", true),
        ("Alert -> Conn -> Conn", true),
    ] {
        let found = ["5m", "1h"].map(|within| is_pulled(&format!("{rule}  within {within}")));
        assert_eq!(found, [true, is_small], "{rule}");
    }
}
