//! The signatures of the functions of plain values.

use ipnet::IpNet;
use jiff::tz::TimeZone;

use super::Checker;
use super::aggregates::AGGREGATES;
use super::names::Typer;
use super::typing::{Typed, described, is_ordered};
use crate::Type::{self, Any, Bool, Duration, Float, Int, Ip, String as Str};
use crate::diagnostic::Span;
use crate::plan::{CalendarPart, Expr, Function, Networks, Prepared};
use crate::syntax::ast::{self, ExprKind, Name};

/// Name, function, parameters, how many of them are required, and result. `Any` as a parameter
/// is left to `check_open`; as a result, it is the first argument's type.
const FIXED: &[(&str, Function, &[Type], usize, Type)] = &[
    ("lower", Function::Lower, &[Str], 1, Str),
    ("upper", Function::Upper, &[Str], 1, Str),
    ("trim", Function::Trim, &[Str], 1, Str),
    ("length", Function::Length, &[Any], 1, Int),
    ("contains", Function::Contains, &[Str, Str], 2, Bool),
    ("starts_with", Function::StartsWith, &[Str, Str], 2, Bool),
    ("ends_with", Function::EndsWith, &[Str, Str], 2, Bool),
    ("substring", Function::Substring, &[Str, Int, Int], 2, Str),
    ("replace", Function::Replace, &[Str, Str, Str], 3, Str),
    ("split", Function::Split, &[Str, Str], 2, Str),
    ("join", Function::Join, &[Any, Str], 2, Str),
    ("abs", Function::Abs, &[Any], 1, Any),
    ("round", Function::Round, &[Float, Int], 1, Float),
    ("floor", Function::Floor, &[Float], 1, Int),
    ("ceil", Function::Ceil, &[Float], 1, Int),
    ("sqrt", Function::Sqrt, &[Float], 1, Float),
    ("pow", Function::Pow, &[Float, Float], 2, Float),
    ("exp", Function::Exp, &[Float], 1, Float),
    ("ln", Function::Ln, &[Float], 1, Float),
    ("log10", Function::Log10, &[Float], 1, Float),
    ("distance", Function::Distance, &[Float, Float, Float, Float], 4, Float),
    ("seconds", Function::Seconds, &[Duration], 1, Float),
    ("int", Function::ToInt, &[Any], 1, Int),
    ("float", Function::ToFloat, &[Any], 1, Float),
    ("string", Function::ToString, &[Any], 1, Str),
    ("ip", Function::ToIp, &[Str], 1, Ip),
    ("from_base64", Function::FromBase64, &[Str], 1, Str),
    ("from_hex", Function::FromHex, &[Str], 1, Str),
    ("from_url", Function::FromUrl, &[Str], 1, Str),
    ("entropy", Function::Entropy, &[Str], 1, Float),
    ("bit_and", Function::BitAnd, &[Int, Int], 2, Int),
    ("has_bits", Function::HasBits, &[Int, Int], 2, Bool),
    ("network", Function::Network, &[Ip, Int], 2, Ip),
];

const CALENDAR: [(&str, CalendarPart); 7] = [
    ("year", CalendarPart::Year),
    ("month", CalendarPart::Month),
    ("day", CalendarPart::Day),
    ("week", CalendarPart::Week),
    ("weekday", CalendarPart::Weekday),
    ("hour", CalendarPart::Hour),
    ("minute", CalendarPart::Minute),
];

const OTHERS: [&str; 8] = ["all", "any", "time", "if", "coalesce", "concat", "cidr", "extract"];

/// What other languages call our functions, and what to write instead.
const ALIASES: &[(&[&str], &str)] = &[
    (&["len", "size", "strlen"], "length(x)"),
    (&["ifnull", "nvl"], "coalesce(x, default)"),
    (&["isnull", "exists"], "x is null"),
    (&["now"], "time(step)"),
    (&["mean", "average"], "avg(e.x)"),
    (&["median"], "percentile(e.x, 50)"),
    (&["least"], "min(a, b)"),
    (&["greatest"], "max(a, b)"),
    (&["matches", "regex", "regexp"], "x ~ /regex/"),
    (&["log"], "ln(x)"),
];

