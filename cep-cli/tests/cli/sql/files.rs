//! Tables of files for which nothing is declared.

use std::fs::{self, File};
use std::process::Stdio;

use cep_io::infer::SAMPLE_RECORDS;

use crate::folder::Folder;

#[test]
fn every_format_is_a_table() {
    let folder = Folder::with_rules("");
    let clf = r#"10.0.0.1 - - [02/Mar/2026:10:00:00 +0100] "GET / HTTP/1.1" 404 -"#;
    for (file, text, query, answer) in [
        ("t.jsonl", r#"{"a": {"b": 1}, "tags": ["x", "y"]}"#, "a.b + 1 as n, tags[2] as v", "2,y"),
        ("t.csv", "\u{feff}zip;price\r\n007;1,5\r\n", "price * 2 as n, zip as v", "3.0,007"),
        ("t.logfmt", "took=1m30s level=warn", "took as n, level as v", "90.0,warn"),
        ("t.clf", clf, "status + 1 as n, timestamp as v", "405,2026-03-02T09:00:00Z"),
        ("t.log", "disk full", "length(message) as n, upper(message) as v", "9,DISK FULL"),
    ] {
        assert_eq!(folder.file(file, text).answer(&format!("select {query} from t"), file), format!("n,v\n{answer}\n"));
    }
}

#[test]
fn plain_lines_are_rows_whether_or_not_they_have_a_time() {
    let lines = "Jan 31 12:00:00 gate a: one\n2025-01-31 12:00:01 two\n2025-01-31 12:00:02 three\nfour\n";
    assert_eq!(
        Folder::with_rules("").file("t.log", lines).answer("select * from t", "t.log"),
        format!("message\n{lines}")
    );
}

#[test]
fn no_time_is_guessed_in_silence() {
    let folder = Folder::with_rules("");
    for rows in ["account\n1000000001\n1000000002\n", "t\n0.5\n1.5\n"] {
        assert_eq!(folder.file("t.csv", rows).answer("select * from t", "t.csv"), rows);
    }
    let ran = folder.file("t.csv", "day,n\n01/02/2025,1\n").sql("select day from t", "t.csv");
    assert_eq!(
        ran.err,
        "warning: `day` of t.csv was read as \"%m/%d/%Y\", and \"%d/%m/%Y\" fits too; to choose, declare it for --rules\n"
    );
    assert_eq!(folder.answer("select n from t", "t.csv"), "n\n1\n");
}

#[test]
fn times_get_their_zone_and_year_as_in_a_run() {
    let folder = Folder::with_rules("");
    folder.file("t.log", "Dec 31 23:30:00 h app: old\nJan  1 01:30:00 h app: new\n");
    assert_eq!(
        folder.answer("select timestamp from t", "t.log --format syslog --year 2020 --tz Europe/Berlin"),
        "timestamp\n2020-12-31T22:30:00Z\n2021-01-01T00:30:00Z\n"
    );
    folder.file("t.csv", "ts,n\n2026-01-01 10:00:00,1\n,2\n2026-01-01 11:00:00,3\n");
    assert_eq!(folder.answer("select count(*) as n, count(ts) as timed from t", "t.csv"), "n,timed\n3,2\n");
}

#[test]
fn several_files_make_one_table() {
    let folder = Folder::with_rules("");
    folder.file("web-1.csv", "n,note\n1,\n").file("b.jsonl", r#"{"n": 2.5, "note": 7, "more": true}"#);
    let both = "n,note,more\n1.0,,\n2.5,7,true\n";
    assert_eq!(folder.answer("select * from t", "t=web-1.csv t=b.jsonl"), both);
    assert_eq!(folder.answer("select * from events", "web-1.csv b.jsonl"), both);
    assert_eq!(folder.answer("select n from web_1", "web-1.csv b.jsonl"), "n\n1\n");
    assert_eq!(folder.answer("select source from events", "web-1.csv b.jsonl"), "source\nweb-1.csv\nb.jsonl\n");
    assert_eq!(folder.answer("select *, source from web_1", "web-1.csv"), "n,note,source\n1,,web-1.csv\n");
}

#[test]
fn standard_input_can_be_read_twice_and_leaves_no_file() {
    let folder = Folder::with_rules("");
    folder.file("t.jsonl", "{\"n\": 1}\n{\"n\": 2}\n").file("tmp/.keep", "");
    let mut command = folder.command("sql --output csv");
    command.args(["select sum(a.n * b.n) as n from stdin a, stdin b", "-"]).env("TMPDIR", folder.path("tmp"));
    let output = command.stdin(Stdio::from(File::open(folder.path("t.jsonl")).unwrap())).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "n\n9\n");
    assert_eq!(fs::read_dir(folder.path("tmp")).unwrap().count(), 1);
}

#[test]
fn what_comes_after_the_sample_is_neither_lost_nor_mistyped() {
    let early = r#"{"size": 1, "code": 2, "id": 3, "tag": "a", "gone": null, "owner": null}"#;
    let late = r#"{"size": 1.5, "code": "n/a", "id": 18446744073709551615, "tag": ["b", "c"], "gone": 10,
        "owner": {"zip": "007"}, "new": {"at": "2026-01-01T00:00:00Z", "ok": true}}"#;
    let folder = Folder::with_rules("");
    folder.file("t.jsonl", format!("{early}\n").repeat(SAMPLE_RECORDS + 5) + &late.replace('\n', ""));
    assert_eq!(
        folder.answer("describe t", "t.jsonl"),
        "column,type\nsize,float\ncode,string\nid,string\ntag,[string]\ngone,int\nowner.zip,string\n\
         new.at,time\nnew.ok,bool\nsource,string\n"
    );
    assert_eq!(
        folder.answer("select size, code, id, tag[2] as tag, gone, owner.zip from t where new.ok", "t.jsonl"),
        "size,code,id,tag,gone,owner.zip\n1.5,n/a,18446744073709551615,c,10,007\n"
    );
    folder.file("t.csv", format!("a,b\n{}2.5,9\n1,10\n", "1,\n".repeat(SAMPLE_RECORDS + 5)));
    assert_eq!(folder.answer("select max(a) as a, max(b) as b from t", "t.csv"), "a,b\n2.5,10\n");
}

