//! Free text: the time at the start of plain lines, and the commonest templates of messages.

use std::collections::{HashMap, HashSet};

use cep_core::decode::Raw;
use cep_lang::plan::Field;
use cep_lang::{Type, visible};
use regex::Regex;

use super::field;
use super::names::{is_plain, type_name, unique, words};
use super::types::{Judge, TypeCandidates};

type Record = crate::parse::Members<'static>;

const TEMPLATES: usize = 12;
/// A message is compared with at most so many templates, and has at most so many words.
const RIVALS: usize = 30;
const WORDS: usize = 40;
/// Words that name neither a template nor the value after them.
const FILLERS: [&str; 16] =
    ["a", "as", "at", "by", "does", "for", "from", "in", "is", "of", "on", "the", "to", "was", "with", "not"];
const CLOCK: &str = r"\d\d:\d\d:\d\d(?:[.,]\d+)?";
const DATES: [(&str, &str); 6] = [
    (r"\d{4}[-\/.]\d\d[-\/.]\d\d[T ]", r"(?:Z| ?[+-]\d\d:?\d\d\b)?"),
    (r"\d\d?[-\/.]\d\d?[-\/.]\d+ ", "(?: [AP]M)?"),
    (r"\d\d[-\/ ]\w{3}[-\/ ]\d{4}[: ]", r"(?: [+-]\d{4})?"),
    (r"\w{3} \w{3} [ \d]\d ", r" \d{4}"),
    (r"\w{3} [ \d]\d ", ""),
    (r"\d{8}-", ""),
];

/// Messages that differ only in some words.
pub struct Template {
    pub name: String,
    /// It has a named group for each field.
    pub regex: String,
    pub fields: Vec<Field>,
}

/// Moves the time that most lines have from their `message` to a field `ts`, and gives its regex.
pub fn split_off_times(lines: &mut Vec<Record>) -> Option<String> {
    let regexes = DATES.iter().filter_map(|(date, rest)| Regex::new(&format!("(?<ts>{date}{CLOCK}{rest})")).ok());
    let split = |regex: &Regex, line: &Record| {
        let message = text_of(line, "message")?;
        let time = regex.find(message)?;
        let rest = message[time.end()..].trim_start_matches([']', ':', ' ']);
        Some(vec![("ts".into(), time.as_str().to_owned().into()), ("message".into(), rest.to_owned().into())])
    };
    // Stack traces and the like have none.
    let fits = |regex: &Regex| 3 * lines.iter().filter(|line| split(regex, line).is_some()).count() > lines.len();
    let regex = regexes.into_iter().find(fits)?;
    *lines = lines.iter().filter_map(|line| split(&regex, line)).collect();
    Some(regex.as_str().into())
}

fn text_of<'r>(record: &'r Record, name: &str) -> Option<&'r str> {
    if let (_, Raw::Text(text)) = record.iter().find(|(known, _)| known == name)? { Some(text) } else { None }
}

/// The messages of one template, as their words.
struct Cluster<'r> {
    app: &'r str,
    messages: Vec<Vec<&'r str>>,
}

/// One word of a template. If it varies, it is `before`, one of the `values`, and `after`.
struct Word<'r> {
    before: &'r str,
    values: Vec<&'r str>,
    after: &'r str,
}

/// The commonest templates that have something to capture. `are_whole` says that no time was split off.
pub fn templates(records: &[Record], inherited: &[Field], are_whole: bool, judge: &Judge) -> Vec<Template> {
    let common = clusters(records).into_iter().filter(|it| it.messages.len() >= (records.len() / 200).max(3));
    let with_words = common.map(|it| (it.app, (0..it.messages[0].len()).map(|at| it.word(at)).collect::<Vec<_>>()));
    let varies = |(_, words): &(&str, Vec<Word>)| words.iter().any(|word| !word.values.is_empty());
    let chosen: Vec<_> = with_words.filter(varies).take(TEMPLATES).collect();
    // What follows `user` in one template gives its name to the same values elsewhere.
    let mut labels = HashMap::new();
    for (_, words) in &chosen {
        for (word, label) in (0..words.len()).filter_map(|at| Some((&words[at], label(words, at)?))) {
            word.values.iter().for_each(|&value| _ = labels.entry(value).or_insert_with(|| label.clone()));
        }
    }
    // Of two that begin alike, the longer has the words to tell it apart.
    let (mut by_length, mut taken) = (Vec::from_iter(chosen.iter().enumerate()), HashSet::new());
    by_length.sort_by_key(|(_, (_, words))| words.len());
    let names: HashMap<_, _> =
        by_length.into_iter().map(|(at, (app, words))| (at, name_of(app, words, &mut taken))).collect();
    let template = |(number, (_, words)): (usize, &(&str, Vec<Word>))| {
        let mut taken = inherited.iter().map(|field| field.name.to_string()).chain(["source".into()]).collect();
        let (mut parts, mut fields) = (Vec::new(), Vec::new());
        for (at, Word { before, values, after }) in words.iter().enumerate() {
            let mut group = String::new();
            if !values.is_empty() {
                let (ty, pattern) = type_and_pattern(values, judge);
                let borrowed = || values.iter().find_map(|value| labels.get(value)).filter(|_| ty == Type::String);
                let name = match ty {
                    Type::Ip => "ip".into(),
                    _ => label(words, at).or_else(|| borrowed().cloned()).unwrap_or_else(|| "value".into()),
                };
                let name = unique(&name, &mut taken);
                group = format!("(?<{name}>{pattern})");
                fields.push(field(&name, ty));
            }
            parts.push(format!("{}{group}{}", escaped(before), escaped(after)));
        }
        let regex = format!("{}{}$", if are_whole { "^" } else { "" }, parts.join(" "));
        Template { name: names[&number].clone(), regex, fields }
    };
    chosen.iter().enumerate().map(template).collect()
}

