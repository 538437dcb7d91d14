//! Times from two fields, records without one, zones, and values in the spellings of real logs.

use serde_json::json;

use crate::folder::Folder;

#[test]
fn a_time_is_joined_from_two_fields_or_groups_and_given_whole_in_tests() {
    let folder = Folder::with_rules(
        r#"event E when message ~ /^(?<day>\S+) at (?<clock>\S+)/ { ts: time("%d/%m/%y %H.%M") = day + clock }
           rule R { match E as e  emit { e.ts } }
           test "t" { at 5s E { }  expect R }"#,
    );
    assert_eq!(folder.file("a.log", "01/02/25 at 13.05").run("a.log").clean_rows(), json!([["2025-02-01T13:05:00Z"]]));
    assert_eq!(folder.cep("test rules.cep").code, 0);
    let folder = Folder::with_rules("event E { ts: time = date + time } rule R { match E }");
    let ran = folder.file("a.csv", "date,time\n2025-01-31,\n").run("a.csv");
    assert_eq!(ran.told("a.csv"), ["a.csv:2: rejected: it has no time: `date + time` is missing or empty"]);
    let ran = Folder::with_rules("event E { name: string = first + last }").cep("check rules.cep");
    assert_eq!(ran.told("error: only"), ["error: only a time can be joined from two fields"]);
}

#[test]
fn a_record_without_a_time_goes_with_the_one_before_at_any_block_s_edge() {
    let folder = Folder::with_rules(
        r"event Timed when message ~ /^(?<ts>\d+) / { ts: time }  event Trace when message ~ /^at / { }
          rule R { match Trace as t  emit { at: time(t) } }
          rule Quiet { match Timed -> not Timed  within 1m }",
    );
    let lines: String = (1..3_000).map(|second| format!("{second} x\nat {}\n", "y".repeat(700))).collect();
    folder
        .file("a.log", format!("{}{lines}", format!("at {}\n", "y".repeat(200_000)).repeat(3)))
        .file("untimed.log", "at some time\n");
    let times = [1; 3]
        .into_iter()
        .chain(1..3_000)
        .map(|second| json!([jiff::Timestamp::from_second(second).unwrap().to_string()]));
    let expected: serde_json::Value = times.collect();
    for flags in ["--threads 1", "--threads 3 --lateness 0s"] {
        assert!(folder.run(&format!("a.log {flags}")).clean_rows() == expected, "{flags}");
    }
    // The time of the run does not show that the log had nothing more.
    assert!(!folder.run("a.log untimed.log").out.contains("Quiet"));
}

#[test]
fn zones_need_no_database_on_the_system() {
    let folder = Folder::echoing("ts: time, n: int");
    folder.file("a.csv", "ts,n\n2025-07-01 12:00,1\n2025-07-01 12:00 CST,2").file("zones/Only", "");
    let ran =
        folder.command("run rules.cep a.csv --tz America/Chicago").env("TZDIR", folder.path("zones")).output().unwrap();
    let rows: serde_json::Value = str::from_utf8(&ran.stdout).unwrap().lines().map(crate::folder::fields_of).collect();
    assert_eq!(rows, json!([["2025-07-01T17:00:00Z", 1], ["2025-07-01T18:00:00Z", 2]]));
}

#[test]
fn addresses_and_masks_as_windows_writes_them() {
    let folder = Folder::with_rules(
        "event E { ts: time, ip: ip, mask: int, text: string }
         rule R { match E as e  emit { e.ip, is_success: e.mask == 0x8020000000000000, e.text } }",
    );
    folder.file("a.csv", "ts,ip,mask,text\n1,-,0x8020000000000000,-\n2,fe80::1%4,-,\n3,[::1],0X10,");
    assert_eq!(
        folder.run("a.csv").clean_rows(),
        json!([[null, true, "-"], ["fe80::1", false, ""], ["::1", false, ""]])
    );
}
