//! Which types fit together, and the conversions that make them fit.

use crate::plan::{Arithmetic, Expr, Function};
use crate::{Type, Value, literal};

/// An expression with its type.
#[derive(Clone)]
pub struct Typed {
    pub expr: Expr,
    pub ty: Type,
}

impl Typed {
    /// Stands in for an expression that was reported as wrong.
    pub const INVALID: Typed = Typed { expr: Expr::Const(Value::Null), ty: Type::Any };

    pub fn new(expr: Expr, ty: Type) -> Typed {
        Typed { expr, ty }
    }

    pub fn boolean(expr: Expr) -> Typed {
        Typed::new(expr, Type::Bool)
    }

    pub fn literal(value: &Value) -> Typed {
        let ty = match value {
            Value::Bool(_) => Type::Bool,
            Value::Int(_) => Type::Int,
            Value::Float(_) => Type::Float,
            Value::String(_) => Type::String,
            Value::Duration(_) => Type::Duration,
            Value::List(items) => Type::list(items.first().map_or(Type::Any, |item| Typed::literal(item).ty)),
            _ => Type::Any,
        };
        Typed::new(Expr::Const(value.clone()), ty)
    }

    pub fn into_text(self) -> Typed {
        Typed::new(Expr::Call(Function::ToString, vec![self.expr]), Type::String)
    }

    /// The expression as a `wanted`: ints widen to floats, and quoted constants read as times and
    /// addresses.
    pub fn converted(&self, wanted: &Type) -> Option<Expr> {
        match (&self.expr, &self.ty, wanted) {
            (_, ty, _) if fits(ty, wanted) => Some(self.expr.clone()),
            (Expr::Const(value), ..) => constant_as(value, wanted).map(Expr::Const),
            (_, Type::Int, Type::Float) => Some(Expr::Call(Function::ToFloat, vec![self.expr.clone()])),
            (_, Type::List(item), Type::List(wanted)) if (&**item, &**wanted) == (&Type::Int, &Type::Float) => {
                Some(Expr::Call(Function::ToFloat, vec![self.expr.clone()]))
            }
            _ => None,
        }
    }
}

fn fits(ty: &Type, wanted: &Type) -> bool {
    match (ty, wanted) {
        (Type::Any, _) | (_, Type::Any) => true,
        (Type::List(item), Type::List(wanted)) => fits(item, wanted),
        _ => ty == wanted,
    }
}

/// A constant as a value of type `wanted`, if it can be read as one.
pub fn constant_as(value: &Value, wanted: &Type) -> Option<Value> {
    match (value, wanted) {
        (Value::Null, _) => Some(Value::Null),
        (Value::Int(number), Type::Float) => Some(Value::float(*number as f64)),
        (Value::String(text), Type::Time) => literal::parse_time(text).map(Value::Time),
        (Value::String(text), Type::Ip) => text.parse().ok().map(|ip: std::net::IpAddr| Value::Ip(ip.to_canonical())),
        (Value::List(items), Type::List(item)) => {
            items.iter().map(|value| constant_as(value, item)).collect::<Option<_>>().map(Value::List)
        }
        _ => (*wanted == Type::Any || Typed::literal(value).ty == *wanted).then(|| value.clone()),
    }
}

/// The type in which two meet, if they do at all. [`Typed::converted`] has the last word.
pub fn wider(one: &Type, other: &Type) -> Type {
    match (one, other) {
        (Type::Any, wide) | (Type::Int, wide @ Type::Float) | (Type::String, wide @ (Type::Time | Type::Ip)) => {
            wide.clone()
        }
        (Type::List(one), Type::List(other)) => Type::list(wider(one, other)),
        _ => one.clone(),
    }
}

pub fn is_ordered(ty: &Type) -> bool {
    !matches!(ty, Type::Bool | Type::List(_) | Type::Object(_))
}

pub fn arithmetic_result(operator: Arithmetic, left: &Type, right: &Type) -> Option<Type> {
    use Arithmetic::{Add, Divide, Multiply, Remainder, Subtract};
    use Type::{Any, Duration, Float, Int, Time};
    Some(match (left, operator, right) {
        (Any, _, _) | (_, _, Any) => Any,
        (Int, Add | Subtract | Multiply | Remainder, Int) => Int,
        (Int | Float, _, Int | Float) | (Duration, Divide, Duration) => Float,
        (Time, Add | Subtract, Duration) | (Duration, Add, Time) => Time,
        (Time, Subtract, Time)
        | (Duration, Add | Subtract | Remainder, Duration)
        | (Duration, Multiply | Divide, Int | Float)
        | (Int | Float, Multiply, Duration) => Duration,
        _ => return None,
    })
}

/// "an int", "a string".
pub fn described(ty: &Type) -> String {
    match ty {
        Type::Any => "null".into(),
        Type::Int | Type::Ip | Type::Object(_) => format!("an {ty}"),
        Type::List(item) => format!("a list of {item}"),
        _ => format!("a {ty}"),
    }
}
