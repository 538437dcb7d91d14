//! Editing a rule, and trying the new text beside the one in force.

use std::sync::Arc;

use maud::{Markup, html};
use serde::Deserialize;

use super::Page;
use super::parts::{Row, cell, date, fields, input, number, refusal, table, tile, to};
use super::rules::{head, stretch};
use crate::service::answers::{Draft, Sample, Trial};
use crate::service::control::Control;
use crate::service::status::{Match, Status};

#[derive(Deserialize)]
pub struct Editing {
    name: String,
    text: Option<String>,
    since: Option<String>,
    /// Present if the text is to be tried, and not only checked.
    trial: Option<String>,
}

fn matches(id: &str, title: &str, Sample { count, matches }: &Sample) -> Markup {
    let row = |it: &Match| Row(it.id.clone(), [date(it.end), fields(&it.fields, false)]);
    html! {
        @if *count > 0 {
            section id=(id) {
                h2 { (title) @if *count > matches.len() { " " span.note { "the latest " (matches.len()) } } }
                (table(title, ["Time (UTC)", "Fields"], matches.iter().rev().map(row), ""))
            }
        }
    }
}

fn outcome(trial: &Trial) -> Markup {
    let counts = [
        ("Would come", trial.come.count),
        ("Would go", trial.go.count),
        ("Would change", trial.change.count),
        ("Stay the same", trial.same),
    ];
    html! {
        dl.tiles { @for (name, count) in counts { (tile(name, "", cell(number(count as u64)))) } }
        (stretch(&trial.stretch))
        (matches("come", "Would come", &trial.come)) (matches("go", "Would go", &trial.go)) (matches("change", "Would have other fields", &trial.change))
    }
}

pub async fn show(control: Control, status: Arc<Status>, Editing { name, text, since, trial }: Editing) -> Page {
    let rule = control.rule_text(name.clone()).await?;
    let draft = Draft { name: name.clone(), text: text.unwrap_or(rule.text), since };
    let checked = control.check(&draft).await;
    let tried = if trial.is_some() && checked.is_ok() { Some(control.trial(&draft).await) } else { None };
    let is_sigma = rule.file.to_lowercase().ends_with(".yml") || rule.file.to_lowercase().ends_with(".yaml");
    let body = html! {
        (head(&status, &name, "/edit"))
        form #editor method="post" action={ (to("rules", &name)) "/edit" } {
            label { "Text" textarea.code name="text" rows=((draft.text.lines().count() + 3).clamp(8, 30)) spellcheck="false" autocapitalize="off" aria-describedby="diagnostics" { (draft.text) } }
            div #diagnostics aria-live="polite" {
                @match checked {
                    Ok(checked) => { @if let Some(warnings) = checked.warnings { pre.banner.warn tabindex="0" { (warnings) } } @else { p.banner.good { "It compiles." } } }
                    Err(cause) => (refusal(&cause)),
                }
            }
            div.search { (input("Since", "since", &draft.since, "10m, or a time")) button.primary name="trial" value="yes" { "Try it" } }
            p.note { "A trial follows the live events for as long as this page is open, and changes nothing. "
                @if is_sigma { "This text is a translation of the Sigma rule in " code { (rule.file) } ". To put an edit in force, make it there in Sigma's terms, and reload." }
                @else { "To put the text in force, save it in " code { (rule.file) } " and reload." }
            }
        }
        section #trial data-costly[tried.is_some()] { @match tried { Some(Ok(trial)) => (outcome(&trial)), Some(Err(cause)) => (refusal(&cause)), None => {} } }
    };
    Ok((format!("Edit {name}"), body))
}
