//! Parses and checks an expression, and takes its paths out.

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::{Env, IdedExpr};
use fancy_regex::Regex;

use super::comparison::Comparisons;
use super::path::{Found, Path, ROOTS, Root, Subject};
use super::{EvaluationError, Expression, functions, values};

/// No user can write this in a name.
pub const VARIABLE_PREFIX: &str = "#";
pub const MAX_BYTES: usize = 64 << 10;
/// The parser takes much stack for each level.
const MAX_DEPTH: u16 = 48;
/// A chain such as `a + b + c` nests too, and the evaluation recurses on a task's stack.
const MAX_TREE_DEPTH: usize = 128;
/// Only the part that is used takes memory.
const STACK_BYTES: usize = 256 << 20;

/// What an expression reads of a record.
pub enum Variable {
    Value(Path),
    /// Whether the record has the path, as `has()` asks.
    Presence(Path),
}

impl Variable {
    pub fn value(&self, subject: &Subject<'_>) -> Result<cel::Value, EvaluationError> {
        let path = match self {
            Self::Presence(path) => return Ok((!matches!(path.find(subject)?, Found::Missing { .. })).into()),
            Self::Value(path) => path,
        };
        Ok(match path.find(subject)? {
            Found::Number(number) => number.into(),
            Found::Packed(datum) => values::to_cel(datum)?,
            Found::Missing { position, is_below_null } => return Err(path.missing(position, is_below_null)),
            Found::AllHeaders => {
                let mut headers = std::collections::HashMap::new();
                for (name, value) in subject.headers() {
                    headers.insert(String::from_utf8_lossy(name).into_owned(), values::to_cel(value)?);
                }
                headers.into()
            }
        })
    }
}

impl Expression {
    /// The error says what is wrong, and where.
    pub fn compile(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("An expression may have {MAX_BYTES} bytes"));
        }
        // The parser recurses deeply, and the caller's stack may be small and half used.
        let compiled = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
            thread
                .spawn_scoped(scope, || Self::compile_here(text))
                .map_err(|error| error.to_string())?
                .join()
                .ok()
                .ok_or_else(|| String::from("It is not an expression"))
        });
        compiled?
    }

    fn compile_here(text: &str) -> Result<Self, String> {
        let environment = functions::environment().map_err(|error| error.to_string())?;
        let parsed = environment.parser().max_recursion_depth(MAX_DEPTH).parse(text);
        let mut tree = parsed.map_err(|failure| match failure.errors.first() {
            Some(first) => format!("At line {}, column {}: {:.300}", first.pos.0, first.pos.1, first.msg),
            None => "It is not an expression".into(),
        })?;
        let comparisons = Comparisons::of(&tree);
        let mut compiler =
            Compiler { environment, variables: Vec::new(), locals: Vec::new(), regexes: 0, has_loops: false, depth: 0 };
        compiler.rewrite(&mut tree)?;
        let Compiler { environment, variables, has_loops, .. } = compiler;
        Ok(Self { environment: environment.into(), tree, variables, has_loops, comparisons })
    }
}

fn literal_text(node: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &node.expr { Some(text.inner()) } else { None }
}

/// Reads `value.a["b"]` as a path. `locals` are the variables of loops, which hide the roots.
pub fn path_of(node: &IdedExpr, locals: &[String]) -> Option<Path> {
    let (parent, name) = match &node.expr {
        Expr::Ident(name) if !locals.contains(name) => {
            return Some(Path { root: Root::named(name)?, names: Vec::new() });
        }
        Expr::Select(select) if !select.test => (&*select.operand, select.field.as_str()),
        Expr::Call(call) if call.func_name == operators::INDEX => {
            (call.args.first()?, literal_text(call.args.get(1)?)?)
        }
        _ => return None,
    };
    below(parent, name, locals)
}

fn below(parent: &IdedExpr, name: &str, locals: &[String]) -> Option<Path> {
    let mut path = path_of(parent, locals)?;
    path.names.push(name.into());
    Some(path)
}

