//! `check`, `test` and `completions`, and what keeps `run` from starting.

use std::fs;
use std::process::Command;

use crate::folder::Folder;

const HOT: &str =
    "event Reading { ts: time, temp: float }\nrule Hot { match Reading(temp > 30) as r emit { r.temp } }\n";

#[test]
fn check_counts_what_it_found_or_shows_every_mistake() {
    let folder = Folder::with_rules(&format!("\u{feff}# saved oddly\r{}", HOT.replace('\n', "\r\n")));
    assert_eq!(folder.cep("check rules.cep").out, "ok: 1 event type, 1 rule, 0 tests\n");
    let ran = folder
        .file("more.cep", "rule A { match Reading(tmep > 1) }\nrule B { match Hat }")
        .cep("check rules.cep more.cep");
    assert_eq!((ran.code, ran.told(" --> ")), (2, vec![" --> more.cep:1:24", " --> more.cep:2:16"]));
}

#[test]
fn check_points_out_a_decoy_and_still_succeeds() {
    let rule = "rule Back { match Hot -> Reading as b -> Reading(temp == b.temp) within 1m }";
    let ran = Folder::with_rules(&format!("{HOT}{rule}")).cep("check rules.cep");
    assert_eq!((ran.code, ran.told("warning").len(), ran.told(" --> ")), (0, 1, vec![" --> rules.cep:3:26"]));
}

#[test]
fn warnings_fail_a_check_that_denies_them() {
    let folder = Folder::with_rules(HOT);
    assert_eq!(folder.cep("check --deny-warnings rules.cep").code, 0);
    let ran =
        folder.file("odd.cep", "rule Odd { match Reading(false) }").cep("check --deny-warnings rules.cep odd.cep");
    assert_eq!((ran.code, ran.out.as_str(), ran.told("warning")), (1, "", vec!["warning: no event can fit this step"]));
}

/// A random condition on the int `n`, the float `v` and the list `l`, whose constants are 0, 1 and 2.
fn condition(random: &mut fastrand::Rng, depth: u8) -> String {
    let (field, constant) = (["n", "v"][random.usize(..2)], random.u8(..3));
    let comparison = ["==", "!=", "<", "<=", ">", ">="][random.usize(..6)];
    match random.u8(if depth == 0 { 0..6 } else { 5..10 }) {
        0 | 1 => format!("{field} {comparison} {constant}"),
        2 => format!("{constant} {comparison} {field}"),
        3 => format!("{field} is null"),
        4 => format!("l == {constant}"),
        5 => format!("{field} in [{constant}, 2]"),
        6 => format!("not ({})", condition(random, depth - 1)),
        7 => format!("({}) or ({})", condition(random, depth - 1), condition(random, depth - 1)),
        _ => format!("({}) and ({})", condition(random, depth - 1), condition(random, depth - 1)),
    }
}

#[test]
fn no_event_fits_a_step_that_check_says_none_can() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut rule = |at| {
        format!(
            "rule R{at} {{ match E(({}) and ({})) suppress 1d }}\n",
            condition(&mut random, 3),
            condition(&mut random, 2)
        )
    };
    let folder = Folder::with_rules(&(1..=300).map(&mut rule).collect::<String>());
    let mut events = String::new();
    for n in ["null", "-1", "0", "1", "2", "3"] {
        for v in ["null", "-1", "0", "0.5", "1", "1.5", "2", "3"] {
            events.extend(
                ["[]", "[0]", "[1, 2]", "[0, 1, 2]"].map(|l| format!("{{\"ts\":1,\"n\":{n},\"v\":{v},\"l\":{l}}}\n")),
            );
        }
    }
    folder.file("e.cep", "event E { ts: time, n: int, v: float, l: [int] }").file("e.jsonl", events);
    let (checked, matches) = (folder.cep("check rules.cep e.cep"), folder.run("e.cep e.jsonl").out);
    let warned: Vec<_> =
        checked.err.split("--> rules.cep:").skip(1).map(|rest| rest.split(':').next().unwrap()).collect();
    assert!((20..100).contains(&warned.len()) && matches.lines().count() > 100, "{}", checked.err);
    for line in warned {
        assert!(!matches.contains(&format!("\"R{line}\"")), "rule {line} matched");
    }
}

