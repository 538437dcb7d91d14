//! What each route does.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use cep_connect::telemetry::{Protocol, Signal};
use cep_node::format::journal::Block;
use cep_node::machine::Receipt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::api::{Api, content};
use super::upload::{self, Refused, Share, WAITING_BYTES};
use super::{Refusal, backup, metrics, refusal, subscribe};
use crate::service::Error;
use crate::service::answers::Draft;
use crate::service::control::Control;
use crate::service::driver::Driver;
use crate::service::status::Focus;

type Answer<T> = Result<T, Refusal>;

#[derive(Deserialize, JsonSchema)]
pub struct Named {
    pub name: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Id {
    pub id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Move {
    unit: String,
    node: String,
    #[serde(default)]
    pin: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Intake {
    name: String,
    /// `logs`, `metrics` or `traces`.
    #[schemars(with = "String")]
    signal: Option<Signal>,
}

#[derive(Deserialize, JsonSchema)]
struct Force {
    /// Whether the files are to be taken even if they undo later changes.
    #[serde(default)]
    force: bool,
}

/// It has no members.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Nothing {}

fn done((): ()) -> Nothing {
    Nothing {}
}

/// The oldest 100, each with its `reason` and its `match`.
#[derive(Serialize, JsonSchema)]
struct Refusals {
    refused: Vec<Value>,
}

/// How many refused matches there were.
#[derive(Serialize, JsonSchema)]
struct Settled {
    matches: u64,
}

pub fn all() -> Router<Control> {
    let mut api = Api::new();
    for add in [events, watching, rules, steering, subscriptions] {
        add(&mut api);
    }
    api.finish().fallback(async || {
        refusal(
            StatusCode::NOT_FOUND,
            "there is no such route; events go to /v1/sources/NAME, and /v1/openapi.json has the rest",
        )
    })
}

fn events(api: &mut Api) {
    let (room, receipt) = (Arc::new(Semaphore::new(WAITING_BYTES)), api.json_of::<Receipt>());
    let take = move |control, place, headers, body| take(control, place, headers, body, room);
    let summary = "Stores a batch of records. With an `Idempotency-Key` header, it is safe to send again";
    api.add::<Named, _>("POST /v1/sources/{name}", summary, take.clone(), (Some(content(&["*/*"])), receipt));
    let otlp = content(&["application/x-protobuf", "application/json"]);
    api.add::<Intake, _>("POST /v1/sources/{name}/v1/{signal}", "Stores OTLP", take, (Some(otlp.clone()), otlp));
}

fn watching(api: &mut Api) {
    api.add::<Nothing, _>("GET /healthz", "Whether this node takes events", health, (None, content(&["text/plain"])));
    api.add::<Nothing, _>("GET /metrics", "Metrics for Prometheus", measure, (None, content(&["text/plain"])));
    api.json("GET /v1/status", "Problems, firing episodes, rules and nodes", async |control, focus| {
        control.status(&focus).await
    });
    api.json(
        "GET /v1/nodes/{name}",
        "One node, with all its units and their forces",
        async |control, Named { name }| control.node_status(&name, false).await,
    );
    api.json("GET /v1/matches", "Searches the matches that are kept", async |control, search| {
        control.matches(search).await
    });
    api.json(
        "GET /v1/matches/{id}",
        "A match with its events, and how far it has come with each sink",
        async |control, Id { id }| control.story(&id).await,
    );
    api.json("GET /v1/rejects", "Searches the latest bad, late and ignored records", async |control, search| {
        control.rejects(search).await
    });
    api.json(
        "GET /v1/sinks/{name}/refused",
        "The matches that a sink's server has refused",
        async |control, Named { name }| Ok(Refusals { refused: control.refused(name).await? }),
    );
}

fn rules(api: &mut Api) {
    api.json("GET /v1/rules/{name}", "A rule's text and operators", async |control, Named { name }| {
        control.rule_text(name).await
    });
    api.json("GET /v1/rules/{name}/trend", "Its figures over the last hour", async |control, Named { name }| {
        control.trend(name).await
    });
    api.json(
        "GET /v1/rules/{name}/keys",
        "Some of its open keys, and what they wait for",
        async |control, Named { name }| control.open_keys(name).await,
    );
    api.json("GET /v1/rules/{name}/why", "Why it has matched, or has not", async |control, question| {
        control.why(question).await
    });
    api.json("POST /v1/rules/{name}/check", "Compiles another text for it", async |control, draft: Draft| {
        control.check(&draft).await
    });
    api.json(
        "POST /v1/rules/{name}/trial",
        "Runs both texts on the history, and compares their matches",
        async |control, draft: Draft| control.trial(&draft).await,
    );
    api.json("POST /v1/rules/{name}/pause", "Withholds its matches", async |control, Named { name }| {
        control.pause(name, true).await.map(done)
    });
    api.json("POST /v1/rules/{name}/resume", "Delivers them again", async |control, Named { name }| {
        control.pause(name, false).await.map(done)
    });
    api.json(
        "POST /v1/rules/{name}/silence",
        "Withholds one key's matches until a time",
        async |control, silencing| control.silence(silencing).await,
    );
}

fn steering(api: &mut Api) {
    api.json(
        "POST /v1/reload",
        "Reads the config, the rules and the tables again. If that is pending, the status is 202",
        async |control, Force { force }| control.reload(force).await,
    );
    api.json("POST /v1/reload/plan", "Says what a reload would do", async |control, Force { force }| {
        control.plan_reload(force).await
    });
    api.json(
        "POST /v1/sinks/{name}/resend",
        "Sends a sink's refused matches again",
        async |control, Named { name }| Ok(Settled { matches: control.settle_refused(name, true).await? }),
    );
    api.json("POST /v1/sinks/{name}/discard", "Gives them up", async |control, Named { name }| {
        Ok(Settled { matches: control.settle_refused(name, false).await? })
    });
    api.json("POST /v1/moves", "Sends a rule or a unit to a node", async |control, Move { unit, node, pin }| {
        control.send_unit(unit, node, pin).await.map(done)
    });
    api.json("POST /v1/nodes/{name}/empty", "Has a node give away its units", async |control, Named { name }| {
        control.close(name, true).await.map(done)
    });
    api.json("POST /v1/nodes/{name}/reopen", "Has it take units again", async |control, Named { name }| {
        control.close(name, false).await.map(done)
    });
    api.json("POST /v1/nodes/{name}/retire", "Goes on for good without it", async |control, Named { name }| {
        control.retire(&name).await
    });
    api.json(
        "POST /v1/nodes/{name}/replace",
        "Takes this node back, whose store is new or an old copy",
        async |control, Named { name }| control.replace(&name).await,
    );
    let backups = Arc::new(Semaphore::new(1));
    let back_up = move |State(control): State<Control>| backup::run(control, backups);
    api.add::<Nothing, _>("GET /v1/backup", "This node's `state`", back_up, (None, content(&["application/x-tar"])));
}

fn subscriptions(api: &mut Api) {
    let (text, feed) = (Some(content(&["text/plain"])), content(&["application/jsonl", "text/event-stream"]));
    for (route, body) in
        [("GET /v1/subscribe", None), ("POST /v1/subscribe", text.clone()), ("POST /v1/trials", text.clone())]
    {
        api.add::<subscribe::Parameters, _>(
            route,
            "Follows a filter or some rules over the whole network",
            subscribe::follow,
            (body, feed.clone()),
        );
    }
    api.json(
        "GET /v1/subscriptions",
        "Counts this node's subscribers, and lists the named subscriptions",
        subscribe::list,
    );
    let nothing = api.json_of::<Nothing>();
    api.add::<Named, _>(
        "PUT /v1/subscriptions/{name}",
        "Has it go on after this bookmark",
        subscribe::acknowledge,
        (text, nothing.clone()),
    );
    api.add::<Named, _>("DELETE /v1/subscriptions/{name}", "Forgets it", subscribe::acknowledge, (None, nothing));
}

async fn take(
    State(control): State<Control>,
    Path(Intake { name, signal }): Path<Intake>,
    headers: HeaderMap,
    body: Body,
    room: Arc<Semaphore>,
) -> Answer<Response> {
    let refuse = |(code, reason): Refused| {
        (code == StatusCode::TOO_MANY_REQUESTS).then(|| control.driver.tell(Driver::doubt_sources));
        // Prometheus and some exporters try again only after a 5xx.
        let may_pass = [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&code);
        let is_telemetry = upload::protocol(&headers, signal).is_ok_and(|it| it.is_some());
        Ok(refusal(if may_pass && is_telemetry { StatusCode::SERVICE_UNAVAILABLE } else { code }, reason))
    };
    let reading = async {
        let (protocol, mut share) = (upload::protocol(&headers, signal)?, Share::of(&room)?);
        share.read(&headers, protocol, body).await.map(|whole| (protocol, share, whole))
    };
    let (protocol, mut share, whole) = match reading.await {
        Ok(read) => read,
        Err(refused) => return refuse(refused),
    };
    let records = control.cut(&name, whole, protocol).await?;
    // Those senders give no key. But each of their records has a time, so the same records are the same batch.
    let digest = |seed, block: &Block| xxh3_128_with_seed(&block.bytes, seed as u64);
    let own_key = protocol.map(|_| records.iter().fold(0, digest).to_le_bytes());
    if let Err(refused) = share.grow_to(records.iter().map(Block::weight).sum()) {
        return refuse(refused);
    }
    let key = headers.get("idempotency-key").map(|key| key.as_bytes()).filter(|key| !key.is_empty());
    let receipt = control.store(&name, records, key.or(own_key.as_ref().map(|key| &key[..]))).await?;
    Ok(match protocol {
        Some(Protocol::Otlp { is_json: true, .. }) => Json(json!({})).into_response(),
        Some(Protocol::Otlp { .. }) => [(header::CONTENT_TYPE, "application/x-protobuf")].into_response(),
        Some(Protocol::RemoteWrite) => StatusCode::NO_CONTENT.into_response(),
        None => Json(receipt).into_response(),
    })
}

async fn health(State(control): State<Control>) -> Answer<&'static str> {
    control
        .driver
        .ask(|driver| driver.problem())
        .await?
        .map_or(Ok("ok\n"), |problem| Err(Error::Unavailable(problem).into()))
}

async fn measure(State(control): State<Control>) -> Answer<Response> {
    let text = match control.local.has_broker() && control.local.parent.is_none() {
        true => metrics::exposition(&control.survey(&Focus::default()).await?, true),
        false => metrics::exposition(&[control.driver.clone().report(Focus::BRIEF).await?], false),
    };
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}
