//! What pages are made of.

use std::fmt::Display;

use cep_io::words::HumanCount;
use indexmap::IndexMap;
use maud::{Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::service::Error;
use crate::service::answers::whole_key_text;
use crate::service::status::{Time, age};

/// In a list, a value is cut after so many bytes, and a match shows so many fields.
const VALUE_BYTES: usize = 120;
const FIELDS: usize = 8;

/// The page of one thing.
pub fn to(section: &str, name: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    format!("{section}/{}", utf8_percent_encode(name, ESCAPED))
}

/// A page with some parameters.
pub fn with(page: &str, query: impl Serialize) -> String {
    format!("{page}?{}", serde_urlencoded::to_string(query).unwrap_or_default())
}

pub fn link(section: &str, name: &str) -> Markup {
    html! { a href=(to(section, name)) { (name) } }
}

pub fn number(count: u64) -> String {
    HumanCount(count).to_string()
}

pub fn rate(value: f64) -> String {
    if value > 0.0 && value < 10.0 { format!("{value:.1}") } else { number(value.round() as u64) }
}

/// To the second.
pub fn date(time: Time) -> Markup {
    let shown = jiff::Timestamp::from_nanosecond(time.0.into()).map(|it| it.strftime("%F %T").to_string());
    html! { time datetime=(time) { (shown.unwrap_or_default()) } }
}

/// How long ago it was, or how far ahead it is.
pub fn distance(time: Time) -> Markup {
    html! { time datetime=(time) title=(time) { (age(time)) } }
}

/// Its `tone` is `bad`, `warn`, `good` or `plain`.
pub fn badge(tone: &str, text: impl Display) -> Markup {
    html! { span class={ "badge " (tone) } { (text) } " " }
}

/// A figure that `is_known`, or else the last one that was, if any.
pub fn figure(is_known: bool, value: Option<String>) -> Markup {
    html! { @if is_known { (value.unwrap_or_default()) } @else { span.unknown { "unknown" @if let Some(last) = value { " " small { "last " (last) } } } } }
}

pub fn refusal(cause: &Error) -> Markup {
    html! { pre.banner.bad tabindex="0" { (cause) } }
}

pub fn silent(nodes: &[String], lack: &str) -> Markup {
    html! { @if !nodes.is_empty() { p.banner.warn { "No answer from " (nodes.join(", ")) ", so " (lack) "." } } }
}

pub fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// Names with their values. Unless it `is_whole`, long ones and many are cut.
pub fn pairs<'p>(all: impl ExactSizeIterator<Item = (&'p String, String)>, is_whole: bool) -> Markup {
    let (count, most, longest) =
        if is_whole { (all.len(), usize::MAX, usize::MAX) } else { (all.len(), FIELDS, VALUE_BYTES) };
    html! {
        @for (name, value) in all.take(most) {
            span.pair { span.note { (name) } " " bdi { (&value[..value.floor_char_boundary(longest)]) @if value.len() > longest { "…" } } } " "
        }
        @if count > most { span.note { "and " (count - most) " more" } }
    }
}

pub fn fields(fields: &Map<String, Value>, is_whole: bool) -> Markup {
    pairs(fields.iter().map(|(name, value)| (name, text_of(value))), is_whole)
}

pub fn key(key: &IndexMap<String, String>) -> Markup {
    pairs(key.iter().map(|(name, value)| (name, value.clone())), false)
}

/// A row's `id` keeps it in place, with the focus and the selection, when others come before it.
pub struct Row<const N: usize>(pub String, pub [Markup; N]);

/// A head that begins with a space is that of numbers. On a phone each row is a card, and each cell has its head beside it.
pub fn table<const N: usize>(name: &str, heads: [&str; N], rows: impl Iterator<Item = Row<N>>, none: &str) -> Markup {
    let mut rows = rows.peekable();
    html! {
        @if rows.peek().is_none() { p.note { (none) } } @else {
            table aria-label=(name) {
                thead { tr { @for head in heads { th.number[head.starts_with(' ')] scope="col" { (head.trim()) } } } }
                tbody {
                    @for Row(id, cells) in rows {
                        tr data-key=(id) { @for (head, cell) in heads.iter().zip(cells) { td.number[head.starts_with(' ')] data-head=(head.trim()) { (cell) } } }
                    }
                }
            }
        }
    }
}

pub fn cell(text: impl Display) -> Markup {
    html! { (text) }
}

/// One large figure.
pub fn tile(name: &str, tone: &str, value: Markup) -> Markup {
    html! { div class={ "tile " (tone) } { dt { (name) } dd { (value) } } }
}

/// A field of a search.
pub fn input(label: &str, name: &str, value: &Option<String>, example: &str) -> Markup {
    html! { label { (label) input name=(name) value=[value] placeholder=(example) autocapitalize="off" spellcheck="false"; } }
}

/// The first choice stands for none.
pub fn choice<'c>(
    label: &str,
    name: &str,
    chosen: Option<&str>,
    choices: impl IntoIterator<Item = (&'c str, &'c str)>,
) -> Markup {
    html! { label { (label) select name=(name) { @for (value, text) in choices { option value=(value) selected[chosen == Some(value)] { (text) } } } } }
}

pub fn paging(newest: Option<String>, older: Option<String>) -> Markup {
    html! { p.actions { @if let Some(to) = newest { a.button href=(to) { "Newest" } } @if let Some(to) = older { a.button href=(to) rel="next" { "Older" } } } }
}

/// A button that posts to a route. The script shows the words for when it is `done`.
pub fn action(label: &str, route: &str, done: &str) -> Markup {
    html! { form data-route={ "v1/" (route) } data-done=(done) { button { (label) } } }
}

/// A form that silences one key.
pub fn silencer(rule: &str, values: &IndexMap<String, String>) -> Markup {
    html! {
        details.popover {
            summary.button { "Silence" }
            form data-route={ "v1/" (to("rules", rule)) "/silence" } data-done="The key is silenced." {
                @if !values.is_empty() { input type="hidden" name="key" value=(whole_key_text(values)); }
                label { "For, or until (UTC)" input name="until" value="2h" required autocapitalize="off"; }
                button.primary { "Silence" }
            }
        }
    }
}
