//! Rules of every kind, and events of several sites for them.

use serde_json::json;

use crate::folder::Folder;

pub const ORDERS: &str = "
event Order { ts: time, id: int }
event Payment { ts: time, id: int }
rule Paid { match Order -> Payment  by id  within 1h  emit { id } }
";

/// With [`heat`], the first of these has episodes.
pub const ROOMS: &str = "
event Heat { ts: time, room: string, celsius: int }
event Order { ts: time, id: int }
event Payment { ts: time, id: int }
# A room is too hot.
rule Hot { match Heat as h  by room  over last 2 events  where min(h.celsius) > 30  clear when max(h.celsius) < 25  emit { room, top: max(h.celsius) } }
rule Unpaid { match Order -> not Payment  by id  within 10s  emit { id } }
";

/// One record for each value, a second apart from this one on.
pub fn heat(room: &str, from: i64, values: &[i64]) -> String {
    let record = |(celsius, at): (&i64, i64)| {
        format!("{}\n", json!({ "type": "Heat", "ts": second(at), "room": room, "celsius": celsius }))
    };
    values.iter().zip(from..).map(record).collect()
}

pub const RULES: &str = r#"
event Seen { ts: time, site: string, user: int, ok: bool, load: float }
event Audit { ts: time, user: int }

rule Guessed { match Seen(not ok){3,} as fails -> Seen(ok)  by site, user  within 20s  emit { site, user, tries: count(fails) } }
rule Quiet { match Seen(load > 0.9) -> not Seen  by site, user  within 3s  emit { site, user } }
rule Busy { match Seen as s  by site  over last 5s  where avg(s.load) > 0.55  emit { site, load: avg(s.load) } }
rule Travelled { match Seen(load < 0.1) as a -> Seen(load < 0.1 and site != a.site) as b  by user  within 5s  emit { user, a.site, to: b.site } }
rule Flagged { match Seen(not ok){4} -> Audit  by user  within 6s  emit { user } }
rule Wave { match Guessed as a -> Guessed(site != a.site) as b  within 1s  emit { a.site, to: b.site } }
"#;
pub const MOVABLE: [&str; 6] = ["Guessed", "Quiet", "Busy", "Travelled", "Flagged", "Wave"];

pub fn order(kind: &str, id: i64, milliseconds: i64) -> String {
    format!("{}\n", json!({ "type": kind, "ts": milliseconds, "id": id }))
}

/// A time long ago, in milliseconds.
pub fn second(number: i64) -> i64 {
    1_700_000_000_000 + 1000 * number
}

/// One batch for each second, a little out of order, and a last one that lets every deadline pass. The site
/// `audit` has the other type.
pub fn batches(site: &str, seconds: i64) -> Vec<String> {
    let rng = &mut fastrand::Rng::with_seed(site.bytes().map(u64::from).sum());
    let mut event = |ts: i64, user: i64| match site {
        "audit" => json!({ "type": "Audit", "ts": ts, "user": user }),
        _ => {
            json!({ "type": "Seen", "ts": ts + rng.i64(0..500), "site": site, "user": user, "ok": rng.bool() || user < 0, "load": if user < 0 { 0.5 } else { rng.f64() } })
        }
    };
    let users = &mut fastrand::Rng::with_seed(site.len() as u64 + u64::from(site.as_bytes()[0]));
    let mut batches: Vec<String> = (0..seconds)
        .map(|at| (0..20).map(|part| format!("{}\n", event(second(at) + 50 * part, users.i64(0..30)))).collect())
        .collect();
    batches.push(format!("{}\n", event(second(seconds + 100), -1)));
    batches
}

/// What `cep run` prints for these sites.
pub fn expected(folder: &Folder, sites: &[&str], seconds: i64) -> String {
    let mut config = "rules = [\"rules.cep\"]\n".to_owned();
    for site in sites {
        folder.file(&format!("whole/{site}.jsonl"), batches(site, seconds).concat());
        config += &format!("[sources.{site}]\nfile = \"whole/{site}.jsonl\"\n");
    }
    let ran = folder.file("whole.toml", config).cep("run whole.toml");
    assert_eq!(ran.code, 0, "{}", ran.err);
    assert!(MOVABLE.iter().all(|rule| ran.out.contains(rule) || sites.len() < 3), "some rule never matches");
    ran.out
}
