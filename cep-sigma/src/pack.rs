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
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// The compiler.
    Bare,
    /// People: it has each rule's description, and the standard layout.
    Readable,
}

/// Sigma rules in our language.
#[derive(Default)]
pub struct Pack {
    /// That of the event types, and then one for each rule, under the name of its YAML file.
    pub files: Vec<SourceFile>,
    titles: Vec<String>,
    /// The rules that cannot run.
    pub left_out: Vec<LeftOut>,
}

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
    by_handle: HashMap<&'d str, usize>,
    types: Types,
}

impl Pack {
    /// Translates rules, correlations and filters, as the pipelines among the files say.
    pub fn translate(files: &[SourceFile], style: Style) -> Result<Pack, BadPipeline> {
        let documents = &Documents::read(files)?;
        let entries = Vec::from_iter(
            documents.rules.iter().map(entry!(Rule)).chain(documents.correlations.iter().map(entry!(Correlation))),
        );
        let handles = entries
            .iter()
            .enumerate()
            .rev()
            .flat_map(|(at, it)| it.handles.into_iter().flatten().map(move |it| (it.as_str(), at)));
        let mut builder = Builder { documents, by_handle: handles.collect(), entries, types: Types::default() };
        let mut pack = Pack { left_out: documents.unread.clone(), ..Pack::default() };
        for (file, filter) in &documents.filters {
            if let FilterRuleTarget::Specific(rules) = &filter.rules
                && rules.iter().all(|rule| builder.find(rule).is_err())
            {
                pack.left_out.push(LeftOut {
                    file: (*file).into(),
                    title: filter.title.clone(),
                    reason: "none of its `rules` is loaded".into(),
                });
            }
        }
        let linked = Vec::from_iter((0..builder.entries.len()).map(|at| builder.link(at)));
        let steps = Vec::from_iter((0..builder.entries.len()).map(|at| builder.clauses_of_rule(at)));
        let names = builder.names();
        for (at, (linked, clauses)) in linked.into_iter().zip(steps).enumerate() {
            let entry = &builder.entries[at];
            match linked.and(clauses).and_then(|clauses| builder.spelled(at, clauses, &names, style)) {
                Ok(text) => pack.add(entry.file, entry.title, text, style),
                Err(reason) => {
                    pack.left_out.push(LeftOut { file: entry.file.into(), title: entry.title.into(), reason })
                }
            }
        }
        if !pack.files.is_empty() {
            pack.add("the Sigma rules' event types", "", builder.types.spelled(), style);
            pack.files.rotate_right(1);
            pack.titles.rotate_right(1);
        }
        Ok(pack)
    }

    fn add(&mut self, name: &str, title: &str, text: String, style: Style) {
        let file = SourceFile { name: name.into(), text };
        let formatted = (style == Style::Readable).then(|| cep_lang::format(&file).ok()).flatten();
        self.files.push(SourceFile { text: formatted.unwrap_or(file.text), ..file });
        self.titles.push(title.into());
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
            refused.sort_by_key(|problem| problem.file);
            refused.dedup_by_key(|problem| problem.file);
            if refused.is_empty() {
                return Err(mistakes);
            }
            for problem in refused.into_iter().rev() {
                let (file, title) = (self.files.remove(problem.file).name, self.titles.remove(problem.file));
                self.left_out.push(LeftOut { file, title, reason: problem.message });
            }
        }
    }
}

impl<'d> Builder<'d> {
    fn find(&self, handle: &str) -> Result<usize, Reason> {
        self.by_handle.get(handle).copied().ok_or_else(|| format!("there is no rule with the name or id `{handle}`"))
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
            emit.insert(emitted(field), declaration.value_in_step(&processing.field(own)));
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
