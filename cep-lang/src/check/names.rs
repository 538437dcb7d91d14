//! What a name in an expression means, which depends on where the expression stands.

use regex::Regex;

use super::Checker;
use super::typing::Typed;
use crate::diagnostic::{Diagnostic, Span};
use crate::plan::{Aggregate, Aggregation, EventType, Expr, Field, Function, Origin, StepSet, TypeId, Var};
use crate::{Text, Type};

/// Checks the expressions of one place. Its methods are spread over the sibling modules.
pub struct Typer<'t, 'a> {
    pub checker: &'t mut Checker<'a>,
    pub rule: &'t mut RuleScope,
    pub place: Site<'t>,
}

pub enum Site<'t> {
    When(&'t mut RecordReads),
    /// `by` or `on`, computed from this step's event.
    Key(usize),
    /// This step's condition.
    Step(usize),
    /// `where` and `emit`.
    Match,
    /// An aggregate's argument, over the one of `visible` that it has named so far.
    Argument {
        visible: StepSet,
        step: Option<usize>,
    },
}

/// What a `when` can read, and what it does.
#[derive(Default)]
pub struct RecordReads {
    pub declared: Vec<Field>,
    pub inherited: usize,
    pub reads: Vec<Field>,
    pub captures: Vec<(Expr, Regex)>,
}

/// The names that a rule brings in.
#[derive(Default)]
pub struct RuleScope {
    pub steps: Vec<StepScope>,
    pub key: Vec<(Text, Type)>,
    /// The steps that can hold several events.
    pub plural: StepSet,
    pub until: StepSet,
    pub aggregates: Vec<Aggregate>,
    /// The item of `each`.
    pub item: Option<(Text, Type)>,
    /// Those of the `any`s and `all`s around the expression at hand.
    pub bound: Vec<(Text, Type)>,
    /// The part of the key that is each item of a list.
    pub list_key: Option<usize>,
    /// Whether it has a window of time.
    pub is_timed: bool,
    pub lets: Vec<Text>,
    /// The values that the condition at hand tests, and where they are written.
    pub operands: Vec<(Span, Expr)>,
}

#[derive(Default)]
pub struct StepScope {
    pub name: Option<Text>,
    /// Absent if the type was reported as unknown.
    pub event_type: Option<TypeId>,
    /// The steps that its condition may name.
    pub earlier: StepSet,
    /// The steps that `prev` may stand for; none if the step can come first.
    pub previous: StepSet,
    pub key: Vec<Expr>,
}

impl RuleScope {
    pub fn step_named(&self, name: &str) -> Option<usize> {
        self.steps.iter().position(|step| step.name.as_deref() == Some(name))
    }

    /// A step, with those that have its name.
    pub fn namesakes(&self, step: usize) -> StepSet {
        let name = &self.steps[step].name;
        (0..self.steps.len()).filter(|&at| at == step || name.is_some() && self.steps[at].name == *name).collect()
    }
}

impl RecordReads {
    fn read(&mut self, field: Field) -> Typed {
        let at = self.reads.iter().position(|read| *read == field).unwrap_or(self.reads.len());
        let typed = read_field(at, &field);
        self.reads.extend((at == self.reads.len()).then_some(field));
        typed
    }

    /// A path of the record. One that no field declares has the type that its use suggests.
    fn path(&mut self, path: &str, hint: &Type) -> Typed {
        let origin = Origin::Record(path.into());
        let (inherited, own) = self.declared.split_at(self.inherited);
        let is_meant = |field: &&Field| match field.origin {
            Origin::FirstOf(_) | Origin::Whole => field.name == path,
            _ => field.origin == origin,
        };
        let declared = inherited.iter().find(|field| field.name == path).or(own.iter().find(is_meant));
        if let Some(field) = declared {
            return self.read(field.clone());
        }
        let ty = match hint.item() {
            Type::Any | Type::Object(_) => Type::String,
            Type::Int => Type::Float,
            other => other.clone(),
        };
        let own = self.read(Field::new(path, ty, origin));
        if path != "source" || own.ty != Type::String {
            return own;
        }
        let input = self.read(Field::new(path, Type::String, Origin::InputName));
        Typed::new(Expr::Call(Function::Coalesce, vec![own.expr, input.expr]), Type::String)
    }
}

