//! Matches as alerts, through Alertmanager's API v2.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::give_up;
use super::http::Poster;
use crate::{InForce, Outgoing, Outlet};

/// Alertmanager ends an alert that it has not heard of for its `resolve_timeout`, and forgets all at a restart.
const RESENDING: Duration = Duration::from_secs(30);
const RESENT_AT_ONCE: usize = 64;

/// Its default for that.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(300);

type Pairs = BTreeMap<String, String>;
/// By rule and key, since `meta` may have been edited by the time that an episode ends. Each has its rule's
/// number in [`InForce`].
type Firing = BTreeMap<(String, Vec<(String, String)>), (u64, Alert)>;

#[derive(Deserialize)]
struct Match {
    rule: String,
    #[serde(default)]
    id: String,
    fields: Map<String, Value>,
    meta: Map<String, Value>,
    #[serde(default)]
    without: Vec<String>,
    #[serde(default)]
    late: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Alert {
    labels: Pairs,
    annotations: Pairs,
}

impl Alert {
    fn new(found: &Match, outgoing: &Outgoing) -> Alert {
        let Alert { mut labels, mut annotations } = Alert::default();
        add(&mut labels, "alertname", found.rule.clone());
        outgoing.key.iter().for_each(|(name, value)| add(&mut labels, name, value.clone()));
        let scalars =
            found.meta.iter().filter(|(_, value)| !(value.is_array() || value.is_object() || value.is_null()));
        add(&mut annotations, "id", outgoing.id.clone());
        for (name, value) in scalars {
            // Alertmanager's templates look for these among the annotations.
            let is_prose = ["summary", "description"].contains(&name.as_str()) || name.ends_with("_url");
            add(if is_prose { &mut annotations } else { &mut labels }, name, text(value));
        }
        // Equal labels are one alert, which notifies once.
        if outgoing.key.is_empty() && outgoing.clears.is_none() {
            add(&mut labels, "id", found.id.clone());
        }
        if !found.without.is_empty() {
            add(&mut annotations, "without", found.without.join(", "));
        }
        found.fields.iter().for_each(|(name, value)| add(&mut annotations, name, text(value)));
        Alert { labels, annotations }
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Makes the name valid, and one of its own.
fn add(pairs: &mut Pairs, name: &str, value: String) {
    let mut name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name.chars().next().is_none_or(|first| first.is_ascii_digit()) {
        name.insert(0, '_');
    }
    while pairs.contains_key(&name) {
        name.push('_');
    }
    pairs.insert(name, value);
}

struct Alerter {
    poster: Poster,
    firing: Firing,
    /// For the other alerts that may still fire, by their labels, when each of their matches was sent.
    standing: BTreeMap<Pairs, Vec<Instant>>,
    in_force: watch::Receiver<InForce>,
    resend_at: Instant,
}

pub async fn run(mut poster: Poster, mut outlet: impl Outlet<Outgoing>, in_force: watch::Receiver<InForce>) {
    let base = poster.url.path().trim_end_matches('/').trim_end_matches("/api/v2/alerts").to_owned();
    poster.url.set_path(&format!("{base}/api/v2/alerts"));
    let firing = postcard::from_bytes(&outlet.memo()).unwrap_or_default();
    let mut alerter = Alerter { poster, firing, standing: BTreeMap::new(), in_force, resend_at: Instant::now() };
    loop {
        alerter.resend_if_due().await;
        let Ok(next) = timeout_at(alerter.resend_at, outlet.next()).await else { continue };
        let Some((_, matches)) = next else { return };
        // One at a time: a request has no order within it, and a refusal would not say which alert it is for.
        for outgoing in net(&matches, &alerter.firing) {
            if let Err(reason) = alerter.send(outgoing).await {
                give_up(&alerter.poster.retry.health, &outgoing.id, reason);
            }
            alerter.resend_if_due().await;
        }
        outlet.done(matches.len(), postcard::to_stdvec(&alerter.firing).unwrap_or_default().into());
    }
}

/// Leaves out the corrections to a key's episodes that undo each other, where they would disturb an alert that fires or
/// raise one that never should have. Of such a run, only the last that goes the way of their sum is left.
fn net<'m>(matches: &'m [Outgoing], firing: &Firing) -> Vec<&'m Outgoing> {
    let mut corrections = BTreeMap::<_, Vec<_>>::new();
    for (at, outgoing) in matches.iter().enumerate().filter(|(_, outgoing)| outgoing.clears.is_some()) {
        if let Some(found) =
            serde_json::from_str::<Match>(&outgoing.json).ok().filter(|it| it.late || outgoing.is_undone)
        {
            let change = if found.resolves() == outgoing.is_undone { 1 } else { -1 };
            corrections.entry((found.rule, outgoing.key.clone())).or_default().push((at, change));
        }
    }
    let mut is_left = vec![true; matches.len()];
    for (episode, changes) in corrections {
        if firing.contains_key(&episode) || changes.iter().any(|(at, _)| matches[*at].is_undone) {
            let sum: i32 = changes.iter().map(|(_, change)| change).sum();
            let last = changes.iter().rfind(|(_, change)| *change == sum.signum());
            changes.iter().for_each(|change| is_left[change.0] = Some(change) == last);
        }
    }
    matches.iter().zip(is_left).filter_map(|(outgoing, is_left)| is_left.then_some(outgoing)).collect()
}

impl Match {
    fn resolves(&self) -> bool {
        self.fields.get("resolved") == Some(&Value::Bool(true))
    }
}

impl Alerter {
    async fn send(&mut self, outgoing: &Outgoing) -> Result<(), String> {
        let found: Match = serde_json::from_str(&outgoing.json).map_err(|cause| cause.to_string())?;
        let mut alert = Alert::new(&found, outgoing);
        let ends = match outgoing.clears {
            Some(_) => found.resolves() != outgoing.is_undone,
            None => {
                let standing = self.standing.entry(alert.labels.clone()).or_default();
                if outgoing.is_undone {
                    _ = standing.pop()
                } else {
                    standing.push(Instant::now())
                }
                if outgoing.is_undone && !standing.is_empty() {
                    return Ok(());
                }
                outgoing.is_undone
            }
        };
        let episode = (found.rule, outgoing.key.clone());
        if ends {
            alert.labels = self.firing.remove(&episode).map_or(alert.labels, |(_, fired)| fired.labels);
            let mut ended = json!(alert);
            ended["endsAt"] = Timestamp::now().to_string().into();
            return self.post(json!([ended])).await;
        }
        // It fires again, since its resolution was false.
        alert
            .annotations
            .entry("resolved".into())
            .and_modify(|it| _ = outgoing.is_undone.then(|| *it = "false".into()));
        self.post(json!([alert])).await?;
        if let Some(number) = outgoing.clears {
            self.firing.insert(episode, (number, alert));
        }
        Ok(())
    }

    async fn resend_if_due(&mut self) {
        if Instant::now() < self.resend_at {
            return;
        }
        self.standing.values_mut().for_each(|sent| sent.retain(|at| at.elapsed() < RESOLVE_TIMEOUT));
        self.standing.retain(|_, sent| !sent.is_empty());
        self.firing.retain(|(rule, _), (number, _)| self.in_force.borrow().get(rule) == Some(number));
        let alerts: Vec<_> = self.firing.values().map(|(_, alert)| json!(alert)).collect();
        for some in alerts.chunks(RESENT_AT_ONCE) {
            if let Err(status) = self.post(json!(some)).await {
                self.poster.retry.health.fail(format!("alerts that still fire are refused with {status}"));
            }
        }
        self.resend_at = Instant::now() + RESENDING;
    }

    async fn post(&mut self, alerts: Value) -> Result<(), String> {
        self.poster.post(alerts.to_string().into(), None).await.map_err(|status| status.to_string())
    }
}
