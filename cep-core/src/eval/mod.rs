//! Computing expressions: one event at a time here, whole columns in `columnar`.

pub(crate) mod accumulator;
mod bag;
pub(crate) mod columnar;
mod counter;
mod functions;
mod moments;
mod records;

use std::cmp::Ordering;

use cep_lang::plan::{Arithmetic, Comparison, Expr, Function, Var};
use cep_lang::{Nanos, Value};

/// Whether `expr` is true, with `read` giving what it reads.
#[inline]
pub fn holds(expr: &Expr, read: &impl Fn(&Var) -> Value) -> bool {
    truth(expr, read) == Some(true)
}

/// Likewise, but null if it is.
#[inline]
pub fn truth(expr: &Expr, read: &impl Fn(&Var) -> Value) -> Option<bool> {
    if let Expr::Compare(comparison, left, right) = expr {
        return compare(*comparison, &evaluate(left, read), &evaluate(right, read));
    }
    if let Value::Bool(truth) = evaluate(expr, read) { Some(truth) } else { None }
}

/// The value of `expr`, with `read` giving what it reads. Whatever has no result is null.
#[inline(always)]
pub fn evaluate(expr: &Expr, read: &impl Fn(&Var) -> Value) -> Value {
    // Most operands are plain fields, for which the call would cost more than the work.
    if let Expr::Var(var) = expr { read(var) } else { compute(expr, read) }
}

fn compute(expr: &Expr, read: &impl Fn(&Var) -> Value) -> Value {
    let of = |inner: &Expr| evaluate(inner, read);
    let any_item = |inner: &Expr, test: &dyn Fn(&Value) -> bool| Value::Bool(of(inner).items().iter().any(test));
    match expr {
        Expr::Const(value) => value.clone(),
        Expr::Var(var) => read(var),
        Expr::List(items) => Value::List(items.iter().map(of).collect()),
        Expr::Object(members) => {
            Value::Object(members.iter().map(|(name, member)| (name.clone(), of(member))).collect())
        }
        Expr::Member(object, at) => member(&of(object), *at),
        Expr::Not(inner) => truth(inner, read).map_or(Value::Null, |truth| Value::Bool(!truth)),
        Expr::And(parts) => connect(parts, false, read),
        Expr::Or(parts) => connect(parts, true, read),
        Expr::IsNull(inner) => Value::Bool(of(inner).is_null()),
        Expr::Compare(comparison, left, right) => {
            compare(*comparison, &of(left), &of(right)).map_or(Value::Null, Value::Bool)
        }
        Expr::Arithmetic(operator, left, right) => arithmetic(*operator, &of(left), &of(right)).unwrap_or_default(),
        Expr::In(item, set) => any_item(item, &|item| set.contains(item)),
        Expr::Among(item, list) => {
            let list = of(list);
            any_item(item, &|item| !item.is_null() && list.items().contains(item))
        }
        Expr::Matches(text, regex) => any_item(text, &|text| text.as_str().is_some_and(|text| regex.is_match(text))),
        Expr::Like(text, wildcards) => {
            any_item(text, &|text| text.as_str().is_some_and(|text| wildcards.is_match(text)))
        }
        Expr::Any(number, list, condition) => Value::Bool(any(*number, &of(list), condition, read)),
        Expr::Extract(text, regex) => functions::extract(&of(text), regex).unwrap_or_default(),
        Expr::InNetworks(address, networks) => {
            any_item(address, &|address| matches!(address, Value::Ip(address) if networks.contains(*address)))
        }
        Expr::Calendar(part, time, zone) => functions::calendar(*part, &of(time), zone).unwrap_or_default(),
        Expr::Lookup(table, key, column) => table.find(&of(key)).map_or(Value::Null, |row| row[*column].clone()),
        Expr::Call(Function::Coalesce, arguments) => {
            arguments.iter().map(of).find(|it| !it.is_null()).unwrap_or_default()
        }
        Expr::Call(Function::If, arguments) if let [condition, then, otherwise] = &arguments[..] => {
            of(if holds(condition, read) { then } else { otherwise })
        }
        Expr::Call(function, arguments) => {
            functions::call(*function, arguments.iter().map(of).collect()).unwrap_or_default()
        }
    }
}

fn any(number: usize, list: &Value, condition: &Expr, read: &dyn Fn(&Var) -> Value) -> bool {
    let fits =
        |item: &Value| holds(condition, &|var| if *var == Var::Bound(number) { item.clone() } else { read(var) });
    !list.is_null() && list.items().iter().any(fits)
}

