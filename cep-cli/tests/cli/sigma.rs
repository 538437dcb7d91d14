//! Sigma rules, as they are. The rules and records here were written for these tests.

use serde_json::{Value, json};

use crate::folder::{Folder, Ran};

const APP: &str = "product: app";

fn rule(title: &str, source: &str, detection: &str) -> String {
    format!("title: {title}\nname: {title}\nlogsource: {{ {source} }}\ndetection: {{ {detection} }}\n---\n")
}

/// Each record has its number as its time, unless it has one.
fn run(rules: &str, records: &Value, more: &str) -> Ran {
    let line = |(record, at): (&Value, u32)| {
        let mut record = record.clone();
        record.as_object_mut().unwrap().entry("ts").or_insert(at.into());
        format!("{record}\n")
    };
    let folder = Folder::with_rules("");
    folder.file("pack/a.yml", rules.trim_end_matches("---\n")).file("pack/pipeline.yaml", more);
    folder.file("e.jsonl", records.as_array().unwrap().iter().zip(0..).map(line).collect::<String>());
    folder.cep("run --sigma pack e.jsonl")
}

#[track_caller]
fn matches(ran: &Ran, part: impl Fn(&Value) -> Value) -> Value {
    assert_eq!((ran.code, ran.told("warning: left out")), (0, vec![]), "{}", ran.err);
    ran.out.lines().map(|line| part(&serde_json::from_str(line).unwrap())).collect()
}

fn numbers(ran: &Ran) -> Value {
    matches(ran, |found| found["fields"]["record"]["ts"].clone())
}

