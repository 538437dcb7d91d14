//! What must hold of every case.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cep_core::exec::Runtime;
use cep_core::program::Program;
use cep_core::program::{FastPaths, Indexes};
use cep_core::rules::{of_program, program};
use cep_core::{Engine, Match, Options, Rules};
use cep_lang::plan::{Shape, Target};
use cep_lang::{SECOND, Value};

use crate::compare::{Verdict, same_bytes, same_outputs};
use crate::drive::{lines, outputs, push, run, run_inputs, shown};
use crate::generate::{Case, Timeline};
use crate::interpreter::{Ending, Record};
use crate::seeds::{Trial, for_each_seed};

impl Trial<'_> {
    fn run(&self, rules: &Rules, batch_size: usize, between: impl FnMut(&mut Engine)) -> (Vec<Match>, Engine) {
        run(rules, Options::default(), (&self.case.timeline, self.case.ending), batch_size, between)
    }

    /// Compares a run with one that takes all the events at once.
    fn is_as_usual(&self, (matches, engine): (Vec<Match>, Engine)) -> Verdict {
        let (usual_matches, usual) = self.run(&self.rules, usize::MAX, |_| {});
        same_bytes(&matches, &usual_matches)?;
        let (counts, usual) = (engine.counts(), usual.counts());
        if counts == usual { Ok(()) } else { Err(format!("found {counts:?}, but expected {usual:?}")) }
    }

    fn is_as_interpreted(&self, matches: &[Match]) -> Verdict {
        same_outputs(&program(&self.rules).plan, &outputs(matches), &self.expected)
    }
}

#[test]
fn the_engine_finds_what_the_interpreter_finds_and_ids_are_unique() {
    for_each_seed(1000, |trial, _| {
        let (matches, _) = trial.run(&trial.rules, usize::MAX, |_| {});
        trial.is_as_interpreted(&matches)?;
        let mut ids = BTreeSet::new();
        matches.iter().find(|one| !ids.insert(one.id())).map_or(Ok(()), |one| Err(format!("id taken: {one}")))
    });
}

#[test]
fn fast_paths_and_batch_sizes_change_nothing() {
    for_each_seed(100, |trial, rng| {
        let rules = trial
            .case
            .compile(FastPaths {
                indexes: rng.choice([Indexes::None, Indexes::All]).unwrap(),
                columnar: rng.bool(),
                detectors: rng.bool(),
            })
            .unwrap();
        trial.is_as_usual(trial.run(&rules, rng.choice([1, 2, 7, 65, usize::MAX]).unwrap(), |_| {}))
    });
}

#[test]
fn sharing_keys_among_threads_changes_nothing() {
    for_each_seed(300, |trial, rng| {
        let (lanes, spread_at, batch_size) = (rng.usize(2..5), rng.usize(..3), rng.usize(1..9));
        let (mut runtime, mut found) = (Runtime::new(program(&trial.rules), 1, Some(0), usize::MAX), Vec::new());
        for (at, batch) in trial.case.timeline.chunks(batch_size).enumerate() {
            if at == spread_at {
                runtime.spread(lanes, |job| job());
            }
            push(&mut runtime, &trial.rules, &lines(batch).join("\n"), &mut found);
            runtime.tick(0, batch[batch.len() - 1].0, &mut |one| found.push(one));
        }
        if trial.case.ending != Ending::Stop {
            runtime.finish(trial.case.ending == Ending::Drain, &mut |one| found.push(one));
        }
        same_bytes(&shown(found), &trial.run(&trial.rules, usize::MAX, |_| {}).0)
    });
}

