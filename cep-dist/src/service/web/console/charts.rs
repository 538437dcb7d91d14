//! Drawings. They stretch to any width, so their words stand outside them.

use maud::{Markup, html};

use super::parts::distance;
use crate::service::status::Time;

/// A figure over time, from zero up.
pub fn chart(title: &str, from: Time, values: &[f64], spell: fn(f64) -> String) -> Markup {
    let (most, last) = (values.iter().copied().fold(0.0, f64::max), values.last().copied().unwrap_or(0.0));
    let height = |value: f64| 99.0 - 96.0 * value / most.max(f64::MIN_POSITIVE);
    let steps =
        String::from_iter(values.iter().enumerate().map(|(at, value)| format!("V{:.1}H{}", height(*value), at + 1)));
    let line = format!("M0 {:.1}{steps}", height(values.first().copied().unwrap_or(0.0)));
    html! {
        figure.chart {
            figcaption { (title) " " b { (spell(last)) } }
            svg viewBox={ "0 0 " (values.len().max(1)) " 100" } preserveAspectRatio="none" role="img" aria-label={ (title) " over time, at most " (spell(most)) } {
                path.area d={ (line) "V100H0Z" } {}
                path.line d=(line) {}
            }
            p.note { span { (distance(from)) " ago" } span { "at most " (spell(most)) } span { "now" } }
        }
    }
}

/// Some events on their way to a match's end.
pub fn strip(times: &[Time], end: Time) -> Markup {
    let first = times.iter().min().map_or(end, |first| end.min(*first)).0 as f64;
    let place = |time: Time| {
        format!("{:.1}%", 2.0 + 96.0 * (1.0 - (end.0 as f64 - time.0 as f64) / (end.0 as f64 - first).max(1.0)))
    };
    html! {
        svg.strip role="img" aria-label="When the events happened" {
            line x1="2%" x2="98%" y1="50%" y2="50%" {}
            circle.end cx="98%" cy="50%" r="7" {}
            @for time in times { circle cx=(place(*time)) cy="50%" r="4.5" {} }
        }
    }
}

/// One value beside the greatest of its kind.
pub fn bar(value: f64, most: f64) -> Markup {
    html! { svg.bar aria-hidden="true" { rect width={ (format!("{:.0}", 100.0 * (value / most.max(1.0)).min(1.0))) "%" } height="100%" {} } }
}
