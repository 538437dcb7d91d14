//! Putting inputs in order, and what the user is told when that fails.

use std::process::Command;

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
    let ran = folder.file("a.csv", "ts,name\n100,c\n95,b\n94,a").run("a.csv --lateness 5s");
    assert_eq!((ran.code, ran.rows()), (1, json!([["b"], ["c"]])));
    assert_eq!(
        ran.told("hint: --late"),
        ["hint: --lateness 6s would have admitted the late records, and --sort takes any order"]
    );
    for cure in ["--lateness 6s", "--sort", ""] {
        assert_eq!(folder.run(&format!("a.csv {cure}")).clean_rows(), json!([["a"], ["b"], ["c"]]));
    }
}

#[test]
fn a_wrong_date_is_named_as_the_cause() {
    let rows = "ts,name\n2025-01-31 12:00,a\n2052-01-31 12:01,b\n2025-01-31 12:02,c\n2025-01-31 12:03,d";
    assert_eq!(
        Folder::with_rules(NAMING).file("a.csv", rows).run("a.csv --lateness 5s").told("hint: a.csv"),
        ["hint: a.csv:3 threw the clock ahead to 2052-01-31T12:01:00Z, which made 2 records late; is its date right?"]
    );
}

#[test]
fn a_first_line_that_others_bear_out_is_not_blamed() {
    let rows = "ts,name\n2025-01-31 12:00,a\n2025-01-31 12:01,b\n1970-01-01 00:00,c";
    let ran = Folder::with_rules(NAMING).file("a.csv", rows).run("a.csv --lateness 5s");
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

const SHOP: &str = "event E { ts: time(ms), kind: string, id: int }
    rule Unpaid { match E(kind == \"order\") -> not E(kind == \"paid\") by id within 3s }
    rule Busy { match E as e by bucket = id % 3 over every 20s emit { bucket, n: count(e) } }";

/// Rows in the order of their times, of which many tie. They are wide, so that they fill many blocks.
fn rows(random: &mut fastrand::Rng, count: u64) -> Vec<String> {
    let row = |at| {
        let kind = ["order", "paid", "other"][random.usize(..3)];
        format!("{},{kind},{},{}\n", 1_700_000_000_000 + at / 2 * 20, random.u8(..100), "x".repeat(200))
    };
    (0..count).map(row).collect()
}

fn table(rows: &[String]) -> String {
    format!("ts,kind,id,padding\n{}", rows.concat())
}

/// A lateness that admits all holds everything in memory, and has no part in guessing or in sorting on disk.
const IN_MEMORY: &str = "--lateness 36500d";

#[test]
fn a_file_in_any_order_gives_the_matches_and_faults_of_all_its_events_in_order() {
    let (folder, mut random) = (Folder::with_rules(SHOP), fastrand::Rng::with_seed(7));
    let disorders: [fn(&mut [String], &mut fastrand::Rng); _] = [
        |_, _| {},
        |rows, random| rows.chunks_mut(300).for_each(|near| random.shuffle(near)),
        |rows, random| random.shuffle(rows),
        |rows, _| rows.reverse(),
        // These show only after many matches have been found.
        |rows, _| rows.rotate_left(3),
        |rows, _| rows[9_000] = "0,order,1,\n".into(),
    ];
    for (number, disorder) in disorders.into_iter().enumerate() {
        let (mut long, short) = (rows(&mut random, 10_000), rows(&mut random, 2_000));
        long[5] = "soon,order,1,\n".into();
        disorder(&mut long, &mut random);
        folder.file("a.csv", table(&long)).file("b.csv", table(&short));
        let expected = folder.run(&format!("b.csv a.csv {IN_MEMORY}"));
        assert!(expected.out.lines().count() > 500 && expected.told("a.csv:").len() == 1);
        for flags in ["--threads 1", "--threads 3"] {
            assert!(folder.run(&format!("b.csv a.csv {flags}")) == expected, "disorder {number} with {flags}");
        }
        assert!(folder.run("b.csv - <a.csv --format csv").out == expected.out, "disorder {number} on standard input");
    }
}

#[test]
fn events_that_hundreds_of_rules_take_are_sorted_too() {
    let rule = |n| format!("rule R{n} {{ match E(sig == {n}) -> E as l  by host  within 1h  emit {{ l.n }} }}\n");
    let folder = Folder::with_rules(&format!(
        "event E {{ ts: time, host: int, sig: int, n: int }}\n{}",
        (1..200).map(rule).collect::<String>()
    ));
    let row = |n: i64| format!("{},{},{},{n}\n", 100_000 - n, n % 500, if n % 9000 == 8999 { 7 } else { 0 });
    folder.file("a.csv", format!("ts,host,sig,n\n{}", (0..20_000).map(row).collect::<String>()));
    assert_eq!(folder.run("a.csv").clean_rows(), json!([[17_499], [8499]]));
}

#[test]
fn every_command_takes_any_order() {
    let (folder, mut random) = (Folder::with_rules(SHOP), fastrand::Rng::with_seed(8));
    let mut events = rows(&mut random, 8_000);
    events.rotate_left(50);
    folder.file("a.csv", table(&events)).file("c.toml", "rules = [\"rules.cep\"]\n[sources.a]\nfile = \"a.csv\"");
    let expected = folder.run(&format!("a.csv {IN_MEMORY}"));
    let unpaid = expected.out.matches("Unpaid").count();
    assert!(folder.cep("run c.toml").out == expected.out && folder.cep("sim c.toml").out == expected.out);
    let why = |flags| folder.cep(&format!("why rules.cep a.csv --rule Unpaid {flags}"));
    assert_eq!(why(""), why(IN_MEMORY));
    let list = folder.file("entries", ":list").cep("repl rules.cep a.csv <entries").out;
    assert!(list.contains(&format!("rule  Unpaid: {} matches", indicatif::HumanCount(unpaid as u64))), "{list}");
    #[cfg(feature = "sql")]
    assert_eq!(folder.sql("select count(*) as n from Unpaid", "--rules rules.cep a.csv").out, format!("n\n{unpaid}\n"));
}

/// Runs a script in the folder, with `cep` as `$0`.
fn in_shell(folder: &Folder, script: &str) -> String {
    let output =
        Command::new("sh").args(["-c", script, env!("CARGO_BIN_EXE_cep")]).current_dir(folder.path("")).output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

#[test]
fn a_pipe_loses_nothing_beside_files_in_any_order() {
    let folder = Folder::with_rules(NAMING);
    folder
        .file("a.csv", "ts,name\n90,a2\n10,a1")
        .file("b.csv", "ts,name\n90,b2\n10,b1")
        .file("c.csv", "ts,name\n90,c2\n10,c1");
    let names = |flags| {
        let out = in_shell(&folder, &format!("cat b.csv | $0 run rules.cep a.csv - c.csv {flags}"));
        out.lines().map(crate::folder::fields_of).collect::<serde_json::Value>()
    };
    assert_eq!(names(""), json!([["a1"], ["c1"], ["b1"], ["a2"], ["b2"], ["c2"]]));
    assert_eq!(names("--sort"), json!([["a1"], ["b1"], ["c1"], ["a2"], ["b2"], ["c2"]]));
}

#[test]
fn two_thousand_files_need_few_descriptors() {
    let (folder, mut random) = (Folder::with_rules(NAMING), fastrand::Rng::with_seed(9));
    let mut events: Vec<_> = (0..4_000).map(|at| (random.u16(..500), at)).collect();
    for (number, pair) in events.chunks(2).enumerate() {
        let lines: String = pair.iter().map(|(time, at)| format!("ts={time} name={at}\n")).collect();
        folder.file(&format!("logs/{}/{number:04}.log", number / 1000), lines);
    }
    let on_time = events.chunks(2).flat_map(|pair| &pair[..if pair[1].0 + 5 < pair[0].0 { 1 } else { 2 }]);
    let mut on_time: Vec<_> = on_time.copied().collect();
    for (arguments, events) in [("logs", &mut events), ("logs/*/*.log --lateness 5s", &mut on_time)] {
        events.sort();
        let out = in_shell(&folder, &format!("ulimit -n 100; $0 run rules.cep {arguments}"));
        let names: Vec<_> = out.lines().map(crate::folder::fields_of).collect();
        assert!(names == Vec::from_iter(events.iter().map(|(_, at)| json!([at.to_string()]))), "{arguments}");
    }
}

#[test]
fn a_date_far_in_the_future_does_not_show_that_a_payment_never_came() {
    let folder = Folder::with_rules(
        "event E { ts: time, kind: string, id: int }
         rule Unpaid { match E(kind == \"order\") -> not E(kind == \"paid\") by id within 1m }",
    );
    let rows = ["2025-01-31 12:00,order,1", "2025-01-31 12:05,order,2", "2025-01-31 12:05:10,other,3"];
    let next_month = format!("{},other,9", jiff::Timestamp::now() + jiff::SignedDuration::from_hours(720));
    for (at, wild) in (0..=rows.len()).flat_map(|at| [(at, "2205-01-31 12:00,other,9"), (at, &next_month)]) {
        let mut rows = rows.to_vec();
        rows.insert(at, wild);
        folder.file("a.csv", format!("ts,kind,id\n{}", rows.join("\n")));
        assert_eq!(folder.run("a.csv").clean_rows(), json!([[1]]));
        assert_eq!(folder.run("a.csv --drain").clean_rows(), json!([[1], [2]]));
    }
    let made_up = format!("ts,kind,id\n{}", rows.join("\n").replace("2025", "2205"));
    assert_eq!(folder.file("a.csv", made_up).run("a.csv").clean_rows(), json!([[1]]));
}
