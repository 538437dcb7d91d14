//! All the rules of some files, with their names, filters and the references between them.

use std::collections::{HashMap, HashSet};

use cep_lang::plan::Plan;
use cep_lang::{CompileError, SourceFile, TableLoader, limits, visible};
use indexmap::IndexMap;
use rsigma_parser::{CorrelationRule, FilterRuleTarget, Level, SigmaRule};

use crate::correlation::{Correlation, emitted, measured};
use crate::detection::Translator;
use crate::documents::Documents;
use crate::pipeline::is_within;
use crate::spelling::{Test, capitalised, identifier, string, unique};
use crate::types::Types;
use crate::{BadPipeline, LeftOut, Reason};

/// Who the text is for.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Style {
    /// The compiler.
    #[default]
    Bare,
    /// People: it has each rule's description, and the standard layout.
    Readable,
}

/// Sigma rules in our language.
#[derive(Default)]
pub struct Pack {
    /// That of the event types, and then one for each rule, under the name of its YAML file.
    pub files: Vec<SourceFile>,
    /// The rules that cannot run.
    pub left_out: Vec<LeftOut>,
    /// For each file but the first, the number of its entry.
    entries: Vec<usize>,
    /// What it is made from, since it is made again without each rule that fails. That may have hidden others.
    written: Vec<SourceFile>,
    style: Style,
    failed: Failed,
}

/// By the numbers of their entries.
type Failed = HashMap<usize, Reason>;

/// What rules and correlations have in common.
struct Entry<'d> {
    file: &'d str,
    title: &'d str,
    /// Its `id` and its `name`.
    handles: [&'d Option<String>; 2],
    level: Option<Level>,
    tags: &'d [String],
    author: &'d Option<String>,
    description: &'d Option<String>,
    body: Body<'d>,
    /// Whether some correlation takes its matches, and whether one of those asks to see them.
    is_taken: bool,
    is_generated: bool,
    /// The fields that those read, each with what it is called in this rule's events.
    exposed: IndexMap<&'d str, &'d str>,
}

#[derive(Clone, Copy)]
enum Body<'d> {
    Rule(&'d SigmaRule),
    Correlation(&'d CorrelationRule),
}

macro_rules! entry {
    ($kind:ident) => {
        |(file, rule)| Entry {
            file,
            title: &rule.title,
            handles: [&rule.id, &rule.name],
            level: rule.level,
            tags: &rule.tags,
            author: &rule.author,
            description: &rule.description,
            body: Body::$kind(rule),
            is_taken: false,
            is_generated: false,
            exposed: IndexMap::new(),
        }
    };
}

struct Builder<'d> {
    documents: &'d Documents<'d>,
    entries: Vec<Entry<'d>>,
    by_handle: HashMap<&'d str, Vec<usize>>,
    failed: &'d Failed,
    types: Types,
}

impl Pack {
    /// Translates rules, correlations and filters, as the pipelines among the files say.
    pub fn translate(files: &[SourceFile], style: Style) -> Result<Pack, BadPipeline> {
        let mut pack = Pack { written: files.into(), style, ..Pack::default() };
        pack.make().map(|()| pack)
    }

    fn make(&mut self) -> Result<(), BadPipeline> {
        let documents = &Documents::read(&self.written)?;
        let mut failed = std::mem::take(&mut self.failed);
        loop {
            let mut builder = Builder::new(documents, &failed);
            let texts = builder.texts(self.style);
            let reasons = texts.iter().enumerate().filter_map(|(at, text)| Some((at, text.as_ref().err()?.clone())));
            let reasons = Failed::from_iter(reasons);
            if reasons.len() > failed.len() && !documents.correlations.is_empty() {
                failed = reasons;
                continue;
            }
            let file = |name: &str, text| {
                let file = SourceFile { name: name.into(), text };
                let formatted = (self.style == Style::Readable).then(|| cep_lang::format(&file).ok()).flatten();
                SourceFile { text: formatted.unwrap_or(file.text), ..file }
            };
            self.left_out.retain(|it| self.written.iter().all(|file| file.name != it.file));
            self.left_out.extend(documents.unread.iter().cloned().chain(builder.idle_filters()));
            (self.files, self.entries) =
                (vec![file("the Sigma rules' event types", builder.types.spelled())], Vec::new());
            for (at, (entry, text)) in builder.entries.iter().zip(texts).enumerate() {
                match text {
                    Ok(text) => (self.files.push(file(entry.file, text)), self.entries.push(at)).1,
                    Err(reason) => {
                        self.left_out.push(LeftOut { file: entry.file.into(), title: entry.title.into(), reason })
                    }
                }
            }
            self.files.retain(|_| !self.entries.is_empty());
            self.failed = reasons;
            return Ok(());
        }
    }

