//! A rule's key, conditions and output.

use super::names::{RuleScope, Site, StepScope, Typer};
use super::typing::{Typed, described};
use super::{Checker, pattern};
use crate::plan::{Check, Condition, Each, Field, Mode, Nfa, Origin, Rule, Shape, Step, StepSet, TypeId, Var, Window};
use crate::syntax::ast::{self, ExprKind, Implied, Name, Named};
use crate::{Text, Type, Value, limits};

impl Checker<'_> {
    /// Checks a rule, and gives its match type `id` its fields.
    pub(super) fn rule(&mut self, id: TypeId, rule: &ast::Rule) -> Option<Rule> {
        let Some(written) = &rule.pattern else {
            let (message, help) = match rule.implied {
                Some(_) => (
                    "there is no rule for this step to take".into(),
                    "it leaves out hidden rules, and those that rest on it",
                ),
                None => (format!("`{}` has no `match`", rule.name.value), "add one, such as `match T(condition)`"),
            };
            self.error(rule.name.span, message).help(help);
            return None;
        };
        if rule.event_names().len() > limits::STEPS {
            self.error(rule.name.span, format!("a rule can have at most {} steps", limits::STEPS))
                .help("split it: one rule can match the matches of another");
            return None;
        }
        let mut lowered = pattern::lower(self, written, rule.mode());
        let mut shape = self.shape(rule, &lowered, written.span)?;
        let until = (lowered.steps.len()..lowered.steps.len() + rule.until.len()).collect();
        lowered.steps.extend(rule.until.iter().map(|step| (step, StepSet::NONE)));
        let written_steps: Vec<_> = lowered.steps.iter().map(|(step, _)| *step).collect();

        let mut scope = self.scope(&lowered.steps, &shape);
        scope.until = until;
        scope.lets = rule.lets.iter().map(|named| named.name.value.clone()).collect();
        scope.is_timed =
            rule.over.as_ref().is_some_and(|over| matches!(over.value, Window::Last(_) | Window::Every { .. }));
        match rule.implied {
            Some(Implied::Clock) => self.key_of_clock(&mut scope),
            _ => self.key(&rule.key, &written_steps, &mut scope),
        }
        self.check_local_names(rule, &written_steps, &scope);
        let mut each = rule.each.as_ref().map(|(item, list)| self.each(item, list, &mut scope));
        let steps =
            written_steps.iter().enumerate().map(|(at, step)| self.step(at, step, rule.mode(), &mut scope)).collect();
        let parts = rule.condition.iter().flat_map(ast::Expr::conjuncts);
        let mut checks: Vec<_> = parts.map(|part| self.check(part, rule.mode(), &mut scope)).collect();
        if let Some(each) = &mut each {
            let on_items = checks.extract_if(.., |check| check.condition.expr.vars().contains(&&Var::Item));
            each.checks = on_items.map(|check| check.condition).collect();
        }
        if let Shape::Window(windowing) = &mut shape {
            // Episodes belong to a key, so what `where` says of items makes none.
            windowing.episodic &= !checks.is_empty();
            if let Some(hold) = rule.hold.as_ref().filter(|_| checks.is_empty() && rule.condition.is_some()) {
                self.error(hold.span, "`for` needs a part of `where` that does not name the item")
                    .help("emit each item, and watch those matches with a second rule");
            }
        }
        let clear = rule.clear.as_ref().map(|clear| self.condition(&clear.value, &mut scope, None));
        let (fields, emit): (Vec<_>, _) = self
            .emit(rule, &mut scope)
            .into_iter()
            .map(|(name, Typed { expr, ty })| (Field::new(&name, ty, Origin::Emitted), expr))
            .unzip();
        if fields.iter().map(|field| 1 + field.ty.members()).sum::<usize>() > limits::MATCH_FIELDS {
            let message = format!("a match can have at most {} fields, counting nested ones", limits::MATCH_FIELDS);
            self.error(rule.name.span, message).help("`emit` single fields instead of whole steps");
            return None;
        }
        self.set_fields(id, fields);
        let mut checked = Rule {
            name: rule.name.value.clone(),
            is_hidden: rule.is_hidden,
            is_implied: rule.implied.is_some(),
            has_list_key: scope.list_key.is_some(),
            zone: rule.zone.as_ref().and_then(|zone| self.zone(&zone.value, zone.span)),
            clocks: StepSet::NONE,
            is_listed: None,
            steps,
            until,
            key: scope.key.iter().map(|(name, _)| name.clone()).collect(),
            key_types: scope.key.iter().map(|(_, ty)| ty.clone()).collect(),
            shape,
            checks,
            each,
            clear,
            aggregates: std::mem::take(&mut scope.aggregates),
            emit,
            suppress: rule.suppress.as_ref().map(|span| span.value),
            warmup: rule.warmup.as_ref().map(|span| span.value),
            meta: rule.meta.iter().map(|(name, value)| (name.value.clone(), value.value.clone())).collect(),
            text: match rule.implied {
                Some(_) => Vec::from_iter(written_steps.iter().map(|step| step.event.value.as_str())).join(" or "),
                None => self.text(written.span),
            },
        };
        self.warn_of_surprises(rule, &checked, &lowered.steps);
        self.list_keys(rule, &mut checked, &scope);
        Some(checked)
    }

    fn scope(&mut self, steps: &[(&ast::Step, StepSet)], shape: &Shape) -> RuleScope {
        let (mut previous, mut plural) = ([StepSet::NONE; limits::STEPS], StepSet::ALL);
        if let Shape::Pattern(matching) = shape {
            previous = matching.nfa.predecessors();
            matching.nfa.states[Nfa::START].awaited.iter().for_each(|step| previous[step] = StepSet::NONE);
            if matching.mode != Mode::Cumulative {
                plural = matching.pattern.plural_steps();
            }
        }
        let steps = steps.iter().zip(previous).map(|((step, earlier), previous)| StepScope {
            name: step.alias.as_ref().map(|alias| alias.value.clone()),
            event_type: self.event_type(&step.event),
            earlier: *earlier,
            previous,
            key: Vec::new(),
        });
        RuleScope { steps: steps.collect(), plural, ..RuleScope::default() }
    }

    /// The name of a part of `by` or `emit`. A path names itself, less the step or item that it begins with.
    pub(super) fn name_of(
        &mut self,
        part: &Named,
        taken: &[(Text, impl Sized)],
        scope: &RuleScope,
        example: &str,
    ) -> Text {
        let name = match (&part.name, &part.value.value) {
            (Some(name), _) => name.clone(),
            (None, ExprKind::Path(path)) => {
                let steps = scope.steps.iter().filter_map(|step| step.name.as_ref());
                let mut owners = steps.chain(scope.item.iter().map(|(name, _)| name));
                let inner = owners.find_map(|owner| path.strip_prefix(owner.as_str())?.strip_prefix('.'));
                Name { value: inner.unwrap_or(path).into(), span: part.value.span }
            }
            (None, value) => {
                let text = self.excerpt(part.value.span);
                if !matches!(value, ExprKind::Invalid) {
                    self.error(part.value.span, "this needs a name").help(format!("write `{example} {text}`"));
                }
                return text.into();
            }
        };
        if taken.iter().any(|(earlier, _)| *earlier == name.value) {
            self.error(name.span, format!("`{}` is given twice", name.value))
                .help(format!("name one of them: `{example} ...`"));
        }
        name.value
    }

    fn each(&mut self, item: &Name, list: &ast::Expr, scope: &mut RuleScope) -> Each {
        let typed = Typer::new(self, scope, Site::Match).expr(list, &Type::Any);
        let item_type = match &typed.ty {
            Type::List(item) => Type::clone(item),
            Type::Any => Type::Any,
            other => {
                self.error(list.span, format!("`each` takes a list, not {}", described(other)))
                    .help("declare the field as one, as in `[string]`, or write `split(text, \",\")`");
                Type::Any
            }
        };
        scope.item = Some((item.value.clone(), item_type));
        Each { list: typed.expr, text: self.text(item.span.to(list.span)), checks: Vec::new() }
    }

    /// A part of a step's condition or, without a step, of `where`.
    fn condition(&mut self, written: &ast::Expr, scope: &mut RuleScope, step: Option<usize>) -> Condition {
        let place = step.map_or(Site::Match, Site::Step);
        let text = self.text(written.span);
        let is_bare_or = matches!(&written.value, ExprKind::Or(sides) if sides[0].span.start == written.span.start);
        let text = if is_bare_or { format!("({text})") } else { text };
        scope.operands.clear();
        let expr = Typer::new(self, scope, place).condition(written);
        scope.operands.sort_by_key(|(span, _)| *span);
        Condition {
            expr,
            text,
            operands: scope.operands.drain(..).map(|(span, expr)| (self.text(span), expr)).collect(),
        }
    }

    fn refuse_across_steps(&mut self, written: &ast::Expr, mode: Mode) {
        if matches!(mode, Mode::Chronicle | Mode::Cumulative) {
            self.error(written.span, format!("a condition across steps does not go with `mode {}`", mode.name()))
                .help("for values that must be equal, use `by`");
        }
    }

    fn step(&mut self, at: usize, written: &ast::Step, mode: Mode, scope: &mut RuleScope) -> Step {
        let (mut filters, mut relations) = (Vec::new(), Vec::new());
        for part in written.condition.iter().flat_map(ast::Expr::conjuncts) {
            let condition = self.condition(part, scope, Some(at));
            if condition.expr.vars().iter().all(|var| matches!(var, Var::Field(_))) {
                filters.push(condition);
            } else {
                self.refuse_across_steps(part, mode);
                relations.push(condition);
            }
        }
        let StepScope { name, event_type, key, .. } = &scope.steps[at];
        Step { name: name.clone(), event_type: event_type.unwrap_or_default(), filters, relations, key: key.clone() }
    }

    fn check(&mut self, written: &ast::Expr, mode: Mode, scope: &mut RuleScope) -> Check {
        let condition = self.condition(written, scope, None);
        let named = |var: &Var| if let Var::Aggregate(at) = var { Some(scope.aggregates[*at].steps) } else { None };
        let steps: StepSet = condition.expr.vars().into_iter().filter_map(named).collect();
        let is_across = steps.iter().next().is_some_and(|first| !scope.namesakes(first).covers(steps));
        if is_across && !condition.expr.vars().contains(&&Var::Item) && mode == Mode::Chronicle {
            self.refuse_across_steps(written, mode);
        }
        Check { condition, steps }
    }

    fn emit(&mut self, rule: &ast::Rule, scope: &mut RuleScope) -> Vec<(Text, Typed)> {
        if rule.implied == Some(Implied::Gathering) {
            return self.gathered(scope, rule.name.span);
        }
        let mut emitted = Vec::new();
        for part in rule.emit.iter().flatten() {
            let name = self.name_of(part, &emitted, scope, "name:");
            emitted.push((name, Typer::new(self, scope, Site::Match).expr(&part.value, &Type::Any)));
        }
        if rule.emit.is_none() {
            let keys = scope.key.iter().map(|(name, _)| name.clone());
            let steps = scope.steps.iter().filter_map(|step| step.name.clone());
            let mut names: Vec<_> = keys.chain(steps).chain(scope.item.iter().map(|(name, _)| name.clone())).collect();
            names.dedup();
            let mut typer = Typer::new(self, scope, Site::Match);
            emitted.extend(names.into_iter().map(|name| (name.clone(), typer.path(&name, rule.name.span, &Type::Any))));
        }
        if let Some(clear) = &rule.clear {
            if emitted.iter().any(|(name, _)| name == "resolved") {
                self.error(clear.span, "`clear when` adds the field `resolved`, and the match has one already")
                    .help("give the other a new name");
            }
            emitted.push(("resolved".into(), Typed::literal(&Value::Bool(false))));
        }
        emitted
    }
}
