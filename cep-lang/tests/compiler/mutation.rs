//! Whatever is done to a rule file, the compiler gives a plan or a message.

use std::{env, panic};

use cep_lang::plan::Graph;
use fastrand::Rng;

use crate::{compile, data, read};

const PIECES: &str = r#"( ) [ ] { } , . : -> + * ? - / ~ = == ! " ' ` \ # {0} {2,} and or not in is like any strict
    prev null true as on by of for over last every where until mode all chronicle emit rule event test table when
    extends count( time( min( if( [] 0 1.5 5m 1e999 9223372036854775807 "" é 日本語 “ e̝ 😀"#;

fn mutate(text: &str, rng: &mut Rng) -> String {
    let mut parts: Vec<_> = text.split_inclusive(|c: char| !c.is_alphanumeric()).collect();
    let pieces: Vec<_> = PIECES.split_inclusive(' ').chain(["\t", "\r", "\n", "\0", "\u{feff}"]).collect();
    for _ in 0..rng.usize(1..4) {
        let (at, other) = (rng.usize(..parts.len()), rng.usize(..parts.len()));
        match rng.u8(..12) {
            0 => parts.truncate(at + 1),
            1 => parts.iter_mut().filter(|part| **part == "\n").for_each(|part| *part = " "),
            2..4 => parts[at] = "",
            4..6 => parts.swap(at, other),
            6..8 => parts[at] = parts[other],
            8..10 => parts[at] = pieces[rng.usize(..pieces.len())],
            _ => parts.insert(at, pieces[rng.usize(..pieces.len())]),
        }
    }
    parts.concat()
}

#[test]
fn compiling_never_panics() {
    let valid = read(&data("valid.cep"));
    compile(&[("rules.cep", &valid)]).unwrap();
    let (declarations, rest) = valid.split_once("\n\n").unwrap();
    let paragraphs: Vec<_> = rest.split("\n\n").collect();
    let rounds = env::var("CEP_MUTATIONS").map_or(500, |rounds| rounds.parse().unwrap());
    for seed in 0..rounds {
        let mut rng = Rng::with_seed(seed);
        let paragraph = paragraphs[rng.usize(..paragraphs.len())];
        let text = match rng.u8(..4) {
            0 => mutate(declarations, &mut rng) + "\n" + paragraph,
            _ => [declarations, "\n", &mutate(paragraph, &mut rng)].concat(),
        };
        let outcome = panic::catch_unwind(|| match compile(&[("rules.cep", &text)]) {
            Ok(plan) => _ = (Graph::of(&plan).to_text(), plan.warnings.map(|warnings| warnings.to_string())),
            Err(error) => assert!(error.to_string().contains("--> rules.cep:") && error.colored().contains("error")),
        });
        assert!(outcome.is_ok(), "seed {seed}:\n{text}");
    }
}
