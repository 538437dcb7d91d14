//! Putting inputs in order, and what the user is told when that fails.

use serde_json::json;

use crate::folder::Folder;

const NAMING: &str = "event E { ts: time, name: string } rule Echo { match E as e emit { e.name } }";

#[test]
fn inputs_merge_by_time_then_as_listed_then_by_place() {
    let folder = Folder::with_rules(NAMING);
    folder.file("a.csv", "ts,name\n2,a1\n1,a2\n2,a3\n30,a4").file("b.csv", "ts,name\n2,b1\n20,b2");
    assert_eq!(folder.run("a.csv b.csv").clean_rows(), json!([["a2"], ["a1"], ["a3"], ["b1"], ["b2"], ["a4"]]));
    assert_eq!(folder.run("b.csv a.csv").clean_rows(), json!([["a2"], ["b1"], ["a1"], ["a3"], ["b2"], ["a4"]]));
}

#[test]
fn the_lateness_in_the_hint_is_enough() {
    let folder = Folder::with_rules(NAMING);
    let ran = folder.file("a.csv", "ts,name\n100,c\n95,b\n94,a").run("a.csv");
    assert_eq!((ran.code, ran.rows()), (1, json!([["b"], ["c"]])));
    assert_eq!(
        ran.told("hint: --late"),
        ["hint: --lateness 6s would have admitted the late records, and --sort takes any order"]
    );
    for cure in ["--lateness 6s", "--sort"] {
        assert_eq!(folder.run(&format!("a.csv {cure}")).clean_rows(), json!([["a"], ["b"], ["c"]]));
    }
}

#[test]
fn a_wrong_date_is_named_as_the_cause() {
    let rows = "ts,name\n2025-01-31 12:00,a\n2052-01-31 12:01,b\n2025-01-31 12:02,c\n2025-01-31 12:03,d";
    assert_eq!(
        Folder::with_rules(NAMING).file("a.csv", rows).run("a.csv").told("hint: a.csv"),
        ["hint: a.csv:3 threw the clock ahead to 2052-01-31T12:01:00Z, which made 2 records late; is its date right?"]
    );
}

#[test]
fn a_first_line_that_others_bear_out_is_not_blamed() {
    let rows = "ts,name\n2025-01-31 12:00,a\n2025-01-31 12:01,b\n1970-01-01 00:00,c";
    let ran = Folder::with_rules(NAMING).file("a.csv", rows).run("a.csv");
    assert_eq!((ran.rows(), ran.told("hint: a.csv")), (json!([["a"], ["b"]]), vec![]));
}

#[test]
fn an_absence_needs_some_input_to_reach_its_deadline() {
    let folder = Folder::with_rules(
        "event Order { ts: time, id: int } event Payment { ts: time, id: int }
         rule Unpaid { match Order -> not Payment by id within 30s }",
    );
    folder.file("orders.csv", "ts,id\n0,1\n5,2\n6,3\n7,4").file("payments.csv", "ts,id\n29,1\n36,9");
    let ran = folder.run("Order=orders.csv Payment=payments.csv");
    assert_eq!(ran.clean_rows(), json!([[2], [3]]));
    assert_eq!(
        ran.err,
        "6 records read, 0 ignored, 0 rejected, 0 late; 2 matches, 1 still open\n\
         hint: what is still open rests on time after the input's end; --drain reports it\n"
    );
    assert_eq!(folder.run("Order=orders.csv Payment=payments.csv --drain").clean_rows(), json!([[2], [3], [4]]));
}
