//! Expressions over a record, in the Common Expression Language (CEL).
//!
//! Each path such as `value.after.id` is taken out of the expression and looked up in the packed record, so that no
//! more of a record is unpacked than the expression names.

mod comparison;
mod compile;
mod functions;
pub mod json_path;
mod path;
pub mod script;
#[cfg(test)]
mod tests;
mod tokens;
mod values;

use std::sync::Arc;
use std::time::{Duration, Instant};

use cel::common::value::CowVal;
use cel::context::VariableResolver;
use cel::{Context, Env, ExecutionError, IdedExpr, Interrupt};
use ferrule_model::{DataError, Value};

use self::comparison::Comparisons;
use self::compile::{VARIABLE_PREFIX, Variable};
pub use self::path::{Headers, Subject};

/// A loop is stopped once the expression has used this much CPU time on one record.
const MAX_CPU_TIME: Duration = Duration::from_millis(100);

pub enum EvaluationError {
    /// The expression names a field that the record lacks, or one below a null.
    Missing(String),
    Other(String),
}

impl From<DataError> for EvaluationError {
    fn from(error: DataError) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<EvaluationError> for DataError {
    fn from((EvaluationError::Missing(message) | EvaluationError::Other(message)): EvaluationError) -> Self {
        Self::new(message)
    }
}

pub struct Expression {
    environment: Arc<Env>,
    /// It has variables in place of its paths.
    tree: IdedExpr,
    variables: Vec<Variable>,
    has_loops: bool,
    /// This is set if the expression only compares paths with literals.
    comparisons: Option<Comparisons>,
}

impl Expression {
    /// Evaluates an expression that must give true or false.
    #[inline]
    pub fn holds(&self, subject: &Subject<'_>) -> Result<bool, EvaluationError> {
        match self.comparisons.as_ref().and_then(|comparisons| comparisons.evaluate(subject)) {
            Some(holds) => Ok(holds),
            None => self.holds_in_general(subject),
        }
    }

    fn holds_in_general(&self, subject: &Subject<'_>) -> Result<bool, EvaluationError> {
        match self.run(subject)? {
            cel::Value::Bool(holds) => Ok(holds),
            other => {
                Err(EvaluationError::Other(format!("the condition gives {}, and not true or false", other.type_of())))
            }
        }
    }

    pub fn evaluate(&self, subject: &Subject<'_>) -> Result<Value, EvaluationError> {
        Ok(values::from_cel(&self.run(subject)?)?)
    }

    fn run(&self, subject: &Subject<'_>) -> Result<cel::Value, EvaluationError> {
        let resolver = Resolver { variables: &self.variables, subject };
        let limit = self.has_loops.then(CpuLimit::start);
        let mut context = Context::with_env(self.environment.clone());
        context.set_variable_resolver(&resolver);
        if let Some(limit) = &limit {
            context.set_interrupt(limit);
        }
        context.resolve(&self.tree).map_err(|error| resolver.explain(error))
    }
}

struct Resolver<'a> {
    variables: &'a [Variable],
    subject: &'a Subject<'a>,
}

impl Resolver<'_> {
    fn variable(&self, name: &str) -> Option<&Variable> {
        self.variables.get(name.strip_prefix(VARIABLE_PREFIX)?.parse::<usize>().ok()?)
    }

    /// The library's own messages quote values, which must stay out of logs.
    fn explain(&self, error: ExecutionError) -> EvaluationError {
        EvaluationError::Other(match error {
            ExecutionError::UndeclaredReference(name)
                if let Some(Err(error)) = self.variable(&name).map(|variable| variable.value(self.subject)) =>
            {
                return error;
            }
            ExecutionError::NoSuchKey(_) => {
                return EvaluationError::Missing("a map lacks a key. Test for it with in".into());
            }
            ExecutionError::NoSuchOverload(overload) => format!("{overload}. Test for null, or convert the value"),
            ExecutionError::UnexpectedType { got, want } => format!("the expression needs {want}, and has {got}"),
            ExecutionError::ValuesNotComparable(one, other) => {
                format!("{} cannot be compared with {}", one.type_of(), other.type_of())
            }
            ExecutionError::UnsupportedBinaryOperator(operator, one, other) => {
                format!("{operator} does not take {} and {}. Convert one of them", one.type_of(), other.type_of())
            }
            ExecutionError::FunctionError { function, .. } => {
                format!("{}() fails on its argument", functions::shown(&function))
            }
            ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
                "the expression divides by zero".into()
            }
            ExecutionError::Overflow(..) => "a number in the expression overflows".into(),
            ExecutionError::IndexOutOfBounds(_) => "an index is out of bounds".into(),
            ExecutionError::Interrupted => {
                format!("the expression takes over {} ms on this record. Simplify its loops", MAX_CPU_TIME.as_millis())
            }
            _ => "the expression does not fit the types of the record's values".into(),
        })
    }
}

impl VariableResolver for Resolver<'_> {
    /// A variable with no value is an error that `||` and `&&` can absorb, as CEL asks.
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        let value = self.variable(name)?.value(self.subject).ok()?;
        Some(CowVal::Owned(Box::<dyn cel::common::value::Val>::try_from(value).ok()?))
    }
}

/// The limit is on CPU time, so that a busy machine makes no record bad.
struct CpuLimit {
    started: Instant,
    cpu_time: Duration,
}

fn thread_cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl CpuLimit {
    fn start() -> Self {
        Self { started: Instant::now(), cpu_time: thread_cpu_time() }
    }
}

impl Interrupt for CpuLimit {
    /// The CPU's clock takes a system call, so the cheaper one is asked first.
    fn is_interrupted(&self) -> bool {
        self.started.elapsed() > MAX_CPU_TIME && thread_cpu_time() - self.cpu_time > MAX_CPU_TIME
    }
}