/// How messages spell a function's parameters.
fn parameters_of(name: &str) -> &'static str {
    match name {
        "lower" | "upper" | "trim" | "ip" | "from_base64" | "from_hex" | "from_url" | "entropy" => "text",
        "length" => "text or list",
        "contains" | "starts_with" | "ends_with" => "text, part",
        "substring" => "text, from, length",
        "replace" => "text, part, with",
        "split" => "text, separator",
        "join" => "list, separator",
        "extract" => "text, 'regex'",
        "round" => "number, digits",
        "pow" => "base, exponent",
        "distance" => "lat1, lon1, lat2, lon2",
        "seconds" => "duration",
        "int" | "float" => "number, text or bool",
        "string" => "value",
        "if" => "condition, then, otherwise",
        "coalesce" => "value, default",
        "cidr" => "ip, [networks]",
        "bit_and" | "has_bits" => "int, mask",
        "network" => "ip, bits",
        "percentile" | "approx_percentile" => "e.x, percent",
        "ewma" => "e.x, half-life",
        _ if AGGREGATES.contains(&name) => "e.x",
        _ if CALENDAR.iter().any(|(known, _)| *known == name) => "time, zone",
        _ => "number",
    }
}

/// Whether a parameter that takes several types takes this one.
fn check_open(function: Function, ty: &Type) -> bool {
    match function {
        Function::Length => matches!(ty, Str | Type::List(_) | Any),
        Function::Join => matches!(ty, Type::List(_) | Any),
        Function::Abs => ty.is_number() || *ty == Duration,
        Function::ToInt | Function::ToFloat => ty.is_number() || matches!(ty, Str | Bool),
        _ => true,
    }
}

impl Typer<'_, '_> {
    pub fn call(&mut self, name: &Name, arguments: &[ast::Expr], span: Span) -> Typed {
        let called = name.value.as_str();
        let result = match (called, arguments) {
            ("min" | "max", [_, _, ..]) => Some(self.extreme(called, arguments, span)),
            _ if AGGREGATES.contains(&called) => self.aggregate(name, arguments, span),
            ("any" | "all", _) => self.quantified(name, arguments),
            ("time", []) => Some(self.time_of(None, span)),
            ("time", [ast::Expr { value: ExprKind::Path(step), .. }]) => Some(self.time_of(Some(step), span)),
            ("time", [ast::Expr { value: ExprKind::Prev(path), .. }]) if path.is_empty() => {
                Some(self.time_of(Some(""), span))
            }
            ("time", _) => Some(self.time_of(Some("?"), span)),
            ("if", _) => self.takes(name, arguments, 3, 3).map(|()| {
                let condition = self.condition(&arguments[0]);
                let (branches, ty) = self.alike(&arguments[1..], &Any);
                Typed::new(Expr::Call(Function::If, [vec![condition], branches].concat()), ty)
            }),
            ("coalesce", _) => self.takes(name, arguments, 1, usize::MAX).map(|()| {
                let (choices, ty) = self.alike(arguments, &Any);
                Typed::new(Expr::Call(Function::Coalesce, choices), ty)
            }),
            ("concat", _) => {
                let parts = arguments.iter().map(|part| self.expr(part, &Str).expr);
                Some(Typed::new(Expr::Call(Function::Concat, parts.collect()), Str))
            }
            ("cidr", _) => self.takes(name, arguments, 2, 2).and_then(|()| self.cidr(&arguments[0], &arguments[1])),
            ("extract", _) => self.takes(name, arguments, 2, 2).and_then(|()| {
                let text = Box::new(self.expect(&arguments[0], &Str));
                let source = self.constant_texts(&arguments[1])?.join("|");
                Some(Typed::new(Expr::Extract(text, self.regex(&source, arguments[1].span)?), Str))
            }),
            _ => match CALENDAR.iter().find(|(known, _)| *known == called) {
                Some((_, part)) => self.calendar(name, *part, arguments),
                None => self.fixed(name, arguments),
            },
        };
        result.unwrap_or(Typed::INVALID)
    }

    pub fn takes(&mut self, name: &Name, arguments: &[ast::Expr], least: usize, most: usize) -> Option<()> {
        if (least..=most).contains(&arguments.len()) {
            return Some(());
        }
        let wanted = match (least, most) {
            (1, 1) => "1 argument".into(),
            (_, usize::MAX) => format!("{least} or more arguments"),
            _ if least == most => format!("{least} arguments"),
            _ => format!("{least} or {most} arguments"),
        };
        let help = format!("write `{}({})`", name.value, parameters_of(&name.value));
        self.error(name.span, format!("`{}` takes {wanted}, not {}", name.value, arguments.len())).help(help);
        None
    }

