//! Events by HTTP.

use std::io::Write;

use flate2::write::GzEncoder;
use serde_json::json;

use crate::folder::Folder;
use crate::process::{ALONE, TO_FILE, named};
use crate::workload::{ORDERS, RULES, batches, expected, order, second};

/// A config with one source, `web`, that has these keys too.
pub fn config(more: &str) -> String {
    format!("{ALONE}[sources.web]\nhttp = true\nclock = \"event\"\nlateness = \"0s\"\n{more}\n{TO_FILE}")
}

#[test]
fn a_receipt_tells_what_became_of_each_record_and_bad_ones_are_kept() {
    let folder = Folder::with_rules(ORDERS);
    let service = folder.file("c.toml", config("repair = \"0s\"")).serve();
    let batch = [
        order("Order", 1, second(10)),
        "{oops\n".into(),
        order("Payment", 2, second(9)),
        order("Refund", 1, second(11)),
        order("Payment", 1, second(12)),
    ];
    let receipt = service.send("web", batch.concat());
    let counts = ["records", "rejected", "late", "ignored"].map(|name| receipt[name].clone());
    assert_eq!(json!(counts), json!([5, 1, 1, 1]));
    assert_eq!(receipt["problems"][1], "line 3: late: it is 1s older than the latest time so far");
    assert_eq!(folder.rows("out.jsonl", 1), json!([[1]]));
    drop(service);
    let service = folder.serve();
    let kept: Vec<_> = service.get("/v1/rejects")["rejects"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["kind"], it["record"]]))
        .collect();
    assert_eq!(json!(kept), json!([["rejected", "{oops"], ["late", batch[2].trim()]]));
    assert_eq!(named(&service.get("/v1/status")["nodes"][0]["sources"], "web")["records"], 5);
}

#[test]
fn a_key_is_taken_once_even_after_a_restart() {
    let folder = Folder::echoing("ts: time, n: int");
    folder.file("c.toml", config(""));
    let mut seen = Vec::new();
    for (n, key) in ["a", "a", "b", "a", "b", "c"].into_iter().enumerate() {
        let service = folder.serve();
        let answer = service.ask(
            "POST",
            "/v1/sources/web",
            &[("Idempotency-Key", key)],
            json!({ "ts": 1, "n": n }).to_string().as_bytes(),
        );
        seen.push(answer.unwrap().1.contains("\"duplicate\":true"));
        // By a checkpoint, and by the journal.
        if n % 2 == 0 {
            service.process.stop();
        }
    }
    let _service = folder.serve();
    assert_eq!(seen, [false, true, false, true, true, false]);
    assert_eq!(
        folder.rows("out.jsonl", 3).as_array().unwrap().iter().map(|row| row[1].clone()).collect::<Vec<_>>(),
        [0, 2, 5]
    );
}

#[test]
fn a_batch_is_read_as_a_file_of_its_format_would_be() {
    let folder = Folder::echoing("ts: time, price: float");
    let service = folder.file("c.toml", config("format = \"csv\"\ntz = \"+01:00\"")).serve();
    service.send("web", "Prices\r\n\r\nPrice;TS\r\n1,5;31.01.2025 13:00\r\n");
    let mut packed = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(b"ts,price\n2025-01-31 14:00,2.5").unwrap();
    assert_eq!(service.ask("POST", "/v1/sources/web", &[], &packed.finish().unwrap()).unwrap().0, 200);
    assert_eq!(folder.rows("out.jsonl", 2), json!([["2025-01-31T12:00:00Z", 1.5], ["2025-01-31T13:00:00Z", 2.5]]));
    let (code, answer) = service.post("/v1/sources/web", "1,2\n");
    assert!(code == 400 && answer["error"].as_str().unwrap().contains("it has no header"), "{answer}");
}

#[test]
fn what_cannot_be_taken_is_refused_whole_and_by_name() {
    let folder = Folder::with_rules(ORDERS);
    let service = folder.file("c.toml", config("[sources.log]\nfile = \"log.jsonl\"")).serve();
    let refusal = |code: u16, error: &str| (code, json!({ "error": error }));
    assert_eq!(service.post("/v1/sources/wbe", ""), refusal(404, "there is no source `wbe`; did you mean `web`?"));
    assert_eq!(service.post("/v1/sources/log", ""), refusal(404, "the source `log` does not have `http = true`"));
    let cut_short = format!("[{},", order("Order", 1, second(0)));
    assert_eq!(
        service.post("/v1/sources/web", &cut_short),
        refusal(400, "nothing is stored, since the batch cannot be read: the input ends inside its array")
    );
    let mut bomb = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    bomb.write_all(&vec![b'\n'; 17 << 20]).unwrap();
    assert_eq!(service.ask("POST", "/v1/sources/web", &[], &bomb.finish().unwrap()).unwrap().0, 413);
    assert_eq!(
        service.post("/v1/sources/web", &"1\n".repeat(1_000_001)),
        refusal(413, "a batch may have 16 MiB and 1000000 records")
    );
    assert_eq!(named(&service.get("/v1/status")["nodes"][0]["sources"], "web")["records"], 0);
}

