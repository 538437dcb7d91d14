//! Saved state is only restored into rules with the same fingerprint.

fn fingerprint(clauses: &str) -> u64 {
    let text = format!("event A {{ x: int, s: string }} rule R {{ within 1m {clauses} }}");
    crate::compile(&[("rules.cep", &text)]).unwrap().fingerprint
}

#[test]
fn layout_does_not_count() {
    assert_eq!(
        fingerprint("match A(s~/a/) as a, emit { a.x, a.s, }"),
        fingerprint("match A( s ~ # why\n /a/ ) as a\n emit { a.x a.s }")
    );
}

#[test]
fn meaning_does() {
    for (one, other) in [
        ("match A{3}", "match A{3,}"),
        ("match A(x in [1, -2])", "match A(x in [1 -2])"),
        ("match A(s ~ /a #b/)", "match A(s ~ /a #c/)"),
        ("match A(s == 'a b')", "match A(s == 'a  b')"),
    ] {
        assert_ne!(fingerprint(one), fingerprint(other), "{one}");
    }
}