#[test]
fn a_bad_record_is_reported_once_however_often_it_is_read() {
    let folder = Folder::with_rules("");
    folder.file("t.csv", "a,b\n1,2\n3,4,5\n6,7\n");
    let ran = folder.sql("select count(*) as n from t x join t y using (a)", "t.csv");
    assert_eq!((ran.code, ran.out.as_str()), (1, "n\n2\n"));
    assert_eq!(
        ran.err,
        "t.csv:3: rejected: it has more cells than the header: put quotes around a value that holds the separator\n\
         1 rejected, 0 late, 0 bad values\n"
    );
}

#[test]
fn a_bad_time_is_reported_to_the_queries_that_read_it() {
    let folder = Folder::with_rules("");
    folder.file("t.csv", format!("ts,n\n{}2026-13-45 00:00:00,1\n", "2026-01-01 00:00:00,1\n".repeat(20)));
    assert_eq!(folder.answer("select sum(n) as n from t", "t.csv"), "n\n21\n");
    let ran = folder.sql("select count(ts) as n from t", "t.csv");
    assert_eq!((ran.code, ran.out.as_str(), ran.told("t.csv:22: bad value: `ts`").len()), (1, "n\n20\n", 1));
}

#[test]
fn names_are_written_as_people_write_them() {
    let folder = Folder::with_rules("");
    let record = r#"{"userId": 1, "user": "u", "User": "U", "@tag": "t", "Order ID": 2, "process": {"Name": "sh"},
        "start": 3, "end": 5, "offset": 6, "a-b": {"c": 7}}"#;
    folder.file("Log.json", record.replace('\n', ""));
    for (query, answer) in [
        ("select userId, USERID + 1 as Next from log order by next", "userId,Next\n1,2\n"),
        ("select user, User from LOG", "user,User\nu,U\n"),
        ("select @tag, tag || '!' as v from Log", "'@tag,v\nt,t!\n"),
        ("select * from (select \"@tag\" from Log) where @TAG = 't'", "'@tag\nt\n"),
        ("select order_id, \"Order ID\" + `Order ID` as v from Log", "order_id,v\n2,4\n"),
        ("select l.process.name from Log L where PROCESS.NAME = 'sh' group by process.Name", "process.Name\nsh\n"),
        (
            "select start, end, offset, case when end > 4 then end - start end as v from Log",
            "start,end,offset,v\n3,5,6,2\n",
        ),
        ("with Sums as (select sum(a_b.c) Total from log) select total from sums", "total\n7\n"),
        ("select a.user, b.user, count(*) from log a, log b group by 1, 2", "user,b.user,count(*)\nu,u,1\n"),
    ] {
        assert_eq!(folder.answer(query, "Log.json"), answer);
    }
}

#[test]
fn lists_of_objects_get_the_members_of_all_files() {
    let folder = Folder::with_rules("");
    folder.file("a.json", r#"{"peers": [{"name": "x", "load": 1}]}"#);
    folder.file("b.json", r#"{"peers": [{"up": true, "load": 0.5}]}"#);
    let query = "select p.name as name, p.load as load, p.up as up from (select unnest(peers) as p from events)";
    assert_eq!(folder.answer(query, "a.json b.json"), "name,load,up\nx,1.0,\n,0.5,true\n");
}

#[test]
fn one_record_far_into_a_file_can_add_a_column_or_change_a_type() {
    let usual = "{\"n\": 7, \"code\": \"12\", \"s\": \"some text, so that there are several blocks\"}\n".repeat(15_000);
    for (odd, column, expected) in [
        (r#"{"new": true}"#, "new", "true"),
        (r#"{"n": "007"}"#, "n", "007"),
        (r#"{"n": 2.5}"#, "n", "2.5"),
        (r#"{"code": 13}"#, "code + 1", "14"),
        (r#"{"s": {"inner": 3}}"#, "\"s.inner\"", "3"),
    ] {
        let folder = Folder::with_rules("");
        folder.file("a.jsonl", format!("{usual}{odd}\n"));
        assert_eq!(
            folder.answer(&format!("select {column} as it from a offset 15000"), "a.jsonl"),
            format!("it\n{expected}\n")
        );
    }
}
