//! Reading and compiling rule files.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use cep_core::internal::{FastPaths, Program};
use cep_lang::SourceFile;
use encoding_rs_io::DecodeReaderBytes;

use crate::failure::Failure;

pub fn compile(paths: &[PathBuf]) -> Result<Arc<Program>, Failure> {
    let read = |path: &PathBuf| {
        let name = path.to_string_lossy().into_owned();
        match File::open(path).and_then(|file| io::read_to_string(DecodeReaderBytes::new(file))) {
            Ok(text) => Ok(SourceFile { name, text }),
            Err(cause) => Err(cep_io::Error::Input { name, cause }),
        }
    };
    let files = paths.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    Ok(Program::new(cep_lang::compile(&files, &mut cep_io::load_table)?, FastPaths::default()))
}