impl<'t, 'a> Typer<'t, 'a> {
    pub fn new(checker: &'t mut Checker<'a>, rule: &'t mut RuleScope, place: Site<'t>) -> Self {
        Typer { checker, rule, place }
    }

    pub fn error(&mut self, span: Span, message: impl Into<String>) -> &mut Diagnostic {
        self.checker.error(span, message)
    }

    /// The steps that may be named here.
    pub fn visible(&self) -> StepSet {
        match self.place {
            Site::When(_) | Site::Key(_) => StepSet::NONE,
            Site::Step(step) => self.rule.steps[step].earlier,
            Site::Match => StepSet::ALL,
            Site::Argument { visible, .. } => visible,
        }
    }

    fn type_of(&self, step: usize) -> Option<&EventType> {
        self.rule.steps[step].event_type.map(|id| &self.checker.types[id])
    }

    pub fn path(&mut self, path: &str, span: Span, hint: &Type) -> Typed {
        let (head, rest) = path.split_once('.').unwrap_or((path, ""));
        let key = self.rule.key.iter().position(|(name, _)| name == path);
        if let Some(number) = self.rule.bound.iter().rposition(|(name, _)| name == head) {
            return self.member_of(self.rule.bound[number].clone(), Var::Bound(number), path, span);
        } else if let Site::When(record) = &mut self.place {
            return record.path(path, hint);
        } else if self.rule.item.as_ref().is_some_and(|(name, _)| name == head) {
            return self.item(path, span);
        }
        match (&self.place, self.rule.step_named(head), key) {
            (&Site::Key(own), ..) => self.field(own, path, span),
            (_, Some(step), None) => {
                let as_list = rest.is_empty() && self.rule.plural.has(step);
                self.of_step(step, as_list, span, |typer, step| {
                    if rest.is_empty() { typer.whole_event(step) } else { typer.field(step, rest, span) }
                })
            }
            (&Site::Step(own), _, Some(part))
                if self.type_of(own).is_none_or(|own| find_field(own, path).is_none()) =>
            {
                self.key_of(own, part, span)
            }
            (&Site::Step(own), ..) => self.field(own, path, span),
            (&Site::Argument { step: Some(step), .. }, _, Some(part)) => self.key_of(step, part, span),
            (_, _, Some(part)) => Typed::new(Expr::Var(Var::Key(part)), self.rule.key[part].1.clone()),
            (_, None, None) => self.unknown_name(path, head, span),
        }
    }

    /// A part of the key, computed from a step's own event.
    fn key_of(&mut self, step: usize, part: usize, span: Span) -> Typed {
        if self.rule.list_key == Some(part) {
            self.error(span, "one event has several values for this key")
                .help("it is for `where` and `emit`, outside aggregates");
        }
        Typed::new(self.rule.steps[step].key[part].clone(), self.rule.key[part].1.clone())
    }

    /// The item of `each`, or a member of it.
    fn item(&mut self, path: &str, span: Span) -> Typed {
        let Some((name, ty)) = self.rule.item.clone().filter(|(_, ty)| *ty != Type::Any) else { return Typed::INVALID };
        if !matches!(self.place, Site::Match) {
            self.error(span, format!("there is no `{name}` yet at this point"))
                .help("the item of `each` is for `where` and `emit`, outside aggregates");
            return Typed::INVALID;
        }
        self.member_of((name, ty), Var::Item, path, span)
    }

