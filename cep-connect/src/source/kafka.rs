//! Reading all partitions of some Kafka topics. Their offsets are stored with the records, and the cluster keeps
//! nothing for us. Whatever fails, all begins again from those offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use cep_io::{Envelope, Gatherer, now};
use cep_lang::Nanos;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest};
use kafka_protocol::records::RecordBatchDecoder;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::lanes::{Chunk, Feed, Lanes, Step};
use super::{STORE_BYTES, encode, stored_position};
use crate::client::kafka::{Broker, Cluster, Topic, check, topic_name};
use crate::retry::{Problem, Retry};
use crate::settings::{KafkaKeys, Start};
use crate::{Health, Inlet, Pace};

/// How often it looks for new partitions.
const LOOKING: Duration = Duration::from_secs(10);
/// How long a broker may hold a request while it has nothing.
const WAITING_MILLISECONDS: i32 = 200;
/// What one request for each partition may bring in all.
const FETCHED_BYTES: usize = 16 << 20;
/// How `ListOffsets` names a partition's ends.
const EARLIEST: i64 = -2;
const LATEST: i64 = -1;
const READ_COMMITTED: i8 = 1;

/// By topic: its id, and the next offset in each partition.
#[derive(Default, Serialize, Deserialize)]
struct Position(BTreeMap<String, (u128, BTreeMap<i32, u64>)>);

struct Partition {
    topic: String,
    number: i32,
    /// The next offset; or, at first, [`EARLIEST`] or [`LATEST`].
    next: i64,
    /// Whether we would know if its topic had been made anew.
    has_id: bool,
    feed: Feed<()>,
}

/// Reads the partitions that one broker leads.
struct Fetcher<I> {
    broker: Broker,
    partitions: Vec<Partition>,
    bytes_each: i32,
    inlet: I,
    health: Arc<Health>,
}

pub async fn run(keys: KafkaKeys, cluster: Cluster, inlet: impl Inlet, health: Arc<Health>) {
    let (mut position, mut retry) = (stored_position::<Position>(&inlet), Retry::new(health));
    position.0.retain(|topic, _| keys.topic.contains(topic));
    loop {
        if let Err(problem) = attempt(&keys, &cluster, &mut position, &inlet, &mut retry).await {
            inlet.set_pace(Pace::Behind);
            sleep(retry.fail(&cluster.servers[0], &problem)).await;
        }
    }
}

/// Ends without a problem if partitions have come or moved.
async fn attempt(
    keys: &KafkaKeys,
    cluster: &Cluster,
    position: &mut Position,
    inlet: &impl Inlet,
    retry: &mut Retry,
) -> Result<(), Problem> {
    let topics = cluster.topics(&keys.topic, false).await?;
    let (mut lanes, mut by_leader) = (Lanes::new(), BTreeMap::<_, Vec<_>>::new());
    for (name, Topic { id, leaders }) in &topics {
        let first = if keys.start == Some(Start::End) && !position.0.contains_key(name) { LATEST } else { EARLIEST };
        let (known_id, offsets) = position.0.get(name).cloned().unwrap_or_default();
        let is_another = known_id != 0 && *id != 0 && known_id != *id;
        if is_another {
            tracing::warn!(
                part = retry.health.name,
                topic = name,
                "the topic was made anew, and is read from its beginning"
            );
            position.0.insert(name.clone(), (*id, BTreeMap::new()));
        }
        for (leader, number) in leaders.iter().zip(0..) {
            let next = offsets.get(&number).filter(|_| !is_another).map_or(first, |next| *next as i64);
            let feed = lanes.add((name.clone(), number), 3);
            by_leader.entry(leader).or_default().push(Partition {
                topic: name.clone(),
                number,
                next,
                has_id: *id != 0,
                feed,
            });
        }
    }
    let (bytes_each, mut fetchers) =
        ((FETCHED_BYTES / lanes.count()).clamp(16 << 10, STORE_BYTES) as i32, JoinSet::new());
    let mut begun = Vec::new();
    for (leader, partitions) in by_leader {
        let place = leader.to_string();
        let named = move |cause: Problem| Problem::from(format!("the broker {place}: {cause}"));
        let (broker, health) = (cluster.connect(leader).await.map_err(&named)?, Arc::clone(&retry.health));
        let mut fetcher = Fetcher { broker, partitions, bytes_each, inlet: inlet.clone(), health };
        begun.extend(fetcher.begin().await.map_err(&named)?);
        fetchers.spawn(async move { fetcher.run().await.map_err(named) });
    }
    let mut store = async |blocks, reached: Vec<((String, i32), (), u64)>| {
        for ((topic, partition), (), next) in reached {
            let id = topics[&topic].id;
            position.0.entry(topic).or_insert((id, BTreeMap::new())).1.insert(partition, next);
        }
        inlet.store(blocks, encode(position)).await;
    };
    if !begun.is_empty() {
        store(Vec::new(), begun).await;
    }
    let mut moved = std::pin::pin!(async {
        loop {
            sleep(LOOKING).await;
            if cluster.topics(&keys.topic, false).await.is_ok_and(|now| now != topics) {
                return;
            }
        }
    });
    loop {
        let (before, round) = (lanes.count(), lanes.take(inlet));
        if lanes.count() < before {
            // The other lanes may have gone on without one that has failed, so this round does not count.
            let Err(problem) = fetchers.join_next().await.ok_or("it has stopped")??;
            return Err(problem);
        } else if !round.reached.is_empty() {
            store(round.blocks, round.reached).await;
            retry.succeed();
        }
        let pace = lanes.pace(Nanos::MAX);
        (pace != Pace::Behind).then(|| retry.succeed());
        inlet.set_pace(pace);
        tokio::select! {
            biased;
            () = &mut moved => return Ok(()),
            () = async { if !round.is_full { lanes.changed().await } } => {}
        }
    }
}

