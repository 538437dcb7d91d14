//! Colours, completions and descriptions. In these texts, `|` marks the cursor.

use cep_lang::SourceFile;
use cep_lang::editor::{self, Problem, Severity, SymbolKind};

const TYPES: &str = r#"
# A line of the log.
# Any program's.
event Line { ts: time, message: string }
event Login extends Line when message ~ /(?<user>\w+) from (?<ip>\S+)/ {
  ip: ip   # the client's
  `user-agent`: string, process.name: string
}
event Logout { user: string }
table Hosts from "hosts.csv" { name: string, team: string }
rule Visit { match Login as login -> Logout  by user  within 1h }
rule Counted { match Login+ as tries  within 1h  emit { n: count(tries), tries.ip } }
"#;

/// `TYPES` and `marked`, and the cursor's offset in the second.
fn files(marked: &str) -> ([SourceFile; 2], usize) {
    let file = |name: &str, text: &str| SourceFile { name: name.into(), text: text.into() };
    ([file("types.cep", TYPES), file("rules.cep", &marked.replacen('|', "", 1))], marked.find('|').unwrap())
}

/// The labels of the completions, without functions and keywords unless there is nothing else.
fn offered(marked: &str) -> String {
    let (files, offset) = files(marked);
    let (_, all) = editor::complete(&files, 1, offset);
    let is_name = |kind| !matches!(kind, SymbolKind::Function | SymbolKind::Keyword);
    let has_names = all.iter().any(|completion| is_name(completion.kind));
    let shown = all.iter().filter(|completion| !has_names || is_name(completion.kind));
    shown.map(|completion| completion.label.as_str()).collect::<Vec<_>>().join(" ")
}

#[test]
fn completes_what_fits() {
    let (login, mut wrong) = ("ip `user-agent` process.name user ts message source", Vec::new());
    for (marked, expected) in [
        ("|", "event table const rule hidden test"),
        ("ru|", "rule"),
        ("rule |", ""),
        ("event E |", "extends when"),
        ("event E extends L|", "Line Login Logout"),
        ("event E extends Line when m|", "message"),
        ("event E { x: |", "bool int float string time duration ip record network domain"),
        ("event E { x: [d|", "duration domain"),
        ("event E { x: time(m|", "ms m"),
        ("rule R { w|", "within where warmup"),
        ("rule R { match |", "R Line Login Logout Visit Counted"),
        ("rule R { match Line -> not log|", "Login Logout"),
        ("rule R { match 2 of (Line, V|) }", "Visit"),
        ("rule R { match Login(|", &format!("{login} Hosts")),
        ("rule R { match Login(ip is null and us|er) }", "`user-agent` user"),
        ("rule R { match Login(`user-|", "`user-agent`"),
        ("rule R { match Login(process.|", "name"),
        ("rule R { match Login(user |) }", "is not and or in like ilike"),
        ("rule R { match Login(user not |) }", "in like ilike"),
        ("rule R { match Login(starts|", "starts_with"),
        ("rule R { match Login a|", "as and"),
        ("rule R { match Logout as o -> Line(|) as l  by k = 1 }", "o ts message source k Hosts"),
        ("rule R { match Logout -> Line(prev.|", "user source"),
        ("rule R { match Login -> Logout  by |", "user source Hosts"),
        ("rule R { match Login -> Line on (t|", "ts"),
        ("rule R { where a.|\n match Login as a }", login),
        ("rule R { match Login as a  by user, within 1m  emit { x: lower(|", "a user Hosts"),
        ("rule R { match Login as a  where Hosts[a.user].|", "name team"),
        ("rule R { match Visit as v  where v.|", "user login source"),
        ("rule R { match Visit(login.pro|", "process.name"),
        ("rule R { match Line  mode c|", "continuous chronicle cumulative"),
        ("rule R { match Line  over |", "last every session"),
        ("rule R { match Line  over last 5 ev|", "events every"),
        ("rule R { match Line(x >\nrule S { match Logout(u|", "user"),
        ("const Limit = 5m  rule R { match Line  within |", "Limit"),
        ("rule R { match Line as l  let late = l.ts  where l|", "l late"),
        ("event S { peers: [{ state: string }] }  rule R { match S as s  each p in s.peers  where p.|", "state"),
        ("event S { peers: [{ state: string }] }  at 1s S { peers: [{ |", "state"),
        ("test \"t\" { |", "at expect line row"),
        ("test \"t\" { at 1s L|", "Line Login Logout"),
        ("test \"t\" { at 1s Logout { |", "user source"),
        ("test \"t\" { at 1s  expect |", "Visit Counted"),
        ("test \"t\" { expect Counted { n: 1, |", "n ip source"),
        ("test \"t\" { expect Visit { login: { m|", "message"),
        ("test \"t\" { row Hosts { |", "name team"),
        ("at 1s Login { process: { |", "name"),
        ("rule R { match Login(user == \"|", ""),
        ("rule R { match Login(user ~ /a|", ""),
        ("rule R { # m|", ""),
        ("rule R { # why\r  ma|", "match"),
    ] {
        wrong.extend((offered(marked) != expected).then(|| (marked.to_owned(), offered(marked))));
    }
    assert_eq!(wrong, []);
}

