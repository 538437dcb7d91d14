//! The library, used through its public interface alone.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cep_core::arrow_array::{ArrayRef, Int64Array, RecordBatch, TimestampSecondArray};
use cep_core::{Engine, Error, Keeps, Match, Options, ProblemKind, RestoreError, Rules};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const UNPAID: &str = "
    event Order { ts: time, id: int, wait: duration }
    event Payment { ts: time, id: int }
    rule Unpaid { meta { level: 2 } match Order as o -> not Payment by id within 30s emit { id, o.wait, o.ts } }";

fn at(second: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(second)
}

fn engine() -> Engine {
    Engine::new(&Rules::compile(UNPAID).unwrap())
}

fn ids(engine: &mut Engine) -> Vec<i64> {
    engine.matches().map(|found| found.fields::<Value>().unwrap()["id"].as_i64().unwrap()).collect()
}

#[test]
fn a_struct_goes_in_and_a_struct_comes_out() {
    #[derive(Serialize)]
    struct Order {
        ts: SystemTime,
        id: u32,
        wait: Duration,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    struct Unpaid {
        id: u32,
        wait: Option<Duration>,
        ts: SystemTime,
    }
    let mut engine = engine();
    engine.push("Order", &Order { ts: at(100), id: 7, wait: Duration::from_millis(1500) }).unwrap();
    engine.advance_to(at(130) - Duration::from_nanos(1));
    assert_eq!(engine.matches().count(), 0);
    engine.advance_to(at(130));
    let found = engine.matches().next().unwrap();
    assert_eq!((found.rule(), found.start(), found.end()), ("Unpaid", at(100), at(130)));
    assert_eq!(
        found.fields::<Unpaid>().unwrap(),
        Unpaid { id: 7, wait: Some(Duration::from_millis(1500)), ts: at(100) }
    );
    assert_eq!(found.meta::<Value>().unwrap(), json!({ "level": 2 }));
    let times = r#""start":"1970-01-01T00:01:40Z","end":"1970-01-01T00:02:10Z""#;
    let fields = r#""fields":{"id":7,"wait":1.5,"ts":"1970-01-01T00:01:40Z"},"meta":{"level":2}"#;
    assert_eq!(found.to_string(), format!(r#"{{"rule":"Unpaid","id":"{}",{times},{fields}}}"#, found.id()));
}

#[test]
fn json_and_arrow_give_the_same_matches() {
    let (one, two) = (r#"{"type":"Order","ts":1,"id":1}"#, "{\"type\":\"Order\",\"ts\":2,\"id\":2}");
    let columns: [(_, ArrayRef); 2] =
        [("ts", Arc::new(TimestampSecondArray::from(vec![1, 2]))), ("id", Arc::new(Int64Array::from(vec![1, 2])))];
    let drained = |push: &dyn Fn(&mut Engine) -> Result<(), Error>| {
        let mut engine = engine();
        push(&mut engine).unwrap();
        engine.finish_and_drain();
        engine.matches().map(|found| found.to_string()).collect::<Vec<_>>()
    };
    let expected = drained(&|engine| engine.push_arrow("Order", &RecordBatch::try_from_iter(columns.clone()).unwrap()));
    assert_eq!(expected.len(), 2);
    assert_eq!(drained(&|engine| engine.push_json(&format!("{one}\n\n{two}\n"))), expected);
    assert_eq!(drained(&|engine| engine.push_json(&format!("[{one},\n{two}]"))), expected);
    assert_eq!(drained(&|engine| engine.push_json(&[one, two].concat().replace('{', "{\n\"x\": NaN,\n"))), expected);
    assert_eq!(drained(&|engine| engine.push_json(one).and(engine.push_json(&two.replace(',', ",\n")))), expected);
}

#[test]
fn faults_are_returned_and_the_rest_is_taken() {
    let mut engine =
        Engine::with_options(&Rules::compile(UNPAID).unwrap(), Options::default().lateness(Duration::from_secs(5)));
    let orders = [
        (json!(100), json!(1)),
        (json!(94), json!(2)),
        (json!(null), json!(3)),
        (json!(95), json!(4)),
        (json!(100), json!("x")),
    ];
    let orders = Value::from_iter(orders.map(|(ts, id)| json!({ "type": "Order", "ts": ts, "id": id })));
    let error = engine.push_json(&orders.to_string()).unwrap_err();
    assert_eq!(error.to_string(), "record 1: late: it is 6s older than the latest time so far (and 2 more)");
    let Error::Input { problems, .. } = error else { panic!("{error}") };
    let kinds: Vec<_> = problems.iter().map(|problem| (problem.record, problem.kind)).collect();
    assert_eq!(kinds, [(1, ProblemKind::Late), (2, ProblemKind::Rejected), (4, ProblemKind::BadValue)]);
    assert_eq!(
        engine.push("Odrer", &()).unwrap_err().to_string(),
        "there is no event type `Odrer`; did you mean `Order`?"
    );

    engine.advance_to(at(125));
    engine.finish();
    assert_eq!(ids(&mut engine), [4]);
    let counts = engine.counts();
    assert_eq!(
        [
            counts.read,
            counts.late,
            counts.rejected,
            counts.bad_values,
            counts.null_keys,
            counts.matches,
            counts.still_open
        ],
        [5, 1, 1, 1, 1, 1, 1]
    );
    assert!(matches!(engine.push_json("{}"), Err(Error::Finished)));
}

#[test]
fn a_restored_engine_has_its_attempts_and_the_matches_not_yet_taken() {
    let mut engine = engine();
    engine.push("Order", &json!({ "ts": 0, "id": 1 })).unwrap();
    engine.push("Order", &json!({ "ts": 40, "id": 2 })).unwrap();
    let relaid =
        Rules::compile(&format!("# A comment changes nothing.\n{}", UNPAID.replace(" by ", "\n  by "))).unwrap();
    let mut restored = Engine::restore(&relaid, &engine.save()).unwrap();
    let back = Engine::restore(&Rules::compile(UNPAID).unwrap(), &restored.save()).unwrap();
    assert_eq!((restored.counts(), back.save()), (engine.counts(), engine.save()));
    restored.advance_to(at(70));
    assert_eq!(ids(&mut restored), [1, 2]);
}

#[test]
fn saved_state_that_does_not_fit_is_refused_by_name() {
    let (rules, saved) = (Rules::compile(UNPAID).unwrap(), engine().save());
    let refusal = |rules: &Rules, bytes: &[u8]| match Engine::restore(rules, bytes) {
        Err(Error::Restore(why)) => why,
        other => panic!("{other:?}"),
    };
    assert_eq!(refusal(&rules, b"{}"), RestoreError::NotSavedState);
    assert_eq!(refusal(&rules, &[&saved[..8], &[9], &saved[9..]].concat()), RestoreError::Newer(9));
    for at in 12..saved.len() {
        assert_eq!(refusal(&rules, &saved[..at]), RestoreError::Damaged);
        assert_eq!(refusal(&rules, &[&saved[..at], &[!saved[at]], &saved[at + 1..]].concat()), RestoreError::Damaged);
    }
}

#[test]
fn tables_come_from_the_caller_and_events_without_a_time_get_the_engines() {
    let text = r#"event Ping { host: string } table Owners from "owners.csv" { host: string, owner: string }
                  rule Owned { match Ping(host in Owners) as p emit { owner: Owners[p.host].owner } }"#;
    assert!(Rules::compile(text).unwrap_err().to_string().contains("give its rows with `Rules::builder().table(..)`"));
    let rules = Rules::builder().file("owned.cep", text).table("Owners", [json!({ "host": "db", "owner": "ops" })]);
    let mut engine = Engine::new(&rules.compile().unwrap());
    engine.advance_to(at(50));
    engine.push_json(r#"[{"host": "web"}, {"host": "db"}]"#).unwrap();
    let found: Vec<_> = engine.matches().map(|found| (found.end(), found.fields::<Value>().unwrap())).collect();
    assert_eq!(found, [(at(50), json!({ "owner": "ops" }))]);
}

#[test]
fn an_engine_moves_to_another_thread() {
    let mut engine = engine();
    let counts =
        std::thread::spawn(move || engine.push("Order", &json!({ "ts": 0, "id": 1 })).map(|()| engine.counts()));
    assert_eq!(counts.join().unwrap().unwrap().read, 1);
}

#[test]
fn events_that_hundreds_of_rules_take_are_held_once() {
    let rule = |n| {
        format!("rule R{n} {{ match Alert(sig == {n}) -> Login as l  by host  within 1h  emit {{ id: l.n + {n} }} }}\n")
    };
    let types = "event Alert { ts: time, host: int, sig: int }  event Login { ts: time, host: int, n: int }\n";
    let rules = Rules::compile(&(types.to_owned() + &(0..300).map(rule).collect::<String>())).unwrap();
    let mut engine = Engine::with_options(&rules, Options::default().lateness(Duration::from_secs(5000)));
    let login = |n: i64| json!({ "type": "Login", "ts": 3000 - n, "host": n % 500, "n": 1000 * n }).to_string();
    engine.push_json(&(0..2000).map(login).collect::<Vec<_>>().join("\n")).unwrap();
    let saved = engine.save();
    assert!(saved.len() < 2000 * 100, "{} bytes", saved.len());
    let mut engine = Engine::restore(&rules, &saved).unwrap();
    for (host, sig) in [(3, 7), (4, 299)] {
        engine.push_json(&json!({ "type": "Alert", "ts": 2000, "host": host, "sig": sig }).to_string()).unwrap();
    }
    engine.advance_to(at(9000));
    assert_eq!(ids(&mut engine), [504_299, 503_007]);
}

/// Each match's rule, key and kind.
fn told(engine: &mut Engine) -> Value {
    let kind = |found: &Match| match () {
        _ if found.is_withdrawal() => "withdrawn",
        _ if found.is_late() => "late",
        _ => "",
    };
    engine.matches().map(|found| json!([found.rule(), found.key::<Value>().unwrap()["id"], kind(&found)])).collect()
}

#[test]
fn a_late_event_is_repaired_if_the_program_asks_for_that() {
    let options = Options::default().repair(Duration::from_secs(600));
    let mut engine = Engine::with_options(&Rules::compile(UNPAID).unwrap(), options);
    engine.push("Order", &json!({ "ts": 1000, "id": 1 })).unwrap();
    engine.advance_to(at(1100));
    assert_eq!(told(&mut engine), json!([["Unpaid", 1, ""]]));
    engine.push("Payment", &json!({ "ts": 1010, "id": 1 })).unwrap();
    engine.push("Order", &json!({ "ts": 1020, "id": 2 })).unwrap();
    assert_eq!(told(&mut engine), json!([["Unpaid", 1, "withdrawn"], ["Unpaid", 2, "late"]]));
    let refused = engine.push("Order", &json!({ "ts": 400, "id": 3 }));
    assert!(matches!(refused, Err(Error::Input { problems, .. }) if problems[0].kind == ProblemKind::Late));
    assert_eq!((engine.counts().late, engine.counts().repaired), (3, 2));
}

#[test]
fn rules_wait_for_the_slowest_input() {
    let mut engine =
        Engine::with_options(&Rules::compile(UNPAID).unwrap(), Options::default().inputs(["shop", "bank"]));
    for (ts, id) in [(0, 1), (1, 2), (100, 3)] {
        engine.input("shop").unwrap().push("Order", &json!({ "ts": ts, "id": id })).unwrap();
    }
    assert_eq!(told(&mut engine), json!([]));
    engine.input("bank").unwrap().push("Payment", &json!({ "ts": 5, "id": 1 })).unwrap();
    engine.input("bank").unwrap().finish();
    assert_eq!(told(&mut engine), json!([["Unpaid", 2, ""]]));
    let open = engine.open_keys().map(|it| (it.rule().to_owned(), it.key::<Value>().unwrap(), it.since(), it.due()));
    assert_eq!(Vec::from_iter(open), [("Unpaid".into(), json!({ "id": 3 }), Some(at(100)), Some(at(130)))]);
    assert!(matches!(engine.input("till"), Err(Error::UnknownInput { .. })));
}

#[test]
fn an_edit_keeps_what_it_can_whether_the_engine_runs_or_was_saved() {
    let edits = [
        ("level: 2", "level: 3", Keeps::All, vec![1, 2]),
        ("Order as o", "Order(id > 0) as o", Keeps::Events, vec![1, 2]),
        ("30s", "40s", Keeps::Events, vec![1, 2]),
        ("by id", "by id = id + 0", Keeps::Nothing, vec![2]),
    ];
    for (old, new, keeps, unpaid) in edits {
        let (mut running, edited) = (engine(), Rules::compile(&UNPAID.replace(old, new)).unwrap());
        running.push("Order", &json!({ "ts": 0, "id": 1 })).unwrap();
        let restored = Engine::restore(&edited, &running.save()).unwrap();
        assert_eq!(running.replace_rules(&edited).unwrap(), [("Unpaid".into(), keeps)]);
        for mut engine in [running, restored] {
            engine.push("Order", &json!({ "ts": 1, "id": 2 })).unwrap();
            engine.advance_to(at(50));
            assert_eq!(ids(&mut engine), unpaid, "{new}");
        }
    }
}

#[test]
fn a_table_changes_under_open_attempts_and_a_rule_that_goes_resolves_its_episodes() {
    let hot =
        "rule Hot { match Order as o  by id  over last 1h  where count(o) > 0  clear when count(o) > 5  emit { id } }";
    let rules = |name: &str, more: &str| {
        let text = format!("table Names from \"n.csv\" {{ id: int, name: string }}{UNPAID}{more}");
        let builder = Rules::builder().file("r.cep", &text.replace("o.wait, o.ts", "name: Names[id].name"));
        builder.table("Names", [json!({ "id": 1, "name": name })]).compile().unwrap()
    };
    let mut engine = Engine::new(&rules("old", hot));
    engine.push("Order", &json!({ "ts": 0, "id": 1 })).unwrap();
    engine.replace_rules(&rules("new", "")).unwrap();
    engine.advance_to(at(50));
    let found = Value::from_iter(engine.matches().map(|it| json!([it.rule(), it.fields::<Value>().unwrap()])));
    let episode = |resolved| json!(["Hot", { "id": 1, "resolved": resolved }]);
    assert_eq!(found, json!([episode(false), episode(true), ["Unpaid", { "id": 1, "name": "new" }]]));
}
