//! A comparison of ints as a short list of steps, which is several times quicker than its tree.

use cep_lang::Value;
use cep_lang::plan::{Arithmetic, Comparison, Expr, Var};

use crate::eval::{satisfies, whole};

const REGISTERS: usize = 16;
/// The first registers are filled by the caller.
pub const INPUTS: usize = 4;

pub struct Formula {
    /// With the constants in their places.
    registers: [i64; REGISTERS],
    /// Each computes its first register from the other two.
    steps: Vec<(Arithmetic, [u8; 3])>,
    test: (Comparison, [u8; 2]),
}

impl Formula {
    /// `input` gives the register of each aggregate that is an int.
    pub fn of(expr: &Expr, input: &impl Fn(usize) -> Option<u8>) -> Option<Formula> {
        let Expr::Compare(comparison, left, right) = expr else { return None };
        let mut formula = Formula { registers: [0; _], steps: Vec::new(), test: (*comparison, [0; 2]) };
        let mut free = INPUTS as u8..REGISTERS as u8;
        formula.test.1 = [formula.add(left, input, &mut free)?, formula.add(right, input, &mut free)?];
        Some(formula)
    }

    fn add(&mut self, expr: &Expr, input: &impl Fn(usize) -> Option<u8>, free: &mut std::ops::Range<u8>) -> Option<u8> {
        match expr {
            Expr::Var(Var::Aggregate(at)) => input(*at),
            Expr::Const(Value::Int(number)) => free.next().inspect(|&at| self.registers[usize::from(at)] = *number),
            // Dividing gives a float.
            Expr::Arithmetic(operator, left, right) if *operator != Arithmetic::Divide => {
                let registers = [free.next()?, self.add(left, input, free)?, self.add(right, input, free)?];
                self.steps.push((*operator, registers));
                Some(registers[0])
            }
            _ => None,
        }
    }

    /// Gives nothing where a step has no result.
    #[inline(always)]
    pub fn holds(&self, inputs: [i64; INPUTS]) -> Option<bool> {
        let (mut registers, at) = (self.registers, |register: u8| usize::from(register) % REGISTERS);
        registers[..INPUTS].copy_from_slice(&inputs);
        for &(operator, [result, left, right]) in &self.steps {
            registers[at(result)] = whole(operator, registers[at(left)], registers[at(right)])?;
        }
        let (comparison, [left, right]) = self.test;
        Some(satisfies(comparison, registers[at(left)].cmp(&registers[at(right)])))
    }
}
