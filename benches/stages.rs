//! Each stage of the engine by itself: `cargo bench --bench stages`.

use std::hint::black_box;

use cep_core::batch::Batch;
use cep_core::decode::{Decoder, InputOptions};
use cep_core::exec::Runtime;
use cep_core::rules::program;
use cep_core::{Engine, Rules};
use criterion::{BatchSize, Criterion, Throughput};

const EVENTS: u64 = 20_000;
const DECLARATION: &str = "event Tick { ts: time, symbol: string, price: int, note: string }";

/// One for each kind of detector.
const DETECTORS: [(&str, &str); 6] = [
    ("sequence", "match Tick(price < 300){3} -> Tick(price > 990)  by symbol  within 5s"),
    ("across steps", "match Tick(price < 50) as a -> Tick(price == a.price + 900)  by symbol  within 5s"),
    ("absence", "match Tick(price < 50) -> not Tick(price > 500)  by symbol  within 1s"),
    ("sliding window", "match Tick as t  by symbol  over last 5s  where avg(t.price) > 700"),
    ("tumbling window", "match Tick as t  by symbol  over every 5s  where count_distinct(t.price) > 20"),
    ("session", "match Tick as t  by symbol  over session 1s  where count(t) > 20"),
];

/// One for each way of finding the steps that an event fits, with `#` for a rule's number.
const FILTERS: [(&str, usize, &str); 4] = [
    ("columns", 4, "price > 99#"),
    ("equalities", 1000, r#"symbol == "S#""#),
    ("ranges", 1000, "price >= # and price < # + 2"),
    ("wildcards", 1000, r#"note like "*desk #,*""#),
];

fn ticks() -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(1);
    let tick = |at| {
        let (ts, symbol, price, desk) = (1_760_000_000_000 + at, rng.u32(..500), rng.u32(..1000), rng.u32(..5000));
        format!(r#"{{"ts":{ts},"symbol":"S{symbol}","price":{price},"note":"sent by desk {desk}, on time"}}"#)
    };
    (0..EVENTS).map(tick).collect()
}

fn compile(bodies: impl IntoIterator<Item = String>) -> Rules {
    let rules = bodies.into_iter().enumerate().map(|(at, body)| format!("\nrule R{at} {{ {body} }}"));
    Rules::compile(&[DECLARATION.into()].into_iter().chain(rules).collect::<String>()).unwrap()
}

fn decode(rules: &Rules, lines: &[String]) -> Batch {
    let mut decoder = Decoder::new(&program(rules).schema, &InputOptions::named("ticks"));
    let mut record = decoder.record();
    lines.iter().for_each(|line| decoder.take_json(line, &mut record));
    decoder.finish().batch
}

fn main() {
    let (mut criterion, lines) = (Criterion::default().configure_from_args(), ticks());
    let mut group = criterion.benchmark_group("stages");
    group.throughput(Throughput::Elements(EVENTS));
    let all = compile(DETECTORS.map(|(_, body)| body.into()));
    group.bench_function("decode", |bencher| bencher.iter(|| decode(&all, &lines)));
    for (name, count, condition) in FILTERS {
        let rules = compile((0..count).map(|at| format!("match Tick({})", condition.replace('#', &at.to_string()))));
        let batch = decode(&rules, &lines);
        group.bench_function(format!("filter/{name}"), |bencher| bencher.iter(|| program(&rules).route(&batch)));
    }
    for (name, body) in DETECTORS {
        let rules = compile([body.into()]);
        let (program, batch) = (program(&rules), decode(&rules, &lines));
        let detect =
            |hits| Runtime::new(program, 1, Some(0), usize::MAX).push(0, hits, &mut |found| _ = black_box(found));
        group.bench_function(format!("detect/{name}"), |bencher| {
            bencher.iter_batched(|| program.route(&batch), detect, BatchSize::LargeInput)
        });
    }
    let mut engine = Engine::new(&all);
    engine.push_json(&lines.join("\n")).unwrap();
    engine.matches().for_each(drop);
    let saved = engine.save();
    group.throughput(Throughput::Bytes(saved.len() as u64));
    group.bench_function("save", |bencher| bencher.iter(|| engine.save()));
    group.bench_function("restore", |bencher| bencher.iter(|| Engine::restore(&all, &saved).unwrap()));
    group.finish();
    criterion.final_summary();
}
