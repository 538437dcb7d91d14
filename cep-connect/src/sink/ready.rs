//! The bodies for Slack, Teams and PagerDuty. An event's text must not become a link, a mention or any other markup.

use serde_json::{Value, json};

use super::strand;
use super::wording::{Notice, text};
use crate::Outgoing;
use crate::settings::Target;

/// What a chat message shows: so many fields, and so many characters of each. Teams takes 28 kB.
const DETAILS: usize = 20;
const DETAIL_CHARACTERS: usize = 250;
/// PagerDuty takes 1,024 characters of a summary, and 512 kB in all.
const SUMMARY_CHARACTERS: usize = 1000;
const DETAILS_BYTES: usize = 256 << 10;

/// What keeps a target from reading a text as markup.
pub fn markup(target: Option<Target>) -> fn(&str) -> String {
    match target {
        Some(Target::Slack) => {
            |text| without_mentions(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
        }
        Some(Target::Teams) => |text| {
            text.chars().flat_map(|c| "\\`*_[]()<>#{}".contains(c).then_some('\\').into_iter().chain([c])).collect()
        },
        Some(Target::PagerDuty) | None => str::to_owned,
    }
}

/// In its blocks, Slack finds a plain `@here` too. An address keeps its `@` as it is.
fn without_mentions(text: &str) -> String {
    let parts = text.split_inclusive('@').map(|part| match part.strip_suffix('@') {
        Some(before) if !before.ends_with(char::is_alphanumeric) => [part, "\u{200b}"],
        _ => [part, ""],
    });
    parts.flatten().collect()
}

/// On one line, so that it cannot pass for several.
pub fn shortened(text: &str, most: usize) -> String {
    let mut all = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let kept: String = all.by_ref().take(most).collect();
    if all.next().is_some() { kept + "…" } else { kept }
}

fn details(Notice { found, labels, .. }: &Notice) -> Vec<String> {
    let fields = found.fields.iter().filter(|(name, _)| !["summary", "severity", "resolved"].contains(&name.as_str()));
    let links = found.meta.iter().filter(|(name, _)| *name == "description" || name.ends_with("_url"));
    let own = [("rule", found.rule.clone()), ("time", found.end.clone())].into_iter();
    let all = own
        .chain((!found.without.is_empty()).then(|| ("without", found.without.join(", "))))
        .chain(labels.iter().map(|(name, value)| (name.as_str(), value.clone())))
        .chain(links.chain(fields).map(|(name, value)| (name.as_str(), text(value))));
    all.take(DETAILS).map(|(name, value)| shortened(&format!("{name}: {value}"), DETAIL_CHARACTERS)).collect()
}

/// PagerDuty knows four.
fn level(severity: &str) -> &'static str {
    match severity.to_lowercase().as_str() {
        "critical" | "crit" | "fatal" | "emerg" | "emergency" | "alert" | "page" => "critical",
        "warning" | "warn" | "medium" => "warning",
        "info" | "informational" | "notice" | "low" | "debug" => "info",
        _ => "error",
    }
}

pub fn body(target: Target, notice: &Notice, outgoing: &Outgoing) -> Value {
    let (found, summary) = (&notice.found, shortened(&notice.summary, SUMMARY_CHARACTERS));
    let title =
        format!("[{}] {summary}", if found.resolved { "resolved".into() } else { shortened(&notice.severity, 20) });
    match target {
        Target::Slack => json!({
            "text": markup(Some(target))(&[vec![title], details(notice)].concat().join("\n")),
            "mrkdwn": false,
            "unfurl_links": false,
            "unfurl_media": false,
        }),
        Target::Teams => {
            // Unlike a `TextBlock`, a `TextRun` has no markdown.
            let line = |(text, at): (String, usize)| {
                let run =
                    json!({ "type": "TextRun", "text": text, "weight": if at == 0 { "Bolder" } else { "Default" } });
                json!({ "type": "RichTextBlock", "spacing": "None", "inlines": [run] })
            };
            let lines = Vec::from_iter([title].into_iter().chain(details(notice)).zip(0..).map(line));
            let card = json!({ "type": "AdaptiveCard", "version": "1.2", "body": lines });
            json!({ "type": "message", "attachments": [{ "contentType": "application/vnd.microsoft.card.adaptive", "content": card }] })
        }
        Target::PagerDuty => {
            // An episode is one incident, from its beginning to its resolution.
            let key = outgoing.clears.map_or_else(|| found.id.clone(), |_| format!("{:016x}", strand(outgoing)));
            let action = if found.resolved { "resolve" } else { "trigger" };
            let whole = json!({ "id": found.id, "fields": found.fields, "meta": found.meta, "labels": notice.labels, "without": found.without });
            let source = Vec::from_iter(found.key.values().map(text)).join(", ");
            json!({
                "routing_key": notice.routing_key,
                "event_action": action,
                "dedup_key": key,
                "payload": {
                    "summary": summary,
                    "source": shortened(if source.trim().is_empty() { "cep" } else { &source }, DETAIL_CHARACTERS),
                    "severity": level(&notice.severity),
                    "timestamp": found.end,
                    "class": found.rule,
                    "custom_details": if outgoing.json.len() > DETAILS_BYTES { json!({ "fields": details(notice) }) } else { whole },
                },
            })
        }
    }
}
