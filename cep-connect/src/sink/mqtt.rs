//! Publishing to an MQTT broker.

use std::sync::Arc;

use super::{Backlog, address};
use crate::client::mqtt::{Connection, Incoming, Options, Receiver, Sender, Silence, Terms, new_client_id};
use crate::retry::{Problem, Retry, in_time};
use crate::settings::MqttKeys;
use crate::{Health, Outgoing, Outlet};

/// As many as Mosquitto takes unacknowledged, by default.
const IN_FLIGHT: usize = 20;
/// Many brokers refuse a message that is too large by hanging up. So often, and that is taken for an answer.
const HANG_UPS: usize = 3;
/// At most, what a packet has beside its topic and payload.
const FRAMING_BYTES: usize = 10;

struct Publisher<O> {
    topic: String,
    backlog: Backlog<O>,
    retry: Retry,
    /// How many of the next matches were on their way when a connection ended. They go one at a time.
    suspects: usize,
    /// How often the broker has hung up on the first of them.
    hang_ups: usize,
}

pub async fn run(keys: MqttKeys, options: Options, outlet: impl Outlet<Outgoing>, health: Arc<Health>) {
    let (client_id, backlog, retry) =
        (keys.client_id.unwrap_or_else(new_client_id), Backlog::new(outlet), Retry::new(health));
    let mut publisher = Publisher { topic: keys.topic, backlog, retry, suspects: 0, hang_ups: 0 };
    while let Err(problem) = publisher.attempt(&options, &client_id).await {
        if !publisher.backlog.lasts_through(publisher.retry.fail(&keys.url, &problem)).await {
            return;
        }
    }
}

impl<O: Outlet<Outgoing>> Publisher<O> {
    async fn attempt(&mut self, options: &Options, client_id: &str) -> Result<(), Problem> {
        let Connection { terms, mut receiver, sender, writer } = options.connect(client_id, false).await?;
        if terms.lacks_qos_1 {
            return Err("the broker takes only QoS 0, and so acknowledges nothing".into());
        } else if self.backlog.matches.is_empty() {
            self.retry.succeed();
        }
        let mut is_on_trial = false;
        let outcome = tokio::select! {
            Err(problem) = writer.run(&sender) => Err(problem),
            outcome = self.publish(&terms, &sender, &mut receiver, &mut is_on_trial) => outcome,
        };
        self.hang_ups += usize::from(is_on_trial && outcome.as_ref().is_err_and(|problem| !problem.is::<Silence>()));
        if self.hang_ups == HANG_UPS {
            self.backlog.outlet.refuse(0, "the broker hangs up on it; it may be too large".into());
            self.done(1);
        }
        outcome
    }

    fn done(&mut self, count: usize) {
        self.backlog.done(count);
        (self.suspects, self.hang_ups) = (self.suspects.saturating_sub(count), 0);
    }

    async fn publish(
        &mut self,
        terms: &Terms,
        sender: &Sender,
        receiver: &mut Receiver,
        is_on_trial: &mut bool,
    ) -> Result<(), Problem> {
        loop {
            tokio::select! {
                has_more = self.backlog.has_more() => if !has_more { return Ok(()) },
                incoming = receiver.next() => { incoming?; continue }
            }
            let most =
                if self.suspects > 0 { 1 } else { terms.in_flight.map_or(IN_FLIGHT, usize::from).clamp(1, IN_FLIGHT) };
            let (count, mut awaited, mut refused) = (self.backlog.matches.len().min(most), Vec::new(), Vec::new());
            for (outgoing, id) in self.backlog.matches.range(..count).zip(1..) {
                let topic = address(&self.topic, outgoing);
                match terms
                    .packet_bytes
                    .filter(|&most| topic.len() + outgoing.json.len() + FRAMING_BYTES > most as usize)
                {
                    Some(most) => refused.push((id, format!("the broker takes only {most} bytes in a packet"))),
                    None => sender.publish(*awaited.push_mut(id), &topic, &outgoing.json)?,
                }
            }
            (self.suspects, *is_on_trial) = (self.suspects.max(count), count == 1);
            let answers = async {
                while !awaited.is_empty() {
                    if let Incoming::Acknowledged(id, refusal) = receiver.next().await?
                        && awaited.extract_if(.., |own| *own == id).count() > 0
                    {
                        refused.extend(refusal.map(|reason| (id, reason.into())));
                    }
                }
                Ok::<_, Problem>(())
            };
            in_time(answers).await.map_err(|_| Silence)??;
            refused.into_iter().for_each(|(id, reason)| self.backlog.outlet.refuse(usize::from(id) - 1, reason));
            *is_on_trial = false;
            self.done(count);
            self.retry.succeed();
        }
    }
}
