//! The operator graph in each of its forms.

use cep_lang::plan::Graph;

use crate::{assert_stored, compile, data, read};

fn assert_drawn(name: &str) {
    let path = data("explain").join(name);
    let graph = Graph::of(&compile(&[(name, &read(&path))]).unwrap());
    for (extension, drawn) in [("txt", graph.to_text()), ("dot", graph.to_dot()), ("mmd", graph.to_mermaid())] {
        assert_stored(&path.with_extension(extension), &drawn);
    }
}

#[test]
fn a_plan_is_drawn() {
    assert_drawn("plan.cep");
}

#[test]
fn the_authors_text_stays_text() {
    assert_drawn("markup.cep");
}

#[test]
fn control_characters_are_spelled_out() {
    let plan = compile(&[("rules.cep", "event A { s: string } rule R { match A(s == '\x1b[2J\x07') }")]).unwrap();
    let graph = Graph::of(&plan);
    for drawn in [graph.to_text(), graph.to_dot(), graph.to_mermaid()] {
        assert!(!drawn.contains(['\x1b', '\x07']), "{drawn:?}");
    }
}
