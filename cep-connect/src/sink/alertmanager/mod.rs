//! Matches as alerts, through Alertmanager's API v2.

mod cluster;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cep_core::decode::timestamp;
use cluster::Cluster;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::http::Poster;
use super::wording::{Match, Wording, Words, text};
use crate::{Endpoint, Health, InForce, Outgoing, Outlet};

/// Alertmanager ends an alert that it has not heard of for its `resolve_timeout`, and forgets all at a restart.
const RESENDING: Duration = Duration::from_secs(30);
const RESENT_AT_ONCE: usize = 64;

/// Its default for that.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(300);
/// A match that was older than this when it was found is history, and pages nobody.
const STALE: SignedDuration = SignedDuration::from_hours(24);
/// For a new alert in an old group, Alertmanager waits five minutes by default.
const HELD: SignedDuration = SignedDuration::from_mins(6);
/// By so much the delays of live matches may differ.
const JITTER: SignedDuration = SignedDuration::from_secs(5);

type Pairs = BTreeMap<String, String>;
/// A rule and a key, since `meta` may have been edited by the time that an episode ends.
type Episode = (String, Vec<(String, String)>);
/// Each has its rule's number in [`InForce`].
type Firing = BTreeMap<Episode, (u64, Alert)>;

#[derive(Default, Serialize, Deserialize)]
struct Alert {
    labels: Pairs,
    annotations: Pairs,
}

