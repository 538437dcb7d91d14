//! Tables of declared events, and of matches.

use crate::folder::Folder;

const SHOP: &str = r#"
    event Order { ts: time, id: int, total: float, items: [{ sku: string }] }
    event Rush extends Order when note ~ /within (?<hours>\d+)h/ { hours: duration(h) }
    event Payment { ts: time, id: int }
    rule Unpaid { match Order as order -> not Payment  by id  within 1m  emit { id, order.total }  meta { level: 2 } }
    rule Rushed { match Rush as rush }
    rule Named { match Payment as paid  emit { who: concat("payer ", paid.id) } }"#;

fn shop() -> Folder {
    let folder = Folder::with_rules(SHOP);
    folder.file(
        "shop.jsonl",
        r#"{"type": "Order", "ts": 10, "id": 1, "total": "2,5", "items": [{"sku": "a"}, {"sku": "b"}]}
           {"type": "Order", "ts": 20, "id": 2, "total": 4, "note": "within 2h"}
           {"type": "Payment", "ts": 90, "id": 9}"#,
    );
    folder
}

#[test]
fn event_types_are_tables_as_the_engine_sees_them() {
    let answer = |query| shop().answer(query, "--rules rules.cep shop.jsonl");
    assert_eq!(answer("select id, total, source from Order"), "id,total,source\n1,2.5,shop.jsonl\n2,4.0,shop.jsonl\n");
    assert_eq!(answer("select * from rush"), "ts,id,total,items,hours\n1970-01-01T00:00:20Z,2,4.0,,7200.0\n");
    assert_eq!(answer("select item.sku from (select unnest(items) as item from Order)"), "item.sku\na\nb\n");
    assert_eq!(
        answer("show tables"),
        "table,rows\nOrder,events\nRush,events\nPayment,events\nUnpaid,matches\nRushed,matches\nNamed,matches\n\
         events,records of shop.jsonl\nshop,records of shop.jsonl\n"
    );
}

#[test]
fn a_rule_is_a_table_of_the_matches_that_a_run_reports() {
    let folder = shop();
    let answer = |query| folder.answer(query, "--rules rules.cep shop.jsonl");
    let run = folder.run("shop.jsonl").out;
    let ids = run.lines().filter(|line| line.contains("Unpaid")).map(|line| line.split('"').nth(7).unwrap());
    assert_eq!(answer("select match.id from Unpaid"), format!("match.id\n{}\n", ids.collect::<Vec<_>>().join("\n")));
    assert_eq!(
        answer("select id, fields.total, end - start as waited, meta.level from Unpaid"),
        "id,total,waited,meta.level\n1,2.5,60,2\n2,4.0,60,2\n"
    );
    assert_eq!(
        answer("select u.id, r.rush.hours from Unpaid u join Rushed r on rush.id = u.id"),
        "id,rush.hours\n2,7200.0\n"
    );
}

#[test]
fn a_name_binds_a_type_or_else_makes_a_table_of_its_own() {
    let folder = shop();
    folder.file("paid.csv", "ts,id\n30,1\n").file("staff.csv", "id,name\n2,south\n");
    let files = "--rules rules.cep shop.jsonl Payment=paid.csv desks=staff.csv";
    assert_eq!(folder.answer("select id, name from Unpaid left join desks using (id)", files), "id,name\n2,south\n");
    let ran = folder.sql("select count(*) as n from Order", "--rules rules.cep paid.csv");
    let warning = "warning: no `Order` occurred; to give a whole input that type, write Order=FILE\n";
    assert_eq!((ran.code, ran.out.as_str(), ran.err.as_str()), (0, "n\n0\n", warning));
}

#[test]
fn lateness_and_open_absences_concern_only_the_tables_of_rules() {
    let folder = shop();
    folder.file("o.csv", "ts,id\n100,1\n10,2\n");
    let files = "--rules rules.cep Order=o.csv";
    assert_eq!(folder.answer("select id from Order", files), "id\n1\n2\n");
    assert_eq!(folder.answer("select id from Unpaid", &format!("{files} --drain")), "id\n2\n1\n");
    let ran = folder.sql("select id from Unpaid", &format!("{files} --lateness 5s"));
    assert_eq!((ran.code, ran.out.as_str()), (1, "id\n"));
    assert_eq!(
        ran.err,
        "o.csv:3: late: it is 1m30s older than the latest time so far\n\
         hint: `Unpaid` has 1 still open, resting on time after the input's end; --drain reports it\n\
         0 rejected, 1 late, 0 bad values\n\
         hint: late records take no part in the rules' matches; raise --lateness, or --sort takes any order\n"
    );
}

#[test]
fn saved_matches_read_alike_in_every_format() {
    let folder = shop();
    folder.file("none.jsonl", "");
    let query = "select rule, min(end) as first, sum(fields.id) as ids, sum(total) as total, count(who) as named, \
                 max(meta.level) as level from m group by rule order by rule";
    for format in ["jsonl", "csv", "parquet"] {
        let file = format!("m.{format}");
        assert_eq!(
            folder.file(&file, folder.run(&format!("shop.jsonl --output {format}")).bytes).answer(query, &file),
            "rule,first,ids,total,named,level\nNamed,1970-01-01T00:01:30Z,,,1,\nRushed,1970-01-01T00:00:20Z,,,0,\n\
             Unpaid,1970-01-01T00:01:10Z,3,6.5,0,2\n",
            "{format}"
        );
        folder.file(&file, folder.run(&format!("none.jsonl --output {format}")).bytes);
        assert_eq!(folder.answer("select rule, count(*) as n from m group by rule", &file), "rule,n\n", "{format}");
    }
}

#[test]
fn the_events_of_saved_matches_can_be_unnested() {
    let folder = shop();
    folder.file("m.jsonl", folder.run("shop.jsonl --events").bytes);
    let query = "select e.line from (select unnest(events) as e from m where rule = 'Unpaid')";
    assert_eq!(folder.answer(query, "m.jsonl"), "e.line\n1\n2\n");
}