#[test]
fn the_archive_replays_to_the_same_bytes() {
    let folder = Folder::with_rules(RULES);
    let sources = "[sources.east]\nhttp = true\nclock = \"event\"\n[sources.west]\nhttp = true\nclock = \"event\"\n";
    let mut service = folder
        .file("c.toml", format!("{ALONE}{sources}{TO_FILE}[archive]\npath = \"archive\"\nperiod = \"100ms\""))
        .serve();
    for (at, (east, west)) in batches("east", 40).into_iter().zip(batches("west", 40)).enumerate() {
        _ = (service.send("east", east), service.send("west", west));
        if at % 10 == 9 {
            drop(service);
            service = folder.serve();
        }
    }
    let expected = expected(&folder, &["east", "west"], 40);
    folder.holds("out.jsonl", &expected);
    service.process.stop();
    assert_eq!(folder.run("archive").out, expected);
    if cfg!(feature = "sql") {
        let counted = folder
            .command("sql")
            .args(["select count(*) as n from m", "m=archive/matches/Quiet", "--output", "jsonl"])
            .output()
            .unwrap();
        assert_eq!(
            String::from_utf8_lossy(&counted.stdout),
            format!("{{\"n\":{}}}\n", expected.matches("\"Quiet\"").count())
        );
    }
}

#[test]
fn a_file_s_format_is_found_and_holds_through_a_crash_and_in_the_archive() {
    let folder = Folder::with_rules(
        "event E { timestamp: time, message: string } rule Echo { match E as e emit { e.message } }",
    );
    let source =
        "[sources.log]\nfile = \"auth.log\"\nclock = \"event\"\nlateness = \"0s\"\n[archive]\npath = \"kept\"\n";
    folder.file("c.toml", format!("{ALONE}{source}{TO_FILE}")).file("auth.log", "2025-01-31T12:00:00Z gate app: one\n");
    let service = folder.serve();
    assert_eq!(folder.rows("out.jsonl", 1), json!([["one"]]));
    drop(service);
    folder.append(
        "auth.log",
        "2025-01-31T12:00:01Z gate app: message repeated 2 times: [ one]\n2025-01-31T12:00:02Z gate app: two\n",
    );
    let service = folder.serve();
    let expected = folder.run("auth.log");
    assert_eq!(expected.clean_rows(), json!([["one"], ["one"], ["one"], ["two"]]));
    folder.holds("out.jsonl", &expected.out);
    service.process.stop();
    assert_eq!(folder.run("kept").out, expected.out);
}

#[test]
fn a_body_is_unpacked_as_its_encoding_says_or_is_refused_with_its_key_unused() {
    let folder = Folder::with_rules(ORDERS);
    let service = folder.file("c.toml", config("")).serve();
    let paid = |id: i64| (order("Order", id, second(id)) + &order("Payment", id, second(id))).into_bytes();
    let post = |key: &str, header: (&str, &str), body: &[u8]| {
        service.ask("POST", "/v1/sources/web", &[("idempotency-key", key), header], body).unwrap().0
    };
    let (encoding, packed) = ("content-encoding", |bytes: &[u8]| zstd::encode_all(bytes, 1).unwrap());
    let mut deflated = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    deflated.write_all(&paid(1)).unwrap();
    let answers = [
        post("a", (encoding, "br"), &paid(1)),
        post("a", ("content-type", "application/x-protobuf"), &paid(1)),
        post("a", (encoding, "deflate"), &paid(1)),
        post("a", (encoding, "zstd"), &packed(&vec![b'\n'; 17 << 20])),
        post("a", (encoding, "Deflate"), &deflated.finish().unwrap()),
        post("b", (encoding, "zstd"), &packed(&paid(2))),
    ];
    assert_eq!((answers, folder.rows("out.jsonl", 2)), ([415, 415, 400, 413, 200, 200], json!([[1], [2]])));
}

#[test]
fn many_small_uploads_of_unknown_length_are_taken_at_once() {
    let folder = Folder::with_rules(ORDERS);
    let service = folder.file("c.toml", config("")).serve();
    let begin = |id| {
        let (mut socket, line) = (std::net::TcpStream::connect(&service.0).unwrap(), order("Order", id, second(0)));
        let head = "POST /v1/sources/web HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n";
        write!(socket, "{head}{:x}\r\n{line}\r\n", line.len()).unwrap();
        socket
    };
    let uploads = Vec::from_iter((0..40).map(begin));
    service.send("web", order("Payment", 0, second(0)));
    for mut socket in uploads {
        let mut answer = [0; 12];
        socket.write_all(b"0\r\n\r\n").and_then(|()| std::io::Read::read_exact(&mut socket, &mut answer)).unwrap();
        assert_eq!(&answer, b"HTTP/1.1 200");
    }
}

#[test]
fn a_sink_that_a_service_would_refuse_fails_the_check() {
    for (keys, cause) in [
        ("alertmanager = \"http://localhost:1\"\ncorrections = \"all\"", "Alertmanager has no place for a withdrawal"),
        ("sources = [\"web\"]", "a sink can name its `sources` only in a network"),
    ] {
        let folder = Folder::with_rules(ORDERS);
        let said = folder.file("c.toml", config("") + &format!("[sinks.more]\n{keys}\n")).cep("check c.toml").err;
        assert!(said.contains(&format!("sinks.more: {cause}")), "{said}");
    }
}
