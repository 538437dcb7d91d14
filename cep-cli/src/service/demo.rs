//! `cep demo`: a service in a temporary folder, and a thread that plays three shops.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use cep_dist::service::{Client, Local};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{serve, up};
use crate::failure::Failure;
use crate::words::tell;

const SHOPS: [&str; 3] = ["berlin", "lisbon", "oslo"];
const BEAT: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = "It runs until Ctrl-C, and leaves nothing behind.")]
pub struct Arguments {
    /// Where the console is served
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7400")]
    http: SocketAddr,
    /// Give each shop a node of its own, which needs nats-server
    #[arg(long)]
    network: bool,
}

fn config(&Arguments { http, network }: &Arguments) -> String {
    let on = |node: &str| if network { format!("node = \"{node}\"\n") } else { String::new() };
    let mut text =
        format!("rules = [\"rules.cep\"]\n{}http = \"{http}\"\n", if network { "\n[nodes.hub]\n" } else { "" });
    for shop in SHOPS {
        text.extend(network.then(|| format!("\n[nodes.{shop}]\nparent = \"hub\"\n")));
        text += &format!(
            "\n[sources.{shop}]\n{}http = true\nlateness = \"1s\"\nprovides = {{ shop = \"{shop}\" }}\n",
            on(shop)
        );
    }
    text + &format!("\n[sinks.alerts]\n{}file = \"alerts.jsonl\"\n", on("hub"))
}

pub fn run(arguments: &Arguments) -> Result<bool, Failure> {
    let folder = tempfile::Builder::new().prefix("cep-demo-").tempdir()?;
    let (path, rules) = (folder.path().join("cep.toml"), folder.path().join("rules.cep"));
    std::fs::write(&path, config(arguments)).and_then(|()| std::fs::write(&rules, include_str!("demo.cep")))?;
    tell(format_args!("Open http://{} in a browser. The rules are in {}.", arguments.http, rules.display()));
    let (own, runtime, is_network) = (path.clone(), tokio::runtime::Runtime::new()?, arguments.network);
    std::thread::spawn(move || runtime.block_on(play(&own, is_network)));
    if is_network { up::run(&up::Arguments::of(path)) } else { serve::run(&serve::Arguments::of(path)) }
}

async fn play(config: &Path, is_network: bool) {
    let (mut rng, mut clients) = (Rng::with_seed(1), SHOPS.map(|_| None));
    for beat in 0.. {
        for (number, (shop, known)) in (0..).zip(SHOPS.iter().zip(&mut clients)) {
            let find = || Client::of(&Local::read(config, is_network.then_some(shop)).ok()?).ok();
            let Some(client) = known.take().or_else(find) else { continue };
            let lines = String::from_iter(records(&mut rng, number, beat).iter().map(|record| format!("{record}\n")));
            *known = client.post::<Value>(&["sources", shop], lines).await.ok().map(|_| client);
        }
        tokio::time::sleep(BEAT).await;
    }
}

/// What a shop sends at one beat. Each has its troubles at other times.
fn records(rng: &mut Rng, shop: u64, beat: u64) -> Vec<Value> {
    let (phase, now) = (beat + 37 * shop, jiff::Timestamp::now());
    let record = |kind: &str, seconds_ago: u64, more: Value| {
        let mut record = json!({ "type": kind, "ts": format!("{:.3}", now - Duration::from_secs(seconds_ago)), "shop": SHOPS[shop as usize] });
        more.as_object().into_iter().flatten().for_each(|(name, value)| record[name] = value.clone());
        record
    };
    let mut all = Vec::from_iter((1..=8).map(|freezer| {
        let is_warm = freezer == 2 + 2 * shop && phase % 240 < 150 - 45 * shop;
        let celsius = if is_warm { -7.0 } else { -19.0 } + f64::from(rng.i32(-15..15)) / 10.0;
        record("Temperature", 0, json!({ "freezer": freezer, "celsius": celsius }))
    }));
    let order = |beats_ago| 10_000 * (shop + 1) + beat - beats_ago;
    all.push(record("Order", 0, json!({ "order": order(0), "amount": f64::from(rng.u32(300..12_000)) / 100.0 })));
    // Now and then an order stays unpaid, or word of its payment comes when it has been reported.
    all.extend(
        (beat >= 6 && !(phase - 6).is_multiple_of(29)).then(|| record("Payment", 0, json!({ "order": order(6) }))),
    );
    all.extend(
        (beat >= 40 && (phase - 40).is_multiple_of(87)).then(|| record("Payment", 17, json!({ "order": order(40) }))),
    );
    let user = ["ana", "jon", "mia"][shop as usize];
    all.extend(match phase % 110 {
        4 | 6 | 9 | 11 | 15 => {
            Some(record("Login", 0, json!({ "user": user, "ip": "203.0.113.9", "ok": phase % 110 == 15 })))
        }
        50 => Some(record("Login", 0, json!({ "user": user, "ip": "192.0.2.14", "ok": true }))),
        70 => Some(record("DoorOpened", 0, json!({ "door": "back" }))),
        90 if shop == 2 => Some(record("Order", 0, json!({ "ts": "yesterday", "order": 7 }))),
        _ => None,
    });
    all
}
