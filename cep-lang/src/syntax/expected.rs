//! Putting a failure to parse into the user's words.

use cep_grammar::Rule;
use pest::error::{Error, ErrorVariant, InputLocation};

use super::tree::Builder;
use crate::closest;

const DECLARATIONS: &[&str] = &["event", "table", "rule", "test"];
const CLAUSES: &[&str] =
    &["match", "by", "within", "over", "where", "until", "mode", "for", "suppress", "emit", "meta"];
const RESERVED: &[&str] =
    &["and", "or", "not", "in", "is", "like", "ilike", "any", "strict", "prev", "true", "false", "null"];

/// What to call a grammar rule, and the keywords that begin it. Rules that could merely extend
/// what came before, such as operators, have no entry: listing them would bury the useful ones.
fn describe(kind: Rule) -> Option<(&'static str, &'static [&'static str])> {
    let what = match kind {
        Rule::next | Rule::k_event | Rule::event => return Some(("`event`, `table`, `rule` or `test`", DECLARATIONS)),
        Rule::clause => return Some(("a clause", CLAUSES)),
        Rule::k_at | Rule::k_expect => return Some(("`at`, `expect`", &["at", "expect"])),
        Rule::window => return Some(("`last`, `every` or `session`", &["last", "every", "session"])),
        Rule::k_extends | Rule::k_when => return Some(("`extends`, `when`", &["extends", "when"])),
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
        Rule::dot => "`.` and a column",
        _ => return None,
    };
    Some((what, &[]))
}

impl Builder<'_> {
    pub(super) fn syntax_error(&mut self, text: &str, error: &Error<Rule>) {
        let (InputLocation::Pos(at) | InputLocation::Span((at, _))) = error.location;
        let (mut wanted, mut keywords) = (Vec::new(), Vec::new());
        if let ErrorVariant::ParsingError { positives, .. } = &error.variant {
            for (what, words) in positives.iter().filter_map(|kind| describe(*kind)) {
                if !wanted.contains(&what) {
                    wanted.push(what);
                    keywords.extend(words);
                }
            }
        }
        wanted.sort_by_key(|what| what.len() == 3);
        let token = super::tokens(&text[at..]).next();
        let found = token.map_or("", |token| token.as_str());
        let span = match token {
            Some(token) => self.span_of(at + token.start(), at + token.end()),
            None => self.span_of(text.trim_end().len(), text.trim_end().len()),
        };
        let shown = match found {
            "" => "the end of the file".into(),
            _ => format!("`{}`", found.chars().take(40).collect::<String>()),
        };
        let message = match wanted.is_empty() {
            true => format!("{shown} cannot stand here"),
            false => format!("expected {}, found {shown}", wanted.join(" or ")),
        };
        let diagnostic = self.diagnostics.error(span, message);
        if wanted.contains(&"a name") && RESERVED.contains(&found) {
            diagnostic.help(format!("as a name, {found} needs backticks: `{found}`"));
        } else if keywords.contains(&"match") && DECLARATIONS.contains(&found) {
            diagnostic.help("is a `}` missing before this?");
        } else if let Some(keyword) = closest(found, keywords).filter(|keyword| *keyword != found) {
            diagnostic.help(format!("did you mean `{keyword}`?"));
        } else if let Some(help) = common_slip(found) {
            diagnostic.help(help);
        }
    }
}

fn common_slip(found: &str) -> Option<&'static str> {
    Some(match found {
        "\"" | "'" | "`" => "this quote is not closed on its line",
        "“" | "”" | "‘" | "’" => "use straight quotes",
        "!" => "write `not`",
        "/" => "a comment begins with `#`, and a regex follows `~`",
        "@" | "$" => "a name that is not a word goes in backticks",
        ";" => "no semicolon is needed",
        _ => return None,
    })
}