/// Random cases are too short for a lane to stop in the middle of a round, or for lanes to close.
#[test]
fn threads_keep_the_order_of_crowds_of_matches_and_hand_back_heavy_state() {
    let rules = Rules::compile(
        "event A { ts: time(s), k: int, s: string }
         rule Each { match A  by k }
         rule Quiet { match A as a -> not A  by k  within 5s  emit { k, n: length(a.s) } }",
    )
    .unwrap();
    let events = |second: i64, keys, text: &str| {
        (0..keys).map(|key| format!(r#"{{"ts":{second},"k":{key},"s":"{text}"}}"#)).collect::<String>()
    };
    let pushes = [events(0, 20_000, ""), events(9, 140, &"x".repeat(1 << 20)), events(10, 100, "")];
    let run = |lanes| {
        let (mut runtime, jobs, mut found) =
            (Runtime::new(program(&rules), 1, Some(0), 256 << 20), Arc::new(()), Vec::new());
        let held = Arc::clone(&jobs);
        runtime.spread(lanes, move |job| _ = (std::thread::spawn(job), &held));
        let is_spread = pushes
            .each_ref()
            .map(|events| (push(&mut runtime, &rules, events, &mut found), Arc::strong_count(&jobs) > 1).1);
        runtime.finish(true, &mut |one| found.push(one));
        (found, is_spread)
    };
    let ((alone, _), (shared, is_spread)) = (run(1), run(3));
    assert_eq!((alone.len(), is_spread), (20_240 + 20_140, [true, false, false]));
    same_bytes(&shared, &alone).unwrap();
}

#[test]
fn threads_hand_on_the_matches_of_many_deadlines_bit_by_bit() {
    let rules =
        "event A { ts: time(s), k: int }  rule Sliding { match A as a  by k  over last 1000s every 1s  emit { k } }";
    let rules = Rules::compile(rules).unwrap();
    let (mut runtime, jobs) = (Runtime::new(program(&rules), 1, Some(0), usize::MAX), Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&jobs);
    runtime.spread(2, move |job| _ = (counted.fetch_add(1, Relaxed), job()));
    push(
        &mut runtime,
        &rules,
        &(0..100).map(|key| format!(r#"{{"ts":0,"k":{key}}}"#)).collect::<String>(),
        &mut Vec::new(),
    );
    // No lane can have run further ahead than the matches that leave between two of its jobs.
    let mut matches_after_job = BTreeMap::<_, usize>::new();
    runtime.finish(true, &mut |_| *matches_after_job.entry(jobs.load(Relaxed)).or_default() += 1);
    assert_eq!(matches_after_job.values().sum::<usize>(), 100_000);
    assert!(matches_after_job.values().all(|matches| *matches < 10_000), "{matches_after_job:?}");
}

#[test]
fn saving_and_restoring_changes_nothing() {
    for_each_seed(100, |trial, rng| {
        trial.is_as_usual(trial.run(&trial.rules, rng.usize(1..5), |engine| {
            if rng.usize(..trial.case.timeline.len()) < 20 {
                *engine = Engine::restore(&trial.rules, &engine.save()).unwrap();
            }
        }))
    });
}

/// The same rules as another release might compile them: with the NFA states shuffled, and any fast paths.
fn compiled_otherwise(case: &Case, rng: &mut fastrand::Rng) -> Rules {
    let mut plan = case.plan();
    for rule in &mut plan.rules {
        let Shape::Pattern(matching) = &mut rule.shape else { continue };
        let mut numbers: Vec<_> = (0..matching.nfa.states.len()).collect();
        rng.shuffle(&mut numbers[1..]);
        let mut states: Vec<_> = numbers.iter().zip(matching.nfa.states.drain(..)).collect();
        states.sort_by_key(|(number, _)| **number);
        matching.nfa.states = states.into_iter().map(|(_, state)| state).collect();
        for edge in matching.nfa.states.iter_mut().flat_map(|state| &mut state.edges) {
            if let Target::State(target) = &mut edge.target {
                *target = numbers[*target];
            }
        }
    }
    of_program(Program::new(plan, FastPaths { detectors: rng.bool(), ..FastPaths::default() }))
}

#[test]
fn saved_state_outlasts_another_numbering_of_states_and_other_fast_paths() {
    for_each_seed(300, |trial, rng| {
        trial.is_as_usual(trial.run(&trial.rules, rng.usize(1..5), |engine| {
            if rng.usize(..trial.case.timeline.len()) < 10 {
                *engine = Engine::restore(&compiled_otherwise(trial.case, rng), &engine.save()).unwrap();
            }
        }))
    });
}

#[test]
fn disorder_within_the_lateness_changes_only_ids() {
    for_each_seed(100, |trial, rng| {
        let lateness = rng.u64(1..6);
        let mut arrivals = Vec::new();
        // Events of one time are ordered by their place in the input, so they keep it.
        for together in trial.case.timeline.chunk_by(|one, other| one.0 == other.0) {
            let mut delays: Vec<_> = together.iter().map(|_| rng.i64(0..=lateness as i64) * SECOND).collect();
            delays.sort();
            arrivals.extend(together.iter().zip(delays).map(|(entry, delay)| (entry.0 + delay, entry.clone())));
        }
        arrivals.sort_by_key(|(arrival, _)| *arrival);
        let timeline: Timeline = arrivals.into_iter().map(|(_, entry)| entry).collect();
        let options = Options::default().lateness(Duration::from_secs(lateness));
        let (matches, _) = run(&trial.rules, options, (&timeline, trial.case.ending), rng.usize(1..9), |engine| {
            if rng.usize(..timeline.len()) < 5 {
                *engine = Engine::restore(&trial.rules, &engine.save()).unwrap();
            }
        });
        trial.is_as_interpreted(&matches)
    });
}

#[test]
fn inputs_merge_by_time_however_their_pushes_interleave() {
    for_each_seed(100, |trial, rng| {
        let mut inputs = vec![Timeline::new(); rng.usize(2..5)];
        // Events of one time are ordered by input, so they are dealt out in that order.
        for together in trial.case.timeline.chunk_by(|one, other| one.0 == other.0) {
            let mut owners: Vec<_> = together.iter().map(|_| rng.usize(..inputs.len())).collect();
            owners.sort();
            together.iter().zip(owners).for_each(|(entry, owner)| inputs[owner].push(entry.clone()));
        }
        let case = (&inputs[..], trial.case.ending);
        let one_by_one = run_inputs(&trial.rules, None, case, |left| {
            left.iter().copied().enumerate().find(|(_, left)| *left > 0).unwrap()
        });
        trial.is_as_interpreted(&one_by_one)?;
        let interleaved = run_inputs(&trial.rules, Some(rng.i64(0..2) * SECOND), case, |left| {
            let input = rng.choice((0..left.len()).filter(|input| left[*input] > 0).collect::<Vec<_>>()).unwrap();
            (input, rng.usize(1..=left[input].min(4)))
        });
        same_bytes(&interleaved, &one_by_one)
    });
}

#[test]
fn a_tiny_limit_on_state_invents_nothing_and_loses_nothing_uncounted() {
    for_each_seed(1000, |trial, rng| {
        let options =
            Options::default().max_state(rng.choice([0, 1, 300, 700, 1000, 1500, 2500, 4000, 10_000]).unwrap());
        let run = |between: &mut dyn FnMut(&mut Engine)| {
            run(&trial.rules, options.clone(), (&trial.case.timeline, trial.case.ending), 3, between)
        };
        let (matches, engine) = run(&mut |_| {});
        // A node's replay after a crash must drop the same keys.
        same_bytes(&run(&mut |engine| *engine = Engine::restore(&trial.rules, &engine.save()).unwrap()).0, &matches)?;
        let all: BTreeSet<_> = trial.run(&trial.rules, 3, |_| {}).0.iter().map(Match::to_string).collect();
        match matches.iter().find(|one| !all.contains(&one.to_string())) {
            Some(invented) => Err(format!("{options:?} invents {invented}")),
            None if engine.counts().dropped == 0 => trial.is_as_interpreted(&matches),
            None => Ok(()),
        }
    });
}

/// Random cases have too few keys for a rule to give back their room and renumber the rest.
#[test]
fn keys_outlive_a_crowd_of_others() {
    let rules = [
        "rule Silent { match A -> not B  by k  within 5s  suppress 20s }",
        "rule Idle { match A  by k  over session 3s }",
    ];
    let crowd = (0..1100).map(|key| (0, key));
    let entry = |(second, key): (i64, i64)| {
        let values = [("k".into(), Value::Int(key))].into();
        (second * SECOND, Some(Record { type_name: "A".into(), source: "random".into(), values }))
    };
    let timeline = crowd.chain((1..40).map(|second| (second, second % 7))).map(entry).collect();
    let case = Case { rules: rules.map(String::from).into(), timeline, ending: Ending::Drain };
    let trial = Trial::of(&case).unwrap();
    trial.is_as_interpreted(&trial.run(&trial.rules, 100, |_| {}).0).unwrap();
}
