//! CSV as people save it gives the clean result, or a message with the cause.

use serde_json::json;

use crate::folder::Folder;

const FIELDS: &str = "ts: time, order_id: int, total: float, note: string";

#[test]
fn every_way_of_saving_gives_the_same_matches() {
    let folder = Folder::echoing(FIELDS);
    let clean = "ts,order_id,total,note\n2025-01-31 12:00:00,1001,1234.5,café\n2025-01-31 12:01:00,1002,0.25,\"a, \"\"b\"\"\"\n";
    let expected = folder.file("a.csv", clean).run("a.csv");
    assert_eq!(
        expected.clean_rows(),
        json!([["2025-01-31T12:00:00Z", 1001, 1234.5, "café"], ["2025-01-31T12:01:00Z", 1002, 0.25, "a, \"b\""]])
    );
    let utf16 =
        |order: fn(u16) -> [u8; 2]| format!("\u{feff}{clean}").encode_utf16().flat_map(order).collect::<Vec<_>>();
    let variants: [Vec<u8>; _] = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        clean.replace('\n', "\r").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        clean.trim_end().into(),
        clean.replace("ts,order_id,total,note", " TS , Order ID,\"Total\" ,Note,,").into(),
        format!("Orders, January\nTotal\n,,,\n\n{}", clean.replace("é\n", "é\n\n,,,\n")).into(),
        clean.replace("é\n", "é\nts,order_id,total,note\n").into(),
        "sep=;\nts;order_id;total;note\n31.01.2025 12:00;1.001;1.234,5;café\n31.01.2025 12:01;1.002;0,25;\"a, \"\"b\"\"\"".into(),
        "note\tts\ttotal\torder_id\ncafé\t2025/01/31 12:00\t1,234.50\t1,001\na, \"b\"\t2025/01/31 12:01\t.25\t1002.0".into(),
        "ts | order_id | total | note\n2025-01-31T12:00Z | 1001 | 1234.5 | café\n2025-01-31T12:01Z | 1002 | 0.25 | a, \"b\"".into(),
    ];
    for bytes in variants {
        let ran = folder.file("a.csv", &bytes).run("a.csv");
        assert_eq!((ran.code, &ran.out), (0, &expected.out), "{}\n{}", String::from_utf8_lossy(&bytes), ran.err);
    }
}

#[test]
fn a_title_is_passed_over_aloud_and_lines_keep_their_numbers() {
    let ran = Folder::echoing(FIELDS)
        .file("a.csv", "Orders\n\nts,order_id,total,note\n1,1,1,\"two\nlines\"\n2,x,1,\n")
        .run("a.csv");
    assert_eq!(
        ran.told("a.csv"),
        ["a.csv: passed over 1 line above the header", "a.csv:6: bad value: `order_id`: \"x\" is not a number"]
    );
}

#[test]
fn a_bad_row_costs_no_other() {
    let rows = "ts,note,n\n1,\"open,1\n2,\"fine\",2\n3,a,b,3\n4,short\n5,\"open again,5\n6,last,6\n";
    let ran = Folder::echoing("n: int, note: string, ts: time").file("a.csv", rows).run("a.csv");
    let notes: Vec<_> = ran.rows().as_array().unwrap().iter().map(|row| json!([row[0], row[1]])).collect();
    assert_eq!(json!(notes), json!([[1, "\"open"], [2, "fine"], [null, "short"], [5, "\"open again"], [6, "last"]]));
    assert_eq!(
        ran.told("a.csv"),
        [
            "a.csv:2: bad value: it has a quote that is never closed",
            "a.csv:4: rejected: it has more cells than the header: put quotes around a value that holds the separator",
            "a.csv:6: bad value: it has a quote that is never closed",
        ]
    );
}

#[test]
fn what_has_two_readings_is_not_guessed() {
    let folder = Folder::echoing("ts: time, total: float");
    let told = |text: &str| folder.file("a.csv", text).run("a.csv").err.lines().next().unwrap().to_owned();
    assert_eq!(
        told("ts,total\n01/02/2025 12:00,1"),
        "a.csv:2: rejected: `ts`: \"01/02/2025 12:00\" may have the day or the month first: declare its layout, as in \
         time(\"%d/%m/%Y %H:%M:%S\")"
    );
    assert_eq!(
        told("ts,total\n1,\"1,234\""),
        "a.csv:2: bad value: `total`: \"1,234\" is ambiguous: its comma may mark decimals or thousands; write a decimal point, or no comma"
    );
    assert_eq!(
        told("ts,total\n45688.5,1"),
        "warning: the times were read as counts since 1970, and end at 1970-01-01T12:41:28.5Z; if they are a spreadsheet's day \
         numbers, save them as dates"
    );
    assert_eq!(
        told("ts,total,note\n1,1,\"a\n2,2,b\n3,3,5\"\n"),
        "a.csv:2: bad value: a quoted cell holds the next lines, which look like rows: is its quote a stray one?"
    );
    assert_eq!(folder.file("a.csv", "ts,total\n1,1.234\n1,\"2,5\"").run("a.csv").clean_rows()[0][1], 1.234);
    assert_eq!(told("ts,total,total\n1,2,3"), "error: cannot read a.csv: two columns are named \"total\": rename one");
    assert_eq!(
        told("1,2\n3,4"),
        "error: cannot read a.csv: it has no header: none of its first 20 rows names a declared field; the first is \"1,2\""
    );
}

#[test]
fn tables_are_read_like_inputs_from_beside_their_rules() {
    let folder = Folder::with_rules("");
    folder.file("a.csv", "ts,host\n1,web\n2,db").file(
        "rules/hosts.cep",
        "event E { ts: time, host: string } table Hosts from \"hosts.csv\" { host: string, load: float }
         rule Echo { match E(host in Hosts) as e emit { load: Hosts[e.host].load } }",
    );
    let run_with = |table: &str| folder.file("rules/hosts.csv", table).cep("run rules/hosts.cep a.csv");
    assert_eq!(run_with("Hosts\nLoad;Host\n0,5;db\n").clean_rows(), json!([[0.5]]));
    let refusal = "error: --rejects would overwrite rules/hosts.csv, which this run reads\n";
    assert_eq!(folder.cep("run rules/hosts.cep a.csv --rejects rules/hosts.csv").err, refusal);
    for (table, reason) in [
        ("host,load\ndb,high\n", "rules/hosts.csv:2: `load`: \"high\" is not a number"),
        ("host,lode\ndb,1\n", "no row of rules/hosts.csv has a `load`"),
    ] {
        let ran = run_with(table);
        assert_eq!((ran.code, ran.told("error")), (2, vec![&*format!("error: cannot load this table: {reason}")]));
    }
}