struct Compiler {
    environment: Env,
    variables: Vec<Variable>,
    locals: Vec<String>,
    regexes: usize,
    has_loops: bool,
    depth: usize,
}

impl Compiler {
    fn variable_for(&self, node: &IdedExpr) -> Option<Variable> {
        match &node.expr {
            Expr::Select(select) if select.test => {
                below(&select.operand, &select.field, &self.locals).map(Variable::Presence)
            }
            _ => path_of(node, &self.locals).map(Variable::Value),
        }
    }

    fn rewrite(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        if self.depth >= MAX_TREE_DEPTH {
            return Err(format!("An expression may chain or nest {MAX_TREE_DEPTH} operations"));
        }
        self.depth += 1;
        let rewritten = self.rewrite_node(node);
        self.depth -= 1;
        rewritten
    }

    fn rewrite_node(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        if let Some(variable) = self.variable_for(node) {
            node.expr = Expr::Ident(format!("{VARIABLE_PREFIX}{}", self.variables.len()));
            self.variables.push(variable);
            return Ok(());
        }
        match &mut node.expr {
            Expr::Ident(name) if self.locals.contains(name) || self.environment.types().find_type(name).is_some() => {
                Ok(())
            }
            Expr::Ident(name) => Err(format!("'{name}' is not known. An expression can name {ROOTS}")),
            Expr::Select(select) => self.rewrite(&mut select.operand),
            Expr::Call(call) => self.call(call),
            Expr::List(list) => list.elements.iter_mut().try_for_each(|element| self.rewrite(element)),
            Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => {
                    self.rewrite(&mut entry.key).and_then(|()| self.rewrite(&mut entry.value))
                }
                EntryExpr::StructField(field) => self.rewrite(&mut field.value),
            }),
            Expr::Comprehension(each) => {
                self.has_loops = true;
                self.rewrite(&mut each.iter_range)?;
                self.rewrite(&mut each.accu_init)?;
                let outer = self.locals.len();
                self.locals.extend([each.iter_var.clone(), each.accu_var.clone()]);
                for part in [&mut each.loop_cond, &mut each.loop_step, &mut each.result] {
                    self.rewrite(part)?;
                }
                self.locals.truncate(outer);
                Ok(())
            }
            Expr::Struct(message) => {
                Err(format!("'{}' is not known. An expression cannot build messages", message.type_name))
            }
            Expr::Literal(_) | Expr::Unspecified => Ok(()),
        }
    }

    fn call(&mut self, call: &mut CallExpr) -> Result<(), String> {
        let name = call.func_name.clone();
        let has_literal_argument = call.args.last().is_none_or(|last| literal_text(last).is_some());
        match name.as_str() {
            "matches" => {
                let pattern = call.args.pop();
                let pattern = pattern.as_ref().and_then(literal_text).ok_or("matches() takes its regex in quotes")?;
                let regex = Regex::new(pattern).map_err(|error| format!("Invalid regex: {error}"))?;
                self.regexes += 1;
                let added = functions::add_regex(&mut self.environment, self.regexes, regex);
                call.func_name = added.map_err(|error| error.to_string())?;
                call.args.extend(call.target.take().map(|target| *target));
            }
            "replace" => {
                call.func_name = functions::REPLACE.into();
                call.args.splice(..0, call.target.take().map(|target| *target));
            }
            // With these two, a record could make a text of any length.
            "join" if !has_literal_argument => return Err("join() takes its separator in quotes".into()),
            "format" => return Err("format() is not supported. Join texts with +".into()),
            // The names of operators are not words.
            _ if name.starts_with(char::is_alphabetic) && self.environment.function(&name).is_none() => {
                return Err(format!("There is no function {name}()"));
            }
            _ => {}
        }
        call.target.as_deref_mut().into_iter().chain(&mut call.args).try_for_each(|argument| self.rewrite(argument))
    }
}