/// Messages belong together if they begin alike, are as long, and agree in most words. The largest come first.
fn clusters(records: &[Record]) -> Vec<Cluster<'_>> {
    let has_digits = |word: &str| word.contains(|c: char| c.is_ascii_digit());
    let agree = |(one, other): &(&&str, &&str)| match (one.split_once('='), other.split_once('=')) {
        (Some((one, _)), Some((other, _))) => one == other,
        _ => one == other || has_digits(one) && has_digits(other),
    };
    let (mut clusters, mut rivals) = (Vec::<Cluster>::new(), HashMap::<_, Vec<usize>>::new());
    for record in records {
        let Some(message) = text_of(record, "message").filter(|text| visible(text) == *text) else { continue };
        let words: Vec<_> = message.split(' ').collect();
        let rivals = rivals.entry((words.len(), Some(words[0]).filter(|first| !has_digits(first)))).or_default();
        let is_alike =
            |&&at: &&usize| 10 * words.iter().zip(&clusters[at].messages[0]).filter(agree).count() >= 7 * words.len();
        match rivals.iter().find(is_alike) {
            Some(&at) => clusters[at].messages.push(words),
            None if rivals.len() < RIVALS && words.len() <= WORDS => {
                rivals.push(clusters.len());
                clusters.push(Cluster { app: text_of(record, "app").unwrap_or(""), messages: vec![words] });
            }
            None => {}
        }
    }
    clusters.sort_by_key(|cluster| std::cmp::Reverse(cluster.messages.len()));
    clusters
}

impl<'r> Cluster<'r> {
    fn word(&self, at: usize) -> Word<'r> {
        let (first, all) = (self.messages[0][at], || self.messages.iter().map(|words| words[at]));
        if all().all(|word| word == first) && first.parse::<std::net::IpAddr>().is_err() {
            return Word { before: first, values: Vec::new(), after: "" };
        }
        let key = first.split_inclusive('=').next().filter(|key| key.ends_with('=')).map_or(0, str::len);
        let opened = first.len() - first[key..].trim_start_matches(['(', '[', '"', '\'', '<']).len();
        let before = Some(&first[..opened]).filter(|before| all().all(|word| word.starts_with(before))).unwrap_or("");
        let rests = || all().map(|word| &word[before.len()..]);
        let closed = first[before.len()..].trim_end_matches([')', ']', '"', '\'', '>', '.', ',', ';', ':']).len();
        let after = &first[before.len() + closed..];
        let after = if rests().all(|rest| rest.ends_with(after)) { after } else { "" };
        Word { before, values: rests().map(|rest| &rest[..rest.len() - after.len()]).collect(), after }
    }
}

fn type_and_pattern(values: &[&str], judge: &Judge) -> (Type, &'static str) {
    let mut types = TypeCandidates::default();
    values.iter().for_each(|&value| types.add(&value.into(), judge));
    match types.narrowest(judge).0 {
        _ if values.contains(&"") => (Type::String, r"\S*"),
        Type::Int if values.iter().all(|value| value.bytes().all(|byte| byte.is_ascii_digit())) => (Type::Int, r"\d+"),
        ty => (ty, r"\S+"),
    }
}

/// What a template itself calls one of its values: `port` in `port=22` and in `port 22`.
fn label(template: &[Word], at: usize) -> Option<String> {
    let previous = || template[..at].last().filter(|word| word.values.is_empty()).map(|word| word.before);
    let key = template[at].before.split_once('=').map(|(key, _)| key).or_else(previous)?;
    // Logins are `for` someone.
    let is_login = template.iter().any(|word| ["password", "publickey", "ssh2"].contains(&word.before));
    let key = if key == "for" && is_login { "user" } else { key };
    let label = words(key).join("_").to_lowercase();
    (label.is_ascii() && is_plain(&label) && !FILLERS.contains(&label.as_str())).then_some(label)
}

/// Up to two telling words from before its first value, or more if those are taken. A tag such as
/// `pam_unix(cron:session):` gives way to the app.
fn name_of(app: &str, template: &[Word], taken: &mut HashSet<String>) -> String {
    let tag = template[0].before.ends_with("):").then(|| app.to_lowercase());
    let telling = |words: &[Word]| {
        let constants = words.iter().filter(|word| word.values.is_empty());
        let bare = constants.map(|word| word.before.trim_matches([':', ';', ',', '.', '[', ']']).to_lowercase());
        Vec::from_iter(tag.clone().into_iter().chain(bare.filter(|it| is_plain(it) && !FILLERS.contains(&it.as_str()))))
    };
    let first_value = template.iter().position(|word| !word.values.is_empty()).unwrap_or(0);
    let (all, most) = (telling(template), 2 + usize::from(tag.is_some()));
    let least = Some(telling(&template[..first_value]).len()).filter(|&count| count > 0).unwrap_or(all.len()).min(most);
    let name = |count: usize| type_name(&all[..count].join(" "));
    unique(&(least..=all.len()).map(name).find(|name| !taken.contains(name)).unwrap_or_else(|| name(least)), taken)
}

fn escaped(text: &str) -> String {
    let escape = |c: char| r"\.+*?()|[]{}^$/".contains(c).then_some('\\').into_iter().chain([c]);
    text.chars().flat_map(escape).collect()
}