    /// Compiles it, followed by other files. Each of its rules that the compiler refuses is left out.
    pub fn compile(&mut self, others: &[SourceFile], load_table: &mut TableLoader) -> Result<Plan, CompileError> {
        loop {
            let mistakes = match cep_lang::compile(&[&self.files[..], others].concat(), load_table) {
                Ok(mut plan) => {
                    // They are about text that the user has not written.
                    plan.warnings = plan.warnings.take().and_then(|warnings| warnings.of_files_from(self.files.len()));
                    return Ok(plan);
                }
                Err(mistakes) => mistakes,
            };
            let mut refused = mistakes.clone().into_problems();
            refused.retain(|problem| (1..self.files.len()).contains(&problem.file));
            let known = self.failed.len();
            for problem in refused {
                self.failed.entry(self.entries[problem.file - 1]).or_insert(problem.message);
            }
            if self.failed.len() == known || self.make().is_err() {
                return Err(mistakes);
            }
        }
    }
}

impl<'d> Builder<'d> {
    fn new(documents: &'d Documents<'d>, failed: &'d Failed) -> Builder<'d> {
        let entries = Vec::from_iter(
            documents.rules.iter().map(entry!(Rule)).chain(documents.correlations.iter().map(entry!(Correlation))),
        );
        let mut by_handle = HashMap::<_, Vec<_>>::new();
        for (at, entry) in entries.iter().enumerate() {
            let handles = HashSet::<_>::from_iter(entry.handles.into_iter().flatten());
            handles.into_iter().for_each(|handle| by_handle.entry(handle.as_str()).or_default().push(at));
        }
        Builder { documents, entries, by_handle, failed, types: Types::default() }
    }

    /// That of each entry.
    fn texts(&mut self, style: Style) -> Vec<Result<String, Reason>> {
        let (all, failed) = (0..self.entries.len(), self.failed);
        let linked = Vec::from_iter(all.map(|at| failed.get(&at).cloned().map_or_else(|| self.link(at), Err)));
        let steps = Vec::from_iter(
            linked.into_iter().enumerate().map(|(at, linked)| linked.and_then(|()| self.clauses_of_rule(at))),
        );
        let names = self.names();
        steps.into_iter().enumerate().map(|(at, clauses)| self.spelled(at, clauses?, &names, style)).collect()
    }

    fn idle_filters(&self) -> impl Iterator<Item = LeftOut> {
        self.documents.filters.iter().filter_map(|(file, filter)| {
            let FilterRuleTarget::Specific(rules) = &filter.rules else { return None };
            let named = || rules.iter().filter_map(|rule| self.by_handle.get(rule.as_str())).flatten();
            let reason = match named().next() {
                None => "none of its `rules` is loaded",
                _ if named().any(|&at| matches!(self.entries[at].body, Body::Correlation(_))) => {
                    "it does nothing to a correlation; name the rules which that takes"
                }
                _ => return None,
            };
            Some(LeftOut { file: (*file).into(), title: filter.title.clone(), reason: reason.into() })
        })
    }

    fn find(&self, handle: &str) -> Result<usize, Reason> {
        match self.by_handle.get(handle).map_or(&[][..], |all| all) {
            [] => Err(format!("there is no rule with the name or id `{handle}`")),
            [only] if self.failed.contains_key(only) => Err(format!("it takes `{handle}`, which cannot run")),
            [only] => Ok(*only),
            [one, other, ..] => Err(format!(
                "`{handle}` is the name or id of rules in both {} and {}",
                self.entries[*one].file, self.entries[*other].file
            )),
        }
    }

    /// Tells the rules that a correlation names what it needs of them.
    fn link(&mut self, at: usize) -> Result<(), Reason> {
        let Body::Correlation(written) = self.entries[at].body else { return Ok(()) };
        let inputs = written.rules.iter().map(|rule| self.find(rule)).collect::<Result<Vec<_>, _>>()?;
        written.group_by.iter().chain(measured(written)).try_for_each(|field| self.require(written, field, 0))?;
        for input in inputs {
            self.entries[input].is_taken = true;
            self.entries[input].is_generated |= written.generate;
        }
        Ok(())
    }

    /// Has all the inputs of a correlation emit a field.
    fn require(&mut self, written: &'d CorrelationRule, field: &'d str, depth: usize) -> Result<(), Reason> {
        if depth > limits::RULE_CHAIN {
            return Err("it rests on itself, or on too long a chain of others".into());
        }
        for rule in &written.rules {
            let input = self.find(rule)?;
            let mapping = written.aliases.iter().find(|it| it.alias == field).map(|it| &it.mapping);
            let own = mapping
                .and_then(|it| self.entries[input].handles.into_iter().flatten().find_map(|handle| it.get(handle)));
            let (own, entry) = (own.map_or(field, String::as_str), &mut self.entries[input]);
            match (entry.exposed.get(field), entry.body) {
                (Some(known), _) if *known == own => {}
                (Some(_), _) | (None, Body::Correlation(_)) if own != field || entry.exposed.contains_key(field) => {
                    return Err(format!("`{field}` cannot stand for `{own}` in `{rule}`"));
                }
                (_, body) => {
                    entry.exposed.insert(field, own);
                    if let Body::Correlation(inner) = body {
                        self.require(inner, field, depth + 1)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// A correlation has none yet, since it needs the names of all rules.
    fn clauses_of_rule(&mut self, at: usize) -> Result<Option<String>, Reason> {
        let entry @ &Entry { body: Body::Rule(rule), .. } = &self.entries[at] else { return Ok(None) };
        let processing = &self.documents.pipelines.processing(&rule.logsource)?;
        let mut translator = Translator { declaration: self.types.of(processing), processing, needs_all_fields: false };
        let mut tests = Vec::new();
        for (conditions, is_negated) in &processing.added {
            let mut one_of = |items: &Vec<_>| {
                items.iter().map(|it| translator.test(it, *is_negated)).collect::<Result<Vec<_>, _>>().map(Test::any)
            };
            let test = Test::all(
                conditions.iter().filter(|items| !items.is_empty()).map(&mut one_of).collect::<Result<Vec<_>, _>>()?,
            );
            tests.push(if *is_negated { test.negated() } else { test });
        }
        tests.push(translator.detections(&rule.detection)?.ok_or("a pipeline has dropped all its tests")?);
        for (_, filter) in &self.documents.filters {
            let is_meant = match &filter.rules {
                FilterRuleTarget::Specific(rules) => {
                    entry.handles.into_iter().flatten().any(|handle| rules.contains(handle))
                }
                FilterRuleTarget::Any => filter
                    .logsource
                    .as_ref()
                    .is_none_or(|it| is_within(&rule.logsource, [&it.category, &it.product, &it.service])),
            };
            if is_meant {
                tests.extend(
                    translator
                        .detections(&filter.detection)
                        .map_err(|reason| format!("in the filter `{}`, {reason}", filter.title))?,
                );
            }
        }
        let Translator { declaration, needs_all_fields, .. } = translator;
        tests.extend(
            declaration.is_complete().filter(|_| needs_all_fields).map(|condition| Test::Plain(condition.into())),
        );
        let mut emit = IndexMap::<_, _>::from_iter(declaration.has_host().then(|| ("host".into(), "e.host".into())));
        for (field, own) in &entry.exposed {
            let values = Vec::from_iter(processing.fields(own).iter().map(|name| declaration.value_in_step(name)));
            emit.insert(
                emitted(field),
                if let [only] = &values[..] { only.clone() } else { format!("coalesce({})", values.join(", ")) },
            );
        }
        emit.extend(entry.is_shown().then(|| ("record".into(), "e.record".into())));
        let emit =
            emit.iter().map(
                |(name, value): (&String, &String)| {
                    if *value == format!("e.{name}") { value.clone() } else { format!("{name}: {value}") }
                },
            );
        Ok(Some(format!(
            "match {}(\n{}\n) as e\nemit {{ {} }}\n",
            declaration.name,
            Test::all(tests).spelled(),
            Vec::from_iter(emit).join(", ")
        )))
    }

    /// Of rules with one title, the later ones are told apart by their ids.
    fn names(&self) -> Vec<String> {
        let mut taken = HashSet::<String>::from_iter(self.types.names().cloned());
        let name = |entry: &Entry| {
            let mut name = entry.handles[1].as_deref().map_or_else(|| capitalised(entry.title), identifier);
            if let Some(id) = entry.handles[0].as_ref().filter(|_| taken.contains(&name)) {
                name = identifier(&format!("{name}_{}", String::from_iter(id.chars().take(8))));
            }
            unique(name, |name| !taken.insert(name.into()))
        };
        self.entries.iter().map(name).collect()
    }

    fn spelled(&self, at: usize, clauses: Option<String>, names: &[String], style: Style) -> Result<String, Reason> {
        let entry = &self.entries[at];
        let name_as_input = |at: usize| match &self.entries[at] {
            entry @ Entry { body: Body::Correlation(_), .. } if entry.is_shown() => format!("{}_ongoing", names[at]),
            _ => names[at].clone(),
        };
        let Body::Correlation(written) = entry.body else {
            return Ok(entry.spelled(&names[at], &clauses.unwrap_or_default(), entry.is_shown(), style));
        };
        let inputs = written
            .rules
            .iter()
            .map(|rule| Ok((rule.as_str(), name_as_input(self.find(rule)?))))
            .collect::<Result<_, Reason>>()?;
        let correlation = Correlation { written, inputs, exposed: entry.exposed.keys().copied().collect() };
        let rule = |name: String, is_shown: bool| {
            correlation
                .clauses(&name, !is_shown)
                .map(|(helpers, clauses)| helpers + &entry.spelled(&name, &clauses, is_shown, style))
        };
        let rules = [
            entry.is_shown().then(|| rule(names[at].clone(), true)),
            entry.is_taken.then(|| rule(name_as_input(at), false)),
        ];
        Ok(rules.into_iter().flatten().collect::<Result<Vec<_>, _>>()?.join("\n"))
    }
}

impl Entry<'_> {
    fn is_shown(&self) -> bool {
        self.is_generated || !self.is_taken
    }

    /// The rules of SigmaHQ have a licence that asks for their author in each match.
    fn spelled(&self, name: &str, clauses: &str, is_shown: bool, style: Style) -> String {
        let described =
            self.description.iter().filter(|_| style == Style::Readable).flat_map(|text| text.trim().lines());
        let comment: String = described.map(|line| format!("# {}\n", visible(line.trim()))).collect();
        let tags = Vec::from_iter(self.tags.iter().map(|tag| string(tag))).join(", ");
        let meta = [
            self.handles[0].as_ref().map(|id| format!("id: {}", string(id))),
            Some(format!("title: {}", string(self.title))),
            self.level.map(|level| format!("level: {}", string(level.as_str()))),
            (!tags.is_empty()).then(|| format!("tags: [{tags}]")),
            self.author.as_ref().map(|author| format!("author: {}", string(author))),
        ];
        let meta = Vec::from_iter(meta.into_iter().flatten()).join("\n");
        format!("{comment}{}rule {name} {{\n{clauses}meta {{\n{meta}\n}}\n}}\n", if is_shown { "" } else { "hidden " })
    }
}
