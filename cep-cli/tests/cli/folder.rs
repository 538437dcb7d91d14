//! A scratch folder in which `cep` runs.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub struct Folder(TempDir);

#[derive(Debug, PartialEq)]
pub struct Ran {
    pub code: i32,
    pub bytes: Vec<u8>,
    pub out: String,
    pub err: String,
}

impl Folder {
    /// A folder with `rules.cep`.
    pub fn with_rules(rules: &str) -> Folder {
        let folder = Folder(TempDir::new().unwrap());
        folder.file("rules.cep", rules);
        folder
    }

    /// Rules that report each event of one type `E`, with these fields and its time in `ts`.
    pub fn echoing(fields: &str) -> Folder {
        let names = fields.split(',').map(|field| format!("e.{}", field.split(':').next().unwrap().trim()));
        let emit = names.collect::<Vec<_>>().join(", ");
        Folder::with_rules(&format!("event E {{ {fields} }} rule Echo {{ match E as e emit {{ {emit} }} }}"))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> &Folder {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    /// `cep` with these arguments. `<FILE` is its standard input.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cep"));
        command.current_dir(self.0.path()).stdin(Stdio::null());
        for word in arguments.split_whitespace() {
            match word.strip_prefix('<') {
                Some(name) => command.stdin(fs::File::open(self.path(name)).unwrap()),
                None => command.arg(word),
            };
        }
        command
    }

    pub fn cep(&self, arguments: &str) -> Ran {
        let output = self.command(arguments).output().unwrap();
        let (out, err) = (String::from_utf8_lossy(&output.stdout).into(), String::from_utf8(output.stderr).unwrap());
        Ran { code: output.status.code().unwrap(), bytes: output.stdout, out, err }
    }

    /// Runs `rules.cep`.
    pub fn run(&self, arguments: &str) -> Ran {
        self.cep(&format!("run rules.cep {arguments}"))
    }
}

impl Ran {
    /// The values of each match's fields.
    pub fn rows(&self) -> Value {
        self.out.lines().map(fields_of).collect()
    }

    /// The same, of a run that had nothing to complain of.
    #[track_caller]
    pub fn clean_rows(&self) -> Value {
        assert_eq!(self.code, 0, "{}", self.err);
        self.rows()
    }

    /// The lines of standard error that begin so.
    pub fn told(&self, beginning: &str) -> Vec<&str> {
        self.err.lines().filter(|line| line.starts_with(beginning)).collect()
    }
}

pub fn fields_of(line: &str) -> Value {
    serde_json::from_str::<Value>(line).unwrap()["fields"].as_object().unwrap().values().cloned().collect()
}
