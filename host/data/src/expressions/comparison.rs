//! Evaluates comparisons of paths with literals, which most conditions are, without the interpreter.

use std::cmp::Ordering;

use cel::IdedExpr;
use cel::common::ast::{Expr, LiteralValue, operators};
use ferrule_model::msgpack::Item;

use super::compile::path_of;
use super::path::{Path, Subject};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

pub enum Literal {
    Null,
    Boolean(bool),
    Integer(i64),
    Text(String),
}

pub enum Comparisons {
    One(Path, Operator, Literal),
    Not(Box<Comparisons>),
    Both(Box<[Comparisons; 2]>),
    Either(Box<[Comparisons; 2]>),
}

fn literal(node: &IdedExpr) -> Option<Literal> {
    Some(match &node.expr {
        Expr::Literal(LiteralValue::Null) => Literal::Null,
        Expr::Literal(LiteralValue::Boolean(flag)) => Literal::Boolean(*flag.inner()),
        Expr::Literal(LiteralValue::Int(number)) => Literal::Integer(*number.inner()),
        Expr::Literal(LiteralValue::String(text)) => Literal::Text(text.inner().into()),
        _ => return None,
    })
}

impl Comparisons {
    /// Returns `None` for any other expression.
    pub fn of(node: &IdedExpr) -> Option<Self> {
        let Expr::Call(call) = &node.expr else { return None };
        let pair = || Some(Box::new([Self::of(call.args.first()?)?, Self::of(call.args.get(1)?)?]));
        let operator = match (call.func_name.as_str(), &call.args[..]) {
            (operators::LOGICAL_NOT, [inner]) => return Some(Self::Not(Self::of(inner)?.into())),
            (operators::LOGICAL_AND, [_, _]) => return pair().map(Self::Both),
            (operators::LOGICAL_OR, [_, _]) => return pair().map(Self::Either),
            (operators::EQUALS, _) => Operator::Equal,
            (operators::NOT_EQUALS, _) => Operator::NotEqual,
            (operators::LESS, _) => Operator::Less,
            (operators::LESS_EQUALS, _) => Operator::AtMost,
            (operators::GREATER, _) => Operator::Greater,
            (operators::GREATER_EQUALS, _) => Operator::AtLeast,
            _ => return None,
        };
        Some(Self::One(path_of(call.args.first()?, &[])?, operator, literal(call.args.get(1)?)?))
    }

    /// Returns `None` where the interpreter must decide, as for a missing field or for values of different types.
    #[inline]
    pub fn evaluate(&self, subject: &Subject<'_>) -> Option<bool> {
        match self {
            Self::One(path, operator, literal) => compare(path.find(subject).ok()?.item()?, *operator, literal),
            Self::Not(inner) => inner.evaluate(subject).map(|holds| !holds),
            Self::Both(both) => Some(both[0].evaluate(subject)? && both[1].evaluate(subject)?),
            Self::Either(either) => Some(either[0].evaluate(subject)? || either[1].evaluate(subject)?),
        }
    }
}

#[inline]
fn compare(item: Item<'_>, operator: Operator, literal: &Literal) -> Option<bool> {
    let tests_equality = matches!(operator, Operator::Equal | Operator::NotEqual);
    let order = match (item, literal) {
        (Item::String(text), Literal::Text(other)) => text.cmp(other),
        (_, Literal::Integer(other)) if let Some(number) = item.integer() => number.cmp(other),
        (Item::Boolean(flag), Literal::Boolean(other)) if tests_equality => flag.cmp(other),
        (Item::Null, Literal::Null) if tests_equality => Ordering::Equal,
        (Item::Null, _) | (_, Literal::Null) if tests_equality => Ordering::Less,
        _ => return None,
    };
    Some(match operator {
        Operator::Equal => order.is_eq(),
        Operator::NotEqual => order.is_ne(),
        Operator::Less => order.is_lt(),
        Operator::AtMost => order.is_le(),
        Operator::Greater => order.is_gt(),
        Operator::AtLeast => order.is_ge(),
    })
}
