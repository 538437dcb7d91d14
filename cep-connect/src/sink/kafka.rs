//! Producing to Kafka.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use kafka_protocol::ResponseError::{self, InvalidRecord, MessageTooLarge, RecordListTooLarge};
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::records::{Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType};
use tokio::time::timeout;

use super::{Backlog, address, strand};
use crate::client::kafka::{Broker, Cluster, Topic, check, topic_name};
use crate::retry::{PATIENCE, Problem, Retry};
use crate::settings::Server;
use crate::{Health, Outgoing, Outlet};

/// Half of what a broker takes in a batch by default.
const BATCH_BYTES: usize = 512 << 10;
/// Brokers close idle connections after some minutes.
const IDLE: Duration = Duration::from_secs(60);
const ALL_REPLICAS: i16 = -1;

struct Producer<O> {
    topic: String,
    cluster: Cluster,
    backlog: Backlog<O>,
    /// Which of the backlog are taken or refused. They are not sent again when another partition fails.
    settled: BTreeSet<usize>,
    retry: Retry,
}

pub async fn run(topic: String, cluster: Cluster, outlet: impl Outlet<Outgoing>, health: Arc<Health>) {
    let (backlog, retry) = (Backlog::new(outlet), Retry::new(health));
    let mut producer = Producer { topic, cluster, backlog, settled: BTreeSet::new(), retry };
    while let Err(problem) = producer.attempt().await {
        if !producer.backlog.lasts_through(producer.retry.fail(&producer.cluster.servers[0], &problem)).await {
            return;
        }
    }
}

impl<O: Outlet<Outgoing>> Producer<O> {
    async fn attempt(&mut self) -> Result<(), Problem> {
        let (mut topics, mut brokers) = (self.cluster.topics(&[], false).await?, BTreeMap::new());
        loop {
            self.backlog.matches.is_empty().then(|| self.retry.succeed());
            match timeout(IDLE, self.backlog.has_more()).await {
                Ok(true) => self.send_some(&mut topics, &mut brokers).await?,
                Ok(false) => return Ok(()),
                Err(_) => (topics, brokers) = Default::default(),
            }
        }
    }

    async fn send_some(
        &mut self,
        topics: &mut BTreeMap<String, Topic>,
        brokers: &mut BTreeMap<Server, Broker>,
    ) -> Result<(), Problem> {
        let (mut batches, mut bytes, mut count) = (BTreeMap::<_, Vec<_>>::new(), 0, 0);
        while let Some(outgoing) = self.backlog.matches.get(count).filter(|_| bytes < BATCH_BYTES) {
            let name = address(&self.topic, outgoing).replace(|c: char| !c.is_ascii(), "_");
            if !topics.contains_key(&name) {
                topics.extend(self.cluster.topics(std::slice::from_ref(&name), true).await?);
            }
            let partition = (strand(outgoing) % topics[&name].leaders.len() as u64) as usize;
            (!self.settled.contains(&count)).then(|| batches.entry((name, partition)).or_default().push(count));
            (bytes, count) = (bytes + outgoing.json.len(), count + 1);
        }
        for ((name, partition), batch) in batches {
            let broker = match brokers.entry(topics[&name].leaders[partition].clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let broker = self.cluster.connect(new.key()).await?;
                    new.insert(broker)
                }
            };
            // A refusal does not say which of a batch it is for, so that is halved.
            let mut parts = vec![&batch[..]];
            while let Some(part) = parts.pop() {
                let matches = Vec::from_iter(part.iter().map(|&at| &self.backlog.matches[at]));
                match produce(broker, (&name, partition), &matches).await? {
                    Some(_) if part.len() > 1 => parts.extend([&part[part.len() / 2..], &part[..part.len() / 2]]),
                    refusal => {
                        refusal.inspect(|error| {
                            self.backlog.outlet.refuse(part[0], format!("the broker answers {error}"))
                        });
                        self.settled.extend(part);
                    }
                }
            }
        }
        self.backlog.done(count);
        self.settled.clear();
        self.retry.succeed();
        Ok(())
    }
}

/// Gives the error if that faults the matches themselves.
async fn produce(
    broker: &mut Broker,
    (topic, partition): (&str, usize),
    matches: &[&Outgoing],
) -> Result<Option<ResponseError>, Problem> {
    let timestamp = cep_io::now() / 1_000_000;
    let record = |(outgoing, at): (&&Outgoing, i32)| Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: at.into(),
        // The library makes one batch of records whose sequences rise with their offsets, and the first says "none".
        sequence: at - 1,
        timestamp,
        key: Some(outgoing.id.clone().into()),
        value: Some(outgoing.json.clone().into()),
        headers: Default::default(),
    };
    let (records, mut bytes) = (Vec::from_iter(matches.iter().zip(0..).map(record)), BytesMut::new());
    RecordBatchEncoder::encode(
        &mut bytes,
        &records,
        &RecordEncodeOptions { version: 2, compression: Compression::None },
    )?;
    let data = PartitionProduceData::default().with_index(partition as i32).with_records(Some(bytes.freeze()));
    let request = ProduceRequest::default()
        .with_acks(ALL_REPLICAS)
        .with_timeout_ms(PATIENCE.as_millis() as i32 / 2)
        .with_topic_data(vec![
            TopicProduceData::default().with_name(topic_name(topic)).with_partition_data(vec![data]),
        ]);
    let answer = broker.ask(&request).await?;
    let code =
        answer.responses.first().and_then(|it| it.partition_responses.first()).ok_or("its answer is empty")?.error_code;
    match ResponseError::try_from_code(code) {
        refusal @ Some(MessageTooLarge | RecordListTooLarge | InvalidRecord) => Ok(refusal),
        _ => check(code, format_args!("partition {partition} of `{topic}`")).map(|()| None),
    }
}
