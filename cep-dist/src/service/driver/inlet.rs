//! A connector's way to the driver.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytes::Bytes;
use cep_connect::{Inlet, Pace};
use cep_core::decode::{InputOptions, Schema, Year};
use cep_io::{RecordReader, Records, Syntax};
use cep_node::format::journal::{Entry, SourceRecords};
use jiff::tz::TimeZone;
use tokio::sync::{oneshot, watch};

use super::{Handle, Pending, Reply};
use crate::service::setup::Setup;

#[derive(Clone)]
pub struct SourceInlet {
    pub driver: Handle,
    pub source: String,
    /// The one in which it was started.
    pub setup: Arc<Setup>,
    pub syntax: Syntax,
    pub position: Bytes,
    pub pace: watch::Sender<Pace>,
    pub is_current: Arc<AtomicBool>,
}

impl SourceInlet {
    /// The setup in force, and how that has its records read.
    fn reading(&self) -> (Arc<Setup>, InputOptions) {
        let setup = Arc::clone(self.driver.setup.borrow().as_ref().unwrap_or(&self.setup));
        let options = setup.source(&self.source).map(|number| setup.sources[number].settings.options.clone());
        (setup, options.unwrap_or_else(|| InputOptions::named(&self.source)))
    }
}

impl Inlet for SourceInlet {
    fn syntax(&self) -> Syntax {
        self.syntax
    }

    fn bound_type(&self) -> Option<&str> {
        self.setup.config.file.sources.get(&self.source)?.type_name.as_deref()
    }

    fn schema(&self) -> Arc<Schema> {
        Arc::clone(&self.driver.setup.borrow().as_ref().unwrap_or(&self.setup).program.schema)
    }

    fn record_reader(&self) -> RecordReader {
        let (setup, options) = self.reading();
        RecordReader::new(self.syntax.format, &InputOptions { keeps_own_time: false, ..options }, &setup.program.schema)
    }

    fn live_zone(&self) -> Option<TimeZone> {
        let (_, options) = self.reading();
        (options.year == Year::OfArrival).then_some(options.zone)
    }

    fn position(&self) -> Bytes {
        self.position.clone()
    }

    async fn store(&self, records: Vec<Records>, position: Bytes) {
        let ((reply, stored), blocks) = (oneshot::channel(), records.into_iter().map(Into::into).collect());
        let entry = Entry::Records(SourceRecords { source: self.source.clone(), blocks, key: Vec::new(), position });
        self.driver.submit(Pending::new(entry, Reply::Connector(reply, Arc::clone(&self.is_current))));
        if stored.await.is_err() {
            // They are not stored, so the connector must never acknowledge them. It is about to be ended.
            std::future::pending::<()>().await;
        }
    }

    fn set_pace(&self, pace: Pace) {
        self.pace.send_replace(pace);
    }
}
