//! What large packs of rules need of the commands.

use serde_json::json;

use crate::folder::Folder;

const HELPED: &str = "event E { ts: time, n: int }
    hidden rule Odd { match E(n % 2 == 1) as e  emit { e.n } }
    rule Two { match Odd{2} as odd  within 1m  emit { all: list(odd.n) } }";

#[test]
fn a_hidden_rule_is_given_out_only_where_it_is_named() {
    let folder = Folder::with_rules(HELPED);
    let ran = folder.file("e.csv", "ts,n\n1,1\n2,2\n3,3\n").run("e.csv");
    assert_eq!((ran.clean_rows(), ran.err.contains("; 1 match, ")), (json!([[[1, 3]]]), true));
    let config = "rules = ['rules.cep']\nsources.e.file = 'e.csv'\nsinks.out = { file = 'out', rules = ['Odd'] }";
    assert_eq!(folder.file("c.toml", config).cep("run c.toml").clean_rows(), json!([[1], [3]]));
    let entries = "hidden rule Odd { match E(n > 1) as e  emit { e.n } }\n:matches\n:matches Odd";
    let said = folder.file("entries", entries).cep("repl rules.cep e.csv <entries").out;
    let ending = "Two { all: [2, 3] }  # at 3s\n1 match.\nOdd { n: 2 }  # at 2s\nOdd { n: 3 }  # at 3s\n2 matches.\n";
    assert!(said.ends_with(ending), "{said}");
}

#[test]
fn a_test_reads_its_lines_as_a_run_would() {
    let rules = r#"event Failed when message ~ /Failed password for (?<user>\S+)/ { timestamp: time }
        rule Alone { match Failed -> not Failed for 1m  by user  emit { user } }
        rule Each { match Failed }
        test "good" for Alone {
          line "2026-03-02T10:00:00Z web sshd[1]: Failed password for ann from 10.0.0.1"
          line "2026-03-02T10:00:05Z web sshd[1]: Failed password for bob from 10.0.0.1"
          at 56s
          expect Alone { user: "ann" }
        }
        test "bad" { line '{"message": "Failed password for ann"}'  expect none }"#;
    let ran = Folder::with_rules(rules).cep("test rules.cep");
    let told = "ok      \"good\"\nFAILED  \"bad\" at rules.cep:10\n  its line 1: rejected: ";
    assert!(ran.out.starts_with(told) && ran.out.ends_with("1 passed, 1 failed\n"), "{}{}", ran.out, ran.err);
}

#[test]
fn a_record_is_whole_in_any_format_and_a_field_is_the_first_that_it_has() {
    let folder = Folder::with_rules(
        "event E { ts: time, who: string = user.name or user or login, all: record }
        rule R { match E(all like '*needle*') as e  emit { e.who, e.all } }",
    );
    let nested = json!({"login": "c", "ts": 1, "user": {"name": "a", "keys": [{"deep": "a needle"}]}});
    let others = r#"{"ts": 2, "user": null, "LOGIN": "needle"}
        {"ts": 3, "needle": "is only a name"}"#;
    let rows = json!([["a", nested], ["needle", {"ts": 2, "user": null, "LOGIN": "needle"}]]);
    assert_eq!(folder.file("e.jsonl", format!("{nested}\n{others}")).run("e.jsonl").clean_rows(), rows);
    let rows = json!([["b", {"login": "c", "user": "b", "ts": "1", "note": "needle"}]]);
    assert_eq!(folder.file("e.csv", "login,user,ts,note\nc,b,1,needle\nc,b,2,x").run("e.csv").clean_rows(), rows);
}

#[test]
fn a_hundred_thousand_wildcards_are_one_test() {
    let patterns = Vec::from_iter((0..100_000).map(|at| format!("\"*/lib{at}/*.s?\""))).join(",");
    let folder = Folder::with_rules(&format!(
        "event E {{ ts: time, path: string }} rule R {{ match E(path ilike [{patterns}]) as e  emit {{ e.path }} }}"
    ));
    let ran = folder.file("e.csv", "ts,path\n1,/LIB99999/a.so\n2,/lib100000/a.so\n3,/lib7/a.s").run("e.csv");
    assert_eq!(ran.clean_rows(), json!([["/LIB99999/a.so"]]));
}

#[test]
fn always_ends_with_the_input_and_outlasts_no_wild_date() {
    let folder =
        Folder::with_rules("event E { ts: time } rule R { match E as e  over every 1s always  emit { n: count(e) } }");
    folder.file("e.csv", "ts\n10\n13\n").file("wild.csv", "ts\n10\n1000000000\n");
    assert_eq!(folder.run("e.csv").clean_rows(), json!([[1], [0], [0]]));
    assert_eq!(folder.run("e.csv --drain").clean_rows(), json!([[1], [0], [0], [1]]));
    assert_eq!(folder.run("wild.csv").out.lines().count(), 99_999);
}
