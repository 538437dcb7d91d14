//! One rule: its text and its figures, what its keys wait for, why it has matched or not, and what an edit would change.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use cep_core::matches::reported;
use cep_core::program::{FastPaths, Program};
use cep_core::{Match, trace};
use cep_io::why;
use cep_lang::plan::Graph;
use cep_lang::{Nanos, SECOND};
use cep_node::recall::Selection;

use super::replay::Replay;
use super::{LONG_TURNS, in_background, key_of, take_turn};
use crate::service::answers::{Checked, Draft, OpenKeys, RuleText, Sample, Trend, Trial, Why, WhyQuestion};
use crate::service::control::Control;
use crate::service::error::Error;
use crate::service::net::Question;
use crate::service::setup::compile;
use crate::service::status::{Focus, Time};

const HOUR: Nanos = 3600 * SECOND;
const SHOWN: usize = 100;

fn sample(mut all: Vec<Match>) -> Sample {
    all.sort_by_key(|it| reported(it).end);
    let latest =
        all[all.len().saturating_sub(SHOWN)..].iter().filter_map(|it| serde_json::from_str(&it.to_string()).ok());
    Sample { count: all.len(), matches: latest.collect() }
}

impl Control {
    pub async fn rule_text(&self, name: String) -> Result<RuleText, Error> {
        let setup = self.setup().await?;
        let (number, (query, own)) = (setup.rule(&name)?, self.compile(&name, &name).await?);
        let (plan, graph) = (query.plan(), Graph::of(query.plan()));
        let (file, line, text) = setup.library().declaration(&name).unwrap_or_default();
        let fed_by = plan.rules[own].steps.iter().filter_map(|step| step.event_type.checked_sub(plan.declared().len()));
        let sinks = setup.network.sinks.iter().filter(|sink| sink.rules.contains(&number));
        // Several steps may have the role `until`.
        let mut steps = indexmap::IndexMap::<_, Vec<_>>::new();
        for (role, path) in graph.paths_to(plan.match_type(own)) {
            steps.insert(if steps.contains_key(&role) { format!("{role} ({})", steps.len() + 1) } else { role }, path);
        }
        Ok(RuleText {
            file: file.into(),
            line,
            text: text.into(),
            key: plan.rules[own].key.iter().map(ToString::to_string).collect(),
            steps,
            clauses: graph.details_of(plan.match_type(own)).into(),
            feeders: fed_by
                .map(|it| &plan.rules[it])
                .filter(|it| !it.is_implied)
                .map(|it| it.name.to_string())
                .collect(),
            readers: setup
                .program
                .readers(number)
                .map(|it| &setup.program.plan.rules[it])
                .filter(|it| !it.is_implied)
                .map(|it| it.name.to_string())
                .collect(),
            sinks: sinks.map(|sink| sink.name.clone()).collect(),
            name,
        })
    }

    /// Several nodes may have sinks for the same matches, so of those the largest count stands.
    pub async fn trend(&self, name: String) -> Result<Trend, Error> {
        let setup = self.setup().await?;
        let nodes =
            setup.rule(&name).map(|_| setup.network.tree.sites.iter().map(|site| site.name.clone()).collect())?;
        let (mut answers, silent) = self.ask::<Trend>(nodes, Question::Trend(name)).await?;
        answers.retain(|it| !it.matches.is_empty());
        answers.sort_by_key(|it| it.from);
        let mut answers = answers.into_iter();
        let mut sum = answers.next().ok_or_else(|| Error::Unavailable("no node has figures yet".into()))?;
        for more in answers {
            let skipped = ((more.from.0 - sum.from.0) / (sum.step_seconds * SECOND)) as usize;
            let add = |sum: &mut [f64], more, add: fn(f64, f64) -> f64| {
                sum.iter_mut().skip(skipped).zip(more).for_each(|(it, more)| *it = add(*it, more))
            };
            add(&mut sum.matches, more.matches, f64::max);
            add(&mut sum.open_keys, more.open_keys, std::ops::Add::add);
            add(&mut sum.state_bytes, more.state_bytes, std::ops::Add::add);
        }
        Ok(Trend { silent, ..sum })
    }

