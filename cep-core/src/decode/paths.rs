//! Following a dotted path down into a value: through objects, lists of objects, and JSON that a text holds.

use std::borrow::Cow;

use super::json_value::nested_in;
use super::record::{Below, Raw, Record, fold};

/// Fills the slots of the paths `below` a value, unless a name of their own has done so.
pub fn fill<'a>(record: &mut Record<'a>, below: &Below, value: &Raw<'a>) {
    let opened = opened(value);
    if !matches!(*opened, Raw::Members(_) | Raw::List(_)) {
        return;
    }
    for (path, slot, rank) in below {
        match (rank, &record.slots[*slot]) {
            (Some(rank), _) => record.offer(*slot, *rank, find(&opened, path)),
            (None, Raw::Missing) => record.slots[*slot] = find(&opened, path),
            _ => {}
        }
    }
}

/// The JSON in a text, or else the value itself.
fn opened<'r, 'a>(value: &'r Raw<'a>) -> Cow<'r, Raw<'a>> {
    match value {
        Raw::Text(Cow::Borrowed(text)) => nested_in(text),
        Raw::Text(text) => nested_in(text).map(|inner| -> Raw<'a> { inner.into_owned() }),
        _ => None,
    }
    .map_or(Cow::Borrowed(value), Cow::Owned)
}

/// The value at `path`. Through a list, it is the list of all that the items have there.
pub fn find<'a>(value: &Raw<'a>, path: &str) -> Raw<'a> {
    match &*opened(value) {
        Raw::Members(members) => {
            let further = |(dot, _)| Some(find(member(members, &path[..dot])?, &path[dot + 1..]));
            let mut further = path.match_indices('.').filter_map(further);
            member(members, path).cloned().or_else(|| further.find(|found| *found != Raw::Missing)).unwrap_or_default()
        }
        Raw::List(items) => Raw::List(
            (items.iter())
                .flat_map(|item| match find(item, path) {
                    Raw::Missing => Vec::new(),
                    Raw::List(inner) => inner,
                    one => vec![one],
                })
                .collect(),
        ),
        _ => Raw::Missing,
    }
}

/// The member of that very name, or else one that is spelled alike.
fn member<'r, 'a>(members: &'r [(Cow<'a, str>, Raw<'a>)], wanted: &str) -> Option<&'r Raw<'a>> {
    let alike = || {
        let wanted = fold(wanted);
        members.iter().find(|(name, _)| fold(name) == wanted)
    };
    members.iter().rfind(|(name, _)| name == wanted).or_else(alike).map(|(_, value)| value)
}
