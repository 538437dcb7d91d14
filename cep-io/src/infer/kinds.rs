//! Sorting records by their kind of event: by `type`, by Zeek's log, or by Windows' channel and event id.

use cep_core::decode::Raw;
use cep_lang::{Text, Type};
use foldhash::HashMap;

use super::profile::Profile;
use super::types::Judge;
use super::{Kind, is_nearly_all};
use crate::parse::Members;

pub const TYPE: &str = "type";
/// Fields that tell kinds apart, the surest first: in EVTX and flat exports, its JSON, ECS, and Zeek's logs.
const MARKS: [&[&str]; 5] = [
    &["Channel", "EventID"],
    &["Event.System.Channel", "Event.System.EventID"],
    &["winlog.channel", "winlog.event_id"],
    &["log_name", "event_id"],
    &["_path"],
];
/// With more values than this, `type` is a field like any other. The other marks always mean a kind.
const TYPES: usize = 50;
const KINDS: usize = 500;

pub struct Kinds {
    paths: Vec<Text>,
    /// How the records spell `type`.
    type_name: Text,
    profiles: Vec<(Vec<Text>, Profile)>,
    by_values: HashMap<Vec<Text>, usize>,
    /// Whether any record has a `type`.
    pub has_types: bool,
}

impl Kinds {
    pub fn for_sample(sample: &[Members]) -> Kinds {
        let type_name = sample.iter().flatten().find(|(name, _)| name.trim().eq_ignore_ascii_case(TYPE));
        let type_name = type_name.map_or(TYPE.into(), |(name, _)| Text::from(&**name));
        let sorts = |paths: &&[&str]| {
            let marked = sample.iter().filter(|record| paths.iter().all(|path| value_at(record, path).is_some()));
            !sample.is_empty() && is_nearly_all(marked.count(), sample.len())
        };
        let paths = MARKS
            .into_iter()
            .find(sorts)
            .map_or(vec![type_name.clone()], |it| it.iter().copied().map(Text::from).collect());
        Kinds { paths, type_name, profiles: Vec::new(), by_values: HashMap::default(), has_types: false }
    }

    fn is_by_type(&self) -> bool {
        self.paths[0] == self.type_name
    }

    fn limit(&self) -> usize {
        if self.is_by_type() { TYPES } else { KINDS }
    }

    pub fn add(&mut self, record: &Members, judge: &Judge) {
        self.has_types = self.has_types || value_at(record, &self.type_name).is_some();
        let values = self.paths.iter().map(|path| value_at(record, path).map(|value| value.to_text().into())).collect();
        let (Some(values), true) = (values, self.profiles.len() <= self.limit()) else { return };
        let at = *self.by_values.entry(values).or_insert_with_key(|values| {
            self.profiles.push((values.clone(), Profile::default()));
            self.profiles.len() - 1
        });
        self.profiles[at].1.add_record(record, &self.paths, judge);
    }

    /// The paths that sort the records, and each kind with its values there; or nothing, if they do not sort nearly `all`.
    pub fn finish(self, all: &Kind, judge: &Judge) -> (Vec<Text>, Vec<(Vec<Text>, Kind)>) {
        let is_by_type = self.is_by_type();
        let is_text = all.fields.iter().any(|field| field.name.eq_ignore_ascii_case(TYPE) && field.ty == Type::String);
        let sorted = self.profiles.iter().map(|(_, profile)| profile.records).sum();
        if is_by_type && !is_text || self.profiles.len() > self.limit() || !is_nearly_all(sorted, all.records) {
            return Default::default();
        }
        let kinds = self.profiles.into_iter().map(|(values, profile)| (values, profile.kind(judge))).collect();
        (if is_by_type { vec![TYPE.into()] } else { self.paths }, kinds)
    }
}

/// What a record has under a path, unless that is nothing.
fn value_at<'r, 'a>(record: &'r Members<'a>, path: &str) -> Option<&'r Raw<'a>> {
    let found = record.iter().rev().find_map(|(name, value)| match (path.strip_prefix(&**name)?, value) {
        ("", _) => Some(value),
        (rest, Raw::Members(members)) => value_at(members, rest.strip_prefix('.')?),
        _ => None,
    });
    found.filter(|value| !matches!(value, Raw::Missing) && **value != Raw::from(""))
}