    fn member_of(&mut self, (name, ty): (Text, Type), item: Var, path: &str, span: Span) -> Typed {
        find_member(vec![(&name, &ty)], path, &|_| Expr::Var(item.clone())).unwrap_or_else(|| {
            let member = &path[(name.len() + 1).min(path.len())..];
            let known = if let Type::Object(members) = &ty { &members[..] } else { &[] };
            self.error(span, format!("`{name}` has no field `{member}`"))
                .help("only declared fields can be read")
                .suggest(member, known.iter().map(|(name, _)| name.as_str()));
            Typed::INVALID
        })
    }

    /// The fix for a path that is no field, if it looks like something else that the author knows.
    fn mistaken_for(&self, path: &str) -> Option<String> {
        let (head, rest) = path.split_once('.').unwrap_or((path, ""));
        let lowered = path.to_lowercase();
        let of_type = |step: &usize| self.type_of(*step).is_some_and(|ty| ty.name == head);
        let dotted = |name: &str| if rest.is_empty() { name.into() } else { format!("{name}.{rest}") };
        Some(match (&self.place, (0..self.rule.steps.len()).find(of_type)) {
            _ if ["true", "false", "null"].contains(&lowered.as_str()) => format!("did you mean `{lowered}`?"),
            (Site::Key(_), step) if step.is_some() || self.rule.step_named(head).is_some() => {
                "a key is read from each step's own event, so its fields stand bare".into()
            }
            (&Site::Step(own), Some(step)) if own == step => "a bare name is this event's field".into(),
            (_, Some(step)) => match &self.rule.steps[step].name {
                Some(name) => format!("did you mean `{}`?", dotted(name)),
                None => format!("name the step with `as e`, then write `{}`", dotted("e")),
            },
            _ if self.rule.lets.iter().any(|name| name == path) => "a `let` sees only the `let`s above it".into(),
            _ if self.rule.lets.iter().any(|name| name == head) => {
                format!("a `let` has no fields: put `.{rest}` in its expression")
            }
            _ => {
                let constants = self.checker.program.constants.iter().map(|(name, _)| &name.value);
                let item = self.rule.item.iter().map(|(name, _)| name);
                let named = constants.chain(&self.rule.lets).chain(item).map(Text::as_str);
                let fields = (0..self.rule.steps.len()).filter_map(|step| self.type_of(step)).flat_map(|ty| &ty.fields);
                let fields = || fields.clone().map(|field| field.name.as_str());
                let meant =
                    crate::closest(head, named.chain(fields())).filter(|meant| !fields().any(|field| field == *meant));
                format!("did you mean `{}`?", dotted(meant?))
            }
        })
    }

    fn unknown_name(&mut self, path: &str, head: &str, span: Span) -> Typed {
        let mistaken = self.mistaken_for(path);
        let mut steps = 0..self.rule.steps.len();
        let owner = steps.find(|&step| self.type_of(step).is_some_and(|ty| find_field(ty, path).is_some()));
        let diagnostic = self.checker.error(span, format!("`{head}` is not a key or a step's name"));
        let names = self.rule.steps.iter().filter_map(|step| step.name.as_deref());
        match owner.map(|step| &self.rule.steps[step].name) {
            _ if let Some(help) = mistaken => diagnostic.help(help),
            Some(Some(name)) => diagnostic.help(format!("did you mean `{name}.{path}`?")),
            Some(None) => diagnostic.help(format!("name the step with `as e`, then write `e.{path}`")),
            None => diagnostic
                .help("name a step with `as`, or a key with `by`")
                .suggest(head, names.chain(self.rule.key.iter().map(|(name, _)| name.as_str()))),
        };
        Typed::INVALID
    }

