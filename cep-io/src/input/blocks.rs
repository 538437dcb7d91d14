//! An input's blocks. If it is followed, they go on through each file that takes its name.

use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use cep_core::decode::Schema;
use cep_lang::Nanos;
use same_file::Handle;

use super::folder::Folder;
use super::follow::{Pausing, Tail};
use super::open::Opening;
use super::pattern::Files;
use super::{Block, Bodies, Body, Gauge, Input, now};
use crate::Error;

pub struct Blocks {
    input: Input,
    opening: Opening,
    follows: bool,
    /// Opened early, so that a wrong path stops the run before it begins.
    file: Option<File>,
    bodies: Option<Box<dyn Bodies>>,
    /// All of a finite file arrives at once.
    arrival: Option<Nanos>,
    has_begun: bool,
    has_ended: bool,
}

/// Standard input, if it is a whole file, as in `cep run rules.cep - < events.jsonl`.
pub fn stdin_file() -> Option<&'static File> {
    static STDIN: LazyLock<Option<Handle>> = LazyLock::new(|| {
        let is_whole = |mut file: &File| Ok::<_, io::Error>(file.metadata()?.is_file() && file.stream_position()? == 0);
        Handle::stdin().ok().filter(|stdin| is_whole(stdin.as_file()).unwrap_or(false))
    });
    STDIN.as_ref().map(Handle::as_file)
}

impl Blocks {
    pub fn open(input: &Input, schema: &Arc<Schema>, follow: bool) -> Result<Blocks, Error> {
        if follow && input.pattern.is_some() {
            return Err(input.error(io::Error::other("only `cep serve` follows the files of a pattern")));
        }
        let file = input.path.as_ref().filter(|_| !input.is_in_folder && input.pattern.is_none()).map(File::open);
        let can_grow = |path: &PathBuf| {
            path.is_file() && !input.syntax.format.is_binary() && path.extension().is_none_or(|ending| ending != "gz")
        };
        let follows = follow && input.path.as_ref().is_some_and(can_grow);
        let (is_live, bound_type) = (follows || !input.is_finite(), input.options.bound_type);
        Ok(Blocks {
            input: input.clone(),
            opening: Opening { is_live, bound_type, ..Opening::new(input.syntax, schema) },
            follows,
            file: file.transpose().map_err(|cause| input.error(cause))?,
            bodies: None,
            arrival: (!is_live).then(now),
            has_begun: false,
            has_ended: false,
        })
    }

    pub fn gauge(&self) -> &Arc<Gauge> {
        &self.opening.gauge
    }

    fn begin_file(&mut self) -> io::Result<Box<dyn Bodies>> {
        let opening = self.opening.clone();
        let live: Box<dyn io::Read + Send> = match (&self.input.path, self.file.take()) {
            _ if let Some(pattern) = &self.input.pattern => return Ok(Box::new(Files::open(pattern, opening)?)),
            (Some(path), _) if path.is_dir() => {
                return Ok(Box::new(Folder::open(path, &self.input, &opening.schema, &opening.gauge)?));
            }
            (Some(path), file) if self.follows => Box::new(Tail::new(path, file)?),
            (_, Some(pipe)) if opening.is_live => Box::new(pipe),
            (Some(path), file) => return opening.file(file.map_or_else(|| File::open(path), Ok)?),
            (None, _) if let Some(mut file) = stdin_file() => {
                file.rewind()?;
                return opening.file(file.try_clone()?);
            }
            (None, _) => Box::new(io::stdin()),
        };
        if opening.syntax.multiline { opening.stream(Pausing::new(live)) } else { opening.stream(live) }
    }

    fn next_body(&mut self) -> io::Result<Option<Body>> {
        loop {
            if self.bodies.is_none() {
                self.bodies = Some(self.begin_file()?);
            }
            match self.bodies.as_mut().map_or(Ok(None), |bodies| bodies.next_body())? {
                None if self.follows => self.bodies = None,
                body => return Ok(body),
            }
        }
    }
}

impl Iterator for Blocks {
    type Item = Result<Block, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_ended {
            return None;
        }
        let body = self.next_body().transpose()?;
        self.has_ended = body.is_err();
        let body = match body {
            Ok(body) => body,
            Err(cause) if !self.has_begun && self.input.is_in_folder => Body::Broken(1, cause),
            Err(cause) if !self.has_begun => return Some(Err(self.input.error(cause))),
            Err(cause) => {
                let line = self.bodies.as_ref().map_or(1, |bodies| bodies.line());
                Body::Broken(line, io::Error::other(format!("the input cannot be read from here on: {cause}")))
            }
        };
        self.has_begun = true;
        let mut arrival = self.arrival;
        if let Body::Text(text) = &body {
            // The file that takes a table's name has its format, though it may lack the header that shows it.
            self.opening.found = text.header.as_ref().and(text.format);
            self.opening.earlier_header.clone_from(&text.header);
            arrival = text.arrival.or(arrival);
        }
        Some(Ok(Block { body, arrival: arrival.unwrap_or_else(now) }))
    }
}
