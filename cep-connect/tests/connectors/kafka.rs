//! What librdkafka's mock cluster cannot do: TLS, SASL, transactions and limits. The service's tests have the rest.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use bytes::{Buf, Bytes, BytesMut};
use cep_connect::{Kafka, Outgoing, SinkKind, SourceKind};
use cep_io::Format;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, decode_request_header_from_buffer};
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};
use rsasl::callback::{Context, Request, SessionCallback, SessionData};
use rsasl::mechanisms::scram::properties::ScramStoredPassword;
use rsasl::mechanisms::scram::tools::{derive_keys, hash_password};
use rsasl::prelude::{Mechname, SASLConfig, SASLServer, SessionError};
use rsasl::validate::NoValidation;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::host::{Queue, Store, outgoing, parse};
use crate::programs::make_certificate;

/// A broker with one partition of the topic `t`, which speaks the latest versions.
#[derive(Clone, Default)]
struct Broker {
    port: u16,
    /// The one that it wants, for the user `ann` with the password `sesame`.
    mechanism: Option<&'static str>,
    log: Arc<Mutex<Log>>,
}

#[derive(Default)]
struct Log {
    /// Each is a batch of its own.
    records: Vec<Record>,
    start: usize,
    /// Producers, each with its first offset.
    aborted: Vec<(i64, i64)>,
}

fn record(offset: i64, producer_id: i64, value: &str) -> Record {
    Record {
        transactional: producer_id >= 0,
        control: value.is_empty(),
        delete_horizon: false,
        partition_leader_epoch: 0,
        producer_id,
        producer_epoch: 0,
        timestamp_type: TimestampType::Creation,
        offset,
        sequence: 0,
        timestamp: 0,
        key: None,
        value: Some(value.to_owned().into()),
        headers: Default::default(),
    }
}

struct Passwords;

impl SessionCallback for Passwords {
    fn callback(&self, _: &SessionData, _: &Context, request: &mut Request) -> Result<(), SessionError> {
        let mut salted = Default::default();
        hash_password::<sha2::Sha256>(b"sesame", 4096, b"salt", &mut salted);
        let (client, server) = derive_keys::<sha2::Sha256>(&salted);
        let stored = <sha2::Sha256 as sha2::Digest>::digest(client);
        request.satisfy::<ScramStoredPassword>(&ScramStoredPassword::new(4096, b"salt", &stored, &server))?;
        Ok(())
    }
}

