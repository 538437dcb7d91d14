//! Reading a sink as the manual says.

use std::collections::BTreeMap;

use serde_json::Value;

/// By id, the matches that stand after all withdrawals, without `late` and `revision`. Fails if a match comes twice, a
/// withdrawal has none to take back, or a revision is not the next.
pub fn net(lines: impl IntoIterator<Item = String>) -> Result<BTreeMap<String, String>, String> {
    let (mut standing, mut revisions) = (BTreeMap::new(), BTreeMap::<String, u64>::new());
    for line in lines {
        let mut found: Value = serde_json::from_str(&line).map_err(|cause| format!("{cause}: {line}"))?;
        let is_withdrawal = found["rule"] == "cep.withdrawn";
        let about = if is_withdrawal { &found["fields"] } else { &found };
        let (id, revision) =
            (about["id"].as_str().unwrap_or_default().to_owned(), about["revision"].as_u64().unwrap_or(0));
        let count = revisions.entry(id.clone()).or_default();
        if revision != *count || standing.remove(&id).is_some() != is_withdrawal {
            return Err(format!("out of its turn: {line}"));
        }
        *count += u64::from(is_withdrawal);
        found
            .as_object_mut()
            .into_iter()
            .for_each(|members| members.retain(|name, _| name != "late" && name != "revision"));
        standing.extend((!is_withdrawal).then(|| (id, found.to_string())));
    }
    Ok(standing)
}
