//! A relation as a table of DataFusion's, read a little ahead of the query on another thread.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::{fmt, thread};

use async_trait::async_trait;
use cep_core::ProblemKind;
use cep_io::Fault;
use cep_io::arrays::arrow_schema;
use cep_io::relation::{Reader, Relation, Remark};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use tokio::sync::mpsc;

use crate::step::{Step, Steps};

/// Some columns of a relation.
#[derive(Clone)]
pub struct Table {
    relation: Arc<Relation>,
    columns: Vec<usize>,
    schema: SchemaRef,
    steps: Steps,
}

impl Table {
    /// `*` should not add the implicit `source` to every row, so it is there only if it is wanted.
    pub fn new(relation: Arc<Relation>, wants_source: bool, steps: Steps) -> Table {
        let width = relation.heads.len() - usize::from(relation.ends_with_source && !wants_source);
        Table { columns: (0..width).collect(), schema: arrow_schema(&relation.heads[..width]), relation, steps }
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.schema.fmt(f)
    }
}

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = projection.unwrap_or(&self.columns).to_vec();
        let schema = Arc::new(self.schema.project(&columns)?);
        let narrowed = Arc::new(Table { columns, schema: Arc::clone(&schema), ..self.clone() });
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![narrowed], None, [], false, limit)?))
    }
}

impl PartitionStream for Table {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Faults are told when the query reaches them, so that what it hears does not depend on how far ahead the scan is.
    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let ((sender, mut found), Table { relation, columns, steps, .. }) = (mpsc::channel(4), self.clone());
        thread::spawn(move || {
            let mut relay = Relay { sender, told: Vec::new(), counts: Vec::new() };
            let end = relation.scan(&columns, &mut relay);
            relay.send(Found::End(end));
        });
        let mut has_ended = false;
        let batches = futures::stream::poll_fn(move |context| {
            if has_ended {
                return Poll::Ready(None);
            }
            // A scan that died must not pass for the table's end.
            let Some((told, found)) = ready!(found.poll_recv(context)) else {
                return Poll::Ready(Some(Err(DataFusionError::Execution("reading a table broke off".into()))));
            };
            told.into_iter().for_each(|step| _ = steps.send(Ok(Some(step))));
            has_ended = matches!(found, Found::End(_));
            Poll::Ready(match found {
                Found::Rows(rows) => Some(Ok(rows)),
                Found::End(end) => end.err().map(|cause| Err(DataFusionError::Execution(cause.to_string()))),
            })
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))
    }
}

enum Found {
    Rows(RecordBatch),
    End(Result<(), cep_io::Error>),
}

/// The scan's end of the channel.
struct Relay {
    sender: mpsc::Sender<(Vec<Step>, Found)>,
    /// What goes along with the next rows.
    told: Vec<Step>,
    counts: Vec<((String, ProblemKind), u64)>,
}

impl Relay {
    /// Says whether the query still listens.
    fn send(&mut self, found: Found) -> bool {
        self.sender.blocking_send((std::mem::take(&mut self.told), found)).is_ok()
    }
}

impl Reader for Relay {
    fn rows(&mut self, rows: RecordBatch) -> ControlFlow<()> {
        if self.send(Found::Rows(rows)) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    fn fault(&mut self, fault: &Fault) {
        let (input, kind) = (fault.input.to_owned(), fault.problem.kind);
        let (_, count) = match self.counts.iter().rposition(|((known, of), _)| (known, *of) == (&input, kind)) {
            Some(at) => &mut self.counts[at],
            None => self.counts.push_mut(((input.clone(), kind), 0)),
        };
        *count += 1;
        let (line, reason, ordinal) = (fault.line(), fault.problem.reason.clone(), *count);
        self.told.push(Step::Fault { input, line, kind, reason, ordinal });
    }

    fn remark(&mut self, remark: Remark) {
        self.told.push(Step::Remark(remark));
    }
}
