//! The list of routes. Each is served and described by one call, with the same types, so the OpenAPI file is always true.

use axum::extract::{FromRequest, RawPathParams, Request, State};
use axum::handler::Handler;
use axum::http::{Method, StatusCode};
use axum::routing::{MethodFilter, on};
use axum::{Json, RequestExt, Router};
use bytes::Bytes;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{Refusal, guard};
use crate::service::Error;
use crate::service::control::Control;

/// The parameters in a request's path, with those in its query or its body. An empty one counts as absent.
pub struct Input<P>(pub P);

impl<P: DeserializeOwned> FromRequest<Control> for Input<P> {
    type Rejection = Refusal;

    async fn from_request(mut request: Request, _: &Control) -> Result<Self, Refusal> {
        let invalid = |cause: &dyn ToString| Error::Invalid(cause.to_string());
        let in_path = request.extract_parts::<RawPathParams>().await.map_err(|cause| invalid(&cause))?;
        let (uri, is_posted) = (request.uri().clone(), request.method() == Method::POST);
        let body = request.extract::<Bytes, _>().await.map_err(|cause| Error::TooLarge(cause.to_string()))?;
        if is_posted && uri.path().starts_with("/v1/") {
            // A route that needs nothing of its body takes any.
            let parsed = serde_json::from_slice::<Map<_, _>>(if body.is_empty() { b"{}" } else { &body });
            let mut members = parsed.as_ref().cloned().unwrap_or_default();
            members.extend(in_path.iter().map(|(name, value)| (name.into(), value.into())));
            return Ok(Input(
                serde_json::from_value(members.into()).map_err(|cause| invalid(&parsed.err().unwrap_or(cause)))?,
            ));
        }
        let written = if is_posted { &body } else { uri.query().unwrap_or("").as_bytes() };
        let mut pairs: Vec<(String, String)> =
            serde_urlencoded::from_bytes(written).map_err(|cause| invalid(&cause))?;
        pairs.retain(|(_, value)| !value.is_empty());
        pairs.extend(in_path.iter().map(|(name, value)| (name.into(), value.into())));
        let query = serde_urlencoded::to_string(pairs).map_err(|cause| invalid(&cause))?;
        Ok(Input(serde_urlencoded::from_str(&query).map_err(|cause| invalid(&cause))?))
    }
}

pub struct Api {
    router: Router<Control>,
    paths: Value,
    schemas: SchemaGenerator,
}

/// A body of any text or bytes.
pub fn content(media_types: &[&str]) -> Value {
    media_types.iter().map(|media_type| (*media_type, json!({}))).collect()
}

impl Api {
    pub fn new() -> Api {
        let settings = SchemaSettings::draft2020_12()
            .for_serialize()
            .with(|it| it.definitions_path = "/components/schemas".into());
        Api { router: Router::new(), paths: json!({}), schemas: settings.into_generator() }
    }

    /// A body of JSON.
    pub fn json_of<A: JsonSchema>(&mut self) -> Value {
        json!({ "application/json": { "schema": self.schemas.subschema_for::<A>() } })
    }

    /// Adds a route such as `GET /v1/status`, which takes an [`Input`] and answers with JSON.
    pub fn json<P, A, F>(
        &mut self,
        route: &str,
        summary: &str,
        work: impl Fn(Control, P) -> F + Clone + Send + Sync + 'static,
    ) where
        P: DeserializeOwned + JsonSchema + Send + 'static,
        A: Serialize + JsonSchema + Send + 'static,
        F: Future<Output = Result<A, Error>> + Send + 'static,
    {
        let (answer, is_posted) = (self.json_of::<A>(), route.starts_with("POST"));
        let changes = is_posted && guard::needed(&Method::POST, &route[5..]) == crate::config::file::Right::Steer;
        let handler = move |State(control): State<Control>, Input(input)| async move {
            let answer = work(control.clone(), input).await;
            if changes {
                control.forget_status().await;
            }
            let is_pending = |answer: &A| changes && json!(answer)["outcome"] == "pending";
            answer
                .map(|it| (if is_pending(&it) { StatusCode::ACCEPTED } else { StatusCode::OK }, Json(it)))
                .map_err(Refusal)
        };
        self.add::<P, _>(route, summary, handler, (is_posted.then_some(Value::Null), answer));
    }

    /// Adds any other, with what its request's body and its answer are. A null body has the parameters that are not in the path.
    pub fn add<P: JsonSchema, T: 'static>(
        &mut self,
        route: &str,
        summary: &str,
        handler: impl Handler<T, Control>,
        (body, answer): (Option<Value>, Value),
    ) {
        let (method, path) = route.split_once(' ').expect("a route has a method and a path");
        let method: Method = method.parse().expect("it is a method");
        let filter = MethodFilter::try_from(method.clone()).expect("axum knows it");
        self.router = std::mem::take(&mut self.router).route(path, on(filter, handler));

        let schema = SchemaSettings::draft2020_12()
            .with(|it| it.inline_subschemas = true)
            .into_generator()
            .into_root_schema_for::<P>()
            .to_value();
        let is_required = |name: &str| schema["required"].as_array().is_some_and(|all| all.contains(&name.into()));
        let (mut parameters, mut members, has_json) = (Vec::new(), Map::new(), body == Some(Value::Null));
        for (name, schema) in schema["properties"].as_object().into_iter().flatten() {
            match path.contains(&format!("{{{name}}}")) {
                true => parameters.push(json!({ "name": name, "in": "path", "required": true, "schema": schema })),
                false if has_json => _ = members.insert(name.clone(), schema.clone()),
                false => parameters
                    .push(json!({ "name": name, "in": "query", "required": is_required(name), "schema": schema })),
            }
        }
        let required = Vec::from_iter(members.keys().filter(|name| is_required(name)));
        let of_members = json!({ "application/json": { "schema": { "type": "object", "properties": members, "required": required } } });
        let mut operation = json!({
            "summary": summary,
            "description": format!("A token must be allowed to `{}`.", guard::needed(&method, path).name()),
            "parameters": parameters,
            "responses": { "2XX": { "description": "It is done.", "content": answer }, "default": { "$ref": "#/components/responses/Refusal" } },
        });
        if let Some(content) = if has_json { (!members.is_empty()).then_some(of_members) } else { body } {
            operation["requestBody"] = json!({ "content": content });
        }
        if path == "/healthz" {
            (operation["description"], operation["security"]) = ("It needs no token.".into(), json!([]));
        }
        self.paths[path][method.as_str().to_lowercase()] = operation;
    }

    /// The routes, with one more that gives their OpenAPI file.
    pub fn finish(mut self) -> Router<Control> {
        let refusal =
            json!({ "type": "object", "properties": { "error": { "type": "string" } }, "required": ["error"] });
        let document = json!({
            "openapi": "3.1.0",
            "info": { "title": "cep", "version": env!("CARGO_PKG_VERSION"), "description": "Later releases may add members to any answer." },
            "servers": [{ "url": "http://127.0.0.1:7400" }],
            "security": [{ "token": [] }, {}],
            "paths": self.paths,
            "components": {
                "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
                "responses": { "Refusal": { "description": "It is refused.", "content": { "application/json": { "schema": refusal } } } },
                "schemas": self.schemas.take_definitions(true),
            },
        });
        self.router.route("/v1/openapi.json", on(MethodFilter::GET, async move || Json(document.clone())))
    }
}
