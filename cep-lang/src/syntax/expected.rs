//! Putting a failure to parse into the user's words.

use cep_grammar::Rule;
use pest::error::{Error, ErrorVariant, InputLocation};

use super::habits;
use super::tree::Builder;
use crate::closest;

const DECLARATIONS: &[&str] = &["event", "table", "const", "rule", "test"];
const CLAUSES: &[&str] = &[
    "match", "by", "within", "over", "let", "each", "where", "clear", "until", "mode", "for", "suppress", "warmup",
    "emit", "meta",
];
const RESERVED: &[&str] =
    &["and", "or", "not", "in", "is", "like", "ilike", "any", "strict", "prev", "true", "false", "null"];

/// What to call a grammar rule, and the keywords that begin it. Rules that could merely extend
/// what came before, such as operators, have no entry: listing them would bury the useful ones.
fn describe(kind: Rule) -> Option<(&'static str, &'static [&'static str])> {
    let what = match kind {
        Rule::next | Rule::k_event | Rule::event => {
            return Some(("`event`, `table`, `const`, `rule` or `test`", DECLARATIONS));
        }
        Rule::clause => return Some(("a clause", CLAUSES)),
        Rule::k_at | Rule::k_expect => return Some(("`at`, `expect`", &["at", "expect", "row"])),
        Rule::window => return Some(("`last`, `every` or `session`", &["last", "every", "session"])),
        Rule::k_extends => return Some(("`extends`", &["extends"])),
        Rule::k_when => return Some(("`when`", &["when"])),
        Rule::k_seen => "`seen within`",
        Rule::k_within => "`within`",
        Rule::k_in => "`in`",
        Rule::equals => "`=`",
        Rule::k_from => "`from`",
        Rule::k_of => "`of`",
        Rule::name | Rule::path | Rule::word | Rule::field | Rule::member | Rule::segment => "a name",
        Rule::list_type | Rule::named_type => "a type",
        Rule::pattern | Rule::term | Rule::step | Rule::event_test => "an event type",
        Rule::expression
        | Rule::conjunction
        | Rule::negation
        | Rule::comparison
        | Rule::sum
        | Rule::product
        | Rule::signed
        | Rule::emitted
        | Rule::key_part
        | Rule::constant => "a value",
        Rule::duration | Rule::quantity => "a duration such as `5m`",
        Rule::count => "a count",
        Rule::string => "text in quotes",
        Rule::regex => "a `/regex/`",
        Rule::null => "`null`",
        Rule::open_brace | Rule::fields | Rule::object => "`{`",
        Rule::close_brace => "`}`",
        Rule::open_paren => "`(`",
        Rule::close_paren => "`)`",
        Rule::close_bracket => "`]`",
        Rule::colon => "`:`",
        _ => return None,
    };
    Some((what, &[]))
}

/// The byte at which parsing stopped.
pub(super) fn place(error: &Error<Rule>) -> usize {
    let (InputLocation::Pos(at) | InputLocation::Span((at, _))) = error.location;
    at
}

impl Builder<'_> {
    pub(super) fn syntax_error(&mut self, text: &str, error: &Error<Rule>) {
        let at = place(error);
        let (mut wanted, mut keywords) = (Vec::new(), Vec::new());
        if let ErrorVariant::ParsingError { positives, .. } = &error.variant {
            for (what, words) in positives.iter().filter_map(|kind| describe(*kind)) {
                if !wanted.contains(&what) {
                    wanted.push(what);
                    keywords.extend(words);
                }
            }
        }
        if wanted.contains(&"a type") {
            wanted.retain(|what| *what != "a name");
        }
        wanted.sort_by_key(|what| what.len() == 3);
        let token = super::tokens(&text[at..]).next();
        let found = token.map_or("", |token| token.as_str());
        let span = match token {
            Some(token) => self.span_of(at + token.start(), at + token.end()),
            None => self.span_of(text.trim_end().len(), text.trim_end().len()),
        };
        let is_invisible = found.starts_with(|c: char| !c.is_ascii_graphic() && c.escape_debug().len() > 1);
        let shown = match found {
            "" => "the end of the file".into(),
            _ if is_invisible => format!("`{}`", found.escape_unicode()),
            _ => format!("`{}`", found.chars().take(40).collect::<String>()),
        };
        let message = match wanted.is_empty() {
            true => format!("{shown} cannot stand here"),
            false => format!("expected {}, found {shown}", wanted.join(" or ")),
        };
        // In a list of fields, the next declaration's keyword passes for a name.
        let line = text[..at].rfind('\n').map_or(0, |newline| newline + 1);
        let overran = super::tokens(&text[..line]).next().is_some()
            && super::DECLARATION.find(&text[line..token.map_or(at, |token| at + token.end())]).is_some();
        let misspelt = closest(found, keywords.iter().copied()).filter(|keyword| *keyword != found);
        let diagnostic = self.diagnostics.error(span, message);
        if is_invisible {
            diagnostic.help("delete this invisible character");
        } else if overran || keywords.contains(&"match") && DECLARATIONS.contains(&found) {
            diagnostic.help("is a `}` missing before this declaration?");
        } else if let Some(help) = habits::fix(text, at) {
            diagnostic.help(help);
        } else if wanted.contains(&"a name") && RESERVED.contains(&found) {
            diagnostic.help(format!("as a name, {found} needs backticks: `{found}`"));
        } else if let Some(keyword) = misspelt {
            diagnostic.help(format!("did you mean `{keyword}`?"));
        } else if let [.., closing @ ("`)`" | "`]`" | "`}`")] = wanted[..]
            && (found.is_empty() || wanted.len() == 1 && CLAUSES.contains(&found))
        {
            diagnostic.help(format!("is a {closing} missing?"));
        } else if keywords.contains(&"match") {
            diagnostic.help(format!("the clauses are {}", CLAUSES.join(", ")));
        } else if wanted == ["`{`"] {
            diagnostic.help("is a `{` missing before this?");
        } else if keywords.contains(&"rule") && found == "}" {
            diagnostic.help("this closes nothing");
        }
    }
}
