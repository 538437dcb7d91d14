//! A service with default settings, and what `cep run` makes of the records that it has stored.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::folder::Folder;
use crate::net::net;
use crate::process::{ALONE, Server, Service, TO_FILE, now, pause};
use crate::workload::order;

pub const RULES: &str = "
event Order { ts: time, id: int }
event Payment { ts: time, id: int }
rule Unpaid { match Order -> not Payment  by id  within 3s  emit { id } }
rule Paid { match Order -> Payment  by id  within 3s  emit { id } }
";

pub struct Shop {
    pub service: Option<Service>,
    pub folder: Folder,
    sources: Vec<&'static str>,
}

impl Shop {
    /// With these sources by HTTP, and a file sink.
    pub fn start(rules: &str, sources: &[&'static str], more: &str) -> Shop {
        let (folder, sections) =
            (Folder::with_rules(rules), sources.iter().map(|it| format!("[sources.{it}]\nhttp = true\n")));
        folder.file("c.toml", format!("{ALONE}{}{more}\n{TO_FILE}", sections.collect::<String>()));
        Shop { service: Some(folder.serve()), folder, sources: sources.into() }
    }

    pub fn server(&self) -> &Server {
        self.service.as_ref().unwrap()
    }

    /// Gives the receipt.
    pub fn send(&self, source: &str, records: &str) -> Value {
        self.folder.append(&format!("{source}.stored.jsonl"), records);
        self.server().send(source, records)
    }

    /// Puts other rules in force, and gives what the command has printed.
    pub fn reload(&self, rules: &str) -> String {
        self.folder.file("rules.cep", rules);
        let outcome = self.folder.cep("reload c.toml");
        assert_eq!(outcome.code, 0, "{}", outcome.err);
        outcome.out
    }

    pub fn lines(&self) -> Vec<Value> {
        self.folder.text("out.jsonl").lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Waits until the sink's net is what `cep run` finds, and gives how many matches that is.
    #[track_caller]
    pub fn agrees(&self) -> usize {
        agrees(&self.folder, &self.sources)
    }
}

/// Likewise for any folder that has what its sources have stored. `meta` may differ.
#[track_caller]
pub fn agrees(folder: &Folder, sources: &[&str]) -> usize {
    sources.iter().for_each(|source| folder.append(&format!("{source}.stored.jsonl"), ""));
    let sections = sources.iter().map(|source| format!("[sources.{source}]\nfile = \"{source}.stored.jsonl\"\n"));
    folder.file("stored.toml", format!("rules = [\"rules.cep\"]\n{}", sections.collect::<String>()));
    let standing = |text: String| -> BTreeMap<_, _> {
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(String::from);
        let core = |line: String| {
            serde_json::from_str(&line).map(|it: Value| json!([it["rule"], it["start"], it["end"], it["fields"]]))
        };
        net(whole).unwrap().into_iter().map(|(id, line)| (id, core(line).unwrap())).collect()
    };
    let (expected, began) = (standing(folder.cep("run --drain --sort stored.toml").out), Instant::now());
    while standing(folder.text("out.jsonl")) != expected && began.elapsed() < Duration::from_secs(90) {
        pause(100);
    }
    assert_eq!(standing(folder.text("out.jsonl")), expected);
    expected.len()
}

/// For so many seconds, gives ten times a second an order of just now, and the payment of every other one a second later.
pub fn trade(seconds: i64, mut take: impl FnMut(i64, String, String)) {
    let began = now();
    for id in 0..seconds * 10 {
        pause((began + 100 * id - now()).max(0) as u64);
        let payment = (id >= 10 && id % 2 == 0).then(|| order("Payment", id - 10, now()));
        take(id, order("Order", id, now()), payment.unwrap_or_default());
    }
}
