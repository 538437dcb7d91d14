//! `cep sim --experiment`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cep_node::experiments::{self, Chains, Chart, Measured, measure};
use cep_node::sim::Error;
use indicatif::ProgressBar;

use super::{Arguments, as_json, check_target, page, write};
use crate::failure::Failure;
use crate::words::tell;

pub fn run(name: &str, arguments: &Arguments) -> Result<bool, Failure> {
    let page = arguments.page.clone().unwrap_or_else(|| PathBuf::from(format!("{name}.html")));
    arguments.report.iter().chain([&page]).try_for_each(|path| check_target(path, &[]))?;
    let threads = arguments.job.settings(false).threads;
    let charts =
        experiments::run(name, arguments.seed, &|runs| measure_all(runs, threads)).transpose()?.unwrap_or_default();
    writeln!(io::stdout(), "{}", charts.iter().map(as_text).collect::<Vec<_>>().join("\n\n"))?;
    arguments.report.iter().try_for_each(|path| write(path, &as_json(&charts)))?;
    write(&page, &page::of_experiment(name, arguments.seed, &charts))?;
    tell(format_args!("the charts are in {}", page.display()));
    Ok(true)
}

fn measure_all(runs: &[Chains], threads: usize) -> Result<Vec<Measured>, Error> {
    let (results, next, progress): (Vec<_>, _, _) =
        (runs.iter().map(|_| OnceLock::new()).collect(), AtomicUsize::new(0), ProgressBar::new(runs.len() as u64));
    let work = || {
        for at in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|at| *at < runs.len()) {
            results[at].get_or_init(|| measure(&runs[at]));
            progress.inc(1);
        }
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    progress.finish_and_clear();
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}

/// One row for each value of x.
fn as_text(chart: &Chart) -> String {
    let heads: Vec<_> = [chart.x_name].into_iter().chain(chart.curves.iter().map(|(name, _)| *name)).collect();
    let line = |cells: Vec<String>| {
        cells
            .iter()
            .zip(&heads)
            .map(|(cell, head)| format!("{cell:>0$}", head.len().max(8)))
            .collect::<Vec<_>>()
            .join("  ")
    };
    let row = |(at, x): (usize, &f64)| {
        line([x.to_string()].into_iter().chain(chart.curves.iter().map(|(_, y)| format!("{:.2}", y[at]))).collect())
    };
    let rows: Vec<_> = chart.x.iter().enumerate().map(row).collect();
    format!(
        "{} ({})\n{}\n{}",
        chart.title,
        chart.y_name,
        line(heads.iter().map(ToString::to_string).collect()),
        rows.join("\n")
    )
}