/// Lists don't nest, so members that are lists are joined into one.
fn member(object: &Value, at: usize) -> Value {
    match object {
        Value::Object(members) => members.get(at).map_or(Value::Null, |(_, member)| member.clone()),
        Value::List(objects) => {
            Value::List(objects.iter().flat_map(|object| member(object, at).items().to_vec()).collect())
        }
        _ => Value::Null,
    }
}

/// SQL's `and` and `or`: one `decisive` part settles it; failing that, one null makes it null.
fn connect(parts: &[Expr], decisive: bool, read: &impl Fn(&Var) -> Value) -> Value {
    let mut result = Value::Bool(!decisive);
    for part in parts {
        match truth(part, read) {
            Some(truth) if truth == decisive => return Value::Bool(decisive),
            Some(_) => {}
            None => result = Value::Null,
        }
    }
    result
}

#[inline(always)]
pub fn compare(comparison: Comparison, left: &Value, right: &Value) -> Option<bool> {
    match (left, right) {
        (Value::Int(left), Value::Int(right)) => Some(satisfies(comparison, left.cmp(right))),
        _ => compare_any(comparison, left, right),
    }
}

fn compare_any(comparison: Comparison, left: &Value, right: &Value) -> Option<bool> {
    let equal = || match (left, right) {
        (Value::Null, _) | (_, Value::Null) => false,
        (Value::List(_), Value::List(_)) => left == right,
        (Value::List(items), item) | (item, Value::List(items)) => items.contains(item),
        _ => left == right,
    };
    match comparison {
        Comparison::Equal => Some(equal()),
        Comparison::NotEqual => Some(!equal()),
        _ if left.is_null() || std::mem::discriminant(left) != std::mem::discriminant(right) => None,
        _ => Some(satisfies(comparison, left.cmp(right))),
    }
}

/// Takes no branch: the three bits of each comparison are for greater, equal and less.
#[inline(always)]
pub fn satisfies(comparison: Comparison, order: Ordering) -> bool {
    let satisfying: u8 = match comparison {
        Comparison::Equal => 0b010,
        Comparison::NotEqual => 0b101,
        Comparison::Less => 0b001,
        Comparison::LessOrEqual => 0b011,
        Comparison::Greater => 0b100,
        Comparison::GreaterOrEqual => 0b110,
    };
    satisfying >> (order as i8 + 1) & 1 == 1
}

#[inline]
fn arithmetic(operator: Arithmetic, left: &Value, right: &Value) -> Option<Value> {
    use Value::{Duration, Float, Int, Time};
    let whole = |left, right| whole(operator, left, right);
    let real = |left: f64, right: f64| match operator {
        Arithmetic::Add => left + right,
        Arithmetic::Subtract => left - right,
        Arithmetic::Multiply => left * right,
        Arithmetic::Divide => left / right,
        Arithmetic::Remainder => left % right,
    };
    match (left, right) {
        (&Int(left), &Int(right)) | (&Duration(left), &Duration(right)) if operator == Arithmetic::Divide => {
            Some(Value::float(left as f64 / right as f64))
        }
        (&Int(left), &Int(right)) => whole(left, right).map(Int),
        (&Time(left), &Duration(right)) | (&Duration(left), &Time(right)) => whole(left, right).map(Time),
        (&Time(left), &Time(right))
        | (&Duration(left), &(Duration(right) | Int(right)))
        | (&Int(left), &Duration(right)) => whole(left, right).map(Duration),
        (&Duration(span), &Float(factor)) | (&Float(factor), &Duration(span)) => {
            to_int(real(span as f64, factor).round()).map(Duration)
        }
        _ => Some(Value::float(real(left.as_float()?, right.as_float()?))),
    }
}

#[inline(always)]
pub fn whole(operator: Arithmetic, left: i64, right: i64) -> Option<i64> {
    match operator {
        Arithmetic::Add => left.checked_add(right),
        Arithmetic::Subtract => left.checked_sub(right),
        Arithmetic::Multiply => left.checked_mul(right),
        Arithmetic::Divide => left.checked_div(right),
        Arithmetic::Remainder => (right != 0).then(|| left.wrapping_rem(right)),
    }
}

/// The whole part of a float, if an int can hold it.
pub fn to_int(number: f64) -> Option<i64> {
    (i64::MIN as f64..i64::MAX as f64).contains(&number).then_some(number as i64)
}

/// A duration in seconds.
pub fn seconds(span: Nanos) -> f64 {
    span as f64 / cep_lang::SECOND as f64
}