    /// A field of the event at hand, which `step` takes.
    fn field(&mut self, step: usize, path: &str, span: Span) -> Typed {
        let Some(id) = self.rule.steps[step].event_type else { return Typed::INVALID };
        let event_type = &self.checker.types[id];
        if let Some(found) = find_field(event_type, path) {
            return found;
        }
        let mistaken = self.mistaken_for(path);
        let known = event_type.fields.iter().map(|field| field.name.as_str()).filter(|name| !name.is_empty());
        let diagnostic = self.checker.diagnostics.error(span, format!("`{}` has no field `{path}`", event_type.name));
        let head = path
            .split_once('.')
            .and_then(|(head, _)| crate::closest(head, self.rule.steps.iter().filter_map(|step| step.name.as_deref())));
        let tables = self.checker.program.tables.iter().map(|table| table.name.value.as_str());
        let is_like_a_field = crate::closest(path, known.clone()).is_some();
        match (&self.place, head) {
            _ if let Some(help) = mistaken => diagnostic.help(help),
            _ if !is_like_a_field && let Some(table) = crate::closest(path, tables) => {
                diagnostic.help(format!("did you mean the table `{table}`?"))
            }
            (Site::Key(_), _) if !is_like_a_field => {
                diagnostic.help("where a step has its key in other fields, name them with `on (...)`")
            }
            (Site::Step(_), Some(name)) if !is_like_a_field => {
                diagnostic.help(format!("did you mean the step `{name}`?"))
            }
            _ => diagnostic.help("only declared fields can be read; text goes in quotes").suggest(path, known),
        };
        Typed::INVALID
    }

    /// Of steps that are named together, it has the fields that all of them do.
    fn whole_event(&self, step: usize) -> Typed {
        let all = Vec::from_iter(self.rule.namesakes(step).iter().filter_map(|step| self.type_of(step)));
        let Some((own, first)) = self.type_of(step).zip(all.first()) else { return Typed::INVALID };
        let read = |(at, field): (usize, &Field)| {
            let place = |ty: &EventType| match ty.written_fields() {
                _ if std::ptr::eq(ty, *first) => Some(at),
                fields => fields.iter().position(|it| it.name == field.name && it.ty == field.ty),
            };
            let at = place(own).filter(|_| all.iter().all(|ty| place(ty).is_some()))?;
            let Typed { expr, ty } = read_field(at, &own.fields[at]);
            Some(((field.name.clone(), expr), (field.name.clone(), ty)))
        };
        let (members, types): (_, Vec<_>) = first.written_fields().iter().enumerate().filter_map(read).unzip();
        Typed::new(Expr::Object(members), Type::Object(types.into()))
    }

    /// `value`, which reads an event of the step that it is given, as it is seen from here.
    fn of_step(&mut self, step: usize, as_list: bool, span: Span, value: impl Fn(&mut Self, usize) -> Typed) -> Typed {
        let steps = self.rule.namesakes(step);
        let values = match self.place {
            Site::Argument { step: Some(own), .. } if steps.has(own) => return value(self, own),
            _ => Vec::from_iter(steps.iter().map(|step| value(self, step))),
        };
        let name = self.rule.steps[step].name.clone().unwrap_or_default();
        if !self.visible().has(step) {
            let help = match self.place {
                Site::Step(own) if own == step => "a bare name is this event's field, and `prev.x` the last one's",
                Site::Step(own) if self.rule.until.has(own) => "`until` sees only its own event and the key",
                _ => "a condition sees only the steps before it in a sequence; `where` sees them all",
            };
            self.error(span, format!("`{name}` has no event yet at this point")).help(help);
            return Typed::INVALID;
        }
        if let Site::Argument { step: named, .. } = &mut self.place {
            if *named.get_or_insert(step) != step {
                self.error(span, "an aggregate takes an expression over one step")
                    .help("aggregate each step by itself: `sum(a.x) + sum(b.x)`");
            }
            return values[0].clone();
        }
        let argument = self.argument_of(steps, &values, span);
        let (function, result) = if as_list {
            (Aggregation::List, Type::list(argument.ty.clone()))
        } else {
            (Aggregation::Latest, argument.ty.clone())
        };
        self.aggregate_of(Aggregate { function, ..argument }, result)
    }