#[test]
fn a_completion_replaces_the_last_part_of_a_path() {
    let (files, offset) = files("rule R { match Login as a  where a.I|");
    let ip = editor::Completion { label: "ip".into(), kind: SymbolKind::Field, detail: "ip".into() };
    assert_eq!(editor::complete(&files, 1, offset), (offset - 1, vec![ip]));
}

#[test]
fn colours_a_word_by_the_part_it_plays() {
    let text = "event E { mode: int } # é\r\nrule R { match E(mode > prev.mode and s ~ /#/i) by by, mode all \
                emit { last: last(1.5e-3), at: \"open";
    let coloured: Vec<_> =
        editor::highlight(text).into_iter().map(|(at, kind)| format!("{kind:?} {}", &text[at])).collect();
    assert_eq!(
        coloured.join(", "),
        "Keyword event, Type E, Type int, Comment # é, Keyword rule, Type R, Keyword match, Type E, Keyword prev, \
         Keyword and, Regex /#/i, Keyword by, Keyword mode, Keyword all, Keyword emit, Function last, Number 1.5e-3, \
         String \"open"
    );
}

#[test]
fn only_an_open_bracket_leaves_text_unfinished() {
    for text in ["rule R {", "rule R { match A(\n) # }", "at 1s A { s: \"}\"", "const L = [1,"] {
        assert!(editor::is_unfinished(text), "{text}");
    }
    for text in ["", "rule R {}", "# {", "event E when s ~ /(/ {}", "rule R { match A( }", "} {"] {
        assert!(!editor::is_unfinished(text), "{text}");
    }
}

#[test]
fn describes_a_word_and_finds_its_declaration() {
    for (marked, word, code, text, declaration) in [
        (
            "rule R { match Li|ne }",
            "Line",
            "event Line { ts: time, message: string }",
            "A line of the log.\nAny program's.",
            "Line {",
        ),
        ("rule R { match Login(|ip) }", "ip", "ip: ip", "the client's", "ip: ip"),
        ("rule R { match Login(t|s) }", "ts", "ts: time", "", "ts: time"),
        ("rule R { match Login as a where a.us|er }", "user", "a.user: string", "", "user>"),
        ("rule R { match Login+ as a where |a.user }", "a", "Login+ as a", "", "a where"),
        ("rule R { match Login(pro|cess.name) }", "process.name", "process.name: string", "", "process.name:"),
        ("rule R { match Counted(n| > 1) }", "n", "n: int", "", "n: count"),
        ("rule R { match Counted(ip|) }", "ip", "ip: ip", "", "tries.ip"),
        ("rule R { match Login by ip emit { i|p } }", "ip", "by ip: ip", "", "ip emit"),
        ("rule R { match Line where Hosts[1].te|am }", "team", "team: string", "", "team:"),
        ("rule R { let n = 1 + 2 where n| }", "n", "let n = 1 + 2", "", "n = 1"),
        ("const N = 3 # tries\nrule R { match Line{|N,} }", "N", "const N = 3", "tries", "N = 3"),
        ("rule R { match Line as l emit { t|: l.ts } }", "t", "t: time", "", "t: l.ts"),
        ("rule R { wh|ere 1 }", "where", "where condition", "A condition on the named steps and the key.", ""),
        ("rule R { where lo|wer(1) }", "lower", "lower(text)", "The text in lower case.", ""),
    ] {
        let (files, offset) = files(marked);
        let found = editor::describe(&files, 1, offset).expect(marked);
        let from_there =
            found.declared_at.map_or("", |(file, name)| &files[file].text[name.start..][..declaration.len()]);
        assert_eq!(
            (&files[1].text[found.range], &*found.code, &*found.text, from_there),
            (word, code, text, declaration)
        );
    }
}

#[test]
fn problems_are_placed_in_the_text_as_given() {
    let (files, offset) = files("# one\r\n# two\r\nrule R { match |Lien }\r\n");
    let (message, help) = ("there is no event type or rule `Lien`".into(), Some("did you mean `Line`?".into()));
    let problem = Problem { file: 1, range: offset..offset + 4, severity: Severity::Error, message, help };
    assert_eq!(editor::diagnose(&files, &mut crate::rows), [problem]);
}
