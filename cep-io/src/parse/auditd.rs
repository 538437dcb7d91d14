//! Linux audit records: `type=USER_CMD msg=audit(1738324800.250:42): uid=0 msg='cmd=6C73 res=success'`.

use cep_core::decode::{Raw, text_of};

use super::{Fields, Outcome, hex_byte};

/// The fields whose text is in quotes, or else in hexadecimal digits. The list is that of auparse.
const ENCODED: [&str; 39] = [
    "acct",
    "apparmor",
    "cgroup",
    "cmd",
    "comm",
    "cwd",
    "data",
    "denied_mask",
    "device",
    "dir",
    "exe",
    "file",
    "grp",
    "info",
    "invalid_context",
    "key",
    "msg",
    "name",
    "new-chardev",
    "new-disk",
    "new-fs",
    "new-net",
    "new-rng",
    "new_group",
    "ocomm",
    "old-chardev",
    "old-disk",
    "old-fs",
    "old-net",
    "old-rng",
    "operation",
    "path",
    "proctitle",
    "profile",
    "requested_mask",
    "root_dir",
    "sw",
    "vm",
    "watch",
];
/// Stands before the names that the daemon adds in the ENRICHED format.
const ENRICHED: char = '\x1d';

pub fn read<'a>(line: &'a str, fields: &mut dyn Fields<'a>) -> Outcome {
    let head = || {
        let (node, rest) = line.strip_prefix("node=").and_then(|rest| rest.split_once(' ')).unzip();
        let (kind, rest) = rest.unwrap_or(line).strip_prefix("type=")?.split_once(" msg=audit(")?;
        let (stamp, body) = rest.split_once(')')?;
        Some((node, kind, stamp.rsplit_once(':')?, body.trim_start_matches([':', ' '])))
    };
    let (node, kind, (timestamp, serial), body) =
        head().ok_or("it is not an audit record: type=TYPE msg=audit(TIME:SERIAL): …")?;
    let mut own = vec![("timestamp", timestamp), ("type", kind), ("serial", serial)];
    own.extend(node.map(|node| ("node", node)));
    own.iter().for_each(|&(name, value)| fields.set(name, value.into()));

    let (body, enriched) = body.rsplit_once(ENRICHED).unwrap_or((body, ""));
    // A program writes what is in `msg='…'`, and must not overrule what the kernel says of it.
    let (outer, inner) =
        body.split_once("msg='").map_or((body, ""), |(outer, inner)| (outer, inner.trim_end().trim_end_matches('\'')));
    let (mut arguments, mut trusted) = (Vec::<Vec<u8>>::new(), Vec::from_iter(own.iter().map(|(name, _)| *name)));
    for (name, value) in pairs(outer).filter(|(name, _)| own.iter().all(|(own, _)| own != name)) {
        let is_argument = kind == "EXECVE" && name.trim_end_matches(|c| "0123456789[]".contains(c)) == "a";
        if is_argument {
            let bytes = decoded(value).unwrap_or_else(|| value.trim_matches('"').into());
            // A long argument comes in pieces, as `a1[0]` and `a1[1]`.
            match arguments.last_mut().filter(|_| name.contains('[') && !name.ends_with("[0]")) {
                Some(begun) => begun.extend(bytes),
                None => arguments.push(bytes),
            }
        }
        trusted.extend((trusted.len() < 32).then_some(name));
        fields.set(name, value_of(name, value, is_argument));
    }
    for (name, value) in pairs(inner).chain(pairs(enriched)).filter(|(name, _)| !trusted.contains(name)) {
        fields.set(name, value_of(name, value, false));
    }
    if !arguments.is_empty() {
        fields.set("args", Raw::List(arguments.iter().map(|bytes| text_of(bytes).into_owned().into()).collect()));
    }
    // SELinux: `avc:  denied  { read write } for  pid=7`.
    let decision = [outer, inner].into_iter().find_map(|text| text.strip_prefix("avc:")?.split_once('{'));
    if let Some((result, (permissions, _))) = decision.and_then(|(result, rest)| Some((result, rest.split_once('}')?)))
    {
        fields.set("seresult", result.trim().into());
        fields.set("seperms", Raw::List(permissions.split_whitespace().map(Raw::from).collect()));
    }
    Ok(None)
}

/// Each name with its value as written. Words without `=` are passed over.
fn pairs(mut text: &str) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        let (words, rest) = text.split_once('=')?;
        let closer = match rest.as_bytes().first() {
            Some(b'"') => rest[1..].find('"').map(|at| at + 2),
            Some(b'{') => rest.find('}').map(|at| at + 1).or(Some(rest.len())),
            _ => None,
        };
        let value;
        (value, text) = rest.split_at(closer.or_else(|| rest.find(' ')).unwrap_or(rest.len()));
        // Older programs write `(hostname=?, res=success)`.
        let value = if value.contains('(') { value.trim_end_matches(',') } else { value.trim_end_matches([',', ')']) };
        Some((words.rsplit([' ', '(']).next()?, value))
    })
}

fn value_of<'a>(name: &str, written: &'a str, is_argument: bool) -> Raw<'a> {
    if let Some(text) = written.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        return text.into();
    }
    match (is_argument || ENCODED.contains(&name)).then(|| decoded(written)).flatten() {
        // NULs stand between a command's arguments, and 0x01 between several keys.
        Some(bytes) if name == "proctitle" => text_of(&bytes).trim_end_matches('\0').replace('\0', " ").into(),
        Some(bytes) if name == "key" && bytes.contains(&1) => text_of(&bytes).replace('\x01', ",").into(),
        Some(bytes) => text_of(&bytes).into_owned().into(),
        None if matches!(written, "?" | "(null)" | "(none)") => Raw::Missing,
        None => written.into(),
    }
}

fn decoded(digits: &str) -> Option<Vec<u8>> {
    let (pairs, []) = digits.as_bytes().as_chunks() else { return None };
    pairs.iter().map(hex_byte).collect()
}
