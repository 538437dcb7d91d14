//! Where a query's rows, faults and remarks go while it runs.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cep_core::ProblemKind;
use cep_io::TableWriter;
use cep_io::arrays::rows_of;
use cep_io::relation::Remark;
use cep_sql::{Query, Step, Tables};
use indicatif::HumanCount;

use super::Question;
use crate::failure::Failure;
use crate::words::{counted, harmless, tell};

/// How many faults of one kind are shown. The rest are counted.
const FAULTS_SHOWN: u64 = 20;
const KINDS: [ProblemKind; 3] = [ProblemKind::Rejected, ProblemKind::BadValue, ProblemKind::Late];

impl From<cep_sql::Error> for Failure {
    fn from(error: cep_sql::Error) -> Failure {
        match error {
            cep_sql::Error::Stopped => Failure::Interrupted,
            cep_sql::Error::Input(cause) => Failure::Io(cause),
            cep_sql::Error::Memory => Failure::usage(format!("{error}: raise --max-state")),
            _ => Failure::usage(harmless(error.to_string().trim_end())),
        }
    }
}

/// Says whether every record that it read was good.
pub fn answer(question: Question, out: &mut dyn Write, stop: &AtomicBool) -> Result<bool, Failure> {
    let Question { text, program, inputs, named, settings, output } = question;
    let mut query = Query::start(text, Tables { program: Arc::clone(program), inputs, named, settings })?;
    let (mut out, mut answer) = (Some(out), None);
    let (mut faults, mut remarks) = (Faults::default(), Vec::new());
    while let Some(step) = query.next(stop)? {
        match step {
            Step::Heads(heads) => answer = out.take().map(|out| TableWriter::open(output, heads, out)).transpose()?,
            Step::Rows(rows) => {
                answer.iter_mut().try_for_each(|answer| rows_of(&rows).try_for_each(|row| answer.write(row)))?
            }
            Step::Fault { input, line, kind, reason, ordinal } => {
                if let Some(count @ ..=FAULTS_SHOWN) = faults.add(&input, kind, ordinal) {
                    let more = if count == FAULTS_SHOWN { " (more like this are only counted)" } else { "" };
                    tell(format_args!("{input}:{line}: {kind}: {reason}{more}"));
                }
            }
            Step::Remark(remark) => remarks.extend(Some(remark).filter(|remark| !remarks.contains(remark))),
        }
    }
    answer.map_or(Ok(()), TableWriter::close)?;
    remarks.iter().map(worded).chain(faults.summary()).for_each(tell);
    Ok(faults.by_input.is_empty() && !remarks.contains(&Remark::Dropped))
}

/// Counts each fault once, however often the query reads its input.
#[derive(Default)]
struct Faults {
    by_input: HashMap<String, [u64; KINDS.len()]>,
    totals: [u64; KINDS.len()],
}

impl Faults {
    /// How many of its kind there are now, if this one is new.
    fn add(&mut self, input: &str, kind: ProblemKind, ordinal: u64) -> Option<u64> {
        let kind = KINDS.iter().position(|known| *known == kind)?;
        let known = &mut self.by_input.entry(input.into()).or_default()[kind];
        (ordinal > *known).then(|| {
            *known = ordinal;
            self.totals[kind] += 1;
            self.totals[kind]
        })
    }

    fn summary(&self) -> Vec<String> {
        let [rejected, bad_values, late] = self.totals;
        let totals = format!(
            "{} rejected, {} late, {}",
            HumanCount(rejected),
            HumanCount(late),
            counted(bad_values, "bad value")
        );
        let cure = "hint: late records take no part in the rules' matches; raise --lateness, or --sort takes any order";
        (rejected + bad_values + late > 0)
            .then_some(totals)
            .into_iter()
            .chain((late > 0).then(|| cure.into()))
            .collect()
    }
}

fn worded(remark: &Remark) -> String {
    match remark {
        Remark::TitleSkipped { input, lines } => {
            format!("{input}: passed over {} above the header", counted(*lines as u64, "line"))
        }
        Remark::NoEvent { event_type } => {
            format!("warning: no `{event_type}` occurred; to give a whole input that type, write {event_type}=FILE")
        }
        Remark::StillOpen { rule, count } => format!(
            "hint: `{rule}` has {} still open, resting on time after the input's end; --drain reports it",
            HumanCount(*count)
        ),
        Remark::Dropped => "warning: a limit was reached, so matches may be missing; raise --max-state".into(),
        Remark::TwoReadings { input, field, layout, rival } => format!(
            "warning: `{field}` of {input} was read as {layout:?}, and {rival:?} fits too; to choose, declare it for --rules"
        ),
        Remark::TooWide { input, columns } => format!(
            "warning: only the first {} fields of {input} are columns; to read others, declare them for --rules",
            HumanCount(*columns as u64)
        ),
    }
}