impl Alert {
    fn new(found: &Match, words: Words, outgoing: &Outgoing) -> Alert {
        let Alert { mut labels, mut annotations } = Alert::default();
        add(&mut labels, "alertname", found.rule.clone());
        outgoing.key.iter().for_each(|(name, value)| add(&mut labels, name, value.clone()));
        let (summary, mut computed) = (words.summary, words.labels);
        computed.extend(words.severity.map(|severity| ("severity".into(), severity)));
        let is_overruled = |name: &String| computed.contains_key(name) || name == "summary" && summary.is_some();
        let scalars = found
            .meta
            .iter()
            .filter(|(name, it)| !(it.is_array() || it.is_object() || it.is_null() || is_overruled(name)));
        computed.iter().for_each(|(name, value)| add(&mut labels, name, value.clone()));
        add(&mut annotations, "id", outgoing.id.clone());
        summary.iter().for_each(|summary| add(&mut annotations, "summary", summary.clone()));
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

    fn since(&self, start: Option<Timestamp>) -> Value {
        let mut alert = json!(self);
        start.inspect(|start| alert["startsAt"] = start.to_string().into());
        alert
    }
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

pub struct Alertmanager {
    members: Vec<Poster>,
    wording: Wording,
    health: Arc<Health>,
}

struct Alerter {
    cluster: Cluster,
    wording: Wording,
    health: Arc<Health>,
    firing: Firing,
    /// For those that came since this task began: when they came, and the time of their first match.
    begun: BTreeMap<Episode, (Timestamp, Timestamp)>,
    /// Until when those fire that have ended, and are held.
    held: BTreeMap<Episode, Timestamp>,
    /// For the other alerts that may still fire, by their labels, when each of their matches was sent.
    standing: BTreeMap<Pairs, Vec<Instant>>,
    in_force: watch::Receiver<InForce>,
    resend_at: Instant,
}

impl Alertmanager {
    pub fn new(Endpoint(keys): &Endpoint, folder: &Path, health: Arc<Health>) -> io::Result<Alertmanager> {
        if keys.template.is_some() || keys.body.is_some() {
            return Err(io::Error::other("only a webhook has a `template` or a `body`"));
        }
        Ok(Alertmanager {
            members: Poster::all(keys, folder, &health)?,
            wording: Wording::new(keys, folder, Arc::clone(&health))?,
            health,
        })
    }

    pub async fn run(self, mut outlet: impl Outlet<Outgoing>, in_force: watch::Receiver<InForce>) {
        let mut alerter = Alerter {
            cluster: Cluster::new(self.members),
            wording: self.wording,
            health: self.health,
            firing: postcard::from_bytes(&outlet.memo()).unwrap_or_default(),
            begun: BTreeMap::new(),
            held: BTreeMap::new(),
            standing: BTreeMap::new(),
            in_force,
            resend_at: Instant::now(),
        };
        loop {
            alerter.resend_if_due().await;
            let Ok(next) = timeout_at(alerter.resend_at, outlet.next()).await else { continue };
            let Some((_, matches)) = next else { return alerter.cluster.finish().await };
            // One at a time: a request has no order within it, and a refusal would not say which alert it is for.
            for at in net(&matches, &alerter.firing) {
                if let Err(reason) = alerter.send(&matches[at]).await {
                    outlet.refuse(at, reason);
                }
                alerter.resend_if_due().await;
            }
            outlet.done(matches.len(), postcard::to_stdvec(&alerter.firing).unwrap_or_default().into());
        }
    }
}

/// Leaves out the corrections to a key's episodes that undo each other, where they would disturb an alert that fires or
/// raise one that never should have. Of such a run, only the last that goes the way of their sum is left.
fn net(matches: &[Outgoing], firing: &Firing) -> Vec<usize> {
    let mut corrections = BTreeMap::<_, Vec<_>>::new();
    for (at, outgoing) in matches.iter().enumerate().filter(|(_, outgoing)| outgoing.clears.is_some()) {
        if let Some(found) = Match::of(outgoing).ok().filter(|it| it.late || outgoing.is_undone) {
            let change = if found.resolved == outgoing.is_undone { 1 } else { -1 };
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
    (0..matches.len()).filter(|&at| is_left[at]).collect()
}

impl Alerter {
    async fn send(&mut self, outgoing: &Outgoing) -> Result<(), String> {
        let (found, now) = (Match::of(outgoing)?, Timestamp::now());
        let mut alert = Alert::new(&found, self.wording.words(&found), outgoing);
        let happened = found.end.parse().map_or(now, |end: Timestamp| end.min(now));
        let is_stale = outgoing.found_at.is_some_and(|at| timestamp(at).duration_since(happened) > STALE);
        let ends = match outgoing.clears {
            Some(_) => found.resolved != outgoing.is_undone,
            None if is_stale => {
                tracing::info!(
                    part = self.health.name,
                    id = outgoing.id,
                    "a match is over a day old, and pages nobody"
                );
                return Ok(());
            }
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
            // Alertmanager waits before it notifies, so an episode from a backlog must last as long as it really did.
            let begun = self.begun.remove(&episode).filter(|_| !is_stale && !outgoing.is_undone);
            let lasts_until = |(noted, began): (Timestamp, Timestamp)| {
                noted + began.duration_until(happened).clamp(SignedDuration::ZERO, HELD)
            };
            let held = begun.map(lasts_until).max(self.held.remove(&episode)).filter(|until| *until > now + JITTER);
            self.held.extend(held.map(|until| (episode, until)));
            let ends_at = held.unwrap_or(now);
            let mut ended = alert.since(Some(happened));
            ended["endsAt"] = ends_at.to_string().into();
            return self.cluster.post(json!([ended])).await;
        }
        // It fires again, since its resolution was false.
        alert
            .annotations
            .entry("resolved".into())
            .and_modify(|it| _ = outgoing.is_undone.then(|| *it = "false".into()));
        // An old episode has mostly ended long ago too. If this one has not, it goes with those that are sent again.
        if !is_stale {
            self.cluster.post(json!([alert.since(Some(happened))])).await?;
        }
        if let Some(number) = outgoing.clears {
            self.begun.insert(episode.clone(), (Timestamp::now(), happened));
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
        self.held.retain(|_, until| *until > Timestamp::now());
        self.begun.retain(|episode, _| self.firing.contains_key(episode));
        let is_settled = |episode| self.begun.get(episode).is_none_or(|(noted, _)| *noted + JITTER < Timestamp::now());
        let firing = self.firing.iter().filter(|(episode, _)| is_settled(*episode));
        let alerts =
            Vec::from_iter(firing.map(|(episode, (_, alert))| alert.since(self.begun.get(episode).map(|it| it.1))));
        for some in alerts.chunks(RESENT_AT_ONCE) {
            if let Err(reason) = self.cluster.post(json!(some)).await {
                self.health.fail(format!("alerts that still fire are refused: {reason}"));
            }
        }
        self.resend_at = Instant::now() + RESENDING;
    }
}