#[test]
fn each_modifier_takes_its_hits_and_none_of_its_near_misses() {
    let cases = [
        (r"x: 'C:\a*b?'", json!([r"c:\A-b1", ["no", r"C:\ab2"]]), json!([r"C:\ab", r"xC:\ab1", null])),
        (r"x: 'a\*^\\'", json!([r"a*^\"]), json!([r"ab^\"])),
        ("x: 4624", json!([4624, "4624"]), json!([46240])),
        ("x: true", json!([true, "True"]), json!([false])),
        ("x: null", json!([null]), json!(["a"])),
        ("x: ''", json!([""]), json!(["a"])),
        ("x: \"it's \\\"\\n\"", json!(["it's \"\n"]), json!(["it's "])),
        ("x|contains|all: [ab, cd]", json!(["CD ab"]), json!(["ab"])),
        ("x|startswith: [a, b]", json!(["Bc"]), json!(["cb"])),
        ("x|endswith|cased: B", json!(["aB"]), json!(["ab", "Ba"])),
        ("x|exists: true", json!([0]), json!([null])),
        ("x|exists: false", json!([null]), json!([0])),
        ("x|neq: [a, b]", json!(["c"]), json!(["A", "b", null])),
        ("x|contains|windash: ' -e a-b'", json!(["p /E a-b", "p \u{2013}e a-b"]), json!(["p -e a/b", "p +e a-b"])),
        (r"x|re: '^a/{2}[[&&]\<{b}$'", json!(["a//[<{b}", "a//&<{b}"]), json!(["A//[<{b}", "a/[<{b}"])),
        ("x|re|i|m|s: '^a.b$'", json!(["x\nA\nb\ny"]), json!(["xa b"])),
        ("x|base64: whoami", json!(["d2hvYW1p"]), json!(["whoami"])),
        (
            "x|base64offset|contains: whoami",
            json!(["d2hvYW1pIQ==", "IXdob2FtaSE=", "ISF3aG9hbWkh"]),
            json!(["d2hvYW1h"]),
        ),
        ("x|wide|base64offset|contains: who", json!(["IAB3AGgAbwAgAA=="]), json!(["d2hv"])),
        ("x|utf16be|base64: a", json!(["AGE="]), json!(["YQA="])),
        ("x|utf16|base64: a", json!(["//5hAA=="]), json!(["YQA="])),
        ("x|gt: 5, x|lte: 7.5", json!([6, "7.5"]), json!([5, 8, "six", null])),
        ("x|gte: 5, x|lt: 6", json!([5]), json!([6])),
        ("x|cidr: [10.0.0.0/8, '::1/128']", json!(["10.1.1.1", ["1.1.1.1", "::1"]]), json!(["11.0.0.1", "-"])),
        ("x|hour: 3, x|minute|gt: 5", json!(["2026-03-02T03:06:00Z"]), json!(["2026-03-02T03:05:00Z", null])),
        ("x|year: 2026, x|month: 3, x|day: 2, x|week: 10", json!(["2026-03-02"]), json!(["2026-03-03"])),
        ("x|fieldref: y", json!(["SAME"]), json!(["same!", null])),
        ("x|fieldref|startswith: y", json!(["same!"]), json!(["!same"])),
        ("x|fieldref|neq: y", json!(["other"]), json!(["same"])),
        (r"x|expand: '\%%Who%-%Who%'", json!(["%ann-bob1", "%bob-ann"]), json!(["ann-ann", "%Who%"])),
        ("'|all': [ame, deep]", json!([{"in": ["so DEEP"]}]), json!([{"deep": 1}])),
    ];
    for (test, hits, misses) in cases {
        let [hits, misses] = [hits, misses].map(|values| values.as_array().unwrap().clone());
        let records: Value = hits.iter().chain(&misses).map(|x| json!({"x": x, "y": "same"})).collect();
        let both = rule("Is", APP, &format!("it: {{ {test} }}, condition: it"))
            + &rule("Not", APP, &format!("it: {{ {test} }}, condition: not it"));
        let expected = [vec!["Is"; hits.len()], vec!["Not"; misses.len()]].concat();
        assert_eq!(
            matches(&run(&both, &records, "vars: { Who: [ann, bob*] }"), |it| it["rule"].clone()),
            json!(expected),
            "{test}"
        );
    }
}

#[test]
fn conditions_combine_selections() {
    let records = json!([{"a": 1}, {"a": 1, "b": 1}, {"b": 1, "c": 1}, {"note": "a Needle"}, {"a": 1, "b": 1, "c": 1}]);
    for (condition, found) in [
        ("all of s_*", json!([1, 4])),
        ("1 of s_* and not _c", json!([0, 1])),
        ("s_a and not s_b or _c", json!([0, 2, 4])),
        ("2 of them", json!([1, 4])),
        ("[words, _c]", json!([2, 3, 4])),
    ] {
        let detection = format!(
            "s_a: {{ a: 1 }}, s_b: [{{ b: 1 }}, {{ b: 2 }}], _c: {{ c: 1 }}, words: [needle], condition: {condition}"
        );
        assert_eq!(numbers(&run(&rule("R", APP, &detection), &records, "")), found, "{condition}");
    }
}

#[test]
fn windows_events_are_found_however_they_were_exported() {
    let (channel, time, image) = ("Microsoft-Windows-Sysmon/Operational", "2026-03-02T10:00:00Z", r"C:\whoami.exe");
    let source = "product: windows, category: process_creation";
    let rules = rule("Any", source, r"it: { Image|endswith: \whoami.exe }, condition: it")
        + &rule(
            "NotSystem",
            source,
            r"it: { Image: '*' }, system: { User: 'NT AUTHORITY\\*' }, condition: it and not system",
        );
    let records = json!([
        {"Channel": channel, "EventID": 1, "TimeCreated": time, "Computer": "flat", "Image": image, "User": r"A\ann"},
        {"channel": channel, "event_id": "1", "@timestamp": time, "Hostname": "nxlog", "Image": image, "User": r"NT AUTHORITY\SYSTEM"},
        {"Event": {"System": {"Channel": channel, "EventID": {"#text": 1}, "Computer": "dump",
            "TimeCreated": {"#attributes": {"SystemTime": time}}}, "EventData": {"Image": image, "User": r"A\ann"}}},
        {"@timestamp": time, "winlog": {"channel": channel, "event_id": "1", "computer_name": "ecs"},
            "process": {"executable": image}, "user": {"domain": "NT AUTHORITY", "name": "SYSTEM"}},
        // It has no `User`, which says nothing of who that was.
        {"Channel": "Security", "EventID": 4688, "TimeCreated": time, "Computer": "audit", "NewProcessName": image},
        {"Channel": channel, "EventID": 5, "TimeCreated": time, "Computer": "ended", "Image": image},
        {"Channel": "Application", "EventID": 1, "TimeCreated": time, "Computer": "other", "Image": image},
    ]);
    let found = matches(&run(&rules, &records, ""), |it| {
        format!("{} {}", it["rule"], it["fields"]["host"]).replace('"', "").into()
    });
    assert_eq!(
        found,
        json!(["Any flat", "NotSystem flat", "Any nxlog", "Any dump", "NotSystem dump", "Any ecs", "Any audit"])
    );
}

#[test]
fn linux_zeek_and_cloudtrail_need_no_pipeline() {
    let rules = [
        rule("Ssh", "product: linux, service: sshd", "it: [bad key], condition: it"),
        rule("Sudo", "product: linux, service: sudo", "it: { USER: '#-1' }, condition: it"),
        rule("Audit", "product: linux, service: auditd", "it: { type: EXECVE, a1: '+s x' }, condition: it"),
        rule("Http", "product: zeek, service: http", "it: { host: evil.example, id.resp_p: 80 }, condition: it"),
        rule(
            "Trail",
            "product: aws, service: cloudtrail",
            "it: { eventName: StopLogging, userIdentity.type: Root }, condition: it",
        ),
    ];
    let syslog =
        ["sshd[1]: a BAD key", "cron[1]: bad key", "sudo: ann : USER=#-1 ; COMMAND=/bin/sh", "sudo: ann : USER=root"];
    let trail = |who| json!({"eventTime": "2026-03-02T10:00:04Z", "eventSource": "c", "eventName": "StopLogging", "userIdentity": {"type": who}});
    let folder = Folder::with_rules("");
    folder
        .file("a.yml", rules.concat().trim_end_matches("---\n"))
        .file("logs/auth.log", syslog.map(|line| format!("2026-03-02T10:00:00Z web {line}\n")).concat())
        .file("logs/audit.log", "type=EXECVE msg=audit(1772445601.000:7): argc=2 a0=\"chmod\" a1=2B732078\n")
        .file("logs/http.log", "#separator \\x09\n#path\thttp\n#fields\tts\tid.resp_p\thost\n1772445602.0\t80\tevil.example\n")
        .file("logs/http.json", r#"{"ts":1772445603.0,"id.orig_h":"::1","id.resp_p":80,"trans_depth":1,"request_body_len":0,"host":"evil.example"}"#)
        .file("logs/trail.json", json!({"Records": [trail("Root"), trail("IAMUser")]}).to_string());
    let found = matches(&folder.cep("run --sigma a.yml logs"), |it| it["rule"].clone());
    assert_eq!(found, json!(["Ssh", "Sudo", "Audit", "Http", "Http", "Trail"]));
}

fn correlation(title: &str, body: &str) -> String {
    format!("title: {title}\nname: {title}\ncorrelation: {{ group-by: [user], timespan: 10s, {body} }}\n---\n")
}

#[test]
fn each_kind_of_correlation_reports_once_and_hides_its_rules() {
    let bases =
        rule("fail", APP, "it: { ok: false }, condition: it") + &rule("pass", APP, "it: { ok: true }, condition: it");
    let of =
        |(ts, user, ok, n): (u32, &str, bool, u32)| json!({"ts": ts, "user": user, "ok": ok, "n": n, "other": "b"});
    let records = [
        (1, "b", true, 0),
        (2, "a", false, 1),
        (3, "b", false, 9),
        (4, "a", false, 1),
        (5, "a", false, 4),
        (6, "a", false, 2),
    ];
    let records: Value = records.into_iter().chain([(7, "a", true, 0), (21, "c", true, 0)]).map(of).collect();
    let many = correlation("many", "type: event_count, rules: [fail], condition: { gte: 3 }");
    for (body, found) in [
        ("type: event_count, rules: [fail], condition: { gte: 3 }", json!([[5, "a", 3]])),
        ("type: event_count, rules: [fail, pass], condition: { lt: 3 }", json!([[10, "b", 2], [30, "c", 1]])),
        ("type: value_count, rules: [fail], condition: { field: n, gt: 2 }", json!([[6, "a", 3]])),
        ("type: value_sum, rules: [fail], condition: { field: n, gte: 6 }", json!([[3, "b", 9.0], [5, "a", 6.0]])),
        ("type: value_avg, rules: [fail], condition: { field: n, gt: 1, lt: 5 }", json!([[10, "a", 2.0]])),
        (
            "type: value_percentile, rules: [fail], condition: { field: n, percentile: 50, gt: 8 }",
            json!([[3, "b", 9.0]]),
        ),
        (
            "type: value_percentile, rules: [fail], condition: { field: n, lte: 25 }",
            json!([[10, "a", "4", 25.0], [10, "a", "2", 25.0]]),
        ),
        ("type: temporal, rules: [fail, pass]", json!([[3, "b"], [7, "a"]])),
        ("type: temporal, rules: [fail, pass], condition: pass and not fail", json!([[30, "c"]])),
        ("type: temporal_ordered, rules: [fail, pass]", json!([[7, "a"]])),
        (
            "type: temporal_ordered, rules: [pass, fail], aliases: { user: { fail: other, pass: user } }",
            json!([[2, "b"]]),
        ),
        ("type: temporal_ordered, rules: [many, pass]", json!([[7, "a"]])),
    ] {
        let unused = if body.contains("pass") { bases.as_str() } else { &bases[..bases.find("title: pass").unwrap()] };
        let rules = format!("{unused}{}{}", if body.contains("many") { &many } else { "" }, correlation("C", body));
        let row = |it: &Value| {
            let second = json!(it["end"].as_str().unwrap()[17..19].parse::<u8>().unwrap());
            [second].into_iter().chain(it["fields"].as_object().unwrap().values().cloned()).collect()
        };
        assert_eq!(matches(&run(&rules, &records, ""), row), found, "{body}");
    }
    let rules = bases + &many + &correlation("C", "type: temporal_ordered, rules: [many, pass], generate: true");
    assert_eq!(
        matches(&run(&rules, &records, ""), |it| it["rule"].clone()),
        json!(["pass", "many", "pass", "C", "pass"])
    );
}

#[test]
fn a_filter_narrows_the_rules_that_it_names() {
    let rules = ["A", "B"].map(|name| rule(name, APP, "it: { x: 1 }, condition: it")).concat()
        + "title: F\nlogsource: { product: app }\nfilter: { rules: [A], ours: { user: adm_* }, condition: not ours }";
    let ran = run(&rules, &json!([{"x": 1, "user": "adm_a"}, {"x": 1}]), "");
    assert_eq!(matches(&ran, |it| it["rule"].clone()), json!(["B", "A", "B"]));
}

#[test]
fn a_pipeline_says_where_a_log_source_has_what() {
    let rules = rule("R", APP, r"it: { Who: ann, Path: 'C:\x', Level: high, Unknown: 1 }, condition: it")
        + &rule("Else", "product: other", "it: { Who: ann }, condition: it");
    let pipeline = r"name: ours
transformations:
  - { type: add_condition, conditions: { kind: login }, rule_conditions: [{ type: logsource, product: app }] }
  - { type: drop_detection_item, field_name_conditions: [{ type: include_fields, fields: [Unknown] }] }
  - { type: field_name_mapping, mapping: { Who: [user, actor], ts: at } }
  - { type: replace_string, regex: '^C:\\(.)', replacement: '/c/\1' }
  - { type: map_string, mapping: { high: ['3', '4'] } }
  - { type: field_name_prefix, prefix: data., field_name_conditions: [{ type: exclude_fields, fields: [kind] }] }";
    let record =
        |at, kind, who: &str| json!({"at": at, "kind": kind, "data": {who: "ann", "Path": "/c/x", "Level": 4}});
    let records = json!([
        record(9, "login", "user"),
        record(8, "login", "actor"),
        record(7, "login", "Who"),
        record(6, "out", "user")
    ]);
    assert_eq!(numbers(&run(&rules, &records, pipeline)), json!([1, 0]));
    for (old, new, word) in [
        ("map_string", "nest", "unknown variant `nest`"),
        ("prefix: data.", "prefix: a, detection_item_conditions: []", "unknown field"),
    ] {
        let ran = run(&rules, &records, &pipeline.replace(old, new));
        assert!(
            ran.code == 2 && ran.err.starts_with("error: in the pipeline pack/pipeline.yaml") && ran.err.contains(word),
            "{}",
            ran.err
        );
    }
}

#[test]
fn a_rule_that_cannot_run_is_named_and_stops_no_other() {
    let folder = Folder::with_rules("");
    let bad = [
        ("it: { x|re: '(?<=a)b' }, condition: it", "look-around"),
        ("it: { x|cidr: 10.0.0.0/33 }, condition: it", "network"),
        ("it: { x|expand: '%Admins%' }, condition: it", "%Admins% needs values"),
        ("it: { x|sounds_like: a }, condition: it", "sounds_like"),
        ("it: { x: 1 }, condition: other", "names `other`"),
        ("it: { x: [ }", "YAML"),
    ];
    for (at, (detection, _)) in bad.iter().enumerate() {
        folder.file(&format!("pack/{at}.yml"), rule(&format!("Bad{at}"), APP, detection).trim_end_matches("---\n"));
    }
    folder
        .file("pack/6.yml", correlation("Over", "type: temporal, rules: [Bad0]").trim_end_matches("---\n"))
        .file("pack/deep/good.YAML", "title: 1 good, \"odd\" one\nid: abc\nlevel: low\ntags: [a.b]\nlogsource: { product: app }\ndetection: { it: { '`a..b`': null, in: 1 }, condition: it }")
        .file("pack/.github/ci.yml", "title: no rule")
        .file("pack/info.yml", "id: 7")
        .file("e.jsonl", "{\"ts\": 1, \"in\": 1}");
    let checked = folder.cep("check --sigma pack --deny-warnings");
    for (at, (_, reason)) in bad.iter().chain(&[("", "Bad0")]).enumerate() {
        let told = checked.told(&format!("warning: left out pack/{at}.yml"));
        assert!(told.len() == 1 && told[0].contains(reason), "{}", checked.err);
    }
    let ran = folder.cep("run --sigma pack e.jsonl");
    assert_eq!((checked.code, ran.code, ran.told("warning: left out").len()), (1, 0, 4));
    let found: Value = serde_json::from_str(&ran.out).unwrap();
    assert_eq!(found["meta"], json!({"id": "abc", "title": "1 good, \"odd\" one", "level": "low", "tags": ["a.b"]}));
    let imported = folder.cep("import sigma pack");
    assert_eq!((imported.code, folder.file("rules.cep", imported.out).run("e.jsonl").out), (1, ran.out));
    assert_eq!(folder.cep("fmt --check rules.cep").code, 0);
}

#[test]
fn each_command_takes_them_beside_rules_that_build_on_them() {
    let folder = Folder::with_rules(
        r#"rule Twice { match Low{2}  within 1m  emit { n: 2 } }
        test "a line" for Low { line '{"ts": 1, "x": 1}'  expect Low }"#,
    );
    folder
        .file(
            "a.yml",
            "title: Low\nid: abc\nlogsource: { product: app }\ndetection: { it: { x|lt: 2 }, condition: it }",
        )
        .file("e.csv", "ts,x\n1,1\n2,5\n3,0")
        .file("c.toml", "rules = ['rules.cep']\nsigma = ['a.yml']\nsources.e.file = 'e.csv'")
        .file("entries", ":matches Twice");
    for arguments in ["run --sigma a.yml rules.cep e.csv", "run c.toml"] {
        assert_eq!(matches(&folder.cep(arguments), |it| it["rule"].clone()), json!(["Low", "Low", "Twice"]));
    }
    for (arguments, said) in [
        ("check --sigma a.yml rules.cep", "ok: 1 event type, 2 rules, 1 test\n"),
        ("test --sigma a.yml rules.cep", "1 passed, 0 failed\n"),
        ("explain --sigma a.yml", "rule Low"),
        ("why --sigma a.yml e.csv --rule abc", "2 matches"),
        ("repl --sigma a.yml rules.cep e.csv <entries", "Twice { n: 2 }  # at 3s\n1 match.\n"),
    ] {
        let ran = folder.cep(arguments);
        assert!(ran.code == 0 && ran.out.contains(said), "{arguments}: {}{}", ran.out, ran.err);
    }
}

#[test]
fn what_is_left_out_is_named_and_hides_no_rule() {
    let (good, records) =
        (rule("r", APP, "it: { x: 1 }, condition: it"), json!([{"x": 1, "user": "a", "type": "login"}]));
    let over = |rules| correlation("c", &format!("type: temporal, rules: [{rules}]"));
    for (others, reason) in [
        (correlation("c", "type: value_sum, rules: [r], condition: { gte: 1 }"), "needs one `field`"),
        (rule("q", APP, "it: { x|re: '(?=a)' }, condition: it") + &over("r, q"), "it takes `q`, which cannot run"),
        (rule("r", APP, "it: { x: 2 }, condition: it") + &over("r"), "is the name or id of rules in both"),
        (over("r").replace("group-by", "group_by"), "a correlation has no `group_by`"),
        (rule("q", APP, "it: { '<<': 1 }, condition: it"), "no merge keys"),
        ("  title: q\n  logsource: { product: app }\n  detection: { it: { x|odd: 1 }, condition: it }".into(), "odd"),
        ("title: [\n---\ntitle: q".into(), "all from there on is left out"),
    ] {
        let ran = run(&good, &records, others.trim_end_matches("---\n"));
        assert!(
            ran.out.lines().count() == 1 && ran.out.starts_with(r#"{"rule":"r","#) && ran.err.contains(reason),
            "{}{}",
            ran.out,
            ran.err
        );
    }
}

#[test]
fn a_pipeline_in_json_gives_folders_as_values_and_several_names_to_a_group() {
    let rules = rule("r", "product: App", "it: { x|expand: '%Folder%*' }, condition: it")
        + &correlation("c", "type: event_count, rules: [r], condition: { gte: 2 }");
    let mapping = json!({"type": "field_name_mapping", "mapping": {"user": ["one", "two"]}, "rule_conditions": [{"type": "logsource", "product": "app"}]});
    let pipeline = json!({"vars": {"Folder": r"C:\Temp\"}, "transformations": [mapping]}).to_string();
    let records = json!([{"x": r"C:\Temp\a", "one": "ann"}, {"x": r"C:\Temp\b", "two": "ann"}]);
    assert_eq!(
        matches(&run(&rules, &records, &pipeline), |it| it["fields"].clone()),
        json!([{"user": "ann", "value": 2}])
    );
    assert!(run(&rules, &records, "transformation: []").err.contains("the key is spelt `transformations`"));
}

#[test]
fn a_title_in_any_script_gives_a_name() {
    let rules =
        "title: запуск whoami.exe (管理)\nlogsource: { product: app }\ndetection: { it: { x: 1 }, condition: it }";
    assert_eq!(matches(&run(rules, &json!([{"x": 1}]), ""), |it| it["rule"].clone()), json!(["ЗапускWhoamiExe管理"]));
}