#[test]
fn junit_has_a_suite_for_each_file_and_keeps_text_as_text() {
    let folder = Folder::with_rules(&format!("{HOT}test \"cool\" {{ at 0s expect none }}"));
    folder.file("more.cep", r#"test "<b> & \u0007\uffff" { at 1s Reading { temp: 31 } expect none }"#);
    let ran = folder.cep("test rules.cep more.cep --junit reports/cep.xml");
    assert_eq!((ran.code, ran.out), (1, folder.cep("test rules.cep more.cep").out));
    assert_eq!(
        fs::read_to_string(folder.path("reports/cep.xml")).unwrap(),
        r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="cep" tests="2" skipped="0" failures="1" errors="0">
    <testsuite name="rules.cep" tests="1" skipped="0" errors="0" failures="0">
        <testcase name="cool" classname="rules.cep"/>
    </testsuite>
    <testsuite name="more.cep" tests="1" skipped="0" errors="0" failures="1">
        <testcase name="&lt;b&gt; &amp; �" classname="more.cep">
            <failure message="more.cep:1: the matches are not those expected">  expected: none
  found:
  &gt; Hot { temp: 31.0 }  # at 1s
</failure>
        </testcase>
    </testsuite>
</testsuites>
"#
    );
}

#[test]
fn junit_does_not_overwrite_rules_or_tables() {
    let folder = Folder::with_rules(r#"table T from "t.csv" { k: int }"#);
    folder.file("t.csv", "k\n1").file("first.cep", HOT);
    for path in ["first.cep", "./t.csv"] {
        let ran = folder.cep(&format!("test --junit {path} rules.cep"));
        let reason = format!("error: --junit would overwrite {path}: name a file for the report, such as report.xml\n");
        assert_eq!((ran.code, ran.err), (2, reason));
    }
}

#[test]
fn bash_completes_commands_flags_and_their_values() {
    let script = Folder::with_rules("").cep("completions bash").out;
    for (words, offered) in [("che", "check"), ("check --den", "--deny-warnings"), ("run --output par", "parquet")] {
        let ask = format!(
            r#"COMP_WORDS=(cep {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
               _cep cep "${{COMP_WORDS[COMP_CWORD]}}" "${{COMP_WORDS[COMP_CWORD - 1]}}"; echo "${{COMPREPLY[@]}}""#
        );
        let output = Command::new("bash").args(["-c", &format!("{script}\n{ask}")]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap().trim(), offered);
    }
}

#[test]
fn a_failed_test_shows_expected_against_found() {
    let tests = r#"test "cool" { at 0s Reading { temp: 3.0 } expect none }
        test "hot" { at 1s Reading { temp: 31.0 } at 2m Reading { temp: 32.5 } expect Hot { temp: 31.0 } expect Hot { temp: 33.0 } }
        test "missing" { at 0s expect Hot {} }"#;
    let ran = Folder::with_rules(&format!("{HOT}{tests}")).cep("test rules.cep");
    assert_eq!(ran.code, 1);
    assert_eq!(
        ran.out,
        r#"ok      "cool"
FAILED  "hot" at rules.cep:4
  expected:
    Hot { temp: 31.0 }
  > Hot { temp: 33.0 }
  found:
    Hot { temp: 31.0 }  # at 1s
  > Hot { temp: 32.5 }  # at 2m
FAILED  "missing" at rules.cep:5
  expected:
  > Hot {}
  found: none
1 passed, 2 failed
"#
    );
}

#[test]
fn a_run_that_cannot_start_says_why_and_touches_nothing() {
    let folder = Folder::with_rules(HOT);
    folder
        .file("a.csv", "ts,temp\n1,40")
        .file("a.dat", "\u{7f}ELF\0\u{1}\0\u{1}\0\u{1}\0\u{1}\0")
        .file("none.cep", "event E { ts: time }")
        .file("blank.cep", "# to do\n");
    for (arguments, reason) in [
        ("run a.csv", "no rules: name a file that ends in .cep"),
        ("run rules.cep", "no input: name a file, or `-` for standard input"),
        ("run rules.cep - -", "standard input can be read only once"),
        ("run rules.cep a.csv b.csv --output csv", "cannot read b.csv: No such file or directory (os error 2)"),
        ("run rules.cep a.dat", "cannot read a.dat: it is neither text nor Parquet; UTF-16 needs a byte order mark"),
        ("run none.cep a.csv", "there is no rule in none.cep"),
        ("why none.cep a.csv", "there is no rule in none.cep"),
        ("check blank.cep", "there is no rule in blank.cep"),
        ("test blank.cep", "there is no rule in blank.cep"),
        ("run rules.cep Raeding=a.csv", "there is no event type `Raeding`; did you mean `Reading`?"),
        ("run rules.cep a.csv --rejects ./a.csv", "--rejects would overwrite ./a.csv, which this run reads"),
        ("run rules.cep - --rejects a.csv <a.csv", "--rejects would overwrite a.csv, which this run reads"),
        ("run rules.cep a.csv --rejects rules.cep", "--rejects would overwrite rules.cep, which this run reads"),
        (
            "run rules.cep a.csv --lateness 5",
            "invalid value '5' for '--lateness <DURATION>': write a number with a unit, such as 500ms, 30s, 5m or 2h",
        ),
    ] {
        let ran = folder.cep(arguments);
        assert_eq!((ran.code, ran.out.as_str(), ran.told("error")), (2, "", vec![&*format!("error: {reason}")]));
    }
    assert_eq!(folder.run("a.csv").clean_rows(), serde_json::json!([[40.0]]));
}

#[test]
fn a_table_needs_its_header_even_without_rows() {
    let folder =
        Folder::with_rules("table T from \"t.csv\" { ip: ip }  event E { ip: ip }  rule R { match E(ip in T) }");
    for (text, error) in [
        ("", Some("t.csv is empty: a table without rows still needs its header")),
        ("\u{feff}\r\n,\r\n", Some("t.csv is empty: a table without rows still needs its header")),
        (
            "10.0.0.1\n",
            Some(
                "cannot read t.csv: it has no header: none of its first 20 rows names a declared field; the first is \"10.0.0.1\"",
            ),
        ),
        ("ip\n", None),
    ] {
        let expected = Vec::from_iter(error.map(|error| format!("error: cannot load this table: {error}")));
        assert_eq!(folder.file("t.csv", text).cep("check rules.cep").told("error: cannot"), expected);
    }
}

#[test]
fn check_takes_a_config_and_names_the_key_that_is_wrong() {
    let folder = Folder::with_rules(HOT);
    let check = |more: &str| {
        folder.file("c.toml", format!("rules = [\"rules.cep\"]\n[sources.a]\nhttp = true\n{more}")).cep("check c.toml")
    };
    assert_eq!(check("").out, folder.cep("check rules.cep").out);
    for (more, error) in [
        ("lateness = 5", ", line 4: sources.a.lateness: write it in quotes and with a unit, such as \"30s\""),
        ("year = \"last\"", ", line 4: sources.a.year: invalid type: string \"last\", expected i16"),
        ("tz = Europe/Berlin", ", line 4: sources.a.tz: string values must be quoted, expected literal string"),
        ("type = \"Raeding\"", ": sources.a.type: there is no event type `Raeding`; did you mean `Reading`?"),
        ("[sinks.b]\nrules = [\"Hto\"]", ": sinks.b.rules: there is no rule `Hto`; did you mean `Hot`?"),
    ] {
        let ran = check(more);
        assert_eq!((ran.code, ran.err), (2, format!("error: in c.toml{error}\n")));
    }
}
