//! Each rule's figures over the last hour, for charts. They are not stored.

use std::collections::{HashMap, VecDeque};

use cep_lang::{Nanos, SECOND};
use cep_node::machine::Processor;

use crate::service::answers::Trend;
use crate::service::status::Time;

/// Samples are taken at whole multiples of this, so that those of all nodes can be added up.
const STEP: Nanos = 10 * SECOND;
const SAMPLES: Nanos = 360;

#[derive(Default)]
pub struct Trends {
    /// The numbers of the first step and the last.
    steps: Option<(Nanos, Nanos)>,
    /// By rule: its matches at the last step, and its samples, but for those that are all zero.
    rules: HashMap<String, (u64, VecDeque<Sample>)>,
}

/// A step's number, the matches in it, and the open keys and the state after it.
type Sample = (u32, [f32; 3]);

impl Trends {
    pub fn sample(&mut self, processor: &Processor, now: Nanos) {
        let (step, first) = (now / STEP, self.steps.map_or(now / STEP, |(first, _)| first));
        let Some(deployment) = processor.deployment().filter(|_| self.steps.is_none_or(|(_, last)| step > last)) else {
            return;
        };
        let (graph, totals) = (&deployment.network.graph, &processor.state().rules);
        let mut loads = vec![[0; 2]; graph.program.plan.rules.len()];
        for (unit, hosted) in processor.hosted(None, false) {
            let Some([keys, bytes]) = graph.units[unit].rule().map(|rule| &mut loads[rule]) else { continue };
            (*keys, *bytes) = (*keys + hosted.load.keys, *bytes + hosted.load.bytes);
        }
        self.steps = Some((first.max(step + 1 - SAMPLES), step));
        self.rules.retain(|name, _| totals.contains_key(name));
        for (rule, [keys, bytes]) in graph.program.plan.rules.iter().zip(loads) {
            let matches = totals.get(&*rule.name).map_or(0, |it| it.matches);
            let (before, samples) = self.rules.entry(rule.name.to_string()).or_insert((matches, VecDeque::new()));
            let figures =
                [matches.saturating_sub(std::mem::replace(before, matches)) as f32, keys as f32, bytes as f32];
            samples.extend((figures != [0.0; 3]).then_some((step as u32, figures)));
            while samples.pop_front_if(|(at, _)| Nanos::from(*at) <= step - SAMPLES).is_some() {}
        }
    }

    pub fn of(&self, rule: &str) -> Trend {
        let (first, last) = self.steps.unwrap_or((1, 0));
        let mut series = [(); 3].map(|()| vec![0.0; (last + 1 - first) as usize]);
        for (step, figures) in self.rules.get(rule).into_iter().flat_map(|(_, samples)| samples) {
            let places = series.iter_mut().filter_map(|it| it.get_mut((Nanos::from(*step) - first) as usize));
            places.zip(figures).for_each(|(place, figure)| *place = f64::from(*figure));
        }
        let [matches, open_keys, state_bytes] = series;
        Trend {
            from: Time(first * STEP),
            step_seconds: STEP / SECOND,
            matches,
            open_keys,
            state_bytes,
            silent: Vec::new(),
        }
    }
}