impl<I: Inlet> Fetcher<I> {
    /// Finds where the new partitions begin.
    async fn begin(&mut self) -> Result<Vec<((String, i32), (), u64)>, Problem> {
        let mut begun = Vec::new();
        for at in 0..self.partitions.len() {
            if let end @ (EARLIEST | LATEST) = self.partitions[at].next {
                self.partitions[at].next = self.offset(at, end).await?;
                let Partition { topic, number, next, .. } = &self.partitions[at];
                begun.push(((topic.clone(), *number), (), *next as u64));
            }
        }
        Ok(begun)
    }

    async fn run(mut self) -> Result<Infallible, Problem> {
        loop {
            // A batch that is larger than was asked for comes only if its partition is the first that has any.
            self.partitions.rotate_left(1);
            let has_room = |at: &usize| self.partitions[*at].feed.room() >= 2;
            let mut wanted = Vec::from_iter((0..self.partitions.len()).filter(has_room));
            let first_topic = wanted.first().map(|&at| &self.partitions[at].topic);
            wanted.sort_by_key(|&at| (Some(&self.partitions[at].topic) != first_topic, &self.partitions[at].topic));
            let is_all = wanted.len() == self.partitions.len();
            let has_more =
                !wanted.is_empty() && self.fetch(&wanted, if is_all { WAITING_MILLISECONDS } else { 0 }).await?;
            if !is_all && !has_more {
                sleep(Duration::from_millis(5)).await;
            }
        }
    }

    /// Says whether any had records.
    async fn fetch(&mut self, wanted: &[usize], waiting: i32) -> Result<bool, Problem> {
        let asked_of = |&at: &usize| {
            let Partition { number, next, .. } = self.partitions[at];
            FetchPartition::default()
                .with_partition(number)
                .with_fetch_offset(next)
                .with_partition_max_bytes(self.bytes_each)
        };
        let topics =
            wanted.chunk_by(|&one, &other| self.partitions[one].topic == self.partitions[other].topic).map(|some| {
                let name = topic_name(&self.partitions[some[0]].topic);
                FetchTopic::default().with_topic(name).with_partitions(some.iter().map(asked_of).collect())
            });
        let request = FetchRequest::default()
            .with_max_wait_ms(waiting)
            .with_min_bytes(1)
            .with_max_bytes(FETCHED_BYTES as i32)
            .with_isolation_level(READ_COMMITTED)
            .with_topics(topics.collect());
        let (asked, answer, mut has_records) = (now(), self.broker.ask(&request).await?, false);
        check(answer.error_code, "it refuses to be read")?;
        let answers = answer.responses.iter().flat_map(|it| it.partitions.iter().map(|data| (it.topic.as_str(), data)));
        let answers = BTreeMap::from_iter(answers.map(|(topic, data)| ((topic, data.partition_index), data)));
        for &at in wanted {
            let partition = &mut self.partitions[at];
            let Some(&data) = answers.get(&(partition.topic.as_str(), partition.number)) else { continue };
            if data.error_code == ResponseError::OffsetOutOfRange.code() {
                self.find_place(at).await?;
                continue;
            }
            check(data.error_code, format_args!("partition {} of `{}`", partition.number, partition.topic))?;
            has_records |= partition.take(data, &self.inlet)?;
            // What an open transaction holds back is not there yet.
            if partition.next >= if data.last_stable_offset < 0 { data.high_watermark } else { data.last_stable_offset }
            {
                partition.feed.send(Step::Pace(Pace::ReadUntil(asked)));
            }
        }
        Ok(has_records)
    }

