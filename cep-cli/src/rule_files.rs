//! Reading, compiling and replacing rule files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cep_core::program::{FastPaths, Program};
use cep_dist::config::{Config, read_sigma};
use cep_lang::SourceFile;
use cep_lang::plan::Plan;
use cep_sigma::{Pack, Style};
use tempfile::NamedTempFile;

use crate::failure::Failure;
use crate::words::{counted, tell};

/// How many of the Sigma rules that cannot run a command names, unless it is asked to check them.
const LEFT_OUT_SHOWN: usize = 3;

#[derive(clap::Args, Clone, Default)]
pub struct Sigma {
    /// Sigma rules and pipelines, as a file or a folder; may be given several times
    #[arg(long = "sigma", value_name = "PATH", id = "sigma")]
    pub paths: Vec<PathBuf>,
}

/// Where a command's rules are.
#[derive(Default)]
pub struct RuleFiles {
    pub own: Vec<PathBuf>,
    pub sigma: Vec<PathBuf>,
    /// Whether to leave unread the tables that every test fills itself.
    pub is_for_tests: bool,
    /// Whether to name each Sigma rule that cannot run.
    pub names_all: bool,
}

pub struct Compiled {
    pub plan: Plan,
    /// All the files that were read for it.
    pub read: Vec<PathBuf>,
    pub has_left_out: bool,
}

pub fn compile(paths: &[PathBuf]) -> Result<Arc<Program>, Failure> {
    Ok(RuleFiles { own: paths.into(), ..RuleFiles::default() }.compile()?.program())
}

impl Compiled {
    pub fn program(self) -> Arc<Program> {
        Program::new(self.plan, FastPaths::default())
    }
}

impl RuleFiles {
    /// Those of the config if there is one, and otherwise these.
    pub fn new(own: Vec<PathBuf>, sigma: &Sigma, config: Option<&Config>) -> RuleFiles {
        let sigma = config.into_iter().flat_map(Config::sigma_paths).chain(sigma.paths.clone()).collect();
        RuleFiles { own: config.map_or(own, Config::rule_files), sigma, ..RuleFiles::default() }
    }

    pub fn compile(&self) -> Result<Compiled, Failure> {
        let files = self.own.iter().map(|path| read(path)).collect::<Result<Vec<_>, _>>()?;
        // An export or a download that failed leaves such files. Declarations alone are good: other files may have the rules.
        let is_blank =
            |file: &SourceFile| file.text.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#'));
        if !files.is_empty() && files.iter().all(is_blank) && self.sigma.is_empty() {
            return Err(self.have_no_rule());
        }
        let (mut pack, mut read) = read_sigma(&self.sigma, Style::Bare)?;
        read.extend(self.own.clone());
        let plan = pack.compile(&files, &mut |table| {
            read.push(cep_io::table_path(table));
            if self.is_for_tests && table.is_filled_by_every_test { Ok(Vec::new()) } else { cep_io::load_table(table) }
        });
        tell_of_left_out(&pack, &self.sigma, self.names_all)?;
        Ok(Compiled { plan: plan?, read, has_left_out: !pack.left_out.is_empty() })
    }

    pub fn have_no_rule(&self) -> Failure {
        no_rule_in(&[&self.own[..], &self.sigma].concat())
    }
}

/// The text of those Sigma rules that can run.
pub fn translated(paths: &[PathBuf], names_all: bool) -> Result<Pack, Failure> {
    let (mut pack, _) = read_sigma(paths, Style::Readable)?;
    pack.compile(&[], &mut cep_io::load_table)?;
    tell_of_left_out(&pack, paths, names_all).map(|()| pack)
}

/// Fails if that leaves none.
fn tell_of_left_out(pack: &Pack, paths: &[PathBuf], names_all: bool) -> Result<(), Failure> {
    let shown = pack.left_out.len().min(if names_all { usize::MAX } else { LEFT_OUT_SHOWN });
    pack.left_out[..shown].iter().for_each(|rule| tell(format_args!("warning: left out {rule}")));
    if let more @ 1.. = (pack.left_out.len() - shown) as u64 {
        tell(format_args!("warning: left out {}, which `cep check` names", counted(more, "more Sigma rule")));
    }
    if pack.files.len() > 1 || paths.is_empty() { Ok(()) } else { Err(no_rule_in(paths)) }
}

fn no_rule_in(paths: &[PathBuf]) -> Failure {
    let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    Failure::usage(format!("there is no rule in {}", names.join(", ")))
}

pub fn read(path: &Path) -> Result<SourceFile, cep_io::Error> {
    Ok(SourceFile { name: path.to_string_lossy().into_owned(), text: cep_dist::config::read_text(path)? })
}

/// Replaces a file in one step, so that a crash or a full disk leaves the old text.
pub fn replace(path: &Path, text: &str) -> io::Result<()> {
    // A link stays a link, and a file that may not be written is not replaced either.
    let path = fs::canonicalize(path)?;
    if !path.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let permissions = File::options().write(true).open(&path)?.metadata()?.permissions();
    let mut new = NamedTempFile::new_in(path.with_file_name(""))?;
    new.write_all(text.as_bytes())?;
    new.as_file().set_permissions(permissions)?;
    new.as_file().sync_all()?;
    new.persist(path)?;
    Ok(())
}
