//! The output formats.

use std::process::Stdio;

use serde_json::json;

use crate::folder::Folder;

fn two_rules() -> Folder {
    let folder = Folder::with_rules(
        r#"event E { ts: time, n: int, text: string }
           rule Text { match E(n < 0) as e emit { e.text, e.n } }
           rule Sum { meta { level: 2 } match E(n > 0){2} as e within 1m emit { id: list(e.n), took: time(e) - first(e.ts), n: sum(e.n) } }"#,
    );
    folder.file("a.jsonl", "{\"ts\":1,\"n\":-1,\"text\":\"=1+2\"}\n{\"ts\":2,\"n\":1}\n{\"ts\":3.5,\"n\":2}\n{\"ts\":4,\"n\":-2,\"text\":\"日本\\u001b,\\n\"}");
    folder
}

fn ids(folder: &Folder) -> Vec<String> {
    let id = |line: &str| serde_json::from_str::<serde_json::Value>(line).unwrap()["id"].as_str().unwrap().to_owned();
    folder.run("a.jsonl").out.lines().map(id).collect()
}

#[test]
fn csv_has_a_column_for_every_field_and_no_formula() {
    let folder = two_rules();
    let [first, second, third] = &ids(&folder)[..] else { panic!("three matches") };
    assert_eq!(
        folder.run("a.jsonl --output csv").out,
        format!(
            "rule,id,start,end,text,n,fields.id,took,meta.level\n\
             Text,{first},1970-01-01T00:00:01Z,1970-01-01T00:00:01Z,'=1+2,-1,,,\n\
             Sum,{second},1970-01-01T00:00:02Z,1970-01-01T00:00:03.5Z,,3,\"[1,2]\",1.5,2\n\
             Text,{third},1970-01-01T00:00:04Z,1970-01-01T00:00:04Z,\"日本\u{1b},\n\",-2,,,\n"
        )
    );
}

#[test]
fn a_table_lines_up_and_cannot_command_the_terminal() {
    assert_eq!(
        two_rules().run("a.jsonl --output table").out,
        "rule  start                 end                     text           n   id     took  meta.level\n\
         Text  1970-01-01T00:00:01Z  1970-01-01T00:00:01Z    =1+2           -1\n\
         Sum   1970-01-01T00:00:02Z  1970-01-01T00:00:03.5Z                 3   [1,2]  1.5   2\n\
         Text  1970-01-01T00:00:04Z  1970-01-01T00:00:04Z    日本\\u{1b},\\n  -2\n"
    );
}

#[test]
fn parquet_output_reads_back() {
    let written = two_rules().run("a.jsonl --output parquet").bytes;
    let reader = Folder::echoing(
        "end: time, rule: string, text: string, n: int, fields.id: [int], took: duration, meta.level: int",
    );
    assert_eq!(
        reader.file("matches.parquet", written).run("matches.parquet").clean_rows(),
        json!([
            ["1970-01-01T00:00:01Z", "Text", "=1+2", -1, null, null, null],
            ["1970-01-01T00:00:03.5Z", "Sum", null, 3, [1, 2], 1.5, 2],
            ["1970-01-01T00:00:04Z", "Text", "日本\u{1b},\n", -2, null, null, null],
        ])
    );
}

#[test]
fn a_reader_that_leaves_ends_the_run_quietly() {
    let folder = Folder::echoing("ts: time");
    folder.file("a.csv", format!("ts\n{}", "1\n".repeat(20_000)));
    for format in ["jsonl", "csv", "table"] {
        let mut command = folder.command(&format!("run rules.cep a.csv --output {format}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        drop(child.stdout.take());
        let ended = child.wait_with_output().unwrap();
        assert_eq!((ended.status.code(), ended.stderr), (Some(0), Vec::new()), "{format}");
    }
}