    fn fixed(&mut self, name: &Name, arguments: &[ast::Expr]) -> Option<Typed> {
        let Some((_, function, parameters, required, result)) = FIXED.iter().find(|known| known.0 == name.value) else {
            let known =
                FIXED.iter().map(|known| known.0).chain(CALENDAR.map(|known| known.0)).chain(OTHERS).chain(AGGREGATES);
            let diagnostic = self.error(name.span, format!("there is no function `{}`", name.value));
            match ALIASES.iter().find(|(aliases, _)| aliases.contains(&name.value.to_lowercase().as_str())) {
                Some((_, meant)) => diagnostic.help(format!("did you mean `{meant}`?")),
                None => diagnostic.suggest(&name.value, known),
            };
            return None;
        };
        self.takes(name, arguments, *required, parameters.len())?;
        let mut result = match (function, arguments.len()) {
            (Function::Split, _) => Type::list(Str),
            (Function::Round, 1) => Int,
            _ => result.clone(),
        };
        let mut checked = Vec::new();
        for (argument, parameter) in arguments.iter().zip(*parameters) {
            let typed = self.expr(argument, if *function == Function::Abs { &Float } else { parameter });
            if *parameter == Any && !check_open(*function, &typed.ty) {
                self.error(argument.span, format!("`{}` does not take {}", name.value, described(&typed.ty)))
                    .help(format!("write `{}({})`", name.value, parameters_of(&name.value)));
                return None;
            }
            // An int is whole already, and a float could not hold a large one.
            if typed.ty == Int && result == Int && *parameter == Float {
                return Some(typed);
            }
            checked.push(self.convert(&typed, parameter, argument.span));
            if result == Any {
                result = typed.ty;
            }
        }
        Some(Typed::new(Expr::Call(*function, checked), result))
    }

    fn extreme(&mut self, name: &str, arguments: &[ast::Expr], span: Span) -> Typed {
        let (choices, ty) = self.alike(arguments, &Float);
        if !is_ordered(&ty) {
            self.error(span, format!("`{name}` cannot order {}", described(&ty)))
                .help("it takes numbers, text, times, durations or addresses");
        }
        Typed::new(Expr::Call(if name == "min" { Function::Least } else { Function::Greatest }, choices), ty)
    }

    fn cidr(&mut self, address: &ast::Expr, written: &ast::Expr) -> Option<Typed> {
        let typed = self.expr(address, &Ip);
        let address = if *typed.ty.item() == Ip { typed.expr } else { self.convert(&typed, &Ip, address.span) };
        let texts = self.constant_texts(written)?;
        let mut networks = Vec::new();
        for text in &texts {
            match text.parse().or_else(|_| text.parse::<std::net::IpAddr>().map(IpNet::from)) {
                Ok(network) => networks.push(network),
                Err(_) => {
                    _ = self
                        .error(written.span, format!("{text:?} is not a network"))
                        .help("write it like \"10.0.0.0/8\"")
                }
            }
        }
        Some(Typed::boolean(Expr::InNetworks(
            Box::new(address),
            Prepared::new(texts.join(" "), Networks::new(networks)),
        )))
    }

    fn calendar(&mut self, name: &Name, part: CalendarPart, arguments: &[ast::Expr]) -> Option<Typed> {
        self.takes(name, arguments, 1, 2)?;
        let time = Box::new(self.expect(&arguments[0], &Type::Time));
        let mut zone = Prepared::new("UTC", TimeZone::UTC);
        if let Some(written) = arguments.get(1) {
            let name = self.constant_texts(written)?.join(", ");
            zone = self.checker.zone(&name, written.span)?;
        }
        Some(Typed::new(Expr::Calendar(part, time, zone), Int))
    }
}

impl Checker<'_> {
    pub(super) fn zone(&mut self, name: &str, span: Span) -> Option<Prepared<TimeZone>> {
        let found = TimeZone::get(name).ok();
        if found.is_none() {
            let known: Vec<_> = jiff::tz::db().available().collect();
            self.error(span, format!("there is no time zone {name:?}"))
                .help("name it like \"Europe/Berlin\"")
                .suggest(name, known.iter().map(|zone| zone.as_str()));
        }
        Some(Prepared::new(name, found?))
    }
}