    /// The running rule knows its keys, and a replay of those tells what each waits for.
    pub async fn open_keys(&self, name: String) -> Result<OpenKeys, Error> {
        let status = self.status(&Focus { rule: Some(name.clone()), brief: true }).await?;
        let rule = status.rules.into_iter().find(|it| it.name == name).unwrap_or_default();
        let (count, mut keys, compiled) = (rule.open_keys, rule.open, self.compile(&name, &name).await?);
        keys.sort_by(|one, other| {
            (one.due.is_none(), one.due, &one.parts).cmp(&(other.due.is_none(), other.due, &other.parts))
        });
        let mut seen = std::collections::HashSet::new();
        keys.retain(|key| seen.len() < SHOWN && seen.insert(key.parts.clone()));
        let Some(until) = self.gather(&compiled, None).await?.present().ok().filter(|_| !keys.is_empty()) else {
            return Ok(OpenKeys { count, keys });
        };
        let (span, lead) = (compiled.0.span(), if compiled.0.plan().rules.len() > 1 { compiled.0.span() } else { 0 });
        let first = |since: Option<Time>| since.map_or(until.saturating_sub(span), |it| it.0.saturating_sub(lead));
        let firsts = Vec::from_iter(keys.iter().map(|key| (key.parts.clone(), first(key.since))));
        let (from, parts) = (firsts.iter().map(|it| it.1).min().unwrap_or(until), (0..keys[0].parts.len()).collect());
        let selection = Selection { from, until, parts, keys: firsts, has_stragglers: true, ..Selection::default() };
        let replay = self.gather(&compiled, Some(selection)).await?;
        in_background(move || {
            let (program, rule) = (Program::keeping_events(replay.plan(true)?), replay.rule);
            let (runtime, _) = replay.run(&program, from..until)?;
            let question = trace::Question { rule, key: Vec::new(), time: None, most: 1 };
            let outlook = |it: trace::Holding| {
                (Vec::from_iter(it.key.iter().map(ToString::to_string)), why::outlook(&program.plan, rule, &it))
            };
            let mut outlooks = HashMap::<_, _>::from_iter(runtime.holdings(&question).map(outlook));
            // On less than all its events, a key might seem to wait for another step.
            let is_whole =
                |since| replay.silent.is_empty() && since >= Some(Time(replay.whole_from)) || replay.whole_from <= from;
            keys.iter_mut().filter(|key| is_whole(key.since)).for_each(|key| key.outlook = outlooks.remove(&key.parts));
            Ok(OpenKeys { count, keys })
        })
        .await
    }

    pub async fn why(&self, WhyQuestion { name, key, at }: WhyQuestion) -> Result<Why, Error> {
        self.setup().await?.rule(&name)?;
        let turn = take_turn(&LONG_TURNS).await?;
        let compiled = self.compile(&name, &name).await?;
        let (key, present) = (
            key_of(&compiled.0.plan().rules[compiled.1], key.as_deref())?,
            self.gather(&compiled, None).await?.present()?,
        );
        let at = at.map_or(Ok(Time(present)), |at| Time::read("at", &at, |ago| present.saturating_sub(ago)))?.0;
        let until = present.min(at.saturating_add(HOUR / 6));
        let from = until.saturating_sub(HOUR.max(compiled.0.span()));
        let (parts, values) = key.iter().enumerate().filter_map(|(at, value)| Some((at, value.clone()?))).unzip();
        let selection = Selection {
            from,
            until,
            parts,
            keys: vec![(values, from)],
            has_misfits: true,
            has_stragglers: true,
            ..Selection::default()
        };
        let replay = self.gather(&compiled, Some(selection)).await?;
        in_background(move || {
            let _turn = turn;
            let question = trace::Question { rule: replay.rule, key, time: Some(at), most: 3 };
            let (program, first) =
                (Program::tracing(replay.plan(true)?, question.clone()), from.max(replay.whole_from));
            let (mut runtime, _) = replay.run(&program, first..until)?;
            let holdings = why::holdings(&program.plan, &runtime, &question);
            runtime.finish(false, &mut drop);
            let explanation = why::answer(&program.plan, &question, &runtime.into_explanation().unwrap_or_default());
            Ok(Why { stretch: replay.stretch(from, from..until), holdings, explanation })
        })
        .await
    }

