//! A query at work on its own thread.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use cep_io::arrays::record_batch;
use cep_lang::{Type, Value};
use datafusion::common::TableReference;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use futures::StreamExt;
use tempfile::TempDir;

use crate::catalog::{Catalog, Tables};
use crate::names::{Names, shown};
use crate::scan::Table;
use crate::statement::{Request, Statement, not_a_query};
use crate::step::{Step, Steps};
use crate::{Error, answer};

/// How often a wait is broken to see whether the query is to stop.
const PATIENCE: Duration = Duration::from_millis(50);
/// Parts of DataFusion recurse as deep as a query is long. Only what is used of this takes memory.
const STACK_BYTES: usize = 256 << 20;

/// A running query. Dropping it stops it.
pub struct Query {
    steps: Receiver<Result<Option<Step>, Error>>,
    is_dropped: Arc<AtomicBool>,
    /// For copies of pipes, and for what sorting spills.
    _scratch: TempDir,
}

impl Query {
    /// Begins to answer one query.
    pub fn start(text: &str, tables: Tables) -> Result<Query, Error> {
        let (sender, steps) = mpsc::sync_channel(2);
        let (scratch, is_dropped) = (TempDir::with_prefix("cep-sql-")?, Arc::new(AtomicBool::new(false)));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let work = Work { tables, scratch: scratch.path().into(), steps: sender, stop: Arc::clone(&is_dropped) };
        let text = text.to_owned();
        thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            let outcome = runtime.block_on(async {
                tokio::select! {
                    outcome = work.answer(&text) => outcome,
                    () = work.stopped() => Err(Error::Stopped),
                }
            });
            _ = work.steps.send(outcome.map(|()| None));
        })?;
        Ok(Query { steps, is_dropped, _scratch: scratch })
    }

    /// Waits for the next step, unless `stop` is set. After the last there is none.
    pub fn next(&mut self, stop: &AtomicBool) -> Result<Option<Step>, Error> {
        while !stop.load(Relaxed) {
            match self.steps.recv_timeout(PATIENCE) {
                Ok(step) => return step,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(Error::Query("the query broke off".into())),
            }
        }
        Err(Error::Stopped)
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        self.is_dropped.store(true, Relaxed);
    }
}

struct Work {
    tables: Tables,
    scratch: Box<Path>,
    steps: Steps,
    stop: Arc<AtomicBool>,
}

impl Work {
    async fn stopped(&self) {
        while !self.stop.load(Relaxed) {
            tokio::time::sleep(PATIENCE).await;
        }
    }

    fn tell(&self, step: Step) -> Result<(), Error> {
        self.steps.send(Ok(Some(step))).map_err(|_| Error::Stopped)
    }

    async fn answer(&self, text: &str) -> Result<(), Error> {
        let (statement, mut catalog) = (Statement::read(text)?, Catalog::new(&self.tables, &self.scratch, &self.stop));
        match statement.request()? {
            Request::Rows => self.select(&statement, &mut catalog).await,
            Request::Tables => self.list(["table", "rows"], catalog.listing()),
            Request::Columns(table) => {
                let relation = catalog.open(&table)?;
                self.list(
                    ["column", "type"],
                    relation.heads.iter().map(|(name, ty)| [shown(name).into(), ty.to_string()]).collect(),
                )
            }
        }
    }

    fn list(&self, names: [&str; 2], rows: Vec<[String; 2]>) -> Result<(), Error> {
        let heads = names.map(|name| (name.into(), Type::String));
        let column = |at: usize| rows.iter().map(|row| Value::String(row[at].as_str().into())).collect();
        self.tell(Step::Heads(heads.to_vec()))?;
        self.tell(Step::Rows(record_batch(&heads, rows.len(), column)))
    }

    async fn select(&self, typed: &Statement, catalog: &mut Catalog<'_>) -> Result<(), Error> {
        let context = self.context()?;
        // The others are functions, such as `generate_series`.
        let state = context.state();
        let tables = |statement: &Statement| statement.tables(|name| !state.table_functions().contains_key(name));
        let respelled = |names: Names| Statement::of_tokens(names.respell(&typed.tokens));
        // It takes one spelling of each name to tell tables from the names of `WITH`, and the tables to spell columns.
        let uniform = respelled(Names::of(&[], catalog.clashing_names()))?;
        let relations = tables(&uniform)?.iter().map(|name| catalog.open(name)).collect::<Result<Vec<_>, _>>()?;
        let statement = respelled(Names::of(&relations, catalog.clashing_names()))?;
        for name in tables(&statement)? {
            let table = Table::new(catalog.open(&name)?, typed.uses("source").next().is_some(), self.steps.clone());
            context.register_table(TableReference::bare(name), Arc::new(table))?;
        }
        let plan = context.state().statement_to_plan(statement.for_planning()).await;
        let is_quoted = |name: &str| typed.uses(name).any(|word| word.quote_style == Some('"'));
        let plan = plan.map_err(|cause| Error::of_planning(cause, is_quoted))?;
        // `SELECT … INTO` looks like a query, and would create a table.
        let only_reading = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        only_reading.verify_plan(&plan).map_err(|_| not_a_query())?;
        let heads = answer::heads(typed, plan.schema());
        let mut batches = context.execute_logical_plan(plan).await?.execute_stream().await?;
        self.tell(Step::Heads(heads.clone()))?;
        while let Some(batch) = batches.next().await {
            self.tell(Step::Rows(answer::plain(&batch?, &heads)?))?;
        }
        Ok(())
    }

    fn context(&self) -> Result<SessionContext, Error> {
        // With one partition, rows keep the order of their files and floats are summed in one order.
        let mut config = SessionConfig::new().with_target_partitions(1);
        config.options_mut().sql_parser.enable_ident_normalization = false;
        let memory = RuntimeEnvBuilder::new().with_memory_limit(self.tables.settings.max_state, 1.0);
        Ok(SessionContext::new_with_config_rt(config, memory.with_temp_file_path(&*self.scratch).build_arc()?))
    }
}
