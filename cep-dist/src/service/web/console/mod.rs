//! The console. Each page is made here of what the routes give, by templates that escape all that they are given. Its
//! script only asks for the page again and puts the difference in place, and sends forms to the routes.
//!
//! The pages are the `overview`, `matches` with the `story` of each, `records`, `rules` with the `editor`, and the `network`.
//! `parts` and `charts` are what they share.

mod charts;
mod editor;
mod matches;
mod network;
mod overview;
mod parts;
mod records;
mod rules;
mod story;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, get, on};
use maud::{DOCTYPE, Markup, html};
use serde::de::DeserializeOwned;

use super::api::Input;
use super::{Refusal, code_of};
use crate::service::Error;
use crate::service::control::Control;
use crate::service::status::Status;

/// A title, and what stands under the header.
type Page = Result<(String, Markup), Error>;

pub fn pages() -> Router<Control> {
    let file = |kind, text: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "no-cache")], text))
    };
    Router::new()
        .route("/", page(overview::show))
        .route("/matches", page(matches::show))
        .route("/matches/{id}", page(story::show))
        .route("/records", page(records::show))
        .route("/rules", page(rules::list))
        .route("/rules/{name}", page(rules::show))
        .route("/rules/{name}/keys", page(rules::keys))
        .route("/rules/{name}/why", page(rules::why))
        .route("/rules/{name}/edit", page(editor::show))
        .route("/network", page(network::show))
        .route("/nodes/{name}", page(network::node))
        .route("/console.css", file("text/css; charset=utf-8", crate::STYLE))
        .route("/console.js", file("text/javascript; charset=utf-8", include_str!("console.js")))
        .route("/icon.svg", file("image/svg+xml", include_str!("icon.svg")))
}

fn page<P, F>(make: fn(Control, Arc<Status>, P) -> F) -> MethodRouter<Control>
where
    P: DeserializeOwned + Send + 'static,
    F: Future<Output = Page> + Send + 'static,
{
    let show = async move |State(control): State<Control>, uri: Uri, input: Result<Input<P>, Refusal>| {
        let status = control.recent_status().await?;
        let made = match input {
            Ok(Input(input)) => make(control, Arc::clone(&status), input).await,
            Err(Refusal(cause)) => Err(cause),
        };
        let code = made.as_ref().map_or_else(code_of, |_| StatusCode::OK);
        let (title, body) = made.unwrap_or_else(|cause| {
            ("Not available".into(), html! { h1 { "Not available" } (parts::refusal(&cause)) })
        });
        let whole = Html(frame(&status, uri.path(), &title, body).0);
        Ok::<Response, Refusal>((code, [(header::CACHE_CONTROL, "no-store")], whole).into_response())
    };
    on(MethodFilter::GET.or(MethodFilter::POST), show)
}

/// Its links are relative, so that a proxy can serve it under any path.
fn frame(status: &Status, path: &str, title: &str, body: Markup) -> Markup {
    let (section, alarms) =
        (path.split('/').nth(1).unwrap_or(""), status.problems.len() as u64 + overview::firing(status));
    let last =
        if status.nodes.len() > 1 { ("network".into(), "Network") } else { (parts::to("nodes", &status.node), "Node") };
    let sections =
        [("./", "Now"), ("matches", "Matches"), ("rules", "Rules"), ("records", "Records"), (&last.0, last.1)];
    let current = ["", "matches", "rules", "records"].iter().position(|known| *known == section).unwrap_or(4);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                base href={ "./" ("../".repeat(path.matches('/').count().saturating_sub(1))) };
                title { @if alarms > 0 { "(" (alarms) ") " } (title) " · cep" }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="console.css";
                script type="module" src="console.js" {}
            }
            body {
                header #top {
                    b.brand { "cep" }
                    nav aria-label="Sections" {
                        @for (at, (to, name)) in sections.into_iter().enumerate() {
                            a href=(to) aria-current=[(at == current).then_some("page")] { (name) @if at == 0 && alarms > 0 { " " span.count { (parts::number(alarms)) } } }
                        }
                    }
                    @if status.nodes.len() > 1 { span.note { "seen from " (status.node) } }
                }
                div #notices { p #offline .banner.bad role="alert" hidden {} p #outcome .banner role="status" hidden {} }
                main #main { (body) }
                dialog #token aria-labelledby="token-title" {
                    form method="dialog" {
                        h2 #token-title { "This takes a token that may steer" }
                        label { "Token" input type="password" name="token" autocomplete="off"; }
                        p.actions { button.primary value="go" { "Go on" } button value="cancel" { "Cancel" } }
                    }
                }
            }
        }
    }
}
