//! `cep sql`.

use crate::folder::{Folder, Ran};

impl Folder {
    pub fn sql(&self, query: &str, arguments: &str) -> Ran {
        let output = self.command("sql").arg(query).args(self.command(arguments).get_args()).output().unwrap();
        let (out, err) = (String::from_utf8_lossy(&output.stdout).into(), String::from_utf8(output.stderr).unwrap());
        Ran { code: output.status.code().unwrap(), bytes: output.stdout, out, err }
    }
}

#[cfg(not(feature = "sql"))]
#[test]
fn a_light_build_says_how_to_get_it() {
    let ran = Folder::with_rules("").sql("select 1", "");
    let reason = "error: this cep was built without SQL: install it again without --no-default-features\n";
    assert_eq!((ran.code, ran.err.as_str()), (2, reason));
}

#[cfg(feature = "sql")]
mod answers;
#[cfg(feature = "sql")]
mod files;
#[cfg(feature = "sql")]
mod rules;

#[cfg(feature = "sql")]
impl Folder {
    /// The answer as CSV, of a query that had nothing to complain of.
    #[track_caller]
    pub fn answer(&self, query: &str, arguments: &str) -> String {
        let ran = self.sql(query, &format!("{arguments} --output csv"));
        assert_eq!((ran.code, ran.err.as_str()), (0, ""), "{query}");
        ran.out
    }
}
