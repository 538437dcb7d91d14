//! Whatever order events come in, what is left after all withdrawals is what their sorted order gives.

use std::collections::BTreeMap;
use std::time::Duration;

use cep_core::decode::{Decoder, InputOptions};
use cep_core::exec::{Repairing, Runtime};
use cep_core::order::Lateness;
use cep_core::program::Program;
use cep_core::rules::{of_program, program};
use cep_core::{Engine, Match, Options, Rules};
use cep_lang::{Nanos, SECOND};
use fastrand::Rng;

use crate::drive::{lines, shown};
use crate::generate::Ending;
use crate::net::net;
use crate::seeds::{Trial, for_each_seed};

const REACH: Nanos = 3600 * SECOND;

/// Batches of records in the order of their arrival, each with its input.
fn arrivals(trial: &Trial, rng: &mut Rng, inputs: usize) -> Vec<(usize, Vec<String>)> {
    let (one_in, longest) = (rng.choice([1, 3, 10]).unwrap(), rng.choice([3, 15, 500]).unwrap());
    let mut delayed: Vec<_> = (0..).zip(lines(&trial.case.timeline)).collect();
    delayed.iter_mut().for_each(|(turn, _)| *turn += if rng.u32(..one_in) == 0 { rng.usize(..longest) } else { 0 });
    delayed.sort_by_key(|(turn, _)| *turn);
    let size = rng.usize(1..6);
    delayed
        .chunks(size)
        .map(|some| (rng.usize(..inputs), some.iter().map(|(_, line)| line.clone()).collect()))
        .collect()
}

fn run(
    rules: &Rules,
    mut runtime: Runtime,
    batches: &[(usize, Vec<String>)],
    ending: Ending,
    rng: &mut Rng,
) -> Vec<Match> {
    let (program, mut found) = (program(rules), Vec::new());
    for (input, lines) in batches {
        let mut decoder = Decoder::new(&program.schema, &InputOptions::named(&input.to_string()));
        lines.iter().for_each(|line| decoder.take_json(line, &mut decoder.record()));
        let mut batch = decoder.finish().batch;
        program.shows_events().then(|| batch.locate("random", |record| record as u64));
        runtime.push(*input, program.route(&batch), &mut |one| found.push(one));
        rng.bool().then(|| runtime.catch_up(&mut |one| found.push(one)));
    }
    runtime.finish(ending == Ending::Drain, &mut |one| found.push(one));
    found
}

fn agree(found: &[Match], expected: &[Match]) -> Result<(), String> {
    let [found, expected] = [found, expected].map(|all| net(all.iter().map(Match::to_string)));
    let (found, expected) = (found?, expected?);
    let odd = |one: &BTreeMap<_, String>, other: &BTreeMap<_, _>| {
        one.iter().find(|(id, it)| other.get(*id) != Some(*it)).map(|it| it.1.clone())
    };
    match (odd(&found, &expected), odd(&expected, &found)) {
        (None, None) => Ok(()),
        (extra, missing) => Err(format!("extra: {extra:?}\nmissing: {missing:?}")),
    }
}

#[test]
fn the_net_of_any_order_of_arrival_is_that_of_the_sorted_events() {
    let withdrawals = std::sync::atomic::AtomicUsize::new(0);
    for_each_seed(400, |trial, rng| {
        let rules = if rng.u32(..8) == 0 {
            of_program(Program::keeping_events(trial.case.plan()))
        } else {
            trial.rules.clone()
        };
        let (inputs, ending) = (rng.usize(1..4), trial.case.ending);
        let (batches, mut live) =
            (arrivals(trial, rng, inputs), Runtime::new(program(&rules), inputs, None, usize::MAX));
        let settings =
            Repairing { epoch_bytes: rng.choice([1, 300, 1 << 20]).unwrap(), ..Repairing::new(REACH, usize::MAX) };
        for input in 0..inputs {
            let lateness = [Lateness::Fixed(0), Lateness::Fixed(2 * SECOND), Lateness::Adaptive];
            live.repair(input, rng.choice(lateness).unwrap(), &settings);
        }
        let expected = run(&rules, Runtime::new(program(&rules), inputs, None, usize::MAX), &batches, ending, rng);
        let found = run(&rules, live, &batches, ending, rng);
        withdrawals
            .fetch_add(found.iter().filter(|it| it.is_withdrawal()).count(), std::sync::atomic::Ordering::Relaxed);
        agree(&found, &expected)
    });
    let withdrawals = withdrawals.into_inner();
    assert!(std::env::var("CEP_SEEDS").is_ok() || withdrawals > 100, "only {withdrawals} withdrawals");
}

#[test]
fn an_engine_repairs_through_saving_and_through_rules_that_come_and_go() {
    for_each_seed(200, |trial, rng| {
        let (inputs, ending) = (rng.usize(1..3), trial.case.ending);
        let (batches, names) = (arrivals(trial, rng, inputs), (0..inputs).map(|input| input.to_string()));
        let options = Options::default().inputs(names).repair(Duration::from_nanos(REACH as u64));
        let lateness = Duration::from_secs(rng.u64(..3));
        // Every rule has another number in it.
        // It matches nothing where `any rule` would count that.
        let filter = if trial.case.text().contains("any rule") { "(n < 0)" } else { "" };
        let extra = format!("rule Extra {{ match A{filter} -> B  by k  within 5s  emit {{ k }} }}");
        let mut more = trial.case.clone();
        more.rules.insert(0, extra);
        let versions = [trial.case, &more].map(|case| Rules::compile(&case.text()).unwrap());
        let (mut engine, mut found) = (Engine::with_options(&versions[0], options.lateness(lateness)), Vec::new());
        for (input, lines) in &batches {
            _ = engine.input(&input.to_string()).unwrap().push_json(&lines.join("\n"));
            match rng.u32(..12) {
                0 => engine = Engine::restore(&versions[rng.usize(..2)], &engine.save()).unwrap(),
                1 => _ = engine.replace_rules(&versions[rng.usize(..2)]).unwrap(),
                2..7 => found.extend(engine.matches()),
                _ => {}
            }
        }
        if ending == Ending::Drain {
            engine.finish_and_drain()
        } else {
            engine.finish()
        }
        found.extend(engine.matches());
        found.retain(|one| one.rule() != "Extra");
        let sorted = Runtime::new(program(&trial.rules), inputs, None, usize::MAX);
        agree(&found, &shown(run(&trial.rules, sorted, &batches, ending, rng)))
    });
}