    pub async fn check(&self, Draft { name, text, .. }: &Draft) -> Result<Checked, Error> {
        let (query, _) = self.compile(text, name).await?;
        let revision = query.deployment.revision.clone();
        let warnings = in_background(move || {
            Ok(compile(&revision)?.warnings.and_then(|it| it.of_files_from(revision.files.len() - 1)))
        });
        Ok(Checked { warnings: warnings.await?.map(|it| it.to_string()) })
    }

    /// Both texts run on the same stretch, which ends at the present. So to ask again is to follow the live events.
    pub async fn trial(&self, Draft { name, text, since }: &Draft) -> Result<Trial, Error> {
        self.setup().await?.rule(name)?;
        let turn = take_turn(&LONG_TURNS).await?;
        let (old, new) = (self.compile(name, name).await?, self.compile(text, name).await?);
        let until = match (self.gather(&old, None).await?.present(), self.gather(&new, None).await?.present()) {
            (Ok(old), Ok(new)) => old.min(new),
            (old, new) => old.or(new)?,
        };
        let since = Time::read("since", since.as_deref().unwrap_or("10m"), |ago| until.saturating_sub(ago))?.0;
        let primed_from = since.saturating_sub(old.0.span().max(new.0.span()));
        // An episode may have begun long before the window that ends it.
        let has_episodes = [&old, &new].iter().flat_map(|it| &it.0.plan().rules).any(|rule| rule.clear.is_some());
        let from = if has_episodes { primed_from.min(since.saturating_sub(HOUR)) } else { primed_from };
        let selection = Some(Selection { from, until, has_stragglers: true, ..Selection::default() });
        let (old, mut new) = (self.gather(&old, selection.clone()).await?, self.gather(&new, selection).await?);
        new.whole_from = new.whole_from.max(old.whole_from);
        new.silent.extend(Vec::from_iter(old.silent.iter().filter(|it| !new.silent.contains(it)).cloned()));
        in_background(move || {
            let _turn = turn;
            let run = |replay: &Replay| {
                let program: Arc<_> = Program::new(replay.plan(from > Nanos::MIN)?, FastPaths::default());
                let (_, mut found) = replay.run(&program, from.max(new.whole_from)..until)?;
                found.retain(|it| reported(it).rule as usize == replay.rule && reported(it).end >= since);
                Ok::<_, Error>(found)
            };
            let mut places = BTreeMap::<_, [Vec<Match>; 2]>::new();
            for (side, found) in [run(&old)?, run(&new)?].into_iter().enumerate() {
                found.into_iter().for_each(|it| {
                    places.entry((reported(&it).end, reported(&it).key.clone())).or_default()[side].push(it)
                });
            }
            let (mut same, [mut come, mut go, mut change]) = (0, <[Vec<_>; 3]>::default());
            for [mut was, mut is] in places.into_values() {
                let mut counts = HashMap::<_, usize>::new();
                let fields =
                    |it: &Match| serde_json::to_value(it).map(|it| it["fields"].to_string()).unwrap_or_default();
                was.iter().for_each(|it| *counts.entry(fields(it)).or_default() += 1);
                let mut is_taken = |it: &Match| {
                    counts
                        .get_mut(&fields(it))
                        .is_some_and(|count| count.checked_sub(1).inspect(|left| *count = *left).is_some())
                };
                same += is.extract_if(.., |it| is_taken(it)).count();
                was.retain(is_taken);
                let changed = was.len().min(is.len());
                come.extend(is.split_off(changed));
                go.extend(was.split_off(changed));
                change.extend(is);
            }
            Ok(Trial {
                stretch: new.stretch(primed_from, since..until),
                same,
                come: sample(come),
                go: sample(go),
                change: sample(change),
            })
        })
        .await
    }
}
