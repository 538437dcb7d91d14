//! Which tables there are, and what their names stand for.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cep_core::program::Program;
use cep_io::relation::Relation;
use cep_io::{Input, Settings};

use crate::{Error, names};

/// The table of all the inputs that have no name.
const ALL_INPUTS: &str = "events";

/// What a query can read.
pub struct Tables {
    /// Each of its event types and rules is a table.
    pub program: Arc<Program>,
    /// What the program reads. Each is also a table, named after its file, and together they are `events`.
    pub inputs: Vec<Input>,
    /// Files with the names of their tables, which the program does not read.
    pub named: Vec<(String, Input)>,
    /// How to run the rules. `max_state` also bounds the query's own memory.
    pub settings: Settings,
}

enum Entry<'t> {
    Events(usize),
    Matches(usize),
    Records(Vec<&'t Input>),
}

pub struct Catalog<'t> {
    tables: &'t Tables,
    entries: Vec<(String, Entry<'t>)>,
    opened: HashMap<usize, Arc<Relation>>,
    /// Of standard input and pipes, by the input's name.
    copies: HashMap<String, PathBuf>,
    scratch: &'t Path,
    stop: &'t AtomicBool,
}

impl<'t> Catalog<'t> {
    pub fn new(tables: &'t Tables, scratch: &'t Path, stop: &'t AtomicBool) -> Catalog<'t> {
        let plan = &tables.program.plan;
        let entry = |id: usize| id.checked_sub(plan.declared().len()).map_or(Entry::Events(id), Entry::Matches);
        let mut entries: Vec<_> =
            plan.types.iter().enumerate().map(|(id, ty)| (ty.name.to_string(), entry(id))).collect();
        let chosen = tables.named.iter().map(|(name, input)| (name.clone(), input));
        entries.extend(grouped(chosen));
        // A name that nobody chose yields to any other.
        let all = tables.inputs.iter().map(|input| (ALL_INPUTS.into(), input));
        for (name, entry) in
            grouped(all).into_iter().chain(grouped(tables.inputs.iter().map(|input| (stem(input), input))))
        {
            if !entries.iter().any(|(taken, _)| taken.eq_ignore_ascii_case(&name)) {
                entries.push((name, entry));
            }
        }
        Catalog { tables, entries, opened: HashMap::new(), copies: HashMap::new(), scratch, stop }
    }

    /// Each table's name, and what its rows are.
    pub fn listing(&self) -> Vec<[String; 2]> {
        let rows = |entry: &Entry| match entry {
            Entry::Events(_) => "events".into(),
            Entry::Matches(_) => "matches".into(),
            Entry::Records(inputs) => {
                format!("records of {}", inputs.iter().map(|input| &*input.options.name).collect::<Vec<_>>().join(", "))
            }
        };
        self.entries.iter().map(|(name, entry)| [name.clone(), rows(entry)]).collect()
    }

    /// The names that only their capitals tell from another.
    pub fn clashing_names(&self) -> Vec<String> {
        let mut spellings = HashMap::<_, Vec<_>>::new();
        self.entries.iter().for_each(|(name, _)| spellings.entry(name.to_lowercase()).or_default().push(name.clone()));
        spellings.into_values().filter(|names| names.len() > 1).flatten().collect()
    }

    pub fn open(&mut self, name: &str) -> Result<Arc<Relation>, Error> {
        let names = || self.entries.iter().map(|(name, _)| name.as_str());
        let exact = names().position(|known| known == name);
        let Some(at) = exact.or_else(|| names().position(|known| known.to_lowercase() == name.to_lowercase())) else {
            return Err(Error::unknown("table", name, &names().collect::<Vec<_>>(), "give it as NAME=FILE"));
        };
        if !self.opened.contains_key(&at) {
            let mut relation = self.relation(at)?;
            names::disguise(&mut relation);
            self.opened.insert(at, Arc::new(relation));
        }
        Ok(Arc::clone(&self.opened[&at]))
    }

    fn relation(&mut self, at: usize) -> Result<Relation, Error> {
        let Tables { program, inputs, settings, .. } = self.tables;
        let (name, entry) = &self.entries[at];
        let read = if let Entry::Records(own) = entry { own.clone() } else { inputs.iter().collect() };
        if read.is_empty() {
            return Err(Error::Query(format!(
                "`{name}` has no input: name a file for the rules, as FILE or TYPE=FILE"
            )));
        }
        let read = read.into_iter().map(|input| self.rereadable(input)).collect::<Result<_, _>>()?;
        Ok(match self.entries[at].1 {
            Entry::Events(event_type) => Relation::of_type(program, event_type, read),
            Entry::Matches(rule) => Relation::of_rule(program, rule, read, *settings),
            Entry::Records(_) => Relation::of_records(read, self.stop)?,
        })
    }

    /// A query may read an input many times, and a pipe can be read only once.
    fn rereadable(&mut self, input: &Input) -> Result<Input, cep_io::Error> {
        let name = input.options.name.to_string();
        if input.path.as_ref().is_some_and(|path| path.is_file() || path.is_dir()) {
            return Ok(input.clone());
        }
        if !self.copies.contains_key(&name) {
            let path = self.scratch.join(format!("input-{}", self.copies.len()));
            let copied = File::create(&path).and_then(|mut copy| match &input.path {
                Some(pipe) => io::copy(&mut File::open(pipe)?, &mut copy),
                None => io::copy(&mut io::stdin(), &mut copy),
            });
            copied.map_err(|cause| cep_io::Error::Input { name: name.clone(), cause })?;
            self.copies.insert(name.clone(), path);
        }
        Ok(Input { path: Some(self.copies[&name].clone()), ..input.clone() })
    }
}

/// The inputs of each name, in the order in which the names first appear.
fn grouped<'t>(named: impl Iterator<Item = (String, &'t Input)>) -> Vec<(String, Entry<'t>)> {
    let mut groups = Vec::<(String, Vec<_>)>::new();
    for (name, input) in named {
        match groups.iter_mut().find(|(known, _)| *known == name) {
            Some((_, inputs)) => inputs.push(input),
            None => groups.push((name, vec![input])),
        }
    }
    groups.into_iter().map(|(name, inputs)| (name, Entry::Records(inputs))).collect()
}

/// `auth` of `logs/auth.log.2.gz`, and `web_1` of `web-1.csv`.
fn stem(input: &Input) -> String {
    let file = Path::new(&input.options.name).file_name().unwrap_or_default().to_string_lossy();
    file.split('.').find(|part| !part.is_empty()).unwrap_or_default().replace(|c: char| !c.is_alphanumeric(), "_")
}