    async fn offset(&mut self, at: usize, end: i64) -> Result<i64, Problem> {
        let Partition { topic, number, .. } = &self.partitions[at];
        let partition = ListOffsetsPartition::default().with_partition_index(*number).with_timestamp(end);
        let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![
            ListOffsetsTopic::default().with_name(topic_name(topic)).with_partitions(vec![partition]),
        ]);
        let answer = self.broker.ask(&request).await?;
        let found = answer.topics.first().and_then(|it| it.partitions.first()).ok_or("it gives no offset")?;
        check(found.error_code, format_args!("partition {number} of `{topic}`")).map(|()| found.offset.max(0))
    }

    /// The partition no longer has its next offset.
    async fn find_place(&mut self, at: usize) -> Result<(), Problem> {
        let (earliest, latest) = (self.offset(at, EARLIEST).await?, self.offset(at, LATEST).await?);
        let partition = &mut self.partitions[at];
        let name = format!("partition {} of `{}`", partition.number, partition.topic);
        if partition.next < earliest {
            self.health
                .lose((earliest - partition.next) as u64, &format!("{name} has let messages go that were not read"));
            partition.skip_to(earliest);
        } else if partition.next <= latest {
            return Err(format!("{name} denies having the offset {}", partition.next).into());
        } else if partition.has_id {
            self.health.lose(1, &format!("{name} was cut back, and is read from its new end"));
            partition.skip_to(latest);
        } else {
            tracing::warn!(part = self.health.name, "{name} was made anew, and is read from its beginning");
            partition.skip_to(earliest);
        }
        Ok(())
    }
}

impl Partition {
    fn skip_to(&mut self, offset: i64) {
        self.next = offset;
        self.feed.send(Step::Records(Chunk {
            blocks: Vec::new(),
            cuts: vec![(0, offset as u64)],
            written: None,
            tag: (),
        }));
    }

    /// Hands on the messages that are committed, and says whether it has moved.
    fn take(&mut self, data: &PartitionData, inlet: &impl Inlet) -> Result<bool, Problem> {
        let mut aborted =
            Vec::from_iter(data.aborted_transactions.iter().flatten().map(|it| (it.first_offset, *it.producer_id)));
        aborted.sort_by(|one, other| other.cmp(one));
        let (mut rest, mut aborting) = (data.records.clone().unwrap_or_default(), BTreeSet::new());
        let (topic, syntax, schema) = (Envelope::Topic(self.topic.as_str().into()), inlet.syntax(), inlet.schema());
        let (mut all, mut cuts) = (Gatherer::default(), Vec::new());
        // Packed batches may hold far more than was asked for. The rest is fetched again.
        while let Some((mut batch, last)) = next_batch(&mut rest).filter(|_| all.size() < 4 * STORE_BYTES) {
            while let Some((_, producer)) = aborted.pop_if(|(first, _)| *first <= last) {
                aborting.insert(producer);
            }
            let unreadable =
                |cause| format!("partition {} of `{}` at offset {}: {cause}", self.number, self.topic, self.next);
            for record in RecordBatchDecoder::decode(&mut batch).map_err(unreadable)?.records {
                if record.control {
                    aborting.remove(&record.producer_id);
                } else if let Some(payload) = &record.value
                    && record.offset >= self.next
                    && !(record.transactional && aborting.contains(&record.producer_id))
                {
                    all.push_payload(payload, &topic, syntax, &schema);
                    cuts.push((all.count(), record.offset as u64 + 1));
                }
            }
            if last >= self.next {
                self.next = last + 1;
                cuts.push((all.count(), self.next as u64));
            }
        }
        let has_moved = !cuts.is_empty();
        has_moved.then(|| self.feed.send(Step::Records(Chunk { blocks: all.finish(), cuts, written: None, tag: () })));
        Ok(has_moved)
    }
}

/// The next batch if it is whole, and its last offset. Compaction may have left no record of that offset.
fn next_batch(rest: &mut Bytes) -> Option<(Bytes, i64)> {
    let (first, length) = (rest.get(..8)?.get_i64(), rest.get(8..12)?.get_u32() as usize + 12);
    let last = first.saturating_add(rest.get(23..27)?.get_i32().into());
    (length <= rest.len()).then(|| (rest.split_to(length), last))
}