    /// `time(name)`, `time(prev)` for an empty name, or the event's own `time()`.
    pub fn time_of(&mut self, name: Option<&str>, span: Span) -> Typed {
        let own = match self.place {
            Site::Key(own) | Site::Step(own) => Some(own),
            _ => None,
        };
        match (name, name.and_then(|name| self.rule.step_named(name)), own) {
            (Some(""), ..) => self.previous("", span),
            (_, Some(step), _) => self.of_step(step, false, span, |typer, step| typer.field(step, "", span)),
            (None, _, Some(own)) => self.field(own, "", span),
            _ => {
                let names = self.rule.steps.iter().filter_map(|step| step.name.as_deref());
                self.checker
                    .error(span, "`time` takes the name of a step")
                    .help("name the step with `as e`, then write `time(e)`")
                    .suggest(name.unwrap_or(""), names);
                Typed::INVALID
            }
        }
    }

    /// `prev.path`; the empty path is the event's time.
    pub fn previous(&mut self, path: &str, span: Span) -> Typed {
        let previous = match self.place {
            Site::Step(own) => self.rule.steps[own].previous,
            _ => StepSet::NONE,
        };
        if previous.is_empty() {
            self.error(span, "there is no previous event here")
                .help("`prev` needs a step before its own, as in `T -> T(x > prev.x)+`");
            return Typed::INVALID;
        }
        let (mut fields, mut ty) = (Vec::new(), None);
        for step in previous.iter() {
            let found = self.field(step, path, span);
            match found.expr {
                Expr::Var(Var::Field(field)) if *ty.get_or_insert(found.ty.clone()) == found.ty => {
                    fields.push((step, field))
                }
                Expr::Const(_) => return Typed::INVALID,
                _ => {
                    self.error(
                        span,
                        format!("`{path}` must be a field of one type in every step that can come before"),
                    )
                    .help("name the steps with `as`, and read them by name");
                    return Typed::INVALID;
                }
            }
        }
        Typed::new(Expr::Var(Var::Prev(fields)), ty.unwrap_or(Type::Any))
    }
}

/// A whole record is kept as text, and taken apart only for the few events that need it.
pub fn read_field(at: usize, field: &Field) -> Typed {
    match (Expr::Var(Var::Field(at)), &field.origin) {
        (text, Origin::Whole) => Typed::new(Expr::Call(Function::Record, vec![text]), Type::record()),
        (value, _) => Typed::new(value, field.ty.clone()),
    }
}

/// A field, or a member of a field that holds an object or a list of them.
fn find_field(event_type: &EventType, path: &str) -> Option<Typed> {
    if let Some(at) = event_type.fields.iter().position(|field| field.name == path) {
        return Some(read_field(at, &event_type.fields[at]));
    }
    let fields = event_type.fields.iter().map(|field| (field.name.as_str(), &field.ty));
    find_member(fields.collect(), path, &|at| Expr::Var(Var::Field(at)))
}

pub fn find_member(members: Vec<(&str, &Type)>, path: &str, read: &dyn Fn(usize) -> Expr) -> Option<Typed> {
    if let Some(at) = members.iter().position(|(name, _)| *name == path) {
        return Some(Typed::new(read(at), members[at].1.clone()));
    }
    members.iter().enumerate().find_map(|(at, (name, ty))| {
        let (rest, Type::Object(inner)) = (path.strip_prefix(name)?.strip_prefix('.')?, ty.item()) else { return None };
        let inner = inner.iter().map(|(name, ty)| (name.as_str(), ty));
        let found = find_member(inner.collect(), rest, &|member| Expr::Member(Box::new(read(at)), member))?;
        Some(if ty.item() == *ty { found } else { Typed::new(found.expr, Type::list(found.ty.item().clone())) })
    })
}
