//! Bad programs, each beside the whole message that its author sees.
//!
//! A case is `=== title`, a rule file, `---` and the message. It is compiled with `declared.cep`.

use std::fs;

use crate::{assert_stored, compile, data, read};

#[test]
fn each_mistake_gets_its_message() {
    let declared = read(&data("mistakes/declared.cep"));
    let paths = fs::read_dir(data("mistakes")).unwrap().map(|entry| entry.unwrap().path());
    for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "txt")) {
        let mut cases = Vec::new();
        for case in format!("\n{}", read(&path)).split("\n=== ").skip(1) {
            let (title, rest) = case.split_once('\n').unwrap();
            let program = rest.split("\n---\n").next().unwrap().trim_end();
            let compiled = compile(&[("declared.cep", &declared), ("rules.cep", &format!("{program}\n"))]);
            let message = match compiled.map(|plan| plan.warnings) {
                Err(error) => error.to_string(),
                Ok(Some(warnings)) => warnings.to_string(),
                Ok(None) => "It compiles.".into(),
            };
            cases.push(format!("=== {title}\n{program}\n---\n{message}\n"));
        }
        assert_stored(&path, &cases.join("\n"));
    }
}
