//! Publishing to an MQTT broker.

use std::sync::Arc;

use rumqttc::{Event, MqttOptions, Packet, QoS};
use tokio::sync::Semaphore;

use super::{Backlog, address};
use crate::brokers::{mqtt_connection, new_client_id};
use crate::retry::{Problem, Retry, in_time};
use crate::settings::MqttKeys;
use crate::{Health, Outgoing, Outlet};

/// As many as Mosquitto takes unacknowledged, by default.
const IN_FLIGHT: usize = 20;

pub async fn run(keys: MqttKeys, mut options: MqttOptions, outlet: impl Outlet<Outgoing>, health: Arc<Health>) {
    options.set_client_id(keys.client_id.clone().unwrap_or_else(new_client_id));
    let (mut backlog, mut retry) = (Backlog::new(outlet), Retry::new(health));
    while let Err(problem) = attempt(&keys.topic, &options, &mut backlog, &mut retry).await {
        if !backlog.lasts_through(retry.fail(&keys.url, &problem)).await {
            return;
        }
    }
}

async fn attempt(
    topic: &str,
    options: &MqttOptions,
    backlog: &mut Backlog<impl Outlet<Outgoing>>,
    retry: &mut Retry,
) -> Result<(), Problem> {
    let (client, mut events) = mqtt_connection(options);
    events.poll().await?;
    if backlog.matches.is_empty() {
        retry.succeed();
    }
    let acknowledged = Semaphore::new(0);
    let listen = async {
        loop {
            if let Event::Incoming(Packet::PubAck(_)) = events.poll().await? {
                acknowledged.add_permits(1);
            }
        }
    };
    let publish = async {
        while backlog.has_more().await {
            let count = backlog.matches.len().min(IN_FLIGHT);
            for outgoing in backlog.matches.range(..count) {
                client.publish(address(topic, outgoing), QoS::AtLeastOnce, false, outgoing.json.clone()).await?;
            }
            in_time(acknowledged.acquire_many(count as u32)).await??.forget();
            backlog.done(count);
            retry.succeed();
        }
        Ok(())
    };
    tokio::select! {
        outcome = listen => outcome,
        outcome = publish => outcome,
    }
}
