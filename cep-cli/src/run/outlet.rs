//! Where a run's matches go. While the run may yet start over, they are held back on disk.

use std::io::{self, BufReader};
use std::sync::Arc;

use cep_core::Match;
use cep_core::program::Program;
use cep_io::{Output, OutputFormat, Spool};
use same_file::Handle;

pub enum Destination {
    Nowhere,
    Stdout(OutputFormat),
    /// To an output that this makes anew for each start.
    Other(Box<dyn Fn() -> Box<dyn Output>>),
}

pub struct Outlet {
    destination: Destination,
    program: Arc<Program>,
    output: Option<Box<dyn Output>>,
    held: Option<Spool>,
    /// Whether matches may reach the screen at once, and would be written into the progress bar.
    pub shares_screen: bool,
}

impl Outlet {
    pub fn open(destination: Destination, program: &Arc<Program>, holds_back: bool) -> io::Result<Outlet> {
        let is_out_of_sight = |out: Handle| {
            out.as_file().metadata().is_ok_and(|about| about.is_file())
                || Handle::from_path("/dev/null").is_ok_and(|null| null == out)
        };
        let mut outlet =
            Outlet { destination, program: Arc::clone(program), output: None, held: None, shares_screen: false };
        outlet.output = match &outlet.destination {
            Destination::Nowhere => None,
            Destination::Other(make) => Some(make()),
            Destination::Stdout(format) if holds_back => {
                Some(format.open(program, outlet.held.insert(Spool::default()).clone())?)
            }
            Destination::Stdout(format) => {
                outlet.shares_screen = !Handle::stdout().is_ok_and(is_out_of_sight);
                Some(format.open(program, io::stdout())?)
            }
        };
        Ok(outlet)
    }

    /// Forgets what it has held back. A run starts over only once.
    pub fn start_over(&mut self) -> io::Result<()> {
        *self = Outlet::open(std::mem::replace(&mut self.destination, Destination::Nowhere), &self.program, false)?;
        Ok(())
    }

    pub fn write(&mut self, found: &Match) -> io::Result<()> {
        self.output.as_mut().map_or(Ok(()), |output| output.write(found))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.output.as_mut().filter(|_| self.held.is_none()).map_or(Ok(()), |output| output.flush())
    }

    pub fn close(self) -> io::Result<()> {
        self.output.map_or(Ok(()), Output::close)?;
        let Some(held) = self.held else { return Ok(()) };
        io::copy(&mut BufReader::with_capacity(256 << 10, held), &mut io::stdout().lock())?;
        io::Write::flush(&mut io::stdout())
    }
}