impl Broker {
    /// With TLS if there is a folder for its certificate.
    async fn start(mechanism: Option<&'static str>, tls: Option<&Path>) -> Broker {
        cep_connect::prepare_tls();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let broker = Broker { port: listener.local_addr().unwrap().port(), mechanism, ..Broker::default() };
        let tls = tls.inspect(|folder| make_certificate(folder)).map(|folder| {
            let provider = Arc::clone(rustls::crypto::CryptoProvider::get_default().unwrap());
            let (chain, key) = (
                CertificateDer::from_pem_file(folder.join("cert.pem")),
                PrivateKeyDer::from_pem_file(folder.join("key.pem")),
            );
            let builder =
                rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
            tokio_rustls::TlsAcceptor::from(Arc::new(
                builder.with_no_client_auth().with_single_cert(vec![chain.unwrap()], key.unwrap()).unwrap(),
            ))
        });
        let own = broker.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (own, tls) = (own.clone(), tls.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => own.serve(tls.accept(stream).await.ok()?).await,
                        None => own.serve(stream).await,
                    }
                });
            }
        });
        broker
    }

    fn keys(&self, scheme: &str, more: &str) -> Kafka {
        parse(&format!("{{ url = '{scheme}://127.0.0.1:{}', topic = 't'{more} }}", self.port)).unwrap()
    }

    async fn serve(self, mut stream: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
        let server =
            SASLServer::<NoValidation>::new(SASLConfig::builder().with_defaults().with_callback(Passwords).unwrap());
        let (mut scram, mut is_known) =
            (server.start_suggested(Mechname::parse(b"SCRAM-SHA-256").unwrap()).unwrap(), self.mechanism.is_none());
        loop {
            let mut request = vec![0; stream.read_u32().await.ok()? as usize];
            stream.read_exact(&mut request).await.ok()?;
            let (mut request, mut out) = (Bytes::from(request), BytesMut::new());
            let header = decode_request_header_from_buffer(&mut request).unwrap();
            let (key, version) = (ApiKey::try_from(header.request_api_key).unwrap(), header.request_api_version);
            ResponseHeader::default()
                .with_correlation_id(header.correlation_id)
                .encode(&mut out, key.response_header_version(version))
                .unwrap();
            match key {
                ApiKey::ApiVersions => {
                    let known = |key: ApiKey| {
                        ApiVersion::default()
                            .with_api_key(key as i16)
                            .with_min_version(key.valid_versions().min)
                            .with_max_version(key.valid_versions().max)
                    };
                    ApiVersionsResponse::default()
                        .with_api_keys(ApiKey::iter().map(known).collect())
                        .encode(&mut out, version)
                        .unwrap()
                }
                ApiKey::SaslHandshake => {
                    let (asked, own) =
                        (SaslHandshakeRequest::decode(&mut request, version).unwrap().mechanism, self.mechanism?);
                    let code = if *asked == *own { 0 } else { 33 };
                    SaslHandshakeResponse::default()
                        .with_error_code(code)
                        .with_mechanisms(vec![own.into()])
                        .encode(&mut out, version)
                        .unwrap()
                }
                ApiKey::SaslAuthenticate => {
                    let (heard, mut said) =
                        (SaslAuthenticateRequest::decode(&mut request, version).unwrap().auth_bytes, Vec::new());
                    let is_right = match self.mechanism {
                        Some("PLAIN") => heard == b"\0ann\0sesame"[..],
                        _ => scram.step(Some(&heard), &mut said).is_ok() && !said.starts_with(b"e="),
                    };
                    is_known = is_right && !said.starts_with(b"r=");
                    SaslAuthenticateResponse::default()
                        .with_error_code(if is_right { 0 } else { 58 })
                        .with_auth_bytes(said.into())
                        .encode(&mut out, version)
                        .unwrap()
                }
                _ if !is_known => return None,
                _ => self.answer(key, version, request, &mut out),
            }
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
            stream.write_all(&[&(out.len() as u32).to_be_bytes(), &out[..]].concat()).await.ok()?;
        }
    }

    fn answer(&self, key: ApiKey, version: i16, mut request: Bytes, out: &mut BytesMut) {
        let (name, mut log) = (TopicName("t".into()), self.log.lock().unwrap());
        let (start, end) = (log.start as i64, log.records.len() as i64);
        match key {
            ApiKey::Metadata => {
                let broker =
                    MetadataResponseBroker::default().with_host("127.0.0.1".into()).with_port(self.port.into());
                let topic = MetadataResponseTopic::default()
                    .with_name(Some(name))
                    .with_partitions(vec![MetadataResponsePartition::default()]);
                MetadataResponse::default().with_brokers(vec![broker]).with_topics(vec![topic]).encode(out, version)
            }
            ApiKey::ListOffsets => {
                let is_latest =
                    ListOffsetsRequest::decode(&mut request, version).unwrap().topics[0].partitions[0].timestamp == -1;
                let partition =
                    ListOffsetsPartitionResponse::default().with_offset(if is_latest { end } else { start });
                ListOffsetsResponse::default()
                    .with_topics(vec![ListOffsetsTopicResponse::default().with_partitions(vec![partition])])
                    .encode(out, version)
            }
            ApiKey::Fetch => {
                let request = FetchRequest::decode(&mut request, version).unwrap();
                let (from, mut bytes) = (request.topics[0].partitions[0].fetch_offset, BytesMut::new());
                let packings = [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
                for (record, compression) in log.records.iter().zip(packings.into_iter().cycle()).skip(from as usize) {
                    RecordBatchEncoder::encode(&mut bytes, [record], &RecordEncodeOptions { version: 2, compression })
                        .unwrap();
                }
                // A broker may end with a part of a batch.
                bytes.extend_from_slice(&bytes.clone()[..bytes.len().min(30)]);
                let aborted = log.aborted.iter().filter(|_| request.isolation_level == 1);
                let aborted = aborted
                    .map(|it| AbortedTransaction::default().with_producer_id(it.0.into()).with_first_offset(it.1));
                let data = PartitionData::default()
                    .with_error_code((!(start..=end).contains(&from)).into())
                    .with_last_stable_offset(end)
                    .with_aborted_transactions(Some(aborted.collect()))
                    .with_records(Some(bytes.freeze()));
                FetchResponse::default()
                    .with_responses(vec![
                        FetchableTopicResponse::default().with_topic(name).with_partitions(vec![data]),
                    ])
                    .encode(out, version)
            }
            _ => {
                let request = ProduceRequest::decode(&mut request, version).unwrap();
                let mut batch = request.topic_data[0].partition_data[0].records.clone().unwrap();
                let (is_too_large, records) =
                    (batch.len() > 1000, RecordBatchDecoder::decode(&mut batch).unwrap().records);
                assert!(request.acks == -1 && !batch.has_remaining());
                log.records.extend(
                    records.into_iter().filter(|_| !is_too_large).map(|it| Record { offset: it.offset + end, ..it }),
                );
                let partition = PartitionProduceResponse::default().with_error_code(if is_too_large { 10 } else { 0 });
                ProduceResponse::default()
                    .with_responses(vec![TopicProduceResponse::default().with_partition_responses(vec![partition])])
                    .encode(out, version)
            }
        }
        .unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_what_is_committed_is_read_and_what_has_expired_is_counted() {
    let (broker, store) = (Broker::start(None, None).await, Store::new(Format::Jsonl));
    let written = [(-1, "plain"), (1, "aborted"), (2, "committed"), (1, ""), (2, ""), (1, "again"), (1, "")];
    let records =
        written.into_iter().zip(0..).map(|((producer, value), offset)| record(offset, producer, value)).collect();
    *broker.log.lock().unwrap() = Log { records, start: 0, aborted: vec![(1, 1)] };
    let kind = SourceKind::Kafka(broker.keys("kafka", ""));
    let task = store.start(&kind, Path::new(""));
    store.catches_up_with(&["plain", "committed", "again"]).await;
    task.kill().await;
    broker.log.lock().unwrap().records.extend([record(7, -1, "gone"), record(8, -1, "gone"), record(9, -1, "left")]);
    broker.log.lock().unwrap().start = 9;
    let task = store.start(&kind, Path::new(""));
    store.catches_up_with(&["plain", "committed", "again", "left"]).await;
    assert_eq!(task.health.lost.load(Relaxed), 2);

    let (from_end, kind) = (Store::new(Format::Jsonl), SourceKind::Kafka(broker.keys("kafka", ", start = 'end'")));
    let task = from_end.start(&kind, Path::new(""));
    from_end.catches_up_with(&[""; 0]).await;
    task.kill().await;
    broker.log.lock().unwrap().records.push(record(10, -1, "meanwhile"));
    let _task = from_end.start(&kind, Path::new(""));
    from_end.catches_up_with(&["meanwhile"]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs openssl"]
async fn matches_go_there_and_back_with_tls_and_each_kind_of_login() {
    for mechanism in ["PLAIN", "SCRAM-SHA-256"] {
        let (folder, store, queue) = (tempfile::tempdir().unwrap(), Store::new(Format::Jsonl), Queue::default());
        let (folder, broker) = (folder.path(), Broker::start(Some(mechanism), Some(folder.path())).await);
        let keys = broker.keys("kafkas", ", ca = 'cert.pem', user = 'ann', password = { file = 'password' }");
        std::fs::write(folder.join("password"), "wrong").unwrap();
        let task = store.start(&SourceKind::Kafka(keys.clone()), folder);
        assert!(task.has_failed().await.ends_with("the broker refuses the login: SaslAuthenticationFailed"));
        task.kill().await;
        std::fs::write(folder.join("password"), "sesame").unwrap();
        queue.push([outgoing(0), Outgoing { json: "x".repeat(2000), ..outgoing(1) }, outgoing(2)]);
        queue.finish(queue.start(&SinkKind::Kafka(keys.clone()), folder)).await;
        assert_eq!(queue.refused(), [("id1".into(), "the broker answers MessageTooLarge".into())]);
        let _task = store.start(&SourceKind::Kafka(keys), folder);
        store.catches_up_with(&[outgoing(0).json, outgoing(2).json]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_password_goes_in_the_clear_only_if_that_is_asked_for() {
    let (folder, store, broker) =
        (tempfile::tempdir().unwrap(), Store::new(Format::Jsonl), Broker::start(Some("PLAIN"), None).await);
    std::fs::write(folder.path().join("password"), "sesame").unwrap();
    let start = |more| {
        store.start(
            &SourceKind::Kafka(
                broker.keys("kafka", &format!(", user = 'ann', password = {{ file = 'password' }}{more}")),
            ),
            folder.path(),
        )
    };
    let task = start("");
    assert!(task.has_failed().await.ends_with("PLAIN needs kafkas://, or sasl = \"plain\""));
    task.kill().await;
    let _task = start(", sasl = 'plain'");
    store.catches_up_with(&[""; 0]).await;
}
