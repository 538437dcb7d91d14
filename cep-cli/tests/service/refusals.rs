//! What a sink's server refuses, and the counters of connectors.

use serde_json::{Value, json};

use crate::folder::Folder;
use crate::hook::Hook;
use crate::process::{ALONE, Server, free_address, named, pause, until};

const RULES: &str = "event Said { word: string }  rule Echo { match Said as it  emit { it.word } }";

fn config(webhook: &str) -> String {
    format!(
        "{ALONE}[sources.web]\nhttp = true\nlateness = \"0s\"\ngrace = \"0s\"\n[sinks.hook]\nwebhook = \"{webhook}\""
    )
}

fn sink(server: &Server) -> Value {
    named(&server.get("/v1/status")["nodes"][0]["sinks"], "hook").clone()
}

#[track_caller]
fn counts(server: &Server, delivered_refused_kept: [u64; 3]) {
    let found = || ["delivered", "refused", "kept"].map(|name| sink(server)[name].as_u64().unwrap());
    until(&format!("it counts {delivered_refused_kept:?}"), || (found() == delivered_refused_kept).then_some(()));
}

#[test]
fn a_refused_match_is_kept_through_a_crash_until_it_is_sent_again_or_given_up() {
    let (folder, hook) = (Folder::with_rules(RULES), Hook::start());
    let service = folder.file("c.toml", config(&hook.url)).serve();
    let words = |count| Value::from_iter(hook.bodies(count).iter().map(|body| body["fields"]["word"].clone()));
    hook.refuse(Some("poison"));
    service.send(
        "web",
        ["one", "poison ivy", "two", "poison oak"].map(|word| json!({ "word": word }).to_string()).join("\n"),
    );
    counts(&service, [2, 2, 2]);
    assert_eq!(
        sink(&service)["problem"],
        "2 matches were refused, and kept for `cep resend`: it answers 400 Bad Request"
    );
    assert_eq!(folder.cep("status c.toml").code, 1);
    pause(1500);
    drop(service);

    let service = folder.serve();
    counts(&service, [2, 2, 2]);
    let listed = folder.cep("resend c.toml hook --list").out;
    let word = |line: &str| line.parse::<Value>().unwrap()["match"]["fields"]["word"].take();
    assert_eq!(Vec::from_iter(listed.lines().map(word)), ["poison ivy", "poison oak"]);
    hook.refuse(Some("ivy"));
    assert_eq!(
        folder.cep("resend c.toml hook").out,
        "Sending 2 matches again; `cep status` shows what is still refused.\n"
    );
    counts(&service, [3, 2, 1]);
    assert_eq!(words(3), json!(["one", "two", "poison oak"]));
    assert_eq!(folder.cep("resend c.toml hook --discard").out, "Gave up 1 match.\n");
    service.process.stop();

    let service = folder.serve();
    counts(&service, [3, 2, 0]);
    assert_eq!(folder.cep("status c.toml").code, 0);
    assert_eq!(service.post("/v1/sinks/hok/resend", "").0, 404);
}

#[test]
fn failures_are_counted_on_after_a_crash() {
    let (folder, hook) = (Folder::with_rules(RULES), Hook::start());
    let service = folder.file("c.toml", config(&format!("http://{}", free_address()))).serve();
    service.send("web", json!({ "word": "one" }));
    until("it has failed twice", || (sink(&service)["failures"].as_u64() >= Some(2)).then_some(()));
    folder.file("c.toml", config(&hook.url)).cep("reload c.toml");
    counts(&service, [1, 0, 0]);
    let failures = sink(&service)["failures"].as_u64();
    pause(1500);
    drop(service);
    assert!(failures >= Some(2));
    assert_eq!(sink(&folder.serve())["failures"].as_u64(), failures);
}

const HOT: &str = "event Heat { n: int }  rule Hot { match Heat as it  over last 1h  where it.n > 9  clear when it.n < 5  emit { it.n } }";

fn numbers(hook: &Hook, count: usize) -> Value {
    hook.bodies(count).iter().map(|body| body["fields"]["n"].clone()).collect()
}

#[test]
fn an_episode_that_is_sent_again_is_followed_by_the_latest_word_on_its_key() {
    let (folder, hook) = (Folder::with_rules(HOT), Hook::start());
    let service = folder.file("c.toml", config(&hook.url)).serve();
    hook.refuse(Some("\"n\":10"));
    [10, 1, 20, 2].iter().for_each(|n| _ = service.send("web", json!({ "n": n })));
    counts(&service, [3, 1, 1]);
    service.process.stop();
    let service = folder.serve();
    hook.refuse(None);
    folder.cep("resend c.toml hook");
    counts(&service, [4, 1, 0]);
    service.send("web", json!({ "n": 30 }));
    assert_eq!(numbers(&hook, 6), json!([1, 20, 2, 10, 2, 30]));
}

#[test]
fn the_latest_word_follows_even_if_a_part_is_refused_again() {
    let (folder, hook) = (Folder::with_rules(HOT), Hook::start());
    let service = folder.file("c.toml", config(&hook.url)).serve();
    hook.refuse(Some("\"n\":1"));
    [10, 2, 11, 3].iter().for_each(|n| _ = service.send("web", json!({ "n": n })));
    counts(&service, [2, 2, 2]);
    hook.refuse(Some("\"n\":10"));
    folder.cep("resend c.toml hook");
    assert_eq!(numbers(&hook, 4), json!([2, 3, 11, 3]));
    folder.cep("resend c.toml hook --discard");
    service.send("web", json!({ "n": 30 }));
    assert_eq!(numbers(&hook, 5), json!([2, 3, 11, 3, 30]));
}
